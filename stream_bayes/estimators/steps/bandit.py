"""A contextual bandit with a Bayesian linear regression for each arm."""

import copy
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from river import bandit, base
from river.bandit.base import ArmID

from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.estimators.steps import arms
from stream_bayes.estimators.steps.columns import Features
from stream_bayes.estimators.steps.least_squares import DIAGONAL, PRIOR, STATED, WEIGHT, widened
from stream_bayes.estimators.steps.regression import BayesianRegression, checked, tidied
from stream_bayes.storage import archive

_UNTRIED = 0  # the place of the fits that stand for every arm with no reward yet
_PLAIN_STATE = ("_rows", "_beliefs", "_n", "_learned_at", "_due")


class LinearThompson(bandit.base.ContextualPolicy, base.Estimator):
    """Pulls the arm with the highest draw from its posterior mean reward in this context.

    The arms share a prior that is learned from all of them, so nothing needs scaling. Arms and
    features may appear at any time, and each arm is tried before any is preferred.

    Parameters
    ----------
    exploration
        Multiplies how far a draw may lie from the posterior mean. 0 is greedy.
    half_life
        The number of rewards, of any arm, after which a reward counts half.
    burn_in
        How many times each arm is pulled first.
    seed
        Makes the draws repeatable.

    Examples
    --------
    >>> policy = LinearThompson(seed=1)
    >>> for heat in [5, 30, 12, 25, 8, 33, 18, 2] * 5:
    ...     arm = policy.pull(["soup", "ice"], {"heat": heat})
    ...     policy.update(arm, {"heat": heat}, heat if arm == "ice" else 30 - heat)
    >>> policy.pull(["soup", "ice"], {"heat": 3}), policy.pull(["soup", "ice"], {"heat": 28})
    ('soup', 'ice')
    """

    _rewards: Any  # River's, here always a `Mean` for each arm

    def __init__(
        self,
        exploration: float = 1.0,
        half_life: float | None = None,
        burn_in: int = 0,
        seed: int | None = None,
    ) -> None:
        if isinstance(exploration, str) or not 0 <= exploration < math.inf:
            raise ConfigError(f"exploration must be a number of at least 0, not {exploration!r}")
        super().__init__(burn_in=burn_in)
        self.exploration, self.half_life, self.seed = exploration, half_life, seed
        self._rng = np.random.default_rng(seed)
        # Of all arms' rows. It numbers the features, and knows their means and spreads.
        self._pooled = BayesianRegression(half_life=half_life)
        self._places: dict[ArmID, int] = {}
        self._rows = self._pooled._fit[None].copy()
        self._beliefs = self._rows.copy()
        self._strengths = [arms.Strength()] * 3
        self._learned_at = self._due = 0
        self._offer([])

    def _pull(self, arm_ids: Sequence[ArmID], context: Features | None = None) -> ArmID:
        if (offered := list(arm_ids)) != self._offered:
            self._offer(offered)
        if not offered:
            raise InputError("there is no arm to pull")
        pick, context = arms.pick.for_rows(self._rows.size), context or {}
        fits = (self._rows, self._beliefs, self._offered_places)
        draws = (self._rng.standard_normal(len(offered)), float(self.exploration))
        if (place := pick(*fits, self._pooled._row(context, 0.0), *draws)) < 0:
            place = pick(*fits, self._pooled._row(tidied(context), 0.0), *draws)
        return offered[place]

    def update(self, arm_id: ArmID, context: Features | None, reward: Any) -> None:
        """Take in a reward. A missing one is skipped; an impossible value raises `InputError`."""
        context = context or {}
        known = arm_id in self._places and context.keys() <= self._pooled._places.keys()
        if not (known and self._learn(arm_id, context, reward)):
            if math.isnan(reward := checked(reward, "the reward")):
                return
            self._admit(arm_id, context := tidied(context))
            self._learn(arm_id, context, reward)
        super().update(arm_id, context, float(reward))
        if self._n >= self._due:
            self._learn_prior()

    def regression(self, arm_id: ArmID) -> BayesianRegression:
        """A copy of an arm's posterior, for its weights, predictions and intervals."""
        model = copy.deepcopy(self._pooled)
        model._fit = self._beliefs[self._places[arm_id]].copy()
        model._fit[STATED] = True
        return model

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a versioned file with no pickle in it, for `load`."""
        for name in (*self._places, *self._pooled._places):
            if not isinstance(name, str | int | float | np.integer):
                raise StateError(f"only a name that is text or a number can be saved, not {name!r}")
        state = {name: getattr(self, name) for name in _PLAIN_STATE} | {
            "settings": self._get_params(),
            "arms": [(arm, self._counts[arm], self._rewards[arm].get()) for arm in self._places],
            "features": list(self._pooled._places),
            "pooled": self._pooled._fit,
            "strengths": self._strengths,
            "generator": self._rng.bit_generator.state,
        }
        archive.save(state, "bandit", Path(path))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        state = archive.load(Path(path), "bandit")
        policy = cls(**state["settings"])
        vars(policy).update({name: state[name] for name in _PLAIN_STATE})
        for place, (arm, count, mean) in enumerate(state["arms"], _UNTRIED + 1):
            policy._places[arm], policy._counts[arm] = place, count
            policy._rewards[arm].update(mean, count)
        policy._pooled._places = {name: place for place, name in enumerate(state["features"])}
        policy._pooled._fit = state["pooled"]
        policy._strengths = [arms.Strength(*each) for each in state["strengths"]]
        policy._rng.bit_generator.state = state["generator"]
        return policy

    def __repr__(self) -> str:
        # River's table of arms fails while it has none.
        return super().__repr__() if self._n else base.Estimator.__repr__(self)

    def _offer(self, arm_ids: list[ArmID]) -> None:
        self._offered = arm_ids
        self._offered_places = np.array([self._places.get(arm, _UNTRIED) for arm in arm_ids], int)

    def _learn(self, arm_id: ArmID, context: Features, reward: Any) -> bool:
        pooled, place = self._pooled, self._places[arm_id]
        learn = arms.learn_reward.for_rows(3 * pooled._fit.size)
        return learn(pooled._fit, self._rows, self._beliefs, place, pooled._row(context, reward))

    def _admit(self, arm_id: ArmID, context: Features) -> None:
        self._pooled._admit(context)
        if self._pooled._fit.shape != self._rows.shape[1:]:
            features = len(self._pooled._places)
            self._rows = widened(self._rows, features, 0.0)
            self._beliefs = widened(self._beliefs, features, arms.CERTAIN)
        if arm_id not in self._places:
            self._places[arm_id] = len(self._rows)
            self._rows = np.concatenate([self._rows, self._rows[[_UNTRIED]]])
            self._beliefs = np.concatenate([self._beliefs, self._beliefs[[_UNTRIED]]])
            self._offer([])

    def _learn_prior(self) -> None:
        """Refit the prior, and plan the next fit for a third more rows, or sooner if cheap."""
        pooled, fading = self._pooled._fit, self._pooled._fading ** (self._n - self._learned_at)
        for fits in (pooled, self._rows):
            fits[..., [DIAGONAL, PRIOR], :] *= fading
        arms.learn_prior(pooled, self._rows, self._beliefs, self._strengths)
        self._learned_at = self._n
        self._due = self._n + min(int(pooled[WEIGHT] / 3), 500 + 50 * len(pooled))
