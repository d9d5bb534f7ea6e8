"""The posteriors of one quantity, a number or a class label, in numbered slots."""

import copy
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.estimators.steps.columns import TARGET
from stream_bayes.estimators.steps.kernels import (
    KERNELS,
    PRIOR,
    SETTINGS,
    TOTAL,
    WITHIN,
    RowDetails,
)
from stream_bayes.families import credibility
from stream_bayes.families.beta_binomial import BetaBinomialFamily
from stream_bayes.families.dirichlet_categorical import DirichletCategoricalFamily
from stream_bayes.rules.rows import Observed, checked_row
from stream_bayes.rules.values import PLAIN, to_category, to_column
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import frozen
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.model import Model
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout
from stream_bayes.table.slots import Slots

MOST_CLASSES = 1_000
_NONE = np.empty((0, 0))


class Numbers:
    """A table under the step's keys, with the prior that they pool."""

    def __init__(self, model: Model, pooled: bool, index: KeyIndex) -> None:
        self.family = model.family
        self._kind = f"{model.family.name} {model.memory} {'survey' if model.survey else 'counts'}"
        self._table = PosteriorTable.of_layout(Layout(model), index)
        self._store = cast(Slots, self._table.store)
        self.shared = np.zeros((4, max(8, len(model.family.prior))))
        self.shared[PRIOR, : len(model.family.prior)] = model.family.prior
        self.shared[SETTINGS, :3] = model.span, model.timed, pooled
        self._room(0, 0)

    def _room(self, slots: int, rows: int) -> tuple[Floats, ...]:
        arrays = self._store.room(slots, rows)
        self._states = arrays[0]
        # The slots that need no more room for a row. In a window every row does.
        self._plain_slots = self._store.arrays["states"].size * (
            self._store.model.memory != "window"
        )
        return (self.shared, *arrays)

    def restore(self, state: State, slots: Ids) -> None:
        """Take on what was learned before, each of its slots in one of these."""
        earlier = Slots(self._store.model)
        earlier.restore(state["store"])
        # Spellings that were keys of their own may be one now. Where order counts, the first stays.
        _, firsts = np.unique(slots, return_index=True)
        model = self._store.model
        self._store.absorb(earlier.extract(firsts), slots[firsts])
        if model.memory != "window" and not model.depends_on_order:
            later = np.setdiff1d(np.arange(len(slots)), firsts)
            self._store.absorb(earlier.extract(later), slots[later])
        self._room(0, 0)
        self.shared[TOTAL:] = state["pool"]

    def checked(self, value: Any, size: float, name: Hashable = TARGET) -> float:
        """The value as a float, which is NaN if it is missing."""
        try:
            row = checked_row(self.family, value, size, 1.0)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None
        return row[0] if row else math.nan

    def learn(self, slot: int, y: Any, details: RowDetails | None = None) -> bool:
        """Whether the row was taken in, and not skipped as missing."""
        if details is None and slot < self._plain_slots and type(y) in PLAIN:
            learn_plain = KERNELS[self._kind].learn_plain.for_one
            if learn_plain(self.shared, self._states, slot, float(y)):
                return True
        details = details or (1.0, 1.0, 0.0)
        if math.isnan(value := self.checked(y, details[0])):
            return False
        arrays = self._room(slot + 1, 1)
        KERNELS[self._kind].learn_one.for_one(*arrays, slot, value, details)
        return True

    def learn_many(self, slots: Ids, rows: Observed) -> None:
        arrays = self._room(int(slots.max(initial=-1)) + 1, len(slots))
        learn = KERNELS[self._kind].learn_many.for_rows(len(slots))
        learn(*arrays, frozen(slots, np.int64), *map(frozen, rows))

    def estimate(self, slot: int) -> tuple[float, float]:
        """The posterior's mean and standard deviation, both finite."""
        return KERNELS[self._kind].estimate_one.for_one(self.shared, self._states, slot)

    def estimates(self, slots: Ids) -> Floats:
        out = np.empty((2, len(slots)))
        self._describe(slots, out, _NONE)
        return out

    def parameters(self, slots: Ids) -> Floats:
        out = np.empty((len(self.family.defaults), len(slots)))
        self._describe(slots, _NONE, out)
        return out

    def _describe(self, slots: Ids, estimates: Floats, parameters: Floats) -> None:
        describe = KERNELS[self._kind].describe_many.for_rows(len(slots))
        describe(self.shared, self._states, frozen(slots, np.int64), estimates, parameters)

    def surprise(self, slot: int, value: float, size: float) -> float:
        return KERNELS[self._kind].surprise_one.for_one(
            self.shared, self._states, slot, value, size
        )

    def add_surprises(self, slots: Ids, values: Floats, sizes: Floats | None, to: Floats) -> None:
        surprise = KERNELS[self._kind].surprise_many.for_rows(len(slots))
        surprise(
            self.shared, self._states, frozen(slots, np.int64), frozen(values), frozen(sizes), to
        )

    def recoded(self, *, opposite: bool) -> Self:
        """A copy of these yes-or-no rows with every outcome flipped, or with every outcome a no."""
        index = self._table.index
        twin = copy.deepcopy(self, {id(index): index})
        for array in twin._store.arrays.values():
            rows = array.rows  # which begin with n, successes and failures
            rows[:, 1:3] = rows[:, [2, 1]] if opposite else rows[:, :1] * (0.0, 1.0)
        total, within = twin.shared[TOTAL], twin.shared[WITHIN]
        if opposite:
            total[credibility.MEAN] = 1.0 - total[credibility.MEAN]
        else:
            total[credibility.MEAN] = total[credibility.SQUARES] = within[credibility.RESIDUALS] = 0
        return twin


class Labels:
    """Each class's share is Beta against the rest. Two classes need only the first one's table.

    Unlike a table of categories, every key ranges over the classes of all keys.
    """

    def __init__(
        self, model: Model, pooled: bool, index: KeyIndex, declared: Sequence[Any] | None
    ) -> None:
        """With no `declared` classes, not even an empty list, there are only True and False."""
        family = model.family
        self._dirichlet = family if isinstance(family, DirichletCategoricalFamily) else None
        yes_or_no = replace(model, family=BetaBinomialFamily(family.prior))
        self.tables = [Numbers(yes_or_no, pooled, index)]
        self.labels: list[Any] = []  # each class as it first came
        self._places: dict[Any, int] = {}  # by each spelling, and by its text
        self._classes: list[Any] = []  # those that are given a probability
        self._binary = False
        self.admit([True, False] if declared is None else declared)
        self._binary = declared is None

    def _place(self, label: Any) -> int | None:
        """-1 for a new class, and None for a missing label."""
        if (place := self._places.get(label)) is not None:
            return place
        return None if (name := to_category(label)) is None else self._places.get(name, -1)

    def admit(self, labels: Sequence[Any]) -> None:
        """Make room for those of the labels that are new."""
        if not self.labels and labels and isinstance(labels[0], bool | np.bool_):
            labels = [True, False, *labels]
        new: dict[str | None, Any] = {}
        for label in dict.fromkeys(labels):
            if self._place(label) == -1:
                new.setdefault(to_category(label), label)
        if new and self._binary:
            raise InputError(
                f"the label {next(iter(new.values()))!r} is neither True nor False. For other "
                "labels, make the model a DirichletCategorical or leave it out"
            )
        if len(self.labels) + len(new) > MOST_CLASSES:
            raise InputError(f"more than {MOST_CLASSES:,} classes. Is the target a number?")
        for name, label in new.items():
            self._places[name] = self._places[label] = len(self.labels)
            self.labels.append(label)
        self._classes = list(self.labels)
        if self._classes in ([0], [1]):  # the other is all but sure to come, so it is not ruled out
            self._classes.append(1 - self._classes[0])
        while len(self.labels) > 2 and len(self.tables) < len(self.labels):
            self.tables.append(self.tables[0].recoded(opposite=len(self.tables) == 1))
        if family := self._dirichlet:
            counts = [family.declared.get(to_category(k), family.alpha) for k in self.labels]
            counts = counts or [family.alpha]
            for table, count in zip(self.tables, counts, strict=False):
                table.shared[PRIOR, :2] = count, sum(counts) - count or family.alpha

    def learn(self, slot: int, y: Any, details: RowDetails | None = None) -> bool:
        place = self._places.get(y)
        if place is None:
            if self._place(y) == -1:
                self.admit([y])
            if (place := self._place(y)) is None:
                return False
        for table in self.tables:
            table.learn(slot, 0.0 if place else 1.0, details)
            place -= 1
        return True

    def places_of(self, codes: Ids, labels: list[Any]) -> Floats:
        """Each row's class, given its place among `labels`. New classes are admitted."""
        if -1 in map(self._place, labels):
            self.admit([labels[code] for code in pl.Series(codes).unique(maintain_order=True)])
        return np.array(list(map(self._place, labels)), float).take(codes)

    def learn_many(self, slots: Ids, rows: Observed) -> None:
        for place, table in enumerate(self.tables):
            table.learn_many(slots, rows._replace(values=(rows.values == place).astype(float)))

    def shares(self, means: Sequence[Any]) -> dict[Any, Any]:
        """Each class's probability, from each table's mean: floats or arrays alike."""
        if len(self._classes) == 2:
            first, second = self._classes
            return {first: means[0], second: 1.0 - means[0]}
        total = sum(means)
        return {label: mean / total for label, mean in zip(self.labels, means, strict=False)}

    def shares_of(self, slot: int) -> dict[Any, float]:
        return self.shares([table.estimate(slot)[0] for table in self.tables])

    def likeliest(self, slot: int) -> Any:
        """The earliest of the classes with the highest probability; None while there are none."""
        if len(self._classes) == 2:
            first, second = self._classes
            return first if self.tables[0].estimate(slot)[0] >= 0.5 else second
        shares = self.shares_of(slot)
        return max(shares, key=shares.__getitem__, default=None)

    def parameters(self, slots: Ids) -> dict[Any, Floats]:
        each = [table.parameters(slots) for table in self.tables]
        return dict(zip(self._classes, [*each, each[0][::-1]], strict=False))


def distinct(column: Any) -> tuple[Ids, list[Any]]:
    """Each row's place among the distinct values, and those values."""
    column = to_column(column)
    if isinstance(column, pl.Series) and len(column):
        index = KeyIndex()
        return index.ids(column.to_frame()), index.keys.to_series().to_list()
    places: dict[Any, int] = {}
    return np.array([places.setdefault(value, len(places)) for value in column], int), list(places)
