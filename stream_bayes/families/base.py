"""The contract of a conjugate family: statistics of the data, apart from the prior.

A family's maths is a handful of scalar functions on tuples. Estimators call them as they are,
and the engine compiles the same functions into its loops.
"""

import math
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from typing import Any, ClassVar, Self, TypeAlias

import numpy as np

from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

# n; two numbers that are the family's own; the log of the likelihood's constant, for the
# evidence; and the sum of size times squared weight, for Kish's effective n.
Stats: TypeAlias = tuple[float, float, float, float, float]
# A prior's or a posterior's parameters, padded with zeros.
Params: TypeAlias = tuple[float, float, float, float]

EMPTY: Stats = (0.0, 0.0, 0.0, 0.0, 0.0)
LARGEST = 1e150  # of a value, size or weight: its square is still a float
TAIL = 0.025  # on each side of a 95% range


@dataclass(frozen=True)
class Family(ABC):
    """An instance is a family with its prior."""

    prior: Params

    name: ClassVar[str]
    # Each parameter with its value in the default prior.
    defaults: ClassVar[dict[str, float]]
    # What a row's size is called, if rows have one, and which statistic sums the sizes.
    size_name: ClassVar[str | None] = None
    size_slot: ClassVar[int] = 0
    support: ClassVar[tuple[float, float]]

    @staticmethod
    @abstractmethod
    def accepts(value: Any, size: Any, /) -> Any:
        """Whether a row can be observed. Written with `&`, so that it takes arrays too."""

    @staticmethod
    @abstractmethod
    def lift(value: float, size: float, weight: float, /) -> Stats:
        """The statistics of one row."""

    @staticmethod
    @jitable
    def merge(s: Stats, t: Stats) -> Stats:
        return (s[0] + t[0], s[1] + t[1], s[2] + t[2], s[3] + t[3], s[4] + t[4])

    @staticmethod
    @jitable
    def scale(s: Stats, factor: float) -> Stats:
        """The statistics with each row counted `factor` times. Merging -1 times reverts them."""
        return (s[0] * factor, s[1] * factor, s[2] * factor, s[3] * factor, s[4] * factor)

    @staticmethod
    @abstractmethod
    def posterior(prior: Params, stats: Stats) -> Params: ...

    @staticmethod
    @abstractmethod
    def moments(params: Params) -> tuple[float, float, float]:
        """Mean, variance and noise variance: NaN, inf and inf where they don't exist."""

    @staticmethod
    @abstractmethod
    def log_normaliser(params: Params) -> float:
        """The log of the unnormalised density's integral; NaN where that is improper."""

    @staticmethod
    @abstractmethod
    def log_gain(params: Params, stats: Stats) -> float:
        """What these statistics add to a proper `log_normaliser`, accurate at any count."""

    @staticmethod
    @abstractmethod
    def from_sums(
        weight: int, total: int, squares: int, size: int, unit: int, /
    ) -> tuple[float, float, float]:
        """The first three statistics, from exact sums of w, w·x, w·x² and w·size over `unit`."""

    @staticmethod
    @abstractmethod
    def to_sums(n: Fraction, first: Fraction, second: Fraction, /) -> tuple[Fraction, ...]:
        """The reverse of `from_sums`, with a unit of 1."""

    @abstractmethod
    def mode(self, params: Params) -> float: ...

    @abstractmethod
    def objection(self, value: float, size: float) -> str:
        """Why a row that `accepts` refuses cannot be, as words that follow its value."""

    @abstractmethod
    def quantile(self, params: Floats, q: float) -> Floats:
        """The parameter's quantile for each column of `params`; NaN where it is improper."""

    def bounds(self, params: Floats, tail: float) -> tuple[Floats, Floats]:
        """The quantiles that leave out `tail` on each side."""
        return self.quantile(params, tail), self.quantile(params, 1 - tail)

    @abstractmethod
    def distribution(self, params: Any) -> Any:
        """The parameter's posterior as a frozen SciPy distribution."""

    @abstractmethod
    def predictive(self, params: Any, size: Any) -> Any:
        """The next row's value as a frozen SciPy distribution."""

    @abstractmethod
    def draw(self, params: Params, generator: random.Random) -> float:
        """One draw of the parameter. An improper posterior gives draws up to `LARGEST`."""

    @abstractmethod
    def draw_next(self, params: Params, size: float, generator: np.random.Generator) -> float:
        """One draw of the next row's value, given a proper posterior."""

    @abstractmethod
    def predictive_quantile(self, params: Floats, sizes: Floats, q: float) -> Floats:
        """As `predictive(params, sizes).ppf(q)`, but quick for many rows."""

    @classmethod
    @abstractmethod
    def _terms_of_mean(cls, mean: float, strength: float) -> dict[str, float]: ...

    @classmethod
    @abstractmethod
    def _terms_of_range(cls, lower: float, upper: float, **more: float) -> dict[str, float]: ...

    @classmethod
    @abstractmethod
    def _prior_objection(cls, prior: Params) -> str | None: ...

    @property
    def terms(self) -> dict[str, Any]:
        """The prior by parameter name; `from_terms` gives this family back."""
        return dict(zip(self.defaults, self.prior, strict=False))

    @classmethod
    def from_terms(cls, terms: Mapping[str, Any]) -> Self:
        """Take a prior as parameters, as a `mean` and a `strength`, or as a 95% `range`."""
        given = dict(terms)
        if "range" in given:
            given = cls._solve_range(given.pop("range"), given)
        elif {"mean", "strength"} & given.keys():
            if given.keys() != {"mean", "strength"}:
                raise ConfigError("a prior takes `mean` and `strength` together, and nothing else")
            mean, strength = number("mean", given["mean"]), number("strength", given["strength"])
            cls._check_inside("mean", mean)
            if strength <= 0:
                raise ConfigError("the prior's strength must be above 0")
            given = cls._terms_of_mean(mean, strength)
        for name in given.keys() - cls.defaults.keys():
            choices = [*cls.defaults, "mean", "strength", "range"]
            raise ConfigError(f"{cls.name} has no prior term {name!r}. {suggestion(name, choices)}")
        values = [number(name, value) for name, value in (cls.defaults | given).items()]
        a, b, c, d = (*values, 0.0, 0.0, 0.0)[:4]
        if objection := cls._prior_objection((a, b, c, d)):
            raise ConfigError(f"a {cls.name} prior needs {objection}")
        return cls((a, b, c, d))

    @classmethod
    def _solve_range(cls, ends: Any, more: dict[str, Any]) -> dict[str, float]:
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise ConfigError("the prior's range takes two numbers, such as [0.1, 0.4]")
        lower, upper = (number("range", end) for end in ends)
        cls._check_inside("range", lower)
        cls._check_inside("range", upper)
        if lower >= upper:
            raise ConfigError("the prior's range must run from a lower number to a higher one")
        return cls._terms_of_range(lower, upper, **{k: number(k, v) for k, v in more.items()})

    @classmethod
    def _check_inside(cls, name: str, value: float) -> None:
        low, high = cls.support
        if not low < value < high:
            raise ConfigError(f"the prior's {name} must lie strictly between {low:g} and {high:g}")


def number(name: str, value: Any) -> float:
    try:
        if math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"the prior's {name} must be a finite number, not {value!r}")


def refuse_beside_range(more: Mapping[str, float]) -> None:
    if more:
        raise ConfigError(f"a range settles this prior, so leave out {', '.join(more)}")


def solve_positive(excess: Callable[[float], float]) -> float:
    """The positive root of a monotonic function, searched for over many orders of magnitude."""
    from scipy.optimize import brentq

    try:
        return math.exp(brentq(lambda log: excess(math.exp(log)), -4.0, 32.0, xtol=1e-13))
    except ValueError:
        raise ConfigError("no prior of this family has that range") from None
