import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from scripts import simulate_priors
from scripts.simulation import long_form, replay
from stream_bayes import BetaBinomial, GammaExponential, GammaPoisson, NormalGamma, learn_prior
from stream_bayes.errors import InputError

RATE = {"type": "beta_binomial", "value": "x", "trials": 10, "by": "key"}


def fitted(kind, columns, **details):
    estimators = [kind() for _ in columns]
    for estimator, values in zip(estimators, columns, strict=True):
        estimator.update_many(values, **details)
    return estimators


def test_the_rat_tumours(shared_data):
    rats = pl.read_csv(shared_data / "rat-tumors.csv", comment_prefix="#")[:70].with_row_index()
    model = RATE | {"value": "y", "trials": "K", "by": "index"}
    rows = replay(rats, model, ["prior_alpha", "prior_beta", "alpha"], "final", learn_prior=True)
    assert rows.row(0)[2:4] == pytest.approx((2.3048, 14.0797), rel=2e-5)
    assert rows["alpha"].to_list() == pytest.approx((rats["y"] + 2.3048).to_list(), abs=1e-4)


def test_counts_against_scipys_negative_binomial():
    g = np.random.default_rng(0)
    counts = g.poisson(g.gamma(3, 2, 300))

    def misfit(logs):
        return -stats.nbinom.logpmf(counts, np.exp(logs[0]), 1 / (1 + np.exp(-logs[1]))).sum()

    best = optimize.minimize(misfit, [0, 0], method="Nelder-Mead", tol=1e-8).x
    prior = learn_prior(fitted(GammaPoisson, counts[:, None]))
    assert (prior.alpha, prior.beta) == pytest.approx(np.exp(best), rel=1e-4)


def test_means_maximise_the_multivariate_t_likelihood():
    g = np.random.default_rng(0)
    sds = 1 / np.sqrt(g.gamma(2, 0.5, (300, 1)))
    values = g.normal(7 + sds * g.normal(0, 2, (300, 1)), sds, (300, 4))

    def misfit(point):
        mu, (kappa, alpha, beta) = point[0], np.exp(point[1:])
        shape = beta / alpha * (np.eye(4) + 1 / kappa)
        return -stats.multivariate_t.logpdf(values, np.full(4, mu), shape, 2 * alpha).sum()

    best = optimize.minimize(misfit, [7, 0, 0, 0]).x
    prior = learn_prior(fitted(NormalGamma, values))
    assert list(prior.params.values()) == pytest.approx([best[0], *np.exp(best[1:])], rel=1e-3)
    moved = learn_prior(fitted(NormalGamma, values * 1e6 + 1e12))
    assert (moved.kappa, moved.beta) == pytest.approx((prior.kappa, prior.beta * 1e12), rel=1e-3)


def test_waits_recover_their_prior_in_any_unit():
    g = np.random.default_rng(0)
    waits = g.exponential(1e-9 / g.gamma(5, 1, (2000, 1)), (2000, 5))
    prior = learn_prior(fitted(GammaExponential, waits))
    assert (prior.alpha, prior.beta / 1e-9) == pytest.approx((5, 1), rel=0.15)


def test_keys_that_look_alike_give_no_false_certainty():
    prior = learn_prior(fitted(BetaBinomial, [[8]] * 30, trials=10))
    assert prior.mean == pytest.approx(0.8, abs=0.01)
    assert 5 < prior.alpha + prior.beta < 100  # pooling would give 300
    single_trials = learn_prior(fitted(BetaBinomial, [[0], [1], [1]] * 50))
    assert single_trials.alpha + single_trials.beta == pytest.approx(2)


@pytest.mark.parametrize(
    ("kind", "columns"),
    [(BetaBinomial, [[1], [0]]), (BetaBinomial, [[0]] * 9), (NormalGamma, [[1], [2], [4], [9]])],
)
def test_too_little_to_learn_from(kind, columns):
    with pytest.raises(InputError, match="too little"):
        learn_prior(fitted(kind, columns))


def test_a_row_never_learns_from_later_ones():
    g = np.random.default_rng(1)
    frame = long_form(g.binomial(10, g.beta(8, 2, 100), (3, 100)), "key")
    columns = ["mean", "prior_alpha"]
    rows = replay(frame, RATE, columns, learn_prior=True)
    assert rows[:150].equals(replay(frame[:150], RATE, columns, learn_prior=True))
    assert rows["prior_alpha"][:8].to_list() == [1] * 8
    expected = learn_prior(fitted(BetaBinomial, frame[:64, ["x"]].rows(), trials=10))
    assert rows["prior_alpha"][64] == pytest.approx(expected.alpha)


def test_borrowing_cuts_the_error_and_keeps_the_coverage():
    ratio, coverage, _ = simulate_priors.simulate("Rates from Beta(16, 4), 200 keys", runs=5)
    assert ratio < 0.7
    assert coverage > 0.9
