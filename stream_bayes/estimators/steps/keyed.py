"""What the steps with a posterior per key have in common."""

import copy
import functools
import logging
import math
from collections.abc import Hashable
from operator import itemgetter
from typing import Any, Protocol, TypeAlias

import numpy as np
import polars as pl
from river import base
from river.utils.dataframe import into_frame

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.estimators.steps import columns
from stream_bayes.estimators.steps.columns import TARGET, Features, Frame
from stream_bayes.estimators.steps.targets import Labels, Numbers, distinct
from stream_bayes.families import FAMILIES
from stream_bayes.families.capabilities import Pools, Predicts, needing
from stream_bayes.inputs.frames import listed
from stream_bayes.rules.clocks import Clock
from stream_bayes.rules.keys import to_keys
from stream_bayes.rules.rows import Observed, checked_rows
from stream_bayes.rules.values import is_absent, to_category, to_seconds, to_series
from stream_bayes.storage.format1 import pickles
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.model import Model

_warn_once = functools.lru_cache(logging.getLogger(__name__).warning)

Names: TypeAlias = Hashable | list[Hashable]


class HasModel(Protocol):
    @property
    def model(self) -> Model: ...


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
        if family.keeps == "histograms":
            needing(Pools, family, type(self).__name__)
        if size is not None and family.size_name is None:
            raise ConfigError(f"{family.name} has no trials or exposure, so leave out `size`")
        if self._model.timed != (time is not None):
            raise ConfigError("`time` and a half_life or a window in time go together: give both")
        improper = isinstance(family, Predicts) and math.isnan(family.log_normaliser(family.prior))
        self._pooled = (model is None or improper) if pooled is None else pooled
        if pooled and not self._model.categorical:
            needing(Pools, family, "`pooled`")
        self._by = listed(by)
        if any(isinstance(name, list) or hasattr(name, "model") for name in self._by):
            raise ConfigError("`by` is a feature's name or a list of names; `model` comes second")
        self._raw_key = itemgetter(*self._by) if self._by else _no_key
        self._plain = size is None and time is None
        self._index = KeyIndex(to_keys, columns=len(self._by))
        self._clock = Clock(self._model.span)
        self._begin()

    def _begin(self) -> None:
        """Set up what the step learns into."""

    def _numbers(self) -> Numbers:
        return Numbers(self._model, self._pooled, self._index)

    def _labels(self) -> Labels:
        template: Any = self.model
        declared = list(template.clone().params) if self._model.categorical and template else []
        return Labels(
            self._model, self._pooled, self._index, declared if self._model.categorical else None
        )

    def __setstate__(self, attributes: State) -> None:
        if older := pickles.step(attributes):
            arguments, learned = older
            type(self).__init__(self, **arguments)
            self._clock = Clock(self._model.span, state=learned["times"])
            slots = [self._index.id_of(key, admit=True) for key in learned["keys"]]
            self._restore(learned, np.array(slots, np.int64))
        else:
            vars(self).update(attributes)

    def _restore(self, learned: State, slots: Ids) -> None:
        raise NotImplementedError

    @property
    def n_keys(self) -> int:
        """The number of keys that have been learned."""
        return len(self._index)

    def _key(self, x: Features) -> Any:
        parts = tuple(map(x.get, self._by))
        return parts[0] if len(parts) == 1 else parts

    def _slot(self, x: Features) -> int:
        """-1 for a key that has not been learned."""
        try:  # a known key needs no tidying
            return self._index.known[self._raw_key(x)]
        except KeyError:
            return self._index.id_of(self._key(x))

    def _open(self, x: Features) -> None:
        self._warn_of_absent(x, self._by)
        self._index.id_of(self._key(x), admit=True)

    def _warn_of_absent(self, present: Any, names: list[Hashable]) -> None:
        """Features may come and go, but one that is absent at the start is often a typo."""
        for name in () if self.n_keys else names:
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
        return math.nan if is_absent(time) else self._clock.admit(time)

    def _keys(self, frame: Frame) -> pl.DataFrame:
        def column(name: Any) -> pl.Series:
            if name in frame.columns:
                return to_series(frame.get_column(name).to_native())
            return pl.Series(["" if self._by else "()"]).new_from_index(0, len(frame))

        return pl.DataFrame({str(at): column(name) for at, name in enumerate(self._by or [()])})

    def _find(self, frame: Frame) -> tuple[Ids, Ids]:
        """Each row's place among some slots to read, and those slots."""
        slots = self._index.find(self._keys(frame))
        if self.n_keys < len(slots):
            return slots + 1, np.arange(-1, self.n_keys)
        return np.arange(len(slots)), slots

    def _open_many(self, frame: Frame) -> Ids:
        """Each row's slot, with new keys given theirs."""
        self._warn_of_absent(frame.columns, self._by)
        return self._index.ids(self._keys(frame))

    def _sizes(self, frame: Frame) -> Floats | None:
        if self.size is None:
            return None
        sizes = columns.numbers(columns.named(frame, self.size), self.size)
        for size in sizes[(sizes < 0) | (sizes == math.inf)][:1]:
            self._size({self.size: float(size)})
        return sizes

    def _usable(self, name: Hashable, rows: Observed) -> Observed:
        try:
            return checked_rows(self._model.family, rows)
        except InputError as error:
            raise InputError(f"{name}: {error}") from None

    def _checked(
        self, frame: Frame, features: dict[Hashable, Floats], w: Any = None
    ) -> tuple[Ids | slice, dict[Hashable, Observed]]:
        """Raise at an impossible row, and keep the rows that have a value and no missing part."""
        clock, times = copy.deepcopy(self._clock), None
        if self.time is not None:
            times = to_seconds(columns.named(frame, self.time).to_native(), clock)
        details = (self._sizes(frame), columns.weights(w, len(frame)), times)
        checked, empty = {}, np.ones(len(frame), np.bool_)
        for name, values in features.items():
            columns.check_length(values, len(frame), "targets")
            checked[name] = self._usable(name, Observed(values, *details))
            empty &= np.isnan(checked[name].values)
        if times is not None:
            clock.admit_many(times, empty)
        self._clock = clock
        kept = np.flatnonzero(~empty) if empty.any() else slice(None)
        return kept, {name: rows.part(kept) for name, rows in checked.items()}


class SupervisedStep(KeyedStep):
    _target: Numbers | Labels

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        """Take in a row. A missing target is skipped; an impossible one raises `InputError`."""
        slot = self._slot(x)
        if slot >= 0 and self._plain and w == 1.0:
            self._target.learn(slot, y)
        elif not is_absent(y):
            details = (self._size(x), columns.weight(w), self._time(x))
            if math.isnan(sum(details)):
                return
            if self._target.learn(slot if slot >= 0 else self.n_keys, y, details) and slot < 0:
                self._open(x)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Take in rows, in order. If any is refused, none is taken."""
        frame, target = into_frame(X), self._target
        if isinstance(target, Numbers):
            kept, checked = self._checked(frame, {TARGET: columns.numbers(y, TARGET)}, w)
            rows = checked[TARGET]
        else:
            codes, labels = distinct(y)
            gaps = np.array([math.nan if to_category(label) is None else 0.0 for label in labels])
            kept, checked = self._checked(frame, {TARGET: gaps.take(codes)}, w)
            rows = checked[TARGET]._replace(values=target.places_of(codes[kept], labels))
        if len(rows.values):
            target.learn_many(self._open_many(columns.rows_of(frame, kept)), rows)

    def _restore(self, learned: State, slots: Ids) -> None:
        if isinstance(target := self._target, Labels):
            target.admit(learned["labels"])
        tables = target.tables if isinstance(target, Labels) else [target]
        for table, state in zip(tables, learned["tables"], strict=False):
            table.restore(state, slots)
