"""`Quantile` beside the ddsketch package, both at 1% accuracy, for the p99 of lognormal values."""

import collections

import numpy as np
import polars as pl

KEYS, Q = 100, 0.99


def agree(ours, theirs):
    # Each is within 1% of a row's value, and they may pick neighbouring rows.
    np.testing.assert_allclose(ours, theirs, rtol=0.04)


def cases(bench):
    from ddsketch import DDSketch

    from stream_bayes import PosteriorTable, Quantile, run, trajectory

    generator, rows = np.random.default_rng(0), bench.rows(2_000_000)
    values, keys = generator.lognormal(5, 1, rows), generator.integers(0, KEYS, rows)
    frame, listed = pl.DataFrame({"key": keys, "x": values}), values.tolist()
    frame.write_parquet(source := bench.folder / "in.parquet")

    def our_batch(weight=None):
        estimator = Quantile(Q)
        estimator.update_many(values, weight=weight)
        return estimator.mean

    def their_batch():
        sketch = DDSketch(0.01)
        for value in listed:
            sketch.add(value)
        return sketch.get_quantile_value(Q)

    def our_table():
        table = PosteriorTable(Quantile(Q), by="key")
        table.update_many(frame, "x")
        return table.to_frame("mean")["mean"].median()

    def their_table():
        sketches = collections.defaultdict(lambda: DDSketch(0.01))
        for key, value in zip(keys.tolist(), listed, strict=True):
            sketches[key].add(value)
        return np.median([sketch.get_quantile_value(Q) for sketch in sketches.values()])

    def last_means(rows):
        return rows.group_by("key").agg(pl.col("mean").last())["mean"].median()

    def our_run(which):
        sink = {"type": "file", "path": bench.folder / "out.parquet", "rows": which}
        model = {"type": "quantile", "q": Q, "value": "x", "by": "key"}
        run({"sources": {"a": {"type": "file", "path": source}}, "model": model, "sinks": [sink]})
        return last_means(pl.read_parquet(sink["path"], columns=["key", "mean"]))

    def our_trajectory():
        return last_means(trajectory(frame, Quantile(Q), "x", by="key"))

    # The peer gives only final estimates in every race, and no intervals.
    for work, ours, peer, target in [
        (f"`Quantile.update_many`, {rows:,} values", our_batch, their_batch, "10x"),
        ("same, with weights", lambda: our_batch(2.0), their_batch, ""),
        (f"same, in a table of {KEYS} keys", our_table, their_table, ""),
        ("same, a run to final rows", lambda: our_run("final"), their_table, ""),
        ("same, a run with intervals for every row", lambda: our_run("all"), their_table, ""),
        ("same, `trajectory` with intervals", our_trajectory, their_table, ""),
    ]:
        ours()  # compiles, or loads from the cache
        yield bench.race(work, ours, "ddsketch", peer, agree, target)
