"""Compares estimators with each other."""

import functools
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, TypeVar

import numpy as np

from stream_bayes.analysis.comparison.arms import (
    FIGURES,
    GROUP_WIDTH,
    arm_width,
)
from stream_bayes.analysis.comparison.integrals import ranker
from stream_bayes.analysis.comparison.loop import Terms, follower, smooth_shape
from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.special.shapes.smooth import Smooth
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


@functools.cache
def _chance_kernel(shape: type[Smooth]) -> Kernel[[Floats], float]:
    rank, is_proper = ranker(shape), shape.is_proper

    def first_is_higher(params: Floats) -> float:
        both_proper = is_proper(params[0]) and is_proper(params[1])
        return float(rank(1.0, params)[0, 0]) if both_proper else np.nan

    return Kernel(first_is_higher, interpreted_rows=300)


def prob_greater(a: Any, b: Any) -> float:
    """P(a's parameter > b's), from the exact posteriors, or NaN while either has none.
    One may be a number.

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
    kernel = _chance_kernel(_common_shape([a, b]))
    return kernel.for_one(np.array([a.posterior_params, b.posterior_params], np.float64))


def compare(
    arms: Mapping[Name, Any],
    control: Name | None = None,
    *,
    best: Literal["highest", "lowest"] = "highest",
    error_rate: float = 0.05,
) -> dict[Name, Arm]:
    """Compare estimators by name. The control is the first unless it is named.

    Call it as often as you like: over all calls, the risk of a wrong winner stays within
    `error_rate`. Each posterior is widened as its robust interval is. Estimators that forget are
    never decided.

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
    estimators = list(arms.values())
    _common_shape(estimators)
    family, inputs = estimators[0].model.family.__class__, _inputs(estimators)

    slots = np.arange(count)
    precedence = slots != (0 if control is None else names.index(control))
    survey = any(arm.model.survey for arm in estimators)
    terms = Terms(1.0 if best == "highest" else -1.0, float(error_rate), 0.0, survey)
    trackers = np.vstack([arm.store.dependence.trackers(1)[:1] for arm in estimators])
    state = np.zeros((count, arm_width(family))), trackers, np.zeros((1, GROUP_WIDTH), np.int64)
    layout = [frozen(ids, np.int64) for ids in (np.zeros(count), precedence, slots)]
    figures, winners = np.empty((len(FIGURES), count)), np.empty(count, np.int64)
    follow, nothing = follower(family).for_rows(count), np.empty((0, count))
    follow(terms, *state, *layout, inputs, nothing, nothing, winners)
    follow(terms, *state, *layout, nothing, nothing, figures, winners)
    winner = int(winners[0]) if all(arm.model.memory == "all" for arm in estimators) else -1
    return {
        name: Arm(
            **dict(zip(FIGURES, figures[:, place].tolist(), strict=True)),
            decided=winner >= 0,
            winner=winner == place,
        )
        for place, name in enumerate(names)
    }


def _inputs(arms: Sequence[Any]) -> Floats:
    """A column for each arm, as the loop takes them."""
    family = arms[0].model.family
    facts = np.array([(arm.mean, arm.variance, arm.n_samples, arm.widening()) for arm in arms])
    params = np.array([arm.posterior_params for arm in arms])
    # The data of different families cannot be weighed against each other.
    alike = all(arm.model.family.name == family.name for arm in arms)
    stats = [arm.stats if alike else np.zeros(len(family.statistics)) for arm in arms]
    widened = smooth_shape(family).widened(params.T, facts[:, -1])
    return np.ascontiguousarray(np.vstack([facts.T, widened, np.transpose(stats)]))


def _common_shape(arms: Sequence[Any]) -> type[Smooth]:
    if all(hasattr(arm, "posterior_params") for arm in arms):
        shapes = {type(arm.model.family.shape) for arm in arms}
        if len(shapes) == 1 and issubclass(shape := shapes.pop(), Smooth):
            return shape
    kinds = " with ".join(dict.fromkeys(type(arm).__name__ for arm in arms))
    raise ConfigError(
        f"cannot compare {kinds}. Take BetaBinomials, NormalGammas or Gamma models, of one kind."
    )
