"""How much more than the model's variance a decision must allow for.

The design effect suits an interval that is read once: it stays at 1 until there is evidence for
more, and it overlooks a step. A decision is tried after every row, so it would seize on each lapse,
and above all on an arm's first burst. These checks read the same tracker, and act at once.
"""

import math

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats
from stream_bayes.table.dependence.layout import (
    CONTRASTS,
    JUMPS,
    LENGTH,
    LEVELS,
    MEAN,
    NOISE,
    OPEN_RESIDUAL,
    OPEN_SIZE,
    ROWS,
    SCATTER,
    SIZE,
    SURVEY_SIZE,
    WAITING_MEAN,
    WAITING_SIZE,
)

# Where a finding starts to count and where it counts fully, as set by simulate_comparison.py: the
# neighbours' correlation in standard errors, and the drift as a multiple of what is allowed for.
_ECHOING, _DRIFTING = (1.5, 2.5), (3.0, 5.0)
_ECHO_ROWS = 30.0  # a correlation from so few rows may well hide twice the variance
_DRIFT_MARGIN = 2.5  # the drift has only about three degrees of freedom
_TALLY_ROWS = 32.0
_FEW_ROWS, _FEW_COUNTS, _FEW_TOTALS = 25.0, 4.0, 0.7


@jitable
def ramp(value: float, ends: tuple[float, float]) -> float:
    return min(max((value - ends[0]) / (ends[1] - ends[0]), 0.0), 1.0)


@jitable
def _drift(trackers: Floats, at: int) -> float:
    """The variance of a unit of size, judged by how far the running total strays from a straight
    line. It weighs each contrast by the sizes on its two sides, so the longest count most."""
    total, blocks = trackers[at, SIZE], int(trackers[at, ROWS] / trackers[at, LENGTH])
    later = trackers[at, OPEN_SIZE] / total  # the share of all rows that follows a waiting block
    residual, strayed, weight = trackers[at, OPEN_RESIDUAL] / total, 0.0, 0.0
    for level in range(LEVELS + 1):
        share = trackers[at, WAITING_SIZE + level] / total
        offset = trackers[at, WAITING_MEAN + level] - trackers[at, MEAN]
        if share > 0.0 and later > 0.0:
            strayed += (share * (offset * later - residual)) ** 2 * total / (share + later)
            weight += share * later
        later, residual = later + share, residual + share * offset
        pairs = blocks >> (level + 1)
        if pairs:
            sides = (trackers[at, LENGTH] * (1 << level) / trackers[at, ROWS]) ** 2
            strayed += sides * trackers[at, CONTRASTS + level]
            weight += sides * pairs
    return strayed / weight if weight > 0.0 else 0.0


@jitable
def _echo(trackers: Floats, at: int) -> tuple[float, float]:
    """How far to believe that each row echoes the last, and the factor on the variance if so."""
    rows = trackers[at, ROWS]
    jumps = trackers[at, JUMPS] / trackers[at, SCATTER]
    correlation = min(max(1.0 - 0.5 * jumps, 0.0), 1.0 - 0.5 / rows)
    factor = (1.0 + correlation) / (1.0 - correlation) * (1.0 + _ECHO_ROWS / rows)
    return ramp(correlation * math.sqrt(rows), _ECHOING), factor


@jitable
def assumed_variance(trackers: Floats, at: int, variance: float, survey: bool) -> float:
    """Of the arm's mean, from the family's `variance` of a unit of size, which is NaN where the
    rows' own stands for it. It is 0 where the rows can show no roughness."""
    rows, size = trackers[at, ROWS], trackers[at, SIZE]
    if rows < 2.0 or not trackers[at, SCATTER] > 0.0:
        return 0.0
    if not survey and rows < _TALLY_ROWS and trackers[at, SURVEY_SIZE] > size:
        return 0.0  # a tally of each value's frequency, whose order says nothing
    if math.isnan(variance):
        variance = trackers[at, NOISE] / size * rows / (rows - 1.0)
    return float(variance / size * (trackers[at, SURVEY_SIZE] / size if survey else 1.0))


@jitable
def allowing_for_drift(known: float, drift: float) -> float:
    """Both are factors on the assumed variance."""
    return max(known, ramp(drift / known, _DRIFTING) * _DRIFT_MARGIN * drift)


@jitable
def roughness(trackers: Floats, at: int, assumed: float, known: float) -> float:
    """The factor on the `assumed` variance. It is at least `known`, what the robust interval
    allows for."""
    size = trackers[at, SIZE]
    if not assumed * size > 0.0:
        return known
    belief, factor = _echo(trackers, at)
    dispersion = max(trackers[at, SCATTER] / size / (assumed * size), 1.0)
    echoing = 1.0 + belief * (dispersion * factor - 1.0)
    return max(echoing, allowing_for_drift(known, _drift(trackers, at) / (assumed * size)))


@jitable
def caution(rows: float, n: float, size: float, more_to_come: bool) -> float:
    """The factor for an arm whose rows are too few to show their roughness."""
    if n <= rows and abs(size - n) <= 1e-9 * n:  # each row is one observation
        return 1.0 + math.pow(_FEW_ROWS / max(rows, 1.0), 3.0)
    if n <= rows < _FEW_COUNTS and more_to_come:  # counts with an exposure may each be one unit's
        return math.inf
    # One total has nothing to be checked against, and is taken at its word.
    return 1.0 + _FEW_TOTALS / rows if rows > 1.0 else 1.0
