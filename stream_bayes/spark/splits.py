"""The pieces of input that executors read, each through the embedded engine's own readers."""

import contextlib
import itertools
import logging
import threading
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.decode import Decoder
from stream_bayes.inputs.totals import MOST_ROWS_SUMMED
from stream_bayes.sources.base import SourceSettings
from stream_bayes.sources.blocks import BLOCK_BYTES
from stream_bayes.sources.file import (
    HEAD_BYTES,
    NOT_PLAIN_TEXT,
    FileSourceSettings,
    Replay,
    ends_unfinished,
    explained,
)
from stream_bayes.support.text import printable
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
SMALLEST_SPLIT, LARGEST_SPLIT = 1 << 20, 128 << 20
_SAMPLE_BYTES = 1 << 18


@dataclass(frozen=True, kw_only=True)
class Split(ABC):
    source: str
    name: str = ""  # of the file or partition, within the source
    size: int = 0  # about how many bytes
    extractor: State | None = None  # what the rows before it are taken to have settled

    @abstractmethod
    def batches(self, settings: SourceSettings, needs: Needs, mark: State) -> Iterator[Batch]:
        """Its rows. `mark` is kept at how far they reach; for a file, in the form of a replay's."""


@dataclass(frozen=True, kw_only=True)
class WholeSource(Split):
    def batches(self, settings: SourceSettings, needs: Needs, mark: State) -> Iterator[Batch]:
        with contextlib.closing(settings.open(needs, checkpointed=False)) as source:
            yield from source.batches(None, threading.Event())


@dataclass(frozen=True, kw_only=True)
class FileSplit(Split):
    """The `size` bytes from `start`. Only plain text is ever cut into several splits."""

    origin: str  # the path as a message should give it
    path: Path  # absolute, since an executor has another working folder
    start: int = 0
    last: bool = True
    decoder: State | None = None
    taken: State | None = None  # the mark of the rows that a saved state already has
    resumable: bool = True  # whether another run may go on from its mark
    may_grow: bool = False  # so that a half-written last line is left for that run

    def batches(self, settings: SourceSettings, needs: Needs, mark: State) -> Iterator[Batch]:
        assert isinstance(settings, FileSourceSettings)
        settings = settings.model_copy(update={"follow": False})  # each file is whole
        with explained(self.path), self.path.open("rb") as file:
            if not (self.taken or file.read(4).startswith(NOT_PLAIN_TEXT)):
                yield from self._read_text(settings, needs, mark)
                return
            replay = Replay(settings, needs, checkpointed=self.resumable)
            mark.update(self.taken or {})
            for batch, reached, _ in replay.read(self.path, self.taken):
                mark.update(reached)
                if batch:
                    yield batch

    def _read_text(
        self, settings: FileSourceSettings, needs: Needs, mark: State
    ) -> Iterator[Batch]:
        decoder = Decoder(settings, needs, self.origin, self.decoder)
        offset, end, checksum, rows, pending = self.start, self.start + self.size, 0, 0, b""
        with self.path.open("rb") as file:
            head = file.read(min(HEAD_BYTES, end))
            file.seek(offset)
            while True:
                wanted = min(BLOCK_BYTES, end - file.tell())
                if len(block := file.read(wanted)) < wanted:
                    raise InputError(f"{printable(self.origin)} shrank after the job was planned")
                # If the file has grown since, a line without its end is still being written.
                final = not block and self.last and not file.peek(1)
                pending += block
                batch, used = decoder.decode(pending, final)
                if final and self.may_grow and batch and ends_unfinished(batch, pending):
                    shown = printable(self.origin)
                    log.warning(
                        "The last line of %s is unfinished, and left for the next run.", shown
                    )
                    return
                checksum = zlib.crc32(memoryview(pending)[:used], checksum)
                offset, pending = offset + used, pending[used:]
                rows += len(batch.frame) if batch else 0
                mark.update(offset=offset, checksum=checksum, rows=rows, decoder=decoder.state())
                mark["head"] = [len(head[:offset]), zlib.crc32(head[:offset])]
                if batch:
                    yield batch
                if not block:
                    return

    def cut(self, settings: FileSourceSettings, needs: Needs, size: int) -> list["FileSplit"]:
        """Splits of about this size. Each begins on a new line, and as the file's head leaves a
        decoder: guesses that `Chain` checks once they have been read."""
        # The pieces of a split line can lie any distance apart in an envelope.
        if self.taken or settings.envelope or self.size < size * 3 // 2:
            return [self]
        with explained(self.path), self.path.open("rb") as file:
            sample = file.read(min(_SAMPLE_BYTES, size))
            if sample.startswith(NOT_PLAIN_TEXT):
                return [self]
            decoder = Decoder(settings, needs, self.origin)
            decoder.decode(sample, False)
            state = decoder.state()
            if state["line_end"] != "\n" or "\n".encode(state["encoding"]) != b"\n":
                return [self]
            if "array_depth" in state:  # a line of it is no record
                return [self]
            if state["format"] == "csv" and self._is_summed(settings, needs):
                return [self]
            starts = [0]
            while file.seek(starts[-1] + size) < self.size - size // 2:
                if not file.readline(size).endswith(b"\n") or file.tell() >= self.size:
                    break
                starts.append(file.tell())
        return [
            replace(self, start=a, size=b - a, last=b == self.size, decoder=state if a else None)
            for a, b in itertools.pairwise([*starts, self.size])
        ]

    def _is_summed(self, settings: FileSourceSettings, needs: Needs) -> bool:
        """A short table's totals row may be known only by the sums of all the rows above it."""
        counts = (len(batch.frame) for batch in self._read_text(settings, needs, {}))
        short = (rows <= MOST_ROWS_SUMMED for rows in itertools.accumulate(counts))
        return settings.totals != "keep" and all(short)


def whole_file(source: str, name: str, path: Path, size: int) -> FileSplit:
    return FileSplit(source=source, name=name, origin=str(path), path=path.absolute(), size=size)


def split_size(splits: Sequence[Split], cores: int) -> int:
    return min(max(sum(split.size for split in splits) // cores + 1, SMALLEST_SPLIT), LARGEST_SPLIT)


def into_tasks(splits: Sequence[Split], size: int) -> list[list[Split]]:
    """Runs of neighbouring splits, so that many small files don't each cost a task."""
    tasks: list[list[Split]] = []
    room = 0
    for split in splits:
        if not tasks or split.size > 2 * room:
            tasks.append([])
            room = size
        tasks[-1].append(split)
        room -= split.size
    return tasks
