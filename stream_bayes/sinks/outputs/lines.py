"""CSV and JSON Lines, in a file or on standard output."""

import functools
import sys
import threading
from pathlib import Path

import polars as pl

from stream_bayes.errors import OutputError
from stream_bayes.sinks.outputs.base import Format, Output
from stream_bayes.support.files import (
    Replacement,
    refuse_folder,
    writing,
)
from stream_bayes.support.growing import Draft, GrowingFile
from stream_bayes.support.text import printable
from stream_bayes.support.types import State


class StandardOutput(Output):
    def __init__(self, kind: Format) -> None:
        self._kind = kind
        self._header = True

    def write(self, frame: pl.DataFrame) -> None:
        csv = self._kind == "csv"
        text = frame.write_csv(include_header=self._header) if csv else frame.write_ndjson()
        if sys.stdout.isatty():
            text = "".join(f"{printable(line)}\n" for line in text.split("\n")[:-1])
        with writing(Path("standard output")):
            sys.stdout.write(text)
            sys.stdout.flush()
        self._header = False


class Lines(Output):
    def __init__(
        self,
        path: Path,
        kind: Format,
        *,
        in_place: bool,
        state: State | None,
        checkpoint_soon: threading.Event | None = None,
    ) -> None:
        refuse_folder(path)
        self._path, self._kind = path, kind
        self._replacement = None if in_place else Replacement(path)
        if self._replacement:
            self._file: GrowingFile = Draft(self._replacement.draft)
        else:
            self._file = GrowingFile(path, state, checkpoint_soon)
        self._file.shown = path
        self._joins_earlier_rows = kind == "csv" and self._file.size > 0

    def write(self, frame: pl.DataFrame) -> None:
        if self._kind == "csv":
            self._file.header = self._file.header or frame.clear().write_csv().encode()
            if self._joins_earlier_rows:
                self._check_header(self._file.header)
            self._file.write(functools.partial(frame.write_csv, include_header=False))
        elif len(frame):
            self._file.write(frame.write_ndjson)

    def _check_header(self, header: bytes) -> None:
        if not header.startswith(self._file.head(len(header))):
            raise OutputError(
                f"{self._path} has other columns than this run writes. Move it away first."
            )
        self._joins_earlier_rows = False

    def tick(self) -> None:
        self._file.check()

    def commit(self) -> State:
        return self._file.commit()

    def committed(self) -> None:
        self._file.committed()

    def publish(self) -> None:
        if self._replacement:
            self._file.check()
            self._file.close()
            self._replacement.publish()

    def close(self) -> None:
        self._file.close()
        if self._replacement:
            self._replacement.discard()
