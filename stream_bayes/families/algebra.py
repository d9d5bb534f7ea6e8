"""Weighting, fading and scoring, built in the same way from any family's own functions."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from stream_bayes.families.base import Family
from stream_bayes.families.capabilities import Predicts
from stream_bayes.support.compiled import jitable, unrolled
from stream_bayes.support.types import Floats, Params, Stats

MEAN_WEIGHT = "mean_weight"


class Algebra(NamedTuple):
    """Jitable functions on the statistics that a table holds. Those are the family's and, under
    survey weights, the mean weight of a unit of size. (A sum of squared weights would underflow.)
    """

    names: tuple[str, ...]
    empty: Stats
    # Read and write the statistics that begin a row of an array.
    load: Callable[[Floats, int], Stats]
    store: Callable[[Floats, int, Stats], None]
    lift: Callable[[float, float, float], Stats]
    merge: Callable[[Stats, Stats], Stats]
    scale: Callable[[Stats, float], Stats]
    # (old statistics, a new row's, half-lives between them) -> their sum, with the earlier faded.
    fade: Callable[[Stats, Stats, float], Stats]
    # The family's statistics as the posterior counts them: survey weights add up to Kish's n.
    effective: Callable[[Stats], Stats]
    # What `posterior` takes, from a row's state.
    read: Callable[[Floats, int], Stats]


@functools.cache
def algebra(family: type[Family], survey: bool = False) -> Algebra:
    names, width = family.statistics, len(family.statistics)
    lift, effective = family.lift, _as_they_are
    merge = family.merge or unrolled("s, t", "s[{0}] + t[{0}]", width)
    scale = family.scale or unrolled("s, factor", "s[{0}] * factor", width)
    if survey:
        size_at = names.index(family.size_statistic)
        lift, merge, scale, effective = _with_mean_weight(lift, merge, scale, size_at)
        names, width = (*names, MEAN_WEIGHT), width + 1

    @jitable
    def store(rows: Floats, at: int, stats: Stats) -> None:
        for place in range(width):
            rows[at, place] = stats[place]

    @jitable
    def fade(stats: Stats, row: Stats, half_lives: float) -> Stats:
        factor = math.exp(-abs(half_lives) * math.log(2.0))
        late = half_lives < 0.0
        return merge(scale(stats, 1.0 if late else factor), scale(row, factor if late else 1.0))

    load = loader(width)

    @jitable
    def read(states: Floats, at: int) -> Stats:
        return effective(load(states, at))

    shown = loader(len(family.view)) if family.view else read
    return Algebra(names, (0.0,) * width, load, store, lift, merge, scale, fade, effective, shown)


@functools.cache
def loader(width: int) -> Callable[[Floats, int], Stats]:
    """Reads so many numbers from the start of a row, as a tuple."""
    return unrolled("rows, at", "rows[at, {0}]", width)


@jitable
def _as_they_are(stats: Stats) -> Stats:
    return stats


def _with_mean_weight(lift: Any, merge: Any, scale: Any, size_at: int) -> tuple[Any, ...]:
    @jitable
    def weighted_lift(value: float, size: float, weight: float) -> Stats:
        return lift(value, size, weight) + (weight,)  # type: ignore[no-any-return]  # noqa: RUF005

    @jitable
    def weighted_merge(s: Stats, t: Stats) -> Stats:
        size = s[size_at] + t[size_at]
        weight = s[size_at] / size * s[-1] + t[size_at] / size * t[-1] if size > 0.0 else 0.0
        return merge(s[:-1], t[:-1]) + (weight,)  # type: ignore[no-any-return]  # noqa: RUF005

    @jitable
    def weighted_scale(s: Stats, factor: float) -> Stats:
        return scale(s[:-1], factor) + s[-1:]  # type: ignore[no-any-return]

    @jitable
    def effective(s: Stats) -> Stats:
        return scale(s[:-1], 1.0 / s[-1] if s[-1] > 0.0 else 0.0)  # type: ignore[no-any-return]

    return weighted_lift, weighted_merge, weighted_scale, effective


class Scores(NamedTuple):
    # (prior, statistics). An improper prior has no normaliser, so that term is left out.
    log_evidence: Callable[[Params, Stats], float]
    # (posterior, value, size). NaN while the posterior is improper.
    log_predictive: Callable[[Params, float, float], float]


@functools.cache
def scores(family: type[Predicts]) -> Scores:
    lift, log_gain = family.lift, family.log_gain
    posterior, log_normaliser = family.posterior, family.log_normaliser

    @jitable
    def log_evidence(prior: Params, stats: Stats) -> float:
        start = log_normaliser(prior)
        end = log_normaliser(posterior(prior, stats))
        return end - (0.0 if math.isnan(start) else start) + stats[-1]

    @jitable
    def log_predictive(params: Params, value: float, size: float) -> float:
        if math.isnan(value) or math.isnan(log_normaliser(params)):
            return math.nan
        row = lift(value, size, 1.0)
        return log_gain(params, row) + row[-1]

    return Scores(log_evidence, log_predictive)
