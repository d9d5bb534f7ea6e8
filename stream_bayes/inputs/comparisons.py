"""The tests of one column that conditions are made of."""

import difflib
import logging
import operator
import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from stream_bayes.inputs.names import STRAIGHT_QUOTES
from stream_bayes.rules.keys import as_text, for_each_distinct, tidy_keys
from stream_bayes.rules.numbers import MISSING_WORDS, NumberReader
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats

logger = logging.getLogger(__name__)

_OPERATORS = {
    "==": operator.eq,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_STATUS_CLASS = re.compile(r"[1-5]xx|[45]\dx", re.IGNORECASE)
_MOST_KEPT, _MOST_SHOWN = 200, 8


class NumberComparison:
    def __init__(self, column: str, sign: str, number: float, unit: str | None, typed: str) -> None:
        self.column, self.unit = column, unit
        self._compare, self._number = _OPERATORS[sign], number
        self.unmatched = [f"{sign} {typed}"]
        self._seen: dict[float, str] = {}

    def test(self, cells: pl.Series, rows: Flags, reader: NumberReader) -> tuple[Floats, Flags]:
        """1 where it holds, 0 where not and NaN where unknown; and which cells are no numbers."""
        values, bad = reader.read(cells, rows)
        # In single precision, 0.1 is a little more than the 0.1 that was typed.
        number = float(np.float32(self._number)) if cells.dtype == pl.Float32 else self._number
        holds, unknown = self._compare(values, number), np.isnan(values)
        if self.unmatched and holds.any():
            self.unmatched = []
        elif self.unmatched and not unknown.all():
            self._note(values, cells)
        return np.where(unknown, np.nan, holds) if unknown.any() else holds.astype(float), bad

    def _note(self, values: Floats, cells: pl.Series) -> None:
        """Keep the lowest few values and the highest, as they were written."""
        ends = [int((values == end.reduce(values)).argmax()) for end in (np.fmin, np.fmax)]
        seen = dict(self._seen)
        for row in [*ends, *range(min(len(values), 4 * _MOST_SHOWN))]:
            if (value := values.item(row)) == value and value not in seen:
                seen[value] = str(cells[row]).removesuffix(".0")
        order = sorted(seen)
        self._seen = {value: seen[value] for value in [*order[:_MOST_SHOWN], order[-1]]}

    def occurred(self) -> str:
        seen = [printable(cell.strip(), 30) for cell in self._seen.values()]
        return f"from {seen[0]} to {seen[-1]}" if len(seen) > _MOST_SHOWN else ", ".join(seen)


class TextComparison:
    """Whether a cell is one of some choices. A choice such as 4xx is also any status it fits."""

    def __init__(self, column: str, choices: Iterable[str]) -> None:
        self.column = column
        tidy = tidy_keys(pl.Series(list(choices), dtype=pl.String))
        typed = [choice.translate(STRAIGHT_QUOTES) for choice in tidy]
        self._choices = {
            status: choice
            for choice in filter(_STATUS_CLASS.fullmatch, typed)
            for status in map(str, range(100, 600))
            if status.startswith(choice.rstrip("xX"))
        } | {choice: choice for choice in typed}
        self._lowered = {choice.lower(): choice for choice in typed}
        self._unmatched = dict.fromkeys(typed)
        self._seen: set[str] = set()
        self._warned = False

    @property
    def unmatched(self) -> list[str]:
        return [f"== '{choice}'" for choice in self._unmatched]

    def test(self, cells: pl.Series) -> Floats:
        return for_each_distinct(
            as_text(cells), lambda text: [self._answer(c or "") for c in tidy_keys(text).to_list()]
        ).to_numpy()

    def occurred(self) -> str:
        seen = sorted(self._seen)
        near = [c for choice in self._unmatched for c in difflib.get_close_matches(choice, seen)]
        shown = list(dict.fromkeys([*near, *seen]))[:_MOST_SHOWN]
        more = ", ..." if len(seen) > len(shown) else ""
        return ", ".join(f"'{printable(cell, 40)}'" for cell in shown) + more

    def _answer(self, cell: str) -> float:
        cell = cell if cell.isascii() else cell.translate(STRAIGHT_QUOTES)
        lowered, choice = cell.lower(), self._choices.get(cell)
        if choice is None and lowered in ("true", "false", "yes", "no", "on", "off"):
            choice = self._lowered.get(lowered)
        # pandas writes 2020 as 2020.0 once its column has a gap.
        if choice is None and cell.endswith(".0") and cell[:-2].isdigit():
            choice = self._choices.get(cell[:-2])
        if choice is not None:
            self._unmatched.pop(choice, None)
            return 1.0
        if lowered in MISSING_WORDS:
            return np.nan
        if self._unmatched and len(self._seen) < _MOST_KEPT:
            self._seen.add(cell[:100])
        if lowered in self._lowered and not self._warned:
            self._warned = True
            logger.warning(
                "Column '%s' holds '%s', which does not match because its case differs.",
                printable(self.column),
                printable(cell, 60),
            )
        return 0.0


Comparison = NumberComparison | TextComparison
