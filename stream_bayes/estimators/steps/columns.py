"""Reads values from rows, and columns from pandas, Polars and Arrow frames."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, TypeAlias

import narwhals.stable.v2 as nw
import numpy as np
import polars as pl
from river.utils.dataframe import into_series, to_native_frame

from stream_bayes.errors import InputError, suggestion
from stream_bayes.estimators.values import (
    is_absent,
    is_column,
    to_number,
    to_numbers,
    weight_objection,
)
from stream_bayes.families.base import LARGEST
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.keys import KeyIndex

Frame: TypeAlias = nw.DataFrame[Any]
Features: TypeAlias = dict[Any, Any]

TARGET = "the target"
_FLOAT = np.dtype(float)
_FEW_ROWS = 1000  # Python numbers this many keys sooner than a hash table is set up


def number(value: Any, name: Hashable) -> float:
    """NaN for a missing value."""
    try:
        return value if type(value) is float else to_number(value)
    except InputError as error:
        raise InputError(f"{name}: {error}") from None


def weight(w: Any) -> float:
    """NaN for a missing weight."""
    if (value := number(w, "the weight")) < 0 or value > LARGEST:
        raise InputError(weight_objection(value))
    return value


def as_key(value: Any) -> Any:
    """None, NaN and their kin are one key."""
    return None if type(value) not in (str, int) and is_absent(value) else value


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
    return frame if isinstance(kept, slice) else frame[kept]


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


def distinct(column: Any) -> tuple[Ids, list[Any]]:
    """Each row's place among the distinct values, and those values with None for a missing one."""
    column = _wrapped(column)
    if not isinstance(column, nw.Series) or len(column) < _FEW_ROWS:
        column = column.to_list() if isinstance(column, nw.Series) else column
        places: dict[Any, int] = {}
        codes = np.array([places.setdefault(value, len(places)) for value in column], np.int64)
        return codes, list(map(as_key, places))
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
    index = KeyIndex()
    codes = index.ids(pl.DataFrame({str(place): column for place, column in enumerate(columns)}))
    return codes, [column.to_list() for column in index.keys] or [[] for _ in columns]


def _wrapped(column: Any) -> Any:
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
