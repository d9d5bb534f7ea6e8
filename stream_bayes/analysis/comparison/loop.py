"""The loop that keeps the comparisons of many groups of arms up to date.

The integrals cost far more than a row does. So a group is looked at again only once the posterior
of one of its arms has moved, and rows in between repeat the latest figures. As data pile up each
row moves it less: the number of looks grows with the logarithm of the number of rows.
"""

import math

import numpy as np

from stream_bayes.analysis.comparison.evidence import weigh
from stream_bayes.analysis.comparison.integrals import WORK_WIDTH, is_proper, rank
from stream_bayes.analysis.comparison.lift import estimate_lift
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids

# A row's inputs, which an arm also keeps: four parameters, three statistics, mean and variance.
_STATS, MEAN, _VARIANCE, INPUT_WIDTH = 4, 7, 8, 9
# Then the arm's figures, its mean and variance when it last moved, and its links. A group's arms
# form a list. Links hold a slot plus 1, so that 0 is none.
_FIGURES, _LIFT, _MARK_MEAN, _MARK_VARIANCE, _LIFT_STALE, JOINED, NEXT, ARM_WIDTH = (
    9, 11, 14, 15, 16, 17, 18, 19,
)  # fmt: skip
FIRST, CONTROL, WINNER, COUNT, _MOVES, GROUP_WIDTH = range(6)
FIGURES = ("prob_best", "expected_loss", "lift", "lift_lower", "lift_upper")
NO_CONTROL = np.iinfo(np.int64).max
_MANY_ARMS = 8  # a look at so many waits for several moves, so that a row's cost is bounded


@jitable
def _join(arms: Floats, group: Ids, slot: int, precedence: Ids) -> None:
    arms[slot, _FIGURES:_LIFT_STALE] = math.nan
    arms[slot, JOINED], arms[slot, NEXT] = 1.0, group[FIRST]
    group[FIRST], group[WINNER] = slot + 1, 0
    group[COUNT] += 1
    if precedence[slot] < (precedence[group[CONTROL] - 1] if group[CONTROL] else NO_CONTROL):
        group[CONTROL] = slot + 1


@jitable
def _beats_all(shape: int, sign: float, arms: Floats, group: Ids, slot: int, by: float) -> bool:
    other = group[FIRST] - 1
    while other >= 0:
        if other != slot:
            gap, factor = weigh(shape, arms[slot, _STATS:MEAN], arms[other, _STATS:MEAN])
            if sign * gap <= 0.0 or factor < by:
                return False
        other = int(arms[other, NEXT]) - 1
    return True


@jitable
def _look(shape: int, sign: float, error_rate: float, arms: Floats, group: Ids) -> None:
    slots, params = np.empty(group[COUNT], np.int64), np.empty((group[COUNT], 4))
    count, slot = 0, group[FIRST] - 1
    while slot >= 0:
        arms[slot, _FIGURES:_LIFT], arms[slot, _LIFT_STALE] = math.nan, 1.0
        if is_proper(shape, arms[slot]):
            for place in range(4):
                params[count, place] = arms[slot, place]
            slots[count], count = slot, count + 1
        slot = int(arms[slot, NEXT]) - 1
    winner, group[WINNER], group[_MOVES] = group[WINNER] - 1, 0, 0
    if count < 2:
        return
    figures, leader = np.empty((count, 2)), 0
    rank(shape, sign, params[:count], np.empty((count + 1, WORK_WIDTH)), figures)
    for k in range(count):
        arms[slots[k], _FIGURES], arms[slots[k], _FIGURES + 1] = figures[k, 0], figures[k, 1]
        leader = k if figures[k, 0] > figures[leader, 0] else leader
    # A winner stands while its data lead. Any of the arms could win wrongly, each on one side.
    needed = 0.0 if winner >= 0 else group[COUNT] / (2.0 * error_rate)
    candidate = winner if winner >= 0 else slots[leader]
    if _beats_all(shape, sign, arms, group, candidate, needed):
        group[WINNER] = candidate + 1


@jitable
def _refresh_lift(shape: int, arms: Floats, slot: int, control: int) -> None:
    arms[slot, _LIFT:_MARK_MEAN], arms[slot, _LIFT_STALE] = math.nan, 0.0
    if control < 0 or control == slot:
        return
    if is_proper(shape, arms[slot]) and is_proper(shape, arms[control]):
        pair = np.empty((4, 4))
        for place in range(4):
            pair[0, place], pair[1, place] = arms[slot, place], arms[control, place]
        estimate_lift(shape, pair, np.empty((3, WORK_WIDTH)), arms[slot, _LIFT:_MARK_MEAN])


def _follow(
    shape: int,
    sign: float,
    error_rate: float,
    refresh_sd: float,
    arms: Floats,
    groups: Ids,
    group_of: Ids,
    precedence: Ids,
    slots: Ids,
    inputs: Floats,
    out: Floats,
    winners: Ids,
) -> None:
    """Take in each row's inputs, if given, and write out its figures, if there is room. With no
    inputs, every group that has had a row since its last look gets another."""
    for i in range(len(slots)):
        slot, at = slots[i], group_of[slots[i]]
        patience = 0
        if len(inputs):
            if not arms[slot, JOINED]:
                _join(arms, groups[at], slot, precedence)
            for place in range(INPUT_WIDTH):
                arms[slot, place] = inputs[place, i]
            shift, variance = arms[slot, MEAN] - arms[slot, _MARK_MEAN], arms[slot, _VARIANCE]
            steady = variance < math.inf and shift * shift < refresh_sd * refresh_sd * variance
            if not (steady and abs(variance - arms[slot, _MARK_VARIANCE]) < refresh_sd * variance):
                arms[slot, _MARK_MEAN], arms[slot, _MARK_VARIANCE] = arms[slot, MEAN], variance
                arms[slot, _LIFT_STALE] = 1.0
                groups[at, _MOVES] += 1
            if refresh_sd:
                patience = min((groups[at, COUNT] // _MANY_ARMS) ** 2, groups[at, COUNT])
        if not len(out):
            continue
        if groups[at, _MOVES] > patience:
            _look(shape, sign, error_rate, arms, groups[at])
        if arms[slot, _LIFT_STALE]:
            _refresh_lift(shape, arms, slot, groups[at, CONTROL] - 1)
        for place in range(len(out)):
            out[place, i] = arms[slot, _FIGURES + place]
        winners[i] = groups[at, WINNER] - 1


follow: Kernel[..., None] = Kernel(_follow, interpreted_rows=400)
