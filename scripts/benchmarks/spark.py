"""Spark on two executor processes: against state per key, and what a core gets through."""

import os
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.harness import Result
from stream_bayes import BetaBinomial, run
from stream_bayes.config.engine import EngineSettings
from stream_bayes.spark import posteriors
from stream_bayes.spark.session import session

KEYS = 20_000
PARTITIONS = {"spark.sql.shuffle.partitions": "2"}  # the default of 200 would slow the peer too
ENGINE = EngineSettings(type="spark", master="local-cluster[2,1,1024]", conf=PARTITIONS)
COLUMNS = ["mean", "variance"]
OUTPUT = "key string, mean double, variance double"


def cases(bench):
    start = time.perf_counter()
    with session(ENGINE) as spark:
        backfill(events(bench.folder / "few.csv", 100, 10), "final", on_spark=True)
        yield Result("Spark: start, and run 100 rows", time.perf_counter() - start)
        yield from per_core(bench)
        yield from against_state_per_key(spark, replace(bench, repeats=1))


def events(path, rows, keys, seed=0):
    random = np.random.default_rng(seed)
    frame = pl.DataFrame({"key": random.integers(0, keys, rows), "hit": random.random(rows) < 0.3})
    frame = frame.select(
        key=pl.format("user{}", "key"), at=pl.row_index().cast(int), hit=pl.col("hit").cast(int)
    )
    path.parent.mkdir(exist_ok=True)
    (frame.write_csv if path.suffix == ".csv" else frame.write_parquet)(path)
    return path


def backfill(path, rows, *, on_spark, **more):
    config = {
        "sources": {"events": {"type": "file", "path": path}},
        "model": {"type": "beta_binomial", "value": "hit", "by": "key"},
        "sinks": [{"type": "file", "path": path.with_name("out.parquet"), "rows": rows}],
        "engine": {"type": "spark"} if on_spark else None,
    }
    return run(config | more)


def core_seconds():
    """Of this process and all below it, from Linux's /proc."""
    ticks, children = {}, {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        try:
            fields = stat.read_text().rpartition(")")[2].split()
        except OSError:
            continue
        ticks[int(stat.parent.name)] = sum(map(int, fields[11:15]))
        children.setdefault(int(fields[1]), []).append(int(stat.parent.name))
    family = [os.getpid()]
    for pid in family:
        family += children.get(pid, [])
    return sum(map(ticks.get, family)) / os.sysconf("SC_CLK_TCK")


def per_core(bench):
    """Spark is the peer here: the ratio is how many of its cores match one embedded core."""
    count, many = bench.rows(10_000_000), bench.rows(2_000_000)
    warming = events(bench.folder / "warm.csv", 300_000, KEYS)
    usual = events(bench.folder / "usual.csv", count, KEYS)
    spread = events(bench.folder / "spread.csv", many, 1000 * many)
    for on_spark in (False, True):
        backfill(warming, "all", on_spark=on_spark)
        backfill(warming, "final", on_spark=on_spark)
    for work, path, rows, size in (
        (f"final rows, {KEYS:,} keys", usual, "final", count),
        (f"every row to Parquet, {KEYS:,} keys", usual, "all", count),
        ("final rows, a key for each row", spread, "final", many),
    ):
        costs, means = [], []
        for on_spark in (False, True):
            before = core_seconds()
            result = backfill(path, rows, on_spark=on_spark)
            costs.append((core_seconds() - before) / size * 1e6)
            means.append(result.final().sort("key")["mean"])
        np.testing.assert_allclose(*means, rtol=1e-9)
        yield Result(f"Embedded: {work}", costs[0], "core-s per 1M rows", "on Spark", costs[1])
    keys = len(backfill(spread, "final", on_spark=False, save=bench.folder / "state").final())
    yield Result("A key's stored state", (bench.folder / "state").stat().st_size / keys, "bytes")


def against_state_per_key(spark, bench):
    import pandas as pd
    from river import proba

    def trace(key, group, beta):
        alphas, betas = [], []
        for hit in group["hit"].to_numpy()[group["at"].to_numpy().argsort()].tolist():
            beta.update(hit)
            alphas.append(beta.alpha)
            betas.append(beta.beta)
        a, b = np.array(alphas, float), np.array(betas, float)
        variance = a * b / ((a + b) ** 2 * (a + b + 1))
        return pd.DataFrame({"key": key[0], "mean": a / (a + b), "variance": variance}), (
            a[-1],
            b[-1],
        )

    def per_key(key, group):
        return trace(key, group, proba.Beta(1, 1))[0]

    def per_key_with_state(key, groups, state):
        groups = list(groups)
        group = groups[0] if len(groups) == 1 else pd.concat(groups)
        rows, reached = trace(key, group, proba.Beta(*(state.get if state.exists else (1, 1))))
        state.update(tuple(map(float, reached)))
        yield rows

    def ours(frame):
        return posteriors(frame, BetaBinomial(), "hit", by="key", time="at", columns=COLUMNS)

    def theirs(frame):
        if not frame.isStreaming:
            return frame.groupBy("key").applyInPandas(per_key, OUTPUT)
        return frame.groupBy("key").applyInPandasWithState(
            per_key_with_state, OUTPUT, "a double, b double", "append", "NoTimeout"
        )

    def totals(rows):
        return rows.selectExpr("count(*)", "sum(mean)", "sum(variance)").first()

    def batch(way, folder):
        return totals(way(spark.read.parquet(str(folder))))

    def stream(way, folder):
        source = spark.readStream.schema("key string, at long, hit long")
        rows, sums = way(source.option("maxFilesPerTrigger", 1).parquet(str(folder))), []
        writer = rows.writeStream.foreachBatch(lambda frame, _: sums.append(totals(frame)))
        writer.trigger(availableNow=True).start().awaitTermination()
        return np.sum(sums, axis=0)

    def agree(a, b):
        np.testing.assert_allclose(a, b, rtol=1e-9)

    keys, whole, each = bench.rows(KEYS), bench.rows(1_000_000), bench.rows(200_000)
    warming = events(bench.folder / "warming" / "0.parquet", 50_000, 100).parent
    for mode in (batch, stream):
        agree(mode(ours, warming), mode(theirs, warming))
    folder = events(bench.folder / "batch" / "0.parquet", whole, keys).parent
    yield bench.race(
        f"Spark batch: {whole:,} rows, {keys:,} keys",
        lambda: batch(ours, folder),
        "applyInPandas, River",
        lambda: batch(theirs, folder),
        agree,
        "2x",
    )
    for number in range(2):
        arriving = events(bench.folder / "stream" / f"{number}.parquet", each, keys, number).parent
    yield bench.race(
        f"Spark stream: 2 batches of {each:,} rows, {keys:,} keys",
        lambda: stream(ours, arriving),
        "applyInPandasWithState, River",
        lambda: stream(theirs, arriving),
        agree,
        "2x",
    )
