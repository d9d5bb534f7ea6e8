import io
import random
import signal
import subprocess
import time
import zipfile
from pathlib import Path

import polars as pl
import pytest
from filelock import FileLock
from polars.testing import assert_frame_equal

from stream_bayes import run
from stream_bayes.errors import StateError
from stream_bayes.storage import archive
from tests.pipeline.making import answers, append, as_file, config, read
from tests.support import COMMAND, cli

MODELS = [
    {},
    {"window": 5, "time": "day"},
    {"type": "quantile", "window": "9d", "time": "day"},
    {"type": "gamma_poisson", "half_life": "9d", "time": "day", "exposure": "day"},
    {"type": "dirichlet_categorical", "value": "x > 5", "half_life": 9},
]


def written(path):
    path = Path(path)
    return [part.read_bytes() for part in (sorted(path.iterdir()) if path.is_dir() else [path])]


def three_outputs(name):
    return [
        {"type": "file", "path": f"{name}.csv"},
        {"type": "file", "path": f"{name}.parquet"},
        {"type": "file", "path": f"{name}.jsonl", "rows": "final"},
    ]


def assert_same_outputs():
    for ending in ("csv", "parquet", "jsonl"):
        assert written(f"broken.{ending}") == written(f"whole.{ending}"), ending


@pytest.mark.parametrize("model", MODELS)
def test_a_file_that_grows_is_taken_in_once(model):
    data = answers(300, keys=9)
    for part in (data[:1], data[1:170], data[:0], data[170:]):
        append("in.csv", part)
        result = run(config(model, sinks=three_outputs("broken"), checkpoint="state"))
    assert result.counts["data"].used == 300
    run(config(model, sinks=three_outputs("whole"), checkpoint="other"))
    assert_same_outputs()


def wait_for_growth(process, path):
    size = path.stat().st_size if path.exists() else 0
    while process.poll() is None and not (path.exists() and path.stat().st_size > size):
        time.sleep(0.002)


def test_a_replay_that_is_killed_ends_as_an_unbroken_one():
    sources = {
        n: {"type": "scores", "students": 50 + s, "days": 9000, "seed": s}
        for s, n in enumerate("ab")
    }
    model = {"type": "beta_binomial", "value": "correct", "trials": 10, "by": "student"}
    settings = config(model | {"time": "day"}, sources=sources, checkpoint_every="10ms")
    run(settings | {"sinks": three_outputs("whole"), "checkpoint": "other"})
    path = as_file(settings | {"sinks": three_outputs("broken"), "checkpoint": "state"})
    generator, endings = random.Random(5), []
    for number in (signal.SIGKILL, signal.SIGTERM, signal.SIGKILL, signal.SIGINT):
        with subprocess.Popen([*COMMAND, "run", path], stderr=subprocess.PIPE) as process:
            wait_for_growth(process, Path("broken.csv"))
            time.sleep(generator.random() / 50)
            process.send_signal(number)
            assert b"Traceback" not in process.stderr.read()
        endings.append(process.returncode)
    assert endings[:2] == [-signal.SIGKILL, 130]
    assert cli("run", path).returncode == 0
    assert_same_outputs()
    assert not list(Path().rglob("*.draft"))


@pytest.fixture
def checkpointed():
    answers(50).write_csv("in.csv")
    run(config(checkpoint="state"))
    output = Path("out.csv").read_bytes()
    yield Path("state/checkpoint.zip")
    assert Path("out.csv").read_bytes() == output


def test_a_second_process_is_refused(checkpointed):
    with FileLock("state/lock"):
        assert "another process" in cli("run", as_file(config(checkpoint="state"))).stderr


def test_a_damaged_or_lost_checkpoint_is_refused(checkpointed):
    whole = checkpointed.read_bytes()
    middle = whole.index(b"NUMPY") + 200
    for damaged in (b"", whole[:-30], whole[:middle] + b"\xff\xff" + whole[middle + 2 :]):
        checkpointed.write_bytes(damaged)
        with pytest.raises(StateError, match="damaged"):
            run(config(checkpoint="state"))
    checkpointed.unlink()
    with pytest.raises(StateError, match="To start afresh"):
        run(config(checkpoint="state"))


def test_a_later_format_is_refused():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as later:
        later.writestr("state.json", '{"format_version": 99, "kind": "checkpoint", "state": {}}')
    with pytest.raises(StateError, match="Upgrade"):
        archive.load(file, "checkpoint")


def test_an_output_that_was_edited_is_not_cut():
    answers(50).write_csv("in.csv")
    run(config(checkpoint="state"))
    Path("out.csv").write_text("notes\n" * 2000)
    with pytest.raises(StateError, match="has changed"):
        run(config(checkpoint="state"))
    Path("out.csv").unlink()
    append("in.csv", answers(5))
    run(config(checkpoint="state"))
    assert len(read()) == 5


def test_a_new_checkpoint_keeps_the_earlier_output():
    answers(5).write_csv("in.csv")
    Path("out.csv").write_text("earlier")
    run(config(checkpoint="state"))
    assert (len(read()), Path("out.1.csv").read_text()) == (5, "earlier")


def test_show_gives_what_a_checkpoint_holds(checkpointed):
    assert "k2" in cli("show", "state").stdout
    cli("show", "state", "--output", "shown.csv")
    last = read().unique("key", keep="last")
    assert_frame_equal(read("shown.csv"), last, check_row_order=False, check_dtypes=False)


@pytest.mark.parametrize("model", MODELS)
def test_merged_shards_equal_one_fit(model):
    data = answers(200, keys=6)
    by_key = "window" in model or model.get("half_life") == 9
    in_first = pl.col("key") < "k3" if by_key else pl.int_range(pl.len()) % 3 == 0
    for name, part in {"a": data.filter(in_first), "b": data.filter(~in_first), "c": data}.items():
        part.write_csv("in.csv")
        whole = run(config(model, {"rows": "final"}, save=f"{name}.state"))
    assert cli("merge", "a.state", "b.state", "-o", "both.state").returncode == 0
    data.clear().write_csv("in.csv")
    merged = run(config(model, start_from="both.state")).final()
    # Rows that were dealt out in turn don't show how they followed each other.
    columns = merged.columns if by_key else merged.columns[:-3]
    assert_frame_equal(
        merged[columns], whole.final()[columns], check_row_order=False, rel_tol=1e-11
    )


def test_shards_that_do_not_match_are_refused():
    answers(20).write_csv("in.csv")
    for name, model in {
        "a": {},
        "b": {"prior": {"kappa": 1}},
        "c": MODELS[1],
        "d": MODELS[1],
    }.items():
        run(config(model, save=f"{name}.state"))
    for pair, reason in {"ab": "differ in prior", "cd": "order", "aa": "twice"}.items():
        assert reason in cli("merge", *(f"{name}.state" for name in pair), "-o", "out.state").stderr
    assert not Path("out.state").exists()
