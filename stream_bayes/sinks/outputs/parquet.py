"""The files that frames are written to: lines of text, or Parquet.

An output is a draft until it is published, unless it grows in place, as it must on a live feed
or under a checkpoint.
"""

import functools
import io
import logging
import re
import sys
import time
import zlib
from abc import ABC, abstractmethod
from pathlib import Path
from typing import IO, Literal, TypeAlias

import polars as pl

from stream_bayes.errors import ConfigError, OutputError
from stream_bayes.support.files import GrowingFile, Replacement, changed_output, sync, writing
from stream_bayes.support.text import printable
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
Format: TypeAlias = Literal["csv", "jsonl", "parquet"]
_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}
_PART_ROWS = 1 << 19
_PART_NAME = re.compile(r"part-(\d{8})\.parquet")
_FLUSH_SECONDS = 5.0


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in _FORMATS:
        raise ConfigError(f"{path.name} must end in one of {', '.join(_FORMATS)}")
    return _FORMATS[path.suffix.lower()]


def _write_lines(frame: pl.DataFrame, kind: Format, file: IO[bytes], *, header: bool) -> None:
    if kind == "csv":
        frame.write_csv(file, include_header=header)
    elif len(frame):
        frame.write_ndjson(file)


class Output(ABC):
    """Its methods mean what a sink's do."""

    @abstractmethod
    def write(self, frame: pl.DataFrame) -> None: ...

    def tick(self) -> None:  # noqa: B027
        pass

    def commit(self) -> State:
        return {}

    def finish(self) -> None:  # noqa: B027
        pass

    def publish(self) -> None:  # noqa: B027
        pass

    def close(self) -> None:  # noqa: B027
        pass


def open_output(path: Path, kind: Format, *, in_place: bool, state: State | None = None) -> Output:
    if kind == "parquet":
        return ParquetParts(path, in_place=in_place, state=state)
    return Lines(path, kind, in_place=in_place, state=state)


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
    def __init__(self, path: Path, kind: Format, *, in_place: bool, state: State | None) -> None:
        if path.is_dir():
            raise OutputError(f"cannot write {path}: it is a folder")
        self._path, self._kind = path, kind
        self._replacement = None if in_place else Replacement(path)
        self._file = GrowingFile(self._replacement.draft if self._replacement else path, state)
        self._file.path = path  # the name that a message should give
        self._joins_earlier_rows = kind == "csv" and self._file.size > 0

    def write(self, frame: pl.DataFrame) -> None:
        if self._joins_earlier_rows:
            self._check_header(frame.clear().write_csv().encode())
        with self._file.appending() as file:
            _write_lines(frame, self._kind, file, header=not self._file.size)

    def _check_header(self, header: bytes) -> None:
        with self._path.open("rb") as file:
            if file.read(len(header)) != header:
                raise OutputError(
                    f"{self._path} has other columns than this run writes. Move it away first."
                )
        self._joins_earlier_rows = False

    def commit(self) -> State:
        return self._file.commit()

    def publish(self) -> None:
        if self._replacement:
            self._file.close()
            self._replacement.publish()

    def close(self) -> None:
        self._file.close()
        if self._replacement:
            self._replacement.discard()


def _as_text(frame: pl.DataFrame) -> pl.DataFrame:
    return frame.with_columns(pl.selectors.enum().cast(pl.String))


def _checksum_of_last(frame: pl.DataFrame) -> int:
    return zlib.crc32(ascii(frame.tail(1).rows()).encode())


def _joined(frames: list[pl.DataFrame]) -> pl.DataFrame:
    try:
        return functools.reduce(pl.DataFrame.vstack, frames)
    except pl.exceptions.PolarsError:  # their keys are coded differently
        return functools.reduce(pl.DataFrame.vstack, map(_as_text, frames))


class ParquetParts(Output):
    """A folder of parts of equal length. A draft that never fills one becomes a single file.

    The last part is rewritten whole as it grows, so that the folder can be read at any moment.
    """

    def __init__(self, path: Path, *, in_place: bool, state: State | None) -> None:
        if path.is_dir() and not all(_PART_NAME.fullmatch(part.name) for part in path.iterdir()):
            raise OutputError(f"cannot write {path}: it is a folder that holds other files")
        self._path, self._in_place = path, in_place
        self._replacement = Replacement(path)
        self._folder = path if in_place else self._replacement.draft
        self._full_parts = 0
        self._frames: list[pl.DataFrame] = []
        self._rows = 0
        self._unsaved = False
        self._last_row = 0
        self._saved_at = time.monotonic()
        if state:
            with writing(path):
                self._resume(state)

    def _resume(self, state: State) -> None:
        self._full_parts, rows, self._last_row = state["parts"], state["rows"], state["last_row"]
        # The part with the last row that the checkpoint covers.
        covered = self._part(self._full_parts - (not rows))
        if covered.exists():
            try:
                held = pl.read_parquet(covered.read_bytes(), n_rows=rows or _PART_ROWS)
            except pl.exceptions.PolarsError:
                held = pl.DataFrame()
            if _checksum_of_last(held) != self._last_row:
                raise changed_output(self._path)
            if rows:
                self._frames, self._rows, self._unsaved = [held], rows, True
        elif rows or self._full_parts:
            log.warning("%s was moved. It starts again with the new rows.", self._path)
        for part in self._folder.glob("part-*.parquet"):
            if part.name > covered.name:
                part.unlink()

    def _part(self, number: int) -> Path:
        return self._folder / f"part-{number:08d}.parquet"

    @property
    def _last_part(self) -> Path:
        return self._part(self._full_parts)

    def write(self, frame: pl.DataFrame) -> None:
        if len(frame) or not (self._rows or self._full_parts):
            # An empty frame only gives an empty output its columns.
            self._frames = [*self._frames, frame] if self._rows else [frame]
            self._rows += len(frame)
            self._unsaved = True
        while self._rows >= _PART_ROWS:
            self._save(_joined(self._frames)[:_PART_ROWS])
            self._rows -= _PART_ROWS
            self._frames = [self._frames[-1].tail(self._rows)]
            self._full_parts += 1
            self._unsaved = self._rows > 0

    def tick(self) -> None:
        if self._in_place and time.monotonic() > self._saved_at + _FLUSH_SECONDS:
            self.commit()

    def commit(self) -> State:
        if self._unsaved:
            self._frames = [_joined(self._frames).rechunk()]
            self._save(self._frames[0])
            self._unsaved = False
        return {"parts": self._full_parts, "rows": self._rows, "last_row": self._last_row}

    def finish(self) -> None:
        if self._in_place or self._full_parts:
            self.commit()
        else:
            self._encode(_joined(self._frames), self._replacement.draft)

    def publish(self) -> None:
        if not self._in_place:
            self._replacement.publish()

    def close(self) -> None:
        self._replacement.discard()

    def _save(self, part: pl.DataFrame) -> None:
        with writing(self._path):
            self._folder.mkdir(exist_ok=True)
            if self._in_place:
                # In one form, so that a resumed run writes the same bytes.
                self._encode(_as_text(part), self._replacement.draft)
                sync(self._replacement.draft)
                self._replacement.draft.replace(self._last_part)
                sync(self._folder)
                self._last_row = _checksum_of_last(part)
            else:
                self._encode(part, self._last_part)
        self._saved_at = time.monotonic()

    def _encode(self, frame: pl.DataFrame, path: Path) -> None:
        # Readers take the columns' types from this, and so see coded columns as plain text.
        empty = io.BytesIO()
        _as_text(frame.head(0)).write_parquet(empty)
        schema = pl.read_parquet_metadata(empty.getvalue())
        with writing(self._path), path.open("wb") as file:
            try:
                frame.write_parquet(
                    file,
                    compression="lz4",
                    statistics=False,
                    row_group_size=_PART_ROWS // 2,
                    metadata=schema,
                )
            except pl.exceptions.ComputeError as error:  # how it reports a full disk
                raise OSError(str(error)) from error
