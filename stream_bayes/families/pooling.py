"""The prior that makes many keys' data most probable (empirical Bayes).

Each family's prior is searched for at a point whose coordinates are nearly independent: where the
keys lie, and the log of how strongly they cluster there. Keys that look alike would drive a
strength to infinity, and so give each the certainty of all. Where the data cannot rule that out,
the strength is lowered to the least that they still support.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import optimize
from scipy.special import expit, gammaln

from stream_bayes.families.base import Family
from stream_bayes.special.shapes.beta import Beta
from stream_bayes.special.shapes.gamma import Gamma
from stream_bayes.support.types import Floats, Params

_FEWEST_KEYS = 3
_SLACK = 1.92  # in log likelihood: the end of a 95% interval
_WEAKEST = math.log(1e-3)
_BEYOND_DOUBT = 100.0  # in log likelihood
_NUDGE = 1e-4


@dataclass(frozen=True)
class _Search:
    prior: Callable[[Floats], Params]
    log_likelihood: Callable[[Params], float]
    bounds: list[tuple[float, float]]
    start: Floats
    # Which coordinates are strengths, each with the least to which doubt alone may lower it.
    strengths: dict[int, float]

    def at(self, point: Floats) -> float:
        return self.log_likelihood(self.prior(point))


def fit_prior(family: Family, stats: Floats) -> Family | None:
    """From each key's n and two statistics, in columns. None if they are too few or too alike."""
    shape = type(family.shape)
    stats = np.ascontiguousarray(stats[:3, stats[2 if shape is Gamma else 0] > 0])
    if stats.shape[1] < _FEWEST_KEYS:
        return None
    search = {Beta: _of_shares, Gamma: _of_rates}.get(shape, _of_means)(*stats)
    if search is None:
        return None
    keys = stats.shape[1]
    point = _climb(search, search.start, keys)
    for axis, floor in search.strengths.items():
        point = _loosen(search, point, axis, floor, keys)
    prior = tuple(map(float, search.prior(point)))
    return type(family)(prior) if math.isfinite(sum(prior)) else None


def _moved(point: Floats, axis: int, value: float) -> Floats:
    return np.where(np.arange(len(point)) == axis, value, point)


def _climb(search: _Search, point: Floats, keys: int, fixed: int | None = None) -> Floats:
    free = np.arange(len(point)) != fixed
    for axis in search.strengths.keys() - {fixed}:  # far from its peak it is too flat to climb
        low, high = search.bounds[axis]
        ladder = np.linspace(low, high, 1 + int((high - low) / 2))
        point = max((_moved(point, axis, rung) for rung in ladder), key=search.at)
    directions = np.eye(len(point))[free]

    def misfit(move: Floats) -> float:
        return -search.at(point + (directions * move[:, None]).sum(axis=0)) / keys

    def slope(move: Floats) -> Floats:
        nudges = _NUDGE * np.eye(len(move))
        return np.array([(misfit(move + by) - misfit(move - by)) / (2 * _NUDGE) for by in nudges])

    # L-BFGS-B would wake BLAS threads, which on a busy machine cost more than the whole fit.
    start, room = np.zeros(len(directions)), (np.array(search.bounds) - point[:, None])[free]
    options: Any = {"scale": start + 1, "offset": start, "gtol": 1e-7, "maxfun": 200}
    found = optimize.minimize(
        misfit, start, method="TNC", jac=slope, bounds=room.tolist(), options=options
    )
    best: Floats = point.copy()
    best[free] += found.x
    return best


def _loosen(search: _Search, point: Floats, axis: int, floor: float, keys: int) -> Floats:
    peak, alike = search.at(point), _moved(point, axis, search.bounds[axis][1])
    if peak - search.at(alike) < _BEYOND_DOUBT:
        alike = _climb(search, alike, keys, fixed=axis)
    # The slack shrinks to nothing as the evidence of a spread grows, so the prior never jumps.
    slack = _SLACK - 0.5 * max(peak - search.at(alike), 0.0)
    if slack <= 0.0:
        return point

    def margin(strength: float) -> float:
        return search.at(_moved(point, axis, strength)) - (peak - slack)

    if point[axis] <= floor or margin(floor) >= 0.0:
        return _moved(point, axis, floor)
    return _moved(point, axis, optimize.brentq(margin, floor, point[axis], xtol=1e-4))


def _log_rising(counts: Floats) -> Callable[[float], float]:
    """The sum of log Γ(a + count) - log Γ(a), as a function of a. Keys share few counts."""
    distinct, repeats = np.unique(counts, return_counts=True)
    return lambda a: float((repeats * (gammaln(a + distinct) - gammaln(a))).sum())


def _strongest(total: float) -> float:
    """A prior knows no more than all the data."""
    return math.log(max(total, 4.0))


def _of_shares(trials: Floats, successes: Floats, failures: Floats) -> _Search | None:
    if not successes.any() or not failures.any():
        return None
    rising = [_log_rising(counts) for counts in (successes, failures, trials)]
    centre = math.log(successes.sum() / failures.sum())
    return _Search(
        lambda p: (math.exp(p[1]) * expit(p[0]), math.exp(p[1]) * expit(-p[0])),
        lambda prior: rising[0](prior[0]) + rising[1](prior[1]) - rising[2](prior[0] + prior[1]),
        [(centre - 20, centre + 20), (_WEAKEST, _strongest(trials.sum()))],
        np.array([centre, 0.0]),
        {1: math.log(2.0)},
    )


def _of_rates(_: Floats, events: Floats, exposures: Floats) -> _Search | None:
    if not events.any():
        return None
    rising, rate = _log_rising(events), events.sum() / exposures.sum()

    def log_likelihood(prior: Params) -> float:
        alpha, beta = prior[:2]
        fading = ((alpha + events) * np.log1p(exposures / beta)).sum()
        return float(rising(alpha) - fading - events.sum() * math.log(beta * rate))

    return _Search(
        lambda p: (math.exp(p[1]), math.exp(p[1] - p[0]) / rate),
        log_likelihood,
        [(-20, 20), (_WEAKEST, _strongest(events.sum()))],
        np.zeros(2),
        {1: 0.0},
    )


def _of_means(n: Floats, means: Floats, squares: Floats) -> _Search | None:
    degrees = np.maximum(n - 1.0, 0.0).sum()
    if degrees < _FEWEST_KEYS or not squares.any():  # noise cannot be told from spread
        return None
    rising, noise = _log_rising(n / 2), squares.sum() / degrees
    centre, spread = float(np.median(means)), math.sqrt(means.var() + noise / n.mean())

    def prior(point: Floats) -> Params:
        kappa, alpha = math.exp(point[1]), math.exp(point[2])
        return (centre + spread * point[0], kappa, alpha, alpha * noise * math.exp(point[3]))

    def log_likelihood(prior: Params) -> float:
        mu, kappa, alpha, beta = prior
        widening = 1.0 + n / kappa
        misfit = np.log1p((squares + n * (means - mu) ** 2 / widening) / (2.0 * beta))
        per_key = (alpha + 0.5 * n) * misfit + 0.5 * np.log(widening)
        return float(rising(alpha) - per_key.sum() - 0.5 * n.sum() * math.log(beta / noise))

    weakest = _WEAKEST + min(math.log(noise) - 2 * math.log(spread), 0.0)
    return _Search(
        prior,
        log_likelihood,
        [(-20, 20), (weakest, _strongest(n.sum())), (-1.0, _strongest(degrees / 2)), (-30, 10)],
        np.array([0.0, 0.0, 1.0, 0.0]),
        {1: _WEAKEST, 2: 0.0},
    )
