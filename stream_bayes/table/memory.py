"""How one row enters one slot's statistics: kept for good, fading, or within a window.

A window is two stacks of rows in a shared pool of nodes. New rows go on the back stack, whose
total is kept. When the front stack runs out, the back is turned over onto it, and each node then
holds the total of itself and the rows after it. Nothing is ever subtracted, so a spike leaves no
trace, and each row is merged a constant number of times.
"""

import functools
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
# A node: its row's step or time, and the node below it. Node 0 stands for "none". In these two
# places it holds the number of nodes ever used, and the first free one.
NODE_COLUMNS, (STAMP, NEXT) = ("stamp", "next"), (-2, -1)


class Recall(NamedTuple):
    """Each begins with (states, queues, nodes, slot), and ends with (span, timed). `now` is a
    time if `timed`, and otherwise the slot's step."""

    # (statistics of a row, now): merges them in.
    take: Callable[[Floats, Floats, Floats, int, Stats, float, float, bool], None]
    # (statistics of a row, its size, its time): the whole of a row's update.
    add_row: Callable[[Floats, Floats, Floats, int, Stats, float, float, float, bool], None]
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


@jitable
def drop_oldest(queues: Floats, nodes: Floats, slot: int) -> None:
    node = int(queues[slot, FRONT])
    queues[slot, FRONT] = nodes[node, NEXT]
    nodes[node, NEXT], nodes[0, NEXT] = nodes[0, NEXT], node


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

    return Stacks(oldest, rows_after, push)


@functools.cache
def recall(algebra: Algebra, memory: Memory) -> Recall:
    load, store, merge, fade = algebra.load, algebra.store, algebra.merge, algebra.fade
    empty, (_, rows_after, push) = algebra.empty, stacks(algebra)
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
    ) -> None:
        if windowed:
            # In this order, a full window's new row takes the node that its oldest gives up.
            stats = merge(rows_after(queues, nodes, slot, now - span), row)
            push(queues, nodes, slot, row, now)
        elif fading:
            stats = fade(load(states, slot), row, elapsed(states, slot, now, timed) / span)
        else:
            stats = merge(load(states, slot), row)
        store(states, slot, stats)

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
    ) -> None:
        now = time if timed else states[slot, STEP] + 1.0
        take(states, queues, nodes, slot, row, now, span, timed)
        count_row(states, slot, size, time)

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
            return fade(load(states, slot), empty, elapsed(states, slot, now, timed) / span)
        return load(states, slot)

    return Recall(take, add_row, peek)


@jitable
def count_row(states: Floats, slot: int, size: float, time: float) -> None:
    """The bookkeeping that follows `take`."""
    states[slot, CLOCK] = max(states[slot, CLOCK], time) if states[slot, STEP] else time
    states[slot, STEP] += 1.0
    states[slot, LAST_SIZE] = size


def copy_windows(
    queues: Floats, nodes: Floats, slots: Ids, into_queues: Floats, into_nodes: Floats, to: Ids
) -> int:
    """Give each slot in `to` a copy of a slot's window, in nodes never used before. Returns how
    many that takes, and with no `to` only counts them."""
    used = first = int(into_nodes[0, STAMP])
    for i in range(len(slots)):
        if len(to):
            into_queues[to[i]] = queues[slots[i]]
        for stack in (FRONT, BACK):
            node = int(queues[slots[i], stack])
            if len(to) and node:
                into_queues[to[i], stack] = used + 1
            while node:
                used, below = used + 1, int(nodes[node, NEXT])
                if len(to):
                    into_nodes[used] = nodes[node]
                    into_nodes[used, NEXT] = used + 1 if below else 0
                node = below
    if len(to):
        into_nodes[0, STAMP] = used
    return used - first
