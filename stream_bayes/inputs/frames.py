"""A pandas, Polars or Arrow frame, read a column at a time and answered in kind."""

import contextlib
import copy
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_bayes.errors import InputError, RowError, suggestion
from stream_bayes.inputs.conditions import Condition, parse_condition
from stream_bayes.rules.clocks import Clock, refuses
from stream_bayes.rules.rows import Observed
from stream_bayes.rules.shares import refuse_shares
from stream_bayes.rules.times import TimeParser
from stream_bayes.rules.values import shown, to_number, to_numbers, to_seconds, to_series
from stream_bayes.support.forks import fork_safe, refuse_if_forked
from stream_bayes.support.types import Floats

_CELLS_FOR_A_UNIT = 100


class Parts(NamedTuple):
    """Which column holds each part of a row. A size may be one number for all rows."""

    value: Any
    size: Any = None
    weight: Any = None
    time: Any = None


def listed(names: Any) -> list[Any]:
    """None, one name or several."""
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]


def as_pandas(frame: pl.DataFrame) -> Any:
    """Polars' own conversion needs PyArrow, and rounds a column of integers that has a gap."""
    import pandas as pd

    def converted(column: pl.Series) -> Any:
        if column.dtype.is_integer() and (column.has_nulls() or column.dtype == pl.Int128):
            return pd.array(column.to_list())
        if isinstance(column.dtype, pl.Categorical | pl.Enum):
            return pd.Categorical(column.to_list())
        return column.to_numpy() if column.dtype.is_numeric() else column.to_list()

    return pd.DataFrame({column.name: converted(column) for column in frame})


class Frame:
    def __init__(self, frame: Any) -> None:
        self._lazy = isinstance(frame, pl.LazyFrame)
        if self._lazy:
            refuse_if_forked("A LazyFrame")
        self._frame = frame.collect() if self._lazy else frame
        self._arrow = hasattr(frame, "column_names")
        self._pandas = hasattr(frame, "iloc") and frame.ndim == 2
        if not (self._arrow or self._pandas or isinstance(self._frame, pl.DataFrame)):
            kind = type(frame).__name__
            raise InputError(f"expected a pandas, Polars or Arrow frame, not this {kind}")
        self.names = list(frame.column_names if self._arrow else self._frame.columns)

    def __len__(self) -> int:
        return len(self._frame)

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.names:
                advice = suggestion(str(name), map(str, self.names))
                raise InputError(f"the frame has no column {name!r}. {advice}")
            if self.names.count(name) > 1:
                raise InputError(f"the frame has more than one column {name!r}")

    def column(self, name: Any) -> Any:
        self.require([name])
        return self._frame[name]

    def keys(self, by: Sequence[Any]) -> pl.DataFrame:
        return pl.DataFrame({str(at): to_series(self.column(name)) for at, name in enumerate(by)})

    def texts(self) -> pl.Series:
        """Each row's cells, with tabs between them. Those that are no text are left blank."""
        columns = (self._frame[name] for name in self.names if self.names.count(name) == 1)
        lists = (column.to_pylist() if self._arrow else column.to_list() for column in columns)
        texts = ([cell if isinstance(cell, str) else "" for cell in cells] for cells in lists)
        return pl.Series(map("\t".join, zip(*texts, strict=True)), dtype=pl.String)

    def numbers(self, value: Any) -> Floats:
        """A column, or 1 where a condition holds and 0 where it doesn't."""
        condition = None if value in self.names else _parse(str(value))
        if not condition:
            return to_numbers(self.column(value))
        return _tested(
            condition, {name: to_series(self.column(name)) for name in condition.columns}
        )

    def categories(self, value: Any) -> pl.Series:
        if value not in self.names and _parse(str(value)):
            return pl.Series(self.numbers(value), nan_to_null=True) == 1
        return to_series(self.column(value))

    def observed(self, values: Floats, parts: Parts, times: TimeParser) -> Observed:
        """These values with their other parts, read and not yet checked."""

        def numbers(part: str, name: Any) -> Floats | None:
            if name is None:
                return None
            if isinstance(name, str) or (isinstance(name, int) and name in self.names):
                return to_numbers(self.column(name), part)
            return np.full(len(self), to_number(name))

        seconds = None if parts.time is None else to_seconds(self.column(parts.time), times)
        return Observed(
            values, numbers("size", parts.size), numbers("weight", parts.weight), seconds
        )

    @contextlib.contextmanager
    def naming_rows(self, parts: Parts) -> Iterator[None]:
        """Have an error name its row and column."""
        try:
            yield
        except RowError as error:
            place = f"row {self.row_name(error.index)}, column {getattr(parts, error.part)!r}"
            raise InputError(f"{place}: {error.reason}") from None

    def row_name(self, row: int) -> str:
        """Its position from 0, and its label in a pandas index where that differs."""
        label = self._frame.index[row : row + 1].tolist()[0] if self._pandas else row
        return str(row) if shown(label) == str(row) else f"{row} (index {shown(label)})"

    def beside(self, kept: list[str], added: Mapping[str, Any]) -> Any:
        """These columns as they are, and then new ones, with NaN as this kind's missing value."""
        if self._pandas:
            import pandas as pd

            columns = {name: self._frame[name] for name in kept} | dict(added)
            return pd.DataFrame(columns, index=self._frame.index, copy=False)
        new = [_series(name, column) for name, column in added.items()]
        if self._arrow:
            arrays = [*(self._frame[name] for name in kept), *(column.to_arrow() for column in new)]
            return type(self._frame).from_arrays(arrays, names=[*kept, *added])
        frame = pl.DataFrame([*(self._frame[name].rechunk() for name in kept), *new])
        return frame.lazy() if self._lazy else frame


class Reading(NamedTuple):
    """How a caller wants a frame read."""

    time_format: str | None = None
    future_times: str = "refuse"
    refuses_shares: bool = False

    def clock(self, period: float | None, earlier: Clock | None) -> Clock:
        if earlier and not self.time_format:
            return earlier
        clock = Clock(period or math.inf, self.time_format)
        clock.strays = copy.deepcopy(earlier.strays) if earlier else clock.strays
        return clock

    def refuse_misread(
        self, frame: Frame, parts: Parts, rows: Observed, clock: Clock, *, whole: bool
    ) -> None:
        """What no one row shows: a time far in the future, or shares in place of successes."""
        if self.refuses_shares and rows.sizes is not None and parts.value in frame.names:
            first = to_series(frame.column(parts.value)[:_CELLS_FOR_A_UNIT])
            refuse_shares(str(parts.value), first, rows.values, rows.sizes)
        if rows.times is None:
            return
        absent = np.isnan(rows.values + rows.times)
        if refuses(self.future_times):
            clock.admit_many(rows.times, absent, whole=whole, overrulable=True)
        else:
            clock.strays.vouch_for(rows.times[~absent])


@fork_safe
def _parse(text: str) -> Condition | None:
    return parse_condition(text)


@fork_safe
def _tested(condition: Condition, cells: dict[str, pl.Series]) -> Floats:
    outcome = condition.test(cells.__getitem__)
    for name, bad, objection in outcome.faults:
        if bad.any():
            cell = cells[name][index := int(bad.argmax())]
            raise RowError(index, "value", f"{shown(cell)} {objection(str(cell))}")
    condition.warn_of_unmatched()
    return outcome.holds


def _series(name: str, column: Any) -> pl.Series:
    return pl.Series(name, column, nan_to_null=bool(np.isnan(column.min(initial=0))))
