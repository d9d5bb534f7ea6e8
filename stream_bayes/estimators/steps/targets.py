"""The posteriors of one quantity, a number or a class label, in numbered slots."""

import copy
import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.estimators.steps import pool
from stream_bayes.estimators.steps.columns import TARGET, number
from stream_bayes.estimators.steps.kernels import (
    FIRST_SLOT,
    KERNELS,
    SETTINGS,
    TOTAL,
    WITHIN,
    RowDetails,
)
from stream_bayes.estimators.values import PLAIN, is_absent
from stream_bayes.families.beta_binomial import BetaBinomialFamily
from stream_bayes.families.dirichlet_categorical import DirichletCategoricalFamily
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.arrays import frozen
from stream_bayes.table.model import Model
from stream_bayes.table.slots import Table

MOST_CLASSES = 1_000
_NONE = np.empty((0, 0))


class Details(NamedTuple):
    """What a batch's rows have besides a key and a value."""

    sizes: Floats | None = None
    weights: Floats | None = None
    times: Floats | None = None


class Numbers:
    def __init__(self, model: Model, pooled: bool) -> None:
        self.family = model.family
        self._kind = f"{model.family.name} {model.memory}"
        self._table = Table(model)
        self._room(0, 0)
        settings = (model.span, model.timed, model.survey, pooled)
        self.states[SETTINGS] = (*model.family.prior, *settings)

    def _room(self, slot: int, rows: int) -> None:
        arrays = self._table.room(max(slot + 1, FIRST_SLOT), rows)
        self.states, self._queues, self._nodes = arrays
        # The slots that need no more room for a row. In a window every row does.
        self._plain_slots = self._table.states.size * (self._table.model.memory != "window")

    def checked(self, value: Any, size: float, name: Hashable = TARGET) -> float:
        """The value as a float, which is NaN if it is missing."""
        value = number(value, name)
        if not (self.family.accepts(value, size) or math.isnan(value)):
            raise InputError(f"{name}: {value:g} {self.family.objection(value, size)}")
        return float(value)

    def learn(self, slot: int, y: Any, details: RowDetails | None = None) -> bool:
        """Whether the row was taken in, and not skipped as missing."""
        if details is None and slot < self._plain_slots and type(y) in PLAIN:
            learn_plain = KERNELS[self._kind].learn_plain.for_rows(1)
            if learn_plain(self.states, slot, float(y)):
                return True
        details = details or (1.0, 1.0, 0.0)
        if math.isnan(value := self.checked(y, details[0])):
            return False
        if slot >= self._plain_slots:
            self._room(slot, 1)
        learn = KERNELS[self._kind].learn_one.for_rows(1)
        learn(self.states, self._queues, self._nodes, slot, value, details)
        return True

    def learn_many(self, slots: Ids, values: Floats, details: Details) -> None:
        self._room(int(slots.max(initial=0)), len(slots))
        arrays, columns = (self.states, self._queues, self._nodes), map(frozen, (values, *details))
        learn = KERNELS[self._kind].learn_many.for_rows(len(slots))
        learn(*arrays, frozen(slots, np.int64), *columns)

    def estimate(self, slot: int) -> tuple[float, float]:
        """The posterior's mean and standard deviation, both finite."""
        return KERNELS[self._kind].estimate_one.for_rows(1)(self.states, slot)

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
        describe(self.states, frozen(slots, np.int64), estimates, parameters)

    def surprise(self, slot: int, value: float, size: float) -> float:
        return KERNELS[self._kind].surprise_one.for_rows(1)(self.states, slot, value, size)

    def add_surprises(self, slots: Ids, values: Floats, sizes: Floats | None, to: Floats) -> None:
        surprise = KERNELS[self._kind].surprise_many.for_rows(len(slots))
        surprise(self.states, frozen(slots, np.int64), frozen(values), frozen(sizes), to)

    def recoded(self, *, opposite: bool) -> Self:
        """The same yes-or-no rows with each outcome the opposite, or else with each a no."""
        twin = copy.deepcopy(self)
        for rows in (twin.states[FIRST_SLOT:], twin._queues, twin._nodes):
            rows[:, 1:3] = rows[:, [2, 1]] if opposite else rows[:, :1] * (0.0, 1.0)
        pooled, within = twin.states[TOTAL], twin.states[WITHIN]
        if opposite:
            pooled[pool.MEAN] = 1.0 - pooled[pool.MEAN]
        else:
            pooled[pool.MEAN] = pooled[pool.SQUARES] = within[pool.RESIDUALS] = 0.0
        return twin


class Labels:
    """Each class's share is Beta against the rest. Two classes need only the first one's table.

    Unlike the engine's table of categories, every key ranges over the classes of all keys.
    """

    def __init__(self, model: Model, pooled: bool, *, binary: bool = False) -> None:
        family = model.family
        self._dirichlet = family if isinstance(family, DirichletCategoricalFamily) else None
        self.tables = [Numbers(replace(model, family=BetaBinomialFamily(family.prior)), pooled)]
        self.places: dict[Any, int] = {}
        self._classes: list[Any] = []  # those that are given a probability
        self._binary = False
        self.admit([True, False] if binary else list(getattr(family, "declared", ())))
        self._binary = binary

    def admit(self, labels: Sequence[Any]) -> None:
        """Make room for those of the labels that are new."""
        new = [label for label in labels if label not in self.places]
        if new and self._binary:
            raise InputError(
                f"the label {new[0]!r} is neither True nor False. For other labels, make the "
                "model a DirichletCategorical or leave it out"
            )
        if len(self.places) + len(new) > MOST_CLASSES:
            raise InputError(f"more than {MOST_CLASSES:,} classes. Is the target a number?")
        if new and not self.places and isinstance(new[0], bool | np.bool_):
            new = [True, False, *new]
        for label in new:
            self.places.setdefault(label, len(self.places))
        self._classes = list(self.places)
        if self._classes in ([0], [1]):  # the other is all but sure to come, so it is not ruled out
            self._classes.append(1 - self._classes[0])
        while len(self.places) > 2 and len(self.tables) < len(self.places):
            self.tables.append(self.tables[0].recoded(opposite=len(self.tables) == 1))
        if family := self._dirichlet:
            counts = [family.declared.get(label, family.alpha) for label in self.places]
            counts = counts or [family.alpha]
            for table, count in zip(self.tables, counts, strict=False):
                table.states[SETTINGS, :2] = count, sum(counts) - count or family.alpha

    def learn(self, slot: int, y: Any, details: RowDetails | None = None) -> bool:
        place = self.places.get(y)
        if place is None:
            if is_absent(y):
                return False
            self.admit([y])
            place = self.places[y]
        for table in self.tables:
            table.learn(slot, 0.0 if place else 1.0, details)
            place -= 1
        return True

    def places_of(self, codes: Ids, labels: list[Any]) -> Floats:
        """Each row's class, given its place among `labels`. New classes are admitted."""
        if any(label not in self.places for label in labels):
            self.admit([labels[code] for code in pl.Series(codes).unique(maintain_order=True)])
        return np.array([self.places.get(label, -1) for label in labels], float).take(codes)

    def learn_many(self, slots: Ids, places: Floats, details: Details) -> None:
        for place, table in enumerate(self.tables):
            table.learn_many(slots, (places == place).astype(float), details)

    def shares(self, means: Sequence[Any]) -> dict[Any, Any]:
        """Each class's probability, from each table's mean: floats or arrays alike."""
        if len(self._classes) == 2:
            first, second = self._classes
            return {first: means[0], second: 1.0 - means[0]}
        total = sum(means)
        return {label: mean / total for label, mean in zip(self.places, means, strict=False)}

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
