"""All that a view can show at one moment, whether it comes from a run or from a saved file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

import numpy as np
import polars as pl

from stream_bayes.families.base import Family
from stream_bayes.special.shapes.base import TAIL
from stream_bayes.support.status import Counts
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.table.rows import Rows
from stream_bayes.views.summary import PARAMETERS, History, Points

# Okabe and Ito's colours, which stay apart under the common kinds of colour blindness.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_LONGEST_LABEL = 80
_STILL_ROWS = 20


@dataclass(frozen=True)
class Setting:
    """What is known of the run as a whole."""

    time: str | None = None
    time_kind: Literal["number", "moment"] | None = None
    truths: Mapping[str, float] = field(default_factory=dict)  # by source
    truth: float | None = None  # for the other sources
    counts: Mapping[str, Counts] = field(default_factory=dict)
    # Set where the prior is unknown and the posteriors' shapes were rebuilt: it says how.
    caveat: str = ""


@dataclass(frozen=True)
class Scene:
    """`names`, `latest` and `extras` have a row for each series. A series' place is its row."""

    names: pl.DataFrame  # source, the keys and any category
    latest: Points
    extras: pl.DataFrame  # the analyses' columns
    history: History
    family: Family | None
    setting: Setting
    final: Rows | None = None  # unless it comes from a file

    def __len__(self) -> int:
        return len(self.latest)

    @property
    def quantity(self) -> str:
        return quantity_of(self.family)

    @cached_property
    def telling(self) -> list[str]:
        """The columns that tell one series from another."""
        source, *keys = self.names.columns
        return (
            keys
            if keys and (self.names[source] == self.names[source][:1]).all()
            else [source, *keys]
        )

    def labels(self, places: Ids) -> list[str]:
        parts = self.names[places].select(self.names[name][places] for name in self.telling)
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
        points, latest = self.history.points, self.latest[places]
        owners = self._owners
        points = points.compress(
            np.isin(owners, latest["series"][latest["series"] >= 0].astype(int))
        )
        traces = []
        for last in latest:
            trace = points.compress(points["series"] == last["series"])
            if not len(trace) or last["step"] != trace["step"][-1]:
                trace = np.append(trace, last)
            traces.append(trace)
        return traces

    @cached_property
    def events(self) -> tuple[Points, Ids]:
        """The change points and alerts, newest first, and their series' places."""
        points = self.history.points
        points = points[np.flatnonzero((points["changed"] > 0) | (points["alert"] >= 0))[::-1]]
        if not len(points) or not len(self):
            return points[:0], np.empty(0, np.int64)
        order = np.argsort(self.latest["series"], kind="stable")
        places = order.take(
            np.searchsorted(self.latest["series"][order], points["series"]), mode="clip"
        )
        found = self.latest["series"][places] == points["series"]
        return points[found], places[found]

    @cached_property
    def flags(self) -> dict[str, Flags]:
        """Which series each word applies to."""
        points, places = self.events
        words = ("alert", "biased", "winner", "alerted", "changed")
        flags = {word: np.zeros(len(self), np.bool_) for word in words}
        flags["alerted"][places[points["alert"] >= 0]] = True
        flags["changed"][places[points["changed"] > 0]] = True
        for word in {"biased", "winner"} & set(self.extras.columns):
            flags[word] = self.extras[word].fill_null(False).to_numpy()
        if "alert" in self.extras.columns:  # a final row names the rules that still hold
            flags["alert"] = self.extras["alert"].is_not_null().to_numpy()
            flags["alerted"] &= ~flags["alert"]
        return flags

    def words(self, place: int) -> list[str]:
        return [word for word, flags in self.flags.items() if flags[place]]

    def foremost(self, limit: int, search: str = "") -> tuple[Ids, int]:
        """The places of the series that matter most among those that match, and how many match.

        Open alerts come first, then verdicts, then events from the newest, then most data.
        A few keep their own order, so that a live table holds still.
        """
        places = self._matching(search) if search else np.arange(len(self))
        return self.highest(places, limit), len(places)

    def highest(self, places: Ids, limit: int) -> Ids:
        few = len(places) <= min(limit, _STILL_ROWS)
        return places if few else _highest(self._merits, places, limit)

    @cached_property
    def _owners(self) -> Ids:
        return self.history.points["series"].astype(np.int64)

    @cached_property
    def _merits(self) -> Floats:
        sizes = np.nan_to_num(self.latest["n"])
        if self.names.columns[-1] == "category":
            sizes = sizes * np.nan_to_num(self.latest["mean"])
        # Sizes count only roughly. Ties go to the earlier series, whose history is the fuller,
        # and a live table's rows don't swap places at every update.
        merits: Floats = np.floor(np.log2(sizes / (sizes.max(initial=0) + 1) + 1e-300)) / 1000
        _, places = self.events
        np.maximum.at(merits, places, np.linspace(2, 1, len(places)))
        merits[self.flags["biased"] | self.flags["winner"]] += 4
        merits[self.flags["alert"]] += 8
        return merits

    def _matching(self, search: str) -> Ids:
        matches = np.ones(len(self), np.bool_)
        for word in search.lower().split():
            found = (
                self.names[name].str.to_lowercase().str.contains(word, literal=True).to_numpy()
                for name in self.telling
            )
            matches &= np.logical_or.reduce(list(found)) | (word == "/")
        return np.flatnonzero(matches)


def quantity_of(family: Family | None) -> str:
    """What the family estimates, for an axis."""
    if not family:
        return "estimate"
    options = [] if family.facet else [str(family.terms[name]) for name in family.options]
    return " ".join([*options, family.quantity])


def parameters_of(family: Family, points: Points) -> Floats:
    return np.array([points[name] for name in PARAMETERS[: len(family.defaults)]])


def _highest(merits: Floats, places: Ids, limit: int) -> Ids:
    """Ties go to the earlier place."""
    merits = merits[places]
    if len(places) > limit:
        least = np.partition(merits, -limit)[-limit]
        chosen = merits > least
        chosen[np.flatnonzero(merits == least)[: limit - chosen.sum()]] = True
        places, merits = places[chosen], merits[chosen]
    return places[np.argsort(-merits, kind="stable")]
