import random

import numpy as np
import pytest
from river import bandit
from scipy import stats

from stream_bayes import NormalGamma


def draws(values, count=4000):
    model = NormalGamma(seed=0)
    model.update_many(values)
    return model, np.array([model.sample() for _ in range(count)])


def test_a_bandit_starves_no_arm_on_revenue_that_is_99_percent_zeros():
    for seed in range(12):
        policy, rng, best = (
            bandit.ThompsonSampling(NormalGamma(), seed=seed),
            random.Random(seed),
            0,
        )
        for _ in range(4000):
            arm = policy.pull([0, 1])
            policy.update(arm, (rng.random() < [0.005, 0.01][arm]) * rng.lognormvariate(4, 0.5))
            best += arm
        assert best > 300


@pytest.mark.parametrize(("value", "share"), [(0, 1 / 5), (7, 1 / 100)])
def test_how_often_equal_values_give_a_wide_draw(value, share):
    assert np.mean(draws([value] * 100)[1] != value) == pytest.approx(share, rel=0.3)


@pytest.mark.parametrize("unit", [1e-6, 1e6])
def test_one_small_sale_leaves_room_for_a_far_higher_mean(unit):
    assert np.mean(draws([0] * 199 + [unit])[1] > 20 * unit / 200) > 0.03


def test_ordinary_values_draw_from_their_posterior():
    model, found = draws(np.random.default_rng(0).normal(1, 2, 200))
    assert stats.kstest(found, model.to_scipy().cdf).pvalue > 0.01
