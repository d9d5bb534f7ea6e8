"""The posterior predictive for the upper tail of one series of numbers.

Rows near each other are alike, so only the peak of each block of rows is learned. The largest
peaks are kept, and their excesses over the least of them are taken as exponential. A Gamma prior
on that rate makes the next excess Lomax.
"""

import math

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

KEPT = 32
MEMORY = 16_384  # rows, after which peaks are forgotten
_FEWEST = 4
_WILD = 4.0  # the most that one peak adds to the scale, as a multiple of it
_FORGET_EVERY = MEMORY // KEPT
# Peaks are forgotten at every 13th rank. With KEPT it has no common factor, so each has its turn.
_STRIDE = 13

# A tail is its largest peaks in falling order, and then these.
(
    _HELD,  # how many peaks it has
    _FLOOR,  # the least of them
    _EXCESS,  # the sum of their excesses over the floor
    _ROWS,
    _PEAK,  # of the current block
    _WAITING,  # the last block's peak, held back so that an episode is not its own precedent
    _RUNNER_UP,  # the largest peak turned away since one was last forgotten
    WIDTH,
) = range(KEPT, KEPT + 8)


@jitable
def surprise(tail: Floats, value: float, prior: float, step: float, block: int) -> float:
    """Minus the log probability of a peak this large in a block, or 0 up to a step past the floor.

    `prior` is the Gamma prior's rate, in the unit of the value.
    """
    excess, held, scale = value - tail[_FLOOR], tail[_HELD], tail[_EXCESS] + prior
    # A tie stays one, however a change of unit has rounded it.
    if held < _FEWEST or excess <= step + scale * 1e-9:
        return 0.0
    blocks = min(tail[_ROWS], MEMORY) / block
    # A series that has never moved has no scale, and its first move still needs a finite score.
    scale = max(scale, excess * 1e-3)
    return math.log(max(blocks / held, 1.0)) + float(held) * math.log1p(excess / scale)


@jitable
def learn(tail: Floats, value: float, prior: float, block: int) -> None:
    if tail[_ROWS] == 0:
        tail[_PEAK] = tail[_WAITING] = tail[_RUNNER_UP] = -math.inf
    rows = tail[_ROWS] = tail[_ROWS] + 1
    tail[_PEAK] = max(tail[_PEAK], value)
    if int(rows) % block == 0:
        if tail[_WAITING] > -math.inf:
            _admit(tail, tail[_WAITING], prior)
        tail[_WAITING], tail[_PEAK] = tail[_PEAK], -math.inf
    if rows > MEMORY and int(rows) % _FORGET_EVERY == 0:
        _forget(tail, int(rows) // _FORGET_EVERY * _STRIDE % KEPT)


@jitable
def _admit(tail: Floats, peak: float, prior: float) -> None:
    held, scale = int(tail[_HELD]), tail[_EXCESS] + prior
    if held == KEPT and peak <= tail[_FLOOR]:
        tail[_RUNNER_UP] = max(tail[_RUNNER_UP], peak)
        return
    if held >= _FEWEST and scale > 0:
        # Taken whole, one wild value would blind the tail until it is forgotten.
        peak = min(peak, tail[_FLOOR] + _WILD * scale)
    rank = min(held, KEPT - 1)
    while rank > 0 and tail[rank - 1] < peak:
        tail[rank] = tail[rank - 1]
        rank -= 1
    tail[rank] = peak
    tail[_HELD] = min(held + 1, KEPT)
    _total(tail)


@jitable
def _forget(tail: Floats, rank: int) -> None:
    floor = tail[_FLOOR]
    for lower in range(rank, KEPT - 1):
        tail[lower] = tail[lower + 1]
    tail[KEPT - 1] = min(tail[_RUNNER_UP], floor) if tail[_RUNNER_UP] > -math.inf else floor
    tail[_RUNNER_UP] = -math.inf
    _total(tail)


@jitable
def _total(tail: Floats) -> None:
    held = int(tail[_HELD])
    tail[_FLOOR], tail[_EXCESS] = tail[held - 1], 0.0
    for rank in range(held):
        tail[_EXCESS] += tail[rank] - tail[_FLOOR]
