"""Finds the keys that have been idle too long.

Sweeps fall on a fixed grid of times, a quarter of the limit apart, so the same keys expire at the
same rows however the stream is cut into batches. A batch is cut only at a sweep that finds some.
"""

import math
import time

import numpy as np

from stream_bayes.errors import InputError
from stream_bayes.rules.order import Leeway
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen

_MOST_SWEEPS_AHEAD = 1 << 20


def _note_rows(
    last_seen: Floats, keys: int, ids: Ids, clock: Floats, limit: float, sweep: float, oldest: float
) -> tuple[int, int, float, float]:
    """Stops at a sweep that would find an idle key. Returns the number of rows noted, and the new
    `keys`, `sweep` and `oldest`: no key has been idle since before that."""
    for i in range(len(ids)):
        if clock[i] >= sweep and clock[i] > -math.inf:
            if oldest < clock[i] - limit:
                oldest = clock[i]
                for key in range(keys):
                    oldest = min(oldest, last_seen[key])
                if oldest < clock[i] - limit:
                    return i, keys, sweep, oldest
            sweep = (clock[i] // (limit / 4) + 1) * (limit / 4)
        last_seen[ids[i]], keys = clock[i], max(keys, ids[i] + 1)
    return len(ids), keys, sweep, oldest


_note = Kernel(_note_rows)


class Expiry:
    """Goes by the rows' times. Without those it goes by the time that the run has been up, so a
    long stop does not expire every key before the backlog is read."""

    def __init__(self, limit: float, leeway: Leeway | None) -> None:
        self._leeway = leeway  # a live feed has none, since no row of it is too late
        self._limit, self._grid = limit, limit / 4
        self._last_seen = KeyedArray()
        self._next_sweep = self._oldest = -math.inf
        self._sweeps_ahead = 0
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
        leeway = self._leeway.of(times, "moment" if calendar else None) if self._leeway else np.inf
        if (clock - times > np.maximum(leeway, self._limit)).any():
            raise InputError(
                "a row's time is more than `expire_after` before an earlier row's, so its key may "
                "already have been forgotten. Sort the file by time, or correct a stray time."
            )
        self._latest = float(clock[-1])
        return clock

    def sweep(self, now: float) -> Ids | None:
        """If a sweep is due and finds idle keys: the ids of those that stay. Keys that were placed
        ahead, and have had no row noted, go too."""
        if now < self._next_sweep or math.isinf(now):
            return None
        self._next_sweep = (now // self._grid + 1) * self._grid
        if self._oldest >= now - self._limit:
            return None
        kept = np.flatnonzero(self._last_seen.used >= now - self._limit)
        if len(kept) == self._last_seen.size:
            return None
        self._last_seen.retain(kept)
        self._sweeps_ahead = 0
        return kept

    def room(self, clock: Floats, spare_keys: int) -> int:
        """How many of these rows to place. It looks further ahead for as long as nothing expires,
        but never so far that keys which a sweep would make room for could pass the limit."""
        sure = max(int(clock.searchsorted(self._next_sweep)), 1)
        ahead = int(clock.searchsorted(self._next_sweep + self._sweeps_ahead * self._grid))
        if sure < len(clock):
            self._sweeps_ahead = min(2 * self._sweeps_ahead + 1, _MOST_SWEEPS_AHEAD)
        return max(sure, min(ahead, spare_keys))

    def note(self, key_ids: Ids, clock: Floats) -> int:
        """Returns how many of the rows come before any key expires."""
        known, array = self._last_seen.size, self._last_seen
        last_seen = array.grow(int(key_ids.max()) + 1)
        rows = frozen(key_ids, np.int64), frozen(clock)
        count, array.size, self._next_sweep, self._oldest = _note.for_rows(len(key_ids))(
            last_seen, known, *rows, self._limit, self._next_sweep, self._oldest
        )
        return count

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
