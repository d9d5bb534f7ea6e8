"""Telling rows that are slightly out of order, as in any server's log, from a shuffled file."""

import numpy as np

from stream_bayes.rules.times import TimeKind
from stream_bayes.support.types import Floats

USUAL_DELAY = 300.0  # seconds. A server logs a request when it ends, often with the time it began.
ADVICE = "Sort the rows by time or, if they are only late, raise the source's `max_delay`"
_FALLS_IF_REVERSED = 12


class Leeway:
    """How late each row of one stream may be. Day numbers may not be late at all. Nor may times
    that have only fallen since the start, as in a file with its newest row first.

    >>> Leeway().of(np.arange(14.0, 0, -1), "moment")[-3:].tolist()
    [300.0, 0.0, 0.0]
    """

    def __init__(self, delay: float = USUAL_DELAY) -> None:
        self._delay = delay
        self._last: float | None = None
        self._falls: int | None = 0  # None once a time has risen

    def of(self, seconds: Floats, kind: TimeKind | None) -> Floats:
        leeway = np.full(len(seconds), self._delay if kind == "moment" else 0.0)
        if self._falls is None or not len(seconds):
            return leeway
        steps = np.diff(seconds, prepend=seconds[0] if self._last is None else self._last)
        rises = steps > 0
        count = int(rises.argmax()) if rises.any() else len(steps)
        falls = self._falls + np.cumsum(steps[:count] < 0)
        leeway[:count][falls >= _FALLS_IF_REVERSED] = 0.0
        self._last, self._falls = seconds[-1], None if rises.any() else int(falls[-1])
        return leeway
