"""Compares estimators with each other."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypeVar

import numpy as np

from stream_bayes.analysis.comparison import loop
from stream_bayes.analysis.comparison.integrals import WORK_WIDTH, is_proper, rank
from stream_bayes.analysis.shapes import padded, shape_of
from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats
from stream_bayes.table.arrays import frozen

Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Arm:
    """A figure is NaN where it doesn't exist: the control's lift, or any without a posterior."""

    prob_best: float
    expected_loss: float
    lift: float
    lift_lower: float
    lift_upper: float
    decided: bool  # some arm is the winner
    winner: bool


def _first_is_higher(shape: int, params: Floats) -> float:
    figures = np.empty((2, 2))
    rank(shape, 1.0, params, np.empty((3, WORK_WIDTH)), figures)
    return float(figures[0, 0])


_higher = Kernel(_first_is_higher, interpreted_rows=300)


def prob_greater(a: Any, b: Any) -> float:
    """P(a's parameter > b's), or NaN while either has no posterior. One may be a number.

    >>> from stream_bayes import BetaBinomial
    >>> round(prob_greater(BetaBinomial(2, 1), BetaBinomial(1, 1)), 9)
    0.666666667
    >>> prob_greater(BetaBinomial(2, 1), 0.5)
    0.75
    """
    if isinstance(b, Real):
        return 1.0 - float(a.cdf(b))
    if isinstance(a, Real):
        return float(b.cdf(a))
    shape = _common_shape([a, b])
    params = np.array([padded(a.posterior_params), padded(b.posterior_params)], np.float64)
    if not (is_proper(shape, params[0]) and is_proper(shape, params[1])):
        return np.nan
    return _higher.for_rows(1)(shape, params)


def compare(
    arms: Mapping[Name, Any],
    control: Name | None = None,
    *,
    best: Literal["highest", "lowest"] = "highest",
    error_rate: float = 0.05,
) -> dict[Name, Arm]:
    """Compare estimators by name. The control is the first unless it is named.

    Call it as often as you like: over all calls, the risk of a wrong winner stays within
    `error_rate`. Estimators that forget are never decided.

    >>> from stream_bayes import BetaBinomial
    >>> old, new = BetaBinomial(), BetaBinomial()
    >>> old.update(200, trials=4000)
    >>> new.update(290, trials=4000)
    >>> result = compare({"old": old, "new": new})["new"]
    >>> round(result.lift, 2), result.winner
    (0.45, True)
    """
    names, count = list(arms), len(arms)
    if count < 2:
        raise ConfigError("a comparison needs at least two arms")
    if control is not None and control not in arms:
        raise ConfigError(f"no arm is {control!r}. {suggestion(str(control), map(str, names))}")
    if best not in ("highest", "lowest") or not 0 < error_rate < 0.5:
        raise ConfigError("`best` is 'highest' or 'lowest', and `error_rate` between 0 and 0.5")
    shape = _common_shape(list(arms.values()))
    inputs = np.zeros((loop.INPUT_WIDTH, count))
    for place, arm in enumerate(arms.values()):
        stats = arm.stats[:3]
        inputs[: loop.MEAN, place] = (*padded(arm.posterior_params), *stats)

    slots = np.arange(count)
    precedence = slots != (0 if control is None else names.index(control))
    state = np.zeros((count, loop.ARM_WIDTH)), np.zeros((1, loop.GROUP_WIDTH), np.int64)
    layout = (frozen(ids, np.int64) for ids in (np.zeros(count), precedence, slots))
    settings = (shape, 1.0 if best == "highest" else -1.0, error_rate, 0.0, *state, *layout)
    figures, winners = np.empty((len(loop.FIGURES), count)), np.empty(count, np.int64)
    follow, nothing = loop.follow.for_rows(count), np.empty((0, count))
    follow(*settings, inputs, nothing, winners)
    follow(*settings, nothing, figures, winners)
    winner = int(winners[0]) if all(arm.model.memory == "all" for arm in arms.values()) else -1
    return {
        name: Arm(
            **dict(zip(loop.FIGURES, figures[:, place].tolist(), strict=True)),
            decided=winner >= 0,
            winner=winner == place,
        )
        for place, name in enumerate(names)
    }


def _common_shape(arms: list[Any]) -> int:
    if all(hasattr(arm, "posterior_params") for arm in arms):
        shapes = {shape_of(arm.model.family) for arm in arms}
        if len(shapes) == 1:
            return shapes.pop()
    kinds = " with ".join(dict.fromkeys(type(arm).__name__ for arm in arms))
    raise ConfigError(
        f"cannot compare {kinds}. Take BetaBinomials, NormalGammas or Gamma models, of one kind."
    )
