"""The River pipeline steps, beside River's nearest ones."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import polars as pl
from river import feature_extraction, linear_model, stats

from benchmarks.harness import Result
from stream_bayes import (
    BayesianRegression,
    BetaBinomial,
    NormalGamma,
    PosteriorClassifier,
    PosteriorEncoder,
    PosteriorRegressor,
)

BATCHES = (20_000, 100_000)
FRAMES = {"pandas": (pd.DataFrame, pd.Series), "Polars": (pl.DataFrame, pl.Series)}


def loop(make, read, rows, answer):
    def run():
        step = make()
        ask, learn = getattr(step, read), step.learn_one
        for x, y in rows:
            ask(x)
            learn(x, y)
        return [answer(step, x) for x, _ in rows[:100]]

    return run


def batches(make, read, parts, rows, answer):
    def run():
        step = make()
        for X, y in parts:
            getattr(step, read)(X)
            step.learn_many(X, y)
        return [answer(step, x) for x, _ in rows[:100]]

    return run


def agree_within(tolerance):
    return lambda ours, peers: np.testing.assert_allclose(ours, peers, atol=tolerance)


def contest(bench, name, make, verb, answer, columns, targets, peer_name, peer, tolerance=1e-9):
    """A step's loop and its mini-batches, each against the peer's loop."""
    rows = list(zip(pl.DataFrame(columns).to_dicts(), targets.tolist(), strict=True))
    theirs, agree = loop(*peer[:2], rows, peer[2]), agree_within(tolerance)
    work = f"{name}, {len(rows):,} rows"
    loop(make, f"{verb}_one", rows[:10_000], answer)()  # load the kernels
    ours = loop(make, f"{verb}_one", rows, answer)
    yield bench.race(f"{work}, one at a time", ours, peer_name, theirs, agree, "1x")
    for size, (kind, (frame, series)) in product(BATCHES, FRAMES.items()):
        X, y = frame(columns), series(targets)
        parts = [(X[i : i + size], y[i : i + size]) for i in range(0, len(y), size)]
        ours = batches(make, f"{verb}_many", parts, rows, answer)
        ours()
        label = f"{work}, {kind} batches of {size:,}"
        yield bench.race(label, ours, f"{peer_name}, one at a time", theirs, agree, "20x")


def first_feature(step, x):
    return next(iter(step.transform_one(x).values()))


def prediction(step, x):
    return step.predict_one(x)


def target_agg(prior, weight):
    def make():
        return feature_extraction.TargetAgg("key", stats.BayesianMean(prior, weight))

    return "TargetAgg(BayesianMean)", (make, "transform_one", first_feature)


def bytes_per_key(step, keys):
    warm = step.clone()
    for key in keys[:5000] * 2:  # load the kernels
        warm.learn_one({"key": key}, True)
    tracemalloc.start()
    for key in keys:
        step.learn_one({"key": key}, True)
    used = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return used / len(keys)


def cases(bench):
    rng = np.random.default_rng(0)
    count = bench.rows(300_000)
    ids = rng.integers(0, 1000, count)
    keys = {"key": [f"user{i}" for i in ids]}
    amounts = rng.normal(size=1000)[ids] + rng.normal(size=count)

    def stated(step):
        return lambda: step("key", NormalGamma(mu=0, kappa=1, alpha=1, beta=1))

    peer = target_agg(0, 1)
    for name, make, verb, answer, tolerance in [
        ("PosteriorEncoder", stated(PosteriorEncoder), "transform", first_feature, 1e-9),
        # The learned prior only comes near the one that River is told, which is the true one.
        (
            "PosteriorEncoder, pooled",
            lambda: PosteriorEncoder("key"),
            "transform",
            first_feature,
            0.5,
        ),
        ("PosteriorRegressor", stated(PosteriorRegressor), "predict", prediction, 1e-9),
    ]:
        yield from contest(bench, name, make, verb, answer, keys, amounts, *peer, tolerance)
    yield from contest(
        bench,
        "PosteriorClassifier",
        lambda: PosteriorClassifier("key", BetaBinomial()),
        "predict",
        lambda step, x: step.predict_proba_one(x)[True],
        keys,
        amounts > 0,
        *target_agg(0.5, 2),
    )

    features = rng.normal(size=(10, bench.rows(100_000)))
    targets = rng.normal(size=10) @ features + rng.normal(size=features.shape[1])
    yield from contest(
        bench,
        "BayesianRegression, 10 features",
        BayesianRegression,
        "predict",
        prediction,
        {f"x{j}": column for j, column in enumerate(features)},
        targets,
        "BayesianLinearRegression",
        (linear_model.BayesianLinearRegression, "predict_one", prediction),
        tolerance=5 / np.sqrt(len(targets)),  # River's has no intercept
    )

    names = [f"user{i}" for i in range(bench.rows(1_000_000))]  # made first, so not counted
    peer_name, (make_peer, *_) = target_agg(0, 1)
    theirs = bytes_per_key(make_peer(), names[: len(names) // 50])
    ours = bytes_per_key(PosteriorEncoder("key"), names)
    work = f"PosteriorEncoder, state per key at {len(names):,} keys"
    yield Result(work, ours, "bytes", peer_name, theirs, "200 bytes")
