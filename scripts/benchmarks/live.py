"""A run that follows a log: its latency, catching up, idling, checkpoints and memory (on Linux)."""

import contextlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks._replays import STREAM_BAYES, make_input
from benchmarks.harness import Result
from stream_bayes.support.files import remove

MODEL = {"type": "normal_gamma", "value": "x", "by": "key"}
THREE_MODELS = {
    "rate": {"type": "beta_binomial", "value": "x > 0", "by": "key", "window": 500},
    "tail": {"type": "quantile", "q": 0.99, "value": "x", "by": "key"},
    "level": MODEL,
}
MEASURES = ["n", "mean", "variance"]
# With `every` set to this, only the key that ends a backlog is written, which says it is done.
SIGNAL_ROWS = 10_000
SIGNAL = b'{"key":"end","x":1}\n' * SIGNAL_ROWS
RIVER_LOOP = """
import collections, json, sys, time
from river import stats
start, spreads = time.perf_counter(), collections.defaultdict(stats.Var)
for line in open(sys.argv[1]):
    row = json.loads(line)
    spreads[row["key"]].update(row["x"])
print(time.perf_counter() - start, sum(spread.mean.get() for spread in spreads.values()))
"""


def command(folder, source, sinks, **more):
    folder.mkdir(exist_ok=True)
    config = {"sources": {"log": {"type": "file", **source}}, "model": MODEL, "sinks": sinks}
    (folder / "run.yaml").write_text(json.dumps(config | more))
    return [STREAM_BAYES, "run", folder / "run.yaml"]


class Following(contextlib.AbstractContextManager):
    """A process that follows `log`, with a checkpoint."""

    def __init__(self, folder, pattern="feed.jsonl", models=None, **sink):
        self.log, self.output = folder / "feed.jsonl", folder / "rows.csv"
        self.final = folder / "final.csv"
        sinks = [
            {"type": "file", "path": self.output.name, **sink},
            {"type": "file", "path": self.final.name, "rows": "final", "columns": MEASURES},
        ]
        source = {"path": pattern, "follow": True}
        several = {"model": None, "models": models} if models else {}
        if models:  # `output` has the rows of the last, which are written after the others'
            *others, sinks[0]["model"] = models
            sinks.append({"type": "file", "path": "others.csv", "model": others})
        self._command = command(folder, source, sinks, checkpoint="state", **several)

    def __enter__(self):
        self._process = subprocess.Popen(self._command, stderr=subprocess.PIPE)
        return self

    def __exit__(self, *_):
        self._process.terminate()
        _, messages = self._process.communicate()
        assert self._process.returncode == 0, messages

    def append(self, *pieces):
        with self.log.open("ab") as file:
            file.writelines(pieces)

    def wait_for(self, rows):
        while not self.output.exists() or self.output.read_bytes().count(b"\n") <= rows:
            assert self._process.poll() is None
            time.sleep(0.005)

    def cpu_seconds(self):
        fields = Path(f"/proc/{self._process.pid}/stat").read_text().split()
        return (int(fields[13]) + int(fields[14])) / os.sysconf("SC_CLK_TCK")

    def megabytes(self):
        pages = int(Path(f"/proc/{self._process.pid}/statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGE_SIZE") / 2**20


def latency(bench, models=None):
    """Ten events are appended each millisecond, and the output is looked at as often."""
    count = max(bench.rows(80_000), 20_000)
    events = make_input(bench.folder / "events.jsonl", count, 1000).read_bytes().splitlines(True)
    appended, seen = [], []
    with Following(bench.folder / f"latency-{len(models or ())}", models=models) as run:
        run.append(*events)  # so that start-up is over
        run.wait_for(count)
        with run.log.open("ab", buffering=0) as log, run.output.open("rb", buffering=0) as output:
            output.seek(0, os.SEEK_END)
            start = time.perf_counter()
            while len(seen) < count:
                now = time.perf_counter()
                due = events[len(appended) : int((now - start) * 10_000)]
                log.write(b"".join(due))
                appended += [now] * len(due)
                seen += output.read().count(b"\n") * [time.perf_counter()]
                time.sleep(0.001)
    p99 = np.quantile(np.subtract(seen, appended), 0.99) * 1000
    work = "Append to output, p99, at 10,000 events a second with checkpoints"
    return Result(work + ", three models" * bool(models), p99, "ms", target="under 50 ms")


def catching_up(bench):
    rows = bench.rows(8_000_000)
    backlog = make_input(bench.folder / "backlog.jsonl", rows)
    with backlog.open("ab") as file:
        file.write(SIGNAL)
    start = time.perf_counter()
    printed = subprocess.check_output([sys.executable, "-c", RIVER_LOOP, backlog])
    whole, (loop, means) = time.perf_counter() - start, map(float, printed.split())

    def timed(*, is_running):
        folder = bench.folder / "backlog"
        run = Following(folder, "feed*", every=SIGNAL_ROWS, columns=MEASURES)
        with contextlib.ExitStack() as stack:
            if is_running:
                stack.enter_context(run).append(SIGNAL)
                run.wait_for(1)
            start = time.perf_counter()
            (folder / "feeds.jsonl").hardlink_to(backlog)
            if not is_running:
                stack.enter_context(run)
            run.wait_for(1 + is_running)
            seconds = time.perf_counter() - start
        np.testing.assert_allclose(pl.read_csv(run.final)["mean"].sum(), means)
        remove(folder)
        return seconds

    for is_running, how, peer in (
        (True, "a running process", loop),
        (False, "from start-up", whole),
    ):
        ours = min(timed(is_running=is_running) for _ in range(bench.repeats))
        work = f"Catching up on {rows:,} JSON lines, {how}"
        yield Result(work, ours, "s", "`json.loads` + River `stats.Var`", peer, "20x")
    backlog.unlink()


def idling(bench):
    runs = {"one file": Following(bench.folder / "one")}
    runs["1,000 files"] = Following(bench.folder / "many", "feed*")
    for number in range(999):
        (bench.folder / f"many/feeds{number}.jsonl").write_text(f'{{"key": "a", "x": {number}}}\n')
    with contextlib.ExitStack() as stack:
        for run in runs.values():
            stack.enter_context(run).append(b'{"key": "a", "x": 1}\n')
        for run, rows in zip(runs.values(), (1, 1000), strict=True):
            run.wait_for(rows)
        time.sleep(3)
        before, seconds = [run.cpu_seconds() for run in runs.values()], 10
        time.sleep(seconds)
        shares = [
            (run.cpu_seconds() - b) / seconds for run, b in zip(runs.values(), before, strict=True)
        ]
    for name, share in zip(runs, shares, strict=True):
        yield Result(f"Idle, following {name}", 100 * share, "% of a core", target="under 1%")


def checkpoint_cost(bench):
    rows, keys = bench.rows(20_000_000), bench.rows(1_000_000)
    source = {"path": str(make_input(bench.folder / "keys.csv", rows, keys))}
    folder = bench.folder / "checkpoints"

    def timed(**more):
        sinks = [{"type": "file", "path": "rows.parquet", "columns": MEASURES}]
        arguments, start = command(folder, source, sinks, **more), time.perf_counter()
        subprocess.run(arguments, check=True, stderr=subprocess.DEVNULL)
        seconds = time.perf_counter() - start
        assert pl.scan_parquet(folder / "rows.parquet").select(pl.len()).collect().item() == rows
        remove(folder)
        return seconds

    pairs = [(timed(), timed(checkpoint="state")) for _ in range(min(bench.repeats, 2))]
    plain, checkpointed = np.min(pairs, axis=0)
    work = f"Time added by checkpoints, {rows:,} rows over {keys:,} keys"
    return Result(work, 100 * (checkpointed / plain - 1), "%", target="under 10%")


def memory(bench):
    """The log is rotated after each fiftieth of the events."""
    rows = bench.rows(1_000_000)
    events, sizes = make_input(bench.folder / "events.jsonl", rows).read_bytes(), []
    with Following(bench.folder / "memory", every=SIGNAL_ROWS) as run:
        for turn in range(1, 51):
            run.append(b'{"key":"turn","x":%d}\n' % turn, events, SIGNAL)
            run.wait_for(turn)
            sizes.append(run.megabytes())
            run.log.replace(f"{run.log}.1")
    assert pl.read_csv(run.final)["n"].sum() == 50 * (rows + SIGNAL_ROWS + 1)
    for turns in (10, 50):
        work = f"Memory after {turns * rows:,} followed events"
        yield Result(work, max(sizes[turns - 5 : turns]), "MB", target="flat")


def cases(bench):
    yield latency(bench)
    yield latency(bench, THREE_MODELS)
    yield from catching_up(bench)
    yield from idling(bench)
    yield checkpoint_cost(bench)
    yield from memory(bench)
