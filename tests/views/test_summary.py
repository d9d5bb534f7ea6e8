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
from tests.views.support import (
    ERROR_RATE,
    append,
    config_of,
    data_of,
    report_to,
    scene_of,
    services,
)


def summarised(series, means, cuts=(), *, restarting=False):
    summary = Summary()
    for start, end in itertools.pairwise([0, *sorted(cuts), len(series)]):

        def describe(at, start=start):
            points = blank_points(len(at))
            points["mean"], points["step"] = means[start + at], start + at
            return points

        summary.add(series[start:end], means[start:end], describe)
        if restarting:
            state, summary = summary.state(), Summary()
            summary.restore(state)
    summary.thin()
    return summary.points


@given(st.integers(0, 99), st.sampled_from([1, 3, 700]), st.lists(st.integers(0, 30_000)))
def test_batches_and_restarts_change_nothing(seed, count, cuts):
    random = np.random.default_rng(seed)
    series = (random.random(30_000) ** 3 * count).astype(np.int64)
    means = random.normal(size=30_000).round(1)  # with ties
    whole = summarised(series, means)
    assert whole.tobytes() == summarised(series, means, cuts, restarting=seed % 2).tobytes()


def test_a_million_rows_keep_their_spikes_and_the_latest_in_few_points():
    means = np.random.default_rng(0).normal(size=1_000_000)
    spikes = np.arange(7, 1_000_000, 50_000)
    means[spikes] = 100.0 * (-1) ** np.arange(len(spikes))
    steps = summarised(np.zeros(len(means), np.int64), means, range(0, len(means), 33_333))["step"]
    assert len(steps) < 4000
    assert {*spikes, 0, *range(len(means) - 512, len(means))} <= set(steps)
    ages = len(means) - steps[:-1]  # however far one zooms in on the end, there is detail
    assert (np.diff(steps) <= np.maximum(ages / 64, 1)).all()


def test_many_series_share_a_budget_and_a_late_busy_one_gets_detail():
    random = np.random.default_rng(0)
    series = np.concatenate([np.arange(1_000_000) % 50_000, np.full(500_000, 50_000)])
    points = summarised(series, random.normal(size=len(series)), [400_000, 1_200_000])
    kept = np.bincount(points["series"].astype(int))
    assert len(points) < 250_000
    assert kept.min() >= 2
    assert kept[50_000] > 400


def test_series_past_the_limit_keep_no_history():
    points = summarised(np.repeat([0, module.MOST_SERIES], 5), np.arange(10.0))
    assert list(points["step"]) == [0, 1, 2, 3, 4]


def test_kept_points_are_the_trajectory_s_own(tmp_path):
    random = np.random.default_rng(1)
    table = {"key": random.choice(["a", "b"], 5000), "x": random.normal(size=5000)}
    sinks = [{"type": "file", "path": str(tmp_path / "rows.parquet")}]
    scene = scene_of(tmp_path, table, sinks=sinks)
    rows = pl.read_parquet(tmp_path / "rows.parquet").cast({"key": pl.String})
    for label, trace in zip(scene.labels([0, 1]), scene.traces(np.arange(2)), strict=True):
        own, trace = rows.filter(key=label), scene.bounded(trace)[1:]
        assert len(trace) < len(own) / 2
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


def test_a_model_that_is_added_leaves_the_others_their_history(tmp_path):
    table, path = pl.DataFrame(services(330)), tmp_path / "report.html"
    config = config_of(tmp_path, table[:3800].to_dict(), [report_to(path)])
    del config["model"]
    config |= {"checkpoint": str(tmp_path / "state")}
    run(config | {"models": {"errors": ERROR_RATE}})
    append(tmp_path, table[3800:].write_csv(include_header=False))
    run(
        config
        | {"models": {"new": {"type": "normal_gamma", "value": "errors"}, "errors": ERROR_RATE}}
    )
    new, errors = data_of(path, 0), data_of(path, 1)
    assert new["charts"][0]["history"]["step"] == list(range(1, 161))
    assert errors["charts"][0]["history"]["step"] == list(range(1, 331))
    assert [(event["kind"], event["open"]) for event in errors["events"]][:1] == [("alert", True)]


@pytest.mark.parametrize("family", ["normal_gamma", "dirichlet_categorical"])
def test_histories_follow_their_sources_when_those_change(tmp_path, family):
    path, sizes = tmp_path / "report.html", {"gone": 3, "stays": 5, "new": 7}
    for name, size in sizes.items():
        pl.DataFrame({"key": ["a", "b"] * size, "x": 1}).write_csv(tmp_path / f"{name}.csv")
    config = config_of(tmp_path, {"key": ["a"]}, [report_to(path)], model={"type": family})
    for names in (["gone", "stays"], ["stays", "new"]):
        sources = {name: {"type": "file", "path": str(tmp_path / f"{name}.csv")} for name in names}
        run(config | {"sources": sources, "checkpoint": str(tmp_path / "state")})
    data = data_of(path)
    assert len(data["rows"]) == 4
    for row, chart in zip(data["rows"], data["charts"], strict=True):
        assert chart["history"]["step"] == list(range(1, sizes[row["key"][0]] + 1))


def test_a_population_has_one_history_over_all_its_cells(tmp_path):
    (tmp_path / "census.csv").write_text("key,people\na,1\nb,3\n")
    table = {"key": ["a", "b"] * 20, "x": np.arange(40) % 2 * 8 + np.arange(40) % 5 - 2}
    weighted = {"population": str(tmp_path / "census.csv"), "count": "people"}
    scene = scene_of(tmp_path, table, poststratify=weighted)
    assert scene.labels(scene.foremost(3)) == ["whole population", "a", "b"]
    data = data_of(tmp_path / "report.html")
    assert data["rows"][0]["key"] == ["population", "whole population"]
    assert data["charts"][0]["history"]["step"] == list(range(1, 41))
    (finding,) = data["overview"]["findings"]
    assert finding["now"]["mean"] == pytest.approx(6)


def test_a_rate_s_bias_is_told_in_percent_like_the_rate(tmp_path):
    table = {"from": ["anchor", "panel"], "x": [4000, 6000], "of": 10_000}
    model, path = {"type": "beta_binomial", "trials": "of"}, tmp_path / "report.html"
    config = config_of(tmp_path, table, [report_to(path)], model=model, audit={"anchor": "anchor"})
    config["sources"]["data"]["source_column"] = "from"
    run(config)
    combined, audit = data_of(path)["overview"]["findings"]
    assert combined["text"] == "trusting anchor, the rate is"
    assert "%" in audit["text"]


def test_sources_from_a_column_are_fused_in_one_history_that_outlives_the_first(tmp_path):
    sources = ["early"] * 4 + ["anchor", "panel"] * 18
    table = {"day": range(40), "from": sources, "key": "k", "x": np.arange(40) % 5}
    config = config_of(
        tmp_path, table, [report_to(tmp_path / "report.html")], model={"time": "day"}
    )
    config["sources"]["data"]["source_column"] = "from"
    run(config | {"audit": {"anchor": "anchor"}, "expire_after": "10d"})
    data = data_of(tmp_path / "report.html")
    days = {
        r["key"][0]: c["history"]["x"] for r, c in zip(data["rows"], data["charts"], strict=True)
    }
    assert days.keys() == {"anchor", "panel", "all sources combined"}
    assert days["panel"] == list(range(5, 40, 2))
    assert days["all sources combined"][:40] == list(range(40))
