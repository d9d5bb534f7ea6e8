"""Hands boards from the run's thread to the server's. The run never waits for the server."""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable, Hashable, Iterator

from stream_bayes.views.board import Board

_SHORTEST_SECONDS = 0.3  # between two boards
_WORK_PER_BOARD = 15  # so that making and serving boards takes a fifteenth of the time at most
_MOST_PER_OWN_WORK = 4  # the work in all threads, over that in the thread that asked for it
_PATIENCE_SECONDS = 1.0
_RECENT_SECONDS = 5.0


class Snapshots:
    """A board is made only while somebody waits for one."""

    def __init__(self, progress: Callable[[], Hashable]) -> None:
        self._progress = progress
        self._latest: tuple[str, Hashable, Board | None] = ("none", None, None)
        self._waiting: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}
        self._made_at, self._cost, self._usual_cost = 0.0, 0.0, 0.0

    def offer(self, board: Callable[[], Board]) -> None:
        """In the run's thread, at any moment when a board can be made."""
        # The lesser of two costs, since a first use or a busy machine makes one an outlier.
        rest = max(_SHORTEST_SECONDS, _WORK_PER_BOARD * min(self._cost, self._usual_cost))
        progress = self._progress()
        if (
            not self._waiting
            or progress == self._latest[1]
            or time.monotonic() < self._made_at + rest
        ):
            return
        self._made_at, self._cost, self._usual_cost = time.monotonic(), 0.0, self._cost
        with self.counted():
            self._latest = (secrets.token_hex(6), progress, board())
        for event, loop in self._waiting.copy().items():
            loop.call_soon_threadsafe(event.set)

    async def fresh(self, seen: str = "") -> tuple[str, Board | None]:
        """A version and its board. Waits a little if the one at hand is stale, or already seen."""
        event = asyncio.Event()
        self._waiting[event] = asyncio.get_running_loop()
        try:
            if self._latest[0] == seen or self._latest[1] != self._progress():
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(event.wait(), _PATIENCE_SECONDS)
        finally:
            del self._waiting[event]
        version, _, board = self._latest
        return version, board

    async def recent(self) -> tuple[str, Board | None]:
        """For a reader who has just clicked, and should not wait for the next board."""
        version, _, board = self._latest
        is_recent = board and time.monotonic() < self._made_at + _RECENT_SECONDS
        return (version, board) if is_recent else await self.fresh()

    @contextlib.contextmanager
    def counted(self) -> Iterator[None]:
        """Work on a board, which puts off the next one. Polars does some in other threads, which
        only the process's clock sees. But that also counts all that a busy run does meanwhile."""
        start, own_start = time.process_time(), time.thread_time()
        yield
        own = time.thread_time() - own_start
        self._cost += min(time.process_time() - start, _MOST_PER_OWN_WORK * own)
