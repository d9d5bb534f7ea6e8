"""The base of sources that make their rows, and make the same ones every time."""

import threading
from abc import abstractmethod
from collections.abc import Iterator

import polars as pl

from stream_bayes.errors import InputError, StateError, suggestion
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.sources.base import Source, SourceSettings
from stream_bayes.support.text import digest
from stream_bayes.support.types import State

BATCH_ROWS = 1 << 17


class GeneratedSettings(SourceSettings):
    @abstractmethod
    def frames(self) -> Iterator[pl.DataFrame]: ...

    @abstractmethod
    def length(self) -> int: ...

    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        return _Generated(self, needs)


class _Generated(Source):
    def __init__(self, settings: GeneratedSettings, needs: Needs) -> None:
        self._settings, self._needs = settings, needs
        self._origin = f"the {settings.type} source"
        self._done = 0

    def batches(self, position: State | None, stop: threading.Event) -> Iterator[Batch]:
        shared = set(SourceSettings.model_fields)
        recipe = digest(self._settings.model_dump(exclude=shared, exclude_defaults=True))
        if position and position["recipe"] != recipe:
            raise StateError(f"the settings of {self._origin} have changed since the checkpoint")
        taken = position["rows"] if position else 0
        for frame in self._settings.frames():
            if stop.is_set():
                return
            for name in set(self._needs.columns) - set(frame.columns):
                hint = suggestion(name, frame.columns)
                raise InputError(f"{self._origin} has no column {name!r}. {hint}")
            start, self._done = self._done, self._done + len(frame)
            if self._done > taken:
                first, reached = max(start, taken), {"rows": self._done, "recipe": recipe}
                yield Batch(frame[first - start :], self._origin, first + 1, reached)

    def progress(self) -> float | None:
        return self._done / self._settings.length()
