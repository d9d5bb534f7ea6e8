"""Connecting to Redis, and telling an outage from a mistake."""

import re
import ssl
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pydantic import Field, field_validator

from stream_bayes.brokers.tls import certificate_fault
from stream_bayes.errors import ConfigError, require, suggestion
from stream_bayes.support.backoff import Backoff
from stream_bayes.support.settings import Settings

_TIMEOUT_SECONDS = 5.0
# The options of redis-py that can be given as text. It hands any other on unchecked.
_POSITIVE = ("socket_timeout", "socket_connect_timeout", "socket_read_size")
_OPTIONS = (
    *("db", "username", "password", "client_name", "lib_name", "lib_version", "max_connections"),
    *("socket_keepalive", "health_check_interval", "retry_on_timeout", *_POSITIVE),
)
_TLS_PATHS = ("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile")
_TLS_OPTIONS = (
    *("ssl_ca_data", "ssl_cert_reqs", "ssl_check_hostname", "ssl_ciphers", "ssl_min_version"),
    *("ssl_password", "ssl_include_verify_flags", "ssl_exclude_verify_flags", *_TLS_PATHS),
    *("ssl_validate_ocsp", "ssl_validate_ocsp_stapled"),
)
# How replies are read is not the url's to say, though one shared with other programs may.
_FIXED = {"protocol": 2, "decode_responses": False, "encoding": "utf-8", "legacy_responses": True}
_PASSING = ("BUSY", "MISCONF", "NOREPLICAS", "OOM", "MASTERDOWN", "UNBLOCKED")
_OF_A_CLUSTER = ("MOVED", "ASK", "CROSSSLOT", "CLUSTERDOWN")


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
            (parts.hostname or "").encode("idna")
        except ValueError:  # its text could show a part of the password
            usable = False
        if not usable or "@" in parts.path + parts.fragment:
            raise ValueError("must look like redis://host:6379. A password can go in `password`")
        if parts.scheme != "unix" and not re.fullmatch("/?[0-9]*/?", parts.path):
            raise ValueError("may have only a database's number after the port")
        known = (*_OPTIONS, *_FIXED, *(_TLS_OPTIONS if parts.scheme == "rediss" else ()))
        for name in parse_qs(parts.query, keep_blank_values=True):
            if name in known:
                continue
            if "@" in parts.query:  # the name may be a part of the password
                raise ValueError("has an unknown option. A password can go in `password`")
            if name in _TLS_OPTIONS:
                raise ValueError(f"has the option {name}, which needs rediss://")
            raise ValueError(f"has the unknown option {name!r}. {suggestion(name, known)}")
        return url


def _check_values(options: dict[str, Any]) -> None:
    """redis-py would fail on these only as it connects, or take them for an outage."""
    for name, value in options.items():
        if name in _POSITIVE and not 0 < value < 1e9:
            raise ValueError(f"{name} must be above 0 and below 1e9")
        if name in _TLS_PATHS and not Path(value).exists():
            raise ValueError(f"{name} is {value}, which does not exist")
        if name == "ssl_min_version":
            ssl.TLSVersion(value)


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
            options = {
                "password": server.password,
                "socket_timeout": _TIMEOUT_SECONDS,
                "socket_connect_timeout": _TIMEOUT_SECONDS,
                "retry": redis.retry.Retry(redis.backoff.NoBackoff(), 0),
                **redis.connection.parse_url(server.url),
                **_FIXED,
            }
            _check_values(options)
            pool = redis.ConnectionPool(**options)
            pool.connection_class(**pool.connection_kwargs)
        except (TypeError, ValueError, redis.RedisError) as error:
            raise ConfigError(f"the options in the url of {self.name} are wrong: {error}") from None
        self.client: Any = redis.Redis.from_pool(pool)

    def failed(self, error: Exception) -> float:
        """The seconds to wait, unless waiting cannot help. A login that has worked may again."""
        # After a failover the address leads to another server, but an open connection does not.
        self.client.connection_pool.disconnect()
        code, is_new = getattr(error, "status_code", None), not self.backoff.ever_connected
        if "WRONGTYPE" in str(error):
            raise ConfigError(f"{self.name}: the key {self._stream!r} is not a stream")
        if code in _OF_A_CLUSTER and is_new:
            raise ConfigError(f"{self.name} is a node of a Redis Cluster, which is not supported")
        if fault := certificate_fault(error, "`?ssl_ca_certs=` in the url"):
            if is_new:
                raise ConfigError(f"{self.name}: {fault}.")
            return self.backoff.failed(fault)
        if not isinstance(
            error, self._exceptions.ResponseError | self._exceptions.AuthenticationError
        ):
            return self.backoff.failed(error)
        what, reason = self._explain(error)
        if is_new and code not in _PASSING:
            raise ConfigError(f"{self.name} refused {what}: {reason}.")
        return self.backoff.refused(reason)

    def _explain(self, error: Exception) -> tuple[str, str]:
        """What was refused, and why."""
        kinds, text = self._exceptions, str(error).rstrip(".")
        if isinstance(error, kinds.AuthenticationError):
            return "the login", f"{text}. Check the user and the password"
        if isinstance(error, kinds.NoPermissionError):
            return "a command", f"{text}. Check the user's permissions"
        if isinstance(error, kinds.ReadOnlyError) or "READONLY" in text:
            return (
                "the rows",
                "it is a read-only replica (READONLY). `url` must lead to the primary",
            )
        return "a command", text
