"""Fires each rule once per episode of each key and source."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from stream_bayes.analysis.alerts_calm import CALM_WIDTH
from stream_bayes.analysis.alerts_rules import Rule
from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.errors import ConfigError
from stream_bayes.families.capabilities import Averages, needing
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.text import printable, reveal
from stream_bayes.support.types import Flags, Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout, Rows

log = logging.getLogger(__name__)
SEPARATOR = ", "  # between the names of rules that fire on one row
_MOST_LOGGED = 100  # at a time
_FACTS = ("step", "mean", "lower", "upper", "change_step", "lift", "bias")


class AlertSettings(StageSettings):
    rules: tuple[Rule, ...] = Field(min_length=1, description="Usually given as a bare list.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        titles = [rule.title for rule in self.rules]
        for title in titles:
            if titles.count(title) > 1:
                raise ConfigError(f"two rules are called {title!r}. Give each its own `name`.")
        return self

    def open(self, posteriors: PosteriorTable, columns: Sequence[str]) -> Stage:
        if posteriors.layout.model.categorical:
            needing(Averages, posteriors.layout.model.family, "an alert")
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
    names = ("source", *layout.by, layout.time, layout.model.facet, *_FACTS)
    facts = ((name, row[name]) for name in names if name and row.get(name) is not None)
    said = (f"{name} {f'{v:.6g}' if isinstance(v, float) else v}" for name, v in facts)
    return printable(f"{row['alert']}: {', '.join(said)}", 1000)


class Alerts(Stage):
    columns, default_columns = ("alert", "alert_note"), ("alert",)
    final_columns = ("alert_note",)

    def __init__(
        self, rules: Sequence[Rule], posteriors: PosteriorTable, columns: Sequence[str]
    ) -> None:
        self._rules, self._posteriors = rules, posteriors
        self._facts = [name for name in _FACTS if name in columns]
        family, self._each = posteriors.layout.model.family, posteriors.layout.model.rows_each
        self._width = len(posteriors.layout.source_names) * self._each
        self.measures = tuple(name for rule in rules for name in rule.measures(family))
        # By title, so that an episode goes on when its rule is tuned between runs.
        self._kept = {
            "episodes": {r.title: KeyedArray(self._width, dtype=np.bool_) for r in rules},
            "calm": {r.title: KeyedArray(self._width, CALM_WIDTH) for r in rules if not r.when},
        }
        self.keyed = {
            f"{kind} of {title}": array
            for kind, arrays in self._kept.items()
            for title, array in arrays.items()
        }
        self._lines: list[str] = []
        self._unlogged = 0

    def annotate(self, rows: Rows) -> Rows:
        fired, own_places = {}, self._places(rows, rows.source_ids)
        for rule in self._rules:
            about, begins, ends = rule.judge(rows, self._calm(rule), own_places)
            fires = fired[rule.title] = np.empty(len(rows), np.bool_)
            flags = (frozen(begins, np.bool_), frozen(ends, np.bool_))
            places = self._places(rows, about)
            _fire.for_rows(len(rows))(self._episodes(rule), places, *flags, fires)
            for source in np.unique(about[fires & (about != rows.source_ids)]):
                # The row is another source's, so the alert must say whose it is.
                named = fires & (about == source) & (about != rows.source_ids)
                name = rows.layout.sources[source].replace(SEPARATOR, " ")
                fired[f"{rule.title} ({name})"] = named
                fires &= ~named
        names = _names(fired)
        rows = rows.with_extras(alert=names, alert_note=names.clear(len(rows)))
        firing = names.is_not_null().arg_true().to_numpy().astype(np.int64)
        if len(shown := firing[: _MOST_LOGGED - len(self._lines)]):
            frame = rows.take(shown).frame(["alert", *self._facts])
            self._lines += [describe(row, rows.layout) for row in frame.iter_rows(named=True)]
        self._unlogged += len(firing) - len(shown)
        return rows

    def annotate_final(self, rows: Rows) -> Rows:
        """A final row names the rules whose episodes are still open. Its note names those of them
        that it would not fire."""
        places, still_open, eased = self._places(rows, rows.source_ids), {}, {}
        for rule in self._rules:
            is_open = still_open[rule.title] = self._episodes(rule)[places]
            eased[rule.title] = np.zeros(len(rows), np.bool_)
            if len(at := np.flatnonzero(is_open)):
                eased[rule.title][at] = ~rule.holds(
                    rows.take(at), self._calm(rule), frozen(places[at], np.int64)
                )
        note = _names(eased) + " fired earlier and is still open, though it would not fire now"
        return rows.with_extras(alert=_names(still_open), alert_note=note)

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
        """Each of a list of quantiles has episodes of its own."""
        if self._each > 1:
            sources = sources * self._each + np.arange(len(rows)) % self._each
        return frozen(rows.key_ids * self._width + sources, np.int64)

    def _episodes(self, rule: Rule) -> Flags:
        return self._kept["episodes"][rule.title].grow(self._posteriors.key_count).reshape(-1)

    def _calm(self, rule: Rule) -> Floats:
        calm = self._kept["calm"].get(rule.title)
        return (calm.grow(self._posteriors.key_count) if calm else np.empty(0)).reshape(
            -1, CALM_WIDTH
        )

    def state(self) -> State:
        """Titles are values here and not keys, so that a variable in one is masked."""
        return {
            kind: [[title, array.used.ravel()] for title, array in arrays.items()]
            for kind, arrays in self._kept.items()
        }

    def restore(self, state: State) -> None:
        for kind, pairs in state.items():
            # A name is the same whether a variable in it is masked or spelled out.
            stored = {reveal(title): flat for title, flat in pairs}
            for title, array in self._kept[kind].items():
                if reveal(title) in stored:
                    array.restore(stored[reveal(title)].reshape(-1, *array.rows.shape[1:]))


def _names(flags: Mapping[str, Flags]) -> pl.Series:
    """For each row, the titles whose flag it has, or null."""
    any_flag = np.logical_or.reduce(list(flags.values()))
    column = pl.repeat(None, len(any_flag), dtype=pl.String, eager=True)
    if len(at := np.flatnonzero(any_flag)):
        titles = (pl.when(pl.Series(f[at])).then(pl.lit(title)) for title, f in flags.items())
        names = pl.select(pl.concat_str(titles, separator=SEPARATOR, ignore_nulls=True))
        column = column.scatter(at, names.to_series())
    return column
