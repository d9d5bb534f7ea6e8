"""Outputs and checkpoints that are taken away while a run writes to them."""

import contextlib
import gzip
import json
import os
import pty
import random
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import polars as pl
import pytest

from stream_bayes import run
from stream_bayes.config.run import load_config
from stream_bayes.errors import OutputError, StateError
from stream_bayes.pipeline.checkpoint import Checkpoint, read_checkpoint
from stream_bayes.pipeline.runner import Runner
from stream_bayes.sinks.outputs import open_output, parquet
from stream_bayes.storage import archive
from stream_bayes.support.growing import GrowingFile
from tests.live.rotation import logrotate
from tests.live.servers import wait_until
from tests.live.taps import count_lines, running
from tests.support import COMMAND

NAMES = ("rows.csv", "rows.jsonl", "rows.parquet", "rejects.csv", "feed.recording")


@pytest.fixture(autouse=True)
def _quick_flushes_and_an_empty_feed(monkeypatch):
    monkeypatch.setattr(parquet, "_FLUSH_SECONDS", 0)
    Path("in.jsonl").touch()


def config(sinks=NAMES[:3], **more):
    source = {"type": "file", "path": "in.jsonl", "follow": True, "record": "out/feed.recording"}
    return {
        "sources": {"feed": source},
        "model": {"type": "normal_gamma", "value": "x"},
        "sinks": [{"type": "file", "path": f"out/{n}", "columns": ["step"]} for n in sinks],
        "rejects": "out/rejects.csv",
        **more,
    }


def send(*steps):
    with Path("in.jsonl").open("a") as file:
        file.write("".join(f'{{"x": {n}}}\n{{"x": "bad{n}"}}\n' for n in steps))


def steps(path):
    """What a reader that needs the header finds in any of the outputs."""
    path = Path(path)
    if "parquet" in path.name:
        parts = (part.read_bytes() for part in sorted(path.glob("*")))  # the last may be replaced
        return [n for part in parts for n in pl.read_parquet(part)["step"]]
    data = b""
    with contextlib.suppress(FileNotFoundError):  # the run may be moving it just now
        data = path.read_bytes()
    if not data or (path.suffix in (".csv", ".jsonl") and not data.endswith(b"\n")):
        return []
    if "recording" in path.name:
        played = config(()) | {"sources": {"feed": {"type": "recording", "path": path}}}
        played |= {"rejects": "played.csv"}
        return steps("played.csv") if run(played).rejects else []
    if "jsonl" in path.name:
        return pl.read_ndjson(data)["step"].to_list()
    frame = pl.read_csv(data)
    return frame["step"].to_list() if "step" in frame else [int(v[3:]) for v in frame["value"]]


def await_step(step):
    wait_until(lambda: all(step in steps(f"out/{name}") for name in NAMES[:4]))


def take_away(way):
    """Leaves what the outputs held in the folder `old`."""
    if way == "folder moved":
        Path("out").rename("old")
        return
    # The run's hidden drafts come and go meanwhile.
    shutil.copytree("out", "old", ignore=shutil.ignore_patterns("state", ".*"))
    if way == "folder removed":
        shutil.rmtree(Path("out").rename("trash"))
    for path in [p for p in Path("out").rglob("[!.]*") if p.is_file() and "state" not in p.parts]:
        if way == "emptied":
            os.truncate(path, 0)
        elif way == "removed":
            path.unlink()
        elif way == "replaced":
            Path("empty").touch()
            Path("empty").replace(path)


@pytest.mark.parametrize("checkpoint", [{}, {"checkpoint": "out/state"}], ids=len)
@pytest.mark.parametrize(
    "way", ["folder moved", "folder removed", "emptied", "removed", "replaced"]
)
def test_later_rows_go_to_new_files(way, checkpoint, caplog):
    with running(config(**checkpoint)):
        send(1, 2)
        await_step(2)
        take_away(way)
        send(3, 4)
        await_step(4)
    if checkpoint:
        with running(config(**checkpoint)):
            send(5)
            await_step(5)
    for name in NAMES:
        assert steps(f"old/{name}") == [1, 2]
        assert steps(f"out/{name}") == [3, 4, 5][: 2 + len(checkpoint)]
        assert caplog.text.count(f"out/{name} was moved, removed or emptied") == 1


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet"])
@pytest.mark.parametrize("seed", range(int(os.environ.get("ROTATION_SEEDS", "12"))))
def test_any_order_of_writes_rotations_checkpoints_and_kills(name, seed, monkeypatch):
    """Makes a run's calls, with a kill possible between any two of them."""
    monkeypatch.setattr(parquet, "_PART_ROWS", 5)
    rng, path, kind = random.Random(seed), Path(name), name.split(".")[1]
    soon, rotated = threading.Event(), []

    def start(state):
        return open_output(path, kind, in_place=True, state=state, checkpoint_soon=soon)

    def rotate():
        rotated.append(path.with_name(f"{name}.{len(rotated) + 1}"))
        path.rename(rotated[-1])

    output, step = start(None), 0
    saved, saved_step, settled = output.commit(), 0, False
    for _ in range(60):
        action = rng.choice(["write", "write", "tick", "checkpoint", "rotate", "kill"])
        if action == "write":
            count = rng.choice([2, 3, 7])
            output.write(pl.DataFrame({"step": range(step, step := step + count)}))
        elif action == "tick":
            output.tick()
        elif action == "rotate" and settled and steps(path):
            rotate()
            settled = False  # a run takes the checkpoints that it is asked for at once
        elif action == "checkpoint":
            soon.clear()
            saved, saved_step = output.commit(), step
            action = rng.choice([action, action, "kill"])
            if action != "kill":
                output.committed()
                settled = not soon.is_set() and bool(steps(path))
        if action == "kill":
            output.close()
            output, step = start(saved), saved_step
            saved = output.commit()
            output.committed()
    output.commit()
    output.committed()
    output.close()
    assert [n for each in (*rotated, path) for n in steps(each)] == list(range(step))


@pytest.mark.parametrize("copy", ["rows.csv.1", "rows.csv-20270104.gz", "rows.1.csv"])
def test_a_copy_loses_the_rows_that_a_restart_writes_again(copy):
    file = GrowingFile(Path("rows.csv"))
    file.append(b"step\n1\n")
    for kept in ("rows.2.csv", "rows_all.csv"):  # an earlier run's, and the user's own
        Path(kept).write_bytes(b"step\n1\n2\n3\n")
    os.utime("rows.2.csv", (1, 1))
    os.utime("rows.csv", (2, 2))
    position = file.commit()
    file.append(b"2\n")
    file.close()
    pack = gzip.compress if copy.endswith(".gz") else bytes
    Path(copy).write_bytes(pack(Path("rows.csv").read_bytes()))
    os.truncate("rows.csv", 0)
    GrowingFile(Path("rows.csv"), position).close()
    assert steps(copy) == [1]
    assert steps("rows.2.csv") == steps("rows_all.csv") == [1, 2, 3]


def test_a_file_that_is_emptied_in_the_middle_of_a_write_gets_its_header():
    file, truncations = GrowingFile(Path("rows.csv")), [0]
    file.header = b"step\n"
    file.write(lambda open_file: open_file.write(b"1\n"))

    def render(open_file):
        if truncations:
            os.truncate("rows.csv", truncations.pop())
        open_file.write(b"2\n")

    file.write(render)
    file.close()
    assert Path("rows.csv").read_bytes() == b"step\n2\n"


def test_a_strangers_file_in_an_outputs_place_is_kept():
    with running(config(checkpoint="state")):
        send(1)
        await_step(1)
        Path("mine").write_text("step\n99\n")
        Path("mine").replace("out/rows.csv")
        send(2)
        await_step(2)
    assert (steps("out/rows.1.csv"), steps("out/rows.csv")) == ([99], [2])


def test_files_that_are_written_whole_come_back_with_their_folder(caplog, monkeypatch):
    monkeypatch.setattr("stream_bayes.sinks.finals._REFRESH_SECONDS", 0)
    sinks = [{"type": "file", "path": f"out/{name}", "rows": "final"} for name in NAMES[:3:2]]
    sinks.append({"type": "report", "path": "out/report.html", "refresh": "10ms"})
    with running(config() | {"sinks": sinks}):
        send(1)
        for moved in "abcd":  # a move just before a rewrite that was due anyway goes unremarked
            wait_until(lambda: all(Path(sink["path"]).exists() for sink in sinks))
            Path("out").rename(moved)
    assert steps("out/rows.csv") == pl.read_parquet("out/rows.parquet")["step"].to_list() == [1]
    assert all(f"{sink['path']} was moved or removed" in caplog.text for sink in sinks)


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet"])
def test_a_replay_whose_folder_is_removed_is_whole_or_fails(name, monkeypatch):
    monkeypatch.setattr(parquet, "_PART_ROWS", 2)
    finish = Runner._finish
    monkeypatch.setattr(Runner, "_finish", lambda *given: (shutil.rmtree("out"), finish(*given)))
    send(1, 2, 3)
    replay = config([name], on_error="skip")
    replay["sources"]["feed"] = {"type": "file", "path": "in.jsonl"}
    if name == "rows.csv":
        run(replay)
        assert steps("out/rows.csv") == steps("out/rejects.csv") == [1, 2, 3]
    else:
        with pytest.raises(OutputError, match="removed during the run"):
            run(replay)


def test_a_removed_checkpoint_is_written_and_locked_again_while_idle(caplog):
    state = Path("state/checkpoint.zip")
    with running(config(checkpoint="state")):
        send(1)
        await_step(1)
        shutil.rmtree(Path("state").rename("trash"))
        wait_until(lambda: state.exists() and "state was moved or removed" in caplog.text)
        with pytest.raises(StateError, match="another process"):
            run(config(checkpoint="state"))


@pytest.mark.parametrize("during", ["save", "dump"])
def test_a_checkpoint_that_is_moved_while_it_is_saved_is_locked_again(during, caplog, monkeypatch):
    original = getattr(archive, during)

    def move_first(*given):
        monkeypatch.setattr(archive, during, original)
        Path("state").rename("trash")
        original(*given)

    settings = load_config(config(checkpoint="state"))
    with contextlib.closing(Checkpoint(Path("state"), settings)) as checkpoint:
        checkpoint.save({"rows": 1}, 0.0)
        monkeypatch.setattr(archive, during, move_first)
        checkpoint.save({"rows": 2}, 0.0)
        assert read_checkpoint(Path("state"))["rows"] == 2
        with pytest.raises(StateError, match="another process"):
            Checkpoint(Path("state"), settings)
    assert caplog.text.count("state was moved or removed") == 1


def start(**options):
    Path("run.yaml").write_text(json.dumps(config(NAMES[:2], checkpoint="state")))
    # Under nohup, the run would inherit an order to ignore SIGHUP.
    return subprocess.Popen(["env", "--default-signal=HUP", *COMMAND, "run", "run.yaml"], **options)


def test_logrotate_with_sighup_and_a_kill():
    rows = Path("out/rows.csv")
    for step in (1, 3):
        with start() as process:
            try:
                send(step)
                wait_until(lambda: step in steps(rows))  # noqa: B023
                logrotate(rows, "create", f"postrotate\nkill -HUP {process.pid}\nendscript")
                send(step + 1)
                wait_until(lambda: step + 1 in steps(rows))  # noqa: B023
                assert process.poll() is None
            finally:
                process.kill()
    found = [steps(f"{rows}{ending}") for ending in (".2", ".1", "")]
    assert found == [[1], [2, 3], [4]]


def test_a_terminal_that_closes_ends_the_run_cleanly():
    ours, theirs = pty.openpty()
    with start(stdin=theirs) as process:
        try:
            send(1)
            wait_until(lambda: count_lines(Path("out/rows.jsonl")))
            os.close(ours)
            os.close(theirs)
            process.send_signal(signal.SIGHUP)
            assert process.wait(30) == 0
        finally:
            process.kill()


def test_a_hangup_while_the_config_is_read_does_no_harm():
    Path("in.csv").write_text("x\n1\n")
    os.mkfifo("run.yaml")
    with subprocess.Popen([*COMMAND, "run", "run.yaml"], stdin=subprocess.DEVNULL) as process:
        with Path("run.yaml").open("w") as config:  # this waits for the reader
            process.send_signal(signal.SIGHUP)
            config.write("{sources: {a: {type: file, path: in.csv}}, ")
            config.write("model: {type: normal_gamma, value: x}}")
        assert process.wait(60) == 0
