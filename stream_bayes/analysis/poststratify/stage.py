"""Poststratification as a stage of the pipeline, and of a table in Python."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl
from pydantic import Field, field_serializer

from stream_bayes.analysis.base import CountReader, Stage, StageSettings
from stream_bayes.analysis.poststratify.cells import Measures, after_each, by_category, cells_of
from stream_bayes.analysis.poststratify.census import Census, cell_name
from stream_bayes.analysis.poststratify.totals import unanswered_halves
from stream_bayes.errors import ConfigError, InputError, suggestion
from stream_bayes.families.capabilities import Averages, Pools
from stream_bayes.inputs.frames import Frame, Parts
from stream_bayes.support.settings import ConfigPath
from stream_bayes.support.text import printable
from stream_bayes.support.types import Ids, State
from stream_bayes.table.measures import DEFAULT_MEASURES
from stream_bayes.table.memory import STEP
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import POPULATION, SOURCE, Rows

log = logging.getLogger(__name__)
_LONGEST_WAIT = 10_000  # rows between two sets of a categorical model's population rows
_MOST_SUGGESTED = 2_000  # cells, among which to look for a misspelt one
_UNKNOWN = (
    "The population has no cell %s.%s Answers in such cells play no part in its estimate, and "
    "`left_out` counts them."
)
_HALF = (
    "'%s' has no answers, and holds half of the population. If it is the total of the other rows, "
    "delete it or call it Total: until then the estimate is wrong."
)
_EMPTY = (
    "Some cells of the population have no answers, which widens its interval. `learn_prior` "
    "narrows it, by learning how much the cells differ."
)


def poststratify(table: PosteriorTable, population: Any, count: str) -> pl.DataFrame:
    """The population's posterior: one row or, with categories, one for each.

    `population` is a pandas, Polars or Arrow frame with the table's `by` columns, and each cell's
    size in the column `count`.

    >>> from stream_bayes import BetaBinomial
    >>> table = PosteriorTable(BetaBinomial(), by="age")
    >>> table.update("young", 799, trials=998)
    >>> table.update("old", 19, trials=98)
    >>> census = pl.DataFrame({"age": ["young", "old"], "people": [3000, 7000]})
    >>> round(poststratify(table, census, "people")["mean"].item(), 3)
    0.38
    """
    if not isinstance(table, PosteriorTable):
        raise ConfigError("poststratify takes a PosteriorTable, whose keys are the cells")
    given, stage = Frame(population), Poststratified(table, count)
    with given.naming_rows(Parts(count)):
        counts = given.numbers(count)
    stage.census = Census.of(
        given.keys(table.layout.own_by), counts, given.texts(), "the population"
    )
    rows = stage.annotate_final(replace(table.final(), model=table.model_to_read()))
    if not len(found := np.flatnonzero(rows.source_ids == len(table.layout.sources))):
        raise InputError("the table has no answer in any cell of the population")
    shown = [*filter(None, [rows.model.facet]), *DEFAULT_MEASURES, *stage.columns]
    return rows.take(found).frame(shown).select(shown)


class PoststratifySettings(StageSettings):
    """Weight each key's posterior by its share of a population."""

    tunable: ClassVar = ("population", "count")

    population: ConfigPath = Field(description="A file with the `by` columns and each cell's size.")
    count: str = Field(description="Its column of sizes, as counts or shares.")

    @field_serializer("population")
    def _stored(self, path: Path) -> str:
        """The same from any working folder."""
        return path.name

    def open(self, table: PosteriorTable, columns: Sequence[str]) -> Stage:
        if table.layout.summary:
            raise ConfigError("give `audit` and `poststratify` a model each, under `models:`")
        if POPULATION in table.layout.sources:
            raise ConfigError(f"`poststratify` calls its rows {POPULATION!r}: rename that source")
        table.layout.summary = POPULATION
        return Poststratified(table, self.count, self.population)

    def inputs(self) -> list[Path]:
        return [self.population]


class Poststratified(Stage):
    """All follows from the table and the census. That is stored only for `show`."""

    columns = default_columns = ("unanswered", "left_out")
    splits_rows = True

    def __init__(self, table: PosteriorTable, count: str, path: Path | None = None) -> None:
        family = table.layout.model.family
        averages = isinstance(family, Pools) and family.parameter_of is Averages.parameter_of
        if not (averages or table.layout.model.categorical):
            raise ConfigError(
                f"`poststratify` weights rates, means, counts or categories, not {family.name}. "
                "Weight waits as means, and the share past a limit as a rate."
            )
        if not table.layout.own_by:
            raise ConfigError("`poststratify` weights cells, so name their columns in `by`")
        self._table, self._count, self._path = table, count, path
        self.census: Census | None = None
        self._said: set[str] = set()

    def read_files(self, read: CountReader) -> None:
        assert self._path
        self.census = Census.of(*read(self._path, self._count), printable(str(self._path)))

    def room(self) -> int | None:
        """A row moves every category's share, so they come after 1, 2, ... 10, 20, ... rows."""
        if not self._table.layout.model.categorical:
            return None
        slots = self._table.key_count * len(self._table.layout.sources)
        taken = int(self._table.store.progress(slots)[:, STEP].sum())
        wait: int = min(10 ** (len(str(taken)) - 1), _LONGEST_WAIT)
        return wait - taken % wait

    def prepare(self, placed: Rows) -> None:
        self._is_due = self.room() == len(placed)
        if not placed.model.categorical:
            self._earlier = self._table.final()

    def annotate(self, rows: Rows) -> Rows:
        if rows.model.categorical:
            return self._after_last(rows, is_due=self._is_due)
        assert self.census
        known, earlier_known = self._known(rows), self._known(self._earlier)
        measures = after_each(self.census, self._earlier.take(earlier_known), rows.take(known))
        left_out = _steps_outside(self._earlier, earlier_known) + known - np.arange(len(known))
        return _with_population(rows, known, measures, left_out)

    def annotate_final(self, rows: Rows) -> Rows:
        listed = rows
        if (census := self.census) and rows:
            is_empty = census.shares > 0
            is_empty[cells_of(census, rows)[self._known(rows)]] = False
            for label in unanswered_halves(census.cells, census.shares, is_empty):
                self._say_once(_HALF, printable(label, 100))
            if not rows.model.categorical:
                listed = _with_empty_cells(rows, census.cells.filter(is_empty))
        result = self._after_last(listed)
        if rows.times is not None and result.times is not None and len(result) > len(rows):
            newest, added = int(rows.times.argmax()), np.arange(len(rows), len(result))
            result.times[added] = rows.times[newest]
            if result.time_text is not None:
                result.time_text = result.time_text.scatter(added, result.time_text[newest])
        return result

    def conclude(self) -> None:
        final = self._table.final()
        if not len(self._known(final)):
            raise InputError(f"no answer is in any cell of the population in {self._path}")

    def _after_last(self, rows: Rows, *, is_due: bool = True) -> Rows:
        """These rows, and then the population's as the table stands, if they are due."""
        final = self._table.final() if is_due else None
        if not (self.census and final and rows and len(known := self._known(final))):
            nothing = pl.repeat(None, len(rows), dtype=pl.Float64, eager=True)
            return rows.with_extras(**dict.fromkeys(self.columns, nothing))
        names, used = None, final.take(known)
        if rows.model.categorical:
            names, measures = by_category(self.census, used)
        else:
            last = replace(used.take(slice(-1, None)), model=rows.model)
            measures = after_each(self.census, used, last)
            if measures["unanswered"][0] > 0 and not rows.model.population:
                self._say_once(_EMPTY)
        after = np.full(len(measures["n"]), len(rows) - 1)
        result = _with_population(rows, after, measures, _steps_outside(final, known))
        if names is not None and rows.categories is not None:
            result.categories = pl.concat([rows.categories, names])
        return result

    def _known(self, rows: Rows) -> Ids:
        """The places of the rows that are in a cell of the population."""
        assert self.census
        cells = cells_of(self.census, rows)
        if len(unknown := rows.key_ids[cells < 0]) and _UNKNOWN not in self._said:
            listed = self.census.cells[:_MOST_SUGGESTED]
            name = cell_name(rows.keys.select(rows.layout.own_by), int(unknown[0]))
            hint = suggestion(name, [cell_name(listed, at) for at in range(len(listed))])
            self._say_once(_UNKNOWN, name, f" {hint}" * hint.endswith("?"))
        return np.flatnonzero((cells >= 0) & (self.census.shares[cells] > 0))

    def _say_once(self, message: str, *details: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning(message, *details)

    def state(self) -> State:
        return {"cells": self.census.cells, "shares": self.census.shares} if self.census else {}

    def restore(self, state: State) -> None:
        if state and not self.census:
            self.census = Census(state["cells"], state["shares"])

    def carry(self, state: State, earlier: EarlierSources) -> bool:
        return True


def _with_empty_cells(rows: Rows, keys: pl.DataFrame) -> Rows:
    """Each follows as a key of the first source that has had no row, and so has the prior."""
    count = len(rows)
    keys.columns = list(rows.layout.own_by)
    if rows.layout.source_is_key:
        keys = keys.with_columns(pl.lit(rows.layout.sources[0]).alias(SOURCE))
    every = rows.take(np.r_[np.arange(count), np.zeros(len(keys), np.int64)])
    every.keys, added = pl.concat([rows.keys, keys]), np.arange(count, len(every))
    every.key_ids[added] = added - count + len(rows.keys)
    every.source_ids[added], every.states[added] = 0, 0.0
    if every.effects is not None:
        every.effects[added] = 1.0, np.inf  # no design effect, and no doubt of that
    own = (name for name in every.extras if not name.startswith("prior_"))
    return every.with_extras(**{name: every.extras[name].scatter(added, None) for name in own})


def _steps_outside(final: Rows, known: Ids) -> float:
    firsts = np.setdiff1d(np.unique(final.slots, return_index=True)[1], known)
    return float(final.states[firsts, STEP].sum())


def _with_population(rows: Rows, after: Ids, measures: Measures, left_out: Any) -> Rows:
    own = {"unanswered": measures.pop("unanswered"), "left_out": left_out + np.zeros(len(after))}
    rows = rows.with_fused(after, measures | own)
    # They belong to no key, but alerts and figures follow a series by its key's id.
    rows.key_ids[rows.source_ids == len(rows.layout.sources)] = 0
    return rows.with_extras(**{n: pl.Series(rows.fused[n], nan_to_null=True) for n in own})
