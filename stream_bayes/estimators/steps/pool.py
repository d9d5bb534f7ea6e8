"""A prior for each key, learned from all keys as the rows go by.

This is Bühlmann-Straub credibility. The prior's mean is the pooled mean, and its strength is the
variance within keys over the variance between them, which holds in every conjugate family.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from stream_bayes.families.base import Family, Params, Stats
from stream_bayes.families.normal_gamma import NormalGammaFamily
from stream_bayes.support.compiled import jitable

# A pool is two tuples. `total` has Normal statistics of all rows' values per unit of size, and
# their count. `within` has the squared deviations within keys, their degrees of freedom, the
# product of the masses summed over pairs of rows with different keys, and the number of keys.
MASS, MEAN, SQUARES, ROWS = range(4)
RESIDUALS, FREEDOM, PAIRS, KEYS = range(4)

_MOST_STRENGTH = 100.0  # in rows, so that one odd key among many alike still gets its own mean
_NOISE_ROWS = 10.0  # a key borrows the pooled noise until it has this many rows of its own
_merge, _scale = NormalGammaFamily.merge, NormalGammaFamily.scale


class Pool(NamedTuple):
    # (total, within, a key's statistics, its next row's, weight, half-lives) -> (total, within)
    add: Callable[[Stats, Stats, Stats, Stats, float, float], tuple[Stats, Stats]]
    # (stated prior, total, within, a key's statistics) -> the prior for that key
    prior: Callable[[Params, Stats, Stats, Stats], Params]


@jitable
def _credibility(total: Stats, within: Stats, per_event: float) -> tuple[float, float]:
    """The variance within keys, and the prior's strength.

    For counts, `per_event` is the mass in which one event is expected. The strength may always
    reach that: a prior with far less than one event says that most keys' rates are next to 0.
    """
    mass, _, squares, rows, _ = total
    residuals, freedom, pairs, keys, _ = within
    if squares <= 0.0 or rows <= 1.0:
        return 0.0, max(mass / rows, min(per_event, mass))
    if residuals > 0.0 and freedom > 0.0:
        noise = residuals / freedom
    else:  # no key has varied yet: split the variance, and lean to the keys as they repeat
        noise = 0.5 * squares / (rows - 1.0) / (freedom + 1.0)
    if pairs <= 0.0:
        return noise, mass / rows
    # What lies between keys is taken to be no smaller than its own sampling error.
    between = max(squares - noise * (rows - 1.0), noise * math.sqrt(2.0 * keys))
    most = max(_MOST_STRENGTH * mass / rows, per_event)
    return noise, min(noise / between * 2.0 * pairs / mass, most)


@jitable
def _normal_prior(stated: Params, total: Stats, within: Stats, stats: Stats) -> Params:
    noise, strength = _credibility(total, within, 0.0)
    freedom = within[FREEDOM] or total[ROWS] - 1.0
    borrowed = min(max(freedom, 1.0), 2.0 * _NOISE_ROWS)
    if stats[2] > 0.0 and noise > 0.0:
        borrowed *= max(1.0 - stats[0] / _NOISE_ROWS, 0.0)
        own_noise = (borrowed * noise + stats[2]) / (borrowed + max(stats[0] - 1.0, 1.0))
        strength = min(strength * own_noise / noise, _MOST_STRENGTH)
    mu, kappa, alpha, beta = stated
    # Half a prior, of the mean alone or of the noise alone, stays as it was stated.
    if kappa == 0.0 or beta > 0.0:
        mu, kappa = total[MEAN], strength
    if stated[1] > 0.0 or beta == 0.0:
        alpha, beta = 0.5 * borrowed, 0.5 * borrowed * noise
    return (mu, kappa, alpha, beta)


@functools.cache
def pool(family: type[Family]) -> Pool:
    name, size_slot = family.name, family.size_slot
    normal, binomial = name == "normal_gamma", name == "beta_binomial"
    waits = name == "gamma_exponential"

    @jitable
    def average(stats: Stats) -> float:
        return stats[1] if normal else (stats[2] if waits else stats[1]) / stats[size_slot]

    @jitable
    def add(
        total: Stats, within: Stats, own: Stats, row: Stats, weight: float, half_lives: float
    ) -> tuple[Stats, Stats]:
        mass, own_mass, value = row[size_slot], own[size_slot], average(row)
        residual, freedom = 0.0, max(weight - 1.0, 0.0)
        if own_mass > 0.0:
            gap = value - average(own)
            residual, freedom = gap * gap * (mass * own_mass / (mass + own_mass)), weight
        pairs = mass * max(total[MASS] - own_mass, 0.0)
        kept, taken, news = 1.0, 1.0, (mass, value, 0.0, weight, 0.0)
        if half_lives:
            factor = math.exp(-abs(half_lives) * math.log(2.0))
            kept, taken = (factor, 1.0) if half_lives > 0.0 else (1.0, factor)
            total, news = _scale(total, kept), _scale(news, taken)
        return _merge(total, news), (
            kept * within[RESIDUALS] + taken * residual,
            kept * within[FREEDOM] + taken * freedom,
            kept * (kept * within[PAIRS] + taken * pairs),
            within[KEYS],
            0.0,
        )

    @jitable
    def prior(stated: Params, total: Stats, within: Stats, stats: Stats) -> Params:
        a, b, mass, mean = stated[0], stated[1], total[MASS], total[MEAN]
        alone = within[KEYS] == 1.0 and stats[0] > 0.0  # its rows would count twice
        if mass <= 0.0 or alone:
            return stated
        if normal:
            return _normal_prior(stated, total, within, stats)
        if waits:
            strength = _credibility(total, within, 0.0)[1]
            return (strength + 1.0, (strength + 1.0) * mean, 0.0, 0.0)
        if binomial:
            yes, no = a + mean * mass, b + (1.0 - mean) * mass
            strength = max(_credibility(total, within, (yes + no) / min(yes, no))[1], 1.0)
            return (strength * yes / (yes + no), strength * no / (yes + no), 0.0, 0.0)
        rate = (a + mean * mass) / (b + mass)
        strength = _credibility(total, within, 1.0 / rate if rate > 0.0 else 0.0)[1]
        return (strength * rate, strength, 0.0, 0.0)

    return Pool(add, prior)
