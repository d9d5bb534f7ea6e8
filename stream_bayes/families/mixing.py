"""Pieces from which families make their `Pools` methods."""

import math
from collections.abc import Callable

import numpy as np

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params


@jitable
def mix_moments(first: Params, second: Params, share: float, doubt: float) -> tuple[float, float]:
    """The mean and variance of a mixture of two (mean, variance, ...) tuples. The second has the
    weight `share` in the mean, and the weight `doubt` in the variance."""
    gap = second[0] - first[0]
    moved, left = share * gap, (1.0 - share) * gap
    spread = (1.0 - doubt) * (first[1] + moved * moved) + doubt * (second[1] + left * left)
    return first[0] + moved, spread


@jitable
def blend_gammas(first: Params, second: Params, share: float, doubt: float) -> Params:
    parts = _cube_root(first), _cube_root(second)
    root, variance = mix_moments(parts[0], parts[1], share, doubt)
    alpha = root / variance * root / 9.0
    return (alpha, alpha / (root * root * root))


@jitable
def _cube_root(gamma: Params) -> tuple[float, float]:
    """About the mean and variance of a Gamma's cube root, which is nearly normal."""
    root = (gamma[0] / gamma[1]) ** (1.0 / 3.0)
    return root, root * root / (9.0 * gamma[0])


def log_rising(counts: Floats) -> Callable[[float], float]:
    """The sum of log Γ(a + count) - log Γ(a), as a function of a. Keys share few counts."""
    from scipy.special import gammaln

    distinct, repeats = np.unique(counts, return_counts=True)
    return lambda a: float((repeats * (gammaln(a + distinct) - gammaln(a))).sum())


def gamma_likelihood(stats: Floats) -> Callable[[Params], float]:
    """For statistics whose second and third add to a Gamma's alpha and beta."""
    events, exposures = stats[1:3]
    rising, total = log_rising(events), events.sum()
    rate = total / exposures.sum()

    def log_likelihood(prior: Params) -> float:
        alpha, beta = prior
        fading = ((alpha + events) * np.log1p(exposures / beta)).sum()
        return float(rising(alpha) - fading - total * math.log(beta * rate))

    return log_likelihood
