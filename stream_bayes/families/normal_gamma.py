"""A mean, with unknown noise. Its own statistics are the mean and the squared deviations."""

import math
import random
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np

from stream_bayes.errors import ConfigError
from stream_bayes.families.base import LARGEST, TAIL, Family, Params, Stats, refuse_beside_range
from stream_bayes.families.gamma import log_gamma_gain
from stream_bayes.special import t_quantile
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

_LOG_DENSITY_CONSTANT = -0.5 * math.log(2 * math.pi)


@jitable
def _pool(n1: float, mean1: float, n2: float, mean2: float) -> tuple[float, float, float]:
    """Two groups' weight and mean, and the squared deviation that lies between them."""
    total = n1 + n2
    gap = mean2 - mean1
    # Moving from the heavier mean keeps its digits when the lighter one is a faded spike.
    first_is_heavier = n1 >= n2
    lighter, heavier = (n2, n1) if first_is_heavier else (n1, n2)
    share = lighter / (total if total > 0.0 else math.inf)
    mean = mean1 + gap * share if first_is_heavier else mean2 - gap * share
    return (total, mean, gap * share * gap * heavier)


def _t_parts(params: Any, noise_share: float) -> tuple[Any, Any, Any]:
    """Degrees of freedom, centre and scale. An improper posterior has only a centre."""
    mu, kappa, alpha, beta = (np.asarray(param) for param in params)
    alpha = np.where((kappa > 0) & (alpha > 0) & (beta > 0), alpha, np.nan)
    with np.errstate(all="ignore"):
        return 2 * alpha, mu, np.sqrt(beta / alpha * (1 / kappa + noise_share))


def _t_quantile(params: Floats, noise_share: float, q: float) -> Floats:
    freedom, centre, scale = _t_parts(params, noise_share)
    quantiles: Floats = centre + scale * t_quantile(freedom, q)
    return quantiles


class NormalGammaFamily(Family):
    name = "normal_gamma"
    # The reference prior: the classical t interval, in any unit and at any offset.
    defaults: ClassVar = {"mu": 0.0, "kappa": 0.0, "alpha": -0.5, "beta": 0.0}
    support = (-math.inf, math.inf)

    @staticmethod
    @jitable
    def accepts(value: Any, size: Any) -> Any:
        return abs(value) <= LARGEST

    @staticmethod
    @jitable
    def lift(value: float, size: float, weight: float) -> Stats:
        return (weight, value, 0.0, weight * _LOG_DENSITY_CONSTANT, weight * weight)

    @staticmethod
    @jitable
    def merge(s: Stats, t: Stats) -> Stats:
        n, mean, between = _pool(s[0], s[1], t[0], t[1])
        return (n, mean, s[2] + t[2] + between, s[3] + t[3], s[4] + t[4])

    @staticmethod
    @jitable
    def scale(s: Stats, factor: float) -> Stats:
        return (s[0] * factor, s[1], s[2] * factor, s[3] * factor, s[4] * factor)

    @staticmethod
    @jitable
    def posterior(prior: Params, stats: Stats) -> Params:
        kappa, mu, between = _pool(prior[1], prior[0], stats[0], stats[1])
        return (mu, kappa, prior[2] + 0.5 * stats[0], prior[3] + 0.5 * (stats[2] + between))

    @staticmethod
    @jitable
    def moments(params: Params) -> tuple[float, float, float]:
        mu, kappa, alpha, beta = params
        noise = beta / alpha if alpha > 0.0 and beta > 0.0 else math.inf
        if kappa <= 0.0:
            return (math.nan, math.inf, noise)
        variance = beta / (kappa * (alpha - 1.0)) if alpha > 1.0 and beta > 0.0 else math.inf
        return (mu, variance, noise)

    @staticmethod
    @jitable
    def log_normaliser(params: Params) -> float:
        _, kappa, alpha, beta = params
        if kappa <= 0.0 or alpha <= 0.0 or beta <= 0.0:
            return math.nan
        log_width = -0.5 * math.log(kappa) - _LOG_DENSITY_CONSTANT
        return math.lgamma(alpha) - alpha * math.log(beta) + log_width

    @staticmethod
    @jitable
    def log_gain(params: Params, stats: Stats) -> float:
        mu, kappa, alpha, beta = params
        deviations = stats[2] + _pool(kappa, mu, stats[0], stats[1])[2]
        of_noise = log_gamma_gain(alpha, beta, 0.5 * stats[0], 0.5 * deviations)
        return of_noise - 0.5 * math.log1p(stats[0] / kappa)

    @staticmethod
    def from_sums(
        weight: int, total: int, squares: int, size: int, unit: int
    ) -> tuple[float, float, float]:
        if not weight:
            return (0.0, 0.0, squares / unit)
        return (weight / unit, total / weight, (squares * weight - total**2) / (weight * unit))

    @staticmethod
    def to_sums(n: Fraction, mean: Fraction, deviations: Fraction) -> tuple[Fraction, ...]:
        return (n, n * mean, deviations + n * mean**2, n)

    def objection(self, value: float, size: float) -> str:
        return f"is not a finite number within ±{LARGEST:g}"

    def quantile(self, params: Floats, q: float) -> Floats:
        return _t_quantile(params, 0.0, q)

    def bounds(self, params: Floats, tail: float) -> tuple[Floats, Floats]:
        freedom, centre, reach = _t_parts(params, 0.0)
        reach *= t_quantile(freedom, 1 - tail)
        return centre - reach, centre + reach

    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        return _t_quantile(params, 1.0, q)

    def distribution(self, params: Any) -> Any:
        from scipy import stats

        return stats.t(*_t_parts(params, 0.0))

    def predictive(self, params: Any, size: Any) -> Any:
        from scipy import stats

        return stats.t(*_t_parts(params, 1.0))

    def draw(self, params: Params, generator: random.Random) -> float:
        mu, kappa, alpha, beta = params
        if kappa <= 0.0 or alpha <= 0.0 or beta <= 0.0:
            # Nothing gives the noise a scale. After n equal values the next differs about one
            # time in n, and so often the draw could be anything.
            unknown = alpha <= 0.0 or generator.random() * kappa < 1.0
            return generator.uniform(-LARGEST, LARGEST) if unknown else mu
        precision = max(generator.gammavariate(alpha, 1.0), 1e-300)
        return generator.gauss(mu, math.sqrt(beta / kappa) / math.sqrt(precision))

    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        freedom, centre, scale = _t_parts(params, 1.0)
        return float(centre + scale * generator.standard_t(freedom))

    def mode(self, params: Params) -> float:
        return params[0]

    @classmethod
    def _terms_of_mean(cls, mean: float, strength: float) -> dict[str, float]:
        # Says nothing of the noise, so it holds in any unit.
        return {"mu": mean, "kappa": strength, "alpha": 0.0, "beta": 0.0}

    @classmethod
    def _terms_of_range(cls, lower: float, upper: float, **more: float) -> dict[str, float]:
        # Two degrees of freedom, so that a few rows outweigh a poor guess at the noise.
        scale = (upper - lower) / 2 / float(t_quantile(np.array([2.0]), 1 - TAIL)[0])
        noise_sd = more.pop("noise_sd", scale)
        refuse_beside_range(more)
        if noise_sd <= 0:
            raise ConfigError("the prior's noise_sd must be above 0")
        kappa = (noise_sd / scale) ** 2
        return {"mu": (lower + upper) / 2, "kappa": kappa, "alpha": 1.0, "beta": noise_sd**2}

    @classmethod
    def _prior_objection(cls, prior: Params) -> str | None:
        _, kappa, alpha, beta = prior
        valid = kappa >= 0 and beta >= 0 and alpha >= -0.5
        return None if valid else "kappa and beta of at least 0, and alpha of at least -0.5"
