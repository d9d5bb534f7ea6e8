"""What a shape may offer so that its posteriors can be integrated against each other."""

import math
from abc import abstractmethod
from typing import ClassVar, TypeAlias

from stream_bayes.special.logs import stirling_rest
from stream_bayes.special.shapes.base import Shape
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

TAIL_NATS = 21.0  # less than exp(-21) of a posterior lies beyond its outline's ends
LARGEST_COUNT = 1e18  # a narrower posterior would fall between two floats

# Where the density is steepest, how wide it is there, and its two ends. Then come the shape's own
# terms for `log_density`.
Outline: TypeAlias = tuple[float, float, float, float, float, float, float, float, float]
CENTRE, SCALE, LOW, HIGH, TERMS, OUTLINE_WIDTH = 0, 1, 2, 3, 4, 9
# Mean, standard deviation, skewness and excess kurtosis; and the count, such as of events, that
# they rest on. They are rough where that is small.
Spread: TypeAlias = tuple[float, float, float, float, float]


class Smooth(Shape):
    """A density on a scale where it is smooth at any count, such as the log odds. All methods are
    jitable, and `params` is one posterior's."""

    # Whether a shift is the log of a ratio. Otherwise it is a difference.
    relative: ClassVar[bool] = True

    @staticmethod
    @jitable
    def is_proper(params: Floats) -> bool:
        return bool(params[0] > 0.0 and params[1] > 0.0)

    @staticmethod
    @jitable
    def has_mean(params: Floats) -> bool:
        return True

    @staticmethod
    @abstractmethod
    def centre(params: Floats) -> float:
        """The mean, or what stands in for it where there is none."""

    @staticmethod
    @abstractmethod
    def outline(params: Floats, origin: float, shift: float) -> Outline:
        """Of the parameter raised by a shift of 0 or more. `origin` is a value near those that
        matter, from which the scale may count to keep its digits."""

    @staticmethod
    @abstractmethod
    def log_density(outline: Floats, x: float) -> float: ...

    @staticmethod
    @abstractmethod
    def offset(x: float, origin: float) -> float:
        """How far the value at this point of the scale lies above the origin."""

    @staticmethod
    @abstractmethod
    def spread(params: Floats) -> Spread:
        """Of the parameter's log if shifts are `relative`, and otherwise of the parameter."""


@jitable
def _reach(a: float) -> tuple[float, float]:
    """How far the log of a Gamma variate reaches below and above its mode, by Chernoff's bound."""
    reach = math.sqrt(2.0 * TAIL_NATS / a) + TAIL_NATS / a
    return reach, math.log1p(reach)


@jitable
def log_ratio_outline(a: float, b: float, mode: float) -> Outline:
    """Of the log of a ratio of two Gamma variates with these counts. An infinite `b` is a constant.
    The terms are the counts, the mode and the log density there."""
    shrink = min(1.0, LARGEST_COUNT / min(a, b))
    a, b = a * shrink, b * shrink
    centre = mode + math.log1p(1.0 / a) - math.log1p(1.0 / b)
    scale = math.sqrt(1.0 / (a + 1.0) + 1.0 / (b + 1.0))
    peak = -0.5 * math.log(2.0 * math.pi * (1.0 / a + 1.0 / b))
    peak += stirling_rest(a + b) - stirling_rest(a) - stirling_rest(b)
    (a_below, a_above), (b_below, b_above) = _reach(a), _reach(b)
    return centre, scale, mode - a_below - b_above, mode + a_above + b_below, a, b, mode, peak, 0.0


@jitable
def log_gamma_cumulants(a: float) -> tuple[float, float, float, float]:
    r, s = 1.0 / a, 1.0 / (a + 0.5)
    mean = s * s / 24.0 - math.log(s) - r
    return (mean, s + r * r, -s * s - 2.0 * r * r * r, 2.0 * s * s * s + 6.0 * r * r * r * r)
