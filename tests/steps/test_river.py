"""The steps as River sees them."""

import copy
import pickle

import numpy as np
import pytest
from river import anomaly, base, checks, compose, datasets, preprocessing

from stream_bayes import BetaBinomial, DirichletCategorical, NormalGamma
from stream_bayes.estimators.steps.encoder import PosteriorEncoder
from stream_bayes.estimators.steps.predictors import PosteriorClassifier, PosteriorRegressor
from stream_bayes.estimators.steps.regression import BayesianRegression
from stream_bayes.estimators.steps.surprise import SurpriseScorer
from tests.steps.support import listed, rows_of, taught

KEYS = {"k": list("abcabcabca"), "x": [float(i % 4) for i in range(10)]}
TARGETS = [1.0, 5.0, 9.0, 2.0, 6.0, 7.0, 3.0, 4.0, 8.0, 2.5]


@pytest.mark.parametrize(
    "step",
    [
        PosteriorEncoder(),
        PosteriorRegressor(),
        PosteriorClassifier(),
        BayesianRegression(),
        SurpriseScorer(),
        PosteriorEncoder("gallup", NormalGamma(window=5)),
        PosteriorRegressor(["gallup", "ipsos"], NormalGamma(half_life=5)),
        PosteriorClassifier("https", BetaBinomial()),
        PosteriorClassifier("https", DirichletCategorical()),
    ],
    ids=lambda step: f"{type(step).__name__} by {getattr(step, 'by', None)}",
)
def test_passes_every_check_of_river(step, monkeypatch):
    # River would download CreditCard for a detector. Its bundled Shuttle anomalies stand in.
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)
    assert not step._unit_test_skips()
    checks.check_estimator(step)


class Spy(base.Regressor):
    def __init__(self):
        self.seen = []

    def learn_one(self, x, y):
        self.seen.append(x)

    def learn_many(self, X, y):
        self.seen += listed(X)

    def predict_one(self, x):
        return 0.0


WRAPPINGS = {
    "alone": lambda: PosteriorEncoder("k"),
    "union": lambda: PosteriorEncoder("k") + compose.Select("x"),
    "nested": lambda: compose.Select("x") + (compose.Select("k") | PosteriorEncoder("k")),
}


@pytest.mark.parametrize("wrapping", WRAPPINGS.values(), ids=WRAPPINGS)
@pytest.mark.parametrize("batched", [False, True])
def test_a_target_reaches_only_later_rows(wrapping, batched, kind):
    frame, series = kind

    def features(targets):
        pipeline = wrapping() | (spy := Spy())
        if not batched:
            taught(pipeline, rows_of(KEYS), targets)
        for part in [slice(0, 4), slice(4, 7), slice(7, 10)] * batched:
            pipeline.learn_many(frame({n: c[part] for n, c in KEYS.items()}), series(targets[part]))
        return spy.seen

    plain, changed = features(TARGETS), features([*TARGETS[:6], 1000.0, *TARGETS[7:]])
    assert changed[:7] == plain[:7]
    assert changed[9]["y_mean_by_k"] > plain[9]["y_mean_by_k"] + 50


def test_no_leak_while_learning_during_predict():
    pipeline, x = PosteriorEncoder("k") | (spy := Spy()), {"k": "a"}
    with compose.learn_during_predict():
        for y in (1.0, 1000.0):
            pipeline.predict_one(x)
            pipeline.learn_one(x, y)
    assert [x["y_mean_by_k"] for x in spy.seen] == [0.0, 1.0]


def test_a_whole_pipeline_learns_by_batches(kind):
    frame, series = kind
    rng = np.random.default_rng(0)
    effects = rng.normal(0, 5, 20)
    encoded = PosteriorEncoder("k") + compose.Select("x")
    pipeline = encoded | preprocessing.StandardScaler() | BayesianRegression(half_life=200)
    for _ in range(20):
        k, x = rng.integers(0, 20, 200), rng.normal(size=200)
        X, y = frame({"k": k, "x": x}), effects[k] + x + rng.normal(0, 0.1, 200)
        errors = listed(pipeline.predict_many(X)) - y
        pipeline.learn_many(X, series(y))
    assert np.abs(errors).mean() < 0.5


@pytest.mark.parametrize(
    "duplicate",
    [copy.deepcopy, lambda s: pickle.loads(pickle.dumps(s)), lambda s: s.clone(None, True)],
)
@pytest.mark.parametrize(
    ("step", "read"),
    [
        (PosteriorEncoder("k", NormalGamma(window=2)), "transform_one"),
        (PosteriorRegressor("k"), "predict_interval_one"),
        (PosteriorClassifier("k"), "predict_proba_one"),
        (BayesianRegression(), "predict_interval_one"),
    ],
)
def test_a_copy_goes_on_alone_as_the_original_would(step, read, duplicate):
    rows = rows_of({"k": [ord(key) for key in KEYS["k"]], "x": KEYS["x"]})
    original = taught(step.clone(), rows[:5], TARGETS[:5])
    before = getattr(original, read)(rows[0])
    twin = taught(duplicate(original), rows[5:], TARGETS[5:])
    assert getattr(original, read)(rows[0]) == before
    unbroken = taught(original.clone(), rows, TARGETS)
    assert getattr(twin, read)(rows[0]) == getattr(unbroken, read)(rows[0]) != before


def test_the_scorer_works_in_an_anomaly_filter():
    guard = anomaly.ThresholdFilter(SurpriseScorer(), threshold=8)
    for value in [*np.random.default_rng(0).normal(size=200), 1e6]:
        guard.learn_one({"x": value})
    assert guard.classify(guard.score_one({"x": 6.0}))
    assert not guard.classify(guard.score_one({"x": 1.0}))
