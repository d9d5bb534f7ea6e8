"""Estimators and `trajectory` beside River, conjugate-models, Polars and SciPy."""

import numpy as np
import polars as pl

KEYS = 10_000


def same(ours, theirs):
    np.testing.assert_allclose(ours, theirs, rtol=1e-9)


def cases(bench):
    yield from updates(bench)
    yield from trajectories(bench)


def updates(bench):
    from conjugate.distributions import Beta, NormalInverseGamma
    from conjugate.models import binomial_beta, normal
    from river import stats

    from stream_bayes import BetaBinomial, NormalGamma

    generator = np.random.default_rng(0)
    array = generator.normal(5, 2, bench.rows(5_000_000))
    values = array[: bench.rows(1_000_000)].tolist()
    scores = generator.binomial(10, 0.8, bench.rows(200_000)).tolist()

    def one_by_one(statistic):
        for value in values:
            statistic.update(value)
        return statistic

    def at_once(statistic):
        statistic.update_many(array)
        return statistic

    def agree(ours, theirs):
        same(ours.noise_variance, theirs.get())

    def our_scores():
        model = BetaBinomial()
        for score in scores:
            model.update(score, trials=10)
        return list(model.params.values())

    def their_scores():
        posterior = Beta(1, 1)
        for score in scores:
            posterior = binomial_beta(n=10, x=score, prior=posterior)
        return [posterior.alpha, posterior.beta]

    def their_mean():
        posterior = NormalInverseGamma(mu=0, nu=1, alpha=1, beta=1)
        for value in values:
            posterior = normal(x_total=value, x2_total=value * value, n=1, prior=posterior)
        return [posterior.mu, posterior.nu, posterior.alpha, posterior.beta]

    def read(statistic):
        statistic.get()
        return statistic

    at_once(NormalGamma()), read(one_by_one(NormalGamma()))  # compiles, or loads from the cache
    yield bench.race(
        f"checked update, {len(values):,} floats",
        lambda: read(one_by_one(NormalGamma())),
        "River stats.Var.update",
        lambda: one_by_one(stats.Var()),
        agree,
        "0.5x",
    )
    yield bench.race(
        f"checked update, {len(values):,} floats",
        lambda: list(one_by_one(NormalGamma(0, 1, 1, 1)).params.values()),
        "conjugate-models",
        their_mean,
        same,
        "5x",
    )
    yield bench.race(
        f"checked update with trials, {len(scores):,} rows",
        our_scores,
        "conjugate-models",
        their_scores,
        same,
        "5x",
    )
    yield bench.race(
        f"update_many, {len(array):,} floats",
        lambda: at_once(NormalGamma()),
        "River stats.Var.update_many",
        lambda: at_once(stats.Var()),
        agree,
        "5x",
    )


def trajectories(bench):
    from scipy.special import stdtrit

    from stream_bayes import NormalGamma, trajectory

    generator, rows = np.random.default_rng(1), bench.rows(5_000_000)
    names = pl.Series([f"key{number:05}" for number in range(KEYS)])
    frame = pl.DataFrame(
        {
            "key": names.gather(generator.integers(KEYS, size=rows)),
            "x": generator.normal(5, 2, rows),
        }
    )

    def ours(**columns):
        return trajectory(frame, NormalGamma(0, 1, 1, 1), "x", by="key", **columns)

    def windowed():
        x, n, total = pl.col("x"), pl.col("n"), pl.col("total")
        sums = frame.with_columns(
            n=x.cum_count().over("key"),
            total=x.cum_sum().over("key"),
            squares=(x * x).cum_sum().over("key"),
        )
        beta = 1 + (pl.col("squares") - total * total / (n + 1)) / 2
        return sums.select("key", "n", mean=total / (n + 1), variance=beta / ((n + 1) * n / 2))

    def with_bounds():
        result = windowed()
        counts = result["n"].to_numpy()
        # SciPy at its best: one quantile for each distinct number of rows.
        quantiles = stdtrit(np.arange(counts.max() + 1) + 2.0, 0.975)[counts]
        n, mean = pl.col("n"), pl.col("mean")
        half = pl.Series(quantiles) * (pl.col("variance") * n / (n + 2)).sqrt()
        return result.with_columns(step=n, lower=mean - half, upper=mean + half)

    def agree(ours, theirs):
        assert ours["key"].equals(theirs["key"])
        for name in theirs.columns[1:]:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-7, atol=1e-7)

    ours()
    yield bench.race(
        f"trajectory, {rows:,} rows: n, mean, variance",
        lambda: ours(columns=["n", "mean", "variance"]),
        "Polars window query",
        lambda: windowed(),
        agree,
        "3x",
    )
    yield bench.race(
        f"trajectory, {rows:,} rows: the six exact columns",
        lambda: ours(columns=["step", "n", "mean", "variance", "lower", "upper"]),
        "Polars + SciPy",
        with_bounds,
        agree,
        "2x",
    )
    yield bench.race(
        f"trajectory, {rows:,} rows: default columns, with the robust ones",
        ours,
        "Polars + SciPy, exact only",
        with_bounds,
        agree,
    )
