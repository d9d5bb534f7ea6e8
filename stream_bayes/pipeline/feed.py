"""Reads one source in a thread of its own, a bounded way ahead of the run."""

import queue
import threading
import time
from dataclasses import dataclass

from stream_bayes.inputs.batch import Batch
from stream_bayes.inputs.extract import Extracted, Extractor
from stream_bayes.rules.times import TimeKind
from stream_bayes.sources.base import Source
from stream_bayes.support.types import State

_BATCHES_AHEAD = 2


@dataclass(frozen=True)
class Delivery:
    batch: Batch
    extracted: Extracted
    time_kind: TimeKind | None
    state: State  # from which a new feed delivers what follows
    arrived: float


class Feed:
    def __init__(self, source: Source, extractor: Extractor, position: State | None) -> None:
        self.source = source
        self.ended = False  # nothing more will be delivered
        self.exhausted = False  # and that is because the source ran out, not because of a stop
        self._extractor, self._position = extractor, position
        self._queue: queue.Queue[Delivery | BaseException | bool] = queue.Queue(_BATCHES_AHEAD)
        self._abandoned = False
        self._thread: threading.Thread | None = None

    def start(self, stop: threading.Event, arrived: threading.Event) -> None:
        self._thread = threading.Thread(target=self._read, args=(stop, arrived), daemon=True)
        self._thread.start()

    def _read(self, stop: threading.Event, arrived: threading.Event) -> None:
        def hand_over(item: Delivery | BaseException | bool) -> None:
            if not self._abandoned:
                self._queue.put(item)
                arrived.set()

        extractor = self._extractor
        try:
            for batch in self.source.batches(self._position, stop):
                now = time.time()
                extracted = extractor.extract(batch)
                state = {"position": batch.position, "extractor": extractor.state()}
                hand_over(Delivery(batch, extracted, extractor.time_kind, state, now))
            hand_over(not stop.is_set())
        except BaseException as error:  # raised again in the run's own thread
            hand_over(error)

    def poll(self) -> Delivery | None:
        try:
            item = self._queue.get_nowait()
        except queue.Empty:
            return None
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
