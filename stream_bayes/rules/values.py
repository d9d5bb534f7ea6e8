"""Values as Python code holds them, read by the same rules as a file's."""

import contextlib
import datetime as dt
import math
import numbers
import sys
from collections.abc import Hashable, Iterable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.errors import InputError, RowError
from stream_bayes.rules.keys import as_text, to_keys
from stream_bayes.rules.numbers import MISSING_WORDS, read_numbers
from stream_bayes.rules.times import DAY, TimeParser
from stream_bayes.support.forks import fork_safe
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats

PLAIN = frozenset({float, int, bool, np.float64, np.int64})
_NUMBERS = PLAIN - {bool}
_TIMES = dt.date | dt.timedelta
_EPOCH = dt.datetime(1970, 1, 1)


def shown(value: Any) -> str:
    return f"{value:.15g}" if isinstance(value, float) else printable(repr(value), 60)


@fork_safe
def _read_numbers(column: pl.Series) -> tuple[Floats, Flags]:
    return read_numbers(column)


def is_absent(value: Any) -> bool:
    pandas = sys.modules.get("pandas")
    if value is None or value is np.ma.masked or (pandas and value is pandas.NA):
        return True
    return isinstance(value, numbers.Number | dt.date | np.generic) and bool(value != value)


def _is_real(value: Any) -> bool:
    duration = isinstance(value, np.timedelta64)  # which NumPy counts as an integer
    return isinstance(value, numbers.Real | Decimal | np.bool_) and not duration


def to_number(value: Any) -> float:
    """NaN for a missing value."""
    if isinstance(value, str):
        if value.isascii() and value.removeprefix("-").replace(".", "", 1).isdigit():
            return float(value)
        read, bad = _read_numbers(pl.Series([value]))
        if not bad[0]:
            return float(read[0])
    elif type(value) in PLAIN or _is_real(value):
        try:
            return float(value)
        except OverflowError:
            return math.inf
    elif is_absent(value):
        return math.nan
    elif hasattr(value, "as_py"):
        return to_number(value.as_py())
    elif isinstance(value, np.ndarray) and not value.ndim:
        return to_number(value.item())
    raise InputError(f"{shown(value)} is not a number")


def to_key(value: Any) -> str:
    """One value as `to_keys` reads it. The usual kinds are spared the making of a column."""
    if type(value) is str and value.isascii() and value.isprintable():
        return value.strip()
    if type(value) is int:
        return str(value)
    return "" if is_absent(value) else str(to_keys(to_series([value])).item())


def to_category(value: Any) -> str | None:
    """A category is known by its text, as a key is. None if it is missing."""
    if not isinstance(value, Hashable) and not is_absent(value):
        raise InputError(f"{shown(value)} cannot be a category")
    name = to_key(value)
    return None if name.lower() in MISSING_WORDS else name


def to_second(time: Any, parser: TimeParser) -> float:
    # The usual kinds are read here, because a column of one costs a hundred times more.
    if type(time) is dt.datetime and parser.kind == "moment":
        return time.timestamp() if time.tzinfo else (time - _EPOCH).total_seconds()
    if type(time) in _NUMBERS and parser.kind == "number" and abs(time) < 1e7:
        return float(time) * DAY
    if type(time) in PLAIN and parser.reads_epoch_seconds and 1e9 < time < 1e10:
        return float(time)
    try:
        return float(to_seconds([time], parser)[0])
    except RowError as error:
        raise InputError(error.reason) from None


def is_column(values: Any) -> bool:
    single = isinstance(values, str | bytes) or getattr(values, "ndim", 1) == 0
    return isinstance(values, Iterable) and not single


def to_column(values: Any) -> pl.Series | Sequence[Any]:
    """A Series where the values have one type, and otherwise Python's own objects."""
    if isinstance(values, pl.Series):
        return values.to_list() if values.dtype in (pl.Object, pl.Binary) else values
    wide = len(getattr(values, "shape", ())) > 1
    if wide or isinstance(values, Mapping) or not is_column(values):
        raise InputError(f"expected one column of values, not this {type(values).__name__}")
    if isinstance(values, np.ma.MaskedArray) or getattr(values, "dtype", None) == np.object_:
        return list(values.tolist())
    if isinstance(values, np.ndarray):
        kind = values.dtype.kind  # Polars takes times and durations in few units
        return to_column(pl.Series(values.astype(f"{kind}8[us]") if kind in "Mm" else values))
    if hasattr(values, "iloc") or hasattr(values, "type"):  # pandas, Arrow
        # Most of pandas' types cross over by PyArrow, which may be absent or find them mixed.
        with contextlib.suppress(ImportError, TypeError, ValueError):
            series = pl.Series(values)
            # Intervals, periods and UUIDs mean more than the bytes that Polars sees of them.
            if not isinstance(series.dtype, pl.BaseExtension | pl.Binary):
                return series
    if hasattr(values, "to_pylist"):
        return list(values.to_pylist())
    return values if isinstance(values, list | tuple) else list(values)


def to_series(values: Any) -> pl.Series:
    """Values of mixed types become text."""
    column = to_column(values)
    if isinstance(column, pl.Series):
        return column
    if not set(map(type, column)) <= {str, type(None)}:
        column = [None if is_absent(value) else _plain(value) for value in column]
    kinds = set(map(type, column)) - {type(None)}
    if kinds <= PLAIN or (len(kinds) == 1 and issubclass(kinds.pop(), str | _TIMES)):
        series = pl.Series(column, strict=False)
        if series.null_count() == column.count(None):  # an integer may be too long for it
            return series
    return pl.Series([None if value is None else _text(value) for value in column], dtype=pl.String)


def to_values(column: pl.Series) -> list[Any]:
    """The column as Python values. A 32-bit float keeps the digits that it prints with."""
    return (as_text(column).cast(pl.Float64) if column.dtype == pl.Float32 else column).to_list()


def _plain(value: Any) -> Any:
    if isinstance(value, np.datetime64 | np.timedelta64):
        return value.item() if value.dtype == "M8[D]" else to_column(np.array([value]))[0]
    if isinstance(value, np.float32):
        return float(str(value))
    return value.item() if isinstance(value, np.bool_ | np.integer | np.floating) else value


def _text(value: Any) -> str:
    if isinstance(value, bool | float | _TIMES):
        return str(as_text(pl.Series([value])).item())
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


def to_numbers(values: Any, part: str = "value") -> Floats:
    """NaN for each missing value."""
    column = to_column(values)
    if not isinstance(column, pl.Series):
        kinds = set(map(type, column))
        if kinds <= PLAIN | {type(None)}:
            with contextlib.suppress(OverflowError):
                return np.array(column, np.float64)
        elif kinds <= {str, type(None)}:
            column = pl.Series(column, dtype=pl.String)
    if isinstance(column, pl.Series) and not column.dtype.is_nested():
        read, bad = (read_numbers if column.dtype.is_numeric() else _read_numbers)(column)
        if not column.dtype.is_numeric() and bad.any():
            index = int(bad.argmax())
            alone = not _read_numbers(column[index : index + 1])[1][0]
            reason = "has another unit than the numbers before it" if alone else "is not a number"
            raise RowError(index, part, f"{shown(column[index])} {reason}")
        return read
    read = np.empty(len(column))
    for index, value in enumerate(column):
        try:
            read[index] = to_number(value)
        except InputError as error:
            raise RowError(index, part, str(error)) from None
    return read


def to_seconds(times: Any, parser: TimeParser) -> Floats:
    column = to_series(times)
    seconds, bad = parser.parse(column)
    if bad.any():
        index = int(bad.argmax())
        raise RowError(index, "time", f"{shown(column[index])} {parser.objection()}")
    return seconds
