"""The one keyed store behind runs, trajectories, River steps and Spark."""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any, Self

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, StateError
from stream_bayes.families.capabilities import Pools, needing
from stream_bayes.families.population import Population
from stream_bayes.inputs import observations as names
from stream_bayes.rules.keys import to_keys
from stream_bayes.rules.rows import RowReader
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import by_slot
from stream_bayes.table.categories import Categories
from stream_bayes.table.entry import Entry
from stream_bayes.table.histograms.store import Histograms
from stream_bayes.table.keys import MOST_KEYS, KeyIndex, rows_at
from stream_bayes.table.last_times import LastTimes
from stream_bayes.table.measures import CACHED_ROWS, CHEAP, Measurer
from stream_bayes.table.memory import CLOCK, STEP
from stream_bayes.table.model import Model
from stream_bayes.table.options import Options
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import Layout, Rows
from stream_bayes.table.slots import Slots
from stream_bayes.table.store import Store, Trace
from stream_bayes.table.units.store import Units

_STORES: dict[str, Callable[[Model], Store]] = {
    "statistics": Slots,
    "categories": Categories,
    "histograms": Histograms,
}
_INDEX_BYTES = 64  # for a key's hash, bucket and a short text


def new_store(model: Model) -> Store:
    if model.family.split_on:
        return Options(model)
    return Units(model) if model.design else _STORES[model.family.keeps](model)


class KeyedPosteriors:
    """What the package's own parts call. `PosteriorTable` adds what users do."""

    in_bulk = False  # whether the last digits may depend on where batches end, for speed

    @classmethod
    def of_layout(cls, layout: Layout, index: KeyIndex | None = None) -> Self:
        """For the package's own parts. Several tables may share an index of their keys."""
        table = cls.__new__(cls)
        table._begin(layout, index)
        return table

    def _begin(self, layout: Layout, index: KeyIndex | None = None) -> None:
        too_many = "keys (in a config, the limit is the setting `max_keys`)"
        if index is None:
            index = KeyIndex(to_keys, MOST_KEYS, too_many, len(layout.by))
        self.layout, self.index = layout, index
        # The slot of a key and a source is `key_id * len(sources) + source_id`.
        self._store = new_store(layout.model)
        self._entry = Entry(layout)
        self._last_times = LastTimes()
        self._learned: Population | None = None

    @property
    def store(self) -> Store:
        self._entry.flush(self._store)
        return self._store

    @property
    def reader(self) -> RowReader:
        return self._entry.reader

    @property
    def key_count(self) -> int:
        return len(self.index) if self.layout.by else 1

    @property
    def key_bytes(self) -> int:
        """The least memory that a key takes."""
        return _INDEX_BYTES + self._store.slot_bytes * len(self.layout.sources)

    def place(self, observations: pl.DataFrame) -> Rows:
        """Find each observation's key. The rows get their states from `take`."""
        columns = {column.name: column for column in observations}

        def array(name: str) -> Any:
            return columns[name].to_numpy() if name in columns else None

        count, store, values = len(observations), self.store, columns[names.VALUE]
        keys = pl.DataFrame([columns[names.key_column(i)] for i in range(len(self.layout.by))])
        key_ids = self.index.ids_of_rows(keys, count)
        source_ids = np.zeros(count, np.int64)
        if names.SOURCE in columns and not self.layout.source_is_key:
            source_ids[:] = array(names.SOURCE)
        return self._rows(
            key_ids,
            source_ids,
            values=store.values_of(values) if isinstance(store, Categories) else values.to_numpy(),
            categories=values if isinstance(store, Categories) else None,
            sizes=array(names.SIZE),
            weights=array(names.WEIGHT),
            units=array(names.UNIT),
            covariates=array(names.COVARIATE),
            times=array(names.TIME),
            time_text=columns.get(names.TIME_TEXT),
        )

    def take(
        self, rows: Rows, measures: Collection[str] = (), restarts: Floats | None = None
    ) -> Rows:
        """Take in placed rows, and give them their states. `measures` names any that will be read:
        some, such as `log_predictive`, need more than a row's state."""
        if isinstance(store := self.store, Options):
            rows = store.spread(rows)
        trace = store.trace(len(rows), measures)
        rows = self._update(rows, trace, restarts)
        self._note_times(rows)
        if each := self.layout.model.family.facet_values:
            count = len(rows)
            rows = replace(rows, states=trace.after[:count, :0])
            rows = rows.take(np.arange(count).repeat(len(each)))
            rows.categories = pl.Series(np.tile(each, count))
        before, effects = (part if len(part) else None for part in (trace.before, trace.effects))
        return replace(rows, states=trace.after, before=before, effects=effects, odds=trace.odds)

    def _update(self, rows: Rows, trace: Trace, restarts: Floats | None = None) -> Rows:
        if isinstance(store := self.store, Units):
            parts = rows.slots, rows.observed, rows.units, rows.covariates
            return replace(rows, summaries=store.update_units(*parts, trace))
        store.update(rows.slots, rows.observed, trace, restarts)
        return rows

    def take_for(self, rows: Rows, measures: Collection[str]) -> Rows:
        """As `take`, for rows of which only these measures will be read.

        States are many times the size of a few moments, so they are kept only for as many rows as
        fit the processor's cache.
        """
        model, store = self.layout.model, self.store
        if model.design and not measures:
            self._note_times(self._update(rows, store.trace(0)))
            return rows
        whole = isinstance(store, Histograms | Options) or model.design
        if measures and (whole or not set(measures) <= CHEAP):
            return self.take(rows, measures)
        if self.in_bulk and not measures:
            store.update_in_bulk(rows.slots, rows.observed)
            self._note_times(rows)
            return rows
        known = {name: np.empty(len(rows)) for name in measures}
        slots, observed = rows.slots, rows.observed
        order = by_slot(slots) if model.memory == "window" and known else None
        if order is not None:
            slots, observed = slots[order], observed.part(order)
        room = store.trace(min(len(rows), CACHED_ROWS) if known else 0)
        step = CACHED_ROWS if known else max(len(rows), 1)
        for start in range(0, len(rows), step):
            part, trace = slice(start, start + step), room.first(len(rows) - start)
            store.update(slots[part], observed.part(part), trace)
            if known:
                Measurer(model, trace.after).fill({n: column[part] for n, column in known.items()})
        if order is not None:
            for column in known.values():
                column[order] = column.copy()
        self._note_times(rows)
        return rows.with_measures(known)

    def final(self, *, empty: bool = False) -> Rows:
        """The latest posterior of each key and source that has had a row, or of each of their
        categories. Each stands as of its own latest row."""
        slots, states, categories, odds = self.store.latest(0 if empty else self._slot_count)
        times = states[:, CLOCK] if self.layout.time else None
        return self._rows(
            *np.divmod(slots, len(self.layout.sources)),
            states=states,
            effects=self.store.effects(slots),
            summaries=self._store.summaries(slots) if isinstance(self._store, Units) else None,
            odds=odds,
            categories=categories,
            times=times,
            time_text=None if times is None else self._last_times.texts(times),
        )

    def clocks(self) -> Floats:
        """Each slot's latest time."""
        return self.store.progress(self._slot_count)[:, CLOCK]

    def check_learning(self) -> None:
        if not self.layout.by:
            raise ConfigError("`learn_prior` learns across keys, and the model has no `by`")
        needing(Pools, self.layout.model.family, "`learn_prior`")

    def population(self, most_keys: int = MOST_KEYS) -> Population | None:
        """What these keys, or an even sample of them, have in common, if there are enough."""
        model, states = self.layout.model, self.store.progress(self._slot_count)
        seen = np.flatnonzero(states[:, STEP])  # keys that were only placed must not shift it
        sample = Measurer(model, states[seen[:: 1 + len(seen) // most_keys]])
        return Population.of(needing(Pools, model.family, "`learn_prior`"), sample.statistics())

    def absorb(self, other: Self) -> None:
        """Merge in a shard with the same model, sources and key columns."""
        if difference := self.layout.differences(other.layout):
            raise StateError(f"they differ in {difference}")
        if not self.layout.adopt_time_kind(other.layout.time_kind):
            raise StateError("one has day numbers, and the other dates or clock times")
        if self.layout.by and not len(other.index):
            return
        self._entry.join(other._entry)
        key_ids = self.index.ids_of_rows(other.index.keys, 1)
        self.store.absorb(other.store, self.slots_of(key_ids))
        self._last_times.absorb(other._last_times)
        self.layout.whole_n &= other.layout.whole_n
        self._learned = None

    def slots_of(self, key_ids: Ids) -> Ids:
        count = len(self.layout.sources)
        return (key_ids[:, None] * count + np.arange(count)).ravel()

    def retain(self, kept: Ids) -> None:
        """Forget all but these keys, given in order; the first gets id 0."""
        self._store = self.store.extract(self.slots_of(kept))
        self.index.restore(self.index.keys[kept])

    def keep_source(self, source: int) -> None:
        """Forget the other sources, and the keys that only they have."""
        count = len(self.layout.sources)
        slots = np.unique(self.store.latest(self._slot_count).slots)
        slots = slots[slots % count == source]
        self._store = self.store.extract(slots)
        self.index.restore(rows_at(self.index.keys, slots // count))
        self.layout.sources = (self.layout.sources[source],)

    def start_from(self, store: Store, reader: RowReader) -> None:
        """Give every key so far a copy of an estimator's state."""
        self.reader.join(reader)
        self._store = store.extract(np.zeros(self.key_count, np.int64))

    def state(self) -> State:
        return {
            "store": self.store.state(),
            **self.layout.state(),
            "keys": self.index.keys,
            "entry": self._entry.state(),
            "last_times": self._last_times.state(self.clocks()),
        }

    def restore(self, state: State, earlier: EarlierSources | None = None) -> None:
        self.layout.time_kind = state["time_kind"]
        self.layout.whole_n &= state["whole_n"]
        self.index.restore(state["keys"])
        self._store.restore(state["store"])
        if earlier and not earlier.unchanged:
            self._store = self._store.extract(earlier.slots(self.key_count))
        self._entry.restore(state["entry"])
        self._last_times.restore(state["last_times"])

    @classmethod
    def from_state(cls, state: State) -> Self:
        table = cls.of_layout(Layout.from_state(state))
        table.store.track(state["store"].get("dependence") is not None)
        table.restore(state)
        return table

    @property
    def _slot_count(self) -> int:
        return self.key_count * len(self.layout.sources)

    def _note_times(self, rows: Rows) -> None:
        if rows.times is not None and rows.time_text is not None:
            self._last_times.note(rows.times, rows.time_text, self.clocks())

    def _rows(self, key_ids: Ids, source_ids: Ids, **more: Any) -> Rows:
        by, keys = list(map(str, self.layout.by)), self.index.keys
        if len(keys):
            keys = pl.DataFrame([column.alias(name) for column, name in zip(keys, by, strict=True)])
        else:
            keys = pl.DataFrame(schema=dict.fromkeys(by, pl.String))
        return Rows(self.layout, self.layout.model, keys, key_ids, source_ids, **more)
