"""Rows that are slightly out of order, and rows that have only their time of arrival."""

import datetime
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from stream_bayes import NormalGamma, PosteriorTable, trajectory
from stream_bayes.api import check, run
from stream_bayes.errors import ConfigError, InputError
from tests.live.servers import wait_until
from tests.live.taps import count_lines, running
from tests.pipeline.making import config, read

START = datetime.datetime(2024, 1, 1)


def requests(seconds):
    times = [START + datetime.timedelta(seconds=int(second)) for second in seconds]
    return pl.DataFrame({"key": "a", "t": times, "x": np.arange(len(times)) % 7 * 1.0})


def jittered(count=2000):
    return np.arange(count) - np.random.default_rng(0).integers(0, 60, count)


def by_order(use):
    settings = config({"time": "t", **use.get("model", {})}, **use.get("run", {}))
    if use.get("twice"):
        settings["sources"]["other"] = dict(settings["sources"]["data"])
    return settings


USES = [
    {"model": {"window": 5}},
    {"model": {"half_life": 5}},
    {"run": {"changes": True}},
    {"run": {"expire_after": "20s"}},
    {"twice": True},
]


@pytest.mark.parametrize("use", USES)
def test_late_rows_run_and_a_shuffled_or_reversed_file_does_not(use):
    requests(jittered()).write_csv("in.csv")
    assert run(by_order(use)).counts["data"].used == 2000
    for seconds in (np.random.default_rng(0).permutation(2000), range(60, 0, -1)):
        requests(seconds).write_csv("in.csv")
        with pytest.raises(InputError, match="Sort the"):
            run(by_order(use))


def test_a_window_follows_the_file_and_max_delay_sets_the_limit():
    rows = requests([0, 1000, 10, 1001])
    rows.write_csv("in.csv")
    settings = by_order({"model": {"window": 2}})
    with pytest.raises(InputError, match="max_delay"):
        run(settings)
    settings["sources"]["data"]["max_delay"] = "1h"
    run(settings)
    assert read()["mean"].to_list() == rows["x"].rolling_mean(2, min_samples=1).to_list()


def test_frames_have_the_same_leeway():
    rows, model = requests(jittered()), NormalGamma(window=5)
    expected = rows["x"].rolling_mean(5, min_samples=1)
    np.testing.assert_allclose(trajectory(rows, model, "x", time="t")["mean"], expected)
    table = PosteriorTable(model, by="key")
    table.update_many(rows, value="x", time="t")
    assert table["a"].mean == pytest.approx(expected[-1])
    with pytest.raises(InputError, match="Sort by time"):
        trajectory(rows.reverse(), model, "x", time="t")
    with pytest.raises(InputError, match="Sort by time"):
        table.update_many(rows.reverse(), value="x", time="t")


def test_a_real_log_runs_with_all_that_follows_order(shared_data):
    path = shared_data / "monitoring" / "access.log.gz"
    source = {"type": "file", "path": path, "format": "combined"}
    model = {"type": "beta_binomial", "value": "status >= 400", "time": "time", "by": "method"}
    settings = config(model | {"window": 100}, sources={"a": source, "b": source})
    counts = run(settings | {"expire_after": "30s"}).counts
    assert [(each.used, each.refused) for each in counts.values()] == [(9999, 1)] * 2


def test_arrival_times_fade_rows_across_a_restart_and_in_a_recording():
    source = {"type": "file", "path": "in.log", "follow": True, "record": "kept.jsonl"}
    settings = config({"half_life": "1s"}, sources={"data": source}, checkpoint="state")
    began = time.time()
    for lines in (2, 3):
        with Path("in.log").open("a") as file:
            file.write('{"key": "a", "x": 1}\n')
        with running(settings):
            wait_until(lambda lines=lines: count_lines(Path("out.csv")) == lines)
    live = read()
    first, second = live["_arrival"].str.to_datetime(time_zone="UTC").dt.epoch("ms") / 1000
    assert began - 0.001 <= first < second <= time.time()
    assert live["n"][1] == pytest.approx(1 + 0.5 ** (second - first))
    played = {"data": {"type": "recording", "path": "kept.jsonl"}}
    run(config({"half_life": "1s"}, {"path": "again.csv"}, sources=played))
    assert read("again.csv").equals(live)


def test_a_replay_has_no_time_of_arrival():
    requests([0]).write_csv("in.csv")
    for command in (check, run):
        with pytest.raises(ConfigError, match="needs a `time` column"):
            command(config({"half_life": "7d"}))
    assert not Path("out.csv").exists()
