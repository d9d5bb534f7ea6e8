"""What a comparison keeps for each arm and each group of arms, and how they are linked."""

import math

import numpy as np

from stream_bayes.families.base import Family
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Ids

FIGURES = ("prob_best", "expected_loss", "lift", "lift_lower", "lift_upper")

# An arm is a row of floats: its figures; its mean and variance when it last moved; whether its lift
# is out of date; and its links. A group's arms form a list. A link is a slot plus 1, or 0 for none.
PROB_BEST, LOSS, LIFT = 0, 1, 2
MARK_MEAN, MARK_VARIANCE, LIFT_STALE, JOINED, NEXT = range(len(FIGURES), len(FIGURES) + 5)
# Then comes what its latest row gave: the exact posterior's mean and variance, the number of rows,
# the robust interval's widening, the widened parameters and, last, the statistics.
MEAN, VARIANCE, STEP, WIDENING, PARAMS = range(NEXT + 1, NEXT + 6)

# A group is a row of integers: three links, its number of arms, and their moves since a look.
FIRST, CONTROL, WINNER, COUNT, MOVES, GROUP_WIDTH = range(6)
NO_CONTROL = np.iinfo(np.int64).max  # the precedence of an arm that cannot be the control


def statistics_place(family: type[Family]) -> int:
    return PARAMS + len(family.defaults)


def arm_width(family: type[Family]) -> int:
    return statistics_place(family) + len(family.statistics)


@jitable
def join(arms: Floats, group: Ids, slot: int, precedence: Ids) -> None:
    arms[slot, :LIFT_STALE] = math.nan
    arms[slot, JOINED], arms[slot, NEXT] = 1.0, group[FIRST]
    group[FIRST], group[WINNER] = slot + 1, 0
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
