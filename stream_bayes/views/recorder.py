"""Feeds a run's rows to the summary, and joins it with the latest posteriors."""

import numpy as np
import polars as pl

from stream_bayes.support.types import Ids, State
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.rows import Layout, Rows
from stream_bayes.views.scene import Scene, Setting
from stream_bayes.views.summary import PARAMETERS, Points, Summary, blank_points


def points_of(rows: Rows) -> Points:
    """Bounds cost most, so they wait until a point is shown. A fused row brings its own."""
    points = blank_points(len(rows))
    measures = rows.frame(["step", "n", "mean", "variance"]).get_columns()[-4:]
    for column in measures:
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


def _texts(column: pl.Series) -> pl.Series:
    return column.cast(pl.String)


class ViewRecorder:
    def __init__(self, layout: Layout, *, fused: bool) -> None:
        self.summary = Summary()
        self._layout = layout
        self._per_key = len(layout.sources) + fused
        self._cells = KeyIndex()  # the series, where a key has several

    def add(self, rows: Rows) -> None:
        series = self._slots(rows)
        if rows.categories is not None:
            series = self._cells.ids(
                pl.DataFrame({"slot": series, "category": _texts(rows.categories)})
            )
        events = rows.extras.get("changed"), rows.extras.get("alert")
        self.summary.add(series, rows.measure("mean"), *events, lambda at: points_of(rows.take(at)))

    def retain(self, kept: Ids) -> None:
        slots = (kept[:, None] * self._per_key + np.arange(self._per_key)).ravel()
        if not len(self._cells):
            self.summary.retain(slots)
            return
        cells = np.flatnonzero(np.isin(self._cells.keys["slot"].to_numpy(), slots))
        pairs = self._cells.keys[cells]
        self._cells.restore(pairs.with_columns(slot=np.searchsorted(slots, pairs["slot"])))
        self.summary.retain(cells)

    def state(self) -> State:
        return {"summary": self.summary.state(), "cells": self._cells.keys}

    def restore(self, state: State) -> None:
        self.summary.restore(state["summary"])
        self._cells.restore(state["cells"])

    def scene(self, final: Rows, setting: Setting) -> Scene:
        latest, series = points_of(final), self._slots(final)
        if final.categories is None:
            latest["series"] = series
        elif len(self._cells):
            pairs = pl.DataFrame({"slot": series, "category": _texts(final.categories)})
            cells = self._cells.keys.with_row_index()
            found = pairs.join(cells, on=["slot", "category"], how="left", maintain_order="left")
            latest["series"] = found["index"].to_numpy()
        names = final.frame([]).drop([self._layout.time] if self._layout.time else [], strict=False)
        names = pl.DataFrame(map(_texts, names))
        extras = pl.DataFrame(dict(final.extras))
        history = self.summary.history()
        return Scene(names, latest, extras, history, final.model.family, setting, final)

    def _slots(self, rows: Rows) -> Ids:
        return rows.slots if self._per_key == 1 else rows.key_ids * self._per_key + rows.source_ids
