"""From what a tracker remembers to a design effect and its degrees of freedom.

The design effect is a dispersion times a serial factor. The dispersion is the rows' own variance
over the model's, and follows every row. The serial factor is the variance of long blocks over
that of rows, and is reviewed every eight blocks. Each stays at 1 until the evidence for it stands
out from chance, and is then let in gradually, so that independent rows keep the exact interval.

Contrasts pooled from one level up give the variance of batch means of that level's length. Their
ratio to the level's own is (1 + r) / (1 - r), where r is the correlation of neighbouring blocks,
and corrects for blocks that are too short. The thresholds are set by simulate_dependence.py.
"""

import math

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats
from stream_bayes.table.dependence.layout import (
    CONTRASTS,
    JUMPS,
    LARGEST,
    LENGTH,
    LEVELS,
    ROWS,
    SCATTER,
    SERIAL,
    SERIAL_DOUBT,
    SIZE,
    SQUARED_SIZES,
    TAIL_DOUBT,
)

# Up to this block length, the correlation of neighbouring rows counts as evidence too.
SHORT_BLOCK = 4.0
# The standard errors of evidence at which a finding starts to count, and at which it counts fully.
_DISPERSED = (0.9, 2.5)
_CORRELATED = (1.65, 2.65)
_STILL_GROWING = (1.3, 2.3)
# A level's largest contrast may be cut to this many times the expected one,
_CAP = 12.0
# but by no more than a step would add whose height is this many times the latest blocks' shift.
_STEP_HEIGHT = 3.5
_MOST_EFFECT = 1e250  # leaves room to square the widening

# One number for each of the four lowest levels, and then the sum over all levels.
ByLevel = tuple[float, float, float, float, float]


@jitable
def _ramp(value: float, ends: tuple[float, float]) -> float:
    """0 up to the first end and for NaN, 1 from the second, and a straight line between."""
    return min((value - ends[0]) * (1.0 / (ends[1] - ends[0])), 1.0) if value > ends[0] else 0.0


@jitable
def _excess(ratio: float, freedom: float) -> float:
    """How many standard errors a mean square lies above 1, judged by its square root."""
    return (math.sqrt(max(ratio, 0.0)) - 1.0) * math.sqrt(2.0 * freedom)


@jitable
def _effective_rows(states: Floats, at: int) -> float:
    squares = states[at, SQUARED_SIZES]
    return float(
        states[at, SIZE] / squares * states[at, SIZE] if squares > 0.0 else states[at, ROWS]
    )


@jitable
def _pairs(blocks: int) -> ByLevel:
    total = 0
    for level in range(LEVELS):
        total += blocks >> (level + 1)
    return (
        float(blocks >> 1),
        float(blocks >> 2),
        float(blocks >> 3),
        float(blocks >> 4),
        float(total),
    )


@jitable
def _capped(
    states: Floats, at: int, level: int, blocks: int, unit: float, step: float, expected: float
) -> tuple[float, float]:
    """A level's sum of contrasts without a step's, and the contrast to expect a level higher.

    A lasting step falls within one pair at each level, where dependence shows in many. Left in,
    it would widen the very interval that should reveal it. A burst that is over stays in.
    """
    pairs = blocks >> (level + 1)
    if not pairs:
        return 0.0, expected
    largest = states[at, LARGEST + level] * unit
    rest = max(states[at, CONTRASTS + level] * unit - largest, 0.0)
    typical = max((rest + 4.0 * expected) / (pairs + 3.0), expected)
    growth = min(typical / expected, 2.0) if expected > 0.0 else 1.0
    kept = max(min(largest, _CAP * typical), largest - step * (1 << level))
    return rest + kept, typical * growth * growth


@jitable
def _contrasts(states: Floats, at: int, blocks: int, unit: float, shift: float) -> ByLevel:
    height = _STEP_HEIGHT * shift
    step = height * unit * height * 0.5 * states[at, SIZE] / blocks
    first, expected = _capped(states, at, 0, blocks, unit, step, 0.0)
    second, expected = _capped(states, at, 1, blocks, unit, step, expected)
    third, expected = _capped(states, at, 2, blocks, unit, step, expected)
    fourth, expected = _capped(states, at, 3, blocks, unit, step, expected)
    total = first + second + third + fourth
    for level in range(4, LEVELS):
        higher, expected = _capped(states, at, level, blocks, unit, step, expected)
        total += higher
    return first, second, third, fourth, total


@jitable
def _evidence(states: Floats, at: int, sums: ByLevel, pairs: ByLevel, largest: float) -> float:
    """For serial dependence, in standard errors. `largest` is the top contrast's share of the
    lowest level. It is high where events are rare, and two that meet by chance are discounted."""
    chance = 1.3 * max(largest - 4.0 / pairs[0], 0.0)
    evidence = 0.0
    if states[at, LENGTH] <= SHORT_BLOCK:
        correlation = 1.0 - 0.5 * states[at, JUMPS] / states[at, SCATTER]
        evidence = (correlation - 0.5 * chance) * math.sqrt(states[at, ROWS])
    total, count = sums[-1], pairs[-1]
    for level in range(4):
        if count > pairs[level]:
            evidence = max(evidence, _excess(total / count - chance, count) - 0.25 * level)
        total, count = total - sums[level], count - pairs[level]
    return evidence


@jitable
def _long_run(sums: ByLevel, pairs: ByLevel, length: float) -> tuple[float, float]:
    """The serial factor and its doubt, from the highest level at which variance still grows."""
    factor = doubt = 0.0
    # Averaging smooths: means of blocks look more persistent than the rows behind them are.
    damping = 0.75 if length > 1.0 else 1.0
    total, count = sums[-1], pairs[-1]
    for level in range(4):
        if count <= pairs[level]:
            break
        pooled = total / count
        total, count = total - sums[level], count - pairs[level]
        growth = total * pairs[level] / (count * sums[level]) if sums[level] > 0.0 else 1.0
        growth = max(min(growth, count), 1.0)
        estimate = pooled * (1.0 + damping * (growth - 1.0))
        if estimate > factor:
            trust = _ramp(_excess(growth, 0.5 * count), _STILL_GROWING) if level else 1.0
            factor += trust * (estimate - factor)
            doubt += trust * max(min(0.85 * growth / count, 0.5) - doubt, 0.0)
    return factor, doubt


@jitable
def _allow_for_cancelling(states: Floats, at: int, pairs: ByLevel, unit: float) -> None:
    """Rows may offset their neighbours, as a minute's counts of failures and successes do when
    they come as two weighted rows. Then blocks vary far less than rows would suggest."""
    total, count = 0.0, pairs[-1] - pairs[0] - pairs[1]
    for level in range(2, LEVELS):
        total += states[at, CONTRASTS + level] * unit
    if count >= 14.0 and total < 0.3 * count and _effective_rows(states, at) >= 32.0:
        pooled = total / count
        belief = _ramp(-pooled, (-0.3, -0.15))
        states[at, SERIAL] = 1.0 - belief + belief * pooled
        states[at, SERIAL_DOUBT] = belief / count


@jitable
def review(states: Floats, at: int, shift: float) -> None:
    """Estimate the serial factor anew. The latest blocks lie `shift` from the mean."""
    rows, scatter = states[at, ROWS], states[at, SCATTER]
    states[at, SERIAL], states[at, SERIAL_DOUBT], states[at, TAIL_DOUBT] = 1.0, 0.0, 0.0
    blocks = int(rows / states[at, LENGTH])
    if blocks < 8 or not 0.0 < scatter < math.inf:
        return
    unit = states[at, SIZE] / scatter * (1.0 - 1.0 / rows)  # makes the rows' variance 1
    sums, pairs = _contrasts(states, at, blocks, unit, shift), _pairs(blocks)
    lowest = states[at, CONTRASTS]
    largest = states[at, LARGEST] / lowest if lowest > 0.0 else 0.0
    # A variance that rests on a few outliers is poorly known, however many rows there are.
    outlying = _ramp(largest * pairs[0], (4.0, 8.0))
    states[at, TAIL_DOUBT] = outlying * min(1.5 * largest * largest, 0.25)
    belief = _ramp(_evidence(states, at, sums, pairs, largest), _CORRELATED)
    if belief == 0.0:
        _allow_for_cancelling(states, at, pairs, unit)
        return
    factor, doubt = _long_run(sums, pairs, states[at, LENGTH])
    if factor > 1.0:
        states[at, SERIAL] = serial = 1.0 + belief * (factor - 1.0)
        states[at, SERIAL_DOUBT] = belief * doubt * (1.0 - 1.0 / serial)


@jitable
def design_effect(states: Floats, at: int, dispersion: float) -> tuple[float, float]:
    """With its degrees of freedom, from the rows' variance over the model's."""
    doubt, excess = states[at, SERIAL_DOUBT], dispersion - 1.0
    dispersion = min(dispersion, 1.0)
    # Most independent rows stop at this test, which spares them the divisions below.
    if excess > 0.0 and states[at, ROWS] * excess * excess > _DISPERSED[0] * _DISPERSED[0]:
        spare = max(_effective_rows(states, at) - 1.0, 1.0)
        dispersion += excess * _ramp(excess * math.sqrt(0.5 * spare), _DISPERSED)
        own_doubt = (dispersion - 1.0) * (1.0 + spare * states[at, TAIL_DOUBT])
        doubt = max(doubt, min(own_doubt / (dispersion * spare), 1.0))
    effect = dispersion * states[at, SERIAL]
    if effect > 1.0:
        return min(effect, _MOST_EFFECT), 1.0 / doubt if doubt > 0.0 else math.inf
    return 1.0, math.inf
