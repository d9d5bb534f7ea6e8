import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import stats

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.estimators.steps.regression import BayesianRegression
from tests.steps.support import listed, rows_of, taught


def named(X):
    return {f"x{j}": column for j, column in enumerate(X.T)}


def problem(rows, features, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, features))
    return X, 3 + X @ rng.normal(size=features) + rng.normal(0, 0.5, rows)


def closed_form(X, y, x, w=1.0, precision=0.0, alpha=0.0, beta=0.0):
    """The textbook posterior mean, and the predictive at x."""
    X, x, w = np.c_[np.ones(len(X)), X], np.r_[1, x], w * np.ones(len(X))
    prior = np.diag([0.0] + [precision] * (len(x) - 1))
    covariance = np.linalg.inv(prior + (X.T * w) @ X)
    mean = covariance @ (X.T * w) @ y
    freedom = 2 * alpha + w.sum() - (1 if precision else len(x))
    squares = 2 * beta + w @ (y - X @ mean) ** 2 + mean @ prior @ mean
    scale = math.sqrt(squares / freedom * (1 + x @ covariance @ x))
    return mean, stats.t(freedom, x @ mean, scale)


def assert_matches(model, x, mean, predictive):
    row = rows_of(named(x[None]))[0]
    weights = [model.weights[name] for name in row]
    assert [model.intercept, *weights] == pytest.approx(mean)
    assert model.predict_interval_one(row, 0.9) == pytest.approx(predictive.interval(0.9))
    assert model.predict_dist_one(row).pdf(2) == pytest.approx(predictive.pdf(2))


@pytest.mark.parametrize("prior", [{}, {"precision": 2.0, "alpha": 1.5, "beta": 0.7}])
def test_equals_the_closed_form_as_features_come_and_go(prior):
    X, y = problem(40, 4)
    X[:15, 0] = X[25:, 2] = X[::3, 3] = 0
    sparse = [{name: value for name, value in x.items() if value} for x in rows_of(named(X))]
    model = taught(BayesianRegression(**prior), sparse, y)
    assert_matches(model, X[20], *closed_form(X, y, X[20], **prior))


def test_weights_and_half_life_equal_weighted_least_squares():
    X, y = problem(60, 3)
    w, model = np.arange(60) % 3, BayesianRegression(half_life=20)
    model.learn_many(pl.DataFrame(named(X)), y, w)
    assert_matches(model, X[0], *closed_form(X, y, X[0], w * 0.5 ** (np.arange(60)[::-1] / 20)))


def test_a_long_stream_in_awkward_units_loses_nothing():
    X, y = problem(500_000, 3)
    awkward = X * [1e-9, 1e9, 100] + [0, 0, 1.7e9]
    model = BayesianRegression()
    model.learn_many(pl.DataFrame(named(awkward)), y * 1e-3 + 1e4)
    interval = model.predict_interval_one(rows_of(named(awkward[:1]))[0])
    expected = closed_form(X, y, X[0])[1].interval(0.95)
    assert (np.array(interval) - 1e4) * 1e3 == pytest.approx(expected, abs=1e-5)


def test_collinear_and_constant_features_cost_nothing():
    X, y = problem(3000, 1)
    level = np.arange(3000) % 3
    full = np.c_[X, level == 0, level == 1, level == 2, 0.1 * X, np.full(3000, 0.3)]
    model = BayesianRegression()
    model.learn_many(pl.DataFrame(named(full)), y)
    expected = closed_form(full[:, :3], y, full[0, :3])[1].interval(0.95)
    assert model.predict_interval_one(rows_of(named(full[:1]))[0]) == pytest.approx(expected)
    assert max(map(abs, model.weights.values())) < 100


def test_a_feature_that_is_long_gone_does_not_wind_up():
    X, y = problem(20_000, 2)
    X[100:, 1] = 0
    model = BayesianRegression(half_life=10)
    model.learn_many(pl.DataFrame(named(X)), y)
    taught(model, [{"x0": i % 2, "x1": i % 5} for i in range(200)], [i % 5 for i in range(200)])
    assert model.weights["x1"] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("rows", [6, 30])
def test_intervals_are_calibrated(rows):
    inside = 0
    for seed in range(1000):
        X, y = problem(rows + 1, 3, seed)
        *past, x = rows_of(named(X))
        lower, upper = taught(BayesianRegression(), past, y[:-1]).predict_interval_one(x, 0.9)
        inside += lower < y[-1] < upper
    assert 875 < inside < 925


def test_what_is_not_known_yet_has_infinite_bounds():
    model, everything = BayesianRegression(), (-math.inf, math.inf)
    assert (model.predict_one({"x": 1}), model.predict_interval_one({"x": 1})) == (0, everything)
    taught(model, rows_of({"x": [1, 2]}), [1, 3])
    assert (model.predict_interval_one({"x": 1}), model.noise_variance) == (everything, math.inf)
    model.learn_one({"x": 3}, 4)
    assert model.noise_variance == pytest.approx(1 / 6)
    assert model.predict_interval_one({"x": 1, "new": 1}) == everything
    assert model.predict_one({"x": 1, "new": 1}) == model.predict_one({"x": 1})


def test_batches_and_single_rows_mix(kind):
    frame, series = kind
    X, y = problem(30, 2)
    columns = {name: values.tolist() for name, values in named(X).items()}
    columns["flag"], y = [i % 3 == 0 for i in range(30)], y.tolist()
    columns["x0"][4] = columns["flag"][7] = y[9] = None
    one = taught(BayesianRegression(precision=1.0), rows_of(columns), y)
    mixed = taught(one.clone(), rows_of(columns)[:3], y[:3])
    mixed.learn_many(frame(columns)[3:], series(y)[3:])
    columns["new"] = list(range(30))
    rows, X = rows_of(columns), frame(columns)
    assert listed(mixed.predict_many(X)) == pytest.approx([one.predict_one(x) for x in rows])
    for x, bounds in zip(rows, listed(mixed.predict_interval_many(X)), strict=True):
        assert tuple(bounds.values()) == pytest.approx(one.predict_interval_one(x))


def test_reads_gaps_and_refusals_change_nothing():
    model = taught(BayesianRegression(half_life=5), rows_of({"x": [1, 2]}), [1, 3])
    before = pickle.dumps(model)
    model.predict_interval_one({"new": 1})
    taught(model, [{"x": 1}, {"new": 1}, {"x": 1}], [None, math.nan, pd.NA])
    for name in ("x", "new"):
        for value, y in [(math.inf, 1), ("red", 1), (1, -math.inf), (1, "high")]:
            with pytest.raises(InputError):
                model.learn_one({name: value}, y)
            with pytest.raises(InputError):
                model.learn_many(pd.DataFrame({name: [1, value]}), [1, y])
    with pytest.raises(InputError, match="features"):
        model.learn_one(dict.fromkeys(range(6000), 1.0), 1)
    assert pickle.dumps(model) == before


@pytest.mark.parametrize("settings", [{"precision": 0}, {"half_life": "7d"}, {"beta": -1}])
def test_settings_that_cannot_work_are_refused(settings):
    with pytest.raises(ConfigError):
        BayesianRegression(**settings)


def test_a_half_life_forgets_a_spike_in_the_first_row():
    rng, model = np.random.default_rng(0), BayesianRegression(half_life=10)
    model.learn_one({"x": 1e9}, 0)
    for x, noise in rng.normal(size=(1000, 2)).tolist():
        model.learn_one({"x": x}, 2 * x + 0.01 * noise)
    assert model.weights["x"] == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize("resting", [0.0, 0.7])
def test_a_feature_that_rests_for_many_half_lives_keeps_its_weight(resting):
    rng, model = np.random.default_rng(0), BayesianRegression(half_life=10)
    for row, (x, noise) in enumerate(rng.normal(size=(3000, 2)).tolist()):
        x = x if row < 100 else resting
        model.learn_one({"x": x}, 2 * x + 0.01 * noise)
    assert model.weights["x"] == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("value", ["1_0", np.datetime64("2020")])
def test_a_known_feature_is_read_as_a_new_one_is(value):
    model = BayesianRegression()
    model.learn_one({"x": 1}, 1)
    with pytest.raises(InputError, match="not a number"):
        model.learn_one({"x": value}, 2)
