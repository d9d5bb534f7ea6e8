"""Owns the arrays of `runs`: makes room in them, and copies runs out and in."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.histograms.runs import HEAD_COLUMNS, LENGTH, ROOM, START, Runs, copy_runs


class Counts(NamedTuple):
    """A copy of some runs, one after the other."""

    lengths: Ids
    buckets: NDArray[np.int32]
    counts: Floats

    @property
    def owners(self) -> Ids:
        return np.arange(len(self.lengths)).repeat(self.lengths)

    def tallies(self, line: int) -> Floats:
        """For each run, its sum without the line's bucket and those above, and with the former."""
        owners, ends = self.owners, (self.buckets < line, self.buckets <= line)
        sums = [np.bincount(owners, self.counts * under, len(self.lengths)) for under in ends]
        return np.array(sums, np.float64).T


class Pool:
    def __init__(self, cursors: int) -> None:
        self.heads, self._cursors = KeyedArray(len(HEAD_COLUMNS)), KeyedArray(2 * cursors)
        self.lines, self._tallies = np.empty(0, np.int64), KeyedArray(0)
        self._buckets, self._counts = np.ones(1, np.int32), np.zeros(1)

    @property
    def slot_bytes(self) -> int:
        return self.heads.row_bytes + self._cursors.row_bytes

    def runs(self, slots: int) -> Runs:
        heads, cursors = self.heads.grow(slots), self._cursors.grow(slots)
        tallies = self._tallies.grow(slots)
        return Runs(heads, self._buckets, self._counts, cursors, self.lines, tallies)

    def follow(self, lines: list[int]) -> None:
        """Keep tallies at these buckets from now on."""
        if lines != self.lines.tolist():
            own = self.copied(np.arange(self.heads.size))
            self.lines = np.array(lines, np.int64)
            self._tallies.restore(np.hstack([own.tallies(line) for line in lines]))

    def enlarge(self) -> None:
        """Close the gaps that runs left when they moved, and add room for any to move again."""
        heads = self.heads.used
        rooms = heads[:, ROOM].astype(np.int64)
        starts, used = 1 + np.cumsum(rooms) - rooms, 1 + int(rooms.sum())
        spare = used // 4 + 2 * int(rooms.max()) + 4 * int(np.sum(rooms == 0)) + 32
        self._buckets, self._counts = self._moved(heads, starts, used + spare)
        heads[:, START], self._buckets[0] = starts, used

    def copied(self, slots: Ids) -> Counts:
        heads = self.runs(int(slots.max(initial=-1)) + 1).heads[slots]
        lengths = heads[:, LENGTH].astype(np.int64)
        starts = np.cumsum(lengths) - lengths
        return Counts(lengths, *self._moved(heads, starts, int(lengths.sum())))

    def _moved(self, heads: Floats, to: Ids, size: int) -> tuple[NDArray[np.int32], Floats]:
        starts, lengths = (frozen(heads[:, column], np.int64) for column in (START, LENGTH))
        buckets, counts = np.zeros(size, np.int32), np.zeros(size)
        for pool, into in ((self._buckets, buckets), (self._counts, counts)):
            copy_runs.for_rows(len(lengths))(pool, starts, lengths, into, to)
        return buckets, counts

    def state(self, slots: Ids) -> State:
        """Of these slots, in as few bytes as lose nothing. Cursors find their places again."""
        own, runs = self.copied(slots), self.runs(0)
        whole = own.counts.max(initial=0) < 2**32 and not (own.counts % 1).any()
        kind = np.min_scalar_type(int(own.counts.max(initial=0))) if whole else np.float64
        # Each run's first bucket, and the steps from there on.
        steps, firsts = np.diff(own.buckets, prepend=0), (np.cumsum(own.lengths) - own.lengths)
        steps[firsts := firsts[own.lengths > 0]] = 0
        return {
            "columns": list(HEAD_COLUMNS),
            "heads": runs.heads[slots],
            "first_buckets": own.buckets[firsts],
            "steps": steps.astype(np.min_scalar_type(int(steps.max(initial=0)))),
            "counts": own.counts.astype(kind),
            "lines": self.lines,
            "tallies": runs.tallies[slots],
        }

    def restore(self, state: State) -> None:
        self.heads.restore(state["heads"])
        heads = self.heads.used
        lengths = heads[:, LENGTH].astype(np.int64)
        starts = np.cumsum(lengths) - lengths
        heads[:, START], heads[:, ROOM] = 1 + starts, lengths
        climbs, filled = np.cumsum(state["steps"], dtype=np.int64), lengths > 0
        buckets = climbs + (state["first_buckets"] - climbs[starts[filled]]).repeat(lengths[filled])
        self._buckets = np.concatenate([[1 + len(buckets)], buckets], dtype=np.int32)
        self._counts = np.concatenate([[0.0], state["counts"]])
        self._cursors.restore(np.zeros((len(heads), self._cursors.rows.shape[1])))
        self.lines = np.array(state["lines"], np.int64)
        self._tallies.restore(state["tallies"])

    def __getstate__(self) -> State:
        cursors = self._cursors.rows.shape[1] // 2
        return {"cursors": cursors, **self.state(np.arange(self.heads.size))}

    def __setstate__(self, state: State) -> None:
        Pool.__init__(self, state["cursors"])
        self.restore(state)
