"""A bounded, thinned history of every series, which keeps spikes and change points.

A series is one source's posterior for one key, or for one of its categories. Its rows fall into
buckets, and each bucket keeps its lowest mean, its highest mean and its first change point.
Buckets are aligned powers of two that only ever merge, so what is kept in the end does not depend
on where batches ended.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags, Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen

PARAMETERS = ("p0", "p1", "p2", "p3")
_FIELDS = (
    *("series", "position", "step", "time", "n", "mean", "variance", "lower", "upper"),
    *(*PARAMETERS, "changed", "alert"),  # `alert` is a place in the list of rules' names
)
POINT = np.dtype([(name, np.float64) for name in _FIELDS])
Points: TypeAlias = NDArray[Any]  # of POINT, with NaN for what is absent or not worked out yet

MOST_SERIES = 1 << 17  # later series keep only their events
MOST_EVENTS = 2000  # of each kind; a change point also stays as its bucket's first
_BUCKETS = 256  # for each of the first series, and for all while they are few
_FIRST_SERIES = 32
_SHARED_BUCKETS = 1 << 17  # split evenly among the series
_BUSY_BUCKETS = 1 << 15  # split by their numbers of rows
_SLACK = 4096

# What is known of each series' latest bucket, in one cache line.
_COUNT, _END, _LOW, _HIGH, _LOW_AT, _HIGH_AT, _HAS_CHANGE, _OPEN_WIDTH = 0, 1, 2, 3, 4, 5, 6, 8
_IS_LOW, _IS_HIGH, _IS_CHANGE = 1, 2, 4


def blank_points(count: int) -> Points:
    return np.full(count * len(_FIELDS), np.nan).view(POINT)


@jitable
def _bucket_end(series: int, position: int, count: int, series_count: int, total: int) -> int:
    buckets = _BUCKETS if series < _FIRST_SERIES else min(_SHARED_BUCKETS // series_count, _BUCKETS)
    width = 1
    while width * _BUCKETS < count or (width * buckets < count and width * _BUSY_BUCKETS < total):
        width *= 2
    # A posterior moves most at its start, so buckets there are narrower.
    while 4 * buckets >= _BUCKETS and width > 1 and 4 * width > position:
        width //= 2
    return (position | (width - 1)) + 1


def _mark_rows(
    opened: Floats,
    series: Ids,
    means: Floats,
    changed: Flags,
    positions: Ids,
    counting: bool,
    base: int,
    total: int,
    marks: NDArray[np.uint8],
) -> None:
    """Mark each row that leads its bucket. `base` numbers the first, so that one which it beats
    can be unmarked. If `counting`, these are new rows, and their positions are filled in."""
    for i in range(len(series)):
        s = series[i]
        if s >= len(opened):
            continue
        if counting:
            positions[i] = int(opened[s, _COUNT])
            opened[s, _COUNT] += 1.0
        if positions[i] >= opened[s, _END]:
            count = int(opened[s, _COUNT])
            opened[s, _END] = _bucket_end(s, positions[i], count, len(opened), total)
            opened[s, _LOW], opened[s, _HIGH], opened[s, _HAS_CHANGE] = math.inf, -math.inf, 0.0
            opened[s, _LOW_AT] = opened[s, _HIGH_AT] = -1.0
        if means[i] < opened[s, _LOW]:
            if opened[s, _LOW_AT] >= base:
                marks[int(opened[s, _LOW_AT]) - base] -= _IS_LOW
            opened[s, _LOW], opened[s, _LOW_AT] = means[i], base + i
            marks[i] += _IS_LOW
        if means[i] > opened[s, _HIGH]:
            if opened[s, _HIGH_AT] >= base:
                marks[int(opened[s, _HIGH_AT]) - base] -= _IS_HIGH
            opened[s, _HIGH], opened[s, _HIGH_AT] = means[i], base + i
            marks[i] += _IS_HIGH
        if len(changed) and changed[i] and not opened[s, _HAS_CHANGE]:
            opened[s, _HAS_CHANGE] = 1.0
            marks[i] += _IS_CHANGE


_mark = Kernel(_mark_rows)


@dataclass(frozen=True)
class History:
    """A summary at one moment. It never changes, so any thread may read it."""

    points: Points  # in order of arrival
    rules: tuple[str, ...] = ()


class Summary:
    def __init__(self) -> None:
        self._opened = KeyedArray(_OPEN_WIDTH)
        self._points = KeyedArray(dtype=POINT)
        self._rules: list[str] = []
        self._total = 0
        self._thin_at = _SLACK

    def add(
        self,
        series: Ids,
        means: Floats,
        changed: pl.Series | None,
        alerts: pl.Series | None,
        describe: Callable[[Ids], Points],
    ) -> None:
        """Take in a batch. `describe` is asked only about the rows that may be kept."""
        self._opened.grow(min(int(series.max(initial=-1)) + 1, MOST_SERIES))
        changes = None if changed is None else changed.fill_null(False).to_numpy()
        positions, base = np.zeros(len(series), np.int64), self._total
        self._total += len(series)
        wanted = self._leaders(self._opened.used, series, means, changes, positions, base)
        if changes is not None:
            wanted |= changes
        if alerts is not None:
            wanted |= alerts.is_not_null().to_numpy()
        if not len(kept := np.flatnonzero(wanted)):
            return
        points = describe(kept)
        points["series"], points["position"] = series[kept], positions[kept]
        if changes is not None:
            points["changed"][changes[kept]] = 1.0
        if alerts is not None and alerts.count():
            names = alerts[kept].cast(pl.String)
            new = names.drop_nulls().unique(maintain_order=True)
            self._rules += [name for name in new if name not in self._rules]
            points["alert"] = names.cast(pl.Enum(self._rules)).to_physical().to_numpy()
        start = self._points.size
        self._points.grow(start + len(points))[start : start + len(points)] = points
        if self._points.size > self._thin_at:
            self.thin()

    def thin(self) -> None:
        """Drop the points that later rows have beaten."""
        points, opened = self._points.used, np.zeros_like(self._opened.used)
        opened[:, _COUNT] = self._opened.used[:, _COUNT]
        series, positions = (points[name].astype(np.int64) for name in ("series", "position"))
        kept = self._leaders(opened, series, points["mean"], points["changed"] > 0, positions)
        for event in ("changed", "alert"):
            kept[np.flatnonzero(~np.isnan(points[event]))[-MOST_EVENTS:]] = True
        self._keep(points.compress(kept))

    def history(self) -> History:
        return History(self._points.used, tuple(self._rules))

    def retain(self, kept: Ids) -> None:
        """Keep only these series, given in order; the first becomes series 0."""
        points = self._points.used
        points = points.compress(np.isin(points["series"], kept))
        points["series"] = np.searchsorted(kept, points["series"])
        counts, known = np.zeros(len(kept)), kept < self._opened.size
        counts[known] = self._opened.used[kept[known], _COUNT]
        self._reopen(counts[:MOST_SERIES])
        self._keep(points)

    def state(self) -> State:
        return {
            "points": self._points.used.view(np.float64),
            "counts": self._opened.used[:, _COUNT].copy(),
            "rules": list(self._rules),
            "total": self._total,
        }

    def restore(self, state: State) -> None:
        self._rules, self._total = list(state["rules"]), state["total"]
        self._reopen(state["counts"])
        self._keep(state["points"].view(POINT))

    def _leaders(
        self,
        opened: Floats,
        series: Ids,
        means: Floats,
        changed: Flags | None,
        positions: Ids,
        base: int | None = None,
    ) -> Flags:
        marks = np.zeros(len(series), np.uint8)
        rows = (frozen(series, np.int64), frozen(means), frozen(changed, np.bool_), positions)
        _mark.for_rows(len(series))(opened, *rows, base is not None, base or 0, self._total, marks)
        return marks > 0

    def _reopen(self, counts: Floats) -> None:
        opened = np.zeros((len(counts), _OPEN_WIDTH))
        opened[:, _COUNT] = counts
        self._opened.restore(opened)

    def _keep(self, points: Points) -> None:
        """In a new array, since a `History` may hold the old one."""
        self._points = KeyedArray(dtype=POINT)
        self._points.rows, self._points.size = points, len(points)
        self._thin_at = 2 * len(points) + _SLACK
