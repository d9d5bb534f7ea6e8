"""Each slot's occupied buckets and their counts, as a sorted run in a pool that all slots share.

A run that outgrows its room moves to the pool's end. Two kinds of running sum save a row from
adding up its run. A cursor is a place in the run with the sum of the counts before it, and follows
a rank, which moves little from row to row. A tally is the sum of the counts under a fixed line.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids

# A slot's head: where its run is, the sum of its counts, the most that this sum has been since it
# was last added up afresh, and the step or time at which a weight of 1 makes a count of 1.
HEAD_COLUMNS = ("start", "length", "room", "total", "peak", "landmark")
START, LENGTH, ROOM, TOTAL, PEAK, LANDMARK = range(6)
_LEAST_ROOM = 4
_DUST = 1e-12  # of the peak: less than this is what rounding leaves of a count
_FADED = 1e-18  # of the total
_MOST_HALF_LIVES = 32.0  # from the landmark


class Runs(NamedTuple):
    heads: Floats
    buckets: NDArray[np.int32]  # the first entry is the number of entries in use
    counts: Floats
    cursors: Floats  # for each slot, pairs of a place and a sum
    lines: Ids  # as buckets
    tallies: Floats  # for each slot and line, the sums without the line's own bucket and with it


@jitable
def _place_of(runs: Runs, slot: int, bucket: int) -> int:
    """The first place in the run that holds no lower bucket."""
    start, length = int(runs.heads[slot, START]), int(runs.heads[slot, LENGTH])
    if not length:
        return 0
    # Where rows are many, every gap between two edges is occupied, and those are 2 apart.
    middle = length // 2
    guess = min(max(middle + (bucket - int(runs.buckets[start + middle])) // 2, 0), length - 1)
    if runs.buckets[start + guess] == bucket:
        return guess
    place = 0
    while length > 1:
        half = length // 2
        place += half * int(runs.buckets[start + place + half - 1] < bucket)
        length -= half
    return place + int(runs.buckets[start + place] < bucket)


@jitable
def _open(runs: Runs, slot: int, place: int, bucket: int) -> bool:
    heads, buckets, counts = runs.heads, runs.buckets, runs.counts
    start, length = int(heads[slot, START]), int(heads[slot, LENGTH])
    if length == heads[slot, ROOM]:
        end, room = int(buckets[0]), length + length // 4 + _LEAST_ROOM
        if end + room > len(buckets):
            return False
        for i in range(length):
            buckets[end + i], counts[end + i] = buckets[start + i], counts[start + i]
        heads[slot, START], heads[slot, ROOM], buckets[0], start = end, room, end + room, end
    # Given indices that cannot be negative, the compiler moves each array as one block.
    first, moved = max(start + place, 0), length - place
    for i in range(moved):
        buckets[first + moved - i] = buckets[first + moved - i - 1]
    for i in range(moved):
        counts[first + moved - i] = counts[first + moved - i - 1]
    buckets[start + place], counts[start + place] = bucket, 0.0
    _resize(runs, slot, place, 1)
    return True


@jitable
def _resize(runs: Runs, slot: int, place: int, change: int) -> None:
    runs.heads[slot, LENGTH] += change
    for cursor in range(0, runs.cursors.shape[1], 2):
        runs.cursors[slot, cursor] += change * int(place < runs.cursors[slot, cursor])


@jitable
def _count(runs: Runs, slot: int, place: int, bucket: int, amount: float) -> None:
    runs.counts[int(runs.heads[slot, START]) + place] += amount
    runs.heads[slot, TOTAL] += amount
    for cursor in range(0, runs.cursors.shape[1], 2):
        runs.cursors[slot, cursor + 1] += amount * int(place < runs.cursors[slot, cursor])
    for line in range(len(runs.lines)):
        runs.tallies[slot, 2 * line] += amount * int(bucket < runs.lines[line])
        runs.tallies[slot, 2 * line + 1] += amount * int(bucket <= runs.lines[line])


@jitable
def _holds(runs: Runs, slot: int, place: int, bucket: int) -> bool:
    start, length = int(runs.heads[slot, START]), int(runs.heads[slot, LENGTH])
    return place < length and int(runs.buckets[start + place]) == bucket


@jitable
def add(runs: Runs, slot: int, bucket: int, amount: float) -> bool:
    """False, with nothing changed, if the pool has no room for it."""
    if amount > 0.0:
        place = _place_of(runs, slot, bucket)
        if not _holds(runs, slot, place, bucket) and not _open(runs, slot, place, bucket):
            return False
        _count(runs, slot, place, bucket, amount)
        runs.heads[slot, PEAK] = max(runs.heads[slot, PEAK], runs.heads[slot, TOTAL])
    return True


@jitable
def count_of(runs: Runs, slot: int, bucket: int) -> float:
    place = _place_of(runs, slot, bucket)
    held = _holds(runs, slot, place, bucket)
    return float(runs.counts[int(runs.heads[slot, START]) + place]) if held else 0.0


@jitable
def subtract(runs: Runs, slot: int, bucket: int, amount: float) -> None:
    place = _place_of(runs, slot, bucket)
    if not _holds(runs, slot, place, bucket):
        return
    start, length = int(runs.heads[slot, START]), int(runs.heads[slot, LENGTH])
    count = runs.counts[start + place]
    emptied = count - amount <= _DUST * runs.heads[slot, PEAK]
    _count(runs, slot, place, bucket, -(count if emptied else amount))
    if emptied:
        for i in range(start + place, start + length - 1):
            runs.buckets[i], runs.counts[i] = runs.buckets[i + 1], runs.counts[i + 1]
        _resize(runs, slot, place, -1)


@jitable
def rescale(runs: Runs, slot: int, factor: float) -> None:
    """Multiply the counts, drop any that have faded away, and take all sums afresh."""
    heads, start = runs.heads, int(runs.heads[slot, START])
    length, least = int(heads[slot, LENGTH]), _FADED * factor * heads[slot, TOTAL]
    for column in range(runs.cursors.shape[1]):
        runs.cursors[slot, column] = 0.0
    for column in range(runs.tallies.shape[1]):
        runs.tallies[slot, column] = 0.0
    heads[slot, TOTAL], kept = 0.0, 0
    for i in range(start, start + length):
        bucket, count = int(runs.buckets[i]), runs.counts[i] * factor
        if count > max(least, 0.0):
            runs.buckets[start + kept], runs.counts[start + kept] = bucket, 0.0
            _count(runs, slot, kept, bucket, count)
            kept += 1
    heads[slot, LENGTH], heads[slot, PEAK] = kept, heads[slot, TOTAL]


@jitable
def gain(runs: Runs, slot: int, now: float, half_life: float) -> float:
    """What a weight of 1 counts as at this moment. Only shares matter, so new rows count more
    where old ones would fade, and the counts need scaling only once in many half-lives."""
    lead = (now - runs.heads[slot, LANDMARK]) / half_life
    if runs.heads[slot, LENGTH] and lead <= _MOST_HALF_LIVES:
        return float(2.0**lead)
    rescale(runs, slot, 2.0 ** -max(lead, 0.0))
    runs.heads[slot, LANDMARK] = now
    return 1.0


@jitable
def seek(runs: Runs, slot: int, cursor: int, rank: float) -> int:
    """The bucket, of a run that is not empty, with which the counts add up to more than `rank`."""
    start, last = int(runs.heads[slot, START]), int(runs.heads[slot, LENGTH]) - 1
    place, before = int(runs.cursors[slot, 2 * cursor]), runs.cursors[slot, 2 * cursor + 1]
    while place > last or (place > 0 and before > rank):
        place -= 1
        before -= runs.counts[start + place]
    while place < last and before + runs.counts[start + place] <= rank:
        before += runs.counts[start + place]
        place += 1
    runs.cursors[slot, 2 * cursor], runs.cursors[slot, 2 * cursor + 1] = place, before
    return int(runs.buckets[start + place])


def _copy_runs(pool: NDArray[Any], starts: Ids, lengths: Ids, into: NDArray[Any], to: Ids) -> None:
    for run in range(len(starts)):
        into[to[run] : to[run] + lengths[run]] = pool[starts[run] : starts[run] + lengths[run]]


copy_runs = Kernel(_copy_runs, interpreted_rows=200_000)
