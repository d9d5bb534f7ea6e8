"""How rows and keys from Python enter a table, and how its keys get their types back."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, Self

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError, RowError
from stream_bayes.inputs.frames import Frame, Parts, Reading, listed
from stream_bayes.rules.clocks import Clock
from stream_bayes.rules.keys import in_type, to_keys
from stream_bayes.rules.order import Leeway
from stream_bayes.rules.rows import Observed, Row, RowReader, checked_rows
from stream_bayes.rules.times import TimeKind
from stream_bayes.rules.values import shown, to_category, to_series
from stream_bayes.support.forks import fork_safe
from stream_bayes.support.types import Flags, Floats, State
from stream_bayes.table.categories import Categories
from stream_bayes.table.chunks import in_chunks
from stream_bayes.table.keys import KeyIndex, rows_at
from stream_bayes.table.measures import check_columns, measure_names
from stream_bayes.table.model import Model
from stream_bayes.table.rows import Layout
from stream_bayes.table.store import Store
from stream_bayes.table.units.store import Units

BUFFERED_ROWS = 4096


class Template(Protocol):
    """An estimator, as far as a table needs to know one."""

    model: Model

    @property
    def n_samples(self) -> float: ...

    def clone(self) -> Self: ...

    def holding(self, model: Model, store: Store, reader: RowReader) -> Self: ...

    def options(self) -> State: ...


def check_output(model: Model, leading: Sequence[Any], columns: Sequence[str]) -> None:
    check_columns(columns, measure_names(model.family))
    for name in leading:
        if name in columns or leading.count(name) > 1:
            raise ConfigError(f"the column {name!r} has the name of a measure. Rename it.")


def frame_values(frame: Frame, value: Any, store: Store) -> Floats:
    if isinstance(store, Categories):
        return store.values_of(frame.categories(value))
    return frame.numbers(value)


def refuse_late(late: Flags) -> None:
    if late.any():
        reason = "is earlier than a row of its key before it, and this model follows their order"
        raise RowError(int(late.argmax()), "time", f"the time {reason}. Sort by time.")


class Entry:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self.reader = RowReader(layout.model.family, layout.model.period)
        # Of the first value in each key column, and then of the first category.
        self._types: list[pl.DataType] = [pl.Null()] * (len(layout.by) + layout.model.categorical)
        self._untyped = bool(self._types)
        # Rows that have been checked. They are taken in together, before anything is read.
        self._slots: list[int] = []
        self._rows: list[Row] = []

    def id_of(self, index: KeyIndex, key: Any, *, admit: bool = False) -> int:
        by = self._layout.by
        if len(by) == 1 and type(key) is not tuple and type(key) is not list:
            return index.id_of(key, admit=admit)
        parts = tuple(key) if isinstance(key, tuple | list) else () if key is None else (key,)
        if len(parts) != len(by):
            needs = f"a `key` with a value for {', '.join(map(str, by))}" if by else "no `key`"
            raise InputError(f"this takes {needs}, not {shown(key)}")
        return index.id_of(parts if len(by) > 1 else parts[0], admit=admit) if by else 0

    def add_row(
        self, index: KeyIndex, store: Store, key: Any, x: Any, details: Mapping[str, Any]
    ) -> None:
        value = store.value_of(to_category(x)) if isinstance(store, Categories) else x
        if isinstance(store, Units):
            row = store.read_row(self.reader, value, details)
        else:
            row = self.reader.row(value, details)
        if row is None:
            return
        self._slots.append(self.id_of(index, key, admit=True))
        self._rows.append(row)
        if self._untyped:
            parts = [*key] if isinstance(key, tuple | list) else [key] * len(self._layout.by)
            self._note_types([to_series([part]) for part in parts + [x] * store.model.categorical])
        if len(self._rows) >= BUFFERED_ROWS:
            self.flush(store)

    def add_frame(
        self, index: KeyIndex, store: Store, frame: Frame, parts: Parts, reading: Reading
    ) -> None:
        model, keys = store.model, frame.keys(self._layout.by)
        frame.require(listed(parts.time))
        reader = copy.deepcopy(self.reader)  # a refused frame settles nothing
        times = reading.clock(model.period, reader.times)
        with frame.naming_rows(parts):
            used = parts._replace(time=None) if model.memory == "all" else parts
            rows = frame.observed(frame_values(frame, parts.value, store), used, times)
            rows = checked_rows(model.family, rows)
            reading.refuse_misread(frame, parts, rows, times, whole=False)
            if rows.times is not None and model.depends_on_order:
                refuse_late(late_rows(keys, rows, times.kind))
        if reader.times and times is not reader.times:
            given = RowReader(model.family, model.period)
            given.times = Clock(model.span, state=times.state())
            reader.join(given)
        if isinstance(store, Units):
            store.add_frame(index, keys, rows, frame)
        else:
            if (missing := np.isnan(rows.values)).any():
                rows, keys = rows.part(~missing), rows_at(keys, np.flatnonzero(~missing))
            for part, slots in in_chunks(index, keys, len(rows.values), lambda *both: both):
                store.update_in_bulk(slots, rows.part(part))
        self.reader = reader
        self._note_types([*keys, frame.categories(parts.value)] if model.categorical else [*keys])

    def flush(self, store: Store) -> None:
        if self._rows:
            store.take(self._slots, self._rows)
            self._slots, self._rows = [], []
        if self.reader.times:
            self._layout.time_kind = self.reader.times.kind or self._layout.time_kind

    def typed(self, keys: pl.DataFrame) -> pl.DataFrame:
        """Under the `by` names, and in the types that they came in."""
        names, types = map(str, self._layout.by), self._types[: len(self._layout.by)]
        texts = keys.get_columns() or [pl.Series(dtype=pl.String)] * len(types)
        return pl.DataFrame(dict(zip(names, map(_in_fitting_type, texts, types), strict=True)))

    def typed_categories(self, names: pl.Series) -> pl.Series:
        return _in_fitting_type(names, self._types[-1])

    def join(self, other: Self) -> None:
        self.reader.join(other.reader)
        self._settle(other._types)

    def state(self) -> State:
        types = pl.DataFrame(schema={str(at): dtype for at, dtype in enumerate(self._types)})
        return {"key_types": types, "times": self.reader.times and self.reader.times.state()}

    def restore(self, state: State) -> None:
        self._settle(state["key_types"].dtypes or self._types)
        if self.reader.times:
            # A run's state tells only which kind of time it has.
            pattern = {"number": "days"}.get(str(self._layout.time_kind))
            span, times = self._layout.model.span, state["times"]
            self.reader.times = Clock(span, None if times else pattern, times)

    def _note_types(self, columns: Sequence[pl.Series]) -> None:
        self._settle([c.dtype if c.null_count() < len(c) else pl.Null() for c in columns])

    def _settle(self, types: Sequence[pl.DataType]) -> None:
        pairs = zip(self._types, types, strict=True)
        self._types = [new if known == pl.Null else known for known, new in pairs]
        self._untyped = pl.Null in self._types


def _in_fitting_type(keys: pl.Series, first: pl.DataType) -> pl.Series:
    """Later numbers may be too large for the first key's type, or be fractions."""
    wider = [pl.Int64(), pl.Float64()] if first.is_numeric() else []
    typed = (in_type(keys, dtype) for dtype in (first, *wider))
    return next((column for column in typed if column.dtype != pl.String), keys)


@fork_safe
def late_rows(keys: pl.DataFrame, rows: Observed, kind: TimeKind | None) -> Flags:
    assert rows.times is not None
    ids = KeyIndex(to_keys).ids_of_rows(keys, len(rows.values))
    times = pl.Series(np.where(np.isnan(rows.values), np.nan, rows.times), nan_to_null=True)
    leeway = pl.Series(Leeway().of(rows.times, kind))
    late = pl.col("time") < pl.col("time").cum_max().over("key") - leeway
    frame = pl.DataFrame({"time": times, "key": ids})
    return frame.select(late.fill_null(False)).to_series().to_numpy()
