"""The thread in which the sinks write one batch while the tables work on the next."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from time import time

from stream_bayes.pipeline.plan import ModelPlan, Plan
from stream_bayes.sinks.base import Sink
from stream_bayes.table.rows import Rows


class Writer:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._thread = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()
        self._unread: list[Sink] = []

    def readers(self, model: ModelPlan) -> list[Sink]:
        """The sinks that want this model's rows as they pass."""
        wanting = (sink for sink in model.sinks if sink.measures(model.layout) is not None)
        return [sink for sink in wanting if sink not in self._unread]

    def submit(self, model: ModelPlan, rows: Rows, arrived: float) -> None:
        self.drain(leave=len(self._plan.models))
        self._writes.append(self._thread.submit(self._write, model, rows, arrived))

    def _write(self, model: ModelPlan, rows: Rows, arrived: float) -> None:
        for sink in self.readers(model):
            try:
                sink.write(rows)
            except BrokenPipeError:
                if self._plan.info.endless or not self._plan.config.outputs:
                    raise
                self._unread.append(sink)  # a reader who has seen enough costs no file its rows
        self._plan.status.lag_seconds = time() - arrived

    def drain(self, leave: int = 0) -> None:
        """Wait for the sinks, and raise what they raised."""
        while len(self._writes) > leave:
            self._writes.popleft().result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)
