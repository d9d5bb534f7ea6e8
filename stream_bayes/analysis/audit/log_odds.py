"""Rates are filtered as log odds, on which a bias in who answers is the same at every rate."""

import math

from stream_bayes.analysis.audit.evidence import deviance
from stream_bayes.compiled import jitable


@jitable
def rate_noise(log_odds: float) -> float:
    return 2.0 + 2.0 * math.cosh(min(abs(log_odds), 300.0))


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
def _as_rate(log_odds: float, variance: float) -> tuple[float, float]:
    """The rate, and its change per unit of log odds across the 95% range."""
    reach = max(2.0 * math.sqrt(variance), 1e-6)
    lower, upper = _expit(log_odds - reach), _expit(log_odds + reach)
    return (_expit(log_odds), (upper - lower) / (2.0 * reach))


@jitable
def _expit(log_odds: float) -> float:
    return 1.0 / (1.0 + math.exp(min(-log_odds, 700.0)))


@jitable
def gap_in_rates(
    level: float, its_doubt: float, truth: float, doubt: float, gap_doubt: float
) -> tuple[float, float, float]:
    """From log odds and their variances: the bias as a rate, its scale, and the source's worth."""
    (rate, its_slope), (true_rate, slope) = _as_rate(level, its_doubt), _as_rate(truth, doubt)
    twice_covariance, bias = its_doubt + doubt - gap_doubt, rate - true_rate
    truths = slope * slope * doubt
    variance = its_slope * (its_slope * its_doubt - slope * twice_covariance) + truths
    worth = true_rate * (1.0 - true_rate) / max(bias * bias + truths, 1e-300)
    return (bias, math.sqrt(max(variance, 0.0)), worth)
