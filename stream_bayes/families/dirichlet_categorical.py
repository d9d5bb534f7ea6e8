"""The shares of categories, which may appear as the stream runs.

One category's share is Beta against the rest, so this family is the Beta-Binomial seen one
category at a time. The engine counts the categories, and hands over each one's statistics with
the prior already in them and the key's log evidence as their constant.

A posterior ranges over the declared categories and those seen so far, as though all had been
declared from the start. A lone category is set against one more that has not come yet.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.families.base import Params, number
from stream_bayes.families.beta_binomial import BetaBinomialFamily
from stream_bayes.support.compiled import jitable

_TERMS = ("alpha", "categories", "mean", "strength", "range")
_SLACK_IN_SHARES = 0.1  # people round, and the middles of their ranges rarely add up


@dataclass(frozen=True)
class DirichletCategoricalFamily(BetaBinomialFamily):
    alpha: float = 1.0  # the prior count of a category that was not declared
    declared: Mapping[Any, float] = field(default_factory=dict)

    name = "dirichlet_categorical"
    size_name = None

    @staticmethod
    @jitable
    def log_normaliser(params: Params) -> float:
        return 0.0

    @property
    def terms(self) -> dict[str, Any]:
        return {"alpha": self.alpha, "categories": dict(self.declared)}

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
            counts = cls._counts_of_shares({k: v for k, v in terms.items() if k != "alpha"})
        if isinstance(counts, list | tuple):
            counts = dict.fromkeys(counts, alpha)
        if not isinstance(counts, Mapping):
            raise ConfigError("the prior's categories are a list, or prior counts by name")
        declared = {name: number(f"count of {name}", count) for name, count in counts.items()}
        alpha = number("alpha", alpha)
        if min([alpha, *declared.values()]) <= 0:
            raise ConfigError(f"a {cls.name} prior needs counts above 0")
        return cls((0.0, 0.0, 0.0, 0.0), alpha, declared)

    @classmethod
    def _counts_of_shares(cls, terms: Mapping[str, Any]) -> dict[Any, float]:
        if terms.keys() == {"range"} and isinstance(terms["range"], Mapping) and terms["range"]:
            betas = {k: cls._solve_range(ends, {}) for k, ends in terms["range"].items()}
            strengths = {k: beta["alpha"] + beta["beta"] for k, beta in betas.items()}
            shares = {k: beta["alpha"] / strengths[k] for k, beta in betas.items()}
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
