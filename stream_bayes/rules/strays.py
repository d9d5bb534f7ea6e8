"""Telling a stray time, far in the future, from a real gap in a stream.

A time that leaps far past all before it is judged by the times after it. If they stay there, the
gap is real. If they come back, the time is a stray. So a leap, and the rows behind it, may have to
wait for later rows, and the verdict is the same wherever batches end.
"""

import math
import time
from typing import Literal

import numpy as np

from stream_bayes.rules.times import DAY
from stream_bayes.support.types import Flags, Floats, State

# Whether more rows are on their way, may come some day, or will never come.
Rest = Literal["coming", "later", "none"]

FAR_AHEAD = "is far in the future, compared with the times around it"
OBJECTION = (
    f"{FAR_AHEAD}. If it is right, set the source's `future_times: keep` (for `fit`, "
    "--future-times keep)"
)
WITNESSES = 1000  # the most later rows that are looked at to judge one leap
_MOST_IN_A_ROW = 3  # strays; a longer run is a real gap
_RECENT = 8
_FEWEST_TO_COMPARE = 5
_YEAR = 365.25 * DAY
_LONGEST_HARMLESS = 180 * DAY  # under a year, so that a mistyped year is always a leap
_FAR_IN_STEPS, _FAR_IN_PERIODS = 10, 300
_NEVER = 8000 * _YEAR  # about 9999-12-31


class StrayTimes:
    """Follows one stream. `period` is the shortest half-life or other duration that its times
    drive, in seconds. On a `live` feed, a time that agrees with the clock needs no witness.

    >>> days = np.array([1, 2, 9999, 3, 4, 5, 900, 901, 902, 903]) * DAY
    >>> np.flatnonzero(StrayTimes().judge(days, calendar=False)).tolist()
    [2]
    """

    def __init__(
        self, period: float = math.inf, state: State | None = None, *, live: bool = False
    ) -> None:
        self._leap = min(max(_FAR_IN_PERIODS * period, DAY), _LONGEST_HARMLESS)
        self._live = live
        state = state or {}
        self._recent: list[float] = state.get("recent", [])
        self._latest: float = state["latest"] if self._recent else -math.inf
        self._refused: list[float] = []  # by `takes`, in a row

    @property
    def latest(self) -> float:
        return self._latest

    def state(self) -> State:
        return {"recent": self._recent, "latest": self._latest if self._recent else None}

    def judge(self, seconds: Floats, *, calendar: bool, rest: Rest = "none") -> Flags:
        """Which of these times, none of them NaN, are strays. `calendar` is false for day numbers.

        Unless `rest` is "none", the answer may cover only the first so many. Give the others
        again, ahead of the next batch.
        """
        strays = np.zeros(len(seconds), bool)
        now = time.time() if calendar else None
        at, stride = 0, len(seconds)
        while at < len(seconds):
            calm = self._accept_until_leap(seconds[at : at + stride])
            at += calm
            if calm == stride or at == len(seconds):
                stride *= 2
                continue
            verdict = self._is_stray(seconds[at], seconds[at + 1 : at + 1 + WITNESSES], now, rest)
            if verdict is None:
                return strays[:at]
            if not verdict:
                self._accept(seconds[at : at + 1], seconds[at])
            strays[at] = verdict
            at, stride = at + 1, 256  # so that many leaps do not each cost a pass over the batch
        return strays

    def is_calm(self, second: float) -> bool:
        """A quick check that passes an ordinary time. If it fails, ask `takes`."""
        if second <= self._latest + self._leap and len(self._recent) > 1 and not self._refused:
            if second > self._latest:
                self._latest = second
            return True
        return False

    def takes(self, second: float, *, calendar: bool) -> bool:
        """For a time that cannot wait for later ones. It is refused if it is far past both today
        and the stream so far, until several in a row have shown the gap to be real."""
        now, latest = time.time() if calendar else None, self._latest
        if calendar and second > _NEVER > latest:
            return False
        # Day numbers cannot be compared with today, so only a leap of a century is refused.
        far = self._far(self._recent) if calendar else 100 * _YEAR
        if self._recent and second > latest + far and self._is_unlikely(second, latest, now):
            alike = [other for other in self._refused if 0 < abs(second - other) < _YEAR]
            if len(alike) < _MOST_IN_A_ROW:
                self._refused = [*alike, second]
                return False
        self._refused = []
        self._accept(np.array([second]), second)
        return True

    def began_astray(self, second: float, *, calendar: bool) -> bool:
        """Whether this time shows that the only one before it was a stray."""
        if len(self._recent) != 1:
            return False
        if calendar:
            return second <= time.time() < self._latest - 0.9 * _YEAR
        return self._latest > second + 100 * _YEAR

    def first_stray(self, seconds: Floats, *, calendar: bool, whole: bool) -> int | None:
        """The index of the first stray, in a batch that must be judged now. Unless it is the
        `whole` stream, its last rows may yet be followed by others."""
        if len(seconds) == 1 and not whole:
            return None if self.takes(seconds.item(), calendar=calendar) else 0
        strays = self.judge(seconds, calendar=calendar, rest="none" if whole else "later")
        if strays.any():
            return int(strays.argmax())
        for at in range(len(strays), len(seconds)):
            if not self.takes(seconds.item(at), calendar=calendar):
                return at
        return None

    def join(self, other: "StrayTimes") -> None:
        self._accept(np.array(other._recent), other._latest)

    def vouch_for(self, seconds: Floats) -> None:
        self._accept(seconds, seconds.max(initial=-math.inf))

    def _accept_until_leap(self, seconds: Floats) -> int:
        count, highest = len(seconds), seconds.max()
        if highest > self._latest + self._leap:
            before = np.maximum.accumulate(np.concatenate([[self._latest], seconds]))
            leaps = seconds > before[:-1] + self._leap
            count = int(leaps.argmax()) if leaps.any() else count
            highest = before[count]
        self._accept(seconds[:count], highest)
        return count

    def _accept(self, seconds: Floats, highest: float) -> None:
        self._recent = [*self._recent, *seconds[-_RECENT:].tolist()][-_RECENT:]
        self._latest = max(self._latest, float(highest))

    def _far(self, times: Floats | list[float]) -> float:
        """How long a leap must be to stand out among these times."""
        steps = np.sort(np.abs(np.diff(times)))
        usual = float(steps[3 * (len(steps) - 1) // 4]) if len(steps) else 0.0
        return max(self._leap, _FAR_IN_STEPS * usual)

    def _is_stray(self, leap: float, after: Floats, now: float | None, rest: Rest) -> bool | None:
        """None if it is too soon to say."""
        latest = self._latest
        if leap <= latest + self._far(self._recent):
            return False
        if now is not None and self._live and abs(leap - now) < DAY:
            return False
        if now is not None and -math.inf < latest <= now < leap - 500 * _YEAR:
            return True  # 9999-12-31 stands for "never", however many rows have it
        stays = (after[:_MOST_IN_A_ROW] >= leap - self._leap).sum() == _MOST_IN_A_ROW
        if stays and not self._is_unlikely(leap, latest, now):
            return False
        if len(after) == WITNESSES:
            rest = "none"
        elif rest == "coming":
            return None
        below = after[after < leap - self._leap]
        if len(below):
            return self._by_witnesses(leap, after, self._far([*self._recent, *below]), now, rest)
        return False if stays else self._with_no_witness(leap, len(after), now, rest)

    def _is_unlikely(self, leap: float, others: float, now: float | None) -> bool:
        if now is not None and leap <= now + self._leap:
            return False
        if math.isinf(others):  # the first row
            return now is not None or leap > 10 * _YEAR
        return leap > others + 10 * _YEAR or (now is not None and others <= now)

    def _by_witnesses(
        self, leap: float, after: Floats, far: float, now: float | None, rest: Rest
    ) -> bool | None:
        came_back = after < leap - far
        back = after[came_back]
        if not len(back) or leap <= self._latest + far:
            return False
        alike = len(after) - len(back)
        if self._is_unlikely(leap, float(np.median(back)), now):
            return alike < max(_MOST_IN_A_ROW, len(back) / 3)
        if len(back) + len(self._recent) < _FEWEST_TO_COMPARE:
            return None if rest == "later" and self._recent else False
        # A stream in time order may reach the mistyped year later on. Those rows must not count as
        # evidence that the leap was real.
        in_order = len(back) > _RECENT and (np.diff(back, prepend=self._latest) >= 0).all()
        if in_order:
            return int(np.flatnonzero(came_back)[-1]) + 1 - len(back) < _MOST_IN_A_ROW
        apart = after[~came_back].min(initial=leap) > back.max() + far
        return alike < _MOST_IN_A_ROW and bool(apart)

    def _with_no_witness(
        self, leap: float, alike: int, now: float | None, rest: Rest
    ) -> bool | None:
        """Judge a leap that no row has come back from yet. `alike` rows follow it."""
        unlikely = self._is_unlikely(leap, self._latest, now)
        if not self._recent:
            return None if unlikely and self._live and rest == "later" else False
        a_year_off = len(self._recent) == _RECENT and leap > self._latest + 0.9 * _YEAR
        if rest == "none":
            return unlikely or (a_year_off and not alike)
        if unlikely and now is not None and leap > now + 10 * _YEAR:
            return True
        return None if unlikely or a_year_off else False
