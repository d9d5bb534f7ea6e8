"""Events per unit of exposure, from counts."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from stream_bayes.families.base import LARGEST
from stream_bayes.families.credibility import MASS, MEAN, credibility
from stream_bayes.families.gamma_rate import GammaRate
from stream_bayes.special.counts import MOST_DRAWN, negative_binomial_quantile
from stream_bayes.special.logs import (
    count_deviance,
    log_factorial,
)
from stream_bayes.special.shapes.gamma import gamma_moments, proper_beta
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params, Stats


@jitable
def _around(average: float, strength: float, noise: float, noise_rows: float) -> Params:
    return (strength * average, strength)


class GammaPoissonFamily(GammaRate):
    name = "gamma_poisson"
    # Jeffreys' prior, which is the same in any unit of exposure.
    defaults: ClassVar = {"alpha": 0.5, "beta": 0.0}
    statistics = ("n", "events", "exposure", "log_constant")
    size_name = size_statistic = "exposure"

    @staticmethod
    @jitable
    def accepts(value: Any, exposure: Any) -> Any:
        exposed = (exposure > 0.0) | ((exposure == 0.0) & (value == 0.0))
        return (value >= 0.0) & (value <= LARGEST) & exposed & (exposure <= LARGEST)

    def objection(self, value: float, size: float) -> str:
        if 0 <= value <= LARGEST:
            return f"cannot be counted in an exposure of {size:g}"
        return f"is not a count from 0 to {LARGEST:g}"

    @staticmethod
    @jitable
    def lift(value: float, exposure: float, weight: float) -> Stats:
        log_constant = -log_factorial(value)
        if exposure != 1.0 and value > 0.0:
            log_constant += value * math.log(exposure)
        return (weight, weight * value, weight * exposure, weight * log_constant)

    @staticmethod
    @jitable
    def moments(params: Params) -> tuple[float, float, float]:
        mean, variance = gamma_moments(params)
        return (mean, variance, mean if variance < math.inf else math.inf)

    @classmethod
    def prior_of_mean(cls, mean: float, strength: float) -> Params:
        return (mean * strength, strength)

    # Averages

    @staticmethod
    @jitable
    def summary(stats: Stats) -> tuple[float, float, float]:
        _, events, exposure, _ = stats
        return (exposure, events / exposure if exposure > 0.0 else 0.0, 0.0)

    @staticmethod
    @jitable
    def unit_variance(average: Any) -> Any:
        return average

    @staticmethod
    @jitable
    def deviance(total: float, size: float, average: float) -> float:
        return count_deviance(total, size * average)

    @staticmethod
    def confidence(stats: Floats, *, lower: bool) -> Floats:
        _, events, exposure, _ = stats
        return np.array([events + (not lower), exposure])

    # Pools

    prior_around = staticmethod(_around)

    @staticmethod
    def vague_strength(average: float) -> float:
        return 1.0 / average

    @staticmethod
    @jitable
    def pooled_prior(stated: Params, total: Stats, within: Stats, stats: Stats) -> Params:
        rate = (stated[0] + total[MEAN] * total[MASS]) / (stated[1] + total[MASS])
        strength = credibility(total, within, 1.0 / rate if rate > 0.0 else 0.0)[1]
        return _around(rate, strength, 0.0, 0.0)

    # Predicts

    @staticmethod
    @jitable
    def likeliest(params: Params, size: float) -> float:
        alpha, beta = params
        return max(size * (alpha - 1.0) // beta, 0.0) if beta > 0.0 else 0.0

    def predictive(self, params: Any, size: Any) -> Any:
        from scipy import stats

        beta = proper_beta(params)
        return stats.nbinom(params[0], beta / (beta + size))

    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        odds = np.where(params[0] > 0, sizes / proper_beta(params), np.nan)
        return negative_binomial_quantile(params[0], odds, q)

    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        expected = generator.gamma(params[0]) / params[1] * size
        return float(generator.poisson(expected) if expected < MOST_DRAWN else expected)

    # Reverts

    @staticmethod
    def from_sums(sums: Sequence[int], unit: int) -> Stats:
        weight, total, _, size = sums
        return (weight / unit, total / unit, size / unit)

    @staticmethod
    def to_sums(stats: tuple[Fraction, ...]) -> tuple[Fraction, ...]:
        n, events, exposure, _ = stats
        return (n, events, events, exposure)
