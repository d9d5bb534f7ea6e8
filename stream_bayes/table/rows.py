"""A run of posterior rows on its way from the table, through the analyses, to the sinks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.rules.rows import Observed
from stream_bayes.rules.times import TimeKind
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.measures import ROBUST, Measurer, Odds, line_of
from stream_bayes.table.model import Model, first_difference

SOURCE = "source"
FUSED, POPULATION = "fused", "population"  # the sources of the rows that analyses add
MODEL = "model"  # the column that rows begin with under `models:`
_PER_ROW = (
    *("key_ids", "source_ids", "states", "before", "effects"),
    *("values", "sizes", "weights", "times", "time_text", "categories"),
    *("units", "covariates", "summaries"),
)


@dataclass
class Layout:
    """What all the rows of a run have in common. `by` and `time` are the output's names."""

    model: Model
    sources: tuple[str, ...] = ("data",)
    by: tuple[str, ...] = ()
    time: str | None = None
    name: str = ""  # the model's, under `models:`
    observed: str = ""  # the model's `value`, as it was typed
    # Day numbers or calendar times; known once a row has been read. Both count in seconds.
    time_kind: TimeKind | None = None
    # Whether n simply counts rows. Then it is an integer, which is three times as quick to write.
    whole_n: bool = False
    # With a `source_column`, the last of `by` is each row's source, and its source id is 0.
    source_is_key: bool = False
    summary: str = ""  # the source of the rows that an analysis adds, if one does

    @property
    def source_names(self) -> tuple[str, ...]:
        """By source id. The rows that an analysis adds take the id after the last real source."""
        return (*self.sources, self.summary or FUSED)

    @property
    def own_by(self) -> tuple[str, ...]:
        """The key columns other than the source."""
        return self.by[: len(self.by) - self.source_is_key]

    def adopt_time_kind(self, kind: TimeKind | None) -> bool:
        """Take the first kind that is met. Returns whether this one agrees with it."""
        self.time_kind = self.time_kind or kind
        return kind in (None, self.time_kind)

    def differences(self, other: "Layout") -> str:
        """The first thing that keeps two tables from being merged, or nothing."""
        own = first_difference(self._identity(), other._identity())
        return self.model.differences(other.model) or own

    def _identity(self) -> State:
        # A lone source's name doesn't matter: each shard may have been named for its part.
        sources = list(self.sources) if len(self.sources) > 1 else "one"
        times = "a column" if self.time or self.model.timed else "none"
        return {"sources": sources, "by": list(self.by), "time": times}

    def state(self) -> State:
        stored = ("sources", "by", "time", "time_kind", "whole_n", "source_is_key")
        return {name: getattr(self, name) for name in stored} | {"model": self.model.state()}

    @classmethod
    def from_state(cls, state: State) -> Self:
        model = Model.from_state(state["model"])
        return cls(
            model,
            tuple(state["sources"]),
            tuple(state["by"]),
            state["time"],
            whole_n=state["whole_n"],
            source_is_key=state.get("source_is_key", False),
        )

    @property
    def leading(self) -> tuple[str, ...]:
        """The columns that every row begins with."""
        names = (self.name and MODEL, SOURCE, *self.own_by, self.time, self.model.facet)
        return tuple(filter(None, names))

    def measures_among(self, columns: Sequence[str]) -> tuple[str, ...]:
        """Once each, and without the `leading` columns."""
        leading = self.leading
        return tuple(dict.fromkeys(name for name in columns if name not in leading))


@dataclass
class Rows:
    """Holds states, and works out a measure when it is first asked for: `take` first, and only
    the rows that are kept cost anything. Nothing in it changes once a sink has it."""

    layout: Layout
    model: Model  # the layout's, unless the prior has been learned since
    keys: pl.DataFrame  # every key so far, by id, under the `by` names
    key_ids: Ids
    source_ids: Ids
    states: Floats = field(default_factory=lambda: np.empty((0, 0)))
    before: Floats | None = None
    effects: Floats | None = None  # as in a trace, if the table tracks them
    odds: Odds | None = None
    # What was observed. Final rows have no values, sizes or weights.
    values: Floats | None = None
    sizes: Floats | None = None
    weights: Floats | None = None
    times: Floats | None = None
    time_text: pl.Series | None = None
    categories: pl.Series | None = None  # the values of the family's `facet`
    units: Ids | None = None
    covariates: Floats | None = None
    summaries: Floats | None = None  # of each slot's units, if the model has a design
    # The columns that analyses have added.
    extras: Mapping[str, pl.Series] = field(default_factory=dict)
    # The measures of fused rows, which no state describes. Other rows' entries mean nothing.
    fused: Mapping[str, Floats] = field(default_factory=dict)
    _known: dict[str, Floats] = field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.key_ids)

    @property
    def observed(self) -> Observed:
        assert self.values is not None
        return Observed(self.values, self.sizes, self.weights, self.times)

    @property
    def slots(self) -> Ids:
        """One number for each pair of key and real source."""
        count = len(self.layout.sources)
        return self.key_ids if count == 1 else self.key_ids * count + self.source_ids

    def take(self, chosen: Ids | slice) -> Self:
        def of(column: Any) -> Any:
            return None if column is None else column[chosen]

        return replace(
            self,
            **{name: of(getattr(self, name)) for name in _PER_ROW},
            extras={name: of(column) for name, column in self.extras.items()},
            fused={name: of(column) for name, column in self.fused.items()},
        )

    def with_extras(self, **columns: pl.Series) -> Self:
        return self._with(self._known, extras={**self.extras, **columns})

    def with_keys(self, keys: pl.DataFrame) -> Self:
        """With the same keys in another form."""
        return self._with(self._known, keys=keys)

    def with_measures(self, known: Mapping[str, Floats]) -> Self:
        """With measures that were worked out already."""
        return self._with(dict(known))

    def _with(self, known: dict[str, Floats], **changes: Any) -> Self:
        rows = replace(self, **changes)
        rows._known = known
        return rows

    def with_fused(self, after: Ids, fused: Mapping[str, Floats]) -> Self:
        """Follow each of these rows, given in order, with a fused row that has these measures."""
        repeats = 1 + np.bincount(after, minlength=len(self))
        rows = self.take(np.repeat(np.arange(len(self)), repeats))
        places = after + np.arange(1, len(after) + 1)
        rows.source_ids[places] = len(self.layout.sources)
        rows.extras = {name: column.scatter(places, None) for name, column in rows.extras.items()}
        rows.fused = {name: np.full(len(rows), np.nan) for name in fused}
        for name, values in fused.items():
            rows.fused[name][places] = values
        return rows

    def measure(self, name: str) -> Floats:
        self._work_out([name])
        return self._known[name]

    def parameters(self, level: float | None = None) -> Floats:
        """For the family's `shape`, with one column per row. They mean nothing in fused rows.
        With a `level`, they are widened as its robust interval is."""
        return self.measurer.parameters(level)

    def widening(self, level: float = 0.95) -> Floats:
        """How many times wider than the exact interval the robust one is."""
        return self.measurer.widening(level)

    def statistics(self) -> Floats:
        """The family's, as the posterior counts them, with one column per row."""
        return self.measurer.statistics()

    @property
    def measurer(self) -> Measurer:
        return Measurer(self.model, self.states, self.effects, self.odds)

    def columns(self, names: Sequence[str]) -> list[pl.Series]:
        self._work_out([name for name in names if name not in self.extras])
        return list(map(self._column, names))

    def frame(self, columns: Sequence[str], *, coded_source: bool = False) -> pl.DataFrame:
        """`source`, the keys, the time as it was written, any facet, then these columns."""
        leading = [self.sources(coded=coded_source)]
        if by := list(self.layout.own_by):
            keys = self.keys[by][_indices(self.key_ids)]
            is_keyless = self.layout.summary == POPULATION
            leading += [self._where_added(key, "") if is_keyless else key for key in keys]
        if self.layout.time and self.time_text is not None:
            leading.append(self.time_text.alias(self.layout.time))
        if self.categories is not None:
            leading.append(self.categories.alias(str(self.model.facet)))
        return pl.DataFrame([*leading, *self.columns(self.layout.measures_among(columns))])

    def sources(self, *, coded: bool = False) -> pl.Series:
        """Each row's, by name."""
        names = self.layout.source_names
        if self.layout.source_is_key:
            return self._where_added(self.keys[SOURCE].gather(_indices(self.key_ids)), names[-1])
        sources = pl.Series(SOURCE, names, pl.Enum(names) if coded else pl.String)
        if len(self.layout.sources) == 1 and not self.fused:
            return sources.new_from_index(0, len(self))
        return sources.gather(_indices(self.source_ids))

    def _where_added(self, column: pl.Series, text: str) -> pl.Series:
        """With this text in the rows that an analysis has added."""
        return column.cast(pl.String).set(
            pl.Series(self.source_ids == len(self.layout.sources)), text
        )

    def _column(self, name: str) -> pl.Series:
        if name in self.extras:
            return self.extras[name].alias(name)
        values = self._known[name]
        if name == "step" or (name == "n" and self.layout.whole_n):
            return pl.Series(name, values.astype(np.int64))
        return pl.Series(name, values, nan_to_null=True)

    def _work_out(self, names: Sequence[str]) -> None:
        wanted = {name: np.empty(len(self)) for name in names if name not in self._known}
        surprise = wanted.pop("log_predictive", None)
        if wanted:
            self.measurer.fill(wanted)
        if surprise is not None:
            wanted["log_predictive"] = self._log_predictive()
        if self.fused:
            is_fused = self.source_ids == len(self.layout.sources)
            for name, values in wanted.items():
                np.copyto(values, self._fused_measure(name), where=is_fused)
        self._known.update(wanted)

    def _fused_measure(self, name: str) -> Floats | float:
        if not (line := line_of(name)):
            # Fusion's own interval allows for the design effect already.
            return self.fused.get(name, self.fused.get(name.removeprefix(ROBUST), np.nan))
        shape = self.model.family.shape
        with np.errstate(all="ignore"):
            params = shape.with_moments(*(self.fused[n] for n in ("mean", "variance", "freedom")))
            return shape.past(params, line[0], above=line[1])

    def _log_predictive(self) -> Floats:
        if self.before is None or self.values is None:
            return np.full(len(self), np.nan)
        return Measurer(self.model, self.before).log_predictive(self.values, self.sizes)


def _indices(ids: NDArray[np.int64]) -> pl.Series:
    return pl.Series(ids.astype(np.uint32))
