"""How often `decided` names a winner. Run: python -m scripts.simulate_comparison"""

import numpy as np
import polars as pl

from scripts.simulation import long_form, print_table, replay

TESTS, LOOKS = 1000, 200
RATE = {"type": "beta_binomial", "value": "x", "trials": "size"}
COUNT = {"type": "gamma_poisson", "value": "x"}
MEAN = {"type": "normal_gamma", "value": "x"}


def binomial(rates, sizes):
    return lambda g, shape: (g.binomial(sizes, rates, (*shape, len(rates))), sizes)


def drawn(law, *parameters, scale=1.0, shift=0.0):
    return lambda g, shape: (getattr(g, law)(*parameters, (*shape, 2)) * scale + shift, 1)


def wobbling(g, shape):
    return g.binomial(1000, g.beta(50, 950, (*shape, 2))), 1000


CASES = {
    "Equal rates of 5%, 100 trials a look": (RATE, binomial([0.05] * 2, 100)),
    "Equal rates of 0.1%, 1,000 against 50 trials": (RATE, binomial([0.001] * 2, [1000, 50])),
    "Five equal rates of 5%": (RATE, binomial([0.05] * 5, 100)),
    "Equal Poisson counts": (COUNT, drawn("poisson", 3)),
    "Equal means, noise of 1 against 5": (MEAN, drawn("normal", 0, 1, scale=np.array([1, 5]))),
    "Equal means, lognormal values": (MEAN, drawn("lognormal", 0, 1.5)),
    "5% against 6%, 100 trials a look": (RATE, binomial([0.05, 0.06], 100)),
    "Means 0.4 sd apart": (MEAN, drawn("normal", 0, 1, shift=np.array([0, 0.4]))),
    "Equal rates of 5% that wobble by 0.7 points a look": (RATE, wobbling),
}


def simulate(case, tests=TESTS):
    """The shares of tests that were ever decided, and in which `prob_best` ever passed 0.95."""
    model, draw = CASES[case]
    values, sizes = draw(np.random.default_rng(1), (LOOKS, tests))
    frame = long_form(values, "test", "arm", size=sizes)
    model, columns = model | {"by": ["test", "arm"]}, ["decided", "prob_best"]
    rows = replay(frame, model, columns, compare={"arms": "arm"})
    ever = rows.group_by("test").agg(pl.col("decided").any(), (pl.col("prob_best") > 0.95).any())
    return ever["decided"].mean(), ever["prob_best"].mean()


if __name__ == "__main__":
    lines = ([case, *(f"{share:.1%}" for share in simulate(case))] for case in CASES)
    print_table(["Arms", "Ever `decided`", "`prob_best` ever above 0.95"], lines)
