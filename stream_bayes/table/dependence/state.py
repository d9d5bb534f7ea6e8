"""What a tracker of the design effect remembers, and how rows, fading and merges change it.

Besides totals over rows, it has blocks of rows, whose length doubles to keep 64 to 128 of them.
Blocks pair up like the digits of a binary counter. Each pair leaves a contrast, the squared gap
between its two means scaled to a variance per unit of size, and moves up a level as one block.
"""

import math

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats
from stream_bayes.table.dependence.course import add_mark, extend_course
from stream_bayes.table.dependence.layout import (
    CLOCK,
    CONTRASTS,
    JUMPS,
    LARGEST,
    LAST,
    LENGTH,
    LEVELS,
    MEAN,
    NOISE,
    OPEN_RESIDUAL,
    OPEN_ROWS,
    OPEN_SIZE,
    ROWS,
    SCATTER,
    SERIAL,
    SIZE,
    SQUARED_SIZES,
    SURVEY_SIZE,
    WAITING_MEAN,
    WAITING_SIZE,
    WIDTH,
)

MOST_BLOCKS = 2.0 ** (LEVELS + 1)
NO_SIZE = 1e-300  # the reciprocal of a size much below this overflows
_REVIEW_LEVEL = 3  # a review is due every 2³ blocks


@jitable
def clear(states: Floats, at: int) -> None:
    for place in range(states.shape[1]):
        states[at, place] = 0.0


@jitable
def start(states: Floats, at: int, clock: float) -> None:
    clear(states, at)
    states[at, LENGTH] = states[at, SERIAL] = 1.0
    states[at, CLOCK] = clock


@jitable
def copy_tracker(states: Floats, at: int, others: Floats, other: int) -> None:
    for place in range(states.shape[1]):
        states[at, place] = others[other, place]


@jitable
def _pool(states: Floats, at: int, rows: float, size: float, mean: float) -> float:
    """Move the totals on by some rows, and return the noise between them and the earlier ones."""
    before, earlier = states[at, MEAN], states[at, SIZE]
    gap, inverse = mean - before, 1.0 / (earlier + size)
    # Moving from the heavier mean keeps its digits when the lighter one is a faded spike.
    after = before + gap * (size * inverse) if earlier >= size else mean - gap * (earlier * inverse)
    states[at, OPEN_RESIDUAL] -= states[at, OPEN_SIZE] * (after - before)
    states[at, ROWS] += rows
    states[at, SIZE], states[at, MEAN] = earlier + size, after
    return float(gap * (earlier * inverse) * gap * size)


@jitable
def _extend_block(states: Floats, at: int, rows: float, size: float, mean: float) -> None:
    states[at, OPEN_ROWS] += rows
    states[at, OPEN_SIZE] += size
    states[at, OPEN_RESIDUAL] += size * (mean - states[at, MEAN])


@jitable
def add_row(states: Floats, at: int, mean: float, size: float, weight: float) -> None:
    jump = size * (mean - states[at, MEAN]) - states[at, LAST]
    states[at, JUMPS] += jump * jump if states[at, ROWS] >= 0.5 else 0.0
    noise = _pool(states, at, 1.0, size, mean)
    _extend_block(states, at, 1.0, size, mean)
    states[at, LAST] = size * (mean - states[at, MEAN])
    states[at, NOISE] += noise
    states[at, SCATTER] += noise * size
    states[at, SURVEY_SIZE] += weight * size
    states[at, SQUARED_SIZES] += size * size


@jitable
def add_summary(states: Floats, at: int, rows: float, mean: float, squares: float) -> float:
    """Add unweighted rows of size 1 that fit in the open block, all but their jumps. Returns the
    noise that they bring."""
    noise = _pool(states, at, rows, rows, mean) + squares
    _extend_block(states, at, rows, rows, mean)
    states[at, NOISE] += noise
    states[at, SCATTER] += noise
    states[at, SURVEY_SIZE] += rows
    states[at, SQUARED_SIZES] += rows
    return noise


@jitable
def add_run(
    states: Floats, at: int, summary: tuple[float, float, float], jumps: float, values: Floats
) -> None:
    """As `add_summary`, for these values, with the sum of the squared jumps between them."""
    jump = values[0] - states[at, MEAN] - states[at, LAST]
    states[at, JUMPS] += jumps + (jump * jump if states[at, ROWS] >= 0.5 else 0.0)
    add_summary(states, at, *summary)
    states[at, LAST] = values[-1] - states[at, MEAN]


@jitable
def _carry(states: Floats, at: int, level: int, mean: float, size: float) -> None:
    while level < LEVELS and states[at, WAITING_SIZE + level] > 0.0:
        other = states[at, WAITING_SIZE + level]
        gap, share = states[at, WAITING_MEAN + level] - mean, other / (size + other)
        contrast = gap * share * gap * size
        states[at, CONTRASTS + level] += contrast
        states[at, LARGEST + level] = max(states[at, LARGEST + level], contrast)
        states[at, WAITING_SIZE + level] = states[at, WAITING_MEAN + level] = 0.0
        mean, size, level = mean + gap * share, size + other, level + 1
    states[at, WAITING_MEAN + level], states[at, WAITING_SIZE + level] = mean, size


@jitable
def lengthen(states: Floats, at: int, rows: float) -> None:
    """Double the blocks until they can hold `rows`. Each time the lowest level goes, and the
    block that waited there is open again."""
    while rows >= MOST_BLOCKS * states[at, LENGTH]:
        size = states[at, WAITING_SIZE]
        if size > 0.0:
            _extend_block(states, at, states[at, LENGTH], size, states[at, WAITING_MEAN])
        for place in range(CONTRASTS, WIDTH - 1):
            states[at, place] = states[at, place + 1]
        for end in (LARGEST, WAITING_MEAN, WAITING_SIZE, WIDTH):
            states[at, end - 1] = 0.0
        states[at, LENGTH] *= 2.0


@jitable
def _shorten(states: Floats, at: int) -> None:
    """Halve the blocks. The new lowest level starts out like the one above it."""
    largest = states[at, LARGEST]
    for place in range(WIDTH - 1, CONTRASTS, -1):
        states[at, place] = states[at, place - 1]
    states[at, CONTRASTS] *= 2.0
    states[at, LARGEST] = largest
    states[at, WAITING_MEAN] = states[at, WAITING_SIZE] = 0.0
    states[at, LENGTH] *= 0.5
    states[at, OPEN_ROWS] = min(states[at, OPEN_ROWS], states[at, LENGTH] - 1.0)


@jitable
def fade_tracker(states: Floats, at: int, kept: float) -> None:
    """Blocks follow the number of rows that are left, so they never outgrow the memory."""
    for place in (ROWS, SIZE, SURVEY_SIZE, NOISE, SCATTER, JUMPS):
        states[at, place] *= kept
    for place in range(CONTRASTS, WAITING_MEAN):
        states[at, place] *= kept
    states[at, SQUARED_SIZES] *= kept * kept
    while states[at, LENGTH] > 1.0 and states[at, ROWS] < 0.25 * MOST_BLOCKS * states[at, LENGTH]:
        _shorten(states, at)


@jitable
def _latest_mean(states: Floats, at: int, mean: float, size: float) -> float:
    """The mean of a new block and those that wait below the review level; NaN if one is absent."""
    total, gaps = size, 0.0
    for level in range(_REVIEW_LEVEL):
        waiting = states[at, WAITING_SIZE + level]
        if waiting <= 0.0:
            return math.nan
        total += waiting
        gaps += waiting * (states[at, WAITING_MEAN + level] - mean)
    return mean + gaps / total


@jitable
def close_block(states: Floats, at: int) -> float:
    """Enter the open block if it is full. Returns NaN or, when a review is due, how far the
    blocks since the last one lie from the mean."""
    if states[at, OPEN_ROWS] < states[at, LENGTH]:
        return math.nan
    lengthen(states, at, states[at, ROWS])
    size = states[at, OPEN_SIZE]
    if states[at, OPEN_ROWS] < states[at, LENGTH] or size <= 0.0:
        return math.nan
    mean = states[at, MEAN] + states[at, OPEN_RESIDUAL] / size
    latest = _latest_mean(states, at, mean, size)
    _carry(states, at, 0, mean, size)
    add_mark(states, at, states[at, ROWS], states[at, SIZE], states[at, MEAN])
    # A merge can overfill a block. The next is then shorter, so that rows still count blocks.
    states[at, OPEN_ROWS] -= states[at, LENGTH]
    states[at, OPEN_SIZE] = states[at, OPEN_RESIDUAL] = 0.0
    return float(latest - states[at, MEAN])


@jitable
def _join_blocks(states: Floats, at: int, others: Floats, other: int) -> None:
    for level in range(LEVELS):
        states[at, CONTRASTS + level] += others[other, CONTRASTS + level]
        largest = others[other, LARGEST + level]
        states[at, LARGEST + level] = max(states[at, LARGEST + level], largest)
    for level in range(LEVELS + 1):
        size = others[other, WAITING_SIZE + level]
        if size > 0.0:
            _carry(states, at, level, others[other, WAITING_MEAN + level], size)
    _extend_block(
        states, at, others[other, OPEN_ROWS], others[other, OPEN_SIZE], others[other, MEAN]
    )
    states[at, OPEN_RESIDUAL] += others[other, OPEN_RESIDUAL]
    close_block(states, at)


@jitable
def join(states: Floats, at: int, others: Floats, other: int) -> None:
    """Merge two trackers that both hold rows. The other one is changed too."""
    own_rows, rows, size = states[at, ROWS], others[other, ROWS], others[other, SIZE]
    longest = max(states[at, LENGTH], others[other, LENGTH])
    room = max(own_rows + rows, 0.5 * MOST_BLOCKS * longest)
    lengthen(states, at, room)
    lengthen(others, other, room)
    row_size = size / rows if rows <= own_rows else states[at, SIZE] / own_rows
    extend_course(states, at, others, other)
    noise = _pool(states, at, rows, size, others[other, MEAN])
    states[at, NOISE] += others[other, NOISE] + noise
    states[at, SCATTER] += others[other, SCATTER] + noise * row_size
    states[at, JUMPS] += others[other, JUMPS] + 2.0 * noise * row_size
    states[at, SURVEY_SIZE] += others[other, SURVEY_SIZE]
    states[at, SQUARED_SIZES] += others[other, SQUARED_SIZES]
    states[at, LAST] = others[other, LAST]
    _join_blocks(states, at, others, other)
