"""Finds roughness that two arms share, such as a weekly cycle, which cancels in their difference.

Arms that run side by side, at a steady split, have had the same share of their rows at any time.
So both courses are cut at the same shares into pieces. If the pieces rise and fall together, the
pair is only as rough as the differences between them are. A common trend is no evidence of that:
arms whose split was changed have it too, and there it biases the lift.

The thresholds are set by simulate_comparison.py.
"""

import math

import numpy as np

from stream_bayes.analysis.comparison.doubt import allowing_for_drift, ramp
from stream_bayes.support.compiled import jitable, not_inlined
from stream_bayes.support.types import Floats
from stream_bayes.table.dependence.course import mark_count, read_mark
from stream_bayes.table.dependence.layout import MEAN, ROWS

_FEWEST_PIECES, _MOST_PIECES = 6, 24
_WIDEST_GAP = 1.0 / 12.0  # between two marks, as a share of the arm's rows
_SHARED = (1.25, 2.75)  # the standard errors of evidence at which it starts to count, and in full
_FEW_PIECES = 4.0  # a variance with so few degrees of freedom is doubled
_BIAS_MARGIN = 2.0  # a bias stays within half a standard deviation
_ROUNDING = 1e-9

Sharing = tuple[float, float]  # how far to believe in it, and the roughness of the difference
_UNSHARED = (0.0, 1.0)


@not_inlined
def _cut(
    trackers: Floats, at: int, rows: float, pieces: int
) -> tuple[Floats, Floats, float, float]:
    """Cuts an arm's first so many rows evenly. At each cut: the share of the size so far, and how
    far the running total has strayed from a straight line, in units of the mean. Then the share
    of the noise that interpolation has smoothed away, or NaN if the marks are too far apart. Last,
    what any later rows add to the arm's mean."""
    sizes, strayed, smoothed, mark = np.zeros(pieces + 1), np.zeros(pieces + 1), 0.0, 0
    centre, widest = trackers[at, MEAN], max(_WIDEST_GAP * trackers[at, ROWS], 1.0)
    for cut in range(1, pieces + 1):
        place = rows * cut / pieces
        while mark < mark_count(trackers, at) and read_mark(trackers, at, mark)[0] < place:
            mark += 1
        first, size, mean = read_mark(trackers, at, mark - 1)
        last, next_size, next_mean = read_mark(trackers, at, mark)
        if not 0.0 < last - first <= widest:
            return sizes, strayed, math.nan, math.nan
        past = (place - first) / (last - first)
        sizes[cut] = size + past * (next_size - size)
        strayed[cut] = (1.0 - past) * size * (mean - centre) + past * next_size * (
            next_mean - centre
        )
        smoothed += 2.0 * past * (1.0 - past) * (next_size - size)
    shares, later = sizes / sizes[-1], -strayed[-1] / sizes[-1]
    return shares, strayed / sizes[-1] + shares * later, smoothed / sizes[-1], later


@jitable
def _is_ordered(values: Floats) -> bool:
    rises = falls = False
    for at in range(1, len(values)):
        if abs(values[at] - values[at - 1]) > _ROUNDING * abs(values[at]):
            rises, falls = (
                rises or values[at] > values[at - 1],
                falls or values[at] < values[at - 1],
            )
    return not (rises and falls)


@not_inlined
def _is_sorted(shares: Floats, strayed: Floats, mean: float) -> bool:
    """By the pieces' means, or by their totals unless a trend in the traffic explains that."""
    sizes, excesses = shares[1:] - shares[:-1], strayed[1:] - strayed[:-1]
    by_totals = _is_ordered(excesses + sizes * mean) and not _is_ordered(sizes)
    return by_totals or _is_ordered(excesses / np.maximum(sizes, _ROUNDING))


@jitable
def _evidence(a: Floats, b: Floats, freedom: float) -> float:
    """That two arms' changes from piece to piece are correlated: Fisher's z, in standard errors."""
    together = apart = 0.0
    for cut in range(1, len(a) - 1):
        a_change = a[cut + 1] - 2.0 * a[cut] + a[cut - 1]
        b_change = b[cut + 1] - 2.0 * b[cut] + b[cut - 1]
        together += (a_change + b_change) * (a_change + b_change)
        apart += (a_change - b_change) * (a_change - b_change)
    if not together > apart:
        return 0.0
    # Neighbouring changes have a piece in common, so three are worth two.
    worth = max(2.0 / 3.0 * freedom - 1.0, 0.0)
    return 0.5 * math.log(together / max(apart, 1e-12 * together)) * math.sqrt(worth)


@jitable
def _bias(a_shares: Floats, b_shares: Floats, both_strayed: Floats) -> float:
    """The gap between the arms' means that comes from one having had more of the good days."""
    bias = 0.0
    for cut in range(1, len(a_shares)):
        a, b = a_shares[cut] - a_shares[cut - 1], b_shares[cut] - b_shares[cut - 1]
        if a + b > 0.0:
            bias += (a - b) / (a + b) * (both_strayed[cut] - both_strayed[cut - 1])
    return bias


@jitable
def sharing(trackers: Floats, a: int, b: int, variances: tuple[float, float]) -> Sharing:
    """`variances` are those that the model assumes for the two arms' means."""
    a_rows, b_rows = trackers[a, ROWS], trackers[b, ROWS]
    pieces = int(min(a_rows, b_rows, _MOST_PIECES))
    if pieces < _FEWEST_PIECES or not (variances[0] > 0.0 and variances[1] > 0.0):
        return _UNSHARED
    if abs(a_rows - b_rows) <= 1.0:  # totals, of which only one arm has had the latest
        a_rows = b_rows = min(a_rows, b_rows)
    a_shares, a_strayed, a_smoothed, a_later = _cut(trackers, a, a_rows, pieces)
    b_shares, b_strayed, b_smoothed, b_later = _cut(trackers, b, b_rows, pieces)
    gaps, scatter, drift, room, concentration = a_strayed - b_strayed, 0.0, 0.0, 0.0, 0.0
    for cut in range(1, pieces + 1):
        scatter += (gaps[cut] - gaps[cut - 1]) ** 2.0
        drift, room = drift + gaps[cut] ** 2.0, room + a_shares[cut] * (1.0 - a_shares[cut])
        concentration += (a_shares[cut] - a_shares[cut - 1]) ** 2.0
    assumed, smoothed = sum(variances), a_smoothed * variances[0] + b_smoothed * variances[1]
    expected = assumed * (1.0 - concentration) - smoothed
    if not (expected > 0.0 and room * assumed > 0.0):
        return _UNSHARED
    a_sorted = _is_sorted(a_shares, a_strayed, trackers[a, MEAN] - a_later)
    if a_sorted and _is_sorted(b_shares, b_strayed, trackers[b, MEAN] - b_later):
        return _UNSHARED  # they rise together, whatever their days were like
    freedom = 1.0 / concentration - 1.0
    own = max(scatter / expected * (1.0 + _FEW_PIECES / freedom), 1.0)
    own = allowing_for_drift(own, drift / (room * assumed))
    bias = _bias(a_shares, b_shares, a_strayed + b_strayed) + a_later - b_later
    own += (_BIAS_MARGIN * bias) ** 2.0 / assumed
    return ramp(_evidence(a_strayed, b_strayed, freedom), _SHARED), own


@jitable
def lessened(roughness: float, shared: Sharing) -> float:
    """An arm's factor on the model's variance, without what it shares."""
    belief, own = shared
    return roughness * math.pow(own / roughness, belief) if own < roughness else roughness
