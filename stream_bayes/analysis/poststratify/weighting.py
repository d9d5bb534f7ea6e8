"""From the cells' posteriors to the population's.

The estimate is the sum of the cells' posterior means, each times its share of the population. But
thin cells all lean on one prior, whose error does not average out between them, and in a skewed
panel they are unlike the cells that it was learned from. So the estimate is kept near the classical
weighted mean, which has no prior, and the interval takes in that one's.

For that mean, the empty cells lie on a line through the others: of a cell's average against the log
of its answers per head. Each cell gives a few terms, and all this follows from their sums.
"""

import math
from typing import NamedTuple, cast

import numpy as np

from stream_bayes.families.capabilities import Pools
from stream_bayes.families.population import summaries
from stream_bayes.special.shapes.base import Z
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.arrays import frozen
from stream_bayes.table.measures import CHEAP, Measurer, open_ended
from stream_bayes.table.model import Model

# How far the empty cells together may lie off the line, in standard deviations between cells.
_UNLIKE = 0.5
_FURTHEST = 2.0  # standard deviations of the cells along the line, to which it is followed
_LEEWAY = 0.5  # standard errors, by which a prior that was not stated may move the estimate
_NORMAL = 1e9  # degrees of freedom


class Terms(NamedTuple):
    """A cell's mean is weighted by its share of the population, and a variance by its square."""

    step: Floats
    n: Floats
    mean: Floats
    average: Floats  # of the cell's own answers
    sampling: Floats  # the variance of that average
    growth: Floats  # how that variance grows with the estimate, times itself
    dependence: Floats  # what the design effect adds to it
    # For the line, each times the part that the cell's own answers have in its posterior.
    own: Floats
    x: Floats
    y: Floats
    xx: Floats
    xy: Floats
    # For a cell with no answers.
    empty: Floats
    empty_squared: Floats
    empty_x: Floats
    # A cell with too few values to tell its noise takes that of all cells.
    noiseless: Floats
    squares: Floats
    freedom: Floats


def _prior_of(model: Model) -> tuple[float, float]:
    """The variance between cells, and the size of the rows that the prior is worth."""
    family = cast(Pools, model.family)
    if model.population:
        mean, strength, noise, _ = model.population.mixture.terms.tolist()
        return (family.unit_variance(mean) if family.known_noise else noise) / strength, strength
    _, variance, noise = family.moments(family.prior)
    return variance, noise / variance if variance < math.inf else 0.0


@np.errstate(all="ignore")
def terms_of(model: Model, states: Floats, shares: Floats) -> Floats:
    """A row of `Terms` for each state, whose last column is the robust interval's widening."""
    family = cast(Pools, model.family)
    cells = Measurer(model, states)
    strength = _prior_of(model)[1]
    found = {name: np.empty(len(shares)) for name in CHEAP}
    cells.fill(found)
    size, average, squares = summaries(family, cells.statistics())
    is_seen = (size > 0.0) & (shares > 0.0)
    seen, empty = shares * is_seen, shares * ~is_seen
    sampling = seen * seen * (found["noise_variance"] / size if strength else found["variance"])
    is_known = np.isfinite(sampling)
    sampling[~is_known] = 0.0
    slope = family.unit_variance(found["mean"] + 0.5) - family.unit_variance(found["mean"] - 0.5)
    own = np.where(is_seen, size / (strength + size), 0.0)
    x = np.where(shares > 0.0, np.log((found["n"] + 0.5) / shares), 0.0)
    terms = Terms(
        step=found["step"],
        n=found["n"],
        mean=np.where(shares > 0.0, shares * found["mean"], 0.0),
        average=seen * average,
        sampling=sampling,
        growth=np.where(is_known, sampling * slope * seen / size, 0.0),
        dependence=sampling * (states[:, -1] ** 2 - 1.0),
        own=own,
        x=own * x,
        y=own * average,
        xx=own * x * x,
        xy=own * x * average,
        empty=empty,
        empty_squared=empty * empty,
        empty_x=empty * x,
        noiseless=np.where(is_seen & ~is_known, seen * seen / size, 0.0),
        squares=squares,
        freedom=np.maximum(size - 1.0, 0.0),
    )
    return np.column_stack(terms)


def _classical(model: Model, total: Terms) -> tuple[Floats, Floats]:
    """The weighted mean of the cells' averages, and its variance."""
    x, y = total.x / total.own, total.y / total.own
    spread = total.xx - x * total.x + 1.0  # a slope is thought to be about one cell's deviation
    reach = _FURTHEST * np.sqrt(np.maximum(spread - 1.0, 0.0) / total.own) * total.empty
    distance, slope = total.empty_x - total.empty * x, (total.xy - x * total.y) / spread
    beyond, between = np.clip(distance, -reach, reach), _prior_of(model)[0]
    of_empty = total.empty * y + beyond * slope
    doubt = np.minimum(1.0 / total.own + _UNLIKE**2, 1.0) * total.empty**2 + beyond**2 / spread
    # The line may go on past where it is followed.
    doubt += np.minimum(((distance - beyond) * slope) ** 2 / between, total.empty**2)
    variance = np.where(total.empty > 0, between * (doubt + total.empty_squared), 0.0)
    noise = np.where(total.squares > 0, total.squares / np.maximum(total.freedom - 2, 0), np.inf)
    variance += total.sampling + np.where(total.noiseless > 0, total.noiseless * noise, 0.0)
    return np.clip(total.average + of_empty, *model.family.shape.support), variance


@np.errstate(all="ignore")
def weighted(model: Model, sums: Floats, *, is_stated: bool) -> dict[str, Floats]:
    """The population's measures, from each row of sums. A prior that `is_stated` is believed."""
    total, shape = Terms(*sums.T), model.family.shape
    classical, variance = _classical(model, total)
    leeway = math.inf if is_stated else _LEEWAY * np.sqrt(variance)
    mean = np.clip(total.mean, classical - leeway, classical + leeway)
    mean = np.where(np.isnan(mean), classical, mean)
    freedom = np.full(len(mean), _NORMAL)
    measures = {"step": total.step, "n": total.n, "unanswered": total.empty, "freedom": freedom}
    measures |= {"mean": mean, "variance": np.nan_to_num(variance, nan=np.inf, posinf=np.inf)}
    measures["design_effect"] = 1.0 + np.nan_to_num(total.dependence / variance)
    # As in Wilson's interval: where events are rare, a few in thin cells would move it far.
    shift = np.nan_to_num(total.growth / total.sampling) * Z**2 / 2
    for kind, spread in (("", variance), ("robust_", variance + total.dependence)):
        margin = Z * np.sqrt(spread)
        skewed = classical + shift + np.copysign(np.hypot(margin, shift), shift)
        ends = (
            np.fmin(np.fmin(mean, classical) - margin, skewed),
            np.fmax(np.fmax(mean, classical) + margin, skewed),
        )
        for side, name in enumerate(("lower", "upper")):
            end = np.where(spread < np.inf, np.clip(ends[side], *shape.support), np.nan)
            measures[kind + name] = open_ended(end, side)
    return measures


def _sum_up(tree: Floats, cells: Ids, terms: Floats) -> None:
    """The second half of `tree` has each cell's terms, and node i is the sum of nodes 2i and 2i+1.
    Each row of `terms` replaces its cell's, and is overwritten with the sums over all cells."""
    count, width = len(tree) // 2, tree.shape[1]
    for node in range(count - 1, 0, -1):
        for t in range(width):
            tree[node, t] = tree[2 * node, t] + tree[2 * node + 1, t]
    for row in range(len(cells)):
        node = count + cells[row]
        for t in range(width):
            tree[node, t] = terms[row, t]
        while node > 1:
            node //= 2
            for t in range(width):
                tree[node, t] = tree[2 * node, t] + tree[2 * node + 1, t]
        for t in range(width):
            terms[row, t] = tree[1, t]


_summing = Kernel(_sum_up, allocates=False)


def running_sums(before: Floats, cells: Ids, terms: Floats) -> Floats:
    """After each row, which gives its cell new terms. A running total would keep the rounding
    error of every term that has left it, and so each sum is made afresh along a tree."""
    tree = np.concatenate([before, before])
    _summing.for_rows(len(tree) + 20 * len(cells))(tree, frozen(cells, np.int64), terms)
    return terms
