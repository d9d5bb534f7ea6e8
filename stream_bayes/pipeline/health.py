"""Whether a source is silent, unusable or disconnected, and the episodes of the rules on that."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from stream_bayes.analysis.alerts.events import Event, duration
from stream_bayes.analysis.alerts.rules import Rule
from stream_bayes.analysis.alerts.words import moment
from stream_bayes.inputs.observations import TIME
from stream_bayes.pipeline.feed import Delivery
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
        if self.began is None and judged - used < _BAD_SHARE * judged:
            self.stretch = Counts()
        elif self.began is not None and used < _GOOD_SHARE * judged:
            self.stretch = Counts()

    @property
    def _judged(self) -> int:
        return self.stretch.read - self.stretch.filtered

    def has_turned(self, now: float) -> bool:
        if self.began is None:
            return self._judged >= _FEWEST_BAD and now >= self.stretch_since + self.rule.patience
        return self._judged >= _FEWEST_GOOD and now >= self.stretch_since + _RECOVERY_SECONDS


class Monitor:
    """`now` is on a monotonic clock, which stands still while the run is down: only what this
    run has seen for itself opens or ends an episode."""

    def __init__(self, source: str, rules: Sequence[Rule], state: State | None) -> None:
        self._source = source
        self._watchers = [_Watcher(rule) for rule in rules if rule.source in (None, source)]
        if not any(each.rule.when == "unusable" for each in self._watchers):
            self._watchers.append(_Watcher(Rule(when="unusable", name="\0"), tells=False))
        state = state or {"open": [], "rows_at": []}
        began = {reveal(title): since for title, since in state["open"]}
        for watcher in self._watchers:
            watcher.began = began.get(reveal(watcher.rule.title))
        self.health = SourceHealth("ok", *state["rows_at"])
        self._publish(disconnected=False)
        self._quiet_since: float | None = None  # until the source has begun to read
        self._has_heard = False

    def note(self, counts: Counts, now: float, lag: float | None = None) -> None:
        if counts.read or self._quiet_since is None:
            self._quiet_since = now
        if not counts.read:
            return
        self._has_heard, health, clock = True, self.health, time.time()
        good_at = clock if counts.used else health.last_good_row_at
        self.health = replace(health, last_row_at=clock, last_good_row_at=good_at, lag_seconds=lag)
        for watcher in self._watchers:
            watcher.note(counts, now)

    def check(self, now: float, *, disconnected: bool = False, ended: bool = False) -> list[Event]:
        """`now` is when the source was last asked for rows. One that has `ended` is not silent,
        and its last rows are judged however briefly they came."""
        events = []
        for watcher in self._watchers:
            if watcher.rule.when == "silent":
                event = None if ended else self._check_silence(watcher, now, disconnected)
            else:
                event = self._check_use(watcher, float("inf") if ended else now)
            events += [event] if event and watcher.tells else []
        self._publish(disconnected=disconnected and not ended)
        return events

    def _check_silence(self, watcher: _Watcher, now: float, disconnected: bool) -> Event | None:
        quiet = 0.0 if self._quiet_since is None else now - self._quiet_since
        is_silent, last = quiet >= watcher.rule.patience, self.health.last_row_at
        if watcher.began is not None:
            back = self._has_heard and not is_silent
            return self._turn(watcher, None, "is sending rows again") if back else None
        if not is_silent:
            return None
        words = f"has sent nothing for {duration(watcher.rule.patience)}"
        words += ", and is disconnected" * disconnected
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
            {"source": self._source},
            self._source,
            f"source {self._source} {words}",
            ended=began is None,
            time=clock,
            seconds=None if earlier is None else max(clock - earlier, 0),
        )

    def _publish(self, *, disconnected: bool) -> None:
        holding = [each for each in self._watchers if each.began is not None]
        state: SourceState = "unusable" if holding else "ok"
        if any(each.rule.when == "silent" for each in holding):
            state = "silent"
        titles = tuple(each.rule.title for each in holding if each.tells)
        self.health = replace(
            self.health, state="disconnected" if disconnected else state, alerts=titles
        )

    def state(self) -> State:
        return {
            "open": [[each.rule.title, each.began] for each in self._watchers if each.began],
            "rows_at": [self.health.last_row_at, self.health.last_good_row_at],
        }


def lag_of(delivery: Delivery) -> float:
    """How old a batch's last row is: by its time if that is a moment, or else since it was read."""
    for model, extracted in delivery.extracted.items():
        if delivery.time_kinds[model] == "moment" and len(extracted.frame):
            return max(time.time() - float(extracted.frame[TIME][-1]), 0.0)
    return time.time() - delivery.arrived
