"""Making Kafka clients, and telling an outage from a mistake."""

from collections.abc import Iterable
from typing import Any

from pydantic import Field

from stream_bayes.errors import ConfigError, require
from stream_bayes.support.backoff import Backoff, RareWarning
from stream_bayes.support.settings import Names, Settings

BEGINNING = -2  # librdkafka's offset for a partition's first message, wherever that is


class KafkaCluster(Settings):
    brokers: Names = Field(
        ("localhost:9092",), min_length=1, description="One or more brokers, as `host:port`."
    )
    topic: str = Field(pattern=r"^[A-Za-z0-9._-]+$", description="The topic.")
    client: dict[str, str | bool] = Field(
        default_factory=dict,
        description="Settings passed on to librdkafka, such as `security.protocol`, "
        "`sasl.username` and `ssl.ca.location`.",
        repr=False,
    )

    def client_settings(self) -> dict[str, Any]:
        return {"bootstrap.servers": ",".join(self.brokers), **self.client}


class KafkaLink:
    """librdkafka reconnects by itself. This reports on that, and raises what it cannot mend."""

    def __init__(self, cluster: KafkaCluster, fixed: dict[str, Any]) -> None:
        self.library: Any = require("confluent_kafka", "kafka")
        if clashes := sorted(fixed.keys() & cluster.client.keys()):
            raise ConfigError(
                f"remove {clashes[0]} from the Kafka `client` settings: the delivery guarantee "
                "rests on it. For a source, `start` says where to begin."
            )
        self._given = cluster.client_settings() | fixed
        self.name = f"Kafka at {self._given['bootstrap.servers']}"
        self.backoff = Backoff(self.name)
        self.is_down = self.is_denied = False
        self._topic, self._has_group = cluster.topic, "group.id" in self._given
        self._was_permitted = False
        self._warn_group = RareWarning(per_minute=1)
        self._mistake: str | None = None

    def client(self, kind: str, defaults: dict[str, Any]) -> Any:
        common = {"client.id": "stream-bayes", "log_level": 2, "error_cb": self.failed}
        try:
            return getattr(self.library, kind)(common | defaults | self._given)
        except self.library.KafkaException as error:
            raise ConfigError(f"the Kafka `client` settings: {error.args[0].str()}") from None

    def leaders(self, client: Any, seconds: float) -> dict[int, int] | None:
        """Each partition's broker, which is -1 if it has none. None if the cluster does not say."""
        try:
            topic = client.list_topics(self._topic, seconds).topics[self._topic]
            error = topic.error
        except self.library.KafkaException as failure:
            error = failure.args[0]
        if error and error.code() != error.UNKNOWN_TOPIC_OR_PART:
            self.failed(error)
            return None
        self.is_down = False
        if not self.is_denied:  # a user may be allowed to see a topic and not to read it
            self.backoff.succeeded()
        return {number: partition.leader for number, partition in sorted(topic.partitions.items())}

    def ranges(
        self, consumer: Any, leaders: Iterable[tuple[int, int]], seconds: float
    ) -> dict[int, tuple[int, int]]:
        """The first offset and the one after the last, of each partition whose leader answers."""
        found, silent = {}, {-1}
        for partition, leader in leaders:
            if leader in silent:
                continue
            try:
                place = self.library.TopicPartition(self._topic, partition)
                if ends := consumer.get_watermark_offsets(place, seconds):
                    found[partition] = ends
            except self.library.KafkaException as failure:
                self.failed(error := failure.args[0])
                if error.code() in (error._TIMED_OUT, error._TRANSPORT, error._ALL_BROKERS_DOWN):
                    silent.add(leader)
        return found

    def failed(self, error: Any) -> None:
        code, text = error.code(), error.str()
        is_login = code in (error._AUTHENTICATION, error.SASL_AUTHENTICATION_FAILED)
        if code in (error.TOPIC_AUTHORIZATION_FAILED, error.CLUSTER_AUTHORIZATION_FAILED):
            self._denied(f"{text}. Check the user's permissions (ACLs) for the topic {self._topic}")
        elif code == error.GROUP_AUTHORIZATION_FAILED:
            if self._has_group:  # librdkafka asks about a group even where none is used
                self._warn_group(
                    f"{self.name} denies access to the `group`: {text}. Reading goes on."
                )
        elif not self.backoff.ever_connected and (is_login or "certificate verify failed" in text):
            self._mistake = f"{self.name} refused the login: {text}. Check the `client` settings."
        elif is_login:
            self.backoff.refused(text)
        elif not error.fatal():
            self.is_down |= code == error._ALL_BROKERS_DOWN
            self.backoff.failed(text)
        if error.fatal():
            self._mistake = self._mistake or f"{self.name}: {text}"

    def _denied(self, reason: str) -> None:
        self.is_denied = True
        if self._was_permitted:
            self.backoff.refused(reason)
        else:
            self._mistake = f"{self.name} denied access: {reason}."

    def succeeded(self) -> None:
        """Messages were read or written."""
        self.is_down, self.is_denied, self._was_permitted = False, False, True
        self.backoff.succeeded()

    def check(self) -> None:
        """Callbacks cannot raise, so they leave that to this."""
        if self._mistake:
            raise ConfigError(self._mistake)
