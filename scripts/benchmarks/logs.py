"""An error rate for each route of an access log, beside the scripts that a user would write."""

import json
import sys
from functools import partial

import numpy as np
import polars as pl

from benchmarks._replays import STREAM_BAYES, megabytes_used
from benchmarks._traffic import AGENTS, traffic
from benchmarks.harness import Result

POLARS = r"""
import sys
import polars as pl

source, target = sys.argv[1:]
LINE = r'^\S+ \S+ \S+ \[[^\]]+\] "\S+ (?<path>[^ ?"]*)[^"]*" (?<status>\d{3}) '
rows = pl.scan_csv(source, has_header=False, separator="\0", quote_char=None, new_columns=["line"])
rows = rows.select(pl.col("line").str.extract_groups(LINE).struct.unnest()).select(
    route=pl.col("path").str.replace_all(r"/\d+\b", "/:id"),
    error=pl.col("status").cast(pl.Int16) >= 500,
)
error, n = pl.col("error"), pl.col("n")
rows = rows.select("route", n=error.cum_count().over("route"), errors=error.cum_sum().over("route"))
mean = (pl.col("errors") + 1) / (n + 2)
rows = rows.select("route", "n", mean=mean, variance=mean * (1 - mean) / (n + 3))
rows.sink_parquet(target, compression="lz4", statistics=False)
"""

RIVER = r"""
import collections, re, sys
from river import proba

LINE = re.compile(
    r'(?P<client>\S+) \S+ \S+ \[(?P<time>[^\]]+)\] "(?P<method>\S+) (?P<path>\S+) [^"]*" '
    r'(?P<status>\d{3}) (?P<bytes>\S+) "(?P<referrer>[^"]*)" "(?P<agent>[^"]*)"'
)
ID = re.compile(r"/\d+(?=/|$)")
by_route = collections.defaultdict(lambda: proba.Beta(1, 1))
with open(sys.argv[1]) as lines, open(sys.argv[2], "w") as output:
    output.write("route,n,mean,variance\n")
    for line in lines:
        row = LINE.match(line)
        route = ID.sub("/:id", row["path"].partition("?")[0])
        rate = by_route[route]
        rate.update(int(row["status"]) >= 500)
        total = rate.alpha + rate.beta
        mean = rate.alpha / total
        output.write(f"{route},{total - 2},{mean},{mean * (1 - mean) / (total + 1)}\n")
"""


def command_on(log, output):
    model = {"type": "beta_binomial", "value": "status >= 500", "by": "route"}
    sources = {"web": {"type": "file", "path": log.name, "format": "combined"}}
    sinks = [{"type": "file", "path": output.name, "columns": ["n", "mean", "variance"]}]
    config = output.with_suffix(".yaml")
    config.write_text(json.dumps({"sources": sources, "model": model, "sinks": sinks}))
    return [STREAM_BAYES, "run", config]


def write_log(path, rows):
    """A third of the paths end in an id, and a third in a query."""
    user = pl.col("user")
    ending = pl.when(user % 3 == 0).then(pl.format("/{}", user))
    ending = ending.when(user % 3 == 1).then(pl.lit("?page=2")).otherwise(pl.lit(""))
    line = pl.format(
        '{} - - [{}] "{} {}{} HTTP/1.1" {} {} "{}" "{}"',
        "client",
        pl.col("time").dt.to_string("%d/%b/%Y:%H:%M:%S +0000"),
        *("method", "key", ending, "status", "bytes"),
        pl.when(user % 2 == 0).then(pl.lit("https://example.com/start")).otherwise(pl.lit("-")),
        "agent",
    )
    with path.open("wb") as file:
        for requests in traffic(rows, AGENTS, site=""):
            requests.select(line).write_csv(file, include_header=False, quote_style="never")
    return path


def assert_same_rows(ours, theirs):
    assert ours["route"].equals(theirs["route"])
    for name in ("n", "mean", "variance"):
        np.testing.assert_allclose(ours[name], theirs[name], rtol=1e-9)


def cases(bench):
    rows, folder = bench.rows(20e6), bench.folder
    large, small = write_log(folder / "large.log", rows), folder / "small.log"
    with large.open("rb") as lines, small.open("wb") as head:
        head.writelines(next(lines) for _ in range(rows // 10))
    output, parquet, table = (folder / name for name in ("ours.parquet", "a.parquet", "b.csv"))
    ours = partial(megabytes_used, command_on(large, output))
    ours()  # compiles
    work = f"{rows / 1e6:g}M lines of an access log"
    yield bench.race(
        f"{work}, to Parquet",
        ours,
        "Polars `extract_groups`",
        partial(megabytes_used, [sys.executable, "-c", POLARS, large, parquet]),
        lambda *_: assert_same_rows(pl.read_parquet(output), pl.read_parquet(parquet)),
        "1x",
    )
    race = bench.race(
        f"{work}, per line (River on a tenth)",
        ours,
        "`re` + River `proba.Beta`",
        partial(megabytes_used, [sys.executable, "-c", RIVER, small, table]),
        lambda *_: assert_same_rows(pl.read_parquet(output, n_rows=rows // 10), pl.read_csv(table)),
    )
    per_line = race.ours / rows * 1e9, race.peer / rows * 1e10
    yield Result(race.work, per_line[0], "ns", race.peer_name, per_line[1], "20x")
