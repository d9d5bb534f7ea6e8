"""The webhook's settings, and what it posts: alerts, or else plain rows."""

import contextlib
import json
import logging
import math
import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any, Literal, Self
from urllib.parse import urlsplit

import numpy as np
from pydantic import Field, SecretStr, field_validator, model_validator

from stream_bayes.analysis.alerts.stage import SEPARATOR, Alerts, turning
from stream_bayes.errors import ConfigError
from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.selection import RowSink, RowSinkSettings
from stream_bayes.sinks.webhook.digest import Digest, News, Notice
from stream_bayes.sinks.webhook.formats import BODY_FORMATS
from stream_bayes.sinks.webhook.outbox import Outbox
from stream_bayes.sinks.webhook.poster import Poster
from stream_bayes.support.backoff import RareWarning
from stream_bayes.support.events import Event
from stream_bayes.support.settings import Count, Seconds
from stream_bayes.support.types import Ids, State
from stream_bayes.table.rows import Layout, Rows

log = logging.getLogger(__name__)
_ROWS_PER_POST = 1000
_WALL_CLOCK = "wall clock"  # the name of the digest that goes by it
_POSTS_AHEAD = 16  # of plain rows, before the stream waits for the server


class WebhookSettings(RowSinkSettings):
    """Posts alerts and their ends. Time-outs and retries never hold up the stream."""

    type: Literal["webhook"] = "webhook"
    url: SecretStr = Field(description="Where to post. It is never shown or stored.")
    format: Literal[
        "json", "alertmanager", "slack", "discord", "teams", "google_chat", "pagerduty"
    ] = Field(
        "json",
        description="The service that takes the posts.",
        # A checkpoint knows a sink by its settings, and one may be from before there was a choice.
        exclude_if=lambda name: name == "json",
    )
    routing_key: SecretStr | None = Field(
        None, description="For `pagerduty`: the integration key. It is never shown or stored."
    )
    headers: dict[str, SecretStr] = Field({}, description="Such as `Authorization`.")
    rows: Literal["all", "final", "alerts"] = Field(
        "alerts", description="Post the alerts; or all rows, or the final ones."
    )
    group: bool = Field(
        True, description="False posts each alert by itself and at once, however it flaps."
    )
    send_resolved: bool = Field(True, description="Whether the end of an episode is posted too.")
    timeout: Seconds = Field(
        "5s",
        validate_default=True,
        description="How long to wait for an answer and, at the end of a run, for a silent server.",
    )
    max_pending: Count = Field(
        10_000, description="Past this many waiting alerts, new ones are counted and dropped."
    )

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: SecretStr) -> SecretStr:
        text = url.get_secret_value().strip()
        with contextlib.suppress(ValueError):
            parts = urlsplit(text)
            plain = re.fullmatch("[!-~]+", text) and parts.username is None
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and plain:
                return SecretStr(text)
        raise ConfigError(
            "should be an http:// or https:// address in ASCII, with no spaces. A user and "
            "password go in `headers`, as `Authorization`."
        )

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, SecretStr]) -> dict[str, SecretStr]:
        for name, value in headers.items():
            if not re.fullmatch(r"[\w-]+\n[ -~]*", f"{name}\n{value.get_secret_value()}", re.ASCII):
                raise ConfigError(f"the header {name!r} should be one line of ASCII")
        return headers

    @model_validator(mode="after")
    def _check_format(self) -> Self:
        if self.format != "json" and self.rows != "alerts":
            raise ConfigError(f"{self.format} takes only alerts, so leave out `rows`")
        if (self.format == "pagerduty") != bool(self.routing_key):
            raise ConfigError(
                "`format: pagerduty` goes with a `routing_key`, the key of an Events API v2 "
                "integration"
            )
        return self

    def open(self, run: RunInfo) -> Sink:
        return (AlertWebhook if self.rows == "alerts" else RowWebhook)(self, run)

    def poster(self) -> Poster:
        url = self.url.get_secret_value()
        if self.format == "alertmanager" and (parts := urlsplit(url)).path in ("", "/"):
            url = parts._replace(path="/api/v2/alerts").geturl()
        headers = {name: value.get_secret_value() for name, value in self.headers.items()}
        return Poster(url, headers, self.timeout)


class Webhook(RowSink):
    def __init__(self, settings: WebhookSettings, run: RunInfo) -> None:
        super().__init__(settings, run)
        self._settings, self._poster, key = settings, settings.poster(), settings.routing_key
        self._format = BODY_FORMATS[settings.format](key.get_secret_value() if key else None)
        self._outbox = Outbox(run, self._poster, self._format.stamped)
        self._dropped = 0

    def start(self, state: State | None) -> None:
        self._selection.start(state)
        self._outbox.start(state)

    def commit(self) -> State:
        return self._outbox.commit() | self._selection.state()

    def committed(self) -> None:
        self._outbox.release(only_committed=True)

    def publish(self) -> None:
        """A failure here must not cost other outputs, so it is only logged."""
        self._outbox.wait_for_the_rest()
        if (waiting := len(self._outbox)) and self._run.checkpointed:
            log.warning("The webhook has not taken %d posts. The next run sends them.", waiting)
        elif waiting:
            log.error(
                "The webhook has not taken %d posts. A `checkpoint` would keep them.", waiting
            )
        if lost := self._dropped + self._poster.refused:
            log.error("%d posts to the webhook were refused or dropped.", lost)

    def close(self) -> None:
        self._outbox.close()

    def _records(self, rows: Rows) -> list[dict[str, Any]]:
        return list(map(json.loads, self._selection.json_lines(rows).splitlines()))


def _pieces(rows: Rows) -> Iterable[Rows]:
    starts = range(0, len(rows), _ROWS_PER_POST)
    return (rows.take(slice(start, start + _ROWS_PER_POST)) for start in starts)


class RowWebhook(Webhook):
    """Rows are never dropped for lack of room, so a slow server slows the reading."""

    def write(self, rows: Rows) -> None:
        self._queue(self._selection.select(rows))
        if self._run.checkpointed and len(self._outbox) > _POSTS_AHEAD:
            self._run.checkpoint_soon.set()

    def committed(self) -> None:
        super().committed()
        self._outbox.wait_for_room(_POSTS_AHEAD)

    def finish(self, finals: Sequence[Rows]) -> None:
        for final in finals if self._only_final else ():
            self._queue(final)
        self._outbox.release()

    def _queue(self, rows: Rows) -> None:
        for piece in _pieces(rows):
            self._outbox.add({"rows": self._records(piece)})
        if not self._run.checkpointed:
            self._outbox.wait_for_room(_POSTS_AHEAD)


class AlertWebhook(Webhook):
    """A live run has one digest, on the wall clock. In a replay each model has one on its rows'
    own clock, so that the posts don't depend on where batches end."""

    def __init__(self, settings: WebhookSettings, run: RunInfo) -> None:
        super().__init__(settings, run)
        stages = {model.layout.name: model.stages.get("alerts") for model in run.models}
        self._stages = {name: each for name, each in stages.items() if isinstance(each, Alerts)}
        self._digests: dict[str, Digest] = {}
        self._repeat_at, self._warn = 0.0, RareWarning()

    def start(self, state: State | None) -> None:
        super().start(state)
        names = {model.stored_as: model.layout.name for model in self._run.models}
        for name, stored in (state or {}).get("digests", ()):
            self._digests[name] = self._new_digest(name)
            self._digests[name].restore(stored, names)
            self._digests[name].revise(self._still_watched)

    def _still_watched(self, event: Event) -> Event | str:
        if event.key_id is None:
            is_open = event.who in self._run.status.counts and event.rule in self._run.source_rules
        else:
            is_open = event.model in self._stages and self._stages[event.model].is_open(event)
        return event if is_open else "is no longer watched, or starts afresh"

    def write(self, rows: Rows) -> None:
        if stage := self._stages.get(rows.layout.name):
            for piece in _pieces(rows.take(turning(rows))):
                records = self._records(piece)
                for at, event in stage.events(piece):
                    self._take(event, records[at], piece.extras["alert"][at] or "")

    def notify(self, event: Event) -> None:
        if (row := self._selection.row_of(event)) is not None:
            self._take(event, self._records(row)[0], event.rule)

    def _take(self, event: Event, record: dict[str, Any], fired: str) -> None:
        # An audit's alert may name the source after the rule.
        names = (name for name in fired.split(SEPARATOR) if name.startswith(f"{event.rule} ("))
        alert = event.rule if event.rule in fired.split(SEPARATOR) else next(names, event.rule)
        digest, now = self._digest_for(event)
        self._post(digest.due(now))
        waiting = self._outbox.alerts + sum(each.waiting for each in self._digests.values())
        if waiting < self._settings.max_pending or digest.follows(event):
            digest.add(Notice(event, record | {"alert": None if event.ended else alert}))
            self._post(digest.due(now))
        elif not event.ended:
            self._dropped += 1
            self._warn("The webhook's queue is full, so an alert was dropped.")

    def _digest_for(self, event: Event) -> tuple[Digest, float]:
        """With the time on its clock. Where a replay has no times, a step is a second."""
        if self._run.live or event.key_id is None:
            name, now = _WALL_CLOCK, time.time()
        else:
            name, now = f"rows of {event.model}", event.step if event.time is None else event.time
        # An episode ends where it opened, though a replay may since have become a live run.
        for other, digest in self._digests.items():
            if other != name and digest.follows(event):
                return digest, -math.inf
        if name not in self._digests:
            self._digests[name] = self._new_digest(name)
        return self._digests[name], now

    def _new_digest(self, name: str) -> Digest:
        on_wall_clock = self._run.live and name == _WALL_CLOCK
        return Digest(patient=self._settings.group, on_wall_clock=on_wall_clock)

    def tick(self) -> None:
        for digest in self._digests.values():
            self._post(digest.due(time.time()))
        repeat = self._format.repeat_seconds
        if repeat and time.monotonic() >= self._repeat_at and not len(self._outbox):
            self._repeat_at = time.monotonic() + repeat
            if firing := [each for digest in self._digests.values() for each in digest.firing]:
                self._post([News(firing, False, set(), [])])

    def retain(self, layout: Layout, kept: Ids) -> None:
        def renumbered(event: Event) -> Event | str:
            if event.key_id is None or event.model != layout.name:
                return event
            place = int(np.searchsorted(kept, event.key_id))
            return (
                replace(event, key_id=place)
                if event.key_id in kept[place : place + 1]
                else "has expired"
            )

        for digest in self._digests.values():
            digest.revise(renumbered)

    def flush(self) -> None:
        # A live run's next start goes on holding what flaps.
        held_too = not (self._run.endless and self._run.checkpointed)
        for digest in self._digests.values():
            self._post(digest.rest(held_too=held_too))

    def commit(self) -> State:
        digests = [[name, digest.state()] for name, digest in self._digests.items()]
        return super().commit() | {"digests": digests}

    def _post(self, news: Iterable[News]) -> None:
        for each in news:
            if each.ended and not self._settings.send_resolved:
                continue
            bodies = [body for part in each.parts() for body in self._format.bodies(part)]
            optional = each.ended and self._settings.format == "json"
            for body in bodies:
                self._outbox.add(body, len(each.episodes) // len(bodies), optional=optional)
            self._run.checkpoint_soon.set()
