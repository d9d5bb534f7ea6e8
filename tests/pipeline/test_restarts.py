"""A second run never costs the first its results, and never counts a row again."""

import logging
import subprocess
from pathlib import Path

import polars as pl
import pytest

from stream_bayes import run
from stream_bayes.errors import ConfigError, InputError, StateError
from tests.pipeline.making import answers, append, as_file, config, read
from tests.support import COMMAND, cli

FIT = ["fit", "--model", "normal_gamma", "--value", "x"]


def test_start_from_goes_on_in_a_grown_file_and_reads_a_new_one_whole():
    append("in.csv", answers(20))
    run(config(save="first.state"))
    append("in.csv", answers(5, seed=1))
    renamed = {"other": {"type": "file", "path": "in.csv"}}
    assert run(config(sources=renamed, start_from="first.state")).final()["n"].sum() == 25
    answers(30, seed=2).write_csv("in.csv")
    assert run(config(start_from="first.state")).final()["n"].sum() == 50


def test_keys_expire_across_saved_states():
    for day in range(1, 21):
        Path("in.csv").write_text(f"key,day,x\nk{day},{day},1\n")
        settings = config({"time": "day"}, expire_after="4d", save=f"{day}.state")
        result = run(settings | ({"start_from": f"{day - 1}.state"} if day > 1 else {}))
    assert result.final()["key"].to_list() == [f"k{day}" for day in range(16, 21)]


def test_expiry_refuses_a_replay_that_goes_far_back():
    Path("in.csv").write_text("key,day,x\na,1,1\nb,300,1\na,3,1\n")
    with pytest.raises(InputError, match="expire_after"):
        run(config({"time": "day"}, expire_after="7d"))


def test_day_numbers_do_not_merge_with_dates():
    for name, time in {"a": "3", "b": "2024-01-01"}.items():
        Path("in.csv").write_text(f"key,day,x\nk,{time},1\n")
        run(config({"time": "day"}, save=f"{name}.state"))
    assert "day numbers" in cli("merge", "a.state", "b.state", "-o", "c.state").stderr


def test_a_trajectory_is_kept_when_its_sink_turns_to_final_rows():
    answers(20).write_csv("in.csv")
    run(config(checkpoint="state"))
    run(config(sink={"rows": "final"}, checkpoint="state"))
    assert (len(read("out.1.csv")), len(read())) == (20, 3)


def test_another_runs_parquet_is_not_cut():
    answers(20).write_csv("in.csv")
    run(config(sink={"path": "out.parquet"}, checkpoint="state"))
    answers(40).write_parquet("out.parquet/part-00000000.parquet")
    with pytest.raises(StateError, match="has changed"):
        run(config(sink={"path": "out.parquet"}, checkpoint="state"))
    assert len(pl.read_parquet("out.parquet")) == 40


def test_rejects_outlive_a_change_of_their_path():
    Path("in.csv").write_text("key,x\na,1\na,oops\n")
    for rejects in ("a.jsonl", "b.jsonl", "a.jsonl"):
        run(config(on_error="skip", rejects=rejects, checkpoint="state"))
    assert "oops" in Path("a.1.jsonl").read_text()


def test_a_typo_does_not_bind_a_new_checkpoint():
    answers(20).write_csv("in.csv")
    with pytest.raises(InputError):
        run(config({"value": "xx"}, checkpoint="state"))
    run(config(checkpoint="state"))
    assert len(read()) == 20
    assert "`by` changed" in cli("check", as_file(config({"by": []}, checkpoint="state"))).stderr


def test_a_pipe_fitted_twice_is_not_doubled():
    for _ in range(2):
        cli(*FIT, "-", "--output", "out.csv", input="x\n1\n2\n")
    assert len(read()) == len(read("out.1.csv")) == 2


def test_head_costs_no_file_its_rows():
    answers(8000).write_csv("in.csv")
    command = [*COMMAND, *FIT, "in.csv", "--output", "-", "--output", "out.csv"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
    assert (process.returncode, len(read())) == (0, 8000)


def test_a_config_is_not_overwritten():
    with pytest.raises(ConfigError, match="would also be read"):
        run(as_file(config(save="run.yaml")))


def test_final_refuses_an_unknown_column():
    answers(5).write_csv("in.csv")
    result = run(config())
    assert result.final(["key", "mean"]).columns == ["source", "key", "mean"]
    with pytest.raises(ConfigError, match="Did you mean 'mean'"):
        result.final(["maen"])


def test_secrets_are_hidden_from_python_too(monkeypatch, caplog):
    monkeypatch.setenv("HIDDEN", "open-sesame")
    path = as_file(
        config(sources={"data": {"type": "file", "path": "${HIDDEN}.csv"}}, on_error="skip")
    )
    with pytest.raises(InputError, match=r"\$\{HIDDEN\}\.csv"):
        run(path)
    Path("open-sesame.csv").write_text("key,x\na,1\na,oops\n")
    with caplog.at_level(logging.WARNING):
        run(path)
    assert "${HIDDEN}.csv, line 3" in caplog.text


def test_an_open_alert_does_not_fire_again_after_start_from():
    answers(50, keys=1).write_csv("in.csv")
    settings = config(sink={"rows": "alerts"}, alerts=[{"above": 1}])
    run(settings | {"save": "first.state"})
    assert len(read()) == 1
    append("in.csv", answers(50, keys=1, seed=1))
    run(settings | {"start_from": "first.state"})
    assert len(read()) == 0
