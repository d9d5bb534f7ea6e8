"""The rows with which a checkpointed run ends, when a next run has more rows or another config."""

import sqlite3
from contextlib import closing
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from scripts.simulate_outage import receiver
from stream_bayes import load, run
from stream_bayes.errors import InputError
from tests.pipeline.making import append, read
from tests.pipeline.test_periods import requests

ROWS = requests(600)
LEVEL = {"type": "normal_gamma", "value": "x", "by": ["key"], "time": "t"}
TRAFFIC = {"type": "gamma_poisson", "count_per": "1m", "time": "t", "anomalies": True}
MODELS = {"level": LEVEL, "other": LEVEL, "traffic": TRAFFIC}


def settings(models=MODELS, **sink):
    sinks = [{"type": "file", "path": "out.csv"}, {"type": "sql", "url": "sqlite:///out.db"}]
    return {
        "sources": {"data": {"type": "file", "path": "in.csv"}},
        "models": models,
        "sinks": [each | sink for each in sinks],
        "checkpoint": "state",
    }


def in_table():
    with closing(sqlite3.connect("out.db")) as database:
        return pl.read_database("SELECT * FROM posteriors", database, infer_schema_length=None)


def in_files():
    paths = [path for path in (Path("out.1.csv"), Path("out.csv")) if path.exists()]
    paths = [path for path in paths if path.stat().st_size]
    return pl.concat(map(read, paths), how="diagonal_relaxed")


@pytest.mark.parametrize("every", [1, "2m"])
def test_counts_of_a_file_that_grows_equal_an_unbroken_run(every):
    counting = settings({"traffic": TRAFFIC | {"by": ["key"]}}, every=every)
    for part in (ROWS[:7], ROWS[7:300], ROWS[:0], ROWS[300:303], ROWS[303:]):
        append("in.csv", part)
        final = run(counting).final()
    text, table = Path("out.csv").read_text(), in_table()
    assert load("state").to_frame(["mean"])["mean"].to_list() == final["mean"].to_list()
    run(counting | {"checkpoint": "unbroken"})
    assert text == Path("out.csv").read_text()
    assert_frame_equal(table, in_table())


def test_a_webhook_gets_the_last_counts_once():
    append("in.csv", ROWS)
    with receiver() as (hook, taken):
        counting = settings({"traffic": TRAFFIC})
        counting["sinks"].append({"type": "webhook", "url": f"{hook}/a", "rows": "all"})
        run(counting)
        run(counting)
    assert [row["step"] for body in taken["a"] for row in body["rows"]] == read()["step"].to_list()


@pytest.mark.parametrize(
    ("after", "changed"),
    [
        (settings({"level": LEVEL, "traffic": TRAFFIC}, every="1m"), "other"),
        (settings({"level": LEVEL, "other": LEVEL}, every="1m"), "traffic"),
        (settings(MODELS | {"other": LEVEL | {"by": ["kind"]}}, every="1m"), "other"),
        (settings(every="1m", columns=["step"]), None),
        (settings(), None),
    ],
    ids=["removed", "counts removed", "other keys", "fewer columns", "no period"],
)
def test_a_changed_config_loses_no_row_that_was_written(after, changed):
    append("in.csv", ROWS)
    run(settings(every="1m"))
    earlier = [output.select("model", "key", "step", "mean") for output in (read(), in_table())]
    run(after)
    for before, output in zip(earlier, (in_files(), in_table()), strict=True):
        found = output.select(before.columns).cast(before.schema).drop_nulls("mean")
        assert_frame_equal(found.unique(), before, check_row_order=False)
        assert not changed or len(output) == len(before)


def test_final_rows_in_a_table_do_not_stay_under_an_old_name():
    append("in.csv", ROWS)
    run(settings(None, rows="final") | {"model": LEVEL})
    run(settings(rows="final"))
    run(settings({"renamed": LEVEL}, rows="final"))
    assert in_table()["model"].to_list() == ["renamed"] * ROWS["key"].n_unique()


@pytest.mark.parametrize("key", ["key", "kye"])
def test_a_typo_that_is_put_right_leaves_no_trace(key):
    append("in.csv", ROWS[:300])
    run(settings(every="1m"))
    append("in.csv", ROWS[300:])
    with pytest.raises(InputError, match="no column"):
        run(settings(MODELS | {"other": LEVEL | {"value": "y", "by": [key]}}, every="1m"))
    run(settings(every="1m"))
    found = in_files(), in_table()
    run(settings(every="1m") | {"checkpoint": "unbroken"})
    for ours, unbroken in zip(found, (read(), in_table()), strict=True):
        assert_frame_equal(ours[unbroken.columns], unbroken, check_row_order=False)
