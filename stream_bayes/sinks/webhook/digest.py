"""Decides when a person hears of an episode, and of which others in the same message.

A rule's first alert goes almost at once. Later ones wait the longer, the larger and older the
outage is, so that one of any size takes a few messages. The end of an episode that has come back
before is held until it has stayed away for longer than it ever did.
"""

import json
import math
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from stream_bayes.support.events import Event

_GATHER_SECONDS = 2.0  # the least that anything waits for company
_LONGEST_WAIT, _LONGEST_WAIT_OF_ENDS = 120.0, 300.0
_OUTAGE_GAP = 300.0  # a rule's outage is over once nothing has opened for this long
_FLAP_GAP = 1800.0  # an episode that comes back sooner is flapping
_HOLD_TIMES_THE_GAP, _LONGEST_HOLD = 3.0, 900.0
_FEW = 4  # alerts of a rule that are not yet an outage
_MOST_AT_ONCE = 1000


class Notice(NamedTuple):
    event: Event
    row: dict[str, Any]

    def but(self, **changes: Any) -> "Notice":
        return Notice(replace(self.event, **changes), self.row)


@dataclass
class Episode:
    """As people hear of it: one that comes back before its end is told simply goes on."""

    opening: Notice
    opened_at: float
    told_at: float | None = None  # in seconds since 1970, and not on the digest's clock
    incident: str = ""  # given when it is told, and shared by the many alerts of an outage
    ending: Notice | None = None
    ended_at: float = 0.0
    due: float = 0.0  # when its end is to be told
    longest_gap: float = 0.0  # between an end and its coming back

    @property
    def rule(self) -> str:
        return _rule_of(self.opening.event)

    @property
    def held_until(self) -> float:
        return self.ended_at + min(_HOLD_TIMES_THE_GAP * self.longest_gap, _LONGEST_HOLD)


class News(NamedTuple):
    """What one message tells: openings, or ends."""

    episodes: list[Episode]
    ended: bool
    small: set[str]  # the incidents whose alerts are few
    closed: list[str]  # those that now have no open episode

    def parts(self) -> Iterator["News"]:
        for start in range(0, len(self.episodes), _MOST_AT_ONCE):
            episodes = self.episodes[start : start + _MOST_AT_ONCE]
            yield self._replace(episodes=episodes, closed=[] if start else self.closed)

    @property
    def notices(self) -> list[Notice]:
        return [(self.ended and each.ending) or each.opening for each in self.episodes]


def _new_incident() -> str:
    return uuid.uuid4().hex


@dataclass
class _Outage:
    began: float
    latest: float
    told: int = 0
    incident: str = field(default_factory=_new_incident)


def _rule_of(event: Event) -> str:
    return f"{event.model},{event.rule}"


def _identity(event: Event) -> str:
    return json.dumps([event.model, event.rule, *event.labels.values()])


def _wait(alerts: int, age: float, longest: float) -> float:
    return max(min(_GATHER_SECONDS * alerts**2, age, longest), _GATHER_SECONDS)


class Digest:
    """Its clock is the caller's, and never goes back. Unless it is `patient`, nothing waits."""

    def __init__(self, *, patient: bool = True, on_wall_clock: bool = True) -> None:
        self._patient, self._on_wall_clock = patient, on_wall_clock
        self._now = -math.inf
        self._episodes: dict[str, Episode] = {}  # until their ends are told
        self._openings: list[Episode] = []  # yet to be told
        self._ends: dict[str, Episode] = {}  # likewise
        self._openings_due = self._ends_due = math.inf
        self._outages: dict[str, _Outage] = {}  # by rule
        self._unsettled: defaultdict[str, set[str]] = defaultdict(set)  # open or held, by rule
        self._open_in: Counter[str] = Counter()  # by incident
        # When each episode that was lately told to be over ended, and its longest gap.
        self._over: dict[str, tuple[float, float]] = {}
        self._stored: str | None = None

    @property
    def waiting(self) -> int:
        return len(self._openings)

    @property
    def firing(self) -> list[Episode]:
        """The alerts that the receiver was told of, and takes to be still firing."""
        return [episode for episode in self._episodes.values() if episode.incident]

    def follows(self, event: Event) -> bool:
        return _identity(event) in self._episodes

    def add(self, notice: Notice) -> None:
        """Call `due` first, to set the clock."""
        self._stored = None
        (self._end if notice.event.ended else self._open)(_identity(notice.event), notice)

    def _open(self, identity: str, notice: Notice) -> None:
        now, rule = self._now, _rule_of(notice.event)
        if notice.event.lasts:
            self._unsettled[rule].add(identity)
        self._ends.pop(identity, None)
        if (episode := self._episodes.get(identity)) and not episode.opening.event.ended:
            if episode.ending:
                episode.longest_gap = max(episode.longest_gap, now - episode.ended_at)
            episode.opening, episode.ending = episode.opening.but(key_id=notice.event.key_id), None
            return
        episode = Episode(notice, now)
        ended_at, longest_gap = self._over.pop(identity, (-math.inf, 0))
        if now - ended_at < _FLAP_GAP and self._patient:
            episode.longest_gap = max(longest_gap, now - ended_at)
            episode.opening = notice.but(words=f"{notice.event.words}, and is flapping")
        if notice.event.lasts:
            self._episodes[identity] = episode
        outage = self._outages.get(rule)
        if not outage or now > outage.latest + _OUTAGE_GAP:
            outage = self._outages[rule] = _Outage(now, now)
        outage.latest = now
        wait = _wait(outage.told, 2 * (now - outage.began), _LONGEST_WAIT)
        self._openings.append(episode)
        self._openings_due = min(self._openings_due, now + wait)

    def _end(self, identity: str, notice: Notice) -> None:
        now = self._now
        if not (episode := self._episodes.get(identity)):  # it opened before this sink was there
            episode = self._episodes[identity] = Episode(notice, now, told_at=time.time())
        else:
            notice = notice.but(**self._length(episode, notice.event))
        episode.ending, episode.ended_at = notice, now
        others = self._unsettled[episode.rule]
        if not episode.longest_gap:
            others.discard(identity)
        count = len(others) - (identity in others)
        episode.due = episode.held_until + _wait(
            count, now - episode.opened_at, _LONGEST_WAIT_OF_ENDS
        )
        if episode.told_at is None:
            episode.due = max(episode.due, self._openings_due)
        self._ends[identity], self._ends_due = episode, min(self._ends_due, episode.due)

    def _length(self, episode: Episode, end: Event) -> dict[str, float | None]:
        """From the opening that people heard of, whatever came between."""
        first = episode.opening.event
        if end.key_id is None:  # a silence began before it was noticed; an expiry has no length
            return {}
        if first.time is not None and end.time is not None:
            return {"seconds": max(end.time - first.time, 0)}
        seconds = self._now - episode.opened_at if self._on_wall_clock else None
        return {"seconds": seconds, "rows": max(end.step - first.step, 1)}

    def revise(self, revised: Callable[[Event], Event | str]) -> None:
        """Each open episode gets a new opening, or the reason for which no end will come."""
        self._stored = None
        for identity, episode in self._episodes.items():
            event, row = episode.opening
            if isinstance(answer := revised(event), Event):
                episode.opening = Notice(answer, row)
            elif not episode.ending:
                end = replace(event, ended=True, words=f"{event.who} {answer}")
                self._end(identity, Notice(replace(end, key_id=None), row | {"alert": None}))

    def due(self, now: float) -> Iterator[News]:
        """What is to be told by now."""
        self._now = now = max(self._now, now)
        if not self._patient:
            yield from self.rest(held_too=True)
        if now >= self._openings_due or len(self._openings) >= _MOST_AT_ONCE:
            yield from self._tell_openings()
        if now >= self._ends_due:  # unless that end has since been told, or taken back
            self._ends_due = min((each.due for each in self._ends.values()), default=math.inf)
            if now >= self._ends_due:
                yield from self._tell_ends(now)

    def rest(self, *, held_too: bool) -> Iterator[News]:
        yield from self._tell_openings()
        yield from self._tell_ends(math.inf if held_too else self._now)

    def _tell_openings(self) -> Iterator[News]:
        episodes, self._openings, self._openings_due = self._openings, [], math.inf
        few = {}  # a new incident for each rule whose outage is still small
        for rule, count in Counter(episode.rule for episode in episodes).items():
            self._outages[rule].told += count
            if self._outages[rule].told <= _FEW or not self._patient:
                few[rule] = _new_incident()
        for episode in episodes:
            episode.incident = few.get(episode.rule, self._outages[episode.rule].incident)
            episode.told_at = time.time()
            if episode.opening.event.lasts:
                self._open_in[episode.incident] += 1
        if episodes:
            self._stored = None
            yield News(episodes, False, set(few.values()), [])

    def _tell_ends(self, now: float) -> Iterator[News]:
        ready = {name: e for name, e in self._ends.items() if e.told_at and e.held_until <= now}
        if not ready:
            return
        self._over = {name: at for name, at in self._over.items() if at[0] > self._now - _FLAP_GAP}
        for identity, episode in ready.items():
            del self._ends[identity], self._episodes[identity]
            self._unsettled[episode.rule].discard(identity)
            self._over[identity] = episode.ended_at, episode.longest_gap
        incidents = Counter(episode.incident for episode in ready.values() if episode.incident)
        self._open_in -= incidents
        self._stored = None
        yield News(
            list(ready.values()), True, set(), [n for n in incidents if n not in self._open_in]
        )

    def state(self) -> str:
        """As JSON, made anew only after a change: a checkpoint may be taken every second."""
        if self._stored is None:
            passing = [each for each in self._openings if not each.opening.event.lasts]
            episodes = [*self._episodes.values(), *passing]
            clocks = (self._now, self._openings_due)
            self._stored = json.dumps([clocks, episodes, self._outages, self._over], default=vars)
        return self._stored

    def restore(self, state: str, names: Mapping[str | None, str]) -> None:
        """`names` are those of the models, by the ones that they had."""
        clocks, episodes, outages, self._over = json.loads(state)
        self._now, self._openings_due = clocks
        self._outages = {rule: _Outage(**outage) for rule, outage in outages.items()}
        for stored in episodes:
            for part in ("opening", "ending"):
                if stored[part]:
                    event, row = stored[part]
                    if event["key_id"] is not None:
                        event["model"] = names.get(event["model"], event["model"])
                    stored[part] = Notice(Event(**event), row)
            self._adopt(Episode(**stored))

    def _adopt(self, episode: Episode) -> None:
        identity = _identity(episode.opening.event)
        if episode.told_at is None:
            self._openings.append(episode)
            self._outages.setdefault(episode.rule, _Outage(self._now, self._now))
        if not episode.opening.event.lasts:
            return
        self._episodes[identity] = episode
        if episode.incident:
            self._open_in[episode.incident] += 1
        if episode.ending:
            self._ends[identity], self._ends_due = episode, min(self._ends_due, episode.due)
        if not episode.ending or episode.longest_gap:
            self._unsettled[episode.rule].add(identity)
