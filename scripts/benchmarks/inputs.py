"""Whole replays of each kind of file, beside the Polars query that does the same."""

import json
import subprocess
import sys
import time

import numpy as np
import polars as pl

from scripts.benchmarks.harness import Result

POLARS = """
import sys
import polars as pl

source, output = sys.argv[1:]
x = pl.col("x")
n, total, squares = (e.cum_sum().over("key") for e in (x.is_not_null().cast(pl.Float64), x, x * x))
variance = (squares - total * total / n) / (n * (n - 3))
rows = {scan}.drop_nulls("x")
rows = rows.select(pl.exclude("x"), n=n, mean=total / n, variance=variance)
rows.sink_parquet(output, compression="lz4")
"""

RIVER = """
import collections, json, sys
from river import stats

by_key = collections.defaultdict(stats.Var)
with open(sys.argv[1]) as lines, open(sys.argv[2], "w") as output:
    for line in lines:
        row = json.loads(line)
        spread = by_key[row["key"]]
        spread.update(row["x"])
        output.write(f"{row['key']},{spread.n},{spread.mean.get()},{spread.get()}\\n")
"""

NEEDED = '.select("key", "x")'
JSON = 'pl.scan_ndjson(source, schema={"key": pl.String, "x": pl.Float64})'


def observations(rows):
    rng = np.random.default_rng(0)
    keys = "user" + pl.Series(rng.integers(0, 10_000, rows)).cast(pl.String)
    return pl.DataFrame({"key": keys, "x": rng.normal(50, 10, rows).round(4)})


def widened(frame):
    return frame.with_columns(**{f"other{i}": pl.col("x" if i % 2 else "key") for i in range(20)})


def with_gaps(frame):
    return frame.with_columns(x=pl.when(pl.int_range(pl.len()) % 10 > 0).then("x"))


def with_times(frame):
    moments = (pl.int_range(pl.len()) * 37 + 1_700_000_000_000).cast(pl.Datetime("ms"))
    return frame.with_columns(time=moments.dt.to_string("%Y-%m-%dT%H:%M:%S%.3fZ"))


# The work, its rows at full scale, the file's name, how it is written, and how Polars reads it.
FILES = [
    ("JSON Lines", 10e6, "flat.jsonl", lambda f, path: f.write_ndjson(path), JSON),
    (
        "JSON Lines, 22 fields",
        2e6,
        "wide.jsonl",
        lambda f, path: widened(f).write_ndjson(path),
        JSON,
    ),
    (
        "CSV, 22 columns",
        4e6,
        "wide.csv",
        lambda f, path: widened(f).write_csv(path),
        "pl.scan_csv(source)" + NEEDED,
    ),
    (
        "CSV, 10% NA",
        10e6,
        "gaps.csv",
        lambda f, path: with_gaps(f).write_csv(path, null_value="NA"),
        'pl.scan_csv(source, null_values="NA")',
    ),
    (
        "CSV with semicolons, decimal commas, quotes and CRLF",
        10e6,
        "sheet.csv",
        lambda f, path: f.write_csv(
            path,
            separator=";",
            decimal_comma=True,
            quote_style="non_numeric",
            line_terminator="\r\n",
        ),
        'pl.scan_csv(source, separator=";", decimal_comma=True)',
    ),
    (
        "CSV with ISO times",
        10e6,
        "times.csv",
        lambda f, path: with_times(f).write_csv(path),
        "pl.scan_csv(source, try_parse_dates=True)",
    ),
    (
        "Parquet",
        10e6,
        "plain.parquet",
        lambda f, path: f.write_parquet(path),
        "pl.scan_parquet(source)",
    ),
]


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, capture_output=True)


def replay(path, output):
    model = {"type": "normal_gamma", "value": "x", "by": ["key"]}
    config = {
        "sources": {"rows": {"type": "file", "path": str(path)}},
        "model": model | ({"time": "time"} if "times" in path.name else {}),
        "sinks": [{"type": "file", "path": str(output), "columns": ["n", "mean", "variance"]}],
    }
    (config_path := path.with_suffix(".yaml")).write_text(json.dumps(config))
    python("-m", "stream_bayes", "run", config_path)


def same_rows(ours, theirs, columns):
    assert len(ours) == len(theirs)
    assert ours["key"].equals(theirs["key"])
    settled = (ours["n"] > 5).to_numpy()
    for name in columns:
        expected = theirs[name].to_numpy()[settled]
        np.testing.assert_allclose(ours[name].to_numpy()[settled], expected, rtol=1e-6)


def race_polars(bench, work, rows, name, write, scan):
    path, ours, theirs = (bench.folder / part for part in (name, "ours.parquet", "peer.parquet"))
    write(observations(bench.rows(rows)), path)
    result = bench.race(
        f"{work} to Parquet, {bench.rows(rows):,} rows, whole process",
        lambda: replay(path, ours),
        "Polars lazy cum_sum().over(key)",
        lambda: python("-c", POLARS.format(scan=scan), path, theirs),
        lambda *_: same_rows(
            pl.read_parquet(ours), pl.read_parquet(theirs), ["n", "mean", "variance"]
        ),
        "2x" if name == "flat.jsonl" else "",
    )
    if name == "flat.jsonl":
        yield beside_river(bench, path, ours, result.ours)
    yield result
    path.unlink()


def beside_river(bench, path, ours, our_seconds):
    """River is given a part of the file, and what it takes to start is subtracted."""
    part, theirs, rows = path.with_suffix(".part"), path.with_suffix(".out"), bench.rows(1e6)
    seconds = []
    for count in (0, rows):
        pl.scan_ndjson(path).head(count).collect().write_ndjson(part)
        start = time.perf_counter()
        python("-c", RIVER, part, theirs)
        seconds.append(time.perf_counter() - start)
    answers = pl.read_csv(theirs, has_header=False, new_columns=["key", "n", "mean", "spread"])
    our_rows = pl.read_parquet(ours)
    same_rows(our_rows.head(rows), answers, ["n", "mean"])
    return Result(
        "JSON Lines replay, for each row",
        our_seconds / len(our_rows) * 1e9,
        "ns",
        "json.loads and a River stats.Var for each key",
        (seconds[1] - seconds[0]) / rows * 1e9,
        "20x",
    )


def cases(bench):
    for file in FILES:
        yield from race_polars(bench, *file)
