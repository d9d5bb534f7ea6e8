"""The readout of an experiment. Its peer is not pinned: pip install tea-tasting."""

import importlib.util

import numpy as np
import polars as pl

from stream_bayes import run

RATE = {"type": "beta_binomial", "value": "bought", "by": "variant"}
MEAN = {"type": "normal_gamma", "value": "spent", "by": "variant"}
COUNT = {"type": "gamma_poisson", "value": "pages", "by": "variant"}
PER_USER = {"unit": "user", "aggregate": "sum"}


def visits(rows, users):
    g = np.random.default_rng(0)
    user = g.integers(0, users, rows) if users < rows else np.arange(rows)
    variant, past = g.integers(0, 2, users)[user], g.gamma(2.0, 10.0, users).round(2)[user]
    bought = g.random(rows) < 0.1 + 0.002 * variant
    spent = (bought * past * g.lognormal(0, 0.5, rows)).round(2)
    columns = {"user": user, "variant": variant, "bought": bought.astype(np.int8), "spent": spent}
    return pl.DataFrame(columns | {"pages": g.poisson(3, rows), "past": past})


def race(bench, work, path, models, prepare, covariate=None):
    import tea_tasting

    def ours():
        sources = {"visits": {"type": "file", "path": path}}
        config = {"sources": sources, "models": models, "sinks": [], "compare": {"split": "equal"}}
        return [effect.mean - effect.control_mean for effect in run(config).readouts()[0].effects]

    def peer():
        frame = prepare((pl.scan_csv if path.suffix == ".csv" else pl.scan_parquet)(path))
        metrics = {
            name: tea_tasting.Mean(name, covariate if name == "spent" else None) for name in models
        }
        experiment = tea_tasting.Experiment(**metrics, split=tea_tasting.SampleRatio())
        result = experiment.analyze(frame.collect())
        return [result[name].effect_size for name in models]

    def agree(ours, theirs):
        np.testing.assert_allclose(ours, theirs, rtol=0.01, atol=1e-5)

    return bench.race(work, ours, "tea-tasting on Polars", peer, agree, "2x")


def by_user(log):
    totals = pl.col("bought").max(), pl.col("spent", "pages").sum(), pl.col("past").first()
    return log.group_by("user", "variant").agg(*totals)


def cases(bench):
    if not importlib.util.find_spec("tea_tasting"):
        return
    count, path = bench.rows(10_000_000), bench.folder / "visits.parquet"
    visits(count, count).write_parquet(path)
    models = {"bought": RATE, "spent": MEAN, "pages": COUNT}
    yield race(bench, f"Readout of 3 metrics, {count:,} users", path, models, lambda frame: frame)
    visits(count, count // 5).write_parquet(path)
    models = {
        "bought": RATE | PER_USER | {"aggregate": "max"},
        "spent": MEAN | PER_USER | {"covariate": "past"},
        "pages": COUNT | PER_USER,
    }
    work = f"The same by `unit`, with a covariate, {count:,} rows of {count // 5:,} users"
    yield race(bench, work, path, models, by_user, "past")
