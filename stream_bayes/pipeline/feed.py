"""Reads one source in a thread of its own, a bounded way ahead of the run."""

import math
import queue
import threading
import time
from dataclasses import dataclass

import polars as pl

from stream_bayes.inputs.batch import Batch
from stream_bayes.inputs.extract import Extracted, Extractor
from stream_bayes.rules.strays import Rest
from stream_bayes.rules.times import TimeKind
from stream_bayes.sources.base import Source
from stream_bayes.support.types import State

_BATCHES_AHEAD = 2
_PAUSE_SECONDS = 1.0  # how long the rows of a live feed wait for later ones to vouch for them


@dataclass(frozen=True)
class Delivery:
    batch: Batch
    # Each of these three is by model.
    extracted: dict[str, Extracted]
    time_kinds: dict[str, TimeKind | None]
    extractors: State
    position: State | None  # from there, and with those extractors, a new feed goes on
    arrived: float


class Feed:
    def __init__(
        self,
        source: Source,
        extractors: dict[str, Extractor],
        position: State | None,
        *,
        resumable: bool,
    ) -> None:
        self.source = source
        self.ended = False  # nothing more will be delivered
        self.exhausted = False  # and that is because the source ran out, not because of a stop
        self._extractors, self._position = extractors, position
        self._queue: queue.Queue[Delivery | BaseException | bool] = queue.Queue(_BATCHES_AHEAD)
        self._abandoned = False
        self._thread: threading.Thread | None = None
        self._resumable = resumable
        self._extracting = threading.Lock()
        self._pause_at = math.inf

    def start(self, stop: threading.Event, arrived: threading.Event) -> None:
        self._thread = threading.Thread(target=self._read, args=(stop, arrived), daemon=True)
        self._thread.start()

    def _read(self, stop: threading.Event, arrived: threading.Event) -> None:
        def hand_over(item: Delivery | BaseException | bool) -> None:
            if not self._abandoned:
                self._queue.put(item)
                arrived.set()

        caught_up = False
        try:
            for batch in self.source.batches(self._position, stop):
                with self._extracting:
                    self._position, caught_up = batch.position, batch.caught_up
                    hand_over(self._deliver(batch, "coming"))
            with self._extracting:
                self._pause_at = math.inf
                if caught_up or not stop.is_set() or not self._resumable:
                    hand_over(self._release("later" if self._resumable else "none"))
                    for extractor in self._extractors.values():
                        extractor.warn_of_unmatched()
            hand_over(not stop.is_set())
        except BaseException as error:  # raised again in the run's own thread
            hand_over(error)

    def _deliver(self, batch: Batch, rest: Rest) -> Delivery:
        now, extractors = time.time(), self._extractors
        extracted = {name: each.extract(batch, rest) for name, each in extractors.items()}
        holding = [each for each in extracted.values() if each.waiting]
        waits = holding or any(each.awaits_pause for each in extractors.values())
        if rest != "coming" or not batch.caught_up or not waits:
            self._pause_at = math.inf
        elif self._pause_at == math.inf or any(len(each.frame) for each in holding):
            self._pause_at = time.monotonic() + _PAUSE_SECONDS
        kinds = {name: each.time_kind for name, each in extractors.items()}
        states = {name: each.state() for name, each in extractors.items()}
        return Delivery(batch, extracted, kinds, states, self._position, now)

    def _release(self, rest: Rest) -> Delivery:
        batch = Batch(pl.DataFrame(), "", position=self._position or {}, caught_up=True)
        return self._deliver(batch, rest)

    def _after_pause(self) -> Delivery | None:
        """The reading thread may be blocked for long, so the run's own thread keeps this time."""
        if time.monotonic() < self._pause_at or not self._extracting.acquire(blocking=False):
            return None
        try:
            return self._release("later") if self._queue.empty() else None
        finally:
            self._extracting.release()

    def poll(self) -> Delivery | None:
        try:
            item = self._queue.get_nowait()
        except queue.Empty:
            return self._after_pause()
        if isinstance(item, BaseException):
            raise item
        if isinstance(item, bool):
            self.ended, self.exhausted = True, item
            return None
        return item

    def close(self) -> None:
        """Call it once `stop` is set."""
        self._abandoned = True
        while not self._queue.empty():
            self._queue.get_nowait()
        if self._thread:
            self._thread.join(2.0)  # it may be blocked on a pipe
        self.source.close()
