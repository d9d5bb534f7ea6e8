"""Change points as a River drift detector."""

from collections.abc import Iterable
from typing import Any, Unpack

import numpy as np
from river import base

from stream_bayes.analysis.changes import noise
from stream_bayes.analysis.changes.tracks import FALSE_ALARM_ROWS, Tracks
from stream_bayes.errors import ConfigError
from stream_bayes.estimators.base import Details
from stream_bayes.estimators.conjugate import NormalGamma
from stream_bayes.estimators.scalar import ScalarEstimator
from stream_bayes.rules.rows import Observed
from stream_bayes.rules.values import to_numbers
from stream_bayes.storage.format1 import changes as format1_changes
from stream_bayes.support.types import Floats, Ids, State


class ChangeDetector(base.DriftDetector):
    """Detects changes in the rate or the mean that `model` estimates, by default a mean.

    `posterior` is a copy of `model` that restarts at each change, with the rows since it began.
    Where nothing changes, there is at most about one false alarm in `false_alarm_rows`.

    >>> from stream_bayes import BetaBinomial
    >>> detector = ChangeDetector(BetaBinomial())
    >>> for step, failed in enumerate([0, 0, 0, 1] * 100 + [1] * 20, start=1):
    ...     detector.update(failed)
    ...     if detector.drift_detected:
    ...         print(step, detector.change_step)
    409 400
    """

    def __init__(
        self, model: ScalarEstimator | None = None, false_alarm_rows: int = FALSE_ALARM_ROWS
    ) -> None:
        super().__init__()
        self.model = NormalGamma() if model is None else model
        self.false_alarm_rows = false_alarm_rows
        if not isinstance(self.model, ScalarEstimator):
            raise ConfigError(
                "ChangeDetector takes a BetaBinomial(), NormalGamma(), GammaPoisson() or "
                "GammaExponential()"
            )
        self.posterior = self.model.clone()
        self.n_detections = 0
        self._tracks = Tracks(self.model.model, false_alarm_rows, restart=True)
        self._tracks.grow(np.zeros(1, np.int64))

    def __setstate__(self, attributes: State) -> None:
        vars(self).update(attributes)
        if older := format1_changes.pickled(self._tracks):
            self._tracks = Tracks(self.model.model, self.false_alarm_rows, restart=True)
            self._tracks.restore(older)

    @property
    def change_step(self) -> int | None:
        """Where the latest change most probably began, counting non-missing values from 1."""
        return int(self._tracks.arrays["notes"].rows[0, 0, noise.BEGAN]) or None

    @property
    def change_probability(self) -> float:
        """The probability of a new change. At 0.95 the change is declared, and this resets."""
        odds = float(self._tracks.arrays["notes"].rows[0, 0, noise.TOTAL_ODDS])
        return odds / (1.0 + odds)

    def update(self, x: Any, **details: Unpack[Details]) -> None:
        """Observe one value, with the details that the model takes. A missing one is skipped."""
        row = self.posterior._check(x, details)
        since = None if row is None else self._tracks.update_one(*row[:3])
        self._drift_detected = since is not None
        if row is None or since is None:
            self.posterior.update(x, **details)
        else:
            self.n_detections += 1
            self._restart(since, row[3])

    def update_many(self, xs: Iterable[Any], **details: Unpack[Details]) -> Ids:
        """Observe a column of values, and return the places in it where a change is detected."""
        rows = self.posterior.reader.rows(to_numbers(xs), details)
        present = np.flatnonzero(~np.isnan(rows.values))
        first, times = np.zeros(len(present), np.int64), rows.times
        found = self._tracks.update(first, first, rows.part(present))
        changes, rest = np.flatnonzero(found.changed), 0
        if len(changes):
            rest = present[changes[-1]] + 1
            self._restart(found.restarts[changes[-1]], 0.0 if times is None else times[rest - 1])
        self.posterior.take_checked(rows.part(slice(rest, None)))
        self.n_detections += len(changes)
        self._drift_detected = len(changes) > 0
        return present[changes]

    def _restart(self, since: Floats, time: float) -> None:
        self.posterior = self.model.clone()
        self.posterior.take_checked(
            Observed(np.zeros(1), times=np.array([time])), since.reshape(1, -1)
        )
