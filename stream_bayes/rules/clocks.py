"""Reads the times given to an estimator that forgets, and refuses those far in the future."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from stream_bayes.errors import ConfigError, InputError, RowError
from stream_bayes.rules.strays import FAR_AHEAD, StrayTimes
from stream_bayes.rules.times import TimeParser
from stream_bayes.rules.values import shown, to_second
from stream_bayes.support.types import Floats, State

FutureTimes: TypeAlias = Literal["refuse", "keep"]

BY_KEYWORD = f'{FAR_AHEAD}. If it is right, pass future_times="keep"'
_BY_COMPANY = f"{FAR_AHEAD}. If it is right, give it in one batch with the rows that follow it"
_AFTER_A_STRAY = (
    "would have no weight, since the first time was far in the future. Start again without that row"
)


def refuses(future_times: str) -> bool:
    if future_times not in ("refuse", "keep"):
        raise ConfigError(f'future_times is "refuse" or "keep", not {future_times!r}')
    return future_times == "refuse"


class Clock(TimeParser):
    """Reads times, and follows them so as to refuse one that would leave later rows no weight.
    `period` is the half-life in seconds, or infinite if only the order of rows matters."""

    def __init__(
        self, period: float, time_format: str | None = None, state: State | None = None
    ) -> None:
        super().__init__(time_format, state)
        self._period, self.strays = period, StrayTimes(period, (state or {}).get("strays"))

    def state(self) -> State:
        return super().state() | {"strays": self.strays.state()}

    def admit(self, time: Any) -> float:
        """One row's time in seconds, or NaN. It is judged at once, with no later rows to go by."""
        try:
            second = to_second(time, self)
        except InputError:
            if self.kind != "number" or self.strays.latest != 0:
                raise
            # A first time of 0 doesn't show whether dates or day numbers follow.
            fresh = Clock(self._period)
            second = to_second(time, fresh)
            vars(self).update(vars(fresh))
        if not self.strays.is_calm(second) and not math.isnan(second):
            calendar = self.kind == "moment"
            if self.strays.began_astray(second, calendar=calendar):
                raise InputError(f"the time {shown(time)} {_AFTER_A_STRAY}")
            if not self.strays.takes(second, calendar=calendar):
                raise InputError(f"the time {shown(time)} {_BY_COMPANY}")
        return second

    def admit_many(
        self, seconds: Floats, absent: Any, *, whole: bool = False, overrulable: bool = False
    ) -> None:
        """Raise if one of these parsed times is far in the future. `absent` rows are ignored, and
        `whole` says that no more rows will follow."""
        used = np.flatnonzero(~absent) if absent.any() else None
        seconds = seconds if used is None else seconds[used]
        calendar, strays, reason = self.kind == "moment", self.strays, None
        if len(seconds) and strays.began_astray(seconds.max(), calendar=calendar):
            index, reason = 0, _AFTER_A_STRAY
        elif (found := strays.first_stray(seconds, calendar=calendar, whole=whole)) is not None:
            index, reason = found, BY_KEYWORD if overrulable else _BY_COMPANY
        if reason:
            raise RowError(
                index if used is None else int(used[index]), "time", f"the time {reason}"
            )
