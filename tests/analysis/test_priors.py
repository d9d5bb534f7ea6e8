import pickle

import numpy as np
import polars as pl
import pytest
from scipy import optimize, stats

from scripts import simulate_priors as simulated
from scripts.simulation import long_form, replay
from stream_bayes import (
    BetaBinomial,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
    PosteriorTable,
    learn_prior,
    load,
    run,
)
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
    rows = replay(rats, model, ["prior_alpha", "prior_beta", "mean"], "final", learn_prior=True)
    assert rows.row(0)[2:4] == pytest.approx((2.3048, 14.0797), rel=2e-5)
    # The full posterior by quadrature, under the hyperprior of Gelman et al., section 5.3.
    share, size = np.meshgrid(np.linspace(0.08, 0.22, 40), np.geomspace(3, 300, 60))
    a, b, y, n = (share * size).reshape(-1, 1), ((1 - share) * size).reshape(-1, 1), *rats["y", "K"]
    y, n = y.to_numpy(), n.to_numpy()
    logs = stats.betabinom.logpmf(y, n, a, b).sum(axis=1) - 0.5 * np.log(size.ravel())
    exact = np.average((a + y) / (a + b + n), axis=0, weights=np.exp(logs - logs.max()))
    assert np.median(abs(rows["mean"].to_numpy() - exact)) < 0.002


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
    case = simulated.CASES["Rates from Beta(16, 4)"]
    error, coverage, _ = simulated.simulate(case, 8)
    assert error < 0.7 * simulated.simulate(case, 8, learn=False)[0]
    assert coverage > 0.91


@pytest.mark.parametrize("name", [name for name, case in simulated.CASES.items() if case.odd])
def test_odd_keys_are_covered(name):
    _, ordinary, odd = simulated.simulate(simulated.CASES[name]._replace(keys=1000), 6)
    assert ordinary > 0.92
    assert odd > 0.85


def test_twenty_keys_do_as_well_as_james_stein():
    assert simulated.against_james_stein(0.5, runs=25) < 1.1


def test_one_click_where_clicks_are_rare_is_no_odd_key():
    g = np.random.default_rng(0)
    clicks = g.binomial(1, g.beta(2, 400, 3000), (3, 3000))
    table = PosteriorTable(BetaBinomial(), by="key", learn_prior=True)
    table.update_many(long_form(clicks, "key"), "x")
    assert table.to_frame().filter(clicks.sum(axis=0) == 1)["mean"].max() < 0.05


KINDS = {
    "rate": (simulated.RATE, lambda g: g.beta(16, 4, 60)),
    "count": (simulated.COUNT, lambda g: g.gamma(50, 1, 60)),
    "wait": (simulated.WAIT, lambda g: 1 / g.gamma(25, 2, 60)),
    "mean": (simulated.MEAN, lambda g: g.normal(50, 1, 60)),
}


def table_of(name):
    (kind, truths), g = KINDS[name], np.random.default_rng(0)
    table = PosteriorTable(kind.estimator(), by="key", learn_prior=True)
    table.update_many(long_form(kind.draw(g, truths(g)), "key"), "x", **kind.sizes)
    return table


@pytest.mark.parametrize(
    ("name", "values", "details"),
    [
        *((name, [x], {}) for name in ("count", "wait", "mean") for x in (1e140, 2**64, 65535)),
        *((name, [1, 0], {"weight": 1e100}) for name in KINDS),
        ("rate", [3], {"trials": 2**64}),
        ("count", [3], {"exposure": 1e140}),
        ("count", [3], {"exposure": 1e-140}),
        ("wait", [1e-140] * 99, {}),
        ("mean", [50] * 99, {}),
        ("mean", [1e140, -1e140], {}),
    ],
)
def test_an_absurd_key_costs_the_others_nothing(name, values, details):
    table, alone = table_of(name), KINDS[name][0].estimator()
    clean = table.to_frame()
    for value in values:
        table.update(99, value, **details)
        alone.update(value, **details)
    assert table.to_frame()[:60].equals(clean)
    assert table[99].mean == pytest.approx(alone.mean, rel=0.01, abs=1e-3)


@pytest.mark.parametrize("name", KINDS)
def test_the_likelihood_is_the_sum_of_the_keys_own(name):
    table = table_of(name)
    family, keys = table.layout.model.family, [table[key].stats for key in table]
    priors = [family.prior_around(0.7, 3, 2, 5), family.prior_around(0.4, 9, 1, 2)]
    quick = [family.likelihood(np.array(keys).T)(prior) for prior in priors]
    slow = [sum(family.log_gain(prior, key) for key in keys) for prior in priors]
    assert quick[0] - quick[1] == pytest.approx(slow[0] - slow[1])


@pytest.mark.parametrize("name", KINDS)
def test_a_key_reads_the_same_however_it_is_asked_for(name, tmp_path):
    table = table_of(name)
    table.update(99, 1, **KINDS[name][0].sizes)
    table.save(tmp_path / "state")
    line = table[0].mean
    frame = table.to_frame(["n", "mean", "lower", "upper", f"prob_below({line})"])
    loaded = [load(tmp_path / "state", key=99), pickle.loads(pickle.dumps(table[99]))]
    for key, one in [*((key, table[key]) for key in table), *((99, one) for one in loaded)]:
        found = (one.n_samples, one.mean, *one.interval(), one.cdf(line))
        assert found == pytest.approx(frame.filter(key=key).row(0)[1:])


def test_a_key_that_is_taken_out_can_turn_out_odd():
    key = table_of("rate")[0]
    key.update(5, trials=100)
    assert key.mean == pytest.approx((key.stats[1] + 1) / 112, abs=1e-3)


def test_the_predictive_comes_from_the_posterior_before_the_row():
    g = np.random.default_rng(1)
    frame = long_form(g.binomial(10, np.r_[0.1, g.beta(16, 4, 19)], (6, 20)), "key")
    rows = replay(frame, RATE, ["alpha", "beta", "log_predictive"], learn_prior=True)
    before = rows[80:100]  # all under the fit to the first 64 rows
    expected = stats.betabinom.logpmf(frame["x"][100:], 10, before["alpha"], before["beta"])
    assert rows["log_predictive"][100:].to_numpy() == pytest.approx(expected)


def test_a_resumed_run_gives_the_same_rows(tmp_path):
    g = np.random.default_rng(1)
    frame = long_form(g.binomial(10, np.r_[0.1, g.beta(16, 4, 19)], (6, 20)), "key")
    for name, ends in {"whole": [120], "pieces": [5, 37, 64, 120]}.items():
        source = {"type": "file", "path": tmp_path / f"{name}.csv"}
        sink = {"type": "file", "path": tmp_path / f"{name}.jsonl"}
        config = {"sources": {"data": source}, "model": RATE, "sinks": [sink], "learn_prior": True}
        for start, end in zip([0, *ends], ends, strict=False):
            with source["path"].open("a") as file:
                file.write(frame[start:end].write_csv(include_header=not start))
            run(config | {"checkpoint": tmp_path / name})
    assert (tmp_path / "pieces.jsonl").read_text() == (tmp_path / "whole.jsonl").read_text()


def test_an_odd_keys_estimator_agrees_with_its_row_also_once_saved(tmp_path):
    successes = np.r_[np.random.default_rng(0).binomial(200, 0.1, 200), 30]
    frame = pl.DataFrame({"k": range(201), "x": successes, "n": [200] * 200 + [40]})
    table = PosteriorTable(BetaBinomial(), by="k", learn_prior=True)
    table.update_many(frame, "x", trials="n")
    row = table.to_frame(["mean", "lower", "upper", "robust_lower", "robust_upper"]).row(200)[1:]
    assert row[1] < 0.75 < row[2]
    table[200].save(tmp_path / "state")
    for one in (table[200], load(tmp_path / "state")):
        assert (one.mean, *one.interval(), *one.robust_interval()) == pytest.approx(row)
