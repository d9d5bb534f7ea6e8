"""The readout of an experiment. Its peer is not pinned: pip install tea-tasting."""

import importlib.util
import json
import subprocess
import sys

import numpy as np
import polars as pl

from benchmarks._replays import STREAM_BAYES
from stream_bayes import BetaBinomial, GammaPoisson, NormalGamma, PosteriorTable, read_out, run

KINDS = {"bought": BetaBinomial, "spent": NormalGamma, "pages": GammaPoisson}
BY_USER = {
    "bought": {"unit": "user", "aggregate": "max"},
    "spent": {"unit": "user", "aggregate": "sum", "covariate": "past"},
    "pages": {"unit": "user", "aggregate": "sum"},
}
PEER_SCRIPT = """
import sys
import polars as pl
from tea_tasting import Experiment, Mean, SampleRatio

metrics = {name: Mean(name) for name in ("bought", "spent", "pages")}
result = Experiment(**metrics, split=SampleRatio()).analyze(pl.scan_parquet(sys.argv[1]))
print(result["spent"].effect_size)
"""


def visits(rows, users):
    g = np.random.default_rng(0)
    user = g.integers(0, users, rows) if users < rows else np.arange(rows)
    variant, past = g.integers(0, 2, users)[user], g.gamma(2.0, 10.0, users).round(2)[user]
    bought = g.random(rows) < 0.1 + 0.002 * variant
    spent = (bought * past * g.lognormal(0, 0.5, rows)).round(2)
    columns = {"user": user, "variant": variant, "bought": bought.astype(np.int8), "spent": spent}
    return pl.DataFrame(columns | {"pages": g.poisson(3, rows), "past": past})


def at_the_end(frame, designs):
    tables = {
        m: PosteriorTable(kind(), "variant", **designs.get(m, {})) for m, kind in KINDS.items()
    }
    for metric, table in tables.items():
        table.update_many(frame, metric)
    return read_out(tables, split="equal")[0]


def config_for(path):
    models = {
        m: {"type": kind.family.name, "value": m, "by": "variant"} for m, kind in KINDS.items()
    }
    sources = {"visits": {"type": "file", "path": str(path)}}
    return {"sources": sources, "models": models, "compare": {"split": "equal"}, "sinks": []}


def printed_by(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def as_processes(bench, path, work):
    config, results = path.with_suffix(".yaml"), path.with_suffix(".out.csv")
    config.write_text(json.dumps(config_for(path)))

    def same_lift(_, theirs):
        ours = pl.read_csv(results).filter(model="spent", variant=1)["lift"].item()
        np.testing.assert_allclose(ours, float(theirs), 0.01)

    return bench.race(
        f"{work} of Parquet, as whole processes",
        lambda: printed_by(STREAM_BAYES, "compare", config, "--output", results),
        "tea-tasting on Polars",
        lambda: printed_by(sys.executable, "-c", PEER_SCRIPT, path),
        same_lift,
        "2x",
    )


def peer(frame, by_user=False):
    from tea_tasting import Experiment, Mean, SampleRatio

    metrics = {metric: Mean(metric) for metric in KINDS}
    if by_user:
        totals = pl.col("bought").max(), pl.col("spent", "pages").sum(), pl.col("past").first()
        frame, metrics["spent"] = (
            frame.group_by("user", "variant").agg(*totals),
            Mean("spent", "past"),
        )
    return Experiment(**metrics, split=SampleRatio()).analyze(frame)


def agree(ours, theirs):
    for effect in ours.effects:
        expected = theirs[effect.metric].effect_size
        np.testing.assert_allclose(effect.mean - effect.control_mean, expected, 0.01, 1e-5)


def cases(bench):
    if not importlib.util.find_spec("tea_tasting"):
        return
    count, path, name = (
        bench.rows(10_000_000),
        bench.folder / "visits.parquet",
        "tea-tasting on Polars",
    )
    users, log = visits(count, count), visits(count, count // 5)
    users.write_parquet(path)
    work = f"Readout of 3 metrics on {count:,} rows"
    yield bench.race(work, lambda: at_the_end(users, {}), name, lambda: peer(users), agree, "2x")
    yield bench.race(
        f"{work} of {count // 5:,} units, with a covariate",
        lambda: at_the_end(log, BY_USER),
        name,
        lambda: peer(log, by_user=True),
        agree,
        "2x",
    )
    yield as_processes(bench, path, work)
    yield bench.race(
        f"{work} of Parquet, judged after every row",
        lambda: run(config_for(path)).readouts()[0],
        f"{name}, once",
        lambda: peer(pl.read_parquet(path)),
        agree,
    )
