"""The `mqtt` source: a persistent session, whose messages the broker keeps until they are safe."""

import json
import threading
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from stream_bayes.brokers.mqtt.broker import MqttBroker
from stream_bayes.brokers.mqtt.filters import matches, subscriptions
from stream_bayes.brokers.mqtt.journal import Connected, Journal, Message
from stream_bayes.brokers.mqtt.link import MqttLink
from stream_bayes.brokers.mqtt.receiver import Receiver
from stream_bayes.brokers.mqtt.stamps import Stamps
from stream_bayes.errors import StateError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.logs.formats import line_reader
from stream_bayes.sources.base import Source
from stream_bayes.sources.live import BATCH_BYTES, LiveSettings, LiveSource, read_messages
from stream_bayes.support.backoff import RareWarning
from stream_bayes.support.text import masked, unmasked
from stream_bayes.support.types import State


class MqttSettings(LiveSettings, MqttBroker):
    """MQTT topics. A message is a JSON object, or a bare `value`; `topic` is a column too."""

    type: Literal["mqtt"] = "mqtt"

    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        return MqttSource(self, needs, checkpointed)


class MqttSource(LiveSource):
    def __init__(self, settings: MqttSettings, needs: Needs, checkpointed: bool) -> None:
        super().__init__(needs)
        self._settings, self._link = settings, MqttLink(settings, lasting=checkpointed)
        self._receiver = Receiver(self._link)
        self._records = line_reader(settings, needs, f"topic {', '.join(settings.topic)}")
        self._widened = set(subscriptions(settings.topic)) - set(settings.topic)
        self._stamps, self._warn = Stamps(), RareWarning()
        self._count = self._rows = 0

    def keep_in(self, folder: Path) -> None:
        self._receiver.journal = Journal(folder)

    def poll(self, position: State, stop: threading.Event) -> Iterator[Batch]:
        link, receiver = self._link, self._receiver
        link.client_id = (
            self._settings.client_id or position.get("client") or f"sb{uuid.uuid4().hex[:20]}"
        )
        link.subscribed, receiver.covered = self._subscribed(position), position.get("count")
        self._stamps = Stamps(position.get("stamps", b""))
        self._count, self._rows = position.get("count", 0), position.get("rows", 0)
        first = self._position()
        receiver.start()
        yield self.at(first, caught_up=receiver.is_empty)
        while not stop.is_set():
            yield self._next()
        receiver.halt()
        while not receiver.is_empty:  # the broker has been told that these were taken
            yield self._next()

    def committed(self, position: State) -> None:
        self._receiver.covered = position["count"]

    @property
    def disconnected(self) -> bool:
        return self._link.backoff.is_failing

    def close(self) -> None:
        self._receiver.close()

    def _subscribed(self, position: State) -> list[str]:
        filters = unmasked(position.get("subscribed", []), subscriptions(self._settings.topic))
        if any("\0" in each for each in filters):  # the session has it, and cannot drop it unnamed
            raise StateError(
                "The checkpoint was made with another value of a variable in `topic`. Undo the "
                "change, or start from an empty checkpoint folder."
            )
        return filters

    def _position(self) -> State:
        return {
            "client": None if self._settings.client_id else self._link.client_id,
            "subscribed": list(map(masked, self._link.subscribed)),
            "count": self._count,
            "rows": self._rows,
            "stamps": self._stamps.stored(),
        }

    def _next(self) -> Batch:
        payloads, batch = [], None
        for arrival in self._receiver.take(BATCH_BYTES):
            self._count = arrival.last
            for event in arrival.events:
                if isinstance(event, Connected):
                    self._report_drops()
                    self._stamps = Stamps(self._stamps.stored() if event.session_kept else b"")
                elif self._stamps.is_new(event) and self._is_wanted(event):
                    payloads.append(self._as_record(event))
        self._report_drops()
        if payloads:
            batch = read_messages(self._records, payloads, self._rows + 1)
            self._rows += len(payloads)
        return self.at(self._position(), batch, caught_up=self._receiver.is_empty)

    def _report_drops(self) -> None:
        if dropped := self._stamps.skipped:
            self._stamps.skipped = 0
            self._warn(
                f"Possible gap: {self._link.name} skipped {dropped:,} packet ids, as it does when "
                "it drops messages. Its queue may be too short (max_queued_messages in Mosquitto)."
            )

    def _is_wanted(self, message: Message) -> bool:
        if message.is_retained:  # an old one, sent at each subscription
            return False
        if self._widened and matches(message.topic, self._widened):
            return matches(message.topic, self._settings.topic)
        return True

    def _as_record(self, message: Message) -> bytes:
        payload = message.payload.strip()
        if self._settings.is_log:
            return payload
        if payload and not payload.startswith(b"{") and "value" in self.needs.columns:
            bare = payload if payload.startswith(b'"') else _quoted(payload.decode("latin-1"))
            payload = b'{"value": %b}' % bare
        if "topic" in self.needs.columns and payload.startswith(b"{") and payload != b"{}":
            # Of two fields with one name the last counts, so a message's own `topic` wins.
            payload = b'{"topic": %b, %b' % (json.dumps(message.topic).encode(), payload[1:])
        return payload


def _quoted(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False).encode("latin-1")
