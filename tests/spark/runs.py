"""Running one config on both engines, and comparing what they wrote."""

import contextlib
import json
import os
import signal
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
from polars.testing import assert_frame_equal

from stream_bayes.api import run

CLUSTER = "local-cluster[2,1,1024]"
CONF = {
    "spark.sql.shuffle.partitions": "2",
    # Jobs this short are over before the optimising compiler or a parallel collector pays.
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.executor.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
}
ON_SPARK = {"engine": {"type": "spark"}}


def readings(count, seed=0, first=0):
    random = np.random.default_rng(seed)
    return pl.DataFrame(
        {
            "key": [f"{number:03d}" for number in random.integers(0, 300, count)],
            "day": (first + np.arange(count)) // 100,
            "x": random.normal(1e3, 2, count).round(4),
        }
    )


def read(path):
    if path.suffix == ".parquet":
        return pl.read_parquet(path)
    if path.suffix == ".jsonl":
        return pl.read_ndjson(path, infer_schema_length=None)
    return pl.read_csv(path, schema_overrides={"key": pl.String}, infer_schema_length=None)


def assert_same_rows(ours, expected):
    """The sort is stable, so each key's rows must already be in the same order."""
    keys = [name for name in ("source", "key", "category") if name in expected.columns]
    assert len(expected)
    ours, expected = (frame.sort(keys, maintain_order=True) for frame in (ours, expected))
    assert_frame_equal(ours, expected, rel_tol=1e-9, abs_tol=0)


def rejects_by_source(result):
    """Sources are read side by side, so only each one's own rows have an order."""
    lines = result.rejects.read_text().splitlines()
    return sorted(lines, key=lambda line: json.loads(line)["source"])


def writing_to(folder, config):
    sinks = [sink | {"type": "file", "path": folder / sink["path"]} for sink in config["sinks"]]
    return config | {"sinks": sinks}


def assert_same_as_embedded(folder, config, result):
    """`result` is that of a run which wrote to folder/spark."""
    replayed = {name: source | {"follow": False} for name, source in config["sources"].items()}
    embedded = {key: config[key] for key in config.keys() - {"engine", "checkpoint", "save"}}
    if any(source.get("follow") for source in config["sources"].values()):
        embedded |= {"sources": replayed, "on_error": "skip"}
    expected = run(writing_to(folder / "embedded", embedded))
    assert result.counts == expected.counts
    assert_same_rows(result.final(), expected.final())
    for sink in config["sinks"]:
        assert_same_rows(*(read(folder / side / sink["path"]) for side in ("spark", "embedded")))
    if expected.rejects:
        assert rejects_by_source(result) == rejects_by_source(expected)
    assert not list((folder / "spark").glob(".*"))


def run_both(folder, config):
    result = run(ON_SPARK | writing_to(folder / "spark", config))
    assert_same_as_embedded(folder, config, result)
    return result


def wait_until(condition, running=None):
    deadline = time.monotonic() + 240
    while not condition():
        if running and running.done():
            raise AssertionError(f"the run ended early, with {running.result()}")
        assert time.monotonic() < deadline
        time.sleep(0.02)


@contextlib.contextmanager
def in_background(config):
    stop = threading.Event()

    with ThreadPoolExecutor(1) as thread:
        try:
            yield thread.submit(run, config, stop=stop)
        finally:
            stop.set()


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def kill_an_executor(spark):
    """One of those that this session's own JVM started."""
    jvm = spark.sparkContext._gateway.proc.pid
    search = ["pgrep", "-P", str(jvm), "-f", "CoarseGrainedExecutorBackend"]
    wait_until(lambda: len(subprocess.run(search, capture_output=True).stdout.split()) == 2)
    os.kill(int(subprocess.check_output(search).split()[0]), signal.SIGKILL)
