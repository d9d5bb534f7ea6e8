"""An anomaly score from the posterior predictive."""

import math
from collections.abc import Hashable
from decimal import Decimal
from typing import Any

import numpy as np
from river import base
from river.utils.dataframe import into_frame, to_native_series

from stream_bayes.errors import ConfigError
from stream_bayes.estimators.steps import columns
from stream_bayes.estimators.steps.columns import Features, Frame
from stream_bayes.estimators.steps.keyed import HasModel, KeyedStep, Names, listed
from stream_bayes.estimators.steps.targets import Numbers
from stream_bayes.types import Flags, Floats

_NUMBERS = (float, int, np.number, np.bool_, Decimal)


class SurpriseScorer(KeyedStep, base.AnomalyDetector):
    """Scores a value by how much less likely it is than the likeliest, given its key's past.

    The score is the log of that ratio, summed over the features. It has no unit, so one threshold
    serves all keys. For a Normal value z standard deviations out, it tends to z² / 2.

    `on` names the feature, or list of features, to watch; by default every numeric one that no
    other parameter names. The rest are the parameters of `PosteriorEncoder`.

    Examples
    --------
    >>> scorer = SurpriseScorer(on="ms", by="host")
    >>> for ms in [20, 22, 19, 21, 20, 18]:
    ...     scorer.learn_one({"host": "a", "ms": ms})
    >>> [round(scorer.score_one({"host": "a", "ms": ms}), 1) for ms in (20, 23, 60)]
    [0.0, 1.7, 14.8]
    """

    def __init__(
        self,
        on: Names = None,
        by: Names = None,
        model: HasModel | None = None,
        *,
        pooled: bool | None = None,
        size: Hashable = None,
        time: Hashable = None,
    ) -> None:
        super().__init__(by, model, pooled=pooled, size=size, time=time)
        if self._model.categorical:
            raise ConfigError("SurpriseScorer watches numbers, so its model cannot be categorical")
        self.on = on
        self._on = listed(on)
        self._others = {*self._by, size, time}
        self._features: dict[Hashable, Numbers] = {}
        self._blank = Numbers(self._model, self._pooled)  # for features not yet learned

    def learn_one(self, x: Features) -> None:
        if values := self._values(x):
            slot, size, time = self._slot(x), self._size(x), self._time(x)
            for name, value in values.items():
                self._feature(name).learn(slot or self._next_slot(), value, size, 1.0, time)
            if not slot:
                self._open(x)

    def score_one(self, x: Features) -> float:
        total, slot = 0.0, self._slot(x)
        for name, value in self._values(x).items():
            total += self._features.get(name, self._blank).surprise(slot, value, self._size(x))
        return total

    def learn_many(self, X: Any) -> None:
        """Take in rows, in order. If any is refused, none is taken."""
        frame = into_frame(X)
        features, usable = self._columns(frame)
        frame, details = self._details(frame, usable, None)
        features = self._checked(features, usable, details.sizes)
        if len(frame):
            slots = self._open_many(frame)
            for name, values in features.items():
                if not np.isnan(values).all():
                    self._feature(name).learn_many(slots, values, details)

    def score_many(self, X: Any) -> Any:
        """Every row's score against what has been learned so far."""
        frame = into_frame(X)
        features, usable = self._columns(frame)
        rows = frame if usable.all() else frame[np.flatnonzero(usable)]
        (codes, slots), sizes = self._find(rows), self._sizes(rows)
        slots, totals, scores = slots[codes], np.zeros(len(rows)), np.zeros(len(frame))
        for name, values in self._checked(features, usable, sizes).items():
            self._features.get(name, self._blank).add_surprises(slots, values, sizes, totals)
        scores[usable] = totals
        return to_native_series(scores, name="surprise", like=frame)

    def _feature(self, name: Hashable) -> Numbers:
        if name not in self._features:
            self._features[name] = Numbers(self._model, self._pooled)
        return self._features[name]

    def _values(self, x: Features) -> dict[Hashable, float]:
        """The watched features that the row has, all checked."""
        values = {}
        for name in self._on or self._numeric(x):
            if not math.isnan(value := columns.number(x.get(name), name)):
                values[name] = self._blank.checked(value, self._size(x), name)
        return values

    def _numeric(self, x: Features) -> list[Hashable]:
        return [k for k, v in x.items() if isinstance(v, _NUMBERS) and k not in self._others]

    def _columns(self, frame: Frame) -> tuple[dict[Hashable, Floats], Flags]:
        """The watched columns, and which rows have a value in any."""
        features: dict[Hashable, Floats] = {}
        usable = np.zeros(len(frame), np.bool_)
        for column in map(frame.get_column, frame.columns):
            name = column.name
            numeric = name not in self._others and columns.holds_numbers(column)
            if name in self._on if self._on else numeric:
                features[name] = columns.numbers(column, name)
                usable |= ~np.isnan(features[name])
        return features, usable

    def _checked(
        self, features: dict[Hashable, Floats], usable: Flags, sizes: Floats | None
    ) -> dict[Hashable, Floats]:
        features = {name: values[usable] for name, values in features.items()}
        for name, values in features.items():
            self._blank.check_many(values, sizes, name)
        return features
