"""What the sources that deliver over time have in common."""

import threading
from abc import abstractmethod
from collections.abc import Iterator, Sequence

from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.lines import LONGEST_LINE
from stream_bayes.inputs.logs.formats import LineReader
from stream_bayes.inputs.settings import MessageFormat
from stream_bayes.sources.base import Source, SourceSettings
from stream_bayes.support.types import Ids, State

BATCH_BYTES = 8 << 20
BATCH_MESSAGES = 10_000
WAIT_SECONDS = 0.25  # the longest that a source waits before it looks at `stop` again


class LiveSource(Source):
    """Passes on an empty batch only when the position or the backlog has changed."""

    def __init__(self, needs: Needs) -> None:
        self.needs = needs
        self._no_rows = needs.no_rows()

    @abstractmethod
    def poll(self, position: State, stop: threading.Event) -> Iterator[Batch]:
        """As `batches`, but free to repeat an empty batch. A first run's position is empty."""

    def batches(self, position: State | None, stop: threading.Event) -> Iterator[Batch]:
        told = None
        for batch in self.poll(position or {}, stop):
            news = batch.position, batch.caught_up
            if len(batch.frame) or batch.malformed or news != told:
                told = news
                yield batch

    def at(self, position: State, batch: Batch | None = None, *, caught_up: bool = True) -> Batch:
        """The batch, or an empty one, marked with where the source now stands."""
        batch = batch or Batch(self._no_rows, "")
        batch.position, batch.caught_up = position, caught_up
        return batch


def read_messages(reader: LineReader, payloads: Sequence[bytes], lines: int | Ids) -> Batch:
    """Messages of one line each are read as a block of lines, which is much faster."""
    block = b"\n".join([*payloads, b""])
    if len(block) <= LONGEST_LINE and block.count(b"\n") == len(payloads):
        first = lines if isinstance(lines, int) else int(lines[0])
        if isinstance(lines, int) or lines[-1] - first == len(lines) - 1:
            return reader.parse(block, first, True).batch or reader.read_messages([], first)
    return reader.read_messages(payloads, lines)


class LiveSettings(SourceSettings, MessageFormat):
    @property
    def live(self) -> bool:
        return True
