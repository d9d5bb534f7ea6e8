"""Tests on one column, such as `status >= 500`, for `value` and `where`."""

import logging
import operator
import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.inputs.names import STRAIGHT_QUOTES
from stream_bayes.rules.keys import as_text, for_each_distinct, tidy_keys
from stream_bayes.rules.numbers import MISSING_WORDS, TRUTH_WORDS, read_numbers
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats

logger = logging.getLogger(__name__)

_COMPARISONS = {
    "==": operator.eq,
    "=": operator.eq,
    "!=": operator.ne,
    ">=": operator.ge,
    "<=": operator.le,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION = re.compile(
    r"""\s*(?:`(?P<quoted>[^`]+)`|(?P<column>[^<>=!`]+?))\s*(?P<sign>[=!<>]=|[=<>])\s*
    (?:(?P<number>[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      |(?P<quote>["'“‘])(?P<text>(?:(?!(?P=quote)).)*)["'”’]
      |(?P<word>\w[\w./-]*))\s*""",
    re.VERBOSE,
)
_HOW = (
    'Compare one column with one value, as in: status >= 500, or answer == "agree". '
    "If it is a column's name, put it in backticks."
)


class NumberCondition:
    def __init__(self, column: str, sign: str, number: float) -> None:
        self.column, self._compare, self._number = column, _COMPARISONS[sign], number

    def test(self, column: pl.Series) -> tuple[Floats, Flags]:
        """1 where it holds, 0 where not and NaN where unknown; and which cells are no numbers."""
        values, bad = read_numbers(column)
        # In single precision, 0.1 is a little more than the 0.1 that was typed.
        number = float(np.float32(self._number)) if column.dtype == pl.Float32 else self._number
        return np.where(np.isnan(values), np.nan, self._compare(values, number)), bad


class TextCondition:
    def __init__(self, column: str, choices: Iterable[str], negated: bool = False) -> None:
        self.column, self._negated = column, negated
        tidy = tidy_keys(pl.Series(list(choices), dtype=pl.String))
        self._choices = {choice.translate(STRAIGHT_QUOTES) for choice in tidy}
        self._lowered = {choice.lower() for choice in self._choices}
        self._warned = False

    def test(self, column: pl.Series) -> tuple[Floats, Flags]:
        found = for_each_distinct(
            as_text(column),
            lambda cells: [self._answer(c or "") for c in tidy_keys(cells).to_list()],
        )
        return found.to_numpy(), np.zeros(len(column), bool)

    def _answer(self, cell: str) -> float:
        cell = cell if cell.isascii() else cell.translate(STRAIGHT_QUOTES)
        lowered = cell.lower()
        is_flag = lowered in ("true", "false", "yes", "no") and lowered in self._lowered
        # pandas writes 2020 as 2020.0 once its column has a gap.
        is_whole = cell.endswith(".0") and cell[:-2].isdigit() and cell[:-2] in self._choices
        if cell in self._choices or is_flag or is_whole:
            return float(not self._negated)
        if lowered in MISSING_WORDS:
            return np.nan
        if lowered in self._lowered and not self._warned:
            self._warned = True
            logger.warning(
                "Column '%s' holds '%s', which does not match because its case differs.",
                printable(self.column),
                printable(cell, 60),
            )
        return float(self._negated)


Condition = NumberCondition | TextCondition


def parse_condition(text: str) -> Condition | None:
    """The condition that this text states, or None if it is a column's name."""
    match = _CONDITION.fullmatch(text)
    if not match:
        if re.search(r"[=!<>]=", text) and not re.fullmatch(r"`[^`]+`|.*\?\s*", text):
            raise ConfigError(f"Cannot read the condition {text!r}. {_HOW}")
        return None
    column, sign, word = match["quoted"] or match["column"], match["sign"], match["word"]
    if match["number"]:
        return NumberCondition(column, sign, float(match["number"]))
    if sign not in ("==", "=", "!="):
        raise ConfigError(f"In the condition {text!r}, {sign} needs a number on its right.")
    if word and word.lower() in ("true", "false"):
        return NumberCondition(column, sign, TRUTH_WORDS[word.lower()])
    return TextCondition(column, [word or match["text"]], negated=sign == "!=")


def parse_where(where: dict[str, tuple[str, ...]] | str | None) -> list[Condition]:
    if not isinstance(where, str):
        return [TextCondition(column, choices) for column, choices in (where or {}).items()]
    if condition := parse_condition(where):
        return [condition]
    raise ConfigError(f"`where` is not a condition: {where!r}. {_HOW}")
