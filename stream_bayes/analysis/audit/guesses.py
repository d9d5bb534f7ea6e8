"""The guesses at how the truth and the biases move. Each has a filter in the bank.

Time counts in steps, and a variance of movement in units of one answer's noise.
"""

import itertools
from typing import NamedTuple

import numpy as np


class _Habit(NamedTuple):
    """How the audited sources may stand to the truth."""

    chances: tuple[float, float]  # beforehand, when levels wander and when they trend
    alone: float = 0.0  # the share of the pace that moves each audited source alone
    wobble: float = 0.0  # an error that all rows of one time share, as a multiple of the pace
    # Movement of the truth that the audited sources miss, in units of the anchor's variance a step.
    missed_drift: float = 0.0
    missed_bend: float = 0.0


_STEADY = (_Habit((0.78, 0.40)), _Habit((0.05, 0.05), wobble=10.0))
_STUCK = _Habit((0.02, 0.10), missed_drift=0.03)
_UNSTEADY = (
    _Habit((0.12, 0.30), alone=0.3),
    _Habit((0.03, 0.10), alone=0.95),
    _STUCK,
    _Habit((0.01, 0.02), missed_drift=1.0),
    _Habit((0.03, 0.05), missed_bend=1e-6),
    _Habit((0.02, 0.05), missed_bend=3e-4),
)
_PACES = np.geomspace(1e-3, 0.4, 7) ** 2
# Sources that hardly move may be stuck, and only the anchor can show that they are not. So at the
# slowest paces, the other habits keep only this share of their chances.
_TRUST = (0.003, 0.003, 0.05, 1.0, 1.0, 1.0, 1.0)
# The shares of the pace that go to the level and to the slope, when levels wander or trend.
_SHAPES = ((1.0, 0.0), (0.1, 0.01))

# The lines of `GUESSES`, which has a column for each filter. A level drifts and a slope bends, each
# in three ways: in every source together, in an audited source alone, and in the truth alone.
CHANCE, PACE, WOBBLE, DRIFT, BEND = 0, 1, 2, 3, 6


def _guess(habit: _Habit, shape: int, speed: int) -> tuple[float, ...]:
    pace, chance = _PACES[speed], habit.chances[shape] * (1 if habit is _STUCK else _TRUST[speed])
    drift, bend = (share * pace for share in _SHAPES[shape])
    drifts = (drift * (1 - habit.alone), drift * habit.alone, habit.missed_drift)
    bends = (bend * (1 - habit.alone), bend * habit.alone, habit.missed_bend)
    return (chance, drift, habit.wobble * pace, *drifts, *bends)


_GRID = itertools.product((*_STEADY, *_UNSTEADY), range(len(_SHAPES)), range(len(_PACES)))
GUESSES = np.array(list(itertools.starmap(_guess, _GRID))).T.copy()
GUESSES[CHANCE] /= GUESSES[CHANCE].sum()
FILTERS = GUESSES.shape[1]
STEADY_FILTERS = len(_STEADY) * len(_SHAPES) * len(_PACES)  # which come first
