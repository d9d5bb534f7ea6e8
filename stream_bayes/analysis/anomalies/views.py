"""Turns a key's readings into views: numbers that are each large for one kind of anomaly.

`shown` gets three numbers for each view: its value, a prior scale for its tail, and the step by
which it moves if readings come in steps, as whole numbers do. The last two are taken from the key's
own past, so nothing has a unit.
"""

import math

from stream_bayes.analysis.anomalies.precedents import DAY, WEEK, keep_hour, nearest, place_of
from stream_bayes.analysis.anomalies.tails import KEPT
from stream_bayes.families.base import LARGEST
from stream_bayes.special.means import median_of_three
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

# A view of both directions takes two places: upwards, then downwards.
NEW_READING, NEW_PAIR, JUMP, DRIFT, LEVEL, NOISE = 0, 1, 2, 4, 6, 8
FLAT, OFF_DAY, OFF_WEEK, COUNT = range(10, 14)
VALUE, PRIOR, STEP = range(3)

# How many rows each running mean remembers.
_BRIEF, _SHORT, _MEDIUM, _LONG, _USUAL = 8, 16, 32, 256, 1024
# In running means, a reading counts as at most this many times the usual spread from the level.
_WILD = 32.0
# Among whole numbers, one more than the record is no news: a mean excess is at least half a step.
_STEPS = KEPT / 2
_LEAST_JUMP = 4.0  # the prior scale of jumps, which keeps well-behaved noise quiet

# The places in a key's `notes`.
(
    ROWS,
    PREVIOUS,  # the last reading, after allowing for its size
    _PREVIOUS_TAMED,
    _PREVIOUS_RAW,
    _FIRST_ROWS,  # how many rows `tamed` has taken medians of, and the last two of those
    _LAST,
    _EARLIER,
    _SIZE,  # the usual size of a row
    _POOLED,  # the mean reading, weighted by size
    _GRAIN,  # the least step between readings
    _SHORT_MEAN,
    _MEDIUM_MEAN,
    _LONG_MEAN,
    _SPREAD,  # the usual distance from the long mean
    _ERROR,  # the recent distance from the short mean
    _RECENT_STEP,
    _USUAL_STEP,
    _REPEATS,  # how many readings in a row have equalled the one before
    _USUAL_REPEATS,
    _FIRST_HOUR,
    _HOUR,
    _HOUR_ROWS,
    _HOUR_MEAN,
    _DAY_RESIDUALS,
) = range(24)
# The residuals from a profile take three places: their count, a brief mean and a long mean.
_WEEK_RESIDUALS = _DAY_RESIDUALS + 3
WIDTH = _WEEK_RESIDUALS + 3


@jitable
def block_of(view: int) -> int:
    """How many rows give one peak. A running mean stays high for longer than a reading does."""
    return _BRIEF if view < DRIFT else _SHORT


@jitable
def steadied(notes: Floats, reading: float, size: float, counted: bool) -> float:
    """The reading, drawn towards the level until it is no noisier than one of the usual size."""
    usual = notes[_SIZE]
    if size >= usual:
        return reading
    gap = reading - notes[_POOLED]
    # One failure in one trial is far from a rate of 1%, and yet no rarity.
    one_event = 1 / size - 1 / usual if counted else 0.0
    kept = max(abs(gap) - one_event, 0.0) * math.sqrt(size / usual)
    return float(notes[_POOLED]) + math.copysign(kept, gap)


@jitable
def tamed(notes: Floats, reading: float) -> float:
    """The reading as the running means take it, so that a glitch doesn't blind them.

    Until there is a spread to go by, that is the median of the last three, and NaN for two rows.
    """
    if notes[ROWS] < _SHORT:
        last, earlier = notes[_LAST], notes[_EARLIER]
        notes[_LAST], notes[_EARLIER] = reading, last
        notes[_FIRST_ROWS] += 1
        return median_of_three(last, earlier, reading) if notes[_FIRST_ROWS] > 2 else math.nan
    reach = _WILD * (notes[_SPREAD] + notes[_GRAIN])
    if reach == 0:
        return reading
    return min(max(reading, notes[_LONG_MEAN] - reach), notes[_LONG_MEAN] + reach)


@jitable
def show_row(shown: Floats, notes: Floats, pairs: Floats, reading: float) -> None:
    """The views of one reading against the notes from before it."""
    for view in range(COUNT):
        shown[VALUE, view] = math.nan
    if notes[ROWS] == 0:
        return
    single, double = nearest(pairs, reading, notes[PREVIOUS])
    _show(shown, NEW_READING, single, notes[_SPREAD], notes[_GRAIN])
    _show(shown, NEW_PAIR, double, notes[_SPREAD], notes[_GRAIN])
    # The usual step keeps the first ordinary reading after a calm from looking like a jump.
    scale = notes[_ERROR] + notes[_USUAL_STEP] / 2 + notes[_GRAIN]
    jump = reading - notes[_SHORT_MEAN]
    if scale > abs(jump) / LARGEST:
        _show_both(shown, JUMP, jump / scale, _LEAST_JUMP, notes[_GRAIN] / scale)


@jitable
def note_raw(notes: Floats, raw: float, size: float, counted: bool) -> None:
    """Count the row, and update the notes that need its reading unclipped."""
    notes[ROWS] += 1
    _average(notes, _SIZE, size, min(notes[ROWS], _LONG))
    _average(notes, _POOLED, raw, max(min(notes[ROWS], _MEDIUM) * notes[_SIZE] / size, 1.0))
    step = abs(raw - notes[_PREVIOUS_RAW]) if notes[ROWS] > 1 else 0.0
    moved = step > abs(raw) * 1e-14  # by more than rounding
    if counted:
        notes[_GRAIN] = 1 / notes[_SIZE]
    elif moved and (notes[_GRAIN] == 0 or step < notes[_GRAIN]):
        notes[_GRAIN] = step
    notes[_REPEATS] = 0.0 if moved else notes[_REPEATS] + 1
    _average(notes, _USUAL_REPEATS, notes[_REPEATS], min(notes[ROWS], _USUAL))
    notes[_PREVIOUS_RAW] = raw


@jitable
def note_means(notes: Floats, reading: float) -> None:
    rows = notes[ROWS]
    if rows > 1:
        step = abs(reading - notes[_PREVIOUS_TAMED])
        _average(notes, _RECENT_STEP, step, min(rows - 1, _MEDIUM))
        _average(notes, _USUAL_STEP, step, min(rows - 1, _USUAL))
        _average(notes, _ERROR, abs(reading - notes[_SHORT_MEAN]), min(rows - 1, _LONG / 2))
        _average(notes, _SPREAD, abs(reading - notes[_LONG_MEAN]), min(rows - 1, _USUAL))
    _average(notes, _SHORT_MEAN, reading, min(rows, _SHORT))
    _average(notes, _MEDIUM_MEAN, reading, min(rows, _MEDIUM))
    _average(notes, _LONG_MEAN, reading, min(rows, _LONG))
    notes[_PREVIOUS_TAMED] = reading


@jitable
def show_stretch(shown: Floats, notes: Floats) -> None:
    """The views of the latest rows together. A mean is shown once it has its span of rows."""
    _show(shown, FLAT, notes[_REPEATS], KEPT * (1 + notes[_USUAL_REPEATS]), 0.0)
    if notes[ROWS] > _LONG:
        _show_mean(shown, DRIFT, notes, _LONG_MEAN, _LONG)
    if notes[ROWS] > _MEDIUM:
        _show_mean(shown, LEVEL, notes, _MEDIUM_MEAN, _MEDIUM)
        noise = notes[_RECENT_STEP] + notes[_USUAL_STEP] / 100 + notes[_GRAIN] / 8
        if noise > 0:
            step = notes[_GRAIN] / _MEDIUM / noise
            _show_both(shown, NOISE, math.log(noise), 1 / math.sqrt(_MEDIUM), step)


@jitable
def show_season(shown: Floats, notes: Floats, profile: Floats, reading: float, hour: float) -> None:
    for view, period, at in ((OFF_DAY, DAY, _DAY_RESIDUALS), (OFF_WEEK, WEEK, _WEEK_RESIDUALS)):
        residual = reading - profile[place_of(hour, period)]
        if not math.isnan(residual):
            # Spikes have views of their own.
            reach = 4 * (notes[_SPREAD] + notes[_GRAIN])
            residual = min(max(residual, -reach), reach)
            notes[at] += 1
            _average(notes, at + 1, residual, min(notes[at], _BRIEF))
            _average(notes, at + 2, residual, min(notes[at], _LONG))
            # Both directions share a tail, or the day after a missed peak would look too high.
            off = abs(notes[at + 1] - notes[at + 2])
            if notes[at] > _BRIEF:
                _show(shown, view, off, reach / 2, 0.0)


@jitable
def note_hour(notes: Floats, profile: Floats, reading: float, hour: float) -> None:
    """An hour joins the profile when it is over. Rows a little late count in the current one."""
    if notes[_HOUR_ROWS] == 0:
        notes[_FIRST_HOUR] = notes[_HOUR] = hour
    elif not notes[_HOUR] - 1 <= hour <= notes[_HOUR]:
        since_first = abs(notes[_HOUR] - notes[_FIRST_HOUR])
        keep_hour(profile, notes[_HOUR], notes[_HOUR_MEAN], since_first)
        notes[_HOUR], notes[_HOUR_ROWS] = hour, 0.0
    notes[_HOUR_ROWS] += 1
    _average(notes, _HOUR_MEAN, reading, notes[_HOUR_ROWS])


@jitable
def _average(notes: Floats, place: int, value: float, span: float) -> None:
    notes[place] += (value - notes[place]) / span


@jitable
def _show_mean(shown: Floats, view: int, notes: Floats, mean: int, span: int) -> None:
    _show_both(shown, view, notes[mean], notes[_SPREAD] / math.sqrt(2 * span), notes[_GRAIN] / span)


@jitable
def _show(shown: Floats, view: int, value: float, spread: float, step: float) -> None:
    shown[VALUE, view], shown[PRIOR, view], shown[STEP, view] = value, spread + _STEPS * step, step


@jitable
def _show_both(shown: Floats, view: int, value: float, spread: float, step: float) -> None:
    _show(shown, view, value, spread, step)
    _show(shown, view + 1, -value, spread, step)
