"""The change detector's state for many slots, for the pipeline and for River alike."""

from typing import NamedTuple

import numpy as np

from stream_bayes.analysis.changes import loop
from stream_bayes.analysis.shapes import EMPTY, narrowed
from stream_bayes.errors import ConfigError
from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.model import Model

FALSE_ALARM_ROWS = 100_000
_FEWEST_ROWS = 100
_FIRST = frozen(np.zeros(1), np.int64)


class Found(NamedTuple):
    changed: Flags
    ages: Floats  # how many rows before each the latest change began; NaN before the first
    restarts: Floats  # at a change, the statistics since it began

    @classmethod
    def of(cls, rows: int, *, restart: bool) -> "Found":
        return cls(np.empty(rows, np.bool_), np.empty(rows), np.zeros((rows * restart, len(EMPTY))))


class Tracks:
    def __init__(self, model: Model, false_alarm_rows: float) -> None:
        if model.categorical:
            raise ConfigError(
                "change points need a single parameter. To watch one category, use beta_binomial "
                "with a condition as its value, such as `level == 'error'`."
            )
        if not false_alarm_rows >= _FEWEST_ROWS:
            raise ConfigError(f"false_alarm_rows must be at least {_FEWEST_ROWS}")
        self._model = model
        # With no change the odds grow by the hazard a row on average. The margin is for the second
        # alarm that a false one often brings, when the rows return to their level.
        self._hazard = loop.SURE / (4 * false_alarm_rows)
        self.array = KeyedArray(loop.TRACK_ROWS, loop.TRACK_WIDTH)
        self._one = Found.of(1, restart=True)

    def update(
        self,
        slots: Ids,
        values: Floats,
        sizes: Floats | None,
        weights: Floats | None,
        *,
        restart: bool = False,
    ) -> Found:
        count, model = len(slots), self._model
        found = Found.of(count, restart=restart)
        loop.watch(type(model.family)).for_rows(count)(
            self.array.grow(int(slots.max(initial=-1)) + 1),
            self._hazard,
            model.survey,
            frozen(slots, np.int64),
            *map(frozen, (values, sizes, weights)),
            *found,
        )
        return found._replace(restarts=narrowed(found.restarts, model.family, model.survey))

    def update_one(self, value: float, size: float, weight: float) -> Floats | None:
        """Take a row into slot 0. At a change, return the statistics since it began."""
        row, found = np.array([[value], [size], [weight]], np.float64), self._one
        row.flags.writeable = False
        loop.watch(type(self._model.family)).for_rows(1)(
            self.array.rows,
            self._hazard,
            self._model.survey,
            _FIRST,
            row[0],
            row[1],
            row[2],
            *found,
        )
        return (
            narrowed(found.restarts, self._model.family, self._model.survey)
            if found.changed[0]
            else None
        )

    def latest(self, slots: Ids) -> tuple[Flags, Floats]:
        """`changed` and `ages` as of each slot's latest row."""
        notes = self.array.grow(int(slots.max(initial=-1)) + 1)[slots, 0]
        began = np.where(notes[:, loop.BEGAN] > 0, notes[:, loop.BEGAN], np.nan)
        return notes[:, loop.CHANGED] > 0, notes[:, loop.STEPS] - began
