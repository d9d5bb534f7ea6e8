"""Gamma(alpha, beta), for a rate above 0. Beta is a rate, not a scale."""

import math
import random
from typing import Any

import numpy as np

from stream_bayes.special.quantiles import gamma_quantile
from stream_bayes.special.shapes.base import TAIL, WIDEST_DRAW, fewer_events, solve_positive
from stream_bayes.special.shapes.smooth import (
    TERMS,
    Outline,
    Smooth,
    Spread,
    log_gamma_cumulants,
    log_ratio_outline,
)
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params


@jitable
def gamma_moments(params: Params) -> tuple[float, float]:
    if params[0] <= 0.0 or params[1] <= 0.0:
        return (math.nan, math.inf)
    mean = params[0] / params[1]
    return (mean, mean / params[1])


def proper_beta(params: Any) -> Any:
    """NaN where there has been no exposure yet."""
    return np.where(np.asarray(params[1]) > 0, params[1], np.nan)


class Gamma(Smooth):
    support = (0.0, math.inf)

    @staticmethod
    @jitable
    def link(value: float) -> float:
        return math.log(max(value, 1e-300))

    @staticmethod
    @jitable
    def unlink(level: float) -> float:
        return math.exp(min(level, 700.0))

    @staticmethod
    @jitable
    def slope(value: Any) -> Any:
        return value

    def quantile(self, params: Floats, q: float) -> Floats:
        quantiles: Floats = gamma_quantile(params[0], q) / proper_beta(params)
        return quantiles

    def past(self, params: Floats, line: float, *, above: bool) -> Floats:
        from scipy.special import gammainc, gammaincc

        alpha = np.where(params[0] > 0, params[0], np.nan)
        tail = gammaincc if above else gammainc
        return np.asarray(tail(alpha, proper_beta(params) * max(line, 0.0)), np.float64)

    @staticmethod
    @jitable
    def widened(params: Floats, factor: Floats) -> Floats:
        return np.array([fewer_events(params[0], factor), params[1] / (factor * factor)])

    def with_moments(self, mean: Floats, variance: Floats, freedom: Floats) -> Floats:
        return np.array([mean * mean / variance, mean / variance])

    def with_range(self, lower: float, upper: float) -> Params:
        from scipy.special import gammainc, gammaincinv

        def beta_for(alpha: float) -> float:
            return float(gammaincinv(alpha, 1 - TAIL)) / upper

        alpha = solve_positive(lambda alpha: float(gammainc(alpha, beta_for(alpha) * lower)) - TAIL)
        return (alpha, beta_for(alpha))

    def frozen(self, params: Any) -> Any:
        from scipy import stats

        return stats.gamma(params[0], scale=1 / proper_beta(params))

    def mode(self, params: Params) -> float:
        return max(params[0] - 1, 0.0) / params[1] if params[1] > 0 else 0.0

    def draw(self, params: Params, generator: random.Random) -> float:
        if params[1] <= 0.0:
            return WIDEST_DRAW * generator.random()
        # A shape of 0 would never draw a rate above 0, so Jeffreys' stands in for it.
        return generator.gammavariate(params[0] or 0.5, 1.0) / params[1]

    # Smooth, on the log

    @staticmethod
    @jitable
    def centre(params: Floats) -> float:
        return float(params[0] / params[1])

    @staticmethod
    @jitable
    def outline(params: Floats, origin: float, shift: float) -> Outline:
        mode = math.log(params[0]) - math.log(params[1]) + shift
        return log_ratio_outline(params[0], math.inf, mode)

    @staticmethod
    @jitable
    def log_density(outline: Floats, x: float) -> float:
        a, d, peak = outline[TERMS], x - outline[TERMS + 2], outline[TERMS + 3]
        return float(peak + a * (d - math.expm1(min(d, 600.0))))

    @staticmethod
    @jitable
    def offset(x: float, origin: float) -> float:
        return math.exp(min(x, 700.0)) - origin

    @staticmethod
    @jitable
    def spread(params: Floats) -> Spread:
        k1, k2, k3, k4 = log_gamma_cumulants(params[0])
        sd = math.sqrt(k2)
        return k1 - math.log(params[1]), sd, k3 / k2 / sd, k4 / k2 / k2, params[0]
