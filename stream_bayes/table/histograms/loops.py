"""The loops over rows. Each returns how many it has done, which is fewer than all when the pool is
full. Whatever a row does before it finds that out can safely be done again."""

import functools
import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from stream_bayes.families.algebra import Algebra
from stream_bayes.families.quantile import QuantileFamily, rows_outside
from stream_bayes.special.buckets import bucket_of, ends
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.dependence.steps import steps
from stream_bayes.table.dependence.tracker import widen
from stream_bayes.table.histograms.runs import (
    LENGTH,
    PEAK,
    START,
    TOTAL,
    Runs,
    add,
    gain,
    rescale,
    seek,
    subtract,
)
from stream_bayes.table.memory import (
    BACK,
    CLOCK,
    FRONT,
    LAST_SIZE,
    NEXT,
    STAMP,
    STEP,
    drop_oldest,
    grain_and_cutoff,
    latest_time,
    recall,
    stacks,
)
from stream_bayes.table.model import Memory

# A state starts with the family's view. A traced one goes on with the tallies, in units of n.
N, MEAN, LOWER, UPPER, ROBUST_LOWER, ROBUST_UPPER, Q, TALLIES = range(8)
CURSORS = 5  # for each level: those of the estimate and the bounds, in the order above
_BUCKET, _WEIGHT = map(QuantileFamily.statistics.index, ("first_bucket", "first_weight"))
TIE = 1e-10  # of the total: sums that differ by less are equal but for rounding
_Arrays = tuple[Floats, NDArray[np.int32], Floats, Floats, Ids, Floats]  # those of `Runs`
_MOST_FALL = 1e-4  # of a window's total from its peak, before the rounding of that peak shows


@jitable
def _estimate(runs: Runs, slot: int, level: int, q: float) -> int:
    return seek(runs, slot, CURSORS * level, (q - TIE) * runs.heads[slot, TOTAL])


@jitable
def _bound(
    runs: Runs, edges: Floats, ranks: Floats, slot: int, level: int, column: int, n: float
) -> float:
    """The outer edge of the bucket that holds the bounding row, among what count as n rows."""
    upper, total = (column - LOWER) % 2, runs.heads[slot, TOTAL]
    outside = rows_outside(ranks, 2 * level + upper, n)
    if outside < 0.0 or not runs.heads[slot, LENGTH]:
        return math.inf if upper else -math.inf
    rank = total * (1.0 - outside / n if upper else outside / n)
    low, high = ends(edges, seek(runs, slot, CURSORS * level + column - MEAN, rank))
    return high if upper else low


@jitable
def _describe(
    runs: Runs,
    edges: Floats,
    ranks: Floats,
    slot: int,
    level: int,
    widening: float,
    into: Floats,
    at: int,
) -> None:
    """Complete a state that has its n and q."""
    n, total = into[at, N], runs.heads[slot, TOTAL]
    into[at, MEAN] = math.nan
    if runs.heads[slot, LENGTH] and n > 0.0:
        low, high = ends(edges, _estimate(runs, slot, level, into[at, Q]))
        into[at, MEAN] = (low + high) / 2.0
    for column in range(LOWER, ROBUST_UPPER + 1):
        robust = column >= ROBUST_LOWER
        if robust and widening == 1.0:
            into[at, column] = into[at, column - 2]
        else:
            worth = n / (widening * widening) if robust else n
            into[at, column] = _bound(runs, edges, ranks, slot, level, column, worth)
    for place in range(min(runs.tallies.shape[1], into.shape[1] + STEP - TALLIES)):
        into[at, TALLIES + place] = runs.tallies[slot, place] * (n / total if total > 0.0 else 0.0)


@functools.cache
def _sliding(algebra: Algebra, timed: bool) -> Callable[..., bool]:
    oldest = stacks(algebra).oldest

    @jitable
    def held(grains: Runs, nodes: Floats, node: int, place: int) -> tuple[int, float]:
        """One of a node's buckets, with its count."""
        if not timed:
            return int(nodes[node, _BUCKET]), nodes[node, _WEIGHT]
        at = int(grains.heads[node, START]) + place
        return int(grains.buckets[at]), grains.counts[at]

    @jitable
    def slide(
        runs: Runs, grains: Runs, queues: Floats, nodes: Floats, slot: int, cutoff: float
    ) -> bool:
        """Take the rows that leave a window out of its counts. If they were far heavier than the
        rest, subtracting would leave a trace of them, so the rest are counted afresh."""
        node = oldest(queues, nodes, slot)
        while node and nodes[node, STAMP] <= cutoff:
            for place in range(int(grains.heads[node, LENGTH]) if timed else 1):
                bucket, count = held(grains, nodes, node, place)
                subtract(runs, slot, bucket, count)
            if timed:
                grains.heads[node, LENGTH] = 0.0
            drop_oldest(queues, nodes, slot)
            node = oldest(queues, nodes, slot)
        if runs.heads[slot, TOTAL] >= _MOST_FALL * runs.heads[slot, PEAK]:
            return True
        rescale(runs, slot, 0.0)
        for stack in (FRONT, BACK):
            node = int(queues[slot, stack])
            while node:
                for place in range(int(grains.heads[node, LENGTH]) if timed else 1):
                    bucket, count = held(grains, nodes, node, place)
                    if not add(runs, slot, bucket, count):
                        runs.heads[slot, PEAK] = math.inf  # so that the count begins again
                        return False
                node = int(nodes[node, NEXT])
        return True

    return slide


@functools.cache
def scan(algebra: Algebra, memory: Memory, grained: bool) -> Kernel[..., int]:
    """Takes each row into its slot, and writes a state for each level after it.

    A level's design effect is that of whether each row is above the estimate of the rows so far.
    The error in a quantile is proportional to the error in that share.

    A window in time is `grained`: each of its nodes has a run of its own. If that has no room for
    a row which is in the totals already, `unfiled` keeps the node until the loop is called again.
    """
    windowed, fading = memory == "window", memory == "fading"
    lift, read, load = algebra.lift, algebra.effective, algebra.load
    add_row, slide = recall(algebra, memory).add_row, _sliding(algebra, grained)
    track, effect_of, _ = steps(None, fading, windowed)

    def scan_histograms(
        first: int,
        pool: _Arrays,
        node_pool: _Arrays,
        unfiled: Ids,
        totals: tuple[Floats, Floats, Floats],
        trackers: Floats,
        settings: tuple[float, bool, bool],
        tables: tuple[Floats, Ids, Floats, Floats, Floats],
        rows: tuple[Ids, Floats, Floats, Floats],
        after: Floats,
        effects: Floats,
    ) -> int:
        runs, (states, queues, nodes), (span, timed, survey) = Runs(*pool), totals, settings
        (edges, index, levels, ranks, ratios), (slots, values, weights, times) = tables, rows
        grains = Runs(*node_pool)
        for i in range(first, len(slots)):
            slot, observed = slots[i], not math.isnan(values[i])
            time = times[i] if len(times) and observed else states[slot, CLOCK]
            now = time if timed else states[slot, STEP] + observed
            stamp, cutoff = now, now - span
            if grained:
                stamp, cutoff = grain_and_cutoff(now, latest_time(states, slot, now), span)
            if windowed and not slide(runs, grains, queues, nodes, slot, cutoff):
                return i
            if observed:
                bucket = bucket_of(edges, index, values[i])
                weight = 0.0 if grained and stamp <= cutoff else weights[i] if len(weights) else 1.0
                amount = weight * gain(runs, slot, now, span) if fading and weight else weight
                if not unfiled[0]:
                    if not add(runs, slot, bucket, amount):
                        return i
                    row = lift(float(bucket), 1.0, weight)
                    unfiled[0] = add_row(states, queues, nodes, slot, row, 1.0, time, span, timed)
                node = unfiled[0]
                if grained and node:
                    if node >= len(grains.heads) or not add(grains, node, bucket, amount):
                        return i
                    unfiled[0] = 0
                for level in range(len(levels) if len(trackers) else 0):
                    above = amount > 0.0 and bucket > _estimate(runs, slot, level, levels[level])
                    series = slot * len(levels) + level
                    track(trackers, series, 1.0 if above else 0.0, 1.0, weight, time, span, timed)
            for level in range(len(levels) if len(after) else 0):
                at, widening = i * len(levels) + level, 1.0
                if len(effects):
                    effect, freedom = effect_of(trackers, slot * len(levels) + level, survey)
                    effects[at, 0], effects[at, 1] = effect, freedom
                    widening = widen(effect, freedom, ratios)
                after[at, N], after[at, Q] = read(load(states, slot))[0], levels[level]
                for column in (STEP, CLOCK, LAST_SIZE):
                    after[at, column] = states[slot, column]
                _describe(runs, edges, ranks, slot, level, widening, after, at)
        return len(slots)

    return Kernel(scan_histograms, interpreted_rows=12_000, allocates=False)


def _pour(
    first: int,
    pool: _Arrays,
    half_life: float,
    slots: Ids,
    buckets: NDArray[np.int32],
    counts: Floats,
    landmarks: Floats,
) -> int:
    """Adds another store's counts. `half_life` is infinite where nothing fades."""
    runs = Runs(*pool)
    for i in range(first, len(slots)):
        amount = counts[i] * gain(runs, slots[i], landmarks[i], half_life)
        if not add(runs, slots[i], int(buckets[i]), amount):
            return i
    return len(slots)


pour = Kernel(_pour, interpreted_rows=1_000, allocates=False)
