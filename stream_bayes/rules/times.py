"""Times as people and programs write them, read as seconds since 1970 in UTC."""

import itertools
import re
from collections import defaultdict
from typing import Literal

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.rules.keys import as_text
from stream_bayes.rules.numbers import IF_MISSING, NO_NUMBER
from stream_bayes.rules.spellings import pattern_of, read_pattern, to_seconds
from stream_bayes.support.forks import fork_safe, fork_safe_method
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
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", re.ASCII)
_PATTERNS_IN_BULK = 12
_ZONE_IN_BRACKETS = r"(GMT[-+][0-9]{4}) \([^()]*\)$"  # as JavaScript names it, after the offset
_DAY_MONTH_DATE = "day and month"
Vote = tuple[str, str]  # a kind of time, and a cell of that kind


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
        # Whether the source's usual dates need that order, so that it cannot be read without it.
        self._needs_order: bool | None = state.get("needs_order")
        self._given, self._pattern = time_format, None
        if time_format in _UNITS:
            self._numbers = time_format
        elif time_format:
            self._numbers, self._pattern = "epoch", _checked(time_format)

    @property
    def kind(self) -> TimeKind | None:
        return None if self._numbers is None else "number" if self._numbers == "days" else "moment"

    @property
    def reads_epoch_seconds(self) -> bool:
        return self._numbers in ("epoch", "epoch_s") and not self._pattern

    def state(self) -> State:
        order = {"day_first": self._day_first, "needs_order": self._needs_order}
        return {"numbers": self._numbers, **order}

    @fork_safe_method
    def parse(self, column: pl.Series) -> tuple[Floats, Flags]:
        """Seconds, with NaN where there are none, and a flag for each cell that is unreadable."""
        if column.dtype in (pl.Date, pl.Datetime) and self._numbers != "days":
            self._numbers = self._numbers or "epoch"
            return to_seconds(column), np.zeros(len(column), bool)
        if self._numbers is None:
            self.settle(self.votes(column), column.name)
        if column.dtype.is_numeric() and not self._pattern:
            numbers = column.cast(pl.Float64).to_numpy()
            seconds = self._from_numbers(numbers)
            return seconds, np.isnan(seconds) & ~np.isnan(numbers)

        text = as_text(column)
        seconds = self._like_the_first(text)
        bad = np.isnan(seconds)
        if bad.any():
            rows = np.flatnonzero(bad)
            rest = _trimmed(text.gather(rows))
            blank = rest.str.to_lowercase().is_in([*NO_NUMBER, "nat"]).fill_null(True)
            bad[rows] = ~blank.to_numpy()
            seconds[bad] = self._in_any_spelling(rest.filter(~blank))
            bad &= np.isnan(seconds)
        return seconds, bad

    def objection(self, cell: str = "") -> str:
        hint = f". {IF_MISSING}" if cell and not re.search(r"\d", cell) else ""
        if self._given:
            return f"does not fit the time_format {self._given}{hint}"
        if hint:
            return f"is not a time{hint}"
        if self._numbers == "days":
            return "is not a day number, as the other times are"
        if not self._needs_order and _is_ambiguous(cell.strip()):
            return _either_order(cell.strip())
        order = {None: "", True: " with the day first", False: " with the month first"}
        return f"is not a time{order[self._day_first]}. If it is one, describe it in `time_format`"

    @staticmethod
    def votes(column: pl.Series, earlier: str | None = None) -> list[Vote]:
        """The first readable times with their kinds, until two are of the same kind."""
        found: list[Vote] = []
        parts = (_trimmed(as_text(column[at : at + 256])) for at in range(0, len(column), 256))
        for spelling in itertools.chain([earlier], itertools.chain.from_iterable(parts)):
            if spelling and (kind := _kind_of(spelling)):
                found.append((kind, spelling))
                if len(found) > len(dict(found)):
                    break
        return found

    def settle(self, votes: list[Vote], column: str) -> None:
        """Take the kind that two times agree on, or else that of the first which is not 0, since 0
        often stands for a missing time."""
        if not votes:
            return
        agreed = len(votes) > len(dict(votes))
        kind = votes[-1][0] if agreed else min(votes, key=lambda vote: vote[1] == "0")[0]
        first = next(spelling for its_kind, spelling in votes if its_kind == kind)
        if kind == "days" and self._timed and (period := _year_or_month(first)):
            name, pattern = ("month", "%Y%m") if period[1] else ("year", "%Y")
            raise InputError(
                f"In column '{printable(column)}', {period[0]} could be a {name} or a day number. "
                f'Set `time_format` to "{pattern}" or "days".'
            )
        self._numbers = "epoch" if kind == _DAY_MONTH_DATE else kind
        self._needs_order = kind == _DAY_MONTH_DATE or None

    def can_read(self, spelling: str) -> bool:
        """Whether a source's only time so far can be read with no `time_format`."""
        return not (_is_ambiguous(spelling) or (self._timed and _year_or_month(spelling)))

    def _like_the_first(self, text: pl.Series) -> Floats:
        """Read at once all that is spelt as the first value is."""
        sample = (text[0] if len(text) else None) or ""
        if self._pattern:
            return read_pattern(text, self._pattern, sample)
        if self._numbers != "days" and pattern_of(sample, None):
            if self._day_first is None and re.match(_DAY_AND_MONTH, sample):
                if not self._needs_order:
                    return np.full(len(text), np.nan)
                self._settle_order(text.str.strip_chars())
            return read_pattern(text, pattern_of(sample, self._day_first) or "", sample)
        return self._from_numbers(text.cast(pl.Float64, strict=False).to_numpy())

    def _in_any_spelling(self, text: pl.Series) -> Floats:
        seconds = np.full(len(text), np.nan)
        rows = np.arange(len(text))
        if self._day_first is None and not self._pattern and self._numbers != "days":
            if not self._needs_order:
                rows = np.flatnonzero(~_before_the_order_shows(text))
            self._settle_order(text.gather(rows))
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
            if (day_first := _shows_day_first(spelling)) is not None:
                _refuse_year_first(text)
                self._day_first = day_first
                return
            ambiguous = ambiguous or (spelling if _is_ambiguous(spelling) else None)
        if ambiguous:
            raise InputError(
                f"In column '{printable(text.name)}', '{printable(ambiguous)}' "
                f"{_either_order(ambiguous)}."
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


def _trimmed(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().str.replace(_ZONE_IN_BRACKETS, "$1")


def _kind_of(spelling: str) -> str | None:
    if not _NUMBER.fullmatch(spelling):
        if not pattern_of(spelling, None):
            return None
        return _DAY_MONTH_DATE if re.match(_DAY_AND_MONTH, spelling) else "epoch"
    if abs(number := float(spelling)) >= _LARGEST_DAY_NUMBER:
        return "epoch"
    return "days" if np.isnan(_from_digits(np.array([number]))[0]) else "dates"


def _year_or_month(spelling: str) -> re.Match[str] | None:
    return _YEAR_OR_MONTH.fullmatch(spelling.removesuffix(".0"))


def _day_and_month(spelling: str) -> tuple[int, int] | None:
    """The two numbers that a date begins with, if their order matters."""
    if match := re.match(_DAY_AND_MONTH, spelling):
        low, high = sorted(pair := (int(match[1]), int(match[2])))
        if 0 < low <= 12 and low < high <= 31 and pattern_of(spelling, None):
            return pair
    return None


def _is_ambiguous(spelling: str) -> bool:
    return bool((pair := _day_and_month(spelling)) and max(pair) <= 12)


def _shows_day_first(spelling: str) -> bool | None:
    pair = _day_and_month(spelling)
    return pair[0] > 12 if pair and max(pair) > 12 else None


def _before_the_order_shows(text: pl.Series) -> Flags:
    """The dates that can be read both ways, with none before them that settles which."""
    found = np.zeros(len(text), bool)
    for row in text.str.contains(_DAY_AND_MONTH).arg_true():
        if _shows_day_first(text[row]) is not None:
            break
        found[row] = _is_ambiguous(text[row])
    return found


def _either_order(spelling: str) -> str:
    patterns = " or ".join(f'"{pattern_of(spelling, first)}"' for first in (True, False))
    return f"could have the day or the month first. Set `time_format` to {patterns}"


@fork_safe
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
