"""Which rows and columns a sink passes on, and their one shape where it takes several models."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import polars as pl
from pydantic import BeforeValidator, Field, TypeAdapter

from stream_bayes.errors import ConfigError
from stream_bayes.sinks.base import ModelInfo, RunInfo, Sink, SinkSettings
from stream_bayes.sinks.formats import json_frame, typed_frame
from stream_bayes.sinks.source_alerts import ALERT_COLUMNS, SourceAlert, with_alert_columns
from stream_bayes.support.events import Event
from stream_bayes.support.settings import Count, Names
from stream_bayes.support.types import State
from stream_bayes.support.units import seconds
from stream_bayes.table.measures import ROBUST_MEASURES, check_columns, line_of
from stream_bayes.table.memory import STEP
from stream_bayes.table.rows import MODEL, Layout, Rows

Framer = Callable[[Rows, Sequence[str]], pl.DataFrame]


def _count_or_duration(every: object) -> int | str:
    with contextlib.suppress(ValueError):
        return TypeAdapter(Count).validate_python(every)
    with contextlib.suppress(ValueError):
        seconds(str(every))
        return str(every)
    raise ConfigError("should be a whole number of at least 1, or a duration such as 1m")


class RowSinkSettings(SinkSettings):
    """For sinks that pass on the rows themselves."""

    columns: Names | None = Field(
        None, description="The measures to write. Only what is asked for is computed."
    )
    rows: Literal["all", "final", "alerts"] = Field(
        "all", description="Every row, the last of each key, or those where an alert fires."
    )
    every: Annotated[int | str, BeforeValidator(_count_or_duration)] = Field(
        1,
        description="With `rows: all`, keep every n-th step of each key or, for a duration such "
        "as `1m`, its last row of each such period.",
    )

    @property
    def period(self) -> float | None:
        """In seconds, if `every` is a duration that applies."""
        return seconds(self.every) if isinstance(self.every, str) and self.rows == "all" else None

    @property
    def shown(self) -> tuple[str, ...] | None:
        return self.columns


class Selection:
    def __init__(self, settings: RowSinkSettings, run: RunInfo) -> None:
        self._settings, self._models = settings, run.models
        self._of_sources = settings.rows == "alerts" and bool(run.source_rules)
        if self._of_sources:
            self._models = tuple(map(_with_alerts, run.models))
        if settings.rows == "alerts" and not any("alert" in m.columns for m in self._models):
            raise ConfigError(
                f"the {settings.type} sink writes alerts, but there are no `alerts` rules"
            )
        known = [name for m in self._models for name in (*m.layout.leading, *m.columns)]
        check_columns(settings.columns or (), known)
        self._columns = {model.layout.name: self._chosen(model) for model in self._models}
        self._blanks: list[Rows] = []
        # An empty row with all the columns, by the kinds of time, which only the data show.
        self._nulls: dict[object, pl.DataFrame] = {}

    def _chosen(self, model: ModelInfo) -> tuple[str, ...]:
        settings = self._settings
        if settings.columns:
            names = model.layout.measures_among(settings.columns)
            return tuple(name for name in names if name in model.columns or line_of(name))
        final = settings.rows == "final" and settings.type != "console"
        return model.final_columns if final else model.default_columns

    def columns(self, layout: Layout) -> tuple[str, ...]:
        return self._columns[layout.name]

    @property
    def all_columns(self) -> list[str]:
        chosen = [name for columns in self._columns.values() for name in columns]
        typed = [name for name in self._settings.columns or () if name in chosen]
        return list(dict.fromkeys([*typed, *chosen]))

    def start(self, state: State | None) -> None:
        """An output that was begun without the newer default columns goes on without them."""
        if state is not None and not self._settings.columns:
            lacking = {*ROBUST_MEASURES, "beats_control"} - set(state.get("columns", ()))
            for name, columns in self._columns.items():
                self._columns[name] = tuple(column for column in columns if column not in lacking)
        if len(self._models) > 1 or self._of_sources:
            self._blanks = [model.final().take(slice(0)) for model in self._models]

    def state(self) -> State:
        leading = dict.fromkeys(name for model in self._models for name in model.layout.leading)
        return {"leading": list(leading), "columns": self.all_columns}

    def select(self, rows: Rows) -> Rows:
        """The rows to write as they pass."""
        settings = self._settings
        if settings.rows == "alerts" and "alert" in rows.extras:
            chosen = rows.extras["alert"].is_not_null()
            if "alert_ended" in self.columns(rows.layout):
                chosen |= rows.extras["alert_ended"].is_not_null()
            return rows.take(np.flatnonzero(chosen.to_numpy()))
        if settings.rows != "all":
            return rows.take(slice(0))
        if settings.every == 1 or isinstance(settings.every, str):  # `periods` sees to a duration
            return rows
        steps = rows.measure("step") if rows.fused else rows.states[:, STEP]
        return rows.take(np.flatnonzero(steps.astype(np.int64) % settings.every == 0))

    def row_of(self, event: Event) -> Rows | None:
        """An alert about a source, if the sink takes those."""
        return SourceAlert.of(event, self._blanks[0]) if self._of_sources else None

    def completed(self, rows: Rows) -> Rows:
        """With the columns of alerts, where only the sources have rules."""
        return with_alert_columns(rows) if self._of_sources else rows

    def frame(self, rows: Rows, framer: Framer = typed_frame) -> pl.DataFrame:
        """With the model's own columns only."""
        rows = self.completed(rows)
        frame, name = framer(rows, self.columns(rows.layout)), rows.layout.name
        if not name:
            return frame
        names = pl.Series(
            MODEL, [None if isinstance(rows, SourceAlert) else name], pl.Enum(list(self._columns))
        )
        return pl.DataFrame([names.new_from_index(0, len(frame)), *frame])

    def json_lines(self, rows: Rows) -> bytes:
        return self.frame(rows, json_frame).write_ndjson().encode()

    def table(self, rows: Rows, framer: Framer = typed_frame) -> pl.DataFrame:
        """With the columns of all the models, in the same order and types for each."""
        frame = self.frame(rows, framer)
        if not self._blanks:
            return frame
        kinds = tuple(blank.layout.time_kind for blank in self._blanks)
        if kinds not in self._nulls:
            blanks = (self.frame(blank, framer) for blank in self._blanks)
            union = pl.concat(blanks, how="diagonal_relaxed")
            measures = [name for name in self.all_columns if name in union]
            leading = [name for name in union.columns if name not in measures]
            self._nulls[kinds] = union[[*leading, *measures]].clear(1)
        own = frame.to_dict()
        return pl.DataFrame(
            own[null.name].cast(null.dtype)
            if null.name in own
            else null.new_from_index(0, len(frame))
            for null in self._nulls[kinds]
        )


def _with_alerts(model: ModelInfo) -> ModelInfo:
    if "alert" in model.columns:
        return model
    columns, default_columns = (*model.columns, *ALERT_COLUMNS), (*model.default_columns, "alert")
    return replace(model, columns=columns, default_columns=default_columns)


class RowSink(Sink):
    # Whether the next run takes out the rows that were written after the last checkpoint.
    takes_back = False
    passes_rows = True  # False if it only shows the latest of each key
    also_reads: tuple[str, ...] = ()  # measures that it needs besides its columns

    def __init__(self, settings: RowSinkSettings, run: RunInfo) -> None:
        self._run, self._selection = run, Selection(settings, run)
        self._only_final = settings.rows == "final"
        passed = [m for m in run.models if settings.rows == "all" or "alert" in m.columns]
        self._sent_models = [m.layout.name for m in passed if settings.type != "console"]
        self._is_ending = False
        self._provisional: dict[str, list[pl.DataFrame]] = {}  # by model

    def measures(self, layout: Layout) -> tuple[str, ...] | None:
        return None if self._only_final else self._selection.columns(layout)

    def sends_away(self, layout: Layout) -> bool:
        return layout.name in self._sent_models and not (self.takes_back or self._only_final)

    def commit(self) -> State:
        self._provisional = {}
        return self._selection.state()

    def flush(self) -> None:
        self._is_ending = True

    def ending(self) -> State:
        return {"provisional": self._provisional} if self._provisional else {}

    def _noted(self, rows: Rows, frame: pl.DataFrame) -> pl.DataFrame:
        """Return the frame, and keep it as provisional if it comes after the last checkpoint.
        The next run normally writes such rows again, but cannot if the config has changed."""
        if self._is_ending and self._run.checkpointed:
            self._provisional.setdefault(rows.layout.name, []).append(frame)
        return frame

    def _left_over(self, state: State) -> list[pl.DataFrame]:
        """The last run's provisional rows that this run will not write again, because their
        model or the sink's `every` has changed."""
        going_on = [] if "periods" in state else [model.stored_as for model in self._run.models]
        stored = state.get("provisional", {})
        return [frame for name in stored if name not in going_on for frame in stored[name]]

    def notify(self, event: Event) -> None:
        if (row := self._selection.row_of(event)) is not None:
            self.write(row)
