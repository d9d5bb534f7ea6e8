"""Takes rows into their streams' filters, and scores each filter by the family's deviance."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from stream_bayes.analysis.changes import noise, odds
from stream_bayes.analysis.changes.filters import (
    INDEPENDENT,
    KINDS,
    LEVEL,
    LEVEL_VARIANCE,
    ODDS,
    advance,
    forecast,
    loosen,
)
from stream_bayes.analysis.changes.noise import (
    BEGAN,
    CALM_PERSISTENCE,
    LAST,
    LEADER,
    SEEN,
    STARTS,
    STEPS,
    STREAK,
    limit_of,
    note_lean,
    note_noise,
    note_outlier,
    pace,
    scale_of,
)
from stream_bayes.analysis.changes.odds import (
    add_start,
    begin_run,
    begin_stream,
    is_sure,
    likeliest,
    settle,
)
from stream_bayes.families.algebra import algebra
from stream_bayes.families.capabilities import Averages
from stream_bayes.special.means import median_of_three
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags, Floats, Ids

_WARM_UP = 20  # rows before a change can begin
# How far one row can move a filter's log odds.
_MOST_GAIN = 4.0  # a candidate's, so that a spike is not taken for a change
_MOST_STEADY_GAIN = 1.5  # a steady filter's, so that a step is not taken for dependence
_MOST_LOSS = 20.0
_CHANGE_VARIANCE = 3.0  # the prior variance of a change, as a multiple of one row's
_CHANGE_EVENTS = 0.8  # for a rate near a bound, that prior is worth so many events
_ADDED_EVENTS = 5.0  # and expects a rare rate to double, plus so many events
_FAR = 1.5  # a row is far out at this multiple of the limit for outliers
_MARGIN = 0.1  # a forecast keeps this share of the average's distance from a bound

Variance = Callable[[float], float]
Deviance = Callable[[float, float, float], float]
Stream = tuple[Floats, Floats, Floats, Floats]  # notes, steady, starts and since


class Traits(NamedTuple):
    lowest: float
    highest: float
    known_noise: bool
    counts: bool  # whether values are numbers of events


class Tamed(NamedTuple):
    """A row, made ready to be scored by the filters."""

    value: float  # for a unit of size, and clipped if it is an outlier
    size: float
    scale: float  # the noise variance, as a multiple of what the family expects
    low: float  # the bounds of a forecast
    high: float
    sparse: bool  # less than one event is expected, so doubt about the level adds no variance
    far: bool


@jitable
def _average(steady: Floats, traits: Traits) -> float:
    """The average since the last change, kept off the bounds by half an event."""
    level, doubt = steady[INDEPENDENT, LEVEL], steady[INDEPENDENT, LEVEL_VARIANCE]
    gap = min(doubt, traits.highest - traits.lowest) / 2.0 if traits.counts else 1e-100
    return float(min(max(level, traits.lowest + gap), traits.highest - max(gap, 1e-12)))


@jitable
def _change_prior(
    steady: Floats, traits: Traits, variance: Variance, row: Tamed
) -> tuple[float, float]:
    """The mean and the variance of a change. Rare events have more room to rise than to fall."""
    average, widest = _average(steady, traits), _CHANGE_VARIANCE / row.size
    if traits.lowest == -math.inf:
        return 0.0, widest
    below, above = average - traits.lowest, traits.highest - average
    room, doubt = min(below, above), steady[INDEPENDENT, LEVEL_VARIANCE]
    rise = min(room + _ADDED_EVENTS * doubt, abs(above - below) / 2.0) if row.sparse else 0.0
    shift = math.copysign(rise, above - below)
    near_bound = (room + rise) / variance(average + shift) * (room + rise) / _CHANGE_EVENTS
    return shift, min(near_bound / row.scale, widest)


@jitable
def _tame(stream: Stream, traits: Traits, variance: Variance, value: float, size: float) -> Tamed:
    notes, steady, _, _ = stream
    leader, average = int(notes[LEADER]), _average(steady, traits)
    scale = scale_of(notes, steady[leader, odds.ERROR], traits.known_noise)
    low = (1.0 - _MARGIN) * traits.lowest + _MARGIN * average
    high = (1.0 - _MARGIN) * traits.highest + _MARGIN * average
    expected = min(max(forecast(steady[leader], leader), low), high)
    unit = math.sqrt(variance(expected) / size)
    distance = abs(value - expected) / unit
    # Two events more or less are never an outlier.
    limit = max(limit_of(notes, scale, distance), 2.0 * traits.counts / (size * unit))
    note_outlier(notes, distance, limit, abs(value - notes[LAST]) / unit)
    value = min(max(value, expected - limit * unit), expected + limit * unit)
    if scale == 0.0:
        scale = size * (value - expected) ** 2 / (notes[SEEN] - noise.FIRST_ROWS)
    else:
        note_lean(notes, (value - expected) / (unit * math.sqrt(scale)))
    sparse = traits.counts and size * variance(average) < 1.0
    value = value if traits.counts else max(value, low)  # a wait of 0 has no deviance
    far = notes[STREAK] == 1.0 and distance > _FAR * limit
    return Tamed(value, size, scale, low, high, sparse, far)


@jitable
def _score(
    state: Floats, kind: int, row: Tamed, variance: Variance, deviance: Deviance
) -> tuple[float, float]:
    """Take a row into a filter. Gives minus its log likelihood, and its squared error."""
    expected, widening = advance(state, kind, row.value, row.size)
    if row.scale == 0.0:
        return 0.0, 0.0
    expected, widening = min(max(expected, row.low), row.high), 1.0 if row.sparse else widening
    misfit = deviance(row.value * row.size, row.size, expected) / (row.scale * widening)
    # This term is 0 on average. Without it, each rare event would pass for excess noise.
    skew = (variance(row.value) - variance(2.0 * expected - row.value)) / 2.0
    error = (row.size * (row.value - expected) ** 2 - skew) / (variance(expected) * widening)
    return (misfit + math.log(widening)) / 2.0, error


@jitable
def _weigh(stream: Stream, row: Tamed, variance: Variance, deviance: Deviance) -> None:
    """Move each filter's odds by how much better than the leader it foresaw the row."""
    notes, steady, starts, _ = stream
    leader, best = int(notes[LEADER]), likeliest(starts, notes[STARTS] - 1.0)  # not the newest
    par, own_error = _score(steady[leader], leader, row, variance, deviance)
    for at in range(int(notes[STARTS])):
        kind = int(starts[at, odds.KIND])
        loss, error = _score(starts[at], kind, row, variance, deviance)
        # The kind that fits best from row to row may still understate slow swings.
        gain = (par - loss) / (1.0 if kind == INDEPENDENT else max(notes[CALM_PERSISTENCE], 1.0))
        starts[at, ODDS] *= math.exp(min(max(gain, -_MOST_LOSS), _MOST_GAIN))
        if at < notes[STARTS] - 1.0 and row.scale > 0.0:
            starts[at, odds.MISFIT] += error / row.scale
        own_error = error if at == best else own_error  # so a step is not taken for noise
    learns = notes[STREAK] < 2.0 or steady[leader, odds.ERROR] == 0.0
    share = pace(notes, noise.NOISE_ROWS) * learns
    for kind in range(KINDS):
        loss, error = par, own_error
        if kind != leader:
            loss, error = _score(steady[kind], kind, row, variance, deviance)
        steady[kind, ODDS] *= math.exp(min(max(par - loss, -_MOST_STEADY_GAIN), _MOST_STEADY_GAIN))
        steady[kind, odds.ERROR] += (error - steady[kind, odds.ERROR]) * share
    if learns:
        note_noise(notes, row.value, own_error)


@jitable
def _take(
    stream: Stream,
    traits: Traits,
    variance: Variance,
    deviance: Deviance,
    hazard: float,
    value: float,
    size: float,
) -> None:
    notes, steady, starts, since = stream
    notes[SEEN] += 1.0
    if notes[SEEN] == noise.FIRST_ROWS:
        median = median_of_three(notes[noise.BEFORE_LAST], notes[LAST], value)
        begin_stream(notes, steady, median, size)
    elif notes[SEEN] > noise.FIRST_ROWS:
        row = _tame(stream, traits, variance, value, size)
        if notes[SEEN] > _WARM_UP:
            add_start(notes, steady, starts, since, hazard, row.far)
            shift, spread = _change_prior(steady, traits, variance, row)
            loosen(starts[int(notes[STARTS]) - 1], int(notes[LEADER]), shift, spread)
        if row.scale > 0.0 or not row.far:
            _weigh(stream, row, variance, deviance)
        settle(notes, steady, starts, hazard)
    notes[noise.BEFORE_LAST], notes[LAST] = notes[LAST], value


@jitable
def _survey_worth(notes: Floats, weight: float) -> float:
    """Rescale a survey weight, so that the weights add up to Kish's effective sample size."""
    notes[noise.WEIGHTS] += weight
    notes[noise.MEAN_WEIGHT] += (weight - notes[noise.MEAN_WEIGHT]) * weight / notes[noise.WEIGHTS]
    return float(weight / notes[noise.MEAN_WEIGHT])


@functools.cache
def watch(family: type[Averages], survey: bool) -> Kernel[..., None]:
    """Notes for each row whether it shows a change and how many rows ago the latest began. At a
    change it fills in `restarts`, unless that has no columns."""
    _, _, load, store, lift, merge, *_ = algebra(family, survey)
    variance, deviance = family.unit_variance, family.deviance
    (lowest, highest), known = map(float, family.shape.support), family.known_noise
    counts = family.size_name is not None

    def watch(
        arrays: Stream,
        hazard: float,
        ids: tuple[Ids, Ids],
        rows: tuple[Floats, Floats, Floats],
        found: tuple[Flags, Floats, Floats, Floats],
    ) -> None:
        (values, sizes, weights), (changed, ages, restarts, levels) = rows, found
        traits = Traits(lowest, highest, known, counts)
        for i in range(len(values)):
            at = ids[0][i], ids[1][i]
            stream = arrays[0][at], arrays[1][at], arrays[2][at], arrays[3][at]
            notes, steady, starts, since = stream
            notes[STEPS] += 1.0
            size, weight = sizes[i] if len(sizes) else 1.0, weights[i] if len(weights) else 1.0
            worth = size * (_survey_worth(notes, weight) if survey and weight > 0.0 else weight)
            if worth > 0.0:
                _take(stream, traits, variance, deviance, hazard, values[i] / size, worth)
            if since.shape[1]:
                row = lift(values[i], size, weight)
                for start in range(int(notes[STARTS])):
                    store(since, start, merge(load(since, start), row))
            notes[noise.CHANGED] = changed[i] = worth > 0.0 and is_sure(notes, starts, hazard)
            if changed[i]:
                start = likeliest(starts, notes[STARTS])
                levels[0, i] = steady[INDEPENDENT, LEVEL]
                begin_run(notes, steady, starts[start], worth)
                levels[1, i] = steady[INDEPENDENT, LEVEL]
                for place in range(since.shape[1]):
                    restarts[i, place] = since[start, place]
            ages[i] = notes[STEPS] - notes[BEGAN] if notes[BEGAN] else math.nan

    return Kernel(watch, interpreted_rows=2000, allocates=False)
