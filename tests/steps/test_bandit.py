"""`LinearThompson`, against ridge regression, River's checks and River's LinUCB."""

import copy
import pickle

import numpy as np
import pytest
from river import bandit, checks
from scipy import stats

from stream_bayes import LinearThompson, load
from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.estimators.steps import arms
from stream_bayes.estimators.steps.least_squares import DIAGONAL, MEANS, WEIGHT


def world(seed, rounds=600, count=4, features=3, clicks=False):
    rng = np.random.default_rng(seed)
    contexts = rng.normal(size=(rounds, features))
    means = contexts @ rng.normal(size=(features, count)) + rng.normal(size=count)
    if not clicks:
        return contexts, means, means + rng.normal(size=means.shape)
    means = 1 / (1 + np.exp(-means))
    return contexts, means, rng.random(means.shape) < means


def pulls(policy, contexts, rewards):
    made = []
    for row, paid in zip(contexts.tolist(), rewards.tolist(), strict=True):
        context = {"one": 1.0, **dict(zip("abcdef", row, strict=False))}
        made.append(arm := policy.pull(range(len(paid)), context))
        policy.update(arm, context, paid[arm])
    return made


def regret(policy, contexts, means, rewards):
    return (means.max(axis=1) - means[range(len(means)), pulls(policy, contexts, rewards)]).sum()


def test_passes_every_check_of_river():
    assert not LinearThompson()._unit_test_skips()
    checks.check_estimator(LinearThompson())


def test_river_can_evaluate_it_on_a_log():
    contexts, _, rewards = world(0, clicks=True)
    logged = np.random.default_rng(0).integers(4, size=len(contexts)).tolist()
    history = [
        ([0, 1, 2, 3], dict(enumerate(context)), arm, paid[arm])
        for context, arm, paid in zip(contexts, logged, rewards, strict=True)
    ]
    total, used = bandit.evaluate_offline(policy := LinearThompson(seed=0), history)
    assert total.get() / used > rewards.mean() + 0.15
    assert sorted(policy.ranking) == [0, 1, 2, 3] and "Pulls" in repr(policy)


def test_a_belief_and_its_evidence_are_those_of_the_textbook():
    policy, (contexts, _, rewards) = LinearThompson(), world(1, rounds=30)
    for context, paid in zip(contexts, rewards, strict=True):
        policy.update("arm", dict(enumerate(context)), paid[0])

    def misfits(centre, precisions):
        prior = np.zeros_like(policy._rows[0])
        prior[MEANS], prior[DIAGONAL, :-1], prior[WEIGHT] = centre, precisions[1:], precisions[0]
        prior[DIAGONAL + 1, :-1] = precisions[1:]
        policy._beliefs[:] = prior
        ours = arms._condition_on_rows(prior, policy._rows, policy._beliefs)
        design, y = (
            np.column_stack([np.ones(30), contexts - centre[:-1]]),
            rewards[:, 0] - centre[-1],
        )
        weights = np.linalg.solve(design.T @ design + np.diag(precisions), design.T @ y)
        assert list(policy.regression("arm").weights.values()) == pytest.approx(weights[1:])
        shape = np.eye(30) + design / precisions @ design.T
        noise = y @ np.linalg.solve(shape, y) / 30
        return ours, -2 * stats.multivariate_normal(cov=noise * shape).logpdf(y)

    gap = np.subtract(misfits([1, 2, 3, 4], [2, 3, 4, 5]), misfits([0, 0, 0, 0], [9, 1, 1, 0.1]))
    assert gap[0] == pytest.approx(gap[1])


@pytest.mark.parametrize(
    ("shape", "units", "most"),
    [({}, 1, 1.15), ({"clicks": True}, 1, 1.15), ({"count": 25}, 1, 1), ({}, [0.01, 1, 1e4], 0.6)],
)
def test_regret_beside_lin_ucb(shape, units, most):
    totals = np.zeros(2)
    for seed in range(2 if "count" in shape else 6):
        contexts, *paid = world(seed, **shape)
        policies = LinearThompson(seed=seed), bandit.LinUCBDisjoint(seed=seed)
        totals += [regret(policy, contexts * units, *paid) for policy in policies]
    assert totals[0] < most * totals[1]


@pytest.mark.parametrize(("unit", "offset"), [(1e-9, 0), (1e9, 0), (1, 1e6), (1, -1e6)])
def test_rewards_need_no_scaling(unit, offset):
    contexts, means, rewards = world(2)
    usual = regret(LinearThompson(seed=0), contexts, means, rewards)
    assert regret(LinearThompson(seed=0), contexts, means, rewards * unit + offset) < 2 * usual


def test_a_bad_start_does_not_shut_the_best_arm_out():
    policy, rng = LinearThompson(seed=0), np.random.default_rng(0)
    for _ in range(10):
        policy.update(1, None, 0)
    rewards = rng.random((5000, 2)) < [0.2, 0.4]
    assert np.mean(pulls(policy, np.empty((5000, 0)), rewards)[-1000:]) > 0.9


def test_a_half_life_follows_arms_that_swap():
    contexts, means, rewards = world(3, rounds=3000, count=2)
    for table in (means, rewards):
        table[2000:] = table[2000:, ::-1].copy()
    fading, fixed = (
        regret(LinearThompson(half_life=span, seed=0), contexts, means, rewards)
        for span in (100, None)
    )
    assert fading < fixed / 2


def test_a_late_arm_is_tried_and_a_late_feature_is_learned():
    policy, (contexts, _, rewards) = LinearThompson(seed=0), world(4, count=2)
    pulls(policy, contexts, rewards)
    assert policy.pull([0, 1, "new"], {"a": 1, "unheard of": 5}) == "new"
    for late in [-1, 1] * 300:
        policy.update(0, {"late": late}, 3 * late)
    assert policy.regression(0).weights["late"] == pytest.approx(3, abs=0.1)


def test_gaps_are_zeros_and_bad_values_change_nothing():
    policy, (contexts, _, rewards) = LinearThompson(seed=0), world(5, rounds=50)
    pulls(policy, contexts, rewards)
    twin = copy.deepcopy(policy)
    policy.update("other", {"z": 1}, None)
    for context, reward in [({"a": "text"}, 1), ({"z": np.inf}, 1), ({"z": 1}, "much")]:
        with pytest.raises(InputError):
            policy.update("other", context, reward)
    assert pickle.dumps(policy._rows) == pickle.dumps(twin._rows)
    policy.update(0, {"a": None, "b": np.nan, "c": "2"}, "1")
    twin.update(0, {"c": 2}, 1)
    assert policy.regression(0).weights == twin.regression(0).weights
    assert policy.pull(range(4), {"a": None}) == twin.pull(range(4))
    with pytest.raises(InputError, match="no arm"):
        policy.pull([], {})
    with pytest.raises(ConfigError):
        LinearThompson(exploration=-1)


@pytest.mark.parametrize("rounds", [0, 2, 100])
def test_it_goes_on_alike_after_a_pickle_or_a_save(rounds, tmp_path):
    policy, (contexts, _, rewards) = LinearThompson(half_life=200, seed=0), world(6, rounds=300)
    pulls(policy, contexts[:rounds], rewards[:rounds])
    policy.save(tmp_path / "state")
    twins = [pickle.loads(pickle.dumps(policy)), load(tmp_path / "state")]
    later = pulls(policy, contexts, rewards)
    for twin in twins:
        assert pulls(twin, contexts, rewards) == later and repr(twin) == repr(policy)


def test_a_name_that_would_come_back_changed_is_not_saved(tmp_path):
    (policy := LinearThompson()).update(("a", 1), {}, 1)
    with pytest.raises(StateError, match="text or a number"):
        policy.save(tmp_path / "state")


def test_it_usually_learns_that_arms_have_no_intercept():
    def largest_intercept(seed):
        rng, policy = np.random.default_rng(seed), LinearThompson(seed=0)
        weights = rng.normal(size=(8, 2))
        for arm, x in zip([*range(8)] * 5, rng.normal(size=(40, 2)), strict=True):
            policy.update(arm, dict(enumerate(x)), weights[arm] @ x + rng.normal())
        return max(abs(policy.regression(arm).intercept) for arm in range(8))

    # With a prior that leaves the intercepts free, it is about 0.6.
    assert np.median([largest_intercept(seed) for seed in range(20)]) < 0.3
