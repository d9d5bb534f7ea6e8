"""Takes observations through the table and the analyses, and hands the rows to the sinks."""

from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from time import time

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.observations import TIME
from stream_bayes.pipeline.expiry import Expiry
from stream_bayes.pipeline.plan import Plan
from stream_bayes.rules.order import ADVICE, Leeway
from stream_bayes.support.text import printable
from stream_bayes.support.types import State
from stream_bayes.table.memory import CLOCK
from stream_bayes.table.rows import Rows

_BATCHES_BEHIND = 2


class Processor:
    """The sinks write one batch in a second thread while the table works on the next."""

    def __init__(self, plan: Plan) -> None:
        config = plan.config
        self._plan = plan
        self._stages = list(plan.stages.values())
        # On a feed that goes on past bad rows, the order of arrival is the order.
        replay = not (config.endless or (config.live and config.skips_any))
        delay = max(source.max_delay for source in config.sources.values())
        self._leeway, self._expiry = Leeway(delay), None
        if config.expire_after:
            self._expiry = Expiry(config.expire_after, Leeway(delay) if replay else None)
        by_order = plan.layout.model.depends_on_order or any(s.follows_order for s in self._stages)
        self._needs_time_order = by_order and bool(config.model.time) and replay
        self._writer = ThreadPoolExecutor(1)
        self._writes: deque[Future[None]] = deque()

    def take(self, observations: pl.DataFrame, arrived: float) -> None:
        count, start, expiry = len(observations), 0, self._expiry
        if expiry and count:
            layout = self._plan.layout
            times = observations[TIME].to_numpy() if layout.time else None
            clock = expiry.clock(times, count, calendar=layout.time_kind == "moment")
        while start < count:
            rooms = [stage.room() for stage in self._stages]
            if expiry:
                self._expire(expiry, float(clock[start]))
                index = self._plan.posteriors.index
                rooms.append(expiry.room(clock[start:], index.limit - len(index)))
            end = min([count, *(start + max(room, 1) for room in rooms if room is not None)])
            placed = self._plan.posteriors.place(observations[start:end])
            if expiry and (quiet := expiry.note(placed.key_ids, clock[start:end])) < len(placed):
                placed, end = placed.take(slice(quiet)), start + quiet
            self._update(placed, arrived)
            start = end

    def _expire(self, expiry: Expiry, now: float) -> None:
        plan = self._plan
        if (kept := expiry.sweep(now)) is not None:
            self.drain()
            plan.posteriors.retain(kept)
            for part in plan.consumers:
                part.retain(kept)

    def _update(self, rows: Rows, arrived: float) -> None:
        plan = self._plan
        readers = [part for part in plan.consumers if part.measures is not None]
        measures = {name for part in readers for name in part.measures or ()}
        restarts = [fresh for s in self._stages if (fresh := s.prepare(rows)) is not None]
        if self._needs_time_order or any(part.reads_states for part in readers):
            rows = plan.posteriors.take(rows, measures, restarts[0] if restarts else None)
        else:
            rows = plan.posteriors.take_for(rows, measures)
        if self._needs_time_order:
            _refuse_late(rows, self._leeway)
        for stage in self._stages:
            rows = stage.annotate(rows)
        if any(stage.urgent for stage in self._stages):
            plan.info.checkpoint_soon.set()
        if readers:
            self.drain(_BATCHES_BEHIND - 1)
            self._writes.append(self._writer.submit(self._write, rows, arrived))

    def _write(self, rows: Rows, arrived: float) -> None:
        for sink in self._plan.sinks:
            try:
                if sink.measures is not None:
                    sink.write(rows)
            except BrokenPipeError:
                if self._plan.info.endless or not self._plan.config.outputs:
                    raise
                sink.measures = None  # a reader who has seen enough costs no file its rows
        self._plan.status.lag_seconds = time() - arrived

    def drain(self, leave: int = 0) -> None:
        """Wait for the sinks, and raise what they raised."""
        while len(self._writes) > leave:
            self._writes.popleft().result()

    def close(self) -> None:
        self._writer.shutdown(cancel_futures=True)

    def state(self) -> State:
        return {"expiry": self._expiry and self._expiry.state()}

    def restore(self, state: State | None) -> None:
        """Call it once the posteriors are in place, with None if they come from no checkpoint."""
        if self._expiry and state and state["expiry"]:
            self._expiry.restore(state["expiry"])
        elif self._expiry:
            clocks = self._plan.posteriors.clocks()
            self._expiry.adopt(clocks.reshape(-1, len(self._plan.layout.sources)).max(axis=1))


def _refuse_late(rows: Rows, leeway: Leeway) -> None:
    assert rows.times is not None
    earliest = rows.states[:, CLOCK] - leeway.of(rows.times, rows.layout.time_kind)
    if len(late := np.flatnonzero(rows.times < earliest)):
        row = rows.take(late[:1]).frame(["step"]).row(0, named=True)
        place = ", ".join(f"{name} {printable(str(value), 60)}" for name, value in row.items())
        raise InputError(
            f"the rows are out of time order at {place}. Windows, change points and a half-life "
            f"in rows follow the order of each key's rows. {ADVICE}. A half_life such as 7d takes "
            "rows in any order."
        )
