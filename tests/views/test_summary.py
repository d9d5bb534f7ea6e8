import itertools
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_bayes import run
from stream_bayes.views import summary as module
from stream_bayes.views.summary import Summary, blank_points
from tests.views.support import append, config_of, data_of, scene_of


def summarised(series, means, cuts=(), changed=None, alerts=None, *, restarting=False):
    summary = Summary()
    for start, end in itertools.pairwise([0, *sorted(cuts), len(series)]):

        def describe(at, start=start):
            points = blank_points(len(at))
            points["mean"], points["step"] = means[start + at], start + at
            return points

        events = (None if e is None else pl.Series(e)[start:end] for e in (changed, alerts))
        summary.add(series[start:end], means[start:end], *events, describe)
        if restarting:
            state, summary = summary.state(), Summary()
            summary.restore(state)
    summary.thin()
    return summary.history()


@given(st.integers(0, 99), st.sampled_from([1, 3, 700]), st.lists(st.integers(0, 30_000)))
def test_batches_and_restarts_change_nothing(seed, count, cuts):
    random = np.random.default_rng(seed)
    series = (random.random(30_000) ** 3 * count).astype(np.int64)
    means = random.normal(size=30_000).round(1)  # with ties
    changed = random.random(30_000) < 0.1  # more than are kept
    whole = summarised(series, means, changed=changed).points
    parts = summarised(series, means, cuts, changed, restarting=seed % 2).points
    assert whole.tobytes() == parts.tobytes()


def test_a_million_rows_keep_their_spikes_and_events_in_few_points():
    means = np.random.default_rng(0).normal(size=1_000_000)
    spikes = np.arange(7, 1_000_000, 50_000)
    means[spikes] = 100.0 * (-1) ** np.arange(len(spikes))
    changed = np.arange(len(means)) == 654_321
    alerts = pl.Series([None] * len(means), dtype=pl.String).scatter(123_456, "high")
    cuts = range(0, len(means), 33_333)
    history = summarised(np.zeros(len(means), np.int64), means, cuts, changed, alerts)
    assert 256 < len(history.points) < 700
    assert {*spikes, 0, 654_321, 123_456} <= set(history.points["step"])
    assert history.rules == ("high",)


def test_many_series_share_a_budget_and_a_late_busy_one_gets_detail():
    random = np.random.default_rng(0)
    series = np.concatenate([np.arange(1_000_000) % 50_000, np.full(500_000, 50_000)])
    points = summarised(series, random.normal(size=len(series)), [400_000, 1_200_000]).points
    kept = np.bincount(points["series"].astype(int))
    assert len(points) < 250_000
    assert kept.min() >= 2
    assert kept[50_000] > 400


def test_series_past_the_limit_keep_only_their_events():
    series = np.repeat([0, module.MOST_SERIES], 5)
    points = summarised(series, np.arange(10.0), changed=np.arange(10) == 7).points
    assert list(points["step"][points["series"] > 0]) == [7]


def test_kept_points_are_the_trajectory_s_own(tmp_path):
    random = np.random.default_rng(1)
    table = {"key": random.choice(["a", "b"], 5000), "x": random.normal(size=5000)}
    sinks = [{"type": "file", "path": str(tmp_path / "rows.parquet")}]
    scene = scene_of(tmp_path, table, sinks=sinks)
    rows = pl.read_parquet(tmp_path / "rows.parquet").cast({"key": pl.String})
    for label, trace in zip(scene.labels([0, 1]), scene.traces(np.arange(2)), strict=True):
        own, trace = rows.filter(key=label), scene.bounded(trace)[1:]
        assert len(trace) < len(own) / 3
        assert trace["step"][-1] == len(own)
        for name in ("n", "mean", "variance", "lower", "upper"):
            assert trace[name] == pytest.approx(own[name][trace["step"].astype(int) - 1].to_numpy())


@pytest.mark.parametrize("family", ["normal_gamma", "dirichlet_categorical"])
def test_a_resumed_run_draws_what_an_unbroken_one_does(tmp_path, family):
    random = np.random.default_rng(2)
    table = pl.DataFrame({"key": random.choice(["a", "b"], 3000), "x": random.integers(0, 3, 3000)})
    reports = []
    for name, first in (("whole", 3000), ("resumed", 1234)):
        (folder := tmp_path / name).mkdir()
        sinks = [{"type": "report", "path": str(folder / name)} for name in ("a.html", "b.html")]
        more = {"model": {"type": family}, "checkpoint": str(folder / "state")}
        run(config := config_of(folder, table[:first], sinks, **more))
        append(folder, table[first:].write_csv(include_header=False))
        run(config)
        reports += [json.dumps(data_of(folder / name)) for name in ("a.html", "b.html")]
    assert len(set(reports)) == 1
    assert len(reports[0]) > 20_000


@pytest.mark.parametrize("family", ["normal_gamma", "dirichlet_categorical"])
def test_histories_follow_their_keys_when_others_expire(tmp_path, family):
    keys = ["gone"] * 3 + ["stays"] * 40 + ["new"] * 2
    table = {"key": keys, "day": [0, 0, 0, *range(40), 39, 39], "x": [1] * 3 + [7] * 40 + [9] * 2}
    scene = scene_of(tmp_path, table, model={"type": family, "time": "day"}, expire_after="5d")
    assert scene.names["key"].to_list() == ["stays", "new"]
    stays, new = scene.traces(np.arange(2))
    assert list(stays["step"]) == list(range(1, 41))
    assert list(new["step"]) == [1, 2]
