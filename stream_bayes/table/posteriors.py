"""A posterior for each source and key: frames of observations in, posterior rows out."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from stream_bayes.errors import StateError
from stream_bayes.inputs import observations as names
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.categories import CategoryTable
from stream_bayes.table.keys import MOST_KEYS, KeyIndex, hash_pairs
from stream_bayes.table.last_times import LastTimes
from stream_bayes.table.measures import CHEAP, fill
from stream_bayes.table.memory import CLOCK, STATE_WIDTH, STEP
from stream_bayes.table.model import Model
from stream_bayes.table.rows import Layout, Rows
from stream_bayes.table.slots import CACHED_ROWS, Table, Trace

MOST_CATEGORIES = 1_000_000
Tidy = Callable[[pl.Series], pl.Series]


class Posteriors:
    """The slot of a key and a source is `key_id * len(sources) + source_id`."""

    def __init__(self, layout: Layout, tidy: Tidy | None = None, most_keys: int = MOST_KEYS):
        self.layout = layout
        self.index = KeyIndex(tidy, most_keys, "keys (the limit is the setting `max_keys`)")
        self.categories = CategoryTable(layout.model) if layout.model.categorical else None
        self.table = Table(layout.model) if self.categories is None else self.categories.totals
        self._category_index = KeyIndex(limit=MOST_CATEGORIES, too_many="categories")
        self._cell_index = KeyIndex(too_many="pairs of key and category", hash_rows=hash_pairs)
        self._last_times = LastTimes()

    @property
    def key_count(self) -> int:
        return len(self.index) if self.layout.by else 1

    def place(self, observations: pl.DataFrame) -> Rows:
        """Find each observation's key. The rows get their states from `update`."""
        columns = {column.name: column for column in observations}

        def array(name: str) -> Any:
            return columns[name].to_numpy() if name in columns else None

        count, by = len(observations), self.layout.by
        keys = pl.DataFrame([columns[names.key_column(i)].alias(n) for i, n in enumerate(by)])
        key_ids = self.index.ids(keys) if by else np.zeros(count, np.int64)
        source_ids = np.zeros(count, np.int64)
        if names.SOURCE in columns:
            source_ids[:] = array(names.SOURCE)
        categorical = self.categories is not None
        return self._rows(
            key_ids,
            source_ids,
            values=np.ones(count) if categorical else array(names.VALUE),
            categories=columns[names.VALUE] if categorical else None,
            sizes=array(names.SIZE),
            weights=array(names.WEIGHT),
            times=array(names.TIME),
            time_text=columns.get(names.TIME_TEXT),
        )

    def update(
        self, rows: Rows, measures: Collection[str] = (), restarts: Floats | None = None
    ) -> Rows:
        """Take in placed rows, and give them their states. `measures` names any that will be read:
        `log_predictive` and a categorical `log_evidence` need more than a row's state."""
        trace = Trace.of(len(rows), before="log_predictive" in measures)
        self._take(rows, trace, restarts, evidence="log_evidence" in measures)
        self._note_times(rows)
        return replace(rows, states=trace.after, before=trace.before if len(trace.before) else None)

    def update_for(self, rows: Rows, measures: Collection[str]) -> Rows:
        """As `update`, for rows of which only these measures will be read.

        States are many times the size of a few moments, so they are kept only for as many rows as
        fit the processor's cache. Windows and categories gain more from whole batches.
        """
        model = self.layout.model
        if measures and (
            model.memory == "window" or model.categorical or not set(measures) <= CHEAP
        ):
            return self.update(rows, measures)
        known = {name: np.empty(len(rows)) for name in measures}
        room = Trace.of(min(len(rows), CACHED_ROWS), after=bool(known))
        step = CACHED_ROWS if known else max(len(rows), 1)
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            trace = Trace._make(states[: len(rows) - start] for states in room)
            self._take(rows.take(part), trace)
            fill(rows.model, trace.after, {name: column[part] for name, column in known.items()})
        self._note_times(rows)
        return rows.with_measures(known)

    def _take(
        self, rows: Rows, trace: Trace, restarts: Floats | None = None, *, evidence: bool = False
    ) -> None:
        assert rows.values is not None
        if self.categories is not None and rows.categories is not None:
            cells = self._cells(rows.slots, rows.categories)
            self.categories.update(cells, rows.weights, rows.times, trace, evidence=evidence)
        else:
            observed = (rows.values, rows.sizes, rows.weights, rows.times)
            self.table.update(rows.slots, *observed, restarts, trace)

    def _note_times(self, rows: Rows) -> None:
        if rows.times is not None and rows.time_text is not None:
            self._last_times.note(rows.times, rows.time_text, self.table.states.used[:, CLOCK])

    def states(self) -> Floats:
        """Every state as it stands, indexed by key id and then by source id."""
        shape = (self.key_count, len(self.layout.sources), STATE_WIDTH)
        count = shape[0] * shape[1]
        return self.table.room(count, 0)[0][:count].reshape(shape)

    def final(self) -> Rows:
        """The latest posterior of each key and source that has had a row, or of each of their
        categories. Each stands as of its own latest row."""
        every = self.states().reshape(-1, STATE_WIDTH)
        slots = np.flatnonzero(every[:, STEP])
        states, categories = every[slots], None
        if self.categories is not None:
            self._open_declared(slots)
            cells = self.categories.present()
            cells = cells[np.argsort(self.categories.slots[cells], kind="stable")]
            slots, states = self.categories.slots[cells], self.categories.read_all()[cells]
            categories = self._category_names(cells)
        times = states[:, CLOCK] if self.layout.time else None
        return self._rows(
            *np.divmod(slots, len(self.layout.sources)),
            states=states,
            categories=categories,
            times=times,
            time_text=None if times is None else self._last_times.texts(times),
        )

    def absorb(self, other: "Posteriors") -> None:
        """Merge in a shard with the same model, sources and key columns."""
        ours, theirs = self._identity(), other._identity()
        for name in ours:
            if ours[name] != theirs[name]:
                raise StateError(f"they differ in {name}: {ours[name]} against {theirs[name]}")
        if not self.layout.adopt_time_kind(other.layout.time_kind):
            raise StateError("one has day numbers, and the other dates or clock times")
        if self.layout.by and not len(other.index):
            return
        key_ids = self.index.ids(other.index.keys) if self.layout.by else np.zeros(1, np.int64)
        slots = self.slots_of(key_ids)
        if self.categories is None or other.categories is None:
            self.table.absorb(other.table, slots)
        elif len(other.categories):
            categories = other._category_names(np.arange(len(other.categories)))
            cells = self._cells(slots[other.categories.slots], categories)
            self.categories.absorb(other.categories, slots, cells)
        self._last_times.absorb(other._last_times)
        self.layout.whole_n &= other.layout.whole_n

    def slots_of(self, key_ids: Ids) -> Ids:
        count = len(self.layout.sources)
        return (key_ids[:, None] * count + np.arange(count)).ravel()

    def retain(self, kept: Ids) -> None:
        """Forget all but these keys, given in order; the first gets id 0."""
        slots = self.slots_of(kept)
        self.index.restore(self.index.keys[kept])
        if self.categories is None:
            self.table.retain(slots)
            return
        cells = np.flatnonzero(np.isin(self.categories.slots, slots))
        self.categories.retain(slots, cells)
        used, ids = np.unique(self._cell_index.keys["category"][cells], return_inverse=True)
        self._category_index.restore(self._category_index.keys[used])
        self._cell_index.restore(pl.DataFrame({"slot": self.categories.slots, "category": ids}))

    def state(self) -> State:
        return {
            "model": self.layout.model.state(),
            "sources": list(self.layout.sources),
            "by": list(self.layout.by),
            "time": self.layout.time,
            "time_kind": self.layout.time_kind,
            "whole_n": self.layout.whole_n,
            "keys": self.index.keys,
            "table": (self.table if self.categories is None else self.categories).state(),
            "categories": self._category_index.keys,
            "cells": self._cell_index.keys,
            "last_times": self._last_times.state(self.table.states.used[:, CLOCK]),
        }

    def restore(self, state: State) -> None:
        self.layout.time_kind, self.layout.whole_n = state["time_kind"], state["whole_n"]
        self.index.restore(state["keys"])
        (self.table if self.categories is None else self.categories).restore(state["table"])
        self._category_index.restore(state["categories"])
        self._cell_index.restore(state["cells"])
        self._last_times.restore(state["last_times"])

    @classmethod
    def from_state(cls, state: State, tidy: Tidy | None = None) -> Self:
        model = Model.from_state(state["model"])
        layout = Layout(model, tuple(state["sources"]), tuple(state["by"]), state["time"])
        posteriors = cls(layout, tidy)
        posteriors.restore(state)
        return posteriors

    def _identity(self) -> State:
        layout = self.layout
        # A lone source's name doesn't matter: each shard may have been named for its part.
        sources = list(layout.sources) if len(layout.sources) > 1 else "one"
        times = "a column" if layout.time or layout.model.timed else "none"
        return layout.model.state() | {"sources": sources, "by": list(layout.by), "time": times}

    def _rows(self, key_ids: Ids, source_ids: Ids, **more: Any) -> Rows:
        keys = self.index.keys
        if not len(keys):
            keys = pl.DataFrame(schema=dict.fromkeys(self.layout.by, pl.String))
        return Rows(self.layout, self.layout.model, keys, key_ids, source_ids, **more)

    def _cells(self, slots: Ids, categories: pl.Series) -> Ids:
        assert self.categories is not None
        category_ids = self._category_index.ids(categories.to_frame("category"))
        cells = self._cell_index.ids(pl.DataFrame({"slot": slots, "category": category_ids}))
        new = np.arange(len(self.categories), len(self._cell_index))
        if len(new):
            new_slots = self._cell_index.keys["slot"][new].to_numpy()
            self.categories.add_cells(new_slots, self._category_names(new).to_list())
        return cells

    def _category_names(self, cells: Ids) -> pl.Series:
        if not len(cells):
            return pl.Series(dtype=pl.String)
        return self._category_index.keys.to_series()[self._cell_index.keys["category"][cells]]

    def _open_declared(self, slots: Ids) -> None:
        assert self.categories is not None
        declared = pl.Series(list(self.categories.family.declared))
        if len(declared) and len(slots):
            places = np.tile(np.arange(len(declared)), len(slots))
            self._cells(np.repeat(slots, len(declared)), declared[places])
