"""A slot's n, step and window are kept as for any family, and its counts in a pool beside them."""

import math
from collections.abc import Callable, Collection
from typing import Any, Self, cast

import numpy as np
import polars as pl

from stream_bayes.families.quantile import QuantileFamily, rank_tables
from stream_bayes.rules.rows import Observed
from stream_bayes.special.buckets import bucket_of, division
from stream_bayes.special.shapes.base import TAIL
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import by_slot, frozen
from stream_bayes.table.dependence.tracker import t_over_normal
from stream_bayes.table.histograms import loops, runs
from stream_bayes.table.histograms.bulk import Column
from stream_bayes.table.histograms.lines import LatestOdds, TracedOdds
from stream_bayes.table.histograms.pool import Counts, Pool
from stream_bayes.table.measures import line_of
from stream_bayes.table.memory import LAST_SIZE, STATE_COLUMNS, STEP
from stream_bayes.table.model import Model
from stream_bayes.table.slots import Slots
from stream_bayes.table.store import Latest, Store, Trace

_BULK_ROWS = 4096
_NOTHING = np.empty((0, 0))
_NO_VALUES = frozen(None)


class Histograms(Store):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._levels = cast(QuantileFamily, model.family).levels
        self._totals, self._pool = Slots(model), Pool(loops.CURSORS * len(self._levels))
        # A window in time has the counts of each of its nodes too, to take them out again.
        self._grained, self._grains = model.memory == "window" and model.timed, Pool(0)

    def trace(self, rows: int, measures: Collection[str] = ()) -> Trace:
        found = filter(None, map(line_of, measures))
        lines = sorted({bucket_of(*division(), line) for line, _ in found})
        return self._room(rows, 2 * len(lines))._replace(measures=measures, odds=TracedOdds(lines))

    def _room(self, rows: int, more_columns: int) -> Trace:
        rows, width = rows * len(self._levels), loops.TALLIES + more_columns + len(STATE_COLUMNS)
        effects = np.empty((rows if self._dependence else 0, 2))
        return Trace(_NOTHING, np.empty((rows, width)), effects)

    def _update(self, slots: Ids, rows: Observed, trace: Trace, restarts: Floats | None) -> None:
        if isinstance(trace.odds, TracedOdds) and trace.odds.lines:
            self._pool.follow(trace.odds.lines)
        if len(slots) >= _BULK_ROWS and not len(trace.after):
            plain = self.model.memory == "all" and rows.weights is None and rows.times is None
            if slots.min() < slots.max():
                order = by_slot(slots)
                slots, rows = slots[order], rows.part(order)
            elif plain and self._fold(slots[0], rows.values):
                return
        self._scan(slots, rows, trace, TAIL)

    def _fold(self, slot: int, values: Floats) -> bool:
        """Take a column in at once, with the result of `_scan`. False if it has too few values."""
        values = values[~missing] if (missing := np.isnan(values)).any() else values
        dependence, algebra, series = self._dependence, self.model.algebra, np.array([slot])
        tracked = self._series(series).tolist() if dependence else []
        cuts = [dependence.cuts(each, len(values)) for each in tracked if dependence]
        if not len(values) or any(cut is None for cut in cuts):
            return False
        column, earlier = Column(values), self._pool.copied(series)
        for each, q, cut in zip(tracked, self._levels, cuts, strict=False):
            assert dependence and cut is not None
            shares = column.shares_above(earlier, q, cut)
            dependence.update_summaries(each, cut, shares, np.diff(cut) * shares * (1 - shares))
        self._pour(self._pool, series, column.counts, np.zeros(1))
        state, first = self.progress(slot + 1)[slot], algebra.lift(column.buckets[0], 1.0, 1.0)
        state[:STEP] = algebra.merge(tuple(state[:STEP]), algebra.scale(first, len(values)))
        state[STEP], state[LAST_SIZE] = state[STEP] + len(values), 1.0
        return True

    def _tracked(self, rows: Observed) -> None:
        """The robust bounds after a row need its design effect, so the loop has tracked it."""

    def _scan(self, slots: Ids, rows: Observed, trace: Trace, tail: float) -> None:
        model, count = self.model, int(slots.max(initial=-1)) + 1
        levels, dependence = self._levels, self._dependence
        ranks = rank_tables(levels, tail) if len(trace.after) else _NOTHING
        ratios = t_over_normal(1 - 2 * tail) if len(trace.effects) else _NO_VALUES
        scan = loops.scan(model.algebra, model.memory, self._grained)
        loop, unfiled = scan.for_rows(len(slots) * len(levels)), np.zeros(1, np.int64)
        arguments = (
            unfiled,
            self._totals.room(count, len(slots)),
            dependence.trackers(count * len(levels)) if dependence else _NOTHING,
            (model.span, model.timed, model.survey),
            (*division(), np.array(levels), ranks, ratios),
            (frozen(slots, np.int64), *map(frozen, (rows.values, rows.weights, rows.times))),
            trace.after,
            trace.effects,
        )
        done = 0
        with np.errstate(all="ignore"):
            while (done := loop(done, *self._runs(count), *arguments)) < len(slots):
                self._runs(count)
                (self._grains if unfiled[0] else self._pool).enlarge()

    def _runs(self, slots: int) -> tuple[tuple[Any, ...], ...]:
        """Both pools' arrays, as plain tuples, with room for new nodes."""
        grains = self._grains.runs(room := 2 * self._nodes)
        return tuple(self._pool.runs(slots)), (grains.heads[:room], *grains[1:])

    @property
    def _nodes(self) -> int:
        return self._totals.nodes_used if self._grained else 0

    def read(self, slots: Ids, tail: float = TAIL) -> Trace:
        """A state for each level of each slot, with bounds that leave out `tail` on each side."""
        trace = self._room(len(slots), 1)
        self._scan(slots, Observed(np.full(len(slots), np.nan)), trace, tail)
        return trace

    def snapshot(self, slots: Ids) -> Latest:
        each, states = len(self._levels), self.read(slots).after
        states[:, loops.TALLIES] = np.arange(len(slots)).repeat(each)
        levels = pl.Series(states[:, loops.Q].copy()) if self.model.facet else None
        return Latest(slots.repeat(each), states, levels, LatestOdds(self._pool.copied(slots)))

    def bucket_at(self, slot: int, share: float) -> int:
        """The bucket that has this share of the slot's weight under it."""
        own = self._pool.copied(np.array([slot]))
        sums = np.cumsum(own.counts)
        return int(own.buckets[np.searchsorted(sums[:-1], share * sums[-1])])

    def progress(self, count: int) -> Floats:
        return self._totals.progress(count)

    def latest(self, count: int) -> Latest:
        return self.snapshot(self._totals.latest(count).slots)

    def effects(self, slots: Ids) -> Floats | None:
        """`slots` has each slot once for each level."""
        each = len(self._levels)
        return super().effects(slots * each + np.arange(len(slots)) % each)

    def remove(self, slot: int, value: float, weight: float) -> bool:
        """Take back a row, where nothing is forgotten. False if there is no such row."""
        own, state = self._pool.runs(slot + 1), self.progress(slot + 1)[slot]
        bucket, algebra = bucket_of(*division(), value), self.model.algebra
        slack = 1e-12 * own.heads[slot, runs.PEAK]
        if not state[STEP] or runs.count_of(own, slot, bucket) < weight - min(slack, weight / 2):
            return False
        runs.subtract(own, slot, bucket, weight)
        undone = algebra.scale(algebra.lift(bucket, 1.0, weight), -1.0)
        state[:STEP] = algebra.merge(tuple(state[:STEP]), undone)
        state[STEP] -= 1.0
        if own.heads[slot, runs.TOTAL] < own.heads[slot, runs.PEAK] / 2:
            runs.rescale(own, slot, 1.0 if state[STEP] else 0.0)
            state[0] = own.heads[slot, runs.TOTAL]
        if not state[STEP] and self._dependence:
            for series in self._series(np.array([slot])):
                self._dependence.restart(series)
        return True

    def _absorb(self, other: Self, slots: Ids) -> None:
        nodes = self._totals.merge_in(other._totals, np.arange(len(slots)), slots)
        theirs = other._pool.copied(np.arange(len(slots)))
        self._pour(self._pool, slots, theirs, other._pool.heads.used[:, runs.LANDMARK])
        if self._grained:
            copies = np.arange(self._nodes - len(nodes), self._nodes)
            self._pour(self._grains, copies, other._grains.copied(nodes), np.zeros(len(nodes)))
            self.read(slots)  # which slides each window to its new clock

    def _pour(self, pool: Pool, slots: Ids, theirs: Counts, landmarks: Floats) -> None:
        owners, count, done = theirs.owners, int(slots.max(initial=-1)) + 1, 0
        half_life = self.model.span if self.model.memory == "fading" else math.inf
        rows = frozen(slots[owners], np.int64), theirs.buckets, theirs.counts, landmarks[owners]
        pour: Callable[..., int] = loops.pour.for_rows(len(owners))
        with np.errstate(all="ignore"):
            while (done := pour(done, tuple(pool.runs(count)), half_life, *rows)) < len(owners):
                pool.enlarge()

    def _extract(self, slots: Ids) -> Self:
        part = type(self)(self.model)
        nodes = part._totals.merge_in(self._totals, slots, np.arange(len(slots)))
        part._pool.restore(self._pool.state(slots))
        if self._grained:
            part._grains.restore(self._grains.state(np.r_[0, nodes]))
        return part

    def _slot_bytes(self) -> int:
        return self._totals.slot_bytes + self._pool.slot_bytes

    def _state(self) -> State:
        counts = self._pool.state(np.arange(self._pool.heads.size))
        grains = {"grains": self._grains.state(np.arange(self._nodes))} if self._grained else {}
        return {"totals": self._totals.state(), "counts": counts, **grains}

    def _restore(self, state: State) -> None:
        self._totals.restore(state["totals"])
        self._pool.restore(state["counts"])
        if self._grained:
            self._grains.restore(state["grains"])
