"""What a stream's past says of its noise: how large it is, how far it strays and how it persists.

A distance counts in the standard deviations that the family gives a row, which is the data's own
unit where the family knows none.
"""

import math

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

# The places in a stream's `notes`.
(
    STEPS,  # all its rows
    BEGAN,  # the step at which its latest detected change began
    CHANGED,  # 1 if that was detected on the latest row
    TOTAL_ODDS,  # of a change since then
    STARTS,  # how many candidates there are for the start of that change
    LEADER,  # the kind of the best steady filter
    WEIGHTS,  # the sum of survey weights
    MEAN_WEIGHT,
    SEEN,  # its rows that had a size and a weight
    LAST,  # the latest value, and the one before
    BEFORE_LAST,
    STREAK,  # how many outliers in a row have been near each other
    LEAPT,  # the latest step at which two were
    _REACH,  # how far out lone outliers have come
    _NEXT_REACH,  # what that becomes if the latest row proves to be one
    _RECENT,  # the mean squared error of the last few rows
    CENTRE,  # the running mean and variance of the values
    _SPREAD,
    _LEAN,  # the running mean of the errors, with their signs
    PERSISTENCE,  # the variance of that mean, over what independent errors would give
    CALM_PERSISTENCE,  # the same, as it was before any sign of a change
    _REPEATS,  # how many values have equalled the one before
    NOTES,
) = range(23)

FIRST_ROWS = 3  # their median is the first level
_OUTLIER_SDS = 4.0
_REACH_GROWTH, _REACH_DECAY = 2.0, 0.999
NOISE_ROWS, _RECENT_ROWS, _RECENT_SHARE = 500.0, 16.0, 0.6
_REPEAT_PADDING = 20.0
_SPREAD_ROWS, _SPREAD_SHARE = 200.0, 0.01
_LEAN_ROWS, _PERSISTENCE_ROWS, _MOST_LEAN = 64.0, 4000.0, 10.0


@jitable
def pace(notes: Floats, memory: float) -> float:
    """The newest row's share of a running mean. The first rows' poor forecasts count least."""
    return 1.0 / min(max((notes[SEEN] - FIRST_ROWS + 1.0) / 2.0, 1.0), memory)


@jitable
def scale_of(notes: Floats, usual: float, known: bool) -> float:
    """The noise variance to judge a row by. It rises at once with the noise. It never falls below
    a share of the values' own variance, or the least kink in a smooth curve would be a change."""
    recent = _RECENT_SHARE * notes[_RECENT]
    if known:
        return float(max(usual, recent, 1.0))
    # An estimate from few rows is padded. Rows that repeat the last, as zeros do, say little.
    rows, repeats = notes[SEEN] - FIRST_ROWS, notes[_REPEATS]
    usual *= 1.0 + _REPEAT_PADDING * repeats / (rows * (rows - repeats))
    return float(max(usual, recent, _SPREAD_SHARE * notes[_SPREAD]) * (1.0 + 2.0 / rows))


@jitable
def limit_of(notes: Floats, scale: float, distance: float) -> float:
    """How far out a row may count. Where all have been equal, it takes two to set a scale."""
    if scale == 0.0 and distance > 0.0:
        notes[_REACH], notes[_NEXT_REACH] = min(notes[_NEXT_REACH], distance), distance
    doubt = 1.0 + 4.0 / (notes[SEEN] - FIRST_ROWS)
    return float(max(notes[_REACH], _OUTLIER_SDS * math.sqrt(scale) * doubt))


@jitable
def note_outlier(notes: Floats, distance: float, limit: float, from_last: float) -> None:
    """Outliers in a row that are near each other may be a jump in the level. A lone one shows that
    the stream has heavy tails, so later rows may lie further out before they are clipped."""
    was = notes[STREAK]
    agrees = from_last <= max(limit, distance / 2.0)
    notes[STREAK] = 0.0 if distance <= limit else was + 1.0 if agrees else 1.0
    notes[_REACH] *= _REACH_DECAY
    notes[_REPEATS] += from_last == 0.0 and distance <= limit
    if notes[STREAK] > 1.0:
        notes[LEAPT] = notes[STEPS]
    elif was == 1.0 and limit > 0.0:
        notes[_REACH] = max(notes[_REACH], notes[_NEXT_REACH])
    if limit > 0.0:
        notes[_NEXT_REACH] = min(distance, _REACH_GROWTH * limit)


@jitable
def note_noise(notes: Floats, value: float, squared_error: float) -> None:
    notes[_RECENT] += (squared_error - notes[_RECENT]) * pace(notes, _RECENT_ROWS)
    gap, share = value - notes[CENTRE], 1.0 / min(notes[SEEN] - FIRST_ROWS, _SPREAD_ROWS)
    notes[CENTRE] += gap * share
    notes[_SPREAD] += (gap * (value - notes[CENTRE]) - notes[_SPREAD]) * share


@jitable
def note_lean(notes: Floats, error: float) -> None:
    """Learn how much longer the best filter's errors lean to one side than independent ones do."""
    notes[_LEAN] += (error - notes[_LEAN]) / _LEAN_ROWS
    lean = min(notes[_LEAN] ** 2 * (2.0 * _LEAN_ROWS - 1.0), _MOST_LEAN * notes[CALM_PERSISTENCE])
    rows = min(notes[SEEN] + _PERSISTENCE_ROWS / 4.0, _PERSISTENCE_ROWS)
    notes[PERSISTENCE] += (lean - notes[PERSISTENCE]) / rows


@jitable
def begin_notes(notes: Floats, level: float) -> None:
    """Begin again after a change, and forget what the change made the noise seem to be."""
    notes[PERSISTENCE] = notes[CALM_PERSISTENCE]
    notes[CENTRE], notes[_LEAN], notes[STREAK] = level, 0.0, 0.0
    notes[TOTAL_ODDS], notes[STARTS] = 0.0, 0.0
