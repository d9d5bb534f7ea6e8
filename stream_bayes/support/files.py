"""Writing files so that a failure or a crash never leaves one that only looks whole."""

import contextlib
import glob
import itertools
import logging
import os
import shutil
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from stream_bayes.errors import OutputError, StateError
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
_TAIL_BYTES = 4096


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def sync(path: Path) -> None:
    """Put a file, or a folder's list of names, on the disk."""
    if os.name == "posix" or path.is_file():
        descriptor = os.open(path, os.O_RDONLY if os.name == "posix" else os.O_RDWR)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def set_aside(path: Path) -> None:
    """Keep what an earlier run wrote, under the first free name such as `name.1.csv`."""
    if path.is_dir() or (path.is_file() and path.stat().st_size):
        names = (path.with_name(f"{path.stem}.{n}{path.suffix}") for n in itertools.count(1))
        with writing(path):
            kept = path.rename(next(name for name in names if not name.exists()))
        log.info("The earlier %s is kept as %s.", path, kept.name)


class Replacement:
    """A hidden draft beside `path`, file or folder, that takes its place only when published."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._target = path.resolve()  # a link stays a link
        self.draft = self._target.with_name(f".{self._target.name}.{os.getpid()}.draft")
        if self._target.exists() and not (self._target.is_file() or self._target.is_dir()):
            raise OutputError(f"cannot write {path}: it is not an ordinary file")
        with writing(path):
            self._target.parent.mkdir(parents=True, exist_ok=True)
            self.draft.touch()  # an unwritable path fails now, not after the run
            self.draft.unlink()
            self._remove_abandoned_drafts()

    def _remove_abandoned_drafts(self) -> None:
        """A killed process leaves its draft behind."""
        pattern = f".{glob.escape(self._target.name)}.*.draft"
        for draft in self._target.parent.glob(pattern) if os.name == "posix" else ():
            try:
                os.kill(int(draft.suffixes[-2][1:]), 0)  # only asks whether it is alive
            except ProcessLookupError:
                remove(draft)
            except (PermissionError, ValueError):
                continue

    def publish(self, *, durable: bool = False) -> None:
        with writing(self.path):
            if durable:
                sync(self.draft)
            if self._target.is_file() and self.draft.is_file():
                shutil.copymode(self._target, self.draft)
            elif self._target.exists():  # a rename cannot put a folder in place of anything
                earlier = self._target.rename(self.draft.with_suffix(".earlier"))
                self.draft.rename(self._target)
                remove(earlier)
                return
            self.draft.replace(self._target)
            if durable:
                sync(self._target.parent)

    def discard(self) -> None:
        remove(self.draft)


def check_writable(path: Path) -> Replacement:
    if path.is_dir():
        raise OutputError(f"cannot write {path}: it is a folder")
    return Replacement(path)


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a draft to write, and put it in place of the file `path` if all goes well."""
    replacement = check_writable(path)
    try:
        with writing(path):
            yield replacement.draft
        replacement.publish(durable=durable)
    finally:
        replacement.discard()


def changed_output(path: Path) -> StateError:
    return StateError(
        f"{path} has changed since the checkpoint. Move it away, and a new one will take the rows "
        "from here on."
    )


class GrowingFile:
    """Lines that are appended as a run goes. Resuming cuts off what no checkpoint covers."""

    def __init__(self, path: Path, position: State | None = None) -> None:
        self.path = path
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            self._file = path.open("a+b", buffering=0)
            self.size = os.fstat(self._file.fileno()).st_size
            if position is not None:
                self._resume(position)
            elif self.size and not self._tail(self.size).endswith(b"\n"):
                self.append(b"\n")
            sync(path.parent)

    @contextlib.contextmanager
    def appending(self) -> Iterator[IO[bytes]]:
        """The file, for a library to write whole lines to. If that fails, none of them stay."""
        with writing(self.path):
            start = os.fstat(self._file.fileno()).st_size
            try:
                yield self._file
            except BaseException:
                self._file.truncate(start)
                raise
            self.size = os.fstat(self._file.fileno()).st_size

    def append(self, lines: bytes | memoryview) -> None:
        with self.appending() as file:
            rest = memoryview(lines)
            while rest:
                rest = rest[file.write(rest) :]

    def commit(self) -> State:
        with writing(self.path):
            os.fsync(self._file.fileno())
            return {"size": self.size, "tail": zlib.crc32(self._tail(self.size))}

    def close(self) -> None:
        self._file.close()

    def _tail(self, size: int) -> bytes:
        self._file.seek(max(size - _TAIL_BYTES, 0))
        return self._file.read(min(size, _TAIL_BYTES))

    def _resume(self, position: State) -> None:
        size = position["size"]
        if size and not self.size:
            log.warning("%s was moved or emptied. It starts again with the new rows.", self.path)
        elif self.size < size or zlib.crc32(self._tail(size)) != position["tail"]:
            self.close()
            raise changed_output(self.path)
        else:
            self.size = self._file.truncate(size)
