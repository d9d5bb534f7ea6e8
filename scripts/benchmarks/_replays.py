"""Races `stream-bayes run` against a peer's script, each as a whole process."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from stream_bayes.support.files import remove

STREAM_BAYES = str(Path(sys.executable).with_name("stream-bayes"))
_PEERS = str(Path(__file__).with_name("_peers.py"))
_PEER_NAMES = {"polars": "Polars", "duckdb": "DuckDB", "river": "River `iter_csv` + `stats.Var`"}
# A child's peak memory starts from its parent's, so a small process stands between.
_MEASURE = (
    "import os, sys; child = os.spawnv(os.P_NOWAIT, sys.argv[1], sys.argv[1:]);"
    "_, status, usage = os.wait4(child, 0); print(usage.ru_maxrss / 1024); sys.exit(status and 1)"
)


def megabytes_used(command, **environment):
    command = [sys.executable, "-S", "-c", _MEASURE, *map(str, command)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return float(done.stdout.split()[-1])


def make_input(path, rows, keys=10_000, *, prefix="user_", skewed=False, more=False):
    generator = np.random.default_rng(rows + keys)
    drawn = generator.zipf(1.3, rows) % keys if skewed else generator.integers(0, keys, rows)
    frame = pl.DataFrame({"key": drawn, "x": generator.normal(50, 10, rows).round(4)})
    frame = frame.with_columns(key=prefix + pl.col("key").cast(pl.String))
    if more:
        wins, weight = generator.binomial(10, 0.5, rows), generator.uniform(1, 3, rows).round(2)
        frame = frame.with_columns(wins=pl.Series(wins), trials=10, weight=pl.Series(weight))
    write = {".csv": frame.write_csv, ".jsonl": frame.write_ndjson, ".parquet": frame.write_parquet}
    write[path.suffix](path)
    return path


def command_for(source, target, model=None, **sink):
    config = target.with_suffix(".yaml")
    sink = {"type": "file", "path": target.name, "columns": ["n", "mean", "variance"], **sink}
    model = {"type": "normal_gamma", "value": "x", "by": "key", **(model or {})}
    sources = {"data": {"type": "file", "path": str(source)}}
    config.write_text(json.dumps({"sources": sources, "model": model, "sinks": [sink]}))
    return [STREAM_BAYES, "run", config]


def _totals(path, names):
    """Of each key, so that rows under a wrong key are noticed."""
    if path.suffix == ".jsonl":
        rows = pl.scan_ndjson(path, schema={"key": pl.String} | dict.fromkeys(names, pl.Float64))
    else:
        rows = (
            pl.scan_csv(path, infer_schema=False)
            if path.suffix == ".csv"
            else pl.scan_parquet(path)
        )
    rows = rows.select("key", pl.col(names).cast(pl.Float64, strict=False)).filter(
        pl.col("n") > 3.5
    )
    return rows.group_by("key").agg(pl.all().sum(), rows=pl.len()).sort("key").collect()


class Replay:
    """After `race`, `megabytes` holds each side's peak memory."""

    def __init__(self, bench, source, ending="parquet", model=None, **sink):
        self._bench, self._source = bench, source
        self._ours, self._theirs = (bench.folder / f"{who}.{ending}" for who in ("ours", "theirs"))
        self.command = command_for(source, self._ours, model, **sink)
        self.megabytes = {}

    def _process(self, side, command, target, **environment):
        def run():
            self.megabytes[side] = megabytes_used(command, **environment)
            return target

        return run

    def race(self, label, work="means", peer="polars", target="", agree_on=None, **environment):
        names = agree_on or ["n", "mean", "variance"]
        names = names + ["lower", "upper"] * work.endswith("intervals")

        def agree(*outputs):
            ours, theirs = (_totals(path, names) for path in outputs)
            assert_frame_equal(ours, theirs, rel_tol=1e-6, abs_tol=0)

        def clear():
            remove(self._ours)
            remove(self._theirs)

        script = [sys.executable, _PEERS, peer, work, self._source, self._theirs]
        if not environment:
            megabytes_used(self.command)  # compiles, and fills the page cache
        name = _PEER_NAMES[peer] + " + SciPy" * work.endswith("intervals")
        ours = self._process("ours", self.command, self._ours, **environment)
        theirs = self._process("peer", script, self._theirs)
        return self._bench.race(label, ours, name, theirs, agree, target, before_round=clear)
