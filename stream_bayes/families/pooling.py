"""The prior that makes many keys' data most probable (empirical Bayes).

It is searched for at a point whose coordinates are nearly independent: where the keys lie, the log
of how strongly they cluster there and, if the noise is not known, the same two for the noise. Keys
that look alike would drive a strength to infinity, and so give each the certainty of all. Where the
data cannot rule that out, the strength is lowered to the least that they still support.
"""

import bisect
import itertools
import math
from typing import Self

import numpy as np

from stream_bayes.families.capabilities import Pools
from stream_bayes.support.types import Flags, Floats, Params

LEVEL, STRENGTH, NOISE, NOISE_STRENGTH = range(4)

FEWEST_KEYS = 3
_SLACK = 1.92  # in log likelihood: the end of a 95% interval
_WEAKEST = math.log(1e-3)
_BEYOND_DOUBT = 100.0  # in log likelihood
_NUDGE, _RUNG = 2e-3, 1e-4
_MOST_STEPS, _LONGEST_STEP, _SHORTEST_STEP = 60, 3.0, 1e-6
_ABSURD = 50.0  # a key is absurd at this many times the 90th percentile of the keys
_ABSURD_RATIO = 1e3  # the same for sizes, which often span orders of magnitude


def plausible(family: Pools, keys: Floats) -> Flags:
    """Which keys are not absurd beside the rest, in their size, their average or their noise.
    `keys` has their summaries, in columns."""
    sizes, averages, squares = keys
    noises = np.sqrt(squares / np.maximum(sizes - 1.0, 1.0))
    centre, noise = float(np.median(averages)), _usual(noises[noises > 0.0])
    gaps = np.abs(averages - centre)
    unit = math.sqrt(family.unit_variance(centre)) if family.known_noise else noise
    # If most keys have had no event, allow a key one event by chance.
    chance = unit / np.sqrt(sizes) if unit or not family.known_noise else 1.0 / sizes
    # A few keys may lie close together by luck.
    limit = _ABSURD * (1.0 + (8.0 / len(sizes)) ** 2)
    fine: Flags = gaps <= limit * ((_usual(gaps) or _usual(gaps[gaps > 0.0])) + chance)
    fine &= (noises <= limit * noise) & (sizes <= _ABSURD_RATIO * _usual(sizes))
    if family.continuous:
        scatter = np.sqrt(family.unit_variance(averages)) if family.known_noise else noises
        shown = family.known_noise | (sizes > 1.0)
        fine &= ~shown | (scatter * _ABSURD_RATIO >= -_usual(-scatter[shown]))
    return fine


def _usual(values: Floats) -> float:
    """The largest value after dropping the top tenth, and at least one; 0 if none is left."""
    place = len(values) - 1 - max(len(values) // 10, 1)
    return float(np.partition(values, place)[place]) if place >= 0 else 0.0


class Search:
    """The log likelihood of some keys, over the points that stand for priors."""

    def __init__(self, family: Pools, stats: Floats, keys: Floats) -> None:
        sizes, averages, squares = keys
        self.family, self.count, self._likelihood = family, len(sizes), family.likelihood(stats)
        centre, degrees = np.average(averages, weights=sizes), np.maximum(sizes - 1.0, 0.0).sum()
        self._noise = (
            family.unit_variance(centre) if family.known_noise else squares.sum() / degrees
        )
        self._level = family.shape.link(family.parameter_of(centre))
        spread, vague = averages.var() + self._noise / sizes.mean(), family.vague_strength(centre)
        # Log and log-odds scales have no unit. A mean does, so step by the keys' spread.
        self._step = math.sqrt(spread) if math.isinf(family.shape.support[0]) else 1.0
        weakest = _WEAKEST + max(float(np.fmin(np.log(self._noise / spread / vague), 0.0)), -300.0)
        # A prior knows no more than all the data.
        self.bounds = [(-20.0, 20.0), (weakest, math.log(max(sizes.sum() / vague, 2.0)))]
        self.strengths = [STRENGTH]
        if not family.known_noise:
            self.bounds += [(-30.0, 10.0), (-1.0, math.log(max(degrees / 2, 4.0)))]
            self.strengths += [NOISE_STRENGTH]

    @classmethod
    def of(cls, family: Pools, stats: Floats, keys: Floats) -> Self | None:
        """None if the keys are too alike, or their noise cannot be told from their spread."""
        sizes, averages, squares = keys
        if family.known_noise:
            varied = family.unit_variance(np.average(averages, weights=sizes)) > 0.0
        else:
            varied = np.maximum(sizes - 1.0, 0.0).sum() >= FEWEST_KEYS and squares.any()
        return cls(family, stats, keys) if varied else None

    def terms(self, point: Floats) -> tuple[float, float, float, float]:
        """What `prior_around` takes. Both strengths are those of a flat prior at 0."""
        family = self.family
        level, strength, noise, noise_strength = [*point.tolist(), 0.0, 0.0][:4]
        average = float(family.parameter_of(family.shape.unlink(self._level + self._step * level)))
        strength = math.exp(strength) * family.vague_strength(average)
        return average, strength, self._noise * math.exp(noise), 2.0 * math.exp(noise_strength)

    def prior(self, point: Floats) -> Params:
        return tuple(map(float, self.family.prior_around(*self.terms(point))))

    def at(self, point: Floats) -> float:
        found = self._likelihood(self.family.prior_around(*self.terms(point)))
        return found if math.isfinite(found) else -1e150

    def best(self) -> Floats:
        """The peak, with each strength that the data leave in doubt lowered."""
        point = self._climb(np.zeros(len(self.bounds)))
        for axis in self.strengths:
            point = self._loosen(point, axis)
        return point

    def _climb(self, point: Floats, fixed: int | None = None) -> Floats:
        """By Newton's method. SciPy's bounded searches take five times the evaluations."""
        lows, highs = np.array(self.bounds).T
        for axis in self.strengths:  # far from its peak it is too flat to climb
            ladder = np.linspace(lows[axis], highs[axis], 1 + int((highs - lows)[axis] / 2))
            if axis != fixed:
                point = max((moved(point, axis, rung) for rung in ladder), key=self.at)
        height = self.at(point)
        for _ in range(_MOST_STEPS):
            slopes, bends = self._derivatives(point, height)
            free = np.where(slopes > 0.0, point < highs, point > lows)
            free &= np.arange(len(point)) != fixed
            sizes, axes = np.linalg.eigh(bends * np.outer(free, free))
            step = axes @ (axes.T @ (slopes * free) / np.maximum(abs(sizes), 1e-6)) * free
            step /= max(abs(step).max() / _LONGEST_STEP, 1.0)
            while abs(step).max() > _SHORTEST_STEP:
                if (reached := self.at(end := np.clip(point + step, lows, highs))) > height:
                    break
                step /= 4.0
            else:
                break
            point, height = end, reached
        return point

    def _derivatives(self, point: Floats, height: float) -> tuple[Floats, Floats]:
        nudges = _NUDGE * np.eye(len(point))
        ups, downs = (
            np.array([self.at(p) for p in point + by]) - height for by in (nudges, -nudges)
        )
        bends = np.diag(ups + downs)
        for i, j in itertools.combinations(range(len(point)), 2):
            both = self.at(point + nudges[i] + nudges[j]) - height
            bends[i, j] = bends[j, i] = both - ups[i] - ups[j]
        return (ups - downs) / (2 * _NUDGE), bends / _NUDGE**2

    def _loosen(self, point: Floats, axis: int) -> Floats:
        peak, alike = self.at(point), moved(point, axis, self.bounds[axis][1])
        if peak - self.at(alike) < _BEYOND_DOUBT:
            alike = self._climb(alike, fixed=axis)
        # The slack shrinks to nothing as the evidence of a spread grows, so the prior never jumps.
        slack = _SLACK - 0.5 * max(peak - self.at(alike), 0.0)
        if slack <= 0.0:
            return point

        def height(rung: int) -> float:
            return self.at(moved(point, axis, rung * _RUNG))

        rungs = range(int(point[axis] / _RUNG))
        return moved(point, axis, _RUNG * bisect.bisect_left(rungs, peak - slack, key=height))


def moved(point: Floats, axis: int, value: float) -> Floats:
    point = point.copy()
    point[axis] = value
    return point
