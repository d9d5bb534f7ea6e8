"""Keeps the rows that were skipped, and says so at a bounded rate."""

import logging
import threading
import time
from pathlib import Path

import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.inputs.batch import Refusal
from stream_bayes.sinks.formats import inert
from stream_bayes.sinks.outputs import format_of, open_output
from stream_bayes.sinks.outputs.base import Output
from stream_bayes.support.text import redact
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
_LOG_SECONDS = 10.0
_TEXTS = ("source", "file", "column", "value", "reason", "row")
_SCHEMA = {"source": pl.String, "file": pl.String, "line": pl.Int64} | dict.fromkeys(
    _TEXTS, pl.String
)


class Rejects:
    """The file is made only once there is a row for it."""

    def __init__(
        self, path: Path, *, in_place: bool, checkpoint_soon: threading.Event | None = None
    ) -> None:
        self.path, self._in_place, self._kind = path, in_place, format_of(path)
        if self._kind == "parquet":
            raise ConfigError("`rejects` must end in .jsonl or .csv")
        self._checkpoint_soon = checkpoint_soon
        self._output: Output | None = None
        self._next_log = 0.0
        self._unlogged = 0

    def start(self, state: State | None) -> None:
        # An earlier run's rows must not pass for this one's.
        if self.path.exists() or (state and state["size"]):
            self._open(state)

    def _open(self, state: State | None = None) -> Output:
        self._output = open_output(
            self.path,
            self._kind,
            in_place=self._in_place,
            state=state,
            checkpoint_soon=self._checkpoint_soon,
        )
        return self._output

    def keep(self, source: str, refusals: list[Refusal]) -> None:
        files = {origin: redact(origin) for origin in {refusal.origin for refusal in refusals}}
        rows = [
            (source, files[r.origin], r.line, r.column, r.value, r.reason, r.row) for r in refusals
        ]
        frame = pl.DataFrame(rows, _SCHEMA, orient="row")
        (self._output or self._open()).write(inert(frame) if self._kind == "csv" else frame)
        self._unlogged += len(refusals)
        if time.monotonic() >= self._next_log:
            others = f" (and {self._unlogged - 1:,} more)" if self._unlogged > 1 else ""
            log.warning("Skipped %s%s", refusals[0], others)
            self._next_log, self._unlogged = time.monotonic() + _LOG_SECONDS, 0

    def tick(self) -> None:
        if self._output:
            self._output.tick()

    def commit(self) -> State:
        return self._output.commit() if self._output else {"size": 0, "tail": 0}

    def committed(self) -> None:
        if self._output:
            self._output.committed()

    def publish(self) -> None:
        if self._output:
            self._output.publish()

    def close(self) -> None:
        if self._output:
            self._output.close()
