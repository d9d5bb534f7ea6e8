"""A rate, from successes out of trials. Its own statistics are successes and failures."""

import math
import random
from fractions import Fraction
from typing import Any, ClassVar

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
from stream_bayes.families.count_quantiles import beta_binomial_quantile
from stream_bayes.families.counts import log_factorial, log_rise
from stream_bayes.special import beta_quantile
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats


class BetaBinomialFamily(Family):
    name = "beta_binomial"
    defaults: ClassVar = {"alpha": 1.0, "beta": 1.0}
    size_name: ClassVar[str | None] = "trials"
    support = (0.0, 1.0)

    @staticmethod
    @jitable
    def accepts(value: Any, trials: Any) -> Any:
        return (value >= 0.0) & (value <= trials) & (trials <= LARGEST)

    @staticmethod
    @jitable
    def lift(value: float, trials: float, weight: float) -> Stats:
        failures = trials - value
        log_ways = 0.0
        if trials != 1.0 or value * failures != 0.0:
            log_ways = log_factorial(trials) - log_factorial(value) - log_factorial(failures)
        n = weight * trials
        return (n, weight * value, weight * failures, weight * log_ways, weight * n)

    @staticmethod
    @jitable
    def posterior(prior: Params, stats: Stats) -> Params:
        return (prior[0] + stats[1], prior[1] + stats[2], 0.0, 0.0)

    @staticmethod
    @jitable
    def moments(params: Params) -> tuple[float, float, float]:
        total = params[0] + params[1]
        mean = params[0] / total
        noise = mean * (params[1] / total)
        return (mean, noise / (total + 1.0), noise)

    @staticmethod
    @jitable
    def log_normaliser(params: Params) -> float:
        return math.lgamma(params[0]) + math.lgamma(params[1]) - math.lgamma(params[0] + params[1])

    @staticmethod
    @jitable
    def log_gain(params: Params, stats: Stats) -> float:
        both = log_rise(params[0] + params[1], stats[1] + stats[2])
        return log_rise(params[0], stats[1]) + log_rise(params[1], stats[2]) - both

    @staticmethod
    def from_sums(
        weight: int, total: int, squares: int, size: int, unit: int
    ) -> tuple[float, float, float]:
        return (size / unit, total / unit, (size - total) / unit)

    @staticmethod
    def to_sums(n: Fraction, successes: Fraction, failures: Fraction) -> tuple[Fraction, ...]:
        return (n, successes, successes, n)

    def mode(self, params: Params) -> float:
        rise, fall = max(params[0] - 1, 0.0), max(params[1] - 1, 0.0)
        if rise + fall > 0:
            return rise / (rise + fall)
        return 0.5 if params[0] == params[1] else float(params[0] > params[1])

    def objection(self, value: float, size: float) -> str:
        if not 0 <= size <= LARGEST:
            return f"cannot come from {size:g} trials"
        if value < 0:
            return "is negative, so it cannot be a number of successes"
        if size == 1:
            return "is more than 1. If it counts successes out of several, set `trials`"
        return f"is more than its {size:g} trials"

    def quantile(self, params: Floats, q: float) -> Floats:
        return beta_quantile(params[0], params[1], q)

    def distribution(self, params: Any) -> Any:
        from scipy import stats

        return stats.beta(params[0], params[1])

    def predictive(self, params: Any, size: Any) -> Any:
        from scipy import stats

        return stats.betabinom(np.ceil(size).astype(np.int64), params[0], params[1])

    def draw(self, params: Params, generator: random.Random) -> float:
        return generator.betavariate(params[0], params[1])

    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        return float(generator.binomial(math.ceil(size), generator.beta(params[0], params[1])))

    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        return beta_binomial_quantile(np.ceil(sizes), params[0], params[1], q)

    @classmethod
    def _terms_of_mean(cls, mean: float, strength: float) -> dict[str, float]:
        return {"alpha": mean * strength, "beta": (1 - mean) * strength}

    @classmethod
    def _terms_of_range(cls, lower: float, upper: float, **more: float) -> dict[str, float]:
        from scipy.special import betainc, btdtrib

        refuse_beside_range(more)

        def beta_for(alpha: float) -> float:
            return float(btdtrib(alpha, 1 - TAIL, upper))

        alpha = solve_positive(lambda alpha: float(betainc(alpha, beta_for(alpha), lower)) - TAIL)
        return {"alpha": alpha, "beta": beta_for(alpha)}

    @classmethod
    def _prior_objection(cls, prior: Params) -> str | None:
        return None if prior[0] > 0 and prior[1] > 0 else "alpha and beta above 0"
