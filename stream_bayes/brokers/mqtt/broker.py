"""Which broker to reach, and what to ask of it."""

import ssl
from typing import Literal
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from stream_bayes.brokers.mqtt.filters import FILTER, subscriptions
from stream_bayes.errors import ConfigError
from stream_bayes.support.settings import ConfigPath, Names, Settings


class MqttBroker(Settings):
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
            (parts.hostname or "").encode("idna")
        except ValueError:  # its text could show a part of the password
            usable = False
        if not usable or parts.path.strip("/") or parts.query or parts.fragment:
            raise ValueError("must look like mqtt://host:1883. A password can go in `password`")
        return url

    @field_validator("topic")
    @classmethod
    def _are_filters(cls, topics: tuple[str, ...]) -> tuple[str, ...]:
        if not all(topic and FILTER.fullmatch(topic) for topic in topics):
            raise ValueError("may have + only as a whole level, and # only as the last level")
        subscriptions(topics)
        return topics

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
