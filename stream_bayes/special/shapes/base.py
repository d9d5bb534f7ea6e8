"""What every posterior distribution of one parameter can do."""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable
from statistics import NormalDist
from typing import Any, ClassVar

import numpy as np

from stream_bayes.errors import ConfigError
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Params

TAIL = 0.025  # on each side of a 95% range
Z = NormalDist().inv_cdf(1 - TAIL)  # half of a normal's 95% range, in standard deviations
WIDEST_DRAW = 1e150  # of an improper posterior


class Shape(ABC):
    """`params` is one posterior's parameters, or an array with a column for each posterior.
    Where a posterior is improper, its figures are NaN."""

    support: ClassVar[tuple[float, float]]

    @staticmethod
    @abstractmethod
    def link(value: float, /) -> float:
        """The value on a scale without ends, such as the log odds. Jitable, like the next two."""

    @staticmethod
    @abstractmethod
    def unlink(level: float, /) -> float: ...

    @staticmethod
    @abstractmethod
    def slope(value: Any, /) -> Any:
        """How fast the value changes with its link. It takes arrays too."""

    @abstractmethod
    def quantile(self, params: Floats, q: float) -> Floats: ...

    def bounds(self, params: Floats, tail: float) -> tuple[Floats, Floats]:
        """The quantiles that leave out `tail` on each side."""
        return self.quantile(params, tail), self.quantile(params, 1 - tail)

    @abstractmethod
    def past(self, params: Floats, line: float, *, above: bool) -> Floats:
        """The probability beyond a line. Each side is worked out apart, to keep a tiny tail."""

    @staticmethod
    @abstractmethod
    def widened(params: Floats, factor: Floats) -> Floats:
        """The parameters of a posterior that is about `factor` times as wide."""

    @abstractmethod
    def with_moments(self, mean: Floats, variance: Floats, freedom: Floats) -> Floats:
        """The parameters that give these moments. Only a t needs its degrees of `freedom`."""

    @abstractmethod
    def with_range(self, lower: float, upper: float) -> Params:
        """The parameters that put 95% between these ends."""

    @abstractmethod
    def frozen(self, params: Any) -> Any:
        """As a frozen SciPy distribution."""

    @abstractmethod
    def mode(self, params: Params) -> float: ...

    @abstractmethod
    def draw(self, params: Params, generator: random.Random) -> float:
        """An improper posterior gives draws up to `WIDEST_DRAW`."""


@jitable
def fewer_events(events: Floats, factor: Floats) -> Floats:
    """Scale the events down to widen a posterior by `factor`, but not below half an event, where
    its mass would pile up at 0 and not spread out."""
    return np.maximum(events / (factor * factor), np.minimum(events, 0.5))


def solve_positive(excess: Callable[[float], float]) -> float:
    """The positive root of a monotonic function, searched for over many orders of magnitude."""
    from scipy.optimize import brentq

    try:
        return math.exp(brentq(lambda log: excess(math.exp(log)), -4.0, 32.0, xtol=1e-13))
    except ValueError:
        raise ConfigError("no prior of this family has that range") from None
