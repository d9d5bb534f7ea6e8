"""Takes one model's observations through its table and analyses, to the sinks."""

import time
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.observations import TIME
from stream_bayes.pipeline.counting import counter_for
from stream_bayes.pipeline.expiry import Expiry
from stream_bayes.pipeline.interleave import Interleaver
from stream_bayes.pipeline.plan import ModelPlan, Plan
from stream_bayes.pipeline.writer import Writer
from stream_bayes.rules.order import ADVICE, Leeway
from stream_bayes.support.text import printable
from stream_bayes.support.types import State
from stream_bayes.table.memory import CLOCK
from stream_bayes.table.rows import Rows

_ROWS_FOR_A_THREAD = 10_000


class Processor:
    def __init__(self, plan: Plan, model: ModelPlan, writer: Writer) -> None:
        config = plan.config
        self._plan, self._model, self._writer = plan, model, writer
        self._stages = list(model.stages.values())
        self.interleaver = Interleaver(len(config.sources))
        # On a feed that goes on past bad rows, the order of arrival is the order.
        replay = not (config.endless or (config.live and config.skips_any))
        delay = config.max_delay
        self._leeway, self._expiry = Leeway(delay), None
        if config.expire_after and model.layout.by:
            self._expiry = Expiry(config.expire_after, Leeway(delay) if replay else None)
        by_order = model.layout.model.depends_on_order or any(s.follows_order for s in self._stages)
        self._needs_time_order = by_order and bool(model.layout.time) and replay
        self._counter = counter_for(config, model, replay=replay)

    def release(self, awaited: Sequence[int]) -> pl.DataFrame:
        """The observations that no awaited source can still precede."""
        in_any_order = self._plan.config.live and not self._model.layout.time
        return self.interleaver.release(() if in_any_order else awaited)

    def advance(self, released: pl.DataFrame, arrived: float) -> None:
        for frame in self._counter.take(released) if self._counter else [released]:
            self.take(frame, arrived)

    @property
    def can_work_apart(self) -> bool:
        """Whether it can get through a batch in a thread of its own, with no call on a sink."""
        return not (self._expiry or self._counter)

    def tick(self, *, caught_up: bool) -> None:
        if self._counter:
            self._take_counts(self._counter.tick(time.monotonic(), caught_up=caught_up))

    @property
    def can_reopen(self) -> bool:
        """Whether a next run could undo `finish`, and so count more rows in the last periods."""
        model, checkpointed = self._model, self._plan.info.checkpointed
        sent = any(sink.sends_away(model.layout) for sink in model.sinks)
        return bool(self._counter) and checkpointed and not sent

    def finish(self) -> None:
        """No more rows will come."""
        if self._counter:
            self._take_counts(self._counter.finish())

    def _take_counts(self, frames: Iterable[pl.DataFrame]) -> None:
        for frame in frames:
            self.take(frame, time.time())
            self._plan.info.checkpoint_soon.set()  # no source has moved on, to ask for one

    def take(self, observations: pl.DataFrame, arrived: float) -> None:
        self.hand_on(self.posteriors_after(observations), arrived)

    def hand_on(self, parts: Iterable[Rows], arrived: float) -> None:
        for rows in parts:
            if self._writer.readers(self._model):
                self._writer.submit(self._model, rows, arrived)

    def posteriors_after(self, observations: pl.DataFrame) -> Iterator[Rows]:
        count, start, expiry = len(observations), 0, self._expiry
        if expiry and count:
            layout = self._model.layout
            times = observations[TIME].to_numpy() if layout.time else None
            clock = expiry.clock(times, count, calendar=layout.time_kind == "moment")
        while start < count:
            rooms = [stage.room() for stage in self._stages]
            if expiry:
                self._expire(expiry, float(clock[start]))
                index = self._model.posteriors.index
                rooms.append(expiry.room(clock[start:], index.limit - len(index)))
            end = min([count, *(start + max(room, 1) for room in rooms if room is not None)])
            placed = self._model.posteriors.place(observations[start:end])
            if expiry and (quiet := expiry.note(placed.key_ids, clock[start:end])) < len(placed):
                placed, end = placed.take(slice(quiet)), start + quiet
            yield self._update(placed)
            start = end

    def _expire(self, expiry: Expiry, now: float) -> None:
        model = self._model
        if (kept := expiry.sweep(now)) is not None:
            self._writer.drain()
            model.posteriors.retain(kept)
            for stage in self._stages:
                stage.retain(kept)
            for sink in model.sinks:
                sink.retain(model.layout, kept)

    def _update(self, rows: Rows) -> Rows:
        model = self._model
        sinks = self._writer.readers(model)
        measures = {name for stage in self._stages for name in stage.measures}
        measures.update(name for sink in sinks for name in sink.measures(model.layout) or ())
        reads_states = [s.reads_states for s in self._stages] + [s.reads_states for s in sinks]
        restarts = [fresh for s in self._stages if (fresh := s.prepare(rows)) is not None]
        if self._needs_time_order or any(reads_states):
            rows = model.posteriors.take(rows, measures, restarts[0] if restarts else None)
        else:
            rows = model.posteriors.take_for(rows, measures)
        if self._needs_time_order:
            _refuse_late(rows, self._leeway)
        for stage in self._stages:
            if sinks or stage is not self._stages[-1]:
                rows = stage.annotate(rows)
            else:
                stage.take_unread(rows)
        if any(stage.urgent for stage in self._stages):
            self._plan.info.checkpoint_soon.set()
        return rows

    def state(self) -> State:
        expiry = self._expiry and self._expiry.state()
        own = {"expiry": expiry, "counter": self._counter and self._counter.state()}
        return {"interleaver": self.interleaver.state(), "processor": own}

    def restore(self, state: State | None) -> None:
        """Call it once the posteriors are in place, with None if they come from no checkpoint."""
        earlier = self._model.info.earlier_sources
        if state and earlier:
            self.interleaver.restore(state["interleaver"], earlier)
        if self._counter:
            self._counter.restore(state and state["processor"].get("counter"), earlier)
        if self._expiry and state and state["processor"]["expiry"]:
            self._expiry.restore(state["processor"]["expiry"])
        elif self._expiry:
            clocks = self._model.posteriors.clocks()
            self._expiry.adopt(clocks.reshape(-1, len(self._model.layout.sources)).max(axis=1))


def advance_all(processors: Iterable[Processor], awaited: Sequence[int], arrived: float) -> bool:
    """Take in what can be put in order, and tell whether there was any. Models work on a large
    batch side by side, and their rows still reach the sinks in a fixed order."""
    released = {each: each.release(awaited) for each in processors}
    large = [each for each, frame in released.items() if len(frame) >= _ROWS_FOR_A_THREAD]
    apart = [each for each in large if each.can_work_apart and len(large) > 1]
    with ThreadPoolExecutor() as threads:
        work = {each: threads.submit(list, each.posteriors_after(released[each])) for each in apart}
        for each, frame in released.items():
            if each not in work:
                each.advance(frame, arrived)
        for each, parts in work.items():
            each.hand_on(parts.result(), arrived)
    return any(map(len, released.values()))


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
