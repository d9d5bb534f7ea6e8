"""The odds of a change: a few candidates for its start, against every steady way to go on.

`steady` has a filter of each kind, whose odds add up to 1. A candidate in `starts`, oldest first,
is a copy of the filter that led when it began, loosened so that it can follow a change. `since` has
each candidate's statistics, from its start on.
"""

import math

from stream_bayes.analysis.changes import filters, noise
from stream_bayes.analysis.changes.filters import (
    FILTER_WIDTH,
    KINDS,
    LEVEL,
    ODDS,
    begin_filter,
    is_sloped,
    prior_odds,
)
from stream_bayes.analysis.changes.noise import (
    LEADER,
    STARTS,
    STEPS,
    STREAK,
    TOTAL_ODDS,
    begin_notes,
)
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

CANDIDATES = 10
# A steady filter's mean squared error, and its odds when there was last no sign of a change.
ERROR, _CALM_ODDS, STEADY_WIDTH = range(FILTER_WIDTH, FILTER_WIDTH + 3)
# A candidate's odds include those of the neighbours merged into it: _OWN is its own share.
# MISFIT sums its squared errors after its first row, each over the noise variance at that row.
KIND, _START, _OWN, MISFIT, START_WIDTH = range(FILTER_WIDTH, FILTER_WIDTH + 5)

SURE = 19.0  # the odds at which a change is declared: a probability of 0.95
_CHANCE_MISFIT, _LONG_STREAK = 0.15, 12.0
_CALM = 30.0  # the odds, in hazards, below which there is no sign of a change
_ODDS_TRAIL, _PERSISTENCE_TRAIL = 1.02, 1.0001  # the factors for `_trail`
_LEAST_ODDS = math.exp(-20.0)  # of a steady filter, so that it can come back
_SHORTEST, _SHORTEST_SLOPED = 3.0, 10.0  # the rows that a change must last


@jitable
def begin_stream(notes: Floats, steady: Floats, level: float, size: float) -> None:
    notes[noise.CALM_PERSISTENCE] = 1.0
    begin_notes(notes, level)
    for kind in range(KINDS):
        begin_filter(steady[kind], kind, level, 1.0, size)
        steady[kind, ODDS] = steady[kind, _CALM_ODDS] = prior_odds(kind)


@jitable
def _own_odds(starts: Floats, at: int) -> float:
    return float(starts[at, ODDS] * starts[at, _OWN])


@jitable
def likeliest(starts: Floats, count: float) -> int:
    best = 0
    for at in range(1, int(count)):
        best = at if _own_odds(starts, at) > _own_odds(starts, best) else best
    return best


@jitable
def _pool(notes: Floats, starts: Floats, since: Floats) -> None:
    """Make room: merge the two neighbours that are least likely and nearest in time, and keep the
    likelier one's filter."""
    chosen, least = 0, math.inf
    for at in range(CANDIDATES - 1):
        apart = (starts[at + 1, _START] - starts[at, _START]) / (notes[STEPS] - starts[at, _START])
        cost = min(starts[at, ODDS], starts[at + 1, ODDS]) * (apart * apart) ** 2
        if cost < least:
            chosen, least = at, cost
    odds = starts[chosen, ODDS] + starts[chosen + 1, ODDS]
    first, second = _own_odds(starts, chosen), _own_odds(starts, chosen + 1)
    for at in (chosen, chosen + 1):
        starts[at, ODDS], starts[at, _OWN] = odds, max(first, second) / odds if odds else 1.0
    for at in range(chosen + (first >= second), CANDIDATES - 1):
        for place in range(START_WIDTH):
            starts[at, place] = starts[at + 1, place]
        for place in range(since.shape[1]):
            since[at, place] = since[at + 1, place]
    notes[STARTS] -= 1.0


@jitable
def add_start(
    notes: Floats, steady: Floats, starts: Floats, since: Floats, hazard: float, far: bool
) -> None:
    """Add a candidate for a change at this row. A row that is `far` out is plainly the place, but
    clipping hides that from the filters, so its candidate is favoured over the neighbours."""
    if notes[STARTS] == CANDIDATES:
        _pool(notes, starts, since)
    start, leader = starts[int(notes[STARTS])], int(notes[LEADER])
    for place in range(FILTER_WIDTH):
        start[place] = steady[leader, place]
    start[ODDS] *= hazard
    start[KIND], start[_START], start[_OWN] = leader, notes[STEPS], SURE if far else 1.0
    start[MISFIT] = 0.0
    for place in range(since.shape[1]):
        since[int(notes[STARTS]), place] = 0.0
    notes[STARTS] += 1.0


@jitable
def _trail(was: float, now: float, calm: bool, factor: float) -> float:
    """Follow `now`, but by at most this factor a row while a change may be under way."""
    return now if calm else min(max(now, was / factor), was * factor)


@jitable
def settle(notes: Floats, steady: Floats, starts: Floats, hazard: float) -> None:
    """Bring the odds back to scale after a row, and find the leader."""
    total, leader = 0.0, 0
    for kind in range(KINDS):
        total += steady[kind, ODDS]
        leader = kind if steady[kind, ODDS] > steady[leader, ODDS] else leader
    notes[LEADER], notes[TOTAL_ODDS] = leader, 0.0
    for at in range(int(notes[STARTS])):
        starts[at, ODDS] = min(starts[at, ODDS] / total, 1e200)
        notes[TOTAL_ODDS] += starts[at, ODDS]
    calm = notes[TOTAL_ODDS] < min(_CALM * hazard, 1.0)
    for kind in range(KINDS):
        steady[kind, ODDS] = max(steady[kind, ODDS] / total, _LEAST_ODDS)
        was, now = steady[kind, _CALM_ODDS], steady[kind, ODDS]
        steady[kind, _CALM_ODDS] = _trail(was, now, calm, _ODDS_TRAIL)
    was, now = notes[noise.CALM_PERSISTENCE], notes[noise.PERSISTENCE]
    notes[noise.CALM_PERSISTENCE] = _trail(was, now, calm, _PERSISTENCE_TRAIL)


@jitable
def is_sure(notes: Floats, starts: Floats, hazard: float) -> bool:
    """Whether to declare a change. An outlier or two may yet be a spike. A long streak of them is
    a change whatever the odds say, since those cannot move if rounding swallows the noise."""
    if notes[STREAK] >= _LONG_STREAK:
        return bool(notes[STARTS])
    if notes[TOTAL_ODDS] < SURE or 0.0 < notes[STREAK] < _SHORTEST:
        return False
    start = starts[likeliest(starts, notes[STARTS])]
    shortest = _SHORTEST_SLOPED if is_sloped(int(start[KIND])) else _SHORTEST
    rows = notes[STEPS] - start[_START] + 1.0
    if rows < shortest or notes[noise.LEAPT] > start[_START] + 1.0:
        return bool(rows >= shortest)
    # As in Welch's test, rows that are noisier than those before them say less of their mean.
    noisier = max(start[MISFIT] / (rows - 1.0) - _CHANCE_MISFIT, 1.0)
    return math.log(notes[TOTAL_ODDS] / hazard) >= math.log(SURE / hazard) * noisier


@jitable
def begin_run(notes: Floats, steady: Floats, start: Floats, size: float) -> None:
    """Go on from this candidate, with each filter trusted as it was before the change."""
    leapt = notes[noise.LEAPT] > start[_START]  # then its filter has seen only clipped rows
    level = notes[noise.LAST] if leapt else start[LEVEL]
    doubt = max(start[filters.LEVEL_VARIANCE] * size, 1.0 / (notes[STEPS] - start[_START] + 1.0))
    rows = 1.0 if leapt else max(1.0 / doubt, 1.0)
    error = steady[int(notes[LEADER]), ERROR]
    for kind in range(KINDS):
        begin_filter(steady[kind], kind, level, rows, size)
        steady[kind, ODDS] = steady[kind, _CALM_ODDS]
        steady[kind, ERROR] = min(steady[kind, ERROR], error)  # a change is not noise
    if not leapt:
        for place in range(ODDS):
            steady[int(start[KIND]), place] = start[place]
    notes[noise.BEGAN], notes[LEADER] = start[_START], start[KIND]
    begin_notes(notes, level)
