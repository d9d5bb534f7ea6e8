"""The loop that keeps the comparisons of many groups of arms up to date.

The integrals cost far more than a row does. So a group is looked at again only once the posterior
of one of its arms has moved, and rows in between repeat the latest figures. As data pile up each
row moves it less: the number of looks grows with the logarithm of the number of rows.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.analysis.comparison.arms import (
    ALLOTTED,
    ANYTIME,
    CONTROL,
    COUNT,
    FIGURES,
    JOINED,
    LIFT,
    LIFT_STALE,
    LOSS,
    MEAN,
    MISMATCH,
    MOVES,
    OTHER_LIFT,
    PARAMS,
    PROB_BEST,
    STEP,
    SUMMARY,
    VERDICT,
    WIDENING,
    WINNER,
    Terms,
    has_moved,
    join,
    members,
    statistics_place,
)
from stream_bayes.analysis.comparison.covariate import adjuster, fit_covariate, summariser
from stream_bayes.analysis.comparison.evidence import anytime_bounder
from stream_bayes.analysis.comparison.integrals import ranker
from stream_bayes.analysis.comparison.lift import lift_bounder, other_bounder
from stream_bayes.analysis.comparison.sharing import lessened
from stream_bayes.analysis.comparison.split import FALSE_ALARMS, split_evidence
from stream_bayes.analysis.comparison.verdicts import inflater, judger, needed_factor, sharer
from stream_bayes.errors import ConfigError
from stream_bayes.families.base import Family
from stream_bayes.families.capabilities import Averages, needing
from stream_bayes.special.shapes.smooth import Smooth
from stream_bayes.support.compiled import Kernel, allocating_nothing, jitable, not_inlined
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.dependence.layout import LENGTH
from stream_bayes.table.dependence.state import NO_SIZE, add_row, close_block
from stream_bayes.table.dependence.state import start as start_tracker
from stream_bayes.table.model import Model
from stream_bayes.table.units.sums import UNITS

LIFT_KINDS, BOUNDS = ("relative_lift", "absolute_lift"), ("", "_lower", "_upper")
ANYTIME_BOUNDS = ("anytime_lower", "anytime_upper")
_MANY_ARMS = 8  # a look at so many waits for several moves, so that a row's cost is bounded


def smooth_shape(family: Family) -> Smooth:
    """The family's shape, if its arms can be compared."""
    needing(Averages, family, "a comparison")
    if not isinstance(family.shape, Smooth):
        raise ConfigError(f"a comparison needs a smooth posterior, and {family.name} has none.")
    return family.shape


@functools.cache
def _widener(family: Any) -> Callable[[Terms, Floats, Floats, Ids, int], Floats]:
    widened, shared, end = family.shape.widened, sharer(family), statistics_place(family)

    @not_inlined
    def robust_params(
        terms: Terms, arms: Floats, trackers: Floats, slots: Ids, base: int
    ) -> Floats:
        """Each arm's parameters, widened as its robust interval is but for the roughness that it
        shares with the arm at place `base`. That one keeps the most that any other leaves it."""
        params, factors = np.empty((len(slots), end - PARAMS)), np.ones(len(slots))
        base_shown = arms[slots[base], WIDENING] ** 2.0
        for k, slot in enumerate(slots):
            shown = arms[slot, WIDENING] ** 2.0
            if k != base and max(shown, base_shown) > 1.0:
                both = shared(terms, arms, trackers, slot, slots[base])
                factors[k] = lessened(shown, both)
                factors[base] = max(factors[base], lessened(base_shown, both))
        for k, slot in enumerate(slots):
            own = arms[slot, PARAMS:end]
            for place, param in enumerate(widened(own, math.sqrt(factors[k]))):
                params[k, place] = param
        return params

    return robust_params


def _looker(family: Any) -> Callable[[Terms, Floats, Floats, Ids, Floats], None]:
    shape: Smooth = family.shape
    rank, judge, adjust = ranker(type(shape)), judger(family), adjuster(family)
    is_proper, robust_params = shape.is_proper, _widener(family)

    @jitable
    def look(terms: Terms, arms: Floats, trackers: Floats, group: Ids, shares: Floats) -> None:
        slots = members(arms, group)
        if terms.has_covariate:
            fit_covariate(arms, slots)
        ranked, count, base = np.empty_like(slots), 0, 0
        for slot in slots:
            if terms.has_covariate:
                adjust(terms.prior, arms, slot)
            arms[slot, PROB_BEST], arms[slot, LOSS], arms[slot, LIFT_STALE] = math.nan, math.nan, 1
            if is_proper(arms[slot, PARAMS:]):
                base = count if slot == group[CONTROL] - 1 else base
                ranked[count], count = slot, count + 1
        group[MOVES], leader = 0, 0
        if count > 1:
            figures = rank(terms.sign, robust_params(terms, arms, trackers, ranked[:count], base))
            for k in range(count):
                arms[ranked[k], PROB_BEST], arms[ranked[k], LOSS] = figures[k, 0], figures[k, 1]
                leader = k if figures[k, 0] > figures[leader, 0] else leader
        evidence = split_evidence(arms, trackers, slots, shares) if len(shares) else 0.0
        mismatch = evidence > -math.log(FALSE_ALARMS)
        if count > 1 and not mismatch:
            judge(terms, arms, trackers, group, slots, ranked[leader])
            return
        group[WINNER] = MISMATCH if mismatch else 0
        for slot in slots:
            arms[slot, VERDICT] = 0.0

    return look


def _lift_refresher(family: Any) -> Callable[[Terms, Floats, Floats, Ids, int], None]:
    shape: Smooth = family.shape
    lift_bounds, other_bounds = lift_bounder(type(shape)), other_bounder(family)
    anytime_bounds, inflation = anytime_bounder(family), inflater(family)
    summarise, robust_params = summariser(family), _widener(family)
    is_proper, adjust = shape.is_proper, adjuster(family)
    relative, absolute = (LIFT, OTHER_LIFT) if shape.relative else (OTHER_LIFT, LIFT)

    @jitable
    def refresh_lift(terms: Terms, arms: Floats, trackers: Floats, group: Ids, slot: int) -> None:
        arms[slot, LIFT:VERDICT], arms[slot, LIFT_STALE] = math.nan, 0.0
        control = group[CONTROL] - 1
        for each in (slot, control):  # a row since the last look has left it unadjusted
            if terms.has_covariate and each >= 0:
                adjust(terms.prior, arms, each)
        own, theirs = arms[slot, PARAMS:], arms[control, PARAMS:]
        if control < 0 or control == slot or not (is_proper(own) and is_proper(theirs)):
            return
        mean, base = arms[slot, MEAN], arms[control, MEAN]
        arms[slot, absolute] = mean - base
        pair = robust_params(terms, arms, trackers, np.array([slot, control]), 1)
        lift_bounds(pair[0], pair[1], arms[slot, LIFT + 1 : OTHER_LIFT])
        if base > 0.0:
            arms[slot, relative] = mean / base - 1.0
            lower, upper = other_bounds(pair, arms[slot, LIFT + 2] - arms[slot, LIFT + 1])
            arms[slot, OTHER_LIFT + 1], arms[slot, OTHER_LIFT + 2] = lower, upper
        rougher, needed = (
            inflation(terms, arms, trackers, slot, control),
            needed_factor(terms, group),
        )
        bounds = anytime_bounds(summarise(arms, slot), summarise(arms, control), rougher, needed)
        arms[slot, ANYTIME], arms[slot, ANYTIME + 1] = bounds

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


@jitable
def _write(arms: Floats, slot: int, winner: int, found: tuple[Floats, Ids], i: int) -> None:
    figures, winners = found
    for place in range(len(figures)):
        figures[place, i] = arms[slot, place]
    winners[i] = winner


@jitable
def _note(arms: Floats, slot: int, inputs: Floats, i: int, counted: int) -> None:
    """`counted` is the place of what the split counts."""
    for place in range(len(inputs)):
        arms[slot, MEAN + place] = inputs[place, i]
    arms[slot, ALLOTTED] = arms[slot, counted]


@functools.cache
def follower(family: type[Family]) -> Kernel[..., None]:
    look, refresh_lift = _looker(family), _lift_refresher(family)
    n_place = statistics_place(family)

    @jitable
    def take_row(terms: Terms, kept: Any, roster: Any, rows: Any, i: int) -> int:
        """Gives the number of moves that the row's group may make before its next look."""
        (arms, trackers, groups), (group_of, precedence, _) = kept, roster
        slots, inputs, units, (values, sizes, weights) = rows
        slot, at = slots[i], group_of[slots[i]]
        if not arms[slot, JOINED]:
            join(arms, groups[at], slot, precedence)
        if len(values):
            # Only a restart at a change point makes n fall, or a large survey weight.
            fell = inputs[n_place - MEAN, i] < arms[slot, n_place] and not terms.survey
            size, weight = sizes[i] if len(sizes) else 1.0, weights[i] if len(weights) else 1.0
            _track(trackers, slot, values[i], size, weight, fell)
        for place in range(units.shape[1]):
            arms[slot, SUMMARY + place] = units[i, place]
        counted = SUMMARY + UNITS if terms.has_unit else STEP if terms.survey else n_place
        _note(arms, slot, inputs, i, counted)
        groups[at, MOVES] += has_moved(arms, slot, terms.refresh_sd)
        count = int(groups[at, COUNT])
        return min((count // _MANY_ARMS) ** 2, count) if terms.refresh_sd else 0

    @allocating_nothing
    def until_stale(
        terms: Terms, kept: Any, roster: Any, rows: Any, found: Any, start: int
    ) -> tuple[int, bool]:
        """Stops at a row whose figures are out of date, and tells if its group needs a look."""
        (arms, _, groups), group_of, slots, inputs = kept, roster[0], rows[0], rows[1]
        for i in range(start, len(slots)):
            patience = take_row(terms, kept, roster, rows, i) if len(inputs) else 0
            if len(found[1]):
                has_moved_on = groups[group_of[slots[i]], MOVES] > patience
                if has_moved_on or arms[slots[i], LIFT_STALE]:
                    return i, has_moved_on
                _write(arms, slots[i], groups[group_of[slots[i]], WINNER], found, i)
        return len(slots), False

    def follow(terms: Terms, kept: Any, roster: Any, rows: Any, found: Any) -> None:
        """Takes in each row, and writes out its figures.

        `kept` has the arms, their trackers and the groups. `roster` has each slot's group, its
        precedence and any intended share. `rows` has their slots, and then their inputs, the
        summaries of their units and what they observed, as far as those are given. With no inputs,
        a group that has moved gets another look. `found` has room for any figures, and for the
        winners unless nothing is to be looked at.
        """
        (arms, trackers, groups), (group_of, _, shares), slots = kept, roster, rows[0]
        i = -1
        while True:
            i, has_moved_on = until_stale(terms, kept, roster, rows, found, i + 1)
            if i == len(slots):
                return
            slot, group = slots[i], groups[group_of[slots[i]]]
            if has_moved_on:
                look(terms, arms, trackers, group, shares)
            if arms[slot, LIFT_STALE]:
                refresh_lift(terms, arms, trackers, group, slot)
            _write(arms, slot, group[WINNER], found, i)

    return Kernel(follow, interpreted_rows=400)


def figure_columns(
    model: Model, figures: Floats, winners: Ids, slots: Ids, *, has_split: bool
) -> dict[str, pl.Series]:
    """What the loop wrote out, under the names that users see."""
    *numbers, verdicts = figures
    columns = {n: pl.Series(v, nan_to_null=True) for n, v in zip(FIGURES, numbers, strict=False)}
    same, other = LIFT_KINDS[:: 1 if smooth_shape(model.family).relative else -1]
    for end in BOUNDS:
        columns[same + end], columns[other + end] = (
            columns["lift" + end],
            columns.pop("other" + end),
        )
    # Sooner or later a posterior that forgets crosses any line, so no decision would be valid.
    if model.memory != "all":
        return {name: column for name, column in columns.items() if name not in ANYTIME_BOUNDS}
    # `Series.clear` would need Polars' threads, which a forked process lacks.
    unknown = pl.Series([None], dtype=pl.Boolean).new_from_index(0, len(slots))
    return columns | {
        "decided": pl.Series(winners > 0),
        "winner": pl.Series(winners == slots + 1),
        "beats_control": pl.Series(verdicts > 0),
        "loses_to_control": pl.Series(verdicts < 0),
        "split_mismatch": pl.Series(winners == MISMATCH) if has_split else unknown,
    }
