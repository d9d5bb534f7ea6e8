"""How often a rule fires. Run: python -m scripts.simulate_alerts"""

import numpy as np
import polars as pl

from scripts.simulation import long_form, print_table, replay

KEYS, EVENTS, LINE = 1000, 10_000, 0.02
RULES = {
    "0.95": {"above": LINE},
    "0.999": {"above": LINE, "probability": 0.999},
    "0.95, with no hysteresis": {"above": LINE, "clears_at": 0.95},
}


def simulate(rate, keys=KEYS):
    """For each rule: the share of keys that it fires for, and its alerts for each of those."""
    values = np.random.default_rng(1).random((EVENTS, keys)) < rate
    model = {"type": "beta_binomial", "value": "x", "by": ["key"]}
    rules = [rule | {"name": str(place)} for place, rule in enumerate(RULES.values())]
    rows = replay(long_form(values, "key"), model, ["alert"], "alerts", alerts=rules)
    fired = (rows.filter(pl.col("alert").str.contains(rule["name"]))["key"] for rule in rules)
    return [(of.n_unique() / keys, len(of) / max(of.n_unique(), 1)) for of in fired]


if __name__ == "__main__":
    lines = (
        [f"{rate:.1%}", *(f"{share:.1%} ({each:.1f})" for share, each in simulate(rate))]
        for rate in (0.005, 0.01, 0.02, 0.03)
    )
    print_table(["True rate", *RULES], lines)
