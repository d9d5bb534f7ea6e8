"""Finds the keys that have been idle too long.

Sweeps fall on a fixed grid of times, a quarter of the limit apart, so the same keys expire at the
same rows however the stream is cut into batches.
"""

import math
import time

import numpy as np

from stream_bayes.errors import InputError
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray


class Expiry:
    """Goes by the rows' times. Without those it goes by the time that the run has been up, so a
    long stop does not expire every key before the backlog is read."""

    def __init__(self, limit: float, *, replay: bool) -> None:
        self._replay = replay
        self._limit, self._grid = limit, limit / 4
        self._last_seen = KeyedArray()
        self._next_sweep = -math.inf
        self._started = time.monotonic()
        self._latest = -math.inf

    @property
    def uptime(self) -> float:
        return time.monotonic() - self._started

    def clock(self, times: Floats | None, rows: int, *, calendar: bool) -> Floats:
        """The latest time as of each row. A stray date in the future must not expire every key."""
        if times is None:
            return np.full(rows, self.uptime)
        credible = np.where(calendar & (times > time.time() + self._grid), -math.inf, times)
        clock: Floats = np.maximum(np.maximum.accumulate(credible), self._latest)
        if self._replay and (clock - times > self._limit).any():
            raise InputError(
                "a row's time is more than `expire_after` before an earlier row's, so its key may "
                "already have been forgotten. Sort the file by time, or correct a stray time."
            )
        self._latest = float(clock[-1])
        return clock

    def sweep(self, now: float, keys: int) -> Ids | None:
        """If a sweep is due and finds idle keys: the ids of those that stay."""
        if now < self._next_sweep or math.isinf(now):
            return None
        self._next_sweep = (now // self._grid + 1) * self._grid
        last_seen = self._last_seen.grow(keys)[:keys]
        kept = np.flatnonzero(last_seen >= now - self._limit)
        if len(kept) == keys:
            return None
        self._last_seen.retain(kept)
        return kept

    def room(self, clock: Floats) -> int:
        """How many of these rows come before the next sweep."""
        return max(int(clock.searchsorted(self._next_sweep)), 1)

    def note(self, key_ids: Ids, clock: Floats) -> None:
        self._last_seen.grow(int(key_ids.max()) + 1)[key_ids] = clock

    def adopt(self, last_seen: Floats) -> None:
        """Take on keys that are there before any row, as with `start_from`."""
        self._last_seen.restore(last_seen)

    def state(self) -> State:
        times = {"next": self._next_sweep, "latest": self._latest, "uptime": self.uptime}
        return {"last_seen": self._last_seen.used, **times}

    def restore(self, state: State) -> None:
        self._last_seen.restore(state["last_seen"])
        self._next_sweep, self._latest = state["next"], state["latest"]
        self._started = time.monotonic() - state["uptime"]
