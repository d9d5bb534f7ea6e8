"""Kafka by ranges of offsets, through confluent-kafka: PySpark ships with no connector for it."""

import contextlib
import logging
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from stream_bayes.brokers.kafka import BEGINNING, KafkaLink
from stream_bayes.errors import InputError, StateError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.logs.formats import line_reader
from stream_bayes.sources.base import SourceSettings
from stream_bayes.sources.kafka import KafkaSourceSettings, next_messages, no_leader, read_values
from stream_bayes.spark.arrivals import Arrivals
from stream_bayes.spark.splits import Split
from stream_bayes.spark.tasks import warnings_into
from stream_bayes.support.text import digest
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
_FIXED = {
    "enable.auto.commit": False,
    "auto.offset.reset": "earliest",
    "enable.partition.eof": True,
}
_MESSAGE_BYTES = 200  # a guess, by which batches and tasks are sized
_REQUEST_SECONDS = 5.0


class _Topic:
    def __init__(self, settings: SourceSettings) -> None:
        assert isinstance(settings, KafkaSourceSettings)
        self.name, self.link = settings.topic, KafkaLink(settings, _FIXED)
        defaults = {"group.id": "stream-bayes", "fetch.wait.max.ms": 50}
        self.consumer = self.link.client("Consumer", defaults)
        self.leaderless: set[int] = set()  # those that `ranges` last had to leave out

    def at(self, partition: int, offset: int) -> Any:
        return self.link.library.TopicPartition(self.name, partition, offset)

    def ranges(self) -> dict[str, tuple[int, int]] | None:
        """Each partition's first offset and the one after its last, or None during an outage."""
        link, consumer = self.link, self.consumer
        if (leaders := link.leaders(consumer, _REQUEST_SECONDS)) is None:
            consumer.poll(0)  # runs the callbacks, which know more of the cause
            link.check()
            return None
        found = link.ranges(consumer, leaders.items(), _REQUEST_SECONDS)
        link.check()
        if found:
            link.succeeded()
        self.leaderless = leaders.keys() - found.keys()
        return {str(partition): ends for partition, ends in found.items()}

    def close(self) -> None:
        self.consumer.close()


class NewMessages(Arrivals):
    """An offset has the topic's digest, and the next offset of each partition."""

    def __init__(self, name: str, settings: KafkaSourceSettings) -> None:
        self._name, self._settings = name, settings
        self._trouble: str | None = None

    @cached_property
    def _topic(self) -> _Topic:
        """Made in the process that plans: a client cannot be sent there."""
        return _Topic(self._settings)

    def first(self) -> State:
        with contextlib.closing(_Topic(self._settings)) as topic:
            ranges = topic.ranges()
        at_end = self._settings.start == "end"
        if at_end and (ranges is None or topic.leaderless):
            raise InputError(f"cannot reach {topic.link.name}, to find where each partition ends")
        places = {partition: ends[at_end] for partition, ends in (ranges or {}).items()}
        places |= {str(partition): BEGINNING for partition in topic.leaderless}
        return {"topic": digest(topic.name), "places": places}

    def after(self, start: State, size: int) -> State:
        if start["topic"] != digest(self._settings.topic):
            raise StateError("the checkpoint was made with another Kafka topic")
        with warnings_into([]):  # they name the brokers, and this process cannot redact secrets
            ranges = self._topic.ranges()
        self._report(reached=ranges is not None)
        places = dict(start["places"])
        for partition, (low, high) in (ranges or {}).items():
            if (place := places.get(partition, 0)) > high:
                raise InputError(
                    f"partition {partition} of source {self._name!r} ends before offset {place:,}, "
                    "which was reached earlier. It was made anew or has lost messages."
                )
            if high > place:
                share = size // _MESSAGE_BYTES // len(ranges or ()) + 1
                places[partition] = min(high, max(place, low) + share)
        return start | {"places": places}

    def _report(self, *, reached: bool) -> None:
        source, trouble = f"source {self._name!r}", None
        if self._topic.link.is_denied:
            trouble = f"Kafka denies {source} access to its topic. Check the user's permissions."
        elif not reached:
            trouble = f"Cannot reach Kafka for {source}. Waiting for it."
        elif self._topic.leaderless:
            trouble = no_leader(self._topic.leaderless, source)
        if trouble and trouble != self._trouble:
            log.warning(trouble)
        self._trouble = trouble

    def between(self, start: State, end: State) -> list[Split]:
        return [
            Messages(source=self._name, name=n, size=(b - a) * _MESSAGE_BYTES, span=(a, b))
            for n, b in end["places"].items()
            if b > (a := start["places"].get(n, 0))
        ]

    def position(self, first: State, marks: State) -> State:
        offsets = first["places"] | {name: mark["offset"] for name, mark in marks.items()}
        return first | {"places": {name: [offset, 0, False] for name, offset in offsets.items()}}


@dataclass(frozen=True, kw_only=True)
class Messages(Split):
    span: tuple[int, int]

    def batches(self, settings: SourceSettings, needs: Needs, mark: State) -> Iterator[Batch]:
        with contextlib.closing(_Topic(settings)) as topic:
            origin = f"topic {topic.name}, partition {self.name}"
            assert isinstance(settings, KafkaSourceSettings)
            reader, mark["offset"] = line_reader(settings, needs, origin), self.span[1]
            for messages in self._fetch(topic, origin):
                yield read_values(reader, messages)

    def _fetch(self, topic: _Topic, origin: str) -> Iterator[list[Any]]:
        """Offsets need not be consecutive, so only a later one shows that the span is over."""
        (start, end), consumer = self.span, topic.consumer
        consumer.assign([topic.at(int(self.name), start)])
        reached, earliest = start, end
        while reached < end:
            rows = []
            for message in next_messages(consumer):
                if (error := message.error()) is None:
                    reached = message.offset() + 1
                    rows += [message] if start < reached <= end else []
                elif error.code() == error._PARTITION_EOF:
                    reached = message.offset()
                else:
                    topic.link.failed(error)
            topic.link.check()
            if rows:
                earliest = min(earliest, rows[0].offset())
                yield rows
        if BEGINNING < start < earliest and (ends := (topic.ranges() or {}).get(self.name)):
            kept = min(ends[0], earliest)
            if kept > start:
                log.warning(
                    f"Gap: offsets {start:,} to {kept - 1:,} of {origin} were deleted unread."
                )
