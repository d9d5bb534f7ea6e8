"""A prior for each key, learned from all keys as the rows go by.

This is Bühlmann-Straub credibility. The prior's mean is the pooled mean, and its strength is the
variance within keys over the variance between them, which holds in every conjugate family.

The sums live in the first rows of the table's states, beside the settings: each further argument
of a compiled call would cost more than a row's arithmetic.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from stream_bayes.compiled import jitable
from stream_bayes.engine.memory import CLOCK, STEP, count_row, load, store
from stream_bayes.families.base import Family, Params, Stats
from stream_bayes.families.derived import derived
from stream_bayes.families.normal_gamma import NormalGammaFamily
from stream_bayes.types import Floats

# The reserved rows. UNSEEN stays empty, and stands in for every key that has no slot.
UNSEEN, SETTINGS, POOL, WITHIN, FIRST_SLOT = range(5)
# SETTINGS holds the stated prior, and then these.
SPAN, TIMED, SURVEY, POOLED = range(4, 8)
# POOL holds Normal statistics of all rows' values per unit of size, and their count.
MASS, MEAN, SQUARES, ROWS = range(4)
# WITHIN holds the squared deviations within keys, their degrees of freedom, the product of the
# masses summed over pairs of rows with different keys, and the number of keys.
RESIDUALS, FREEDOM, PAIRS, KEYS = range(4)

_MOST_STRENGTH = 100.0  # in rows, so that one odd key among many alike still gets its own mean
_NOISE_ROWS = 10.0  # a key borrows the pooled noise until it has this many rows of its own
_merge, _fade = NormalGammaFamily.merge, derived(NormalGammaFamily).fade


class Pool(NamedTuple):
    # (states, slot, the slot's statistics, the row's, weight, time), before the slot takes it.
    add: Callable[[Floats, int, Stats, Stats, float, float], None]
    # (states, a key's statistics) -> the prior for that key.
    prior: Callable[[Floats, Stats], Params]


@jitable
def _credibility(states: Floats) -> tuple[float, float]:
    """The variance within keys, and the prior's strength."""
    mass, _, squares, rows, _ = load(states, POOL)
    residuals, freedom, pairs, keys, _ = load(states, WITHIN)
    if squares <= 0.0 or rows <= 1.0:
        return 0.0, mass / rows
    if residuals > 0.0 and freedom > 0.0:
        noise = residuals / freedom
    else:  # no key has varied yet: split the variance, and lean to the keys as they repeat
        noise = 0.5 * squares / (rows - 1.0) / (freedom + 1.0)
    if pairs <= 0.0:
        return noise, mass / rows
    # What lies between keys is taken to be no smaller than its own sampling error.
    between = max(squares - noise * (rows - 1.0), noise * math.sqrt(2.0 * keys))
    return noise, min(noise / between * 2.0 * pairs / mass, _MOST_STRENGTH * mass / rows)


@jitable
def _normal_prior(states: Floats, stated: Params, stats: Stats) -> Params:
    noise, strength = _credibility(states)
    freedom = states[WITHIN, FREEDOM] or states[POOL, ROWS] - 1.0
    borrowed = min(max(freedom, 1.0), 2.0 * _NOISE_ROWS)
    if stats[2] > 0.0 and noise > 0.0:
        borrowed *= max(1.0 - stats[0] / _NOISE_ROWS, 0.0)
        own_noise = (borrowed * noise + stats[2]) / (borrowed + max(stats[0] - 1.0, 1.0))
        strength = min(strength * own_noise / noise, _MOST_STRENGTH)
    mu, kappa, alpha, beta = stated
    # Half a prior, of the mean alone or of the noise alone, stays as it was stated.
    if kappa == 0.0 or beta > 0.0:
        mu, kappa = states[POOL, MEAN], strength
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
    def add(states: Floats, slot: int, own: Stats, row: Stats, weight: float, time: float) -> None:
        states[WITHIN, KEYS] += states[slot, STEP] == 0.0
        mass, own_mass = row[size_slot], own[size_slot]
        if mass <= 0.0:
            return
        # The pool sees every key's rows, so it needs as many times a key's span to reach as far.
        half_lives, span = 0.0, states[SETTINGS, SPAN]
        if states[SETTINGS, TIMED]:
            half_lives = (time - states[POOL, CLOCK]) / span if states[POOL, STEP] else 0.0
        elif span:
            half_lives = 1.0 / (span * states[WITHIN, KEYS])
        value, before = average(row), load(states, POOL)
        residual, freedom = 0.0, max(weight - 1.0, 0.0)
        if own_mass > 0.0:
            gap = value - average(own)
            residual, freedom = gap * gap * (mass * own_mass / (mass + own_mass)), weight
        kept, taken, news = 1.0, 1.0, (mass, value, 0.0, weight, 0.0)
        if half_lives:
            factor = math.exp(-abs(half_lives) * math.log(2.0))
            kept, taken = (factor, 1.0) if half_lives > 0.0 else (1.0, factor)
            store(states, POOL, _fade(before, news, half_lives))
        else:
            store(states, POOL, _merge(before, news))
        count_row(states, POOL, 1.0, time)
        pairs = mass * max(before[MASS] - own_mass, 0.0)
        states[WITHIN, RESIDUALS] = kept * states[WITHIN, RESIDUALS] + taken * residual
        states[WITHIN, FREEDOM] = kept * states[WITHIN, FREEDOM] + taken * freedom
        states[WITHIN, PAIRS] = kept * (kept * states[WITHIN, PAIRS] + taken * pairs)

    @jitable
    def prior(states: Floats, stats: Stats) -> Params:
        a, b, c, d, _ = load(states, SETTINGS)
        mass, mean = states[POOL, MASS], states[POOL, MEAN]
        alone = states[WITHIN, KEYS] == 1.0 and stats[0] > 0.0  # its rows would count twice
        if mass <= 0.0 or alone:
            return (a, b, c, d)
        if normal:
            return _normal_prior(states, (a, b, c, d), stats)
        strength = _credibility(states)[1]
        if waits:
            return (strength + 1.0, (strength + 1.0) * mean, 0.0, 0.0)
        if binomial:
            strength = max(strength, 1.0)
            each = strength / (a + b + mass)
            return (each * (a + mean * mass), each * (b + (1.0 - mean) * mass), 0.0, 0.0)
        return (strength * (a + mean * mass) / (b + mass), strength, 0.0, 0.0)

    return Pool(add, prior)
