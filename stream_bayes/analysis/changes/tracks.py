"""The change detector's state for many keys and sources, for the pipeline and for River alike."""

import functools
from typing import Any, NamedTuple

import numpy as np

from stream_bayes.analysis.changes import filters, loop, noise, odds
from stream_bayes.errors import ConfigError
from stream_bayes.rules.rows import Observed
from stream_bayes.support.types import Flags, Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.model import Model

FALSE_ALARM_ROWS = 100_000
_FEWEST_ROWS = 100


class Found(NamedTuple):
    changed: Flags
    ages: Floats  # how many rows before each the latest change began; NaN before the first
    restarts: Floats  # at a change, the statistics since it began
    # And the rows' average before it and since. A detector pickled by 0.1.0 holds none.
    levels: Floats = np.zeros((2, 0))

    @classmethod
    def of(cls, rows: int, width: int) -> "Found":
        return cls(
            np.empty(rows, np.bool_), np.empty(rows), np.zeros((rows, width)), np.zeros((2, rows))
        )


class Tracks:
    def __init__(
        self, model: Model, false_alarm_rows: float, *, restart: bool, sources: int = 1
    ) -> None:
        if not false_alarm_rows >= _FEWEST_ROWS:
            raise ConfigError(f"false_alarm_rows must be at least {_FEWEST_ROWS}")
        self._kind = type(model.family), model.survey
        # The hazard is the prior chance of a change at each row. With no change, the odds of one
        # grow by that much a row on average. The 1.5 allows for the second false alarm that often
        # follows the first, when the rows return to their level.
        self._hazard = odds.SURE / (1.5 * false_alarm_rows)
        self._width = len(model.algebra.names) * restart
        self.arrays = {
            "notes": KeyedArray(sources, noise.NOTES),
            "steady": KeyedArray(sources, filters.KINDS, odds.STEADY_WIDTH),
            "starts": KeyedArray(sources, odds.CANDIDATES, odds.START_WIDTH),
            "since": KeyedArray(sources, odds.CANDIDATES, self._width),
        }

    def grow(self, key_ids: Ids) -> tuple[Floats, ...]:
        return tuple(array.grow(int(key_ids.max(initial=-1)) + 1) for array in self.arrays.values())

    def restore(self, state: State) -> None:
        """An array that `state` lacks starts empty."""
        for name, rows in state.items():
            self.arrays[name].restore(rows)
        self.grow(np.arange(len(state["notes"])))

    def update(self, key_ids: Ids, source_ids: Ids, rows: Observed) -> Found:
        found = Found.of(len(key_ids), self._width)
        loop.watch(*self._kind).for_rows(len(key_ids))(
            self.grow(key_ids),
            self._hazard,
            (frozen(key_ids, np.int64), frozen(source_ids, np.int64)),
            tuple(map(frozen, (rows.values, rows.sizes, rows.weights))),
            tuple(found),
        )
        return found

    def update_one(self, value: float, size: float, weight: float) -> Floats | None:
        """Take in a row of key 0, once grown. At a change, return the statistics since it began."""
        row, ids, columns, found = self._for_one_row
        row[:] = value, size, weight
        notes, steady, starts, since = self.arrays.values()
        arrays = notes.rows, steady.rows, starts.rows, since.rows
        loop.watch(*self._kind).for_one(arrays, self._hazard, ids, columns, found)
        changed, _, restarts, _ = found
        return restarts if changed[0] else None

    @functools.cached_property
    def _for_one_row(self) -> tuple[Any, ...]:
        """A buffer for the row, and the kernel's arguments, which take longer to make than it
        takes to run."""
        row, first = np.empty(3), frozen(np.zeros(1), np.int64)
        columns = tuple(map(frozen, row.reshape(3, 1)))
        return row, (first, first), columns, tuple(Found.of(1, self._width))

    def __getstate__(self) -> State:
        """In a copy, the columns would no longer be views of the buffer."""
        return {name: value for name, value in vars(self).items() if name != "_for_one_row"}

    def latest(self, key_ids: Ids, source_ids: Ids) -> tuple[Flags, Floats]:
        """`changed` and `ages` at the latest row of each key and source."""
        notes = self.grow(key_ids)[0][key_ids, source_ids]
        began = np.where(notes[:, noise.BEGAN] > 0, notes[:, noise.BEGAN], np.nan)
        return notes[:, noise.CHANGED] > 0, notes[:, noise.STEPS] - began
