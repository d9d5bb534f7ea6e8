"""Messages that were acknowledged to the broker, and that no checkpoint covers yet."""

import json
import logging
import os
from io import BufferedWriter
from pathlib import Path
from typing import NamedTuple

from stream_bayes.support.files import sync, writing

log = logging.getLogger(__name__)
_FILE_BYTES = 1 << 20


class Message(NamedTuple):
    topic: str
    payload: bytes
    packet_id: int  # 0 at QoS 0
    is_resent: bool
    is_retained: bool


class Connected(NamedTuple):
    session_kept: bool


class Arrival(NamedTuple):
    """Events are numbered from 1, across runs. `last` is the number of the last of these."""

    last: int
    events: list[Message | Connected]

    @property
    def size(self) -> int:
        """Roughly the memory that it takes."""
        return sum(250 + len(event.payload) for event in self.events if isinstance(event, Message))


class Journal:
    """A folder of files with a line for each arrival, each named after its first event's number."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._file: BufferedWriter | None = None
        self._lasts: dict[Path, int] = {}  # the number of each file's last event

    def open(self, covered: int | None) -> list[Arrival]:
        """What came after the event `covered`. With None the run starts afresh, and nothing did."""
        arrivals: list[Arrival] = []
        with writing(self._folder):
            self._folder.mkdir(exist_ok=True)
            sync(self._folder.parent)
            for path in sorted(self._folder.glob("*.jsonl")):
                lines = [] if covered is None else path.read_bytes().splitlines()
                if found := [arrival for line in lines if (arrival := _decode(line))]:
                    arrivals += found
                    self._lasts[path] = found[-1].last
                else:
                    path.unlink()
        return self._after(covered or 0, arrivals)

    def _after(self, reached: int, arrivals: list[Arrival]) -> list[Arrival]:
        later = []
        for last, events in arrivals:
            if last > reached:
                if (lost := last - len(events) - reached) > 0:
                    log.warning("Gap: up to %d messages are missing from %s.", lost, self._folder)
                later.append(Arrival(last, events[reached - last :]))
                reached = last
        return later

    def append(self, arrival: Arrival) -> None:
        """It is on the disk when this returns."""
        with writing(self._folder):
            if self._file is None:
                first = arrival.last - len(arrival.events) + 1
                self._file = (self._folder / f"{first:020}.jsonl").open("wb")
                sync(self._folder)
            self._file.write(_encode(arrival))
            self._file.flush()
            os.fsync(self._file.fileno())
            self._lasts[Path(self._file.name)] = arrival.last
            if self._file.tell() > _FILE_BYTES:
                self.close()

    def forget(self, covered: int) -> None:
        """Remove the finished files that a checkpoint covers."""
        for path, last in list(self._lasts.items()):
            if last <= covered and not (self._file and Path(self._file.name) == path):
                with writing(path):
                    path.unlink(missing_ok=True)
                del self._lasts[path]

    def close(self) -> None:
        if file := self._file:
            self._file = None
            with writing(self._folder):
                file.close()


def _encode(arrival: Arrival) -> bytes:
    return json.dumps(arrival, default=lambda payload: payload.decode("latin-1")).encode() + b"\n"


def _decode(line: bytes) -> Arrival | None:
    """None for a line that a crash cut short. The broker sends its messages again."""
    try:
        last, events = json.loads(line)
        return Arrival(
            last,
            [
                Message(event[0], event[1].encode("latin-1"), *event[2:])
                if len(event) > 1
                else Connected(*event)
                for event in events
            ],
        )
    except (ValueError, TypeError):
        return None
