"""Takes messages off the broker in a thread of its own. A broker sends only a few before they are
acknowledged, and drops what its queue cannot hold, so neither may wait for the run."""

import threading
from collections import deque

from stream_bayes.brokers.mqtt.journal import Arrival, Journal, Message
from stream_bayes.brokers.mqtt.link import MqttLink

_MOST_HELD_BYTES = 64 << 20
_WAIT_SECONDS = 0.1


class Receiver:
    """With a journal, a message is acknowledged only once it is on the disk."""

    def __init__(self, link: MqttLink) -> None:
        self._link = link
        self.journal: Journal | None = None
        self.covered: int | None = None  # the last event in a checkpoint, if there is one yet
        self._count = self._held_bytes = 0
        self._held: deque[Arrival] = deque()
        self._unacknowledged: deque[int] = deque()  # packet ids
        self._failure: Exception | None = None
        self._changed, self._halted = threading.Condition(), threading.Event()
        self._thread = threading.Thread(target=self._run, name="mqtt", daemon=True)

    def start(self) -> None:
        self._count = self.covered or 0
        for arrival in self.journal.open(self.covered) if self.journal else ():
            self._hold(arrival)
        self._thread.start()

    @property
    def is_empty(self) -> bool:
        return not self._held

    def take(self, most_bytes: int) -> list[Arrival]:
        """What has arrived, or arrives shortly."""
        taken, size = [], 0
        with self._changed:
            if not self._changed.wait_for(lambda: self._held, _WAIT_SECONDS) and self._failure:
                raise self._failure
            while self._held and size < most_bytes:
                taken.append(self._held.popleft())
                size += taken[-1].size
            self._held_bytes -= size
        return taken

    def halt(self) -> None:
        """Nothing arrives after this. What is held can still be taken."""
        self._halted.set()
        if self._thread.is_alive():
            self._thread.join(1.0)  # it may be connecting

    def close(self) -> None:
        self.halt()
        if not self._thread.is_alive():
            if self.journal:
                self.journal.close()
            self._release()
            self._link.close()

    def _run(self) -> None:
        try:
            while not self._halted.is_set():
                try:
                    self._link.connect()
                    self._receive()
                except OSError as error:
                    self._unacknowledged.clear()  # the broker sends these again
                    self._halted.wait(self._link.failed(error))
        except Exception as error:  # raised again by `take`
            self._failure = error

    def _receive(self) -> None:
        while not self._halted.is_set():
            self._release()
            if self._held_bytes > _MOST_HELD_BYTES:
                self._halted.wait(0.01)
            elif events := self._link.receive(_WAIT_SECONDS):
                self._keep(Arrival(self._count + len(events), events))

    def _keep(self, arrival: Arrival) -> None:
        self._hold(arrival)
        if self.journal:
            self.journal.append(arrival)
        messages = (event for event in arrival.events if isinstance(event, Message))
        self._unacknowledged.extend(message.packet_id for message in messages if message.packet_id)

    def _hold(self, arrival: Arrival) -> None:
        with self._changed:
            self._held.append(arrival)
            self._count, self._held_bytes = arrival.last, self._held_bytes + arrival.size
            self._changed.notify()

    def _release(self) -> None:
        """Let the broker and the journal forget what is safe without them."""
        if self.journal and self.covered is None:
            return  # without a first checkpoint, a restart would discard the journal
        while self._unacknowledged:
            self._link.acknowledge(self._unacknowledged.popleft())
        if self.journal and self.covered:
            self.journal.forget(self.covered)
