"""How often a quantile's 95% intervals cover the truth, as docs/quantiles.md reports it."""

import argparse

import numpy as np
import polars as pl
from scipy import signal, stats
from simulation import print_table

from stream_bayes import PosteriorTable, Quantile

LEVELS = [0.5, 0.9, 0.99]
SIZES = [5, 30, 100, 368, 1000, 5000]
SHAPES = {
    "lognormal": stats.make_distribution(stats.lognorm)(s=1.0),
    "Pareto, index 1.2": stats.make_distribution(stats.pareto)(b=1.2),
    "two peaks": stats.Mixture(
        [stats.Normal(mu=20, sigma=4), stats.Normal(mu=300, sigma=60)], weights=[0.9, 0.1]
    ),
}


def coverage(values, truths, prefix=""):
    """For each level, the share of the rows of `values` whose interval holds the truth."""
    table, keys = PosteriorTable(Quantile(LEVELS), by="k"), np.indices(values.shape)[0]
    table.update_many(pl.DataFrame({"k": keys.ravel(), "x": values.ravel()}), "x")
    rows = table.to_frame([f"{prefix}lower", f"{prefix}upper"])[:, -2:]
    lower, upper = rows.to_numpy().T.reshape(2, -1, len(LEVELS))
    return " / ".join(f"{s:.1%}" for s in ((lower <= truths) & (truths <= upper)).mean(axis=0))


def independent(generator, streams):
    for n in SIZES:
        draws = ((s.sample((streams, n), rng=generator), s.icdf(LEVELS)) for s in SHAPES.values())
        yield [f"{n:,}", *(coverage(*each) for each in draws)]


def autocorrelated(generator, streams):
    truths = SHAPES["lognormal"].icdf(LEVELS)
    for rho in (0.0, 0.5, 0.9, 0.98):
        for n in (1000, 10_000):
            noise = generator.normal(size=(streams, n))
            noise[:, 1:] *= np.sqrt(1 - rho**2)
            values = np.exp(signal.lfilter([1], [1, -rho], noise))
            yield [f"{rho}", f"{n:,}", *(coverage(values, truths, p) for p in ("", "robust_"))]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", type=int, default=2000)
    streams, generator = parser.parse_args().streams, np.random.default_rng(0)
    print(f"Each cell is for q = {' / '.join(map(str, LEVELS))}.\n")
    print_table(["Rows", *SHAPES], independent(generator, streams))
    print()
    header = ["Autocorrelation", "Rows", "`lower` to `upper`", "Robust interval"]
    print_table(header, autocorrelated(generator, streams // 2))


if __name__ == "__main__":
    main()
