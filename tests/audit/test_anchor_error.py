"""An anchor that has a bias of its own, of a stated size."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from scripts import simulate_audit as simulate
from stream_bayes import Audit, BetaBinomial, GammaPoisson, NormalGamma, audit_trajectory, run
from stream_bayes.errors import ConfigError

KEYS, DAYS, ERROR = 200, 40, 0.02


def waves(model, bias=0.0):
    """Each key's anchor is off by its own draw from the stated error. The truth is 0.3."""
    random = np.random.default_rng(1)
    key, day, source = (axis.ravel() for axis in np.indices((KEYS, DAYS, 2)))
    level = 0.3 + np.where(source, bias, random.normal(0, ERROR, KEYS)[key])
    size = {BetaBinomial: "trials", GammaPoisson: "exposure"}.get(type(model))
    x = {
        None: random.normal(level, 0.02),
        "trials": random.binomial(3000, level),
        "exposure": random.poisson(3000 * level),
    }[size]
    frame = pl.DataFrame({"key": key, "day": day, "source": source, "x": x})
    return frame, {"by": "key", "source": "source", "anchor": 0} | ({size: 3000} if size else {})


@pytest.mark.parametrize("time", [None, "day"])
@pytest.mark.parametrize("model", [NormalGamma(), BetaBinomial(), GammaPoisson()])
def test_a_stated_error_restores_coverage_and_spares_fair_sources(model, time):
    def scores(error, bias=0.0):
        frame, roles = waves(model, bias)
        rows = audit_trajectory(frame, model, "x", time=time, anchor_error=error, **roles)
        last = rows.unique("key", keep="last")
        bias_covered = ((last["bias_lower"] <= bias) & (bias <= last["bias_upper"])).mean()
        flagged = rows.filter("biased")["key"].n_unique() / KEYS
        return simulate.covers(last, 0.3).mean(), bias_covered, flagged

    covered, _, flagged = scores(0.0)
    assert covered < 0.6
    assert flagged > 0.1
    covered, bias_covered, flagged = scores(ERROR)
    assert 0.92 <= covered <= 0.99
    assert 0.92 <= bias_covered <= 0.99
    assert flagged <= 0.05
    assert scores(ERROR, bias=0.15)[2] > 0.95


def test_huge_samples_leave_just_the_anchors_error():
    audit = Audit(BetaBinomial(), anchor="a", sources=["a", "b"], anchor_error=0.01)
    audit.update("a", 4e8, trials=1e9)
    audit.update("b", 4.1e8, trials=1e9)
    fused, other = audit.result(), audit.result("b")
    assert (fused["lower"], fused["upper"]) == pytest.approx(
        stats.norm(0.4, 0.01).interval(0.95), abs=1e-4
    )
    assert fused["variance"] == pytest.approx(1e-4, rel=1e-3)
    assert (other["bias_lower"], other["bias_upper"]) == pytest.approx(
        stats.norm(0.01, 0.01).interval(0.95), abs=1e-4
    )
    assert other["biased"] is None
    assert other["effective_n"] == pytest.approx(0.24 / 2e-4, rel=1e-3)


def test_a_config_states_it_too():
    sources = {name: {"type": "survey", "size": 2000, "seed": len(name)} for name in ("a", "bb")}
    config = {"sources": sources, "model": {"type": "normal_gamma", "value": "answer"}, "sinks": []}
    exact, doubted = (
        run(config | {"audit": {"anchor": "a"} | more}).final().row(-1, named=True)
        for more in ({}, {"anchor_error": 0.5})
    )
    assert doubted["mean"] == exact["mean"]
    assert doubted["variance"] == pytest.approx(exact["variance"] + 0.25)


@pytest.mark.parametrize("error", [-0.01, float("nan"), "0.01", 1])
def test_an_impossible_error_is_refused(error):
    with pytest.raises(ConfigError, match="anchor_error"):
        Audit(BetaBinomial(), anchor="a", sources=["a", "b"], anchor_error=error)
