"""The `webhook` sink: posts each alert as JSON, from a thread of its own.

With a checkpoint, a message is stored in it before it is sent, so a restart never makes it a second
time. Messages are numbered and go in order, and a receipt file holds the number of the last that
was answered, so a restart sends only the rest.
"""

import contextlib
import html
import json
import logging
import re
import threading
import time
import urllib.error
import urllib.request
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from email.message import Message
from email.utils import mktime_tz, parsedate_tz
from http import HTTPStatus
from http.client import HTTPException
from pathlib import Path
from typing import Any, Literal
from urllib.parse import urlsplit

from pydantic import Field, SecretStr, field_validator

from stream_bayes.analysis.alerts import SEPARATOR, describe
from stream_bayes.brokers.tls import certificate_fault
from stream_bayes.errors import ConfigError, OutputError
from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.delivery import REPLAY_SECONDS, STOPPING_SECONDS, Patience
from stream_bayes.sinks.selection import RowSink, RowSinkSettings
from stream_bayes.support.backoff import Backoff, RareWarning
from stream_bayes.support.files import replacing
from stream_bayes.support.settings import Count, Seconds
from stream_bayes.support.types import State
from stream_bayes.table.rows import Rows

log = logging.getLogger(__name__)
_ROWS_PER_POST = 1000
_POSTS_AHEAD = 16  # of plain rows, before the stream waits for the server
_WORTH_RETRYING = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_EARLY, HTTPStatus.TOO_MANY_REQUESTS)
_LONGEST_RETRY_AFTER = 300
_LOOK_SECONDS = 0.1  # between looks at whether the run was told to stop


class WebhookSettings(RowSinkSettings):
    """Posts each alert as JSON. Time-outs and retries never hold up the stream."""

    type: Literal["webhook"] = "webhook"
    url: SecretStr = Field(description="Where to post. It is never shown or stored.")
    headers: dict[str, SecretStr] = Field({}, description="Such as `Authorization`.")
    rows: Literal["all", "final", "alerts"] = Field(
        "alerts", description="One post for each alert; or posts of all rows, or of the final ones."
    )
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

    def open(self, run: RunInfo) -> Sink:
        return Webhook(self, run)


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Following one would drop the body, and could take the headers to another host."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _retry_after(headers: Message) -> float:
    """The seconds that a server asks for. A date is read by the server's clock, if it sends one."""
    asked = headers.get("Retry-After", "").strip()
    seconds = float(asked) if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked) else 0.0
    with contextlib.suppress(ValueError, OverflowError):
        if date := parsedate_tz(asked):
            sent = parsedate_tz(headers.get("Date", ""))
            seconds = mktime_tz(date) - (mktime_tz(sent) if sent else time.time())
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)


class Webhook(RowSink):
    def __init__(self, settings: WebhookSettings, run: RunInfo) -> None:
        if settings.rows == "alerts" and settings.columns:
            settings = settings.model_copy(update={"columns": (*settings.columns, "alert")})
        super().__init__(settings, run)
        self._settings = settings
        self._writer, self._made = uuid.uuid4().hex[:16], 0
        # Each message is its number and its body. Those up to `_released` may be sent.
        self._pending: deque[tuple[int, str]] = deque()
        self._released = self._covered = self._lost = 0
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._warn = RareWarning(per_minute=5)
        self._asked_to_wait_until = 0.0

    def start(self, state: State | None) -> None:
        self._selection.start(state)
        if state:
            self._writer, answered = state["writer"], 0
            with contextlib.suppress(OSError, ValueError):  # without it, some are sent again
                answered = int(self._receipt().read_text())
            self._pending.extend((n, body) for n, body in state["pending"] if n > answered)
            self._made = self._released = max(state["made"], answered)
        threading.Thread(target=self._send_all, name="webhook", daemon=True).start()

    def write(self, rows: Rows) -> None:
        if len(rows := self._selection.select(rows)):
            self._queue(rows)
            if not self._run.checkpointed:
                self._release(self._made)
            elif self._settings.rows == "alerts" or len(self._pending) > _POSTS_AHEAD:
                self._run.checkpoint_soon.set()

    def commit(self) -> State:
        with self._changed:
            self._covered = self._made
            position = {"writer": self._writer, "made": self._made, "pending": list(self._pending)}
        return position | self._selection.state()

    def committed(self) -> None:
        self._release(self._covered)

    def finish(self, finals: Sequence[Rows]) -> None:
        for final in finals if self._only_final else ():
            self._queue(final)
        self._release(self._made)

    def publish(self) -> None:
        """A failure here must not cost other outputs, so it is only logged."""
        with self._changed:
            self._wait_for_the_rest()
            waiting = len(self._pending)
        if waiting and self._run.checkpointed:
            log.warning("The webhook has not taken %d posts. The next run sends them.", waiting)
        elif waiting:
            log.error(
                "The webhook has not taken %d posts. A `checkpoint` would keep them.", waiting
            )
        if self._lost:
            log.error("%d posts to the webhook were refused or dropped.", self._lost)

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._changed.notify_all()

    def _wait_for_the_rest(self) -> None:
        """Wait while the server makes progress, but only briefly once the run is told to stop."""
        progressed = running = time.monotonic()
        while self._pending:
            if self._changed.wait(_LOOK_SECONDS):
                progressed = time.monotonic()
            now = time.monotonic()
            if not self._run.stopping.is_set():
                running = now
            excused = min(max(self._asked_to_wait_until, progressed), progressed + REPLAY_SECONDS)
            # With a checkpoint nothing is lost by leaving, so only a quick server is waited for.
            grace = STOPPING_SECONDS / (5 if self._run.checkpointed else 1)
            if now > min(excused + self._settings.timeout, running + grace):
                return

    def _queue(self, rows: Rows) -> None:
        if self._settings.rows == "alerts":
            room = max(self._settings.max_pending - len(self._pending), 0)
            if len(rows) > room:
                self._lost += len(rows) - room
                self._warn(f"The webhook's queue is full: dropped {len(rows) - room:,} alerts.")
            rows = rows.take(slice(room))
        for content in self._contents(rows):
            with self._changed:
                self._made += 1
                body = json.dumps({"id": f"{self._writer}-{self._made}", **content})
                self._pending.append((self._made, body))

    def _contents(self, rows: Rows) -> Iterator[dict[str, Any]]:
        for start in range(0, len(rows), _ROWS_PER_POST):
            lines = self._selection.json_lines(rows.take(slice(start, start + _ROWS_PER_POST)))
            records = [json.loads(line) for line in lines.splitlines()]
            if self._settings.rows != "alerts":
                yield {"rows": records}
                continue
            for record in records:
                for name in record["alert"].split(SEPARATOR):
                    row = record | {"alert": name}
                    # Chat services show `text`, and would act on a key such as <!channel>.
                    text = html.escape(describe(row, rows.layout), quote=False)
                    yield {"alert": name, "text": text, "row": row}

    def _release(self, number: int) -> None:
        patience = Patience(self._run, "The webhook")
        with self._changed:
            self._released = number
            self._changed.notify_all()
            while self._settings.rows != "alerts" and self._ready() > _POSTS_AHEAD:
                if self._run.stopping.is_set():  # the reading ends, so the queue grows no further
                    return
                if self._changed.wait(_LOOK_SECONDS):
                    patience = Patience(self._run, "The webhook")
                patience.check()

    def _ready(self) -> int:
        return self._released + 1 - self._pending[0][0] if self._pending else 0

    def _receipt(self) -> Path:
        assert self._run.checkpoint_folder
        return self._run.checkpoint_folder / f"webhook-{self._writer}.sent"

    def _send_all(self) -> None:
        backoff, opener = Backoff("the webhook"), urllib.request.build_opener(_NoRedirects)
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed.is_set() or self._ready() > 0)
                if self._closed.is_set():
                    return
                number, body = self._pending[0]
            if (delay := self._post(opener, backoff, body)) is not None:
                self._closed.wait(delay)
                continue
            if self._run.checkpointed:
                try:
                    with replacing(self._receipt()) as draft:
                        draft.write_text(str(number))
                except OutputError as error:
                    self._warn(f"A restart may repeat a post: {error}")
            with self._changed:
                self._pending.popleft()
                self._changed.notify_all()

    def _post(
        self, opener: urllib.request.OpenerDirector, backoff: Backoff, body: str
    ) -> float | None:
        """Returns the seconds to wait before trying again, or None if that is of no use. No
        exception's own words are shown unless the system wrote them: they may hold the URL."""
        settings = self._settings
        headers = {
            "Content-Type": "application/json",
            "User-Agent": "stream-bayes",
            "Idempotency-Key": json.loads(body)["id"],
            **{name: value.get_secret_value() for name, value in settings.headers.items()},
        }
        request = urllib.request.Request(settings.url.get_secret_value(), body.encode(), headers)
        try:
            opener.open(request, timeout=settings.timeout).close()
        except urllib.error.HTTPError as answer:
            answer.close()
            if answer.code >= HTTPStatus.INTERNAL_SERVER_ERROR or answer.code in _WORTH_RETRYING:
                wait = _retry_after(answer.headers)
                self._asked_to_wait_until = time.monotonic() + wait if wait else 0.0
                return max(backoff.refused(f"it answered {answer.code}"), wait)
            self._lost += 1
            self._warn(f"The webhook refused a post with {answer.code}. Check `url` and `headers`.")
        except (OSError, HTTPException, ValueError) as error:
            cause = error.reason if isinstance(error, urllib.error.URLError) else error
            fault = certificate_fault(error, "the environment variable SSL_CERT_FILE")
            return backoff.failed(fault or getattr(cause, "strerror", None) or type(cause).__name__)
        backoff.succeeded()
        return None
