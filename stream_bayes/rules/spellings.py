"""The pattern in which a time is spelt, and reading a column by such a pattern."""

import re

import numpy as np
import polars as pl

from stream_bayes.support.types import Floats

_MANY = 1024  # rows
_YEAR_1000 = -30_610_224_000.0  # %Y also reads "24", as a year in antiquity
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Each spelling of a date and its pattern, in which {0} and {1} are the day and month in some order.
_DATES = [
    (re.compile(spelling, re.IGNORECASE | re.ASCII), pattern)
    for spelling, pattern in (
        (r"\d{4}([-/.])\d\d?\1\d\d?", r"%Y\1%m\1%d"),
        (r"\d{4}-\d\d$", "%Y-%m"),
        (r"\d{8}(?=T)", "%Y%m%d"),
        (r"\d\d?([-/.])\d\d?\1\d{4}", r"{0}\1{1}\1%Y"),
        (r"\d\d?([/.])\d\d?\1\d\d", r"{0}\1{1}\1%y"),
        (rf"\d\d?([-/ ]|\. ){_MONTH}([-/ ]|, )\d{{4}}", r"%d\1%B\2%Y"),
        (rf"\d\d?([-/ ]){_MONTH}\1\d\d", r"%d\1%B\1%y"),
        (rf"{_MONTH} \d\d?(,? )\d{{4}}", r"%B %d\1%Y"),
        (rf"{_MONTH}([- ])\d{{4}}$", r"%B\1%Y"),
        (r"\d\d?/\d{4}$", "%m/%Y"),
    )
]
_WEEKDAY = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*(,? )(?!\d\d?[-/.]\d)", re.IGNORECASE)
_CLOCK = re.compile(
    r"(?P<gap>T| at |,? |:)"
    r"(?:\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+|,\d{3})?)?|(?P<bare>\d{6}))"
    r"(?P<half>\s?[AaPp][Mm])?(?P<zone> ?(?:[Zz]|UTC|GMT)?)(?P<offset>[-+]\d\d?(?::?\d\d)?)?"
)
_FRACTION = re.compile(r":\d\d\.(\d{3}|\d{6}|\d{9})(?!\d)")
_OFFSET = re.compile(r"([-+])(\d\d?):?([0-5]\d)?\Z", re.ASCII)


def pattern_of(spelling: str, day_first: bool | None) -> str | None:
    """
    >>> pattern_of("3/25/2024 2:05 PM", day_first=False), pattern_of("soon", None)
    ('%m/%d/%Y %I:%M %p', None)
    """
    weekday = _WEEKDAY.match(spelling)
    rest = spelling[weekday.end() :] if weekday else spelling
    for spelt, pattern in _DATES:
        if date := spelt.match(rest):
            if (clock := _clock_pattern(rest[date.end() :])) is None:
                return None
            order = ("%d", "%m") if day_first else ("%m", "%d")
            for number, mark in enumerate(date.groups(), 1):
                pattern = pattern.replace(f"\\{number}", mark)
            return (f"%A{weekday[1]}" if weekday else "") + pattern.format(*order) + clock
    return None


def _clock_pattern(text: str) -> str | None:
    match = _CLOCK.fullmatch(text)
    if not match:
        return None if text else ""
    clock = "%H%M%S" if match["bare"] else "%I:%M" if match["half"] else "%H:%M"
    if match["seconds"]:
        clock += ":%S,%3f" if "," in match["seconds"] else ":%S%.f" if match["fraction"] else ":%S"
    half = match["half"][:-2] + "%p" if match["half"] else ""
    return match["gap"] + clock + half + match["zone"] + (match["offset"] or "")


def read_pattern(text: pl.Series, pattern: str, sample: str = "") -> Floats:
    """Seconds since 1970, or NaN. A pattern may end in one offset, such as +01:00.

    Polars is several times as fast where it knows the offset and the width of the fraction, so
    those of the `sample` are tried first.
    """
    pattern = pattern.replace(".%f", "%.f")  # Python's way to write a fraction
    exact = pattern
    if fraction := _FRACTION.search(sample):
        exact = exact.replace("%.f", f".%{len(fraction[1])}f")
    if offset := _OFFSET.search(sample):
        exact = re.sub(r"%[:#]?z\Z", offset[0], exact)
    seconds = _read(text, exact)
    if exact != pattern and (rest := np.isnan(seconds)).any():
        seconds[rest] = _read(text.filter(rest), pattern)
    return seconds


def _read(text: pl.Series, pattern: str) -> Floats:
    if len(text) > _MANY and text.head(64).rle_id()[-1] < 16:  # a busy log repeats each second
        starts = text.ne_missing(text.shift()).scatter(0, True)
        lengths = np.diff(np.flatnonzero(starts.to_numpy()), append=len(text))
        return _read_each(text.filter(starts), pattern).repeat(lengths)
    return _read_each(text, pattern)


def _read_each(text: pl.Series, pattern: str) -> Floats:
    repeats = "%S" not in pattern
    ahead = 0
    if re.search("%[MTR]", pattern) and (offset := _OFFSET.search(pattern)):
        ahead = int(f"{offset[1]}1") * (int(offset[2]) * 3600 + int(offset[3] or 0) * 60)
    moments = text.str.to_datetime(pattern, time_unit="us", strict=False, cache=repeats)
    seconds = to_seconds(moments, ahead)
    seconds[(seconds < _YEAR_1000) | (abs(ahead) >= 86400)] = np.nan
    return seconds


def to_seconds(moments: pl.Series, ahead_of_utc: int = 0) -> Floats:
    if getattr(moments.dtype, "time_unit", None) != "us":
        moments = moments.dt.epoch("us")
    microseconds: Floats = moments.cast(pl.Int64).cast(pl.Float64).to_numpy()
    return (microseconds - ahead_of_utc * 1e6) / 1e6
