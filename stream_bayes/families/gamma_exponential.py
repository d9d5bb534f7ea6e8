"""Events per unit of time, from the waits between them."""

import math
from typing import Any, ClassVar

from stream_bayes.compiled import jitable
from stream_bayes.families.base import LARGEST, Params, Stats
from stream_bayes.families.gamma import GammaFamily, proper_rate, rate_moments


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

    def objection(self, value: float, size: float) -> str:
        return f"is not a duration from 0 to {LARGEST:g}"

    def predictive(self, params: Any, size: Any) -> Any:
        from scipy import stats

        return stats.lomax(params[0], scale=proper_rate(params))

    @classmethod
    def _terms_of_mean(cls, mean: float, strength: float) -> dict[str, float]:
        return {"alpha": strength, "beta": strength / mean}
