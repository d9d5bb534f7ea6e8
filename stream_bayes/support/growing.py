"""An output file of lines that stays correct when the run is killed or the file is rotated."""

import contextlib
import gzip
import logging
import os
import re
import threading
import zlib
from collections.abc import Callable
from io import BytesIO
from pathlib import Path
from typing import IO

from stream_bayes.support.files import (
    changed_output,
    despite_removal,
    replacing,
    set_aside,
    status_of,
    sync,
    warn_of_new_output,
    writing,
)
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
_TAIL_BYTES = 4096  # this much of its end identifies what a file held
_COPY_BYTES = 1 << 20
_Binary = IO[bytes] | gzip.GzipFile
Render = Callable[[IO[bytes]], object]  # writes whole lines


class GrowingFile:
    """Resuming cuts off what no checkpoint covers. If the file is moved, removed or emptied
    meanwhile, a new one takes its place.

    A restart could not tell that new file from a stranger's. So with `checkpoint_soon`, its first
    lines are held back until a checkpoint, which stores them, knows of it.
    """

    def __init__(
        self,
        path: Path,
        position: State | None = None,
        checkpoint_soon: threading.Event | None = None,
    ) -> None:
        self.path = self.shown = path
        self.header = b""  # what each file begins with
        self._checkpoint_soon = checkpoint_soon
        self._held: BytesIO | None = None
        self._open()
        with writing(path):
            if position is not None:
                self._resume(position)
            elif self.size and not self._tail.endswith(b"\n"):
                self.append(b"\n")

    def write(self, render: Render) -> None:
        self.check()
        with writing(self.shown):
            while not self._add_behind_header(render):
                self._file.truncate(0)
                self._begin_again()

    def _add_behind_header(self, render: Render) -> bool:
        """Returns False if the file was emptied in that very moment."""
        if not self.size:
            self.append(self.header)
        size, tail = self.size, self._tail
        self._add(render)
        return bool(self._held) or _tail_of(self._file, size) == tail

    def append(self, lines: bytes) -> None:
        """Add to the file that is open, wherever it now is."""
        self._add(lambda file: write_all(file, lines))

    def head(self, size: int) -> bytes:
        self._file.seek(0)
        return self._file.read(size)

    def check(self) -> None:
        """Begin a new file, if the path no longer leads to what was written."""
        with writing(self.shown):
            if not self._held and not self._is_in_place():
                self._begin_again()

    def commit(self) -> State:
        self.check()
        with writing(self.shown):
            os.fsync(self._file.fileno())
            status = os.fstat(self._file.fileno())
        position = {"size": self.size, "tail": zlib.crc32(self._tail)}
        place = {"held": self._held.getvalue()} if self._held else {"inode": status.st_ino}
        return {**position, **place, "modified": status.st_mtime_ns}

    def committed(self) -> None:
        if self._held and self._checkpoint_soon:
            held, self._held = self._held, None
            self._reopen()
            self.append(held.getvalue())
            self._checkpoint_soon.set()  # so that the lines are not stored twice for long

    def close(self) -> None:
        self._file.close()

    def _open(self) -> None:
        with writing(self.shown):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self._file = self.path.open("a+b", buffering=0)
            self._note_end()
            sync(self.path.parent)

    def _reopen(self) -> None:
        self.close()
        set_aside(self.path)  # whatever else has been put there
        despite_removal(self._open)

    def _note_end(self) -> None:
        self._status = os.fstat(self._file.fileno())
        self.size = self._held.tell() if self._held else self._status.st_size
        self._tail = _tail_of(self._held or self._file, self.size)

    def _add(self, render: Render) -> None:
        """If that fails, none of the lines stay."""
        with writing(self.shown):
            start = os.fstat(self._file.fileno()).st_size
            try:
                render(self._held or self._file)
            except BaseException:
                self._file.truncate(start)
                raise
            self._note_end()

    def _is_in_place(self) -> bool:
        found = status_of(self.path)
        if not found or not os.path.samestat(found, self._status):
            return False
        untouched = (found.st_size, found.st_mtime_ns) == (self.size, self._status.st_mtime_ns)
        return untouched or _tail_of(self._file, self.size) == self._tail

    def _begin_again(self) -> None:
        warn_of_new_output(self.shown)
        if self._checkpoint_soon:
            os.fsync(self._file.fileno())  # the next checkpoint covers its rows too
            set_aside(self.path)
            self._held = BytesIO()
            self._checkpoint_soon.set()
        else:
            self._reopen()
        self.append(self.header)

    def _resume(self, position: State) -> None:
        size, held = position["size"], position.get("held", b"")
        if size and self.size >= size and _covers(self._file, position):
            self._file.truncate(size)
        elif size and self.size and not held[: self.size].endswith(self._tail):
            self.close()
            raise changed_output(self.path)
        else:
            self._file.truncate(0)
            if not _cut_rotated(self.path, position):
                self.append(held)
            if size and not held:
                warn_of_new_output(self.path)
        self._note_end()


class Draft(GrowingFile):
    """A file that is not published yet. If it is removed, all its lines are written again."""

    def _begin_again(self) -> None:
        with os.fdopen(os.dup(self._file.fileno()), "rb") as removed:
            size = self.size
            self._reopen()
            removed.seek(0)
            self._add(lambda file: _copy(removed, file, size))
        if self.size != size:
            raise OSError("its draft was emptied during the run")


def write_all(file: _Binary, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[file.write(rest) :]


def _copy(source: _Binary, target: _Binary, size: int) -> None:
    for start in range(0, size, _COPY_BYTES):
        write_all(target, source.read(min(size - start, _COPY_BYTES)))


def _tail_of(file: _Binary, size: int) -> bytes:
    if not size:
        return b""
    file.seek(max(size - _TAIL_BYTES, 0))
    return file.read(min(size, _TAIL_BYTES))


def _covers(file: IO[bytes], position: State) -> bool:
    return bool(zlib.crc32(_tail_of(file, position["size"])) == position["tail"])


def _cut_rotated(path: Path, position: State) -> bool:
    """A file that was rotated after the checkpoint may hold lines that are about to be written
    again. Returns whether it was found beside `path`."""
    stem, suffix = re.escape(path.stem), re.escape(path.suffix)
    rotated = re.compile(rf"{stem}({suffix}[.-]\d.*|(\.\d{{1,3}}|-\d{{8}}){suffix}(\.gz)?)")
    for other in path.parent.iterdir() if "modified" in position else ():
        with contextlib.suppress(OSError, EOFError, zlib.error):
            if other == path or not other.is_file():
                continue
            status = other.stat()
            renamed = status.st_ino == position.get("inode") and other.name.startswith(path.stem)
            # An earlier run's output may begin with the very same rows.
            copied = rotated.fullmatch(other.name) and status.st_mtime_ns > position["modified"]
            if (renamed or copied) and _cut(other, position, renamed=renamed):
                return True
    return False


def _cut(path: Path, position: State, *, renamed: bool) -> bool:
    """Cut it back to the position, if it is the file of that position."""
    size, packed = position["size"], path.suffix == ".gz"
    with gzip.open(path) if packed else path.open("rb") as file:
        tail = _tail_of(file, size)
        has_rows = tail.count(b"\n") > 1  # a header alone does not tell one file from another
        if zlib.crc32(tail) != position["tail"] or not (has_rows or (renamed and not packed)):
            return False
        if not file.read(1):
            return True
        if packed:
            file.seek(0)
            with replacing(path, durable=True) as draft, gzip.open(draft, "wb") as shorter:
                _copy(file, shorter, size)
        else:
            os.truncate(path, size)
    log.info("The rows in %s that no checkpoint covers are cut off, and written again.", path)
    return True
