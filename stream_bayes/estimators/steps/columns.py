"""Reads values from rows, and columns from pandas, Polars and Arrow frames."""

from collections.abc import Hashable, Mapping
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
from river.utils.dataframe import to_native_frame

from stream_bayes.errors import InputError, suggestion
from stream_bayes.rules.rows import is_bad_weight, weight_objection
from stream_bayes.rules.values import is_column, shown, to_number, to_numbers
from stream_bayes.support.forks import fork_safe
from stream_bayes.support.types import Floats, Ids

Frame: TypeAlias = nw.DataFrame[Any]
Features: TypeAlias = dict[Any, Any]

TARGET = "the target"
_FLOAT = np.dtype(float)


def number(value: Any, name: Hashable) -> float:
    """NaN for a missing value."""
    try:
        return value if type(value) is float else to_number(value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def weight(w: Any) -> float:
    """NaN for a missing weight."""
    if is_bad_weight(value := number(w, "the weight")):
        raise InputError(f"{shown(value)} {weight_objection(value)}")
    return value


def field(x: Features, name: Hashable) -> Any:
    """A feature that must be there, though it may be None."""
    if name not in x:
        raise InputError(f"there is no feature {name!r}. {suggestion(str(name), map(str, x))}")
    return x[name]


def holds_numbers(column: nw.Series[Any]) -> bool:
    return column.dtype.is_numeric() or column.dtype == nw.Boolean


def numbers(column: Any, name: Hashable) -> Floats:
    """A series, an array or a list as floats, with NaN where a value is missing."""
    column = column.to_native() if isinstance(column, nw.Series) else column
    if getattr(column, "dtype", None) is _FLOAT:
        return np.asarray(column)
    try:
        return to_numbers(column)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def named(frame: Frame, name: Any) -> nw.Series[Any]:
    field(dict.fromkeys(frame.columns), name)
    return frame.get_column(name)


def rows_of(frame: Frame, kept: Ids | slice) -> Frame:
    return frame if isinstance(kept, slice) else nw.from_native(_gathered(frame.to_native(), kept))


@fork_safe
def _gathered(native: Any, rows: Ids) -> Any:
    return nw.from_native(native)[rows].to_native()


def weights(w: Any, rows: int) -> Floats | None:
    """From a column, or one weight for all rows."""
    if w is None:
        return None
    values = numbers(w, "the weight") if is_column(w) else np.full(rows, weight(w))
    check_length(values, rows, "weights")
    return values


def check_length(values: Floats | Ids, rows: int, name: str) -> None:
    if values.shape != (rows,):
        raise InputError(f"{rows:,} rows need one column of as many {name}, not {values.shape}")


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
