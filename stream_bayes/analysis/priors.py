"""Learns the prior from all keys, so that a key with little data borrows from the rest."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.families.capabilities import Pools, needing
from stream_bayes.families.population import Population
from stream_bayes.support.types import Ids, State
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import Rows

log = logging.getLogger(__name__)
_FIRST_FIT = 8  # rows
_LONGEST_WAIT = 1_000_000  # rows, so that the prior keeps up on a feed that runs for months
_SAMPLED_KEYS = 20_000  # plenty for a prior that will soon be fitted again


def learn_prior(estimators: Iterable[Any] | Mapping[Any, Any]) -> Any:
    """A fresh estimator, whose prior is the one that makes these estimators' data most probable.

    >>> from stream_bayes import BetaBinomial
    >>> students = [BetaBinomial() for _ in range(6)]
    >>> for student, correct in zip(students, [12, 35, 28, 20, 38, 30]):
    ...     student.update(correct, trials=40)
    >>> round(learn_prior(students).mean, 2)
    0.68
    """
    every = list(estimators.values() if isinstance(estimators, Mapping) else estimators)
    if len({type(one) for one in every}) != 1 or not hasattr(every[0], "posterior_params"):
        raise ConfigError("learn_prior takes estimators of a rate or a mean, all of one class")
    population = Population.of(
        needing(Pools, every[0].model.family, "learn_prior"),
        np.column_stack([one.stats for one in every]),
    )
    if population is None:
        raise InputError(
            "there is too little to learn a prior from. It takes three keys with data, and values "
            "that vary; for means, values that vary within a key."
        )
    return every[0].clone(population.family.terms)


class LearnPriorSettings(StageSettings):
    def open(self, posteriors: PosteriorTable, columns: Sequence[str]) -> Stage:
        posteriors.check_learning()
        return LearnedPrior(posteriors)


class LearnedPrior(Stage):
    """A row's prior is fitted to earlier rows only, anew each time that their number doubles."""

    def __init__(self, posteriors: PosteriorTable) -> None:
        self._posteriors = posteriors
        self._stated: Pools = needing(Pools, posteriors.layout.model.family, "`learn_prior`")
        self.columns = tuple(f"prior_{name}" for name in self._stated.defaults)
        self._seen, self._next_fit = 0, 0
        self._current: Population | None = None
        self._final: Population | None = None
        self._told = False

    def room(self) -> int:
        return max(self._next_fit - self._seen, 0) or self._wait()

    def _wait(self) -> int:
        return min(max(self._seen, _FIRST_FIT), _LONGEST_WAIT)

    def prepare(self, placed: Rows) -> None:
        if self._seen >= self._next_fit:
            self._current = self._posteriors.population(_SAMPLED_KEYS) or self._current
            self._next_fit = self._seen + self._wait()

    def annotate(self, rows: Rows) -> Rows:
        self._seen += len(rows)
        self._final = None
        return self._under(self._current, rows)

    def annotate_final(self, rows: Rows) -> Rows:
        self._final = self._final or self._posteriors.population() or self._current
        if not self._final and len(rows) and not self._told:
            self._told = True
            log.info("There is too little yet to learn a prior from, so the model's own stands.")
        return self._under(self._final, rows)

    def _under(self, population: Population | None, rows: Rows) -> Rows:
        rows = replace(rows, model=rows.model.borrowing(population))
        terms = zip(self.columns, rows.model.family.prior, strict=True)
        return rows.with_extras(**{n: pl.repeat(v, len(rows), eager=True) for n, v in terms})

    def retain(self, kept: Ids) -> None:
        self._final = None

    def state(self) -> State:
        learned = self._current and self._current.state()
        return {"learned": learned, "seen": self._seen, "next_fit": self._next_fit}

    def carry(self, state: State, earlier: EarlierSources) -> bool:
        self.restore(state)
        return True

    def restore(self, state: State) -> None:
        self._current = Population.from_state(self._stated, state["learned"])
        self._seen, self._next_fit = state["seen"], state["next_fit"]
