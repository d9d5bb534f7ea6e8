"""Bayesian online change-point detection (Adams and MacKay, 2007) in bounded memory.

A track holds the posterior of the current run, and a few candidates for the row at which a new run
began. Each candidate has a posterior of its own and its odds against "no change". Every row adds a
candidate. When there are too many, two neighbours pool their odds under the likelier one, so no
probability is lost. A new run's prior is a weak copy of the current posterior, and so has the
data's unit.
"""

import functools
import math

from stream_bayes.analysis.shapes import (
    BETA,
    EMPTY,
    STUDENT,
    load,
    padded,
    shape_of,
    store,
    wide,
)
from stream_bayes.families.base import Family
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags, Floats, Ids, Params, Stats

CANDIDATES = 16
# A track's row 1 is the current run, and the candidates follow, oldest first. A candidate's row
# starts with the statistics of the rows from its own start up to the next candidate's.
# _OWN is the share of its odds that is for its own start, and was not pooled from neighbours.
_PARAMS, _LOG_NORMALISER, _ODDS, _OWN, _START, TRACK_WIDTH = 5, 9, 10, 11, 12, 13
# Row 0 is the bookkeeping. BEGAN is the step at which the latest detected change began.
STEPS, BEGAN, CHANGED, ODDS, _END, _EXCESS, _LAST, _LAST_SIZE, _SEEN, _WEIGHTS, _SQUARES = range(11)
TRACK_ROWS = CANDIDATES + 3

SURE = 19.0  # the odds at which a change is declared: a probability of 0.95
_MOST_GAIN = 4.0  # in log odds from one row, so that a spike is not a change
_OUTLIER_SDS = 4.0
_NEW_MEAN_WEIGHT = 0.5  # in rows
_NEW_RATE_WEIGHT, _ADDED_EVENTS = 0.8, 10.0  # in events
_NOISE_CARRIED = 15.0  # into a new run, in pairs of rows
_NOISE_ROWS = 1000.0
_LARGEST_STEP = 12.0  # in variances
_WARM_UP = 5.0  # rows before the excess noise is trusted


@jitable
def _params(track: Floats, at: int) -> Params:
    a, b = track[at, _PARAMS], track[at, _PARAMS + 1]
    return (a, b, track[at, _PARAMS + 2], track[at, _PARAMS + 3])


@jitable
def _keep(track: Floats, at: int, params: Params, log_normaliser: float) -> None:
    track[at, _PARAMS], track[at, _PARAMS + 1] = params[0], params[1]
    track[at, _PARAMS + 2], track[at, _PARAMS + 3] = params[2], params[3]
    track[at, _LOG_NORMALISER] = log_normaliser


@jitable
def _new_run_prior(shape: int, run: Params) -> Params:
    if shape == STUDENT:  # the mean moves, and what is known of the noise stays
        return (run[0], min(run[1], _NEW_MEAN_WEIGHT), run[2], run[3])
    # The added events leave room for a large rise where hardly any have been seen.
    first, second = run[0] + _ADDED_EVENTS, run[1] + _ADDED_EVENTS * (shape == BETA)
    share = _NEW_RATE_WEIGHT / (min(first, second) if shape == BETA else first)
    return (first * share, second * share, 0.0, 0.0)


@jitable
def _note_tails(track: Floats, residual: float) -> None:
    """Learn how much heavier than normal the tails are. A shift disturbs only one step."""
    seen = track[0, _SEEN]
    if seen:
        step = min(0.5 * (residual - track[0, _LAST]) ** 2, _LARGEST_STEP)
        excess = (step * step - 3.0) / 4.0  # a normal step's fourth moment is 3
        track[0, _EXCESS] += (excess - track[0, _EXCESS]) / min(seen + 100.0, _NOISE_ROWS)
    track[0, _LAST], track[0, _SEEN] = residual, seen + 1.0


@jitable
def _note_dispersion(shape: int, track: Floats, events: float, size: float) -> None:
    """Learn how much more counts vary than the model allows, from each row against the last."""
    last, last_size, seen = track[0, _LAST], track[0, _LAST_SIZE], track[0, _SEEN] + 1.0
    track[0, _LAST], track[0, _LAST_SIZE] = events, size
    rate = (last + events) / (last_size + size)
    noise = rate * (1.0 - rate) if shape == BETA else rate
    if last_size > 0.0 and noise > 0.0:
        step = (events / size - last / last_size) ** 2 / (noise / size + noise / last_size)
        step = min(step, _LARGEST_STEP * _discount(track)) if seen > _WARM_UP else step
        track[0, _EXCESS] += (step - 1.0 - track[0, _EXCESS]) / min(seen, _NOISE_ROWS)
        track[0, _SEEN] = seen


@jitable
def _discount(track: Floats) -> float:
    """How many rows count as one. An estimate from few rows is padded."""
    return float(1.0 + max(track[0, _EXCESS], 0.0) * (1.0 + 10.0 / (track[0, _SEEN] + 1.0)))


@jitable
def _own_odds(track: Floats, at: int) -> float:
    return float(track[at, _ODDS] * track[at, _OWN])


@jitable
def _closest_pair(track: Floats, end: int) -> int:
    """The first of the two neighbours whose pooling would move the least odds the least far."""
    now, chosen, least = track[0, STEPS] + 1.0, 2, math.inf
    for at in range(2, end - 1):
        apart = (track[at + 1, _START] - track[at, _START]) / (now - track[at, _START])
        cost = min(track[at, _ODDS], track[at + 1, _ODDS]) * apart**4
        if cost < least:
            chosen, least = at, cost
    return chosen


@functools.cache
def watch(family: type[Family]) -> Kernel[..., None]:
    """Takes each row into its slot's track. Notes whether it shows a change, how many rows ago the
    latest began, and at a change the statistics since then."""
    lift, merge, scale, posterior = (
        wide(family).lift,
        wide(family).merge,
        wide(family).scale,
        wide(family).posterior,
    )
    moments, log_normaliser = wide(family).moments, wide(family).log_normaliser
    reference = family.from_terms({})
    shape, blank, counts = (
        shape_of(reference),
        padded(reference.prior),
        family.size_name is not None,
    )

    @jitable
    def pool(track: Floats, end: int) -> None:
        at = _closest_pair(track, end)
        odds = track[at, _ODDS] + track[at + 1, _ODDS]
        first, second = _own_odds(track, at), _own_odds(track, at + 1)
        dropped = at if first < second else at + 1
        track[at, _OWN] = track[at + 1, _OWN] = max(first, second) / odds if odds else 1.0
        track[at, _ODDS] = track[at + 1, _ODDS] = odds
        if dropped > 2:
            store(track, dropped - 1, merge(load(track, dropped - 1), load(track, dropped)))
        for row in range(dropped, end - 1):
            for place in range(TRACK_WIDTH):
                track[row, place] = track[row + 1, place]

    @jitable
    def tame(track: Floats, value: float, size: float, weight: float) -> Stats:
        """The row as evidence: an outlier drawn in, and counts discounted for excess noise."""
        mean, _, noise = moments(_params(track, 1))
        if shape == STUDENT and noise < math.inf:
            reach = _OUTLIER_SDS * math.sqrt(noise) * (1.0 + 2.0 / track[1, _PARAMS + 2])
            value = min(max(value, mean - reach), mean + reach)
            _note_tails(track, (value - mean) / math.sqrt(noise))
        elif counts and (shape != BETA or size > 1.0):
            _note_dispersion(shape, track, value * weight, size * weight)
            # Earlier rows get today's discount, or the first few would outweigh the rest.
            run = posterior(blank, scale(load(track, 1), 1.0 / _discount(track)))
            warm = track[0, STEPS] > _WARM_UP
            _keep(track, 1, run, log_normaliser(run) if warm else math.nan)
        store(track, 1, merge(load(track, 1), lift(value, size, weight)))
        return lift(value, size, weight / _discount(track))

    @jitable
    def weigh_row(track: Floats, hazard: float, row: Stats, tamed: Stats) -> None:
        run, start = _params(track, 1), track[1, _LOG_NORMALISER]
        after = posterior(run, tamed)
        _keep(track, 1, after, log_normaliser(after))
        if math.isnan(start):  # nothing can be a surprise yet
            return
        run_gain, end = track[1, _LOG_NORMALISER] - start, int(track[0, _END]) + 1
        prior = _new_run_prior(shape, run)
        _keep(track, end - 1, prior, log_normaliser(prior))
        store(track, end - 1, row)
        track[end - 1, _ODDS], track[end - 1, _START] = hazard, track[0, STEPS]
        track[end - 1, _OWN], total = 1.0, 0.0
        for at in range(2, end):
            params = posterior(_params(track, at), tamed)
            normaliser = log_normaliser(params)
            gain = normaliser - track[at, _LOG_NORMALISER] - run_gain
            _keep(track, at, params, normaliser)
            track[at, _ODDS] *= math.exp(min(gain, _MOST_GAIN + math.log1p(max(gain, 0.0))))
            total += track[at, _ODDS]
        most = (track[0, ODDS] + hazard) * math.exp(_MOST_GAIN)
        if total > most:
            for at in range(2, end):
                track[at, _ODDS] *= most / total
        if end == TRACK_ROWS:
            pool(track, end)
            end -= 1
        track[0, ODDS], track[0, _END] = min(total, most), end

    @jitable
    def locate(track: Floats) -> tuple[int, Stats]:
        """The likeliest candidate, and the statistics since its start."""
        end, likeliest = int(track[0, _END]), 2
        for at in range(2, end):
            likeliest = at if _own_odds(track, at) > _own_odds(track, likeliest) else likeliest
        mean, _, noise = moments(_params(track, 1))
        chosen, since, kept, farthest = likeliest, EMPTY, EMPTY, 0.0
        for at in range(end - 1, likeliest - 1, -1):
            since = merge(load(track, at), since)
            # Drawing in outliers blurs the start of a leap, which the raw values show.
            gap = (since[1] - mean) ** 2
            leap = shape == STUDENT and gap > _OUTLIER_SDS**2 * noise
            if (leap and gap * since[0] > farthest) or (at == likeliest and not farthest):
                chosen, kept, farthest = at, since, gap * since[0]
        return chosen, kept

    @jitable
    def begin_run(track: Floats) -> Stats:
        chosen, since = locate(track)
        worth = track[0, _WEIGHTS] / track[0, _SQUARES] if track[0, _SQUARES] else 1.0
        prior, rows = blank, scale(since, worth)
        if shape == STUDENT:
            _, _, alpha, beta = _params(track, 1)
            share = min(1.0, _NOISE_CARRIED / alpha)
            prior = (0.0, 0.0, alpha * share, beta * share)
            # A spike among these rows must not pass for the new run's noise.
            squares = min(rows[2], rows[0] * _OUTLIER_SDS**2 * beta / alpha)
            rows = (rows[0], rows[1], squares, rows[3], rows[4])
        store(track, 1, rows)
        run = posterior(prior, scale(rows, 1.0 / _discount(track)))
        _keep(track, 1, run, log_normaliser(run))
        track[0, BEGAN], track[0, ODDS], track[0, _END] = track[chosen, _START], 0.0, 2.0
        return since

    def watch(
        tracks: Floats,
        hazard: float,
        survey: bool,
        slots: Ids,
        values: Floats,
        sizes: Floats,
        weights: Floats,
        changed: Flags,
        ages: Floats,
        restarts: Floats,
    ) -> None:
        for i in range(len(slots)):
            track = tracks[slots[i]]
            if not track[0, _END]:
                _keep(track, 1, blank, log_normaliser(blank))
                track[0, _END] = 2.0
            track[0, STEPS] += 1.0
            size, weight = sizes[i] if len(sizes) else 1.0, weights[i] if len(weights) else 1.0
            row = lift(values[i], size, weight)
            if survey and weight > 0.0:  # their unit is arbitrary, so rescale them as Kish does
                track[0, _WEIGHTS] += weight
                track[0, _SQUARES] += weight * weight
                weight *= track[0, _WEIGHTS] / track[0, _SQUARES]
            if weight > 0.0 and size > 0.0:
                weigh_row(track, hazard, row, tame(track, values[i], size, weight))
            track[0, CHANGED] = changed[i] = track[0, ODDS] >= SURE
            if changed[i]:
                since = begin_run(track)
                if len(restarts):
                    store(restarts, i, since)
            ages[i] = track[0, STEPS] - track[0, BEGAN] if track[0, BEGAN] else math.nan

    return Kernel(watch, interpreted_rows=3000)
