"""The statistics of one posterior. A few rows go through the family's functions as they are, and
many through the engine's loops, which do the same arithmetic in the same order."""

import struct
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from stream_bayes.errors import InputError
from stream_bayes.estimators.base import Columns, Row
from stream_bayes.estimators.ledger import MOST_ROWS, Ledger
from stream_bayes.families.base import EMPTY, Stats
from stream_bayes.support.types import Floats
from stream_bayes.table import loops
from stream_bayes.table.arrays import frozen
from stream_bayes.table.memory import LAST_SIZE, STEP, count_row, load, recall
from stream_bayes.table.model import Model
from stream_bayes.table.slots import Table

FEW_ROWS = 48
_BACKLOG = 256
_CHUNK = 1 << 16
_ONE_SLOT = frozen(np.zeros(_CHUNK), np.int64)


def packed(numbers: Sequence[float]) -> Floats:
    """Several times quicker than `np.array`."""
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))


def to_columns(rows: Sequence[Any]) -> tuple[Floats, Columns]:
    """Each row is a `Row`, or just a value. Weights that are all 1 are left out."""
    try:
        return packed(rows), (None, None, None)
    except struct.error:
        whole = (row if type(row) is tuple else (row, 1.0, 1.0, 0.0) for row in rows)
        values, sizes, weights, times = np.array(list(zip(*whole, strict=True)), np.float64)
        return values, (sizes, None if (weights == 1).all() else weights, times)


def scan(table: Table, values: Floats, columns: Columns) -> None:
    for start in range(0, len(values), _CHUNK):
        part = slice(start, start + _CHUNK)
        sizes, weights, times = (None if column is None else column[part] for column in columns)
        table.update(_ONE_SLOT[: len(values[part])], values[part], sizes, weights, times)


class Recent:
    """For a model with a half-life or a window."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.adopt(Table(model))

    def table(self) -> Table:
        return self._table

    def adopt(self, table: Table) -> None:
        self._table = table
        self.stats: Stats = tuple(table.room(1, 0)[0][0, :STEP].tolist())

    def take(self, rows: Sequence[Any]) -> None:
        if len(rows) > FEW_ROWS:
            self.take_columns(*to_columns(rows))
            return
        model = self.model
        take, lift = recall(type(model.family), model.memory).take, model.family.lift
        # A memoryview yields Python's floats, which are several times quicker than NumPy's.
        arrays: list[Any] = [array.data for array in self._table.room(1, len(rows))]
        states, queues, nodes = arrays
        for row in rows:
            value, size, weight, time = row if type(row) is tuple else (float(row), 1.0, 1.0, 0.0)
            now = time if model.timed else states[0, STEP] + 1.0
            lifted = lift(value, size, weight)
            self.stats = take(states, queues, nodes, 0, lifted, now, model.span, model.timed)
            count_row(states, 0, size, time)

    def take_columns(self, values: Floats, columns: Columns) -> None:
        scan(self._table, values, columns)
        self.adopt(self._table)

    def absorb(self, other: Self) -> None:
        self._table.absorb(other._table, _ONE_SLOT[:1])
        self.adopt(self._table)


class Totals:
    """For a model that forgets nothing, and so can revert."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.stats = EMPTY
        self._step, self._last_size = 0.0, 1.0
        # None once rows have come in bulk, until a revert needs it. It lags by the backlog.
        self._ledger: Ledger | None = Ledger()
        self._backlog: list[Any] = []

    def table(self) -> Table:
        table = Table(self.model)
        state = table.room(1, 0)[0][0]
        state[:STEP], state[STEP], state[LAST_SIZE] = self.stats, self._step, self._last_size
        return table

    def adopt(self, table: Table, ledger: Ledger | None = None) -> None:
        states: Any = table.room(1, 0)[0].data
        self.stats, self._step = load(states, 0), states[0, STEP]
        self._last_size, self._ledger = states[0, LAST_SIZE], ledger
        self._backlog = self._backlog if ledger else []

    def ledger(self) -> Ledger | None:
        if len(self._backlog) > FEW_ROWS:
            self._book(*to_columns(self._backlog))
        elif self._ledger:
            for row in self._backlog:
                self._ledger.add(*(row[:3] if type(row) is tuple else (float(row), 1.0, 1.0)))
        self._backlog.clear()
        return self._ledger

    def take(self, rows: Sequence[Any]) -> None:
        if len(rows) > FEW_ROWS:
            self.take_columns(*to_columns(rows))
            return
        family, stats, size = self.model.family, self.stats, self._last_size
        for row in rows:
            value, size, weight, _ = row if type(row) is tuple else (float(row), 1.0, 1.0, 0.0)
            stats = family.merge(stats, family.lift(value, size, weight))
        self.stats, self._last_size = stats, size
        self._step += len(rows)
        if self._ledger:
            self._backlog += rows
            if len(self._backlog) > _BACKLOG:
                self.ledger()

    def take_columns(self, values: Floats, columns: Columns) -> None:
        table = self.table()
        scan(table, values, columns)
        self.adopt(table, self._ledger if len(values) <= MOST_ROWS else None)
        self._book(values, columns)

    def fold(self, values: Floats) -> int | None:
        """Check and take in a long, plain column in one pass. Returns the number missing, or None
        having taken in nothing if any value cannot be."""
        family = self.model.family
        stats, missing, refused = loops.fold(type(family)).for_rows(len(values))(frozen(values))
        if refused:
            return None
        table = self.table()
        table.states.rows[0, :STEP] = family.merge(self.stats, stats)
        table.states.rows[0, STEP] += len(values) - missing
        table.states.rows[0, LAST_SIZE] = 1.0
        self.adopt(table)
        return int(missing)

    def absorb(self, other: Self) -> None:
        table, ours, theirs = self.table(), self.ledger(), other.ledger()
        table.absorb(other.table(), _ONE_SLOT[:1])
        if ours and theirs:
            ours.merge(theirs)
        self.adopt(table, theirs and ours)

    def remove(self, row: Row) -> None:
        if not self._step:
            raise InputError("no rows are left")
        family = self.model.family
        self._ledger = self.ledger() or Ledger.of_rounded(family, self.stats)
        n, first, second, squared_weight = self._ledger.remove(family, row[:3], self._step - 1)
        self._step -= 1
        if self._step:
            constant = self.stats[3] - family.lift(*row[:3])[3]
            self.stats = (n, first, second, constant, squared_weight)
        else:
            self.stats, self._ledger = EMPTY, Ledger()

    def _book(self, values: Floats, columns: Columns) -> None:
        if not self._ledger:
            return
        sizes, weights, _ = columns
        if np.isnan(values).any():
            kept = ~np.isnan(values)
            values = values[kept]
            sizes, weights = (None if part is None else part[kept] for part in (sizes, weights))
        if weights is None and len(values):
            self._ledger.add_block(values, sizes)
        elif weights is not None:
            sizes = np.ones(len(values)) if sizes is None else sizes
            for row in zip(values.tolist(), sizes.tolist(), weights.tolist(), strict=True):
                self._ledger.add(*row)

    def __getstate__(self) -> object:
        self.ledger()
        return super().__getstate__()
