"""Whole replays of wide, untidy and timed files, beside a Polars query told how to read each."""

import sys
from functools import partial

import numpy as np
import polars as pl

from benchmarks._replays import command_for, make_input, megabytes_used
from benchmarks.harness import Result

POLARS = """
import sys
import polars as pl

source, target = sys.argv[1:]
x, n, total, squares = map(pl.col, ("x", "n", "total", "squares"))
sums = dict(n=x.cum_count(), total=x.cum_sum(), squares=(x * x).cum_sum())
rows = pl.{scan}.select(pl.exclude("^other.*$")).drop_nulls("x")
rows = rows.select(pl.exclude("x"), **{{name: term.over("key") for name, term in sums.items()}})
variance = (squares - total**2 / n) / (n * (n - 3.0))
rows = rows.select(pl.exclude("total", "squares"), mean=total / n, variance=variance)
rows.sink_parquet(target, compression="lz4", statistics=False)
"""

RIVER = """
import collections, json, sys
from river import stats

by_key = collections.defaultdict(lambda: stats.Var(ddof=0))
with open(sys.argv[1]) as lines, open(sys.argv[2], "w") as output:
    output.write("key,n,mean,variance\\n")
    for line in lines:
        row = json.loads(line)
        spread = by_key[row["key"]]
        spread.update(row["x"])
        variance = spread.get() / max(spread.n - 3, 1)
        output.write(f"{row['key']},{spread.n},{spread.mean.get()},{variance}\\n")
"""

OTHERS = {f"other{number}": pl.col("x" if number % 2 else "key") for number in range(20)}
WITH_GAPS = pl.when(pl.int_range(pl.len()) % 10 > 0).then("x")
TIMES = (pl.int_range(pl.len()) * 37 + 1_700_000_000_000).cast(pl.Datetime("ms"))
GERMAN = {"separator": ";", "decimal_comma": True, "line_terminator": "\r\n"}


def assert_same_rows(ours, theirs):
    assert ours["key"].equals(theirs["key"])
    settled = ours["n"] > 5
    for name in ("n", "mean", "variance"):
        np.testing.assert_allclose(*(f[name].filter(settled) for f in (ours, theirs)), rtol=1e-6)


def beside_polars(bench, work, rows, write, scan, ending="csv", model=None):
    rows, source = bench.rows(rows), bench.folder / f"input.{ending}"
    ours, theirs = bench.folder / "ours.parquet", bench.folder / "theirs.parquet"
    write(pl.read_parquet(make_input(bench.folder / "plain.parquet", rows)), source)
    peer = [sys.executable, "-c", POLARS.format(scan=scan), source, theirs]
    return bench.race(
        f"{rows / 1e6:g}M rows of {work}, to Parquet",
        partial(megabytes_used, command_for(source, ours, model)),
        "Polars",
        partial(megabytes_used, peer),
        lambda *_: assert_same_rows(pl.read_parquet(ours), pl.read_parquet(theirs)),
        "1.5x" if rows >= 10e6 else "",
    )


def beside_river(bench):
    rows = bench.rows(20e6)
    large, small = make_input(bench.folder / "large.jsonl", rows), bench.folder / "small.jsonl"
    pl.scan_ndjson(large).head(rows // 10).sink_ndjson(small)
    ours, theirs = bench.folder / "ours.parquet", bench.folder / "theirs.csv"
    race = bench.race(
        "",
        partial(megabytes_used, command_for(large, ours)),
        "`json.loads` + River `stats.Var`",
        partial(megabytes_used, [sys.executable, "-c", RIVER, small, theirs]),
        lambda *_: assert_same_rows(pl.read_parquet(ours, n_rows=rows // 10), pl.read_csv(theirs)),
    )
    large.unlink()
    work = f"{rows / 1e6:g}M rows of JSON Lines, per row (River on a tenth)"
    return Result(
        work, race.ours / rows * 1e9, "ns", race.peer_name, race.peer / rows * 1e10, "20x"
    )


def cases(bench):
    yield beside_river(bench)
    race = partial(beside_polars, bench)
    yield race(
        "JSON Lines with 22 fields",
        2e6,
        lambda rows, path: rows.with_columns(**OTHERS).write_ndjson(path),
        'scan_ndjson(source, schema={"key": pl.String, "x": pl.Float64})',
        "jsonl",
    )
    yield race(
        "CSV with 22 columns",
        4e6,
        lambda rows, path: rows.with_columns(**OTHERS).write_csv(path),
        "scan_csv(source)",
    )
    yield race(
        "CSV with 10% NA",
        10e6,
        lambda rows, path: rows.with_columns(WITH_GAPS).write_csv(path, null_value="NA"),
        'scan_csv(source, null_values="NA")',
    )
    yield race(
        "CSV with semicolons, decimal commas, quotes and CRLF",
        10e6,
        lambda rows, path: rows.write_csv(path, quote_style="non_numeric", **GERMAN),
        'scan_csv(source, separator=";", decimal_comma=True)',
    )
    yield race(
        "CSV with ISO times",
        10e6,
        lambda rows, path: rows.with_columns(time=TIMES).write_csv(path),
        'scan_csv(source).with_columns(pl.col("time").str.to_datetime("%Y-%m-%dT%H:%M:%S.%3f"))',
        model={"time": "time"},
    )
