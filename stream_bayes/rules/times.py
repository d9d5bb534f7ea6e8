"""Times as people and programs write them, read as seconds since 1970 in UTC."""

import re
from collections import defaultdict
from typing import Literal

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.rules.keys import as_text
from stream_bayes.rules.numbers import NO_NUMBER
from stream_bayes.rules.spellings import pattern_of, read_pattern, to_seconds
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats, State

TimeKind = Literal["number", "moment"]

DAY = 86400.0
_PER_SECOND = {"epoch_s": 1.0, "epoch_ms": 1e3, "epoch_us": 1e6, "epoch_ns": 1e9}
_UNITS = ("days", *_PER_SECOND)
_LARGEST_DAY_NUMBER = 1e8
# The years 1979 to 2286, in any unit. 202401051030 lies outside, and is not taken for one.
_FIRST_EPOCH, _LAST_EPOCH = 3e8, 1e10
_DAY_AND_MONTH = r"^([0-9][0-9]?)[-/.]([0-9][0-9]?)[-/.]"
_SHORT_DATE = r"^[0-9]{2}[/.][0-9]{2}[/.][0-9]{2}(?:[^0-9]|$)"
_YEAR_OR_MONTH = re.compile(r"(?:19|20)\d\d(0[1-9]|1[0-2])?")
_PATTERNS_IN_BULK = 12


class TimeParser:
    """Reads one column, batch after batch, and remembers what its earlier values settled.

    >>> seconds, bad = TimeParser().parse(pl.Series(["1970-01-02", "2 Jan 1970 01:00", "soon"]))
    >>> seconds.tolist(), bad.tolist()
    ([86400.0, 90000.0, nan], [False, False, True])
    """

    def __init__(
        self, time_format: str | None = None, state: State | None = None, timed: bool = False
    ) -> None:
        state, self._timed = state or {}, timed
        # What a number means: one of the units, "epoch" in any of them, or "dates" as in 20240131.
        self._numbers: str | None = state.get("numbers")
        self._day_first: bool | None = state.get("day_first")
        self._given, self._pattern = time_format, None
        if time_format in _UNITS:
            self._numbers = time_format
        elif time_format:
            self._numbers, self._pattern = "epoch", _checked(time_format)

    @property
    def kind(self) -> TimeKind | None:
        return None if self._numbers is None else "number" if self._numbers == "days" else "moment"

    def state(self) -> State:
        return {"numbers": self._numbers, "day_first": self._day_first}

    def parse(self, column: pl.Series) -> tuple[Floats, Flags]:
        """Seconds, with NaN where there are none, and which of those held something else."""
        if column.dtype in (pl.Date, pl.Datetime) and self._numbers != "days":
            self._numbers = self._numbers or "epoch"
            return to_seconds(column), np.zeros(len(column), bool)
        if column.dtype.is_numeric() and not self._pattern:
            numbers = column.cast(pl.Float64).to_numpy()
            if self._numbers is None and (known := np.isfinite(numbers)).any():
                self._numbers = self._meaning_of(numbers[known.argmax()], column.name)
            seconds = self._from_numbers(numbers)
            return seconds, np.isnan(seconds) & ~np.isnan(numbers)

        text = as_text(column)
        if self._numbers is None:
            self._settle_kind(text.str.strip_chars())
        seconds = self._like_the_first(text)
        bad = np.isnan(seconds)
        if bad.any():
            rows = np.flatnonzero(bad)
            rest = text.gather(rows).str.strip_chars()
            blank = rest.str.to_lowercase().is_in([*NO_NUMBER, "nat"]).fill_null(True)
            bad[rows] = ~blank.to_numpy()
            seconds[bad] = self._in_any_spelling(rest.filter(~blank))
            bad &= np.isnan(seconds)
        return seconds, bad

    def objection(self) -> str:
        if self._given:
            return f"does not fit the time_format {self._given}"
        if self._numbers == "days":
            return "is not a day number, as the times before it are"
        order = {None: "", True: " with the day first", False: " with the month first"}
        return f"is not a time{order[self._day_first]}. If it is one, describe it in `time_format`"

    def _settle_kind(self, text: pl.Series) -> None:
        for spelling, number in zip(text, text.cast(pl.Float64, strict=False), strict=True):
            if number is not None and np.isfinite(number):
                self._numbers = self._meaning_of(number, text.name)
                return
            if spelling and pattern_of(spelling, None):
                self._numbers = "epoch"
                return

    def _meaning_of(self, first: float, column: str) -> str:
        if abs(first) >= _LARGEST_DAY_NUMBER:
            return "epoch"
        if self._timed and (period := _YEAR_OR_MONTH.fullmatch(f"{first:.15g}")):
            kind, pattern = ("month", "%Y%m") if period[1] else ("year", "%Y")
            raise InputError(
                f"In column '{printable(column)}', {period[0]} could be a {kind} or a day number. "
                f'Set `time_format` to "{pattern}" or "days".'
            )
        return "days" if np.isnan(_from_digits(np.array([first]))[0]) else "dates"

    def _like_the_first(self, text: pl.Series) -> Floats:
        """Read at once all that is spelt as the first value is."""
        sample = (text[0] if len(text) else None) or ""
        if self._pattern:
            return read_pattern(text, self._pattern, sample)
        if self._numbers != "days" and pattern_of(sample, None):
            if self._day_first is None and re.match(_DAY_AND_MONTH, sample):
                self._settle_order(text.str.strip_chars())
            return read_pattern(text, pattern_of(sample, self._day_first) or "", sample)
        return self._from_numbers(text.cast(pl.Float64, strict=False).to_numpy())

    def _in_any_spelling(self, text: pl.Series) -> Floats:
        seconds = np.full(len(text), np.nan)
        if self._day_first is None and not self._pattern and self._numbers != "days":
            self._settle_order(text)
        rows = np.arange(len(text))
        for _ in range(_PATTERNS_IN_BULK):
            if not len(rows):
                return seconds
            seconds[rows] = self._like_the_first(text.gather(rows))
            unread = np.isnan(seconds[rows])
            rows = rows[unread]
            if unread.all():
                break
        rest = text.gather(rows)
        seconds[rows] = self._by_spelling(rest)
        return seconds

    def _by_spelling(self, text: pl.Series) -> Floats:
        if self._pattern:
            seconds = read_pattern(text, self._pattern)
        else:
            seconds = self._from_numbers(text.cast(pl.Float64, strict=False).to_numpy())
        # A workbook's own dates come as ISO text, whatever pattern its text cells need.
        only_iso = self._pattern is not None
        if self._numbers == "days" or (self._pattern or "").startswith("%Y-"):
            return seconds
        by_pattern = defaultdict(list)
        for spelling in text.unique():
            pattern = pattern_of(spelling, self._day_first)
            if pattern and (not only_iso or pattern.startswith("%Y-%m-%d")):
                by_pattern[pattern].append(spelling)
        if by_pattern:
            groups = {pattern: pl.Series(group) for pattern, group in by_pattern.items()}
            read = np.concatenate([read_pattern(group, key) for key, group in groups.items()])
            found = text.replace_strict(pl.concat(groups.values()), pl.Series(read), default=np.nan)
            seconds = np.where(np.isnan(seconds), found.to_numpy(), seconds)
        return seconds

    def _settle_order(self, text: pl.Series) -> None:
        """Learn from the first date that can be read only one way."""
        ambiguous = None
        for spelling in text.filter(text.str.head(6).is_first_distinct()).drop_nulls():
            if match := re.match(_DAY_AND_MONTH, spelling):
                low, high = sorted((int(match[1]), int(match[2])))
                if not (0 < low <= 12 and low < high <= 31 and pattern_of(spelling, None)):
                    continue
                if high > 12:
                    _refuse_year_first(text)
                    self._day_first = int(match[1]) == high
                    return
                ambiguous = ambiguous or spelling
        if ambiguous:
            raise InputError(
                f"In column '{printable(text.name)}', '{printable(ambiguous)}' could have the day "
                f'or the month first. Set `time_format` to "{pattern_of(ambiguous, True)}" or '
                f'"{pattern_of(ambiguous, False)}".'
            )

    def _from_numbers(self, numbers: Floats) -> Floats:
        if self._numbers == "days":
            largest = 1e100 if self._given else _LARGEST_DAY_NUMBER
            return np.where(np.abs(numbers) < largest, numbers, np.nan) * DAY
        if self._numbers == "dates":
            return _from_digits(numbers)
        if self._numbers in _PER_SECOND:
            return np.where(np.abs(numbers) < 1e100, numbers, np.nan) / _PER_SECOND[self._numbers]
        return _from_epoch(numbers)


def _checked(pattern: str) -> str:
    how = f'Write a pattern such as "%d/%m/%Y %H:%M", or one of {", ".join(_UNITS)}.'
    if not re.search("%[-_0]?[YyGFDxcs+]", pattern):
        raise ConfigError(f"The time_format {pattern!r} has no year. {how}")
    if "%Z" in pattern:
        raise ConfigError("A zone's name (%Z) does not fix its offset. Use %z, or spell it out.")
    try:
        read_pattern(pl.Series(["0"]), pattern)
    except pl.exceptions.PolarsError as error:
        raise ConfigError(f"Cannot use the time_format {pattern!r}. {how}") from error
    return pattern


def _refuse_year_first(text: pl.Series) -> None:
    """24/02/13 and 24/02/14 are a day apart in some logs, and a year apart in a spreadsheet."""
    dates = text.filter(text.str.contains(_SHORT_DATE)).str.head(8).unique(maintain_order=True)
    if dates.str.head(2).n_unique() == 1 and dates.str.tail(2).n_unique() > 1:
        spelling = text.filter(text.str.starts_with(dates[0]))[0]
        if int(spelling[:2]) > 12 and (pattern := pattern_of(spelling, True)):
            raise InputError(
                f"In column '{printable(text.name)}', '{printable(spelling)}' could have the day "
                f'or the year first. Set `time_format` to "{pattern}" or '
                f'"%y{pattern[2:6]}%d{pattern[8:]}".'
            )


def _from_epoch(numbers: Floats) -> Floats:
    seconds = np.full(len(numbers), np.nan)
    highest, lowest = np.fmax.reduce(numbers, initial=0), np.fmin.reduce(numbers, initial=np.inf)
    for unit in _PER_SECOND.values():
        first, last = _FIRST_EPOCH * unit, _LAST_EPOCH * unit
        if first <= lowest and highest < last:
            return numbers / unit
        if first <= highest and lowest < last:
            np.divide(numbers, unit, out=seconds, where=(first <= numbers) & (numbers < last))
    return seconds


def _from_digits(numbers: Floats) -> Floats:
    """Dates such as 20240131."""
    dates = pl.Series(np.where((numbers > 18e6) & (numbers < 22e6), numbers, np.nan))
    return read_pattern(as_text(dates), "%Y%m%d")
