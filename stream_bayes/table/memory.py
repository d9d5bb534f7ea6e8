"""How one row enters one slot's statistics: kept for good, fading, or within a window.

A window is two stacks of rows in a shared pool of nodes. New rows go on the back stack, whose
total is kept. When the front stack runs out, the back is turned over onto it, and each node then
holds the total of itself and the rows after it. Nothing is ever subtracted, so a spike leaves no
trace, and each row is merged a constant number of times.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

from stream_bayes.families.base import EMPTY, Family, Stats
from stream_bayes.families.derived import derived
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats
from stream_bayes.table.model import Memory

# Every row below starts with five statistics. After them, a slot's state has its number of rows,
# its latest time and its last row's size.
STEP, CLOCK, LAST_SIZE, STATE_WIDTH = 5, 6, 7, 8
# A slot's queue has the back stack's total, and then each stack's top node.
FRONT, BACK, QUEUE_WIDTH = 5, 6, 7
# Node 0 stands for "none". It also holds the number of nodes ever used, and the first free one.
STAMP, NEXT, NODE_WIDTH = 5, 6, 7


@jitable
def load(rows: Floats, at: int) -> Stats:
    return (rows[at, 0], rows[at, 1], rows[at, 2], rows[at, 3], rows[at, 4])


@jitable
def store(rows: Floats, at: int, stats: Stats) -> None:
    rows[at, 0], rows[at, 1], rows[at, 2], rows[at, 3], rows[at, 4] = stats


class Recall(NamedTuple):
    """Both take (states, queues, nodes, slot, ..., now, span, timed), where `now` is a time if
    `timed`, and otherwise the slot's step."""

    # With a row's statistics after `slot`: take the row in, and return the new statistics.
    take: Callable[[Floats, Floats, Floats, int, Stats, float, float, bool], Stats]
    # The statistics as they stand at `now`, with no new row.
    peek: Callable[[Floats, Floats, Floats, int, float, float, bool], Stats]


@functools.cache
def recall(family: type[Family], memory: Memory) -> Recall:
    merge, fade = family.merge, derived(family).fade
    windowed, fading = memory == "window", memory == "fading"

    @jitable
    def turn_over(queues: Floats, nodes: Floats, slot: int) -> None:
        node, front = int(queues[slot, BACK]), 0
        while node:
            below = int(nodes[node, NEXT])
            store(nodes, node, merge(load(nodes, node), load(nodes, front)))
            nodes[node, NEXT] = front
            node, front = below, node
        store(queues, slot, EMPTY)
        queues[slot, FRONT], queues[slot, BACK] = front, 0

    @jitable
    def rows_after(queues: Floats, nodes: Floats, slot: int, cutoff: float) -> Stats:
        while True:
            if not queues[slot, FRONT]:
                turn_over(queues, nodes, slot)
            oldest = int(queues[slot, FRONT])
            if not oldest or nodes[oldest, STAMP] > cutoff:
                return merge(load(nodes, oldest), load(queues, slot))
            queues[slot, FRONT] = nodes[oldest, NEXT]
            nodes[oldest, NEXT], nodes[0, NEXT] = nodes[0, NEXT], oldest

    @jitable
    def push(queues: Floats, nodes: Floats, slot: int, row: Stats, now: float) -> None:
        node = int(nodes[0, NEXT])
        if node:
            nodes[0, NEXT] = nodes[node, NEXT]
        else:
            nodes[0, STAMP] += 1
            node = int(nodes[0, STAMP])
        store(nodes, node, row)
        nodes[node, STAMP], nodes[node, NEXT] = now, queues[slot, BACK]
        queues[slot, BACK] = node
        store(queues, slot, merge(load(queues, slot), row))

    @jitable
    def elapsed(states: Floats, slot: int, now: float, timed: bool) -> float:
        return now - states[slot, CLOCK if timed else STEP] if states[slot, STEP] else 0.0

    @jitable
    def take(
        states: Floats,
        queues: Floats,
        nodes: Floats,
        slot: int,
        row: Stats,
        now: float,
        span: float,
        timed: bool,
    ) -> Stats:
        if windowed:
            # In this order, a full window's new row takes the node that its oldest gives up.
            stats = merge(rows_after(queues, nodes, slot, now - span), row)
            push(queues, nodes, slot, row, now)
        elif fading:
            stats = fade(load(states, slot), row, elapsed(states, slot, now, timed) / span)
        else:
            stats = merge(load(states, slot), row)
        store(states, slot, stats)
        return stats

    @jitable
    def peek(
        states: Floats,
        queues: Floats,
        nodes: Floats,
        slot: int,
        now: float,
        span: float,
        timed: bool,
    ) -> Stats:
        if windowed:
            return rows_after(queues, nodes, slot, now - span)
        if fading:
            return fade(load(states, slot), EMPTY, elapsed(states, slot, now, timed) / span)
        return load(states, slot)

    return Recall(take, peek)


@jitable
def count_row(states: Floats, slot: int, size: float, time: float) -> None:
    """The bookkeeping that follows `take`."""
    states[slot, CLOCK] = max(states[slot, CLOCK], time) if states[slot, STEP] else time
    states[slot, STEP] += 1.0
    states[slot, LAST_SIZE] = size


@jitable
def copy_state(states: Floats, slot: int, into: Floats, at: int) -> None:
    for place in range(STATE_WIDTH):
        into[at, place] = states[slot, place]
