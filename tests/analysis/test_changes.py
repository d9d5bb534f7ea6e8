import json
import pickle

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
)
from stream_bayes.errors import ConfigError, InputError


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


def test_the_coal_disasters(shared_data):
    dates = pl.read_csv(shared_data / "changes/coal.csv")["date"].to_numpy()
    assert starts(GammaPoisson(), np.bincount(dates.astype(int) - 1851)) == [1892 - 1851]
    (start,) = starts(GammaExponential(), np.diff(dates))
    assert 1887 < dates[start] < 1893


def test_a_shift_from_1_to_3_percent_is_found_soon():
    assert simulate_changes.median_delay("1% to 3%, after 10,000 events", runs=150) <= 700


@pytest.mark.parametrize(
    "case", ["Events at 1%", "Lognormal values", "Counts with 21 times the variance"]
)
def test_steady_streams_stay_quiet(case):
    assert simulate_changes.false_alarms(case, 500_000) <= 2  # a short run's figure is noisy


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e12, 0), (1, 1e9)])
def test_the_unit_does_not_matter(unit, offset):
    assert starts(NormalGamma(), stepping() * unit + offset) == [150, 300]
    waits = np.random.default_rng(0).exponential(np.repeat([1, 10], 100))
    assert starts(GammaExponential(), waits * unit) == starts(GammaExponential(), waits) != []


def test_a_spike_is_no_change_and_does_not_hide_the_next():
    values = stepping()
    values[[50, 80]] = 1e9
    assert starts(NormalGamma(), values) == [150, 300]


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
