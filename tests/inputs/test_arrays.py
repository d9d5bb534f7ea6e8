"""A file that holds one JSON array of objects."""

import json
import random

import pytest

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.decode import Decoder
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.sources import blocks
from tests.inputs.reading import replay, scan_records


def records(count, rng):
    def text():
        return "k" + "".join(rng.choices('ab"\\[]{},:é😀', k=rng.randint(0, 6)))

    return [{"more": [{text(): [1, text()]}], "key": text(), "x": n} for n in range(count)]


@pytest.mark.parametrize("seed", range(24))
def test_an_array_reads_as_the_json_module_reads_it(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(blocks, "BLOCK_BYTES", rng.choice([1, 7, 300, 1 << 20]))
    encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16"])
    text = json.dumps(records(20, rng), indent=rng.choice([None, 0, 2]), ensure_ascii=seed % 2)
    path = tmp_path / rng.choice(["data.json", "export"])
    path.write_text(text, encoding, newline=rng.choice(["\n", "\r\n"]))
    expected = [(record["key"], record["x"]) for record in json.loads(text)]
    whole = replay(path, encoding=encoding)
    assert (whole.rows, whole.refusals) == (expected, [])
    position = rng.choice(whole.positions)
    taken = position["files"][""]["rows"]
    assert replay(path, position, encoding=encoding).rows == expected[taken:]


def test_an_array_that_is_saved_again_gives_only_its_new_records(tmp_path):
    every, path = records(9, random.Random(0)), tmp_path / "data.json"
    path.write_text(json.dumps(every[:6], indent=2))
    position = replay(path).positions[-1]
    assert replay(path, position).rows == []
    path.write_text(json.dumps(every, indent=2))
    assert [value for _, value in replay(path, position).rows] == [6, 7, 8]


@pytest.mark.parametrize("scanning", [False, True])
def test_a_bad_element_is_named_by_its_line(tmp_path, monkeypatch, scanning):
    scan_records(monkeypatch, scanning)
    good = '{"key": "a",\n"x": 1},\n' * 1000
    (path := tmp_path / "a.json").write_text(f'[\n{good}7,\n{{"x": "?"}},\n{{"x": 2}}\n]\n')
    result = replay(path)
    assert (len(result.rows), [bad.line for bad in result.refusals]) == (1001, [2002, 2003])


@pytest.mark.parametrize(
    "text", ['[{"x":1},{"x":2}', '[{"x":1},', '[{"x":"1}]', '[{"x":1}]{"x":2}']
)
def test_a_damaged_array_stops_the_run(tmp_path, text):
    (path := tmp_path / "a.json").write_text(text)
    with pytest.raises(InputError, match="array is damaged or cut short"):
        replay(path, by=())


def test_pages_of_arrays_and_empty_ones(tmp_path):
    (path := tmp_path / "a.json").write_text('[{"x":1}][{"x":2}]\n[]\n')
    assert replay(path, by=()).rows == [(None, 1), (None, 2)]
    path.write_text("[ ]\n")
    assert (replay(path).rows, replay(path).refusals) == ([], [])


def test_an_array_on_one_line_is_taken_in_as_it_arrives():
    decoder, pending = Decoder(TextFormat(), Needs(("x",)), "stdin"), b'[{"x":1}'
    for _ in range(3):
        batch, used = decoder.decode(pending := pending + b',{"x":1}' * 100, False)
        pending = pending[used:]
        assert (len(batch.frame), pending) == (100, b',{"x":1}')
