"""What the audits of a fixed and of a moving truth have in common."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.arrays import frozen
from stream_bayes.table.rows import Rows

# One entry of a structured array, or an array of them. Writing to its fields changes the array.
Record: TypeAlias = Any
Records: TypeAlias = Any
Row: TypeAlias = tuple[float, float, float]  # value, size, weight

_FLAG_ABOVE, _DECISIVE = 20.0, 1e12  # odds
HARMLESS = 2.0 * math.log(_FLAG_ABOVE)  # a smaller squared t cannot raise a flag
# The biases that the flag looks for, as squared standard deviations of one answer. The gross one
# lets a handful of anchor rows expose a source that is far off.
_SUBTLE, _GROSS, _GROSS_SHARE = 0.3**2, 3.0**2, 0.05
# How many rows another source's larger noise is worth: up to a multiple of one's own, and beyond.
_PLAUSIBLE_EXCESS, _PLAUSIBLE_ROWS, _IMPLAUSIBLE_ROWS = 5.0, 150.0, 4.0
NORMAL = 1e9  # degrees of freedom at which a t distribution is a Gaussian


def record(*numbers: str, **parts: Any) -> np.dtype[Any]:
    """The type of a record with these floats, and these parts of other types."""
    return np.dtype([*((name, float) for name in numbers), *parts.items()])


# What a loop finds after a row. The bias and the key's truth each have a Student t distribution.
FINDING = record(
    *("bias", "bias_scale", "bias_freedom"),
    *("truth", "truth_scale", "truth_freedom"),
    "flag",  # 1 if the source is taken to be biased
    "worth",  # the size of an anchor's sample that has the source's squared error
)


class Anchor(NamedTuple):
    place: int  # among the sources
    error: float  # the standard deviation of its own bias, in the data's unit


class Batch(NamedTuple):
    """Rows as the loops take them. A column that the rows lack is empty."""

    keys: Ids
    sources: Ids
    subjects: Ids  # the source on which each row reports
    values: Floats
    sizes: Floats
    weights: Floats
    times: Floats


def widened(records: Records, sources: int) -> Records:
    """Each key's records for so many sources. The new ones are copies of the last."""
    return records.take(np.arange(sources), axis=1, mode="clip")


def batch_of(rows: Rows, subjects: Ids) -> Batch:
    ids = (frozen(ids, np.int64) for ids in (rows.key_ids, rows.source_ids, subjects))
    return Batch._make((*ids, *map(frozen, (rows.values, rows.sizes, rows.weights, rows.times))))


@jitable
def observation(batch: Batch, at: int) -> Row:
    """The value is NaN where the row tells nothing."""
    size = batch.sizes[at] if len(batch.sizes) else 1.0
    weight = batch.weights[at] if len(batch.weights) else 1.0
    return (batch.values[at] if len(batch.values) and size * weight else math.nan, size, weight)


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
def bayes_factor(squared_t: float, n: float, freedom: float, caution: float) -> float:
    """The odds of a bias against none, from a gap that is measured as well as n answers would.
    Its variance is taken to be `caution` times as large."""
    squared_t, n = min(squared_t, 1e100) / caution, n / caution
    subtle = _bayes_factor_at(_SUBTLE * n, squared_t, freedom)
    gross = _bayes_factor_at(_GROSS * n, squared_t, freedom) if subtle < _DECISIVE else subtle
    return subtle + _GROSS_SHARE * (gross - subtle)


@jitable
def next_flag(flag: float, odds: float) -> float:
    """A raised flag stays up while the odds favour a bias at all, so that it doesn't flicker."""
    return 1.0 if odds > (1.0 if flag else _FLAG_ABOVE) else 0.0


@jitable
def wary_noise(own: float, freedom: float, others: float) -> float:
    """A few answers that happen to agree don't make a source more precise than the others.

    A sample of skewed answers that misses the tail is both off the mean and too tight."""
    excess = max(others - own, 0.0)
    plausible = min(excess, _PLAUSIBLE_EXCESS * own) if own else excess
    rest = (excess - plausible) / (1.0 + freedom / _IMPLAUSIBLE_ROWS)
    return own + plausible / (1.0 + freedom / _PLAUSIBLE_ROWS) + rest
