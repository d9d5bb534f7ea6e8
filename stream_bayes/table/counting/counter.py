"""Decides which period a row counts in, when a period closes, and how much of it was watched.

Periods are numbered from 1970. All keys share one clock, the latest time so far, and a period
closes once that is past its end by as much as a row may be late.
"""

import itertools
import logging
import math
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.observations import SIZE, SOURCE, TIME, TIME_TEXT
from stream_bayes.rules.keys import as_text
from stream_bayes.rules.order import ADVICE
from stream_bayes.rules.times import DAY
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats, Ids, State
from stream_bayes.support.units import period_origin
from stream_bayes.table.counting.counts import OpenCounts
from stream_bayes.table.counting.edges import Edges
from stream_bayes.table.memory import ROUNDING
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.regrouping import EarlierSources

log = logging.getLogger(__name__)
Frames = Iterator[pl.DataFrame]
MOST_ZEROS = 25_000  # periods at each end of a gap in the whole stream. Its middle is one row.
_NEVER = 2**62
_LONGEST_TICK = 1.0  # seconds. After a longer one, the run may not have looked at its sources.


@dataclass(frozen=True)
class Counting:
    """All in seconds."""

    period: float
    delay: float  # how late a row may be
    patience: float  # how long a period stays open on a live feed that has nothing more to give
    expire_after: float | None = None
    live: bool = False
    refuses_late: bool = True
    by_arrival: bool = False  # a row's time is when it was read
    keeps_backlog: bool = False  # the sources hold the rows that come while a run is down


@dataclass
class _Progress:
    clock: float = -math.inf
    previous: float = -math.inf  # the last row's time
    quiet: float = 0.0  # for how long since then the sources are known to have had no more
    first_open: int = -_NEVER  # period
    unwritten: int | None = None  # the first period that has not become observations
    last_busy: int = 0  # the last period before that one which had a row
    since: float | None = None  # when the exposure of the unwritten period begins, if not with it


class Counter:
    """Each method yields the observations of the periods that it closes, and must be run out."""

    def __init__(self, table: PosteriorTable, counting: Counting) -> None:
        self._table, self._rules, self._period = table, counting, counting.period
        idle = counting.expire_after / self._period + 1 if counting.expire_after else math.inf
        self._counts, self._at, self._edges = OpenCounts(table, idle), _Progress(), Edges()
        # For each source, the period from which it counts. One may be added to a run under way.
        self._joined = np.full(len(table.layout.sources), -_NEVER)
        self._ticked, self._warned = math.inf, False
        self._was_down = False

    def take(self, rows: pl.DataFrame) -> Frames:
        if SOURCE in rows and self._joined.max() > -_NEVER:
            joined = self._joined[rows[SOURCE].to_numpy()]
            rows = rows.filter(self._periods(rows[TIME].to_numpy()) >= joined)
        if rows.is_empty():
            return
        at, times = self._at, rows[TIME].to_numpy()
        if self._was_down:
            yield from self._skip_downtime(float(times[0]))
        clocks, periods = self._clocks(times), self._periods(times)
        open_from = self._periods(clocks - self._rules.delay)
        counted_in = np.maximum(np.maximum(periods, open_from), at.first_open)
        if at.unwritten is None:
            # The stream's beginning is judged by the rows up to the one that closes a period.
            lowest = self._counts.cells()[0].min(initial=_NEVER)
            closing = open_from > np.minimum(np.minimum.accumulate(counted_in), lowest)
            if closing[:-1].any():
                yield from self.take(rows[: (count := int(closing.argmax()) + 1)])
                yield from self.take(rows[count:])
                return
            self._edges.note_opening(times, self._period)
        self._tell_of_late(rows, periods < open_from, periods < at.first_open)
        self._counts.add(rows, counted_in)
        self._edges.note(times[times <= clocks])
        at.clock, at.previous, at.quiet = float(clocks[-1]), float(times[-1]), 0.0
        yield from self._close(int(open_from[-1]))

    def _tell_of_late(self, rows: pl.DataFrame, past_delay: Flags, closed: Flags) -> None:
        if self._rules.refuses_late and past_delay.any():
            shown = printable(rows[TIME_TEXT][int(past_delay.argmax())])
            raise InputError(
                f"the rows are out of time order at {shown}, whose period `count_per` has closed "
                f"already. {ADVICE}."
            )
        if not self._warned and (past_delay | closed).any():
            self._warned = True
            log.warning(
                "Rows have come after `count_per` closed their period, and count in the next "
                "that is open. To wait longer for them, set the source's `max_delay`."
            )

    def tick(self, now: float, *, caught_up: bool) -> Frames:
        """Move the clock on by the time that live sources have had nothing more. The rows' own
        times may be in any zone, so only differences of `now` count."""
        if self._was_down and caught_up:
            yield from self._skip_downtime(time.time())
        at, passed, self._ticked = self._at, max(now - self._ticked, 0.0), now
        if caught_up and at.clock > -math.inf:
            at.quiet += min(passed, _LONGEST_TICK)
            yield from self._close(self._period_of(at.clock + at.quiet - self._rules.patience))

    def finish(self) -> Frames:
        """Close all that is open. If more rows come after all, they get the rest of the period."""
        at, periods = self._at, self._counts.cells()[0]
        last = max(self._period_of(at.clock), at.first_open)
        if not len(periods) or periods[0] > last:
            return
        until = self._edges.ending(
            self._start(last + 1), max(at.since or -math.inf, self._start(last))
        )
        yield from self._close(last + 1, until)
        if until < self._start(last + 1):
            at.first_open, at.unwritten, at.since = last, last, until

    def _clocks(self, times: Floats) -> Floats:
        """As of each row. On a live feed, one row cannot take the clock into the future."""
        if self._rules.live:
            expected = self._at.previous + self._at.quiet
            leaps = np.diff(times, prepend=expected) > self._period + self._rules.delay
            leaps[0] &= expected > -math.inf
            times = np.where(leaps & (times > time.time()), -math.inf, times)
        return np.maximum(np.maximum.accumulate(times), self._at.clock)

    def _close(self, first_open: int, until: float = math.inf) -> Frames:
        at = self._at
        if first_open <= at.first_open:
            return
        at.first_open = first_open
        if at.unwritten is None:
            if (lowest := int(self._counts.cells()[0].min(initial=_NEVER))) >= first_open:
                return
            at.since = self._edges.beginning(self._start(lowest), self._period)
            at.unwritten = at.last_busy = self._period_of(at.since)
            at.first_open = max(first_open, at.unwritten)
            self._counts.move_up_to(at.unwritten)
        periods = self._counts.cells()[0]
        busy = np.unique(periods[periods < first_open]).tolist()
        for before, after in itertools.pairwise([at.last_busy, *busy]):
            if (middle := after - before - 1 - 2 * MOST_ZEROS) > 0:
                yield from self._write(before + 1 + MOST_ZEROS, 1, until)
                yield from self._write(after - MOST_ZEROS, middle, until)
            at.last_busy = after
        yield from self._write(min(at.first_open, at.last_busy + 1 + MOST_ZEROS), 1, until)

    def _write(self, end: int, length: int, until: float) -> Frames:
        """The periods before `end`, `length` of them to an observation."""
        at = self._at
        assert at.unwritten is not None
        for periods, places, frame in self._counts.close(range(at.unwritten, end, length)):
            starts = self._start(np.array(periods))
            unwatched = np.maximum(starts + self._period - until, 0)
            if at.since is not None and periods[0] == at.unwritten:
                unwatched[0] += at.since - starts[0]
            yield frame.hstack(
                [
                    pl.Series(SIZE, (length - unwatched / self._period)[places]),
                    pl.Series(TIME, starts[places]),
                    self._spelled(starts).gather(places).alias(TIME_TEXT),
                ]
            )
        at.unwritten, at.since = end, at.since if end == at.unwritten else None

    def _skip_downtime(self, now: float) -> Frames:
        """When rows would have arrived while the run was down, nobody knows. If they are all in a
        backlog, the period in which that is read has the whole of that time for its exposure."""
        self._was_down, at = False, self._at
        yield from self.finish()
        assert at.unwritten is not None
        counted_until = self._start(at.unwritten) if at.since is None else at.since
        at.first_open = at.unwritten = at.last_busy = max(at.first_open, self._period_of(now))
        at.since = counted_until if self._rules.keeps_backlog else max(now, counted_until)
        at.clock, at.quiet, self._edges = now, 0.0, Edges()

    @property
    def _origin(self) -> float:
        return period_origin(self._period) if self._table.layout.time_kind == "moment" else 0.0

    def _periods(self, times: Floats) -> Ids:
        periods = np.floor((times + (ROUNDING - self._origin)) / self._period)
        return periods.clip(-_NEVER, _NEVER).astype(np.int64)

    def _period_of(self, second: float) -> int:
        return int(self._periods(np.array([second]))[0])

    def _start(self, period: int | Ids) -> Any:
        return period * self._period + self._origin

    def _spelled(self, starts: Floats) -> pl.Series:
        if self._table.layout.time_kind == "number":
            return as_text(pl.Series(starts / DAY))
        moments = pl.Series(np.rint(starts * 1e6).astype(np.int64)).cast(pl.Datetime("us"))
        return moments.dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")

    def state(self) -> State:
        own = {"progress": asdict(self._at), "edges": asdict(self._edges)}
        return {"counts": self._counts.state(), "joined": self._joined, **own}

    def restore(self, state: State | None, earlier: EarlierSources | None = None) -> None:
        """Call it once the posteriors are in place, with None if they come from no checkpoint."""
        count = len(self._joined)
        earlier = earlier or EarlierSources(tuple(range(count)), count)
        if not state or max(earlier.ids) < 0:
            self._counts.adopt(self._table, self._periods(self._table.clocks()))
            return
        self._counts.restore(state["counts"], earlier)
        self._at, self._edges = _Progress(**state["progress"]), Edges(**state["edges"])
        self._joined = np.append(state["joined"], self._at.first_open)[list(earlier.ids)]
        self._was_down = self._rules.by_arrival and self._at.clock > -math.inf
