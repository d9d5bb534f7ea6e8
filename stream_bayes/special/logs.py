"""Logs of factorials and of Gamma integrals, accurate at any count."""

import math

import numpy as np

from stream_bayes.support.compiled import jitable

_TABULATED = 1024
_LOG_FACTORIALS = np.array([math.lgamma(count + 1.0) for count in range(_TABULATED)])
LOG_ROOT_TWO_PI = 0.5 * math.log(2.0 * math.pi)
_SERIES_FROM = 12.0


@jitable
def _stirling_series(x: float) -> float:
    r = 1.0 / (x * x)
    last = 1 / 1680 - r * (1 / 1188 - r * 691 / 360360)
    return (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * last))) / x


@jitable
def log_gamma(x: float) -> float:
    """For x > 0. `math.lgamma` would round differently when compiled."""
    if x <= 0.0 or x == math.inf:
        return math.inf
    if x == 1.0 or x == 2.0:
        return 0.0
    product = 1.0
    while x < _SERIES_FROM:
        product, x = product * x, x + 1.0
    rest = LOG_ROOT_TWO_PI + _stirling_series(x)
    return (x - 0.5) * math.log(x) - x - math.log(product) + rest


@jitable
def stirling_rest(x: float) -> float:
    """What `log_gamma` has beyond Stirling's formula."""
    if x >= _SERIES_FROM:
        return _stirling_series(x)
    return log_gamma(x) - (x - 0.5) * math.log(x) + x - LOG_ROOT_TWO_PI


@jitable
def log_factorial(count: float) -> float:
    # `log_gamma` costs more than the rest of a row's update together.
    if 0.0 <= count < _TABULATED and count == int(count):
        return float(_LOG_FACTORIALS[int(count)])
    return log_gamma(count + 1.0)


@jitable
def log_rise(start: float, steps: float) -> float:
    """lgamma(start + steps) - lgamma(start), by Stirling's series where those two would cancel."""
    end = start + steps
    if start < _TABULATED:
        return log_gamma(end) - log_gamma(start)
    leading = (start - 0.5) * math.log1p(steps / start) + steps * (math.log(end) - 1.0)
    return leading - steps / end / (12.0 * start)


@jitable
def log_gamma_integral(alpha: float, beta: float) -> float:
    """The log of the integral of x^(alpha - 1) exp(-beta x); NaN where it diverges."""
    if alpha <= 0.0 or beta <= 0.0:
        return math.nan
    return log_gamma(alpha) - alpha * math.log(beta)


@jitable
def log_gamma_gain(alpha: float, beta: float, more_alpha: float, more_beta: float) -> float:
    """What `log_gamma_integral` gains when its arguments grow by so much."""
    of_rate = alpha * math.log1p(more_beta / beta) + more_alpha * math.log(beta + more_beta)
    return log_rise(alpha, more_alpha) - of_rate


@jitable
def count_deviance(seen: float, expected: float) -> float:
    """Twice the log likelihood ratio of a Poisson count against its expectation."""
    if seen <= 0.0 or expected <= 0.0:
        return 2.0 * expected if seen <= 0.0 else math.inf
    excess = seen / expected - 1.0
    if abs(excess) < 1e-4:  # the logarithm's terms would cancel
        return expected * excess * excess * (1.0 - excess / 3.0)
    return 2.0 * (seen * (math.log(seen) - math.log(expected)) - seen + expected)
