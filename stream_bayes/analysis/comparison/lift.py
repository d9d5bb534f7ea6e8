"""An arm's lift over the control: relative for rates, and the difference for means.

Its quantiles are found for the shift, which is the log of the ratio or the difference. With enough
data the Cornish-Fisher expansion gives them. Otherwise it starts a search on the exact integral.
"""

import math

from stream_bayes.analysis.comparison.integrals import CHANCE, centre_of, integrate
from stream_bayes.analysis.shapes import BETA, GAMMA, STUDENT
from stream_bayes.special.shapes.base import TAIL
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

_Z = 1.959963984540054
_ENOUGH = 20.0  # events, or halves of a degree of freedom, for the expansion
_FARTHEST = 600.0  # of a log ratio
_TOLERANCE = 2e-3  # in the log odds of a tail: about 0.001 standard deviations


@jitable
def _log_gamma_cumulants(a: float) -> tuple[float, float, float, float]:
    r, s = 1.0 / a, 1.0 / (a + 0.5)
    mean = s * s / 24.0 - math.log(s) - r
    return (mean, s + r * r, -s * s - 2.0 * r * r * r, 2.0 * s * s * s + 6.0 * r * r * r * r)


@jitable
def _cumulants(shape: int, params: Floats, unit: float) -> tuple[float, float, float, float]:
    """Of the log of a rate, or of a mean in this unit; rough where there is little data."""
    if shape == STUDENT:
        degrees = max(2.0 * params[2], 6.0)
        variance = params[3] / params[2] / params[1] / unit / unit * degrees / (degrees - 2.0)
        return (0.0, variance, 0.0, 6.0 * variance * variance / (degrees - 4.0))
    k1, k2, k3, k4 = _log_gamma_cumulants(params[0])
    if shape == GAMMA:
        return (k1 - math.log(params[1]), k2, k3, k4)
    t1, t2, t3, t4 = _log_gamma_cumulants(params[0] + params[1])
    return (k1 - t1, max(k2 - t2, 1e-100), k3 - t3, k4 - t4)


@jitable
def _below(shape: int, pair: Floats, shift: float, work: Floats) -> float:
    """The probability that the shift from `pair[1]` to `pair[0]` is below this one."""
    swapped = shape == BETA and shift > 0.0
    trial = pair[2:]
    for place in range(4):
        trial[0, place], trial[1, place] = pair[int(swapped), place], pair[1 - swapped, place]
    if shape == STUDENT:
        trial[0, 0], trial[1, 0] = -shift, 0.0
    elif shape == GAMMA:
        trial[0, 1], trial[1, 1] = math.exp(shift + math.log(pair[0, 1] / pair[1, 1])), 1.0
    integrate(shape, -1.0, trial, -abs(shift) if shape == BETA else 0.0, 0.8, work)
    return float(work[1, CHANCE] if swapped else 1.0 - work[1, CHANCE])


@jitable
def _search(
    shape: int, pair: Floats, q: float, mean: float, sd: float, z: float, work: Floats
) -> float:
    """The secant method within a bracket, on scales that make the tail nearly a line."""
    x, low, high = math.asinh(z), -math.inf, math.inf
    last_x = last_miss = math.nan
    for _ in range(60):
        shift = mean + sd * math.sinh(x)
        if shape != STUDENT and abs(shift) > _FARTHEST:
            shift = math.copysign(_FARTHEST, shift)
        below = min(max(_below(shape, pair, shift, work), 1e-9), 1.0 - 1e-9)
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


@jitable
def estimate_lift(shape: int, pair: Floats, work: Floats, out: Floats) -> None:
    """Fill `out` with the lift of `pair[0]` over `pair[1]` and its 95% bounds. The pair has two
    spare rows."""
    unit, least = 1.0, math.inf
    for k in range(2):
        if shape == STUDENT:
            unit, least = math.sqrt(pair[k, 3] / pair[k, 2] / pair[k, 1]), min(least, pair[k, 2])
        else:
            least = min(least, pair[k, 0], pair[k, 1] if shape == BETA else math.inf)
    a1, a2, a3, a4 = _cumulants(shape, pair[0], unit)
    b1, b2, b3, b4 = _cumulants(shape, pair[1], unit)
    mean, sd = a1 - b1, math.sqrt(a2 + b2)
    skew, kurtosis = (a3 - b3) / (a2 + b2) / sd, (a4 + b4) / (a2 + b2) / (a2 + b2)
    arm, control = centre_of(shape, pair[0]), centre_of(shape, pair[1])
    out[0] = arm - control if shape == STUDENT else arm / control - 1.0
    for side in range(2):
        z = _Z if side else -_Z
        bend = kurtosis * (z * z - 3.0) / 24.0 - skew * skew * (2.0 * z * z - 5.0) / 36.0
        z += skew * (z * z - 1.0) / 6.0 + z * bend
        if least >= _ENOUGH:
            shift = mean + sd * unit * z
        else:
            start = min(max(z, -4.0), 4.0)
            shift = _search(shape, pair, 1.0 - TAIL if side else TAIL, mean, sd * unit, start, work)
        out[1 + side] = out[0] + shift if shape == STUDENT else math.expm1(min(shift, _FARTHEST))
