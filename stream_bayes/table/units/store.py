"""The store of a model that has a unit or a covariate."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.families.base import LARGEST
from stream_bayes.inputs.frames import Frame
from stream_bayes.rules.rows import Observed, RowReader
from stream_bayes.rules.units import NO_UNIT_ID, unit_ids
from stream_bayes.rules.values import to_category, to_number, to_numbers, to_series
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.chunks import in_chunks
from stream_bayes.table.keys import KeyIndex, rows_at
from stream_bayes.table.model import Model
from stream_bayes.table.slots import Slots
from stream_bayes.table.store import Trace
from stream_bayes.table.units import sums
from stream_bayes.table.units.totals import UnitTotals

_NO_ROWS = np.empty((0, 0))


def _parts(rows: Any, *columns: Any) -> list[Any]:
    return [None if column is None else column[rows] for column in columns]


class Units(Slots):
    """Units are taken to be independent, so the design effect comes from them and not from the
    order of the rows. With a covariate alone, it is the larger of the two."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self._design = model.design
        self.totals = UnitTotals(4 if self._design.covariate else 2)
        # By slot. The statistics are those of the units' aggregates.
        self._sums, self._aggregates = KeyedArray(sums.SUMS_WIDTH), KeyedArray(self._width)

    def track(self, wanted: bool = True) -> None:
        super().track(wanted and not self._design.unit)

    def trace(self, rows: int, measures: Collection[str] = ()) -> Trace:
        return super().trace(rows, measures)._replace(effects=np.ones((rows, 2)))

    def update(
        self, slots: Ids, rows: Observed, trace: Trace | None = None, restarts: Floats | None = None
    ) -> None:
        """Rows that come without a unit, as to a key's estimator, are each one of their own."""
        there = ~np.isnan(rows.values)
        self.update_units(slots[there], rows.part(there))

    def take(self, slots: Sequence[int], rows: Sequence[Any]) -> None:
        """The rows of `read_row` end with their unit and covariate."""
        parts = list(zip(*rows, strict=True))
        units = unit_ids(pl.Series(parts[4])) if parts[4:] and self._design.unit else None
        covariates = np.array(parts[5]) if parts[4:] else None
        self.update_units(np.array(slots), Observed(*np.array(parts[:4])), units, covariates)

    def fold(self, values: Floats) -> None:
        return None

    def update_units(
        self,
        slots: Ids,
        rows: Observed,
        units: Ids | None = None,
        covariates: Floats | None = None,
        trace: Trace | None = None,
    ) -> Floats:
        """As `update`, for rows with no missing value. Returns a summary for each traced row."""
        return self._add(*self._located(slots, rows, units, covariates), trace or self.trace(0))

    def _located(
        self, slots: Ids, rows: Observed, units: Ids | None, covariates: Floats | None
    ) -> tuple[Ids, Observed, Ids | None, Floats]:
        entries = None if units is None else self.totals.entries(units, frozen(slots, np.int64))
        return slots, rows, entries, self._totals_of(rows, covariates)

    def _add(
        self, slots: Ids, rows: Observed, entries: Ids | None, totals: Floats, trace: Trace
    ) -> Floats:
        aggregate = self._design.aggregate
        restarts = np.empty((len(slots) if aggregate else 0, self._width))
        summaries = self._tally(slots, entries, totals, restarts, len(trace.after))
        super().update(slots, rows, trace, restarts if aggregate else None)
        self._raise_effects(trace.after, summaries, trace.effects)
        return summaries

    def _totals_of(self, rows: Observed, covariates: Floats | None) -> Floats:
        """What each row adds to its unit."""
        totals = np.zeros((len(rows.values), self.totals.array.rows.shape[1]))
        totals[:, 0], totals[:, 1] = rows.values, 1.0 if rows.sizes is None else rows.sizes
        if rows.weights is not None:
            totals[:, 0] *= 1.0 if self._design.aggregate == "max" else rows.weights
            totals[:, 1] *= rows.weights
        if self._design.covariate and covariates is not None:
            totals[:, 2], totals[:, 3] = np.nan_to_num(covariates), ~np.isnan(covariates)
        return totals

    def _tally(
        self, slots: Ids, entries: Ids | None, totals: Floats, restarts: Floats, summarised: int
    ) -> Floats:
        count, slots = int(slots.max(initial=-1)) + 1, frozen(slots, np.int64)
        by_entry = self.totals.array.grow(
            0 if entries is None else int(entries.max(initial=-1)) + 1
        )
        summaries = np.zeros((summarised, self.summary_width))
        sums.tally(self.model.algebra, self.totals.array.rows.shape[1]).for_rows(len(slots))(
            *(self._sums.grow(count), self._aggregates.grow(count), by_entry),
            sums.AGGREGATES.index(self._design.aggregate),
            *(slots, frozen(entries, np.int64), frozen(totals), restarts, summaries),
        )
        return summaries

    @property
    def summary_width(self) -> int:
        return sums.SUMMARY_WIDTH if self._design.covariate else sums.KNOWN

    def summaries(self, slots: Ids) -> Floats:
        return self._tally(slots, None, _NO_ROWS, _NO_ROWS, len(slots))

    def effects(self, slots: Ids) -> Floats:
        tracked = super().effects(slots)
        effects = np.ones((len(slots), 2)) if tracked is None else tracked
        states = self.progress(int(slots.max(initial=-1)) + 1)[slots]
        self._raise_effects(states, self.summaries(slots), effects)
        return effects

    def _raise_effects(self, states: Floats, summaries: Floats, effects: Floats) -> None:
        own = np.empty((len(states), 2))
        fill = sums.effects_of(type(self.model.family), self.model.algebra).for_rows(len(own))
        fill(frozen(states), summaries, own)
        np.copyto(effects, own, where=own[:, :1] >= effects[:, :1])

    def _absorb(self, other: Self, slots: Ids) -> None:
        """A unit that both sides have is still one unit."""
        super()._absorb(other, slots)
        count = int(slots.max(initial=-1)) + 1
        if not self._design.unit:
            ours, theirs = self._sums.grow(count), other._sums.grow(len(slots))[: len(slots)]
            ours[slots] = sums.merged(ours[slots], theirs)
            return
        units, their_slots, totals = other.totals.contents()
        entries = self.totals.entries(units, slots[their_slots])
        self._tally(slots[their_slots], entries, totals, _NO_ROWS, 0)
        if self._design.aggregate:
            self.progress(count)[slots, : self._width] = self._aggregates.grow(count)[slots]

    def _extract(self, slots: Ids) -> Self:
        part, count = super()._extract(slots), int(slots.max(initial=-1)) + 1
        part._sums.restore(self._sums.grow(count)[slots])
        part._aggregates.restore(self._aggregates.grow(count)[slots])
        units, old_slots, totals = self.totals.contents()
        new_slots = np.full(self._sums.size, -1)
        new_slots[slots] = np.arange(len(slots))
        kept = np.flatnonzero(new_slots[old_slots] >= 0)
        part.totals.add(units[kept], new_slots[old_slots[kept]], totals[kept])
        return part

    def _slot_bytes(self) -> int:
        return super()._slot_bytes() + self._sums.row_bytes + self._aggregates.row_bytes

    def _state(self) -> State:
        own = {"sums": self._sums.used, "aggregates": self._aggregates.used}
        return super()._state() | own | {"totals": self.totals.contents()}

    def _restore(self, state: State) -> None:
        super()._restore(state)
        self._sums.restore(state["sums"])
        self._aggregates.restore(state["aggregates"])
        units, slots, totals = state["totals"]
        self.totals.add(units, slots.astype(np.int64), totals)

    # Rows from Python. One with no unit is missing, and one with no covariate is not.

    def read_row(self, reader: RowReader, x: Any, details: Mapping[str, Any]) -> Any:
        """As `reader.row`, from details that hold the `unit` and the `covariate` too."""
        design, rest = self._design, dict(details)
        if design.unit and "unit" not in rest:
            raise InputError("each row of this table needs its `unit`")
        unit = to_category(rest.pop("unit")) if design.unit else ""
        covariate = to_number(rest.pop("covariate", None) if design.covariate else None)
        self._check(self.model.family.size_name in rest, "weight" in rest, covariate)
        row = reader.row(x, rest)
        return None if row is None or unit is None else (*row, unit, covariate)

    def add_frame(self, index: KeyIndex, keys: pl.DataFrame, rows: Observed, frame: Frame) -> None:
        unit, covariate = self._design.unit, self._design.covariate
        units = unit_ids(to_series(frame.column(unit))) if unit else None
        covariates = to_numbers(frame.column(covariate)) if covariate else None
        self._check(rows.sizes is not None, rows.weights is not None, covariates)
        usable = ~np.isnan(rows.values) & (units is None or units != NO_UNIT_ID)
        if not usable.all():
            rows, keys = rows.part(usable), rows_at(keys, np.flatnonzero(usable))
            units, covariates = _parts(usable, units, covariates)

        def located(part: slice, slots: Ids) -> tuple[Ids, Observed, Ids | None, Floats]:
            return self._located(slots, rows.part(part), *_parts(part, units, covariates))

        for chunk in in_chunks(index, keys, len(rows.values), located):
            self._add(*chunk, self.trace(0))

    def _check(self, sized: bool, weighted: bool, covariates: Any) -> None:
        self._design.check_rows(sized=sized, repeated=weighted and not self.model.survey)
        if covariates is not None and np.any(np.abs(covariates) > LARGEST):
            raise InputError(f"a covariate must be a finite number within ±{LARGEST:g}")
