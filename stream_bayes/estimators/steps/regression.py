"""Linear regression with a Normal-Inverse-Gamma posterior."""

import math
from array import array
from collections.abc import Collection, Hashable
from itertools import repeat
from typing import Any

import numpy as np
from river import base
from river.utils.dataframe import into_frame, to_native_series

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.estimators.posterior import tail
from stream_bayes.estimators.steps import columns, least_squares
from stream_bayes.estimators.steps.columns import TARGET, Features, Frame
from stream_bayes.estimators.steps.least_squares import (
    DIAGONAL,
    MEANS,
    PRIOR,
    STATED,
    UPPER,
    WEIGHT,
)
from stream_bayes.families.base import LARGEST
from stream_bayes.families.normal_gamma import NormalGammaFamily
from stream_bayes.rules.rows import Observed, checked_rows
from stream_bayes.special import t_quantile
from stream_bayes.support.types import Floats
from stream_bayes.table.arrays import frozen
from stream_bayes.table.measures import open_ended

MOST_FEATURES = 5_000
_NORMAL = NormalGammaFamily.from_terms({})
_IDENTIFIED = 1e6  # a precision this many times the negligible prior's has come from the data


class BayesianRegression(base.Regressor):
    """Linear regression that learns its intercept, its weights and the variance of its noise.

    Features may appear at any time. One that is absent, None or NaN counts as 0.

    Parameters
    ----------
    precision
        Each weight's prior is Normal around 0, with the noise variance over `precision` as its
        variance. The default is the reference prior, which gives least squares and the classical
        t interval in any units. The intercept's prior is always flat.
    alpha, beta
        The noise variance's prior is Inverse-Gamma(alpha, beta).
    half_life
        The number of rows after which a row counts half.

    Examples
    --------
    >>> model = BayesianRegression()
    >>> for x, y in [(1, 3.1), (2, 4.9), (3, 7.2), (4, 8.8), (5, 11.1)]:
    ...     model.learn_one({"x": x}, y)
    >>> round(model.weights["x"], 2), round(model.intercept, 2)
    (1.99, 1.05)
    >>> model.predict_interval_one({"x": 6})
    (12.11..., 13.86...)
    """

    def __init__(
        self,
        precision: float | None = None,
        alpha: float = 0.0,
        beta: float = 0.0,
        half_life: float | None = None,
    ) -> None:
        for name, value in {"precision": precision, "half_life": half_life}.items():
            if value is not None and (isinstance(value, str) or not 0 < value < math.inf):
                raise ConfigError(f"{name} must be a number above 0, not {value!r}")
        if not (0 <= alpha < math.inf and 0 <= beta < math.inf):
            raise ConfigError("alpha and beta must be numbers of at least 0")
        self.precision, self.alpha, self.beta, self.half_life = precision, alpha, beta, half_life
        self._fading = 0.5 ** (1 / half_life) if half_life else 1.0
        self._places: dict[Hashable, int] = {}
        self._fit = np.zeros((UPPER, 1))
        self._fit[STATED] = precision is not None

    @property
    def weights(self) -> dict[Hashable, float]:
        """Each feature's posterior mean weight."""
        return dict(zip(self._places, self._weights().tolist(), strict=True))

    @property
    def intercept(self) -> float:
        return self.predict_one({})

    @property
    def noise_variance(self) -> float:
        """The posterior's beta over its alpha; infinite until the rows tell of the noise."""
        freedom, squares = self._noise()
        return math.inf if math.isnan(freedom) else squares / freedom

    def learn_one(self, x: Features, y: Any, w: float = 1.0) -> None:
        """Take in a row. A missing target is skipped; an impossible value raises `InputError`."""
        if math.isnan(weight := 1.0 if w == 1.0 else columns.weight(w)):
            return
        learn = least_squares.learn_one.for_rows(self._fit.size)
        if x.keys() <= self._places.keys() and learn(
            self._fit, self._row(x, y), weight, self._fading
        ):
            return
        if not math.isnan(y := checked(y, TARGET)):
            x = tidied(x)
            self._admit(x)
            learn(self._fit, self._row(x, y), weight, self._fading)

    def learn_many(self, X: Any, y: Any, w: Any = None) -> None:
        """Take in rows, in order. If any is refused, none is taken."""
        frame, targets = into_frame(X), columns.numbers(y, TARGET)
        columns.check_length(targets, len(frame), "targets")
        weights = columns.weights(w, len(frame))
        targets = checked_rows(_NORMAL, Observed(targets, weights=weights)).values
        if len(kept := np.flatnonzero(~np.isnan(targets))) < len(frame):
            frame, targets = columns.rows_of(frame, kept), targets[kept]
            weights = None if weights is None else weights[kept]
        if len(targets):
            features = _features(frame)
            self._admit(features)
            learn = least_squares.learn_many.for_rows(len(targets) * self._fit.size)
            learn(self._fit, self._stacked(features, targets), frozen(weights), self._fading)

    def predict_one(self, x: Features) -> float:
        if x.keys() <= self._places.keys():
            assess = least_squares.assess_one.for_rows(self._fit.size)
            mean = assess(self._fit, self._row(x, 0.0))[0]
            if not math.isnan(mean):
                return mean
        return self._assess(x)[0]

    def predict_many(self, X: Any) -> Any:
        frame = into_frame(X)
        features, means = _features(frame), self._fit[MEANS]
        predictions = np.full(len(frame), means[-1])
        for name, weight, mean in zip(self._places, self._weights(), means, strict=False):
            predictions += weight * (features.get(name, 0.0) - mean)
        return to_native_series(predictions, name="prediction", like=frame)

    def predict_dist_one(self, x: Features) -> Any:
        """The Student-t posterior predictive, as a frozen SciPy distribution."""
        from scipy import stats

        mean, leverage = self._assess(x)
        return stats.t(self._noise()[0], mean, math.sqrt(self.noise_variance * (1 + leverage)))

    def predict_interval_one(self, x: Features, level: float = 0.95) -> tuple[float, float]:
        """Where the target falls with this probability; infinite until that can be said."""
        mean, leverage = self._assess(x)
        lower, upper = self._bounds(np.array([mean]), np.array([leverage]), level)
        return float(lower[0]), float(upper[0])

    def predict_interval_many(self, X: Any, level: float = 0.95) -> Any:
        """A frame with the columns `lower` and `upper`."""
        frame = into_frame(X)
        features, out = _features(frame), np.empty((2, len(frame)))
        assess = least_squares.assess_many.for_rows(len(frame) * self._fit.size)
        assess(self._fit, self._stacked(features, np.zeros(len(frame))), out)
        lower, upper = self._bounds(out[0], out[1] + self._unknown_leverage(features), level)
        return columns.frame_like(frame, {"lower": lower, "upper": upper})

    def _row(self, x: Features, y: Any) -> Floats:
        """The features and then the target. The row holds a NaN if any is not a number."""
        try:
            # `np.array` would read text and dates by rules of its own.
            return np.frombuffer(array("d", [*map(x.get, self._places, repeat(0.0)), y]))
        except (TypeError, ValueError, OverflowError):
            return np.array([math.nan])

    def _stacked(self, features: dict[Hashable, Floats], targets: Floats) -> Floats:
        absent = np.zeros(len(targets))
        return np.array([*(features.get(name, absent) for name in self._places), targets])

    def _admit(self, names: Collection[Hashable]) -> None:
        # Sorted, so that not even rounding depends on the order of a row's features.
        new = sorted((name for name in names if name not in self._places), key=str)
        if not new:
            return
        known, count = len(self._places), len(self._places) + len(new)
        if count > MOST_FEATURES:
            raise InputError(
                f"more than {MOST_FEATURES:,} features, and each row costs their square. "
                "PosteriorEncoder turns a key with many values into two"
            )
        self._fit = least_squares.widened(self._fit, count, self.precision or 0.0)
        self._places.update(zip(new, range(known, count), strict=True))

    def _weights(self) -> Floats:
        upper = self._fit[UPPER:]
        weights = upper[:, -1].copy()
        for j in reversed(range(len(weights))):
            weights[j] -= upper[j, j + 1 : -1] @ weights[j + 1 :]
        return weights

    def _assess(self, x: Features) -> tuple[float, float]:
        x, assess = tidied(x), least_squares.assess_one.for_rows(self._fit.size)
        mean, leverage = assess(self._fit, self._row(x, 0.0))
        return mean, leverage + float(self._unknown_leverage(x))

    def _unknown_leverage(self, features: Features) -> Any:
        """What the weights of features that were never learned add, from their prior."""
        squares = sum(v * v for name, v in features.items() if name not in self._places)
        return squares / self.precision if self.precision else np.where(squares, math.inf, 0.0)

    def _noise(self) -> tuple[float, float]:
        """Twice the posterior's alpha, or NaN while it is improper, and twice its beta."""
        fit = self._fit
        freedom = float(fit[WEIGHT]) - 1 + 2 * self.alpha
        if self.precision is None:  # each weight that the data settle takes a degree of freedom
            freedom -= int((fit[DIAGONAL, :-1] > _IDENTIFIED * fit[PRIOR, :-1]).sum())
        squares = float(fit[DIAGONAL, -1]) + 2 * self.beta
        return freedom if freedom > 0 and squares > 0 else math.nan, squares

    def _bounds(self, means: Floats, leverages: Floats, level: float) -> tuple[Floats, Floats]:
        t = t_quantile(np.array([self._noise()[0]]), 1 - tail(level))
        reach = t * np.sqrt(self.noise_variance * (1 + leverages))
        return open_ended(means - reach, 0.0), open_ended(means + reach, 1.0)


def checked(value: Any, name: Hashable) -> float:
    if abs(number := columns.number(value, name)) > LARGEST:
        raise InputError(f"{name}: {number:g} is not a finite number within ±{LARGEST:g}")
    return number


def tidied(x: Features) -> Features:
    numbers = {name: checked(value, name) for name, value in x.items()}
    return {name: 0.0 if math.isnan(value) else value for name, value in numbers.items()}


def _tidied_column(values: Floats, name: Hashable) -> Floats:
    if -LARGEST <= values.min(initial=0.0) <= values.max(initial=0.0) <= LARGEST:
        return values
    values = np.where(np.isnan(values), 0.0, values)
    checked(values[np.abs(values).argmax()], name)
    return values


def _features(frame: Frame) -> dict[Hashable, Floats]:
    return {
        column.name: _tidied_column(columns.numbers(column, column.name), column.name)
        for column in frame.iter_columns()
    }
