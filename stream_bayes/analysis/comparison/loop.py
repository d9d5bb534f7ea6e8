"""The loop that keeps the comparisons of many groups of arms up to date.

The integrals cost far more than a row does. So a group is looked at again only once the posterior
of one of its arms has moved, and rows in between repeat the latest figures. As data pile up each
row moves it less: the number of looks grows with the logarithm of the number of rows.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stream_bayes.analysis.comparison.arms import (
    CONTROL,
    COUNT,
    JOINED,
    LIFT,
    LIFT_STALE,
    LOSS,
    MARK_MEAN,
    MEAN,
    MOVES,
    PARAMS,
    PROB_BEST,
    STEP,
    WIDENING,
    WINNER,
    has_moved,
    join,
    members,
    statistics_place,
)
from stream_bayes.analysis.comparison.doubt import caution, roughness
from stream_bayes.analysis.comparison.evidence import weigher
from stream_bayes.analysis.comparison.integrals import ranker
from stream_bayes.analysis.comparison.lift import lift_bounder
from stream_bayes.errors import ConfigError
from stream_bayes.families.algebra import loader
from stream_bayes.families.base import Family
from stream_bayes.families.capabilities import Averages, needing
from stream_bayes.special.shapes.smooth import Smooth
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.dependence.state import LENGTH, NO_SIZE, add_row, close_block
from stream_bayes.table.dependence.state import start as start_tracker

_MANY_ARMS = 8  # a look at so many waits for several moves, so that a row's cost is bounded


class Terms(NamedTuple):
    sign: float  # 1 if the highest arm is the best, and -1 if the lowest is
    error_rate: float
    refresh_sd: float
    survey: bool


def smooth_shape(family: Family) -> Smooth:
    """The family's shape, if its arms can be compared."""
    needing(Averages, family, "a comparison")
    if not isinstance(family.shape, Smooth):
        raise ConfigError(f"a comparison needs a smooth posterior, and {family.name} has none.")
    return family.shape


def _judge(family: Any) -> Callable[..., bool]:
    weigh, summary, unit_variance = weigher(family), family.summary, family.unit_variance
    load, start = loader(len(family.statistics)), statistics_place(family)
    known_noise = family.known_noise

    @jitable
    def inflation(terms: Terms, arms: Floats, trackers: Floats, slot: int, live: bool) -> float:
        stats = load(arms[:, start:], slot)
        size, average, _ = summary(stats)
        variance = unit_variance(average) if known_noise else math.nan
        shown = roughness(trackers, slot, variance, terms.survey, arms[slot, WIDENING] ** 2)
        return shown * caution(arms[slot, STEP], stats[0], size, live)

    @jitable
    def beats_all(
        terms: Terms, arms: Floats, trackers: Floats, slots: Ids, slot: int, by: float, live: bool
    ) -> bool:
        """Whether an arm's data lead every other's, by at least this Bayes factor."""
        statistics, own = arms[:, start:], inflation(terms, arms, trackers, slot, live)
        for other in slots:
            if other != slot:
                # An arm that has had no burst or outlier yet looks calmer than it is.
                rougher = max(own, inflation(terms, arms, trackers, other, live))
                gap, factor = weigh(load(statistics, slot), load(statistics, other), rougher)
                if terms.sign * gap <= 0.0 or factor < by:
                    return False
        return True

    return beats_all


def _looker(family: Any) -> Callable[[Terms, Floats, Floats, Ids, bool], None]:
    shape: Smooth = family.shape
    rank, beats_all = ranker(type(shape)), _judge(family)
    is_proper, width = shape.is_proper, len(family.defaults)

    @jitable
    def look(terms: Terms, arms: Floats, trackers: Floats, group: Ids, live: bool) -> None:
        slots = members(arms, group)
        ranked, params, count = np.empty_like(slots), np.empty((len(slots), width)), 0
        for slot in slots:
            arms[slot, PROB_BEST], arms[slot, LOSS], arms[slot, LIFT_STALE] = math.nan, math.nan, 1
            if is_proper(arms[slot, PARAMS:]):
                for place in range(width):
                    params[count, place] = arms[slot, PARAMS + place]
                ranked[count], count = slot, count + 1
        winner, group[WINNER], group[MOVES] = group[WINNER] - 1, 0, 0
        if count < 2:
            return
        figures, leader = rank(terms.sign, params[:count]), 0
        for k in range(count):
            arms[ranked[k], PROB_BEST], arms[ranked[k], LOSS] = figures[k, 0], figures[k, 1]
            leader = k if figures[k, 0] > figures[leader, 0] else leader
        # A winner stands while its data lead. Any of the arms could win wrongly, each on one side.
        needed = 0.0 if winner >= 0 else len(slots) / (2.0 * terms.error_rate)
        candidate = winner if winner >= 0 else ranked[leader]
        if beats_all(terms, arms, trackers, slots, candidate, needed, live):
            group[WINNER] = candidate + 1

    return look


def _lift_refresher(family: Any) -> Callable[[Floats, int, int], None]:
    shape: Smooth = family.shape
    lift_bounds, end = lift_bounder(type(shape)), statistics_place(family)
    is_proper, relative = shape.is_proper, shape.relative

    @jitable
    def refresh_lift(arms: Floats, slot: int, control: int) -> None:
        arms[slot, LIFT:MARK_MEAN], arms[slot, LIFT_STALE] = math.nan, 0.0
        own, theirs = arms[slot, PARAMS:end], arms[control, PARAMS:end]
        if control >= 0 and control != slot and is_proper(own) and is_proper(theirs):
            mean, base = arms[slot, MEAN], arms[control, MEAN]
            arms[slot, LIFT] = mean / base - 1.0 if relative else mean - base
            lift_bounds(own, theirs, arms[slot, LIFT + 1 : MARK_MEAN])

    return refresh_lift


@jitable
def _track(
    trackers: Floats, slot: int, total: float, size: float, weight: float, restarted: bool
) -> None:
    if trackers[slot, LENGTH] == 0.0 or restarted:
        start_tracker(trackers, slot, 0.0)
    if weight * size > NO_SIZE and not math.isnan(total):
        add_row(trackers, slot, total / size, weight * size, weight)
        close_block(trackers, slot)


@functools.cache
def follower(family: type[Family]) -> Kernel[..., None]:
    look, refresh_lift = _looker(family), _lift_refresher(family)
    n_place = statistics_place(family)

    def follow(
        terms: Terms,
        arms: Floats,
        trackers: Floats,
        groups: Ids,
        group_of: Ids,
        precedence: Ids,
        slots: Ids,
        inputs: Floats,
        observed: Floats,
        out: Floats,
        winners: Ids,
    ) -> None:
        """Take in each row's inputs and what it observed, as far as they are given, and write out
        its figures, if there is room. With no inputs, a group that has moved gets another look."""
        for i in range(len(slots)):
            slot, at = slots[i], group_of[slots[i]]
            patience = 0
            if len(inputs):
                if not arms[slot, JOINED]:
                    join(arms, groups[at], slot, precedence)
                if len(observed):
                    # Only a restart at a change point makes n fall, or a large survey weight.
                    fell = inputs[n_place - MEAN, i] < arms[slot, n_place] and not terms.survey
                    _track(trackers, slot, observed[0, i], observed[1, i], observed[2, i], fell)
                for place in range(len(inputs)):
                    arms[slot, MEAN + place] = inputs[place, i]
                groups[at, MOVES] += has_moved(arms, slot, terms.refresh_sd)
                if terms.refresh_sd:
                    patience = min((groups[at, COUNT] // _MANY_ARMS) ** 2, groups[at, COUNT])
            if not len(out):
                continue
            if groups[at, MOVES] > patience:
                look(terms, arms, trackers, groups[at], len(observed) > 0)
            if arms[slot, LIFT_STALE]:
                refresh_lift(arms, slot, groups[at, CONTROL] - 1)
            for place in range(len(out)):
                out[place, i] = arms[slot, place]
            winners[i] = groups[at, WINNER] - 1

    return Kernel(follow, interpreted_rows=400)
