"""A family with its prior, and how it weighs and forgets rows."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias

from stream_bayes.errors import ConfigError
from stream_bayes.families import FAMILIES
from stream_bayes.families.algebra import Algebra, algebra
from stream_bayes.families.base import Family
from stream_bayes.families.population import Population
from stream_bayes.support.types import State
from stream_bayes.support.units import seconds
from stream_bayes.table.design import Design

Memory: TypeAlias = Literal["all", "fading", "window"]
_SETTINGS = ("memory", "span", "timed", "survey")


def window_span(window: float | str) -> float:
    """In rows or, of a duration, in seconds."""
    if isinstance(window, str) and window.strip()[-1:].isalpha():
        return seconds(window)
    if isinstance(window, str) or not 1 <= window < math.inf or window % 1:
        raise ConfigError(f"window is a whole number of rows or a duration, not {window!r}")
    return float(window)


def first_difference(ours: State, theirs: State) -> str:
    """Words for the first entry in which two sets of settings differ, or "" if none does."""
    return next((f"{k}: {v} against {theirs[k]}" for k, v in ours.items() if v != theirs[k]), "")


@dataclass(frozen=True)
class Model:
    family: Family
    memory: Memory = "all"
    span: float = 0.0  # the half-life or the window's length
    timed: bool = False  # the span is in seconds, not in rows of a key
    survey: bool = False  # weights are survey weights, not frequencies
    design: Design = field(default=Design())
    # With a learned prior, the posteriors come from this, and the family has its best fit.
    population: Population | None = field(default=None, compare=False)

    @classmethod
    def of(
        cls,
        family: Family,
        half_life: float | str | None = None,
        window: float | str | None = None,
        weights: str = "frequency",
    ) -> Self:
        """Check a user's settings. A span is a number of rows, or a duration such as "7d"."""
        if weights not in ("frequency", "survey"):
            raise ConfigError(f"weights are 'frequency' or 'survey', not {weights!r}")
        model = cls(family, survey=weights == "survey")
        if half_life is not None and window is not None:
            raise ConfigError("choose either half_life or window")
        if window is not None:
            timed = isinstance(window, str)
            return replace(model, memory="window", span=window_span(window), timed=timed)
        if isinstance(half_life, str):
            return replace(model, memory="fading", span=seconds(half_life), timed=True)
        if half_life is not None:
            if not 0 < half_life < math.inf:
                raise ConfigError(f"half_life must be above 0, not {half_life!r}")
            return replace(model, memory="fading", span=float(half_life))
        return model

    def with_design(self, design: Design) -> Self:
        design.check(self.family, forgets=self.memory != "all", survey=self.survey)
        return replace(self, design=design)

    def __deepcopy__(self, memo: object) -> Self:
        return self  # it never changes

    @property
    def categorical(self) -> bool:
        return self.family.keeps == "categories"

    @property
    def facet(self) -> str | None:
        return self.family.facet

    @property
    def rows_each(self) -> int:
        """How many posterior rows a row of data gives."""
        return len(self.family.facet_values) or 1

    @property
    def algebra(self) -> Algebra:
        return algebra(type(self.family), self.survey)

    @property
    def period(self) -> float | None:
        """The half-life or the window in seconds, if it is a duration."""
        return self.span if self.timed else None

    @property
    def depends_on_order(self) -> bool:
        return self.memory != "all" and not self.timed

    def check_request(self, sizes: Mapping[str, Any], *, has_time: bool) -> None:
        """Refuse `trials` or `exposure` that the family doesn't take, and times that it lacks."""
        for name, size in sizes.items():
            if size is not None and name != self.family.size_name:
                raise ConfigError(f"{self.family.name} takes no `{name}`")
        if self.timed and not has_time:
            setting = "window" if self.memory == "window" else "half_life"
            raise ConfigError(f"a {setting} in time needs a `time` column")

    def differences(self, other: "Model") -> str:
        """The first setting in which two models differ, in the manual's words; or nothing."""
        return first_difference(self._settings(), other._settings())

    def _settings(self) -> State:
        length = f"{self.span:.15g}{'s' * self.timed}"
        terms = self.family.terms
        return {
            "family": self.family.name,
            **{name: terms.get(name) for name in self.family.options},
            "prior": terms,
            "half_life": length if self.memory == "fading" else "none",
            "window": length if self.memory == "window" else "none",
            "weights": "survey" if self.survey else "frequency",
            **{name: setting or "none" for name, setting in vars(self.design).items()},
        }

    def borrowing(self, population: Population | None) -> Self:
        return (
            replace(self, family=population.family, population=population) if population else self
        )

    def state(self) -> State:
        settings = {name: getattr(self, name) for name in _SETTINGS}
        settings |= {"design": vars(self.design)} if self.design else {}
        learned = {"population": self.population.state()} if self.population else {}
        return settings | learned | {"family": self.family.name, "prior": self.family.terms}

    @classmethod
    def from_state(cls, state: State) -> Self:
        family = FAMILIES[state["family"]].from_terms(state["prior"])
        model = cls(family, **{name: state[name] for name in _SETTINGS})
        model = replace(model, design=Design(**state.get("design", {})))
        return model.borrowing(Population.from_state(family, state.get("population")))
