"""Rates are filtered as log odds, and counts as log rates. On those scales, a bias in who answers
is the same at every rate."""

import math

import numpy as np

from stream_bayes.analysis.audit.evidence import deviance
from stream_bayes.analysis.shapes import BETA
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats


@jitable
def rate_noise(shape: int, level: float) -> float:
    """The variance, on the log scale, of one trial or of one event."""
    return 2.0 + 2.0 * math.cosh(min(abs(level), 300.0)) if shape == BETA else 1.0


@jitable
def rough_reading(shape: int, yes: float, no: float) -> tuple[float, float]:
    """From the rows alone. For counts, here and below, `no` is the exposure."""
    if shape == BETA:
        return (math.log((yes + 0.5) / (no + 0.5)), 1.0 / (yes + 0.5) + 1.0 / (no + 0.5))
    return (math.log((yes + 0.5) / no), 1.0 / (yes + 0.5))


@jitable
def rate_reading(yes: float, no: float, level: float, variance: float) -> tuple[float, float]:
    """A Gaussian in the log odds with the binomial's slope and height where the level will land.

    The log odds of a few trials would be infinite, or biased once smoothed."""
    odds = math.exp(max(min(level, 300.0), -300.0))
    for_yes, for_no = yes + (1.0 + odds) / variance, no + (1.0 + 1.0 / odds) / variance
    n, total = yes + no, for_yes + for_no
    expected_yes, expected_no = n * (for_yes / total), n * (for_no / total)
    slope = yes - expected_yes if for_yes < for_no else expected_no - no
    information = expected_yes * (expected_no / n)
    if slope * slope > 1e-12 * information:
        information = slope * slope / (deviance(yes, expected_yes) + deviance(no, expected_no))
    return (math.log(for_yes / for_no) + slope / information, 1.0 / information)


@jitable
def count_reading(yes: float, no: float, level: float, variance: float) -> tuple[float, float]:
    """The same for a Poisson count."""
    rate = (yes + 1.0 / variance) / (no + math.exp(max(min(-level, 300.0), -300.0)) / variance)
    information = expected = rate * no
    slope = yes - expected
    if slope * slope > 1e-12 * information:
        information = slope * slope / deviance(yes, expected)
    return (math.log(rate) + slope / information, 1.0 / information)


@jitable
def _as_rate(shape: int, level: float, variance: float) -> tuple[float, float]:
    """The rate, and its change per unit of its level across the 95% range."""
    reach = max(2.0 * math.sqrt(variance), 1e-6)
    lower, upper = _rate(shape, level - reach), _rate(shape, level + reach)
    return (_rate(shape, level), (upper - lower) / (2.0 * reach))


@jitable
def _rate(shape: int, level: float) -> float:
    odds = math.exp(max(min(level, 300.0), -300.0))
    return odds / (1.0 + odds) if shape == BETA else odds


@jitable
def gap_in_rates(
    shape: int, level: float, its_doubt: float, truth: float, doubt: float, gap_doubt: float
) -> tuple[float, float, float]:
    """From levels and their variances: the bias as a rate, its scale, and the source's worth."""
    rate, its_slope = _as_rate(shape, level, its_doubt)
    true_rate, slope = _as_rate(shape, truth, doubt)
    twice_covariance, bias = its_doubt + doubt - gap_doubt, rate - true_rate
    truths = slope * slope * doubt
    variance = its_slope * (its_slope * its_doubt - slope * twice_covariance) + truths
    noise = true_rate * (1.0 - true_rate) if shape == BETA else true_rate
    worth = noise / max(bias * bias + truths, 1e-300)
    return (bias, math.sqrt(max(variance, 0.0)), worth)


def from_levels(shape: int, levels: Floats) -> Floats:
    """An infinite bound stays infinite: it says that there is no estimate yet."""
    odds = np.exp(np.clip(levels, -300, 300))
    return np.where(np.isinf(levels), levels, odds / (1 + odds) if shape == BETA else odds)
