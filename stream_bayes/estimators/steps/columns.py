"""Reads values from rows, and columns from pandas, Polars and Arrow frames."""

import datetime as dt
import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from river.utils.dataframe import into_series, to_native_frame

from stream_bayes.errors import ConfigError, InputError, suggestion
from stream_bayes.families.base import LARGEST
from stream_bayes.types import Flags, Floats, Ids

Frame: TypeAlias = nw.DataFrame[Any]
Features: TypeAlias = dict[Any, Any]


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas' NA has no truth value
        return True


def number(value: Any, name: Hashable) -> float:
    """NaN for a missing value."""
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        if is_missing(value):
            return math.nan
        raise InputError(f"{name}: {value!r} is not a number") from None


def weight(w: Any) -> float:
    if not 0 <= (value := number(w, "the weight")) <= LARGEST:
        raise InputError(f"the weight must be a number from 0 to {LARGEST:g}, not {w!r}")
    return value


def seconds(time: Any, name: Hashable) -> float:
    """A datetime, a date or a number of seconds. A time with no zone is read as UTC."""
    if isinstance(time, np.datetime64):
        time = time.astype("datetime64[us]").item()
    if is_missing(time):
        raise InputError(f"{name}: the time is missing, and half_life needs it")
    if isinstance(time, dt.date):
        moment = time if isinstance(time, dt.datetime) else dt.datetime.combine(time, dt.time())
        return (moment if moment.tzinfo else moment.replace(tzinfo=dt.UTC)).timestamp()
    if isinstance(time, str) or not math.isfinite(value := number(time, name)):
        raise InputError(f"{name}: {time!r} is not a datetime, a date or a number of seconds")
    return value


def times(column: nw.Series[Any], name: Hashable) -> Floats:
    if column.dtype == nw.Datetime and not column.null_count():
        return numbers(column.dt.timestamp("us"), name) / 1e6
    if column.dtype.is_numeric() and np.isfinite(values := numbers(column, name)).all():
        return values
    codes, found = distinct(column)
    return np.array([seconds(time, name) for time in found])[codes]


def tail(level: float) -> float:
    if not 0 < level < 1:
        raise ConfigError(f"level must lie strictly between 0 and 1, such as 0.95, not {level!r}")
    return (1 - level) / 2


def holds_numbers(column: nw.Series[Any]) -> bool:
    return column.dtype.is_numeric() or column.dtype == nw.Boolean


def numbers(column: Any, name: Hashable) -> Floats:
    """A series, an array or a list as floats, with NaN where a value is missing."""
    column = _unwrapped(column)
    if isinstance(column, nw.Series):
        column = column.to_numpy() if holds_numbers(column) else column.to_list()
    try:
        return np.asarray(column, np.float64)
    except (TypeError, ValueError, OverflowError):
        return np.array([number(value, name) for value in column])


def named(frame: Frame, name: Any) -> nw.Series[Any]:
    if name not in frame.columns:
        hint = suggestion(str(name), map(str, frame.columns))
        raise InputError(f"the frame has no column {name!r}. {hint}")
    return frame.get_column(name)


def weights(w: Any, usable: Flags) -> Floats:
    """The weights of the usable rows."""
    values = np.full(len(usable), weight(w)) if np.isscalar(w) else numbers(w, "the weight")
    check_length(values, len(usable), "weights")
    values = values[usable]
    if len(values):
        weight(float(values.min()))
        weight(float(values.max()))
    return values


def check_length(values: Floats | Ids, rows: int, name: str) -> None:
    if values.shape != (rows,):
        raise InputError(f"{rows:,} rows need one column of as many {name}, not {values.shape}")


def distinct(column: Any) -> tuple[Ids, list[Any]]:
    """Each row's place among the distinct values, and those values with None for a missing one."""
    column = _unwrapped(column)
    if not isinstance(column, nw.Series):
        places: dict[Any, int] = {}
        codes = np.array([places.setdefault(value, len(places)) for value in column], np.int64)
        return codes, [None if is_missing(value) else value for value in places]
    if column.implementation.is_pandas_like():
        codes, uniques = column.to_native().factorize()  # a missing value's code is -1
        values = uniques.tolist()
        if codes.min(initial=0) < 0:
            return codes % (len(values) + 1), [*values, None]
        return codes, values
    series = column.to_polars()
    codes, found = _number_rows([series.fill_nan(None) if series.dtype.is_float() else series])
    return codes, found[0]


def distinct_rows(columns: Sequence[tuple[Ids, list[Any]]]) -> tuple[Ids, list[Any]]:
    """The same for rows of several columns, as tuples."""
    codes, found = _number_rows([codes for codes, _ in columns])
    parts = [[values[i] for i in at] for (_, values), at in zip(columns, found, strict=True)]
    return codes, list(zip(*parts, strict=True))


def _number_rows(columns: Sequence[Any]) -> tuple[Ids, list[list[Any]]]:
    import polars as pl

    from stream_bayes.engine.keys import KeyIndex

    index = KeyIndex()
    codes = index.ids(pl.DataFrame({str(place): column for place, column in enumerate(columns)}))
    return codes, [column.to_list() for column in index.keys] or [[] for _ in columns]


def _unwrapped(column: Any) -> Any:
    if hasattr(column, "__arrow_c_array__") and hasattr(column, "to_pylist"):
        import pyarrow as pa

        column = pa.chunked_array([column])
    return column if isinstance(column, np.ndarray | list | tuple) else into_series(column)


def frame_like(frame: Frame, columns: Mapping[Any, Any]) -> Any:
    """A frame of the same kind and index, even with no columns."""
    if not columns and frame.implementation.is_pandas_like():
        return frame.to_native()[[]]
    return to_native_frame(columns, like=frame)


def gathered_like(frame: Frame, values: list[Any], places: Ids) -> Any:
    """A series of the frame's kind and index, of the values at these places."""
    few = nw.new_series("prediction", values, backend=frame.implementation)
    series = few[places].to_native()
    if (index := nw.maybe_get_index(frame)) is not None:
        series.index = index
    return series
