"""A slot's steps under each kind of memory, and the loops that run them.

A window has two trackers a slot, started one window apart. The older is read, so the design
effect rests on the last one to two windows, and earlier rows leave no trace.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.dependence.estimate import design_effect, review
from stream_bayes.table.dependence.layout import (
    CLOCK,
    JUMPS,
    LENGTH,
    MEAN,
    NOISE,
    ROWS,
    SCATTER,
    SIZE,
    SURVEY_SIZE,
)
from stream_bayes.table.dependence.state import (
    NO_SIZE,
    add_row,
    add_summary,
    clear,
    close_block,
    copy_tracker,
    fade_tracker,
    join,
    start,
)

Variance: TypeAlias = Callable[[float], float] | None
_LONGEST_TALLY = 32.0


class Steps(NamedTuple):
    """Jitable, so that any loop can use them. `span` is the half-life or the window."""

    # (trackers, slot, total, size, weight, time, span, timed)
    take: Callable[[Floats, int, float, float, float, float, float, bool], None]
    # (trackers, slot, survey) -> the design effect and its degrees of freedom
    read: Callable[[Floats, int, bool], tuple[float, float]]
    # (trackers, slot)
    restart: Callable[[Floats, int], None]


@jitable
def close(states: Floats, at: int) -> None:
    shift = close_block(states, at)
    if not math.isnan(shift):
        review(states, at, shift)


@jitable
def _age(states: Floats, at: int, time: float, half_life: float, timed: bool) -> float:
    """Fade a tracker to a row's time. Returns 1 or, for a late row, what is left of its weight."""
    elapsed = time - states[at, CLOCK] if timed else 1.0
    kept = math.exp(-abs(elapsed) * (math.log(2.0) / half_life))
    if elapsed <= 0.0:
        return kept
    states[at, CLOCK] = time
    fade_tracker(states, at, kept)
    return 1.0


@jitable
def _turn(states: Floats, at: int, time: float, window: float, timed: bool) -> None:
    """Let the younger tracker, at + 1, replace the older once it spans the window. Its clock is
    the time at which it began or, for a window in rows, its number of rows."""
    age = time - states[at + 1, CLOCK] if timed else states[at + 1, CLOCK]
    if age >= window:
        if timed and age >= 2.0 * window:
            start(states, at + 1, time)
        copy_tracker(states, at, states, at + 1)
        start(states, at + 1, time if timed else 0.0)


@jitable
def _unused(mean: float) -> float:
    return math.nan


@functools.cache
def steps(variance: Variance, fading: bool, windowed: bool) -> Steps:
    estimated, assumed_at = variance is None, variance or _unused
    each = 2 if windowed else 1

    @jitable
    def take(
        states: Floats,
        slot: int,
        total: float,
        size: float,
        weight: float,
        time: float,
        span: float,
        timed: bool,
    ) -> None:
        if math.isnan(total):
            return
        first = slot * each
        if states[first, LENGTH] == 0.0:
            for at in range(first, first + each):
                start(states, at, time if timed else 0.0)
        if fading:
            weight *= _age(states, first, time, span, timed)
        if windowed:
            if timed and time <= states[first + 1, CLOCK] - span:  # too late for the window
                return
            _turn(states, first, time, span, timed)
            states[first + 1, CLOCK] += 0.0 if timed else 1.0
        if weight * size > NO_SIZE:
            mean = total if size == 1.0 else total / size
            for at in range(first, first + each):
                add_row(states, at, mean, weight * size, weight)
                close(states, at)

    @jitable
    def read(states: Floats, slot: int, survey: bool) -> tuple[float, float]:
        at = slot * each
        rows, size, shown = states[at, ROWS], states[at, SIZE], states[at, SCATTER]
        # A few rows with counts for weights are a tally, whose rows differ because it groups them.
        is_tally = rows < _LONGEST_TALLY and not survey and states[at, SURVEY_SIZE] > size
        if rows <= 1.0 or is_tally:
            return 1.0, math.inf
        if estimated:
            assumed = states[at, NOISE] * (states[at, SURVEY_SIZE] / size if survey else 1.0)
        else:
            shown *= rows  # with the next line, allows for the mean having been estimated
            assumed = assumed_at(states[at, MEAN]) * max(rows - 1.0, 1.0)
            assumed *= states[at, SURVEY_SIZE] if survey else size
        if not (assumed > 0.0 and shown / assumed < math.inf):
            return 1.0, math.inf
        return design_effect(states, at, shown / assumed)

    @jitable
    def restart(states: Floats, slot: int) -> None:
        for at in range(slot * each, (slot + 1) * each):
            clear(states, at)

    return Steps(take, read, restart)


@functools.cache
def scan_rows(variance: Variance, fading: bool, windowed: bool) -> Kernel[..., None]:
    """Takes each row and then reads its slot. An optional array is empty when it is left out."""
    take, read, restart = steps(variance, fading, windowed)

    def scan_dependence(
        states: Floats,
        span: float,
        timed: bool,
        survey: bool,
        slots: Ids,
        totals: Floats,
        sizes: Floats,
        weights: Floats,
        times: Floats,
        restarts: Floats,
        effects: Floats,
        freedoms: Floats,
    ) -> None:
        for i in range(len(slots)):
            if len(restarts) and restarts[i]:
                restart(states, slots[i])
            if len(totals):
                size = sizes[i] if len(sizes) else 1.0
                weight = weights[i] if len(weights) else 1.0
                time = times[i] if len(times) else 0.0
                take(states, slots[i], totals[i], size, weight, time, span, timed)
            if len(effects):
                effects[i], freedoms[i] = read(states, slots[i], survey)

    return Kernel(scan_dependence, interpreted_rows=6_000, allocates=False)


@jitable
def _merge_tracker(states: Floats, at: int, others: Floats, other: int, clock: float) -> None:
    if states[at, SIZE] <= NO_SIZE:
        copy_tracker(states, at, others, other)
    elif others[other, SIZE] > NO_SIZE:
        join(states, at, others, other)
        review(states, at, 0.0)
    states[at, CLOCK] = clock


def _merge_slots(
    states: Floats, slots: Ids, others: Floats, each: int, span: float, timed: bool
) -> None:
    for i in range(len(slots)):
        at, other = slots[i] * each, i * each
        if others[other, LENGTH] == 0.0:
            continue
        own, theirs = states[at + each - 1, CLOCK], others[other + each - 1, CLOCK]
        clock = max(own, theirs) if timed else own + theirs
        if states[at, LENGTH] == 0.0:
            clock = theirs
        elif timed and each == 2:
            _turn(states, at, clock, span, True)
            _turn(others, other, clock, span, True)
        elif timed:
            _age(states, at, clock, span, True)
            _age(others, other, clock, span, True)
        for place in range(each):
            _merge_tracker(states, at + place, others, other + place, clock)


def _take_summaries(states: Floats, at: int, rows: Floats, means: Floats, squares: Floats) -> None:
    for i in range(len(rows)):
        noise = add_summary(states, at, rows[i], means[i], squares[i])
        states[at, JUMPS] += 2.0 * noise  # as if neighbours were unrelated
        close(states, at)


merge_slots = Kernel(_merge_slots, interpreted_rows=5_000, allocates=False)
take_summaries = Kernel(_take_summaries, allocates=False)
