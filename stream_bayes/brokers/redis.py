"""Connecting to Redis, and telling an outage from a mistake."""

from typing import Any
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from stream_bayes.errors import ConfigError, require
from stream_bayes.support.backoff import Backoff
from stream_bayes.support.settings import Settings

_TIMEOUT_SECONDS = 5.0


class RedisServer(Settings):
    url: str = Field(
        "redis://localhost:6379",
        description="The server, as `redis://[user:password@]host:port/db`, `rediss://` for TLS, "
        "or `unix://`. Options of redis-py, such as `?ssl_ca_certs=`, may follow.",
        repr=False,
    )
    password: str | None = Field(
        None, description="The password, which here needs no escaping.", repr=False
    )
    stream: str = Field(min_length=1, description="The stream's key.")

    @field_validator("url")
    @classmethod
    def _is_redis_url(cls, url: str) -> str:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
        except ValueError:  # its text could show a part of the password
            usable = False
        if not usable or "@" in parts.path + parts.fragment:
            raise ValueError("must look like redis://host:6379. A password can go in `password`")
        return url


class RedisLink:
    """Making one does not connect."""

    def __init__(self, server: RedisServer) -> None:
        redis = require("redis", "redis")
        parts = urlsplit(server.url)
        self.name = f"Redis at {parts.netloc.rpartition('@')[2] or parts.path}"
        self.backoff = Backoff(self.name)
        self.errors: type[Exception] = redis.RedisError
        self._exceptions, self._stream = redis.exceptions, server.stream
        try:
            self.client: Any = redis.Redis.from_url(
                server.url,
                password=server.password,
                protocol=2,
                socket_timeout=_TIMEOUT_SECONDS,
                socket_connect_timeout=_TIMEOUT_SECONDS,
                retry=redis.retry.Retry(redis.backoff.NoBackoff(), 0),
            )
            self.client.connection_pool.connection_class(
                **self.client.connection_pool.connection_kwargs
            )
        except (TypeError, ValueError, redis.RedisError) as error:
            raise ConfigError(f"the options in the url of {self.name} are wrong: {error}") from None

    def failed(self, error: Exception) -> float:
        """The seconds to wait, unless waiting cannot help. A login that has worked may again."""
        kinds = self._exceptions
        if "WRONGTYPE" in str(error):
            raise ConfigError(f"{self.name}: the key {self._stream!r} is not a stream")
        if not self.backoff.ever_connected:
            if isinstance(error, kinds.AuthenticationError | kinds.NoPermissionError):
                raise ConfigError(
                    f"{self.name} refused the login: {str(error).rstrip('.')}. "
                    "Check the user, the password and the user's permissions."
                )
            if type(error) is kinds.ResponseError or "CERTIFICATE_VERIFY_FAILED" in str(error):
                raise ConfigError(f"{self.name}: {error}")
        return self.backoff.failed(error)
