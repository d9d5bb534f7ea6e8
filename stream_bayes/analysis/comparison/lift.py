"""An arm's lift over the control: relative for rates, and the difference for means.

Its quantiles are found for the shift, which is the log of the ratio or the difference. With enough
data the Cornish-Fisher expansion gives them. Otherwise it starts a search on the exact integral.
The lift of the other kind, absolute for rates and relative for means, is worked out from moments.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from stream_bayes.analysis.comparison.integrals import CHANCE, WORK_WIDTH, integrator
from stream_bayes.families.algebra import loader
from stream_bayes.special.shapes.base import TAIL
from stream_bayes.special.shapes.smooth import Smooth
from stream_bayes.support.compiled import hypot, jitable
from stream_bayes.support.types import Floats, Stats

_Z = 1.959963984540054
_ENOUGH = 20.0  # events, or halves of a degree of freedom, for the expansion
_FARTHEST = 600.0  # of a log ratio
_TOLERANCE = 2e-3  # in the log odds of a tail: about 0.001 standard deviations


@jitable
def _skewed(z: float, skew: float, kurtosis: float) -> float:
    bend = kurtosis * (z * z - 3.0) / 24.0 - skew * skew * (2.0 * z * z - 5.0) / 36.0
    return z + (skew * (z * z - 1.0) / 6.0 + z * bend)


@jitable
def ratio_bounds(top: Stats, bottom: Stats) -> tuple[float, float]:
    """From two estimates, each with how far its interval reaches below and above it. This is
    Fieller's interval, in Donner and Zou's form for reaches that differ. `bottom` is 0 or more."""
    (a, a_below, a_above), (b, b_below, b_above) = top, bottom
    lower, upper = -math.inf, math.inf
    if b > b_below:
        upper = _fieller(a / b, a_above / b, b_below / b, 1.0)
    if b > b_above:
        lower = _fieller(a / b, a_below / b, b_above / b, -1.0)
    elif a > a_below:
        lower = 1.0 / _fieller(b / a, b_above / a, a_below / a, 1.0)
    return lower, upper


@jitable
def _fieller(ratio: float, top_reach: float, bottom_reach: float, side: float) -> float:
    sure = 1.0 - bottom_reach * bottom_reach
    return (ratio + side * hypot(ratio * bottom_reach, top_reach * math.sqrt(sure))) / sure


def _searcher(shape: type[Smooth]) -> Callable[..., float]:
    integrate, centre = integrator(shape), shape.centre
    farthest = _FARTHEST if shape.relative else math.inf

    @jitable
    def search(trio: Floats, q: float, mean: float, sd: float, z: float) -> float:
        """The secant method within a bracket, on scales that make the tail nearly a line."""
        work = np.empty((3, WORK_WIDTH))
        x, low, high = math.asinh(z), -math.inf, math.inf
        last_x = last_miss = math.nan
        for _ in range(60):
            shift = min(max(mean + sd * math.sinh(x), -farthest), farthest)
            # Only a raise can be integrated: the control's, or else the arm's.
            pair = trio[1:] if shift > 0.0 else trio[:2]
            integrate(-1.0, pair, centre(pair[1]), abs(shift), 0.8, work)
            below = work[1, CHANCE] if shift > 0.0 else 1.0 - work[1, CHANCE]
            below = min(max(below, 1e-9), 1.0 - 1e-9)
            miss = math.log(below / (1.0 - below) * (1.0 - q) / q)
            low, high = (low, x) if miss > 0.0 else (x, high)
            slope = (miss - last_miss) / (x - last_x) if x != last_x else math.nan
            last_x, last_miss = x, miss
            x -= min(max(miss / (slope if slope > 0.0 else 4.0), -2.0), 2.0)
            if abs(miss) < _TOLERANCE:
                break
            if not low < x < high:
                x = 0.5 * (low + high)
        return mean + sd * math.sinh(x)

    return search


@functools.cache
def lift_bounder(shape: type[Smooth]) -> Callable[[Floats, Floats, Floats], None]:
    search, spread, relative = _searcher(shape), shape.spread, shape.relative

    @jitable
    def lift_bounds(arm: Floats, control: Floats, out: Floats) -> None:
        """Fill `out` with the lift's 95% bounds, given the two posteriors' parameters."""
        a_mean, a_sd, a_skew, a_kurtosis, a_count = spread(arm)
        b_mean, b_sd, b_skew, b_kurtosis, b_count = spread(control)
        mean, sd = a_mean - b_mean, hypot(a_sd, b_sd)
        skew = a_skew * (a_sd / sd) ** 3.0 - b_skew * (b_sd / sd) ** 3.0
        kurtosis = a_kurtosis * (a_sd / sd) ** 4.0 + b_kurtosis * (b_sd / sd) ** 4.0
        for side in range(2):
            z = _skewed(_Z if side else -_Z, skew, kurtosis)
            shift = mean + sd * z
            if min(a_count, b_count) < _ENOUGH:
                trio = np.empty((3, len(arm)))
                for place in range(len(arm)):
                    trio[0, place] = trio[2, place] = arm[place]
                    trio[1, place] = control[place]
                shift = search(trio, 1.0 - TAIL if side else TAIL, mean, sd, min(max(z, -4.0), 4.0))
            out[side] = math.expm1(min(shift, _FARTHEST)) if relative else shift

    return lift_bounds


@functools.cache
def other_bounder(family: Any) -> Callable[[Floats, float], tuple[float, float]]:
    """Takes an arm's and the control's parameters, and the width of the interval of `lift`."""
    load, moments, spread = loader(len(family.defaults)), family.moments, family.shape.spread
    high = family.shape.support[1]

    @jitable
    def outline(pair: Floats, place: int) -> tuple[float, float, float]:
        """The mean, deviation and skewness. A Gamma's are those of a Beta with no upper end."""
        mean, variance, _ = moments(load(pair, place))
        sd, share = math.sqrt(variance), mean / high
        return mean, sd, 2.0 * sd * (1.0 - 2.0 * share) / (mean * (1.0 - share) + variance / high)

    @jitable
    def difference_bounds(pair: Floats, width: float) -> tuple[float, float]:
        (a, a_sd, a_skew), (b, b_sd, b_skew) = outline(pair, 0), outline(pair, 1)
        sd = max(hypot(a_sd, b_sd), 1e-300)
        a_share, b_share = a_sd / sd, b_sd / sd
        skew = a_skew * a_share**3.0 - b_skew * b_share**3.0
        kurtosis = 1.5 * (a_skew**2 * a_share**4.0 + b_skew**2 * b_share**4.0)  # exact for a Gamma
        lower, upper = _skewed(-_Z, skew, kurtosis), _skewed(_Z, skew, kurtosis)
        return max(a - b + sd * lower, -high), min(a - b + sd * upper, high)

    @jitable
    def relative_bounds(pair: Floats, width: float) -> tuple[float, float]:
        """Each mean reaches as many deviations as the difference does, so both agree about 0."""
        a, b = spread(pair[0]), spread(pair[1])
        z = 0.5 * width / hypot(a[1], b[1])
        if not b[0] > z * b[1]:
            return -math.inf, math.inf
        lower, upper = ratio_bounds((a[0], z * a[1], z * a[1]), (b[0], z * b[1], z * b[1]))
        return lower - 1.0, upper - 1.0

    return difference_bounds if family.shape.relative else relative_bounds
