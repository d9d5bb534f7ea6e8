"""Whether a source is silent, unusable or disconnected, and the episodes of the rules on that."""

import math
import time
from dataclasses import dataclass, field, replace
from operator import attrgetter

from stream_bayes.analysis.alerts.rules import Rule
from stream_bayes.analysis.alerts.words import moment
from stream_bayes.inputs.observations import TIME
from stream_bayes.pipeline.feed import Delivery
from stream_bayes.pipeline.plan import Plan
from stream_bayes.sources.base import Source
from stream_bayes.support.events import Event, duration
from stream_bayes.support.status import Counts, SourceHealth, SourceState
from stream_bayes.support.text import reveal
from stream_bayes.support.types import State

# A source is unusable from this share of bad rows, and usable again from this share of good ones.
_BAD_SHARE, _GOOD_SHARE = 0.9, 0.5
_FEWEST_BAD, _FEWEST_GOOD = 20, 10
_RECOVERY_SECONDS = 2.0


@dataclass
class _Watcher:
    """One rule's view of the source."""

    rule: Rule
    tells: bool = True  # false where it only serves the source's health
    began: float | None = None  # the open episode, in seconds since 1970
    # The latest rows, for as long as they speak against the present verdict on their use.
    stretch: Counts = field(default_factory=Counts)
    stretch_since: float = 0.0

    def note(self, counts: Counts, now: float) -> None:
        if not self._judged:
            self.stretch_since = now
        self.stretch += counts
        used, judged = self.stretch.used, self._judged
        is_open = self.began is not None
        if used < _GOOD_SHARE * judged if is_open else judged - used < _BAD_SHARE * judged:
            self.stretch = Counts()

    @property
    def _judged(self) -> int:
        return self.stretch.read - self.stretch.filtered

    def has_turned(self, now: float) -> bool:
        if self.began is None:
            return self._judged >= _FEWEST_BAD and now >= self.stretch_since + self.rule.patience
        return self._judged >= _FEWEST_GOOD and now >= self.stretch_since + _RECOVERY_SECONDS


class Monitor:
    """Only what this run has seen for itself opens or ends an episode, so the time for which it
    was down is no silence."""

    def __init__(self, name: str, plan: Plan, source: Source, state: State | None) -> None:
        self._name, self._plan, self._source = name, plan, source
        self._live = plan.config.sources[name].live
        rules = plan.config.source_rules
        self._watchers = [_Watcher(rule) for rule in rules if rule.source in (None, name)]
        if not any(each.rule.when == "unusable" for each in self._watchers):
            self._watchers.append(_Watcher(Rule(when="unusable"), tells=False))
        state = state or {"open": [], "rows_at": []}
        began = {(reveal(title), tells): since for title, tells, since in state["open"]}
        for watcher in self._watchers:
            watcher.began = began.get((reveal(watcher.rule.title), watcher.tells))
        self._health = SourceHealth("ok", *state["rows_at"])
        self._publish()
        # On the monotonic clock. Rows that wait for a busy run are no silence either.
        self._asked_at, self._quiet_since = 0.0, math.inf
        self._has_heard = False
        self._replayed = Counts()
        self._unlogged: list[Event] = []

    def found_nothing(self) -> None:
        self._asked_at = time.monotonic()

    def note(self, counts: Counts, delivery: Delivery, *, lost_a_field: bool = False) -> None:
        """A model's value may be in few of the rows, so it speaks for the source only once a field
        has gone."""
        if lost_a_field:
            counts = min((e.counts for e in delivery.extracted.values()), key=attrgetter("used"))
        now = self._asked_at = time.monotonic()
        # A source's first batch, even an empty one, shows that it has begun to read.
        self._quiet_since = now if counts.read else min(self._quiet_since, now)
        if not self._live:  # it is judged whole, since no result may depend on its batches
            self._replayed += counts
        elif counts.read:
            self._has_heard, arrived = True, delivery.arrived
            good_at = arrived if counts.used else self._health.last_good_row_at
            self._health = replace(
                self._health,
                last_row_at=arrived,
                last_good_row_at=good_at,
                lag_seconds=_lag_of(delivery),
            )
            for watcher in self._watchers:
                watcher.note(counts, now)

    def check(self, *, ended: bool) -> list[Event]:
        """What has opened or ended. A source that has `ended` is not silent, and its last rows are
        judged however briefly they came."""
        if ended:
            for watcher in self._watchers:
                watcher.note(self._replayed, self._asked_at)
            self._replayed = Counts()
        events = []
        for watcher in self._watchers:
            if watcher.rule.when == "unusable":
                event = self._check_use(watcher, math.inf if ended else self._asked_at)
            else:
                event = self._check_silence(watcher) if self._live and not ended else None
            if event:
                self._plan.info.checkpoint_soon.set()
                events += [event] * watcher.tells
        self._publish()
        self._unlogged += events
        if not self._plan.info.checkpointed:
            self.committed()
        return events

    def committed(self) -> None:
        """Only now is it certain that a restart won't come upon these again."""
        while self._unlogged:
            self._unlogged.pop(0).log()

    def _check_silence(self, watcher: _Watcher) -> Event | None:
        quiet = self._asked_at - self._quiet_since
        is_silent, last = quiet >= watcher.rule.patience, self._health.last_row_at
        if watcher.began is not None:
            back = self._has_heard and not is_silent
            return self._turn(watcher, None, "is sending rows again") if back else None
        if not is_silent:
            return None
        words = f"has sent nothing for {duration(watcher.rule.patience)}"
        words += ", and is disconnected" * self._source.disconnected
        words += f" (its last row came {moment(last)})" if last else ""
        return self._turn(watcher, time.time() - quiet, words)

    def _check_use(self, watcher: _Watcher, now: float) -> Event | None:
        if not watcher.has_turned(now):
            return None
        rows, watcher.stretch = watcher.stretch, Counts()
        if watcher.began is not None:
            return self._turn(watcher, None, "is sending usable rows again")
        words = (
            f"is sending rows that cannot be used: of its last {rows.read - rows.filtered:,}, "
            f"{rows.missing:,} have a missing value and {rows.refused:,} were refused"
        )
        return self._turn(watcher, time.time(), words)

    def _turn(self, watcher: _Watcher, began: float | None, words: str) -> Event:
        """Open the episode, or with no `began` end it."""
        earlier, watcher.began, clock = watcher.began, began, time.time()
        return Event(
            watcher.rule.title,
            {"source": self._name},
            self._name,
            f"source {self._name} {words}",
            ended=began is None,
            time=clock,
            seconds=None if earlier is None else max(clock - earlier, 0),
        )

    def _publish(self) -> None:
        holding = [each for each in self._watchers if each.began is not None]
        state: SourceState = "unusable" if holding else "ok"
        if any(each.rule.when == "silent" for each in holding):
            state = "silent"
        titles = tuple(each.rule.title for each in holding if each.tells)
        if self._source.disconnected:
            state = "disconnected"
        if self._live:
            self._plan.status.health[self._name] = replace(self._health, state=state, alerts=titles)

    def state(self) -> State:
        return {
            "open": [[w.rule.title, w.tells, w.began] for w in self._watchers if w.began],
            "rows_at": [self._health.last_row_at, self._health.last_good_row_at],
        }


def _lag_of(delivery: Delivery) -> float:
    """How old a batch's last row is: by its time if that is a moment, or else since it was read."""
    for model, extracted in delivery.extracted.items():
        if delivery.time_kinds[model] == "moment" and len(extracted.frame):
            return max(time.time() - float(extracted.frame[TIME][-1]), 0.0)
    return time.time() - delivery.arrived
