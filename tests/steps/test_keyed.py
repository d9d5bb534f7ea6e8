"""The encoder, the regressor and the classifier."""

import datetime as dt
import math
import pickle
import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
)
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.estimators.steps.encoder import PosteriorEncoder
from stream_bayes.estimators.steps.predictors import PosteriorClassifier, PosteriorRegressor
from tests.steps.support import listed, rows_of, taught

A, NEW = {"k": "a"}, {"k": "new"}


def test_a_stated_prior_gives_each_key_its_own_posterior():
    encoder = PosteriorEncoder("k", BetaBinomial(alpha=2, beta=3), size="n")
    taught(encoder, rows_of({"k": "aba", "n": [10, 5, 10]}), [8, 0, 9])
    for x, beta in [(A, stats.beta(19, 6)), (NEW, stats.beta(2, 3))]:
        expected = {"y_mean_by_k": beta.mean(), "y_sd_by_k": beta.std()}
        assert encoder.transform_one(x) == pytest.approx(expected)


def test_unpooled_intervals_are_the_classical_ones():
    values = [3.0, 7.0, 4.0, 9.0]
    model = taught(PosteriorRegressor("k", pooled=False), [NEW, *[A] * 4], [100.0, *values])
    t = stats.t(3, np.mean(values), np.std(values, ddof=1) * math.sqrt(1 + 1 / 4))
    assert model.predict_interval_one(A, 0.8) == pytest.approx(t.interval(0.8))
    assert model.predict_dist_one(A).pdf(5) == pytest.approx(t.pdf(5))
    assert model.predict_interval_one(NEW) == (-math.inf, math.inf)


def test_counts_and_waits_are_predicted_in_the_targets_terms():
    counts = PosteriorRegressor("k", GammaPoisson(alpha=1, beta=1), size="hours")
    counts.learn_one({"k": "a", "hours": 4}, 19)
    assert counts.predict_one({"k": "a", "hours": 2}) == pytest.approx(8)
    expected = stats.nbinom(20, 5 / 7).interval(0.95)
    assert counts.predict_interval_one({"k": "a", "hours": 2}) == expected
    waits = taught(PosteriorRegressor("k", GammaExponential()), [A, A], [10, 30])
    assert waits.predict_one(A) == pytest.approx(20)


@pytest.mark.parametrize(
    ("model", "expected"),
    [(NormalGamma(window=2), 6.0), (NormalGamma(half_life=1), (1 / 4 + 4 / 2 + 8) / 1.75)],
)
def test_the_models_forgetting_carries_over(model, expected):
    step = taught(PosteriorRegressor("k", model, pooled=False), [A, NEW, A, A], [1, 50, 4, 8])
    assert step.predict_one(A) == pytest.approx(expected)


@pytest.mark.parametrize("start", [dt.datetime(2024, 3, 30, 12), dt.date(2024, 3, 30)])
def test_a_half_life_in_time(start, kind):
    frame, series = kind
    columns = {"t": [start, start + dt.timedelta(2), start + dt.timedelta(1)]}
    one = PosteriorRegressor(model=NormalGamma(half_life="1d"), time="t")
    many = one.clone()
    taught(one, rows_of(columns), [1.0, 8.0, 4.0])
    many.learn_many(frame(columns), series([1.0, 8.0, 4.0]))
    assert one.predict_one({}) == many.predict_one({}) == pytest.approx((1 / 4 + 2 + 8) / 1.75)
    with pytest.raises(InputError, match="no feature 't'"):
        one.learn_one({}, 1.0)
    one.learn_one({"t": None}, 50.0)
    assert one.predict_one({}) == many.predict_one({})


def test_a_weight_is_so_many_repeats_and_survey_weights_have_no_scale():
    rows, targets, counts = rows_of({"k": "abab"}), [1.0, 5.0, 2.0, 9.0], [2, 1, 3, 2]

    def features(model, scale):
        encoder = PosteriorEncoder("k", model)
        for x, y, count in zip(rows, targets, counts, strict=True):
            encoder.learn_one(x, y, w=count * scale)
        return encoder.transform_one(A)

    repeated = taught(PosteriorEncoder("k"), np.repeat(rows, counts), np.repeat(targets, counts))
    assert features(None, 1) == pytest.approx(repeated.transform_one(A))
    survey = NormalGamma(weights="survey")
    assert features(survey, 1) == pytest.approx(features(survey, 1000))


MODELS = [None, BetaBinomial(), GammaPoisson(), GammaExponential(), NormalGamma(window=2)]


@given(
    st.sampled_from(MODELS),
    st.sampled_from([None, True, False]),
    st.lists(st.tuples(st.sampled_from("abc"), st.sampled_from([0, 1, 1e-9, 0.5]), st.booleans())),
)
def test_features_are_always_finite(model, pooled, rows):
    encoder = PosteriorEncoder("k", model, pooled=pooled)
    for key, y, weighty in [*rows, ("d", 1, True)]:
        for x in (A, NEW):
            mean, sd = encoder.transform_one(x).values()
            assert math.isfinite(mean) and 0 < sd < math.inf
        encoder.learn_one({"k": key}, y, w=float(weighty))


def test_rare_keys_shrink_to_the_pool_as_far_as_the_true_prior_would():
    rng = np.random.default_rng(0)
    keys = rng.integers(0, 2000, 20_000)
    targets = 1e6 + rng.normal(0, 1, 2000)[keys] + rng.normal(0, 2, len(keys))
    encoder = PosteriorEncoder("k")
    encoder.learn_many(pl.DataFrame({"k": keys}), targets)
    encoder.learn_one({"k": -1}, 1e6 + 5)
    unseen, once = (list(encoder.transform_one({"k": k}).values()) for k in (-2, -1))
    assert np.subtract(unseen, [1e6, 0]) == pytest.approx([0, 1], abs=0.1)
    assert once[0] - 1e6 == pytest.approx(5 / (1 + 4), abs=0.1)


def test_an_odd_key_beside_a_huge_one_keeps_its_own_mean():
    model = PosteriorRegressor("k")
    noise = np.random.default_rng(0).normal(size=50_000)
    model.learn_many(pl.DataFrame({"k": ["usual"] * len(noise)}), noise)
    assert taught(model, [A] * 3, [49, 50, 51]).predict_one(A) == pytest.approx(50, abs=0.1)


def test_the_pool_forgets_too():
    model = PosteriorRegressor("k", NormalGamma(window=10))
    model.learn_many(pl.DataFrame({"k": [1, 2] * 400}), [0.0] * 400 + [100.0] * 400)
    assert model.predict_one({"k": 3}) == pytest.approx(100, abs=0.01)


def test_half_a_prior_is_kept():
    model = PosteriorRegressor("k", NormalGamma(mu=10, kappa=2, alpha=0, beta=0))
    taught(model, rows_of({"k": "abb"}), [1, 2, 3])
    assert (model.predict_one(NEW), model.predict_one(A)) == pytest.approx((10, 7))


@pytest.mark.parametrize(("between", "uneven"), [(0, 0), (1, 0), (100, 0), (3, 1)])
@pytest.mark.parametrize("seen", [0, 1, 3, 15])
def test_intervals_are_calibrated_however_often_a_key_was_seen(between, uneven, seen):
    rng, keys = np.random.default_rng(seen), 8000
    means, sds = rng.normal(50, between, keys), np.exp(rng.normal(0, 0.5 * uneven, keys))
    ids = rng.permutation([*np.repeat(np.arange(4000), seen), *np.repeat(np.arange(4000, keys), 5)])
    model = PosteriorRegressor("k")
    model.learn_many(pl.DataFrame({"k": ids}), rng.normal(means[ids], sds[ids]))
    bounds = model.predict_interval_many(pl.DataFrame({"k": np.arange(4000)}))
    truth = pl.Series(rng.normal(means, sds)[:4000])
    assert 0.93 < ((bounds["lower"] < truth) & (truth < bounds["upper"])).mean() < 0.975


@pytest.mark.parametrize(
    ("model", "draw"),
    [
        (GammaPoisson(), lambda rng, rates: rng.poisson(40 * rates)),
        (GammaExponential(), lambda rng, rates: rng.exponential(1 / rates)),
    ],
)
def test_pooled_gamma_intervals_are_calibrated(model, draw):
    rng = np.random.default_rng(1)
    rates, ids = rng.gamma(6, 1, 3000), rng.integers(0, 3000, 6000)
    step = PosteriorRegressor("k", model)
    step.learn_many(pl.DataFrame({"k": ids}), draw(rng, rates[ids]))
    bounds = step.predict_interval_many(pl.DataFrame({"k": np.arange(3000)}))
    truth = pl.Series(draw(rng, rates))
    assert 0.935 < ((bounds["lower"] <= truth) & (truth <= bounds["upper"])).mean() < 0.97


@pytest.mark.parametrize("prior", [[1, 9], [2, 3, 5]])
def test_class_intervals_are_calibrated(prior):
    rng = np.random.default_rng(0)
    shares, ids = rng.dirichlet(prior, 3000), rng.integers(0, 3000, 20_000)
    labels = (rng.random((len(ids), 1)) > shares[ids].cumsum(axis=1)).sum(axis=1)
    model = PosteriorClassifier("k")
    model.learn_many(pl.DataFrame({"k": ids}), labels)
    bounds = model.predict_interval_many(pl.DataFrame({"k": np.arange(3000)}))
    for label, truth in enumerate(map(pl.Series, shares.T)):
        inside = (bounds[f"{label}_lower"] < truth) & (truth < bounds[f"{label}_upper"])
        assert 0.93 < inside.mean() < 0.97
    expected = {label: count / sum(prior) for label, count in enumerate(prior)}
    assert model.predict_proba_one({"k": -1}) == pytest.approx(expected, abs=0.02)


@given(st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("uvwxy")), min_size=1))
def test_classes_that_come_late_are_as_though_declared(rows):
    model = PosteriorClassifier("k", DirichletCategorical(alpha=0.5, window=4))
    taught(model, [{"k": key} for key, _ in rows], [label for _, label in rows])
    counts = Counter([label for key, label in rows if key == "a"][-4:])
    alphas = {label: 0.5 + counts[label] for _, label in rows}
    total = sum(alphas.values())
    assert model.predict_proba_one(A) == pytest.approx({c: a / total for c, a in alphas.items()})
    assert alphas[model.predict_one(A)] == max(alphas.values())
    for label, interval in model.predict_interval_one(A).items() if len(alphas) > 1 else ():
        beta = stats.beta(alphas[label], total - alphas[label])
        assert interval == pytest.approx(beta.interval(0.95))


CASES = {
    "encoder": (PosteriorEncoder(["k", "j"]), ["transform"]),
    "encoder of classes": (PosteriorEncoder("k", DirichletCategorical()), ["transform"]),
    "window": (PosteriorEncoder("j", NormalGamma(window=3)), ["transform"]),
    "fading": (PosteriorRegressor("k", NormalGamma(half_life=4)), ["predict", "predict_interval"]),
    "counts": (PosteriorRegressor("k", GammaPoisson(), size="n"), ["predict", "predict_interval"]),
    "waits": (PosteriorRegressor("k", GammaExponential()), ["predict"]),
    "classifier": (PosteriorClassifier("k"), ["predict", "predict_proba"]),
    "no key": (PosteriorClassifier(), ["predict", "predict_proba"]),
}


@pytest.mark.parametrize(("step", "verbs"), CASES.values(), ids=CASES)
def test_batches_and_single_rows_mix(step, verbs, kind):
    frame, series = kind
    rng = np.random.default_rng(0)

    def drawn(*choices):
        return [choices[i] for i in rng.integers(0, len(choices), 60)]

    columns = {
        "k": drawn("a", "b", "007", "7", None),
        "j": drawn(1, 2, None),
        "n": drawn(1.0, 2.5, 2.5, None),
    }
    targets, weights = drawn(0.0, 1.0, 4.0, 6.0, None), drawn(0.5, 1.0, 2.0, 2.0, None)
    rows, one, mixed = rows_of(columns), step.clone(), step.clone()
    for x, y, w in zip(rows, targets, weights, strict=True):
        one.learn_one(x, y, w)
    for part in (slice(0, 2), slice(2, 2), slice(2, 30), 30, slice(31, 60)):
        if part == 30:
            mixed.learn_one(rows[part], targets[part], weights[part])
        else:
            X = frame(columns)[part]
            mixed.learn_many(X, series(targets)[part], series(weights)[part])
    assert mixed.n_keys == one.n_keys
    columns["k"][0] = rows[0]["k"] = "unseen"
    for verb in verbs:
        result = getattr(mixed, f"{verb}_many")(frame(columns))
        assert type(result) in (type(frame(columns)), type(series(targets)))
        assert not len(getattr(mixed, f"{verb}_many")(frame(columns)[:0]))
        for x, got in zip(rows, listed(result), strict=True):
            expected = getattr(one, f"{verb}_one")(x)
            if isinstance(expected, tuple):
                got = (got["lower"], got["upper"])
            elif isinstance(expected, dict):
                got, expected = ({str(k): v for k, v in d.items()} for d in (got, expected))
            assert got == pytest.approx(expected) or (pd.isna(got) and math.isnan(expected))


def test_a_pandas_index_is_kept():
    X = pd.DataFrame({"k": pd.Categorical(["a", "b"])}, index=[7, 3])
    model = PosteriorClassifier("k")
    assert model.predict_many(X).tolist() == [None, None]
    assert list(model.predict_proba_many(X).index) == [7, 3]
    model.learn_many(X, pd.Series(["yes", "no"], index=[7, 3]))
    assert model.predict_many(X).to_dict() == {7: "yes", 3: "no"}


def test_absent_none_and_nan_are_one_key(caplog):
    rows = [{}, {"k": None}, {"k": float("nan")}, {"k": np.nan}, {"k": pd.NA}, {"k": pd.NaT}]
    model = taught(PosteriorRegressor("k"), rows, range(6))
    model.learn_many(pl.DataFrame({"k": [math.nan, None]}), [6, 7])
    assert (model.n_keys, model.predict_one({"k": math.nan})) == (1, 3.5)
    assert "no feature 'k'" in caplog.text


@pytest.mark.parametrize(
    "step",
    [
        PosteriorEncoder("k", BetaBinomial(window=2)),
        PosteriorRegressor("k", GammaPoisson()),
        PosteriorClassifier("k", BetaBinomial()),
    ],
    ids=str,
)
def test_reads_gaps_and_refusals_change_nothing(step):
    step = taught(step.clone(), [A, A], [1, 0])
    before, X = pickle.dumps(step), pl.DataFrame({"k": ["a", "new"]})
    verb = "transform" if isinstance(step, PosteriorEncoder) else "predict"
    getattr(step, f"{verb}_one")(NEW)
    getattr(step, f"{verb}_many")(X)
    step.learn_many(X, [None, math.nan])
    for x in (A, NEW):
        taught(step, [x] * 3, [None, math.nan, pd.NA])
        for y, w in [(-1, 1), (math.inf, 1), ("high", 1), (1, -1), (1, math.inf)]:
            with pytest.raises(InputError):
                step.learn_one(x, y, w)
            with pytest.raises(InputError):
                step.learn_many(X, [1, y], [1, w])
    with pytest.raises(InputError, match="2 rows"):
        step.learn_many(X, [1])
    assert pickle.dumps(step) == before


@pytest.mark.parametrize(
    "build",
    [
        lambda: PosteriorEncoder("k", NormalGamma),
        lambda: PosteriorEncoder(NormalGamma()),
        lambda: PosteriorEncoder("k", size="n"),
        lambda: PosteriorEncoder("k", time="t"),
        lambda: PosteriorEncoder("k", NormalGamma(half_life="1d")),
        lambda: PosteriorRegressor("k", DirichletCategorical()),
        lambda: PosteriorClassifier("k", NormalGamma()),
        lambda: PosteriorRegressor().predict_interval_one({}, 95),
    ],
)
def test_settings_that_cannot_work_are_refused(build):
    with pytest.raises(ConfigError):
        build()


def test_a_target_that_is_no_class_is_refused():
    with pytest.raises(InputError, match="classes"):
        PosteriorClassifier().learn_many(pl.DataFrame({"k": range(2000)}), np.arange(2000) / 7)


def test_a_key_takes_under_200_bytes():
    encoder, keys = PosteriorEncoder("k"), [f"user{i}" for i in range(20_000)]
    taught(
        encoder.clone(), ({"k": key} for key in keys[:5000] * 2), range(10_000)
    )  # loads what is compiled
    tracemalloc.start()
    taught(encoder, ({"k": key} for key in keys), range(len(keys)))
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert used / len(keys) < 200


def test_encoders_that_forget_differently_keep_their_features_apart():
    union = PosteriorEncoder("k") + PosteriorEncoder("k", NormalGamma(window=2))
    for y in (0, 0, 3, 5):
        union.learn_one({"k": 1}, y)
    features = union.transform_one({"k": 1})
    assert (features["y_mean_by_k"], features["y_mean_window_2_by_k"]) == (2, 4)


@pytest.mark.parametrize("label", [0, 1])
def test_a_run_of_zeros_or_ones_does_not_rule_out_the_other(label):
    model = PosteriorClassifier("k")
    for _ in range(3):
        model.learn_one({"k": 1}, label)
    assert model.predict_proba_one({"k": 1}) == pytest.approx({label: 0.8, 1 - label: 0.2})
    assert model.predict_interval_one({"k": 1}).keys() == {0, 1}
    model.learn_one({"k": 1}, 2)
    assert model.predict_proba_one({"k": 1}) == pytest.approx({label: 4 / 6, 2: 2 / 6})


@pytest.mark.parametrize(("keys", "rows"), [(3, 1_000), (200, 100_000)])
def test_pooled_intervals_cover_a_rare_rate(keys, rows):
    rng, rate, model = np.random.default_rng(0), 5e-5, PosteriorClassifier("k")
    model.learn_many(pl.DataFrame({"k": rng.integers(keys, size=rows)}), rng.random(rows) < rate)
    bounds = model.predict_interval_many(pl.DataFrame({"k": range(keys)}))
    assert ((bounds["True_lower"] < rate) & (rate < bounds["True_upper"])).mean() > 0.9
