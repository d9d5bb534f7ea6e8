"""From a table's rows, which are by key and source, to the population's measures."""

import functools
from typing import cast

import numpy as np
import polars as pl

from stream_bayes.analysis.poststratify.census import Census
from stream_bayes.analysis.poststratify.weighting import running_sums, terms_of, weighted
from stream_bayes.families.algebra import Algebra
from stream_bayes.families.beta_binomial import BetaBinomialFamily
from stream_bayes.families.dirichlet_categorical import DirichletCategoricalFamily
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.categories import COUNT, N
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.memory import STATE_COLUMNS, STEP
from stream_bayes.table.model import Model
from stream_bayes.table.rows import SOURCE, Rows

Measures = dict[str, Floats]


@functools.cache
def _pooling(algebra: Algebra) -> Kernel[[Floats, Ids, Ids, Floats], None]:
    load, store, merge, empty = algebra.load, algebra.store, algebra.merge, algebra.empty

    def pool(latest: Floats, cells: Ids, sources: Ids, states: Floats) -> None:
        """Make each state that of its cell's sources together. The last column is the largest."""
        for row in range(len(states)):
            own, total, steps, largest = latest[cells[row]], empty, 0.0, 0.0
            own[sources[row]] = states[row]
            for source in range(len(own)):
                total = merge(total, load(own, source))
                steps, largest = steps + own[source, STEP], max(largest, own[source, -1])
            store(states, row, total)
            states[row, STEP], states[row, -1] = steps, largest

    return Kernel(pool)


def _widened_states(rows: Rows) -> Floats:
    """The states, with the robust interval's widening in place of their last column."""
    states = rows.states.copy()
    states[:, -1] = 1.0 if rows.effects is None else rows.widening()
    return states


def cells_of(census: Census, rows: Rows) -> Ids:
    """Each row's cell, or -1."""
    return census.find(rows.keys.select(rows.layout.own_by))[rows.key_ids]


def after_each(census: Census, earlier: Rows, rows: Rows) -> Measures:
    """As of the `earlier` final rows, and then after each of the rows. All are in some cell."""
    model, parts = rows.model, (earlier, rows)
    cells = np.concatenate([cells_of(census, part) for part in parts])
    states = np.concatenate([_widened_states(part) for part in parts])
    sources = np.concatenate([part.source_ids for part in parts])
    if rows.layout.source_is_key and len(cells):
        by_key = KeyIndex().ids(rows.keys.select(SOURCE))
        sources = by_key[np.concatenate([part.key_ids for part in parts])]
    if sources.any():
        latest = np.zeros((len(census.shares), sources.max() + 1, states.shape[1]))
        _pooling(model.algebra).for_rows(len(cells))(latest, cells, sources, states)
    empty = terms_of(model, np.zeros((len(census.shares), states.shape[1])), census.shares)
    sums = running_sums(empty, cells, terms_of(model, states, census.shares[cells]))
    is_default = model.family.terms == model.family.defaults
    return weighted(model, sums[len(earlier) :], is_stated=not (model.population or is_default))


def by_category(census: Census, final: Rows) -> tuple[pl.Series, Measures]:
    """Each category is a rate, also in the cells that have not had it. The rows are all in
    some cell."""
    assert final.categories is not None
    index, cells = KeyIndex(), cells_of(census, final)
    ids = index.ids(final.categories.to_frame())
    names, family = index.keys.to_series(), cast(DirichletCategoricalFamily, final.model.family)
    priors = np.array([family.declared.get(name, family.alpha) for name in names])
    counts = np.zeros((len(names), len(census.shares)))
    np.add.at(counts, (ids, cells), np.maximum(final.states[:, COUNT] - priors[ids], 0.0))

    states = np.zeros((len(census.shares), len(BetaBinomialFamily.statistics) + len(STATE_COLUMNS)))
    slots = np.unique(final.slots, return_index=True)[1]
    for column in (N, STEP):
        np.add.at(states[:, column], cells[slots], final.states[slots, column])
    np.maximum.at(states[:, -1], cells, _widened_states(final)[:, -1])
    is_exclusive, each = len(names) > 1 and not family.split_on, []
    for own, prior in zip(counts, priors.tolist(), strict=True):
        rest = priors.sum() - prior if is_exclusive else family.alpha
        rate = Model(BetaBinomialFamily((prior, rest)))
        states[:, 1], states[:, 2] = own, np.maximum(states[:, N] - own, 0.0)
        sums = terms_of(rate, states, census.shares).sum(0, keepdims=True)
        each.append(weighted(rate, sums, is_stated=bool((priors != 1).any())))
    measures = {name: np.concatenate([one[name] for one in each]) for name in each[0]}
    measures["mean"] /= measures["mean"].sum() if is_exclusive else 1.0
    return names, measures
