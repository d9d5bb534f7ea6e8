"""The readout of an experiment. Its peer is not pinned: pip install tea-tasting."""

import importlib.util

import numpy as np
import polars as pl

from stream_bayes import BetaBinomial, GammaPoisson, NormalGamma, PosteriorTable, read_out, run

KINDS = {"bought": BetaBinomial, "spent": NormalGamma, "pages": GammaPoisson}
BY_USER = {
    "bought": {"unit": "user", "aggregate": "max"},
    "spent": {"unit": "user", "aggregate": "sum", "covariate": "past"},
    "pages": {"unit": "user", "aggregate": "sum"},
}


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


def on_every_row(path):
    models = {
        m: {"type": kind.family.name, "value": m, "by": "variant"} for m, kind in KINDS.items()
    }
    sources = {"visits": {"type": "file", "path": path}}
    config = {"sources": sources, "models": models, "compare": {"split": "equal"}, "sinks": []}
    return run(config).readouts()[0]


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
    yield bench.race(
        f"{work} of Parquet, judged after every row",
        lambda: on_every_row(path),
        f"{name}, once",
        lambda: peer(pl.read_parquet(path)),
        agree,
    )
