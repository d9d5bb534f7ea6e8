"""What a comparison keeps for each arm and each group of arms, and how they are linked."""

import math
from typing import NamedTuple, Self

import numpy as np

from stream_bayes.families.base import Family
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Ids, Params
from stream_bayes.table.model import Model
from stream_bayes.table.units.sums import SUMMARY_WIDTH

# `lift` is relative for rates and absolute for means, and the `other` one is the reverse.
FIGURES = (
    *("prob_best", "expected_loss", "lift", "lift_lower", "lift_upper"),
    *("other", "other_lower", "other_upper", "anytime_lower", "anytime_upper", "verdict"),
)

# An arm is a row of floats. First come its figures. Its verdict is 1 if it has been shown to beat
# the control, and -1 if to lose to it.
PROB_BEST, LOSS, LIFT, OTHER_LIFT, ANYTIME, VERDICT = 0, 1, 2, 5, 8, 10
# Then: its mean and variance when it last moved; whether its lift is out of date; and its links.
# A group's arms form a list. A link is a slot plus 1, or 0 for none.
MARK_MEAN, MARK_VARIANCE, LIFT_STALE, JOINED, NEXT = range(len(FIGURES), len(FIGURES) + 5)
# The number of arms that its verdict allowed for; the units or observations that it has been
# allotted; what a covariate takes off its average, and which share off its variance; and the
# table's summary of its units.
JUDGED_AMONG, ALLOTTED, SHIFT, CUT, SUMMARY = range(NEXT + 1, NEXT + 6)
# Then comes what its latest row gave: the exact posterior's mean and variance, the number of rows,
# the robust interval's widening, the exact parameters and, last, the statistics.
MEAN, VARIANCE, STEP, WIDENING, PARAMS = range(SUMMARY + SUMMARY_WIDTH, SUMMARY + SUMMARY_WIDTH + 5)

# A group is a row of integers: three links, its number of arms, and their moves since a look.
FIRST, CONTROL, WINNER, COUNT, MOVES, GROUP_WIDTH = range(6)
MISMATCH = -1  # in place of a winner's link, while the split is not as intended
NO_CONTROL = np.iinfo(np.int64).max  # the precedence of an arm that cannot be the control


class Terms(NamedTuple):
    sign: float  # 1 if the highest arm is the best, and -1 if the lowest is
    error_rate: float
    refresh_sd: float
    live: bool  # more rows are to come
    survey: bool
    has_unit: bool
    has_covariate: bool
    prior: Params

    @classmethod
    def of(cls, model: Model, best: str, error_rate: float) -> Self:
        """For final rows."""
        design, sign = model.design, 1.0 if best == "highest" else -1.0
        kinds = model.survey, bool(design.unit), bool(design.covariate)
        return cls(sign, float(error_rate), 0.0, False, *kinds, model.family.prior)


def statistics_place(family: type[Family]) -> int:
    return PARAMS + len(family.defaults)


def arm_width(family: type[Family]) -> int:
    return statistics_place(family) + len(family.statistics)


@jitable
def join(arms: Floats, group: Ids, slot: int, precedence: Ids) -> None:
    arms[slot, :LIFT_STALE] = math.nan
    arms[slot, JOINED], arms[slot, NEXT] = 1.0, group[FIRST]
    group[FIRST], group[WINNER] = slot + 1, min(group[WINNER], 0)
    group[COUNT] += 1
    if precedence[slot] < (precedence[group[CONTROL] - 1] if group[CONTROL] else NO_CONTROL):
        group[CONTROL] = slot + 1


@jitable
def members(arms: Floats, group: Ids) -> Ids:
    slots, slot = np.empty(group[COUNT], np.int64), group[FIRST] - 1
    for place in range(len(slots)):
        slots[place], slot = slot, int(arms[slot, NEXT]) - 1
    return slots


@jitable
def has_moved(arms: Floats, slot: int, refresh_sd: float) -> bool:
    """Whether its posterior has moved since the last time that it had."""
    shift = arms[slot, MEAN] - arms[slot, MARK_MEAN]
    variance = arms[slot, VARIANCE] * arms[slot, WIDENING] * arms[slot, WIDENING]
    steady = variance < math.inf and shift * shift < refresh_sd * refresh_sd * variance
    if steady and abs(variance - arms[slot, MARK_VARIANCE]) < refresh_sd * variance:
        return False
    arms[slot, MARK_MEAN], arms[slot, MARK_VARIANCE] = arms[slot, MEAN], variance
    arms[slot, LIFT_STALE] = 1.0
    return True
