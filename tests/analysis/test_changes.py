import json
import pickle
import runpy
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from river import base, datasets, drift, tree

from scripts import simulate_changes
from scripts.simulation import long_form, replay
from stream_bayes import (
    BetaBinomial,
    ChangeDetector,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
    run,
)
from stream_bayes.analysis.changes import filters
from stream_bayes.errors import ConfigError, InputError

ROUGH = ("Events in bursts", "Counts whose log rate is AR(1)", "Noise that triples and falls back")
FORMAT_1 = Path(__file__).parents[1] / "stored/v1"


def starts(model, values):
    """Where each detected change began, counting from 0."""
    detector, found = ChangeDetector(model), []
    for value in values:
        detector.update(value)
        if detector.drift_detected:
            found.append(detector.change_step - 1)
    return found


def stepping(seed=0):
    return np.random.default_rng(seed).normal(np.repeat([0, 4, -1], 150))


def test_the_nile_and_the_well_log(shared_data):
    def series(name):
        return json.loads((shared_data / f"changes/{name}.json").read_text())["series"][0]["raw"]

    assert starts(NormalGamma(), series("nile")) == [28]
    found = np.array(starts(NormalGamma(), series("well_log")))
    labels = json.loads((shared_data / "changes/annotations.json").read_text())["well_log"]
    near_found = [np.abs(found - label).min() <= 5 for label in labels["7"]]
    every_label = np.concatenate(list(labels.values()))
    assert np.mean(near_found) > 0.85
    assert all(np.abs(every_label - start).min() <= 5 for start in found)


def test_trending_series_score_better_than_silence(shared_data):
    change_f1 = runpy.run_path(str(shared_data.parent / "scores.py"))["change_f1"]
    ours, silence = [], []
    for series in json.loads((shared_data / "changes/twelve-series.json").read_text()).values():
        ours.append(change_f1(series["marks"], starts(NormalGamma(), series["values"])))
        silence.append(change_f1(series["marks"], []))
    assert np.mean(ours) > np.mean(silence)


def test_the_coal_disasters(shared_data):
    dates = pl.read_csv(shared_data / "changes/coal.csv")["date"].to_numpy()
    assert starts(GammaPoisson(), np.bincount(dates.astype(int) - 1851)) == [1892 - 1851]
    (start,) = starts(GammaExponential(), np.diff(dates))
    assert 1887 < dates[start] < 1893


def test_a_shift_from_1_to_3_percent_is_found_soon():
    assert simulate_changes.median_delay("1% to 3%, after 10,000 events", runs=150) <= 700


def test_a_step_in_a_mean_is_found_soon():
    assert simulate_changes.median_delay("A mean, by 1 sd after 500 values", runs=60) <= 35


@pytest.mark.parametrize("case", simulate_changes.STEADY)
def test_steady_streams_stay_quiet(case):
    most = 12 if case in ROUGH else 2
    assert simulate_changes.false_alarms(case, 200_000) <= most  # a short run's figure is noisy


@pytest.mark.parametrize(
    ("steady", "height"),
    [("AR(1) at 0.8", 10), ("A cycle of 24", 20), ("A trend", 5), ("A random walk", 200)],
)
def test_a_step_shows_through_dependence(steady, height):
    values = simulate_changes.STEADY[steady][1](np.random.default_rng(0), 1200)
    values[1000:] += height
    assert starts(NormalGamma(), values) == [1000]


def test_a_trend_is_no_change_but_its_turn_is():
    assert starts(NormalGamma(), np.arange(1000.0)) == []
    turning = np.random.default_rng(0).normal(-abs(np.arange(400) - 200) / 5)
    assert starts(NormalGamma(), turning) == pytest.approx([200], abs=10)


@pytest.mark.parametrize("kind", range(filters.KINDS))
def test_a_filter_forecasts_as_the_joint_normal_does(kind):
    lasts, sloped, level_push, part_push, noise, _ = filters._KINDS[kind]
    state, values = np.zeros(filters.FILTER_WIDTH), np.random.default_rng(0).normal(size=30)
    filters.begin_filter(state, kind, 0.0, 1.0, 1.0)
    # Each value as a sum of independent shocks, the first two being the starting state.
    shocks = np.diag(np.sqrt([1, state[4], *[level_push, part_push, noise] * 30]))
    (level, part), rows = shocks[:2], []
    for on_level, on_part, own in shocks[2:].reshape(30, 3, -1):
        level, part = level + sloped * part + on_level, lasts * part + on_part
        rows.append(level + (1 - sloped) * part + own)
    joint = np.array(rows) @ np.array(rows).T
    weights = np.linalg.solve(joint[:-1, :-1], joint[-1, :-1])
    last = [filters.advance(state, kind, value, 1.0) for value in values][-1]
    expected = weights @ values[:-1], max(joint[-1, -1] - weights @ joint[-1, :-1], 1)
    assert last == pytest.approx(expected)
    assert [filters.advance(state, kind, 0.0, 1.0) for _ in range(999)][-1][1] < 1.02


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e9)])
def test_the_unit_does_not_matter(unit, offset):
    assert starts(NormalGamma(), stepping() * unit + offset) == [150, 300]
    waits = np.random.default_rng(0).exponential(np.repeat([1, 10], 100))
    assert starts(GammaExponential(), waits * unit) == starts(GammaExponential(), waits) != []


def test_a_spike_is_no_change_and_does_not_hide_the_next():
    values = stepping()
    values[[50, 80]] = 1e9
    assert starts(NormalGamma(), values) == [150, 300]


@pytest.mark.parametrize("absurd", [65535, 1e140])
@pytest.mark.parametrize("place", [0, 1, 3, 4, 100])
def test_one_absurd_value_disables_nothing(absurd, place):
    g, levels = np.random.default_rng(0), np.repeat([50.0, 100.0], 200)
    streams = [(NormalGamma, levels), (NormalGamma, g.normal(levels, 3))]
    for model, values in [*streams, (GammaPoisson, g.poisson(levels))]:
        assert starts(model(), np.where(np.arange(400) == place, absurd, values)) == [200]


@pytest.mark.parametrize("height", [8, 15, 40, 1e6, 1e140])
def test_a_leap_is_one_change_at_its_first_row(height):
    for seed in range(10):
        values = np.random.default_rng(seed).normal(np.repeat([0, height, 0], 100))
        assert starts(NormalGamma(), values) == [100, 200]


def test_trials_and_exposures_that_vary():
    g = np.random.default_rng(0)
    sizes, rates = g.integers(0, 2000, 400), np.repeat([0.02, 0.03], 200)
    for model, counts, details in [
        (BetaBinomial(), g.binomial(sizes, rates), {"trials": sizes}),
        (GammaPoisson(), g.poisson(sizes * rates), {"exposure": sizes * 1e-9}),
    ]:
        detector = ChangeDetector(model)
        assert len(detector.update_many(counts, **details)) == 1
        assert detector.change_step == pytest.approx(201, abs=3)


def test_a_change_after_constant_values():
    assert starts(NormalGamma(), [5.0] * 200 + [7.0] * 50) == pytest.approx([200], abs=2)
    assert starts(BetaBinomial(), [0] * 2000 + [1] * 50) == pytest.approx([2000], abs=2)


def test_one_by_one_equals_batches_and_the_posterior_restarts():
    values = np.insert(stepping(), [10, 200], np.nan)
    single, batched, places = ChangeDetector(), ChangeDetector(), []
    size = len(pickle.dumps(single._tracks))
    for place, value in enumerate(values):
        single.update(value)
        places += [place] * single.drift_detected
    first = batched.update_many(values[:200])
    batched = pickle.loads(pickle.dumps(batched))
    assert [*first, *batched.update_many(values[200:]) + 200] == places
    assert len(pickle.dumps(single._tracks)) < size + 200
    for detector in (single, batched):
        assert (detector.n_detections, detector.change_step) == (2, 301)
        assert detector.posterior.n_samples == 150
        assert detector.posterior.mean == pytest.approx(values[-150:].mean())


def test_it_serves_river():
    detector = ChangeDetector(BetaBinomial(), 1000)
    assert isinstance(detector, base.DriftDetector)
    detector.update_many([0] * 100 + [1] * 100)
    assert (detector.n_detections, detector.clone().n_detections) == (1, 0)
    model = tree.HoeffdingAdaptiveTreeClassifier(drift_detector=detector.clone(), seed=1)
    retraining = drift.DriftRetrainingClassifier(model, detector.clone(), train_in_background=False)
    for x, y in datasets.Phishing().take(100):
        retraining.learn_one(x, y)
    assert retraining.drift_detector.posterior.n_samples > 0


def test_refusals():
    with pytest.raises(ConfigError, match="takes a BetaBinomial"):
        ChangeDetector(DirichletCategorical())
    with pytest.raises(InputError, match="more than 1"):
        ChangeDetector(BetaBinomial()).update(2)


@pytest.mark.parametrize("restart", [False, True])
def test_each_key_in_a_run(restart):
    values = np.column_stack([stepping(), np.random.default_rng(5).normal(size=450)])
    model = {"type": "normal_gamma", "value": "x", "by": "key"}
    columns = ["n", "mean", "changed", "change_step"]
    rows = replay(long_form(values, "key"), model, columns, changes={"restart": restart})
    assert rows.filter("changed").select("key", "change_step").rows() == [("0", 151), ("0", 301)]
    kept = values[300 * restart :, 0]
    assert rows.select("n", "mean").row(-2) == pytest.approx((len(kept), kept.mean()))


def test_the_unit_of_survey_weights_does_not_matter():
    weights = np.random.default_rng(1).uniform(500, 1500, 450)
    detector = ChangeDetector(NormalGamma(weights="survey"))
    assert len(detector.update_many(stepping(), weight=weights)) == 2
    assert detector.change_step == 301


def test_a_detector_pickled_under_format_1_keeps_its_steps_and_its_change():
    detector = pickle.loads((FORMAT_1 / "detector.pickle").read_bytes())  # 300 values, 150 since
    assert (detector.change_step, detector.posterior.n_samples) == (151, 150)
    assert len(detector.update_many(stepping()[150:])) == 1
    assert (detector.n_detections, detector.change_step) == (2, 451)


def test_each_source_resumes_on_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = pl.DataFrame({"up": stepping(), "flat": np.random.default_rng(5).normal(size=450)})
    config = {
        "sources": {name: {"type": "file", "path": f"{name}.csv"} for name in rows.columns},
        "model": {"type": "normal_gamma", "value": "x"},
        "changes": {"restart": True},
        "sinks": [{"type": "file", "path": "out.csv"}],
        "checkpoint": "state",
    }
    for end in (302, 450):  # the first run stops while a change is in doubt
        for name in rows.columns:
            rows.head(end).select(x=name).write_csv(f"{name}.csv")
        run(config)
    last = pl.read_csv("out.csv", infer_schema_length=None).filter(step=450).sort("source")
    assert last.select("n", "change_step").rows() == [(450, None), (150, 301)]


def test_the_probability_of_a_change_rises_until_one_is_declared():
    detector, chances = ChangeDetector(), []
    for value in np.random.default_rng(0).normal(np.repeat([0.0, 1.0], 300)):
        chances.append(detector.change_probability)
        detector.update(value)
        if detector.drift_detected:
            break
    assert len(chances) > 300
    assert chances[300] < 0.05 < 0.5 < chances[-1]
    assert detector.change_probability == 0
