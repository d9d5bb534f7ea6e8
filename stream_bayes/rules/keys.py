"""When two pieces of text are the same key or category."""

from collections.abc import Callable

import numpy as np
import polars as pl

from stream_bayes.support.forks import fork_safe

_LARGEST_EXACT_INTEGER = 2.0**53
FEW_ROWS = 200  # up to here, a loop in Python ends before a Polars expression has started
_FEW_SPELLINGS = 6  # up to here, comparing with each is quicker than a look-up
_OTHER_SPACES = "[\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]"
_INVISIBLE = "[\N{ZERO WIDTH SPACE}\N{ZERO WIDTH NO-BREAK SPACE}]"
_PADDING = " \t\n\r\v\f\0"


def as_text(column: pl.Series) -> pl.Series:
    """A column of any plain type as the text that a CSV file would hold.

    >>> as_text(pl.Series([7.0, 7.5, float("nan")])).to_list()
    ['7', '7.5', None]
    """
    if column.dtype == pl.String:
        return column
    return _spelt_out(column)


@fork_safe
def _spelt_out(column: pl.Series) -> pl.Series:
    if column.dtype.is_float():
        # Spreadsheets, and pandas once a value is missing, hold integers as floats.
        whole = (column == column.floor()) & (column.abs() < _LARGEST_EXACT_INTEGER)
        integers = column.cast(pl.Int64, strict=False).cast(pl.String)
        return integers.zip_with(whole, column.fill_nan(None).cast(pl.String))
    if column.dtype == pl.Datetime:
        zone = "%:z" if getattr(column.dtype, "time_zone", None) else ""
        return column.dt.to_string(f"%Y-%m-%dT%H:%M:%S%.f{zone}")
    if column.dtype == pl.Duration:
        return column.dt.to_string("iso")
    return column.cast(pl.String)


def tidy_keys(keys: pl.Series) -> pl.Series:
    """Trim spaces, and write each space and accented letter in one Unicode form.

    >>> tidy_keys(pl.Series([" 007", "Jose\\u0301"])).to_list() == ["007", "Jos\\u00e9"]
    True
    """
    if len(keys) <= FEW_ROWS and all(map(_is_tidy, keys.to_list())):
        return keys
    return _tidied(keys)


@fork_safe
def _tidied(keys: pl.Series) -> pl.Series:
    if not keys.str.len_bytes().equals(keys.str.len_chars()):
        keys = keys.str.normalize("NFC").str.replace_all(_OTHER_SPACES, " ")
        keys = keys.str.replace_all(_INVISIBLE, "").str.strip_chars()
    return keys.str.strip_chars(_PADDING)


def to_keys(column: pl.Series) -> pl.Series:
    """A key is its tidy text, whatever type it came in. No key at all is the empty one.

    >>> to_keys(pl.Series([7.0, None])).to_list(), to_keys(pl.Series([" 7"])).to_list()
    (['7', ''], ['7'])
    """
    keys = tidy_keys(as_text(column))
    return keys.set(keys.is_null(), "") if keys.has_nulls() else keys


@fork_safe
def in_type(keys: pl.Series, dtype: pl.DataType) -> pl.Series:
    """Cast keys back to the type that they came in, unless one of them cannot be cast."""
    if dtype in (pl.String, pl.Null):
        return keys
    text = keys.replace("", None)
    try:
        if dtype == pl.Boolean:
            typed = text == "true"
        elif isinstance(dtype, pl.Datetime):
            typed = text.str.to_datetime(time_unit=dtype.time_unit, time_zone=dtype.time_zone)
        else:
            typed = text.str.strptime(dtype) if dtype in (pl.Date, pl.Time) else text.cast(dtype)  # type: ignore[arg-type]
    except pl.exceptions.PolarsError:
        return keys
    return typed if to_keys(typed).equals(keys) else keys


def _is_tidy(key: str | None) -> bool:
    return not key or (key.isascii() and key == key.strip(_PADDING))


def for_each_distinct(
    text: pl.Series, answers: Callable[[pl.Series], list[float | None]]
) -> pl.Series:
    """Map each cell to a number. In a long column the function runs once for each distinct cell."""
    if len(text) <= FEW_ROWS:
        return pl.Series(answers(text), dtype=pl.Float64)
    distinct = text.unique()
    found = pl.Series(answers(distinct), dtype=pl.Float64)
    if 0 < len(distinct) <= _FEW_SPELLINGS:
        places = np.zeros(len(text), np.uint8)
        for place in range(1, len(distinct)):
            places += text.eq_missing(distinct[place]).to_numpy() * np.uint8(place)
        return found.gather(places)
    return text.replace_strict(distinct, found, return_dtype=pl.Float64)
