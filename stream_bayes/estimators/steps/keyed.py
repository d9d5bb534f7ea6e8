"""What the steps with a posterior per key have in common."""

import copy
import functools
import logging
import math
from collections.abc import Hashable
from itertools import repeat
from operator import itemgetter
from typing import Any, Protocol, TypeAlias

import numpy as np
from river import base
from river.utils.dataframe import into_frame

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.estimators.steps import columns
from stream_bayes.estimators.steps.columns import TARGET, Features, Frame
from stream_bayes.estimators.steps.kernels import FIRST_SLOT, UNSEEN
from stream_bayes.estimators.steps.targets import Details, Labels, Numbers
from stream_bayes.estimators.values import is_absent, to_second, to_seconds, usable_values
from stream_bayes.families import FAMILIES
from stream_bayes.rules.times import TimeParser
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.model import Model

_warn_once = functools.lru_cache(logging.getLogger(__name__).warning)

Names: TypeAlias = Hashable | list[Hashable]


class HasModel(Protocol):
    @property
    def model(self) -> Model: ...


def listed(names: Names) -> list[Hashable]:
    return [] if names is None else list(names) if isinstance(names, list | tuple) else [names]


def _no_key(x: Features) -> tuple[()]:
    return ()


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
        self._raw_key = itemgetter(*self._by) if self._by else _no_key
        self._plain = size is None and time is None
        self._slots: dict[Any, int] = {}
        self._clock = TimeParser()
        self._begin()

    def _begin(self) -> None:
        """Set up what the step learns into."""

    @property
    def n_keys(self) -> int:
        """The number of keys that have been learned."""
        return len(self._slots)

    def _key(self, x: Features) -> Any:
        parts = tuple(map(columns.as_key, map(x.get, self._by)))
        return parts[0] if len(parts) == 1 else parts

    def _slot(self, x: Features) -> int:
        try:  # a known key needs no tidying
            return self._slots[self._raw_key(x)]
        except KeyError:
            return self._slots.get(self._key(x), UNSEEN)

    def _next_slot(self) -> int:
        return FIRST_SLOT + len(self._slots)

    def _open(self, x: Features) -> None:
        self._warn_of_absent(x, self._by)
        self._slots[self._key(x)] = self._next_slot()

    def _warn_of_absent(self, present: Any, names: list[Hashable]) -> None:
        """Features may come and go, but one that is absent at the start is often a typo."""
        for name in () if self._slots else names:
            if name not in present:
                _warn_once(f"{type(self).__name__}: the first row has no feature {name!r}")

    def _size(self, x: Features) -> float:
        """NaN if it is None."""
        if self.size is None:
            return 1.0
        size = columns.number(columns.field(x, self.size), self.size)
        if size < 0 or size == math.inf:
            raise InputError(f"{self.size}: {size:g} is not a finite number of at least 0")
        return size

    def _time(self, x: Features) -> float:
        if self.time is None:
            return 0.0
        time = columns.field(x, self.time)
        return math.nan if is_absent(time) else to_second(time, self._clock)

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
        self._warn_of_absent(frame.columns, self._by)
        codes, keys = self._keys(frame)
        slots = self._slots_of(keys)
        for place in np.flatnonzero(slots == UNSEEN).tolist():
            slots[place] = self._slots.setdefault(keys[place], self._next_slot())
        return slots.take(codes)

    def _sizes(self, frame: Frame) -> Floats | None:
        if self.size is None:
            return None
        sizes = columns.numbers(columns.named(frame, self.size), self.size)
        for size in sizes[(sizes < 0) | (sizes == math.inf)][:1]:
            self._size({self.size: float(size)})
        return sizes

    def _usable(self, name: Hashable, values: Floats, details: Details) -> Floats:
        try:
            return usable_values(self._model.family, values, *details)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    def _checked(
        self, frame: Frame, features: dict[Hashable, Floats], w: Any = None
    ) -> tuple[Ids | slice, dict[Hashable, Floats], Details]:
        """Refuse any row that cannot be, and keep those with all their parts and some value."""
        clock, times = copy.copy(self._clock), None
        if self.time is not None:
            times = to_seconds(columns.named(frame, self.time).to_native(), clock)
        details = Details(self._sizes(frame), columns.weights(w, len(frame)), times)
        features, empty = dict(features), np.ones(len(frame), np.bool_)
        for name, values in features.items():
            columns.check_length(values, len(frame), "targets")
            features[name] = self._usable(name, values, details)
            empty &= np.isnan(features[name])
        self._clock = clock
        kept = np.flatnonzero(~empty) if empty.any() else slice(None)
        details = Details(*(None if part is None else part[kept] for part in details))
        return kept, {name: values[kept] for name, values in features.items()}, details


class SupervisedStep(KeyedStep):
    _target: Numbers | Labels

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        """Take in a row. A missing target is skipped; an impossible one raises `InputError`."""
        slot = self._slot(x)
        if slot and self._plain and w == 1.0:
            self._target.learn(slot, y)
        elif not is_absent(y):
            details = (self._size(x), columns.weight(w), self._time(x))
            if math.isnan(sum(details)):
                return
            if self._target.learn(slot or self._next_slot(), y, details) and not slot:
                self._open(x)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Take in rows, in order. If any is refused, none is taken."""
        frame, target = into_frame(X), self._target
        if isinstance(target, Numbers):
            kept, checked, details = self._checked(frame, {TARGET: columns.numbers(y, TARGET)}, w)
            values = checked[TARGET]
        else:
            codes, labels = columns.distinct(y)
            gaps = np.array([math.nan if label is None else 0.0 for label in labels])
            kept, _, details = self._checked(frame, {TARGET: gaps.take(codes)}, w)
            values = target.places_of(codes[kept], labels)
        if len(values):
            target.learn_many(self._open_many(columns.rows_of(frame, kept)), values, details)
