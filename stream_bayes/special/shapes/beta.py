"""Beta(alpha, beta), for a share between 0 and 1."""

import math
import random
from typing import Any

import numpy as np

from stream_bayes.special.quantiles import beta_quantile
from stream_bayes.special.shapes.base import TAIL, fewer_events, solve_positive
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
def beta_moments(params: Params) -> tuple[float, float, float]:
    """The share's mean and variance, and the variance of one trial."""
    alpha, beta = params
    total = alpha + beta
    mean = alpha / total
    noise = mean * (beta / total)
    return (mean, noise / (total + 1.0), noise)


@jitable
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


class Beta(Smooth):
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

    @staticmethod
    @jitable
    def widened(params: Floats, factor: Floats) -> Floats:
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

    # Smooth, on the log odds

    @staticmethod
    @jitable
    def centre(params: Floats) -> float:
        return float(params[0] / (params[0] + params[1]))

    @staticmethod
    @jitable
    def outline(params: Floats, origin: float, shift: float) -> Outline:
        mode = math.log(params[0]) - math.log(params[1])
        centre, scale, low, high, a, b, _, peak, _ = log_ratio_outline(params[0], params[1], mode)
        if shift > 0.0:  # a raised share may pass 1, where the scale ends
            log_share = shift - _softplus(-centre)
            width = scale * math.exp(-_softplus(centre))
            room = max(abs(math.expm1(min(log_share, 600.0))), width)
            centre, scale = log_share - math.log(room), min(1.0, width / min(room, 1.0))
            low, high = low + shift, math.inf
        return centre, scale, low, high, a, b, mode, peak, shift

    @staticmethod
    @jitable
    def log_density(outline: Floats, x: float) -> float:
        a, b, mode = outline[TERMS], outline[TERMS + 1], outline[TERMS + 2]
        peak, shift = outline[TERMS + 3], outline[TERMS + 4]
        if shift > 0.0:  # go back to the log odds of the share itself
            log_gap = math.log(-math.expm1(-shift))
            log_rest = log_gap + _softplus(-x - log_gap)
            x, peak = -shift - log_rest, peak - x - log_rest
        d = x - mode
        if a > b:
            a, b, d = b, a, -d
        growth = math.log1p(a / (a + b) * math.expm1(min(d, 600.0))) + max(d - 600.0, 0.0)
        return float(peak + a * d - (a + b) * growth)

    @staticmethod
    @jitable
    def offset(x: float, origin: float) -> float:
        return math.exp(-_softplus(-x)) - origin

    @staticmethod
    @jitable
    def spread(params: Floats) -> Spread:
        k1, k2, k3, k4 = log_gamma_cumulants(params[0])
        t1, t2, t3, t4 = log_gamma_cumulants(params[0] + params[1])
        variance = max(k2 - t2, 1e-100)
        skew, kurtosis = (k3 - t3) / variance**1.5, (k4 - t4) / variance / variance
        return k1 - t1, math.sqrt(variance), skew, kurtosis, min(params[0], params[1])
