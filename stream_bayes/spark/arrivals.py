"""What is new in a live source, as offsets that Spark's checkpoint records, and as splits."""

import contextlib
import os
import time
import zlib
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

from stream_bayes.errors import InputError
from stream_bayes.sources.datasets import matching_files
from stream_bayes.sources.file import FileSourceSettings
from stream_bayes.sources.table_logs import refuse_rewritten
from stream_bayes.spark.splits import Split, whole_file
from stream_bayes.support.text import printable
from stream_bayes.support.types import State

SETTLE_SECONDS = 2.0
_SAMPLE_BYTES = 4096


class Arrivals(ABC):
    """An offset is a mapping of JSON values. The same two must always give the same rows."""

    @abstractmethod
    def first(self) -> State:
        """Where a run with no checkpoint begins."""

    @abstractmethod
    def after(self, start: State, size: int) -> State:
        """The offset about `size` bytes on, or as far as the source has got."""

    @abstractmethod
    def between(self, start: State, end: State) -> list[Split]: ...

    @abstractmethod
    def position(self, first: State, marks: State) -> State:
        """Where the embedded engine would resume, given how far each file or partition was read."""


class NewFiles(Arrivals):
    """Each file is taken whole, once. An offset has the size and a checksum of each one taken."""

    def __init__(self, name: str, settings: FileSourceSettings) -> None:
        self._name, self._settings = name, settings
        self._home, self._pattern = Path.cwd(), settings.path.absolute()
        self._known: dict[Path, tuple[tuple[int, ...], list[int]]] = {}

    def first(self) -> State:
        if not (self._settings.follow and self._settings.start == "end"):
            return {}
        return {name: mark for name, (mark, _) in self._look(matching_files(self._pattern)).items()}

    def after(self, start: State, size: int) -> State:
        paths = matching_files(self._pattern)
        files, end = self._look(paths), dict(start)
        gone = [name for name in start if name not in files]
        for name, (mark, settled) in files.items():
            if name in start:
                if mark != start[name]:
                    raise InputError(
                        f"{printable(name or self._pattern.name)} has changed since its "
                        f"{start[name][0]:,} bytes were taken in, and Spark reads a file once. "
                        "Move it away, and put only the new rows in a file with a new name."
                    )
            elif settled and mark[0] and size > 0:
                if gone:
                    refuse_rewritten(gone[0], paths[name])
                end[name], size = mark, size - mark[0]
        return end

    def between(self, start: State, end: State) -> list[Split]:
        paths, new = matching_files(self._pattern), [name for name in end if name not in start]
        if gone := [name or self._pattern.name for name in new if name not in paths]:
            raise InputError(f"{printable(gone[0])} is part of an unfinished batch. Put it back.")
        splits = [whole_file(self._name, name, paths[name], end[name][0]) for name in new]
        return [replace(split, origin=str(self._as_written(split.path))) for split in splits]

    def _as_written(self, path: Path) -> Path:
        return path if self._settings.path.is_absolute() else path.relative_to(self._home)

    def position(self, first: State, marks: State) -> State:
        return {"files": marks}

    def _look(self, paths: dict[str, Path]) -> dict[str, tuple[list[int], bool]]:
        """Each file's size and checksum, and whether its writer seems to have finished."""
        files = {}
        for name, path in paths.items():
            with contextlib.suppress(FileNotFoundError):
                status = path.stat()
                settled = abs(time.time() - status.st_mtime) > SETTLE_SECONDS
                files[name] = self._mark(path, status), settled or not self._settings.follow
        return files

    def _mark(self, path: Path, status: os.stat_result) -> list[int]:
        version = status.st_size, status.st_mtime_ns, status.st_ino
        if path not in self._known or self._known[path][0] != version:
            with path.open("rb") as file:
                head = file.read(_SAMPLE_BYTES)
                file.seek(max(status.st_size - _SAMPLE_BYTES, 0))
                checksum = zlib.crc32(head + file.read(_SAMPLE_BYTES))
            self._known[path] = version, [status.st_size, checksum]
        return self._known[path][1]
