"""A bank of Kalman filters, one for each guess at how the truth and the biases move.

A filter's state is the levels of the `count` sources, and then their slopes. The anchor's level
is the truth, and a bias is the gap to it. A bank is one array whose last axis runs over the
filters, so that loops over them use SIMD. Its lines are the weights, the states and their
covariances.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_bayes.analysis.audit.guesses import BEND, CHANCE, DRIFT, FILTERS, GUESSES, PACE, WOBBLE
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Ids

_WEIGHT, _STATE = 0, 1
_TREND_AGE = 100.0  # steps for which a slope has wandered before the first row
_JUMP_VARIANCE, _SHARED = 0.3**2, 0.5
# The lines of `observe`'s scratch array. A reading moves a state by `_MOVE` times its covariance
# with the level that was read, and by `_LEAP` times its share in a jump. The next three multiply
# the products of those two in the covariances. The last lines hold the covariances beforehand.
_ERROR, _CALM, _LIKELIHOOD, _MOVE, _LEAP, _BY_GAIN, _BY_CROSS, _BY_JUMP, _BEFORE = range(9)


class Reading(NamedTuple):
    level: float
    variance: float
    # More variance that excuses a surprise, but doesn't weaken the reading: discounting outliers
    # would bias the mean of skewed answers.
    outlying: float
    noise: float  # of one answer
    jump_chance: float


class Move(NamedTuple):
    steps: float
    stretch: float  # a step's length over what it was, or 0 the first time
    noise: float  # of one answer
    anchor_variance: float  # of the anchor's readings in a step
    switch: float  # the chance that the pace or the habit has changed meanwhile


def shapes(count: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """The shapes of a bank of filters for `count` sources, and of its scratch array."""
    return (_cell(count, 2 * count, 0), FILTERS), (_BEFORE + 2 * count, FILTERS)


def copied_lines(count: int, like: Ids, partners: Ids) -> Ids:
    """For each line of a bank with other sources, the line to copy from one with `count`. Source a
    is a copy of `like[a]`, and varies with source b as that did with `partners[a, b]`."""
    entries = np.concatenate([like, like + count])
    others = (
        np.tile(np.broadcast_to(partners, (len(like),) * 2), (2, 2)) + entries - np.tile(like, 2)
    )
    covariances = _STATE + 2 * count * (1 + entries[:, None]) + others
    return np.concatenate([[_WEIGHT], _STATE + entries, covariances.ravel()])


def widening_lines(count: int, wider: int) -> Ids:
    """Sources with no rows are all alike, so new ones stand to each other as the last two do."""
    like = np.minimum(np.arange(wider), count - 1)
    are_new = (np.minimum.outer(like, like) == count - 1) & ~np.eye(wider, dtype=bool)
    return copied_lines(count, like, like - are_new)


@jitable
def _cell(count: int, a: int, b: int) -> int:
    """The line that holds the covariance of two entries of the state."""
    return _STATE + 2 * count * (1 + a) + b


@jitable
def start(bank: Floats) -> None:
    for line in range(len(bank)):
        for m in range(FILTERS):
            bank[line, m] = GUESSES[CHANCE, m] if line == _WEIGHT else 0.0


@jitable
def copy(bank: Floats, into: Floats) -> None:
    for line in range(len(bank)):
        for m in range(FILTERS):
            into[line, m] = bank[line, m]


@jitable
def rescale(bank: Floats, count: int, factor: float) -> None:
    for line in range(_cell(count, 0, 0), len(bank)):
        for m in range(FILTERS):
            bank[line, m] *= factor


@jitable
def _spread(line: int, m: int, together: float, alone: float, missed: float) -> float:
    spread: float = GUESSES[line, m] * together + GUESSES[line + 1, m] * alone
    return spread + float(GUESSES[line + 2, m]) * missed


@jitable
def advance(bank: Floats, count: int, anchor: int, move: Move) -> None:
    steps, stretch, noise, anchor_variance, switch = move
    for m in range(FILTERS):
        bank[_WEIGHT, m] += switch * (1.0 / FILTERS - bank[_WEIGHT, m])
    age = 0.0 if stretch else _TREND_AGE
    for a in range(count):
        for m in range(FILTERS):
            bank[_STATE + count + a, m] *= stretch
            bank[_STATE + a, m] += steps * bank[_STATE + count + a, m]
        for b in range(count):
            alone = noise if a == b and a != anchor else 0.0
            missed = anchor_variance if a == b and a == anchor else 0.0
            # The covariances of a's level (l) or slope (s) with b's.
            ll, ls = _cell(count, a, b), _cell(count, a, count + b)
            sl, ss = _cell(count, count + a, b), _cell(count, count + a, count + b)
            for m in range(FILTERS):
                drift = _spread(DRIFT, m, noise, alone, missed)
                bend = _spread(BEND, m, noise, alone, missed)
                slopes = bank[ss, m] * stretch * stretch + age * bend
                one, other = bank[ls, m] * stretch, bank[sl, m] * stretch
                bank[ll, m] += steps * (one + other + drift + steps * (slopes + bend * steps / 3))
                bank[ls, m] = one + steps * (slopes + bend * steps / 2)
                bank[sl, m] = other + steps * (slopes + bend * steps / 2)
                bank[ss, m] = slopes + steps * bend


@jitable
def introduce(bank: Floats, count: int, source: int, reading: Reading) -> None:
    """A source's first reading sets its level, and says nothing of the others'."""
    for m in range(FILTERS):
        bank[_STATE + source, m] = reading.level
        for a in range(2 * count):
            bank[_cell(count, source, a), m] = bank[_cell(count, a, source), m] = 0.0
        wobble = GUESSES[WOBBLE, m] * reading.noise
        bank[_cell(count, source, source), m] = reading.variance + wobble


@jitable
def observe(bank: Floats, scratch: Floats, count: int, source: int, reading: Reading) -> None:
    """Take in a reading of one source's level, and weigh each filter by how well it foresaw it.

    The level may have jumped, and at even odds the jump took every source with it. The three
    accounts are merged into one Gaussian, which stays wide until other sources settle it.
    """
    _weigh(bank, scratch, count, source, reading)
    _correct(bank, scratch, count, source)


@jitable
def _weigh(bank: Floats, scratch: Floats, count: int, source: int, reading: Reading) -> None:
    own, least_jump = _cell(count, source, source), _JUMP_VARIANCE * reading.noise
    # The error's variance is `calm` without a jump, and `calm + jump` with one.
    for m in range(FILTERS):
        scratch[_ERROR, m] = error = reading.level - bank[_STATE + source, m]
        calm = max(bank[own, m], 0.0) + reading.variance + GUESSES[WOBBLE, m] * reading.noise
        scratch[_CALM, m] = calm
        scratch[_LIKELIHOOD, m] = min(error * error / (calm + reading.outlying), 200.0)
    for m in range(FILTERS):  # apart, as the other loops would lose their SIMD
        scratch[_LIKELIHOOD, m] = math.exp(-0.5 * scratch[_LIKELIHOOD, m])
    for m in range(FILTERS):
        error, calm = scratch[_ERROR, m], scratch[_CALM, m]
        jump = least_jump + error * error
        by_calm, by_wild = 1.0 / calm, 1.0 / (calm + jump)
        if_calm = scratch[_LIKELIHOOD, m] / math.sqrt(calm + reading.outlying)
        # A Cauchy tail, so that no reading is too far off for a jump to explain.
        if_jumped = reading.jump_chance * math.sqrt(calm + least_jump) * by_wild
        jumped, share = if_jumped / (if_calm + if_jumped), jump * by_wild
        apart, far, doubt = error * (by_wild - by_calm), error * share, jumped * (1.0 - jumped)
        scratch[_LIKELIHOOD, m] = (if_calm + if_jumped) * math.sqrt(reading.noise)
        scratch[_MOVE, m], scratch[_LEAP, m] = error * by_calm + jumped * apart, jumped * far
        scratch[_BY_GAIN, m] = doubt * apart * apart - (1.0 - jumped) * by_calm - jumped * by_wild
        scratch[_BY_CROSS, m] = doubt * apart * far - jumped * share
        scratch[_BY_JUMP, m] = jumped * (calm * share + far * far)
    total = 0.0
    for m in range(FILTERS):
        bank[_WEIGHT, m] = bank[_WEIGHT, m] * scratch[_LIKELIHOOD, m] + 1e-300
        total += bank[_WEIGHT, m]
    for m in range(FILTERS):
        bank[_WEIGHT, m] /= total


@jitable
def _correct(bank: Floats, scratch: Floats, count: int, source: int) -> None:
    for a in range(2 * count):
        for m in range(FILTERS):
            scratch[_BEFORE + a, m] = bank[_cell(count, source, a), m]
    for a in range(2 * count):
        a_jumps = 1.0 if a == source else _SHARED if a < count else 0.0
        for m in range(FILTERS):
            move = scratch[_BEFORE + a, m] * scratch[_MOVE, m]
            bank[_STATE + a, m] += move + a_jumps * scratch[_LEAP, m]
        for b in range(a + 1):
            b_jumps = 1.0 if b == source else _SHARED if b < count else 0.0
            cell, mirror = _cell(count, a, b), _cell(count, b, a)
            for m in range(FILTERS):
                with_a, with_b = scratch[_BEFORE + a, m], scratch[_BEFORE + b, m]
                bank[cell, m] += (
                    with_a * scratch[_BY_GAIN, m] * with_b
                    + (with_a * b_jumps + with_b * a_jumps) * scratch[_BY_CROSS, m]
                    + min(a_jumps, b_jumps) * scratch[_BY_JUMP, m]
                    - a_jumps * b_jumps * scratch[_LEAP, m] * scratch[_LEAP, m]
                )
            for m in range(FILTERS if a != b else 0):
                bank[mirror, m] = bank[cell, m]


@jitable
def belief(bank: Floats, count: int, entry: int) -> tuple[float, float]:
    """The mean and variance, over all filters, of one entry of the state."""
    origin, own, shift, square = bank[_STATE + entry, 0], _cell(count, entry, entry), 0.0, 0.0
    for m in range(FILTERS):
        gap = bank[_STATE + entry, m] - origin
        shift += bank[_WEIGHT, m] * gap
        square += bank[_WEIGHT, m] * (gap * gap + bank[own, m])
    return (origin + shift, max(square - shift * shift, 1e-300))


@jitable
def gap_between(bank: Floats, count: int, a: int, b: int, filters: int) -> tuple[float, float]:
    """The same for one entry less another, over the first `filters`."""
    aa, bb, ab = _cell(count, a, a), _cell(count, b, b), _cell(count, a, b)
    origin, total, shift, square = bank[_STATE + a, 0] - bank[_STATE + b, 0], 0.0, 0.0, 0.0
    for m in range(filters):
        gap = bank[_STATE + a, m] - bank[_STATE + b, m] - origin
        total += bank[_WEIGHT, m]
        shift += bank[_WEIGHT, m] * gap
        square += bank[_WEIGHT, m] * (gap * gap + bank[aa, m] + bank[bb, m] - 2.0 * bank[ab, m])
    shift /= total
    return (origin + shift, max(square / total - shift * shift, 1e-300))


@jitable
def pace(bank: Floats) -> float:
    """The variance that a step is expected to add to a level."""
    total = 0.0
    for m in range(FILTERS):
        total += bank[_WEIGHT, m] * GUESSES[PACE, m]
    return total
