"""The `kafka` sink: each posterior row becomes a JSON message, at least once."""

import itertools
import logging
import time
from collections.abc import Sequence
from typing import Any, Literal

from stream_bayes.brokers.kafka import KafkaCluster, KafkaLink
from stream_bayes.errors import OutputError
from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.delivery import Patience
from stream_bayes.sinks.formats import json_frame
from stream_bayes.sinks.selection import RowSink, RowSinkSettings
from stream_bayes.support.types import State
from stream_bayes.table.rows import Rows

log = logging.getLogger(__name__)
_QUIET_SECONDS = 5.0  # librdkafka says nothing while it waits for a leader or for replicas
_FIXED = {"delivery.report.only.error": True}
_DEFAULTS = {
    "enable.idempotence": True,  # a retry neither doubles nor reorders
    "message.timeout.ms": 0,  # never: a full queue slows the reading instead
    "queue.buffering.max.kbytes": 16 << 10,
    "partitioner": "murmur2_random",  # as Java clients place a key
}


class KafkaSinkSettings(RowSinkSettings, KafkaCluster):
    """Sends each row as JSON. Its `by` columns are the message's key, which keeps their order."""

    type: Literal["kafka"] = "kafka"

    def open(self, run: RunInfo) -> Sink:
        return KafkaSink(self, run)


class KafkaSink(RowSink):
    def __init__(self, settings: KafkaSinkSettings, run: RunInfo) -> None:
        super().__init__(settings, run)
        self._settings, self._link = settings, KafkaLink(settings, _FIXED)
        self._producer: Any = None
        self._refusal: str | None = None

    def start(self, state: State | None) -> None:
        self._selection.start(state)
        self._producer = self._link.client("Producer", _DEFAULTS | {"on_delivery": self._refused})

    def write(self, rows: Rows) -> None:
        self._send(self._selection.select(rows))

    def tick(self) -> None:
        self._serve(0)

    def commit(self) -> State:
        self._wait_until_queued(0)
        return self._selection.state()

    def finish(self, finals: Sequence[Rows]) -> None:
        for final in finals if self._only_final else ():
            self._send(final)
        self._wait_until_queued(0)

    def close(self) -> None:
        if self._producer is not None:
            self._producer.purge(blocking=False)
            self._producer.poll(0)
            self._producer = None

    def _send(self, rows: Rows) -> None:
        if not len(rows):
            return
        frame, by = self._selection.frame(rows, json_frame), rows.layout.by
        values = frame.write_ndjson().encode().splitlines()
        keys = frame[list(by)].write_ndjson().encode().splitlines() if by else None
        produce, topic = self._producer.produce, self._settings.topic
        for value, key in zip(values, keys or itertools.repeat(b"{}"), strict=False):
            try:
                try:
                    produce(topic, value, key)
                except BufferError:
                    self._wait_until_queued(len(self._producer) // 2)
                    produce(topic, value, key)
            except (BufferError, self._link.library.KafkaException) as error:
                self._serve(0)
                raise OutputError(f"{self._link.name} refused a row: {error}") from None
        self._serve(0)

    def _wait_until_queued(self, most: int) -> None:
        patience, queued = Patience(self._run, self._link.name), len(self._producer)
        warn_at = time.monotonic() + _QUIET_SECONDS
        while queued > most:
            self._serve(0.01)
            if (left := len(self._producer)) < queued:
                patience, queued = Patience(self._run, self._link.name), left
                warn_at = time.monotonic() + _QUIET_SECONDS
                self._link.succeeded()
            elif time.monotonic() > warn_at and not self._link.is_down:
                warn_at = time.monotonic() + 60
                log.warning(
                    f"{self._link.name} is not taking {left:,} rows. A partition of topic "
                    f"{self._settings.topic} may have no leader, or too few replicas. Still trying."
                )
            patience.check()
        self._serve(0)

    def _serve(self, seconds: float) -> None:
        self._producer.poll(seconds)
        self._link.check()
        if self._refusal:
            raise OutputError(f"{self._link.name} refused a row: {self._refusal}")

    def _refused(self, error: Any, message: Any) -> None:
        self._refusal = self._refusal or (error and error.str())
