"""The probability that each of several posteriors is the best, by deterministic quadrature.

The integral marches along the shape's smooth scale, from the best value that any arm can take
towards the worst, in Gauss-Legendre panels that are narrow near an arm's centre and widen with the
distance from it.
"""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.polynomial import legendre

from stream_bayes.special.shapes.smooth import CENTRE, HIGH, LOW, OUTLINE_WIDTH, SCALE, Smooth
from stream_bayes.support.compiled import hypot, jitable, not_inlined
from stream_bayes.support.types import Floats

_NODES = 8
_PLACES, _WEIGHTS = legendre.leggauss(_NODES)
# Takes a density's values at the nodes to its integrals from the panel's start to each node.
_PARTIAL = np.ascontiguousarray(
    legendre.legval(
        _PLACES, legendre.legint(np.linalg.inv(legendre.legvander(_PLACES, _NODES - 1)), lbnd=-1)
    ).T
)

# The work array has a row for each arm: its outline, its mass so far, its chance of being best and
# a value for each node. A last row holds, by node, one arm's density and the chance of none better.
_PASSED, CHANCE, _RATIOS = range(OUTLINE_WIDTH, OUTLINE_WIDTH + 3)
WORK_WIDTH = _RATIOS + _NODES


@jitable
def _pass_panel(work: Floats, k: int, last: int) -> float:
    """Note arm k's density over its probability of being worse at each node, and multiply the
    latter into the last row. Returns that probability at the panel's end."""
    passed = work[k, _PASSED]
    for j in range(_NODES):
        work[k, _PASSED] += _WEIGHTS[j] * work[last, j]
        worse = 1.0 - passed
        for i in range(_NODES):
            worse -= _PARTIAL[j, i] * work[last, i]
        worse = max(worse, 1e-14)
        work[k, _RATIOS + j] = work[last, j] / worse
        work[last, _RATIOS + j] *= worse
    return float(1.0 - work[k, _PASSED])


@jitable
def _credit(work: Floats, last: int, node: int, y: float) -> float:
    """Add to each arm's chance that of being the best at this node, and return their sum."""
    mass = 0.0
    for k in range(last):
        if work[k, HIGH] > y:
            share = _WEIGHTS[node] * work[k, _RATIOS + node] * work[last, _RATIOS + node]
            work[k, CHANCE] += share
            mass += share
    return mass


@functools.cache
def integrator(shape: type[Smooth]) -> Callable[..., float]:
    outline, log_density, offset = shape.outline, shape.log_density, shape.offset

    @not_inlined
    def integrate(
        sign: float, params: Floats, origin: float, shift: float, stride: float, work: Floats
    ) -> float:
        """Leave in `work[:, CHANCE]` the probability that each row of `params` is the highest, or
        the lowest if `sign` is -1, and return the expected value of whichever is.

        A `shift` raises the first of two arms, and then only the second's chance of being the
        lowest holds.
        """
        count = len(params)
        y, end = -math.inf, -math.inf  # y is `sign` times the scale, so the march runs downwards
        for k in range(count):
            for place, term in enumerate(outline(params[k], origin, 0.0 if k else shift)):
                work[k, place] = term
            work[k, _PASSED] = work[k, CHANCE] = 0.0
            if sign < 0.0:
                work[k, LOW], work[k, HIGH] = -work[k, HIGH], -work[k, LOW]
            y, end = max(y, work[k, HIGH]), max(end, work[k, LOW])

        stride /= max(1.0, 0.7 * math.log(count))  # the best of many is narrower than any one
        excess, remaining = 0.0, 1.0
        while y > end and remaining > 1e-10:
            half = math.inf
            for k in range(count):
                half = min(half, hypot(work[k, SCALE], y - sign * work[k, CENTRE]))
            half = max(0.5 * stride * half, 1e-14 * abs(y))
            middle, y, remaining = y - half, y - 2.0 * half, 1.0
            work[count, _RATIOS:] = 1.0
            for k in range(count):
                if work[k, HIGH] > y:
                    arm = work[k]
                    for j in range(_NODES):
                        x = sign * (middle - half * _PLACES[j])
                        work[count, j] = half * math.exp(log_density(arm, x))
                    remaining *= _pass_panel(work, k, count)
            for j in range(_NODES):
                x = sign * (middle - half * _PLACES[j])
                excess += _credit(work, count, j, y) * offset(x, origin)
        return origin + excess

    return integrate


@functools.cache
def ranker(shape: type[Smooth]) -> Callable[[float, Floats], Floats]:
    integrate, centre, has_mean = integrator(shape), shape.centre, shape.has_mean

    @jitable
    def rank(sign: float, params: Floats) -> Floats:
        """Each arm's probability of being best, and its expected loss."""
        count = len(params)
        work, figures = np.empty((count + 1, WORK_WIDTH)), np.empty((count, 2))
        leading = sign * max([sign * centre(params[k]) for k in range(count)])
        best = integrate(sign, params, leading, 0.0, 0.6, work)
        for k in range(count):
            best = best if has_mean(params[k]) else sign * math.inf
        for k in range(count):
            figures[k, 0] = min(max(work[k, CHANCE], 0.0), 1.0)
            figures[k, 1] = max(sign * (best - centre(params[k])), 0.0)
        return figures

    return rank
