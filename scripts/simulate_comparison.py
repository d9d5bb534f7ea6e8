"""How often `decided` names a winner. Run: python -m scripts.simulate_comparison"""

import numpy as np
import polars as pl
from scipy import signal

from scripts.simulation import long_form, print_table, replay

TESTS, LOOKS = 1000, 200
RATE = {"type": "beta_binomial", "value": "x", "trials": "size"}
COUNT = {"type": "gamma_poisson", "value": "x"}
MEAN = {"type": "normal_gamma", "value": "x"}


def binomial(rates, sizes):
    return lambda g, shape: (g.binomial(sizes, rates, (*shape, len(rates))), sizes)


def drawn(law, *parameters, scale=1.0, shift=0.0):
    return lambda g, shape: (getattr(g, law)(*parameters, (*shape, 2)) * scale + shift, 1)


def wobbling(strength, rates=(0.05, 0.05)):
    yes, no = strength * np.array(rates), strength * (1 - np.array(rates))
    return lambda g, shape: (g.binomial(1000, g.beta(yes, no, (*shape, 2))), 1000)


def autoregressive(g, shape, correlation):
    """With a variance of 1 from the first row on."""
    shocks = g.normal(size=shape)
    shocks[1:] *= np.sqrt(1 - correlation**2)
    return signal.lfilter([1], [1, -correlation], shocks, axis=0)


def bursts(g, shape, share, length):
    """True on this share of the rows, in runs of this mean length."""
    states = [g.random(shape[1:]) < share]
    for chance in g.random((shape[0] - 1, *shape[1:])):
        states.append(chance < np.where(states[-1], 1 - 1 / length, share / (1 - share) / length))
    return np.array(states)


def overdispersed(g, shape, mean=3.0):
    return g.poisson(g.gamma(0.5, 2 * mean, shape))


def long(draw):
    """Single observations, and five times as many looks."""
    return lambda g, shape: (draw(g, (5 * shape[0], shape[1], 2)), 1)


def outbreaks(g, shape):
    return g.random(shape) < np.where(bursts(g, shape, 0.1, 50), 0.4, 0.01)


CASES = {
    "Equal rates of 5%, 100 trials a look": (RATE, binomial([0.05] * 2, 100)),
    "Equal rates of 0.1%, 1,000 against 50 trials": (RATE, binomial([0.001] * 2, [1000, 50])),
    "Five equal rates of 5%": (RATE, binomial([0.05] * 5, 100)),
    "Equal Poisson counts": (COUNT, drawn("poisson", 3)),
    "Equal means, noise of 1 against 5": (MEAN, drawn("normal", 0, 1, scale=np.array([1, 5]))),
    "Equal means, lognormal values": (MEAN, drawn("lognormal", 0, 1.5)),
    "Equal rates of 5% that wobble by 0.7 points, 1,000 trials a look": (RATE, wobbling(1000)),
    "Equal counts with 7 times Poisson's variance": (COUNT, long(overdispersed)),
    "Equal means, AR(1) at 0.8": (MEAN, long(lambda g, shape: autoregressive(g, shape, 0.8))),
    "Equal rates of 5%, in runs of 10": (RATE, long(lambda g, shape: bursts(g, shape, 0.05, 10))),
    "5% against 6%, 100 trials a look": (RATE, binomial([0.05, 0.06], 100)),
    "Means 0.4 sd apart": (MEAN, drawn("normal", 0, 1, shift=np.array([0, 0.4]))),
    "5% against 5.5%, wobbling by 0.7 points": (RATE, wobbling(1000, (0.05, 0.055))),
    "Equal rates of 5% that wobble by 2 points": (RATE, wobbling(110)),
    "Equal rates of 1%, and of 40% in spells of 50 rows": (RATE, long(outbreaks)),
}


def simulate(case, tests=TESTS):
    """The shares of tests that were ever decided, in which `prob_best` ever passed 0.95, and whose
    last interval of the lift left out 0."""
    model, draw = CASES[case]
    values, sizes = draw(np.random.default_rng(1), (LOOKS, tests))
    frame = long_form(values, "test", "arm", size=sizes)
    model, columns = model | {"by": ["test", "arm"]}, ["decided", "prob_best"]
    rows = replay(frame, model, [*columns, "lift_lower", "lift_upper"], compare={"arms": "arm"})
    ever = rows.group_by("test").agg(
        pl.col("decided").any(),
        (pl.col("prob_best") > 0.95).any(),
        (pl.col("lift_lower") * pl.col("lift_upper") > 0).last(),
    )
    return ever.drop("test").mean().row(0)


if __name__ == "__main__":
    lines = ([case, *(f"{share:.1%}" for share in simulate(case))] for case in CASES)
    header = ["Arms", "Ever `decided`", "`prob_best` ever above 0.95", "Last lift leaves out 0"]
    print_table(header, lines)
