"""Events per unit of time, from the waits between them."""

import math
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from stream_bayes.families.base import LARGEST, Params, Stats
from stream_bayes.families.gamma import GammaFamily, proper_rate, rate_moments
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats


class GammaExponentialFamily(GammaFamily):
    name = "gamma_exponential"
    # Jeffreys' prior: the classical chi-squared interval, in any unit of time.
    defaults: ClassVar = {"alpha": 0.0, "beta": 0.0}

    @staticmethod
    @jitable
    def accepts(value: Any, size: Any) -> Any:
        return (value >= 0.0) & (value <= LARGEST)

    @staticmethod
    @jitable
    def lift(value: float, size: float, weight: float) -> Stats:
        return (weight, weight, weight * value, 0.0, weight * weight)

    @staticmethod
    @jitable
    def moments(params: Params) -> tuple[float, float, float]:
        mean, variance = rate_moments(params)
        wait = params[1] / params[0] if variance < math.inf else math.inf
        return (mean, variance, wait * wait)

    @staticmethod
    def from_sums(
        weight: int, total: int, squares: int, size: int, unit: int
    ) -> tuple[float, float, float]:
        return (weight / unit, weight / unit, total / unit)

    @staticmethod
    def to_sums(n: Fraction, events: Fraction, waited: Fraction) -> tuple[Fraction, ...]:
        return (n, waited, waited, n)

    def objection(self, value: float, size: float) -> str:
        return f"is not a duration from 0 to {LARGEST:g}"

    def predictive(self, params: Any, size: Any) -> Any:
        from scipy import stats

        return stats.lomax(params[0], scale=proper_rate(params))

    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        return generator.pareto(params[0]) * params[1]

    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        with np.errstate(divide="ignore", over="ignore"):
            waits = proper_rate(params) * np.expm1(-math.log1p(-q) / params[0])
        return np.where(params[0] > 0, waits, np.nan)

    @classmethod
    def _terms_of_mean(cls, mean: float, strength: float) -> dict[str, float]:
        return {"alpha": strength, "beta": strength / mean}
