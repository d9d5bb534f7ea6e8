"""What a user could write in place of a replay. Run as: _peers.py PEER WORK INPUT OUTPUT."""

import sys


def polars(work, source, target):
    import polars as pl

    if source.endswith(".jsonl"):  # with a schema, it builds no other field
        rows = pl.scan_ndjson(source, schema={"key": pl.String, "x": pl.Float64})
    else:
        rows = (pl.scan_parquet if source.endswith(".parquet") else pl.scan_csv)(source)
    x, n, total, squares = pl.col("x"), pl.col("n"), pl.col("total"), pl.col("squares")
    mean, deviations = total / n, squares - total**2 / n
    variance = deviations / (n * (n - 3.0))

    def running(column):
        return column.cum_sum().over("key")

    if work == "final":
        rows = rows.group_by("key").agg(n=pl.len(), mean=x.mean(), variance=x.var())
        rows = rows.with_columns(variance=pl.col("variance") * (n - 1) / (n * (n - 3.0)))
    elif work in ("rates", "rate_intervals"):
        rows = rows.select("key", n=running(pl.col("trials")), total=running(pl.col("wins")))
        mean = (total + 1) / (n + 2)
        variance = mean * (1 - mean) / (n + 3)
    elif work == "counts":
        rows = rows.select("key", n=x.cum_count().over("key"), total=running(pl.col("wins")))
        mean = (total + 0.5) / n
        variance = mean / n
    elif work == "categories":
        count = x.cum_count()
        rows = rows.select("key", "wins", n=count.over("key"), total=count.over("key", "wins"))
        mean = (total + 1) / (n + 11)
        variance = mean * (1 - mean) / (n + 12)
    elif work == "weights":
        w = pl.col("weight")
        sums = {"n": w, "total": w * x, "squares": w * x * x}
        rows = rows.select("key", **{name: running(term) for name, term in sums.items()})
    elif work == "fading":
        step = x.cum_count().over("key")
        faded = {"mean": x.ewm_mean(half_life=50), "spread": x.ewm_var(half_life=50, bias=True)}
        weight = (1 - (0.5 ** (1 / 50)) ** step) / (1 - 0.5 ** (1 / 50))
        rows = rows.select("key", n=weight, **{k: e.over("key") for k, e in faded.items()})
        mean, variance = pl.col("mean"), pl.col("spread") / (n - 3)
    elif work == "window":
        last = {
            "mean": x.rolling_mean(50, min_samples=1),
            "spread": x.rolling_var(50, min_samples=1),
        }
        count = x.cum_count().over("key").clip(upper_bound=50)
        rows = rows.select("key", n=count, **{k: e.over("key") for k, e in last.items()})
        mean, variance = pl.col("mean"), pl.col("spread") * (n - 1) / (n * (n - 3.0))
    else:
        rows = rows.select(
            "key", n=x.cum_count().over("key"), total=running(x), squares=running(x * x)
        )

    columns = {"mean": mean, "variance": variance}
    if work.endswith("intervals"):
        from scipy import special

        if work == "intervals":
            t = (n - 1.0).map_batches(
                lambda df: special.stdtrit(df, 0.975), pl.Float64, is_elementwise=True
            )
            rows = rows.with_columns(half=t * (deviations / (n * (n - 1.0))).sqrt())
            columns |= {"lower": mean - pl.col("half"), "upper": mean + pl.col("half")}
        else:
            for name, q in {"lower": 0.025, "upper": 0.975}.items():
                columns[name] = pl.map_batches(
                    [total + 1.0, n - total + 1.0],
                    lambda ab, q=q: pl.Series(special.betaincinv(*(s.to_numpy() for s in ab), q)),
                    pl.Float64,
                    is_elementwise=True,
                )
    if work != "final":
        rows = rows.select("key", "n", **columns)
    if target.endswith(".parquet"):
        rows.sink_parquet(target, compression="lz4", statistics=False)
    else:
        (rows.sink_csv if target.endswith(".csv") else rows.sink_ndjson)(target)


def duckdb(work, source, target):
    import duckdb

    duckdb.execute("SET enable_progress_bar = false")
    duckdb.execute(
        f"""COPY (
            SELECT key, count(x) OVER w AS n, avg(x) OVER w AS mean,
                   var_pop(x) OVER w / (n - 3) AS variance
            FROM (SELECT *, row_number() OVER () AS place FROM '{source}')
            WINDOW w AS (PARTITION BY key ORDER BY place ROWS UNBOUNDED PRECEDING)
        ) TO '{target}' (COMPRESSION lz4)"""
    )


def river(work, source, target):
    import collections
    import csv

    from river import stats, stream

    statistics = collections.defaultdict(lambda: stats.Var(ddof=0))
    with open(target, "w", newline="") as file:  # noqa: PTH123
        writer = csv.writer(file)
        writer.writerow(["key", "n", "mean", "variance"])
        for row, _ in stream.iter_csv(source, converters={"x": float}):
            statistic = statistics[row["key"]]
            statistic.update(row["x"])
            n = statistic.n
            variance = statistic.get() / (n - 3) if n > 3 else float("inf")
            writer.writerow([row["key"], n, statistic.mean.get(), variance])


if __name__ == "__main__":
    {"polars": polars, "duckdb": duckdb, "river": river}[sys.argv[1]](*sys.argv[2:])
