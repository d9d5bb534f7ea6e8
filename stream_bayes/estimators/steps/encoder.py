"""Target encoding with uncertainty."""

from typing import Any

from river import base
from river.utils.dataframe import into_frame

from stream_bayes.estimators.base import memory_suffix
from stream_bayes.estimators.steps.columns import Features, frame_like
from stream_bayes.estimators.steps.keyed import SupervisedStep
from stream_bayes.estimators.steps.targets import Labels


class PosteriorEncoder(SupervisedStep, base.Transformer):
    """Replaces a key with the posterior mean and standard deviation of its target.

    Both are always finite. A pipeline transforms a row before this step learns it, so no feature
    holds its own row's target. With a `DirichletCategorical` model there is a pair per class.

    Parameters
    ----------
    by
        The feature, or list of features, that makes the key. None gives one posterior in all.
    model
        An estimator whose family, prior, half-life or window each key gets. Default `NormalGamma`.
    pooled
        Whether to learn the prior from all keys. By default it is learned unless `model` has a
        proper one.
    size
        The feature that holds a row's trials or exposure.
    time
        The feature that holds a row's time, for a half-life that is a duration.

    Examples
    --------
    >>> encoder = PosteriorEncoder(by="shop")
    >>> for shop, sales in [("a", 10), ("b", 20), ("a", 12), ("b", 22)]:
    ...     encoder.learn_one({"shop": shop}, sales)
    >>> encoder.transform_one({"shop": "a"})
    {'y_mean_by_shop': 11.1, 'y_sd_by_shop': 1.37...}
    >>> encoder.transform_one({"shop": "new"})["y_mean_by_shop"]
    16.0
    """

    def _begin(self) -> None:
        self._target = self._labels() if self._model.categorical else self._numbers()
        suffix = memory_suffix(self.model)
        suffix += f"_by_{'_and_'.join(map(str, self._by))}" if self._by else ""
        self._mean_name, self._sd_name = f"y_mean{suffix}", f"y_sd{suffix}"

    @property
    def _supervised(self) -> bool:
        return True

    def __str__(self) -> str:
        return self._mean_name

    def transform_one(self, x: Features) -> Features:
        target, slot = self._target, self._slot(x)
        if isinstance(target, Labels):
            return self._by_class(target, [table.estimate(slot) for table in target.tables])
        mean, sd = target.estimate(slot)
        return {self._mean_name: mean, self._sd_name: sd}

    def transform_many(self, X: Any) -> Any:
        """Every row's features as they stand now, in the same kind of frame."""
        frame, target = into_frame(X), self._target
        codes, slots = self._find(frame)
        if isinstance(target, Labels):
            features = self._by_class(target, [table.estimates(slots) for table in target.tables])
        else:
            mean, sd = target.estimates(slots)
            features = {self._mean_name: mean, self._sd_name: sd}
        return frame_like(frame, {name: values.take(codes) for name, values in features.items()})

    def _by_class(self, target: Labels, estimates: list[Any]) -> Features:
        features = {}
        for place, (label, share) in enumerate(target.shares([e[0] for e in estimates]).items()):
            features[f"{self._mean_name}_{label}"] = share
            features[f"{self._sd_name}_{label}"] = estimates[place % len(estimates)][1]
        return features
