"""Feeds a run's rows to the summary, and joins it with the latest posteriors."""

from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from stream_bayes.analysis.alerts.stage import Alerts
from stream_bayes.support.text import redact
from stream_bayes.support.types import Ids, State
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import POPULATION, Layout, Rows
from stream_bayes.views.events import EventLog
from stream_bayes.views.scene import Scene, Setting
from stream_bayes.views.summary import PARAMETERS, Points, Summary, blank_points


def points_of(rows: Rows) -> Points:
    """Bounds cost most, so they wait until a point is shown. A fused row brings its own."""
    points = blank_points(len(rows))
    for column in rows.columns(["step", "n", "mean", "variance"]):
        points[column.name] = column.to_numpy()
    if rows.times is not None:
        points["time"] = rows.times
    is_fused = rows.source_ids == len(rows.layout.sources)
    # Bands and densities allow for the design effect.
    parameters = rows.parameters(None if rows.effects is None else 0.95)
    for name, values in zip(PARAMETERS, parameters, strict=False):
        points[name] = np.where(is_fused, np.nan, values)
    for name in {"lower", "upper"} & rows.fused.keys():
        points[name] = np.where(is_fused, rows.fused[name], np.nan)
    return points


def _observed(rows: Rows, row: int) -> str:
    """An odd row barely moves the estimate, so the reader is told its own value."""
    if rows.values is None:
        return ""
    size = 1 if rows.sizes is None else rows.sizes[row]
    return f"The value was {rows.values[row]:,.10g}" + f" in {size:,.10g}" * bool(size != 1)


def _texts(column: pl.Series) -> pl.Series:
    return column.cast(pl.String)


def _places_in(kept: Ids, ids: Ids) -> Ids:
    return np.where(np.isin(ids, kept), np.searchsorted(kept, ids), -1)


def _leaders_of(keys: pl.DataFrame, layout: Layout) -> Ids:
    if layout.summary == POPULATION or not layout.own_by:
        return np.zeros(len(keys), np.int64)
    groups = KeyIndex().ids(keys.select(layout.own_by))
    return np.unique(groups, return_index=True)[1][groups]


class ViewRecorder:
    def __init__(self, layout: Layout, alerts: Alerts | None) -> None:
        self.summary, self._log = Summary(), EventLog()
        self._layout, self._alerts = layout, alerts
        self._per_key = len(layout.sources) + bool(layout.summary)
        self._cells = KeyIndex()  # the series, where a key has several
        # A population's rows, or those fused over a column of sources, stand for a group of keys.
        # They count as its first key's. By key id, this has that first key.
        self._leaders = np.empty(0, np.int64)

    def add(self, rows: Rows) -> None:
        series = self._slots(rows)
        if rows.categories is not None:
            series = self._cells.ids(
                pl.DataFrame({"slot": series, "category": _texts(rows.categories)})
            )

        def describe(at: Ids) -> Points:
            return points_of(rows.take(at))

        def tell(at: Ids) -> dict[tuple[int, str | None], str]:
            events = self._alerts.events(rows.take(at)) if self._alerts else []
            said = (((int(at[i]), e.rule), redact(e.words)) for i, e in events if not e.ended)
            return dict([*said, *(((row, None), _observed(rows, row)) for row in at.tolist())])

        self.summary.add(series, rows.measure("mean"), describe)
        self._log = self._log.after(series, rows.extras, describe, tell)

    def retain(self, kept: Ids) -> None:
        """Keep only these keys, given in order; the first gets id 0."""
        groups = self._leaders[kept[kept < len(self._leaders)]]
        earlier, heirs, own = np.unique(groups, return_index=True, return_inverse=True)
        self._leaders = heirs[own]

        def moved(slots: Ids) -> Ids:
            old, sources = np.divmod(slots, self._per_key)
            keys = _places_in(kept, old)
            if len(heirs):
                is_added = sources == len(self._layout.sources)
                keys[is_added] = np.append(heirs, -1)[_places_in(earlier, old[is_added])]
            return np.where(keys < 0, -1, keys * self._per_key + sources)

        self._move_slots(moved)

    def state(self) -> State:
        parts = {"summary": self.summary.state(), "log": self._log.state()}
        return parts | {
            "cells": self._cells.keys,
            "per_key": self._per_key,
            "leaders": self._leaders,
        }

    def restore(self, state: State, sources: EarlierSources | None = None) -> None:
        """`sources` are those that the state was stored with, if they may have changed."""
        self.summary.restore(state["summary"])
        self._log = EventLog.from_state(state["log"])
        self._cells.restore(state["cells"])
        per_key, self._leaders = state["per_key"], state["leaders"]
        earlier = list(sources.with_fused.ids[: self._per_key] if sources else range(per_key))
        now = np.array([earlier.index(s) if s in earlier else -1 for s in range(per_key)])

        def moved(slots: Ids) -> Ids:
            keys, sources = np.divmod(slots, per_key)
            return np.where(now[sources] < 0, -1, keys * self._per_key + now[sources])

        if earlier != list(range(per_key)):
            self._move_slots(moved)

    def _move_slots(self, moved: Callable[[Ids], Ids]) -> None:
        number_of = moved
        if len(self._cells):
            pairs = self._cells.keys.with_columns(slot=moved(self._cells.keys["slot"].to_numpy()))
            self._cells.restore(pairs.remove(slot=-1))
            number_of = partial(_places_in, np.flatnonzero(pairs["slot"] >= 0))
        self.summary.renumber(number_of)
        self._log = self._log.renumbered(number_of)

    def scene(self, final: Rows, setting: Setting) -> Scene:
        names = final.frame([]).drop([self._layout.time] if self._layout.time else [], strict=False)
        sizes, means = (column.cast(float).to_numpy() for column in final.columns(["n", "mean"]))
        return Scene(
            pl.DataFrame(_texts(column).fill_null("") for column in names),
            self._known_series(final),
            sizes,
            means,
            pl.DataFrame({n: column for n, column in final.extras.items() if n[0] != "_"}),
            lambda places: points_of(final.take(places)),
            self.summary.points,
            self._log,
            final.model.family,
            setting,
            final,
        )

    def _known_series(self, final: Rows) -> Ids:
        if final.categories is None:
            return self._slots(final)
        if not len(self._cells):
            return np.full(len(final), -1)
        pairs = pl.DataFrame({"slot": self._slots(final), "category": _texts(final.categories)})
        cells = self._cells.keys.with_row_index()
        found = pairs.join(cells, on=["slot", "category"], how="left", maintain_order="left")
        return found["index"].cast(pl.Int64).fill_null(-1).to_numpy()

    def _slots(self, rows: Rows) -> Ids:
        if self._per_key == 1:
            return rows.slots
        keys, layout = rows.key_ids, self._layout
        if layout.summary == POPULATION or layout.source_is_key:
            if len(self._leaders) != len(rows.keys):
                self._leaders = _leaders_of(rows.keys, layout)
            keys = np.where(rows.source_ids == len(layout.sources), self._leaders[keys], keys)
        return keys * self._per_key + rows.source_ids
