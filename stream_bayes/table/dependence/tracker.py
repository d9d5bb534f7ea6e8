"""The design effect of each slot: its estimate's variance as the stream shows it, over the model's.

The estimate is sum(weight × total) / sum(weight × size). The rows' own scatter catches
overdispersion, and batch means at six block lengths catch autocorrelation and bursts; see
estimate.py. The result is 1 unless the rows give evidence of more, and never less.
It is a ratio per unit of size, so it also serves for rows that the tracker never saw, and it
reads 1 on independent rows under a half-life too.

A robust interval is the exact one widened by `widening`: multiply a t's scale by that factor, or
divide the data of a Beta or a Gamma by its square.

Here each value comes five times over, in each of 100 slots:

>>> values = np.random.default_rng(1).normal(size=10_000).repeat(5)
>>> tracker = Dependence(None)
>>> by_row = tracker.update(np.arange(100).repeat(500), values)
>>> effects = tracker.read(np.arange(100))
>>> round(np.median(effects.design_effect)), round(np.median(widening(*effects)))
(6, 2)
"""

import functools
import math
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from stream_bayes.special import t_quantile
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.dependence.course import WIDTH_WITH_COURSE
from stream_bayes.table.dependence.estimate import SHORT_BLOCK
from stream_bayes.table.dependence.layout import LENGTH, OPEN_ROWS, ROWS, WIDTH
from stream_bayes.table.dependence.state import MOST_BLOCKS, lengthen, start
from stream_bayes.table.dependence.steps import (
    Variance,
    merge_slots,
    scan_rows,
    take_summaries,
)

_POINTS = 2048
_MOST_COURSES = 128  # a table with more slots is no experiment's, and each course takes 1.5 kB


class Effects(NamedTuple):
    design_effect: Floats
    freedom: Floats  # the design effect's degrees of freedom: 1 or more, and infinite where it is 1


@functools.lru_cache(maxsize=32)
def t_over_normal(level: float) -> Floats:
    """The ratio of their quantiles, for evenly spaced values of 1 / freedom from 0 to 1."""
    tail = 0.5 + 0.5 * max(level, 1e-3)  # the ratio no longer changes at levels below that
    normal = NormalDist().inv_cdf(tail)
    # Rounded, so that the result is the same whether or not the solver was compiled by then.
    curve = np.polynomial.Chebyshev.interpolate(
        lambda doubt: np.log(t_quantile(1.0 / doubt, tail) / normal).round(9), 24, domain=(0, 1)
    )
    return frozen(np.exp(np.r_[0.0, curve(np.arange(1, _POINTS + 2) / _POINTS)]))


@jitable
def widen(effect: float, freedom: float, ratios: Floats) -> float:
    """One row's `widening`, given the `t_over_normal` of its level."""
    place = _POINTS / freedom if freedom > 1.0 else float(_POINTS)
    below = int(place)
    ratio = ratios[below] + (place - below) * (ratios[below + 1] - ratios[below])
    return float(math.sqrt(effect) * ratio)


def _widen(effects: Floats, freedoms: Floats, ratios: Floats, out: Floats) -> None:
    for i in range(len(out)):
        out[i] = widen(effects[i], freedoms[i], ratios)


_WIDEN = Kernel(_widen, allocates=False)


def widening(design_effect: Floats, freedom: Floats, level: float = 0.95) -> Floats:
    """How many times wider than the exact interval the robust one is: the root of the design
    effect, times a t quantile over the normal one. Exactly 1 where the design effect is."""
    factors = np.empty(len(design_effect))
    columns = frozen(design_effect), frozen(freedom), t_over_normal(level)
    _WIDEN.for_rows(len(factors))(*columns, factors)
    return factors


class Dependence:
    """`variance(mean)` is the model's variance per unit of size, as a jitable function with a name
    of its own, or None where the model estimates it from the rows. The half-life or window is in
    time if `timed`, and otherwise in rows. Weights are frequencies unless `survey`. With `courses`,
    slots that forget nothing also keep those, for as long as they are few.

    All state is in `slots`, whose rows may be copied, retained and stored. Zeros are an empty slot.
    """

    def __init__(
        self,
        variance: Variance,
        *,
        half_life: float | None = None,
        window: float | None = None,
        timed: bool = False,
        survey: bool = False,
        courses: bool = False,
    ) -> None:
        if half_life is not None and window is not None:
            raise ValueError("give a half-life or a window, not both")
        self._kind = (variance, half_life is not None, window is not None)
        self._each = 1 if window is None else 2
        self.span = float(half_life or window or math.inf)
        self.timed, self.survey = timed and self.span < math.inf, survey
        self.slot_bytes = 8 * self._each * WIDTH
        has_courses = courses and self.span == math.inf
        self.slots = KeyedArray(WIDTH_WITH_COURSE if has_courses else self._each * WIDTH)

    def trackers(self, slots: int) -> Floats:
        """The array that `steps.steps` work on, with room for this many slots."""
        if slots > _MOST_COURSES and self.slots.rows.shape[1] == WIDTH_WITH_COURSE:
            self.slots.restore(self.slots.used[:, :WIDTH])
        rows = self.slots.grow(slots)
        return rows.reshape(-1, rows.shape[1] // self._each)

    def update(
        self,
        slots: Ids,
        totals: Floats | None,
        sizes: Floats | None = None,
        weights: Floats | None = None,
        times: Floats | None = None,
        restarts: Flags | None = None,
        *,
        report: bool = True,
    ) -> Effects:
        """Take rows in and, if `report`, give each row's slot as it stands after that row.

        A NaN total changes nothing. A slot is emptied before a row that `restarts` it.
        """
        effects = Effects(*np.empty((2, len(slots) if report else 0)))
        trackers = self.trackers(int(slots.max(initial=-1)) + 1)
        columns = [frozen(slots, np.int64), *map(frozen, (totals, sizes, weights, times, restarts))]
        if any(len(column) not in (0, len(slots)) for column in columns):
            raise ValueError("the columns differ in length")
        loop = scan_rows(*self._kind).for_rows(len(slots))
        with np.errstate(all="ignore"):
            loop(trackers, self.span, self.timed, self.survey, *columns, *effects)
        return effects

    def read(self, slots: Ids) -> Effects:
        return self.update(slots, None)

    def restart(self, slot: int) -> None:
        self.trackers(slot + 1)[slot * self._each : (slot + 1) * self._each] = 0.0

    def copy_to(self, trackers: Floats) -> None:
        """The first so many, with their courses if both sides have room for those."""
        own = self.trackers(len(trackers) // self._each)
        width = min(own.shape[1], trackers.shape[1])
        trackers[:, :width] = own[: len(trackers), :width]

    def merge(self, slots: Ids, other: "Dependence") -> None:
        """Merge in a tracker with the same settings, whose slot i belongs in `slots[i]`."""
        trackers = self.trackers(int(slots.max(initial=-1)) + 1)
        theirs = np.zeros((len(slots) * self._each, trackers.shape[1]))
        other.copy_to(theirs)
        loop = merge_slots.for_rows(len(slots))
        with np.errstate(all="ignore"):
            loop(trackers, frozen(slots, np.int64), theirs, self._each, self.span, self.timed)

    def cuts(self, slot: int, rows: int) -> Ids | None:
        """Where to cut so many unweighted rows of size 1, none missing, for `update_summaries`.

        At most 130 positions, from 0 to `rows`. None where rows must go in singly: under
        forgetting, or while the slot has few.
        """
        tracker = self.trackers(slot + 1)[slot : slot + 1].copy()
        if self.span < math.inf or tracker[0, ROWS] + rows < MOST_BLOCKS * SHORT_BLOCK:
            return None
        _make_room(tracker, 0, rows)
        length, filled = int(tracker[0, LENGTH]), int(tracker[0, OPEN_ROWS])
        return np.unique(np.r_[0, np.arange(length - filled, rows, length), rows]).astype(np.int64)

    def update_summaries(self, slot: int, cuts: Ids, means: Floats, squares: Floats) -> None:
        """Take rows in by each piece's mean and sum of squared deviations from that mean.
        The result is that of `update`, up to rounding."""
        trackers = self.trackers(slot + 1)
        _make_room(trackers, slot, int(cuts[-1]))
        columns = map(frozen, (np.diff(cuts), means, squares))
        with np.errstate(all="ignore"):
            take_summaries.for_rows(int(cuts[-1]))(trackers, slot, *columns)


def _make_room(trackers: Floats, at: int, rows: int) -> None:
    if trackers[at, LENGTH] == 0.0:
        start(trackers, at, 0.0)
    lengthen(trackers, at, trackers[at, ROWS] + rows)
