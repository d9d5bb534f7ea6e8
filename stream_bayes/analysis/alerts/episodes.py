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

    # Of the quiet rows. Each counts by its step, so that the distant past fades.
    usual_total: float
    usual_size: float
    opened_step: float
    opened_time: float
    worst: float  # of the watched figure, in the episode
    # The latest stretch of rows whose own average is past the line.
    stretch_total: float
    stretch_size: float
    stretch_rows: float


MARKS_WIDTH = len(Marks._fields)
_USUAL_TOTAL, _USUAL_SIZE, _STEP, _TIME, _WORST, _TOTAL, _SIZE, _ROWS = range(MARKS_WIDTH)


@jitable
def _note_quiet(marks: Floats, at: int, total: float, size: float, step: float) -> None:
    marks[at, _USUAL_TOTAL] += step * total
    marks[at, _USUAL_SIZE] += step * size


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
        if len(values) and not was_open:
            weight, size = weights[i] if len(weights) else 1.0, sizes[i] if len(sizes) else 1.0
            total, size = marks[at, _TOTAL] + weight * values[i], marks[at, _SIZE] + weight * size
            rows = marks[at, _ROWS] + 1.0
            if side * (total - line * size) <= 0.0:
                _note_quiet(marks, at, total, size, steps[i])
                total = size = rows = 0.0
            marks[at, _TOTAL], marks[at, _SIZE], marks[at, _ROWS] = total, size, rows
        elif ends[i] and not was_open and not begins[i] and math.isfinite(watched[i]):
            _note_quiet(marks, at, watched[i], 1.0, steps[i])
        if opens[i]:
            marks[at, _STEP], marks[at, _TIME] = steps[i], times[i] if len(times) else math.nan
        if opens[i] or (was_open and sign * (watched[i] - marks[at, _WORST]) > 0.0):
            marks[at, _WORST] = watched[i]
        if opens[i] or closes[i]:
            for mark in range(MARKS_WIDTH):
                noted[turns, mark] = marks[at, mark]
            marks[at, _TOTAL] = marks[at, _SIZE] = marks[at, _ROWS] = 0.0
            turns += 1


_follow = Kernel(_follow_rows)


def averaged_family(rule: Rule, rows: Rows) -> Averages | None:
    """The family, if the rows' own average is what the rule is about. That shows a level sooner
    than an estimate does. Other rules go by the watched figure."""
    family, plain = rows.model.family, not (rule.when or rows.layout.summary or rows.model.design)
    return family if plain and isinstance(family, Averages) else None


def follow(
    rule: Rule, rows: Rows, kept: tuple[Flags, Floats], places: Ids, begins: Flags, ends: Flags
) -> tuple[Flags, Flags, Floats]:
    """On which rows an episode opens, on which one ends, and the marks on each such row."""
    values, side, line = None, 0.0, 0.0
    if family := averaged_family(rule, rows):
        values = rows.values
        side = rule.sign if family.parameter_of(0.6) > family.parameter_of(0.4) else -rule.sign
        line = float(family.parameter_of(rule.line))
    opens, closes = np.empty(len(rows), np.bool_), np.empty(len(rows), np.bool_)
    noted = np.empty((len(rows), MARKS_WIDTH))
    figures = (rule.watched(rows), rows.measure("step"), rows.times)
    _follow.for_rows(len(rows))(
        kept,
        (places, frozen(begins, np.bool_), frozen(ends, np.bool_)),
        tuple(map(frozen, (*figures, values, rows.sizes, rows.weights))),
        (rule.sign, side, line),
        (opens, closes, noted),
    )
    return opens, closes, noted[: np.count_nonzero(opens | closes)]
