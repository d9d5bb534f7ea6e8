import copy
import datetime as dt
import random
import statistics
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from river import bandit, feature_extraction, linear_model, utils

from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    Grid,
    NormalGamma,
    load,
)
from stream_bayes.errors import InputError
from stream_bayes.estimators.ledger import Ledger
from stream_bayes.rules.rows import Observed

FLOATS = st.floats(-1e150, 1e150) | st.floats(-10, 10)


def test_agg_keeps_a_posterior_for_each_group():
    agg = feature_extraction.Agg("x", "shop", BetaBinomial())
    for shop, x in [("a", 1), ("b", 0), ("a", 1)]:
        agg.learn_one({"shop": shop, "x": x})
    assert agg.transform_one({"shop": "a"}) == {"x_betabinomial_by_shop": 0.75}


def test_target_agg_feeds_a_model_from_the_first_row():
    step = feature_extraction.TargetAgg("shop", NormalGamma(half_life="1d"))
    assert linear_model.LinearRegression().predict_one(step.transform_one({"shop": 1})) == 0
    for day, y in ((1, 0), (2, 3)):
        step.learn_one({"shop": 1}, y, t=dt.datetime(2024, 1, day))
    assert step.transform_one({"shop": 1}) == {"y_normalgamma_half_life_1d_by_shop": 2}


@pytest.mark.parametrize("rolling", [False, True])
def test_groups_draw_differently_but_reproducibly(rolling):
    def draws(seed):
        how = utils.Rolling(BetaBinomial, 5, seed=seed) if rolling else BetaBinomial(seed=seed)
        how.sample()
        agg = feature_extraction.Agg("x", "shop", how)
        return [agg._groups[shop].sample() for shop in range(20)]

    assert len({*draws(1), *draws(2), *draws(None), *draws(None)}) == 80
    assert draws(1) == draws(1)


@pytest.mark.parametrize("size", [3, 5000])
@pytest.mark.parametrize("spike", [1e9, -1e150])
def test_a_spike_leaves_no_trace(size, spike):
    data = [1.0 + i % 3 for i in range(size)]
    for model in (utils.Rolling(NormalGamma, size), NormalGamma(window=size)):
        for x in [spike, *data]:
            model.update(x)
        assert model.noise_variance == pytest.approx(statistics.variance(data), rel=1e-12)
        assert model.mean == pytest.approx(statistics.mean(data), rel=1e-12)


def test_equal_values_left_in_a_window_have_no_spread():
    model = utils.Rolling(NormalGamma, 4)
    for x in [0.3, 17.1, 0.7, 0.1, 0.1, 0.1, 0.1]:
        model.update(x)
    assert (model.mean, model.params["beta"], model.variance) == (0.1, 0, np.inf)


def test_a_long_wait_leaves_no_trace_after_saving(tmp_path):
    model = GammaExponential()
    model.update_many([1e20, 0.1, 0.2])
    model.save(tmp_path / "state")
    model = load(tmp_path / "state")
    model.revert(1e20)
    assert model.mean == pytest.approx(2 / 0.3, rel=1e-15)


@given(st.lists(FLOATS, min_size=1, max_size=30))
def test_a_ledgers_sums_are_exact(data):
    block, single = Ledger(), Ledger()
    block.add_block(Observed(np.array(data)))
    for x in data:
        single.add(x, 1.0, 1.0)
    exact = [sum(Fraction(x) ** power for x in data) for power in range(3)]
    for ledger in (block, single):
        assert [Fraction(total, ledger.unit) for total in ledger.sums[:3]] == exact


@pytest.mark.parametrize(("offset", "error"), [(50, 1e-9), (1e9, 1e-4)])
def test_a_large_batch_reverts_unless_rounding_hides_the_rest(offset, error):
    data = np.random.default_rng(0).normal(offset, 2, 5000)
    model = NormalGamma()
    model.update_many(data)
    for x in data[10:]:
        model.revert(x)
    assert model.noise_variance == pytest.approx(data[:10].var(ddof=1), rel=error)
    if offset < 1e6:
        for x in data[:10]:
            model.revert(x)
        assert model.params == NormalGamma().params
    model = NormalGamma()
    model.update_many([*data, 1e15])
    with pytest.raises(InputError, match="rounding"):
        model.revert(1e15)
    assert model.n_samples == 5001


@pytest.mark.parametrize(
    ("kind", "seen", "unseen"),
    [
        (BetaBinomial, 1, 0),
        (GammaPoisson, 1, 3),
        (GammaExponential, 1, 3),
        (NormalGamma, 1, 3),
        (DirichletCategorical, "a", "b"),
    ],
)
def test_reverting_what_was_not_seen_raises(kind, seen, unseen):
    model = kind()
    model.update_many([seen, seen])
    before = model.params
    for value in (unseen, None):
        with pytest.raises(InputError, match="cannot revert"):
            model.revert(value)
    assert model.params == before


@pytest.mark.parametrize("kind", [BetaBinomial, NormalGamma, Grid, DirichletCategorical])
def test_a_refused_value_leaves_a_rolling_window_right(kind):
    model, kept = utils.Rolling(kind, 3), []
    for x in [1, [], 0, None, [], [], 1, 1, [], 0, 0.5, 0]:
        if x == []:
            with pytest.raises(InputError):
                model.update(x)
        else:
            model.update(x)
            kept.append(x)
        fresh = kind()
        fresh.update_many(kept[-3:])
        assert model.mean == pytest.approx(fresh.mean)
        assert (model.n_samples, model.n_missing) == (fresh.n_samples, fresh.n_missing)


def test_a_refusal_does_not_undo_a_users_own_revert():
    model = BetaBinomial()
    model.update_many([1, 1])
    model.revert(1)
    with pytest.raises(InputError):
        model.update(5)
    model.revert(1)
    assert model.n_samples == 0


def test_time_rolling():
    model = utils.TimeRolling(GammaPoisson, dt.timedelta(days=2))
    for day in range(1, 6):
        model.update(day, exposure=2, t=dt.datetime(2024, 1, day))
    assert model.params == {"alpha": 9.5, "beta": 4}


@pytest.mark.parametrize(
    ("kind", "reward"),
    [
        (NormalGamma, lambda rng, good: rng.gauss(20 if good else 10, 3)),
        (NormalGamma, lambda rng, good: rng.gauss(-1e-9 if good else -2e-9, 3e-10)),
        (NormalGamma, lambda rng, good: 20 if good else 10),
        (NormalGamma, lambda rng, good: 1e6 * (rng.random() < 0.3) if good else 1e4),
        (BetaBinomial, lambda rng, good: rng.random() < (0.6 if good else 0.3)),
        (
            GammaPoisson,
            lambda rng, good: sum(rng.random() < (0.04 if good else 0.02) for _ in range(50)),
        ),
        (GammaExponential, lambda rng, good: rng.expovariate(2000 if good else 1000)),
    ],
)
def test_thompson_sampling_finds_the_better_arm(kind, reward):
    shares = []
    for seed in range(10):
        policy, rng = bandit.ThompsonSampling(kind(), seed=seed), random.Random(seed)
        pulls = []
        for _ in range(800):
            pulls.append(policy.pull([0, 1]))
            policy.update(pulls[-1], reward(rng, pulls[-1] == seed % 2))
        assert set(pulls) == {0, 1}
        shares.append(pulls[400:].count(seed % 2) / 400)
    assert min(shares) > 0.85


def test_a_copied_bandit_draws_its_own_numbers_and_repeats():
    def pulls():
        policy = bandit.ThompsonSampling(BetaBinomial(), seed=1)
        policy.pull([0, 1, 2])
        return [[one.pull([0, 1, 2]) for _ in range(30)] for one in (copy.deepcopy(policy), policy)]

    twins, originals = pulls()
    assert twins != originals
    assert pulls() == [twins, originals]


def test_a_likelihood_that_raises_leaves_a_rolling_window_right():
    model = utils.Rolling(Grid, 2, log_likelihood=lambda at, x: -((at - 1 / x) ** 2))
    model.update(1), model.update(2)
    with pytest.raises(ZeroDivisionError):
        model.update(0)
    model.update(2)
    assert (model.n_samples, model.mean) == (2, pytest.approx(0.5))
