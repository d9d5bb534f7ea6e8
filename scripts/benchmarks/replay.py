"""The headline replays: Normal-Gamma by 10,000 text keys, to the columns n, mean and variance."""

import subprocess
import sys
from dataclasses import replace

from benchmarks._replays import STREAM_BAYES, Replay, make_input, megabytes_used
from benchmarks.harness import Result


def cases(bench):
    rows = bench.rows(40_000_000)
    large, size = make_input(bench.folder / "large.csv", rows), f"{rows / 1e6:g}M rows"
    to_parquet = Replay(bench, large)
    yield to_parquet.race(f"{size}, CSV to Parquet", target="2.5x")
    ours, peer = to_parquet.megabytes["ours"], to_parquet.megabytes["peer"]
    yield Result("same, peak memory", ours, "MB", "Polars", peer, "under 600 MB")
    quarter = Replay(bench, make_input(bench.folder / "quarter.csv", rows // 4))
    yield Result(
        "same, on a quarter of the rows", megabytes_used(quarter.command), "MB", target="flat"
    )
    to_csv = Replay(bench, large, "csv").race(f"{size}, CSV to CSV", target="2x")
    yield to_csv

    few = rows // 20
    small = make_input(bench.folder / "small.csv", few)
    river = Replay(replace(bench, repeats=1), small, "csv").race("", peer="river")
    per_row = (to_csv.ours / rows * 1e9, "ns", river.peer_name, river.peer / few * 1e9)
    yield Result(f"same, per row (River on {few / 1e6:g}M rows)", *per_row, "30x")

    yield Replay(bench, large, columns=None).race(
        f"{size}, CSV to Parquet, default columns with intervals", "intervals", target="2x"
    )
    large.unlink()
    lines = make_input(bench.folder / "large.jsonl", rows)
    yield Replay(bench, lines).race(f"{size}, JSON Lines to Parquet", target="2x")

    five = make_input(bench.folder / "five.csv", 5, keys=1)
    config = bench.folder / "five.yaml"
    config.write_text(
        f"sources: {{data: {{type: file, path: {five.name}}}}}\n"
        "model: {type: normal_gamma, value: x}\nsinks: [{type: console}, {type: file, path: o.csv}]"
    )

    def succeeds(*command):
        return lambda: subprocess.run(command, capture_output=True, check=True, text=True).stderr

    def took_five_rows(ours, _):
        assert "5 used" in ours

    yield replace(bench, repeats=3 * bench.repeats).race(
        "Five-row `run`, to the console and a CSV",
        succeeds(STREAM_BAYES, "run", config),
        "`import river.proba`",
        succeeds(sys.executable, "-c", "import river.proba"),
        took_five_rows,
        "1x",
    )
