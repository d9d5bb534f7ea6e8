import gzip
import lzma
import os
import random
import subprocess
import sys
import threading
from datetime import date

import polars as pl
import pytest
import xlsxwriter

from stream_bayes.errors import InputError, StateError
from stream_bayes.inputs import parquet
from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.lines import LONGEST_LINE
from stream_bayes.sources import blocks, file
from tests.inputs.reading import decode_in_pieces, read_tables, replay, scan_records

ROWS = [(f"k{row}", row + 0.5) for row in range(60)]
KINDS = ["csv", "csv.gz", "jsonl", "parquet", "xlsx"]


def workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yyyy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for number, row in enumerate(rows):
                sheet.write_row(number, 1, row)
    return path


def save(path, rows):
    frame = pl.DataFrame(rows, ["key", "x"], orient="row")
    if path.suffix == ".xlsx":
        return workbook(path, data=[frame.columns, *rows])
    if path.suffix == ".gz":
        path.write_bytes(gzip.compress(frame.write_csv().encode()))
    else:
        getattr(frame, f"write_{path.suffix[1:].replace('jsonl', 'ndjson')}")(path)
    return path


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 60)
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 25)


# For each format: its head, a usual line, and odd ones that bear on the lines after them.
LINES = {
    "csv": ("key;x", "k{0};{0}", ['"a\nk1;2\nb";{0}', "k;{0},5", "k;1.234", "k;1;2", "Total;9"]),
    "jsonl": ('{"key": "k"}', '{{"key": "k{0}", "x": {0}}}', ["{{", '{{"key": "é", "x": "no"}}']),
    "logfmt": ("key=k", "key=k{0} x={0}", ['key="a', 'key="a long key with spaces" x=1']),
}


@pytest.mark.parametrize("format", LINES)
@pytest.mark.parametrize("seed", range(8))
def test_blocks_that_are_scanned_ahead_read_as_one_block_does(format, seed, monkeypatch, tmp_path):
    rng, (head, usual, odd), path = random.Random(seed), LINES[format], tmp_path / "data"
    lines = [(rng.choice(odd) if rng.random() < 0.1 else usual).format(n) for n in range(300)]
    settled = [usual.format("0,5")] * (format == "csv")  # until then, 1.234 is in doubt
    path.write_text("\n".join([head, *settled, *lines]))
    read_tables(monkeypatch, rng.choice(["Polars", "compiled"]))
    scan_records(monkeypatch, True)
    whole = replay(path, format=format)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", rng.randint(5, 60))
    ahead = replay(path, format=format)
    assert len(ahead.positions) > 10
    assert (ahead.rows, ahead.refusals) == (whole.rows, whole.refusals)


@pytest.mark.parametrize("kind", KINDS)
def test_a_replay_resumes_after_any_batch(tmp_path, small_batches, kind):
    save(tmp_path / f"day-2.{kind}", ROWS[:35])
    save(tmp_path / f"day-10.{kind}", ROWS[35:])
    pattern = tmp_path / f"day-*.{kind}"
    whole = replay(pattern)
    assert whole.rows == ROWS
    assert len(whole.positions) > 2
    assert tmp_path.name not in str(whole.positions)
    for position in whole.positions:
        taken = sum(mark["rows"] for mark in position["files"].values())
        assert replay(pattern, position).rows == ROWS[taken:]


@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_grew_gives_only_its_new_rows(tmp_path, small_batches, kind):
    path = save(tmp_path / f"data.{kind}", ROWS[:40])
    position = replay(path).positions[-1]
    assert replay(save(path, ROWS), position).rows == ROWS[40:]


@pytest.mark.parametrize("rows", [ROWS[:30], [*ROWS[:20], ("k20", 99.5), *ROWS[21:]]])
@pytest.mark.parametrize("kind", KINDS)
def test_a_file_that_was_rewritten_is_refused(tmp_path, small_batches, kind, rows):
    path = save(tmp_path / f"data.{kind}", ROWS[:40])
    position = replay(path).positions[-1]
    with pytest.raises(InputError, match="no longer starts with the rows"):
        replay(save(path, rows), position)


def test_files_may_come_go_and_be_compressed(tmp_path):
    first, second = save(tmp_path / "b.csv", ROWS[:10]), save(tmp_path / "c.csv", ROWS[10:20])
    position = replay(tmp_path / "*").positions[-1]
    first.unlink()
    second.unlink()
    save(tmp_path / "c.csv.gz", ROWS[10:20])
    save(tmp_path / "a.csv", ROWS[20:])
    assert replay(tmp_path / "*", position).rows == ROWS[20:]


def test_a_last_line_without_an_end(tmp_path, caplog):
    (path := tmp_path / "data.csv").write_text("key,x\na,1")
    before = replay(path)
    assert before.rows == [("a", 1)]
    assert replay(path, before.positions[-1]).rows == []

    path.write_text("key,x\na,12\n")
    with pytest.raises(InputError, match="line 2 was read while it had no line end"):
        replay(path, before.positions[-1])

    path.write_text("key,x\na,1\r\nb,?\nc")
    after = replay(path, before.positions[-1])
    assert [refusal.line for refusal in after.refusals] == [3]
    assert "left for the next run" in caplog.text
    path.write_text("key,x\na,1\r\nb,?\nc,3\n")
    assert replay(path, after.positions[-1]).rows == [("c", 3)]


def test_each_file_has_a_header_of_its_own(tmp_path):
    (folder := tmp_path / "term [1]").mkdir()
    (folder / "1.csv").write_text("key,x\na,1.5\n")
    (folder / "2.csv").write_text("X;Key\n2,5;b\n")
    assert replay(folder / "*.csv").rows == [("a", 1.5), ("b", 2.5)]


def test_a_field_may_be_absent_from_a_whole_file(tmp_path):
    (tmp_path / "1.jsonl").write_text('{"key": "a"}\n')
    (tmp_path / "2.jsonl").write_text('{"key": "b", "x": 1}\n')
    assert replay(tmp_path / "*.jsonl").rows == [("b", 1)]


@pytest.mark.parametrize("kind", ["csv", "csv.gz", "jsonl", "xlsx"])
def test_a_pipe(tmp_path, kind):
    content = save(tmp_path / f"data.{kind}", ROWS).read_bytes()
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[content], daemon=True).start()
    assert replay(pipe).rows == ROWS


@pytest.mark.parametrize("kind", ["csv.gz", "parquet", "xlsx"])
def test_a_file_that_is_cut_short(tmp_path, kind):
    path = save(tmp_path / f"data.{kind}", ROWS)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match=r"cut short|cannot be read"):
        replay(path)


@pytest.mark.parametrize(
    ("name", "words"),
    [("score.csv", "Did you mean 'scores.csv'"), ("*.tsv", "No file matches"), ("", "is a folder")],
)
def test_a_path_that_leads_nowhere(tmp_path, name, words):
    save(tmp_path / "scores.csv", ROWS)
    with pytest.raises(InputError, match=words):
        replay(tmp_path / name)


@pytest.mark.parametrize("kind", ["csv", "parquet", "xlsx"])
def test_progress_and_stop(tmp_path, small_batches, kind):
    settings = file.FileSourceSettings(path=save(tmp_path / f"data.{kind}", ROWS))
    source, stop = settings.open(Needs(("x",)), checkpointed=False), threading.Event()
    shares = [source.progress() for _ in source.batches(None, stop)]
    assert 0 < shares[0] < shares[1] <= shares[-1] == 1
    assert len([stop.set() for _ in source.batches(None, stop)]) == 1


def test_parquet_names_and_records(tmp_path):
    frame = pl.DataFrame({"User": [{"id": 7}, None, {"id": 8}], "x": [1.0, 2.0, -99.0]})
    frame.write_parquet(tmp_path / "part[0].parquet")
    for path in (tmp_path, tmp_path / "part[0].parquet"):
        result = replay(path, value="x", by=("user.id",))
        assert (result.rows, result.refusals[0].line) == ([("7", 1), ("", 2)], 3)
    with pytest.raises(InputError, match=r"Did you mean 'User\.id'"):
        replay(tmp_path, by=("user.ids",))


def test_a_workbook_as_people_make_it(tmp_path):
    rows = [
        ["Spring term"],
        [],
        ["Key ", "X", "Note"],
        ["007", 1 / 3, "two\nlines"],
        [7, 1.25e-12],
        [],
        ["NA", "8.0"],
        [date(2024, 3, 5), True],
        ["b", "n/a"],
        ["Total", 9],
    ]
    result = replay(workbook(tmp_path / "a.xlsx", notes=[["Read me"]], blank=[], data=rows))
    assert result.rows == [("007", 1 / 3), ("7", 1.25e-12), ("NA", 8), ("2024-03-05", 1)]
    assert (result.missing, [refusal.line for refusal in result.refusals]) == (1, [10])


def test_a_decimal_comma_applies_to_a_workbooks_text_alone(tmp_path):
    path = workbook(tmp_path / "a.xlsx", data=[["key", "x"], ["a", 1.234], [1.5, "2,5"]])
    assert replay(path, decimal=",").rows == replay(path).rows == [("a", 1.234), ("1.5", 2.5)]
    path = workbook(tmp_path / "a.xlsx", data=[["key", "x"], ["a", 2.5], ["b", "1,234"]])
    assert replay(path, decimal=".").rows == [("a", 2.5), ("b", 1234)]
    with pytest.raises(InputError, match=r"'1,234'.*`decimal`"):
        replay(path)


def test_a_merged_key_holds_for_its_rows_and_a_merged_value_counts_once(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.add_worksheet("notes").merge_range("C3:C9", "Read me")
        sheet = book.add_worksheet("R&D")
        sheet.merge_range("B1:C2", "Spring term")
        sheet.write_row("B3", ["key", "x"])
        sheet.merge_range("B4:B6", "ann")
        sheet.write_column("C4", [1, 2, 3])
        sheet.write_column("B7", ["bob", "cat"])
        sheet.merge_range("C7:C8", "4")
    result = replay(path)
    assert (result.rows, result.missing) == ([("ann", 1), ("ann", 2), ("ann", 3), ("bob", 4)], 1)


def test_an_error_cell_reads_as_it_does_in_csv(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("B1", ["key", "x"])
        sheet.write_column("B2", "abc")
        for cell, result in [("C2", "#DIV/0!"), ("C3", "#N/A"), ("C4", 2), ("D4", "#REF!")]:
            sheet.write_formula(cell, "=A1/A2", None, result)
    result = replay(path)
    assert (result.rows, result.missing) == ([("c", 2)], 1)
    assert [(bad.line, bad.value) for bad in result.refusals] == [(2, "#DIV/0!")]


def test_a_formula_that_was_never_worked_out_is_not_a_missing_value(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["key", "x", "y"])
        sheet.write_row("A2", ["a", None, 1])
        sheet.write_formula("B2", "=1+1", None, "")
    assert replay(path, value="y").rows == [("a", 1)]
    with pytest.raises(InputError, match="line 2, column 'x': the formula has no stored result"):
        replay(path)


@pytest.mark.parametrize("mode", ["auto", "manual"])
@pytest.mark.parametrize(
    "write",
    [
        lambda sheet: sheet.write_formula("B3", "=C3*2"),
        lambda sheet: sheet.write_formula("A3", '="k"&C3'),
        lambda sheet: sheet.write_array_formula("A3:B3", "{=C2:D2}"),
        lambda sheet: sheet.write_dynamic_array_formula("B3:B4", "=C2:C3*2"),
    ],
)
def test_a_formula_that_was_never_worked_out_is_not_zero(tmp_path, write, mode):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.set_calc_mode(mode)
        sheet = book.add_worksheet()
        for number, row in enumerate([["key", "x", "y"], ["a", 1, 1], ["b", 2, 2]]):
            sheet.write_row(number, 0, row)
        write(sheet)
    assert len(replay(path, value="y", by=()).rows) == 2
    with pytest.raises(InputError, match=r"line 3, column .*never calculated"):
        replay(path)


def test_a_formula_whose_result_is_zero_or_is_not_needed(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["key", "a", "b", "Total"])
        sheet.write_column("B1", ["x", 3, 0, "=SUM(B2:B3)"])
        sheet.write("C1", "y")
        sheet.write_formula("C2", "=B2", None, 3)
        sheet.write_formula("C3", "=B3", None, 0)
    for value in "xy":
        assert replay(path, value=value, totals="skip").rows == [("a", 3), ("b", 0)]


def test_a_zero_that_a_spreadsheet_worked_out(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "a.xlsx") as book:
        book.calc_on_load = False
        book.add_worksheet().write_column("A1", ["x", "=1-1"])
    assert replay(path, by=()).rows == [(None, 0)]


def test_a_sheet_is_named_where_several_would_do(tmp_path):
    path = workbook(
        tmp_path / "a.xlsx", spring=[["key", "x"], ["a", 1]], fall=[["key", "x"], ["b", 2]]
    )
    assert replay(path, sheet="fall").rows == [("b", 2)]
    with pytest.raises(InputError, match="`sheet`: spring, fall"):
        replay(path)
    with pytest.raises(InputError, match="Did you mean 'spring'"):
        replay(path, sheet="sprung")
    with pytest.raises(InputError, match="has no column 'y'"):
        replay(path, value="y")


@pytest.mark.parametrize("size", [LONGEST_LINE // 3, 4 * LONGEST_LINE])
def test_a_line_past_the_limit_costs_that_line_alone(size):
    data = b"k\na\n" + b"b" * (2 * LONGEST_LINE) + b"\nc\n"
    pieces = [data[start : start + size] for start in range(0, len(data), size)]
    rows, refusals = decode_in_pieces(pieces, ["k"])
    assert [row[:2] for row in rows] == [(2, "a"), (4, "c")]
    assert refusals == [(3, "is longer than the limit of 16 MiB", "")]


UNDER_A_CAP = """
import resource, sys
from stream_bayes.errors import InputError, StateError
from tests.inputs.reading import replay

resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
resource.setrlimit(resource.RLIMIT_DATA, (700 << 20, 700 << 20))
for path in sys.argv[1:]:
    try:
        print(replay(path).refusals[0])
    except InputError as error:
        print(error)
"""


def test_input_past_a_limit_is_refused_in_bounded_time_and_memory(tmp_path):
    gigabyte = gzip.compress(b"a" * (1 << 20)) * 1024
    (tmp_path / "row.csv.gz").write_bytes(gzip.compress(b"key,x\n") + gigabyte)
    (tmp_path / "header.csv.gz").write_bytes(gigabyte)
    (tmp_path / "deep.jsonl").write_bytes(b'{"x":' * 3_000_000 + b"\n")
    (tmp_path / "quote.csv").write_bytes(b'key,x\n"' + b"a\n" * 100_000)
    (tmp_path / "titles.csv").write_bytes(b'"a\n' * 5_000_000)
    with xlsxwriter.Workbook(tmp_path / "sparse.xlsx", {"constant_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write(0, 0, "key")
        sheet.write(9999, 16383, "x")
    expected = {
        "row.csv.gz": "line 2: is longer than the limit",
        "header.csv.gz": "line 1: is longer than the limit",
        "deep.jsonl": "nested deeper than the limit",
        "quote.csv": "line 2: has a quote that does not close",
        "titles.csv": "header",
        "sparse.xlsx": "past the limit for a workbook",
    }
    command = [sys.executable, "-c", UNDER_A_CAP, *(tmp_path / name for name in expected)]
    environment = os.environ | {"POLARS_MAX_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run(command, capture_output=True, text=True, env=environment, check=True)
    for line, words in zip(done.stdout.splitlines(), expected.values(), strict=True):
        assert words in line


def test_a_followers_position_is_not_taken_for_a_fresh_start(tmp_path):
    with pytest.raises(StateError, match="follow"):
        replay(save(tmp_path / "data.csv", ROWS), {"followed": []})


def test_other_compression_is_named(tmp_path):
    (path := tmp_path / "data.csv.xz").write_bytes(lzma.compress(b"key,x\na,1\n"))
    with pytest.raises(InputError, match="is compressed"):
        replay(path)


def test_an_unlabelled_total_is_known_after_a_checkpoint(tmp_path):
    (path := tmp_path / "data.csv").write_text("key,x\na,1\nb,2")
    position = replay(path).positions[-1]
    path.write_text("key,x\na,1\nb,2\nc,4\n,7\n")
    result = replay(path, position)
    assert (result.rows, [bad.line for bad in result.refusals]) == ([("c", 4)], [5])
