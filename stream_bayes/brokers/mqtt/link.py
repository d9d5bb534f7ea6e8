"""One session's connections to an MQTT broker, and telling an outage from a mistake."""

import socket
import time
from typing import Any
from urllib.parse import unquote, urlsplit

from stream_bayes.brokers.mqtt.broker import MqttBroker
from stream_bayes.brokers.mqtt.filters import subscriptions
from stream_bayes.brokers.mqtt.journal import Connected, Message
from stream_bayes.brokers.mqtt.stamps import WINDOW
from stream_bayes.brokers.tls import certificate_fault
from stream_bayes.errors import ConfigError, require
from stream_bayes.support.backoff import Backoff, RareWarning

_SESSION_SECONDS, _BRIEF_SESSION_SECONDS = 7 * 86_400, 3600
_GATHER_SECONDS = 0.02
_LOGIN_REFUSED = (0x85, 0x86, 0x87, 0x8A, 0x8C)
_ADVICE = {
    **dict.fromkeys(_LOGIN_REFUSED, "Check `username`, `password` and the user's permissions"),
    0x84: "Try `protocol: 3.1.1`",
    0x8E: "Another client has the same `client_id`",
}


class MqttLink:
    """Making one does not connect."""

    def __init__(self, broker: MqttBroker, lasting: bool) -> None:
        self._paho: Any = require("paho.mqtt.client", "mqtt")
        self._broker, self._lasting, self._tls = broker, lasting, broker.tls()
        url = self._url = urlsplit(broker.url)
        self._address = url.hostname, url.port or (8883 if self._tls else 1883)
        self.name = "MQTT at {}:{}".format(*self._address)
        self.client_id = ""
        self.subscribed: list[str] = []  # in the broker's session
        self._wanted = subscriptions(broker.topic)
        self._is_v5 = broker.protocol != "3.1.1"
        self.backoff, self._warn = Backoff(self.name), RareWarning()
        self._client: Any = None
        self._events: list[Message | Connected] = []
        self._refusal: tuple[str, str | None] | None = None  # the reason, and what would help

    def connect(self) -> None:
        paho, broker, url = self._paho, self._broker, self._url
        self._refusal = None
        self._client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            self.client_id,
            clean_session=None if self._is_v5 else not self._lasting,
            protocol=paho.MQTTv5 if self._is_v5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message, client.on_disconnect = self._on_message, self._on_disconnect
        if username := broker.username or unquote(url.username or ""):
            client.username_pw_set(username, broker.password or unquote(url.password or ""))
        if self._tls:
            client.tls_set_context(self._tls)
        lifetime = _SESSION_SECONDS if self._lasting else _BRIEF_SESSION_SECONDS
        limits = self._properties("CONNECT", SessionExpiryInterval=lifetime, ReceiveMaximum=WINDOW)
        session = {"clean_start": False, "properties": limits} if self._is_v5 else {}
        client.connect(*self._address, **session)
        if opened := client.socket():
            # Or acknowledgements wait 40 ms for one another, and the broker waits for them.
            opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def receive(self, seconds: float) -> list[Message | Connected]:
        """What arrives within that time, and what follows it at once."""
        events: list[Message | Connected] = []
        self._events = events
        fault = self._client.loop(seconds)
        seen, until = 0, time.monotonic() + _GATHER_SECONDS
        while not fault and seen < (seen := len(events)) and time.monotonic() < until:
            fault = self._client.loop_read()  # each call reads one packet
        if fault and not events:
            raise ConnectionError(self._paho.error_string(fault))
        return events

    def acknowledge(self, packet_id: int) -> None:
        self._client.ack(packet_id, 1)

    def failed(self, error: OSError) -> float:
        """The seconds to wait, unless waiting cannot help. A login that has worked may again."""
        if fault := certificate_fault(error, "`ca_file`"):
            if not self.backoff.ever_connected:
                raise ConfigError(f"{self.name}: {fault}.")
            return self.backoff.failed(fault)
        if self._refusal is None:
            return self.backoff.failed(error.strerror or error)
        reason, advice = self._refusal
        if advice and not self.backoff.ever_connected:
            raise ConfigError(f"{self.name} refused: {reason}. {advice}.")
        return self.backoff.refused(f"{reason}. {advice or ''}".strip())

    def close(self) -> None:
        if self._client and self._client.is_connected():
            ending = self._properties("DISCONNECT", SessionExpiryInterval=0)
            self._client.disconnect(properties=None if self._lasting else ending)

    def _properties(self, packet: str, **values: int) -> Any:
        if not self._is_v5:
            return None
        properties = self._paho.Properties(getattr(self._paho.PacketTypes, packet))
        for name, value in values.items():
            setattr(properties, name, value)
        return properties

    def _on_connect(self, client: Any, _: Any, flags: Any, reason: Any, __: Any) -> None:
        if reason.is_failure:
            self._refusal = str(reason), _ADVICE.get(reason.value)
            return
        self._events.append(Connected(bool(flags.session_present)))
        if self.subscribed and not flags.session_present:
            self._warn(
                f"Possible gap: {self.name} did not keep the session, so any messages that "
                "were sent meanwhile are lost."
            )
        if dropped := [topic for topic in self.subscribed if topic not in self._wanted]:
            client.unsubscribe(dropped)
        # Retained messages are of no use here, and would take up room in the broker's queue.
        options = self._paho.SubscribeOptions(1, retainHandling=2) if self._is_v5 else 1
        client.subscribe([(topic, options) for topic in self._wanted])

    def _on_subscribe(self, client: Any, _: Any, __: int, reasons: list[Any], ___: Any) -> None:
        for topic, reason in zip(self._wanted, reasons, strict=False):
            if reason.is_failure:
                advice = "Check `topic` and the user's permissions"
                if topic not in self._broker.topic:
                    advice += ". Filters that overlap are subscribed to as this one"
                self._refusal = f"the subscription to {topic} ({reason})", advice
                client.disconnect()
                return
            if reason.value == 0:
                self._warn(
                    f"{self.name} grants only QoS 0 for {topic}. Messages are lost if they are "
                    "sent while the run is down or disconnected, or if it crashes."
                )
        self.subscribed = self._wanted
        self.backoff.succeeded()

    def _on_message(self, _: Any, __: Any, message: Any) -> None:
        packet_id = message.mid if message.qos else 0
        self._events.append(
            Message(message.topic, message.payload, packet_id, message.dup, message.retain)
        )

    def _on_disconnect(self, _: Any, __: Any, flags: Any, reason: Any, ___: Any) -> None:
        if flags.is_disconnect_packet_from_server and reason.value in _ADVICE:
            self._refusal = str(reason), _ADVICE[reason.value]
