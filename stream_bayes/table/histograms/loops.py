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
    recall,
    stacks,
)
from stream_bayes.table.model import Memory

# A state starts with the family's view. A traced one goes on with the tallies, in units of n.
N, MEAN, LOWER, UPPER, ROBUST_LOWER, ROBUST_UPPER, Q, TALLIES = range(8)
CURSORS = 5  # for each level: those of the estimate and the bounds, in the order above
_BUCKET, _WEIGHT = map(QuantileFamily.statistics.index, ("first_bucket", "first_weight"))
TIE = 1e-10  # of the total: sums that differ by less are equal but for rounding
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
def _sliding(algebra: Algebra) -> Callable[[Runs, Floats, Floats, int, float], bool]:
    oldest = stacks(algebra).oldest

    @jitable
    def slide(runs: Runs, queues: Floats, nodes: Floats, slot: int, cutoff: float) -> bool:
        """Take the rows that leave a window out of its counts. If they were far heavier than the
        rest, subtracting would leave a trace of them, so the rest are counted afresh."""
        node = oldest(queues, nodes, slot)
        while node and nodes[node, STAMP] <= cutoff:
            subtract(runs, slot, int(nodes[node, _BUCKET]), nodes[node, _WEIGHT])
            drop_oldest(queues, nodes, slot)
            node = oldest(queues, nodes, slot)
        if runs.heads[slot, TOTAL] >= _MOST_FALL * runs.heads[slot, PEAK]:
            return True
        rescale(runs, slot, 0.0)
        for stack in (FRONT, BACK):
            node = int(queues[slot, stack])
            while node:
                if not add(runs, slot, int(nodes[node, _BUCKET]), nodes[node, _WEIGHT]):
                    runs.heads[slot, PEAK] = math.inf  # so that the count begins again
                    return False
                node = int(nodes[node, NEXT])
        return True

    return slide


@functools.cache
def scan(algebra: Algebra, memory: Memory) -> Kernel[..., int]:
    """Takes each row into its slot, and writes a state for each level after it.

    A level's design effect is that of whether each row is above the estimate of the rows so far.
    The error in a quantile is proportional to the error in that share.
    """
    windowed, fading = memory == "window", memory == "fading"
    lift, read, load = algebra.lift, algebra.effective, algebra.load
    add_row, slide = recall(algebra, memory).add_row, _sliding(algebra)
    track, effect_of, _ = steps(None, fading, windowed)

    def scan_histograms(
        first: int,
        pool: tuple[Floats, NDArray[np.int32], Floats, Floats, Ids, Floats],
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
        for i in range(first, len(slots)):
            slot = slots[i]
            if not math.isnan(values[i]):
                bucket = bucket_of(edges, index, values[i])
                weight, time = weights[i] if len(weights) else 1.0, times[i] if len(times) else 0.0
                now = time if timed else states[slot, STEP] + 1.0
                if windowed and not slide(runs, queues, nodes, slot, now - span):
                    return i
                amount = weight * gain(runs, slot, now, span) if fading and weight else weight
                if not add(runs, slot, bucket, amount):
                    return i
                row = lift(float(bucket), 1.0, weight)
                add_row(states, queues, nodes, slot, row, 1.0, time, span, timed)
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
    pool: tuple[Floats, NDArray[np.int32], Floats, Floats, Ids, Floats],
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
