"""The contract of a store: what the table keeps for many posteriors, each in a numbered slot."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self, cast

import numpy as np
import polars as pl

from stream_bayes.families.capabilities import Averages
from stream_bayes.rules.rows import Observed, Row
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.dependence.tracker import Dependence
from stream_bayes.table.measures import Odds
from stream_bayes.table.memory import STATE_COLUMNS
from stream_bayes.table.model import Model


class Trace(NamedTuple):
    """Where an update writes what it knows of each row. An empty array asks for none.

    Each row of data takes the model's `rows_each` rows of them.
    """

    before: Floats
    after: Floats
    effects: Floats  # the design effect, and its degrees of freedom
    measures: Collection[str] = ()  # any that will be read, where a state needs more for them
    odds: Odds | None = None

    def first(self, rows: int) -> "Trace":
        before, after, effects, measures, odds = self
        return Trace(before[:rows], after[:rows], effects[:rows], measures, odds)


class Latest(NamedTuple):
    """The posteriors of the slots that have had a row. A slot may have one for each value of
    its family's `facet`."""

    slots: Ids
    states: Floats
    categories: pl.Series | None = None
    odds: Odds | None = None


class Store(ABC):
    """A subclass keeps the statistics, in the methods that begin with `_`. This class keeps each
    slot's design effect beside them, once it has been told to `track` that."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._dependence: Dependence | None = None

    @abstractmethod
    def _update(
        self, slots: Ids, rows: Observed, trace: Trace, restarts: Floats | None
    ) -> None: ...

    @abstractmethod
    def _absorb(self, other: Self, slots: Ids) -> None: ...

    @abstractmethod
    def _extract(self, slots: Ids) -> Self: ...

    @abstractmethod
    def _state(self) -> State: ...

    @abstractmethod
    def _restore(self, state: State) -> None: ...

    @abstractmethod
    def _slot_bytes(self) -> int: ...

    def _tracked(self, rows: Observed) -> Observed | None:
        """The series whose dependence stands for that of the rows, just after `_update`; or None
        if that has tracked them."""
        return rows

    def _series(self, slots: Ids) -> Ids:
        """A slot has a design effect for each of the rows that it gives."""
        each = self.model.rows_each
        return (slots[:, None] * each + np.arange(each)).ravel()

    @abstractmethod
    def progress(self, count: int) -> Floats:
        """For so many slots, rows that end with `STATE_COLUMNS`. They may be changed in place."""

    @abstractmethod
    def latest(self, count: int) -> Latest: ...

    @property
    def dependence(self) -> Dependence | None:
        return self._dependence

    def track(self, wanted: bool = True) -> None:
        model, family = self.model, self.model.family
        if not wanted:
            self._dependence = None
        elif not self._dependence:
            known = isinstance(family, Averages) and family.known_noise
            self._dependence = Dependence(
                cast(Averages, family).unit_variance if known else None,
                half_life=model.span if model.memory == "fading" else None,
                window=model.span if model.memory == "window" else None,
                timed=model.timed,
                survey=model.survey,
                courses=isinstance(family, Averages),
            )

    def trace(self, rows: int, measures: Collection[str] = ()) -> Trace:
        """Room for so many rows."""
        width = len(self.model.family.view or self.model.algebra.names) + len(STATE_COLUMNS)
        before = rows if "log_predictive" in measures else 0
        effects = np.empty((rows if self._dependence else 0, 2), order="F")
        return Trace(np.empty((before, width)), np.empty((rows, width)), effects, measures)

    def update(
        self, slots: Ids, rows: Observed, trace: Trace | None = None, restarts: Floats | None = None
    ) -> None:
        """Take in checked rows. A NaN value changes nothing.

        Where a row's entry in `restarts` has n above 0, those statistics replace its slot's.
        """
        trace = trace or self.trace(0)
        self._update(slots, rows, trace, restarts)
        if (dependence := self.dependence) and (tracked := self._tracked(rows)):
            afresh = None if restarts is None else restarts[:, 0] > 0
            effects = dependence.update(slots, *tracked, afresh, report=len(trace.effects) > 0)
            trace.effects[:, 0], trace.effects[:, 1] = effects

    def update_in_bulk(self, slots: Ids, rows: Observed) -> None:
        """For rows with no missing value, where the last digits may depend on where batches end."""
        self.update(slots, rows)

    def take(self, slots: Sequence[int], rows: Sequence[Row]) -> None:
        """The same for rows that came one at a time."""
        self.update(np.array(slots, np.int64), Observed(*np.array(rows).T))

    def effects(self, slots: Ids) -> Floats | None:
        """These slots' current design effects, laid out as a trace holds them."""
        return np.array(self.dependence.read(slots)).T if self.dependence else None

    def absorb(self, other: Self, slots: Ids) -> None:
        """Merge in a store of the same model, whose slot i belongs in `slots[i]`."""
        self._absorb(other, slots)
        if self.dependence and other.dependence:
            self.dependence.merge(self._series(slots), other.dependence)

    def extract(self, slots: Ids) -> Self:
        """A new store with a copy of each of these slots, in order. One may come several times."""
        part = self._extract(slots)
        if self.dependence:
            part._dependence = copy.copy(self.dependence)
            part._dependence.slots = copy.copy(self.dependence.slots)
            part._dependence.slots.retain(self._series(slots))
        return part

    @property
    def slot_bytes(self) -> int:
        """The least memory that a slot with a row takes."""
        tracking = self._dependence.slot_bytes if self._dependence else 0
        return self._slot_bytes() + self.model.rows_each * tracking

    def state(self) -> State:
        return self._state() | {"dependence": self.dependence and self.dependence.slots.used}

    def restore(self, state: State) -> None:
        """Into a store that has had no rows. A design effect that was not tracked starts at 1."""
        self._restore(state)
        if self._dependence and state.get("dependence") is not None:
            self._dependence.slots.restore(state["dependence"])
