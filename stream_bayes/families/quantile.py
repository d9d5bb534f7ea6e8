"""A quantile, with no assumption about the shape of the values.

Whatever that shape, the number of rows under the true q-quantile is Binomial(n, q). So that is the
posterior of the gap between the sorted rows in which the quantile lies. The interval takes in the
whole of each gap that it touches, which makes it the classical one between two order statistics.
The table counts each key's rows by bucket, and finds in those counts the ranks asked for here.
"""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from statistics import NormalDist
from typing import Any, ClassVar, Self

import numpy as np

from stream_bayes.errors import ConfigError
from stream_bayes.families.base import LARGEST, Family
from stream_bayes.special.shapes.base import Z
from stream_bayes.special.shapes.bracket import Bracket
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params, Stats

_NEAREST_END = 1e-9  # of q to 0 or 1
# A table of ranks: q, a normal quantile, the fewest rows that give a bound, points for each unit
# of log n, and from there on the points themselves.
_Q, _Z, _FEWEST, _DENSITY, _HEAD = range(5)
_POINTS = 4096
_NORMAL_FROM = 1e6  # a binomial's variance, beyond which its table no longer changes


@dataclass(frozen=True)
class QuantileFamily(Family):
    q: float | tuple[float, ...] = 0.5

    name, quantity, shape = "quantile", "quantile", Bracket()
    defaults: ClassVar = {"mean": 0.0, "lower": -math.inf, "upper": math.inf}
    options = ("q",)
    # The last two are those of the oldest row, which a window has to take out of the counts.
    statistics = ("n", "first_bucket", "first_weight")
    takes_all_from = -LARGEST
    keeps = "histograms"
    view = ("n", "mean", "lower", "upper", "robust_lower", "robust_upper", "q")

    @staticmethod
    @jitable
    def accepts(value: Any, size: Any) -> Any:
        return abs(value) <= LARGEST

    def objection(self, value: float, size: float) -> str:
        return f"is not a number from {-LARGEST:g} to {LARGEST:g}"

    @staticmethod
    @jitable
    def lift(bucket: float, size: float, weight: float) -> Stats:
        return (weight, bucket, weight)

    @staticmethod
    @jitable
    def merge(earlier: Stats, later: Stats) -> Stats:
        _, bucket, weight = earlier if earlier[1] else later
        return (earlier[0] + later[0], bucket, weight)

    @staticmethod
    @jitable
    def scale(stats: Stats, factor: float) -> Stats:
        return (stats[0] * factor, stats[1], stats[2])

    @staticmethod
    @jitable
    def posterior(prior: Params, stats: Stats) -> Params:
        return (stats[1], stats[2], stats[3])

    @staticmethod
    @jitable
    def moments(params: Params) -> tuple[float, float, float]:
        """The variance is that of a normal with as wide an interval. The posterior's own is
        infinite, since it always leaves a little for beyond the furthest row."""
        mean, lower, upper = params
        return (mean, ((upper - lower) / (2.0 * Z)) ** 2, math.nan)

    @property
    def levels(self) -> tuple[float, ...]:
        return self.q if isinstance(self.q, tuple) else (self.q,)

    @property
    def facet(self) -> str | None:
        return "q" if isinstance(self.q, tuple) else None

    @property
    def facet_values(self) -> tuple[float, ...]:
        return self.levels if self.facet else ()

    @property
    def terms(self) -> dict[str, Any]:
        return {"q": list(self.q) if isinstance(self.q, tuple) else self.q}

    @classmethod
    def from_terms(cls, terms: Mapping[str, Any]) -> Self:
        if terms.keys() - {"q"}:
            raise ConfigError("quantile assumes nothing about the values, so it takes no prior")
        given, prior = terms.get("q", 0.5), tuple(cls.defaults.values())
        if not np.iterable(given) or isinstance(given, str):
            return cls(prior, _level(given))
        levels = tuple(map(_level, given))
        if not levels or len(set(levels)) < len(levels):
            raise ConfigError("a list of `q` needs at least one quantile, and none twice")
        return cls(prior, levels)


def _level(given: Any) -> float:
    try:
        q = float(given)
    except (TypeError, ValueError):
        q = math.nan
    if not _NEAREST_END <= q <= 1 - _NEAREST_END:
        hint = f" For that percentile, write {q / 100:g}." if 1 < q < 100 else ""
        raise ConfigError(f"`q` lies strictly between 0 and 1, such as 0.99, not {given!r}.{hint}")
    return q


@functools.lru_cache(maxsize=32)
def rank_tables(levels: tuple[float, ...], tail: float) -> Floats:
    """For `rows_outside`. Row 2i serves the lower bound of the i-th level, and the next row its
    upper bound, which is the lower bound of 1 - q when the values are turned round."""
    return np.array([_rank_table(side, tail) for q in levels for side in (q, 1 - q)])


def _rank_table(q: float, tail: float) -> Floats:
    """What a normal approximation misses of the binomial's quantile is smooth in log n."""
    from scipy.special import bdtrik

    z, fewest = NormalDist().inv_cdf(tail), math.log(tail) / math.log1p(-q)
    span = math.log(_NORMAL_FROM / (q * (1 - q)) / fewest)

    def missed(growth: Floats) -> Floats:
        n = fewest * np.exp(growth)
        return np.asarray(bdtrik(tail, n, q) - n * q - z * np.sqrt(n * q * (1 - q)))

    curve = np.polynomial.Chebyshev.interpolate(missed, 63, domain=(0, span))
    return np.concatenate([[q, z, fewest, _POINTS / span], curve.linspace(_POINTS + 1)[1]])


@jitable
def rows_outside(tables: Floats, at: int, n: float) -> float:
    """The most rows of n that may lie beyond a bound, or -1 if they are too few to give one.
    It is the k, made continuous, at which P(Binomial(n, q) <= k) is the table's tail."""
    if n < tables[at, _FEWEST]:
        return -1.0
    q = tables[at, _Q]
    place = min(math.log(n / tables[at, _FEWEST]) * tables[at, _DENSITY], _POINTS - 1.0)
    left, right = tables[at, _HEAD + int(place)], tables[at, _HEAD + int(place) + 1]
    missed = left + (place - int(place)) * (right - left)
    return max(float(n * q + tables[at, _Z] * math.sqrt(n * q * (1.0 - q)) + missed), 0.0)


def chance_above(q: Floats, under: Floats, over: Floats) -> Floats:
    """That the quantile is above a point with so many rows under and over it. The gap in which
    the point lies counts half, as nothing tells where in it the quantile would be."""
    from scipy.special import betainc

    under, over = np.maximum(under, 1e-300), np.maximum(over, 1e-300)
    return np.asarray((betainc(under, over + 1, q) + betainc(under + 1, over, q)) / 2)
