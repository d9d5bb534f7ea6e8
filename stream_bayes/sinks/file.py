"""Posterior rows as CSV, JSON Lines or Parquet."""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from pydantic import Field

from stream_bayes.errors import ConfigError
from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.finals import Refreshes, in_parts
from stream_bayes.sinks.formats import CsvFrames, ParquetFrames, csv_frame, json_frame, typed_frame
from stream_bayes.sinks.outputs import format_of, open_output
from stream_bayes.sinks.outputs.base import Format, Output
from stream_bayes.sinks.outputs.lines import StandardOutput
from stream_bayes.sinks.selection import RowSink, RowSinkSettings
from stream_bayes.support.files import despite_removal, set_aside, warn_of_rewriting
from stream_bayes.support.settings import ConfigPath
from stream_bayes.support.types import Ids, State
from stream_bayes.table.rows import Layout, Rows

log = logging.getLogger(__name__)


class FileSinkSettings(RowSinkSettings):
    path: ConfigPath = Field(description="The file to write, or `-` for standard output.")
    format: Format | None = Field(None, description="Needed only if the extension doesn't say.")

    @property
    def to_standard_output(self) -> bool:
        return self.path.name == "-" or self.path == Path("/dev/stdout")

    def open(self, run: RunInfo) -> Sink:
        return (FinalRows if self.rows == "final" else FileSink)(self, run)

    def outputs(self) -> list[Path]:
        return [] if self.to_standard_output else [self.path]


class FileSink(RowSink):
    reads_finals = False

    def __init__(self, settings: FileSinkSettings, run: RunInfo) -> None:
        super().__init__(settings, run)
        self._settings = settings
        piped = settings.to_standard_output
        self._kind: Format = settings.format or ("csv" if piped else format_of(settings.path))
        if piped and self._kind == "parquet":
            raise ConfigError("Parquet cannot go to standard output")
        self.reads_states = settings.rows != "all" or settings.every != 1
        self.takes_back = not piped
        self.appends = self._kind != "parquet"
        framer = CsvFrames if self._kind == "csv" else ParquetFrames
        self._framers = {model.layout.name: framer() for model in run.models}
        self._output: Output = StandardOutput(self._kind)

    def start(self, state: State | None) -> None:
        self._selection.start(state or self._appended_to())
        in_place = self._run.live or self._run.checkpointed
        self._open(in_place=in_place, state=state and state["output"])  # cut back to the checkpoint
        for frame in self._left_over(state or {}):
            self._output.write(frame)
        if state and self._has_other_columns(state):
            self._output.commit()
            self._output.close()
            log.info("%s takes other columns from here on.", self._settings.path)
            with contextlib.suppress(OSError):
                self._settings.path.rmdir()  # if it is a Parquet folder with no part left
            set_aside(self._settings.path)
            self._open(in_place=True)

    def _has_other_columns(self, state: State) -> bool:
        if self._kind == "jsonl" or self._settings.to_standard_output:
            return False
        # A model that starts afresh may give a column another type.
        retyped = self._kind == "parquet" and any(m.stored_as is None for m in self._run.models)
        now = self._selection.state()
        return retyped or (state["leading"], state["columns"]) != (now["leading"], now["columns"])

    def _appended_to(self) -> State | None:
        """The columns of an earlier CSV, to which a live run with no checkpoint adds."""
        path, run = self._settings.path, self._run
        if self._kind != "csv" or not run.endless or run.checkpointed or not path.is_file():
            return None
        with path.open(encoding="utf-8", errors="replace") as file:
            header = file.readline(1 << 16)
        return {"columns": header.rstrip().split(",")} if header else None

    def _open(self, *, in_place: bool, state: State | None = None) -> None:
        if not self._settings.to_standard_output:
            self._output = open_output(
                self._settings.path,
                self._kind,
                in_place=in_place,
                state=state,
                checkpoint_soon=self._run.checkpoint_request,
            )

    def _frame(self, rows: Rows) -> pl.DataFrame:
        if self._kind == "jsonl":
            return self._selection.frame(rows, json_frame)
        if self._settings.period:  # each period's rows bring keys of their own
            return self._selection.table(rows, csv_frame if self._kind == "csv" else typed_frame)
        return self._selection.table(rows, lambda r, names: self._framers[r.layout.name](r, names))

    def write(self, rows: Rows) -> None:
        if len(rows := self._selection.select(rows)):
            self._output.write(self._noted(rows, self._frame(rows)))

    def tick(self) -> None:
        self._output.tick()

    def retain(self, layout: Layout, kept: Ids) -> None:
        self._framers[layout.name] = type(self._framers[layout.name])()

    def commit(self) -> State:
        return super().commit() | {"output": self._output.commit()}

    def committed(self) -> None:
        self._output.committed()

    def finish(self, finals: Sequence[Rows]) -> None:
        self._output.write(self._frame(finals[0].take(slice(0))))  # a header, if no row came
        self._output.finish()

    def publish(self) -> None:
        self._output.publish()

    def close(self) -> None:
        self._output.close()


class FinalRows(FileSink):
    """Written whole at the end, and every few seconds on a live feed."""

    reads_finals = True

    def __init__(self, settings: FileSinkSettings, run: RunInfo) -> None:
        super().__init__(settings, run)
        self.appends = False
        self._refreshes = Refreshes(run)

    def start(self, state: State | None) -> None:
        self._selection.start(state)
        self._open(in_place=False)

    def tick(self) -> None:
        if self._settings.to_standard_output:
            return
        if self._refreshes.rows_shown and not self._settings.path.exists():
            warn_of_rewriting(self._settings.path)
            self._refreshes.rows_shown = 0
        self._refreshes.run(lambda finals: despite_removal(lambda: self._refresh(finals)))

    def _refresh(self, finals: Sequence[Rows]) -> bool:
        try:
            self.finish(finals)
            self.publish()
        finally:
            self.close()
            self._open(in_place=False)
        return True

    def commit(self) -> State:
        return self._selection.state()

    def finish(self, finals: Sequence[Rows]) -> None:
        for part in filter(len, in_parts(finals)):
            self._output.write(self._frame(part))
        super().finish(finals)
