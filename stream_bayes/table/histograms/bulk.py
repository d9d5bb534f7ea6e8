"""A long, plain column for one slot that forgets nothing, several times quicker than row by row."""

import numpy as np
from numpy.typing import NDArray

from stream_bayes.special.buckets import bucket_of, division
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.arrays import frozen
from stream_bayes.table.histograms.loops import TIE
from stream_bayes.table.histograms.pool import Counts


def _fill_buckets(
    edges: Floats, index: Ids, values: Floats, buckets: NDArray[np.int32], counts: Floats
) -> None:
    for i in range(len(values)):
        buckets[i] = bucket = bucket_of(edges, index, values[i])
        counts[bucket] += 1.0


def _count_above(
    buckets: NDArray[np.int32], places: Ids, counts: Floats, q: float, cuts: Ids, out: Floats
) -> None:
    total, estimate, before = counts.sum(), 0, 0.0
    for piece in range(len(out)):
        above = 0
        for i in range(cuts[piece], cuts[piece + 1]):
            place = places[buckets[i]]
            counts[place] += 1.0
            total, before = total + 1.0, before + (place < estimate)
            rank = (q - TIE) * total
            while estimate > 0 and before > rank:
                estimate -= 1
                before -= counts[estimate]
            while before + counts[estimate] <= rank:
                before += counts[estimate]
                estimate += 1
            above += place > estimate
        out[piece] = above


_fill, _count = Kernel(_fill_buckets), Kernel(_count_above)


class Column:
    def __init__(self, values: Floats) -> None:
        edges, index = division()
        self.buckets, counts = np.empty(len(values), np.int32), np.zeros(2 * len(edges))
        _fill.for_rows(len(values))(edges, index, frozen(values), self.buckets, counts)
        used = np.flatnonzero(counts > 0)
        self.counts = Counts(np.array([len(used)]), used.astype(np.int32), counts[used])

    def shares_above(self, earlier: Counts, q: float, cuts: Ids) -> Floats:
        """For each piece, the share of its rows that are above the estimate of the rows so far."""
        every = np.union1d(earlier.buckets, self.counts.buckets)
        places, counts = np.empty(every[-1] + 1, np.int64), np.zeros(len(every))
        places[every] = np.arange(len(every))
        counts[places[earlier.buckets]] = earlier.counts
        above = np.empty(len(cuts) - 1)
        _count.for_rows(len(self.buckets))(self.buckets, places, counts, q, cuts, above)
        return above / np.diff(cuts)
