"""A posterior for each key, as Python users update, read, merge and save it."""

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, StateError
from stream_bayes.inputs.frames import Frame, Parts, Reading, as_pandas, listed
from stream_bayes.rules.clocks import FutureTimes
from stream_bayes.rules.values import to_values
from stream_bayes.storage import archive
from stream_bayes.support.types import State
from stream_bayes.table.categories import Categories
from stream_bayes.table.design import Aggregate, Design
from stream_bayes.table.entry import Template, check_output
from stream_bayes.table.keyed import KeyedPosteriors
from stream_bayes.table.measures import DEFAULT_MEASURES
from stream_bayes.table.model import Model
from stream_bayes.table.rows import Layout


class PosteriorTable(KeyedPosteriors):
    """A posterior for each value of the `by` columns. Each key gets the prior, forgetting and kind
    of weights of `model`, an estimator with no data. With `learn_prior`, the prior is fitted to
    all keys whenever the table is read. `unit`, `aggregate` and `covariate` are as in a config.

    >>> from stream_bayes import BetaBinomial
    >>> table = PosteriorTable(BetaBinomial(), by="student")
    >>> table.update("ann", 8, trials=10)
    >>> table.update_many(pl.DataFrame({"student": ["bo", "ann"], "x": [3, 9]}), "x", trials=10)
    >>> table["ann"]
    BetaBinomial(n=20, mean=0.8182, 95%=[0.6366, 0.9455])
    >>> table.to_frame(["n"]).rows()
    [('ann', 20.0), ('bo', 10.0)]
    """

    template: Template | None = None
    learn_prior = False

    def __init__(
        self,
        model: Template,
        by: str | Sequence[str] | None = None,
        learn_prior: bool = False,
        *,
        unit: str | None = None,
        aggregate: Aggregate | None = None,
        covariate: str | None = None,
    ) -> None:
        if not isinstance(getattr(model, "model", None), Model):
            raise ConfigError("the model must be a conjugate estimator, such as NormalGamma()")
        if model.n_samples:
            raise ConfigError("the model has already seen rows. Pass model.clone() for its prior.")
        if len(set(by := listed(by))) < len(by):
            raise ConfigError("`by` names a column twice")
        designed = model.model.with_design(Design(unit, aggregate, covariate))
        self._begin(Layout(designed, by=tuple(by)))
        self._store.track()
        self.template = model.clone()
        if learn_prior:
            self.check_learning()
        self.learn_prior = learn_prior

    def update(self, key: Any, x: Any, **details: Any) -> None:
        """Observe one value, with any `trials` or `exposure`, `weight`, time `t`, `unit` and
        `covariate`. The key is a tuple where `by` has several columns."""
        self._learned = None
        self._entry.add_row(self.index, self._store, key, x, details)

    def update_many(
        self,
        frame: Any,
        value: str,
        *,
        trials: str | float | None = None,
        exposure: str | float | None = None,
        weight: str | None = None,
        time: str | None = None,
        time_format: str | None = None,
        future_times: FutureTimes = "refuse",
        partial_credit: bool = False,
    ) -> None:
        """Observe the rows of a pandas, Polars or Arrow frame: all of them or, if one cannot be,
        none. The arguments are as in `trajectory`."""
        sizes = {"trials": trials, "exposure": exposure}
        self.layout.model.check_request(sizes, has_time=time is not None)
        parts = Parts(value, exposure if trials is None else trials, weight, time)
        self._learned = None
        reading = Reading(time_format, future_times, trials is not None and not partial_credit)
        self._entry.add_frame(self.index, self.store, Frame(frame), parts, reading)

    def __len__(self) -> int:
        return len(self.index) if self.layout.by else len(self.store.latest(1).slots[:1])

    def __contains__(self, key: Any) -> bool:
        return len(self) > 0 and self._entry.id_of(self.index, key) >= 0

    def __iter__(self) -> Iterator[Any]:
        """The keys, in the order in which they first came."""
        keys = list(map(to_values, self._entry.typed(self.index.keys)))
        if len(keys) == 1:
            return iter(keys[0])
        return zip(*keys, strict=True) if keys else iter([()] * len(self))

    def __getitem__(self, key: Any) -> Any:
        """That key's posterior as an estimator, which is a copy."""
        return self.estimator(key, 0)

    def to_frame(self, columns: str | Sequence[str] = DEFAULT_MEASURES) -> pl.DataFrame:
        """A row for each key or, with categories or a list of quantiles, for each of a key's."""
        columns = list(dict.fromkeys(listed(columns)))
        facet = listed(self.layout.model.facet)
        check_output(self.layout.model, [*self.layout.by, *facet], columns)
        rows = replace(self.final(), model=self.model_to_read())
        keys = [column[rows.key_ids] for column in self._entry.typed(self.index.keys)]
        if (shown := rows.categories) is not None:
            shown = self._entry.typed_categories(shown) if rows.model.categorical else shown
            keys.append(shown.alias(*facet))
        return pl.DataFrame([*keys, *rows.columns(columns)])

    def to_pandas(self, columns: str | Sequence[str] = DEFAULT_MEASURES) -> Any:
        return as_pandas(self.to_frame(columns))

    def __add__(self, other: Self) -> Self:
        """The data of both, and the prior once."""
        if not isinstance(other, PosteriorTable):
            return NotImplemented
        both, other = copy.deepcopy(self), copy.copy(other)
        # Only a run has a time column to show, and the sum has it only if both sides do.
        if not (self.layout.time and other.layout.time):
            both.layout.time, other.layout = None, replace(other.layout, time=None)
        try:
            both.absorb(other)
        except StateError as error:
            raise StateError(f"cannot merge the tables: {error}") from None
        return both

    def __radd__(self, other: int) -> Self:
        """For `sum`, which starts from 0."""
        return copy.deepcopy(self) if other == 0 else NotImplemented

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file with no pickle in it, for `load` or the command line."""
        analyses: State = {"learn_prior": {}} if self.learn_prior else {}
        assert self.template
        own = {"table": self.template.options(), "analyses": analyses, "stages": {}}
        archive.save({"posteriors": self.state(), **own}, "posteriors", Path(path))

    def __repr__(self) -> str:
        layout = self.layout
        return f"PosteriorTable({layout.model.family.name}, by={list(layout.by)}, keys={len(self)})"

    def estimator(self, key: Any, source: int) -> Any:
        if (key_id := self._entry.id_of(self.index, key)) < 0:
            raise KeyError(key)
        assert self.template
        own = self.store.extract(self.slots_of(np.array([key_id]))[source : source + 1])
        estimator: Any = self.template.holding(self.model_to_read(), own, self.reader)
        if isinstance(own, Categories):
            names = own.names_of(np.arange(len(own.names)))
            estimator.show_as(self._entry.typed_categories(names))
        return estimator

    def model_to_read(self) -> Model:
        if self.learn_prior and not self._learned:
            self._learned = self.population()
        return self.layout.model.borrowing(self._learned)
