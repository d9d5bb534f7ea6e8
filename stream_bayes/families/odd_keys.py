"""A key's posterior in a population where a few keys are unlike the rest.

The ordinary keys' prior is an even mixture of conjugate ones. An odd key keeps its own estimate.
The posteriors are blended into one conjugate posterior, which every measure can then read.
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from stream_bayes.families.algebra import loader
from stream_bayes.families.capabilities import Pools
from stream_bayes.support.compiled import Kernel, jitable, unrolled
from stream_bayes.support.types import Floats, Params, Stats

ODD_SHARE = 0.02
_WIDER = 5.0  # the variance of an odd key's average, over an ordinary key's
# Between these squared z scores, a key's interval comes to take in its own estimate.
_DOUBTED, _UNDECIDED = 2.7, 4.0
_PLAIN = 2.0  # below this squared z score, a key is taken as ordinary without further work
_CERTAIN = 25.0  # in log Bayes factor
_OUTWEIGHED = 50.0  # with this many times the prior's strength in data, a key skips the mixture
_DOUBTED_SHARE = 0.25  # a suspect key's mean moves at least this far towards its own estimate
_INTERPRETED_KEYS = 10_000


class Loops(NamedTuple):
    """`terms` are the arguments of `prior_around` for the typical prior. `priors` has a row for
    each prior of the mixture, and is empty where the typical one is enough."""

    # (terms, priors, statistics) -> the posterior
    posterior: Callable[[Floats, Floats, Stats], Params]
    # These fill their last argument. Keys are in columns.
    posteriors: Kernel[[Floats, Floats, Floats, Floats], None]
    chances: Kernel[[Floats, Floats, Floats], None]
    summaries: Kernel[[Floats, Floats], None]


@jitable
def _widened(strength: float, size: float) -> float:
    return 1.0 / (_WIDER / strength + (_WIDER - 1.0) / size)


@jitable
def _ramp(value: float, start: float, end: float) -> float:
    return min(max((value - start) / (end - start), 0.0), 1.0)


def _weighing(family: type[Pools]) -> Callable[[Floats, Stats], tuple[float, float]]:
    around, summary, deviance = family.prior_around, family.summary, family.deviance
    log_gain, known_noise = family.log_gain, family.known_noise

    @jitable
    def weigh(terms: Floats, stats: Stats) -> tuple[float, float]:
        """The chance that a key is odd, and from 0 to 1 how much cause there is to suspect it."""
        centre, strength, noise, noise_rows = terms[0], terms[1], terms[2], terms[3]
        size, average, squares = summary(stats)
        if not size > 1e-200:
            return 0.0, 0.0
        surprise = deviance(size * average, size, centre) * (strength / (strength + size))
        if not known_noise:
            surprise *= (noise_rows + max(size - 1.0, 0.0)) / (noise_rows * noise + squares)
        elif surprise < _PLAIN:
            return 0.0, 0.0
        wide = around(centre, _widened(strength, size), noise, _widened(noise_rows, size))
        lead = log_gain(wide, stats) - log_gain(around(centre, strength, noise, noise_rows), stats)
        if not lead < _CERTAIN:
            return 1.0, 1.0
        # One event where events are rare is a surprise, but no sign of an odd key.
        odds, sign = ODD_SHARE * math.exp(lead), _ramp(lead, 0.0, 0.1)
        return sign * odds / (odds + 1.0 - ODD_SHARE), sign * _ramp(surprise, _DOUBTED, _UNDECIDED)

    return weigh


def _blending(family: type[Pools]) -> Callable[[Floats, Floats, Stats], Params]:
    around, update, blend = family.prior_around, family.posterior, family.blend
    summary, moments, known_noise = family.summary, family.moments, family.known_noise
    weigh, load_prior = _weighing(family), loader(len(family.defaults))
    default = tuple(family.defaults.values())

    @jitable
    def posterior(terms: Floats, priors: Floats, stats: Stats) -> Params:
        ordinary = update(around(terms[0], terms[1], terms[2], terms[3]), stats)
        if len(priors) and summary(stats)[0] < _OUTWEIGHED * terms[1]:
            ordinary = update(load_prior(priors, 0), stats)
            for at in range(1, len(priors)):
                share = 1.0 / (at + 1.0)
                ordinary = blend(ordinary, update(load_prior(priors, at), stats), share, share)
        chance, suspicion = weigh(terms, stats)
        if not chance:
            return ordinary
        # A few values alone say too little of their noise, so it borrows two rows' worth.
        own = update(default if known_noise else around(terms[0], 0.0, terms[2], 2.0), stats)
        if chance == 1.0 or math.isnan(moments(own)[0]):
            return own
        share = max(chance, _DOUBTED_SHARE * suspicion)
        return blend(ordinary, own, share, max(chance, suspicion))

    return posterior


@functools.cache
def loops(family: type[Pools]) -> Loops:
    posterior, weigh, summary = _blending(family), _weighing(family), family.summary
    column = unrolled("stats, i", "stats[{0}, i]", len(family.statistics))

    def posteriors(terms: Floats, priors: Floats, stats: Floats, out: Floats) -> None:
        for i in range(stats.shape[1]):
            params = posterior(terms, priors, column(stats, i))
            for place in range(len(out)):
                out[place, i] = params[place]

    def chances(terms: Floats, stats: Floats, out: Floats) -> None:
        for i in range(len(out)):
            out[i] = weigh(terms, column(stats, i))[0]

    def summaries(stats: Floats, out: Floats) -> None:
        for i in range(stats.shape[1]):
            out[0, i], out[1, i], out[2, i] = summary(column(stats, i))

    return Loops(
        posterior,
        Kernel(posteriors, _INTERPRETED_KEYS),
        Kernel(chances, _INTERPRETED_KEYS),
        Kernel(summaries),
    )
