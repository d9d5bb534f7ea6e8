"""Predictions from a key's posterior alone."""

from typing import Any

import numpy as np
from river import base
from river.utils.dataframe import into_frame, to_native_series

from stream_bayes.errors import ConfigError
from stream_bayes.estimators.posterior import tail
from stream_bayes.estimators.steps.columns import Features, frame_like, gathered_like
from stream_bayes.estimators.steps.keyed import SupervisedStep
from stream_bayes.estimators.steps.targets import Labels, Numbers
from stream_bayes.families.beta_binomial import BetaBinomialFamily
from stream_bayes.families.capabilities import Averages, Predicts, needing
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.measures import open_ended


class PosteriorRegressor(SupervisedStep, base.Regressor):
    """Predicts a key's next target, with an interval from the posterior predictive.

    It takes the parameters of `PosteriorEncoder`. With `size` it predicts the successes or events
    in that many trials or that exposure, and with `GammaExponential` the wait.

    Examples
    --------
    >>> model = PosteriorRegressor(by="shop")
    >>> for sales in [10, 12, 11, 13]:
    ...     model.learn_one({"shop": "a"}, sales)
    >>> model.predict_one({"shop": "a"})
    11.5
    >>> model.predict_interval_one({"shop": "a"})
    (6.90..., 16.09...)
    """

    _target: Numbers

    def _begin(self) -> None:
        if self._model.categorical:
            raise ConfigError("a regressor predicts numbers. For classes, use PosteriorClassifier")
        self._family: Predicts = needing(Predicts, self._model.family, "a regressor")
        self._target = self._numbers()
        # Whether the parameter is the reciprocal of a value, as a rate is of a wait.
        self._waits: bool = (
            isinstance(self._family, Averages) and self._family.parameter_of(2.0) != 2.0
        )

    def predict_one(self, x: Features) -> float:
        mean = self._target.estimate(self._slot(x))[0]
        if self._waits:
            return mean and 1.0 / mean
        return mean if self.size is None else mean * self._size(x)

    def predict_many(self, X: Any) -> Any:
        frame = into_frame(X)
        (codes, slots), sizes = self._find(frame), self._sizes(frame)
        means = self._target.estimates(slots)[0]
        if self._waits:
            np.reciprocal(means, out=means, where=means > 0)
        values = means.take(codes) if sizes is None else means.take(codes) * sizes
        return to_native_series(values, name="prediction", like=frame)

    def predict_dist_one(self, x: Features) -> Any:
        """The posterior predictive, as a frozen SciPy distribution."""
        params = self._target.parameters(np.array([self._slot(x)]))
        return self._family.predictive(params[:, 0], self._size(x))

    def predict_interval_one(self, x: Features, level: float = 0.95) -> tuple[float, float]:
        """Where the next target falls with this probability; infinite until that can be said."""
        lower, upper = self._bounds(np.array([self._slot(x)]), self._size(x), level)
        return float(lower[0]), float(upper[0])

    def predict_interval_many(self, X: Any, level: float = 0.95) -> Any:
        """A frame with the columns `lower` and `upper`."""
        frame = into_frame(X)
        (codes, slots), sizes = self._find(frame), self._sizes(frame)
        if sizes is None:
            lower, upper = (bounds[codes] for bounds in self._bounds(slots, 1.0, level))
        else:
            lower, upper = self._bounds(slots[codes], sizes, level)
        return frame_like(frame, {"lower": lower, "upper": upper})

    def _bounds(self, slots: Ids, sizes: Floats | float, level: float) -> list[Floats]:
        family, params = self._family, self._target.parameters(slots)
        sizes = np.full(len(slots), sizes)
        unsized = np.isnan(sizes)  # such a row could come to anything
        sizes[unsized] = 0.0
        return [
            open_ended(np.where(unsized, np.nan, family.predictive_quantile(params, sizes, q)), q)
            for q in (tail(level), 1 - tail(level))
        ]


class PosteriorClassifier(SupervisedStep, base.Classifier):
    """Predicts a key's next class, with a credible interval for each class's probability.

    It takes the parameters of `PosteriorEncoder`, except `size`. A `BetaBinomial` model takes True
    and False. With a `DirichletCategorical` or no model, classes may appear as the stream runs.

    Examples
    --------
    >>> model = PosteriorClassifier(by="ad")
    >>> for clicked in [True, False, False, False]:
    ...     model.learn_one({"ad": "a"}, clicked)
    >>> model.predict_proba_one({"ad": "a"})
    {True: 0.333..., False: 0.666...}
    >>> model.predict_interval_one({"ad": "a"})[True]
    (0.052..., 0.716...)
    """

    _default_family = "dirichlet_categorical"
    _target: Labels

    def _begin(self) -> None:
        model = self._model
        if not (model.categorical or isinstance(model.family, BetaBinomialFamily)):
            raise ConfigError("a classifier's model is a BetaBinomial or a DirichletCategorical")
        if self.size is not None:
            raise ConfigError("a row has one class. For counts, use PosteriorRegressor with `size`")
        self._target = self._labels()

    @property
    def _multiclass(self) -> bool:
        return self._model.categorical

    def predict_proba_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        return self._target.shares_of(self._slot(x))

    def predict_one(self, x: Features, **kwargs: Any) -> Any:
        return self._target.likeliest(self._slot(x))

    def predict_proba_many(self, X: Any) -> Any:
        frame = into_frame(X)
        codes, slots = self._find(frame)
        shares = self._shares(slots)
        return frame_like(frame, {label: share.take(codes) for label, share in shares.items()})

    def predict_many(self, X: Any) -> Any:
        frame = into_frame(X)
        codes, slots = self._find(frame)
        shares = self._shares(slots)
        best = np.argmax(list(shares.values()), axis=0).take(codes) if shares else codes * 0
        return gathered_like(frame, list(shares) or [None], best)

    def predict_interval_one(
        self, x: Features, level: float = 0.95
    ) -> dict[Any, tuple[float, float]]:
        """For each class, where its probability lies."""
        bounds = self._bounds(np.array([self._slot(x)]), level)
        return {label: (float(low[0]), float(high[0])) for label, (low, high) in bounds.items()}

    def predict_interval_many(self, X: Any, level: float = 0.95) -> Any:
        """A frame with the columns `<class>_lower` and `<class>_upper`."""
        frame = into_frame(X)
        codes, slots = self._find(frame)
        columns: dict[str, Floats] = {}
        for label, (lower, upper) in self._bounds(slots, level).items():
            columns |= {f"{label}_lower": lower[codes], f"{label}_upper": upper[codes]}
        return frame_like(frame, columns)

    def _shares(self, slots: Ids) -> dict[Any, Floats]:
        return self._target.shares([table.estimates(slots)[0] for table in self._target.tables])

    def _bounds(self, slots: Ids, level: float) -> dict[Any, tuple[Floats, Floats]]:
        quantile, q = self._model.family.shape.quantile, tail(level)
        each = self._target.parameters(slots).items()
        return {label: (quantile(params, q), quantile(params, 1 - q)) for label, params in each}
