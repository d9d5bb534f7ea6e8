"""A folder with one state file, which one process at a time may use."""

import itertools
import logging
import os
import shutil
import time
from pathlib import Path

from stream_bayes.config.run import Config
from stream_bayes.errors import StateError
from stream_bayes.pipeline.carry import is_reconfigured
from stream_bayes.storage import archive
from stream_bayes.storage.archive import CHECKPOINT_FILE
from stream_bayes.support.files import (
    despite_removal,
    replacing,
    status_of,
    warn_of_rewriting,
    writing,
)
from stream_bayes.support.text import digest
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
_BEGUN = "begun"  # tells a folder whose state file was lost from a new one
_LOCK = "lock"
SPARK_FOLDER = "spark"  # where Spark keeps its own state, within a config's checkpoint
_WORK_PER_SAVE = 40  # so that saving takes about a fortieth of the run's time at most


def output_name(config: Config, paths: list[Path], *kind: object) -> str:
    """Another file, or another kind of content, must not resume from a stored position."""
    home = config.checkpoint or Path()
    return digest([kind, [os.path.relpath(path, home) for path in paths]])


def how_to_start_afresh(folder: Path) -> str:
    return f"To start afresh, remove {CHECKPOINT_FILE} and {_BEGUN} from {folder}."


def read_checkpoint(folder: Path) -> State | None:
    """What is stored, if anything is. It needs no lock."""
    if not (folder / CHECKPOINT_FILE).exists() and not (folder / _BEGUN).exists():
        return None
    try:
        return archive.load(folder / CHECKPOINT_FILE, "checkpoint")
    except StateError as error:
        raise StateError(f"{str(error).rstrip('.')}. {how_to_start_afresh(folder)}") from None


def state_to_resume(config: Config) -> State | None:
    """A run that stopped at a typo in its config, before any row, leaves no trace."""
    if not (folder := config.checkpoint):
        return None
    if (folder / SPARK_FOLDER).exists():
        raise StateError(f"{folder} is Spark's checkpoint. Give this run another folder.")
    if not (state := read_checkpoint(folder)) or not is_reconfigured(config, state):
        return state
    if state.get("replaces") and (earlier := folder / state["replaces"]).exists():
        return archive.load(earlier, "checkpoint") | {"kept_as": state["replaces"]}
    return None if state.get("untouched") else state


class Checkpoint:
    def __init__(self, folder: Path, config: Config) -> None:
        self._folder, self._every = folder, config.checkpoint_every
        self._saved_at, self._cost = time.monotonic(), 0.0
        self._file, self._has_saved = folder / CHECKPOINT_FILE, False
        self._take_lock()

    def _take_lock(self) -> None:
        import filelock

        with writing(self._folder):
            self._folder.mkdir(parents=True, exist_ok=True)
            lock = filelock.FileLock(self._folder / _LOCK, timeout=0)
            try:
                lock.acquire()
            except filelock.Timeout:
                raise StateError(
                    f"another process is using the checkpoint {self._folder}"
                ) from None
            self._lock, self._locked = lock, (self._folder / _LOCK).stat()

    def _keep_lock(self) -> None:
        found = status_of(self._folder / _LOCK)
        if found is None or not os.path.samestat(found, self._locked):
            self.close()
            self._take_lock()

    @property
    def is_gone(self) -> bool:
        """Whether what was saved has been removed since."""
        return self._has_saved and not os.access(self._file, os.F_OK)

    def keep_copy(self, state: State) -> str:
        """Copy the checkpoint's file and return the copy's name. The next checkpoint will lack a
        part of this state, which the user may want back."""
        names = (f"{self._file.stem}.{n}.zip" for n in itertools.count(1))
        name: str = state.get("kept_as") or next(
            n for n in names if not (self._folder / n).exists()
        )
        if "kept_as" not in state:
            with replacing(self._folder / name, durable=True) as draft:
                shutil.copyfile(self._file, draft)
        log.info("The earlier state is kept as %s, which `show` opens.", self._folder / name)
        return name

    def due(self, *, urgent: bool) -> bool:
        wait = 2 * self._cost if urgent else max(self._every, _WORK_PER_SAVE * self._cost)
        return time.monotonic() >= self._saved_at + wait

    def save(self, state: State, since: float) -> None:
        """`since` is when the work of gathering the state began."""
        was_gone, lock = self.is_gone, self._lock
        despite_removal(lambda: self._write(state))
        if was_gone or self._lock is not lock:
            warn_of_rewriting(self._folder)
        self._saved_at, self._has_saved = time.monotonic(), True
        self._cost = self._saved_at - since

    def add_ending(self, models: State, sinks: dict[str, State]) -> None:
        """Store the models' final states beside the last checkpoint, for `show` and `load`.
        The next run ignores them, so that it can add rows to the periods that the end closed."""
        if (models or any(sinks.values())) and not self.is_gone:
            state = archive.load(self._file, "checkpoint")
            sinks = {name: own | sinks[name] for name, own in state["sinks"].items()}
            self._write(state | {"ended": models, "sinks": sinks})

    def _write(self, state: State) -> None:
        with writing(self._folder):
            self._keep_lock()
            archive.save(state, "checkpoint", self._file)
            (self._folder / _BEGUN).touch()
            self._keep_lock()  # saving makes the folder again, if it went just before

    def close(self) -> None:
        self._lock.release()
