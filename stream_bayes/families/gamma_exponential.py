"""Events per unit of time, from the waits between them."""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from stream_bayes.families.base import LARGEST
from stream_bayes.families.credibility import MEAN, credibility
from stream_bayes.families.gamma_rate import GammaRate
from stream_bayes.special.logs import count_deviance
from stream_bayes.special.shapes.gamma import gamma_moments, proper_beta
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params, Stats


@jitable
def _around(average: float, strength: float, noise: float, noise_rows: float) -> Params:
    return (strength, strength * average)


class GammaExponentialFamily(GammaRate):
    name = "gamma_exponential"
    # Jeffreys' prior: the classical chi-squared interval, in any unit of time.
    defaults: ClassVar = {"alpha": 0.0, "beta": 0.0}
    statistics = ("n", "events", "waited", "log_constant")

    @staticmethod
    @jitable
    def accepts(value: Any, size: Any) -> Any:
        return (value >= 0.0) & (value <= LARGEST)

    def objection(self, value: float, size: float) -> str:
        return f"is not a duration from 0 to {LARGEST:g}"

    @staticmethod
    @jitable
    def lift(value: float, size: float, weight: float) -> Stats:
        return (weight, weight, weight * value, 0.0)

    @staticmethod
    @jitable
    def moments(params: Params) -> tuple[float, float, float]:
        mean, variance = gamma_moments(params)
        wait = params[1] / params[0] if variance < math.inf else math.inf
        return (mean, variance, wait * wait)

    @classmethod
    def prior_of_mean(cls, mean: float, strength: float) -> Params:
        return (strength, strength / mean)

    # Averages

    @staticmethod
    @jitable
    def summary(stats: Stats) -> tuple[float, float, float]:
        _, events, waited, _ = stats
        return (events, waited / events if events > 0.0 else 0.0, 0.0)

    @staticmethod
    @jitable
    def unit_variance(average: Any) -> Any:
        return average * average

    @staticmethod
    @jitable
    def deviance(total: float, size: float, average: float) -> float:
        return count_deviance(size, total / average) if average > 0.0 else math.inf

    @staticmethod
    @jitable
    def parameter_of(average: Any) -> Any:
        return 1.0 / np.maximum(average, 1e-300)

    @staticmethod
    def confidence(stats: Floats, *, lower: bool) -> Floats:
        _, events, waited, _ = stats
        return np.array([events, waited])

    # Pools

    continuous = True
    prior_around = staticmethod(_around)

    @staticmethod
    @jitable
    def pooled_prior(stated: Params, total: Stats, within: Stats, stats: Stats) -> Params:
        return _around(total[MEAN], credibility(total, within, 0.0)[1] + 1.0, 0.0, 0.0)

    # Predicts

    @staticmethod
    @jitable
    def likeliest(params: Params, size: float) -> float:
        return 0.0

    def predictive(self, params: Any, size: Any) -> Any:
        from scipy import stats

        return stats.lomax(params[0], scale=proper_beta(params))

    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        with np.errstate(divide="ignore", over="ignore"):
            waits = proper_beta(params) * np.expm1(-math.log1p(-q) / params[0])
        return np.where(params[0] > 0, waits, np.nan)

    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        return generator.pareto(params[0]) * params[1]

    # Reverts

    @staticmethod
    def from_sums(sums: Sequence[int], unit: int) -> Stats:
        weight, total, _, _ = sums
        return (weight / unit, weight / unit, total / unit)

    @staticmethod
    def to_sums(stats: tuple[Fraction, ...]) -> tuple[Fraction, ...]:
        n, _, waited, _ = stats
        return (n, waited, waited, n)
