"""Detects changes in each key's parameter, and can restart its posterior there."""

from collections.abc import Sequence

import polars as pl
from pydantic import Field

from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.analysis.changes.tracks import FALSE_ALARM_ROWS, Tracks
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.settings import Count
from stream_bayes.support.types import Flags, Floats, State
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout, Rows


class ChangeSettings(StageSettings):
    title_in_messages, needs = "`changes`", (Averages,)
    tunable = ("false_alarm_rows",)
    row_by_row = True

    restart: bool = Field(
        False, description="At a change, keep only the rows since it began in the posterior."
    )
    false_alarm_rows: Count = Field(
        FALSE_ALARM_ROWS,
        description="Where nothing changes, a key gets at most about one false alarm in this many "
        "rows. A lower number finds changes sooner.",
    )

    def open(self, posteriors: PosteriorTable, columns: Sequence[str]) -> Stage:
        return Changes(self, posteriors.layout)


class Changes(Stage):
    follows_order = True
    by_source = True
    columns = default_columns = ("changed", "change_step")

    def __init__(self, settings: ChangeSettings, layout: Layout) -> None:
        self._restart, sources = settings.restart, len(layout.sources)
        self._tracks = Tracks(
            layout.model, settings.false_alarm_rows, restart=self._restart, sources=sources
        )
        self.keyed = self._tracks.arrays

    def prepare(self, placed: Rows) -> Floats | None:
        self._found = self._tracks.update(placed.key_ids, placed.source_ids, placed.observed)
        return self._found.restarts if self._restart else None

    def annotate(self, rows: Rows) -> Rows:
        before, since = map(pl.Series, self._found.levels)  # for an alert's words
        rows = rows.with_extras(_level_before=before, _level_since=since)
        return _with_columns(rows, self._found.changed, self._found.ages)

    def annotate_final(self, rows: Rows) -> Rows:
        return _with_columns(rows, *self._tracks.latest(rows.key_ids, rows.source_ids))

    def restore(self, state: State) -> None:
        self._tracks.restore(state)


def _with_columns(rows: Rows, changed: Flags, ages: Floats) -> Rows:
    began = pl.Series(rows.measure("step") - ages, nan_to_null=True).cast(pl.Int64)
    return rows.with_extras(changed=pl.Series(changed), change_step=began)
