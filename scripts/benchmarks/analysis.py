"""Change points, comparison and learned priors."""

import math

import changepoint
import numpy as np
import polars as pl
from scipy import integrate, optimize, special, stats

from scripts.simulation import long_form, replay
from stream_bayes import BetaBinomial, ChangeDetector, prob_greater


def change_points(bench):
    count = 2000  # the peer's steps cost more the longer the stream
    values = np.random.default_rng(0).normal(np.where(np.arange(count) < count // 2, 0, 3))

    def in_a_batch():
        detector = ChangeDetector()
        detector.update_many(values)
        return detector.change_step - 1

    def one_by_one():
        detector = ChangeDetector()
        for value in values.tolist():
            detector.update(value)
        return detector.change_step - 1

    def peer():
        detector = changepoint.Bocpd(prior=changepoint.NormalGamma(), lam=12)  # 1000 overflows
        for value in values.tolist():
            run_lengths = detector.step(value)
        return count - 1 - int(np.argmax(run_lengths))

    def agree(ours, theirs):
        assert abs(ours - count // 2) <= 3 and abs(theirs - count // 2) <= 3

    ChangeDetector().update_many(np.resize(values, 10_000))  # loads the compiled loop
    name = "changepoint.Bocpd"
    yield bench.race(f"Change points, {count:,} values", in_a_batch, name, peer, agree, "10x")
    yield bench.race(f"Change points, {count:,} values one by one", one_by_one, name, peer, agree)


def two_arms(bench):
    counts = np.random.default_rng(0).integers(5, 500, (bench.rows(1000), 4)).tolist()
    pairs = [(BetaBinomial(a, b), BetaBinomial(c, d)) for a, b, c, d in counts]

    def peer():
        def chance(a, b, c, d):
            def integrand(x):
                density = math.exp((a - 1) * math.log(x) + (b - 1) * math.log1p(-x) - constant)
                return density * special.betainc(c, d, x)

            constant = special.betaln(a, b)
            ends = special.betaincinv(a, b, [1e-9, 1 - 1e-9])
            return integrate.quad(integrand, *ends, epsabs=1e-7)[0]

        return [chance(*four) for four in counts]

    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)

    def ours():
        return [prob_greater(*pair) for pair in pairs]

    for _ in range(400):  # loads the compiled integral
        prob_greater(*pairs[0])
    yield bench.race(f"`prob_greater`, {len(pairs):,} pairs", ours, "SciPy's quad", peer, agree)


def live_comparison(bench):
    count = bench.rows(2_000_000)
    frame = long_form(np.random.default_rng(0).random((count // 2, 2)) < 0.05, "arm")
    model = {"type": "beta_binomial", "value": "x", "by": "arm"}

    def ours():
        return replay(frame, model, ["prob_best"], compare=True)["prob_best"].to_numpy()[1::2]

    def peer():
        source, output = bench.folder / "arms.parquet", bench.folder / "chances.parquet"
        frame.write_parquet(source)
        rows = pl.read_parquet(source)
        n = pl.int_range(pl.len()).over("arm") + 3
        mean = (pl.col("x").cum_sum().over("arm") + 1) / n
        rows = rows.with_columns(mean=mean, variance=mean * (1 - mean) / (n + 1))
        spread = (pl.col("variance") + pl.col("variance").shift()).sqrt()
        chance = special.ndtr(rows.select(pl.col("mean").diff() / spread).to_series())
        rows.select("arm", prob_best=chance).write_parquet(output)
        return pl.read_parquet(output)["prob_best"].to_numpy()[1::2]

    def agree(ours, theirs):
        # Ours is less sure for a while where chance makes an arm's rows look dependent.
        ours, theirs = ours[2000:], theirs[2000:]
        assert np.mean(abs(ours - theirs) < 0.03) > 0.95
        assert np.all(abs(ours - 0.5) < abs(theirs - 0.5) + 0.03)

    ours()
    name = "Polars, normal approximation of `prob_best` only"
    yield bench.race(f"Comparison on each of {count:,} rows", ours, name, peer, agree)


def learned_prior(bench):
    g, keys = np.random.default_rng(0), bench.rows(100_000)
    values = g.binomial(10, g.beta(16, 4, keys), (1, keys))
    frame = long_form(values, "key")
    model = {"type": "beta_binomial", "value": "x", "trials": 10, "by": "key"}

    def ours():
        rows = replay(frame, model, ["prior_alpha", "prior_beta"], "final", learn_prior=True)
        return rows.row(0)[2:]

    def peer():
        def misfit(logs):
            return -stats.betabinom.logpmf(values, 10, *np.exp(logs)).mean()

        return np.exp(optimize.minimize(misfit, [0.0, 0.0]).x)

    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=0.02)

    ours()
    work = f"A run with a prior learned from {keys:,} keys"
    yield bench.race(work, ours, "SciPy's betabinom, the fit only", peer, agree)


def cases(bench):
    for group in (change_points, two_arms, live_comparison, learned_prior):
        yield from group(bench)
