"""Both ends of a 95% interval for every row of a trajectory, beside SciPy."""

import numpy as np
from scipy import special
from scipy.signal import lfilter

from stream_bayes.special import beta_quantile, gamma_quantile, quantiles, t_quantile


def interval(quantile, *parameters, levels=(0.025, 0.975)):
    def run():
        quantiles._table.cache_clear()  # fitting the polynomials is part of the work
        return [quantile(*parameters, q) for q in levels]

    return run


def agree(ours, peers):
    np.testing.assert_allclose(ours, peers, rtol=1e-9)


def counts(rng, rows, keys, rate, fade=1.0):
    """Each row's running successes and failures, for keys that take turns."""
    hits = rng.random((max(rows // keys, 1), keys)) < rate
    return [lfilter([1], [1, -fade], outcome, axis=0).ravel() for outcome in (hits, ~hits)]


def cases(bench):
    rng = np.random.default_rng(0)
    rows = bench.rows(1_000_000)
    for quantile, arity in ((t_quantile, 1), (beta_quantile, 2)):
        quantile(*np.ones((arity, 50_000)), 0.1)  # load the kernels

    for name, keys, rate, fade in [
        ("1,000 keys, rate 50%", 1000, 0.5, 1.0),
        ("1,000 keys, rate 1%", 1000, 0.01, 1.0),
        ("1,000 keys, rate 1%, forgetting", 1000, 0.01, 0.995),
        ("one key, rate 0.01%", 1, 0.0001, 1.0),
    ]:
        a, b = (count + 1 for count in counts(rng, rows, keys, rate, fade))
        ours, peer = interval(beta_quantile, a, b), interval(special.betaincinv, a, b)
        yield bench.race(f"Beta intervals, {len(a):,} rows, {name}", ours, "SciPy", peer, agree)

    events, _ = counts(rng, rows, 1000, 0.5, 0.999)
    shape = events + 0.5
    ours, peer = interval(gamma_quantile, shape), interval(special.gammaincinv, shape)
    yield bench.race(f"Gamma intervals, {len(shape):,} rows", ours, "SciPy", peer, agree)

    df = sum(counts(rng, rows, 1000, 0.5))
    yield bench.race(
        f"t quantiles, {len(df):,} rows",
        interval(t_quantile, df, levels=[0.975]),
        "SciPy",
        interval(special.stdtrit, df, levels=[0.975]),
        agree,
    )
