"""Rows for any family and, for some, a proper prior and the likelihood as SciPy states it."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl
from scipy import stats

import stream_bayes.estimators.saved  # noqa: F401  (defines every estimator)
import tests.estimators.geometric  # noqa: F401  (a family from outside)
from stream_bayes.estimators.base import CLASSES
from stream_bayes.families.capabilities import Predicts

LABELS = np.array(["a", "b", "c"])


@dataclass(frozen=True)
class Case:
    name: str
    prior: dict = field(default_factory=dict)
    truth: object = None  # generator -> a parameter drawn from the prior
    likelihood: object = None  # (parameter, size) -> the distribution of a value

    @property
    def size_name(self):
        return CLASSES[self.name].family.size_name

    @property
    def categorical(self):
        return self.name == "dirichlet_categorical"

    def new(self, **options):
        return CLASSES[self.name](**self.prior, **options)

    def rows(self, count, generator, truth=None):
        """Columns named as `update` names its arguments."""
        if self.truth is None:
            return self._accepted_rows(count, generator)
        truth = self.truth(generator) if truth is None else truth
        sizes = generator.integers(1, 9, count) if self.size_name else np.ones(count)
        if self.categorical:
            return pl.DataFrame({"x": generator.choice(LABELS, count, p=truth)})
        family, parameters = self.likelihood(truth, sizes)
        frame = pl.DataFrame({"x": family.rvs(*parameters, size=count, random_state=generator)})
        return frame.with_columns(pl.Series(self.size_name, sizes)) if self.size_name else frame

    def _accepted_rows(self, count, generator):
        values, sizes = generator.integers(-9, 30, 50 * count), generator.integers(1, 9, 50 * count)
        frame = pl.DataFrame({"x": values} | ({self.size_name: sizes} if self.size_name else {}))
        return frame.filter(
            CLASSES[self.name].family.accepts(values, sizes if self.size_name else 1)
        )[:count]

    def offers(self, capability):
        return self.categorical or issubclass(CLASSES[self.name].family, capability)

    def fit(self, rows, **options):
        model = self.new(**options)
        model.update_many(rows["x"], **rows.drop("x", "key", strict=False).to_dict())
        return model


def _mean_and_noise(generator):
    sd = (generator.gamma(3) / 2) ** -0.5
    return generator.normal(1, sd / 2**0.5), sd


CASES = {
    case.name: case
    for case in (
        Case(
            "beta_binomial",
            {"alpha": 2, "beta": 3},
            lambda generator: generator.beta(2, 3),
            lambda rate, trials: (stats.binom, (trials, rate)),
        ),
        Case(
            "normal_gamma",
            {"mu": 1, "kappa": 2, "alpha": 3, "beta": 2},
            _mean_and_noise,
            lambda truth, _: (stats.norm, truth),
        ),
        Case(
            "gamma_poisson",
            {"alpha": 3, "beta": 2},
            lambda generator: generator.gamma(3) / 2,
            lambda rate, exposure: (stats.poisson, (rate * exposure,)),
        ),
        Case(
            "gamma_exponential",
            {"alpha": 3, "beta": 2},
            lambda generator: generator.gamma(3) / 2,
            lambda rate, _: (stats.expon, (0, 1 / rate)),
        ),
        Case(
            "dirichlet_categorical",
            {"categories": {"a": 1, "b": 2, "c": 3}},
            lambda generator: generator.dirichlet([1, 2, 3]),
            None,
        ),
    )
}


def feed(model, rows, method="update"):
    for row in rows.drop("key", strict=False).iter_rows(named=True):
        getattr(model, method)(row.pop("x"), **row)
    return model


def summary(model):
    params = dict(sorted(model.params.items()))
    scored = isinstance(model.model.family, Predicts) or model.model.categorical
    return [*params.values(), model.n_samples, model.log_evidence if scored else 0]


def assert_same(first, second):
    assert first.params.keys() == second.params.keys()
    np.testing.assert_allclose(summary(first), summary(second), rtol=1e-10, atol=1e-10)
