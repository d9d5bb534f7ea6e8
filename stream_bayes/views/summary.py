"""A bounded, thinned history of every series, which keeps spikes and the latest rows.

A series is one source's posterior for one key, or for one of its categories. Its rows fall into
buckets, and each bucket keeps its lowest and its highest mean. Buckets are aligned powers of two
that only ever merge, so what is kept in the end does not depend on where batches ended.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags, Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen

PARAMETERS = ("p0", "p1", "p2", "p3")
_FIELDS = (
    *("series", "position", "step", "time", "n", "mean", "variance", "lower", "upper"),
    *PARAMETERS,
)
POINT = np.dtype([(name, np.float64) for name in _FIELDS])
Points: TypeAlias = NDArray[Any]  # of POINT, with NaN for what is absent or not worked out yet

MOST_SERIES = 1 << 17  # later series keep only their events
_BUCKETS = 256  # for each of the first series, and for all while they are few
_FIRST_SERIES = 32
_SHARED_BUCKETS = 1 << 17  # split evenly among the series
_BUSY_BUCKETS = 1 << 15  # split by their numbers of rows
_RECENT = 128  # a bucket must lie this many times its own width before the latest row
_SHARED_RECENT = 1 << 13  # in place of that for later series, split evenly
_SLACK = 4096

# What is known of each series' latest bucket, in one cache line.
_COUNT, _END, _LOW, _HIGH, _LOW_AT, _HIGH_AT, _OPEN_WIDTH = 0, 1, 2, 3, 4, 5, 8
_IS_LOW, _IS_HIGH = 1, 2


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
    recent = _RECENT if series < _FIRST_SERIES else min(_SHARED_RECENT // series_count, _RECENT)
    while recent and width > 1 and (position | (width - 1)) + recent * width >= count:
        width //= 2
    return (position | (width - 1)) + 1


def _mark_rows(
    opened: Floats,
    series: Ids,
    means: Floats,
    positions: Ids,
    counting: bool,
    base: int,
    total: int,
    marks: NDArray[np.uint8],
) -> None:
    """Mark each row that leads its bucket. `base` numbers the first, so that one which it beats
    can be unmarked. If `counting`, these are new rows, and their positions are filled in."""
    for i in range(len(series) if counting else 0):
        if series[i] < len(opened):
            positions[i] = int(opened[series[i], _COUNT])
            opened[series[i], _COUNT] += 1.0
    for i in range(len(series)):
        s = series[i]
        if s >= len(opened):
            continue
        if positions[i] >= opened[s, _END]:
            count = int(opened[s, _COUNT])
            opened[s, _END] = _bucket_end(s, positions[i], count, len(opened), total)
            opened[s, _LOW], opened[s, _HIGH] = math.inf, -math.inf
            opened[s, _LOW_AT] = opened[s, _HIGH_AT] = -1.0
        if means[i] < opened[s, _LOW]:
            if opened[s, _LOW_AT] >= base:
                marks[int(opened[s, _LOW_AT]) - base] -= _IS_LOW
            opened[s, _LOW], opened[s, _LOW_AT] = means[i], base + i
            marks[i] += _IS_LOW
        if means[i] >= opened[s, _HIGH]:  # of equal rows the last, as the lowest is the first
            if opened[s, _HIGH_AT] >= base:
                marks[int(opened[s, _HIGH_AT]) - base] -= _IS_HIGH
            opened[s, _HIGH], opened[s, _HIGH_AT] = means[i], base + i
            marks[i] += _IS_HIGH


_mark = Kernel(_mark_rows)


class Summary:
    def __init__(self) -> None:
        self._opened = KeyedArray(_OPEN_WIDTH)
        self._points = KeyedArray(len(_FIELDS))  # plain rows copy faster than records
        self._total = 0
        self._thin_at = _SLACK

    @property
    def points(self) -> Points:
        """In order of arrival. They never change, so any thread may read them."""
        return self._points.used.view(POINT)[:, 0]

    def add(self, series: Ids, means: Floats, describe: Callable[[Ids], Points]) -> None:
        """Take in a batch. `describe` is asked only about the rows that may be kept."""
        self._opened.grow(min(int(series.max(initial=-1)) + 1, MOST_SERIES))
        positions, base = np.zeros(len(series), np.int64), self._total
        self._total += len(series)
        kept = np.flatnonzero(self._leaders(self._opened.used, series, means, positions, base))
        if not len(kept):
            return
        points = describe(kept)
        points["series"], points["position"] = series[kept], positions[kept]
        start, end = self._points.size, self._points.size + len(points)
        self._points.grow(end)[start:end] = points.view(np.float64).reshape(len(points), -1)
        if self._points.size > self._thin_at:
            self.thin()

    def thin(self) -> None:
        """Drop the points that later rows have beaten."""
        points, opened = self.points, np.zeros_like(self._opened.used)
        opened[:, _COUNT] = self._opened.used[:, _COUNT]
        series, positions = (points[name].astype(np.int64) for name in ("series", "position"))
        self._keep(points.compress(self._leaders(opened, series, points["mean"], positions)))

    def renumber(self, number_of: Callable[[Ids], Ids]) -> None:
        """Give each series a new number, and forget those that get -1."""
        numbers = number_of(np.arange(self._opened.size))
        numbers[numbers >= MOST_SERIES] = -1
        owners = numbers[self.points["series"].astype(np.int64)]
        points = self.points.compress(owners >= 0)
        points["series"] = owners[owners >= 0]
        counts = np.zeros(numbers.max(initial=-1) + 1)
        counts[numbers[numbers >= 0]] = self._opened.used[numbers >= 0, _COUNT]
        self._reopen(counts)
        self._keep(points)

    def state(self) -> State:
        return {
            "points": self._points.used.ravel(),
            "counts": self._opened.used[:, _COUNT].copy(),
            "total": self._total,
        }

    def restore(self, state: State) -> None:
        self._total = state["total"]
        self._reopen(state["counts"])
        self._keep(state["points"].view(POINT))

    def _leaders(
        self, opened: Floats, series: Ids, means: Floats, positions: Ids, base: int | None = None
    ) -> Flags:
        marks = np.zeros(len(series), np.uint8)
        rows = (frozen(series, np.int64), frozen(means), positions)
        _mark.for_rows(len(series))(opened, *rows, base is not None, base or 0, self._total, marks)
        return marks > 0

    def _reopen(self, counts: Floats) -> None:
        opened = np.zeros((len(counts), _OPEN_WIDTH))
        opened[:, _COUNT] = counts
        self._opened.restore(opened)

    def _keep(self, points: Points) -> None:
        """Store the points in a new array, since a scene may still hold the old one."""
        self._points = KeyedArray(len(_FIELDS))
        self._points.rows = points.view(np.float64).reshape(-1, len(_FIELDS))
        self._points.size, self._thin_at = len(points), 2 * len(points) + _SLACK
