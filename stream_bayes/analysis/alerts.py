"""Fires each rule once per episode of each key and source."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from stream_bayes.analysis.alerts_rules import Rule
from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.errors import ConfigError
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.text import printable, reveal
from stream_bayes.support.types import Flags, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout, Rows

log = logging.getLogger(__name__)
SEPARATOR = ", "  # between the names of rules that fire on one row
_MOST_LOGGED = 100  # at a time
_FACTS = ("step", "mean", "lower", "upper", "change_step", "lift", "bias")


class AlertSettings(StageSettings):
    title_in_messages, needs = "an alert", (Averages,)

    rules: tuple[Rule, ...] = Field(min_length=1, description="Usually given as a bare list.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        titles = [rule.title for rule in self.rules]
        for title in titles:
            if titles.count(title) > 1:
                raise ConfigError(f"two rules are called {title!r}. Give each its own `name`.")
        return self

    def open(self, posteriors: PosteriorTable, columns: Sequence[str]) -> Stage:
        for rule in self.rules:
            rule.check_against(posteriors.layout, columns)
        return Alerts(self.rules, posteriors, columns)


def _fire_once(episodes: Flags, places: Ids, begins: Flags, ends: Flags, fires: Flags) -> None:
    for i in range(len(places)):
        at = places[i]
        fires[i] = begins[i] and not episodes[at]
        episodes[at] = begins[i] or (episodes[at] and not ends[i])


_fire = Kernel(_fire_once)


def describe(row: Mapping[str, Any], layout: Layout) -> str:
    """One line for a person, from a row of `frame` with at least `alert`."""
    names = ("source", *layout.by, layout.time, *_FACTS)
    facts = ((name, row[name]) for name in names if name and row.get(name) is not None)
    said = (f"{name} {f'{v:.6g}' if isinstance(v, float) else v}" for name, v in facts)
    return printable(f"{row['alert']}: {', '.join(said)}", 1000)


class Alerts(Stage):
    columns = default_columns = ("alert",)

    def __init__(
        self, rules: Sequence[Rule], posteriors: PosteriorTable, columns: Sequence[str]
    ) -> None:
        self._rules, self._posteriors = rules, posteriors
        self._facts = [name for name in _FACTS if name in columns]
        self.measures = tuple(rule.column for rule in rules if rule.column)
        # By title, so that an episode goes on when its rule is tuned between runs.
        self._episodes = {rule.title: KeyedArray(dtype=np.bool_) for rule in rules}
        self._width = len(posteriors.layout.source_names)
        self._lines: list[str] = []
        self._unlogged = 0

    def annotate(self, rows: Rows) -> Rows:
        fired = {}
        for rule in self._rules:
            about, begins, ends = rule.judge(rows)
            fires = fired[rule.title] = np.empty(len(rows), np.bool_)
            flags = (frozen(begins, np.bool_), frozen(ends, np.bool_))
            places = self._places(rows, about)
            _fire.for_rows(len(rows))(self._of(rule.title), places, *flags, fires)
            for source in np.unique(about[fires & (about != rows.source_ids)]):
                # The row is another source's, so the alert must say whose it is.
                named = fires & (about == source) & (about != rows.source_ids)
                name = rows.layout.sources[source].replace(SEPARATOR, " ")
                fired[f"{rule.title} ({name})"] = named
                fires &= ~named
        rows, firing = _with_alerts(rows, fired)
        if len(shown := firing[: _MOST_LOGGED - len(self._lines)]):
            frame = rows.take(shown).frame(["alert", *self._facts])
            self._lines += [describe(row, rows.layout) for row in frame.iter_rows(named=True)]
        self._unlogged += len(firing) - len(shown)
        return rows

    def annotate_final(self, rows: Rows) -> Rows:
        """A final row names the rules whose episodes are still open."""
        places = self._places(rows, rows.source_ids)
        fired = {title: self._of(title)[places] for title in self._episodes}
        return _with_alerts(rows, fired)[0]

    @property
    def urgent(self) -> bool:
        return bool(self._lines)

    def committed(self) -> None:
        """Only now is it certain that a restart won't come upon these alerts again."""
        for line in self._lines:
            log.warning("alert %s", line)
        if self._unlogged:
            log.warning("%d more alerts. A sink with `rows: alerts` gets them all.", self._unlogged)
        self._lines, self._unlogged = [], 0

    def _places(self, rows: Rows, sources: Ids) -> Ids:
        return frozen(rows.key_ids * self._width + sources, np.int64)

    def _of(self, title: str) -> Flags:
        return self._episodes[title].grow(self._posteriors.key_count * self._width)

    def retain(self, kept: Ids) -> None:
        for episodes in self._episodes.values():
            episodes.retain((kept[:, None] * self._width + np.arange(self._width)).ravel())

    def state(self) -> State:
        return {"episodes": [[title, array.used] for title, array in self._episodes.items()]}

    def restore(self, state: State) -> None:
        # A name is the same whether a variable in it is masked or spelled out.
        stored = {reveal(title): array for title, array in state["episodes"]}
        for title, episodes in self._episodes.items():
            if reveal(title) in stored:
                episodes.restore(stored[reveal(title)])


def _with_alerts(rows: Rows, fired: Mapping[str, Flags]) -> tuple[Rows, Ids]:
    """The rows with their `alert` column, and the places where it has a value."""
    firing = np.flatnonzero(np.logical_or.reduce(list(fired.values())))
    column = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
    if len(firing):
        titles = (pl.when(pl.Series(f[firing])).then(pl.lit(title)) for title, f in fired.items())
        names = pl.select(pl.concat_str(titles, separator=SEPARATOR, ignore_nulls=True))
        column = column.scatter(firing, names.to_series())
    return rows.with_extras(alert=column), firing
