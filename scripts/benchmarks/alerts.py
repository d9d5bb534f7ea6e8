"""What a rule costs on a quiet stream, and what a flood of alerts costs a webhook."""

import logging
import time

import numpy as np
import polars as pl

from benchmarks.harness import Result
from scripts.simulate_outage import receiver
from stream_bayes import run


def cases(bench):
    logging.getLogger("stream_bayes").setLevel(logging.ERROR)
    path = bench.folder / "in.parquet"

    def seconds(frame, model, sink):
        frame.write_parquet(path)
        config = {
            "sources": {"data": {"type": "file", "path": path}},
            "model": {"type": "beta_binomial", "value": "x", "by": "key"} | model,
            "alerts": [{"above": 0.02, "probability": 0.999}],
            "sinks": [sink],
        }
        times = []
        for _ in range(bench.repeats):
            start = time.perf_counter()
            run(config)
            times.append(time.perf_counter() - start)
        return min(times)

    rows, rng = bench.rows(3_000_000), np.random.default_rng(0)
    quiet = pl.DataFrame({"key": rng.integers(0, 1000, rows), "x": rng.binomial(1, 0.01, rows)})
    file = {"type": "file", "path": bench.folder / "alerts.csv", "rows": "alerts"}
    yield Result(f"One alert rule, {rows:,} rows", seconds(quiet, {"window": 500}, file))

    keys = bench.rows(10_000)
    with receiver() as (url, taken):
        flood = pl.DataFrame({"key": np.arange(keys), "x": 50})
        took = seconds(flood, {"trials": 100}, {"type": "webhook", "url": f"{url}/flood"})
    assert sum(len(body["alerts"]) for body in taken["flood"]) == keys * bench.repeats
    yield Result(f"{keys:,} alerts to a webhook", took)
