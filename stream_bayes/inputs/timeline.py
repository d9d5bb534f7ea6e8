"""Gives a source's observations their times, and refuses those whose time cannot be right.

Some times can be judged only by later ones, so rows may wait here from one batch to the next.
"""

from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Refusal
from stream_bayes.inputs.observations import TIME, TIME_TEXT, Roles
from stream_bayes.rules import strays
from stream_bayes.rules.order import ADVICE, Leeway
from stream_bayes.rules.strays import Rest, StrayTimes
from stream_bayes.rules.times import TimeKind, TimeParser
from stream_bayes.support.text import printable, redact
from stream_bayes.support.types import Flags, Floats, Ids, State


@dataclass
class TimedRows:
    frame: pl.DataFrame
    # For the rows at these indices, refusals that lack only their reason.
    describe: Callable[[Ids], list[Refusal]]

    def keep(self, rows: Flags) -> "TimedRows":
        if rows.all():
            return self
        places, describe = np.flatnonzero(rows), self.describe
        return TimedRows(self.frame.filter(pl.Series(rows)), lambda at: describe(places[at]))


@dataclass
class Dropped:
    missing: int = 0
    refusals: list[Refusal] = field(default_factory=list)

    def refuse(self, rows: TimedRows, bad: Flags, reason: Callable[[str], str]) -> None:
        if bad.any():
            described = rows.describe(np.flatnonzero(bad))
            self.refusals += [replace(row, reason=reason(row.value or "")) for row in described]


@dataclass
class SharedTimes:
    """Lets the models that read one batch parse its times once."""

    # By column and by what its parser knows: the rows that were parsed, and their seconds.
    parsed: dict[object, tuple[Flags, Floats]]
    rows: Flags  # those of the batch that this model uses

    def parse(self, parser: TimeParser, cells: pl.Series, form: str | None) -> tuple[Floats, Flags]:
        known = parser.state()
        key = (cells.name, form, *known.values())
        rows, seconds = self.parsed.get(key, (None, np.empty(0)))
        if rows is not None and not (self.rows > rows).any():
            ours = seconds if len(seconds) == len(cells) else seconds[self.rows[rows]]
            return ours, np.zeros(len(ours), np.bool_)
        seconds, bad = parser.parse(cells)
        if parser.state() == known and not bad.any():  # or another model must learn from them too
            self.parsed[key] = self.rows, seconds
        return seconds, bad


class _Waiting:
    """Rows kept back, as plain values that a checkpoint can hold."""

    def __init__(self, state: State | None) -> None:
        self.state = state

    def __len__(self) -> int:
        return len(self.state["places"]) if self.state else 0

    def ahead_of(self, rows: TimedRows) -> TimedRows:
        """Give up the waiting rows."""
        if not self.state:
            return rows
        held = pl.DataFrame(self.state["columns"], rows.frame.schema)
        places, self.state = self.state["places"], None

        def describe(at: Ids) -> list[Refusal]:
            new = at[at >= len(held)] - len(held)
            old = [Refusal(*places[index]) for index in at[at < len(held)]]
            return old + (rows.describe(new) if len(new) else [])

        return TimedRows(pl.concat([held, rows.frame]), describe)

    def hold(self, rows: TimedRows, start: int) -> TimedRows:
        """Keep the rows from `start` on, and give back those before."""
        if start < len(rows.frame):
            places = rows.describe(np.arange(start, len(rows.frame)))
            self.state = {
                "columns": rows.frame[start:].to_dict(as_series=False),
                "places": [
                    list(astuple(replace(place, origin=redact(place.origin)))) for place in places
                ],
            }
            return TimedRows(rows.frame[:start], rows.describe)
        return rows


class Timeline:
    def __init__(self, roles: Roles, state: State) -> None:
        self._roles = roles
        self._parser = TimeParser(roles.time_format, state.get("times"), roles.timed)
        self._strays = self._new_strays(state.get("strays"))
        self._latest: float | None = state.get("latest")
        self._leeway = Leeway(roles.max_delay)
        self._unread = _Waiting(state.get("unread"))  # until the kind of time is known
        self._unjudged = _Waiting(state.get("unjudged"))  # behind a leap in time
        # The one time so far, which was taken at its word. The next two can outvote it.
        self._lone: str | None = state.get("lone")

    @property
    def kind(self) -> TimeKind | None:
        return self._parser.kind

    @property
    def waiting(self) -> int:
        return len(self._unread) + len(self._unjudged)

    def state(self) -> State:
        return {
            "times": self._parser.state(),
            "latest": self._latest,
            "strays": self._strays and self._strays.state(),
            "unread": self._unread.state,
            "unjudged": self._unjudged.state,
            "lone": self._lone,
        }

    def take(
        self, rows: TimedRows, cells: pl.Series, rest: Rest, shared: SharedTimes
    ) -> tuple[pl.DataFrame, Dropped]:
        """The rows that are ready, with `TIME`. `cells` is the time column in its own type."""
        dropped, form = Dropped(), self._roles.time_format
        if self._unread:
            rows = self._unread.ahead_of(rows)
            cells = rows.frame[TIME_TEXT].alias(cells.name)
            shared = SharedTimes({}, shared.rows)  # these are no longer the batch's rows
        try:
            if not self._settle_kind(cells, rest):
                rows, cells = self._unread.hold(rows, 0), cells.clear()
            seconds, bad = shared.parse(self._parser, cells, form) if len(cells) else _nothing()
        except InputError as error:
            origin = rows.describe(np.arange(1))[0].origin
            raise InputError(f"{printable(origin)}: {error}") from None
        dropped.refuse(rows, bad, self._parser.objection)
        known = ~np.isnan(seconds)
        dropped.missing = len(known) - int(np.count_nonzero(known) + np.count_nonzero(bad))
        place = rows.frame.get_column_index(TIME_TEXT)
        timed = rows.frame.clone().insert_column(place, pl.Series(TIME, seconds))
        rows = self._without_strays(TimedRows(timed, rows.describe).keep(known), rest, dropped)
        return self._in_order(rows, dropped).frame, dropped

    def _new_strays(self, state: State | None) -> StrayTimes | None:
        period = self._roles.period
        return None if period is None else StrayTimes(period, state, live=self._roles.live)

    def _settle_kind(self, cells: pl.Series, rest: Rest) -> bool:
        """Whether these cells can be read yet. One odd time must not decide for all the others."""
        if (self.kind and self._lone is None) or cells.dtype.is_temporal() or not len(cells):
            return True
        parser = TimeParser(None, None, self._roles.timed)
        votes = parser.votes(cells, self._lone)
        agreed = len(votes) > len({kind for kind, _ in votes})
        if not votes or (self._lone is not None and len(votes) == 1):
            return True
        can_wait = rest != "none" and len(cells) <= strays.WITNESSES
        will_do = rest == "later" and len(votes) == 1 and parser.can_read(votes[0][1])
        if can_wait and not agreed and not will_do:
            return False
        parser.settle(votes, cells.name)
        if parser.kind != self.kind:
            self._latest, self._strays = None, self._new_strays(None)
        self._parser, self._lone = parser, votes[0][1] if len(votes) == 1 else None
        return True

    def _without_strays(self, rows: TimedRows, rest: Rest, dropped: Dropped) -> TimedRows:
        if not self._strays:
            return rows
        rows = self._unjudged.ahead_of(rows)
        seconds = rows.frame[TIME].to_numpy()
        stray = self._strays.judge(seconds, calendar=self.kind == "moment", rest=rest)
        rows = self._unjudged.hold(rows, len(stray))
        dropped.refuse(rows, stray, lambda _: strays.OBJECTION)
        return rows.keep(~stray)

    def _in_order(self, rows: TimedRows, dropped: Dropped) -> TimedRows:
        if not self._roles.in_time_order or rows.frame.is_empty():
            return rows
        seconds = rows.frame[TIME].to_numpy()
        latest = np.maximum.accumulate(seconds)
        if self._latest is not None:
            latest = np.maximum(latest, self._latest)
        self._latest = float(latest[-1])
        late = seconds < latest - self._leeway.of(seconds, self.kind)
        dropped.refuse(rows, late, lambda _: f"is earlier than a row before it. {ADVICE}")
        return rows.keep(~late)


def _nothing() -> tuple[Floats, Flags]:
    return np.empty(0), np.empty(0, bool)
