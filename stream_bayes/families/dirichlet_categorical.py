"""The shares of categories, which may appear as the stream runs.

The table counts each key's rows, and those of each category. A posterior row describes one
category, whose share is Beta against the rest.

A posterior ranges over the declared categories and those seen so far, as though all had been
declared from the start. A lone category is set against one more that has not come yet.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.families.base import Family, number
from stream_bayes.special.shapes.beta import Beta, beta_moments
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Params, Stats

_TERMS = ("alpha", "categories", "mean", "strength", "range", "split_on")
_SLACK_IN_SHARES = 0.1  # people round, and the middles of their ranges rarely add up


@dataclass(frozen=True)
class DirichletCategoricalFamily(Family):
    alpha: float = 1.0  # the prior count of a category that was not declared
    declared: Mapping[Any, float] = field(default_factory=dict)

    name, quantity, shape = "dirichlet_categorical", "share", Beta()
    defaults: ClassVar = {"alpha": 1.0, "beta": 1.0}
    statistics = ("n",)
    keeps, options = "categories", ("split_on",)
    view = ("n", "count", "rest", "log_evidence")  # the counts include the prior's

    @staticmethod
    @jitable
    def accepts(value: Any, size: Any) -> Any:
        return value == value

    def objection(self, value: float, size: float) -> str:
        return "is not a category"

    @staticmethod
    @jitable
    def lift(value: float, size: float, weight: float) -> Stats:
        return (weight,)

    @staticmethod
    @jitable
    def posterior(prior: Params, stats: Stats) -> Params:
        _, count, rest, _ = stats
        return (count, rest)

    moments = staticmethod(beta_moments)

    @property
    def terms(self) -> dict[str, Any]:
        several = {"split_on": self.split_on} if self.split_on else {}
        return {"alpha": self.alpha, "categories": dict(self.declared), **several}

    @classmethod
    def from_terms(cls, terms: Mapping[str, Any]) -> Self:
        """Take `alpha` and `categories` (names, or prior counts by name); or shares by name as
        `mean` with a `strength`; or 95% ranges by name as `range`."""
        for name in terms.keys() - set(_TERMS):
            raise ConfigError(f"{cls.name} has no prior term {name!r}. {suggestion(name, _TERMS)}")
        alpha, counts = terms.get("alpha", 1.0), terms.get("categories") or {}
        if isinstance(alpha, Mapping):
            alpha, counts = 1.0, alpha
        if terms.keys() & {"mean", "strength", "range"}:
            counts = cls._counts_of_shares(
                {k: v for k, v in terms.items() if k not in ("alpha", "split_on")}
            )
        if isinstance(counts, list | tuple):
            counts = dict.fromkeys(counts, alpha)
        if not isinstance(counts, Mapping):
            raise ConfigError("the prior's categories are a list, or prior counts by name")
        declared = {name: number(f"count of {name}", count) for name, count in counts.items()}
        alpha = number("alpha", alpha)
        if min([alpha, *declared.values()]) <= 0:
            raise ConfigError(f"a {cls.name} prior needs counts above 0")
        if (mark := terms.get("split_on")) is not None and not (mark and isinstance(mark, str)):
            raise ConfigError("`split_on` is the text between two options, such as ';'")
        return cls((alpha, alpha), alpha, declared, split_on=mark)

    @classmethod
    def _counts_of_shares(cls, terms: Mapping[str, Any]) -> dict[Any, float]:
        if terms.keys() == {"range"} and isinstance(terms["range"], Mapping) and terms["range"]:
            ranges = {k: cls.checked_range(ends) for k, ends in terms["range"].items()}
            betas = {k: cls.shape.with_range(*ends) for k, ends in ranges.items()}
            strengths = {k: sum(beta) for k, beta in betas.items()}
            shares = {k: beta[0] / strengths[k] for k, beta in betas.items()}
            # A Dirichlet has one strength for all shares; the weakest keeps every range covered.
            strength = min(strengths.values())
        elif terms.keys() == {"mean", "strength"} and isinstance(terms["mean"], Mapping):
            shares = {k: number(f"share of {k}", share) for k, share in terms["mean"].items()}
            strength = number("strength", terms["strength"])
        else:
            raise ConfigError(
                "give shares by category as `mean` with a `strength`, or only a `range` for each"
            )
        total = sum(shares.values())
        if abs(total - 1) > _SLACK_IN_SHARES:
            raise ConfigError(f"the prior's shares must add up to 1, and they make {total:.3g}")
        return {name: strength * share / total for name, share in shares.items()}
