"""Any source, with the columns that a `Derivation` adds."""

import threading
from collections.abc import Iterator
from pathlib import Path

from stream_bayes.inputs.batch import Batch
from stream_bayes.inputs.derive import Derivation
from stream_bayes.sources.base import Source
from stream_bayes.support.types import State


class DerivedSource(Source):
    def __init__(self, source: Source, derivation: Derivation) -> None:
        self._source, self._derivation = source, derivation

    def keep_in(self, folder: Path) -> None:
        self._source.keep_in(folder)

    def batches(self, position: State | None, stop: threading.Event) -> Iterator[Batch]:
        for batch in self._source.batches(position, stop):
            yield self._derivation.apply(batch)

    def committed(self, position: State) -> None:
        self._source.committed(position)

    def progress(self) -> float | None:
        return self._source.progress()

    @property
    def disconnected(self) -> bool:
        return self._source.disconnected

    def close(self) -> None:
        self._source.close()
