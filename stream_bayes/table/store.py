"""The contract of a store: what the table keeps for many posteriors, each in a numbered slot."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from stream_bayes.rules.rows import Observed, Row
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.memory import STATE_COLUMNS
from stream_bayes.table.model import Model

CACHED_ROWS = 1 << 15  # whose states stay in the processor's cache


class Trace(NamedTuple):
    """Where an update writes each row's state. An empty array asks for none."""

    before: Floats
    after: Floats
    measures: Collection[str] = ()  # any that will be read, where a state needs more for them

    def first(self, rows: int) -> "Trace":
        return Trace(self.before[:rows], self.after[:rows], self.measures)


class Latest(NamedTuple):
    """The posteriors of the slots that have had a row. A slot may have one for each category."""

    slots: Ids
    states: Floats
    categories: pl.Series | None = None


class Store(ABC):
    def __init__(self, model: Model) -> None:
        self.model = model

    def trace(self, rows: int, measures: Collection[str] = ()) -> Trace:
        """Room for the states of so many rows."""
        width = len(self.model.family.view or self.model.algebra.names) + len(STATE_COLUMNS)
        before = rows if "log_predictive" in measures else 0
        return Trace(np.empty((before, width)), np.empty((rows, width)), measures)

    @abstractmethod
    def update(
        self, slots: Ids, rows: Observed, trace: Trace | None = None, restarts: Floats | None = None
    ) -> None:
        """Take in checked rows. A NaN value changes nothing.

        Where a row's entry in `restarts` has n above 0, those statistics replace its slot's.
        """

    def take(self, slots: Sequence[int], rows: Sequence[Row]) -> None:
        """The same for rows that came one at a time."""
        self.update(np.array(slots, np.int64), Observed(*np.array(rows).T))

    @abstractmethod
    def progress(self, count: int) -> Floats:
        """For so many slots, rows that end with `STATE_COLUMNS`. They may be changed in place."""

    @abstractmethod
    def latest(self, count: int) -> Latest: ...

    @abstractmethod
    def absorb(self, other: Self, slots: Ids) -> None:
        """Merge in a store of the same model, whose slot i belongs in `slots[i]`."""

    @abstractmethod
    def extract(self, slots: Ids) -> Self:
        """A new store with a copy of each of these slots, in order. One may come several times."""

    @property
    @abstractmethod
    def slot_bytes(self) -> int:
        """The least memory that a slot with a row takes."""

    @abstractmethod
    def state(self) -> State: ...

    @abstractmethod
    def restore(self, state: State) -> None: ...
