"""Parquet, as one file or as a folder of parts."""

import contextlib
import functools
import glob
import io
import re
import threading
import time
import zlib
from pathlib import Path

import polars as pl

from stream_bayes.errors import OutputError, StateError
from stream_bayes.sinks.outputs.base import Output
from stream_bayes.support.files import (
    Replacement,
    changed_output,
    despite_removal,
    set_aside,
    status_of,
    sync,
    warn_of_new_output,
    writing,
)
from stream_bayes.support.types import State

_PART_ROWS = 1 << 19
_PART_NAME = re.compile(r"part-(\d{8})\.parquet")
_FLUSH_SECONDS = 5.0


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
    If it is taken away, a new one begins with the later rows, held back as `GrowingFile` does.
    """

    def __init__(
        self,
        path: Path,
        *,
        in_place: bool,
        state: State | None,
        checkpoint_soon: threading.Event | None = None,
    ) -> None:
        if path.is_dir() and not all(_PART_NAME.fullmatch(part.name) for part in path.iterdir()):
            raise OutputError(f"cannot write {path}: it is a folder that holds other files")
        self._path, self._in_place, self._checkpoint_soon = path, in_place, checkpoint_soon
        self._replacement = Replacement(path)
        self._folder = path if in_place else self._replacement.draft
        self._full_parts = 0
        self._frames: list[pl.DataFrame] = []
        self._rows = self._saved_rows = 0  # of the last part
        self._unsaved = self._holding = False
        self._last_row: int | None = 0  # None if it was taken away
        self._saved: tuple[Path, int] | None = None  # the latest part on the disk, and its size
        self._saved_at = time.monotonic()
        if state:
            with writing(path):
                self._resume(state)

    def _resume(self, state: State) -> None:
        self._full_parts, rows, self._last_row = state["parts"], state["rows"], state["last_row"]
        # The part with the last row that the checkpoint covers.
        covered = self._part(self._full_parts - (not rows))
        if self._last_row is not None and covered.is_file() and covered.stat().st_size:
            self._resume_in(covered, rows)
        elif self._last_row is not None and (rows or self._full_parts):
            warn_of_new_output(self._path)
            self._remove_emptied(covered)
            self._last_row = None
            self._cut_rotated(state)
        for part in self._folder.glob("part-*.parquet"):
            if part.name > covered.name:
                part.unlink()
        if "held" in state:
            self.write(state["held"])

    def _resume_in(self, covered: Path, rows: int) -> None:
        try:
            kept = pl.read_parquet(covered.read_bytes(), n_rows=rows or _PART_ROWS)
        except pl.exceptions.PolarsError:
            kept = pl.DataFrame()
        if _checksum_of_last(kept) != self._last_row:
            raise changed_output(self._path)
        self._saved = covered, covered.stat().st_size
        if rows:
            self._frames, self._rows, self._saved_rows, self._unsaved = [kept], rows, rows, True

    def _cut_rotated(self, state: State) -> None:
        """The folder, if it was only renamed, may hold rows that are about to be written again."""
        covered = self._part(state["parts"] - (not state["rows"])).name
        for part in self._path.parent.glob(f"{glob.escape(self._path.stem)}?*/{covered}"):
            if part.parent.stat().st_ino == state.get("inode"):
                with contextlib.suppress(OutputError, StateError):
                    ParquetParts(part.parent, in_place=True, state=state).commit()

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
        if self._rows >= _PART_ROWS:
            self._check()
            self._save_full_parts()

    def _save_full_parts(self) -> None:
        while self._rows >= _PART_ROWS and not self._holding:
            joined = _joined(self._frames)
            self._save(joined[:_PART_ROWS])
            self._rows, self._saved_rows = self._rows - _PART_ROWS, 0
            last = self._frames[-1]
            self._frames = [(last if len(last) >= self._rows else joined).tail(self._rows)]
            self._full_parts += 1
            self._unsaved = self._rows > 0

    def tick(self) -> None:
        self._check()
        if self._in_place and time.monotonic() > self._saved_at + _FLUSH_SECONDS:
            self.commit()

    def commit(self) -> State:
        self._check()
        if self._holding:
            held = {"held": _as_text(_joined(self._frames))} if self._frames else {}
            return {"parts": self._full_parts, "rows": 0, "last_row": None, **held}
        if self._unsaved:
            self._frames = [_joined(self._frames).rechunk()]
            self._save(self._frames[0])
            self._unsaved, self._saved_rows = False, self._rows
        position = {"parts": self._full_parts, "rows": self._rows, "last_row": self._last_row}
        folder = status_of(self._folder)
        return position | {"inode": folder.st_ino if folder else None}

    def committed(self) -> None:
        if self._holding and self._checkpoint_soon:
            self._holding = False
            self._save_full_parts()
            self.commit()
            self._checkpoint_soon.set()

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

    def _check(self) -> None:
        """Let go of the rows that were saved, if their part is no longer there."""
        if not self._saved:
            return
        with writing(self._path):
            part, size = self._saved
            if (found := status_of(part)) and found.st_size == size:
                return
            if not self._in_place:
                raise OSError("its draft was removed during the run")
            warn_of_new_output(self._path)
            self._remove_emptied(part)
            if part.exists() or self._path.is_file():
                set_aside(self._path)
        if self._frames:
            self._frames = [_joined(self._frames)[self._saved_rows :]]
        self._rows, self._saved_rows = self._rows - self._saved_rows, 0
        self._saved, self._last_row, self._unsaved = None, None, bool(self._frames)
        if self._checkpoint_soon:
            self._holding = True
            self._checkpoint_soon.set()

    def _remove_emptied(self, part: Path) -> None:
        for path in (part, self._path):  # rotation may leave an empty file in place of either
            if path.is_file() and not path.stat().st_size:
                path.unlink()

    def _save(self, part: pl.DataFrame) -> None:
        self._saved = self._last_part, despite_removal(lambda: self._write_part(part))
        self._saved_at = time.monotonic()

    def _write_part(self, part: pl.DataFrame) -> int:
        with writing(self._path):
            self._folder.mkdir(parents=True, exist_ok=True)
            if not self._in_place:
                return self._encode(part, self._last_part)
            # In one form, so that a resumed run writes the same bytes.
            size = self._encode(_as_text(part), self._replacement.draft)
            sync(self._replacement.draft)
            self._replacement.draft.replace(self._last_part)
            sync(self._folder)
            self._last_row = _checksum_of_last(part)
            return size

    def _encode(self, frame: pl.DataFrame, path: Path) -> int:
        """Returns the file's size."""
        # Readers take the columns' types from this, and so see coded columns as plain text.
        empty = io.BytesIO()
        _as_text(frame.head(0)).write_parquet(empty)
        schema = pl.read_parquet_metadata(empty.getvalue())
        with writing(self._path):
            self._replacement.make_folder()
            with path.open("wb") as file:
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
            return path.stat().st_size
