"""What a learned prior gains and risks. Run: python -m scripts.simulate_priors"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from scripts.simulation import long_form, print_table, replay
from stream_bayes import BetaBinomial, GammaExponential, GammaPoisson, NormalGamma
from stream_bayes.table.posteriors import PosteriorTable

COLUMNS = ["mean", "lower", "upper"]


class Kind(NamedTuple):
    estimator: type
    sizes: dict
    draw: Callable  # from a generator and the keys' parameters, to values with a column per key


RATE = Kind(BetaBinomial, {"trials": 10}, lambda g, at: g.binomial(10, at, (1, len(at))))
COUNT = Kind(GammaPoisson, {}, lambda g, at: g.poisson(at, (1, len(at))))
WAIT = Kind(GammaExponential, {}, lambda g, at: g.exponential(1 / at, (5, len(at))))
MEAN = Kind(NormalGamma, {}, lambda g, at: g.normal(at, 1, (3, len(at))))


class Case(NamedTuple):
    kind: Kind
    ordinary: Callable  # from a generator and a number of keys, to their parameters
    odd: float | None = None  # the parameter of every 50th key
    keys: int = 200


CASES = {
    "Rates from Beta(16, 4)": Case(RATE, lambda g, k: g.beta(16, 4, k)),
    "The same, 10 keys": Case(RATE, lambda g, k: g.beta(16, 4, k), keys=10),
    "Rates all 0.8": Case(RATE, lambda g, k: np.full(k, 0.8)),
    "Counts with Gamma(4) rates": Case(COUNT, lambda g, k: g.gamma(4, 1, k)),
    "Waits with Gamma(6) rates": Case(WAIT, lambda g, k: g.gamma(6, 1, k)),
    "Means 0.5 sd apart": Case(MEAN, lambda g, k: g.normal(0, 0.5, k)),
    "Rates of 0.8, and 2% at 0.3": Case(RATE, lambda g, k: np.full(k, 0.8), 0.3),
    "Rates from Beta(80, 20), and 2% at 0.2": Case(RATE, lambda g, k: g.beta(80, 20, k), 0.2),
    "Counts around 4, and 2% at 16": Case(COUNT, lambda g, k: g.gamma(40, 0.1, k), 16),
    "Waits at rates around 1, and 2% at 0.15": Case(WAIT, lambda g, k: g.gamma(25, 0.04, k), 0.15),
    "Means 0.25 sd apart, and 2% at 2.5": Case(MEAN, lambda g, k: g.normal(0, 0.25, k), 2.5),
}


def final_rows(kind, values, learn):
    table = PosteriorTable(kind.estimator(), by="key", learn_prior=learn)
    table.update_many(long_form(values, "key"), "x", **kind.sizes)
    return table.to_frame(COLUMNS)


def every_row(kind, values, learn):
    model = {"type": kind.estimator.family.name, "value": "x", "by": ["key"], **kind.sizes}
    rows = replay(long_form(values, "key"), model, COLUMNS, learn_prior=learn)
    return rows.with_columns(pl.col("key").cast(int))


def simulate(case, runs, rows_of=final_rows, *, learn=True):
    """For ordinary keys the RMSE and the coverage, and then the coverage of odd keys."""
    g, found = np.random.default_rng(1), []
    odd = (np.arange(case.keys) % 50 == 25) & (case.odd is not None)
    for _ in range(runs):
        truth = np.where(odd, case.odd or 0, case.ordinary(g, case.keys))
        rows = rows_of(case.kind, case.kind.draw(g, truth), learn)
        found.append(rows.with_columns(truth=truth[rows["key"]], odd=odd[rows["key"]]))
    rows = pl.concat(found).with_columns(covered=pl.col("truth").is_between("lower", "upper"))
    usual = rows.filter(odd=False)
    error = ((usual["mean"] - usual["truth"]) ** 2).mean() ** 0.5
    return error, usual["covered"].mean(), rows.filter(odd=True)["covered"].mean()


def against_james_stein(spread, runs, keys=20):
    """Squared error over the positive-part James-Stein estimator's, for means of five values."""
    g, errors = np.random.default_rng(1), np.zeros(2)
    for _ in range(runs):
        truth = g.normal(0, spread / 5**0.5, keys)
        values = g.normal(truth, 1, (5, keys))
        gaps, noise = values.mean(0) - values.mean(), values.var(0).sum() / (4 * keys + 2)
        stein = values.mean() + max(1 - (keys - 3) * noise / (gaps**2).sum(), 0) * gaps
        ours = final_rows(MEAN, values, True)["mean"].to_numpy()
        errors += ((np.array([ours, stein]) - truth) ** 2).sum(axis=1)
    return errors[0] / errors[1]


def line(name):
    case = CASES[name]
    runs = 150 if case.keys == 200 else 300
    error, ordinary, odd = simulate(case, runs)
    shares = [ordinary, odd, case.odd and simulate(case, runs, every_row)[2]]
    ratio = error / simulate(case, runs, learn=False)[0]
    return [name, f"{ratio:.2f}", *(f"{share:.1%}" if share else "" for share in shares)]


if __name__ == "__main__":
    header = ["Keys", "RMSE, learned over default", "Coverage", "Odd keys", "Odd keys, every row"]
    print_table(header, map(line, CASES))
    spreads = [0, 0.5, 1, 2]
    ratios = [f"{against_james_stein(spread, 300):.2f}" for spread in spreads]
    print()
    print_table(
        ["Spread of 20 means, in standard errors", *map(str, spreads)],
        [["Squared error, over James-Stein's", *ratios]],
    )
