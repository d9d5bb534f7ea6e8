"""Keeping what a source delivered, and the `recording` source that plays it back.

A recording is JSON Lines: a line that names the format, then one for each batch, whose columns
are an Arrow stream in Base64.
"""

import base64
import json
import logging
import threading
import time
import zlib
from collections.abc import Iterator
from dataclasses import astuple, replace
from functools import partial
from pathlib import Path
from typing import IO, Literal

import numpy as np
import polars as pl
from pydantic import Field

from stream_bayes.errors import InputError, OutputError, StateError
from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.derive import ARRIVAL, as_delivered, with_arrival
from stream_bayes.inputs.names import find_columns
from stream_bayes.sources.base import Source, SourceSettings
from stream_bayes.support.growing import GrowingFile, write_all
from stream_bayes.support.settings import ConfigPath
from stream_bayes.support.text import printable, redact
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
_HEADER = b'{"stream_bayes_recording": 1}\n'
_WORTH_PACKING = 100  # rows


class Recorder:
    """Adds to the recording at `path`, or resumes it from what `commit` returned."""

    def __init__(
        self, path: Path, position: State | None, checkpoint_soon: threading.Event | None = None
    ) -> None:
        if position is None and path.is_file() and path.stat().st_size:
            with path.open("rb") as file:
                if file.read(len(_HEADER)) != _HEADER:
                    raise OutputError(f"{path} is not a recording. Give `record` another path.")
        self._file = GrowingFile(path, position, checkpoint_soon)
        self._file.header = _HEADER
        if not self._file.size:
            self._file.append(_HEADER)

    def write(self, batch: Batch, arrived: float) -> None:
        if batch.frame.is_empty() and not batch.malformed:
            return
        batch = as_delivered(batch)
        packing: Literal["lz4", "uncompressed"]
        packing = "lz4" if len(batch.frame) >= _WORTH_PACKING else "uncompressed"
        # The newest layout would also store the text that a filtered column no longer uses.
        columns = batch.frame.write_ipc_stream(
            None, compression=packing, compat_level=pl.CompatLevel.oldest()
        ).getvalue()
        lines, origin = batch.lines, redact(batch.origin)
        if not isinstance(lines, int):
            steady = len(lines) and (np.diff(lines) == 1).all()
            lines = int(lines[0]) if steady else lines.tolist()
        entry = {
            "arrived": arrived,
            "origin": origin,
            "lines": lines,
            "malformed": [astuple(replace(row, origin=origin)) for row in batch.malformed],
            "checksum": zlib.crc32(columns),
            "columns": base64.b64encode(columns).decode(),
        }
        self._file.write(partial(write_all, data=json.dumps(entry).encode() + b"\n"))

    def tick(self) -> None:
        self._file.check()

    def commit(self) -> State:
        return self._file.commit()

    def committed(self) -> None:
        self._file.committed()

    def close(self) -> None:
        self._file.close()


class RecordingSettings(SourceSettings):
    """Plays back what another source's `record` kept."""

    type: Literal["recording"] = "recording"
    path: ConfigPath = Field(description="The recording.")
    speed: float | None = Field(
        None, gt=0, description="A multiple of real time. By default it plays at full speed."
    )

    @property
    def live(self) -> bool:
        return self.speed is not None

    @property
    def endless(self) -> bool:
        return False

    @property
    def default_on_error(self) -> Literal["stop", "skip"]:
        return "skip"  # as the live run did

    @property
    def exact(self) -> bool:
        return True

    def inputs(self) -> list[Path]:
        return [self.path]

    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        return Playback(self, needs)


class Playback(Source):
    def __init__(self, settings: RecordingSettings, needs: Needs) -> None:
        self._path, self._speed, self._needs = settings.path, settings.speed, needs
        self._shown = printable(str(settings.path))
        self._share: float | None = None

    def progress(self) -> float | None:
        return self._share

    def batches(self, position: State | None, stop: threading.Event) -> Iterator[Batch]:
        due, previous = time.monotonic(), None
        try:
            with self._path.open("rb") as file:
                for batch, arrived in self._entries(file, position):
                    if self._speed:
                        due += max(arrived - (previous or arrived), 0) / self._speed
                        previous, batch.caught_up = arrived, True
                    if stop.wait(max(due - time.monotonic(), 0)):
                        return
                    yield batch
        except OSError as error:
            raise InputError(f"Cannot read {self._shown}: {error.strerror}.") from None

    def _entries(self, file: IO[bytes], position: State | None) -> Iterator[tuple[Batch, float]]:
        if file.read(len(_HEADER)) != _HEADER:
            raise InputError(
                f"{self._shown} is not a recording that this version can play. A source's "
                "`record` setting makes one."
            )
        if position:
            file.seek(position["last_line"])
            if zlib.crc32(file.readline()) != position["checksum"]:
                raise StateError(f"{self._shown} is not the recording that the checkpoint read.")
        size = self._path.stat().st_size
        for line in file:
            start, self._share = file.tell() - len(line), min(file.tell() / size, 1.0)
            if not line.endswith(b'"}\n'):
                log.warning("Possible gap: %s has a batch that a crash cut short.", self._shown)
                continue
            batch, arrived = self._decode(line, start)
            batch.position = {"last_line": start, "checksum": zlib.crc32(line)}
            yield batch, arrived

    def _decode(self, line: bytes, start: int) -> tuple[Batch, float]:
        try:
            entry = json.loads(line)
            columns = base64.b64decode(entry["columns"])
            if zlib.crc32(columns) != entry["checksum"]:
                raise ValueError
            lines, malformed = entry["lines"], [Refusal(*row) for row in entry["malformed"]]
            origin, arrived = entry["origin"], float(entry["arrived"])
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._shown} is damaged after byte {start:,}.") from None
        frame, names = pl.read_ipc_stream(columns), self._needs.columns
        if ARRIVAL in names and ARRIVAL not in frame.columns:
            frame = with_arrival(frame, arrived)
        places = find_columns(names, frame.columns, f"The recording {self._shown}")
        frame = pl.DataFrame({name: frame[:, at] for name, at in zip(names, places, strict=True)})
        lines = lines if isinstance(lines, int) else np.array(lines, np.int64)
        return Batch(frame, origin, lines, malformed=malformed), arrived
