"""Telling a column of shares, given with `trials` by mistake, from partial credit."""

import re

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.support.text import printable
from stream_bayes.support.types import Floats, State

_ROWS_TO_JUDGE = 1000
_ROWS_AT_ONCE = 1 << 14
_MANY_TRIALS = 20
_PERCENT_NAME = re.compile(r"%|pct|percent", re.IGNORECASE)


class ShareCheck:
    """Successes pass 1 sooner or later, where there are several trials. Shares never do.

    >>> check = ShareCheck("share")
    >>> check.add(np.array([0.44, 0.45]), np.array([2001.0, 1360.0]))
    >>> check.looks_like_shares(fewest_rows=1)
    True
    """

    def __init__(self, column: str, state: State | None = None) -> None:
        state = state or {}
        self._column = column
        self._whole = 100 if _PERCENT_NAME.search(column) else 1
        self._rows: int = state.get("rows", 0)
        self._above_zero: int = state.get("above_zero", 0)
        self._telling: int = state.get("telling", 0)
        self._highest: float = state.get("highest", 0.0)

    def state(self) -> State:
        counts = {"rows": self._rows, "above_zero": self._above_zero, "telling": self._telling}
        return counts | {"highest": self._highest}

    @property
    def open(self) -> bool:
        """Whether more rows could change the answer."""
        return self._rows < _ROWS_TO_JUDGE and self._highest <= self._whole

    def add(self, values: Floats, trials: Floats) -> None:
        several = np.flatnonzero(trials > 1)[: _ROWS_TO_JUDGE - self._rows]
        values, trials = values[several], trials[several]
        # Marks come in halves and quarters. A share of a few trials gives whole successes.
        successes = values * trials
        gives_whole = np.abs(successes - successes.round()) <= 0.005 * trials
        of_few = gives_whole & (values * 4 % 1 != 0) & (trials > 2)
        telling = np.where(values < 1, (trials >= _MANY_TRIALS) | of_few, trials > 100)
        self._rows += len(values)
        self._above_zero += int(np.count_nonzero(values))
        self._telling += int(np.count_nonzero(telling & ((values % 1 != 0) | (values > 1))))
        self._highest = max(self._highest, float(values.max(initial=0)))

    def looks_like_shares(self, fewest_rows: int | None = None) -> bool:
        """By default it says so only once no later row could change the answer."""
        if self._rows < (fewest_rows or _ROWS_TO_JUDGE) or self._highest > self._whole:
            return False
        return 0 < self._above_zero <= 5 * self._telling

    def objection(self, trials: str | float | None) -> str:
        name = printable(trials) if isinstance(trials, str) else "COLUMN"
        weighted = (
            f"in place of `trials` write `weight: {name}` and `weights: frequency` (for `fit`, "
            f"--weight {name} --weights frequency)"
        )
        if self._highest > 1:
            weighted = f"divide these percentages by 100, and {weighted}"
        elif not isinstance(trials, str):
            weighted = f"put the trials in a column, and {weighted}"
        return (
            f"column '{printable(self._column)}' looks like shares, but with `trials` the `value` "
            f"is a number of successes. Name a column of successes, or {weighted}. If it does "
            "count successes, set the source's `partial_credit: true` (--partial-credit)."
        )


def refuse_shares(column: str, first_cells: pl.Series, values: Floats, trials: Floats) -> None:
    """Raise if a column given from Python holds shares where `trials` needs successes."""
    check = ShareCheck(column)
    for start in range(0, len(values), _ROWS_AT_ONCE):
        some, of = values[start : start + _ROWS_AT_ONCE], trials[start : start + _ROWS_AT_ONCE]
        if (known := (of > 1) & ~np.isnan(some)).any():
            check.add(some[known], of[known])
        if not check.open:
            break
    in_percent = first_cells.dtype == pl.String and "%" in "".join(first_cells.drop_nulls())
    if (in_percent and (trials > 1).any()) or check.looks_like_shares(fewest_rows=1):
        raise InputError(
            f"column '{printable(column)}' looks like shares, but with `trials` the value is a "
            "number of successes. Name a column of successes, or give shares from 0 to 1 with "
            "`weight` in place of `trials`. If it does count successes, pass partial_credit=True."
        )
