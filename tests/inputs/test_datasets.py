"""Parquet's types, and folders in which not every file is data."""

import json
import os
import uuid
from datetime import UTC, datetime, timedelta

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from stream_bayes.errors import InputError
from stream_bayes.sources.file import FileSourceSettings
from tests.inputs.reading import replay


def part(path, *values):
    path.parent.mkdir(parents=True, exist_ok=True)
    pl.DataFrame({"x": values}).write_parquet(path)
    return path


def values(path, position=None):
    return sorted(value for _, value in replay(path, position, by=()).rows)


def keys(tmp_path, column):
    pq.write_table(pa.table({"key": column, "x": [1] * len(column)}), tmp_path / "a.parquet")
    return [key for key, _ in replay(tmp_path / "a.parquet").rows]


def test_a_uuid_is_a_key_as_it_is_usually_written(tmp_path):
    for ids in ([uuid.UUID(int=7**45), uuid.UUID(int=3**80)], [uuid.UUID(int=1)]):
        column = pa.array([None, *(each.bytes for each in ids)], pa.uuid())
        assert keys(tmp_path, column) == ["", *map(str, ids)]
    assert keys(tmp_path, pa.array([b"sixteen letters!", "é".encode()])) == [
        "sixteen letters!",
        "é",
    ]
    assert keys(tmp_path, pa.array([b"\xff\x01"])) == ["ff01"]


@pytest.mark.parametrize("zone", ["+05:30", "-0330", "+02:00", "Z", "UTC+05:45", "Asia/Tokyo"])
def test_a_zone_may_be_an_offset(tmp_path, zone):
    moment = datetime(2026, 3, 1, 12, tzinfo=UTC)
    [key] = keys(
        tmp_path, pa.array([moment], pa.timestamp("us", "UTC")).cast(pa.timestamp("us", zone))
    )
    assert datetime.fromisoformat(key) == moment


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns"])
def test_durations_are_seconds(tmp_path, unit):
    spans = [timedelta(seconds=90), None, timedelta(milliseconds=2000 if unit == "s" else 250)]
    pq.write_table(pa.table({"x": pa.array(spans, pa.duration(unit))}), tmp_path / "a.parquet")
    assert values(tmp_path) == [spans[2].total_seconds(), 90]
    assert replay(tmp_path, value="x > 1m", by=()).rows == [(None, 1), (None, 0)]


def test_a_column_of_intervals_is_named_and_costs_no_other(tmp_path):
    duckdb.sql("select interval 90 second as span, 2 as x").write_parquet(
        str(tmp_path / "a.parquet")
    )
    assert values(tmp_path) == [2]
    with pytest.raises(InputError, match="column 'span' holds intervals"):
        replay(tmp_path, value="span", by=())


def test_folders_named_key_and_value_are_columns(tmp_path):
    table = pa.table({"key": ["a/b c", "007", None, "007"], "n": [1, 2, 3, 2], "x": [5, 6, 7, 8]})
    pq.write_to_dataset(table, tmp_path, partition_cols=["key", "n"])
    for path in (tmp_path, tmp_path / "*" / "*" / "*.parquet"):
        assert sorted(replay(path).rows) == [("", 7), ("007", 6), ("007", 8), ("a/b c", 5)]
    assert replay(tmp_path / "key=007", value="n").rows == [("007", 2)] * 2
    assert values(part(tmp_path / "x=9" / "own.parquet", 1)) == [1]


@pytest.mark.parametrize("pattern", ["", "**/*.parquet", "**/*"])
def test_unfinished_work_is_not_data(tmp_path, pattern):
    part(tmp_path / "part-0.parquet", 1)
    part(tmp_path / "_day=2" / "part-0.parquet", 2)
    for name in ("_temporary/0/task/a", ".spark-staging-1/a", "_day=2/_tmp/a", "_a", ".a"):
        part(tmp_path / f"{name}.parquet", 9)
    (tmp_path / "_SUCCESS").write_text("{}")
    assert values(tmp_path / pattern) == [1, 2]
    assert values(tmp_path / "_temporary") == values(tmp_path / "*" / "_tmp" / "*") == [9]


def test_a_file_with_several_names_is_read_once(tmp_path):
    (tmp_path / "days").mkdir()
    (day := tmp_path / "days" / "1.csv").write_text("x\n1\n")
    (link := tmp_path / "current.csv").symlink_to(day)
    (tmp_path / "all").symlink_to(tmp_path / "days")
    (tmp_path / "days" / "copy.csv").hardlink_to(day)
    first = replay(pattern := tmp_path / "**" / "*.csv", by=())
    assert first.rows == [(None, 1)]
    (day := tmp_path / "days" / "2.csv").write_text("x\n2\n")
    link.unlink()
    link.symlink_to(day)
    assert values(pattern, first.positions[-1]) == [2]


def commit(table, version, *actions):
    (table / "_delta_log").mkdir(exist_ok=True)
    lines = "".join(json.dumps(action) + "\n" for action in actions)
    (table / "_delta_log" / f"{version:020d}.json").write_text(lines)


def add(path, **others):
    return {"add": {"path": path, **others}}


@pytest.fixture
def delta(tmp_path):
    for name, value in {"a": 1, "k=x y/b": 2, "k=x y/c": 3, "uncommitted": 4}.items():
        part(tmp_path / f"{name}.parquet", value)
    commit(tmp_path, 0, add("a.parquet"), add("k=x%20y/b.parquet"))
    return tmp_path


REWRITE = add("k=x%20y/c.parquet"), {"remove": {"path": "k=x%20y/b.parquet"}}


def test_a_delta_table_is_the_files_that_its_log_lists(delta):
    assert values(delta) == [1, 2]
    commit(delta, 1, *REWRITE)
    assert values(delta) == values(delta / "**" / "*.parquet") == [1, 3]
    assert values(delta / "k=x y") == [3]


def test_a_delta_log_may_start_at_a_checkpoint(delta):
    (delta / "_delta_log" / f"{0:020d}.json").unlink()
    commit(delta, 11, *REWRITE)
    with pytest.raises(InputError, match="lacks version 0"):
        values(delta)
    state = pl.DataFrame([add("a.parquet"), add("k=x%20y/b.parquet")])
    state.write_parquet(delta / "_delta_log" / f"{10:020d}.checkpoint.parquet")
    assert values(delta) == [1, 3]


def test_rows_that_a_delta_table_rewrote_are_not_counted_again(delta):
    position = replay(delta, by=()).positions[-1]
    commit(delta, 1, add("uncommitted.parquet"))
    assert values(delta, position) == [4]
    commit(delta, 2, *REWRITE)
    with pytest.raises(InputError, match="Delta table has removed k=x y/b"):
        values(delta, position)


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (add("a.parquet", deletionVector={"storageType": "u"}), "rows that it has deleted"),
        ({"metaData": {"configuration": {"delta.columnMapping.mode": "name"}}}, "other names"),
        (add("s3://bucket/d.parquet"), "lacks its file"),
        ({"add": {"size": 1}}, "cannot be read"),
    ],
)
def test_a_delta_table_whose_files_are_not_its_rows(delta, action, words):
    commit(delta, 1, action)
    with pytest.raises(InputError, match=words):
        values(delta)


def test_a_streaming_writers_log_says_which_files_it_committed(tmp_path):
    part(tmp_path / "a.parquet", 1)
    part(tmp_path / "failed.parquet", 1)
    (tmp_path / "_spark_metadata").mkdir()
    (tmp_path / "_spark_metadata" / "0").write_text('v1\n{"path":"file:///old/a.parquet"}')
    assert values(tmp_path) == [1]


@pytest.mark.parametrize(
    ("marker", "kind"), [("metadata/v1.metadata.json", "Iceberg"), (".hoodie/a", "Hudi")]
)
def test_other_tables_that_keep_old_files_are_named(tmp_path, marker, kind):
    part(tmp_path / "data" / "a.parquet", 1)
    part(tmp_path / marker, 0)
    with pytest.raises(InputError, match=kind):
        values(tmp_path)


def test_a_spark_stream_does_not_count_rewritten_rows_again(delta):
    pytest.importorskip("pyspark")
    from stream_bayes.spark.arrivals import NewFiles

    files = NewFiles("table", FileSourceSettings(path=delta))
    taken = files.after({}, 1 << 20)
    commit(delta, 1, add("uncommitted.parquet"))
    taken = files.after(taken, 1 << 20)
    assert len(taken) == 3
    commit(delta, 2, *REWRITE)
    with pytest.raises(InputError, match="Delta table has removed"):
        files.after(taken, 1 << 20)


def test_reading_parquet_leaves_the_environment_as_it_was(tmp_path):
    assert values(part(tmp_path / "a.parquet", 1)) == [1]
    assert "POLARS_IMPORT_INTERVAL_AS_STRUCT" not in os.environ
