import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest
from river import anomaly, base, checks, datasets
from scipy import stats

from scripts import simulate_anomalies
from scripts.simulation import long_form, replay
from stream_bayes import (
    AnomalyDetector,
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
    run,
)
from stream_bayes.analysis.anomalies import tails
from stream_bayes.errors import ConfigError, InputError

COLUMNS = ["anomaly", "surprise"]
MEANS = {"type": "normal_gamma", "value": "x"}


def noise(rows, seed=0):
    return np.random.default_rng(seed).normal(size=rows)


def detected(values):
    return AnomalyDetector().detect_many(pl.DataFrame({"x": values}))


def flagged(values):
    return detected(values)["anomaly"].arg_true().to_list()


def two_keys(rows=900):
    """Hourly failures in uneven trials, with an outage of each key."""
    g, step = np.random.default_rng(0), np.arange(rows)[:, None]
    sizes = g.integers(0, 500, (rows, 2))
    rates = np.where(abs(step - np.array([500, 700])) < 5, 0.5, 0.05)
    frame = long_form(g.binomial(sizes, rates), "key", size=sizes, at=step * 3_600_000)
    return frame.with_columns(pl.col("at").cast(pl.Datetime("ms")))


def test_the_tail_is_the_lomax_predictive_of_the_largest_block_peaks():
    values, tail, prior = noise(4000), np.zeros(tails.WIDTH), 3.0
    for value in values:
        tails.learn(tail, value, prior, 8)
    peaks = np.sort(values.reshape(-1, 8).max(axis=1)[:-1])[-32:]  # the last block still waits
    lomax = stats.lomax(32, loc=peaks[0], scale=prior + (peaks - peaks[0]).sum())
    for value in (2.9, 4.0, 50.0):
        expected = -np.log(32 / 500) - lomax.logsf(value)
        assert tails.surprise(tail, value, prior, 0.0, 8) == pytest.approx(expected)
    assert tails.surprise(tail, 0.0, prior, 0.0, 8) == 0


@pytest.mark.parametrize("case", simulate_anomalies.STEADY)
def test_series_with_no_anomaly_get_few_flags(case):
    heavy = case.startswith(("Student", "Lognormal"))
    assert simulate_anomalies.false_flags(case, runs=8) < (2 if heavy else 1)


@pytest.mark.parametrize("case", simulate_anomalies.PLANTED)
def test_each_kind_of_anomaly_is_flagged_once(case):
    found, _, further = simulate_anomalies.finds(case, runs=12)
    assert found >= 0.75 and further <= 0.25


def test_the_shared_metrics_run_as_they_are(shared_data):
    frame = pl.read_parquet(shared_data / "monitoring/metrics.parquet")
    assert frame.select(pl.col("time").diff().over("series").min()).item() < dt.timedelta(0)
    model = {"type": "normal_gamma", "value": "value", "by": "series", "time": "time"}
    flags = frame.filter(replay(frame, model, COLUMNS, anomalies=True)["anomaly"])
    assert flags.drop_nulls("incident").n_unique(["series", "incident"]) >= 43
    assert flags["incident"].null_count() < len(frame) / 2000


@pytest.mark.parametrize(("unit", "offset"), [(1e-30, 0), (1e30, 0), (1, 1e9), (-1, 0)])
def test_the_unit_does_not_matter(unit, offset):
    values = noise(2000) + 9 * (np.arange(2000) == 1500)
    plain, changed = detected(values), detected(values * unit + offset)
    assert plain["anomaly"][1500] and changed["anomaly"].equals(plain["anomaly"])
    np.testing.assert_allclose(changed["surprise"], plain["surprise"], atol=1e-3)


@pytest.mark.parametrize("glitch_at", [0, 1, 5, 20, 50, 300])
def test_a_wild_value_does_not_blind_it(glitch_at):
    values = noise(1500)
    values[glitch_at], values[1200] = 1e15, 15
    assert 1200 in flagged(values)


def test_what_is_long_past_is_forgotten():
    values = noise(70_000) * np.where(np.arange(70_000) < 5000, 100, 1)
    values[[6000, 69_000]] = 10
    assert {6000, 69_000} & set(flagged(values)) == {69_000}


def test_a_constant_is_quiet_until_it_moves():
    assert flagged([5.0] * 500 + [6.0] * 500) == [500]


def test_the_first_failure_among_single_trials_is_no_anomaly():
    frame = pl.DataFrame({"x": [0] * 5000 + [1]})
    assert not AnomalyDetector(BetaBinomial()).detect_many(frame)["anomaly"].any()


def test_extreme_values_get_finite_scores():
    values = np.random.default_rng(0).choice([0, 1e-300, -1e150, 1e150, 1.0], 40)
    assert detected(np.repeat(values, 40))["surprise"].is_finite().all()


@pytest.mark.parametrize(
    ("model", "settings", "size"),
    [
        (NormalGamma(), {"type": "normal_gamma"}, None),
        (BetaBinomial(), {"type": "beta_binomial", "trials": "size"}, "size"),
        (GammaPoisson(), {"type": "gamma_poisson", "exposure": "size"}, "size"),
        (GammaExponential(), {"type": "gamma_exponential"}, None),
    ],
)
def test_rows_batches_and_a_run_agree(model, settings, size):
    frame = two_keys().filter(pl.col("x") > 0)
    settings = settings | {"value": "x", "by": "key", "time": "at"}
    expected = replay(frame, settings, COLUMNS, anomalies=True).select(COLUMNS)
    assert expected["anomaly"].sum() >= 2

    detector, rows = AnomalyDetector(model, on="x", by="key", size=size, time="at"), []
    for row in frame.iter_rows(named=True):
        score = detector.score_one(row)
        detector.learn_one(row)
        rows.append((detector.anomaly_detected, score))
    np.testing.assert_allclose(rows, expected.to_numpy(), atol=1e-9)

    detector, parts = detector.clone(), []
    for part in frame.iter_slices(333):
        detector = pickle.loads(pickle.dumps(detector))
        parts.append(detector.detect_many(part))
    np.testing.assert_allclose(pl.concat(parts).to_numpy(), expected.to_numpy(), atol=1e-9)


def test_scoring_learns_nothing_and_missing_rows_are_skipped():
    detector = AnomalyDetector(by="key")
    detector.learn_many(pl.DataFrame({"key": "a", "x": noise(500)}))
    probes = pl.DataFrame({"key": ["a", "a", "a", "new", "a"], "x": [9, 9, None, 9, 4]})
    scores = detector.score_many(probes).to_list()
    assert scores[0] == scores[1] > 9 and scores[2:4] == [0, 0]
    detector.learn_one({"key": "a", "x": None})
    assert [detector.score_one(row) for row in probes.to_dicts()] == pytest.approx(scores)
    assert detector.n_keys == 1


def test_a_pandas_frame_keeps_its_index():
    frame = pl.DataFrame({"x": noise(100)}).to_pandas().set_axis(range(5, 105))
    assert AnomalyDetector().detect_many(frame).index.equals(frame.index)


def test_it_passes_every_check_of_river(monkeypatch):
    # River would download CreditCard. Its bundled Shuttle anomalies stand in.
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)
    assert isinstance(AnomalyDetector(), base.AnomalyDetector)
    checks.check_estimator(AnomalyDetector(NormalGamma()))
    guard = anomaly.ThresholdFilter(AnomalyDetector(), threshold=9)
    for value in noise(300):
        guard.learn_one({"x": value})
    assert guard.classify(guard.score_one({"x": 20.0}))


def test_what_cannot_be_watched_is_refused():
    with pytest.raises(ConfigError, match="AnomalyDetector needs a rate or a mean"):
        AnomalyDetector(DirichletCategorical())
    with pytest.raises(ConfigError, match="beta_binomial"):
        replay(two_keys(), MEANS | {"type": "dirichlet_categorical"}, ["n"], anomalies=True)
    with pytest.raises(ConfigError, match="`anomalies` section"):
        replay(two_keys(), MEANS, ["n"], alerts=[{"when": "anomaly"}])
    with pytest.raises(InputError):
        AnomalyDetector(BetaBinomial()).learn_one({"x": 2})


def test_a_rule_fires_on_each_flag_and_final_rows_tell_of_the_last_row():
    frame = pl.DataFrame({"x": [*noise(600), 20.0], "w": 1.0})
    sections = {"anomalies": True, "alerts": [{"when": "anomaly"}]}
    rows = replay(frame, MEANS, [*COLUMNS, "alert"], **sections)
    assert rows["anomaly"][-1] and rows["alert"].is_not_null().equals(rows["anomaly"])
    assert replay(frame, MEANS, [*COLUMNS, "alert"], "final", **sections).equals(rows[-1])
    unweighted = frame.with_columns(w=(pl.col("x") < 20).cast(pl.Float64))
    model = MEANS | {"weight": "w", "weights": "frequency"}
    assert not replay(unweighted, model, COLUMNS, anomalies=True)["anomaly"][-1]


def test_each_source_has_a_history_of_its_own(tmp_path):
    values = {"a": noise(600), "b": 100 * noise(600, seed=1)}
    for name, column in values.items():
        pl.DataFrame({"x": column}).write_parquet(tmp_path / f"{name}.parquet")
    sources = {name: {"type": "file", "path": tmp_path / f"{name}.parquet"} for name in values}
    sinks = [{"type": "file", "path": tmp_path / "out.parquet"}]
    run({"sources": sources, "model": MEANS, "anomalies": True, "sinks": sinks})
    for name, column in values.items():
        rows = pl.read_parquet(tmp_path / "out.parquet").filter(source=name)
        np.testing.assert_allclose(rows["surprise"], detected(column)["surprise"], atol=1e-9)


def test_a_resumed_run_with_expiry_equals_an_unbroken_one(tmp_path):
    frame = two_keys().filter((pl.col("key") == 1) | ~pl.int_range(pl.len()).is_between(200, 600))

    def output(folder, ends, **anomalies):
        folder.mkdir(exist_ok=True)
        for end in ends:
            frame[:end].write_csv(folder / "in.csv")
            config = {
                "sources": {"data": {"type": "file", "path": folder / "in.csv"}},
                "model": MEANS | {"by": "key", "time": "at"},
                "anomalies": anomalies or True,
                "expire_after": "2d",
                "checkpoint": folder / "state",
                "sinks": [{"type": "file", "path": folder / "out.csv"}],
            }
            run(config)
        return pl.read_csv(folder / "out.csv")

    whole = output(tmp_path / "whole", [len(frame)])
    assert whole.equals(output(tmp_path / "resumed", [150, 805, len(frame)]))
    lives = frame.with_columns(life=(whole["step"] == 1).cum_sum() * (1 - pl.col("key")))
    assert lives["life"].max() == 3  # key 0 began again
    expected = AnomalyDetector(on="x", by=["key", "life"], time="at").detect_many(
        lives.with_columns(pl.col("life") == 3)
    )
    np.testing.assert_allclose(whole["surprise"], expected["surprise"], atol=1e-9)
    assert whole.equals(output(tmp_path / "whole", [len(frame)], threshold=20))
