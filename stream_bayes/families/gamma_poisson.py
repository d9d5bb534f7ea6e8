"""Events per unit of exposure, from counts."""

import math
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from stream_bayes.families.base import LARGEST, Params, Stats
from stream_bayes.families.count_quantiles import negative_binomial_quantile
from stream_bayes.families.counts import log_factorial
from stream_bayes.families.gamma import GammaFamily, proper_rate, rate_moments
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats


class GammaPoissonFamily(GammaFamily):
    name = "gamma_poisson"
    # Jeffreys' prior, which is the same in any unit of exposure.
    defaults: ClassVar = {"alpha": 0.5, "beta": 0.0}
    size_name = "exposure"
    size_slot = 2

    @staticmethod
    @jitable
    def accepts(value: Any, exposure: Any) -> Any:
        exposed = (exposure > 0.0) | ((exposure == 0.0) & (value == 0.0))
        return (value >= 0.0) & (value <= LARGEST) & exposed & (exposure <= LARGEST)

    @staticmethod
    @jitable
    def lift(value: float, exposure: float, weight: float) -> Stats:
        log_constant = -log_factorial(value)
        if exposure != 1.0 and value > 0.0:
            log_constant += value * math.log(exposure)
        exposed = weight * exposure
        return (weight, weight * value, exposed, weight * log_constant, weight * exposed)

    @staticmethod
    @jitable
    def moments(params: Params) -> tuple[float, float, float]:
        mean, variance = rate_moments(params)
        return (mean, variance, mean if variance < math.inf else math.inf)

    @staticmethod
    def from_sums(
        weight: int, total: int, squares: int, size: int, unit: int
    ) -> tuple[float, float, float]:
        return (weight / unit, total / unit, size / unit)

    @staticmethod
    def to_sums(n: Fraction, events: Fraction, exposure: Fraction) -> tuple[Fraction, ...]:
        return (n, events, events, exposure)

    def objection(self, value: float, size: float) -> str:
        if 0 <= value <= LARGEST:
            return f"cannot be counted in an exposure of {size:g}"
        return f"is not a count from 0 to {LARGEST:g}"

    def predictive(self, params: Any, size: Any) -> Any:
        from scipy import stats

        rate = proper_rate(params)
        return stats.nbinom(params[0], rate / (rate + size))

    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        return float(generator.poisson(generator.gamma(params[0]) / params[1] * size))

    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        odds = np.where(params[0] > 0, sizes / proper_rate(params), np.nan)
        return negative_binomial_quantile(params[0], odds, q)

    @classmethod
    def _terms_of_mean(cls, mean: float, strength: float) -> dict[str, float]:
        return {"alpha": mean * strength, "beta": strength}
