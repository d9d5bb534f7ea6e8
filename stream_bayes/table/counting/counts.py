"""The counts of the periods that are still open, and the observations that they become."""

import math
from collections.abc import Iterator

import numpy as np
import polars as pl

from stream_bayes.inputs.observations import SOURCE, VALUE, WEIGHT, key_column
from stream_bayes.rules.keys import to_keys
from stream_bayes.support.types import Flags, Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray
from stream_bayes.table.keys import KeyIndex, Numbering, hash_pairs, rows_at
from stream_bayes.table.memory import STEP
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.regrouping import EarlierSources

_MOST_CELLS = 1 << 18  # of a frame, and of rows that wait to be added up
Cells = tuple[Ids, Ids, Floats]  # periods, slots and counts


class OpenCounts:
    """A slot is a key and a source. It gets a count for every period from its first row on, until
    it has had no row for `idle` periods."""

    def __init__(self, table: PosteriorTable, idle: float) -> None:
        self._by = [key_column(place) for place in range(len(table.layout.by))]
        self._sources, self._idle = len(table.layout.sources), idle
        self._index = KeyIndex(to_keys)
        self._last = KeyedArray(fill=-math.inf)  # each slot's last closed period with a row
        self._parts: list[Cells] = [(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))]
        self._waiting = 0

    def add(self, rows: pl.DataFrame, periods: Ids) -> None:
        slots = (
            self._index.ids_of_rows(pl.DataFrame([rows[name] for name in self._by]), len(rows))
            * self._sources
        )
        slots += rows[SOURCE].to_numpy() if SOURCE in rows else 0
        counts = rows[VALUE] * rows[WEIGHT] if WEIGHT in rows else rows[VALUE]
        self._parts.append((periods, slots, counts.to_numpy()))
        self._waiting += len(rows) + 100  # a part takes as much memory as some rows do
        if self._waiting > _MOST_CELLS + len(self._parts[0][0]):
            self.cells()

    def cells(self) -> Cells:
        """By period. Each is summed in the order of its rows, wherever batches have ended."""
        if self._waiting:
            periods, slots, counts = map(np.concatenate, zip(*self._parts, strict=True))
            numbers, firsts = Numbering()(hash_pairs(periods, slots))
            order = np.argsort(periods[firsts], kind="stable")
            firsts, sums = firsts[order], np.bincount(numbers, counts).astype(np.float64)[order]
            self._parts, self._waiting = [(periods[firsts], slots[firsts], sums)], 0
        return self._parts[0]

    def move_up_to(self, period: int) -> None:
        """Count the rows of earlier periods in this one."""
        periods, slots, counts = self.cells()
        self._parts, self._waiting = [(np.maximum(periods, period), slots, counts)], len(periods)

    def close(self, starts: range) -> Iterator[tuple[range, Ids, pl.DataFrame]]:
        """For some of these periods at a time: which of them each row is of, and the rows."""
        order = self._in_order()
        self._last.grow(len(order))
        step = _MOST_CELLS // (len(order) + 1) + 1
        for at in range(0, len(starts), step):
            part = starts[at : at + step]
            counts, wanted = self._take(part)
            places, ranks = np.nonzero(wanted[:, order])
            keys, sources = np.divmod(order[ranks], self._sources)
            columns = {VALUE: counts[places, order[ranks]], SOURCE: sources.astype(np.uint8)}
            named = zip(self._by, rows_at(self._index.keys, keys), strict=True)
            if len(places):
                yield part, places, pl.DataFrame(columns | dict(named))
        self._forget_idle(starts.stop)

    def _in_order(self) -> Ids:
        """Slots by their keys' text: unlike ids, that is the same wherever batches have ended."""
        keys = self._index.keys
        if not len(keys):
            return self._slots_of(np.arange(0 if self._by else 1))
        return self._slots_of(keys.select(pl.arg_sort_by(keys.columns).cast(int)).to_numpy()[:, 0])

    def _slots_of(self, ids: Ids) -> Ids:
        return (ids[:, None] * self._sources + np.arange(self._sources)).ravel()

    def _take(self, starts: range) -> tuple[Floats, Flags]:
        """By period and slot: the count, and whether the slot gets one."""
        periods, slots, sums = self.cells()
        due, last = periods.searchsorted(starts[-1], "right"), self._last.used
        counts, seen = np.zeros((len(starts), len(last))), np.tile(last, (len(starts), 1))
        at = periods[:due] - starts[0], slots[:due]
        counts[at], seen[at] = sums[:due], periods[:due]
        last[:] = np.maximum.accumulate(seen, out=seen)[-1]
        self._parts = [(periods[due:], slots[due:], sums[due:])]
        return counts, np.array(starts)[:, None] - seen < self._idle

    def _forget_idle(self, period: int) -> None:
        periods, slots, counts = self.cells()
        active = period - self._last.used < self._idle
        active[slots] = True
        if self._by and not (kept := active.reshape(-1, self._sources).any(axis=1)).all():
            ids, sources = np.divmod(slots, self._sources)
            self._parts = [(periods, (np.cumsum(kept) - 1)[ids] * self._sources + sources, counts)]
            self._last.retain(self._slots_of(np.flatnonzero(kept)))
            self._index.restore(rows_at(self._index.keys, np.flatnonzero(kept)))

    def adopt(self, table: PosteriorTable, periods: Ids) -> None:
        """Take on the table's keys, given the period of each slot's clock."""
        self._index.restore(table.index.keys)
        used = table.store.progress(len(periods))[:, STEP] > 0
        self._last.restore(np.where(used, periods, -math.inf))

    def state(self) -> State:
        return {"keys": self._index.keys, "last": self._last.used, "cells": list(self.cells())}

    def restore(self, state: State, earlier: EarlierSources) -> None:
        self._index.restore(state["keys"])
        last = earlier.regrouped(state["last"].reshape(-1, earlier.count), -math.inf)
        self._last.restore(last.ravel())
        periods, slots, counts = state["cells"]
        keys, sources = np.divmod(slots, earlier.count)
        kept, sources = np.nonzero(sources[:, None] == earlier.ids)
        self._parts = [(periods[kept], keys[kept] * self._sources + sources, counts[kept])]
