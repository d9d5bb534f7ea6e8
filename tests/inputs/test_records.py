import json
import random

import pytest

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.records import RecordReader
from tests.inputs.reading import cut, decode_in_pieces, replay, scan_records


@pytest.fixture(params=[False, True], ids=["json module", "scanner"])
def read(request, tmp_path, monkeypatch):
    scan_records(monkeypatch, request.param)

    def read(*lines, name="data.jsonl", **settings):
        (tmp_path / name).write_bytes("\n".join(lines).encode(errors="surrogateescape") + b"\n")
        return replay(tmp_path / name, **settings)

    return read


def test_types_may_change_from_row_to_row(read):
    result = read(
        '{"key": 7, "x": 1}',
        '{"x": " 2.5", "key": "7"}\r',
        "",
        '{"key": 12345678901234567890123, "x": true, "other": [{"x": 5}]}',
        '{"key": "\\u00e9\\ud83d\\ude00\\"\\n.", "x": -1e-3}',
        '{"KEY": "a", " x ": 3}',
        '{"x": 4}',
        '{"key": "a", "x": null}',
        '{"key": "a", "x": NaN}',
        '{"key": "a"}',
    )
    assert result.rows == [
        ("7", 1),
        ("7", 2.5),
        ("12345678901234567890123", 1),
        ('é😀"\n.', -0.001),
        ("a", 3),
        ("", 4),
    ]
    assert (result.missing, result.refusals) == (3, [])


def test_dotted_paths(read):
    lines = ['{"http": {"status": 503}}', '{"http.status": 200}', '{"http": 5}', '{"status": 500}']
    result = read(*lines, value="http.status >= 500", by=())
    assert ([value for _, value in result.rows], result.missing) == ([1, 0], 2)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ('{"key": "b", "x": 2', "is not valid JSON"),
        ('{"key": "b", "x": 2} {"key": "b", "x": 2}', "is not valid JSON"),
        ('{"key": "b", "x": 2,}', "is not valid JSON"),
        ("[INFO] starting", "is not valid JSON"),
        ("17", "is not a JSON object"),
        ('[{"key": "b", "x": 2}]', "jq -c"),
        ('{"key": "b", "x": [2]}', "a list or an object in 'x'"),
        ('{"key": "b", "x": Infinity}', "not finite"),
        ('{"key": "b", "x": "two"}', "'two' is not a number"),
        ('{"key": "\\ud83d", "x": 2}', "half of a Unicode pair"),
        ('{"key": "\udce9", "x": 2}', "`encoding`"),
        ('{"x": 2, "y": ' + "[" * 100 + "]" * 100 + "}", "limit of 100 levels"),
    ],
    ids=lambda value: ascii(value[:30]),
)
def test_a_bad_line_is_refused_alone(read, line, words):
    result = read('{"key": "a", "x": 1}', line, '{"key": "c", "x": 3}')
    assert result.rows == [("a", 1), ("c", 3)]
    [refusal] = result.refusals
    assert refusal.line == 2
    assert words in str(refusal)


def test_nesting_up_to_the_limit_is_read(read):
    assert read('{"key": "[[", "x": 2, "y": ' + "[" * 99 + "]" * 99 + "}").rows == [("[[", 2)]


def test_a_field_that_never_appears_gets_the_nearest_names(read):
    with pytest.raises(InputError, match=r"field 'http.stats'. Did you mean 'http.status'"):
        read('{"key": "a", "http": {"status": 200}}', value="http.stats")
    assert read('{"key": "a", "x": null}').missing == 1


@pytest.mark.parametrize("name", ["app.ndjson", "app.JSONL.1", "app.log", "app.log.2", "feed"])
def test_the_name_or_the_first_line_gives_the_format(read, name):
    assert read('{"key": "a", "x": 1}', name=name).rows == [("a", 1)]


def test_a_log_may_open_with_a_banner_or_be_a_table(read):
    assert read("Starting up", '{"key": "a", "x": 1}', name="app.log").rows == [("a", 1)]
    assert read("key,x", "a,1", name="app.log").rows == [("a", 1)]
    assert read("key,x", "a,1", name="a.json", format="csv").rows == [("a", 1)]


def test_messages_are_one_object_each():
    payloads = [b'{\n "x": 1\n}', b"\xff", b'{"x": 2}\n{"x": 3}', b'{"x": 4}']
    batch = RecordReader(Needs(("x",)), "topic").read_messages(payloads, [10, 12, 13, 20])
    assert (batch.frame["x"].to_list(), batch.lines.tolist()) == (["1", "4"], [10, 20])
    assert [refusal.line for refusal in batch.malformed] == [12, 13]
    assert batch.whole_rows([1]) == ['{"x": 4}']


def test_a_live_feed_is_warned_once_of_a_field_that_it_lacks(caplog):
    reader = RecordReader(Needs(("stats",)), "topic")
    for _ in range(3):
        reader.read_messages([b'{"status": 200}'] * 100, 0)
    [warning] = caplog.messages
    assert "Did you mean 'status'?" in warning


def random_value(rng, depth):
    if depth and rng.random() < 0.3:
        return (
            random_record(rng, depth - 1)
            if rng.random() < 0.7
            else [random_value(rng, depth - 1)] * rng.randint(0, 2)
        )
    text = "".join(
        rng.choices('ab1 "\\/\n\x1f,é€😀\ufeff', [9] * 3 + [1] * 11, k=rng.choice([*range(5), 70]))
    )
    return rng.choice(
        [
            text,
            text,
            rng.gauss(0, 1) * 10.0 ** rng.randint(-30, 30),
            rng.randint(-9, 99),
            True,
            False,
            None,
        ]
    )


def random_record(rng, depth=3):
    names = ["a", "x", "n", "é", "other", "ab", "A", "n.a", " x", "x ", "é😀", ""]
    chosen = rng.choices(names, [5] * 6 + [1] * 6, k=rng.randint(0, 4))
    return {name: random_value(rng, depth) for name in chosen}


@pytest.mark.parametrize("seed", range(30))
def test_the_scanner_agrees_with_the_json_module(seed, monkeypatch):
    rng, lines = random.Random(seed), []
    for _ in range(400):
        spacing = rng.choice([(",", ":"), (" , ", "\t: ")])
        line = bytearray(
            json.dumps(
                random_record(rng), ensure_ascii=rng.random() < 0.5, separators=spacing
            ).encode()
        )
        if rng.random() < 0.4:
            at = rng.randrange(len(line) + 1)
            line[at : at + rng.randint(0, 1)] = rng.choices(
                b'{}[]",:\\u0.eE-+ nd\r\xff', k=rng.randint(0, 1)
            )
        lines.append(bytes(line) + b"\n")
    data, columns = b"".join(lines), rng.choice([["a", "x", "n.a", "é"], ["x"], ["n.n.a", "a"]])
    arguments = (columns, set(columns) & {"x"}, "data.jsonl")
    scan_records(monkeypatch, False)
    expected = decode_in_pieces([data], *arguments)
    assert len(expected[0]) > 100
    scan_records(monkeypatch, True)
    assert decode_in_pieces(cut(data, rng, 5000), *arguments) == expected
