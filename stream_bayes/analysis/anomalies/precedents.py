"""What a key has done before: a spread of its pairs of readings, and its usual day and week."""

import math

from stream_bayes.analysis.anomalies.tails import MEMORY
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

PAIRS = 64
_DELAY = 4  # rows for which a pair waits, so that an episode is not its own precedent
# A pair is two successive readings, with its distance from the other pairs when it was kept.
PAIR_SHAPE = (3, PAIRS + _DELAY)
_LATER, _EARLIER, _ISOLATION = range(3)
_FORGET_EVERY = MEMORY // PAIRS

DAY, WEEK = 24, 168
# The mean reading at each hour of the day, then of the week. NaN where there has been none.
PROFILE_WIDTH = DAY + WEEK
_CYCLES = 7  # how many days or weeks an hour's mean remembers


@jitable
def nearest(pairs: Floats, reading: float, previous: float) -> tuple[float, float]:
    """The distances to the nearest kept reading and to the nearest kept pair."""
    single = double = math.inf
    for place in range(PAIRS):
        later = (pairs[_LATER, place] - reading) ** 2
        single = min(single, later)
        double = min(double, later + (pairs[_EARLIER, place] - previous) ** 2)
    return math.sqrt(single), math.sqrt(double)


@jitable
def keep_pair(pairs: Floats, rows: int, reading: float, previous: float, distance: float) -> None:
    """Queue this pair, and consider keeping the one that has waited longest."""
    if rows == 1:
        for place in range(PAIRS):
            pairs[_LATER, place] = pairs[_EARLIER, place] = reading
        return
    if rows > MEMORY and rows % _FORGET_EVERY == 0:
        pairs[_ISOLATION, rows // _FORGET_EVERY % PAIRS] = -1.0
    waiting = PAIRS + rows % _DELAY
    _offer(pairs, pairs[_LATER, waiting], pairs[_EARLIER, waiting], pairs[_ISOLATION, waiting])
    _put(pairs, waiting, reading, previous, distance)


@jitable
def _offer(pairs: Floats, reading: float, previous: float, distance: float) -> None:
    """Keep this pair in place of the least isolated one, if it is further from the rest."""
    least, isolation = 0, math.inf
    for place in range(PAIRS):
        if pairs[_ISOLATION, place] < isolation:
            least, isolation = place, pairs[_ISOLATION, place]
    if distance > isolation:
        # Others may have been kept while it waited.
        distance = nearest(pairs, reading, previous)[1]
        if distance > isolation:
            _put(pairs, least, reading, previous, distance)


@jitable
def _put(pairs: Floats, place: int, reading: float, previous: float, distance: float) -> None:
    pairs[_LATER, place], pairs[_EARLIER, place] = reading, previous
    pairs[_ISOLATION, place] = distance


@jitable
def place_of(hour: float, period: int) -> int:
    return int(hour % period) + (DAY if period == WEEK else 0)


@jitable
def keep_hour(profile: Floats, hour: float, mean: float, hours_since_first: float) -> None:
    for period in (DAY, WEEK):
        place = place_of(hour, period)
        if math.isnan(profile[place]):
            profile[place] = mean
        profile[place] += (mean - profile[place]) / min(1 + hours_since_first // period, _CYCLES)
