"""Making Kafka clients, and telling an outage from a mistake."""

from typing import Any

from pydantic import Field

from stream_bayes.errors import ConfigError, require
from stream_bayes.support.backoff import Backoff
from stream_bayes.support.settings import Names, Settings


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
        self.is_down = False
        self._mistake: str | None = None

    def client(self, kind: str, defaults: dict[str, Any]) -> Any:
        common = {"client.id": "stream-bayes", "log_level": 2, "error_cb": self.failed}
        try:
            return getattr(self.library, kind)(common | defaults | self._given)
        except self.library.KafkaException as error:
            raise ConfigError(f"the Kafka `client` settings: {error.args[0].str()}") from None

    def failed(self, error: Any) -> None:
        codes, text = self.library.KafkaError, error.str()
        refused = error.code() in (
            codes._AUTHENTICATION,
            codes.SASL_AUTHENTICATION_FAILED,
            codes.TOPIC_AUTHORIZATION_FAILED,
            codes.CLUSTER_AUTHORIZATION_FAILED,
        )
        if error.fatal():
            self._mistake = f"{self.name}: {text}"
        elif not self.backoff.ever_connected and (refused or "certificate verify failed" in text):
            self._mistake = f"{self.name} refused the login: {text}. Check the `client` settings."
        else:
            self.is_down |= error.code() == codes._ALL_BROKERS_DOWN
            self.backoff.failed(text)

    def succeeded(self) -> None:
        self.is_down = False
        self.backoff.succeeded()

    def check(self) -> None:
        """Callbacks cannot raise, so they leave that to this."""
        if self._mistake:
            raise ConfigError(self._mistake)
