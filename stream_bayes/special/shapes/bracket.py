"""A posterior of which only (estimate, lower, upper) are at hand: its middle and its 95% interval.

For drawing, it is filled in with the one shifted lognormal curve that passes through all three.
"""

import functools
import math
import random
from typing import Any

import numpy as np

from stream_bayes.special.shapes.base import TAIL, Shape, Z
from stream_bayes.special.shapes.student import Student
from stream_bayes.support.types import Floats, Params

_MOST_SKEW = 1.5  # among ties the estimate may lie on a bound, which no curve allows


@functools.cache
def _skewed_normal() -> Any:
    """The distribution of (exp(skew × Z) - 1) / skew, for a standard normal Z."""
    from scipy import special, stats

    base: Any = stats.rv_continuous  # SciPy reads a shape's name from the methods' signatures

    class SkewedNormal(base):  # type: ignore[misc]
        def _argcheck(self, skew: Any) -> Any:
            return np.isfinite(skew)

        def _get_support(self, skew: Any) -> Any:
            return self._ppf(0.0, skew), self._ppf(1.0, skew)

        def _ppf(self, q: Any, skew: Any) -> Any:
            return np.expm1(skew * special.ndtri(q)) / skew

        def _cdf(self, x: Any, skew: Any) -> Any:
            return special.ndtr(np.log1p(skew * x) / skew)

        def _pdf(self, x: Any, skew: Any) -> Any:
            return stats.norm.pdf(np.log1p(skew * x) / skew) / np.maximum(1 + skew * x, 1e-300)

    return SkewedNormal(name="skewed_normal")


class Bracket(Shape):
    support = Student.support
    link = unlink = staticmethod(Student.link)
    slope = staticmethod(Student.slope)

    def quantile(self, params: Floats, q: float) -> Floats:
        if q not in (TAIL, 1 - TAIL):
            return np.asarray(self.frozen(params).ppf(q))
        return np.where(np.isnan(params[0]), np.nan, params[1 if q == TAIL else 2])

    def past(self, params: Floats, line: float, *, above: bool) -> Floats:
        curve = self.frozen(params)
        return np.asarray(curve.sf(line) if above else curve.cdf(line))

    @staticmethod
    def widened(params: Floats, factor: Floats) -> Floats:
        return np.asarray(params[0] + factor * (params - params[0]))

    def with_moments(self, mean: Floats, variance: Floats, freedom: Floats) -> Floats:
        reach = Z * np.sqrt(variance)
        return np.array([mean, mean - reach, mean + reach])

    def with_range(self, lower: float, upper: float) -> Params:
        return ((lower + upper) / 2, lower, upper)

    def frozen(self, params: Any) -> Any:
        middle, lower, upper = np.asarray(params, np.float64)
        with np.errstate(all="ignore"):
            skew = np.clip(np.log((upper - middle) / (middle - lower)) / Z, -_MOST_SKEW, _MOST_SKEW)
            skew = np.where(skew == 0.0, 1e-12, skew)
            scale = (upper - lower) * skew / (2 * np.sinh(skew * Z))
            centre = lower - scale * np.expm1(-skew * Z) / skew
        return _skewed_normal()(skew, centre, np.where(scale < math.inf, scale, np.nan))

    def mode(self, params: Params) -> float:
        return params[0]

    def draw(self, params: Params, generator: random.Random) -> float:
        return float(self.frozen(params).ppf(generator.random()))
