import threading

import numpy as np
import polars as pl
import pytest

from stream_bayes.api import run
from stream_bayes.errors import InputError, StateError
from tests.spark.runs import (
    ON_SPARK,
    assert_same_rows,
    count_lines,
    in_background,
    kill_an_executor,
    read,
    readings,
    run_both,
    wait_until,
)
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("spark")
MODEL = {"type": "normal_gamma", "value": "x", "by": "key", "time": "day"}
FINAL = [{"path": "final.csv", "rows": "final"}]


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """Large enough to be cut in two, and to be given two buckets."""
    path = tmp_path_factory.mktemp("input") / "large.csv"
    readings(130_000).write_csv(path)
    return path


def from_file(path, sinks=FINAL, **model):
    sources = {"data": {"type": "file", "path": path}}
    return {"sources": sources, "model": MODEL | model, "sinks": sinks}


def test_merged_partial_statistics_give_the_sample_moments(large, tmp_path):
    final = run_both(tmp_path, from_file(large)).final().sort("key")
    x = pl.col("x")
    exact = read(large).group_by("key").agg(n=pl.len(), mean=x.mean(), var=x.var()).sort("key")
    n = exact["n"].to_numpy()
    np.testing.assert_allclose(final["mean"], exact["mean"], rtol=1e-12)
    np.testing.assert_allclose(final["variance"], exact["var"] / n * (n - 1) / (n - 3), rtol=1e-9)


@pytest.mark.parametrize("memory", [{"half_life": 20}, {"window": 7}])
def test_trajectories_in_every_format(large, tmp_path, memory):
    sinks = [
        {"path": "all.parquet", "columns": ["step", "mean", "variance", "log_predictive"]},
        {"path": "thin.csv", "every": 10},
        {"path": "final.jsonl", "rows": "final"},
    ]
    run_both(tmp_path, from_file(large, sinks, **memory))


@pytest.mark.parametrize("memory", [{"half_life": "90d"}, {"window": "90d"}])
def test_statistics_that_forget_in_time_merge_in_any_order(tmp_path, memory):
    readings(130_000).sample(fraction=1, shuffle=True, seed=1).write_csv(tmp_path / "mixed.csv")
    run_both(tmp_path, from_file(tmp_path / "mixed.csv", **memory))


@pytest.mark.parametrize("rows", ["all", "final"])
def test_categories_from_files_of_every_kind_and_two_sources(tmp_path, rows):
    def answers(number):
        frame = readings(500, number, 500 * number)
        return frame.with_columns(x=(pl.col("x") // 2).cast(pl.Int64), key=" é" + pl.col("key"))

    answers(1).write_csv(tmp_path / "day-1.csv", separator=";")
    answers(2).write_ndjson(tmp_path / "day-2.jsonl.gz", compression="gzip")
    answers(10).with_columns(pl.col("key").str.normalize("NFD")).write_parquet(tmp_path / "day-10")
    config = from_file(tmp_path / "day-*", [{"path": "out.csv", "rows": rows}])
    config["model"]["type"] = "dirichlet_categorical"
    config["model"] |= {"weight": "day", "weights": "survey"}
    config["sources"]["few"] = config["sources"]["data"] | {"where": "x > 499", "weighted": False}
    run_both(tmp_path, config | {"engine": {"type": "spark", "buckets": 3}})


def test_a_small_run_prints_what_the_embedded_engine_prints(capsys):
    config = {
        "sources": {"scores": {"type": "file", "path": ROOT / "configs/daily_scores.csv"}},
        "model": {"type": "beta_binomial", "value": "correct", "trials": "total"},
    }
    run(config)
    expected = capsys.readouterr().out
    run(config | ON_SPARK)
    assert capsys.readouterr().out == expected
    assert "0.8462" in expected


def test_a_bad_row_stops_with_its_place_or_goes_to_the_rejects(large, tmp_path):
    lines = large.read_text().split("\n")
    lines[120_000], lines[125_000], lines[126_000] = "007,1199,oops", "007,1249", "007,1259,"
    (tmp_path / "bad.csv").write_text("\n".join(lines))
    output = tmp_path / "spark" / "final.csv"
    output.parent.mkdir()
    output.write_text("earlier")
    config = from_file(tmp_path / "bad.csv")
    with pytest.raises(InputError, match=r"bad.csv, line 120001, column 'x': 'oops'"):
        run_both(tmp_path, config)
    assert list(output.parent.iterdir()) == [output]
    assert output.read_text() == "earlier"
    counts = run_both(tmp_path, config | {"on_error": "skip"}).counts["data"]
    assert (counts.refused, counts.missing) == (2, 1)


def test_an_executors_error_arrives_as_a_plain_message(tmp_path):
    readings(1000).reverse().write_csv(tmp_path / "reversed.csv")
    with pytest.raises(InputError, match=r"^the rows are out of time order"):
        run_both(tmp_path, from_file(tmp_path / "reversed.csv", window=5))


def test_more_keys_than_the_driver_may_hold(large, tmp_path):
    config = from_file(large, [{"type": "file", "path": tmp_path / "f.csv", "rows": "final"}])
    result = run(config | ON_SPARK | {"max_keys": 200})
    assert len(read(tmp_path / "f.csv")) == 300
    with pytest.raises(StateError, match="max_keys"):
        result.final()


def test_losing_an_executor_and_its_shuffle_files(spark, large, tmp_path, monkeypatch):
    from stream_bayes.spark.results import Results

    take_reports = Results.take_reports

    def between_the_halves(*arguments):
        kill_an_executor(spark)
        take_reports(*arguments)

    monkeypatch.setattr(Results, "take_reports", between_the_halves)
    run_both(tmp_path, from_file(large, [{"path": "all.parquet"}], half_life=20))


def test_a_stop_leaves_earlier_output(large, tmp_path):
    (output := tmp_path / "all.csv").write_text("earlier")
    (stop := threading.Event()).set()
    config = from_file(large, [{"type": "file", "path": output}]) | ON_SPARK
    with pytest.raises(KeyboardInterrupt):
        run(config, stop=stop)
    assert output.read_text() == "earlier"


def test_the_embedded_engine_tails_from_where_a_backfill_ended(large, tmp_path):
    log, saved, tail = tmp_path / "log.csv", tmp_path / "state.zip", tmp_path / "tail.csv"
    log.write_bytes(large.read_bytes())
    config = from_file(log, [{"type": "console", "rows": "final"}], window=50)
    run(config | ON_SPARK | {"save": saved})
    with log.open("ab") as file:
        readings(1000, 1, 130_000).write_csv(file, include_header=False)
    following = {
        "sources": {"data": {"type": "file", "path": log, "follow": True}},
        "sinks": [{"type": "file", "path": tail}],
        "start_from": saved,
    }
    with in_background(config | following) as running:
        wait_until(lambda: count_lines(tail) > 1000, running)
    assert running.result().counts["data"].read == 1000
    assert_same_rows(running.result().final(), run(config).final())


def test_a_backfill_takes_only_the_rows_that_a_saved_state_lacks(large, tmp_path):
    for number in (1, 2):
        readings(1000, number, 1000 * number - 4000).write_csv(tmp_path / f"day-{number}.csv")
    config, saved = from_file(tmp_path / "day-*.csv", window=500), tmp_path / "state.zip"
    run(config | {"sinks": [{"type": "console"}], "save": saved})
    (tmp_path / "day-1.csv").rename(tmp_path / "day-0.csv")
    with (tmp_path / "day-2.csv").open("ab") as file:
        readings(500, 3, -1000).write_csv(file, include_header=False)
    (tmp_path / "day-3.csv").write_bytes(large.read_bytes())
    assert run_both(tmp_path, config | {"start_from": saved}).counts["data"].read == 130_500
