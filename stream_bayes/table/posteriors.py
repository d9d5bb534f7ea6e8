"""A posterior for each key: the one keyed store behind runs, trajectories, steps and Spark."""

import copy
import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, StateError
from stream_bayes.families.capabilities import Pools, needing
from stream_bayes.families.population import Population
from stream_bayes.inputs import observations as names
from stream_bayes.inputs.frames import Frame, Parts, Reading, as_pandas, listed
from stream_bayes.rules.clocks import FutureTimes
from stream_bayes.rules.keys import to_keys
from stream_bayes.rules.rows import RowReader
from stream_bayes.rules.values import to_values
from stream_bayes.storage import archive
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import by_slot
from stream_bayes.table.categories import Categories
from stream_bayes.table.design import Aggregate, Design
from stream_bayes.table.entry import Entry, Template, check_output
from stream_bayes.table.histograms.store import Histograms
from stream_bayes.table.keys import MOST_KEYS, KeyIndex, rows_at
from stream_bayes.table.last_times import LastTimes
from stream_bayes.table.measures import CACHED_ROWS, CHEAP, DEFAULT_MEASURES, Measurer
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


class PosteriorTable:
    """A posterior for each value of the `by` columns. Each key gets the prior, forgetting and kind
    of weights of `model`, an estimator with no data. With `learn_prior`, the prior is fitted to
    all keys whenever the table is read. `unit`, `aggregate` and `covariate` are as in a config.

    >>> from stream_bayes import BetaBinomial
    >>> table = PosteriorTable(BetaBinomial(), by="student")
    >>> table.update("ann", 8, trials=10)
    >>> table.update_many(pl.DataFrame({"student": ["bo", "ann"], "x": [3, 9]}), "x", trials=10)
    >>> table["ann"]
    BetaBinomial(n=20, mean=0.8182, 95%=[0.6366, 0.9455])
    >>> table.to_frame(["n"]).rows()
    [('ann', 20.0), ('bo', 10.0)]
    """

    template: Template | None = None
    learn_prior = False

    def __init__(
        self,
        model: Template,
        by: str | Sequence[str] | None = None,
        learn_prior: bool = False,
        *,
        unit: str | None = None,
        aggregate: Aggregate | None = None,
        covariate: str | None = None,
    ) -> None:
        if not isinstance(getattr(model, "model", None), Model):
            raise ConfigError("the model must be a conjugate estimator, such as NormalGamma()")
        if model.n_samples:
            raise ConfigError("the model has already seen rows. Pass model.clone() for its prior.")
        if len(set(by := listed(by))) < len(by):
            raise ConfigError("`by` names a column twice")
        designed = model.model.with_design(Design(unit, aggregate, covariate))
        self._begin(Layout(designed, by=tuple(by)))
        self._store.track()
        self.template = model.clone()
        if learn_prior:
            self.check_learning()
        self.learn_prior = learn_prior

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

    # What users call.

    def update(self, key: Any, x: Any, **details: Any) -> None:
        """Observe one value, with any `trials` or `exposure`, `weight`, time `t`, `unit` and
        `covariate`. The key is a tuple where `by` has several columns."""
        self._learned = None
        self._entry.add_row(self.index, self._store, key, x, details)

    def update_many(
        self,
        frame: Any,
        value: str,
        *,
        trials: str | float | None = None,
        exposure: str | float | None = None,
        weight: str | None = None,
        time: str | None = None,
        time_format: str | None = None,
        future_times: FutureTimes = "refuse",
        partial_credit: bool = False,
    ) -> None:
        """Observe the rows of a pandas, Polars or Arrow frame: all of them or, if one cannot be,
        none. The arguments are as in `trajectory`."""
        sizes = {"trials": trials, "exposure": exposure}
        self.layout.model.check_request(sizes, has_time=time is not None)
        parts = Parts(value, exposure if trials is None else trials, weight, time)
        self._learned = None
        reading = Reading(time_format, future_times, trials is not None and not partial_credit)
        self._entry.add_frame(self.index, self.store, Frame(frame), parts, reading)

    def __len__(self) -> int:
        return len(self.index) if self.layout.by else len(self.store.latest(1).slots[:1])

    def __contains__(self, key: Any) -> bool:
        return len(self) > 0 and self._entry.id_of(self.index, key) >= 0

    def __iter__(self) -> Iterator[Any]:
        """The keys, in the order in which they first came."""
        keys = list(map(to_values, self._entry.typed(self.index.keys)))
        if len(keys) == 1:
            return iter(keys[0])
        return zip(*keys, strict=True) if keys else iter([()] * len(self))

    def __getitem__(self, key: Any) -> Any:
        """That key's posterior as an estimator, which is a copy."""
        return self.estimator(key, 0)

    def to_frame(self, columns: str | Sequence[str] = DEFAULT_MEASURES) -> pl.DataFrame:
        """A row for each key or, with categories or a list of quantiles, for each of a key's."""
        columns = list(dict.fromkeys(listed(columns)))
        facet = listed(self.layout.model.facet)
        check_output(self.layout.model, [*self.layout.by, *facet], columns)
        rows = replace(self.final(), model=self.model_to_read())
        keys = [column[rows.key_ids] for column in self._entry.typed(self.index.keys)]
        if (shown := rows.categories) is not None:
            shown = self._entry.typed_categories(shown) if rows.model.categorical else shown
            keys.append(shown.alias(*facet))
        return pl.DataFrame([*keys, *rows.columns(columns)])

    def to_pandas(self, columns: str | Sequence[str] = DEFAULT_MEASURES) -> Any:
        return as_pandas(self.to_frame(columns))

    def __add__(self, other: Self) -> Self:
        """The data of both, and the prior once."""
        if not isinstance(other, PosteriorTable):
            return NotImplemented
        both, other = copy.deepcopy(self), copy.copy(other)
        # Only a run has a time column to show, and the sum has it only if both sides do.
        if not (self.layout.time and other.layout.time):
            both.layout.time, other.layout = None, replace(other.layout, time=None)
        try:
            both.absorb(other)
        except StateError as error:
            raise StateError(f"cannot merge the tables: {error}") from None
        return both

    def __radd__(self, other: int) -> Self:
        """For `sum`, which starts from 0."""
        return copy.deepcopy(self) if other == 0 else NotImplemented

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file with no pickle in it, for `load` or the command line."""
        analyses: State = {"learn_prior": {}} if self.learn_prior else {}
        assert self.template
        own = {"table": self.template.options(), "analyses": analyses, "stages": {}}
        archive.save({"posteriors": self.state(), **own}, "posteriors", Path(path))

    def __repr__(self) -> str:
        layout = self.layout
        return f"PosteriorTable({layout.model.family.name}, by={list(layout.by)}, keys={len(self)})"

    # What runs and the package's other parts call.

    @property
    def store(self) -> Store:
        self._entry.flush(self._store)
        return self._store

    @property
    def reader(self) -> RowReader:
        return self._entry.reader

    def estimator(self, key: Any, source: int) -> Any:
        if (key_id := self._entry.id_of(self.index, key)) < 0:
            raise KeyError(key)
        assert self.template
        own = self.store.extract(self.slots_of(np.array([key_id]))[source : source + 1])
        estimator: Any = self.template.holding(self.model_to_read(), own, self.reader)
        if isinstance(own, Categories):
            names = own.names_of(np.arange(len(own.names)))
            estimator.show_as(self._entry.typed_categories(names))
        return estimator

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
        whole = isinstance(store, Histograms) or model.design
        if measures and (whole or not set(measures) <= CHEAP):
            return self.take(rows, measures)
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

    def final(self) -> Rows:
        """The latest posterior of each key and source that has had a row, or of each of their
        categories. Each stands as of its own latest row."""
        slots, states, categories, odds = self.store.latest(self._slot_count)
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

    def model_to_read(self) -> Model:
        if self.learn_prior and not self._learned:
            self._learned = self.population()
        return self.layout.model.borrowing(self._learned)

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
