"""What the families with a Gamma(alpha, beta) posterior for a rate have in common.

Their own statistics are the events and the exposure in which these happened.
"""

import math
import random
from typing import Any

import numpy as np

from stream_bayes.families.base import (
    LARGEST,
    TAIL,
    Family,
    Params,
    Stats,
    refuse_beside_range,
    solve_positive,
)
from stream_bayes.families.counts import log_rise
from stream_bayes.special import gamma_quantile
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats


@jitable
def rate_moments(params: Params) -> tuple[float, float]:
    if params[0] <= 0.0 or params[1] <= 0.0:
        return (math.nan, math.inf)
    mean = params[0] / params[1]
    return (mean, mean / params[1])


@jitable
def log_gamma_gain(alpha: float, beta: float, more_alpha: float, more_beta: float) -> float:
    of_rate = alpha * math.log1p(more_beta / beta) + more_alpha * math.log(beta + more_beta)
    return log_rise(alpha, more_alpha) - of_rate


def proper_rate(params: Any) -> Any:
    """Beta, or NaN where there has been no exposure yet."""
    return np.where(np.asarray(params[1]) > 0, params[1], np.nan)


class GammaFamily(Family):
    support = (0.0, math.inf)

    @staticmethod
    @jitable
    def posterior(prior: Params, stats: Stats) -> Params:
        return (prior[0] + stats[1], prior[1] + stats[2], 0.0, 0.0)

    @staticmethod
    @jitable
    def log_normaliser(params: Params) -> float:
        if params[0] <= 0.0 or params[1] <= 0.0:
            return math.nan
        return math.lgamma(params[0]) - params[0] * math.log(params[1])

    @staticmethod
    @jitable
    def log_gain(params: Params, stats: Stats) -> float:
        return log_gamma_gain(params[0], params[1], stats[1], stats[2])

    def quantile(self, params: Floats, q: float) -> Floats:
        quantiles: Floats = gamma_quantile(params[0], q) / proper_rate(params)
        return quantiles

    def distribution(self, params: Any) -> Any:
        from scipy import stats

        return stats.gamma(params[0], scale=1 / proper_rate(params))

    def draw(self, params: Params, generator: random.Random) -> float:
        if params[1] <= 0.0:
            return LARGEST * generator.random()
        # A shape of 0 would never draw a rate above 0, so Jeffreys' stands in for it.
        return generator.gammavariate(params[0] or 0.5, 1.0) / params[1]

    def mode(self, params: Params) -> float:
        return max(params[0] - 1, 0.0) / params[1] if params[1] > 0 else 0.0

    @classmethod
    def _terms_of_range(cls, lower: float, upper: float, **more: float) -> dict[str, float]:
        from scipy.special import gammainc, gammaincinv

        refuse_beside_range(more)

        def beta_for(alpha: float) -> float:
            return float(gammaincinv(alpha, 1 - TAIL)) / upper

        alpha = solve_positive(lambda alpha: float(gammainc(alpha, beta_for(alpha) * lower)) - TAIL)
        return {"alpha": alpha, "beta": beta_for(alpha)}

    @classmethod
    def _prior_objection(cls, prior: Params) -> str | None:
        return None if prior[0] >= 0 and prior[1] >= 0 else "alpha and beta of at least 0"
