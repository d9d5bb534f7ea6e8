"""The contract of a family: named statistics of the data, and the posterior that they give.

A family's maths is a handful of `@jitable` functions on tuples. Estimators call them as they are,
and the table compiles the same functions into its loops. What a family offers beyond this contract
is in `capabilities`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.special.shapes.base import Shape
from stream_bayes.support.types import Params, Stats

LARGEST = 1e150  # of a value, size or weight: its square is still a float


@dataclass(frozen=True)
class Family(ABC):
    """An instance is a family with its prior."""

    prior: Params

    # For categories: the mark between options, if a value may list several.
    split_on: str | None = field(default=None, kw_only=True)

    name: ClassVar[str]
    # What the parameter is, as in "the rate", and how its posterior is distributed.
    quantity: ClassVar[str]
    shape: ClassVar[Shape]
    # Each parameter with its value in the default prior.
    defaults: ClassVar[dict[str, float]]
    # Terms that say what is estimated, and are no part of a prior. Each is a setting of a model.
    options: ClassVar[tuple[str, ...]] = ()
    # The names under which the statistics are stored. The first is `n`. All are 0 with no rows.
    statistics: ClassVar[tuple[str, ...]]
    # What a row's size is called, if rows have one, and which statistic sums the sizes.
    size_name: ClassVar[str | None] = None
    size_statistic: ClassVar[str] = "n"
    # With a size of 1, every value from here to `LARGEST` is accepted. Estimators skip the check.
    takes_all_from: ClassVar[float] = math.inf
    # What the table keeps for a key: the statistics themselves, or counts from which they follow.
    keeps: ClassVar[Literal["statistics", "categories", "histograms"]] = "statistics"
    # If it keeps counts: the numbers that the table derives for a row and passes to `posterior`.
    # Among them may be the parameters of the robust interval, each under `robust_` and its name.
    view: ClassVar[tuple[str, ...] | None] = None

    # For statistics that are not plain sums: those of two sets of rows together, and those with
    # each row counted so many times.
    merge: ClassVar[Any] = None  # (stats, stats) -> stats
    scale: ClassVar[Any] = None  # (stats, factor) -> stats

    @staticmethod
    @abstractmethod
    def accepts(value: Any, size: Any, /) -> Any:
        """Whether a row can be observed. Written with `&`, so that it takes arrays too."""

    @abstractmethod
    def objection(self, value: float, size: float) -> str:
        """Why `accepts` refuses this row, as words to follow its value in a message."""

    @staticmethod
    @abstractmethod
    def lift(value: float, size: float, weight: float, /) -> Stats:
        """The statistics of one row."""

    @staticmethod
    @abstractmethod
    def posterior(prior: Params, stats: Stats) -> Params: ...

    @staticmethod
    @abstractmethod
    def moments(params: Params) -> tuple[float, float, float]:
        """Mean, variance and noise variance: NaN, inf and inf where they don't exist."""

    @classmethod
    def prior_objection(cls, prior: Params) -> str | None:
        """What a prior needs and this one lacks."""
        return None if min(prior) >= 0 else f"{' and '.join(cls.defaults)} of at least 0"

    @classmethod
    def prior_of_mean(cls, mean: float, strength: float) -> Params:
        raise ConfigError(f"a {cls.name} prior takes its parameters or a `range`, not a `mean`")

    @classmethod
    def prior_of_range(cls, lower: float, upper: float, **more: float) -> Params:
        if more:
            raise ConfigError(f"a range settles this prior, so leave out {', '.join(more)}")
        return cls.shape.with_range(lower, upper)

    @property
    def facet(self) -> str | None:
        """The column that tells a key's posteriors apart, if it has several."""
        return "category" if self.keeps == "categories" else None

    @property
    def facet_values(self) -> tuple[float, ...]:
        """Where each row of data gives several posterior rows, their values in that column."""
        return ()

    @property
    def terms(self) -> dict[str, Any]:
        """The prior by parameter name; `from_terms` gives this family back."""
        return dict(zip(self.defaults, self.prior, strict=True))

    @classmethod
    def from_terms(cls, terms: Mapping[str, Any]) -> Self:
        """Take a prior as parameters, as a `mean` and a `strength`, or as a 95% `range`."""
        given = dict(terms)
        if "range" in given:
            ends = cls.checked_range(given.pop("range"))
            prior = cls.prior_of_range(*ends, **{k: number(k, v) for k, v in given.items()})
        elif {"mean", "strength"} & given.keys():
            if given.keys() != {"mean", "strength"}:
                raise ConfigError("a prior takes `mean` and `strength` together, and nothing else")
            if (strength := number("strength", given["strength"])) <= 0:
                raise ConfigError("the prior's strength must be above 0")
            prior = cls.prior_of_mean(cls._inside("mean", given["mean"]), strength)
        else:
            for name in given.keys() - cls.defaults.keys():
                hint = suggestion(name, [*cls.defaults, "mean", "strength", "range"])
                raise ConfigError(f"{cls.name} has no prior term {name!r}. {hint}")
            prior = tuple((cls.defaults | given).values())
        prior = tuple(map(number, cls.defaults, prior))
        if objection := cls.prior_objection(prior):
            raise ConfigError(f"a {cls.name} prior needs {objection}")
        return cls(prior)

    @classmethod
    def checked_range(cls, ends: Any) -> tuple[float, float]:
        if not isinstance(ends, list | tuple) or len(ends) != 2:
            raise ConfigError("the prior's range takes two numbers, such as [0.1, 0.4]")
        lower, upper = (cls._inside("range", end) for end in ends)
        if lower >= upper:
            raise ConfigError("the prior's range must run from a lower number to a higher one")
        return lower, upper

    @classmethod
    def _inside(cls, name: str, given: Any) -> float:
        low, high = cls.shape.support
        if not low < (value := number(name, given)) < high:
            raise ConfigError(f"the prior's {name} must lie strictly between {low:g} and {high:g}")
        return value


def number(name: str, value: Any) -> float:
    try:
        if math.isfinite(result := float(value)):
            return result
    except (TypeError, ValueError):
        pass
    raise ConfigError(f"the prior's {name} must be a finite number, not {value!r}")
