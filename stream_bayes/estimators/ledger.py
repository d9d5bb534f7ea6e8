"""Exact sums of the rows seen, so that reverting one leaves no trace of it.

Subtracting from floats cannot do that: beside 1e9, the spread of 1, 2 and 3 is lost to rounding
long before anyone asks for the 1e9 back.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from itertools import zip_longest
from typing import Self, TypeAlias

import numpy as np

from stream_bayes.errors import InputError
from stream_bayes.families.capabilities import Reverts
from stream_bayes.rules.rows import Observed, Row
from stream_bayes.support.types import Floats, State, Stats

Ratio: TypeAlias = tuple[int, int]  # its denominator is a power of two

MOST_ROWS = 1 << 12  # of a block
_BITS = 20  # of a slice: the products of two, summed over a block, fit a float's 53
_ROUNDING = 1e-14  # of statistics that were added up as floats
_TOLERANCE = 1e-4  # for the bound on an error, which is about a hundred times the error


class Ledger:
    """The sums of w, w·x, w·x², w·size and w²·size, as integers over one common unit."""

    def __init__(self) -> None:
        self.sums = [0] * 5
        self.unit = 1
        self.doubts: list[float] = []  # how far off each leading statistic may be, if at all
        self.rounded_mean = 0.0

    @classmethod
    def of_rounded(cls, family: Reverts, stats: Stats, mean_weight: float) -> Self:
        """For rows of which only the statistics are known."""
        ledger, sums = cls(), family.to_sums(tuple(map(Fraction, stats)))
        ledger._deposit([s.as_integer_ratio() for s in (*sums, sums[3] * Fraction(mean_weight))])
        leading = family.from_sums(ledger.sums[:4], ledger.unit)
        counted = family.size_name and all(v % 1 == 0 and v < 2**53 for v in leading)
        if not counted:
            ledger.doubts = [_ROUNDING * abs(value) for value in leading]
            ledger.rounded_mean = leading[1] if family.centred else 0.0
        return ledger

    def add_block(self, rows: Observed) -> None:
        """Add up to `MOST_ROWS` rows."""
        values, sizes, weights, _ = rows.part(~np.isnan(rows.values))
        if weights is not None and (weights != 1).any():
            sizes = np.ones(len(values)) if sizes is None else sizes
            for row in zip(values.tolist(), sizes.tolist(), weights.tolist(), strict=True):
                self.add(*row)
        elif len(values):
            total, squares = _power_sums(values)
            size = (len(values), 1) if sizes is None else _power_sums(sizes)[0]
            self._deposit(((len(values), 1), total, squares, size, size))

    def add(self, value: float, size: float, weight: float, sign: int = 1) -> None:
        x, per_x = value.as_integer_ratio()
        s, per_s = size.as_integer_ratio()
        w, per_w = weight.as_integer_ratio()
        once, per_wx, per_ws = sign * w, per_w * per_x, per_w * per_s
        self._deposit(
            (
                (once, per_w),
                (once * x, per_wx),
                (once * x * x, per_wx * per_x),
                (once * s, per_ws),
                (once * w * s, per_ws * per_w),
            )
        )

    def merge(self, other: "Ledger") -> None:
        self._deposit([(total, other.unit) for total in other.sums])
        self.rounded_mean = max(self.rounded_mean, other.rounded_mean, key=abs)
        self.doubts = list(map(sum, zip_longest(self.doubts, other.doubts, fillvalue=0.0)))

    def remove(self, family: Reverts, row: Row, rows_left: float) -> tuple[list[float], float]:
        """Take a row out. Returns the leading statistics of the rest, and their mean weight."""
        before = self.sums, self.unit
        self.add(*row[:3], -1)
        try:
            stats = self._statistics(family, rows_left)
        except InputError:
            self.sums, self.unit = before
            raise
        return stats, max(self.sums[4], 0) / self.sums[3] if self.sums[3] > 0 else 0.0

    def _statistics(self, family: Reverts, rows_left: float) -> list[float]:
        exact = not any(self.doubts)
        stats = list(family.from_sums(self.sums[:4], self.unit))
        for place, value in enumerate(stats):
            doubt = 0.0 if exact else self.doubts[place]
            if family.centred and place == 1:  # a mean may have any sign
                continue
            if family.centred and place == 2 and not exact:
                if rows_left <= 1:
                    stats[place] = 0.0
                    continue
                shift, last_digit = abs(stats[1] - self.rounded_mean), math.ulp(self.rounded_mean)
                doubt += 4 * shift * last_digit * self.doubts[0] / _ROUNDING
            if value < -100 * doubt or (not rows_left and value > 100 * doubt):
                raise InputError("it is not among the rows that were seen")
            if rows_left and doubt > _TOLERANCE * (value + bool(family.size_name)):
                raise InputError(
                    "it came in a large batch or a run's state, whose rounding hides the rows "
                    "that would be left. Fit those afresh, or use `window`"
                )
            stats[place] = value if value > doubt else 0.0
        if not rows_left and exact and self.sums[1]:
            raise InputError("it is not among the rows that were seen")
        return stats

    def _deposit(self, terms: Sequence[Ratio]) -> None:
        unit = max(self.unit, terms[2][1], terms[4][1], terms[1][1], terms[0][1], terms[3][1])
        finer = unit // self.unit
        self.sums = [
            total * finer + count * (unit // per)
            for total, (count, per) in zip(self.sums, terms, strict=True)
        ]
        self.unit = unit

    def state(self) -> State:
        numbers = [hex(number) for number in (*self.sums, self.unit)]
        return {"numbers": numbers, "doubts": self.doubts, "mean": self.rounded_mean}

    @classmethod
    def from_state(cls, state: State) -> Self:
        ledger = cls()
        *ledger.sums, ledger.unit = (int(number, 16) for number in state["numbers"])
        ledger.doubts, ledger.rounded_mean = state["doubts"], state["mean"]
        return ledger


def _power_sums(values: Floats) -> tuple[Ratio, Ratio]:
    """The exact sum and sum of squares. Values are cut into slices of a few bits each, from the
    top down, whose sums and products floats hold without rounding."""
    shift = _BITS - math.frexp(float(np.abs(values).max()))[1]
    if shift < -2 * _BITS or shift > 900:  # scaling could underflow the smallest, or overflow
        exact = [Fraction(value) for value in values.tolist()]
        return sum(exact).as_integer_ratio(), sum(x * x for x in exact).as_integer_ratio()
    rest = values * 2.0**shift
    slices = [np.rint(rest)]
    rest -= slices[0]
    while rest.any():
        rest *= 2.0**_BITS
        slices.append(np.rint(rest))
        rest -= slices[-1]
    total = squares = 0
    last = len(slices) - 1
    for i, piece in enumerate(slices):
        total += int(piece.sum()) << _BITS * (last - i)
        for j in range(i + 1):
            squares += int(piece.dot(slices[j])) << _BITS * (2 * last - i - j) + (i != j)
    shift += _BITS * last
    if shift < 0:
        return (total << -shift, 1), (squares << -2 * shift, 1)
    return (total, 1 << shift), (squares, 1 << 2 * shift)
