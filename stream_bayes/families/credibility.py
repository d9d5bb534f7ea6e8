"""A prior for each key, learned from all keys as the rows go by, at a constant cost a row.

This is Bühlmann-Straub credibility. The prior's mean is the pooled mean, and its strength is the
variance within keys over the variance between them, which holds in every conjugate family.
"""

import math

from stream_bayes.special.means import pool_means
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Stats

# A pool is two tuples. `total` has the size of all rows, their average, their squared deviations
# from it, and their count. `within` has the squared deviations within keys, their degrees of
# freedom, the product of the sizes summed over pairs of rows with different keys, and the keys.
MASS, MEAN, SQUARES, ROWS = range(4)
RESIDUALS, FREEDOM, PAIRS, KEYS = range(4)

MOST_STRENGTH = 100.0  # in rows, so that one odd key among many alike still gets its own mean


@jitable
def add_to_pool(
    total: Stats, within: Stats, own: Stats, row: Stats, weight: float, half_lives: float
) -> tuple[Stats, Stats]:
    """`own` and `row` are the summaries of a key's rows so far, and of its next."""
    (own_mass, own_mean, _), (mass, value, _) = own, row
    residual, freedom = 0.0, max(weight - 1.0, 0.0)
    if own_mass > 0.0:
        gap = value - own_mean
        residual, freedom = gap * gap * (mass * own_mass / (mass + own_mass)), weight
    pairs = mass * max(total[MASS] - own_mass, 0.0)
    kept, taken = 1.0, 1.0
    if half_lives:
        factor = math.exp(-abs(half_lives) * math.log(2.0))
        kept, taken = (factor, 1.0) if half_lives > 0.0 else (1.0, factor)
    mass, mean, between = pool_means(kept * total[MASS], total[MEAN], taken * mass, value)
    return (mass, mean, kept * total[SQUARES] + between, kept * total[ROWS] + taken * weight), (
        kept * within[RESIDUALS] + taken * residual,
        kept * within[FREEDOM] + taken * freedom,
        kept * (kept * within[PAIRS] + taken * pairs),
        within[KEYS],
    )


@jitable
def credibility(total: Stats, within: Stats, per_event: float) -> tuple[float, float]:
    """The variance within keys, and the prior's strength.

    For counts, `per_event` is the mass in which one event is expected. The strength may always
    reach that: a prior with far less than one event says that most keys' rates are next to 0.
    """
    mass, _, squares, rows = total
    residuals, freedom, pairs, keys = within
    if squares <= 0.0 or rows <= 1.0:
        return 0.0, max(mass / rows, min(per_event, mass))
    if residuals > 0.0 and freedom > 0.0:
        noise = residuals / freedom
    else:  # no key has varied yet: split the variance, and lean to the keys as they repeat
        noise = 0.5 * squares / (rows - 1.0) / (freedom + 1.0)
    if pairs <= 0.0:
        return noise, mass / rows
    # What lies between keys is taken to be no smaller than its own sampling error.
    between = max(squares - noise * (rows - 1.0), noise * math.sqrt(2.0 * keys))
    most = max(MOST_STRENGTH * mass / rows, per_event)
    return noise, min(noise / between * 2.0 * pairs / mass, most)
