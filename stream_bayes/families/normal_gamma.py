"""A mean, with unknown noise."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from stream_bayes.errors import ConfigError
from stream_bayes.families.base import LARGEST
from stream_bayes.families.capabilities import Pools, Predicts, Reverts
from stream_bayes.families.credibility import FREEDOM, MEAN, MOST_STRENGTH, ROWS, credibility
from stream_bayes.families.mixing import log_rising, mix_moments
from stream_bayes.special import t_quantile
from stream_bayes.special.logs import log_gamma_gain, log_gamma_integral
from stream_bayes.special.means import pool_means
from stream_bayes.special.shapes.student import Student, t_parts
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params, Stats

_LOG_DENSITY_CONSTANT = -0.5 * math.log(2 * math.pi)
_NOISE_ROWS = 10.0  # a key borrows the pooled noise until it has this many rows of its own


class NormalGammaFamily(Pools, Predicts, Reverts):
    name, quantity, shape = "normal_gamma", "mean", Student()
    # The reference prior: the classical t interval, in any unit and at any offset.
    defaults: ClassVar = {"mu": 0.0, "kappa": 0.0, "alpha": -0.5, "beta": 0.0}
    statistics = ("n", "mean", "squared_deviations", "log_constant")
    takes_all_from = -LARGEST
    known_noise, centred = False, True

    @staticmethod
    @jitable
    def accepts(value: Any, size: Any) -> Any:
        return abs(value) <= LARGEST

    def objection(self, value: float, size: float) -> str:
        return f"is not a finite number within ±{LARGEST:g}"

    @staticmethod
    @jitable
    def lift(value: float, size: float, weight: float) -> Stats:
        return (weight, value, 0.0, weight * _LOG_DENSITY_CONSTANT)

    @staticmethod
    @jitable
    def merge(s: Stats, t: Stats) -> Stats:
        n, mean, between = pool_means(s[0], s[1], t[0], t[1])
        return (n, mean, s[2] + t[2] + between, s[3] + t[3])

    @staticmethod
    @jitable
    def scale(stats: Stats, factor: float) -> Stats:
        n, mean, squares, log_constant = stats
        return (n * factor, mean, squares * factor, log_constant * factor)

    @staticmethod
    @jitable
    def posterior(prior: Params, stats: Stats) -> Params:
        (mu, kappa, alpha, beta), (n, mean, squares, _) = prior, stats
        kappa, mu, between = pool_means(kappa, mu, n, mean)
        return (mu, kappa, alpha + 0.5 * n, beta + 0.5 * (squares + between))

    @staticmethod
    @jitable
    def moments(params: Params) -> tuple[float, float, float]:
        mu, kappa, alpha, beta = params
        noise = beta / alpha if alpha > 0.0 and beta > 0.0 else math.inf
        if kappa <= 0.0:
            return (math.nan, math.inf, noise)
        variance = beta / (kappa * (alpha - 1.0)) if alpha > 1.0 and beta > 0.0 else math.inf
        return (mu, variance, noise)

    @classmethod
    def prior_objection(cls, prior: Params) -> str | None:
        _, kappa, alpha, beta = prior
        valid = kappa >= 0 and beta >= 0 and alpha >= -0.5
        return None if valid else "kappa and beta of at least 0, and alpha of at least -0.5"

    @classmethod
    def prior_of_mean(cls, mean: float, strength: float) -> Params:
        return (mean, strength, 0.0, 0.0)  # says nothing of the noise, so it holds in any unit

    @classmethod
    def prior_of_range(cls, lower: float, upper: float, **more: float) -> Params:
        noise_sd = more.pop("noise_sd", None)
        mu, _, alpha, squared_scale = prior = super().prior_of_range(lower, upper, **more)
        if noise_sd is None:
            return prior
        if noise_sd <= 0:
            raise ConfigError("the prior's noise_sd must be above 0")
        return (mu, (noise_sd / math.sqrt(squared_scale)) ** 2, alpha, noise_sd**2)

    # Averages

    @staticmethod
    @jitable
    def summary(stats: Stats) -> tuple[float, float, float]:
        n, mean, squares, _ = stats
        return (n, mean, squares)

    @staticmethod
    @jitable
    def unit_variance(average: Any) -> Any:
        return 1.0

    @staticmethod
    @jitable
    def deviance(total: float, size: float, average: float) -> float:
        return size * (total / size - average) ** 2

    @staticmethod
    def confidence(stats: Floats, *, lower: bool) -> Floats:
        n, mean, squares, _ = stats
        # The floor keeps the bound defined when all values are equal.
        return np.array([mean, n, (n - 1) / 2, np.maximum(squares / 2, 1e-300)])

    # Pools

    continuous = True

    @staticmethod
    @jitable
    def prior_around(average: float, strength: float, noise: float, noise_rows: float) -> Params:
        return (average, strength, 0.5 * noise_rows, 0.5 * noise_rows * noise)

    @staticmethod
    def vague_strength(average: float) -> float:
        return 1e-3

    @staticmethod
    def likelihood(stats: Floats) -> Callable[[Params], float]:
        n, means, squares, _ = stats
        rising, rows = log_rising(n / 2), n.sum()
        noise = squares.sum() / rows

        def log_likelihood(prior: Params) -> float:
            mu, kappa, alpha, beta = prior
            widening = 1.0 + n / kappa
            misfit = np.log1p((squares + n * (means - mu) ** 2 / widening) / (2.0 * beta))
            per_key = (alpha + 0.5 * n) * misfit + 0.5 * np.log(widening)
            return float(rising(alpha) - per_key.sum() - 0.5 * rows * math.log(beta / noise))

        return log_likelihood

    @staticmethod
    @jitable
    def blend(first: Params, second: Params, share: float, doubt: float) -> Params:
        # A t's squared scale stands in for its variance, which may be infinite.
        noises = first[3] / first[2], second[3] / second[2]
        parts = (first[0], noises[0] / first[1]), (second[0], noises[1] / second[1])
        mu, squared_scale = mix_moments(parts[0], parts[1], share, doubt)
        alpha = 1.0 / ((1.0 - share) / first[2] + share / second[2])
        noise = (1.0 - share) * noises[0] + share * noises[1]
        usable = 0.0 < squared_scale < math.inf
        return (mu, noise / squared_scale, alpha, alpha * noise) if usable else second

    @staticmethod
    @jitable
    def pooled_prior(stated: Params, total: Stats, within: Stats, stats: Stats) -> Params:
        (noise, strength), (n, _, squares, _) = credibility(total, within, 0.0), stats
        freedom = within[FREEDOM] or total[ROWS] - 1.0
        borrowed = min(max(freedom, 1.0), 2.0 * _NOISE_ROWS)
        if squares > 0.0 and noise > 0.0:
            borrowed *= max(1.0 - n / _NOISE_ROWS, 0.0)
            own_noise = (borrowed * noise + squares) / (borrowed + max(n - 1.0, 1.0))
            strength = min(strength * own_noise / noise, MOST_STRENGTH)
        mu, kappa, alpha, beta = stated
        # Half a prior, of the mean alone or of the noise alone, stays as it was stated.
        if kappa == 0.0 or beta > 0.0:
            mu, kappa = total[MEAN], strength
        if stated[1] > 0.0 or beta == 0.0:
            alpha, beta = 0.5 * borrowed, 0.5 * borrowed * noise
        return (mu, kappa, alpha, beta)

    # Predicts

    @staticmethod
    @jitable
    def log_normaliser(params: Params) -> float:
        _, kappa, alpha, beta = params
        if kappa <= 0.0:
            return math.nan
        return log_gamma_integral(alpha, beta) + (-0.5 * math.log(kappa) - _LOG_DENSITY_CONSTANT)

    @staticmethod
    @jitable
    def log_gain(params: Params, stats: Stats) -> float:
        (mu, kappa, alpha, beta), (n, mean, squares, _) = params, stats
        squares += pool_means(kappa, mu, n, mean)[2]
        return log_gamma_gain(alpha, beta, 0.5 * n, 0.5 * squares) - 0.5 * math.log1p(n / kappa)

    @staticmethod
    @jitable
    def likeliest(params: Params, size: float) -> float:
        return params[0]

    def predictive(self, params: Any, size: Any) -> Any:
        from scipy import stats

        return stats.t(*t_parts(params, 1.0))

    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        freedom, centre, scale = t_parts(params, 1.0)
        quantiles: Floats = centre + scale * t_quantile(freedom, q)
        return quantiles

    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        freedom, centre, scale = t_parts(params, 1.0)
        return float(centre + scale * generator.standard_t(freedom))

    # Reverts

    @staticmethod
    def from_sums(sums: Sequence[int], unit: int) -> Stats:
        weight, total, squares, _ = sums
        if not weight:
            return (0.0, 0.0, squares / unit)
        return (weight / unit, total / weight, (squares * weight - total**2) / (weight * unit))

    @staticmethod
    def to_sums(stats: tuple[Fraction, ...]) -> tuple[Fraction, ...]:
        n, mean, squares, _ = stats
        return (n, n * mean, squares + n * mean**2, n)
