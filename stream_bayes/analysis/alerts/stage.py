"""Fires each rule once per episode of each key and source."""

import logging
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, Self

import numpy as np
import polars as pl
from numpy.typing import NDArray
from pydantic import Field, model_validator

from stream_bayes.analysis.alerts.calm import CALM_WIDTH
from stream_bayes.analysis.alerts.episodes import MARKS_WIDTH, Marks, averaged_family, follow
from stream_bayes.analysis.alerts.rules import Rule
from stream_bayes.analysis.alerts.words import Turn
from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.errors import ConfigError
from stream_bayes.families.capabilities import Averages, needing
from stream_bayes.support.events import Event
from stream_bayes.support.text import reveal
from stream_bayes.support.types import Flags, Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import Rows

log = logging.getLogger(__package__)
SEPARATOR = ", "  # between the names of rules that fire on one row
_WIDTHS = {"episodes": 1, "calm": CALM_WIDTH, "marks": MARKS_WIDTH}
_MOST_LOGGED = 100  # at a time
_TURNS = "_turns of "  # and a title: a hidden column, from which `events` are made when asked for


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
        return Alerts(self.rules, posteriors)


def section_of_model(
    top: StageSettings | None, own: StageSettings | None, *, inherits: bool
) -> AlertSettings | None:
    """A model's own rules and, if it `inherits`, those at the top of the config that are not
    about the sources."""
    inherited, added = getattr(top, "rules", ()) * inherits, getattr(own, "rules", ())
    for rule in (rule for rule in added if rule.on_sources):
        raise ConfigError(
            f"`when: {rule.when}` is about a source, so it belongs in the top-level `alerts`"
        )
    rules = (*(rule for rule in inherited if not rule.on_sources), *added)
    return AlertSettings(rules=rules) if rules else None


class Alerts(Stage):
    columns, default_columns = ("alert", "alert_ended", "alert_note"), ("alert",)
    final_columns = ("alert_note",)

    def __init__(self, rules: Sequence[Rule], posteriors: PosteriorTable) -> None:
        self.rules, self._posteriors = rules, posteriors
        family, self._each = posteriors.layout.model.family, posteriors.layout.model.rows_each
        self._width = len(posteriors.layout.source_names) * self._each
        self.measures = tuple(name for rule in rules for name in rule.measures(family))
        # By title, so that an episode goes on when its rule is tuned between runs.
        self._kept = {
            "episodes": {r.title: KeyedArray(self._width, dtype=np.bool_) for r in rules},
            "calm": {r.title: KeyedArray(self._width, CALM_WIDTH) for r in rules if not r.when},
            "marks": {r.title: KeyedArray(self._width, MARKS_WIDTH) for r in rules},
        }
        self.keyed = {
            f"{kind} of {title}": array
            for kind, arrays in self._kept.items()
            for title, array in arrays.items()
        }
        self._unlogged: list[Event] = []
        self._too_many = 0

    def annotate(self, rows: Rows) -> Rows:
        opened, ended, turns = {}, {}, {}
        own_places = self._places(rows, rows.source_ids)
        for rule in self.rules:
            about, begins, ends = rule.judge(rows, self._calm(rule), own_places)
            kept, places = (self._episodes(rule), self._marks(rule)), self._places(rows, about)
            opens, closes, marks = follow(rule, rows, kept, places, begins, ends)
            at = np.flatnonzero(opens | closes)
            turns[_TURNS + rule.title] = _sparse(len(rows), at, closes[at], about[at], marks)
            opened[rule.title], ended[rule.title] = opens, closes & rule.lasts
            for source in np.unique(about[opens & (about != rows.source_ids)]):
                # The row is another source's, so the alert must say whose it is.
                named = opens & (about == source) & (about != rows.source_ids)
                name = rows.layout.sources[source].replace(SEPARATOR, " ")
                opened[f"{rule.title} ({name})"] = named
                opens &= ~named
        names = _names(opened)
        columns = {
            "alert": names,
            "alert_ended": _names(ended),
            "alert_note": names.clear(len(rows)),
        }
        rows = rows.with_extras(**columns, **turns)
        at = turning(rows)
        shown = at[: max(_MOST_LOGGED - len(self._unlogged), 0)]
        self._unlogged += (
            [event for _, event in self.events(rows.take(shown))] if len(shown) else []
        )
        self._too_many += len(at) - len(shown)
        return rows

    def events(self, rows: Rows) -> list[tuple[int, Event]]:
        """What opens or ends on these rows, each with its row's index. Any thread may ask."""
        if not len(at := turning(rows)):
            return []
        rows, found = rows.take(at), []
        shown = [name for name in rows.extras if not name.startswith(_TURNS)]
        records = rows.frame(["step", *shown]).rows(named=True)
        assert rows.values is not None
        for rule in self.rules:
            turns, watched = rows.extras[_TURNS + rule.title], rule.watched(rows)
            for i in turns.is_not_null().arg_true():
                ended, source, *marks = np.frombuffer(turns[i]).tolist()
                turn = Turn(
                    rule,
                    rows.layout,
                    records[i],
                    source=records[i]["source"]
                    if source == rows.source_ids[i]
                    else rows.layout.sources[int(source)],
                    key_id=int(rows.key_ids[i]),
                    ended=bool(ended),
                    marks=Marks(*marks),
                    averaged=averaged_family(rule, rows) is not None,
                    watched=float(watched[i]),
                    value=float(rows.values[i]),
                    size=1.0 if rows.sizes is None else float(rows.sizes[i]),
                    time=None if rows.times is None else float(rows.times[i]),
                )
                if rule.lasts or not ended:
                    found.append((int(at[i]), turn.event()))
        return sorted(found, key=itemgetter(0))

    def is_open(self, event: Event) -> bool:
        """Whether what an earlier run opened still is, under today's config."""
        episodes, layout = self._kept["episodes"].get(event.rule), self._posteriors.layout
        if not episodes or not (
            layout.source_is_key or event.labels["source"] in layout.source_names
        ):
            return False
        return bool(episodes.used[event.key_id :][:1].any())

    def annotate_final(self, rows: Rows) -> Rows:
        """A final row names the rules whose episodes are still open. Its note names those of them
        that it would not fire."""
        places, still_open, eased = self._places(rows, rows.source_ids), {}, {}
        for rule in self.rules:
            episodes = np.append(self._episodes(rule), False)  # for the keys that had no row
            is_open = still_open[rule.title] = episodes.take(places, mode="clip")
            eased[rule.title] = np.zeros(len(rows), np.bool_)
            if len(at := np.flatnonzero(is_open)):
                eased[rule.title][at] = ~rule.holds(
                    rows.take(at), self._calm(rule), frozen(places[at], np.int64)
                )
        note = _names(eased) + " fired earlier and is still open, though it would not fire now"
        return rows.with_extras(
            alert=_names(still_open), alert_ended=note.clear(len(rows)), alert_note=note
        )

    @property
    def urgent(self) -> bool:
        return bool(self._unlogged)

    def committed(self) -> None:
        """Only now is it certain that a restart won't come upon these alerts again."""
        for event in self._unlogged:
            event.log()
        if self._too_many:
            log.warning(
                "%d more rows open or end an alert. A sink with `rows: alerts` gets every alert.",
                self._too_many,
            )
        self._unlogged, self._too_many = [], 0

    def _places(self, rows: Rows, sources: Ids) -> Ids:
        """Each of a list of quantiles has episodes of its own."""
        if self._each > 1:
            sources = sources * self._each + np.arange(len(rows)) % self._each
        return frozen(rows.key_ids * self._width + sources, np.int64)

    def _episodes(self, rule: Rule) -> Flags:
        return self._kept["episodes"][rule.title].grow(self._posteriors.key_count).reshape(-1)

    def _marks(self, rule: Rule) -> Floats:
        marks = self._kept["marks"][rule.title]
        return marks.grow(self._posteriors.key_count).reshape(-1, MARKS_WIDTH)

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

    def carry(self, state: State, earlier: EarlierSources) -> bool:
        sources = earlier.with_fused
        for kind, pairs in state.items():
            shape = (-1, sources.count, self._each * _WIDTHS[kind])
            regrouped = [[title, sources.regrouped(flat.reshape(shape))] for title, flat in pairs]
            self.restore({kind: regrouped})
        return True


def turning(rows: Rows) -> Ids:
    """The indices of the rows on which an episode opens or ends."""
    turns = rows.extras["alert"].is_not_null() | rows.extras["alert_ended"].is_not_null()
    return turns.arg_true().to_numpy().astype(np.int64)


def _sparse(length: int, at: Ids, *figures: NDArray[Any]) -> pl.Series:
    """A column that holds the bytes of these figures, as floats, on a few rows only."""
    column = pl.repeat(None, length, dtype=pl.Binary, eager=True)
    packed = [row.tobytes() for row in np.column_stack(figures)]
    return column.scatter(at, pl.Series(packed)) if packed else column


def _names(flags: Mapping[str, Flags]) -> pl.Series:
    """For each row, the titles whose flag it has, or null."""
    any_flag = np.logical_or.reduce(list(flags.values()))
    column = pl.repeat(None, len(any_flag), dtype=pl.String, eager=True)
    if len(at := np.flatnonzero(any_flag)):
        titles = (pl.when(pl.Series(f[at])).then(pl.lit(title)) for title, f in flags.items())
        names = pl.select(pl.concat_str(titles, separator=SEPARATOR, ignore_nulls=True))
        column = column.scatter(at, names.to_series())
    return column
