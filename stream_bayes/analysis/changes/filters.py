"""Kalman filters for the ways in which a stream can go on with no change.

Each has a level and a second part, which is either a slope or a swing that dies away. Variances
count in the filter's own forecast error on a row of size 1, so they have no unit.
"""

import math

import numpy as np

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

# The columns of _KINDS. Variances are scaled so that a settled filter's forecast errors have 1.
(
    _LASTS,  # the share of the second part that is left after a row
    _SLOPED,  # 1 if that part is a slope
    _LEVEL_PUSH,  # the variance of the level's random move at each row
    _PART_PUSH,  # the same for the second part
    _NOISE,  # the variance of the row's own noise
    _LOG_PRIOR,  # the kind's prior odds
) = range(6)
_KINDS = np.array(
    [
        (0.0, 0, 0, 0, 1, 0),  # independent rows
        (0.3, 0, 0, 1, 0, -4),  # autoregressive
        (0.6, 0, 0, 1, 0, -4),
        (0.85, 0, 0, 1, 0, -4),
        (0.8, 0, 0, 0.153, 0.613, -4),  # the same, under noise
        (1.0, 1, 0, 0, 1, -4),  # a straight line
        (1.0, 1, 1, 0, 0, -4),  # a random walk with a drift
        (1.0, 1, 0.87, 0.017, 0, -4),  # the same, with a drift that wanders
        # Slow wandering under noise looks much like a step, so it needs more evidence.
        (0.95, 0, 0, 0.042, 0.84, -10),
        (0.0, 0, 0.001, 0, 0.969, -10),
        (1.0, 1, 0, 0.0008, 0.777, -10),  # a smooth curve
    ]
)
KINDS, INDEPENDENT = len(_KINDS), 0
# The places in a filter's state. `ODDS` weighs it against the others.
LEVEL, _PART, LEVEL_VARIANCE, _COVARIANCE, _PART_VARIANCE, ODDS, FILTER_WIDTH = range(7)


@jitable
def prior_odds(kind: int) -> float:
    return math.exp(_KINDS[kind, _LOG_PRIOR])


@jitable
def is_sloped(kind: int) -> bool:
    return bool(_KINDS[kind, _SLOPED])


@jitable
def begin_filter(state: Floats, kind: int, level: float, rows: float, size: float) -> None:
    """Set a filter to a level that is known from so many rows of this size."""
    if is_sloped(kind):
        part_variance = 1.0 / rows**2
    else:
        part_variance = _KINDS[kind, _PART_PUSH] / (1.0 - _KINDS[kind, _LASTS] ** 2)
    state[LEVEL], state[LEVEL_VARIANCE] = level, 1.0 / (rows * size)
    state[_PART], state[_COVARIANCE], state[_PART_VARIANCE] = 0.0, 0.0, part_variance / size


@jitable
def loosen(state: Floats, kind: int, shift: float, variance: float) -> None:
    """Let the level, and any slope, have moved by this much."""
    state[LEVEL] += shift
    state[LEVEL_VARIANCE] += variance
    state[_PART_VARIANCE] += variance * _KINDS[kind, _SLOPED]


@jitable
def forecast(state: Floats, kind: int) -> float:
    return float(state[LEVEL] + _KINDS[kind, _LASTS] * state[_PART])


@jitable
def advance(state: Floats, kind: int, value: float, size: float) -> tuple[float, float]:
    """Take in a row. Gives its forecast, and that forecast's variance over a settled filter's."""
    lasts, sloped, part = _KINDS[kind, _LASTS], _KINDS[kind, _SLOPED], state[_PART_VARIANCE]
    of_level = state[LEVEL_VARIANCE] + _KINDS[kind, _LEVEL_PUSH] / size
    of_level += sloped * (2.0 * state[_COVARIANCE] + part)
    of_both = lasts * (state[_COVARIANCE] + sloped * part)
    of_part = lasts * lasts * part + _KINDS[kind, _PART_PUSH] / size
    with_level = of_level + (1.0 - sloped) * of_both
    with_part = of_both + (1.0 - sloped) * of_part
    variance = with_level + (1.0 - sloped) * with_part + _KINDS[kind, _NOISE] / size
    expected = forecast(state, kind)
    level_gain, part_gain = with_level / variance, with_part / variance
    state[LEVEL] += sloped * state[_PART] + level_gain * (value - expected)
    state[_PART] = lasts * state[_PART] + part_gain * (value - expected)
    state[LEVEL_VARIANCE] = max(of_level - level_gain * with_level, 0.0)
    state[_COVARIANCE] = of_both - level_gain * with_part
    state[_PART_VARIANCE] = max(of_part - part_gain * with_part, 0.0)
    return expected, max(variance * size, 1.0)
