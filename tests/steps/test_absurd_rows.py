"""One absurd row or key costs the other keys of a pooled step nothing."""

import numpy as np
import polars as pl
import pytest

from stream_bayes import GammaExponential, GammaPoisson, NormalGamma, PosteriorRegressor

OTHERS = pl.DataFrame({"k": np.arange(1, 22), "size": 1.0})  # the last one is never seen
MODELS = [NormalGamma(), NormalGamma(half_life=50), GammaPoisson(), GammaExponential()]


def rows(model, order):
    g = np.random.default_rng(0)
    keys = np.tile(np.arange(21), 30) if order == "in turn" else np.arange(21).repeat(30)
    means = g.normal(50, 3, 21)[keys]
    values = g.exponential(means) if isinstance(model, GammaExponential) else g.poisson(means)
    return pl.DataFrame({"k": keys, "y": values.astype(float), "w": 1.0, "size": 1.0})


def taught(model, frame, *, singly=False):
    step = PosteriorRegressor("k", model, size="size" if isinstance(model, GammaPoisson) else None)
    if singly:
        for row in frame.iter_rows(named=True):
            step.learn_one(row, row["y"], row["w"])
    else:
        step.learn_many(frame, frame["y"], frame["w"])
    return step


def read(step):
    return np.c_[step.predict_many(OTHERS), step.predict_interval_many(OTHERS)]


@pytest.mark.parametrize("model", MODELS, ids=repr)
@pytest.mark.parametrize("order", ["in turn", "sorted"])
@pytest.mark.parametrize("which", ["first", "later", "all"])
@pytest.mark.parametrize(
    ("column", "value"), [("y", 1e140), ("y", 65535.0), ("y", 2.0**64), ("w", 1e12), ("size", 1e99)]
)
def test_other_keys_are_unmoved(model, order, which, column, value):
    clean = rows(model, order)
    own = np.flatnonzero(clean["k"] == 0)
    spoiled = clean.clone()
    spoiled[{"first": own[:1], "later": own[20:21], "all": own}[which].tolist(), column] = value
    step = taught(model, spoiled)
    assert read(step) == pytest.approx(read(taught(model, clean)), rel=0.06)
    if which == "first":
        assert np.array_equal(read(step), read(taught(model, spoiled, singly=True)))
    if (which, column) == ("all", "y"):
        assert step.predict_one({"k": 0, "size": 1}) == pytest.approx(value, rel=0.05)


def test_large_values_that_many_keys_have_are_part_of_the_pool():
    g = np.random.default_rng(0)
    values = np.where(g.random(20_000) < 0.1, 1e4, g.normal(1, 0.1, 20_000))
    frame = pl.DataFrame({"k": g.integers(-500, 0, 20_000), "y": values, "w": 1.0})
    assert taught(None, frame).predict_one({"k": 1}) == pytest.approx(values.mean(), rel=0.02)
