"""The `kafka` source: every partition of a topic, resumed from the checkpoint's own offsets."""

import contextlib
import itertools
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np
from pydantic import Field

from stream_bayes.brokers.kafka import KafkaCluster, KafkaLink
from stream_bayes.errors import StateError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.decode import RecordReader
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


class KafkaSourceSettings(LiveSettings, KafkaCluster):
    """A Kafka topic, with a JSON object in each message."""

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
    """Each partition's place is its next offset, the time of its last message, and whether it is
    being read again from its start, past what is no newer than that."""

    def __init__(self, settings: KafkaSourceSettings, needs: Needs, checkpointed: bool) -> None:
        super().__init__(needs)
        group = {"group.id": settings.group} if settings.group else {}
        self._settings, self._link = settings, KafkaLink(settings, _FIXED | group)
        self._topic, self._checkpointed = settings.topic, checkpointed
        self._consumer: Any = None
        self._in_use = threading.Lock()
        self._places: dict[int, tuple[int, int, bool]] | None = None
        self._readers: dict[int, RecordReader] = {}  # of the partitions that are assigned
        self._behind: set[int] = set()
        self._warn, self._warn_absent = RareWarning(), RareWarning(per_minute=1)

    def poll(self, position: State, stop: threading.Event) -> Iterator[Batch]:
        if position:
            if position["topic"] != digest(self._topic):
                raise StateError("the checkpoint was made with another Kafka topic")
            self._places = {int(n): tuple(place) for n, place in position["places"].items()}
        self._consumer = self._link.client("Consumer", _DEFAULTS)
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
            first = consumer.poll(WAIT_SECONDS)
            for message in () if first is None else (first, *consumer.consume(BATCH_MESSAGES, 0)):
                by_partition[message.partition()].append(message)
            link.check()
            for partition, messages in by_partition.items():
                batch = self._take(partition, messages)
                if partition in self._behind and partition not in self._readers:
                    discover_at = 0.0
                if batch:
                    yield self.at(self._position(), batch, caught_up=not self._behind)
            yield self.at(self._position(), caught_up=not self._behind or link.is_down)

    def committed(self, position: State) -> None:
        if self._settings.group and self._consumer and position.get("places"):
            offsets = [self._at(int(n), place[0]) for n, place in position["places"].items()]
            with contextlib.suppress(self._link.library.KafkaException):
                self._consumer.commit(offsets=offsets, asynchronous=True)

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

    def _at(self, partition: int, offset: int = -1) -> Any:
        return self._link.library.TopicPartition(self._topic, partition, offset)

    def _discover(self) -> bool:
        """Assign the partitions that are not being read. Returns whether all now are."""
        link, consumer = self._link, self._consumer
        try:
            topic = consumer.list_topics(self._topic, _REQUEST_SECONDS).topics[self._topic]
            if topic.error and topic.error.code() != link.library.KafkaError.UNKNOWN_TOPIC_OR_PART:
                raise link.library.KafkaException(topic.error)
            ranges = {
                partition: consumer.get_watermark_offsets(self._at(partition), _REQUEST_SECONDS)
                for partition in topic.partitions.keys() - self._readers.keys()
            }
        except link.library.KafkaException as error:
            if not self._readers:
                consumer.poll(0)  # runs the callbacks, which know more of the cause
            link.failed(error.args[0])
            return False
        if None in ranges.values():
            return False
        link.succeeded()
        if topic.error:
            self._warn_absent(f"There is no topic {self._topic} yet. Waiting for it.")
        if self._places is None:
            side = self._settings.start == "end"
            self._places = {partition: (ends[side], 0, False) for partition, ends in ranges.items()}
        for partition, (low, high) in ranges.items():
            origin = f"topic {self._topic}, partition {partition}"
            self._places[partition] = place = self._resume(partition, origin, low, high)
            consumer.incremental_assign([self._at(partition, place[0])])
            self._readers[partition] = RecordReader(self.needs, origin)
            self._behind.add(partition)
        return not topic.error

    def _resume(self, partition: int, origin: str, low: int, high: int) -> tuple[int, int, bool]:
        assert self._places is not None
        offset, last_time, rereading = self._places.get(partition, (0, 0, False))
        if offset < low:
            self._warn(f"Gap: offsets {offset:,} to {low - 1:,} of {origin} were deleted unread.")
        elif offset > high:
            self._warn(
                f"Possible gap: {origin} was made anew or has lost its newest messages. Reading "
                "goes on with those that are newer than the last one read."
            )
            return low, last_time, True
        return max(offset, low), last_time, rereading

    def _take(self, partition: int, messages: list[Any]) -> Batch | None:
        codes, reader = self._link.library.KafkaError, self._readers.get(partition)
        rows = []
        for message in messages:
            if (error := message.error()) is None:
                rows.append(message)
            elif error.code() == codes._AUTO_OFFSET_RESET and partition in self._readers:
                self._consumer.incremental_unassign([self._at(partition)])
                del self._readers[partition]
                self._behind.add(partition)
                break
            elif error.code() != codes._PARTITION_EOF:
                self._link.failed(error)
        else:
            at_end = messages[-1].error() is not None
            (self._behind.discard if at_end else self._behind.add)(partition)
        if not rows or not reader or self._places is None:
            return None

        self._link.succeeded()
        following, (_, last_time, rereading) = rows[-1].offset() + 1, self._places[partition]
        if rereading:
            rows = list(itertools.dropwhile(lambda row: row.timestamp()[1] <= last_time, rows))
        last_time = rows[-1].timestamp()[1] if rows else last_time
        self._places[partition] = following, last_time, not rows
        # A tombstone has no value, and is passed over as a blank line is.
        payloads = [row.value() or b"" for row in rows]
        lines: int | Ids = following - len(rows)
        if rows and rows[0].offset() != lines:  # compaction and transactions leave holes
            lines = np.array([row.offset() for row in rows])
        return read_messages(reader, payloads, lines)
