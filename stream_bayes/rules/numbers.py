"""Numbers as people write them."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_bayes.rules.keys import FEW_ROWS, as_text, for_each_distinct
from stream_bayes.rules.quantities import DURATION, PERCENT, read_quantities
from stream_bayes.support.types import Flags, Floats, Ids, State

_DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\N{MINUS SIGN}\N{FULLWIDTH HYPHEN-MINUS}"
MISSING_WORDS = frozenset(
    ["", "na", "n/a", "#n/a", "null", "nan", *(dash * n for dash in _DASHES for n in range(1, 6))]
)
TRUTH_WORDS = dict.fromkeys(("true", "yes", "y", "on"), 1.0)
TRUTH_WORDS |= dict.fromkeys(("false", "no", "n", "off"), 0.0)
# "None" is a fair answer to a survey's question, so it is missing only among numbers and times.
NO_NUMBER = (*MISSING_WORDS, "none")
_WORDS = TRUTH_WORDS | dict.fromkeys(NO_NUMBER, np.nan)
_TYPESET = str.maketrans("\N{MINUS SIGN}\N{EN DASH}－．", "---.")
_PLAIN = re.compile(r"-?\d*\.?\d+(?:[eE][-+]?\d+)?")  # in any script's digits
NO_UNIT = ""
_NAMES = {PERCENT: "percentages", DURATION: "durations"}
IF_MISSING = "If it stands for a missing value, add it to `missing` (for `fit`, --missing)"


def read_numbers(column: pl.Series) -> tuple[Floats, Flags]:
    """The values, with NaN where there is none, and a flag for each cell that is unreadable.

    >>> numbers, bad = read_numbers(pl.Series([" 8.0", "yes", "n/a", "eight"]))
    >>> numbers.tolist(), bad.tolist()
    ([8.0, 1.0, nan, nan], [False, False, False, True])
    """
    values, bad = _read_plain(column)
    return (
        NumberReader().read(column)
        if not column.dtype.is_numeric() and bad.any()
        else (values, bad)
    )


class NumberReader:
    """Reads one column, batch after batch, and holds it to the unit of its first numbers.

    >>> NumberReader().read(pl.Series(["250ms", "0", "1.5s", "7", "5%"]))[0].tolist()
    [0.25, 0.0, 1.5, nan, nan]
    """

    def __init__(self, decimal: str | None = None, state: State | None = None) -> None:
        state = state or {}
        self.unit: str | None = state.get("unit")
        self._mark: str | None = decimal or state.get("mark")  # of the numbers that have a unit
        self._in_another_unit: set[str] = set()
        self._in_doubt: set[str] = set()

    def state(self) -> State:
        return {"unit": self.unit, "mark": self._mark}

    def expect(self, unit: str | None) -> None:
        """Take the unit of a constant that the column is compared with, unless it has one."""
        if unit and self.unit is None:
            self.unit = unit

    def read(self, column: pl.Series, counted: Flags | None = None) -> tuple[Floats, Flags]:
        """As `read_numbers`. Only the `counted` rows decide the column's unit and decimal mark."""
        self._in_another_unit, self._in_doubt = set(), set()
        values, bad = _read_plain(column)
        if self.unit == NO_UNIT and not bad.any():
            return values, bad
        counted = np.ones(len(column), bool) if counted is None else counted
        # Zero is the same in every unit.
        groups = {NO_UNIT: np.flatnonzero(np.abs(values) > 0)}
        if bad.any():
            groups |= self._read_units(as_text(column), values, bad, counted)
        firsts = {u: at[counted[at].argmax()] for u, at in groups.items() if counted[at].any()}
        if self.unit is None and firsts:
            self.unit = min(firsts, key=firsts.__getitem__)
        for unit, rows in groups.items():
            if len(rows) and not self._fits(unit):
                values = values.copy()
                values[rows], bad[rows] = np.nan, True
                self._in_another_unit.update(as_text(column[rows]).unique())
        return values, bad

    def objection(self, cell: str) -> str:
        """Why a cell of the latest batch was refused."""
        if cell in self._in_another_unit:
            if not self.unit:
                return "is not a number like those before it: it has a unit, and they have none"
            held = _NAMES.get(self.unit, f"amounts in {self.unit}")
            return f"has another unit: the column is read as {held}, and units cannot be mixed"
        if cell in self._in_doubt:
            return 'has a decimal mark that is in doubt. Set `decimal` to "." or ","'
        if re.fullmatch(r"[-+ ]*[\d. ]*,[\d., ]+", cell):
            return "is not a number here. Write it with a decimal point and no commas"
        return "is not a number" + ("" if re.match(r"\W*\d", cell) else f". {IF_MISSING}")

    def _fits(self, unit: str) -> bool:
        # An amount may lack its currency's sign. But 300 among durations could be in any unit.
        return self.unit in (None, unit) or (unit == NO_UNIT and _is_currency(self.unit))

    def _read_units(
        self, text: pl.Series, values: Floats, bad: Flags, counted: Flags
    ) -> dict[str, Ids]:
        """Fill in the values that have a unit, and give the rows of each unit."""
        rows = np.flatnonzero(bad)
        cells = text.gather(rows).str.strip_chars().alias("cell")
        distinct = cells.unique()
        found = read_quantities(distinct).with_columns(distinct)
        found = cells.to_frame().join(found, "cell", "left", maintain_order="left")
        read = self._by_mark(found, counted[rows])
        values[rows], bad[rows] = read, np.isnan(read)
        in_doubt = bad[rows] & found["point"].fill_null(found["comma"]).is_not_null().to_numpy()
        self._in_doubt.update(text[rows[in_doubt]].unique())
        units = found["unit"].fill_null(NO_UNIT)
        return {
            unit: rows[(units == unit).to_numpy() & ~np.isnan(read)]
            for unit in units.unique()
            if unit
        }

    def _by_mark(self, found: pl.DataFrame, counted: Flags) -> Floats:
        """The first number that can be read only one way settles the mark for those after it."""
        point, comma, usual = (found[name].to_numpy() for name in ("point", "comma", "usual"))
        start = 0
        if self._mark is None:
            telling = (np.isnan(point) != np.isnan(comma)) & counted
            if not telling.any():
                return usual
            start = int(telling.argmax())
            self._mark = "," if np.isnan(point[start]) else "."
        return np.concatenate([usual[:start], (point if self._mark == "." else comma)[start:]])


def _is_currency(unit: str | None) -> bool:
    return bool(unit) and unit not in _NAMES


def without_words(column: pl.Series, words: Sequence[str]) -> pl.Series:
    """The column with null for each of these words, in any case. A word that is a number, such as
    -999, matches by value.

    >>> without_words(pl.Series(["Absent ", "-999.0", "3"]), ["absent", "-999"]).to_list()
    [None, None, '3']
    """
    lowered = pl.Series([word.strip().lower() for word in words], dtype=pl.String)
    numbers = lowered.cast(pl.Float64, strict=False).drop_nulls()
    if column.dtype.is_numeric():
        like = column.dtype if column.dtype.is_float() else pl.Float64
        absent = column.cast(like).is_in(numbers.cast(like).to_list())
    else:
        text = as_text(column).str.strip_chars()
        absent = text.str.to_lowercase().is_in(lowered.to_list())
        if len(numbers):
            absent |= text.cast(pl.Float64, strict=False).is_in(numbers.to_list())
    return column.set(absent.fill_null(False), None) if absent.any() else column


def _read_plain(column: pl.Series) -> tuple[Floats, Flags]:
    bad = np.zeros(len(column), bool)
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64).to_numpy(), bad
    text = as_text(column)
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() == text.null_count():
        return plain.to_numpy(), bad

    values = plain.to_numpy(writable=True)
    rest = np.flatnonzero(np.isnan(values))
    if len(text) > FEW_ROWS:
        text = text.gather(rest)
        values[rest] = text.str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
        unread = np.isnan(values[rest])
        rest, text = rest[unread], text.filter(unread)
    else:
        rest = np.arange(len(text))
    found = for_each_distinct(text, _read_untidy)
    values[rest] = found.to_numpy()
    if found.has_nulls():
        bad[rest] = found.is_null().to_numpy()
    return values, bad


def _read_untidy(text: pl.Series) -> list[float | None]:
    cells = [(cell or "").strip() for cell in text.to_list()]
    numbers = pl.Series(cells, dtype=pl.String).cast(pl.Float64, strict=False).to_list()
    return [_meaning(cell) if n is None else n for cell, n in zip(cells, numbers, strict=True)]


def _meaning(word: str) -> float | None:
    if not word.isascii() and _PLAIN.fullmatch(plain := word.translate(_TYPESET)):
        return float(plain)
    return _WORDS.get(word.lower())
