"""What reaches a file stays text, and no failure leaves a file that only looks whole."""

import csv
import json
import resource
import subprocess
import threading
from pathlib import Path

import polars as pl
import pytest

from stream_bayes import NormalGamma, PosteriorTable, run
from stream_bayes.errors import ConfigError, OutputError
from stream_bayes.sinks.formats import ParquetFrames
from tests.pipeline.making import answers, as_file, config, read
from tests.support import COMMAND, cli

KEYS = ["=SUM(A1)", "+1+1", "-2+3", "@cmd", "-5", "plain", 'a,"b"\nc']


def test_keys_cannot_run_as_formulas_and_stay_exact_elsewhere():
    pl.DataFrame({"key": KEYS, "x": 1.0}).write_csv("in.csv")
    run(config(sinks=[{"type": "file", "path": f"out.{e}"} for e in ("csv", "jsonl", "parquet")]))
    with Path("out.csv").open(newline="") as file:
        assert [row["key"] for row in csv.DictReader(file)] == [
            *("'=SUM(A1)", "'+1+1", "'-2+3", "'@cmd", *KEYS[4:])
        ]
    assert pl.read_parquet("out.parquet")["key"].to_list() == KEYS
    lines = Path("out.jsonl").read_text().splitlines()
    rows = [json.loads(line, parse_constant=pytest.fail) for line in lines]
    assert [row["key"] for row in rows] == KEYS
    assert rows[0]["variance"] is rows[0]["lower"] is None


def test_a_key_column_named_like_a_measure_is_renamed_aloud():
    Path("in.csv").write_text("source,mean,x\nweb,high,4\n")
    done = cli("run", as_file(config({"by": ["source", "mean"]}, {"columns": ["mean"]})))
    assert read().row(0, named=True) == {
        **{"source": "data", "source_key": "web", "mean_key": "high", "mean": 4}
    }
    assert "'mean_key'" in done.stderr


def test_parquet_gets_coded_keys_for_as_long_as_no_new_one_comes():
    table, framer, coded = PosteriorTable(NormalGamma(), "key"), ParquetFrames(), []
    for key in "aaabb":
        table.update(key, 1.0)
        keys = framer(table.final(), ["n"])["key"]
        assert keys.to_list() == list(table)
        coded.append(keys.dtype == pl.Enum)
    assert coded == [False, True, True, False, True]


def test_times_are_as_written_in_text_and_typed_in_parquet():
    Path("in.csv").write_text("key,t,x\na,2024-03-01T12:00:00+02:00,1\n")
    sinks = [{"type": "file", "path": f"out.{ending}"} for ending in ("csv", "parquet")]
    run(config({"time": "t"}, sinks=sinks))
    assert read()["t"].item() == "2024-03-01T12:00:00+02:00"
    assert pl.read_parquet("out.parquet")["t"].item().isoformat() == "2024-03-01T10:00:00+00:00"


def test_a_feed_with_no_rows_gives_outputs_with_columns():
    Path("in.csv").write_text("key,day,x\n")
    sinks = [{"type": "file", "path": f"out.{ending}"} for ending in ("csv", "parquet")]
    feed, stop = {"data": {"type": "file", "path": "in.csv", "follow": True}}, threading.Event()
    stop.set()
    run(config({"time": "day"}, sources=feed, sinks=sinks), stop=stop)
    assert read().columns == pl.read_parquet("out.parquet").columns
    assert read().shape == (0, 12)


@pytest.mark.parametrize(
    ("source", "output"),
    [("in.csv", "./sub/../in.csv"), ("in.csv", "link.csv"), ("*.csv", "new.csv")],
)
def test_an_output_that_is_also_an_input_is_refused(source, output):
    Path("in.csv").write_text("key,x\na,1\n")
    Path("link.csv").symlink_to("in.csv")
    with pytest.raises(ConfigError, match="would also be read"):
        run(config(sink={"path": output}, sources={"data": {"type": "file", "path": source}}))
    assert Path("in.csv").read_text() == "key,x\na,1\n"


def test_a_folder_of_other_files_is_not_replaced():
    answers(5).write_csv("in.csv")
    Path("out.parquet").mkdir()
    Path("out.parquet/notes.txt").write_text("mine")
    with pytest.raises(OutputError, match="holds other files"):
        run(config(sink={"path": "out.parquet"}))
    assert Path("out.parquet/notes.txt").exists()


def test_an_unwritable_path():
    answers(5).write_csv("in.csv")
    Path("file").touch()
    with pytest.raises(OutputError, match=r"cannot write file/out\.csv"):
        run(config(sink={"path": "file/out.csv"}))


@pytest.mark.parametrize("path", ["out.csv", "out.jsonl", "out.parquet"])
def test_a_disk_that_fills_leaves_the_earlier_output(path):
    answers(3000).write_csv("in.csv")
    Path(path).write_text("earlier")
    done = cli(
        "run",
        as_file(config(sink={"path": path})),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, 30_000)),
    )
    assert done.stderr.startswith(f"error: cannot write {path}: "), done.stderr
    assert Path(path).read_text() == "earlier"
    assert len(list(Path().iterdir())) == 3


def test_a_reader_that_leaves_early_ends_the_run_quietly():
    answers(8000).write_csv("in.csv")
    command = [
        *COMMAND,
        "fit",
        "in.csv",
        "--model",
        "normal_gamma",
        "--value",
        "x",
        "--output",
        "-",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"source,step")
        process.stdout.close()
        assert b"rror" not in process.stderr.read()
    assert process.returncode == 0
