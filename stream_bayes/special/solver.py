"""Solves for a quantile of Y = log F(2a, 2b), which is logit(X) − log(a/b) for X ~ Beta(a, b).

Y has its mode at 0 and a log-concave density, and an absolute error in Y is a relative error in
the t, Beta and Gamma quantiles that follow from it.
"""

import math

from stream_bayes.special.logs import LOG_ROOT_TWO_PI, stirling_rest
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

HUGE = 1e30  # a larger parameter moves Y by less than a rounding error
_TINY = 1e-100
_MAX_EXPONENT = 700.0


@jitable
def cornish_fisher(a: float, b: float, z: float) -> float:
    """Y's quantile at the normal deviate z, with an error of order min(a, b) ** −3."""
    variance = 1 / a + 1 / b
    sd = math.sqrt(variance)
    skew = (b - a) / (a + b)
    k, w = skew * skew, z * z
    second = -skew * (w + 2) / 6
    third = z * ((w + 3) / 48 + k * (w + 11) / 144)
    fourth = -skew * (((w + 9) * w + 8) / 240 - k * ((3 * w + 7) * w - 16) / 6480)
    fifth = z * (
        ((w + 20) * w + 15) / 7680
        + k * ((w + 44) * w + 183) / 11520
        + k * k * ((9 * w - 284) * w - 1513) / 622080
    )
    return sd * (z + sd * (second + sd * (third + sd * (fourth + sd * fifth))))


@jitable
def fisher_t(df: float, z: float) -> float:
    """Student's t quantile at the normal deviate z, with an error of order df ** −5."""
    w = z * z
    first = (w + 1) / 4
    second = ((5 * w + 16) * w + 3) / 96
    third = (((3 * w + 19) * w + 17) * w - 15) / 384
    fourth = ((((79 * w + 776) * w + 1482) * w - 1920) * w - 945) / 92160
    return z * (1 + (first + (second + (third + fourth / df) / df) / df) / df)


@jitable
def _density_over_tail(a: float, b: float, x: float, slope: float) -> float:
    """x^a (1 − x)^b / (B(a, b) I_x(a, b)), as a continued fraction summed by Steed's method.

    `slope` is a − (a + b) x. Taking it ready-made keeps the digits that x loses near 1.
    """
    total = a * (slope + 1) / (a + 1)
    term, ratio = -1.0, 0.0
    m, below = 1.0, 1 / (a + 1)
    while abs(term) > 1e-15 * total or m == 1:
        above = 1 / (a + 2 * m + 1)
        shared = m * (b - m) * x * below
        numerator = (a + (m - 1)) * (a + b + (m - 1)) * x * below * shared
        denominator = m + shared + (a + m) * (slope + 1 + m * (2 - x)) * above
        carried = numerator * ratio
        ratio = 1 / (denominator + carried)
        term = (numerator if m == 1 else -term * carried) * ratio
        total += term
        m, below = m + 1, above
    return total


@jitable
def _tail_at(
    y: float, a: float, b: float, side: float, log_peak: float
) -> tuple[float, float, float]:
    """The log of the lower (side 1) or upper (side −1) tail at y, that log's derivative, and the
    log density's derivative. Needs a <= b."""
    capped = min(y, _MAX_EXPONENT)
    log_mixture = math.log1p(a / (a + b) * math.expm1(capped)) + (y - capped)
    log_density = log_peak + a * y - (a + b) * log_mixture
    odds = a / b * math.exp(capped)
    x, rest = odds / (1 + odds), 1 / (1 + odds)
    slope = a * rest - b * x
    # The fraction converges quickly only for the tail that points away from the bulk.
    outward = 1.0 if x * (b + 1) < rest * (a + 1) else -1.0
    if outward < 0:
        a, b, x = b, a, rest
    hazard = _density_over_tail(a, b, x, outward * slope)
    log_tail = log_density - math.log(hazard)
    if outward != side:
        log_tail = math.log(max(-math.expm1(log_tail), 1e-16))
        hazard = max(math.exp(log_density - log_tail), _TINY)
    return log_tail, side * hazard, slope


@jitable
def _search(a: float, b: float, tail: float, side: float, start: float) -> float:
    """The y beyond which `tail` lies, on the given side. Needs a <= b; `start` may be NaN."""
    log_peak = 0.5 * math.log(a * b / (a + b)) - LOG_ROOT_TWO_PI
    log_peak += stirling_rest(a + b) - stirling_rest(a) - stirling_rest(b)
    target, log_rest = math.log(tail), math.log1p(-tail)
    log_lower, log_upper = (target, log_rest) if side > 0 else (log_rest, target)
    # The density lies under its two exponential asymptotes, and their tails bracket the answer.
    low = (log_lower + math.log(a) - log_peak - (a + b) * math.log1p(a / b)) / a
    high = ((a + b) * math.log1p(b / a) + log_peak - log_upper - math.log(b)) / b
    if math.isnan(start):
        near_asymptote = side > 0 or low + math.log(a) < -1
        start = low if near_asymptote else math.log1p(-target / a) - 0.5 * target / b
    y = min(max(start, low), high)
    low, high = low - 1, high + 1
    for _ in range(200):
        log_tail, hazard, slope = _tail_at(y, a, b, side, log_peak)
        step = (target - log_tail) / hazard
        low, high = (y, high) if step > 0 else (low, y)
        # Fitting c + exp(bend · y) to the log tail converges cubically, and suits both far tails.
        bend = slope - hazard
        if step * bend > -0.9 and bend != 0:
            step = math.log1p(step * bend) / bend
        if abs(step) * (1 + abs(hazard)) < 2e-5 + 1e-14 * abs(y):
            return y + step
        y = y + step if low < y + step < high else 0.5 * (low + high)
    return y


def solve_rows(a: Floats, b: Floats, q: float, z: float, half_z: float, out: Floats) -> None:
    """Write Y's q-quantile for each row. z and half_z are the normal quantiles of q and q / 2."""
    for row in range(len(out)):
        first, second = float(a[row]), float(b[row])
        if not (first > 0 and second > 0):
            out[row] = math.nan
            continue
        sign = 1.0 if first <= second else -1.0  # swapping the parameters negates Y
        small = min(max(min(first, second), _TINY), HUGE)
        large = min(max(first, second, _TINY), HUGE)
        # An expansion is the answer where its error is below about 1e-12, and else the start.
        if second == 0.5 and first >= 1:
            roughness = (half_z * half_z + 4) / large
            y = 2 * math.log(fisher_t(2 * large, -half_z)) if roughness < 8 else math.nan
            exact = roughness < 0.04
        else:
            roughness = (1 / small + 1 / large) * (z * z + 4)
            y = cornish_fisher(small, large, sign * z) if roughness < 12 else math.nan
            exact = roughness < 1e-3
        if not exact:
            y = _search(small, large, min(q, 1 - q), sign if q < 0.5 else -sign, y)
        out[row] = sign * y
