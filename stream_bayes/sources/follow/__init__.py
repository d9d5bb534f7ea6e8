"""Follows growing files through their rotations.

`listing` finds the files, `names` reads their names, `content` knows a file by its bytes, `tracker`
works out which file is which, and `reader` turns what is new in one of them into rows.
"""

import threading
import time
from collections.abc import Iterator
from pathlib import Path

from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.sources.follow.listing import Moved
from stream_bayes.sources.follow.tracker import Tracker
from stream_bayes.sources.live import LiveSource
from stream_bayes.support.types import State

_SHORTEST_WAIT, _LONGEST_WAIT = 0.005, 0.1
_SHORTEST_LISTING_WAIT = 0.02
_BUSY_SECONDS = 2.0
# Listing the folders takes one part in this many of the time, however many files they hold.
_LISTING_SHARE_BUSY, _LISTING_SHARE_IDLE = 30, 400


class Follower(LiveSource):
    def __init__(
        self, path: Path, text_format: TextFormat, needs: Needs, *, from_end: bool
    ) -> None:
        super().__init__(needs)
        self._tracker, self._from_end = Tracker(path, text_format, needs), from_end

    def poll(self, position: State, stop: threading.Event) -> Iterator[Batch]:
        tracker = self._tracker
        tracker.restore(position)
        tracker.skips_to_end = self._from_end and not position
        listed_at, active_at, stale = 0.0, time.monotonic(), True
        try:
            while not stop.is_set():
                now = time.monotonic()
                busy = now < active_at + _BUSY_SECONDS
                share = _LISTING_SHARE_BUSY if busy else _LISTING_SHARE_IDLE
                pause = max(share * tracker.listing_cost, _SHORTEST_LISTING_WAIT)
                listing = stale or now > listed_at + pause
                try:
                    if listing:
                        tracker.scan(stale=stale)
                        listed_at = now
                    readers, stale = tracker.changed(listing)
                    discard = tracker.skips_to_end
                    for reader in readers:
                        for batch, more in reader.read(tracker.earlier, discard=discard):
                            if batch and not discard:
                                caught_up = not more and reader is readers[-1]
                                yield self.at(tracker.position(), batch, caught_up=caught_up)
                            active_at = time.monotonic()
                            if stop.is_set():
                                return
                    tracker.skips_to_end = False
                    if listing or readers:
                        yield self.at(tracker.position())
                except Moved:
                    stale = True
                quiet = 0.0 if stale else time.monotonic() - active_at
                time.sleep(min(max(quiet / 20, _SHORTEST_WAIT), _LONGEST_WAIT))
        finally:
            tracker.close()
