"""When a stream began and ended, as far as its own times show that."""

import math
from dataclasses import dataclass, field

import numpy as np

from stream_bayes.support.types import Floats
from stream_bayes.table.memory import ROUNDING

_NEIGHBOURS = 256  # distinct times
_FEWEST_ROWS = 30  # in the first period, to tell stragglers by
_SPARSE = 0.25  # of the rate after the first row


@dataclass
class Edges:
    """A period at either end counts as whole, unless the stretch of it without rows is longer than
    any gap between the times near by. So dates fill whole days, and a few rows prove nothing."""

    earliest: list[float] = field(default_factory=list)
    latest: list[float] = field(default_factory=list)
    first: float | None = None  # the time of the row that was read first
    before_first: int = 0  # rows
    after_first: int = 0  # rows, within a period of it

    def note_opening(self, times: Floats, period: float) -> None:
        self.first = first = float(times[0]) if self.first is None else self.first
        self.earliest = np.union1d(self.earliest, times)[:_NEIGHBOURS].tolist()
        self.before_first += int(np.sum(times < first))
        self.after_first += int(np.sum((times >= first) & (times < first + period)))

    def note(self, times: Floats) -> None:
        self.latest = np.union1d(self.latest, times)[-_NEIGHBOURS:].tolist()

    def beginning(self, start: float, period: float) -> float:
        """Given the start of the earliest row's period.

        A log opens with a few slow requests that began before it did. They are no sign that the
        time back to them was watched, but only as much as so many rows usually take.
        """
        assert self.first is not None
        worth = period * self.before_first / max(self.after_first, 1)
        if self.after_first >= _FEWEST_ROWS and worth < _SPARSE * (self.first - self.earliest[0]):
            return self.first - worth
        longest = np.diff(self.earliest).max(initial=0.0)
        return self.earliest[0] if 0 < longest < self.earliest[0] - start + ROUNDING else start

    def ending(self, end: float, at_least: float) -> float:
        """Given the end of the latest row's period. It is infinite if that was watched whole."""
        gaps = np.diff(self.latest)
        if not len(gaps) or end - self.latest[-1] <= gaps.max() + ROUNDING:
            return math.inf
        return max(self.latest[-1], at_least) + float(gaps.mean())
