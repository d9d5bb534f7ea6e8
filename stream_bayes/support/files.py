"""Writing files so that a failure or a crash never leaves one that only looks whole."""

import contextlib
import glob
import itertools
import logging
import os
import shutil
import stat
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from stream_bayes.errors import OutputError, StateError

log = logging.getLogger(__name__)
_T = TypeVar("_T")


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a full disk or a missing permission into a message."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def despite_removal(write: Callable[[], _T]) -> _T:
    """Try once more, if the folder that `write` makes was removed while it was writing."""
    try:
        return write()
    except OutputError as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise
    return write()


def status_of(path: Path) -> os.stat_result | None:
    try:
        return path.stat()
    except (FileNotFoundError, NotADirectoryError):
        return None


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
        with writing(path):
            found = status_of(self._target)
        if found and not (stat.S_ISREG(found.st_mode) or stat.S_ISDIR(found.st_mode)):
            raise OutputError(f"cannot write {path}: it is not an ordinary file")
        with writing(path):
            self.make_folder()
            self.draft.touch()  # an unwritable path fails now, not after the run
            self.draft.unlink()
            self._remove_abandoned_drafts()

    def make_folder(self) -> None:
        self._target.parent.mkdir(parents=True, exist_ok=True)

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


def refuse_folder(path: Path) -> None:
    if path.is_dir():
        raise OutputError(f"cannot write {path}: it is a folder")


def check_writable(path: Path) -> Replacement:
    refuse_folder(path)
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


def warn_of_new_output(path: Path) -> None:
    log.warning("%s was moved, removed or emptied. It starts again with the new rows.", path)


def warn_of_rewriting(path: Path) -> None:
    log.warning("%s was moved or removed. It is written again.", path)


def changed_output(path: Path) -> StateError:
    return StateError(
        f"{path} has changed since the checkpoint. Move it away, and a new one will take the rows "
        "from here on."
    )
