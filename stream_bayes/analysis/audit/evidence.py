"""What the audits of a fixed and of a moving truth have in common."""

import math
from typing import NamedTuple

import numpy as np

from stream_bayes.special import t_quantile
from stream_bayes.special.shapes.base import TAIL
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats
from stream_bayes.table.measures import open_ended

FLAG_ABOVE = 20.0
# The biases that the flag looks for, as squared standard deviations of one answer. The gross one
# lets a handful of anchor rows expose a source that is far off.
_SUBTLE, _GROSS, _GROSS_SHARE = 0.3**2, 3.0**2, 0.05
# How many rows another source's larger noise is worth: up to a multiple of one's own, and beyond.
_PLAUSIBLE_EXCESS, _PLAUSIBLE_ROWS, _IMPLAUSIBLE_ROWS = 5.0, 150.0, 4.0
NORMAL = 1e9  # degrees of freedom at which a t distribution is a Gaussian

# A loop's findings have one line for each of these, and one column for each input row. A scale
# and its degrees of freedom describe a Student t.
BIAS, BIAS_SCALE, BIAS_FREEDOM, FLAG, WORTH, CENTRE, SCALE, FREEDOM = range(8)
FINDINGS = 8


class Findings(NamedTuple):
    """For each row, the audit of its source and the fused estimate of its key."""

    bias: Floats
    bias_lower: Floats
    bias_upper: Floats
    flags: Floats
    effective_n: Floats
    mean: Floats
    variance: Floats
    lower: Floats
    upper: Floats
    freedom: Floats


@jitable
def _bayes_factor_at(spread: float, squared_t: float, freedom: float) -> float:
    kept = 1.0 / (1.0 + spread)
    if freedom >= NORMAL:
        exponent = 0.5 * squared_t * (1.0 - kept)
    else:
        ratio = (freedom + squared_t) / (freedom + squared_t * kept)
        exponent = 0.5 * (freedom + 1.0) * math.log(ratio)
    return math.sqrt(kept) * math.exp(min(exponent, 600.0))


@jitable
def bayes_factor(squared_t: float, n: float, freedom: float) -> float:
    """The odds of a bias against none, from a gap that is measured as well as n answers would."""
    squared_t = min(squared_t, 1e100)
    subtle = _bayes_factor_at(_SUBTLE * n, squared_t, freedom)
    gross = _bayes_factor_at(_GROSS * n, squared_t, freedom)
    return subtle + _GROSS_SHARE * (gross - subtle)


@jitable
def next_flag(flag: float, odds: float) -> float:
    """A raised flag stays up while the odds favour a bias at all, so that it doesn't flicker."""
    return 1.0 if odds > (1.0 if flag else FLAG_ABOVE) else 0.0


@jitable
def wary_noise(own: float, freedom: float, others: float) -> float:
    """A few answers that happen to agree don't make a source more precise than the others.

    A sample of skewed answers that misses the tail is both off the mean and too tight."""
    excess = max(others - own, 0.0)
    plausible = min(excess, _PLAUSIBLE_EXCESS * own) if own else excess
    rest = (excess - plausible) / (1.0 + freedom / _IMPLAUSIBLE_ROWS)
    return own + plausible / (1.0 + freedom / _PLAUSIBLE_ROWS) + rest


@jitable
def deviance(count: float, expected: float) -> float:
    """One cell's share of twice the log likelihood ratio."""
    if count <= 0.0 or expected <= 0.0:
        return 2.0 * expected
    excess = count - expected
    if abs(excess) < 1e-4 * expected:
        return excess * excess / expected
    return 2.0 * (count * math.log(count / expected) - excess)


def t_bounds(centre: Floats, scale: Floats, freedom: Floats) -> tuple[Floats, Floats]:
    """The 95% range, which is infinite where the scale is."""
    with np.errstate(all="ignore"):
        reach = scale * t_quantile(freedom, 1 - TAIL)
        return open_ended(centre - reach, TAIL), open_ended(centre + reach, 1 - TAIL)


def t_variance(scale: Floats, freedom: Floats) -> Floats:
    with np.errstate(all="ignore"):
        return np.where(freedom > 2, scale * scale * freedom / (freedom - 2), np.inf)
