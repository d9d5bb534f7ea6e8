"""A bank of Kalman filters, each with its own guess at how the truth and the biases move.

A filter's state is every source's level, and then every source's slope. The anchor's level is
the truth, and a bias is the gap to it. A bank is one array whose last axis runs over the filters,
so that loops over them use SIMD. Its lines are the weights, the states and their covariances.
Time counts in steps, and variances of movement in units of one answer's noise.
"""

import itertools
import math

import numpy as np

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

_PACES = np.geomspace(1e-3, 0.4, 7) ** 2
# How a bias may behave: its prior probability when levels wander and when they trend; the share of
# the pace that moves each audited source alone; and the drift and the bending of a truth that the
# audited sources miss, in units of the anchor's variance per step. A steady bias comes first.
_HABITS = (
    ((0.78, 0.40), 0.00, 0.0, 0.0),
    ((0.07, 0.15), 0.10, 0.0, 0.0),
    ((0.05, 0.15), 0.40, 0.0, 0.0),
    ((0.03, 0.10), 0.95, 0.0, 0.0),
    ((0.02, 0.10), 0.00, 0.05, 0.0),
    ((0.01, 0.02), 0.00, 1.0, 0.0),
    ((0.03, 0.05), 0.00, 0.0, 1e-6),
    ((0.02, 0.05), 0.00, 0.0, 3e-4),
)
# The shares of the pace that go to the level and to the slope, when levels wander or trend.
_SHAPES = ((1.0, 0.0), (0.1, 0.01))
_TREND_AGE = 100.0  # steps for which a slope has wandered before the first row
_JUMP_VARIANCE, _SHARED = 0.3**2, 0.5

_GUESSES = np.array(
    [
        (
            chance,
            *(level * pace * (1 - alone), level * pace * alone, drift),
            *(slope * pace * (1 - alone), slope * pace * alone, bend),
            level * pace,
        )
        for chances, alone, drift, bend in _HABITS
        for (chance, (level, slope)), pace in itertools.product(
            zip(chances, _SHAPES, strict=True), _PACES
        )
    ]
).T.copy()
_GUESSES[0] /= _GUESSES[0].sum()
_CHANCE, _LEVEL, _SLOPE, _PACE = 0, 1, 4, 7
FILTERS = _GUESSES.shape[1]
STEADY_FILTERS = FILTERS // len(_HABITS)


@jitable
def bank_lines(count: int) -> int:
    return 1 + 2 * count + 4 * count * count


@jitable
def _cell(count: int, a: int, b: int) -> int:
    """The line that holds the covariance of two entries of the state."""
    return 1 + 2 * count * (1 + a) + b


@jitable
def start(bank: Floats) -> None:
    for m in range(FILTERS):
        bank[0, m] = _GUESSES[_CHANCE, m]


@jitable
def advance(
    bank: Floats,
    count: int,
    anchor: int,
    steps: float,
    stretch: float,
    noise: float,
    anchor_variance: float,
    switch: float,
) -> None:
    """Move on by `steps`, each `stretch` times as long as before (0 the first time).

    `switch` is the chance that the pace or the habit has changed meanwhile."""
    for m in range(FILTERS):
        bank[0, m] += switch * (1.0 / FILTERS - bank[0, m])
    age = 0.0 if stretch else _TREND_AGE
    for a in range(count):
        for m in range(FILTERS):
            bank[1 + count + a, m] *= stretch
            bank[1 + a, m] += steps * bank[1 + count + a, m]
        for b in range(count):
            alone = noise if a == b and a != anchor else 0.0
            missed = anchor_variance if a == b and a == anchor else 0.0
            ll, ls = _cell(count, a, b), _cell(count, a, count + b)
            sl, ss = _cell(count, count + a, b), _cell(count, count + a, count + b)
            for m in range(FILTERS):
                drift = _spread(_LEVEL, m, noise, alone, missed)
                bend = _spread(_SLOPE, m, noise, alone, missed)
                slopes = bank[ss, m] * stretch * stretch + age * bend
                one, other = bank[ls, m] * stretch, bank[sl, m] * stretch
                bank[ll, m] += steps * (one + other + drift + steps * (slopes + bend * steps / 3))
                bank[ls, m] = one + steps * (slopes + bend * steps / 2)
                bank[sl, m] = other + steps * (slopes + bend * steps / 2)
                bank[ss, m] = slopes + steps * bend


@jitable
def _spread(part: int, m: int, together: float, alone: float, missed: float) -> float:
    spread: float = _GUESSES[part, m] * together + _GUESSES[part + 1, m] * alone
    return spread + float(_GUESSES[part + 2, m]) * missed


@jitable
def rescale(bank: Floats, count: int, factor: float) -> None:
    for line in range(_cell(count, 0, 0), len(bank)):
        for m in range(FILTERS):
            bank[line, m] *= factor


@jitable
def introduce(bank: Floats, count: int, source: int, level: float, variance: float) -> None:
    """A source's first reading sets its level, and says nothing of the others'."""
    for m in range(FILTERS):
        bank[1 + source, m] = level
    for a in range(2 * count):
        for m in range(FILTERS):
            bank[_cell(count, source, a), m] = variance if a == source else 0.0
            bank[_cell(count, a, source), m] = variance if a == source else 0.0


@jitable
def work_lines(count: int) -> int:
    return 2 * count + 6


@jitable
def observe(
    bank: Floats,
    work: Floats,
    count: int,
    source: int,
    reading: float,
    variance: float,
    outlying: float,
    noise: float,
    chance: float,
) -> None:
    """Take in a reading of one source's level, and weigh each filter by how well it foresaw it.

    The level has jumped with about the given `chance`, and at even odds the jump took
    every source with it. The three accounts are merged into one Gaussian, which stays wide until
    other sources settle it. The variance `outlying` excuses a surprise, but doesn't weaken the
    reading: discounting outliers would bias the mean of skewed answers.
    """
    size = 2 * count
    move, by_gain, by_cross, by_jump, leap = size, size + 1, size + 2, size + 3, size + 4
    total = 0.0
    for m in range(FILTERS):
        error = reading - bank[1 + source, m]
        calm = max(bank[_cell(count, source, source), m], 0.0) + variance
        jump = _JUMP_VARIANCE * noise + error * error
        wild = calm + jump
        # A Cauchy tail, so that no reading is too far off for a jump to explain.
        if_jumped = chance * math.sqrt(calm + _JUMP_VARIANCE * noise) / wild
        loose = calm + outlying
        likelihood = math.exp(-0.5 * min(error * error / loose, 200.0)) / math.sqrt(loose)
        likelihood += if_jumped
        jumped = if_jumped / likelihood
        bank[0, m] = bank[0, m] * likelihood * math.sqrt(noise) + 1e-300
        total += bank[0, m]
        # The state moves by `move` along the covariances, and by `leap` along the jump.
        slow, quick, far = error / calm, error / wild, error * (jump / wild)
        apart, doubt = quick - slow, jumped * (1.0 - jumped)
        work[move, m], work[leap, m] = slow + jumped * apart, jumped * far
        work[by_gain, m] = doubt * apart * apart - (1.0 - jumped) / calm - jumped / wild
        work[by_cross, m] = doubt * apart * far - jumped * (jump / wild)
        work[by_jump, m] = jumped * (calm * (jump / wild) + far * far)
    for m in range(FILTERS):
        bank[0, m] /= total
    for a in range(size):
        for m in range(FILTERS):
            work[a, m] = bank[_cell(count, source, a), m]
    for a in range(size):
        with_a = 1.0 if a == source else _SHARED if a < count else 0.0
        for m in range(FILTERS):
            bank[1 + a, m] += work[a, m] * work[move, m] + with_a * work[leap, m]
        for b in range(a + 1):
            with_b = 1.0 if b == source else _SHARED if b < count else 0.0
            both, cell, mirror = min(with_a, with_b), _cell(count, a, b), _cell(count, b, a)
            for m in range(FILTERS):
                bank[cell, m] += (
                    work[a, m] * work[by_gain, m] * work[b, m]
                    + (work[a, m] * with_b + work[b, m] * with_a) * work[by_cross, m]
                    + both * work[by_jump, m]
                    - with_a * with_b * work[leap, m] * work[leap, m]
                )
            for m in range(FILTERS):
                bank[mirror, m] = bank[cell, m]


@jitable
def belief(bank: Floats, count: int, entry: int, less: int, filters: int) -> tuple[float, float]:
    """The mean and variance, over the first `filters`, of one entry of the state less another.

    A negative `less` stands for none."""
    sign, other = (1.0, less) if less >= 0 else (0.0, entry)
    own, cross, theirs = (
        _cell(count, entry, entry),
        _cell(count, entry, other),
        _cell(count, other, other),
    )
    total = mean = variance = 0.0
    origin = bank[1 + entry, 0] - sign * bank[1 + other, 0]
    for m in range(filters):
        weight, gap = bank[0, m], bank[1 + entry, m] - sign * bank[1 + other, m] - origin
        total += weight
        mean += weight * gap
        variance += weight * (
            gap * gap + bank[own, m] + sign * (bank[theirs, m] - 2.0 * bank[cross, m])
        )
    mean /= total
    return (origin + mean, max(variance / total - mean * mean, 1e-300))


@jitable
def pace(bank: Floats) -> float:
    """The variance that a step is expected to add to a level."""
    total = 0.0
    for m in range(FILTERS):
        total += bank[0, m] * _GUESSES[_PACE, m]
    return total
