"""How one row enters one slot's statistics: kept for good, fading, or within a window.

A window is two stacks of rows in a shared pool of nodes. New rows go on the back stack, whose
total is kept. When the front stack runs out, the back is turned over onto it, and each node then
holds the total of itself and the rows after it. Nothing is ever subtracted, so a spike leaves no
trace, and each row is merged a constant number of times.

A window in time has a node for each grain of time that has rows, and not one for each row.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from stream_bayes.families.algebra import Algebra
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Ids, Stats
from stream_bayes.table.model import Memory

# A row of each of these arrays starts with statistics, and ends with the columns named here.
# A slot's state: its number of rows, its latest time and its last row's size.
STATE_COLUMNS, (STEP, CLOCK, LAST_SIZE) = ("step", "clock", "last_size"), (-3, -2, -1)
# A slot's queue, whose statistics are the back stack's total: each stack's top node.
QUEUE_COLUMNS, (FRONT, BACK) = ("front", "back"), (-2, -1)
# A node: its row's step or its grain, and the node below it. Node 0 stands for "none". In these two
# places it holds the number of nodes ever used, and the first free one.
NODE_COLUMNS, (STAMP, NEXT) = ("stamp", "next"), (-2, -1)
# In seconds: the longest window that has each grain. Longer ones go by the day.
_LONGEST = (1.2, 12.0, 120.0, 3600.0, 36_000.0, 216_000.0, 2_160_000.0, 12_960_000.0)
_GRAINS = (0.001, 0.01, 0.1, 1.0, 10.0, 60.0, 600.0, 3600.0, 86_400.0)
ROUNDING = 1e-6  # seconds. As a float, a time on a grain's edge may lie this far off it.


class Recall(NamedTuple):
    """Each begins with (states, queues, nodes, slot), and ends with (span, timed). `now` is a
    time if `timed`, and otherwise the slot's step."""

    # (statistics of a row, now): merges them in. Gives their node in a window in time, or 0.
    take: Callable[[Floats, Floats, Floats, int, Stats, float, float, bool], int]
    # (statistics of a row, its size, its time): the whole of a row's update.
    add_row: Callable[[Floats, Floats, Floats, int, Stats, float, float, float, bool], int]
    # (now): the statistics as they then stand, with no new row.
    peek: Callable[[Floats, Floats, Floats, int, float, float, bool], Stats]


class Stacks(NamedTuple):
    """Each begins with (queues, nodes, slot)."""

    # The node of the oldest row, or 0. It is then at the front, for `drop_oldest`.
    oldest: Callable[[Floats, Floats, int], int]
    # (cutoff): drops the rows up to then, and gives the statistics of the rest.
    rows_after: Callable[[Floats, Floats, int, float], Stats]
    # (statistics of a row, now)
    push: Callable[[Floats, Floats, int, Stats, float], None]
    # (statistics of a row, its grain, whether that is later than any so far): gives its node.
    insert: Callable[[Floats, Floats, int, Stats, float, bool], int]
    # Puts all nodes on the front stack, and gives the oldest.
    flatten: Callable[[Floats, Floats, int], int]


@jitable
def grain_and_cutoff(time: float, latest: float, span: float) -> tuple[float, float]:
    """The number of a time's grain, and that of the last grain before the window at `latest`.

    >>> grain_and_cutoff(1000.4, 1010.0, 300.0)
    (1001.0, 710.0)
    """
    place = 0
    for longest in _LONGEST:
        place += span > longest
    grain, never = _GRAINS[place], 1e18
    own = math.ceil(min((time - ROUNDING) / grain, never))
    last = math.ceil(min((latest - ROUNDING) / grain, never))
    return float(own), float(last - math.ceil(min((span - ROUNDING) / grain, never)))


@jitable
def latest_time(states: Floats, slot: int, time: float) -> float:
    """The slot's clock once it has had a row of this time."""
    return float(max(states[slot, CLOCK], time)) if states[slot, STEP] else time


@jitable
def drop_oldest(queues: Floats, nodes: Floats, slot: int) -> None:
    node = int(queues[slot, FRONT])
    queues[slot, FRONT] = nodes[node, NEXT]
    nodes[node, NEXT], nodes[0, NEXT] = nodes[0, NEXT], node


@jitable
def link(queues: Floats, nodes: Floats, slot: int, stack: int, above: int, node: int) -> None:
    """Put a node under another or, with none above it, on top of the stack."""
    if above:
        nodes[above, NEXT] = node
    else:
        queues[slot, stack] = node


@functools.cache
def stacks(algebra: Algebra) -> Stacks:
    load, store, merge, empty = algebra.load, algebra.store, algebra.merge, algebra.empty

    @jitable
    def turn_over(queues: Floats, nodes: Floats, slot: int) -> None:
        node, front = int(queues[slot, BACK]), 0
        while node:
            below = int(nodes[node, NEXT])
            store(nodes, node, merge(load(nodes, node), load(nodes, front)))
            nodes[node, NEXT] = front
            node, front = below, node
        store(queues, slot, empty)
        queues[slot, FRONT], queues[slot, BACK] = front, 0

    @jitable
    def oldest(queues: Floats, nodes: Floats, slot: int) -> int:
        if not queues[slot, FRONT]:
            turn_over(queues, nodes, slot)
        return int(queues[slot, FRONT])

    @jitable
    def rows_after(queues: Floats, nodes: Floats, slot: int, cutoff: float) -> Stats:
        while True:
            node = oldest(queues, nodes, slot)
            if not node or nodes[node, STAMP] > cutoff:
                return merge(load(nodes, node), load(queues, slot))
            drop_oldest(queues, nodes, slot)

    @jitable
    def new_node(nodes: Floats, stats: Stats, stamp: float, below: int) -> int:
        node = int(nodes[0, NEXT])
        if node:
            nodes[0, NEXT] = nodes[node, NEXT]
        else:
            nodes[0, STAMP] += 1
            node = int(nodes[0, STAMP])
        store(nodes, node, stats)
        nodes[node, STAMP], nodes[node, NEXT] = stamp, below
        return node

    @jitable
    def push(queues: Floats, nodes: Floats, slot: int, row: Stats, now: float) -> None:
        queues[slot, BACK] = new_node(nodes, row, now, int(queues[slot, BACK]))
        store(queues, slot, merge(load(queues, slot), row))

    @jitable
    def insert(queues: Floats, nodes: Floats, slot: int, row: Stats, at: float, last: bool) -> int:
        stack, above, node = BACK, 0, int(queues[slot, BACK])
        while node and nodes[node, STAMP] > at:
            above, node = node, int(nodes[node, NEXT])
        if node or last:
            store(queues, slot, merge(load(queues, slot), row))
            if node and nodes[node, STAMP] == at:
                store(nodes, node, merge(load(nodes, node), row))
                return node
        else:  # it is so late that it belongs in the front's totals
            stack, above, node = FRONT, 0, int(queues[slot, FRONT])
            while node and nodes[node, STAMP] <= at:
                store(nodes, node, merge(load(nodes, node), row))
                above, node = node, int(nodes[node, NEXT])
            if above and nodes[above, STAMP] == at:
                return above
            row = merge(row, load(nodes, node))
        node = new_node(nodes, row, at, node)
        link(queues, nodes, slot, stack, above, node)
        return node

    @jitable
    def flatten(queues: Floats, nodes: Floats, slot: int) -> int:
        first, back = int(queues[slot, FRONT]), load(queues, slot)
        turn_over(queues, nodes, slot)
        last, node = 0, first
        while node:
            store(nodes, node, merge(load(nodes, node), back))
            last, node = node, int(nodes[node, NEXT])
        if last:
            nodes[last, NEXT], queues[slot, FRONT] = queues[slot, FRONT], first
        return int(queues[slot, FRONT])

    return Stacks(oldest, rows_after, push, insert, flatten)


@functools.cache
def recall(algebra: Algebra, memory: Memory) -> Recall:
    load, store, merge, fade = algebra.load, algebra.store, algebra.merge, algebra.fade
    empty, (_, rows_after, push, insert, _) = algebra.empty, stacks(algebra)
    windowed, fading = memory == "window", memory == "fading"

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
    ) -> int:
        node = 0
        if windowed and timed:
            grain, cutoff = grain_and_cutoff(now, latest_time(states, slot, now), span)
            stats = rows_after(queues, nodes, slot, cutoff)
            if grain > cutoff:
                before = grain_and_cutoff(states[slot, CLOCK], now, span)[0]
                last = grain > before or not states[slot, STEP]
                stats, node = merge(stats, row), insert(queues, nodes, slot, row, grain, last)
        elif windowed:
            # In this order, a full window's new row takes the node that its oldest gives up.
            stats = merge(rows_after(queues, nodes, slot, now - span), row)
            push(queues, nodes, slot, row, now)
        elif fading and timed:
            stats = fade(load(states, slot), row, elapsed(states, slot, now, True) / span)
        elif fading:  # by the same factor at each row, which a loop works out once
            stats = fade(load(states, slot), row, 1.0 / span)
        else:
            stats = merge(load(states, slot), row)
        store(states, slot, stats)
        return node

    @jitable
    def add_row(
        states: Floats,
        queues: Floats,
        nodes: Floats,
        slot: int,
        row: Stats,
        size: float,
        time: float,
        span: float,
        timed: bool,
    ) -> int:
        now = time if timed else states[slot, STEP] + 1.0
        node = take(states, queues, nodes, slot, row, now, span, timed)
        count_row(states, slot, size, time)
        return node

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
            cutoff = grain_and_cutoff(now, now, span)[1] if timed else now - span
            return rows_after(queues, nodes, slot, cutoff)
        if fading:
            return fade(load(states, slot), empty, elapsed(states, slot, now, timed) / span)
        return load(states, slot)

    return Recall(take, add_row, peek)


@jitable
def count_row(states: Floats, slot: int, size: float, time: float) -> None:
    """The bookkeeping that follows `take`."""
    states[slot, CLOCK] = latest_time(states, slot, time)
    states[slot, STEP] += 1.0
    states[slot, LAST_SIZE] = size


def copy_windows(queues: Floats, nodes: Floats, into_nodes: Floats, origins: Ids) -> int:
    """Copy the nodes of these queues to ones never used before, and point the queues at those.
    Notes where each came from. Returns how many there are, and with no `origins` only counts."""
    count, first = 0, int(into_nodes[0, STAMP]) + 1
    for i in range(len(queues)):
        for stack in (FRONT, BACK):
            node = int(queues[i, stack])
            if len(origins) and node:
                queues[i, stack] = first + count
            while node:
                below = int(nodes[node, NEXT])
                if len(origins):
                    into_nodes[first + count], origins[count] = nodes[node], node
                    into_nodes[first + count, NEXT] = first + count + 1 if below else 0
                node, count = below, count + 1
    into_nodes[0, STAMP] += len(origins)
    return count
