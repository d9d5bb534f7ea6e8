import csv
import io
import json
import math
import random

import pytest

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.decode import Decoder
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.rules.numbers import read_numbers
from tests.inputs.reading import TABLE_WAYS, cut, decode_in_pieces, read_tables, replay

CLEAN = [("ann", 8.0), ("bob", 2.5)]


@pytest.fixture(params=TABLE_WAYS)
def either_way(request, monkeypatch):
    read_tables(monkeypatch, request.param)


@pytest.fixture
def read(tmp_path, either_way):
    def read(content, **settings):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return replay(path, **settings)

    return read


FORMS = {
    "byte-order mark": "\ufeffkey,x\nann,8\nbob,2.5\n",
    "CRLF": "key,x\r\nann,8\r\nbob,2.5\r\n",
    "CR": "key,x\rann,8\rbob,2.5\r",
    "CR, no last line end": "key,x\rann,8\rbob,2.5",
    "CR twice": "key,x\r\r\nann,8\r\r\nbob,2.5\r\r\n",
    "no last line end": "key,x\nann,8\nbob,2.5",
    "semicolons": "key;x\nann;8\nbob;2.5\n",
    "tabs": "key\tx\nann\t8\nbob\t2.5\n",
    "bars": "key|x\nann|8\nbob|2.5\n",
    "declared separator": "sep=:\nkey:x\nann:8\nbob:2.5\n",
    "decimal commas": "key;x\nann;8\nbob;2,5\n",
    "quoted decimal commas": 'key,x\nann,"8,0"\nbob,"2,5"\n',
    "commas in the names": "key;a, b, c, d;x\nann;;8\nbob;;2,5\n",
    "all quoted": '"key","x"\n"ann","8"\n"bob","2.5"\n',
    "spaces around quotes": '"key", "x"\n"ann" , "8"\n "bob", "2.5" \n',
    "quoted separators and breaks": 'key,note,x\nann,"a,b\n""c""\n\nd",8\nbob,5" disk,2.5\n',
    "break in a name": 'key,"long\nname",x\nann,,8\nbob,,2.5\n',
    "title": "Spring term, class 4\n\nExported,today\nkey,x\nann,8\nbob,2.5\n",
    "title with a quote": '"Spring term\nkey,x\nann,8\nbob,2.5\n',
    "comments": "# columns: id,key,x\n#\nkey,x\nann,8\n# moved\nbob,2.5\n",
    "header as a comment": "# key,x\nann,8\nbob,2.5\n",
    "numbered rows": "#,key,x\n1,ann,8\n2,bob,2.5\n",
    "empty rows": "\n,\nkey,x\n\nann,8\n,\n  \n,,,\nbob,2.5\n\n\n",
    "trailing separators": "key,x,,\nann,8,,\nbob,2.5\n",
    "trailing separators below": "key,x\nann,8,\nbob,2.5,,\n",
    "names in another case": " KEY , X\nann,8\nbob,2.5\n",
    "spaces around values": "key,x\n ann , 8 \nbob\u00a0,\t2.5\u00a0\n",
    "other spellings": "key,x\nann,+8.0\nbob,25E-1\n",
    "typeset exponent": "key,x\nann,8\nbob,25e\u22121\n",
    "header again": "key,x\nann,8\n\ufeffkey,x\nbob,2.5\n",
}


@pytest.mark.parametrize("form", FORMS)
def test_an_ordinary_form_reads_like_a_clean_file(read, form):
    result = read(FORMS[form])
    assert (result.rows, result.refusals, result.missing) == (CLEAN, [], 0)


@pytest.mark.parametrize("form", FORMS)
def test_a_form_reads_the_same_when_it_arrives_byte_by_byte(form):
    data = FORMS[form].encode()
    pieces = [data[at : at + 1] for at in range(len(data))]
    whole = decode_in_pieces([data], ["key", "x"], ["x"])
    assert decode_in_pieces(pieces, ["key", "x"], ["x"]) == whole


def test_words_for_truth_and_for_nothing(read):
    result = read("key,x\na,TRUE\nb,no\nc,\nd,NA\ne,n/a\nf,null\ng,NaN\nh,Yes\ni,\u22122\n")
    assert result.rows == [("a", 1), ("b", 0), ("h", 1), ("i", -2)]
    assert (result.missing, result.refusals) == (5, [])


def test_keys_stay_as_typed(read):
    keys = ["007", "7", "NA", "NO", "null", "1e3", "#1", "x^", "Jos\u00e9", "Jose\u0301"]
    result = read("key,x\n" + "".join(f"{key},1\n" for key in keys))
    assert [key for key, _ in result.rows] == [*keys[:-1], "Jos\u00e9"]


def test_a_fraction_after_a_million_integers(tmp_path):
    (path := tmp_path / "data.csv").write_bytes(b"key,x\n" + b"a,1\n" * 1_000_000 + b"a,2.5\n")
    assert sum(value for _, value in replay(path).rows) == 1_000_002.5


@pytest.mark.parametrize(
    ("content", "settings", "values"),
    [
        ("key;x\na;1.234\nb;2,5\n", {}, [1234, 2.5]),
        ("key;x\na;1.234\nb;2.5\n", {}, [1.234, 2.5]),
        ("key;x\na;1.234,5\nb;1 234,5\nc;1,234\n", {}, [1234.5, 1234.5, 1.234]),
        ('key,x\na,"1,234"\nb,"1,234.5"\n', {}, [1234, 1234.5]),
        ('key,x\na,"1,234,567"\nb,1.234\n', {}, [1234567, 1.234]),
        ("key,x\na,1.234\n", {}, [1.234]),
        ("key;x\na;0,125\n", {}, [0.125]),
        ("key;x\na;1.234\n", {"decimal": ","}, [1234]),
        ("key;x\na;1,234\n", {"decimal": ","}, [1.234]),
        ('key,x\na,"1,234"\n', {"decimal": "."}, [1234]),
        ("x\n2,5\n3\n", {"by": ()}, [2.5, 3]),
        ("x\n1.234\n", {"by": ()}, [1.234]),
        ("X\n\nkey,x\na,1\n", {"by": ()}, [1]),
        ("key x\na 1\n", {"separator": " "}, [1]),
    ],
)
def test_decimal_marks_and_thousands(read, content, settings, values):
    result = read(content, **settings)
    assert ([value for _, value in result.rows], result.refusals) == (values, [])


@pytest.mark.parametrize(
    ("content", "line", "words"),
    [
        ("key;x\na;1\nb;1.234\n", 3, "`decimal`"),
        ('key,x\na,1\nb,"1,234"\n', 3, "`decimal`"),
        ("key;x\na;1,0\nb;2.5\n", 3, "`decimal`"),
        ('key,x\na,1.0\nb,"2,5"\n', 3, "`decimal`"),
        ("key,x\nb,2,5\na,1\n", 2, "has 3 cells where the header has 2"),
        ("key,x,y\nb,2\na,1,\n", 2, "has 2 cells where the header has 3"),
        ('key,x\n"b,2\na,1\n', 2, "quote"),
        ('key,x\n"b"c,2\na,1\n', 2, "quote"),
        (b"key,x\nJos\xe9,2\na,1\n", 2, "`encoding`"),
        ("key,x\na,1\nb,85%\n", 3, "column 'x': '85%' is not a number"),
        ("key,x\na,1\nb,$5\n", 3, "it has a unit"),
        ("key,x\na,1\nNorth Total,1\n", 3, "`totals`"),
        ("key;x\na;1\nGesamtergebnis;1\n", 3, "`totals`"),
        ("key,x\na,1\nMedian,1\n", 3, "`totals`"),
        ("key,x\na,1\nb,inf\n", 3, "not finite"),
        ("key,x\na,1\nTotal,1\n", 3, "`totals`"),
        ("id,key,x\n1,a,1\n,GRAND TOTAL:,1\n", 3, "`totals`"),
        ("x,key\n1,a\n1,Total\n", 3, "`totals`"),
        ('day,key,x\n1,a,1\n"Average",,1\n', 3, "`totals`"),
    ],
)
def test_a_bad_row_is_refused_alone_and_says_why(read, content, line, words):
    result = read(content)
    assert result.rows == [("a", 1)]
    [refusal] = result.refusals
    assert refusal.line == line
    assert words in str(refusal)
    lines = content.decode(errors="backslashreplace") if isinstance(content, bytes) else content
    assert refusal.row == lines.split("\n")[line - 1]


def test_a_short_row_does_not_hide_a_long_one(read):
    result = read("key,x\na\nb,1,2\nc,3\n")
    assert (result.rows, [bad.line for bad in result.refusals]) == ([("c", 3)], [2, 3])


def test_a_cell_whose_lines_look_like_rows_is_one_cell(read):
    result = read('x,key\n4,ok\n5,"Fine\n10,000 thanks\nTotal,3\nx,key\nEva"\n3,meh\n')
    assert ([value for _, value in result.rows], result.refusals) == ([4, 5, 3], [])


def test_a_cell_of_many_thousand_lines(read):
    result = read('x,key\n5,"' + "1,a\n" * 20_000 + '"\n3,b\n')
    assert ([value for _, value in result.rows], result.refusals) == ([5, 3], [])


def test_two_stray_quotes_that_give_no_row_cost_their_own_lines(read):
    result = read('key,x\n"a,1\nb,2\n"c,3\nd,4\n')
    assert (result.rows, [bad.line for bad in result.refusals]) == ([("b", 2), ("d", 4)], [2, 4])


def test_totals_can_be_skipped_or_kept(read):
    content = "key,x\nTotally,1\nSummer,2\nTotal,3\n"
    assert read(content, totals="skip").rows == [("Totally", 1), ("Summer", 2)]
    assert read(content, totals="keep").rows[-1] == ("Total", 3)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-32", "gb18030"])
def test_another_encoding_needs_its_setting(read, encoding):
    data = "key,x\r\nJos\u00e9,1\r\n\u00c5sa,2".encode(encoding)
    assert read(data, encoding=encoding).rows == [("Jos\u00e9", 1), ("\u00c5sa", 2)]
    pieces = [data[at : at + 1] for at in range(len(data))]
    rows, _ = decode_in_pieces(pieces, ["key"], encoding=encoding)
    assert [row[:2] for row in rows] == [(2, "Jos\u00e9"), (3, "\u00c5sa")]
    try:
        message = str(read(data).refusals[0])
    except InputError as error:
        message = str(error)
    assert "`encoding`" in message


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("Title\nkey,scores\na,1\n", "no column 'score'. Did you mean 'scores'?"),
        ("key,Score (out of 10 points)\na,1\n", "Did you mean 'Score (out of 10 points)'?"),
        ("key,mark\na,1\n", "Choose from: key, mark."),
        ("key,score,score\na,1,2\n", "more than one column called 'score'"),
        ("key,score > 5\na,1\n", "backticks: `score > 5`"),
        ("key:score\na:1\n", "`separator`"),
    ],
)
def test_a_column_that_cannot_be_found(read, content, words):
    with pytest.raises(InputError) as error:
        read(content, value="score")
    assert words in str(error.value)


def test_no_rows_is_no_error(read):
    assert read("").rows == read("key,x\n").rows == read("key,x").rows == []


def test_a_live_feed_gets_each_record_at_once_unless_a_quote_is_open(monkeypatch):
    decoder = Decoder(TextFormat(), Needs(("key", "x"), frozenset({"x"})), "stdin")
    assert decoder.decode(b"key,x\n", False) == (None, 6)
    assert decoder.decode(b"a,1", False) == (None, 0)
    assert decoder.decode(b"a,1\nb", False)[0].frame.rows() == [("a", "1")]
    assert decoder.decode(b'"b,2\n', False) == (None, 0)
    assert decoder.decode(b'"b,2\nc,3\n', False) == (None, 0)
    monkeypatch.setattr("stream_bayes.inputs.rows.OPEN_QUOTE_SECONDS", -1)
    batch, used = decoder.decode(b'"b,2\nc,3\n', False)
    assert (batch.frame.rows(), batch.malformed[0].line, used) == ([("c", "3")], 3, 9)


def test_a_live_feed_does_not_wait_for_a_misspelt_column():
    decoder = Decoder(TextFormat(), Needs(("key", "scor")), "stdin")
    with pytest.raises(InputError, match="Did you mean 'score'"):
        decoder.decode(b"key,score\n" + b"a,1\n" * 3, False)


def test_csv_spectrum(shared_data, either_way):
    tables = sorted((shared_data / "csv-spectrum" / "csvs").iterdir())
    assert len(tables) == 11
    for table in tables:
        expected = json.loads((table.parents[1] / "json" / f"{table.stem}.json").read_bytes())
        rows, refusals = decode_in_pieces([table.read_bytes()], expected[0], origin=table.name)
        assert [[cell or "" for cell in row[1:-1]] for row in rows] == [
            list(row.values()) for row in expected
        ]
        assert not refusals


def test_published_tables(shared_data):
    rats = replay(shared_data / "rat-tumors.csv", value="y", by=("K",))
    assert (len(rats.rows), rats.rows[0], rats.rows[-1]) == (71, ("20", 0), ("14", 4))
    polls = replay(shared_data / "raw-polls.csv", value="rightcall", by=("pollster_rating_id",))
    calls = [call for pollster, call in polls.rows if pollster == "448"]
    assert (len(polls.rows), len(calls), sum(calls)) == (11_475, 95, 71)


@pytest.mark.parametrize("seed", range(20))
def test_what_the_csv_module_writes_comes_back(seed, either_way):
    rng = random.Random(seed)

    def cell():
        return "".join(
            rng.choices('abc,;"\n é', [9, 9, 9, 1, 1, 1, 0.3, 1, 1], k=rng.randint(1, 6))
        )

    table = [[cell(), rng.random(), cell(), cell()] for _ in range(300)]
    text = io.StringIO()
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    csv.writer(text, delimiter=rng.choice(",;\t"), quoting=quoting).writerows(
        [list("axbc"), *table]
    )
    pieces = cut(text.getvalue().encode(), rng, 2000)
    rows, refusals = decode_in_pieces(pieces, "axc", "x")
    assert ([list(row[1:4]) for row in rows], refusals) == ([[a, x, c] for a, x, _, c in table], [])


@pytest.mark.parametrize("seed", range(30))
def test_cells_that_hold_rows_read_as_the_csv_module_reads_them(seed, either_way):
    rng = random.Random(seed)
    separator, end = rng.choice(",;\t"), rng.choice(["\n", "\r\n"])
    lines = ["1,2,3", "k,7,z", "a,x,b", "Total,5,5", "", ",,", "# note", '"', '"q",1,"r"', "word"]

    def cell():
        chosen = rng.choices(lines, k=rng.choice([0, 0, 0, 1, 2, 9]))
        return rng.choice(["\n", end]).join(["k", *chosen, "z"][: len(chosen) * 2 + 1])

    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=rng.randint(0, 1))
    lines = [line.replace(",", separator) for line in lines]
    writer.writerows([list("axb"), *([cell(), row, cell()] for row in range(60))])
    _, *expected = csv.reader(io.StringIO(text.getvalue(), newline=""), delimiter=separator)
    for longest in (40, 900, 90_000):
        pieces = cut(text.getvalue().encode(), rng, longest)
        rows, refusals = decode_in_pieces(pieces, "axb", "x")
        assert [row[1:4] for row in rows] == [(a, float(x), b) for a, x, b in expected]
        assert not refusals


@pytest.mark.parametrize("seed", range(150))
def test_damage_reads_the_same_in_bulk_and_wherever_batches_end(seed, monkeypatch):
    rng = random.Random(seed)
    damage = [b",", b"\n", b'"', b'""', b'"a\nb"', b"\r\n", b" ", b"#", b"\xff", b"\xc3\xa9", b"NA"]
    damage += [b"\n,,\n", b"\nTotal,", b"\na,x,b\n", b"\r", b"\0", b"\xef\xbb\xbf"]
    damage = rng.sample(damage, rng.randint(1, 5))
    pattern = rng.choice([b"k%d,%d.5,b\n", b'"k%d",%d.5,"b"\r\n', b"k%d,%d.5,b,\n"])
    body = bytearray(b"".join(pattern % (row, row) for row in range(80)))
    for _ in range(rng.randint(1, 12)):
        at = rng.randrange(len(body))
        body[at : at + rng.randint(0, 3)] = rng.choice(damage)
    data, columns = b"a,x,b\n" + bytes(body), rng.choice(["ax", "axb", "xb", "a"])
    arguments = (columns, set(columns) & {"x"})
    expected = decode_in_pieces([data], *arguments, decimal=".")
    read_tables(monkeypatch, TABLE_WAYS[1 + seed % 2])
    assert decode_in_pieces([data], *arguments, decimal=".") == expected
    assert decode_in_pieces(cut(data, rng, 400), *arguments, decimal=".") == expected


def test_a_header_is_not_sought_for_ever(read):
    assert read("#\n" * 999 + "key,x\na,1\n").rows == [("a", 1)]
    with pytest.raises(InputError, match="no header in its first 1,000 lines"):
        read("#\n" * 1000 + "key,x\na,1\n")


def test_an_answer_of_average_is_no_totals_row(read):
    assert read("x,key\n1,Average\n").rows == [("Average", 1)]
    assert read("key,x,name\nAverage,1,Ann\n").rows == [("Average", 1)]


def test_what_cannot_be_seen_does_not_make_another_key(read):
    result = read("key,x\nAnn\u00a0Lee,1\nAnn Lee\0,1\n\u200bAnn Lee\u3000,\uff11\n")
    assert result.rows == [("Ann Lee", 1)] * 3


@pytest.mark.parametrize("separator", ";,")
def test_what_early_blocks_teach_holds_for_later_ones(separator):
    def lines(*cells):
        return "".join(f'NA{separator}"{cell}"\n' for cell in cells).replace('"NA"', "NA").encode()

    filler = ["2,5", "NA"] * 1000
    pieces = [f"k{separator}x\n".encode() + lines(*filler), lines(*filler, "1,234")]
    pieces += [lines(*filler, "1.234"), lines(*filler, "1,2,3")]
    rows, refusals = decode_in_pieces([b"".join(pieces)], "kx", "x")
    assert [row[2] for row in rows] == [
        v for last in ([], [1.234], [1234], ["bad"]) for v in [2.5, None] * 1000 + last
    ]
    decoder = Decoder(TextFormat(), Needs(("k", "x"), frozenset("x")), "a.csv")
    frames = [decoder.decode(piece, False)[0].frame for piece in pieces]
    assert {key for frame in frames for key in frame["k"]} == {"NA"}
    lasts = [read_numbers(frame["x"])[0][-1] for frame in frames]
    assert lasts == pytest.approx([math.nan, 1.234, 1234, math.nan], nan_ok=True)
    assert not refusals


@pytest.mark.parametrize("label", ["", "All pupils", "Total (2 pupils) so far", "Totaal"])
@pytest.mark.parametrize("end", ["", "\r\n", "\r\n;\r\nSource: school;\r\n"])
@pytest.mark.parametrize("by", [(), ("key",)])
def test_a_last_row_that_adds_up_is_a_totals_row(read, label, end, by):
    content = f"\ufeffClass 4;\r\nKey;X\r\nann;8\r\nbob;2,5\r\n{label};10,5{end}"
    result = read(content, by=by)
    assert [value for _, value in result.rows] == [8, 2.5]
    assert [(bad.line, "`totals`" in bad.reason) for bad in result.refusals] == [(5, True)]
    skipped = read(content, by=by, totals="skip")
    assert (skipped.rows, skipped.refusals) == (result.rows, [])
    assert len(read(content, by=by, totals="keep").rows) == 3


@pytest.mark.parametrize(
    "rows",
    ["a,1 b,2 c,3", "7,1 8,2 9,3", "a,1 b,2 ,4", "a,1 b,0 ,1", "a,1 b,2 ,3 c,1", "a,1 b,2 All,2"],
)
def test_data_is_not_taken_for_a_totals_row(read, rows):
    result = read("\n".join(["key,x", *rows.split(), ""]))
    assert (len(result.rows), result.refusals) == (len(rows.split()), [])


def test_a_curled_apostrophe_in_a_name(read):
    assert read("key,What\u2019s it?\na,1\n", value="What's it?").rows == [("a", 1)]
