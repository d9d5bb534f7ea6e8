"""Windows in time, counts by the minute and trajectories, on a log with long and skewed keys."""

import numpy as np
import polars as pl

from stream_bayes import NormalGamma, run, trajectory

KEYS, ROWS_A_SECOND = 5_000, 200


def requests(rows):
    generator = np.random.default_rng(0)
    depths = generator.integers(5, size=KEYS)
    urls = [f"https://example.org/{'section/' * n}item-{i}/details" for i, n in enumerate(depths)]
    seconds = 1_700_000_040 + np.arange(rows) // ROWS_A_SECOND
    return pl.DataFrame(
        {
            "key": pl.Series(urls).gather(generator.zipf(1.3, rows) % KEYS),
            "time": pl.from_epoch(pl.Series(seconds), "s"),
            "x": generator.normal(5, 2, rows),
        }
    )


def cases(bench):
    rows = bench.rows(400) * 60 * ROWS_A_SECOND
    frame, x, n, total = requests(rows), pl.col("x"), pl.col("n"), pl.col("total")
    size = f"{rows / 1e6:g}M rows, {KEYS:,} URL keys"

    def agree(ours, theirs):
        for name in theirs.columns:
            np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-7, atol=1e-7)

    def running():
        sums = {"n": x.cum_count(), "total": x.cum_sum(), "squares": (x * x).cum_sum()}
        beta = 1 + (pl.col("squares") - total * total / (n + 1)) / 2
        return frame.select(**{name: each.over("key") for name, each in sums.items()}).select(
            "n", mean=total / (n + 1), variance=beta / ((n + 1.0) * n / 2)
        )

    def ours():
        columns = ["n", "mean", "variance"]
        return trajectory(frame, NormalGamma(0, 1, 1, 1), "x", by="key", columns=columns)

    yield bench.race(f"trajectory, {size}", ours, "Polars window query", running, agree, "3x")

    def windowed():
        model = NormalGamma(window="5m")
        return trajectory(frame, model, "x", by="key", time="time", columns=["mean"])

    def rolling():
        return frame.select(mean=x.rolling_mean_by("time", "5m").over("key"))

    def agree_at_each_seconds_end(ours, theirs):  # Polars lets a row see all of its second
        last = frame.select(pl.struct("key", "time").is_last_distinct()).to_series()
        agree(ours.filter(last), theirs.filter(last))

    label, peer = f"trajectory, window 5m, {size}", "Polars `rolling_mean_by`"
    yield bench.race(label, windowed, peer, rolling, agree_at_each_seconds_end)

    frame.write_parquet(log := bench.folder / "log.parquet")
    model = {"type": "gamma_poisson", "count_per": "1m", "time": "time", "by": "key"}
    sink = {"type": "file", "path": str(bench.folder / "counts.parquet"), "columns": ["n", "mean"]}

    def counted():
        sources = {"log": {"type": "file", "path": str(log)}}
        run({"sources": sources, "model": model, "sinks": [sink]})
        return pl.scan_parquet(sink["path"])

    def grouped():
        minute = pl.col("time").dt.truncate("1m")
        counts = pl.scan_parquet(log).group_by("key", minute).len().collect()
        minutes = pl.datetime_ranges("time", counts["time"].max(), "1m")
        grid = counts.group_by("key").agg(minute.min()).with_columns(time=minutes).explode("time")
        filled = grid.join(counts, on=["key", "time"], how="left", maintain_order="left")
        count = pl.col("len").fill_null(0)
        sums = filled.with_columns(
            n=count.cum_count().over("key"), total=count.cum_sum().over("key")
        )
        result = sums.select("key", "time", "n", mean=(total + 0.5) / n)
        result.write_parquet(path := bench.folder / "peer.parquet", compression="lz4")
        return pl.scan_parquet(path)

    def agree_in_total(*outputs):
        agree(*(each.select(pl.col("n", "mean").cast(float).sum()).collect() for each in outputs))

    yield bench.race(f"count_per 1m, {size}", counted, "Polars group-by", grouped, agree_in_total)
