"""The `kafka` source: every partition of a topic, resumed from the checkpoint's own offsets."""

import contextlib
import itertools
import re
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from pydantic import Field

from stream_bayes.brokers.kafka import BEGINNING, KafkaCluster, KafkaLink
from stream_bayes.errors import StateError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.logs.formats import LineReader, line_reader
from stream_bayes.sources.base import Source
from stream_bayes.sources.live import (
    BATCH_BYTES,
    BATCH_MESSAGES,
    WAIT_SECONDS,
    LiveSettings,
    LiveSource,
    read_messages,
)
from stream_bayes.support.backoff import RareWarning
from stream_bayes.support.text import digest
from stream_bayes.support.types import Ids, State

DISCOVERY_SECONDS = 10.0  # between looks for new partitions
_REQUEST_SECONDS = 1.5
_FIXED = {"enable.auto.commit": False, "auto.offset.reset": "error", "enable.partition.eof": True}
_DEFAULTS = {
    "group.id": "stream-bayes",
    "queued.max.messages.kbytes": BATCH_BYTES >> 10,
    "fetch.max.bytes": BATCH_BYTES,
    "fetch.queue.backoff.ms": 10,
    "fetch.wait.max.ms": 250,
}
# A schema registry's serializer puts a 0 and the schema's id first, or a 1 and its GUID. Text in
# UTF-16 begins with a 0 too.
_FRAMING = re.compile(rb"\x00[^{].{3}|\x01.{16}", re.DOTALL)
_NOT_JSON = "is in a schema registry's format, such as Avro or Protobuf. Only its JSON can be read"


def next_messages(consumer: Any) -> list[Any]:
    """Wait briefly for one message, and then take only those that have already arrived."""
    first = consumer.poll(WAIT_SECONDS)
    return [] if first is None else [first, *consumer.consume(BATCH_MESSAGES, 0)]


def read_values(reader: LineReader, messages: list[Any]) -> Batch:
    """The rows in one partition's messages, numbered by offset."""
    # A tombstone has no value, and is passed over as a blank line is.
    payloads, binary = [message.value() or b"" for message in messages], set()
    for place in [place for place, payload in enumerate(payloads) if payload < b"\x02"]:
        if framing := _FRAMING.match(payloads[place]):
            if (content := payloads[place][framing.end() :]).lstrip().startswith(b"{"):
                payloads[place] = content
            else:
                binary.add(messages[place].offset())
    lines: int | Ids = messages[0].offset()
    if messages[-1].offset() - lines >= len(messages):  # compaction and transactions leave holes
        lines = np.array([message.offset() for message in messages])
    batch = read_messages(reader, payloads, lines)
    batch.malformed = [
        replace(refusal, reason=_NOT_JSON) if refusal.line in binary else refusal
        for refusal in batch.malformed
    ]
    return batch


def no_leader(partitions: set[int], origin: str) -> str:
    numbers = ", ".join(map(str, sorted(partitions)))
    return f"No leader answers for partition {numbers} of {origin}. The others are read meanwhile."


class KafkaSourceSettings(LiveSettings, KafkaCluster):
    """A Kafka topic, with a JSON object or a line of a log in each message."""

    type: Literal["kafka"] = "kafka"
    start: Literal["beginning", "end"] = Field(
        "beginning", description="Where to start when no checkpoint says."
    )
    group: str | None = Field(
        None,
        description="A consumer group of its own that is told each checkpoint's offsets, for "
        "tools that watch lag. The offsets are never read back.",
    )

    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        return KafkaSource(self, needs, checkpointed)


class KafkaSource(LiveSource):
    """For each partition the position holds the next offset, the time of the last message, and
    whether it is being read from its start while skipping messages no newer than that time."""

    def __init__(self, settings: KafkaSourceSettings, needs: Needs, checkpointed: bool) -> None:
        super().__init__(needs)
        group = {"group.id": settings.group} if settings.group else {}
        self._settings, self._link = settings, KafkaLink(settings, _FIXED | group)
        self._topic, self._checkpointed = settings.topic, checkpointed
        self._consumer: Any = None
        self._in_use = threading.Lock()
        self._places: dict[int, tuple[int, int, bool]] | None = None
        self._readers: dict[int, LineReader] = {}  # of the partitions that are assigned
        self._behind: set[int] = set()
        self._leaderless: set[int] = set()
        self._out_of_range: set[int] = set()
        self._warn, self._warn_absent = RareWarning(), RareWarning(per_minute=1)
        self._warn_leaderless = RareWarning(per_minute=1)

    def poll(self, position: State, stop: threading.Event) -> Iterator[Batch]:
        if position:
            if position["topic"] != digest(self._topic):
                raise StateError("the checkpoint was made with another Kafka topic")
            self._places = {int(n): tuple(place) for n, place in position["places"].items()}
        self._consumer = self._link.client("Consumer", _DEFAULTS | {"on_commit": self._told_group})
        with self._in_use:
            yield from self._consume(stop)

    def _consume(self, stop: threading.Event) -> Iterator[Batch]:
        link, consumer, discover_at = self._link, self._consumer, 0.0
        while not stop.is_set():
            if time.monotonic() >= discover_at:
                found = self._discover()
                discover_at = time.monotonic() + (DISCOVERY_SECONDS if found else 0.5)
                if not self._checkpointed:
                    self.committed(self._position())
            by_partition = defaultdict(list)
            for message in next_messages(consumer):
                by_partition[message.partition()].append(message)
            misplaced = len(self._out_of_range)
            for partition, messages in by_partition.items():
                if batch := self._take(partition, messages):
                    yield self.at(self._position(), batch, caught_up=self._caught_up())
            link.check()
            if len(self._out_of_range) > misplaced:
                discover_at = 0.0
            yield self.at(self._position(), caught_up=self._caught_up())

    def _caught_up(self) -> bool:
        """Other sources should not wait for a partition that cannot deliver."""
        return self._behind <= self._leaderless or self._link.is_down or self._link.is_denied

    def _told_group(self, error: Any, _: Any) -> None:
        if error and error.code() == error.GROUP_AUTHORIZATION_FAILED:
            self._link.failed(error)

    def committed(self, position: State) -> None:
        places = position.get("places", {}).items()
        offsets = [self._at(int(n), place[0]) for n, place in places if place[0] != BEGINNING]
        if self._settings.group and self._consumer and offsets:
            with contextlib.suppress(self._link.library.KafkaException):
                self._consumer.commit(offsets=offsets, asynchronous=True)

    @property
    def disconnected(self) -> bool:
        return self._link.is_down or self._link.is_denied

    def close(self) -> None:
        if self._consumer and not self._in_use.locked():
            # Closing waits for the group's offsets to be taken, which they may never be.
            closing = threading.Thread(target=self._consumer.close, daemon=True)
            closing.start()
            closing.join(_REQUEST_SECONDS)

    def _position(self) -> State:
        if self._places is None:
            return {}
        places = {str(partition): list(place) for partition, place in self._places.items()}
        return {"topic": digest(self._topic), "places": places}

    def _at(self, partition: int, offset: int) -> Any:
        return self._link.library.TopicPartition(self._topic, partition, offset)

    def _discover(self) -> bool:
        """Assign the partitions that are not being read. Returns whether all now are. librdkafka
        waits for each one's leader by itself, so no partition holds up another."""
        if not self._readers:
            self._consumer.poll(0)  # runs the callbacks, which know more of a failure's cause
        if (leaders := self._link.leaders(self._consumer, _REQUEST_SECONDS)) is None:
            return False
        if not leaders:
            self._warn_absent(f"There is no topic {self._topic} yet. Waiting for it.")
        self._leaderless = {partition for partition, leader in leaders.items() if leader < 0}
        if self._leaderless:
            self._warn_leaderless(no_leader(self._leaderless, f"topic {self._topic}"))
        if self._places is None:
            self._places = self._first_places(leaders)
        asked = [item for item in leaders.items() if item[0] in self._out_of_range]
        for partition, ends in self._link.ranges(self._consumer, asked, _REQUEST_SECONDS).items():
            self._places[partition] = self._resume(partition, *ends)
            self._out_of_range.remove(partition)
        for partition in leaders.keys() - self._readers.keys() - self._out_of_range:
            place = self._places.setdefault(partition, (0, 0, False))
            self._consumer.incremental_assign([self._at(partition, place[0])])
            self._readers[partition] = line_reader(
                self._settings, self.needs, self._origin(partition)
            )
            self._behind.add(partition)
        return bool(leaders) and not self._out_of_range

    def _first_places(self, leaders: dict[int, int]) -> dict[int, tuple[int, int, bool]]:
        """A partition whose end is unknown is read from its start, skipping older messages."""
        at_end = self._settings.start == "end"
        unknown = BEGINNING, int(time.time() * 1000) if at_end else 0, at_end
        ranges = self._link.ranges(self._consumer, leaders.items(), _REQUEST_SECONDS)
        return {n: (ranges[n][at_end], 0, False) if n in ranges else unknown for n in leaders}

    def _origin(self, partition: int) -> str:
        return f"topic {self._topic}, partition {partition}"

    def _resume(self, partition: int, low: int, high: int) -> tuple[int, int, bool]:
        assert self._places is not None
        offset, last_time, rereading = self._places[partition]
        origin = self._origin(partition)
        if BEGINNING < offset < low:
            self._warn(f"Gap: offsets {offset:,} to {low - 1:,} of {origin} were deleted unread.")
        elif offset > high:
            self._warn(
                f"Possible gap: {origin} was made anew or has lost its newest messages. Reading "
                "goes on with those that are newer than the last one read."
            )
            return low, last_time, True
        return max(offset, low), last_time, rereading

    def _take(self, partition: int, messages: list[Any]) -> Batch | None:
        reader, rows, following, at_end = self._readers.get(partition), [], -1, False
        for message in messages:
            if (error := message.error()) is None:
                rows.append(message)
                at_end = False
            elif error.code() == error._PARTITION_EOF:
                # Transaction markers take up offsets, so the end can lie past the last message.
                following, at_end = message.offset(), True
            elif error.code() == error._AUTO_OFFSET_RESET and reader:
                self._consumer.incremental_unassign([self._at(partition, BEGINNING)])
                del self._readers[partition]
                self._out_of_range.add(partition)
                at_end = False
                break
            else:
                self._link.failed(error)
        if not reader or self._places is None or not (rows or at_end):
            return None

        self._link.succeeded()
        self._leaderless.discard(partition)
        (self._behind.discard if at_end else self._behind.add)(partition)
        following = following if at_end else rows[-1].offset() + 1
        _, last_time, rereading = self._places[partition]
        if rereading:
            rows = list(itertools.dropwhile(lambda row: row.timestamp()[1] <= last_time, rows))
        last_time = rows[-1].timestamp()[1] if rows else last_time
        self._places[partition] = following, last_time, rereading and not (rows or at_end)
        return read_values(reader, rows) if rows else None
