"""The maths of a bandit's arms: the prior that they share, and the draw that picks one.

Each arm has two fits, as `least_squares` keeps them. Its *rows* are a fit with no prior, and its
*belief* is the prior with those rows added. So the prior can change, and no row need be stored.
"""

import math
from typing import NamedTuple

import numpy as np

from stream_bayes.estimators.steps.least_squares import (
    DIAGONAL,
    INTERPRETED_CELLS,
    MEANS,
    PRIOR,
    UPPER,
    WEIGHT,
    assess,
    learn,
    rotate,
    usable,
)
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids

CERTAIN = 1e200  # the precision that holds a weight at 0 until its feature's scale is known
_INFORMED = 1e3  # a precision this many times the negligible prior's has come from rows
_NO_INTERCEPT = 100.0  # the rows' worth of a belief that the intercept is 0
_NOISE_ROWS = 3.0  # what all arms' noise counts for in one arm's


class Strength(NamedTuple):
    """How many rows the prior is worth."""

    weights: float = 1.0
    intercept: float = 1.0

    def neighbours(self) -> list["Strength"]:
        weights, intercept = self
        steps = ((1, 1), (3, 1), (1 / 3, 1), (1, 3), (1, 1 / 3))
        return [Strength(weights * a, intercept * b) for a, b in steps]

    @property
    def doubt(self) -> float:
        """Minus twice the log prior of this strength, which expects about one row each, within a
        factor of three."""
        apart = math.log(self.intercept / self.weights)
        return 0.7 * math.log(self.weights) ** 2 + 0.2 * apart**2


def learn_prior(pooled: Floats, rows: Floats, beliefs: Floats, strengths: list[Strength]) -> None:
    """Set `beliefs` under the prior with the most evidence, and move `strengths` a step that way.

    There are three kinds of prior. One is centred on the mean context and reward, and takes each
    feature in its own spread, so that no unit matters. The next is centred on 0 and has one scale
    for all features, which learns sooner where they were scaled alike. The last is the same, and
    also holds that an arm has no intercept.
    """
    count, means = pooled[WEIGHT], pooled[MEANS]
    variances = pooled[DIAGONAL, :-1] @ (pooled[UPPER:, :-1] ** 2 + np.eye(len(means) - 1)) / count
    common = np.full_like(variances, np.sum(variances + means[:-1] ** 2) / max(len(variances), 1))
    zeros = np.zeros_like(means)
    kinds = [(means, variances, 1.0), (zeros, common, 1.0), (zeros, common, _NO_INTERCEPT)]
    prior, condition = np.zeros_like(pooled), _condition.for_rows(rows.size * len(means))

    def misfit(kind: int, strength: Strength) -> float:
        prior[MEANS], scales, firmness = kinds[kind]
        prior[DIAGONAL, :-1] = np.where(scales > 0, strength.weights * scales, CERTAIN)
        prior[PRIOR], prior[WEIGHT] = prior[DIAGONAL], strength.intercept * firmness
        beliefs[:] = prior
        return condition(prior, rows, beliefs) + strength.doubt

    bests = [min((misfit(k, s), s) for s in strengths[k].neighbours()) for k in range(len(kinds))]
    strengths[:] = [strength for _, strength in bests]
    kind = bests.index(min(bests))
    misfit(kind, strengths[kind])


def _condition_on_rows(prior: Floats, rows: Floats, beliefs: Floats) -> float:
    """Add each arm's rows to a belief that is still the prior. Returns minus twice the log
    evidence, up to a constant, for one noise in all arms."""
    last = prior.shape[1] - 1
    misfit = count = squares = 0.0
    for arm in range(len(rows)):
        own, belief = rows[arm], beliefs[arm]
        learn(belief, own[MEANS].copy(), own[PRIOR, last], 1.0)
        for j in range(last):
            if own[DIAGONAL, j] > _INFORMED * own[PRIOR, j]:
                direction = own[UPPER + j].copy()
                direction[j] = 1.0
                rotate(belief, direction, own[DIAGONAL, j])
            misfit += math.log(belief[DIAGONAL, j] / prior[DIAGONAL, j])
        belief[DIAGONAL, last] += own[DIAGONAL, last]
        misfit += math.log(belief[PRIOR, last] / prior[PRIOR, last])
        count += own[PRIOR, last]
        squares += belief[DIAGONAL, last]
    return misfit + count * math.log(max(squares, 1e-300))


def _learn_reward(pooled: Floats, rows: Floats, beliefs: Floats, arm: int, row: Floats) -> bool:
    """False, with nothing changed, if a value is missing or out of range."""
    if not usable(row):
        return False
    learn(pooled, row.copy(), 1.0, 1.0)
    learn(rows[arm], row.copy(), 1.0, 1.0)
    learn(beliefs[arm], row, 1.0, 1.0)
    return True


def _pick(
    rows: Floats, beliefs: Floats, arms: Ids, context: Floats, normals: Floats, exploration: float
) -> int:
    """The place in `arms` of the highest draw, or -1 if the context is not all numbers."""
    if not usable(context):
        return -1
    last, count, squares = len(context) - 1, 0.0, 0.0
    for arm in range(len(rows)):
        count += rows[arm, PRIOR, last]
        squares += beliefs[arm, DIAGONAL, last]
    shared_noise = squares / max(count, 1.0)
    best, chosen = (-math.inf, -math.inf), 0
    for place in range(len(arms)):
        belief, seen, draw = beliefs[arms[place]], rows[arms[place], PRIOR, last], math.inf
        if seen > 0.0:
            mean, leverage = assess(belief, context.copy())
            # An arm that has had only zeros would otherwise seem sure never to pay.
            own_noise = (belief[DIAGONAL, last] + _NOISE_ROWS * shared_noise) / (seen + _NOISE_ROWS)
            deviation = math.sqrt(max(own_noise, shared_noise) * leverage)
            # Full draws explore more than pays, since varied contexts explore by themselves. These
            # reach further where an arm is little known, and without limit while it is neglected.
            neglect = math.log(max(count / (len(arms) * (seen + 1.0)), 1.0))
            reach = 0.15 + 0.5 * math.sqrt(leverage / (1.0 + leverage)) + 0.2 * neglect
            draw = mean + exploration * reach * deviation * (1.0 + normals[place] / 3.0)
        if (draw, normals[place]) > best:
            best, chosen = (draw, normals[place]), place
    return chosen


_condition = Kernel(_condition_on_rows, INTERPRETED_CELLS)
learn_reward = Kernel(_learn_reward, INTERPRETED_CELLS)
pick = Kernel(_pick, INTERPRETED_CELLS)
