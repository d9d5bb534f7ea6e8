import contextlib
import json
import os
import signal
import subprocess
import sys

import pytest

from stream_bayes.api import run
from stream_bayes.config.run import load_config
from stream_bayes.errors import InputError, StateError
from stream_bayes.pipeline.checkpoint import Checkpoint
from stream_bayes.pipeline.plan import Plan
from stream_bayes.table.measures import EXACT_MEASURES
from tests.spark.runs import (
    CLUSTER,
    CONF,
    ON_SPARK,
    assert_same_as_embedded,
    assert_same_rows,
    count_lines,
    in_background,
    kill_an_executor,
    read,
    readings,
    wait_until,
    writing_to,
)
from tests.support import unavailable

pytestmark = pytest.mark.usefixtures("pyspark_installed")
ROWS = 2000

# Dies with batch 1 in the outputs and in the executors' state, and in neither checkpoint.
DOOMED_DRIVER = """
import os, signal, sys
from stream_bayes.api import run
from stream_bayes.pipeline.checkpoint import Checkpoint

save = Checkpoint.save

def save_or_die(self, state, since):
    if state["batch"] == 1:
        os.killpg(0, signal.SIGKILL)
    save(self, state, since)

Checkpoint.save = save_or_die
run(sys.argv[1])
"""


def deliver(folder, number):
    """A file with one bad row, moved into place with a time that shows it to be complete."""
    draft = folder / "draft"
    draft.write_text(readings(ROWS, number, number * ROWS).write_csv() + f"007,0,bad{number}\n")
    os.utime(draft, (0, 0))
    (folder / "in").mkdir(exist_ok=True)
    draft.rename(folder / "in" / f"{number}.csv")


def from_folder(folder, follow):
    return {
        "sources": {"data": {"type": "file", "path": folder / "in" / "*.csv", "follow": follow}},
        "model": {"type": "normal_gamma", "value": "x", "by": "key", "time": "day", "window": 9},
        "sinks": [{"path": "all.csv"}, {"path": "all.parquet"}, {"path": "f.csv", "rows": "final"}],
        "checkpoint": folder / "state",
        "on_error": "skip",
    }


def test_output_is_exact_after_the_driver_is_killed_and_an_executor_is_lost(spark, tmp_path):
    config = from_folder(tmp_path, follow=True)
    ours, output = writing_to(tmp_path / "spark", config), tmp_path / "spark" / "all.csv"
    own_cluster = {"engine": {"type": "spark", "master": CLUSTER, "conf": CONF}}
    (tmp_path / "run.yaml").write_text(json.dumps(ours | own_cluster, default=str))
    deliver(tmp_path, 0)
    command = [sys.executable, "-c", DOOMED_DRIVER, tmp_path / "run.yaml"]
    with subprocess.Popen(command, start_new_session=True, cwd=tmp_path) as driver:
        try:
            wait_until(lambda: count_lines(output) > ROWS or driver.poll() is not None)
            deliver(tmp_path, 1)
            assert driver.wait(240) == -signal.SIGKILL
        finally:
            if driver.poll() is None:
                os.killpg(driver.pid, signal.SIGKILL)
    assert count_lines(output) == 2 * ROWS + 1

    commits, tracker = tmp_path / "state/spark/query/commits", spark.sparkContext.statusTracker()
    assert not (commits / "1").exists()
    with in_background(ours | ON_SPARK) as running:
        wait_until((commits / "1").exists, running)
        deliver(tmp_path, 2)
        wait_until(tracker.getActiveStageIds, running)
        kill_an_executor(spark)
        wait_until((commits / "2").exists, running)
    assert_same_as_embedded(tmp_path, config, running.result())


def test_a_checkpointed_replay_takes_each_file_once(spark, tmp_path, monkeypatch):
    config = from_folder(tmp_path, follow=False)
    ours, save = writing_to(tmp_path / "spark", config) | ON_SPARK, Checkpoint.save

    def fail_before_spark_records_the_batch(self, state, since):
        save(self, state, since)
        if state["batch"] == 0:
            raise ZeroDivisionError

    deliver(tmp_path, 0)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Checkpoint, "save", fail_before_spark_records_the_batch)
        run(ours)
    first = tmp_path / "in" / "0.csv"
    first.write_text(first.read_text().replace("007,0,bad0", "new,0,1000"))
    with pytest.raises(InputError, match="2,000 rows, but 2,001 when Spark read it again"):
        run(ours)
    deliver(tmp_path, 0)
    deliver(tmp_path, 1)
    deliver(tmp_path, 2)
    assert_same_as_embedded(tmp_path, config, run(ours | {"save": tmp_path / "saved.zip"}))

    deliver(tmp_path, 3)
    tail = from_folder(tmp_path, follow=True) | {"checkpoint": None}
    tail = writing_to(tmp_path / "tail", tail) | {"start_from": tmp_path / "saved.zip"}
    with in_background(tail) as running:
        wait_until(lambda: count_lines(tmp_path / "tail" / "all.csv") > ROWS, running)
    assert running.result().counts["data"].used == ROWS
    assert running.result().final()["step"].sum() == 4 * ROWS

    with pytest.raises(StateError, match=r"another model\.window"):
        run(ours | {"model": config["model"] | {"window": 10}})
    with pytest.raises(StateError, match="made with 8 buckets"):
        run(ours | {"engine": {"type": "spark", "buckets": 3}})
    with (tmp_path / "in" / "1.csv").open("a") as file:
        file.write("007,99,1000\n")
    with pytest.raises(InputError, match=r"1\.csv has changed since"):
        run(ours)
    for offsets in (tmp_path / "state/spark/query/offsets").iterdir():
        offsets.unlink()
    with pytest.raises(StateError, match="disagree"):
        run(ours)


def test_kafka_resumes_from_the_checkpoint(spark, tmp_path):
    try:
        from confluent_kafka import Producer
    except ImportError:
        unavailable("the kafka extra is not installed")
    producer = Producer({"test.mock.num.brokers": 1, "log_level": 0})
    (broker,) = producer.list_topics("readings", 10).brokers.values()
    source = {"type": "kafka", "brokers": f"{broker.host}:{broker.port}", "topic": "readings"}
    data, output = readings(2 * ROWS), tmp_path / "spark" / "all.csv"
    config = from_folder(tmp_path, follow=False)
    ours = writing_to(tmp_path / "spark", config) | ON_SPARK | {"sources": {"data": source}}
    for number, half in enumerate(data.iter_slices(ROWS), 1):
        producer.produce("readings", b"{broken", partition=1)
        for row in half.iter_rows(named=True):
            producer.produce("readings", json.dumps(row), key=row["key"])
        assert producer.flush(30) == 0
        with in_background(ours) as running:
            wait_until(lambda rows=number * ROWS: count_lines(output) > rows, running)
        assert running.result().counts["data"].refused == number

    (tmp_path / "in").mkdir()
    data.write_csv(tmp_path / "in" / "all.csv")
    run(writing_to(tmp_path / "embedded", config) | {"checkpoint": None})
    assert_same_rows(read(output), read(tmp_path / "embedded" / "all.csv"))
    assert read(running.result().rejects)["row"].to_list() == ["{broken"] * 2


def test_files_of_a_ledger_from_before_the_robust_columns_go_on_without_them(tmp_path):
    from stream_bayes.spark.results import Results, keep_earlier_columns

    def plan_for(*sinks):
        config = from_folder(tmp_path, follow=False) | ON_SPARK | {"sinks": sinks}
        return Plan(load_config(writing_to(tmp_path, config)))

    with contextlib.ExitStack() as closing:
        earlier = Results(plan_for({"path": "all.csv", "columns": EXACT_MEASURES}), closing)
        ledger = {"outputs": earlier.commit()}
    keep_earlier_columns(plan_for({"path": "all.csv"}), ledger)
    keep_earlier_columns(plan := plan_for({"path": "all.csv"}, {"path": "new.csv"}), ledger)
    assert [sink.columns for sink in plan.config.sinks] == [EXACT_MEASURES, None]
    with contextlib.ExitStack() as closing:
        resumed = Results(plan, closing, ledger["outputs"]).commit()
    assert ledger["outputs"].keys() < resumed.keys()
