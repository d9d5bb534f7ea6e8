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
from stream_bayes.estimators.steps.keyed import HasModel, KeyedStep, Names
from stream_bayes.estimators.steps.targets import Numbers
from stream_bayes.families.capabilities import Predicts, needing
from stream_bayes.inputs.frames import listed
from stream_bayes.rules.rows import Observed
from stream_bayes.support.types import Floats, Ids, State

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
        needing(Predicts, self._model.family, "SurpriseScorer")
        self.on = on
        self._on = listed(on)
        self._others = {*self._by, size, time}
        self._features: dict[Hashable, Numbers] = {}
        self._blank = self._numbers()  # for features not yet learned

    def learn_one(self, x: Features) -> None:
        self._warn_of_absent(x, self._on)
        if values := self._values(x):
            slot, details = self._slot(x), (self._size(x), 1.0, self._time(x))
            if math.isnan(details[-1]):
                return
            for name, value in values.items():
                self._feature(name).learn(slot if slot >= 0 else self.n_keys, value, details)
            if slot < 0:
                self._open(x)

    def score_one(self, x: Features) -> float:
        total, slot, size = 0.0, self._slot(x), self._size(x)
        for name, value in self._values(x).items():
            total += self._features.get(name, self._blank).surprise(slot, value, size)
        return total

    def learn_many(self, X: Any) -> None:
        """Take in rows, in order. If any is refused, none is taken."""
        frame = into_frame(X)
        self._warn_of_absent(frame.columns, self._on)
        kept, features = self._checked(frame, self._columns(frame))
        if len(frame := columns.rows_of(frame, kept)):
            slots = self._open_many(frame)
            for name, rows in features.items():
                if not np.isnan(rows.values).all():
                    self._feature(name).learn_many(slots, rows)

    def score_many(self, X: Any) -> Any:
        """Every row's score against what has been learned so far."""
        frame = into_frame(X)
        (codes, slots), sizes = self._find(frame), self._sizes(frame)
        slots, scores = slots[codes], np.zeros(len(frame))
        for name, values in self._columns(frame).items():
            values = self._usable(name, Observed(values, sizes)).values
            self._features.get(name, self._blank).add_surprises(slots, values, sizes, scores)
        return to_native_series(scores, name="surprise", like=frame)

    def _restore(self, learned: State, slots: Ids) -> None:
        for name, state in learned["features"].items():
            self._feature(name).restore(state, slots)

    def _feature(self, name: Hashable) -> Numbers:
        if name not in self._features:
            self._features[name] = self._numbers()
        return self._features[name]

    def _values(self, x: Features) -> dict[Hashable, float]:
        """The watched features that the row has, all checked."""
        values, size = {}, self._size(x)
        for name in self._on or self._numeric(x):
            value = columns.number(x.get(name), name)
            if not (math.isnan(value) or math.isnan(size)):
                values[name] = self._blank.checked(value, size, name)
        return values

    def _numeric(self, x: Features) -> list[Hashable]:
        return [k for k, v in x.items() if isinstance(v, _NUMBERS) and k not in self._others]

    def _columns(self, frame: Frame) -> dict[Hashable, Floats]:
        names = [name for name in self._on if name in frame.columns]
        if not self._on:
            rest = (name for name in frame.columns if name not in self._others)
            names = [name for name in rest if columns.holds_numbers(frame.get_column(name))]
        return {name: columns.numbers(columns.named(frame, name), name) for name in names}
