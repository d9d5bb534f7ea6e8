"""All that a view can show of one model at one moment, from a run or from a saved file."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from stream_bayes.families.base import Family
from stream_bayes.rules.times import TimeKind
from stream_bayes.special.shapes.base import TAIL
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.table.rows import FUSED, POPULATION, Rows
from stream_bayes.views.events import EventLog, rules_in
from stream_bayes.views.summary import PARAMETERS, Points

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_LONGEST_LABEL = 80
_STILL_ROWS = 20  # so few keep their own order in a live view, whatever their sizes
EVENT_FLAGS = {"alerted": "alert", "anomaly": "anomaly", "changed": "change"}


@dataclass(frozen=True)
class RuleLine:
    """Where an alert's rule watches the estimate."""

    value: float
    side: Literal["above", "below"]
    source: str | None


@dataclass(frozen=True)
class Setting:
    """What is known of the model as a whole."""

    name: str = ""  # under `models:`
    observed: str = ""  # its `value`
    time: str | None = None
    time_kind: TimeKind | None = None
    truths: Mapping[str, float] = field(default_factory=dict)  # by source
    truth: float | None = None  # for the other sources
    lines: tuple[RuleLine, ...] = ()
    passing: tuple[str, ...] = ()  # the rules whose alerts are news, and have no end
    moving: bool = False  # more rows are to come
    # Set where the prior is unknown and the posteriors' shapes were rebuilt: it says how.
    caveat: str = ""


@dataclass(frozen=True)
class Scene:
    """The first five fields have a row for each series. A series' place is its row."""

    names: pl.DataFrame  # source, the keys and any category
    series: Ids  # its number in `history` and `log`, or -1
    sizes: Floats  # its `n`
    means: Floats
    extras: pl.DataFrame  # the analyses' columns
    latest: Callable[[Ids], Points]  # worked out only for the places that are shown
    history: Points
    log: EventLog
    family: Family | None
    setting: Setting
    final: Rows | None = None  # unless it comes from a trajectory

    def __len__(self) -> int:
        return len(self.series)

    @property
    def quantity(self) -> str:
        return quantity_of(self.family)

    @property
    def is_share(self) -> bool:
        return bool(self.family and self.family.shape.support == (0, 1))

    @cached_property
    def telling(self) -> list[str]:
        """The columns that tell one series from another."""
        source, *keys = self.names.columns
        sources = self.names[source]
        if len(self.populations):
            sources = sources.filter(sources != POPULATION)
        return keys if keys and (sources == sources[:1]).all() else [source, *keys]

    @cached_property
    def populations(self) -> Ids:
        """The places of the series that stand for the whole population, and so have no key."""
        if self.names.width == 1:
            return np.empty(0, np.int64)
        is_whole = (self.names[:, 0] == POPULATION) & (self.names[:, 1] == "")
        return np.flatnonzero(is_whole.to_numpy())

    @cached_property
    def combined(self) -> Ids:
        """The places of the series that an audit has fused from all sources."""
        if "bias" not in self.extras.columns:
            return np.empty(0, np.int64)
        return np.flatnonzero(self.names[:, 0] == FUSED)

    @cached_property
    def plain_names(self) -> pl.DataFrame:
        """The keys as views show them, with plain words for the fused and population rows."""
        names = self.names.to_dict()
        if len(self.combined):
            names[self.names.columns[0]] = self.names[:, 0].replace(FUSED, "all sources combined")
        at = self.populations
        for turn, name in enumerate(self.telling if len(at) else ()):
            words = names[name][at].replace("", "all") if turn else "whole population"
            names[name] = names[name].clone().scatter(at, words)
        return pl.DataFrame(names)

    def labels(self, places: Ids) -> list[str]:
        parts = pl.DataFrame([self.plain_names[name][places] for name in self.telling])
        joined = (" / ".join(part or "(blank)" for part in row) for row in parts.rows())
        return [printable(label, _LONGEST_LABEL) for label in joined]

    def truth(self, place: int) -> float | None:
        return self.setting.truths.get(self.names.item(place, 0), self.setting.truth)

    def bounded(self, points: Points) -> Points:
        """A copy with its intervals worked out. They stay NaN where no posterior exists."""
        points = points.copy()
        unknown = np.isnan(points["lower"]) & ~np.isnan(points["p0"])
        if self.family and unknown.any():
            parameters = parameters_of(self.family, points[unknown])
            points["lower"][unknown] = self.family.shape.quantile(parameters, TAIL)
            points["upper"][unknown] = self.family.shape.quantile(parameters, 1 - TAIL)
        return points

    def traces(self, places: Ids) -> list[Points]:
        """Each series' history up to its latest posterior, with no intervals yet."""
        if not len(places):
            return []
        points, ends = self.joined_traces(places)
        return np.split(points, ends[:-1])

    def joined_traces(self, places: Ids) -> tuple[Points, Ids]:
        """The same in one array, and where each series ends in it. No place may be given twice."""
        latest, turns = self.latest(places), np.arange(len(places))
        owners = self._lookup(self.series[places])[self._owners]
        at = np.flatnonzero(owners >= 0)
        owners = np.concatenate([owners[at], turns])
        order = np.argsort(owners, kind="stable")
        points, owners = np.concatenate([self.history.take(at), latest]).take(order), owners[order]
        # The history may have the latest row too, but with a prior that has been learned since.
        kept = (np.diff(points["step"], append=np.nan) != 0) | (np.diff(owners, append=-1) != 0)
        return points.compress(kept), np.cumsum(np.bincount(owners[kept]))

    @cached_property
    def open_alerts(self) -> pl.DataFrame:
        """The `place` and the `rule` of each episode that has not ended."""
        names = self.extras.get_column("alert", default=pl.Series(dtype=pl.String))
        alerts = rules_in(names).select(place=pl.col("row").cast(pl.Int64), rule="rule")
        return alerts.remove(pl.col("rule").is_in(self.setting.passing))

    @cached_property
    def events(self) -> pl.DataFrame:
        """The log's episodes, newest first, each with its `place` and whether it is `open`."""
        events = self.log.episodes
        places = self._lookup(self.series)[events["series"].to_numpy()] if len(events) else []
        events = events.with_columns(place=pl.Series(places, dtype=pl.Int64)).remove(place=-1)
        still = self.open_alerts.with_columns(open=True)
        events = events.join(still, on=["place", "rule"], how="left", maintain_order="left")
        return events.with_columns(open=pl.col("open").fill_null(False) & pl.col("last"))

    def dated(self, events: pl.DataFrame) -> pl.DataFrame:
        """With `began_time`, read off the history between the nearest rows that it has kept."""
        steps, owners = events["began"].to_numpy(), events["place"].to_numpy()
        times, places = np.full(len(events), np.nan), np.unique(owners[~np.isnan(steps)])
        for place, trace in zip(places, self.traces(places), strict=True):
            own = owners == place
            times[own] = np.interp(steps[own], trace["step"], trace["time"])
        return events.with_columns(pl.Series("began_time", times, nan_to_null=True))

    @cached_property
    def flags(self) -> dict[str, Flags]:
        """Which series each word applies to."""
        words = ("alert", "biased", "winner", *EVENT_FLAGS)
        flags = {word: np.zeros(len(self), np.bool_) for word in words}
        for word, kind in EVENT_FLAGS.items():
            flags[word][self.events.filter(kind=kind)["place"].to_numpy()] = True
        for word in {"biased", "winner"} & set(self.extras.columns):
            flags[word] = self.extras[word].fill_null(False).to_numpy()
        flags["alert"][self.open_alerts["place"].to_numpy()] = True
        flags["alerted"] &= ~flags["alert"]
        return flags

    def words(self, place: int) -> list[str]:
        return [word for word, flags in self.flags.items() if flags[place]]

    def foremost(self, limit: int, among: Ids | None = None) -> Ids:
        """The places of the series that matter most.

        Open alerts come first, then verdicts and a population, then events from the newest, then
        most data.
        """
        places = np.arange(len(self)) if among is None else among
        return highest(self._merits, places, limit)

    def _lookup(self, series: Ids) -> Ids:
        """By a series' number: where it is among these, or -1."""
        found = np.full(max(self._series_count, self.series.max(initial=0) + 1) + 1, -1, np.int32)
        found[series] = np.arange(len(series))
        return found

    @cached_property
    def _series_count(self) -> int:
        logged = self.log.episodes["series"].to_numpy()
        return int(max(self._owners.max(initial=0), logged.max(initial=0))) + 1

    @cached_property
    def _owners(self) -> Ids:
        return self.history["series"].astype(np.int64)

    @cached_property
    def _merits(self) -> Floats:
        sizes = np.nan_to_num(self.sizes)
        if self.names.columns[-1] == "category":
            sizes = sizes * np.nan_to_num(self.means)
        merits: Floats = sizes / (sizes.max(initial=0) + 1) * (len(self) > len(COLOURS))
        if self.setting.moving:  # sizes count only roughly, so that rows don't keep swapping places
            merits = np.frexp(merits + 1e-300)[1] / 1000 * (len(self) > _STILL_ROWS)
        places = self.events["place"].to_numpy()
        np.maximum.at(merits, places, np.linspace(2, 1, len(places)))
        merits[self.flags["biased"] | self.flags["winner"]] += 4
        merits[self.populations] += 4
        if len(self.combined) == 1 and len(self) > len(COLOURS):  # or it would not be charted
            merits[self.combined] += 4
        merits[self.flags["alert"]] += 8
        return merits


def quantity_of(family: Family | None) -> str:
    """What the family estimates, for an axis."""
    if not family:
        return "estimate"
    options = [] if family.facet else [str(family.terms[name]) for name in family.options]
    return " ".join([*options, family.quantity])


def parameters_of(family: Family, points: Points) -> Floats:
    return np.array([points[name] for name in PARAMETERS[: len(family.defaults)]])


def highest(merits: Floats, places: Ids, limit: int) -> Ids:
    """The places with most merit, in order. Ties go to the earlier place."""
    merits = merits[places]
    if len(places) > limit:
        least = np.partition(merits, -limit)[-limit]
        chosen = merits > least
        chosen[np.flatnonzero(merits == least)[: limit - chosen.sum()]] = True
        places, merits = places[chosen], merits[chosen]
    return places[np.argsort(-merits, kind="stable")]
