"""Evidence that one arm's parameter is above another's, valid however often one looks.

It is a Bayes factor against equality, from the data alone. Where the arms are equal it is close to
a martingale of mean 1, so by Ville's inequality it ever reaches x with probability about 1/x at
most. The lifts that it has not ruled out form an interval that may be looked at just as often.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

from stream_bayes.analysis.comparison.lift import ratio_bounds
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Stats

# The effects that it is tuned to: in log odds, in log rate, or in standard deviations of the noise.
_EFFECTS = (0.01, 0.04, 0.16, 0.64, 2.56)
_FEWEST_VALUES = 10.0  # before an arm's noise is trusted


@jitable
def _gap_variance(a: Stats, b: Stats) -> tuple[float, float]:
    """Of the gap between two summaries, whose noise they must estimate, and its freedom."""
    (n_a, _, squares_a), (n_b, _, squares_b) = a, b
    # Welch's variance fails for a small arm with skewed values, the pooled one for unequal noise.
    separate = squares_a / (n_a * (n_a - 1.0)) + squares_b / (n_b * (n_b - 1.0))
    pooled = (squares_a + squares_b) / (n_a + n_b - 2.0) * (1.0 / n_a + 1.0 / n_b)
    return max(separate, pooled), min(n_a, n_b) - 1.0


@jitable
def _bayes_factor(squared_z: float, information: float) -> tuple[float, float]:
    """With its slope in `squared_z`."""
    factor = slope = 0.0
    for effect in _EFFECTS:
        gain = information * effect * effect
        rate = 0.5 * gain / (1.0 + gain)
        part = math.exp(min(rate * squared_z, 600.0)) / math.sqrt(1.0 + gain) / len(_EFFECTS)
        factor, slope = factor + part, slope + rate * part
    return factor, slope


@jitable
def _enough_squared_z(needed: float, information: float) -> float:
    """The one that gives this Bayes factor. Newton's method, from where one effect alone does."""
    squared_z = math.inf
    for effect in _EFFECTS:
        gain = information * effect * effect
        alone = 2.0 * math.log(needed * len(_EFFECTS)) + math.log1p(gain)
        squared_z = min(squared_z, alone * (1.0 + 1.0 / gain))
    for _ in range(4):
        factor, slope = _bayes_factor(squared_z, information)
        squared_z -= math.log(factor / needed) * factor / slope
    return squared_z


def _informer(family: Any) -> Callable[[Stats, Stats, float], tuple[float, float]]:
    unit_variance, slope, known_noise = family.unit_variance, family.shape.slope, family.known_noise

    @jitable
    def inform(a: Stats, b: Stats, inflation: float) -> tuple[float, float]:
        """Two summaries' common average, and their information about an effect: 0 if too little."""
        (size_a, average_a, squares_a), (size_b, average_b, squares_b) = a, b
        if min(size_a, size_b) <= 0.0:
            return 0.0, 0.0
        share = size_b / (size_a + size_b)
        pooled, information = average_a + share * (average_b - average_a), size_a * share
        if not known_noise:
            information *= min(size_a, size_b) >= _FEWEST_VALUES and squares_a + squares_b > 0.0
        elif unit_variance(pooled) > 0.0:
            information *= slope(pooled) / unit_variance(pooled) * slope(pooled)
        else:
            information = 0.0
        return pooled, information / inflation if information > 1e-9 * inflation else 0.0

    return inform


@functools.cache
def weigher(family: Any) -> Callable[[Stats, Stats, float], tuple[float, float]]:
    inform, deviance = _informer(family), family.deviance
    parameter_of, known_noise = family.parameter_of, family.known_noise

    @jitable
    def weigh(a: Stats, b: Stats, inflation: float) -> tuple[float, float]:
        """From two arms' summaries: how far the first's data lie above the second's, and the
        Bayes factor if they vary so many times more than the family says."""
        (size_a, average_a, _), (size_b, average_b, _) = a, b
        pooled, information = inform(a, b, inflation)
        gap = parameter_of(average_a) - parameter_of(average_b)
        if not information:
            return gap, 0.0
        if known_noise:
            squared_z = deviance(size_a * average_a, size_a, pooled) / inflation
            squared_z += deviance(size_b * average_b, size_b, pooled) / inflation
        else:
            variance, degrees = _gap_variance(a, b)
            squared_z = (degrees - 0.5) * math.log1p(gap * gap / variance / inflation / degrees)
        return gap, _bayes_factor(squared_z, information)[0]

    return weigh


def _reacher(family: Any) -> Callable[[Stats, float], tuple[float, float, float]]:
    deviance, unit_variance = family.deviance, family.unit_variance
    parameter_of, shape = family.parameter_of, family.shape
    link, unlink, slope, (low, high) = shape.link, shape.unlink, shape.slope, shape.support

    @jitable
    def limit(size: float, average: float, allowed: float, side: float) -> float:
        """The average at which the deviance is `allowed`, by Newton's method on the link."""
        if average == (high if side > 0.0 else low):
            return average
        start = average if low < average < high else average + side * min(0.5, 0.5 / size)
        x = link(start)
        step = side * math.sqrt(allowed * unit_variance(start) / size) / slope(start)
        for _ in range(40):
            x += min(max(step, -2.0), 2.0)
            at = unlink(x)
            if not low < at < high or at == average:
                break
            miss = deviance(size * average, size, at) - allowed
            if abs(miss) < 1e-5 * allowed:
                break
            step = miss * unit_variance(at) / slope(at) / (2.0 * size * (average - at))
        return float(at)

    @jitable
    def reach(summary: Stats, allowed: float) -> tuple[float, float, float]:
        """The parameter that fits an arm best, and how far below and above it others fit."""
        size, average, _ = summary
        best, lower, upper = parameter_of(average), math.inf, -math.inf
        for side in (-1.0, 1.0):
            end = parameter_of(limit(size, average, allowed, side))
            lower, upper = min(lower, end), max(upper, end)
        return best, best - lower, upper - best

    return reach


@functools.cache
def anytime_bounder(family: Any) -> Callable[[Stats, Stats, float, float], tuple[float, float]]:
    inform, reach, known_noise = _informer(family), _reacher(family), family.known_noise

    @jitable
    def anytime_bounds(a: Stats, b: Stats, inflation: float, needed: float) -> tuple[float, float]:
        """The lifts of `a` over `b` against which the Bayes factor is less than `needed`."""
        information = inform(a, b, inflation)[1]
        if not information:
            return -1.0 if known_noise else -math.inf, math.inf
        squared_z = _enough_squared_z(needed, information)
        if known_noise:
            allowed = squared_z * inflation
            lower, upper = ratio_bounds(reach(a, allowed), reach(b, allowed))
            return max(lower, 0.0) - 1.0, upper - 1.0
        variance, degrees = _gap_variance(a, b)
        squared_t = degrees * math.expm1(min(squared_z / (degrees - 0.5), 600.0))
        gap, half = a[1] - b[1], math.sqrt(variance * inflation) * math.sqrt(squared_t)
        return gap - half, gap + half

    return anytime_bounds
