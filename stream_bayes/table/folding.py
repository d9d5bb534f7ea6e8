"""Takes in long runs of plain rows a piece at a time, which is several times as quick as by row.

A plain row has no size, weight or time, and its model forgets nothing. The result is that of
taking the rows one by one, up to rounding. So it depends on where a batch ends, in its last digits.
"""

import functools
import math

import numpy as np

from stream_bayes.families.algebra import Algebra
from stream_bayes.families.base import Family
from stream_bayes.support.compiled import Kernel, jitable, not_inlined, unrolled
from stream_bayes.support.types import Floats, Ids, Stats
from stream_bayes.table.dependence.layout import LENGTH, OPEN_ROWS
from stream_bayes.table.dependence.state import add_run, start
from stream_bayes.table.dependence.steps import close
from stream_bayes.table.memory import LAST_SIZE, STEP

_MOST_SLOTS = 16  # whose pieces stay in the processor's cache
_LONGEST_PIECE = 1 << 12
_LANES = 128  # Rows are dealt out to lanes that don't wait for each other, so loops can use SIMD.


def repays(slots: int, rows: int) -> bool:
    return slots <= _MOST_SLOTS and rows >= 2 * _LONGEST_PIECE * slots


@jitable
def _next_length(trackers: Floats, slot: int, longest: int = _LONGEST_PIECE) -> int:
    """A piece must not pass the end of a block of the design effect."""
    if not len(trackers):
        return longest
    room = math.ceil(trackers[slot, LENGTH] - trackers[slot, OPEN_ROWS])
    return min(max(room, 1), longest)


@jitable
def _track(trackers: Floats, slot: int, piece: Floats) -> None:
    first, later = piece[0], len(piece) - 1
    totals, squares, jumps = np.zeros(_LANES), np.zeros(_LANES), np.zeros(_LANES)
    for at in range(0, later, _LANES):
        before, after = piece[at : at + _LANES], piece[at + 1 : at + 1 + _LANES]
        for j in range(len(after)):
            totals[j] += after[j] - first
            squares[j] += (after[j] - first) * (after[j] - first)
            jumps[j] += (after[j] - before[j]) * (after[j] - before[j])
    total = squared = jumped = 0.0
    for j in range(min(later, _LANES)):
        total, squared, jumped = total + totals[j], squared + squares[j], jumped + jumps[j]
    shift = total / len(piece)
    if trackers[slot, LENGTH] == 0.0:
        start(trackers, slot, 0.0)
    spread = max(squared - shift * total, 0.0)
    add_run(trackers, slot, (float(len(piece)), first + shift, spread), jumped, piece)
    close(trackers, slot)


@functools.cache
def fold(family: type[Family], algebra: Algebra) -> Kernel[[Floats, Floats, Ids, Floats], bool]:
    accepts, lift, merge, empty = family.accepts, algebra.lift, algebra.merge, algebra.empty
    load, store, width = algebra.load, algebra.store, len(empty)
    load_lane = unrolled("lanes, j", f"lanes[j + {{0}} * {_LANES}]", width)

    @jitable
    def statistics_of(piece: Floats) -> tuple[Stats, int]:
        """The statistics of these values, and how many of them are missing or impossible."""
        lanes, total, unusable = np.zeros(width * _LANES), empty, 0
        for at in range(0, len(piece), _LANES):
            block = piece[at : at + _LANES]
            for j in range(len(block)):
                usable = accepts(block[j], 1.0)
                unusable += not usable
                lane = merge(load_lane(lanes, j), lift(block[j] if usable else 0.0, 1.0, 1.0))
                for place in range(width):
                    lanes[j + place * _LANES] = lane[place]
        for j in range(min(len(piece), _LANES)):
            total = merge(total, load_lane(lanes, j))
        return total, unusable

    @not_inlined
    def take(states: Floats, trackers: Floats, slot: int, piece: Floats) -> bool:
        stats, unusable = statistics_of(piece)
        if len(piece) and not unusable:
            store(states, slot, merge(load(states, slot), stats))
            states[slot, STEP] += len(piece)
            states[slot, LAST_SIZE] = 1.0
            if len(trackers):
                _track(trackers, slot, piece)
        return not unusable

    def fold(states: Floats, trackers: Floats, slots: Ids, values: Floats) -> bool:
        """With no `slots`, the rows go into slot 0, and it gives up at an unusable value. Then
        it returns False. Rows that come with `slots` must have been checked."""
        if not len(slots):
            at = 0
            while at < len(values):
                end = at + _next_length(trackers, 0, 8 * _LONGEST_PIECE)
                if not take(states, trackers, 0, values[at:end]):
                    return False
                at = end
            return True
        # Each slot's piece is filled from its `firsts` up to its end.
        pieces = np.empty((len(states), _LONGEST_PIECE))
        firsts = np.empty(len(states), np.int64)
        for slot in range(len(states)):
            firsts[slot] = _LONGEST_PIECE - _next_length(trackers, slot)
        ends = firsts.copy()
        i = _deal(slots, values, 0, pieces, ends)
        while i < len(slots):
            slot = slots[i]
            take(states, trackers, slot, pieces[slot, firsts[slot] :])
            firsts[slot] = ends[slot] = _LONGEST_PIECE - _next_length(trackers, slot)
            i = _deal(slots, values, i + 1, pieces, ends)
        for slot in range(len(states)):
            take(states, trackers, slot, pieces[slot, firsts[slot] : ends[slot]])
        return True

    return Kernel(fold)


@jitable
def _deal(slots: Ids, values: Floats, start: int, pieces: Floats, ends: Ids) -> int:
    """Adds rows to their slots' pieces, as far as a row that fills one, and gives its place."""
    for i in range(start, len(slots)):
        slot = np.uint64(slots[np.uint64(i)])
        end = ends[slot]
        pieces[slot, np.uint64(end)], ends[slot] = values[np.uint64(i)], end + 1
        if end + 1 == _LONGEST_PIECE:
            return i
    return len(slots)
