"""Rows as a size and an average, and the maths on those that any family of averages gives.

A moving truth is filtered on the scale of the family's link, where it is called a level. As log
odds or as a log rate, a bias in who answers is the same at every rate.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

from stream_bayes.families.capabilities import Averages
from stream_bayes.support.compiled import jitable


class Maths(NamedTuple):
    """What the loops need of a family, as one argument."""

    known_noise: bool
    # Whether a size is an exposure, in any unit. Then one answer is the exposure of one event.
    exposed: bool
    ceiling: float  # of an average
    unit_variance: Callable[[float], float]
    deviance: Callable[[float, float, float], float]
    link: Callable[[float], float]
    unlink: Callable[[float], float]
    slope: Callable[[float], float]


def maths_of(family: type[Averages]) -> Callable[[], Maths]:
    """A jitable function, because compiled code takes functions only as constants."""
    known_noise, exposed = family.known_noise, family.size_statistic != "n"
    unit_variance, deviance, shape = family.unit_variance, family.deviance, family.shape
    ceiling, link, unlink, slope = shape.support[1], shape.link, shape.unlink, shape.slope

    @jitable
    def maths() -> Maths:
        return Maths(known_noise, exposed, ceiling, unit_variance, deviance, link, unlink, slope)

    return maths


@jitable
def inside(maths: Maths, average: float) -> float:
    """Just within the ends of a rate's range, where its variance and its slope vanish."""
    return min(max(average, 1e-200), maths.ceiling * (1 - 1e-15)) if maths.known_noise else average


@jitable
def padded(maths: Maths, size: float, average: float, added: float) -> tuple[float, float]:
    """With so many more events and, under a ceiling, as many non-events. A rate needs them where
    it has had none."""
    if not maths.known_noise:
        return (size, average)
    larger = size + 2.0 * added / maths.ceiling
    return (larger, inside(maths, (size * average + added) / larger))


@jitable
def answer_noise(maths: Maths, level: float) -> float:
    """The variance of one answer on the link's scale, where the family knows it."""
    average = inside(maths, maths.unlink(level))
    slope = maths.slope(average)
    return maths.unit_variance(average) / slope * ((average if maths.exposed else 1.0) / slope)


@jitable
def _information(maths: Maths, size: float, average: float) -> float:
    slope = maths.slope(average)
    return size * slope * (slope / maths.unit_variance(average))


@jitable
def rough_reading(maths: Maths, size: float, average: float) -> tuple[float, float]:
    """A level and its variance at unit noise, from the rows alone."""
    size, average = padded(maths, size, average, 0.5)
    return (maths.link(average), 1.0 / _information(maths, size, average))


@jitable
def refined_reading(
    maths: Maths, size: float, average: float, level: float, doubt: float
) -> tuple[float, float]:
    """A Gaussian with the likelihood's slope and height at the point where a level of variance
    `doubt` will land. The log odds of a few trials would be infinite, or biased once smoothed."""
    expected = inside(maths, maths.unlink(level))
    strength = 1.0 / (_information(maths, 1.0, expected) * doubt)
    landing = inside(maths, expected + (average - expected) * (size / (size + strength)))
    information = _information(maths, size, landing)
    score = information * ((average - landing) / maths.slope(landing))
    misfit = maths.deviance(size * average, size, landing)
    if misfit > 1e-12 and score * score > 1e-12 * information:
        information = score * score / misfit
    return (maths.link(landing) + score / information, 1.0 / information)


@jitable
def unlinked(maths: Maths, level: float, doubt: float) -> tuple[float, float]:
    """The average, and its change per unit of level across the 95% range."""
    if not maths.known_noise:
        return (level, 1.0)
    reach = max(2.0 * math.sqrt(doubt), 1e-6)
    rise = maths.unlink(level + reach) - maths.unlink(level - reach)
    return (maths.unlink(level), rise / (2.0 * reach))
