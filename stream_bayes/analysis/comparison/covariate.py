"""Takes out of each arm what its units' covariate would have led one to expect (CUPED).

One slope serves all the arms of a group. An arm's average moves by that slope times its chance
excess of the covariate, and its variance falls to that of what the slope leaves unexplained.
"""

import math
from collections.abc import Callable
from typing import Any

from stream_bayes.analysis.comparison.arms import (
    CUT,
    MEAN,
    PARAMS,
    SHIFT,
    SUMMARY,
    statistics_place,
)
from stream_bayes.families.algebra import algebra
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Ids, Params, Stats
from stream_bayes.table.units.sums import (
    AVERAGE,
    COVARIATE,
    COVARIATE_SQUARES,
    CROSS,
    KNOWN,
    SIZE,
    SQUARES,
    UNITS,
)

FEWEST_UNITS = 20.0  # for a slope
_LEAST_LEFT = 1e-6  # of the variance, so that a perfect covariate leaves a posterior


@jitable
def _slope(units: Floats, slots: Ids) -> tuple[float, float, float]:
    """With the covariate's mean, and the number of units that have one."""
    known = size = centre = average = cross = squares = 0.0
    for slot in slots:
        known, size = known + units[slot, KNOWN], size + units[slot, SIZE]
        centre += units[slot, KNOWN] * units[slot, COVARIATE]
        average += units[slot, SIZE] * units[slot, AVERAGE]
    if known < FEWEST_UNITS:
        return 0.0, 0.0, known
    centre, average = centre / known, average / size
    for slot in slots:
        excess = units[slot, COVARIATE] - centre
        lead = (units[slot, AVERAGE] - average) * units[slot, SIZE] / max(units[slot, UNITS], 1.0)
        cross += units[slot, CROSS] + units[slot, KNOWN] * excess * lead
        squares += units[slot, COVARIATE_SQUARES] + units[slot, KNOWN] * excess * excess
    varies = squares > 1e-24 * known * centre * centre  # by more than its rounding
    return cross / squares if varies else 0.0, centre, known


@jitable
def fit_covariate(arms: Floats, slots: Ids) -> None:
    units = arms[:, SUMMARY:]
    slope, centre, known = _slope(units, slots)
    for slot in slots:
        arms[slot, SHIFT] = arms[slot, CUT] = 0.0
        if slope and units[slot, SQUARES] > 0.0:
            excess = (units[slot, COVARIATE] - centre) * units[slot, KNOWN] / units[slot, SIZE]
            explained = slope * (2.0 * units[slot, CROSS] - slope * units[slot, COVARIATE_SQUARES])
            # A slope that is fitted to the same units flatters them, and has an error of its own.
            left = (1.0 - explained / units[slot, SQUARES]) * known / (known - 2.0)
            arms[slot, SHIFT], arms[slot, CUT] = slope * excess, 1.0 - max(left, _LEAST_LEFT)


def summariser(family: Any) -> Callable[[Floats, int], Stats]:
    load, summary, start = algebra(family).load, family.summary, statistics_place(family)
    low, high = family.shape.support

    @jitable
    def adjusted_summary(arms: Floats, slot: int) -> Stats:
        """The family's `summary`, with the average adjusted."""
        size, average, squares = summary(load(arms[:, start:], slot))
        return size, min(max(average - arms[slot, SHIFT], low), high), squares

    return adjusted_summary


def adjuster(family: Any) -> Callable[[Params, Floats, int], None]:
    lift, merge, summarise = family.lift, algebra(family).merge, summariser(family)
    posterior, moments, known_noise = family.posterior, family.moments, family.known_noise

    @jitable
    def posterior_of(prior: Params, summary: Stats, factor: float) -> Params:
        """From rows with this summary, had they varied by this factor more."""
        size, average, squares = summary
        half = 0.5 * size / factor if known_noise else 0.5 * size
        spread = math.sqrt(max(squares, 0.0) * factor / size) if size else 0.0
        rows = merge(lift(average - spread, 1.0, half), lift(average + spread, 1.0, half))
        params: Params = posterior(prior, rows)
        return params

    @jitable
    def adjust(prior: Params, arms: Floats, slot: int) -> None:
        summary, factor = summarise(arms, slot), 1.0 - arms[slot, CUT]
        arms[slot, MEAN] = moments(posterior_of(prior, summary, 1.0))[0]
        for place, param in enumerate(posterior_of(prior, summary, factor)):
            arms[slot, PARAMS + place] = param

    return adjust
