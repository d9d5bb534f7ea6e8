"""What follows from a family's functions, in the same way for every family."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

from stream_bayes.families.base import Family, Params, Stats
from stream_bayes.support.compiled import jitable


class Derived(NamedTuple):
    # Survey weights rescaled to add up to Kish's effective n.
    kish: Callable[[Stats], Stats]
    # (statistics, a row's, half-lives since the former) -> both, as of the later of the two.
    fade: Callable[[Stats, Stats, float], Stats]
    # (prior, statistics). An improper prior has no normaliser, so that term is left out.
    log_evidence: Callable[[Params, Stats], float]
    # (posterior, value, size). NaN while the posterior is improper.
    log_predictive: Callable[[Params, float, float], float]


@functools.cache
def derived(family: type[Family]) -> Derived:
    lift, merge, scale, log_gain = family.lift, family.merge, family.scale, family.log_gain
    posterior, log_normaliser, size_slot = family.posterior, family.log_normaliser, family.size_slot

    @jitable
    def kish(stats: Stats) -> Stats:
        # With no rows there is nothing to rescale, though a category's statistics hold its prior.
        unweighted = 0.0 if stats[0] > 0.0 else 1.0
        return scale(stats, stats[size_slot] / stats[4] if stats[4] > 0.0 else unweighted)

    @jitable
    def fade(stats: Stats, row: Stats, half_lives: float) -> Stats:
        factor = math.exp(-abs(half_lives) * math.log(2.0))
        late = half_lives < 0.0
        return merge(scale(stats, 1.0 if late else factor), scale(row, factor if late else 1.0))

    @jitable
    def log_evidence(prior: Params, stats: Stats) -> float:
        start = log_normaliser(prior)
        end = log_normaliser(posterior(prior, stats))
        return end - (0.0 if math.isnan(start) else start) + stats[3]

    @jitable
    def log_predictive(params: Params, value: float, size: float) -> float:
        if math.isnan(value) or math.isnan(log_normaliser(params)):
            return math.nan
        row = lift(value, size, 1.0)
        return log_gain(params, row) + row[3]

    return Derived(kish, fade, log_evidence, log_predictive)
