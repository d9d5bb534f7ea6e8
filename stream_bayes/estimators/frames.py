"""A pandas, Polars or Arrow frame, read a column at a time and answered in kind."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.errors import InputError, suggestion
from stream_bayes.estimators.values import shown


class Frame:
    def __init__(self, frame: Any) -> None:
        self._lazy = isinstance(frame, pl.LazyFrame)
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
        frame = pl.DataFrame([*(self._frame[name] for name in kept), *new])
        return frame.lazy() if self._lazy else frame


def _series(name: str, column: Any) -> pl.Series:
    return pl.Series(name, column, nan_to_null=bool(np.isnan(column.min(initial=0))))
