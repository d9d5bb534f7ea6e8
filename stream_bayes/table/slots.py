"""The store for families that keep the same few statistics for every key."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from stream_bayes.errors import StateError
from stream_bayes.rules.rows import Observed, Row
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids, State, Stats
from stream_bayes.table import folding, loops
from stream_bayes.table.arrays import KeyedArray, by_slot, frozen
from stream_bayes.table.dependence.tracker import Dependence
from stream_bayes.table.measures import CACHED_ROWS
from stream_bayes.table.memory import (
    NODE_COLUMNS,
    QUEUE_COLUMNS,
    STAMP,
    STATE_COLUMNS,
    STEP,
    copy_windows,
    recall,
)
from stream_bayes.table.model import Model
from stream_bayes.table.store import Latest, Store, Trace

FEW_ROWS = 48  # up to here, plain Python is done before a compiled loop has been called
_COLUMNS = {"states": STATE_COLUMNS, "queues": QUEUE_COLUMNS, "nodes": NODE_COLUMNS}
_MOST_UNTRACKED = 256
_NO_ROWS = np.empty((0, 1))
_copy_windows: Kernel[..., int] = Kernel(copy_windows)


class Slots(Store):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._width = len(model.algebra.names)
        kept = _COLUMNS if model.memory == "window" else ["states"]
        self.arrays = {name: KeyedArray(self._width + len(_COLUMNS[name])) for name in kept}
        self._untracked: list[tuple[int, Row]] = []  # the design effect takes rows in bulk

    def room(self, slots: int, rows: int) -> tuple[Floats, Floats, Floats]:
        """The states, queues and nodes, large enough for this many slots and further rows."""
        states = self.arrays["states"].grow(slots)
        if self.model.memory != "window":
            return states, _NO_ROWS, _NO_ROWS
        nodes = self.arrays["nodes"]
        return states, self.arrays["queues"].grow(slots), nodes.grow(self.nodes_used + rows)

    @property
    def nodes_used(self) -> int:
        return int(self.arrays["nodes"].grow(1)[0, STAMP]) + 1

    def progress(self, count: int) -> Floats:
        return self.arrays["states"].grow(count)[:count]

    def statistics(self, slot: int) -> Stats:
        return tuple(self.arrays["states"].grow(slot + 1)[slot].tolist()[:STEP])

    def _update(self, slots: Ids, rows: Observed, trace: Trace, restarts: Floats | None) -> None:
        before, after = trace.before, trace.after
        if self.model.memory != "window" or len(slots) <= CACHED_ROWS:
            self._scan(slots, rows, restarts, before, after)
            return
        order = by_slot(slots)
        grouped = np.empty_like(before), np.empty_like(after)
        restarts = None if restarts is None else restarts[order]
        self._scan(slots[order], rows.part(order), restarts, *grouped)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        for states, into in zip(grouped, (before, after), strict=True):
            if len(states):
                states.take(places, axis=0, out=into, mode="clip")

    def _scan(self, slots: Ids, rows: Observed, restarts: Floats | None, *traced: Floats) -> None:
        model = self.model
        loops.scan(model.algebra, model.memory).for_rows(len(slots))(
            *self.room(int(slots.max(initial=-1)) + 1, len(slots)),
            model.span,
            model.timed,
            frozen(slots, np.int64),
            *map(frozen, rows),
            frozen(restarts).reshape(-1, self._width),
            *traced,
        )

    def take(self, slots: Sequence[int], rows: Sequence[Row]) -> None:
        if len(rows) > FEW_ROWS:
            super().take(slots, rows)
            return
        model = self.model
        add_row, lift = recall(model.algebra, model.memory).add_row, model.algebra.lift
        # A memoryview yields Python's floats, which are several times quicker than NumPy's.
        arrays: Any = [array.data for array in self.room(max(slots) + 1, len(rows))]
        (states, queues, nodes), span, timed = arrays, model.span, model.timed
        for slot, (value, size, weight, time) in zip(slots, rows, strict=True):
            add_row(states, queues, nodes, slot, lift(value, size, weight), size, time, span, timed)
        if self._dependence:
            self._untracked += zip(slots, rows, strict=True)
            if len(self._untracked) > _MOST_UNTRACKED:
                self._catch_up()

    @property
    def dependence(self) -> Dependence | None:
        self._catch_up()
        return self._dependence

    def _catch_up(self) -> None:
        if self._untracked and self._dependence:
            slots, rows = zip(*self._untracked, strict=True)
            self._dependence.update(np.array(slots), *np.array(rows).T, report=False)
        self._untracked = []

    def fold(self, values: Floats) -> int | None:
        """Check a long, plain column and take it into slot 0 of a model that forgets nothing, in
        one pass. Returns the number missing, or None if it has taken in nothing."""
        states, trackers = self._folded_into(1)
        drafts = states.copy(), trackers.copy()
        if self._fold(*drafts, None, values):
            states[:], trackers[:] = drafts
            return 0
        present = values[~np.isnan(values)]
        if len(present) == len(values) or self.fold(present) is None:
            return None
        return len(values) - len(present)

    def update_in_bulk(self, slots: Ids, rows: Observed) -> None:
        count, is_plain = int(slots.max(initial=0)) + 1, all(part is None for part in rows[1:])
        if is_plain and self.model.memory == "all" and folding.repays(count, len(slots)):
            self._fold(*self._folded_into(count), slots, rows.values)
        else:
            self.update(slots, rows)

    def _folded_into(self, count: int) -> tuple[Floats, Floats]:
        dependence = self.dependence
        return self.progress(count), dependence.trackers(count)[:count] if dependence else _NO_ROWS

    def _fold(self, states: Floats, trackers: Floats, slots: Ids | None, values: Floats) -> bool:
        fold = folding.fold(type(self.model.family), self.model.algebra).for_rows(len(values))
        with np.errstate(all="ignore"):
            return fold(states, trackers, frozen(slots, np.int64), frozen(values))

    def latest(self, count: int) -> Latest:
        states = self.progress(count)
        slots = np.flatnonzero(states[:, STEP])
        return Latest(slots, states.take(slots, axis=0))

    def _absorb(self, other: Self, slots: Ids) -> None:
        self.merge_in(other, np.arange(len(slots)), slots)

    def _extract(self, slots: Ids) -> Self:
        part = type(self)(self.model)
        part.merge_in(self, slots, np.arange(len(slots)))
        return part

    def merge_in(self, other: Self, slots: Ids, to: Ids) -> Ids:
        """Merge each of the other's `slots` into one of ours. Returns the nodes of its windows
        that were copied: they are now our last so many."""
        model, count = self.model, int(to.max(initial=-1)) + 1
        states, theirs = self.progress(count), other.progress(int(slots.max(initial=-1)) + 1)
        used = theirs[slots, STEP] > 0
        slots, to = slots[used], to[used]
        shared = states[to, STEP] > 0
        if model.depends_on_order and shared.any():
            raise StateError(
                "a window or a half-life in rows depends on the order of a key's rows, which is "
                "unknown when both sides have some. Shard by key, or give it as a duration."
            )
        both = frozen(to[shared], np.int64)
        half_life = model.span if model.memory == "fading" else math.inf
        if len(both):
            absorb = loops.absorb(model.algebra).for_rows(len(both))
            absorb(states, half_life, both, frozen(theirs[slots[shared]]))
        states[to[~shared]] = theirs[slots[~shared]]
        if model.memory != "window":
            return np.empty(0, np.int64)
        copies, origins = self._copy_windows(other, slots)
        arrays = self.room(count, 0)
        arrays[1][to[~shared]] = copies[~shared]
        if len(both):
            join = loops.join_windows(model.algebra).for_rows(len(both))
            join(*arrays, model.span, both, copies[shared])
        return origins

    def _copy_windows(self, other: Self, slots: Ids) -> tuple[Floats, Ids]:
        """Copies of its queues, with their nodes among ours, and where those nodes came from."""
        _, queues, nodes = other.room(int(slots.max(initial=-1)) + 1, 0)
        copy = _copy_windows.for_rows(
            min(len(slots) * math.ceil(self.model.span), other.nodes_used)
        )
        copies, none = queues[slots], np.empty(0, np.int64)
        origins = np.empty(copy(copies, nodes, self.room(0, 0)[2], none), np.int64)
        copy(copies, nodes, self.room(0, len(origins))[2], origins)
        return copies, origins

    def _slot_bytes(self) -> int:
        return sum(array.row_bytes for array in self.arrays.values())

    def _state(self) -> State:
        """Each array with the names of its columns."""
        rows = {name: array.used for name, array in self.arrays.items()}
        if "nodes" in rows:
            used = self.nodes_used
            rows["nodes"] = self.arrays["nodes"].rows[:used]
        return {name: {"columns": self._columns(name), "rows": rows[name]} for name in rows}

    def _restore(self, state: State) -> None:
        for name, array in self.arrays.items():
            stored, wanted = state[name]["columns"], self._columns(name)
            if lacking := [column for column in wanted if column not in stored]:
                raise StateError(f"the state has no statistic {lacking[0]!r} for its family")
            array.restore(state[name]["rows"][:, [stored.index(column) for column in wanted]])

    def _columns(self, array: str) -> list[str]:
        return [*self.model.algebra.names, *_COLUMNS[array]]
