"""What one arm does to one metric, as the readout states it."""

import math
from dataclasses import dataclass
from typing import Literal

from stream_bayes.analysis.comparison.settings import CompareOptions
from stream_bayes.special.shapes.smooth import Smooth
from stream_bayes.support.types import State

_USUAL_MARGIN = 0.05


@dataclass(frozen=True)
class Effect:
    metric: str
    arm: str
    best: Literal["highest", "lowest"]
    control_mean: float
    mean: float
    relative: bool  # whether the next four are shares of the control, or differences
    lift: float
    lower: float  # the bounds hold at any moment
    upper: float
    margin: float
    verdict: Literal["better", "worse", "same", "open"]
    # If both arms have only had one value, such as no crashes: the smaller one's observations.
    constant_for: float = 0.0

    @property
    def gain(self) -> float:
        """The lift, with the sign that is positive for an improvement."""
        return self.lift if self.best == "highest" else -self.lift

    @property
    def worst(self) -> float:
        bound = self.lower if self.best == "highest" else self.upper
        return math.nan if self.constant_for else bound

    @property
    def is_unknown(self) -> bool:
        return math.isnan(self.lift) and not self.constant_for

    @property
    def looks_worse(self) -> bool:
        """By its interval, even if the verdict is withheld."""
        return self.upper < 0.0 if self.best == "highest" else self.lower > 0.0

    @property
    def largest(self) -> str:
        """The largest difference that the data leave possible."""
        return self.spell(max(-self.lower, self.upper)).lstrip("+")

    @property
    def change(self) -> str:
        if self.constant_for:
            return "as neither arm's values have varied"
        if math.isnan(self.lift):
            return "no lift yet"
        bounded = math.isfinite(self.upper)
        bounds = f"{self.spell(self.lower)} to {self.spell(self.upper)}"
        return (
            f"{self.spell(self.lift)} ({bounds if bounded else 'too little data for an interval'})"
        )

    @property
    def text(self) -> str:
        words = {"same": "about the same", "open": "not settled"}.get(self.verdict, self.verdict)
        direction = ", where lower is better" * (self.best == "lowest")
        return f"{self.metric}{direction}: {self.arm} is {words}, {self.change}."

    def spell(self, lift: float) -> str:
        shown = rounded(100.0 * lift if self.relative else lift, 3)
        return f"{shown:+,.15g}{'%' * self.relative}"

    def growth_to(self, target: float) -> float:
        """By what factor the data must grow for the interval to reach only this far."""
        reach = (self.upper - self.lower) / 2.0
        return (reach / target) ** 2 if target > 0.0 and reach < 1e100 * target else math.inf


def rounded(number: float, digits: int) -> float:
    return float(f"{number:.{digits}g}")


def effect_of(
    metric: str, settings: CompareOptions, shape: Smooth, arm: State, control: State
) -> Effect:
    """From two of a comparison's `standings`."""
    figures = (arm[name] for name in ("lift", "anytime_lower", "anytime_upper"))
    lift, lower, upper = (math.nan if figure is None else figure for figure in figures)
    margin = _margin(settings.margin, shape, control)
    verdict: Literal["better", "worse", "same", "open"] = "open"
    # A verdict from an earlier look is no ground to act on once its lead has faded.
    faded = lower < 0.0 < upper and arm["lift_lower"] < 0.0 < arm["lift_upper"]
    if (arm["beats_control"] or arm["loses_to_control"]) and not faded:
        verdict = "better" if arm["beats_control"] else "worse"
    elif -margin < lower and upper < margin and not arm.get("split_mismatch"):
        verdict = "same"
    means, average = (control["mean"], arm["mean"]), arm["average"]
    has_spread = (arm["is_proper"] or control["is_proper"]) and average not in shape.support
    is_constant = average == control["average"] and not has_spread and verdict == "open"
    return Effect(
        metric,
        arm["arm"],
        settings.best,
        *means,
        shape.relative,
        lift,
        lower,
        upper,
        margin,
        verdict,
        min(arm["n"], control["n"]) if is_constant else 0.0,
    )


def unmeasured(metric: str, settings: CompareOptions, arm: str) -> Effect:
    """Where the arm or the control has no value of this metric."""
    nan = math.nan
    return Effect(metric, arm, settings.best, nan, nan, False, nan, nan, nan, nan, "open")


def _margin(stated: float | str | None, shape: Smooth, control: State) -> float:
    """In the unit of the lift. The usual one is a share of the control or, where that would be
    too lax, of its distance from 1 (a rate of 99%) or of its noise (a mean of 1000 ± 1)."""
    mean = abs(control["mean"])
    if isinstance(stated, str):
        return float(stated.removesuffix("%")) / 100.0 * (1.0 if shape.relative else mean)
    if stated:
        return stated
    if shape.relative:
        return _USUAL_MARGIN * min(shape.support[1] / mean - 1.0, 1.0) if mean else math.nan
    noise = math.sqrt(control["noise_variance"] or 0.0)
    # A share of a mean that may be 0 would never be reached.
    near_zero = mean * math.sqrt(control["n"]) < 4.0 * noise
    return float(_USUAL_MARGIN * (noise if near_zero else min(mean, noise)))
