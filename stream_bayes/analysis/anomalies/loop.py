"""The loop that scores each row, decides whether it opens an episode, and then learns it."""

import math
from typing import TypeAlias

from stream_bayes.analysis.anomalies import views
from stream_bayes.analysis.anomalies.precedents import keep_pair
from stream_bayes.analysis.anomalies.tails import learn, surprise
from stream_bayes.analysis.anomalies.views import (
    COUNT,
    DRIFT,
    JUMP,
    LEVEL,
    NEW_PAIR,
    NEW_READING,
    PREVIOUS,
    PRIOR,
    ROWS,
    STEP,
    VALUE,
    block_of,
    note_hour,
    note_means,
    note_raw,
    show_row,
    show_season,
    show_stretch,
    steadied,
    tamed,
)
from stream_bayes.families.base import LARGEST
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags, Floats, Ids

# A key's notes, tails, pairs and profile. The profile is empty where rows have no times.
History: TypeAlias = tuple[Floats, Floats, Floats, Floats]
# The threshold, whether values count events, and whether rows are learned as well as scored.
Settings: TypeAlias = tuple[float, bool, bool]
Row: TypeAlias = tuple[float, float, float]  # value, size and time in seconds

_QUIET_ROWS = 64  # so many in a row under the threshold end an episode
_YOUNG_ROWS = 64  # until then the tails cannot judge a wild peak, so readings are clipped
_HOUR = 3600

# More places in a key's notes, after those that `views` names.
SURPRISE, ANOMALY, _ROWS_LEFT, _SPENT = range(views.WIDTH, views.WIDTH + 4)
WIDTH = _SPENT + COUNT
# Working space for one row: each view's value, prior, step and surprise, and a copy of the notes.
_SURPRISES, _COPY = STEP + 1, STEP + 2
SCRATCH_SHAPE = (_COPY + 1, WIDTH)


@jitable
def _combined(surprises: Floats) -> float:
    """The views of a single reading add their evidence. Each of the others stands alone."""
    total = (surprises[NEW_READING] + surprises[NEW_PAIR]) / 2
    total += max(surprises[JUMP], surprises[JUMP + 1]) + max(surprises[DRIFT], surprises[DRIFT + 1])
    for view in range(LEVEL, COUNT):
        total = max(total, surprises[view])
    return float(total)


@jitable
def _score(notes: Floats, tails: Floats, shown: Floats) -> None:
    """Each view's surprise, less what is already "spent" on an earlier episode. A view that is
    ordinary again has nothing spent."""
    for view in range(COUNT):
        value, score = shown[VALUE, view], 0.0
        if not math.isnan(value):
            prior, step = shown[PRIOR, view], shown[STEP, view]
            score = surprise(tails[view], value, prior, step, block_of(view))
        if score == 0:
            notes[_SPENT + view] = 0.0
        shown[_SURPRISES, view] = max(score - notes[_SPENT + view], 0.0)


@jitable
def _judge(notes: Floats, tails: Floats, shown: Floats, threshold: float) -> None:
    """Open or end an episode. The surprise that a view still has at the end is noted as spent. So
    a lasting shift is flagged once unless it worsens, and a return to normal is not flagged."""
    lasting, surprises = False, shown[_SURPRISES]
    for view in range(LEVEL, COUNT):
        lasting |= notes[_SPENT + view] > 0
    _score(notes, tails, shown)
    notes[SURPRISE], notes[ANOMALY] = _combined(surprises), 0.0
    if notes[SURPRISE] > threshold:
        returning = lasting and surprises[NEW_READING] == 0
        notes[ANOMALY] = notes[_ROWS_LEFT] == 0 and not returning
        notes[_ROWS_LEFT] = _QUIET_ROWS
    elif notes[_ROWS_LEFT] > 0:
        notes[_ROWS_LEFT] -= 1
        if notes[_ROWS_LEFT] == 0:
            for view in range(COUNT):
                notes[_SPENT + view] += surprises[view]


@jitable
def _remember(notes: Floats, tails: Floats, pairs: Floats, shown: Floats, reading: float) -> None:
    for view in range(COUNT):
        if not math.isnan(shown[VALUE, view]):
            learn(tails[view], shown[VALUE, view], shown[PRIOR, view], block_of(view))
    keep_pair(pairs, int(notes[ROWS]), reading, notes[PREVIOUS], shown[VALUE, NEW_PAIR])
    notes[PREVIOUS] = reading


@jitable
def _take(history: History, shown: Floats, settings: Settings, row: Row) -> tuple[bool, float]:
    (notes, tails, pairs, profile), (threshold, counted, learns) = history, settings
    value, size, time = row
    if not (size > 0 and abs(value) <= size * LARGEST):  # a missing value fails this too
        return False, 0.0
    if not learns:
        for place in range(WIDTH):
            shown[_COPY, place] = notes[place]
        notes = shown[_COPY]
    reading = steadied(notes, value / size, size, counted)
    tame = tamed(notes, reading)
    if math.isnan(tame):
        return False, 0.0
    if notes[ROWS] < _YOUNG_ROWS:
        reading = tame
    show_row(shown, notes, pairs, reading)
    note_raw(notes, value / size, size, counted)
    note_means(notes, tame)
    show_stretch(shown, notes)
    if len(profile) and math.isfinite(time):
        show_season(shown, notes, profile, tame, time // _HOUR)
        if learns:
            note_hour(notes, profile, tame, time // _HOUR)
    _judge(notes, tails, shown, threshold)
    if learns:
        _remember(notes, tails, pairs, shown, reading)
    return bool(notes[ANOMALY]), float(notes[SURPRISE])


@jitable
def _history_of(histories: History, key: int, source: int) -> History:
    notes, tails, pairs, profiles = histories
    return notes[key, source], tails[key, source], pairs[key, source], profiles[key, source]


def _watch_one(
    notes: Floats,
    tails: Floats,
    pairs: Floats,
    profiles: Floats,
    shown: Floats,
    settings: Settings,
    key: int,
    row: Row,
) -> tuple[bool, float]:
    return _take(_history_of((notes, tails, pairs, profiles), key, 0), shown, settings, row)


def _watch_many(
    histories: History,
    shown: Floats,
    settings: Settings,
    keys: Ids,
    sources: Ids,
    columns: tuple[Floats, Floats, Floats],
    anomalies: Flags,
    surprises: Floats,
) -> None:
    """`sources`, and the columns of sizes and times, may be empty."""
    values, sizes, times = columns
    for at in range(len(keys)):
        history = _history_of(histories, keys[at], sources[at] if len(sources) else 0)
        row = (values[at], sizes[at] if len(sizes) else 1.0, times[at] if len(times) else math.nan)
        anomalies[at], surprises[at] = _take(history, shown, settings, row)


watch_one = Kernel(_watch_one, interpreted_rows=2_000, allocates=False)
watch_many = Kernel(_watch_many, interpreted_rows=2_000, allocates=False)
