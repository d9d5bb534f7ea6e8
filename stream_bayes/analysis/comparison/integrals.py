"""The probability that each of several posteriors is the best, by deterministic quadrature.

A Beta is integrated on the logit scale and a Gamma on the log scale, where both are smooth
whatever their counts. Each density is written relative to its mode, so that nothing cancels in the
billions. The integral marches from the best value that any arm can take towards the worst, in
Gauss-Legendre panels that are narrow near an arm's centre and widen with the distance from it.
"""

import math

import numpy as np
from numpy.polynomial import legendre

from stream_bayes.analysis.shapes import BETA, GAMMA, STUDENT
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

_NODES = 8
_PLACES, _WEIGHTS = legendre.leggauss(_NODES)
# Takes a density's values at the nodes to its integrals from the panel's start to each node.
_PARTIAL = np.ascontiguousarray(
    legendre.legval(
        _PLACES, legendre.legint(np.linalg.inv(legendre.legvander(_PLACES, _NODES - 1)), lbnd=-1)
    ).T
)
_TAIL_NATS = 21.0  # less than exp(-21) of an arm lies beyond its ends
_LARGEST_COUNT = 1e18  # a narrower posterior would fall between two floats
_FEWEST_DEGREES = 0.1  # with fewer, a t distribution's tail runs past the largest float

# A row of the work array describes one arm, and then holds a value for each node.
_A, _B, _MODE, _PEAK, _CENTRE, _SCALE, _LOW, _HIGH, _PASSED, CHANCE, _RATIOS = range(11)
WORK_WIDTH = _RATIOS + _NODES


@jitable
def is_proper(shape: int, params: Floats) -> bool:
    if shape == STUDENT:
        return bool(params[1] > 0.0 and 2.0 * params[2] >= _FEWEST_DEGREES and params[3] > 0.0)
    return bool(params[0] > 0.0 and params[1] > 0.0)


@jitable
def centre_of(shape: int, params: Floats) -> float:
    """The posterior mean, or for Student's t the centre whether or not it has a mean."""
    if shape == STUDENT:
        return float(params[0])
    return float(params[0] / (params[0] + params[1] if shape == BETA else params[1]))


@jitable
def _stirling_rest(x: float) -> float:
    if x > 100.0:
        return (1.0 - 1.0 / (30.0 * x * x)) / (12.0 * x)
    return math.lgamma(x) - (x - 0.5) * math.log(x) + x - 0.5 * math.log(2.0 * math.pi)


@jitable
def _log_gamma_reach(a: float) -> tuple[float, float]:
    """How far the log of a Gamma variate reaches below and above its mode, by Chernoff's bound."""
    reach = math.sqrt(2.0 * _TAIL_NATS / a) + _TAIL_NATS / a
    return reach, math.log1p(reach)


@jitable
def _describe(shape: int, params: Floats, origin: float, arm: Floats) -> None:
    if shape == STUDENT:
        a = b = min(2.0 * params[2], _LARGEST_COUNT)
        mode = centre = params[0] - origin
        scale = max(math.sqrt(params[3] / params[2] / params[1]), 1e-10 * abs(mode))
        peak = 0.5 * a * math.log1p(1.0 / a) - 0.5 - math.log(scale * math.sqrt(2.0 * math.pi))
        peak += _stirling_rest(0.5 * a + 0.5) - _stirling_rest(0.5 * a)
        decay = a - 1.0 if a >= 1.5 else a  # the tail of the mean, where there is one
        below = above = scale * math.sqrt(a * math.expm1(2.0 * _TAIL_NATS / decay))
    else:
        mode = math.log(params[0]) - math.log(params[1])
        least = min(params[0], params[1]) if shape == BETA else params[0]
        shrink = min(1.0, _LARGEST_COUNT / least)
        a, b = params[0] * shrink, params[1] * shrink if shape == BETA else math.inf
        centre = mode + math.log1p(1.0 / a) - math.log1p(1.0 / b)
        scale = math.sqrt(1.0 / (a + 1.0) + 1.0 / (b + 1.0))
        peak = -0.5 * math.log(2.0 * math.pi * (1.0 / a + 1.0 / b))
        peak += _stirling_rest(a + b) - _stirling_rest(a) - _stirling_rest(b)
        (a_below, a_above), (b_below, b_above) = _log_gamma_reach(a), _log_gamma_reach(b)
        below, above = a_below + b_above, a_above + b_below
    arm[_A], arm[_B], arm[_MODE], arm[_PEAK] = a, b, mode, peak
    arm[_CENTRE], arm[_SCALE], arm[_LOW], arm[_HIGH] = centre, scale, mode - below, mode + above
    arm[_PASSED] = arm[CHANCE] = 0.0


@jitable
def _softplus(x: float) -> float:
    return max(x, 0.0) + math.log1p(math.exp(-abs(x)))


@jitable
def _log_density(shape: int, arm: Floats, x: float) -> float:
    a, b, d = arm[_A], arm[_B], x - arm[_MODE]
    if shape == STUDENT:
        z = d / arm[_SCALE]
        return float(arm[_PEAK] - 0.5 * (a + 1.0) * math.log1p(z * z / a))
    if shape == GAMMA:
        return float(arm[_PEAK] + a * (d - math.expm1(min(d, 600.0))))
    if a > b:
        a, b, d = b, a, -d
    growth = math.log1p(a / (a + b) * math.expm1(min(d, 600.0))) + max(d - 600.0, 0.0)
    return float(arm[_PEAK] + a * d - (a + b) * growth)


@jitable
def _divide(arm: Floats, log_divisor: float) -> None:
    """Move a Beta arm's landmarks to the logit of its rate over a divisor below 1."""
    log_share = -_softplus(-arm[_CENTRE]) - log_divisor
    width = arm[_SCALE] * math.exp(-_softplus(arm[_CENTRE]))
    room = max(abs(math.expm1(min(log_share, 600.0))), width)
    arm[_CENTRE], arm[_SCALE] = log_share - math.log(room), min(1.0, width / min(room, 1.0))
    arm[_LOW], arm[_HIGH] = arm[_LOW] - log_divisor, math.inf


@jitable
def _log_density_divided(arm: Floats, x: float, log_divisor: float) -> float:
    log_gap = math.log(-math.expm1(log_divisor))
    log_rest = log_gap + _softplus(-x - log_gap)
    return _log_density(BETA, arm, log_divisor - log_rest) - x - log_rest


@jitable
def integrate(
    shape: int, sign: float, params: Floats, log_divisor: float, stride: float, work: Floats
) -> float:
    """Leave in `work[:, CHANCE]` the probability that each row of `params` is the highest, or the
    lowest if `sign` is -1, and return the expected value of whichever is.

    With a `log_divisor` below 0, the first of two Betas is divided by that divisor, and only the
    second's chance of being lowest holds. `work` has one more row than there are arms.
    """
    count = len(params)
    leading = sign * max([sign * centre_of(shape, params[k]) for k in range(count)])
    y, end = -math.inf, -math.inf  # y is `sign` times the value, so that the march runs downwards
    for k in range(count):
        _describe(shape, params[k], leading, work[k])
        if k == 0 and log_divisor < 0.0:
            _divide(work[k], log_divisor)
        if sign < 0.0:
            work[k, _LOW], work[k, _HIGH] = -work[k, _HIGH], -work[k, _LOW]
        y, end = max(y, work[k, _HIGH]), max(end, work[k, _LOW])

    stride /= max(1.0, 0.7 * math.log(count))  # the best of many is narrower than any one
    none_better, excess, remaining = work[count, _RATIOS:], 0.0, 1.0
    while y > end and remaining > 1e-10:
        half = math.inf
        for k in range(count):
            half = min(half, math.hypot(work[k, _SCALE], y - sign * work[k, _CENTRE]))
        half = max(0.5 * stride * half, 1e-14 * abs(y))
        middle, y, remaining = y - half, y - 2.0 * half, 1.0
        none_better[:] = 1.0
        for k in range(count):
            if work[k, _HIGH] > y:
                divisor = log_divisor if k == 0 else 0.0
                remaining *= _pass_panel(shape, sign, middle, half, divisor, work, k, count)
        for j in range(_NODES):
            mass = 0.0
            for k in range(count):
                if work[k, _HIGH] > y:
                    share = _WEIGHTS[j] * work[k, _RATIOS + j] * none_better[j]
                    work[k, CHANCE] += share
                    mass += share
            x = sign * (middle - half * _PLACES[j])
            if shape != STUDENT:
                x = math.exp(min(x, 700.0) if shape == GAMMA else -_softplus(-x)) - leading
            excess += mass * x
    return leading + excess


@jitable
def _pass_panel(
    shape: int,
    sign: float,
    middle: float,
    half: float,
    log_divisor: float,
    work: Floats,
    k: int,
    count: int,
) -> float:
    """Note arm k's density over its probability of being worse at each node, and multiply the
    latter into the last row of `work`. Returns that probability at the panel's end."""
    arm, passed = work[k], work[k, _PASSED]
    for j in range(_NODES):
        x = sign * (middle - half * _PLACES[j])
        if log_divisor < 0.0:
            log_density = _log_density_divided(arm, x, log_divisor)
        else:
            log_density = _log_density(shape, arm, x)
        work[count, j] = half * math.exp(log_density)
        arm[_PASSED] += _WEIGHTS[j] * work[count, j]
    for j in range(_NODES):
        worse = 1.0 - passed
        for i in range(_NODES):
            worse -= _PARTIAL[j, i] * work[count, i]
        worse = max(worse, 1e-14)
        arm[_RATIOS + j] = work[count, j] / worse
        work[count, _RATIOS + j] *= worse
    return float(1.0 - arm[_PASSED])


@jitable
def rank(shape: int, sign: float, params: Floats, work: Floats, out: Floats) -> None:
    """Fill `out` with each arm's probability of being best, and its expected loss."""
    best = integrate(shape, sign, params, 0.0, 0.6, work)
    for k in range(len(params)):
        if shape == STUDENT and params[k, 2] <= 0.5:
            best = sign * math.inf  # one arm has no mean, and so neither has the best
    for k in range(len(params)):
        out[k, 0] = min(max(work[k, CHANCE], 0.0), 1.0)
        out[k, 1] = max(sign * (best - centre_of(shape, params[k])), 0.0)
