"""A folder with one state file, which one process at a time may use."""

import os
import time
from pathlib import Path

from stream_bayes.analysis import STAGES
from stream_bayes.config.run import Config
from stream_bayes.errors import StateError
from stream_bayes.storage import archive
from stream_bayes.storage.archive import CHECKPOINT_FILE
from stream_bayes.support.files import despite_removal, status_of, warn_of_rewriting, writing
from stream_bayes.support.text import digest
from stream_bayes.support.types import State

_BEGUN = "begun"  # tells a folder whose state file was lost from a new one
_LOCK = "lock"
_WORK_PER_SAVE = 40  # so that saving takes about a fortieth of the run's time at most


def fingerprint(config: Config) -> dict[str, str]:
    """The settings under which the statistics were gathered. Those left unset leave no trace, so
    a release that adds a setting still opens earlier checkpoints."""
    parts: State = {}
    for label, settings in config.each_model.items():
        model = settings.model_dump(exclude_defaults=True, exclude=set(STAGES.names))
        model["prior"] = settings.model().family.terms
        own = {f"model.{name}": value for name, value in model.items()}
        own |= {name: s.model_dump(exclude_defaults=True) for name, s in settings.analyses.items()}
        parts |= {f"{label}{'.' * bool(label)}{name}": value for name, value in own.items()}
    parts["sources"] = [(name, s.type, s.where) for name, s in config.sources.items()]
    parts |= {f"sources.{n}.weighted": False for n, s in config.sources.items() if not s.weighted}
    for name, source in config.sources.items():
        shaping = source.model_dump(include={"derive", "pattern"}, exclude_defaults=True)
        parts |= {f"sources.{name}.{setting}": value for setting, value in shaping.items()}
    return {name: digest(part) for name, part in parts.items()}


def output_name(config: Config, paths: list[Path], *kind: object) -> str:
    """Another file, or another kind of content, must not resume from a stored position."""
    home = config.checkpoint or Path()
    return digest([kind, [os.path.relpath(path, home) for path in paths]])


def read_checkpoint(folder: Path, settings: dict[str, str]) -> State | None:
    """The state to resume, if there is one. It needs no lock."""
    if not (folder / CHECKPOINT_FILE).exists() and not (folder / _BEGUN).exists():
        return None
    afresh = f"To start afresh, remove {CHECKPOINT_FILE} and {_BEGUN} from {folder}."
    try:
        state = archive.load(folder / CHECKPOINT_FILE, "checkpoint")
    except StateError as error:
        raise StateError(f"{str(error).rstrip('.')}. {afresh}") from None
    changed = {name for name, _ in state["settings"].items() ^ settings.items()}
    if changed and state.get("untouched"):  # the run stopped at a typo, and nothing is at stake
        return None
    if changed:
        raise StateError(
            f"the checkpoint was made with another {', '.join(sorted(changed))}. "
            f"Undo the change to go on. {afresh}"
        )
    return state


class Checkpoint:
    def __init__(self, folder: Path, config: Config) -> None:
        self._folder, self._every = folder, config.checkpoint_every
        self._fingerprint = fingerprint(config)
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

    @property
    def _is_locked(self) -> bool:
        found = status_of(self._folder / _LOCK)
        return found is not None and os.path.samestat(found, self._locked)

    @property
    def is_gone(self) -> bool:
        """Whether what was saved has been removed since."""
        return self._has_saved and not os.access(self._file, os.F_OK)

    def load(self) -> State | None:
        if (self._folder / "spark").exists():
            raise StateError(f"{self._folder} is Spark's checkpoint. Give this run another folder.")
        return read_checkpoint(self._folder, self._fingerprint)

    def due(self, *, urgent: bool) -> bool:
        wait = 2 * self._cost if urgent else max(self._every, _WORK_PER_SAVE * self._cost)
        return time.monotonic() >= self._saved_at + wait

    def save(self, state: State, since: float) -> None:
        """`since` is when the work of gathering the state began."""
        if self.is_gone:
            warn_of_rewriting(self._folder)
        despite_removal(lambda: self._write({"settings": self._fingerprint, **state}))
        self._saved_at, self._has_saved = time.monotonic(), True
        self._cost = self._saved_at - since

    def _write(self, state: State) -> None:
        with writing(self._folder):
            if not self._is_locked:
                self.close()
                self._take_lock()
            archive.save(state, "checkpoint", self._file)
            (self._folder / _BEGUN).touch()

    def close(self) -> None:
        self._lock.release()
