"""The families in five statistics and four parameters, for analyses that still count on those."""

import functools
from typing import Any, NamedTuple

import numpy as np

from stream_bayes.families.algebra import algebra, loader
from stream_bayes.families.base import Family
from stream_bayes.special.shapes.beta import Beta
from stream_bayes.special.shapes.gamma import Gamma
from stream_bayes.support.compiled import jitable, unrolled
from stream_bayes.support.types import Floats, Params, Stats

BETA, GAMMA, STUDENT = range(3)
EMPTY: Stats = (0.0,) * 5
load = loader(5)


def shape_of(family: Family | type[Family]) -> int:
    return {Beta: BETA, Gamma: GAMMA}.get(type(family.shape), STUDENT)


def padded(params: Params) -> Params:
    return (*params, 0.0, 0.0)[:4]


@jitable
def store(rows: Floats, at: int, stats: Stats) -> None:
    rows[at, 0], rows[at, 1], rows[at, 2], rows[at, 3], rows[at, 4] = stats


class Wide(NamedTuple):
    """The fifth statistic sums size times squared weight."""

    lift: Any
    merge: Any
    scale: Any
    kish: Any
    posterior: Any
    moments: Any
    log_normaliser: Any
    size_slot: int


@functools.cache
def wide(family: Any) -> Wide:
    own_lift, own_merge, own_scale = family.lift, algebra(family).merge, algebra(family).scale
    own_posterior, own_moments, own_normaliser = (
        family.posterior,
        family.moments,
        family.log_normaliser,
    )
    at = family.statistics.index(family.size_statistic)
    cut = unrolled("p", "p[{0}]", len(family.defaults))

    @jitable
    def lift(value: float, size: float, weight: float) -> Any:
        row = own_lift(value, size, weight)
        return (*row, weight * row[at])

    @jitable
    def merge(s: Stats, t: Stats) -> Any:
        return (*own_merge(s[:4], t[:4]), s[4] + t[4])

    @jitable
    def scale(s: Stats, factor: float) -> Any:
        return (*own_scale(s[:4], factor), s[4] * factor)

    @jitable
    def kish(s: Stats) -> Any:
        return scale(s, s[at] / s[4] if s[4] > 0.0 else 0.0)

    @jitable
    def posterior(prior: Params, s: Stats) -> Any:
        return (*own_posterior(cut(prior), s[:4]), 0.0, 0.0)[:4]

    @jitable
    def moments(params: Params) -> Any:
        return own_moments(cut(params))

    @jitable
    def log_normaliser(params: Params) -> Any:
        return own_normaliser(cut(params))

    return Wide(lift, merge, scale, kish, posterior, moments, log_normaliser, at)


def widened(states: Floats, family: Family, survey: bool) -> Floats:
    """A table's statistics, with the fifth."""
    stats = states[:, :5].copy()
    stats[:, 4] = stats[:, wide(type(family)).size_slot] * (stats[:, 4] if survey else 1.0)
    return stats


def narrowed(stats: Floats, family: Family, survey: bool) -> Floats:
    stats = stats.copy()
    stats[:, 4] /= np.maximum(stats[:, wide(type(family)).size_slot], 1e-300)
    return stats[:, : 4 + survey]
