import json
import threading

import polars as pl
import pytest

from stream_bayes.errors import InputError, OutputError, StateError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.sources import recording
from stream_bayes.sources.recording import Recorder, RecordingSettings
from tests.live.servers import wait_until
from tests.live.taps import count_lines, running
from tests.support import cli


def record(path, *arrivals):
    recorder = Recorder(path, None)
    for arrived in arrivals:
        recorder.write(Batch(pl.DataFrame({"x": [arrived]}), "feed"), arrived)
    recorder.close()


def play(path, position=None, stop=None, column="x", **settings):
    source = RecordingSettings(path=path, **settings).open(Needs((column,)), checkpointed=True)
    return list(source.batches(position, stop or threading.Event()))


@pytest.mark.parametrize("speed", [None, 1000])
def test_playback_repeats_a_live_run_with_its_bad_rows(tmp_path, speed):
    def config(name, source):
        return {
            "sources": {"feed": source},
            "model": {"type": "normal_gamma", "value": "x", "by": "key", "window": 5},
            "sinks": [{"type": "file", "path": tmp_path / f"{name}.csv"}],
            "rejects": tmp_path / f"{name}.jsonl",
        }

    def refusals(name):
        rows = map(json.loads, (tmp_path / f"{name}.jsonl").read_text().splitlines())
        return [(row["file"], row["line"], row["reason"]) for row in rows]

    log, kept = tmp_path / "feed.log", tmp_path / "kept"
    with running(config("live", {"type": "file", "path": log, "follow": True, "record": kept})):
        for turn in range(1, 4):
            rows = [json.dumps({"key": f"00{n % 3}", "x": n * turn / 7}) for n in range(200)]
            with log.open("a") as file:
                file.write("\n".join(["{oops", '{"x": "many"}', *rows, ""]))
            wait_until(lambda: count_lines(tmp_path / "live.csv") > 200 * turn)  # noqa: B023
    played = config("played", {"type": "recording", "path": kept, "speed": speed})
    (tmp_path / "played.yaml").write_text(json.dumps(played, default=str))
    cli("run", tmp_path / "played.yaml")  # a fresh process, which has compiled nothing
    assert (tmp_path / "played.csv").read_bytes() == (tmp_path / "live.csv").read_bytes()
    assert len(refusals("live")) == 6
    assert refusals("played") == refusals("live")


def test_pacing_divides_the_recorded_times(tmp_path, monkeypatch):
    class Waits(list):
        wait = list.append

        def __bool__(self):
            return True

    record(tmp_path / "kept", 100.0, 104.0, 103.0, 111.0)  # the clock was once set back
    monkeypatch.setattr(recording.time, "monotonic", lambda: 0.0)
    play(tmp_path / "kept", stop=(waits := Waits()), speed=4)
    assert waits == [0, 1, 1, 3]


def test_resuming_and_a_batch_cut_short(tmp_path, caplog):
    path = tmp_path / "kept"
    record(path, 1.0, 2.0)
    position = play(path)[0].position
    path.write_bytes(path.read_bytes()[:-20])
    record(path, 3.0)
    assert [batch.frame["x"][0] for batch in play(path, position)] == [3.0]
    assert "cut short" in caplog.text
    path.unlink()
    record(path, 4.0)
    with pytest.raises(StateError, match="not the recording"):
        play(path, position)


def test_wrong_files_and_columns(tmp_path):
    path = tmp_path / "kept"
    record(path, 1.0)
    with pytest.raises(InputError, match="has no column 'y'"):
        play(path, column="y")
    path.write_bytes(path.read_bytes().replace(b"AAAA", b"AABA", 1))
    with pytest.raises(InputError, match="damaged"):
        play(path)
    path.write_text("x\n1\n")
    with pytest.raises(InputError, match="not a recording"):
        play(path)
    with pytest.raises(OutputError, match="not a recording"):
        record(path)
    assert path.read_text() == "x\n1\n"
