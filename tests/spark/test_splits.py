"""Cutting files and checking the cuts, in this process, against one pass over the same bytes."""

import gzip
import json
import random
import threading

import polars as pl
import pytest

from stream_bayes.config.run import load_config
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.reading import make_extractor

pytestmark = pytest.mark.usefixtures("pyspark_installed")
LINES = 120


def read_in_splits(config, size, scratch):
    from stream_bayes.spark.backfill import cut, whole_inputs
    from stream_bayes.spark.chain import Chain, located
    from stream_bayes.spark.parcels import unpacked
    from stream_bayes.spark.tasks import Job, read_splits, reports_in

    job = Job(config, Plan(config).model.layout, scratch, buckets=1, returns_rows=True)
    splits = cut(config, whole_inputs(config, {}), size)
    for passes in range(1, 5):
        *parcels, last = read_splits(job, 0, splits)
        reports = reports_in([last.payload])
        if (chain := Chain(reports)).sound:
            rows = pl.concat(unpacked(parcel.payload)["rows"] for parcel in parcels)
            refusals = [
                located(refusal, report.split, shift)
                for report, shift in zip(reports, chain.line_shifts, strict=True)
                for batch in report.refused()
                for refusal in batch
            ]
            return rows, refusals, chain.marks["a"][""], passes
        splits = chain.corrected
    raise AssertionError("the guesses never settled")


def read_in_one_pass(config, name):
    extractor = make_extractor(config, name)
    source = config.sources[name].open(extractor.needs, checkpointed=True)
    batches = list(source.batches(None, threading.Event()))
    return list(map(extractor.extract, batches)), batches[-1].position["files"][""]


def plain(line, chance):
    return f"k{line % 7},{line},{chance.choice(['1.5', '2', '', 'oops'])},é"


def notes_over_several_lines(line, chance):
    return f'k{line % 7},{line},1.5,"first\nsecond, and\nthird"'


def stray_quotes(line, chance):
    return f"k{line % 7},{line},1.5," + chance.choice(["fine"] * 8 + ['"open', '5" disk'])


def decimal_comma_that_shows_late(line, chance):
    number = "7" if line < 50 else '"1,5"' if line == 50 else '"1,234"'
    return f"k,{line},{number},"


def day_first_that_shows_late(line, chance):
    return f"k,{'2024-01-01' if line < 50 else '13/01/2024' if line == 50 else '01/02/2024'},1,"


def json_lines(line, chance):
    return chance.choice([f'{{"key": "k", "day": {line}, "x": 0.5}}'] * 5 + ["{", "{}"])


def one_row_from_the_future(line, chance):
    return f"k,{90 if line == 20 else line},1,"


@pytest.mark.parametrize(
    ("write_line", "read_again"),
    [
        (plain, False),
        (json_lines, False),
        (notes_over_several_lines, True),
        (stray_quotes, None),
        (decimal_comma_that_shows_late, True),
        (day_first_that_shows_late, True),
        (one_row_from_the_future, True),
    ],
)
@pytest.mark.parametrize("seed", range(4))
def test_splits_give_what_one_pass_gives(tmp_path, write_line, read_again, seed):
    chance, path = random.Random(seed), tmp_path / "data"
    lines = [write_line(line, chance) for line in range(LINES)]
    header = '{"key": "k", "day": 0, "x": 1}' if write_line is json_lines else "key,day,x,note"
    path.write_bytes((["\n", "\r\n"][seed % 2].join([header, *lines, ""])).encode())
    names = "ab" if write_line is one_row_from_the_future else "a"  # two must be in time order
    config = load_config(
        {
            "sources": {name: {"type": "file", "path": path, "totals": "keep"} for name in names},
            "model": {"type": "normal_gamma", "value": "x", "by": "key", "time": "day"},
            "on_error": "skip",
        }
    )
    rows, refusals, mark, passes = read_in_splits(config, chance.randrange(150, 300), tmp_path)
    found, expected_mark = read_in_one_pass(config, "a")
    found *= len(names)
    assert rows.drop("source", strict=False).equals(pl.concat(each.frame for each in found))
    assert refusals == [refusal for each in found for refusal in each.refusals]
    assert mark == expected_mark
    assert read_again in (None, passes > 1)


def of_one_file(path, **settings):
    model = {"type": "normal_gamma", "value": "x", "by": "key"}
    sources = {"a": {"type": "file", "path": path}}
    return load_config({"sources": sources, "model": model, "on_error": "skip", **settings})


def test_a_wide_tables_unlabelled_total_is_not_data(tmp_path):
    (path := tmp_path / "wide.csv").write_text(
        "key,x,note\n" + f"k,2,{'a' * 50}\n" * 50 + ",100,\n"
    )
    rows, (refusal,), _, _ = read_in_splits(of_one_file(path), 500, tmp_path)
    assert len(rows) == 50
    assert "totals row" in refusal.reason


@pytest.mark.parametrize("skip_rows", [None, 1])
def test_rows_under_the_header_are_passed_over_in_the_first_split_alone(tmp_path, skip_rows):
    (path := tmp_path / "log.csv").write_text("key,x\n,mV\n" + "k,2\n" * 300)
    source = {"type": "file", "path": path, "totals": "keep", "skip_rows": skip_rows}
    rows, refusals, _, passes = read_in_splits(
        of_one_file(path, sources={"a": source}), 200, tmp_path
    )
    assert (len(rows), refusals, passes) == (300, [], 1)


def test_a_json_array_is_not_cut_at_its_lines(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps([{"key": "k", "x": 1}] * 90, indent=1))
    rows, refusals, _, passes = read_in_splits(of_one_file(path), 200, tmp_path)
    assert (len(rows), refusals, passes) == (90, [], 1)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("saves", [True, False])
def test_a_half_written_last_line_is_left_only_for_a_later_run(tmp_path, pack, saves):
    whole = b'{"key": "k", "x": 1}\n'
    (path := tmp_path / "log").write_bytes(pack(whole + b'{"key": "k", "x'))
    config = of_one_file(path, save=tmp_path / "state.zip" if saves else None)
    _, refusals, mark, _ = read_in_splits(config, 500, tmp_path)
    assert len(refusals) == (not saves)
    assert (mark["offset"] == len(whole)) == saves


def test_a_stream_names_a_file_as_the_config_does(tmp_path, monkeypatch):
    from stream_bayes.spark.arrivals import NewFiles

    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "day-1.csv").write_text("key,x\nk,1\n")
    files = NewFiles("a", of_one_file("day-*.csv").sources["a"])
    monkeypatch.chdir("/")  # Spark plans in another process
    (split,) = files.between({}, files.after({}, 100))
    assert (split.origin, split.path) == ("day-1.csv", path)


def test_a_keys_bucket_is_fixed_and_buckets_are_even():
    from stream_bayes.spark.parcels import buckets_of

    keys = pl.DataFrame({"key": [f"user{number}" for number in range(16_000)]})
    buckets = buckets_of(keys, 16)
    assert pl.Series(buckets).value_counts()["count"].is_between(880, 1120).all()
    # Checkpoints rest on this. 0xCBF43926 is the published check value of CRC-32.
    expected = (0xCBF43926 * 0x9E3779B97F4A7C15 % 2**64 >> 32) % 1000
    assert buckets_of(pl.DataFrame({"key": ["123456789"]}), 1000) == [expected]


def test_splits_of_one_batch_must_agree_on_their_times():
    from stream_bayes.errors import InputError
    from stream_bayes.spark.splits import WholeSource
    from stream_bayes.spark.stream import _settle
    from stream_bayes.spark.tasks import Report

    def report(day_first):
        state = {"times": {"numbers": "epoch", "day_first": day_first}, "latest": None}
        return Report(WholeSource(source="a"), extractor=state)

    assert _settle({}, [report(None), report(True), report(None)])["a"]["times"]["day_first"]
    with pytest.raises(InputError, match="time_format"):
        _settle({}, [report(True), report(False)])


def test_a_moved_output_goes_on_in_a_new_file_with_its_header(tmp_path):
    from stream_bayes.spark.results import JoinedLines

    (part := tmp_path / "part").write_text("x\n1\n")
    output = JoinedLines(path := tmp_path / "out.csv", "csv", in_place=True, state=None)
    output.add(part)
    moved = path.rename(tmp_path / "old.csv")
    output.add(part)
    output.close()
    assert path.read_text() == moved.read_text() == "x\n1\n"
