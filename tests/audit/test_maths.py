"""The audit's figures against SciPy, quadrature and textbook filters."""

import math

import numpy as np
import pytest
from scipy import integrate, stats

from stream_bayes import Audit, BetaBinomial, NormalGamma
from stream_bayes.analysis.audit import averages, evidence, filters


def audit_of(anchor, panel, model=None, **details):
    audit = Audit(NormalGamma() if model is None else model, anchor="a", sources=["a", "b"])
    audit.update_many("a", anchor, **details)
    audit.update_many("b", panel, **details)
    return audit


@pytest.mark.parametrize(("t", "n", "freedom"), [(3.0, 100, 99), (0.5, 8, 7), (4.0, 20, 1e9)])
def test_the_bayes_factor_is_a_ratio_of_marginal_densities(t, n, freedom):
    def ratio(sd):
        return stats.t.pdf(t, freedom, scale=math.sqrt(1 + n * sd**2)) / stats.t.pdf(t, freedom)

    expected = 0.95 * ratio(0.3) + 0.05 * ratio(3)
    assert evidence.bayes_factor(t * t, n, freedom, 1.0) == pytest.approx(expected, rel=1e-5)


def test_the_bias_of_a_mean_has_welchs_interval_when_the_noises_agree():
    random = np.random.default_rng(0)
    anchor, panel = (stats.zscore(random.normal(size=n), ddof=1) for n in (30, 500))
    found = audit_of(anchor, panel + 0.8).result("b")
    expected = stats.ttest_ind(panel + 0.8, anchor, equal_var=False).confidence_interval()
    assert (found["bias_lower"], found["bias_upper"]) == pytest.approx(expected)
    assert found["effective_n"] == pytest.approx(1 / (0.8**2 + 1 / 30))
    assert found["biased"] is True


def test_the_fused_mean_is_the_posterior_mean_under_the_prior_of_a_bias():
    random = np.random.default_rng(1)
    anchor, panel = random.normal(0, 1, 100), random.normal(0.2, 1, 10_000)
    error, its_error = stats.sem(anchor), stats.sem(panel)

    def density(truth):
        scales = np.sqrt(np.array([3, 12]) * error**2 + its_error**2)
        panels = stats.norm.pdf(panel.mean(), truth, scales).sum() * error * math.sqrt(2 * math.pi)
        return stats.norm.pdf(anchor.mean(), truth, error) * (panels + 0.3)

    mean = integrate.quad(lambda x: x * density(x), -1, 1)[0] / integrate.quad(density, -1, 1)[0]
    assert audit_of(anchor, panel).result()["mean"] == pytest.approx(mean, abs=1e-6)


@pytest.mark.parametrize("model", [NormalGamma(), BetaBinomial(alpha=3, beta=2)])
def test_with_only_the_anchor_the_fused_row_is_its_posterior(model):
    audit = audit_of([1, 0, 0, 1, 1, 1, 0], [], model)
    anchor, fused = audit.result("a"), audit.result()
    for name in ("step", "n", "mean", "variance", "lower", "upper"):
        assert fused[name] == pytest.approx(anchor[name])


def test_a_strong_wrong_prior_is_not_taken_for_a_bias():
    audit = Audit(BetaBinomial(alpha=500, beta=500), anchor="a", sources=["a", "b"])
    audit.update("a", 90, trials=100)
    audit.update("b", 90_000, trials=100_000)
    found = audit.result("b")
    assert found["biased"] is None
    assert found["bias_lower"] < 0 < found["bias_upper"]


def test_a_jump_update_has_the_moments_of_its_three_kalman_updates():
    random, noise, variance, chance, reading = np.random.default_rng(2), 1.0, 0.01, 0.3, 0.9
    root, state = random.normal(0, 0.2, (4, 4)), random.normal(0, 0.1, 4)
    covariance = root @ root.T
    bank = np.repeat(np.r_[1.0, state, covariance.ravel()][:, None], filters.FILTERS, axis=1)
    scratch = np.empty(filters.shapes(2)[1])
    filters.observe(bank, scratch, 2, 1, filters.Reading(reading, variance, 0.0, noise, chance))

    error, calm = reading - state[1], covariance[1, 1] + variance
    jump = 0.09 + error**2
    jumped = chance * math.sqrt(calm + 0.09) / (calm + jump)
    weights = np.array([math.exp(-0.5 * error**2 / calm) / math.sqrt(calm), jumped / 2, jumped / 2])
    means, squares = [], []
    for direction in ([0, 0, 0, 0], [0, 1, 0, 0], [1, 1, 0, 0]):
        prior = covariance + jump * np.outer(direction, direction)
        gain = prior[1] / (prior[1, 1] + variance)
        means.append(state + gain * error)
        squares.append(prior - np.outer(gain, prior[1]) + np.outer(means[-1], means[-1]))
    mean, square = (np.average(part, axis=0, weights=weights) for part in (means, squares))
    assert bank[1:5, 0] == pytest.approx(mean)
    assert bank[5:, 0] == pytest.approx((square - np.outer(mean, mean)).ravel())


@pytest.mark.parametrize("rate", [0.002, 0.3, 0.999])
def test_readings_of_a_few_trials_pull_neither_way_at_the_true_rate(rate):
    level, pull = math.log(rate / (1 - rate)), 0.0
    maths = averages.maths_of(type(BetaBinomial().model.family))()
    for yes in range(6):
        reading, variance = averages.refined_reading(maths, 5, yes / 5, level, 1e-9)
        pull += stats.binom.pmf(yes, 5, rate) * (reading - level) / variance
    assert pull == pytest.approx(0, abs=1e-6)
