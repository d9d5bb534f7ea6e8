"""A row sink's `every: 1m`: each key's last row of each period in which it had rows.

Rows come late, so a period is held for a while after its end. It then goes to the sink as the rows
that it was, with their measures already worked out.
"""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from stream_bayes.sinks.base import RunInfo, Sink, SinkSettings
from stream_bayes.sinks.selection import RowSink, RowSinkSettings
from stream_bayes.support.events import Event
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.support.units import period_origin
from stream_bayes.table.rows import Layout, Rows

log = logging.getLogger(__name__)
_TIME, _PERIOD, _DUE = "\0time", "\0period", "\0due"
_SWEEP_ROWS = 1 << 17  # a replay looks for periods that are over once in this many rows
_SWEEP_SECONDS, _WORK_PER_SWEEP = 0.2, 20


def opened(settings: SinkSettings, run: RunInfo, max_delay: float) -> Sink:
    sink = settings.open(run)
    if isinstance(settings, RowSinkSettings) and settings.period and isinstance(sink, RowSink):
        return Periodic(sink, run, settings.period, max_delay) if sink.passes_rows else sink
    return sink


class HeldRows(Rows):
    """Has no states: its measures are among its `extras`."""

    def measure(self, name: str) -> Floats:
        return self.extras[name].cast(float).to_numpy()


class OpenPeriods:
    """One model's rows that a later row of the same key and period may still replace."""

    def __init__(self, layout: Layout, run: RunInfo, length: float, max_delay: float) -> None:
        self.layout, self._live, self._length = layout, run.live, length
        self._max_delay = max_delay if layout.time else 0.0
        self._frames: list[pl.DataFrame] = []  # in the order of arrival
        self._latest, self._lateness = -math.inf, 0.0  # the most that any row has had
        self.room, self._earliest = _SWEEP_ROWS, math.inf  # of the rows since the last sweep

    @property
    def _delay(self) -> float:
        """A live feed waits only as long as its rows seem to need."""
        needed = max(self._length, 2 * self._lateness) if self._live else math.inf
        return min(needed, self._max_delay)

    @property
    def _origin(self) -> float:
        return 0.0 if self.layout.time_kind == "number" else period_origin(self._length)

    def add(self, rows: Rows, columns: Sequence[str]) -> None:
        now = time.time()
        times = rows.times if rows.times is not None else np.full(len(rows), now)
        latest = np.maximum(np.maximum.accumulate(times), self._latest)
        self._latest, self._lateness = latest[-1], max(self._lateness, (latest - times).max())
        self.room, self._earliest = self.room - len(rows), min(self._earliest, times.min())
        periods = np.floor((times - self._origin) / self._length)
        groups = pl.DataFrame([rows.key_ids, rows.source_ids, periods])
        if rows.categories is not None:
            groups = groups.with_columns(rows.categories.alias("facet"))
        last = groups.select(pl.struct(pl.all()).is_last_distinct()).to_series().to_numpy()
        at = np.flatnonzero(last)
        ends = (periods[at] + 1) * self._length + self._origin
        # When the period ends by our own clock, should the feed go quiet now.
        hidden = {_TIME: times[at], _PERIOD: ends, _DUE: now + ends - times[at]}
        frame = rows.take(at).frame(columns)
        self._frames.append(frame.with_columns(pl.Series(n, v) for n, v in hidden.items()))

    def sweep(self) -> pl.DataFrame:
        """Take out the periods that are over. On a replay that depends on the rows alone."""
        end, earliest = pl.col(_PERIOD), self._earliest
        self.room, self._earliest = _SWEEP_ROWS, math.inf
        if not self._live:
            return self.take(end + self._delay <= earliest)
        # Two rows must say so, or one stray time in the future would end every period.
        passed = end + self._delay <= pl.col(_TIME).tail(2).min().over("source")
        quiet = pl.col(_DUE).max().over(_PERIOD) + self._delay <= time.time()
        return self.take(passed | quiet)

    def take(self, over: pl.Expr) -> pl.DataFrame:
        if not len(held := self._held()):
            return held
        is_over = held.with_columns(over.alias(_DUE))[_DUE]
        self._frames = [held.filter(~is_over)]
        return held.filter(is_over).sort(_PERIOD, maintain_order=True)

    def _held(self) -> pl.DataFrame:
        if len(self._frames) > 1:
            held = pl.concat(self._frames, how="diagonal_relaxed")
            group = [name for name in (*self._leading, _PERIOD) if name != self.layout.time]
            self._frames = [held.filter(pl.struct(group).is_last_distinct()).rechunk()]
        return self._frames[0] if self._frames else pl.DataFrame()

    def as_rows(self, frame: pl.DataFrame, columns: Sequence[str]) -> Rows:
        layout, sources = self.layout, frame["source"].unique(maintain_order=True)
        lacking = pl.Series(dtype=pl.Float64).extend_constant(None, len(frame))
        return HeldRows(
            replace(layout, sources=tuple(sources)),
            layout.model,
            frame[list(layout.by)],
            np.arange(len(frame)),
            frame["source"].cast(pl.Enum(sources)).to_physical().to_numpy().astype(np.int64),
            times=frame[_TIME].to_numpy() if layout.time else None,
            time_text=frame[layout.time] if layout.time else None,
            categories=frame[layout.model.facet] if layout.model.facet else None,
            extras={name: frame.get_column(name, default=lacking) for name in columns},
        )

    def state(self) -> State:
        marks = (self._latest, self._lateness, self.room, self._earliest)
        return {"leading": self._leading, "held": self._held(), "marks": marks}

    def would_lose(self, state: State, columns: Sequence[str]) -> bool:
        """Whether those stored rows have a column that is no longer written."""
        return not {*self._leading, *columns, _TIME, _PERIOD, _DUE} >= set(state["held"].columns)

    def restore(self, state: State | None) -> None:
        if state and state["leading"] == self._leading:
            self._latest, self._lateness, self.room, self._earliest = state["marks"]
            if len(held := state["held"]):  # rows that came during the stop get their chance
                self._frames = [held.with_columns(pl.col(_DUE).clip(time.time()))]

    @property
    def _leading(self) -> list[str]:
        return list(self.layout.leading[bool(self.layout.name) :])


class Periodic(Sink):
    """Stands in front of a row sink."""

    def __init__(self, sink: RowSink, run: RunInfo, length: float, max_delay: float) -> None:
        self._sink, self._run, self.appends = sink, run, sink.appends
        self._open = {
            model.layout.name: OpenPeriods(model.layout, run, length, max_delay)
            for model in run.models
        }
        self._sweep_at = 0.0
        for layout in (model.layout for model in run.models):
            if not (layout.time or run.live):
                log.warning(
                    "%s has no `time` column, so `every` goes by the clock, and a replay gives "
                    "few rows.",
                    f"The model {layout.name}" if layout.name else "The model",
                )

    def measures(self, layout: Layout) -> tuple[str, ...] | None:
        own = self._sink.measures(layout)
        return None if own is None else tuple(dict.fromkeys((*own, *self._sink.also_reads)))

    def start(self, state: State | None) -> None:
        stored, written = ((state or {}).get(part, {}) for part in ("periods", "provisional"))
        heirs = {m.stored_as: self._open[m.layout.name] for m in self._run.models}
        if written and any(
            heirs[name].would_lose(own, self.measures(heirs[name].layout) or ())
            for name, own in stored.items()
            if name in heirs
        ):
            self._sink.start(state)  # which writes them all as they were
            return
        self._sink.start(state and {k: v for k, v in state.items() if k != "periods"})
        for model in self._run.models:
            name = model.layout.name
            if model.stored_as is not None or name not in written:
                self._open[name].restore(
                    stored.get(name if model.stored_as is None else model.stored_as)
                )

    def write(self, rows: Rows) -> None:
        periods = self._open[rows.layout.name]
        while len(rows) and (columns := self.measures(rows.layout)) is not None:
            room = periods.room
            periods.add(rows.take(slice(room)), columns)
            rows = rows.take(slice(room, None))
            if not periods.room:
                self._pass_on(periods, periods.sweep())

    def notify(self, event: Event) -> None:
        self._sink.notify(event)

    def tick(self) -> None:
        if (start := time.monotonic()) >= self._sweep_at:
            for periods in self._open.values():
                self._pass_on(periods, periods.sweep())
            cost = time.monotonic() - start
            self._sweep_at = start + min(max(_SWEEP_SECONDS, _WORK_PER_SWEEP * cost), 5)
        self._sink.tick()

    def retain(self, layout: Layout, kept: Ids) -> None:
        self._sink.retain(layout, kept)

    def commit(self) -> State:
        return self._sink.commit() | {"periods": {n: p.state() for n, p in self._open.items()}}

    def committed(self) -> None:
        self._sink.committed()

    def flush(self) -> None:
        """The next run may add to an open period, so a checkpoint keeps it where that is of use."""
        keeps = self._run.checkpointed and (self._sink.takes_back or self._run.endless)
        self._end(lambda layout: not (keeps and layout.time))
        self._sink.flush()

    def finish(self, finals: Sequence[Rows]) -> None:
        self._end(lambda _: self._sink.takes_back)
        self._sink.finish(finals)

    def sends_away(self, layout: Layout) -> bool:
        return self._sink.sends_away(layout)

    def ending(self) -> State:
        return self._sink.ending()

    def publish(self) -> None:
        self._sink.publish()

    def close(self) -> None:
        self._sink.close()

    def _end(self, is_ended: Callable[[Layout], bool]) -> None:
        for periods in self._open.values():
            self._pass_on(periods, periods.take(pl.lit(is_ended(periods.layout))))

    def _pass_on(self, periods: OpenPeriods, frame: pl.DataFrame) -> None:
        if len(frame) and (columns := self.measures(periods.layout)) is not None:
            self._sink.write(periods.as_rows(frame, columns))
