"""Times as people and programs write them, read as seconds since 1970 in UTC."""

import re
from collections import defaultdict
from typing import Literal

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.inputs.keys import as_text
from stream_bayes.inputs.numbers import MISSING_WORDS
from stream_bayes.text import printable
from stream_bayes.types import Flags, Floats, State

TimeKind = Literal["number", "moment"]

DAY = 86400.0
_UNITS = {"days": 1 / DAY, "epoch_s": 1.0, "epoch_ms": 1e3, "epoch_us": 1e6, "epoch_ns": 1e9}
_LARGEST_DAY_NUMBER = 1e8
# The years 1979 to 2286, in each unit. 202401051030 lies outside, and is not taken for one.
_EPOCH_SECONDS = (3e8, 1e10)
# %Y also reads "24", as a year in antiquity.
_YEAR_1000 = -30_610_224_000.0

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DAY_AND_MONTH = re.compile(r"(\d\d?)([-/.])(\d\d?)\2\d\d")
# Each spelling of a date, and the template of its format. {order} is settled by the data.
_DATES = [
    (re.compile(pattern, re.IGNORECASE | re.ASCII), template)
    for pattern, template in (
        (r"\d{4}([-/.])\d\d?\1\d\d?", r"%Y\1%m\1%d"),
        (r"\d{4}-\d\d$", "%Y-%m"),
        (r"\d{8}(?=T)", "%Y%m%d"),
        (r"\d\d?([-/.])\d\d?\1\d{4}", r"{0}\1{1}\1%Y"),
        (r"\d\d?([/.])\d\d?\1\d\d", r"{0}\1{1}\1%y"),
        (rf"\d\d?([-/ ]|\. ){_MONTH}([-/ ]|, )\d{{4}}", r"%d\1%B\2%Y"),
        (rf"\d\d?([-/ ]){_MONTH}\1\d\d", r"%d\1%B\1%y"),
        (rf"{_MONTH} \d\d?(,? )\d{{4}}", r"%B %d\1%Y"),
    )
]
_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*(,? )", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?P<gap>T|,? |:)(?:\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+|,\d{3})?)?|(?P<bare>\d{6}))"
    r"(?P<half> ?[AaPp][Mm])?(?P<space> ?)(?:(?P<utc>Z|UTC|GMT)|(?P<offset>[-+]\d\d(?::?\d\d)?))?"
)


class TimeParser:
    """Reads one column, batch after batch, and remembers what its earlier values settled.

    >>> seconds, bad = TimeParser().parse(pl.Series(["1970-01-02", "2 Jan 1970 01:00", "soon"]))
    >>> seconds.tolist(), bad.tolist()
    ([86400.0, 90000.0, nan], [False, False, True])
    """

    def __init__(self, time_format: str | None = None, state: State | None = None) -> None:
        if time_format and time_format not in _UNITS:
            _check_format(time_format)
        self._given = time_format
        state = state or {}
        self._numbers: str | None = state.get("numbers")  # "days", "dates" (20240131) or "epoch"
        self._day_first: bool | None = state.get("day_first")
        if time_format:
            self._numbers = "days" if time_format == "days" else "epoch"

    @property
    def kind(self) -> TimeKind | None:
        return None if self._numbers is None else "number" if self._numbers == "days" else "moment"

    def state(self) -> State:
        return {"numbers": self._numbers, "day_first": self._day_first}

    def parse(self, column: pl.Series) -> tuple[Floats, Flags]:
        """Seconds, with NaN where there are none, and which of those held something else."""
        if column.dtype in (pl.Date, pl.Datetime):
            self._numbers = self._numbers or "epoch"
            return _seconds(column), np.zeros(len(column), bool)
        if column.dtype.is_numeric() and (not self._given or self._given in _UNITS):
            numbers = column.cast(pl.Float64).to_numpy()
            seconds = self._from_numbers(numbers, np.full(len(column), np.nan))
            return seconds, np.isnan(seconds) & ~np.isnan(numbers)

        text = as_text(column)
        seconds = self._from_text(text, thorough=False)
        bad = np.isnan(seconds)
        if bad.any():
            text = text.str.strip_chars()
            blank = text.str.to_lowercase().is_in([*MISSING_WORDS, "none", "nat"]).fill_null(True)
            bad &= ~blank.to_numpy()
            seconds[bad] = self._from_text(text.filter(bad), thorough=True)
            bad &= np.isnan(seconds)
        return seconds, bad

    def objection(self) -> str:
        if self._given:
            return f"does not fit the time_format {self._given}"
        if self._numbers == "days":
            return "is not a day number, as the times before it are"
        order = {None: "", True: " with the day first", False: " with the month first"}
        return f"is not a time{order[self._day_first]}. If it is one, describe it in `time_format`"

    def _from_text(self, text: pl.Series, thorough: bool) -> Floats:
        """Quickly, read what is spelt like the first value. Thoroughly, read every spelling."""
        if self._given and self._given not in _UNITS:
            return _with_format(text, self._given)
        moments = np.full(len(text), np.nan)
        first = text[0] if len(text) else None
        if not thorough and self._numbers is None and first is None:
            return moments
        if not self._given and self._numbers != "days":
            if thorough:
                moments = self._from_spellings(text)
            elif first and (time_format := self._format_of(first)):
                moments = _with_format(text, time_format)
                if not np.isnan(moments[0]):
                    self._numbers = self._numbers or "epoch"
                    return moments
        numbers = text.cast(pl.Float64, strict=False).to_numpy()
        if not thorough and self._numbers is None and not np.isfinite(numbers[:1]).all():
            return np.full(len(text), np.nan)  # only the first time that can be read sets the kind
        return self._from_numbers(numbers, moments)

    def _from_numbers(self, numbers: Floats, moments: Floats) -> Floats:
        """Fill in the numbers around `moments`, the times that were written out."""
        if self._given:
            seconds = numbers * DAY if self._given == "days" else numbers / _UNITS[self._given]
            return np.where(np.isfinite(seconds), seconds, np.nan)
        if self._numbers is None:
            known = (np.abs(numbers) < _LARGEST_DAY_NUMBER) | ~np.isnan(moments)
            known |= ~np.isnan(_from_epoch(numbers))
            if not known.any():
                return moments
            first = numbers[known.argmax() :][:1]
            if not abs(first[0]) < _LARGEST_DAY_NUMBER:
                self._numbers = "epoch"
            else:
                self._numbers = "days" if np.isnan(_from_digits(first)[0]) else "dates"
        if self._numbers == "days":
            return np.where(np.abs(numbers) < _LARGEST_DAY_NUMBER, numbers * DAY, np.nan)
        read = _from_digits if self._numbers == "dates" else _from_epoch
        return np.where(np.isnan(moments), read(numbers), moments)

    def _from_spellings(self, text: pl.Series) -> Floats:
        distinct = text.unique(maintain_order=True).to_list()
        if self._day_first is None:
            self._settle_order(distinct, text.name)
        by_format = defaultdict(list)
        for spelling in distinct:
            if time_format := self._format_of(spelling, settled=True):
                by_format[time_format].append(spelling)
        if not by_format:
            return np.full(len(text), np.nan)
        groups = {time_format: pl.Series(group) for time_format, group in by_format.items()}
        seconds = np.concatenate([_with_format(group, key) for key, group in groups.items()])
        spellings = pl.concat(groups.values())
        return text.replace_strict(spellings, pl.Series(seconds), default=np.nan).to_numpy()

    def _settle_order(self, spellings: list[str], column: str) -> None:
        """Learn from the first date that can be read only one way."""
        ambiguous = None
        for spelling in spellings:
            if (match := _DAY_AND_MONTH.match(spelling)) and self._format_of(spelling, True):
                one, other = int(match[1]), int(match[3])
                if 0 < min(one, other) <= 12 < max(one, other) <= 31:
                    self._day_first = one > other
                    return
                if one != other and 0 < min(one, other) <= max(one, other) <= 12:
                    ambiguous = ambiguous or spelling
        if ambiguous:
            month_first = self._format_of(ambiguous, settled=True) or ""
            day_first = re.sub("%m(.)%d", r"%d\1%m", month_first)
            raise InputError(
                f"In column '{printable(column)}', '{printable(ambiguous)}' could have the day or "
                f'the month first. Set `time_format` to "{day_first}" or "{month_first}".'
            )

    def _format_of(self, spelling: str, settled: bool = False) -> str | None:
        weekday = _WEEKDAY.match(spelling)
        rest = spelling[weekday.end() :] if weekday else spelling
        for pattern, template in _DATES:
            if date := pattern.match(rest):
                if "{" in template and (weekday or (self._day_first is None and not settled)):
                    return None
                order = ("%d", "%m") if self._day_first else ("%m", "%d")
                clock = _clock_format(rest[date.end() :])
                day = f"%A{weekday[1]}" if weekday else ""
                return None if clock is None else day + date.expand(template).format(*order) + clock
        return None


def _clock_format(text: str) -> str | None:
    match = _CLOCK.fullmatch(text)
    if not match:
        return None if text else ""
    clock = "%H%M%S" if match["bare"] else "%I:%M" if match["half"] else "%H:%M"
    if match["seconds"]:
        clock += ":%S,%3f" if "," in match["seconds"] else ":%S%.f" if match["fraction"] else ":%S"
    half = match["half"][:-2] + "%p" if match["half"] else ""
    zone = "%#z" if match["offset"] else match["utc"] or ""
    return match["gap"] + clock + half + match["space"] + zone


def _check_format(time_format: str) -> None:
    how = f'Write a pattern such as "%d/%m/%Y %H:%M", or one of {", ".join(_UNITS)}.'
    if not re.search("%[-_0]?[YyGFDxcs+]", time_format):
        raise ConfigError(f"The time_format {time_format!r} has no year. {how}")
    if "%Z" in time_format:
        raise ConfigError("A zone's name (%Z) does not fix its offset. Use %z, or spell it out.")
    try:
        _with_format(pl.Series(["0"]), time_format)
    except pl.exceptions.PolarsError as error:
        raise ConfigError(f"Cannot use the time_format {time_format!r}. {how}") from error


def _seconds(moments: pl.Series) -> Floats:
    if moments.dtype != pl.Datetime("us"):
        moments = moments.dt.epoch("us")
    seconds: Floats = moments.cast(pl.Int64).cast(pl.Float64).to_numpy() / 1e6
    return seconds


def _with_format(text: pl.Series, time_format: str) -> Floats:
    # Python's strptime writes a fraction as ".%f", which here would count nanoseconds.
    time_format = time_format.replace(".%f", "%.f")
    seconds = _seconds(text.str.to_datetime(time_format, time_unit="us", strict=False))
    seconds[seconds < _YEAR_1000] = np.nan
    return seconds


def _from_epoch(numbers: Floats) -> Floats:
    low, high = _EPOCH_SECONDS
    per_second = np.select([numbers < high * unit for unit in (1, 1e3, 1e6)], [1, 1e3, 1e6], 1e9)
    seconds = numbers / per_second
    return np.where((low <= seconds) & (seconds < high), seconds, np.nan)


def _from_digits(numbers: Floats) -> Floats:
    """Dates such as 20240131."""
    dates = pl.Series(np.where((numbers > 18e6) & (numbers < 22e6), numbers, np.nan))
    return _with_format(as_text(dates), "%Y%m%d")
