"""How often and how soon a rule fires. Run: python -m scripts.simulate_alerts"""

import numpy as np
import polars as pl

from scripts.simulate_comparison import COUNT, MEAN, RATE, autoregressive, bursts, overdispersed
from scripts.simulation import long_form, print_table, replay

KEYS, EVENTS = 1000, 5000
RULES = {
    "0.95": {},
    "0.999": {"probability": 0.999},
    "0.999, `min_n: 500`": {"probability": 0.999, "min_n": 500},
}


def rate_of(rate):
    return lambda g, shape: g.random(shape) < rate


# The model, the line, and how to draw the values.
STREAMS = {
    "A rate of 1%, under a line at 2%": (RATE, 0.02, rate_of(0.01)),
    "A rate of 3%, over a line at 2%": (RATE, 0.02, rate_of(0.03)),
    "A rate of 2%, at the line": (RATE, 0.02, rate_of(0.02)),
    "Counts with 7 times Poisson's variance, at the line": (COUNT, 3, overdispersed),
    "AR(1) at 0.8, at the line": (MEAN, 0, lambda g, shape: autoregressive(g, shape, 0.8)),
    "A rate of 10% in runs of 5, at the line": (RATE, 0.1, lambda g, s: bursts(g, s, 0.1, 5)),
    "A rate of 1% in runs of 10, under 2%": (RATE, 0.02, lambda g, s: bursts(g, s, 0.01, 10)),
}
MEMORIES = {"No forgetting": None, "`window`": "window", "`half_life`": "half_life"}


def alerts(values, model, line, size=1):
    """For each rule, the keys and steps at which it fired."""
    rules = [rule | {"name": str(at), "above": line} for at, rule in enumerate(RULES.values())]
    frame, model = long_form(values, "key", size=size), model | {"by": ["key"]}
    rows = replay(frame, model, ["step", "alert"], "alerts", alerts=rules)
    return [rows.filter(pl.col("alert").str.contains(rule["name"])) for rule in rules]


def ever_fired(stream, keys=KEYS):
    """For each rule, the share of keys that it fires for."""
    model, line, draw = STREAMS[stream]
    values = draw(np.random.default_rng(1), (EVENTS, keys))
    return [fired["key"].n_unique() / keys for fired in alerts(values, model, line)]


def delays(trials, memory, keys=KEYS):
    """For the first two rules, the median number of events from a rate's step to its alert.
    It goes from 1% to 20% after 2,000 events, and the memory is 500."""
    calm = 2000 // trials
    rates = np.repeat([0.01, 0.2], [calm, calm // 2])[:, None]
    values = np.random.default_rng(1).binomial(trials, rates, (len(rates), keys))
    model = RATE | ({memory: 500 // trials} if memory else {})
    late = (fired.filter(pl.col("step") > calm) for fired in alerts(values, model, 0.02, trials))
    firsts = (fired.group_by("key").agg(pl.col("step").min())["step"] for fired in late)
    return [(first.median() - calm) * trials for first in firsts][:2]


if __name__ == "__main__":
    lines = ([name, *(f"{share:.1%}" for share in ever_fired(name))] for name in STREAMS)
    print_table(["Stream", *RULES], lines)
    lines = (
        [f"{trials}", *("{:.0f}, {:.0f}".format(*delays(trials, m)) for m in MEMORIES.values())]
        for trials in (1, 100)
    )
    print_table(["Events in a row", *MEMORIES], lines)
