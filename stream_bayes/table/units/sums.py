"""Sums over a slot's units, kept up to date as each unit's totals grow.

A unit has four terms: its value, its size, its covariate, and 1 if that is known. Sums of these and
of their products give the variance of the slot's average by the delta method, whatever the order of
the rows. A row takes its unit's old terms out of the sums, and puts the new ones in.
"""

import functools
import math
from typing import Any

import numpy as np

from stream_bayes.families.algebra import Algebra
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.simd import prefetch
from stream_bayes.support.types import Floats, Ids

Terms = tuple[float, float, float, float]
_VALUE, _SIZE, _COVARIATE, _KNOWN = range(4)

# A slot's row of sums. Values and covariates count from the slot's first ones, which keeps their
# digits at any offset. The products form a 4 × 4 triangle.
_COUNT, _VALUE_ORIGIN, _COVARIATE_ORIGIN, _SUMS = range(4)
_PRODUCTS = _SUMS + 4
SUMS_WIDTH = _PRODUCTS + 16

# A summary of a slot: its units; the number of equal ones that they are worth; their total size;
# their average; and the squares of each unit's deviation from what that average expects of it.
UNITS, EFFECTIVE, SIZE, AVERAGE, SQUARES = range(5)
# With a covariate: the units that have one, its mean, and its deviations times both kinds.
KNOWN, COVARIATE, CROSS, COVARIATE_SQUARES, SUMMARY_WIDTH = range(5, 10)

_NONE: Terms = (0.0, 0.0, 0.0, 0.0)
_AHEAD = 16  # rows
AGGREGATES = (None, "sum", "max", "mean")
_MAX, _MEAN = AGGREGATES.index("max"), AGGREGATES.index("mean")


@jitable
def _load(totals: Floats, at: int, width: int) -> Terms:
    if width > _COVARIATE:
        return totals[at, 0], totals[at, 1], totals[at, 2], totals[at, 3]
    return totals[at, 0], totals[at, 1], 0.0, 0.0


@jitable
def _joined(old: Terms, row: Terms, aggregate: int) -> Terms:
    value = max(old[0], row[0]) if aggregate == _MAX and old[_SIZE] else old[0] + row[0]
    return value, old[1] + row[1], old[2] + row[2], old[3] + row[3]


@jitable
def _terms(totals: Terms, aggregate: int) -> Terms:
    """A unit's covariate is the mean over its rows, and counts once: a test may well change how
    many rows it has."""
    value, size, covariate, known = totals
    if aggregate and size:
        value, size = value / size if aggregate == _MEAN else value, 1.0
    return value, size, covariate / known if known else 0.0, 1.0 if known else 0.0


@jitable
def _from_origins(sums: Floats, slot: int, terms: Terms) -> Terms:
    value, size, covariate, known = terms
    value -= size * sums[slot, _VALUE_ORIGIN]
    return value, size, covariate - known * sums[slot, _COVARIATE_ORIGIN], known


@jitable
def _exchange(sums: Floats, slot: int, old: Terms, new: Terms, width: int) -> None:
    if not sums[slot, _COUNT]:
        sums[slot, _VALUE_ORIGIN] = new[_VALUE] / new[_SIZE]
    if not sums[slot, _SUMS + _KNOWN]:
        sums[slot, _COVARIATE_ORIGIN] = new[_COVARIATE]
    sums[slot, _COUNT] += old[_SIZE] == 0.0
    old, new = _from_origins(sums, slot, old), _from_origins(sums, slot, new)
    for i in range(width):
        sums[slot, _SUMS + i] += new[i] - old[i]
        for j in range(i, width):
            sums[slot, _PRODUCTS + 4 * i + j] += new[i] * new[j] - old[i] * old[j]


@jitable
def _product(sums: Floats, slot: int, i: int, j: int) -> float:
    return float(sums[slot, _PRODUCTS + 4 * min(i, j) + max(i, j)])


@jitable
def _centred(sums: Floats, slot: int, i: int, mean_i: float, j: int, mean_j: float) -> float:
    """The sum of products of two terms' deviations. Each is followed by the term of its size."""
    with_j = _product(sums, slot, i, j) - mean_i * _product(sums, slot, i + 1, j)
    with_size = _product(sums, slot, i, j + 1) - mean_i * _product(sums, slot, i + 1, j + 1)
    return with_j - mean_j * with_size


@jitable
def _summarise(sums: Floats, slot: int, out: Floats, at: int) -> None:
    size, known = sums[slot, _SUMS + _SIZE], sums[slot, _SUMS + _KNOWN]
    if not _product(sums, slot, _SIZE, _SIZE) > 0.0:
        return
    average = sums[slot, _SUMS + _VALUE] / size
    out[at, UNITS], out[at, SIZE] = sums[slot, _COUNT], size
    out[at, EFFECTIVE] = size / _product(sums, slot, _SIZE, _SIZE) * size
    out[at, AVERAGE] = average + sums[slot, _VALUE_ORIGIN]
    out[at, SQUARES] = max(_centred(sums, slot, _VALUE, average, _VALUE, average), 0.0)
    if known:
        mean = sums[slot, _SUMS + _COVARIATE] / known
        out[at, KNOWN], out[at, COVARIATE] = known, mean + sums[slot, _COVARIATE_ORIGIN]
        out[at, CROSS] = _centred(sums, slot, _VALUE, average, _COVARIATE, mean)
        out[at, COVARIATE_SQUARES] = _centred(sums, slot, _COVARIATE, mean, _COVARIATE, mean)


def merged(ours: Floats, theirs: Floats) -> Floats:
    """The rows of sums of two sets of units that have none in common."""
    both = ours.copy()
    # Takes their terms to the ones that they would have had from our origins.
    shift = np.tile(np.eye(4), (len(both), 1, 1))
    for origin, term in ((_VALUE_ORIGIN, _VALUE), (_COVARIATE_ORIGIN, _COVARIATE)):
        np.copyto(both[:, origin], theirs[:, origin], where=ours[:, _SUMS + term + 1] == 0.0)
        shift[:, term, term + 1] = theirs[:, origin] - both[:, origin]
    triangles = theirs[:, _PRODUCTS:].reshape(-1, 4, 4)
    products = shift @ (triangles + np.triu(triangles, 1).mT) @ shift.mT
    both[:, _COUNT] += theirs[:, _COUNT]
    both[:, _SUMS:_PRODUCTS] += np.matvec(shift, theirs[:, _SUMS:_PRODUCTS])
    both[:, _PRODUCTS:] += np.triu(products).reshape(-1, 16)
    return both


@functools.cache
def tally(algebra: Algebra, width: int) -> Kernel[..., None]:
    """The loop that tallies units, each of which keeps the first `width` of the four terms."""
    lift, merge, load, store = algebra.lift, algebra.merge, algebra.load, algebra.store

    def tally(
        sums: Floats,
        statistics: Floats,
        totals: Floats,
        aggregate: int,
        slots: Ids,
        entries: Ids,
        rows: Floats,
        restarts: Floats,
        summaries: Floats,
    ) -> None:
        """Add each of `rows` to its entry's totals or, with no `entries`, as a unit of its own.
        Under an aggregate, keep the family's `statistics` of the units, and note them in
        `restarts`. Fill in any `summaries`, which begin as zeros."""
        for i in range(len(slots)):
            slot = slots[i]
            if i + _AHEAD < len(entries):
                prefetch(totals, entries[i + _AHEAD] * width)
                prefetch(totals, (entries[i + _AHEAD] + 1) * width - 1)
            if len(rows) and rows[i, _SIZE] > 0.0:
                before = _load(totals, entries[i], width) if len(entries) else _NONE
                after = _joined(before, _load(rows, i, width), aggregate)
                for place in range(width if len(entries) else 0):
                    totals[entries[i], place] = after[place]
                old, new = _terms(before, aggregate), _terms(after, aggregate)
                if old != new:
                    _exchange(sums, slot, old, new, width)
                if aggregate and old[:_COVARIATE] != new[:_COVARIATE]:
                    both = merge(load(statistics, slot), lift(new[_VALUE], 1.0, 1.0))
                    store(statistics, slot, merge(both, lift(old[_VALUE], 1.0, -old[_SIZE])))
            if len(restarts):
                store(restarts, i, load(statistics, slot))
            if len(summaries):
                _summarise(sums, slot, summaries, i)

    return Kernel(tally, interpreted_rows=3_000, allocates=False)


@functools.cache
def effects_of(family: Any, algebra: Algebra) -> Kernel[[Floats, Floats, Floats], None]:
    read, summary, unit_variance = algebra.read, family.summary, family.unit_variance
    known_noise = family.known_noise

    def fill_effects(states: Floats, summaries: Floats, out: Floats) -> None:
        """The units' variance over the model's, and the degrees of freedom that this adds."""
        for i in range(len(out)):
            stats = read(states, i)
            (size, average, squares), n = summary(stats), stats[0]
            effect, doubt, spare = 1.0, 0.0, summaries[i, EFFECTIVE] - 1.0
            if n > 1.0 and spare < 1e-9:  # one unit may be worth no more than one of its rows
                effect, doubt = n, 1.0
            elif n > 1.0 and size > 0.0:
                noise = unit_variance(average) if known_noise else squares / size
                shown = summaries[i, SQUARES] / summaries[i, SIZE] * (size / summaries[i, SIZE])
                if noise > 0.0:
                    effect = shown / noise * (1.0 + 1.0 / spare) * (1.0 - 1.0 / n)
                effect = effect if effect > 1.0 + 1e-9 else 1.0
                doubt = max(1.0 / spare - 1.0 / (n - 1.0), (1.0 - 1.0 / effect) / spare)
            out[i, 0], out[i, 1] = effect, max(1.0 / doubt, 1.0) if doubt > 1e-12 else math.inf

    return Kernel(fill_effects, allocates=False)
