"""What many keys say of the population that they come from."""

import functools
import math
from typing import Any, NamedTuple, Self

import numpy as np

from stream_bayes.families.capabilities import Pools
from stream_bayes.families.odd_keys import loops
from stream_bayes.families.pooling import FEWEST_KEYS, LEVEL, STRENGTH, Search, moved, plausible
from stream_bayes.support.types import Floats, Params, State, Stats

_REFITS = 3
_SURELY_ODD, _BY_CHANCE = 0.5, 0.002
_SETTLED = 0.3  # where the log strength is known to within this, one prior serves
_RUNGS, _STRENGTHS = 17, 4
_NEGLIGIBLE = 7.0  # in log posterior
_NUDGE = 1e-2


def summaries(family: Pools, stats: Floats) -> Floats:
    """The family's `summary` of each column."""
    out = np.empty((3, stats.shape[1]))
    loops(type(family)).summaries.for_rows(stats.shape[1])(stats, out)
    return out


class Mixture(NamedTuple):
    """The ordinary keys' prior, as `odd_keys` takes it."""

    terms: Floats
    priors: Floats

    def posterior(self, family: type[Pools], stats: Stats) -> Params:
        with np.errstate(all="ignore"):
            return tuple(map(float, loops(family).posterior(*self, stats)))

    def posteriors(self, family: type[Pools], stats: Floats) -> Floats:
        """Each key's posterior parameters. Both `stats` and the result have a column per key."""
        out = np.empty((len(family.defaults), stats.shape[1]))
        with np.errstate(all="ignore"):
            loops(family).posteriors.for_rows(stats.shape[1])(*self, stats, out)
        return out


class Population:
    """`family` has the one prior that fits the keys best. Posteriors come from `mixture`."""

    _fit: tuple[Floats, Floats, Floats]  # the keys' statistics and summaries, and the best point

    def __init__(self, family: Pools) -> None:
        self.family = family

    def state(self) -> State:
        return {"prior": self.family.terms, "mixture": self.mixture._asdict()}

    @classmethod
    def from_state(cls, family: Any, state: State | None) -> Self | None:
        if not state:
            return None
        population = cls(family.from_terms(state["prior"]))
        population.mixture = Mixture(**{n: np.array(part) for n, part in state["mixture"].items()})
        return population

    @classmethod
    def of(cls, family: Pools, stats: Floats) -> Self | None:
        """From each key's statistics, in columns. None if they are too few or too alike."""
        with np.errstate(all="ignore"):
            keys = summaries(family, stats)
            kept = keys[0] > 0.0
            if np.count_nonzero(kept) < FEWEST_KEYS:
                return None
            kept[kept] = plausible(family, keys.compress(kept, axis=1))
            stats, keys = stats.compress(kept, axis=1), keys.compress(kept, axis=1)
            if not kept.any() or not (search := Search.of(family, stats, keys)):
                return None
            point = search.best()
        if not math.isfinite(sum(prior := search.prior(point))):
            return None
        population = cls(type(family)(prior))
        population._fit = stats, keys, point
        return population

    @functools.cached_property
    def mixture(self) -> Mixture:
        """Fitted when it is first needed, which for most of a run's fits may be never."""
        with np.errstate(all="ignore"):
            return _averaged(*_without_odd_keys(self.family, *self._fit))


def _without_odd_keys(
    family: Pools, stats: Floats, keys: Floats, point: Floats
) -> tuple[Search, Floats]:
    search = Search(family, stats, keys)
    for _ in range(_REFITS):
        chances = np.empty(search.count)
        terms = np.array(search.terms(point))
        loops(type(family)).chances.for_rows(len(chances))(terms, stats, chances)
        kept = chances < _SURELY_ODD
        stats, keys = stats.compress(kept, axis=1), keys.compress(kept, axis=1)
        # The tails of many ordinary keys look odd too, and are not worth a fit.
        if not FEWEST_KEYS <= len(keys[0]) < search.count * (1.0 - _BY_CHANCE):
            break
        if not (narrower := Search.of(family, stats, keys)):
            break
        search, point = narrower, narrower.best()
    return search, point


def _averaged(search: Search, point: Floats) -> Mixture:
    """Priors that stand for the posterior of the strength and, given that, of the level."""
    near = (search.at(moved(point, STRENGTH, point[STRENGTH] + by)) for by in (-_SETTLED, _SETTLED))
    if max(near) < search.at(point) - 2.0:
        return Mixture(np.array(search.terms(point)), np.empty((0, 0)))
    strengths, levels, spreads = _likely_strengths(search, point)

    def placed(level: float, strength: float) -> Floats:
        return moved(moved(point, LEVEL, level), STRENGTH, strength)

    typical = placed(levels.mean(), -np.log(np.exp(-strengths).mean()))
    points = map(placed, np.r_[levels - spreads, levels + spreads], np.tile(strengths, 2))
    return Mixture(np.array(search.terms(typical)), np.array(list(map(search.prior, points))))


def _likely_strengths(search: Search, point: Floats) -> tuple[Floats, Floats, Floats]:
    """Even quantiles of the strength, with the level's mean and standard deviation at each."""
    low, high = search.bounds[STRENGTH]
    for _ in range(8):  # close in on the strengths that matter
        rungs = np.linspace(low, high, _RUNGS)
        logs, levels, spreads = np.array([_over_levels(search, point, rung) for rung in rungs]).T
        # Flat in the keys' standard deviation, until that is as wide as a flat prior's.
        logs += rungs - 1.5 * np.logaddexp(rungs, 0.0)
        first, last = np.flatnonzero(logs >= logs.max() - _NEGLIGIBLE)[[0, -1]]
        if last - first >= _RUNGS // 3:
            break
        low, high = rungs[max(first - 1, 0)], rungs[min(last + 1, _RUNGS - 1)]
    fine = np.linspace(rungs[0], rungs[-1], 400)
    masses = np.exp(np.interp(fine, rungs, logs - logs.max())).cumsum()
    strengths = np.interp((np.arange(_STRENGTHS) + 0.5) / _STRENGTHS, masses / masses[-1], fine)
    return strengths, np.interp(strengths, rungs, levels), np.interp(strengths, rungs, spreads)


def _over_levels(search: Search, point: Floats, strength: float) -> tuple[float, float, float]:
    """At this strength, by Laplace's method: the log likelihood integrated over the level, and
    the level's mean and standard deviation."""
    point, level = moved(point, STRENGTH, strength), point[LEVEL]
    below, at, above = (search.at(moved(point, LEVEL, level + by)) for by in (-_NUDGE, 0, _NUDGE))
    slope, bend = (above - below) / (2 * _NUDGE), max((2 * at - below - above) / _NUDGE**2, 1.0)
    step = min(max(slope / bend, -1.0), 1.0)
    peak = search.at(moved(point, LEVEL, level + step))
    return max(peak, at) - 0.5 * math.log(bend), level + step * (peak > at), bend**-0.5
