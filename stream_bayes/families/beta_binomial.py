"""A rate, from successes out of trials."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from stream_bayes.families.base import LARGEST
from stream_bayes.families.capabilities import Pools, Predicts, Reverts
from stream_bayes.families.credibility import MASS, MEAN, credibility
from stream_bayes.families.mixing import log_rising, mix_moments
from stream_bayes.special.counts import MOST_DRAWN, beta_binomial_quantile
from stream_bayes.special.logs import count_deviance, log_factorial, log_gamma, log_rise
from stream_bayes.special.shapes.beta import Beta, beta_moments
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params, Stats


@jitable
def _around(average: float, strength: float, noise: float, noise_rows: float) -> Params:
    return (strength * average, strength * (1.0 - average))


@jitable
def _angle(beta: Params) -> tuple[float, float]:
    """About the mean and variance of arcsin √share, which is nearly normal."""
    return math.atan(math.sqrt(beta[0] / beta[1])), 0.25 / (beta[0] + beta[1])


class BetaBinomialFamily(Pools, Predicts, Reverts):
    name, quantity, shape = "beta_binomial", "rate", Beta()
    defaults: ClassVar = {"alpha": 1.0, "beta": 1.0}
    statistics = ("n", "successes", "failures", "log_constant")
    size_name = "trials"

    @staticmethod
    @jitable
    def accepts(value: Any, trials: Any) -> Any:
        return (value >= 0.0) & (value <= trials) & (trials <= LARGEST)

    def objection(self, value: float, size: float) -> str:
        if not 0 <= size <= LARGEST:
            return f"cannot come from {size:g} trials"
        if value < 0:
            return "is negative, so it cannot be a number of successes"
        if size == 1:
            return "is more than 1. If it counts successes out of several, set `trials`"
        return f"is more than its {size:g} trials"

    @staticmethod
    @jitable
    def lift(value: float, trials: float, weight: float) -> Stats:
        failures = trials - value
        log_ways = 0.0
        if trials != 1.0 or value * failures != 0.0:
            log_ways = log_factorial(trials) - log_factorial(value) - log_factorial(failures)
        return (weight * trials, weight * value, weight * failures, weight * log_ways)

    @staticmethod
    @jitable
    def posterior(prior: Params, stats: Stats) -> Params:
        (alpha, beta), (_, successes, failures, _) = prior, stats
        return (alpha + successes, beta + failures)

    moments = staticmethod(beta_moments)

    @classmethod
    def prior_objection(cls, prior: Params) -> str | None:
        return None if min(prior) > 0 else "alpha and beta above 0"

    @classmethod
    def prior_of_mean(cls, mean: float, strength: float) -> Params:
        return (mean * strength, (1 - mean) * strength)

    # Averages

    @staticmethod
    @jitable
    def summary(stats: Stats) -> tuple[float, float, float]:
        trials, successes, _, _ = stats
        return (trials, successes / trials if trials > 0.0 else 0.0, 0.0)

    @staticmethod
    @jitable
    def unit_variance(average: Any) -> Any:
        return average * (1.0 - average)

    @staticmethod
    @jitable
    def deviance(total: float, size: float, average: float) -> float:
        of_failures = count_deviance(size - total, size * (1.0 - average))
        return count_deviance(total, size * average) + of_failures

    @staticmethod
    def confidence(stats: Floats, *, lower: bool) -> Floats:
        _, successes, failures, _ = stats
        return np.array([successes + (not lower), failures + lower])

    # Pools

    prior_around = staticmethod(_around)

    @staticmethod
    def vague_strength(average: float) -> float:
        return 2.0

    @staticmethod
    def likelihood(stats: Floats) -> Callable[[Params], float]:
        trials, successes, failures = map(log_rising, stats[:3])
        return lambda prior: successes(prior[0]) + failures(prior[1]) - trials(sum(prior))

    @staticmethod
    @jitable
    def blend(first: Params, second: Params, share: float, doubt: float) -> Params:
        parts = _angle(first), _angle(second)
        angle, variance = mix_moments(parts[0], parts[1], share, doubt)
        return (math.sin(angle) ** 2 / (4.0 * variance), math.cos(angle) ** 2 / (4.0 * variance))

    @staticmethod
    @jitable
    def pooled_prior(stated: Params, total: Stats, within: Stats, stats: Stats) -> Params:
        yes = stated[0] + total[MEAN] * total[MASS]
        no = stated[1] + (1.0 - total[MEAN]) * total[MASS]
        strength = max(credibility(total, within, (yes + no) / min(yes, no))[1], 1.0)
        return (strength * yes / (yes + no), strength * no / (yes + no))

    # Predicts

    @staticmethod
    @jitable
    def log_normaliser(params: Params) -> float:
        alpha, beta = params
        return log_gamma(alpha) + log_gamma(beta) - log_gamma(alpha + beta)

    @staticmethod
    @jitable
    def log_gain(params: Params, stats: Stats) -> float:
        (alpha, beta), (_, successes, failures, _) = params, stats
        both = log_rise(alpha + beta, successes + failures)
        return log_rise(alpha, successes) + log_rise(beta, failures) - both

    @staticmethod
    @jitable
    def likeliest(params: Params, size: float) -> float:
        alpha, beta = params
        if min(alpha, beta) <= 1.0:
            return size if alpha > beta else 0.0
        return min((size + 1.0) * (alpha - 1.0) // (alpha + beta - 2.0), size)

    def predictive(self, params: Any, size: Any) -> Any:
        from scipy import stats

        return stats.betabinom(np.ceil(size).astype(np.int64), params[0], params[1])

    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        return beta_binomial_quantile(np.ceil(sizes), params[0], params[1], q)

    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        rate, trials = generator.beta(params[0], params[1]), math.ceil(size)
        return float(generator.binomial(trials, rate) if trials < MOST_DRAWN else trials * rate)

    # Reverts

    @staticmethod
    def from_sums(sums: Sequence[int], unit: int) -> Stats:
        _, total, _, size = sums
        return (size / unit, total / unit, (size - total) / unit)

    @staticmethod
    def to_sums(stats: tuple[Fraction, ...]) -> tuple[Fraction, ...]:
        trials, successes, _, _ = stats
        return (trials, successes, successes, trials)
