"""The estimator of the shares of categories."""

import copy
import math
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any, Self, Unpack

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.estimators import values
from stream_bayes.estimators.base import Details, Estimator, HalfLife, Row
from stream_bayes.estimators.posterior import tail
from stream_bayes.families.dirichlet_categorical import DirichletCategoricalFamily
from stream_bayes.rules.keys import as_text
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table import measures
from stream_bayes.table.categories import CategoryTable
from stream_bayes.table.keys import KeyIndex

Shares = dict[Any, float]


class DirichletCategorical(Estimator):
    """The shares of categories, which may appear as the stream runs. Measures are by category.

    `categories` declares names, or prior counts by name. Any other has the prior count `alpha`.

    >>> votes = DirichletCategorical(categories=["red", "blue"])
    >>> votes.update_many(["red", "red", "green", "red", "red"])
    >>> votes.mean
    {'red': 0.625, 'blue': 0.125, 'green': 0.25}
    """

    family = DirichletCategoricalFamily

    def __init__(
        self,
        alpha: float | Mapping[Any, float] = 1.0,
        categories: Iterable[Any] | Mapping[Any, float] | None = None,
        *,
        half_life: HalfLife = None,
        window: int | None = None,
        weights: str = "frequency",
        seed: int | None = None,
    ) -> None:
        if values.is_column(categories) and not isinstance(categories, Mapping):
            categories = list(values.to_column(categories))
        prior = {"alpha": alpha, "categories": categories}
        super().__init__(prior, half_life, window, weights, seed)
        self._table = CategoryTable(self.model)
        self._cells: dict[Hashable, int] = {}
        for name in self._table.family.declared:
            if (label := values.to_label(name)) != name:
                raise ConfigError(
                    f"no value can match the category {name!r}: it reads as {label!r}"
                )
        self._open(self._table.family.declared)

    @classmethod
    def from_range(cls, ranges: Mapping[Any, tuple[float, float]], **options: Any) -> Self:
        """Start from a 95% range for each category's share."""
        return cls(**cls.family.from_terms({"range": ranges}).terms, **options)

    def update_many(self, xs: Iterable[Any], **details: Unpack[Details]) -> None:
        self._flush()
        labels, codes = factorise(values.to_column(xs))
        present = np.array([np.nan if label is None else 1.0 for label in labels])[codes]
        present, (_, weights, times) = self._check_many(present, details)
        kept = ~np.isnan(present)
        used = np.flatnonzero(np.bincount(codes[kept], minlength=len(labels)))
        cells = np.zeros(len(labels), np.int64)
        cells[used] = self._open([labels[code] for code in used])
        weights, times = (None if part is None else part[kept] for part in (weights, times))
        self._table.update(cells[codes[kept]], weights, times)
        self.n_missing += len(kept) - int(np.count_nonzero(kept))

    @property
    def params(self) -> Shares:
        """The posterior's count of each category, the prior's included."""
        labels, states = self._states()
        return dict(zip(labels, states[:, 1].tolist(), strict=True))

    @property
    def n_samples(self) -> float:
        return float(self._states()[1][:1, 0].sum())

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
        return float(self._table.read(self._table.present()[:1], evidence=True)[:, 3].sum())

    def get(self) -> Any:
        """The likeliest category, as in River's `stats.Mode`."""
        return self.mode

    def interval(self, level: float = 0.95) -> dict[Any, tuple[float, float]]:
        (labels, states), q = self._states(), tail(level)
        params = measures.parameters(self.model, states)
        bounds = (ends.tolist() for ends in self.model.family.bounds(params, q))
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
        shares, left = self.mean, 1 - 2 * tail(level)
        likeliest = sorted(shares, key=shares.__getitem__, reverse=True)
        covered = np.cumsum([shares[label] for label in likeliest])
        return likeliest[: np.searchsorted(covered, left - 1e-12) + 1]

    def sample_predictive(self) -> Any:
        """Draw the next category from among the known ones."""
        counts = self.params
        return self._rng.choices(list(counts), list(counts.values()))[0] if counts else None

    def __repr__(self) -> str:
        largest = sorted(self.mean.items(), key=lambda item: -item[1])
        shown = [f"{values.shown(label)}: {share:.4g}" for label, share in largest[:6]]
        return self._describe(f"mean={{{', '.join(shown + ['...'] * (len(largest) > 6))}}}")

    def table(self) -> tuple[list[Any], CategoryTable]:
        """Each cell's category, and a copy of the state as the engine holds it."""
        self._flush()
        return list(self._cells), copy.deepcopy(self._table)

    def _states(self) -> tuple[list[Any], Floats]:
        self._flush()
        cells, labels = self._table.present(), list(self._cells)
        return [labels[cell] for cell in cells.tolist()], self._table.read(cells)

    def _counts(self) -> tuple[list[Any], Floats]:
        """A lone category is set against one that has not come yet."""
        labels, states = self._states()
        if not labels:
            raise InputError("there are no categories yet")
        return labels, states[0, 1:3] if len(labels) == 1 else states[:, 1]

    def _measure(self, name: str) -> Shares:
        labels, states = self._states()
        out = np.empty(len(labels))
        measures.fill(self.model, states, {name: out})
        return dict(zip(labels, out.tolist(), strict=True))

    def _against_rest(self, category: Any) -> tuple[float, float]:
        label = values.to_label(category)
        if label is None:
            return math.nan, math.nan
        self._flush()
        if label not in self._cells:
            alpha = self._table.family.alpha
            return alpha, sum(self.params.values()) or alpha
        state = self._table.read(np.array([self._cells[label]]))[0]
        return state.item(1), state.item(2)

    def _open(self, labels: Iterable[Hashable]) -> Ids:
        """Each label's cell."""
        known, labels = self._cells, list(labels)
        new = [label for label in dict.fromkeys(labels) if label not in known]
        if new:
            known.update(zip(new, range(len(known), len(known) + len(new)), strict=True))
            self._table.add_cells(np.zeros(len(new), np.int64), new)
        return np.fromiter(map(known.__getitem__, labels), np.int64, len(labels))

    def _read(self, x: Any, size: float) -> Hashable | None:
        return values.to_label(x)

    def _flush(self) -> None:
        if self._pending:
            labels, _, weights, times = zip(*self._pending, strict=True)
            self._pending = []
            self._table.update(self._open(labels), np.array(weights), np.array(times))

    def _remove(self, row: Row) -> None:
        label, _, weight, _ = row
        if label not in self._cells or not self._table.remove(self._cells[label], weight):
            raise InputError(f"cannot revert {values.shown(label)}: it was not seen that often")

    def _absorb(self, other: Self) -> None:
        if other._cells:
            self._table.absorb(other._table, np.zeros(1, np.int64), self._open(other._cells))

    def _state(self) -> tuple[State, State]:
        from stream_bayes.estimators.saved import unkeyed

        labels, family = [values.to_label(label) for label in self._cells], self._table.family
        names = [as_name(label) for label in labels]
        if len(set(names)) < len(names) or not set(map(type, labels)) <= {str, int, float, bool}:
            raise StateError("to be saved, categories must be text or numbers that read apart")
        declared = {as_name(label): count for label, count in family.declared.items()}
        posteriors = unkeyed(replace(self.model, family=replace(family, declared=declared))) | {
            "table": self._table.state(),
            "categories": pl.Series("category", names, pl.String).to_frame(),
            "cells": pl.DataFrame({"slot": self._table.slots, "category": np.arange(len(names))}),
        }
        return posteriors, {"labels": labels}

    def _restore(self, posteriors: State, slot: int, own: State) -> None:
        table = self._table
        table.restore(posteriors["table"])
        cells = np.flatnonzero(table.slots == slot)
        labels = own.get("labels", [])
        if len(cells):
            table.retain(np.array([slot]), cells)
            names = posteriors["categories"].to_series()[posteriors["cells"]["category"][cells]]
            labels = labels or names.to_list()
        else:
            self._table = CategoryTable(self.model)
        self._cells = {label: cell for cell, label in enumerate(labels)}
        self._open(table.family.declared)


def as_name(label: Any) -> str:
    """The text under which a run knows this category."""
    return label if isinstance(label, str) else str(as_text(values.to_series([label])).item())


def factorise(column: Any) -> tuple[list[Any], Ids]:
    """The distinct values as labels, in order of appearance, and each row's place among them."""
    if isinstance(column, pl.Series) and not column.dtype.is_nested():
        index = KeyIndex()
        codes = index.ids(column.to_frame("label"))
        distinct = index.keys["label"].to_list() if len(index) else []
    else:
        try:
            places = {value: place for place, value in enumerate(dict.fromkeys(column))}
        except TypeError as error:
            raise InputError(f"a value cannot be a category ({error})") from None
        codes = np.fromiter(map(places.__getitem__, column), np.int64, len(column))
        distinct = list(places)
    return [values.to_label(value) for value in distinct], codes
