"""What the steps with a posterior per key have in common."""

import logging
import math
from collections.abc import Hashable
from itertools import repeat
from typing import Any, Protocol, TypeAlias

import numpy as np
from river import base
from river.utils.dataframe import into_frame

from stream_bayes.engine.model import Model
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.estimators.steps import columns
from stream_bayes.estimators.steps.columns import Features, Frame, is_missing
from stream_bayes.estimators.steps.pool import FIRST_SLOT, UNSEEN
from stream_bayes.estimators.steps.targets import Details, Labels, Numbers
from stream_bayes.families import FAMILIES
from stream_bayes.types import Flags, Floats, Ids

logger = logging.getLogger(__name__)

Names: TypeAlias = Hashable | list[Hashable]


class HasModel(Protocol):
    @property
    def model(self) -> Model: ...


def listed(names: Names) -> list[Hashable]:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]


class KeyedStep(base.Estimator):
    _default_family = "normal_gamma"

    def __init__(
        self,
        by: Names = None,
        model: HasModel | None = None,
        *,
        pooled: bool | None = None,
        size: Hashable = None,
        time: Hashable = None,
    ) -> None:
        self.by, self.model, self.pooled, self.size, self.time = by, model, pooled, size, time
        if model is None:
            self._model = Model(FAMILIES[self._default_family].from_terms({}))
        elif isinstance(found := getattr(model, "model", None), Model):
            self._model = found
        else:
            raise ConfigError(f"model is an estimator such as NormalGamma(), not {model!r}")
        family = self._model.family
        if size is not None and family.size_name is None:
            raise ConfigError(f"{family.name} has no trials or exposure, so leave out `size`")
        if self._model.timed != (time is not None):
            raise ConfigError("`time` and a half_life that is a duration go together: give both")
        improper = math.isnan(family.log_normaliser(family.prior))
        self._pooled = (model is None or improper) if pooled is None else pooled
        self._by = listed(by)
        if any(isinstance(name, list) or hasattr(name, "model") for name in self._by):
            raise ConfigError("`by` is a feature's name or a list of names; `model` comes second")
        self._single = len(self._by) == 1
        self._plain = size is None and time is None
        self._slots: dict[Any, int] = {}
        self._begin()

    def _begin(self) -> None:
        """Set up what the step learns into."""

    @property
    def n_keys(self) -> int:
        """The number of keys that have been learned."""
        return len(self._slots)

    def _key(self, x: Features) -> Any:
        """Absent, None and NaN are one key. A raw key that has a slot needs no such tidying."""
        if self._single:
            key = x.get(self._by[0])
            return key if type(key) is str or not is_missing(key) else None
        return tuple([None if is_missing(part) else part for part in map(x.get, self._by)])

    def _slot(self, x: Features) -> int:
        key = x.get(self._by[0]) if self._single else tuple(map(x.get, self._by))
        return self._slots.get(key) or self._slots.get(self._key(x), UNSEEN)

    def _next_slot(self) -> int:
        return FIRST_SLOT + len(self._slots)

    def _open(self, x: Features) -> None:
        self._warn_of_absent(x)
        self._slots[self._key(x)] = self._next_slot()

    def _warn_of_absent(self, present: Any) -> None:
        for name in () if self._slots else self._by:
            if name not in present:
                logger.warning("%s: the first row has no feature %r to key by", self, name)

    def _size(self, x: Features) -> float:
        if self.size is None:
            return 1.0
        if not 0 <= (size := columns.number(x.get(self.size), self.size)) < math.inf:
            raise InputError(f"{self.size}: {x.get(self.size)!r} is not a number of at least 0")
        return size

    def _time(self, x: Features) -> float:
        return 0.0 if self.time is None else columns.seconds(x.get(self.time), self.time)

    def _keys(self, frame: Frame) -> tuple[Ids, list[Any]]:
        """Each row's place among the distinct keys, and those keys."""
        names, nothing = frame.columns, np.zeros(len(frame), np.int64)
        parts = [
            columns.distinct(columns.named(frame, name)) if name in names else (nothing, [None])
            for name in self._by
        ]
        if len(parts) > 1:
            return columns.distinct_rows(parts)
        return parts[0] if parts else (nothing, [()])

    def _find(self, frame: Frame) -> tuple[Ids, Ids]:
        """Each row's place among the distinct keys, and their slots."""
        codes, keys = self._keys(frame)
        return codes, self._slots_of(keys)

    def _slots_of(self, keys: list[Any]) -> Ids:
        return np.fromiter(map(self._slots.get, keys, repeat(UNSEEN)), np.int64, len(keys))

    def _open_many(self, frame: Frame) -> Ids:
        """Each row's slot, with new keys given theirs."""
        self._warn_of_absent(frame.columns)
        codes, keys = self._keys(frame)
        slots = self._slots_of(keys)
        for place in np.flatnonzero(slots == UNSEEN).tolist():
            slots[place] = self._slots.setdefault(keys[place], self._next_slot())
        return slots[codes]

    def _sizes(self, frame: Frame) -> Floats | None:
        if self.size is None:
            return None
        sizes = columns.numbers(columns.named(frame, self.size), self.size)
        for size in sizes[~((sizes >= 0) & (sizes < math.inf))][:1]:
            self._size({self.size: float(size)})
        return sizes

    def _details(self, frame: Frame, usable: Flags, w: Any) -> tuple[Frame, Details]:
        """The usable rows, and what else they have."""
        weights = None if w is None else columns.weights(w, usable)
        if not usable.all():
            frame = frame[np.flatnonzero(usable)]
        time = self.time
        times = None if time is None else columns.times(columns.named(frame, time), time)
        return frame, Details(self._sizes(frame), weights, times)


class SupervisedStep(KeyedStep):
    _target: Numbers | Labels

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        """Take in a row. A missing target is skipped; an impossible one raises `InputError`."""
        slot = self._slots.get(x.get(self._by[0])) if self._single else self._slot(x)
        if slot and self._plain and w == 1.0:
            self._target.learn(slot, y, 1.0, 1.0, 0.0)
        elif not is_missing(y):
            slot, details = self._slot(x), (self._size(x), columns.weight(w), self._time(x))
            if self._target.learn(slot or self._next_slot(), y, *details) and not slot:
                self._open(x)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Take in rows, in order. If any is refused, none is taken."""
        frame, target = into_frame(X), self._target
        if isinstance(target, Labels):
            codes, labels = columns.distinct(y)
            columns.check_length(codes, len(frame), "targets")
            usable = np.array([label is not None for label in labels], np.bool_)[codes]
            frame, details = self._details(frame, usable, w)
            target.admit([label for label in labels if label is not None])
            values = np.array([target.places.get(label, -1) for label in labels], float)[codes]
            values = values[usable]
        else:
            values = columns.numbers(y, "the target")
            columns.check_length(values, len(frame), "targets")
            usable = ~np.isnan(values)
            frame, details = self._details(frame, usable, w)
            values = values if len(frame) == len(values) else values[usable]
            target.check_many(values, details.sizes, "the target")
        if len(values):
            target.learn_many(self._open_many(frame), values, details)
