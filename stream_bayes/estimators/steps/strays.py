"""Keeps absurd rows out of a step's pool, at a constant cost a row.

The pool is the summary of all keys' rows from which `families.credibility` learns a prior, and one
absurd row (a stray) would spoil that prior for every key. The counts of strays are stored in the
same array row as the pool's four within-key sums, after them.
"""

from stream_bayes.families.credibility import KEYS, MASS, MEAN, SQUARES
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Stats

_LAST_VALUE, _LAST_SLOT, _OBJECTIONS, _STRAYS = range(4, 8)
YOUNG_ROWS, YOUNG_KEYS = 64, 16

_FAR = 100.0  # standard deviations
_HEAVY = 1e3  # times the size of all earlier rows together
_SWAMPING = 10.0  # times their squared deviations
_UNIT_OF_ZEROS = 1e12  # zeros have no scale, so beside them only an overflow is absurd
_MOST_OBJECTIONS, _MOST_STRAYS, _STRAYS_FADING = 3.0, 5.0, 0.999


@jitable
def is_far(total: Stats, mass: float, average: float) -> bool:
    """Whether rows of this size and average lie absurdly far out, and would swamp the pool."""
    pooled, mean, squares, rows = total
    gap = average - mean
    if not gap * gap * mass > _SWAMPING * squares or pooled <= 0.0 or rows <= 0.0:
        return False
    unit = mean or _UNIT_OF_ZEROS
    variance = (squares or unit * unit * pooled) / rows
    far = _FAR * (1.0 + 16.0 / max(rows * rows, 1.0))  # a few rows may lie close by luck
    between = gap * gap * (pooled / (pooled + mass) * mass)
    return between > _SWAMPING * squares + far * far * variance


@jitable
def is_outside(total: Stats, mass: float, average: float) -> bool:
    """Whether a key has rows that the pool cannot have taken in."""
    gap = average - total[MEAN]
    return mass > _HEAVY * total[MASS] or gap * gap * mass > _SWAMPING * total[SQUARES]


@jitable
def admits(shared: Floats, notes: int, total: Stats, own: Stats, row: Stats) -> bool:
    """A stray row stays out, and so does a key that lies far out, unless many keys have strays.
    `own` and `row` are the summaries of a key's rows so far, and of its next."""
    strays = shared[notes, _STRAYS]
    if strays:
        strays = shared[notes, _STRAYS] = strays * _STRAYS_FADING if strays > 0.01 else 0.0
    if is_far(total, own[0], own[1]):
        return False
    if not (0.0 < _HEAVY * total[MASS] < row[0] or is_far(total, row[0], row[1])):
        return True
    strays = shared[notes, _STRAYS] = strays + (not is_outside(total, own[0], own[1]))
    return bool(strays > min(_MOST_STRAYS, max(shared[notes, KEYS] / 2.0, 1.5)))


@jitable
def discredited(shared: Floats, notes: int, total: Stats, slot: int, row: Stats) -> bool:
    """Whether a young pool must start afresh. Only the rows that follow can show that its first
    were absurd: they agree with each other, across keys if there are several, and not with it."""
    mass, value, _ = row
    if total[MASS] > 0.0 and (slot != shared[notes, _LAST_SLOT] or shared[notes, KEYS] == 1.0):
        gap = abs(value - shared[notes, _LAST_VALUE]) or abs(value) or _UNIT_OF_ZEROS
        far = abs(total[MEAN] - value) > 3.0 * _FAR * gap
        shared[notes, _OBJECTIONS] += far or total[MASS] > YOUNG_ROWS * _HEAVY * mass
    shared[notes, _LAST_VALUE], shared[notes, _LAST_SLOT] = value, slot
    if shared[notes, _OBJECTIONS] < _MOST_OBJECTIONS:
        return False
    shared[notes, _OBJECTIONS] = shared[notes, _STRAYS] = 0.0
    return True
