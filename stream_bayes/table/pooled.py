"""Rows and estimators whose posteriors borrow from a population of keys."""

import copy
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from stream_bayes.families.population import Population
from stream_bayes.support.types import Floats
from stream_bayes.table.measures import Measurer
from stream_bayes.table.memory import STEP
from stream_bayes.table.rows import Rows


@dataclass(frozen=True)
class PooledMeasurer(Measurer):
    """The model's prior, which all keys share, serves only for the log evidence."""

    population: Population = field(kw_only=True)

    def log_predictive(self, values: Floats, sizes: Floats | None) -> Floats:
        return self._settled(self.statistics()).log_predictive(values, sizes)

    def _describe(self, out: Mapping[str, Floats], params: Floats, statistics: Floats) -> None:
        own = Measurer(self.model, self.states).statistics()
        if len(params) or out.keys() - {"n", "step"}:
            self._settled(own)._describe(out, params, np.empty((0, 0)))
        if "n" in out:
            out["n"][:] = own[0]
        if len(statistics):
            statistics[:] = own

    def _settled(self, stats: Floats) -> Measurer:
        """With each state's posterior as its prior, and no rows left to add."""
        empty = np.zeros(self.states.shape)
        empty[:, STEP:] = self.states[:, STEP:]
        posteriors = self.population.mixture.posteriors(type(self.population.family), stats)
        return Measurer(self.model, empty, posteriors.T)


@dataclass
class PooledRows(Rows):
    population: Population = field(kw_only=True)

    @classmethod
    def of(cls, rows: Rows, population: Population) -> Self:
        given = {part.name: getattr(rows, part.name) for part in fields(Rows) if part.init}
        given["model"] = replace(rows.model, family=population.family)
        return cls(**given, population=population)

    @property
    def _measurer(self) -> Measurer:
        return PooledMeasurer(
            self.model, self.states, None, self.effects, population=self.population
        )

    def _log_predictive(self) -> Floats:
        if self.before is None or self.values is None:
            return super()._log_predictive()
        return replace(self._measurer, states=self.before).log_predictive(self.values, self.sizes)


def borrowing(estimator: Any, population: Population) -> Any:
    """The estimator, whose posterior now comes from the population, after more rows too."""
    family = estimator.family = copy.copy(population.family)
    vars(family)["posterior"] = functools.partial(population.mixture.posterior, type(family))
    return estimator
