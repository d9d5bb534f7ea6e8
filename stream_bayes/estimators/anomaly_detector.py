"""Anomalies as a River anomaly detector."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np
from river.utils.dataframe import into_frame, to_native_series

from stream_bayes.analysis.anomalies.histories import THRESHOLD, Histories
from stream_bayes.errors import ConfigError
from stream_bayes.estimators.steps import columns
from stream_bayes.estimators.steps.columns import Features, Frame
from stream_bayes.estimators.steps.keyed import HasModel, Names
from stream_bayes.estimators.steps.surprise import SurpriseScorer
from stream_bayes.families.capabilities import Averages, needing
from stream_bayes.support.types import Flags, Floats
from stream_bayes.table.model import Model


class AnomalyDetector(SurpriseScorer):
    """Scores a row against its key's past, as `anomalies: true` does in a run.

    It finds spikes, dips, shifts, flat lines and changes of noise and, given the feature that holds
    the `time`, a missed daily or weekly peak. After `learn_one`, `anomaly_detected` says whether
    that row opened an episode, which takes a score above `threshold`.

    `model` says what the values are, by default measurements; `size` names their trials or
    exposure. `on` names the features to watch, by default every numeric one that no other
    parameter names. A row gets the highest of their scores.

    >>> detector = AnomalyDetector(on="ms")
    >>> for step in range(1000):
    ...     detector.learn_one({"ms": 90 if step == 700 else 20 + math.sin(step**2)})
    ...     if detector.anomaly_detected:
    ...         print(step)
    700
    >>> detector.score_one({"ms": 20}) < 9 < detector.score_one({"ms": 5})
    True
    """

    def __init__(
        self,
        model: HasModel | None = None,
        *,
        on: Names = None,
        by: Names = None,
        size: Hashable = None,
        time: Hashable = None,
        threshold: float = THRESHOLD,
    ) -> None:
        fades = False
        if isinstance(found := getattr(model, "model", None), Model):
            needing(Averages, found.family, "AnomalyDetector")
            fades = found.timed
        # Here `time` places a row in the day and the week, so it needs no half-life.
        super().__init__(on, by, model, size=size, time=time if fades else None)
        self.time = time
        self._others.add(time)
        if not threshold > 0:
            raise ConfigError("threshold must be above 0")
        self.threshold = threshold
        self.anomaly_detected = False
        self._histories: dict[Hashable, Histories] = {}

    def learn_one(self, x: Features) -> None:
        self._warn_of_absent(x, self._on)
        self.anomaly_detected = self._watch_one(x, learns=True)[0]

    def score_one(self, x: Features) -> float:
        """The `surprise` that the row would get if it came next."""
        return self._watch_one(x, learns=False)[1]

    def learn_many(self, X: Any) -> None:
        """Take in rows, in order. If any is refused, none is taken."""
        self.detect_many(X)

    def detect_many(self, X: Any) -> Any:
        """Score and then learn each row in turn. Returns a frame of `anomaly` and `surprise`."""
        frame = into_frame(X)
        self._warn_of_absent(frame.columns, self._on)
        anomalies, surprises = self._watch_many(frame, learns=True)
        self.anomaly_detected = bool(anomalies.any())
        return columns.frame_like(frame, {"anomaly": anomalies, "surprise": surprises})

    def score_many(self, X: Any) -> Any:
        """Every row's score as if it came next."""
        frame = into_frame(X)
        surprises = self._watch_many(frame, learns=False)[1]
        return to_native_series(surprises, name="surprise", like=frame)

    def _watch_one(self, x: Features, *, learns: bool) -> tuple[bool, float]:
        values, slot, time = self._values(x), self._slot(x), self._time(x)
        if not values or math.isnan(time) or not (slot >= 0 or learns):
            return False, 0.0
        if slot < 0:
            slot = self.n_keys
            self._open(x)
        opens, highest, size = False, 0.0, self._size(x)
        for name, value in values.items():
            if learns or name in self._histories:
                watch = self._histories_of(name).watch_one
                anomaly, surprise = watch(slot, (value, size, time), learns=learns)
                opens, highest = opens or anomaly, max(highest, surprise)
        return opens, highest

    def _watch_many(self, frame: Frame, *, learns: bool) -> tuple[Flags, Floats]:
        opens, highest = np.zeros(len(frame), np.bool_), np.zeros(len(frame))
        kept, features = self._checked(frame, self._columns(frame))
        frame = columns.rows_of(frame, kept)
        if learns:
            slots = self._open_many(frame)
        else:
            codes, slots = self._find(frame)
            slots = slots[codes]
        known, keys = slots >= 0, np.maximum(slots, 0)
        for name, details in features.items():
            if known.any() and (learns or name in self._histories):
                values = np.where(known, details.values, np.nan)
                anomalies, surprises = self._histories_of(name).watch_many(
                    keys, None, values, details.sizes, details.times, learns=learns
                )
                opens[kept] |= anomalies
                highest[kept] = np.maximum(highest[kept], surprises)
        return opens, highest

    def _histories_of(self, name: Hashable) -> Histories:
        if name not in self._histories:
            timed = self.time is not None
            self._histories[name] = Histories(self._model.family, self.threshold, timed=timed)
        return self._histories[name]
