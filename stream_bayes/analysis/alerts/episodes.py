"""Follows each key through one rule's episodes, and notes the figures that tell of them."""

import math
from typing import NamedTuple

import numpy as np

from stream_bayes.analysis.alerts.rules import Rule
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.table.arrays import frozen
from stream_bayes.table.rows import Rows


class Marks(NamedTuple):
    """What a rule keeps for each key and source. All are 0 at first."""

    usual: float  # the average of the watched figure over the quiet rows
    quiet_rows: float
    opened_step: float
    opened_time: float
    worst: float  # of the watched figure, in the episode
    # The latest stretch of rows whose own average is past the line.
    stretch_total: float
    stretch_size: float
    stretch_rows: float


MARKS_WIDTH = len(Marks._fields)
_USUAL, _QUIET_ROWS, _STEP, _TIME, _WORST, _TOTAL, _SIZE, _ROWS = range(MARKS_WIDTH)


@jitable
def _extend_stretch(
    marks: Floats, at: int, total: float, size: float, side: float, line: float
) -> None:
    total, size = total + marks[at, _TOTAL], size + marks[at, _SIZE]
    if side * (total - line * size) > 0.0:
        marks[at, _TOTAL], marks[at, _SIZE], marks[at, _ROWS] = total, size, marks[at, _ROWS] + 1.0
    else:
        marks[at, _TOTAL] = marks[at, _SIZE] = marks[at, _ROWS] = 0.0


def _follow_rows(
    kept: tuple[Flags, Floats],
    verdicts: tuple[Ids, Flags, Flags],
    columns: tuple[Floats, ...],
    lines: tuple[float, float, float],
    found: tuple[Flags, Flags, Floats],
) -> None:
    (episodes, marks), (places, begins, ends), (opens, closes, noted) = kept, verdicts, found
    (watched, steps, times, values, sizes, weights), (sign, side, line) = columns, lines
    turns = 0
    for i in range(len(places)):
        at, was_open = places[i], episodes[places[i]]
        episodes[at] = begins[i] or (was_open and not ends[i])
        opens[i], closes[i] = episodes[at] and not was_open, was_open and not episodes[at]
        if side:
            weight, size = weights[i] if len(weights) else 1.0, sizes[i] if len(sizes) else 1.0
            _extend_stretch(marks, at, weight * values[i], weight * size, side, line)
        if opens[i]:
            marks[at, _STEP], marks[at, _TIME] = steps[i], times[i] if len(times) else math.nan
        if opens[i] or (was_open and sign * (watched[i] - marks[at, _WORST]) > 0.0):
            marks[at, _WORST] = watched[i]
        if opens[i] or closes[i]:
            for mark in range(MARKS_WIDTH):
                noted[turns, mark] = marks[at, mark]
            turns += 1
        elif ends[i] and not begins[i] and math.isfinite(watched[i]):
            # Each row counts by its number, so that a key's vague first estimates soon fade.
            marks[at, _QUIET_ROWS] += 1.0
            share = 2.0 / (marks[at, _QUIET_ROWS] + 1.0)
            marks[at, _USUAL] += share * (watched[i] - marks[at, _USUAL])


_follow = Kernel(_follow_rows)


def follow(
    rule: Rule, rows: Rows, kept: tuple[Flags, Floats], places: Ids, begins: Flags, ends: Flags
) -> tuple[Flags, Flags, Floats]:
    """On which rows an episode opens, on which one ends, and the marks on each such row."""
    family, side, line = rows.model.family, 0.0, 0.0
    if isinstance(family, Averages) and not rule.when:
        side = rule.sign if family.parameter_of(0.6) > family.parameter_of(0.4) else -rule.sign
        line = float(family.parameter_of(rule.line))
    opens, closes = np.empty(len(rows), np.bool_), np.empty(len(rows), np.bool_)
    noted = np.empty((len(rows), MARKS_WIDTH))
    figures = (rule.watched(rows), rows.measure("step"), rows.times)
    _follow.for_rows(len(rows))(
        kept,
        (places, frozen(begins, np.bool_), frozen(ends, np.bool_)),
        tuple(map(frozen, (*figures, rows.values, rows.sizes, rows.weights))),
        (rule.sign, side, line),
        (opens, closes, noted),
    )
    return opens, closes, noted[: np.count_nonzero(opens | closes)]
