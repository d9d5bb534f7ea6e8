"""How a model's rows belong together: their unit, and what was known of it before a test."""

from dataclasses import dataclass
from typing import Literal, TypeAlias, get_args

from stream_bayes.errors import ConfigError
from stream_bayes.families.base import Family
from stream_bayes.families.capabilities import Averages, needing

Aggregate: TypeAlias = Literal["sum", "max", "mean"]


@dataclass(frozen=True)
class Design:
    """`unit` and `covariate` name columns. With a covariate and no unit, each row is a unit."""

    unit: str | None = None
    aggregate: Aggregate | None = None
    covariate: str | None = None

    def __bool__(self) -> bool:
        return any(vars(self).values())

    def check(self, family: Family, *, forgets: bool, survey: bool) -> None:
        if not self:
            return
        setting = "`unit`" if self.unit else "`covariate`"
        if self.aggregate not in (None, *get_args(Aggregate)):
            raise ConfigError(f"`aggregate` is sum, max or mean, not {self.aggregate!r}")
        if self.aggregate and not self.unit:
            raise ConfigError("`aggregate` makes one observation of each unit, so name a `unit`")
        needing(Averages, family, setting)
        if forgets:
            raise ConfigError(f"{setting} needs every row, so it takes no `half_life` or `window`")
        if self.aggregate and survey:
            raise ConfigError("`aggregate` cannot add up survey weights. Use `unit` alone.")
        if self.aggregate == "sum" and not family.accepts(2.0, 1.0):
            raise ConfigError(
                f"a unit's sum may pass 1, which {family.name} cannot take. For whether it ever "
                "happened, use `aggregate: max`. For how often, use gamma_poisson."
            )

    def check_rows(self, *, sized: bool, repeated: bool) -> None:
        """Refuse `trials` or `exposure`, and frequency weights, where they have no meaning."""
        if sized and self.aggregate in ("sum", "max"):
            raise ConfigError(
                f"`aggregate: {self.aggregate}` takes no `trials` or `exposure`. Use `unit` alone, "
                "which adds up both the values and their sizes."
            )
        if repeated and self.covariate and not self.unit:
            raise ConfigError("with frequency weights, `covariate` needs a `unit`")
