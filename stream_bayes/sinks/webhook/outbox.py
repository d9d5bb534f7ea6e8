"""Posts that wait, and the thread that sends them.

With a checkpoint, a post is stored in it before it is sent, so a restart never makes it a second
time. Posts are numbered and go in order, and a receipt file holds the number of the last that was
answered, so a restart sends only the rest.
"""

import contextlib
import itertools
import json
import logging
import threading
import time
import uuid
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from stream_bayes.errors import OutputError
from stream_bayes.sinks.base import RunInfo
from stream_bayes.sinks.delivery import REPLAY_SECONDS, STOPPING_SECONDS, Patience
from stream_bayes.sinks.webhook.poster import Poster
from stream_bayes.support.backoff import RareWarning
from stream_bayes.support.files import replacing
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
_LOOK_SECONDS = 0.1  # between looks at whether the run was told to stop
_FEW_CRASHES, _MOST_CRASHES = 3, 40  # the latter take about five minutes


class Post(NamedTuple):
    number: int
    body: str
    alerts: int = 1  # how many it tells of
    # A receiver may not know this kind of post. If it fails on one, later ones must still come.
    optional: bool = False


class Outbox:
    def __init__(self, run: RunInfo, poster: Poster, stamped: Callable[[Any, str], Any]) -> None:
        """`stamped` takes a body and its id, and adds what is not to be stored."""
        self._run, self._poster, self._stamped = run, poster, stamped
        self._writer, self._made = uuid.uuid4().hex[:16], 0
        self._pending: deque[Post] = deque()
        self.alerts = 0  # in those posts
        self._released = self._covered = 0  # posts up to the first may be sent
        self._changed, self._closed = threading.Condition(), threading.Event()
        self._warn = RareWarning()

    def __len__(self) -> int:
        return len(self._pending)

    def start(self, state: State | None) -> None:
        if state:
            self._writer, answered = state["writer"], 0
            with contextlib.suppress(OSError, ValueError):  # without it, some are sent again
                answered = int(self._receipt().read_text())
            self._pending.extend(Post(*post) for post in state["pending"] if post[0] > answered)
            self.alerts = sum(post.alerts for post in self._pending)
            self._made = self._released = max(state["made"], answered)
        threading.Thread(target=self._send_all, name="webhook", daemon=True).start()

    def add(self, body: Any, alerts: int = 1, *, optional: bool = False) -> None:
        with self._changed:
            self._made += 1
            self._pending.append(Post(self._made, json.dumps(body), alerts, optional))
            self.alerts += alerts
        if not self._run.checkpointed:
            self.release()

    def commit(self) -> State:
        with self._changed:
            self._covered = self._made
            pending = list(map(list, self._pending))
        return {"writer": self._writer, "made": self._covered, "pending": pending}

    def release(self, *, only_committed: bool = False) -> None:
        with self._changed:
            self._released = self._covered if only_committed else self._made
            self._changed.notify_all()

    def wait_for_room(self, most: int) -> None:
        patience = Patience(self._run, "The webhook")
        with self._changed:
            # Once the run is stopping the reading ends, so the queue grows no further.
            while self._ready() > most and not self._run.stopping.is_set():
                if self._changed.wait(_LOOK_SECONDS):
                    patience = Patience(self._run, "The webhook")
                patience.check()

    def wait_for_the_rest(self) -> None:
        """Wait while the server makes progress, but only briefly once the run is told to stop."""
        progressed = running = time.monotonic()
        # With a checkpoint nothing is lost by leaving, so only a quick server is waited for.
        grace = STOPPING_SECONDS / (5 if self._run.checkpointed else 1)
        with self._changed:
            while self._pending:
                if self._changed.wait(_LOOK_SECONDS):
                    progressed = time.monotonic()
                now = time.monotonic()
                if not self._run.stopping.is_set():
                    running = now
                asked = self._poster.asked_to_wait_until
                excused = min(max(asked, progressed), progressed + REPLAY_SECONDS)
                if now > min(excused + self._poster.timeout, running + grace):
                    return

    def close(self) -> None:
        self._closed.set()
        with self._changed:
            self._changed.notify_all()

    def _ready(self) -> int:
        return self._released + 1 - self._pending[0].number if self._pending else 0

    def _receipt(self) -> Path:
        assert self._run.checkpoint_folder
        return self._run.checkpoint_folder / f"webhook-{self._writer}.sent"

    def _send_all(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._closed.is_set() or self._ready() > 0)
            if self._closed.is_set() or not (post := self._send(self._pending[0])):
                return
            if self._run.checkpointed:
                try:
                    with replacing(self._receipt()) as draft:
                        draft.write_text(str(post.number))
                except OutputError as error:
                    self._warn(f"A restart may repeat a post: {error}")
            with self._changed:
                while self._pending and self._pending[0].number <= post.number:
                    self.alerts -= self._pending.popleft().alerts
                self._changed.notify_all()

    def _send(self, post: Post) -> Post | None:
        """Try until it is of no more use. Returns the last post that is done with, or None if the
        sink was closed first."""
        crashes = 0
        while (delay := self._try(post)) is not None:
            crashes = crashes + 1 if post.optional and self._poster.crashed else 0
            # A receiver that takes the next alert is not down, but cannot read this kind of post.
            alert = self._next_alert() if crashes >= _FEW_CRASHES else None
            if self._try(alert) is None if alert else crashes >= _MOST_CRASHES:
                self._warn(
                    "The webhook fails on an all-clear, so it was dropped. If it takes only "
                    "alerts, set `send_resolved: false`."
                )
                return alert or post
            if not self._pause(delay, until_alert=bool(crashes) and not alert):
                return None
        return post

    def _try(self, post: Post) -> float | None:
        key = f"{self._writer}-{post.number}"
        return self._poster.post(json.dumps(self._stamped(json.loads(post.body), key)), key)

    def _next_alert(self) -> Post | None:
        with self._changed:
            ready = itertools.islice(self._pending, self._ready())
            return next((post for post in ready if not post.optional), None)

    def _pause(self, seconds: float, *, until_alert: bool) -> bool:
        """Returns whether the sink is still open."""
        with self._changed:
            self._changed.wait_for(
                lambda: self._closed.is_set() or (until_alert and self._next_alert()), seconds
            )
        return not self._closed.is_set()
