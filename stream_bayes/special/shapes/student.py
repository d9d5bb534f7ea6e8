"""Student's t, for a mean, given as its Normal-Gamma (mu, kappa, alpha, beta)."""

import math
import random
from typing import Any

import numpy as np

from stream_bayes.special.logs import stirling_rest
from stream_bayes.special.quantiles import t_quantile
from stream_bayes.special.shapes.base import TAIL, WIDEST_DRAW
from stream_bayes.special.shapes.smooth import (
    CENTRE,
    LARGEST_COUNT,
    SCALE,
    TAIL_NATS,
    TERMS,
    Outline,
    Smooth,
    Spread,
)
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params

_SPARSE = 20.0  # rows for each value that is not 0

_FEWEST_DEGREES = 0.1  # with fewer, the tail runs past the largest float


def t_parts(params: Any, noise_share: float = 0.0) -> tuple[Any, Any, Any]:
    """Degrees of freedom, centre and scale: of the mean or, with a `noise_share` of 1, of the next
    value. An improper posterior has only a centre."""
    mu, kappa, alpha, beta = (np.asarray(param) for param in params)
    alpha = np.where((kappa > 0) & (alpha > 0) & (beta > 0), alpha, np.nan)
    with np.errstate(all="ignore"):
        return 2 * alpha, mu, np.sqrt(beta / alpha * (1 / kappa + noise_share))


class Student(Smooth):
    support = (-math.inf, math.inf)
    relative = False

    @staticmethod
    @jitable
    def link(value: float) -> float:
        return value

    unlink = link

    @staticmethod
    @jitable
    def slope(value: Any) -> Any:
        return 1.0

    def quantile(self, params: Floats, q: float) -> Floats:
        freedom, centre, scale = t_parts(params)
        quantiles: Floats = centre + scale * t_quantile(freedom, q)
        return quantiles

    def bounds(self, params: Floats, tail: float) -> tuple[Floats, Floats]:
        freedom, centre, reach = t_parts(params)
        reach *= t_quantile(freedom, 1 - tail)
        return centre - reach, centre + reach

    def past(self, params: Floats, line: float, *, above: bool) -> Floats:
        from scipy.special import stdtr

        freedom, centre, scale = t_parts(params)
        with np.errstate(all="ignore"):
            lead = (centre - line) / scale
        return np.asarray(stdtr(freedom, lead if above else -lead), np.float64)

    @staticmethod
    @jitable
    def widened(params: Floats, factor: Floats) -> Floats:
        return np.array([params[0], params[1], params[2], params[3] * factor * factor])

    def with_moments(self, mean: Floats, variance: Floats, freedom: Floats) -> Floats:
        alpha = np.minimum(freedom, 1e15) / 2
        return np.array([mean, np.ones_like(mean), alpha, variance * (alpha - 1)])

    def with_range(self, lower: float, upper: float) -> Params:
        # Two degrees of freedom, so that a few rows outweigh a poor guess at the noise.
        scale = (upper - lower) / 2 / float(t_quantile(np.array([2.0]), 1 - TAIL)[0])
        return ((lower + upper) / 2, 1.0, 1.0, scale**2)

    def frozen(self, params: Any) -> Any:
        from scipy import stats

        return stats.t(*t_parts(params))

    def mode(self, params: Params) -> float:
        return params[0]

    def draw(self, params: Params, generator: random.Random) -> float:
        mu, kappa, alpha, beta = params
        if kappa <= 0.0 or alpha <= 0.0 or beta <= 0.0:
            unknown = alpha <= 0.0 or generator.random() * _sureness(kappa, mu) < 1.0
            return generator.uniform(-WIDEST_DRAW, WIDEST_DRAW) if unknown else mu
        scale = math.sqrt(beta / alpha) / math.sqrt(kappa)
        # If a few values above 0 stand among zeros, this is about their number. They alone show
        # the noise, and a normal tail would let one small sale rule out an arm for good.
        events = mu / scale * abs(mu / scale) if scale else 0.0
        if 0.9 < events < kappa / _SPARSE:
            alpha = min(alpha, events / 4.0)
        precision = max(generator.gammavariate(alpha, 1.0) / alpha, 1e-300)
        return generator.gauss(mu, scale / math.sqrt(precision))

    # Smooth, on the distance from the origin

    @staticmethod
    @jitable
    def is_proper(params: Floats) -> bool:
        return bool(params[1] > 0.0 and 2.0 * params[2] >= _FEWEST_DEGREES and params[3] > 0.0)

    @staticmethod
    @jitable
    def has_mean(params: Floats) -> bool:
        return bool(params[2] > 0.5)

    @staticmethod
    @jitable
    def centre(params: Floats) -> float:
        return float(params[0])

    @staticmethod
    @jitable
    def outline(params: Floats, origin: float, shift: float) -> Outline:
        degrees, centre = min(2.0 * params[2], LARGEST_COUNT), params[0] - origin + shift
        scale = max(math.sqrt(params[3] / params[2] / params[1]), 1e-10 * abs(centre))
        peak = 0.5 * degrees * math.log1p(1.0 / degrees) - 0.5
        peak += stirling_rest(0.5 * degrees + 0.5) - stirling_rest(0.5 * degrees)
        peak -= math.log(scale * math.sqrt(2.0 * math.pi))
        decay = degrees - 1.0 if degrees >= 1.5 else degrees  # the mean's tail, where there is one
        reach = scale * math.sqrt(degrees * math.expm1(2.0 * TAIL_NATS / decay))
        return centre, scale, centre - reach, centre + reach, degrees, peak, 0.0, 0.0, 0.0

    @staticmethod
    @jitable
    def log_density(outline: Floats, x: float) -> float:
        degrees, peak = outline[TERMS], outline[TERMS + 1]
        z = (x - outline[CENTRE]) / outline[SCALE]
        return float(peak - 0.5 * (degrees + 1.0) * math.log1p(z * z / degrees))

    @staticmethod
    @jitable
    def offset(x: float, origin: float) -> float:
        return x

    @staticmethod
    @jitable
    def spread(params: Floats) -> Spread:
        degrees = max(2.0 * params[2], 6.0)
        sd = math.sqrt(params[3] / params[2] / params[1] * (degrees / (degrees - 2.0)))
        return params[0], sd, 0.0, 6.0 / (degrees - 4.0), params[2]


def _sureness(count: float, value: float) -> float:
    """After `count` equal values the noise has no scale, so one draw in the number returned is very
    wide. Zeros get such draws more often, since a rare event may not have happened yet."""
    return count if value else max(math.sqrt(count) / 2.0, count / 60.0)
