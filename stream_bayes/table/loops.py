"""The loops over rows, made once per family. An optional array is empty when it is left out."""

import functools
import math
from typing import TypeAlias

import numpy as np

from stream_bayes.families.base import EMPTY, Family, Params, Stats
from stream_bayes.families.derived import derived
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.memory import (
    CLOCK,
    LAST_SIZE,
    STEP,
    copy_state,
    count_row,
    load,
    recall,
    store,
)
from stream_bayes.table.model import Memory

Loop: TypeAlias = Kernel[..., None]
_LANES = 128


@functools.cache
def scan(family: type[Family], memory: Memory) -> Loop:
    """Takes each row into its slot, and notes the slot's state before and after it."""
    lift, (take, peek) = family.lift, recall(family, memory)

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
    ) -> None:
        for i in range(len(slots)):
            slot = slots[i]
            if len(before):
                copy_state(states, slot, before, i)
            if not math.isnan(values[i]):
                size = sizes[i] if len(sizes) else 1.0
                time = times[i] if len(times) else 0.0
                row = lift(values[i], size, weights[i] if len(weights) else 1.0)
                if len(restarts) and restarts[i, 0] > 0.0:
                    peek(states, queues, nodes, slot, math.inf, span, timed)  # empties a window
                    store(states, slot, EMPTY)
                    row = load(restarts, i)
                now = time if timed else states[slot, STEP] + 1.0
                take(states, queues, nodes, slot, row, now, span, timed)
                count_row(states, slot, size, time)
            if len(after):
                copy_state(states, slot, after, i)

    return Kernel(scan, allocates=False)


@functools.cache
def fold(family: type[Family]) -> Kernel[[Floats], tuple[Stats, int, int]]:
    """The statistics of unweighted rows of size 1, with the numbers missing and refused.

    Rows are dealt out to lanes that don't wait for each other, which lets the loop use SIMD.
    """
    accepts, lift, merge = family.accepts, family.lift, family.merge

    def fold(values: Floats) -> tuple[Stats, int, int]:
        lanes = np.zeros(5 * _LANES)
        missing = unusable = 0
        for start in range(0, len(values), _LANES):
            block = values[start : start + _LANES]
            for j in range(len(block)):
                usable = accepts(block[j], 1.0)
                missing += block[j] != block[j]
                unusable += not usable
                row = lift(block[j] if usable else 0.0, 1.0, 1.0 if usable else 0.0)
                a, b, c, d, e = j, j + _LANES, j + 2 * _LANES, j + 3 * _LANES, j + 4 * _LANES
                lane = merge((lanes[a], lanes[b], lanes[c], lanes[d], lanes[e]), row)
                lanes[a], lanes[b], lanes[c], lanes[d], lanes[e] = lane
        total = EMPTY
        by_lane = lanes.reshape(5, _LANES).T
        for j in range(min(len(values), _LANES)):
            total = merge(total, load(by_lane, j))
        return total, missing, unusable - missing

    return Kernel(fold)


@functools.cache
def absorb(family: type[Family]) -> Loop:
    """Merges each of `others` into a slot. `half_life` is infinite where nothing fades."""
    fade = derived(family).fade

    def absorb(states: Floats, half_life: float, slots: Ids, others: Floats) -> None:
        for i in range(len(slots)):
            slot = slots[i]
            if not states[slot, STEP]:
                copy_state(others, i, states, slot)
            elif others[i, STEP]:
                lead = others[i, CLOCK] - states[slot, CLOCK]
                store(states, slot, fade(load(states, slot), load(others, i), lead / half_life))
                states[slot, STEP] += others[i, STEP]
                if lead >= 0.0:
                    states[slot, CLOCK] = others[i, CLOCK]
                    states[slot, LAST_SIZE] = others[i, LAST_SIZE]

    return Kernel(absorb)


@functools.cache
def describe(family: type[Family]) -> Loop:
    """Fills n, mean, variance, noise variance and the parameters, one column per state."""
    posterior, moments, kish = family.posterior, family.moments, derived(family).kish

    def describe(
        prior: Params,
        survey: bool,
        states: Floats,
        n: Floats,
        mean: Floats,
        variance: Floats,
        noise_variance: Floats,
        parameters: Floats,
    ) -> None:
        for i in range(len(states)):
            stats = kish(load(states, i)) if survey else load(states, i)
            params = posterior(prior, stats)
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

    return Kernel(describe)


@functools.cache
def score(family: type[Family]) -> Loop:
    """Fills the log predictive density of `values` or, given none, the log evidence."""
    posterior = family.posterior
    kish, _, log_evidence, log_predictive = derived(family)

    def score(
        prior: Params, survey: bool, states: Floats, values: Floats, sizes: Floats, out: Floats
    ) -> None:
        for i in range(len(states)):
            stats = kish(load(states, i)) if survey else load(states, i)
            if len(values):
                size = sizes[i] if len(sizes) else 1.0
                out[i] = log_predictive(posterior(prior, stats), values[i], size)
            else:
                out[i] = log_evidence(prior, stats)

    return Kernel(score)
