"""What three models cost beside one, on the same access log."""

import json
from functools import partial

import polars as pl
from polars.testing import assert_frame_equal

from benchmarks._replays import STREAM_BAYES, megabytes_used
from benchmarks.logs import write_log

BY_ROUTE = {"by": "route", "time": "time"}
MODELS = {
    "errors": {"type": "beta_binomial", "value": "status >= 500", "window": "5m", **BY_ROUTE},
    "size": {"type": "quantile", "q": 0.99, "value": "bytes", "by": "route"},
    "traffic": {"type": "gamma_poisson", "count_per": "1m", "time": "time", "anomalies": True},
}


def command_on(log, names, sink):
    output = log.with_name(f"{len(names)}.parquet")
    config = {
        "sources": {"web": {"type": "file", "path": log.name, "format": "combined"}},
        "models": {name: MODELS[name] for name in names},
        "sinks": [{"type": "file", "path": output.name, **sink}],
    }
    output.with_suffix(".yaml").write_text(json.dumps(config))
    return partial(megabytes_used, [STREAM_BAYES, "run", output.with_suffix(".yaml")])


def cases(bench):
    rows = bench.rows(4e6)
    log = write_log(bench.folder / "access.log", rows)

    def agree(*_):
        three, one = (pl.read_parquet(bench.folder / f"{n}.parquet") for n in (3, 1))
        assert_frame_equal(three.filter(model="errors")[one.columns], one)

    for what, sink in {"final rows": {"rows": "final"}, "a row a minute": {"every": "1m"}}.items():
        three, one = (command_on(log, names, sink) for names in (list(MODELS), ["errors"]))
        three()  # compiles
        work = f"Three models on {rows / 1e6:g}M log lines, {what}"
        yield bench.race(work, three, "one of them", one, agree, "0.67x")
