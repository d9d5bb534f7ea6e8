"""Which arms have been shown to beat the control, and whether one has beaten all the rest."""

import functools
import math
from collections.abc import Callable
from typing import Any

from stream_bayes.analysis.comparison.arms import (
    CONTROL,
    COUNT,
    CUT,
    JUDGED_AMONG,
    STEP,
    SUMMARY,
    VERDICT,
    WIDENING,
    WINNER,
    Terms,
    statistics_place,
)
from stream_bayes.analysis.comparison.covariate import summariser
from stream_bayes.analysis.comparison.doubt import assumed_variance, caution, roughness
from stream_bayes.analysis.comparison.evidence import weigher
from stream_bayes.analysis.comparison.sharing import Sharing, lessened, sharing
from stream_bayes.families.algebra import loader
from stream_bayes.support.compiled import jitable, not_inlined
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.units.sums import EFFECTIVE


@jitable
def needed_factor(terms: Terms, group: Ids) -> float:
    """Any of the arms could win wrongly, each on one side."""
    return float(group[COUNT] / (2.0 * terms.error_rate))


@functools.cache
def assumer(family: Any) -> Callable[[Terms, Floats, Floats, int], float]:
    summary, unit_variance, known_noise = family.summary, family.unit_variance, family.known_noise
    load, start = loader(len(family.statistics)), statistics_place(family)

    @jitable
    def assumed(terms: Terms, arms: Floats, trackers: Floats, slot: int) -> float:
        average = summary(load(arms[:, start:], slot))[1]
        variance = unit_variance(average) if known_noise else math.nan
        return assumed_variance(trackers, slot, variance, terms.survey)

    return assumed


@functools.cache
def sharer(family: Any) -> Callable[[Terms, Floats, Floats, int, int], Sharing]:
    assumed = assumer(family)

    @not_inlined
    def shared(terms: Terms, arms: Floats, trackers: Floats, first: int, second: int) -> Sharing:
        variances = assumed(terms, arms, trackers, first), assumed(terms, arms, trackers, second)
        return sharing(trackers, first, second, variances)

    return shared


@functools.cache
def inflater(family: Any) -> Callable[[Terms, Floats, Floats, int, int], float]:
    summary, assumed, shared = family.summary, assumer(family), sharer(family)
    load, start = loader(len(family.statistics)), statistics_place(family)

    @not_inlined
    def inflation(terms: Terms, arms: Floats, trackers: Floats, first: int, second: int) -> float:
        """The factor on the family's variance for a pair of arms, which is the rougher one's: an
        arm that has had no burst or outlier yet looks calmer than it is."""
        rougher = 0.0
        for slot in (first, second):
            stats, shown = load(arms[:, start:], slot), arms[slot, WIDENING] ** 2
            if terms.has_unit:
                units = arms[slot, SUMMARY + EFFECTIVE]
                shown *= caution(units, units, units, False)
            else:
                shown = roughness(trackers, slot, assumed(terms, arms, trackers, slot), shown)
                if shown > 1.0:
                    shown = lessened(shown, shared(terms, arms, trackers, first, second))
                shown *= caution(arms[slot, STEP], stats[0], summary(stats)[0], terms.live)
            rougher = max(rougher, shown * (1.0 - arms[slot, CUT]))
        return rougher

    return inflation


def judger(family: Any) -> Callable[[Terms, Floats, Floats, Ids, Ids, int], None]:
    weigh, summarise, inflation = weigher(family), summariser(family), inflater(family)

    @jitable
    def judge(
        terms: Terms, arms: Floats, trackers: Floats, group: Ids, slots: Ids, leader: int
    ) -> None:
        """A winner or a verdict stands for as long as its data lead and favour it over equality.
        Roughness doesn't count against one that stands, as all arms may share it."""
        needed, control = needed_factor(terms, group), group[CONTROL] - 1
        candidate, wins = group[WINNER] - 1 if group[WINNER] > 0 else leader, True
        # Each arm against the candidate until one holds out, and then each against the control.
        for turn in range(2 * len(slots)):
            slot, for_winner = slots[turn % len(slots)], turn < len(slots)
            rival = candidate if for_winner else control
            if slot == rival or rival < 0 or (for_winner and not wins):
                continue
            own, theirs = summarise(arms, slot), summarise(arms, rival)
            rougher = inflation(terms, arms, trackers, slot, rival)
            gap, factor = weigh(own, theirs, rougher)
            lead, shown = terms.sign * gap, factor >= needed
            stood = arms[slot, JUDGED_AMONG] == len(slots) and arms[slot, VERDICT] * lead > 0.0
            if not shown and (group[WINNER] > 0 if for_winner else stood):
                calm = rougher if terms.has_unit else min(rougher, 1.0)
                shown = weigh(own, theirs, calm)[1] >= 1.0
            if for_winner:
                wins = lead < 0.0 and shown
                continue
            shown = shown or (wins and candidate in (slot, control))
            arms[slot, VERDICT] = math.copysign(1.0, lead) if shown else 0.0
            arms[slot, JUDGED_AMONG] = len(slots)
        if control >= 0:
            arms[control, VERDICT] = 0.0
        group[WINNER] = candidate + 1 if wins else 0

    return judge
