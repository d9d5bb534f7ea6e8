"""Writes the states in this folder. Run it here, with release b446954 first on the path."""

import pickle
from pathlib import Path

import numpy as np
import polars as pl

from stream_bayes import Audit, BetaBinomial, GammaPoisson, NormalGamma, run

SOURCES = ["trusted", "skewed"]
MODELS = {
    "means": lambda: NormalGamma(weights="survey"),
    "rates": BetaBinomial,
    "counts": GammaPoisson,
}


def rows(family, days):
    """Each day has 10 rows of the anchor and then 30 of a source that is far off."""
    random, day = np.random.default_rng(days.start), np.repeat(days, 40)
    skewed = np.arange(len(day)) % 40 >= 10
    x = {
        "means": random.normal(skewed),
        "rates": random.random(len(day)) < 0.2 + 0.4 * skewed,
        "counts": random.poisson(2 + 2 * skewed),
    }[family]
    weight = random.uniform(1, 3, len(day)) if family == "means" else 1.0
    columns = {"source": np.array(SOURCES)[skewed * 1], "x": x * 1.0, "w": weight, "day": day}
    return pl.DataFrame(columns)


def feed(audit, frame, timed):
    for source, x, weight, day in frame.iter_rows():
        audit.update(source, x, key="north", weight=weight, **{"t": day} if timed else {})
    return audit


def new_audit(family):
    return Audit(MODELS[family](), anchor="trusted", sources=SOURCES)


def fit(checkpoint):
    """A fixed truth, from in.csv."""
    sources = {s: {"type": "file", "path": "in.csv", "where": {"source": s}} for s in SOURCES}
    model = {"type": "normal_gamma", "value": "x", "weight": "w", "weights": "survey"}
    sections = {"audit": {"anchor": "trusted"}, "checkpoint": checkpoint, "sinks": []}
    return run({"sources": sources, "model": model, **sections}).final()


if __name__ == "__main__":
    audits, results = {}, []
    for name, timed in [("means", False), *((name, True) for name in MODELS)]:
        audit = audits[name, timed] = feed(new_audit(name), rows(name, range(12)), timed)
        results.append(audit.results().with_columns(family=pl.lit(name), timed=timed))
        feed(audit, rows(name, range(12, 13)), timed)  # these are still pending
    Path("audits.pickle").write_bytes(pickle.dumps(audits))
    pl.concat(results).write_csv("results.csv")
    rows("means", range(12)).write_csv("in.csv")
    fit("checkpoint").write_csv("final.csv")
    Path("checkpoint/lock").unlink()
