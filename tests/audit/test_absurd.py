"""One absurd value must not outlive the model's own memory of it."""

import numpy as np
import pytest

from scripts import simulate_audit as simulate
from stream_bayes import Audit, GammaPoisson, NormalGamma
from stream_bayes.errors import InputError

SOURCES = np.tile([0, 1, 1, 1], 750)


def with_and_without(values, at, absurd, model, **columns):
    spoilt = values.copy()
    spoilt[at] = absurd
    return (simulate.audited(SOURCES, x, model, **columns)[-1] for x in (spoilt, values))


def assert_unharmed(spoilt, clean):
    assert spoilt["biased"][0]
    width = simulate.width(clean)[0]
    assert simulate.width(spoilt)[0] == pytest.approx(width, rel=0.3)
    assert spoilt["fused_mean"][0] == pytest.approx(clean["fused_mean"][0], abs=width / 2)


@pytest.mark.parametrize("at", [0, 1, 2, 5, 8, 1200, 1201])
@pytest.mark.parametrize("absurd", [65535, -1e140, 0])
@pytest.mark.parametrize("memory", [{"window": 100}, {"half_life": 50}, {}])
def test_one_absurd_reading_costs_nothing(memory, absurd, at):
    values = np.random.default_rng(at).normal(50 + SOURCES)
    times = {} if memory else {"time": np.arange(len(values)) // 20}
    assert_unharmed(*with_and_without(values, at, absurd, NormalGamma(**memory), **times))


@pytest.mark.parametrize("at", [0, 1, 2, 8, 1200, 1201])
@pytest.mark.parametrize("absurd", [65535, 1e140])
def test_one_absurd_count_costs_nothing(absurd, at):
    values = np.random.default_rng(at).poisson(50 + 7 * SOURCES).astype(float)
    assert_unharmed(*with_and_without(values, at, absurd, GammaPoisson(window=100)))


def test_a_real_leap_gets_through():
    values = np.random.default_rng(0).normal(1e6 * (np.arange(len(SOURCES)) >= 1500))
    last = simulate.audited(SOURCES, values, NormalGamma(window=100))[1600]
    assert last["fused_mean"][0] == pytest.approx(1e6, rel=0.1)


def test_a_long_tail_that_keeps_coming_counts():
    random, sources = np.random.default_rng(0), np.tile(SOURCES, 10)
    values = random.normal(1, 0.1, len(sources)) + 1000 * (random.random(len(sources)) < 0.01)
    rows = simulate.audited(sources, values, time=np.arange(len(sources)) // 400)
    assert simulate.covers(rows[-1], 11).all()


def test_a_time_far_in_the_future_is_refused():
    audit = Audit(NormalGamma(), anchor="a", sources=["a", "b"])
    audit.update_many("a", np.arange(20), t=np.arange(20))
    with pytest.raises(InputError, match="far in the future"):
        audit.update("b", 1.0, t=99_999)
    assert audit.results()["source"].to_list() == ["a", "fused"]
