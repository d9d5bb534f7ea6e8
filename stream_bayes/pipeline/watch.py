"""Watches what a live source delivers, and says when its rows stop having a field.

A producer that renames a field breaks nothing that a single row would show: each row is merely
missing, left out by `where`, or counted under the empty key.
"""

import contextlib
import json
import logging
import math
from dataclasses import astuple, dataclass

import numpy as np

from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.conditions import Condition
from stream_bayes.special.logs import log_rise
from stream_bayes.support.status import Counts
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, State

log = logging.getLogger(__name__)
# A streak of rows that lack a field is reported once it is all of these.
_FEWEST_ROWS, _FEWEST_SECONDS = 5, 2.0
_CHANCE = 1e-7  # as unlikely as this, given how often the field was absent before
_TIMES_THE_LONGEST = 3  # of the earlier streaks, since absences may come in bursts
_LONGEST_BURST = 10_000
_ROWS_IF_NEVER_SEEN = 1000
_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0  # between two warnings about one field


@dataclass
class Presence:
    """How many rows had one field, and how many didn't, before the current streak without it."""

    present: int = 0
    absent: int = 0
    longest: int = 0
    streak: int = 0

    def add(self, has_field: Flags | int) -> bool:
        """Takes a flag for each row, or a count of rows that all have it. Returns whether any
        row had it."""
        if isinstance(has_field, int):
            count, streaks = has_field, np.array([self.streak, 0] if has_field else [self.streak])
        else:
            places = np.flatnonzero(has_field)
            count = len(places)
            streaks = np.diff(places, prepend=-1 - self.streak, append=len(has_field)) - 1
        self.present += count
        self.absent += int(streaks[:-1].sum())
        self.longest = min(int(streaks[:-1].max(initial=self.longest)), _LONGEST_BURST)
        self.streak = int(streaks[-1])
        return count > 0

    @property
    def has_stopped(self) -> bool:
        if self.streak < max(_FEWEST_ROWS, _TIMES_THE_LONGEST * self.longest):
            return False
        if not self.present:
            return self.streak >= _ROWS_IF_NEVER_SEEN
        # The chance of such a streak, under a flat prior on the share of rows without the field.
        absent, total = self.absent + 1, self.absent + self.present + 2
        return log_rise(absent, self.streak) - log_rise(total, self.streak) < math.log(_CHANCE)


@dataclass
class _Field:
    presence: Presence
    absent_since: float | None = None
    reported: bool = False
    warned_at: float = -math.inf
    pause: float = _FIRST_PAUSE


class Watch:
    """Times are those of a monotonic clock."""

    def __init__(
        self, source: str, needs: Needs, where: Condition | None, state: State | None
    ) -> None:
        self._source, self._where = source, where
        self._latest: Batch | None = None
        # By place, since a field's name may come from a variable.
        stored = (state or {}).get("fields") or [()] * len(needs.columns)
        self._fields = {
            name: _Field(Presence(*each)) for name, each in zip(needs.columns, stored, strict=False)
        }

    def note(self, batch: Batch, counts: Counts, now: float) -> None:
        if batch.frame.is_empty():
            return
        for name, has_field in self._which_rows_have(batch, counts).items():
            self._note_field(name, has_field, now)
        lacks_any = any(field.presence.streak for field in self._fields.values())
        self._latest = batch if lacks_any else None

    def _which_rows_have(self, batch: Batch, counts: Counts) -> dict[str, Flags | int]:
        """Rows that `where` leaves out may be of another kind, and need only its own fields."""
        frame, tested = batch.frame, self._where.columns if self._where else []
        kept = np.ones(len(frame), bool)
        if self._where and counts.filtered and any(column.has_nulls() for column in frame):
            kept = self._where.test(frame.get_column).holds == 1
        found: dict[str, Flags | int] = {}
        for name in self._fields:
            if frame[name].has_nulls():
                flags = frame[name].is_not_null().to_numpy()
                found[name] = flags if name in tested else flags[kept]
            else:
                found[name] = len(frame) - counts.filtered * (name not in tested)
        return found

    def _note_field(self, name: str, has_field: Flags | int, now: float) -> None:
        field, presence = self._fields[name], self._fields[name].presence
        usual, streak = (presence.absent, presence.longest), presence.streak
        if presence.add(has_field):
            if field.reported:
                presence.absent, presence.longest = usual  # a fault is not what to expect
                log.info(
                    "Source %s: rows have the field '%s' again, after %s or more without it.",
                    self._source,
                    printable(name),
                    f"{streak:,}",
                )
            field.absent_since, field.reported = None, False
        if presence.streak and field.absent_since is None:
            field.absent_since = now

    @property
    def has_lost_a_field(self) -> bool:
        return any(f.presence.present and f.presence.has_stopped for f in self._fields.values())

    def report(self, now: float) -> None:
        for name, field in self._fields.items():
            if field.absent_since is None or now < field.absent_since + _FEWEST_SECONDS:
                continue
            pause = _LONGEST_PAUSE if field.reported else field.pause
            if now >= field.warned_at + pause and field.presence.has_stopped:
                log.warning(
                    "Source %s: the last %s rows have no field '%s'. Was it renamed?%s",
                    self._source,
                    f"{field.presence.streak:,}",
                    printable(name),
                    self._latest_fields(),
                )
                field.reported, field.warned_at = True, now
                field.pause = min(2 * field.pause, _LONGEST_PAUSE)

    def _latest_fields(self) -> str:
        if (batch := self._latest) and batch.whole_rows:
            with contextlib.suppress(ValueError):  # a line of CSV
                row = json.loads(batch.whole_rows(np.array([len(batch.frame) - 1]))[0])
                if isinstance(row, dict):
                    return f" The latest row has {printable(', '.join(row), 200)}."
        return ""

    def state(self) -> State:
        return {"fields": [astuple(field.presence) for field in self._fields.values()]}
