"""A least-squares fit that takes a row at a time, by Givens rotations with no square roots.

The centred features' posterior precision is kept as U' D U, with U unit upper triangular
(Gentleman, 1973). Nothing is inverted or subtracted from a sum of squares, so the fit holds over
long streams and in any units. The target is the last column: there U holds the rotated targets,
and D the residual sum of squares.
"""

import math

import numpy as np

from stream_bayes.families.base import LARGEST
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats

# A fit is one array with a column per feature, and a last one for the target. Its first rows are
# each column's mean, D, the prior's precision, and its latest value. The rows of U follow.
MEANS, DIAGONAL, PRIOR, LATEST, UPPER = range(5)
# The target has no prior precision or latest value, so those two cells hold the rows' total weight,
# and 1 if a prior was stated.
WEIGHT, STATED = (PRIOR, -1), (LATEST, -1)

# With no stated prior, a feature's precision is this share of its first squared deviation: too
# little to move a fit, and enough to keep rounding errors in collinear features from making one.
NEGLIGIBLE = 1e-12
_ROUNDING = 1e-12  # of a value; a smaller step says nothing of its feature's scale
INTERPRETED_CELLS = 200_000


def widened(fits: Floats, features: int, precision: float) -> Floats:
    """A fit, or a stack of them, with room for this many features."""
    known = fits.shape[-1] - 1
    wider = np.zeros((*fits.shape[:-2], UPPER + features, features + 1))
    wider[..., : UPPER + known, [*range(known), features]] = fits
    wider[..., [DIAGONAL, PRIOR], known:features] = precision
    return wider


@jitable
def _follow_scales(fit: Floats, row: Floats, weight: float, fading: float) -> None:
    """Keep the negligible prior so, once the rows that set its scale have faded. It stands still
    with its feature, whose weight would otherwise be fitted to rounding errors."""
    for j in range(len(row) - 1):
        step, fit[LATEST, j] = row[j] - fit[LATEST, j], row[j]
        if fit[PRIOR, j] > 0.0 and abs(step) > _ROUNDING * abs(row[j]):
            fit[PRIOR, j] += (1.0 - fading) * (NEGLIGIBLE * weight * step * step - fit[PRIOR, j])


@jitable
def learn(fit: Floats, row: Floats, weight: float, fading: float) -> None:
    """Take in a row. Its array is overwritten."""
    last = len(row) - 1
    if fading < 1.0:
        fit[PRIOR, last] *= fading
        fit[DIAGONAL, last] *= fading
        for j in range(last):
            fit[DIAGONAL, j] = max(fading * fit[DIAGONAL, j], fit[PRIOR, j])
    if weight == 0.0:
        return
    if fading < 1.0 and not fit[LATEST, last]:
        _follow_scales(fit, row, weight, fading)
    before = fit[PRIOR, last]
    fit[PRIOR, last] = before + weight
    share = weight / (before + weight)
    for j in range(last + 1):
        row[j] -= fit[MEANS, j]
        fit[MEANS, j] += share * row[j]
    weight = before * share
    if weight == 0.0:
        return
    for j in range(last):
        if fit[PRIOR, j] == 0.0:
            fit[DIAGONAL, j] = fit[PRIOR, j] = NEGLIGIBLE * weight * row[j] * row[j]
    rotate(fit, row, weight)


@jitable
def rotate(fit: Floats, row: Floats, weight: float) -> None:
    """Add a centred row's products to U' D U."""
    last = len(row) - 1
    for j in range(last):
        lead, old = row[j], fit[DIAGONAL, j]
        if lead != 0.0 and old > 0.0:
            fit[DIAGONAL, j] = new = old + weight * lead * lead
            keep, gain = old / new, weight * lead / new
            weight *= keep
            for k in range(j + 1, last + 1):
                value, entry = row[k], fit[UPPER + j, k]
                row[k] = value - lead * entry
                fit[UPPER + j, k] = keep * entry + gain * value
    fit[DIAGONAL, last] += weight * row[last] * row[last]


@jitable
def usable(row: Floats) -> bool:
    for value in row:  # noqa: SIM110 (Numba has no generator expressions)
        if not abs(value) <= LARGEST:
            return False
    return True


@jitable
def assess(fit: Floats, row: Floats) -> tuple[float, float]:
    """The prediction for a row whose target is 0, and its variance over that of the noise."""
    last = len(row) - 1
    leverage = 1.0 / fit[PRIOR, last] if fit[PRIOR, last] > 0.0 else math.inf
    for j in range(last + 1):
        row[j] -= fit[MEANS, j]
    for j in range(last):
        lead = row[j]
        if lead != 0.0:
            leverage += lead * lead / fit[DIAGONAL, j] if fit[DIAGONAL, j] > 0.0 else math.inf
            for k in range(j + 1, last + 1):
                row[k] -= lead * fit[UPPER + j, k]
    return 0.0 - float(row[last]), float(leverage)


def _learn_one(fit: Floats, row: Floats, weight: float, fading: float) -> bool:
    """False, with nothing changed, if a value is missing or out of range."""
    taken = usable(row)
    if taken:
        learn(fit, row, weight, fading)
    return taken


def _assess_one(fit: Floats, row: Floats) -> tuple[float, float]:
    return assess(fit, row) if usable(row) else (math.nan, math.nan)


def _learn_many(fit: Floats, columns: Floats, weights: Floats, fading: float) -> None:
    row = np.empty(len(columns))
    for i in range(columns.shape[1]):
        for j in range(len(row)):
            row[j] = columns[j, i]
        learn(fit, row, weights[i] if len(weights) else 1.0, fading)


def _assess_many(fit: Floats, columns: Floats, out: Floats) -> None:
    row = np.empty(len(columns))
    for i in range(columns.shape[1]):
        for j in range(len(row)):
            row[j] = columns[j, i]
        out[0, i], out[1, i] = assess(fit, row)


# These count their work in cells of the fit, not in rows.
learn_one = Kernel(_learn_one, INTERPRETED_CELLS)
assess_one = Kernel(_assess_one, INTERPRETED_CELLS)
learn_many = Kernel(_learn_many, INTERPRETED_CELLS)
assess_many = Kernel(_assess_many, INTERPRETED_CELLS)
