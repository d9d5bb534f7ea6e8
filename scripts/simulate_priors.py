"""What a learned prior gains and risks. Run: python -m scripts.simulate_priors"""

import numpy as np
import polars as pl

from scripts.simulation import long_form, print_table, replay

RATE = {"type": "beta_binomial", "value": "x", "trials": 10}
COUNT = {"type": "gamma_poisson", "value": "x"}
MEAN = {"type": "normal_gamma", "value": "x"}


def two_kinds(g, keys):
    return np.where(np.arange(keys) % 50, 0.8, 0.3)


# The model, the number of keys and of runs, and each key's true parameter.
CASES = {
    "Rates from Beta(16, 4), 200 keys": (RATE, 200, 50, lambda g, keys: g.beta(16, 4, keys)),
    "Rates from Beta(16, 4), 10 keys": (RATE, 10, 300, lambda g, keys: g.beta(16, 4, keys)),
    "Rates all 0.8, 200 keys": (RATE, 200, 50, lambda g, keys: np.full(keys, 0.8)),
    "Counts with Gamma(4) rates, 200 keys": (COUNT, 200, 50, lambda g, keys: g.gamma(4, 1, keys)),
    "Means 0.5 sd apart, 200 keys": (MEAN, 200, 50, lambda g, keys: g.normal(0, 0.5, keys)),
    "Means all equal, 200 keys": (MEAN, 200, 50, lambda g, keys: np.zeros(keys)),
    "The 2% of keys at 0.3 among keys at 0.8": (RATE, 200, 50, two_kinds),
}


def simulate(case, runs=None):
    """The RMSE with a learned prior over that with the default, and the coverage of each."""
    model, keys, full_runs, truths = CASES[case]
    g, results = np.random.default_rng(1), {False: [], True: []}
    for _ in range(runs or full_runs):
        truth = truths(g, keys)
        if model is RATE:
            values = g.binomial(10, truth, (1, keys))
        else:
            values = (
                g.poisson(truth, (1, keys)) if model is COUNT else g.normal(truth, 1, (3, keys))
            )
        for learn, found in results.items():
            frame, keyed = long_form(values, "key"), model | {"by": ["key"]}
            rows = replay(frame, keyed, ["mean", "lower", "upper"], "final", learn_prior=learn)
            rows = rows.with_columns(truth=truth)
            found.append(rows.filter(pl.col("truth") < 0.5) if truths is two_kinds else rows)
    default, learned = (pl.concat(found) for found in results.values())

    def error(rows):
        return ((rows["mean"] - rows["truth"]) ** 2).mean() ** 0.5

    def coverage(rows):
        return rows["truth"].is_between(rows["lower"], rows["upper"]).mean()

    return error(learned) / error(default), coverage(learned), coverage(default)


def line(case):
    ratio, *coverages = simulate(case)
    return [case, f"{ratio:.2f}", *(f"{share:.1%}" for share in coverages)]


if __name__ == "__main__":
    header = ["Keys", "RMSE, learned over default", "Coverage, learned", "Coverage, default"]
    print_table(header, map(line, CASES))
