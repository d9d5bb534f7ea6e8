"""The loops over rows, made once per family. An optional array is empty when it is left out."""

import functools
import math
from typing import Any, TypeAlias

from stream_bayes.families.algebra import Algebra, loader, scores
from stream_bayes.families.base import Family
from stream_bayes.families.capabilities import Predicts
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.arrays import BLOCK, fetch_ahead
from stream_bayes.table.memory import (
    CLOCK,
    FRONT,
    LAST_SIZE,
    NEXT,
    STAMP,
    STATE_COLUMNS,
    STEP,
    grain_and_cutoff,
    link,
    recall,
    stacks,
)
from stream_bayes.table.model import Memory

Loop: TypeAlias = Kernel[..., Any]


@functools.cache
def scan(algebra: Algebra, memory: Memory) -> Loop:
    """Takes each row into its slot, and notes the slot's state before and after it."""
    lift, load, store, empty = algebra.lift, algebra.load, algebra.store, algebra.empty
    (_, add_row, peek), width = recall(algebra, memory), len(empty) + len(STATE_COLUMNS)

    @jitable
    def copy_state(states: Floats, slot: int, into: Floats, at: int) -> None:
        for place in range(width):
            into[at, place] = states[slot, place]

    def scan(
        states: Floats,
        queues: Floats,
        nodes: Floats,
        span: float,
        timed: bool,
        slots: Ids,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        times: Floats,
        restarts: Floats,
        before: Floats,
        after: Floats,
    ) -> float:
        fetched = 0.0
        for start in range(0, len(slots), BLOCK):
            fetched += fetch_ahead(states, slots, start)
            for i in range(start, min(start + BLOCK, len(slots))):
                slot = slots[i]
                if len(before):
                    copy_state(states, slot, before, i)
                if not math.isnan(values[i]):
                    size = sizes[i] if len(sizes) else 1.0
                    time = times[i] if len(times) else 0.0
                    row = lift(values[i], size, weights[i] if len(weights) else 1.0)
                    if len(restarts) and restarts[i, 0] > 0.0:
                        peek(states, queues, nodes, slot, math.inf, span, timed)  # empties a window
                        store(states, slot, empty)
                        row = load(restarts, i)
                    add_row(states, queues, nodes, slot, row, size, time, span, timed)
                if len(after):
                    copy_state(states, slot, after, i)
        return fetched

    return Kernel(scan, allocates=False)


@functools.cache
def absorb(algebra: Algebra) -> Loop:
    """Merges each of `others` into a slot. `half_life` is infinite where nothing fades."""
    load, store, fade = algebra.load, algebra.store, algebra.fade

    def absorb(states: Floats, half_life: float, slots: Ids, others: Floats) -> None:
        for i in range(len(slots)):
            slot = slots[i]
            lead = others[i, CLOCK] - states[slot, CLOCK]
            store(states, slot, fade(load(states, slot), load(others, i), lead / half_life))
            states[slot, STEP] += others[i, STEP]
            if lead >= 0.0:
                states[slot, CLOCK] = others[i, CLOCK]
                states[slot, LAST_SIZE] = others[i, LAST_SIZE]

    return Kernel(absorb)


@functools.cache
def join_windows(algebra: Algebra) -> Loop:
    """Follows `absorb` for windows in time. `others` are queues whose nodes are in `nodes`."""
    load = algebra.load
    store = algebra.store
    merge = algebra.merge
    flatten = stacks(algebra).flatten

    def join_windows(
        states: Floats, queues: Floats, nodes: Floats, span: float, slots: Ids, others: Floats
    ) -> None:
        for i in range(len(slots)):
            slot, above = slots[i], 0
            node, other = flatten(queues, nodes, slot), flatten(others, nodes, i)
            while node or other:
                if not node or (other and nodes[other, STAMP] < nodes[node, STAMP]):
                    node, other = other, node
                store(nodes, node, merge(load(nodes, node), load(nodes, other)))
                link(queues, nodes, slot, FRONT, above, node)
                above, node = node, int(nodes[node, NEXT])
            # Nodes that are now too old stay until the next row: a histogram has to hear of them.
            node, now = int(queues[slot, FRONT]), states[slot, CLOCK]
            while node and nodes[node, STAMP] <= grain_and_cutoff(now, now, span)[1]:
                node = int(nodes[node, NEXT])
            store(states, slot, load(nodes, node))

    return Kernel(join_windows, interpreted_rows=200, allocates=False)


@functools.cache
def describe(family: type[Family], algebra: Algebra) -> Loop:
    """Fills n, mean, variance, noise variance, the parameters and the statistics, one column per
    state. `priors` has one row for all states, or one for each."""
    posterior, moments, read = family.posterior, family.moments, algebra.read
    load_prior = loader(len(family.defaults))

    def describe(
        priors: Floats,
        states: Floats,
        n: Floats,
        mean: Floats,
        variance: Floats,
        noise_variance: Floats,
        parameters: Floats,
        statistics: Floats,
    ) -> None:
        for i in range(len(states)):
            stats = read(states, i)
            params = posterior(load_prior(priors, min(i, len(priors) - 1)), stats)
            centre, spread, noise = moments(params)
            if len(n):
                n[i] = stats[0]
            if len(mean):
                mean[i] = centre
            if len(variance):
                variance[i] = spread
            if len(noise_variance):
                noise_variance[i] = noise
            for place in range(len(parameters)):
                parameters[place, i] = params[place]
            for place in range(len(statistics)):
                statistics[place, i] = stats[place]

    return Kernel(describe, interpreted_rows=4_000, allocates=False)


@functools.cache
def score(family: type[Predicts], algebra: Algebra) -> Loop:
    """Fills the log predictive density of `values` or, given none, the log evidence."""
    posterior, read, load_prior = family.posterior, algebra.read, loader(len(family.defaults))
    log_evidence, log_predictive = scores(family)

    def score(priors: Floats, states: Floats, values: Floats, sizes: Floats, out: Floats) -> None:
        for i in range(len(states)):
            prior, stats = load_prior(priors, min(i, len(priors) - 1)), read(states, i)
            if len(values):
                size = sizes[i] if len(sizes) else 1.0
                out[i] = log_predictive(posterior(prior, stats), values[i], size)
            else:
                out[i] = log_evidence(prior, stats)

    return Kernel(score)
