"""Beta(alpha, beta), for a share between 0 and 1."""

import math
import random
from typing import Any

import numpy as np

from stream_bayes.special.quantiles import beta_quantile
from stream_bayes.special.shapes.base import TAIL, Shape, fewer_events, solve_positive
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params


@jitable
def beta_moments(params: Params) -> tuple[float, float, float]:
    """The share's mean and variance, and the variance of one trial."""
    alpha, beta = params
    total = alpha + beta
    mean = alpha / total
    noise = mean * (beta / total)
    return (mean, noise / (total + 1.0), noise)


class Beta(Shape):
    support = (0.0, 1.0)

    @staticmethod
    @jitable
    def link(value: float) -> float:
        return math.log(max(value, 1e-130)) - math.log(max(1.0 - value, 1e-130))

    @staticmethod
    @jitable
    def unlink(level: float) -> float:
        odds = math.exp(max(min(level, 300.0), -300.0))
        return odds / (1.0 + odds)

    @staticmethod
    @jitable
    def slope(value: Any) -> Any:
        return value * (1.0 - value)

    def quantile(self, params: Floats, q: float) -> Floats:
        return beta_quantile(params[0], params[1], q)

    def past(self, params: Floats, line: float, *, above: bool) -> Floats:
        from scipy.special import betainc

        line = min(max(line, 0.0), 1.0)
        a, b = (params[1], params[0]) if above else (params[0], params[1])
        return np.asarray(betainc(a, b, 1 - line if above else line), np.float64)

    def widened(self, params: Floats, factor: Floats) -> Floats:
        return fewer_events(params, factor)

    def with_moments(self, mean: Floats, variance: Floats, freedom: Floats) -> Floats:
        return np.array([mean, 1 - mean]) * (mean * (1 - mean) / variance - 1)

    def with_range(self, lower: float, upper: float) -> Params:
        from scipy.special import betainc, btdtrib

        def beta_for(alpha: float) -> float:
            return float(btdtrib(alpha, 1 - TAIL, upper))

        alpha = solve_positive(lambda alpha: float(betainc(alpha, beta_for(alpha), lower)) - TAIL)
        return (alpha, beta_for(alpha))

    def frozen(self, params: Any) -> Any:
        from scipy import stats

        return stats.beta(params[0], params[1])

    def mode(self, params: Params) -> float:
        rise, fall = max(params[0] - 1, 0.0), max(params[1] - 1, 0.0)
        if rise + fall > 0:
            return rise / (rise + fall)
        return 0.5 if params[0] == params[1] else float(params[0] > params[1])

    def draw(self, params: Params, generator: random.Random) -> float:
        return generator.betavariate(params[0], params[1])
