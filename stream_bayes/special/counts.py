"""Quantiles of the next count, for many rows at once.

Each walks along the probabilities by their ratios, which costs a division a step, and only over
the counts that carry any weight.
"""

import math

import numpy as np

from stream_bayes.special.quantiles import beta_quantile, gamma_quantile
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats

MOST_DRAWN = 1e18  # NumPy draws no larger count, and its noise would be lost in a float anyway
_NEGLIGIBLE = 1e-14  # beside the largest probability
_TIE = 1e-11  # a cumulative probability this near to q has reached it
_WIDEST = 2_000.0  # standard deviation; a wider count takes too long to walk
_LONGEST_TAIL = 20_000.0  # counts over which the probabilities fall by a factor of e
_WIDEST_POISSON = 50.0  # beyond it SciPy's search is the quicker
_WIDEST_SEARCH = 1e6  # and far beyond this it hangs or aborts


@jitable
def _ratio(k: float, trials: float, a: float, b: float) -> float:
    """P(k + 1) / P(k). Infinite trials stand for the negative binomial, where b is the limit."""
    if trials == math.inf:
        return b * (k + a) / (k + 1.0)
    return (trials - k) * (k + a) / ((k + 1.0) * (trials - k - 1.0 + b))


def _walk_rows(trials: Floats, a: Floats, b: Floats, means: Floats, q: float, out: Floats) -> None:
    for i in range(len(out)):
        n, first, second = float(trials[i]), float(a[i]), float(b[i])
        low = high = float(math.floor(means[i]))
        at_low = at_high = total = 1.0
        while low > 0.0 and at_low > _NEGLIGIBLE * total:
            low -= 1.0
            at_low /= _ratio(low, n, first, second)
            total += at_low
        while high < n and at_high > _NEGLIGIBLE * total:
            at_high *= _ratio(high, n, first, second)
            high += 1.0
            total += at_high
        reached = at_low
        while reached < (q - _TIE) * total and low < high:
            at_low *= _ratio(low, n, first, second)
            low += 1.0
            reached += at_low
        out[i] = low


_walk = Kernel(_walk_rows, interpreted_rows=500_000)


def _walked(trials: Floats, a: Floats, b: Floats, means: Floats, sds: Floats, q: float) -> Floats:
    out = np.empty(len(a))
    _walk.for_rows(int(np.minimum(trials, 30 * sds).sum()) + 5 * len(a))(
        trials, a, b, means, q, out
    )
    return out


def beta_binomial_quantile(trials: Floats, a: Floats, b: Floats, q: float) -> Floats:
    """For counts spread over tens of thousands, it comes from the Beta with the same moments.

    >>> beta_binomial_quantile(np.array([10.0]), np.array([44.0]), np.array([8.0]), 0.025)
    array([6.])
    """
    strength = a + b
    share, rest = a / strength, b / strength
    sds = np.sqrt(trials * share * rest) * np.sqrt((strength + trials) / (strength + 1))
    near = (sds <= _WIDEST) & (trials / (strength + 1) <= _LONGEST_TAIL)
    # Among counts too large for a float to step by one, the walk is over the few failures.
    mirrored = near & (trials * share > 2.0**52)
    out = np.empty(len(a))
    at = near & ~mirrored
    out[at] = _walked(trials[at], a[at], b[at], (trials * share)[at], sds[at], q)
    if (at := mirrored).any():
        out[at] = trials[at] - _walked(
            trials[at], b[at], a[at], (trials * rest)[at], sds[at], 1 - q
        )
    if (at := ~near).any():
        strength = (trials[at] - 1) * (strength[at] / (strength[at] + trials[at]))
        out[at] = np.rint(trials[at] * beta_quantile(share[at] * strength, rest[at] * strength, q))
    return out


def negative_binomial_quantile(shape: Floats, odds: Floats, q: float) -> Floats:
    """The count has mean `shape * odds`. NaN where the odds are.

    For counts spread over millions, it comes from the Gamma with the same three moments."""
    with np.errstate(over="ignore"):
        means = shape * odds
        sds = np.sqrt(means) * np.sqrt(1 + odds)
    out, near = np.full(len(shape), np.nan), (sds <= _WIDEST_POISSON) & (odds <= _WIDEST_POISSON)
    endless = np.full(np.count_nonzero(near), np.inf)
    out[near] = _walked(endless, shape[near], (odds / (1 + odds))[near], means[near], sds[near], q)
    vast = sds > _WIDEST_SEARCH
    if (wide := ~near & ~vast & ~np.isnan(odds)).any():
        from scipy import stats

        out[wide] = stats.nbinom.ppf(q, shape[wide], 1 / (1 + odds[wide]))
    if vast.any():
        with np.errstate(all="ignore"):
            scale = odds[vast] + 0.5
            events = (sds[vast] / scale) ** 2
            shift = 0.5 * shape[vast] * (odds[vast] / scale)  # the Gamma's mean less the count's
            out[vast] = np.rint(np.maximum(scale * gamma_quantile(events, q) - shift, 0.0))
    return out
