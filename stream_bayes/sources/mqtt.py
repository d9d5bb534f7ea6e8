"""The `mqtt` source. A broker keeps no log to go back in, so this holds a persistent session and
acknowledges a message only once a checkpoint covers it."""

import json
import re
import ssl
import struct
import threading
import time
import uuid
import zlib
from collections import deque
from collections.abc import Iterator
from typing import Any, Literal
from urllib.parse import unquote, urlsplit

from pydantic import Field, field_validator

from stream_bayes.errors import ConfigError, require
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.decode import RecordReader
from stream_bayes.sources.base import Source
from stream_bayes.sources.live import (
    BATCH_BYTES,
    BATCH_MESSAGES,
    LiveSettings,
    LiveSource,
    read_messages,
)
from stream_bayes.support.backoff import Backoff, RareWarning
from stream_bayes.support.settings import ConfigPath, Names
from stream_bayes.support.types import State

# The messages that may await a checkpoint. Twice this fits in the 65,535 packet ids, so the id of
# a message that is sent again cannot be mistaken for that of a new one.
_WINDOW = 30_000
_SMALLEST_WINDOW = 10  # a broker may allow far fewer than are asked for, and does not say
_STAMP = struct.Struct("<HI")  # a message's packet id and checksum
_SESSION_SECONDS, _BRIEF_SESSION_SECONDS = 7 * 86_400, 3600
_WAIT_SECONDS, _GATHER_SECONDS = 0.1, 0.02
_FILTER = re.compile(r"(([^/+#\0]*|\+)/)*([^/+#\0]*|[+#])")
_LOGIN_REFUSED = (0x85, 0x86, 0x87, 0x8A, 0x8C)
_UNKNOWN_PROTOCOL = 0x84


class MqttSettings(LiveSettings):
    """MQTT topics. A message is a JSON object, or a bare `value`; `topic` is a column too."""

    type: Literal["mqtt"] = "mqtt"
    url: str = Field(
        "mqtt://localhost:1883",
        description="The broker, as `mqtt://host:port`, or `mqtts://` for TLS.",
        repr=False,
    )
    topic: Names = Field(min_length=1, description="One or more topics, with `+` and `#`.")
    username: str | None = Field(None, description="The user to log in as.")
    password: str | None = Field(None, description="That user's password.", repr=False)
    client_id: str | None = Field(
        None, description="The session's name. By default one is made up, and checkpointed."
    )
    protocol: Literal["5", "3.1.1", 5] = Field("5", description="The version of MQTT.")
    ca_file: ConfigPath | None = Field(
        None, description="The certificates to trust for TLS, in place of the system's."
    )
    cert_file: ConfigPath | None = Field(None, description="The client's certificate, for TLS.")
    key_file: ConfigPath | None = Field(None, description="That certificate's private key.")

    @field_validator("url")
    @classmethod
    def _is_mqtt_url(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("mqtt", "mqtts") and parts.hostname and parts.port != 0
        except ValueError:  # its text could show a part of the password
            usable = False
        if not usable or parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError("must look like mqtt://host:1883. A password can go in `password`")
        return url

    @field_validator("topic")
    @classmethod
    def _are_filters(cls, topics: tuple[str, ...]) -> tuple[str, ...]:
        if not all(topic and _FILTER.fullmatch(topic) for topic in topics):
            raise ValueError("may have + only as a whole level, and # only as the last level")
        return topics

    def open(self, needs: Needs, *, checkpointed: bool) -> Source:
        return MqttSource(self, needs, checkpointed)

    def tls(self) -> ssl.SSLContext | None:
        if urlsplit(self.url).scheme == "mqtt":
            if self.ca_file or self.cert_file:
                raise ConfigError("certificates are given for MQTT, so its url needs mqtts://")
            return None
        try:
            context = ssl.create_default_context(cafile=self.ca_file)
            if self.cert_file:
                context.load_cert_chain(self.cert_file, self.key_file)
        except OSError as error:
            raise ConfigError(f"cannot load the certificates for MQTT: {error}") from None
        return context


class MqttSource(LiveSource):
    def __init__(self, settings: MqttSettings, needs: Needs, checkpointed: bool) -> None:
        super().__init__(needs)
        self._paho: Any = require("paho.mqtt.client", "mqtt")
        self._settings, self._checkpointed, self._tls = settings, checkpointed, settings.tls()
        url = self._url = urlsplit(settings.url)
        self._address = url.hostname, url.port or (8883 if self._tls else 1883)
        self._name = "MQTT at {}:{}".format(*self._address)
        self._is_v5 = settings.protocol != "3.1.1"
        self._records = RecordReader(needs, f"topic {', '.join(settings.topic)}")
        self._backoff, self._warn = Backoff(self._name), RareWarning()
        self._client: Any = None
        self._client_id = ""
        self._subscribed: list[str] = []  # in the broker's session
        self._arrived: list[Any] = []
        self._arrived_bytes = 0
        self._count = self._safe_count = self._rows = 0
        self._unacknowledged: deque[tuple[int, int]] = deque()  # count and packet id
        self._stamps = b""  # of the latest messages
        self._resent: set[bytes] = set()  # those that this connection may bring again
        self._refusal: Any = None
        self._most_unacknowledged = _SMALLEST_WINDOW

    def poll(self, position: State, stop: threading.Event) -> Iterator[Batch]:
        self._client_id = (
            self._settings.client_id or position.get("client") or f"sb{uuid.uuid4().hex[:20]}"
        )
        self._subscribed = position.get("subscribed", [])
        self._stamps, self._rows = position.get("stamps", b""), position.get("rows", 0)
        self._count = self._safe_count = position.get("count", 0)
        yield self.at(self._position())
        while not stop.is_set():
            try:
                self._connect()
                yield from self._receive(stop)
            except ssl.SSLCertVerificationError as error:
                self._wait(error.verify_message, stop, "Give its authority as `ca_file`.")
            except OSError as error:
                yield self.at(self._position())
                self._wait(self._refusal or error.strerror or error, stop, self._advice())

    def committed(self, position: State) -> None:
        self._safe_count = position["count"]

    def close(self) -> None:
        if self._client and self._client.is_connected():
            self._acknowledge()
            ending = self._properties("DISCONNECT", SessionExpiryInterval=0)
            self._client.disconnect(properties=None if self._checkpointed else ending)

    def _position(self) -> State:
        return {
            "client": None if self._settings.client_id else self._client_id,
            "subscribed": self._subscribed,
            "count": self._count,
            "rows": self._rows,
            "stamps": self._stamps if self._checkpointed else b"",
        }

    def _advice(self) -> str | None:
        if self._refusal is None:
            return None
        if self._refusal.value == _UNKNOWN_PROTOCOL:
            return "Try `protocol: 3.1.1`."
        is_login = self._refusal.value in _LOGIN_REFUSED
        return "Check `username`, `password` and the user's permissions." if is_login else None

    def _wait(self, reason: object, stop: threading.Event, advice: str | None) -> None:
        if advice and not self._backoff.ever_connected:
            raise ConfigError(f"{self._name} refused: {reason}. {advice}")
        stop.wait(self._backoff.failed(reason))

    def _properties(self, packet: str, **values: int) -> Any:
        if not self._is_v5:
            return None
        properties = self._paho.Properties(getattr(self._paho.PacketTypes, packet))
        for name, value in values.items():
            setattr(properties, name, value)
        return properties

    def _connect(self) -> None:
        paho, settings, url = self._paho, self._settings, self._url
        self._refusal, self._most_unacknowledged = None, _SMALLEST_WINDOW
        self._unacknowledged.clear()  # the broker sends these again
        stamps = self._stamps
        self._resent = {stamps[at : at + _STAMP.size] for at in range(0, len(stamps), _STAMP.size)}
        self._client = client = paho.Client(
            paho.CallbackAPIVersion.VERSION2,
            self._client_id,
            clean_session=None if self._is_v5 else not self._checkpointed,
            protocol=paho.MQTTv5 if self._is_v5 else paho.MQTTv311,
            reconnect_on_failure=False,
            manual_ack=True,
        )
        client.on_connect, client.on_subscribe = self._on_connect, self._on_subscribe
        client.on_message = self._on_message
        if username := settings.username or unquote(url.username or ""):
            client.username_pw_set(username, settings.password or unquote(url.password or ""))
        if self._tls:
            client.tls_set_context(self._tls)
        lifetime = _SESSION_SECONDS if self._checkpointed else _BRIEF_SESSION_SECONDS
        limits = self._properties("CONNECT", SessionExpiryInterval=lifetime, ReceiveMaximum=_WINDOW)
        session = {"clean_start": False, "properties": limits} if self._is_v5 else {}
        client.connect(*self._address, **session)

    def _on_connect(self, client: Any, _: Any, flags: Any, reason: Any, __: Any) -> None:
        if reason.is_failure:
            self._refusal = reason
            return
        if not flags.session_present:
            self._resent, self._stamps = set(), b""
            if self._subscribed:
                self._warn(
                    f"Possible gap: {self._name} did not keep the session, so any messages that "
                    "were sent meanwhile are lost."
                )
        topics = self._settings.topic
        if dropped := [topic for topic in self._subscribed if topic not in topics]:
            client.unsubscribe(dropped)
        client.subscribe([(topic, 1) for topic in topics])

    def _on_subscribe(self, client: Any, _: Any, __: int, reasons: list[Any], ___: Any) -> None:
        if refusals := [reason for reason in reasons if reason.is_failure]:
            self._refusal = refusals[0]
            client.disconnect()
        else:
            self._subscribed = list(self._settings.topic)
            self._backoff.succeeded()

    def _on_message(self, client: Any, _: Any, message: Any) -> None:
        self._arrived.append(message)
        self._arrived_bytes += len(message.payload)

    def _receive(self, stop: threading.Event) -> Iterator[Batch]:
        client = self._client
        while not stop.is_set():
            self._acknowledge()
            self._arrived, self._arrived_bytes = [], 0
            fault = client.loop(0.002 if self.awaits_checkpoint else _WAIT_SECONDS)
            seen, until = 0, time.monotonic() + _GATHER_SECONDS
            while not fault and seen < (seen := len(self._arrived)):  # each call reads one packet
                if seen >= BATCH_MESSAGES or self._arrived_bytes > BATCH_BYTES:
                    break
                if time.monotonic() > until:
                    break
                fault = client.loop_read()
            batch, waiting = self._take(), len(self._unacknowledged)
            self.awaits_checkpoint = waiting >= self._most_unacknowledged
            self._most_unacknowledged = max(waiting, self._most_unacknowledged)
            yield self.at(self._position(), batch, caught_up=time.monotonic() <= until)
            if not self._checkpointed:
                self._safe_count = self._count
            if fault:
                raise ConnectionError(self._paho.error_string(fault))

    def _take(self) -> Batch | None:
        payloads, stamps = [], []
        for message in self._arrived:
            self._count += 1
            if message.qos:
                self._unacknowledged.append((self._count, message.mid))
                stamp = _STAMP.pack(message.mid, zlib.crc32(message.payload))
                if message.dup and stamp in self._resent:
                    continue
                stamps.append(stamp)
            if not message.retain:  # a retained message is an old one, sent at each subscription
                payloads.append(self._as_record(message))
        if stamps:
            self._stamps = b"".join([self._stamps, *stamps])[-_WINDOW * _STAMP.size :]
        if not payloads:
            return None
        self._rows += len(payloads)
        return read_messages(self._records, payloads, self._rows - len(payloads) + 1)

    def _as_record(self, message: Any) -> bytes:
        payload: bytes = message.payload.strip()
        if payload and not payload.startswith(b"{") and "value" in self.needs.columns:
            bare = payload if payload.startswith(b'"') else _quoted(payload.decode("latin-1"))
            payload = b'{"value": %b}' % bare
        if "topic" in self.needs.columns and payload.startswith(b"{") and payload != b"{}":
            # Of two fields with one name the last counts, so a message's own `topic` wins.
            payload = b'{"topic": %b, %b' % (json.dumps(message.topic).encode(), payload[1:])
        return payload

    def _acknowledge(self) -> None:
        waiting, safe = self._unacknowledged, self._safe_count
        while waiting and waiting[0][0] <= safe:
            self._client.ack(waiting.popleft()[1], 1)


def _quoted(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False).encode("latin-1")
