"""The estimator of the shares of categories."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, Self, Unpack, cast

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.estimators.base import ONE_SLOT, Details, Estimator, Span
from stream_bayes.estimators.posterior import tail
from stream_bayes.families.base import Family
from stream_bayes.families.dirichlet_categorical import DirichletCategoricalFamily
from stream_bayes.rules import values
from stream_bayes.rules.clocks import Clock
from stream_bayes.rules.rows import Row
from stream_bayes.support.types import Floats, State
from stream_bayes.table.categories import COUNT, LOG_EVIDENCE, REST, Categories, N
from stream_bayes.table.measures import Measurer
from stream_bayes.table.model import Model
from stream_bayes.table.store import Store

Shares = dict[Any, float]


class DirichletCategorical(Estimator):
    """The shares of categories, which may appear as the stream runs. Measures are by category.

    `categories` declares names, or prior counts by name. Any other has the prior count `alpha`.
    With `split_on`, a value lists options, and each share is of the respondents who chose it.

    >>> votes = DirichletCategorical(categories=["red", "blue"])
    >>> votes.update_many(["red", "red", "green", "red", "red"])
    >>> votes.mean
    {'red': 0.625, 'blue': 0.125, 'green': 0.25}
    """

    family = DirichletCategoricalFamily
    _store: Categories
    split_on: str | None = None

    def __init__(
        self,
        alpha: float | Mapping[Any, float] = 1.0,
        categories: Iterable[Any] | Mapping[Any, float] | None = None,
        *,
        split_on: str | None = None,
        half_life: Span = None,
        window: Span = None,
        weights: str = "frequency",
        seed: int | None = None,
    ) -> None:
        if values.is_column(categories) and not isinstance(categories, Mapping):
            categories = list(values.to_column(categories))
        prior = {"alpha": alpha, "categories": categories, "split_on": split_on}
        # A category is known by its text, and shown as the value that it first came as.
        self._labels: dict[str, Any] = {}
        super().__init__(**prior, half_life=half_life, window=window, weights=weights, seed=seed)

    def _family_with(self, prior: dict[str, Any]) -> Family:
        family = DirichletCategoricalFamily.from_terms(prior)
        for label in family.declared:
            name = self._name(label)
            if name is None or (isinstance(label, str) and name != label):
                raise ConfigError(
                    f"no value can match the category {label!r}: it reads as {name!r}"
                )
        return replace(family, declared={self._name(k): v for k, v in family.declared.items()})

    @classmethod
    def from_range(cls, ranges: Mapping[Any, tuple[float, float]], **options: Any) -> Self:
        """Start from a 95% range for each category's share."""
        return cls(**cls.family.from_terms({"range": ranges}).terms, **options)

    def update_many(self, xs: Iterable[Any], **details: Unpack[Details]) -> None:
        self._flush()
        self._rolls, column, store = False, values.to_column(xs), self._store
        if isinstance(column, pl.Series) and not column.dtype.is_nested():
            known, ids = len(store.names), store.values_of(column)
            new = ids > np.fmax.accumulate(np.r_[known - 1, ids[:-1]])  # numbered as they come
            self.show_as(column.filter(pl.Series(new)))
        else:
            try:
                names = {label: self._name(label) for label in dict.fromkeys(column)}
            except TypeError as error:
                raise InputError(f"a value cannot be a category ({error})") from None
            own = store.values_of(pl.Series(list(names.values()), dtype=pl.String))
            by_label = dict(zip(names, own.tolist(), strict=True))
            ids = np.fromiter(map(by_label.__getitem__, column), np.float64, len(column))
        rows = self.reader.rows(ids, details)
        rows = rows.part(~np.isnan(rows.values))
        store.update(np.zeros(len(rows.values), np.int64), rows)
        self.n_missing += len(ids) - len(rows.values)

    @property
    def params(self) -> Shares:
        """The posterior's count of each category, the prior's included."""
        labels, states = self._states()
        return dict(zip(labels, states[:, COUNT].tolist(), strict=True))

    @property
    def n_samples(self) -> float:
        return float(self._states()[1][:1, N].sum())

    @property
    def mean(self) -> Shares:
        return self._measure("mean")

    @property
    def variance(self) -> Shares:
        return self._measure("variance")

    @property
    def noise_variance(self) -> Shares:
        return self._measure("noise_variance")

    @property
    def mode(self) -> Any:
        """The likeliest category, or None while there is none."""
        counts = self.params
        return max(counts, key=counts.__getitem__, default=None)

    @property
    def log_evidence(self) -> float:
        self._flush()
        first = self._store.present(ONE_SLOT)[0][:1]
        return float(self._store.read(first, "log_evidence")[:, LOG_EVIDENCE].sum())

    def get(self) -> Any:
        """The likeliest category, as in River's `stats.Mode`."""
        return self.mode

    def interval(self, level: float = 0.95) -> dict[Any, tuple[float, float]]:
        return self._intervals(level, robust=False)

    def robust_interval(self, level: float = 0.95) -> dict[Any, tuple[float, float]]:
        return self._intervals(level, robust=True)

    def _intervals(self, level: float, *, robust: bool) -> dict[Any, tuple[float, float]]:
        labels, states = self._states()
        measurer = Measurer(self.model, states, effects=self._effects().repeat(len(labels), 0))
        bounds = (ends.tolist() for ends in measurer.interval(1 - 2 * tail(level), robust=robust))
        return dict(zip(labels, zip(*bounds, strict=True), strict=True))

    def to_scipy(self, category: Any = None) -> Any:
        """The Dirichlet over the shares in the order of `params`, or one category's Beta."""
        from scipy import stats

        if category is not None:
            return stats.beta(*self._against_rest(category))
        return stats.dirichlet(self._counts()[1])

    def pdf(self, shares: Mapping[Any, float]) -> float:
        """The posterior density of these shares."""
        return float(self.to_scipy().pdf([shares[label] for label in self.params]))

    def cdf(self, x: Any, category: Any) -> Any:
        """The probability that this category's share is at most `x`."""
        return self.to_scipy(category).cdf(x)

    def __call__(self, x: Any) -> float:
        """A category's probability, as in River's `Multinomial`; for shares, their density."""
        return self.pdf(x) if isinstance(x, Mapping) else self.predictive_pdf(x)

    def sample(self) -> Shares:
        """Draw the shares."""
        if not self.params:
            return {}
        labels, counts = self._counts()
        shares = np.random.default_rng(self._rng.getrandbits(128)).dirichlet(counts)
        return dict(zip(labels, shares.tolist(), strict=False))

    def predictive(self) -> Shares:
        """Each category's probability of coming next."""
        return self.mean

    def predictive_pdf(self, x: Any) -> float:
        own, rest = self._against_rest(x)
        return own / (own + rest)

    def log_predictive(self, x: Any) -> float:
        return math.log(self.predictive_pdf(x))

    def predictive_interval(self, level: float = 0.95) -> list[Any]:
        """The fewest categories that together come next with at least this probability."""
        self._refuse_several()
        shares, left = self.mean, 1 - 2 * tail(level)
        likeliest = sorted(shares, key=shares.__getitem__, reverse=True)
        covered = np.cumsum([shares[label] for label in likeliest])
        return likeliest[: np.searchsorted(covered, left - 1e-12) + 1]

    def sample_predictive(self) -> Any:
        """Draw the next category from among the known ones."""
        self._refuse_several()
        counts = self.params
        return self._rng.choices(list(counts), list(counts.values()))[0] if counts else None

    def __repr__(self) -> str:
        largest = sorted(self.mean.items(), key=lambda item: -item[1])
        shown = [f"{values.shown(label)}: {share:.4g}" for label, share in largest[:6]]
        return self._describe(f"mean={{{', '.join(shown + ['...'] * (len(largest) > 6))}}}")

    def _states(self) -> tuple[list[Any], Floats]:
        self._flush()
        cells, categories = self._store.present(ONE_SLOT)
        names = self._store.names_of(categories).to_list()
        return [self._labels.get(name, name) for name in names], self._store.read(cells)

    def _counts(self) -> tuple[list[Any], Floats]:
        """While there is only one category, a second, unseen one is assumed."""
        self._refuse_several()
        labels, states = self._states()
        if not labels:
            raise InputError("there are no categories yet")
        return labels, states[0, [COUNT, REST]] if len(labels) == 1 else states[:, COUNT]

    def _refuse_several(self) -> None:
        if self.split_on:
            raise ConfigError("with `split_on`, each option has a posterior of its own: name one")

    def _measure(self, name: str) -> Shares:
        labels, states = self._states()
        out = np.empty(len(labels))
        Measurer(self.model, states).fill({name: out})
        return dict(zip(labels, out.tolist(), strict=True))

    def _against_rest(self, category: Any) -> tuple[float, float]:
        if (name := values.to_category(category)) is None:
            return math.nan, math.nan
        self._flush()
        if (known := self._store.names.id_of(name)) < 0:
            alpha = self._store.family.alpha
            rest = alpha + self.n_samples if self.split_on else sum(self.params.values())
            return alpha, rest or alpha
        state = self._store.read(self._store.cells_of(ONE_SLOT, np.array([known])))[0]
        return state.item(COUNT), state.item(REST)

    def _name(self, label: Any) -> str | None:
        name = values.to_category(label)
        if name is not None and not isinstance(label, str):
            self._labels.setdefault(name, label.item() if isinstance(label, np.generic) else label)
        return name

    def _adopt(self, store: Store) -> None:
        super()._adopt(store)
        if self._store.family.declared:  # so that those come first
            self._store.present(ONE_SLOT)

    def _check(self, x: Any, details: Details) -> Row | None:
        return self.reader.row(self._store.value_of(self._name(x)), details)

    def _remove(self, row: Row, x: Any) -> None:
        category, _, weight, _ = row
        if not self._store.remove(0, int(category), weight):
            raise InputError(f"cannot revert {values.shown(x)}: it was not seen that often")

    def _absorb(self, other: Self) -> None:
        super()._absorb(other)
        self._labels = other._labels | self._labels

    def options(self) -> State:
        labels = list(self._labels.values())
        if not set(map(type, labels)) <= {int, float, bool}:
            raise StateError("to be saved, categories must be text or numbers")
        return super().options() | {"labels": labels}

    @classmethod
    def of_model(cls, model: Model, options: State) -> Self:
        family = cast(DirichletCategoricalFamily, model.family)
        labels = {values.to_category(label): label for label in options.get("labels", ())}
        declared = {labels.get(name, name): count for name, count in family.declared.items()}
        return super().of_model(replace(model, family=replace(family, declared=declared)), options)

    def restore(self, store: Store, times: Clock | None, own: State) -> None:
        super().restore(store, times, own)
        self.show_as(own["labels"])

    def show_as(self, labels: Iterable[Any]) -> None:
        """Give categories as these values, and not as their text."""
        for label in labels:
            self._name(label)
