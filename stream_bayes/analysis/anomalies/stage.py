"""Adds each row's surprise, and flags the row that opens an unusual episode."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from pydantic import Field

from stream_bayes.analysis.anomalies.histories import THRESHOLD, Histories
from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.types import Flags, Floats
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout, Rows


class AnomalySettings(StageSettings):
    threshold: float = Field(
        THRESHOLD,
        gt=0,
        description="The `surprise` that opens an episode. It has no unit.",
    )

    title_in_messages = "`anomalies`"
    needs, tunable = (Averages,), ("threshold",)
    row_by_row = True

    def open(self, table: PosteriorTable, columns: Sequence[str]) -> Stage:
        return Anomalies(self.threshold, table.layout)


class Anomalies(Stage):
    columns = default_columns = ("anomaly", "surprise")
    reads_states, by_source = False, True

    def __init__(self, threshold: float, layout: Layout) -> None:
        timed, sources = layout.time is not None, len(layout.sources)
        self._histories = Histories(layout.model.family, threshold, timed=timed, sources=sources)
        self.keyed = self._histories.arrays

    def annotate(self, rows: Rows) -> Rows:
        assert rows.values is not None
        values = rows.values
        if rows.weights is not None:
            values = np.where(rows.weights > 0, values, np.nan)
        found = self._histories.watch_many(
            rows.key_ids, rows.source_ids, values, rows.sizes, rows.times
        )
        return _with_columns(rows, *found)

    def annotate_final(self, rows: Rows) -> Rows:
        return _with_columns(rows, *self._histories.latest(rows.key_ids, rows.source_ids))


def _with_columns(rows: Rows, anomalies: Flags, surprises: Floats) -> Rows:
    return rows.with_extras(anomaly=pl.Series(anomalies), surprise=pl.Series(surprises))
