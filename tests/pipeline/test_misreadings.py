"""Runs that could end well with a wrong number."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from typer.testing import CliRunner

from stream_bayes import run
from stream_bayes.cli import app
from stream_bayes.errors import InputError
from tests.pipeline.making import config, read

FADING = {"time": "t", "half_life": "1h"}
ROWS = [f"{'ab'[at % 2]},2016-03-01T10:{at:02}:00,{at}\n" for at in range(30)]


def write(rows, path="in.csv"):
    Path(path).write_text("key,t,x\n" + "".join(rows))


def command(*arguments):
    return CliRunner().invoke(app, list(arguments))


def source(**settings):
    return {"data": {"type": "file", "path": "in.csv", **settings}}


@pytest.mark.parametrize("year", [2017, 9999])
@pytest.mark.parametrize("place", [0, 15])
def test_a_stray_time_changes_nothing_even_at_a_restart(year, place):
    settings = config(FADING, expire_after="1d", on_error="skip")
    write(ROWS)
    run(settings)
    clean = read()
    rows = [*ROWS[:place], f"a,{year}-03-01T10:00:00,99\n", *ROWS[place:]]
    for end in (max(place + 1, 8), len(rows)):
        write(rows[:end])
        result = run(settings | {"checkpoint": "state"})
    assert_frame_equal(read(), clean, rel_tol=1e-12)
    assert result.counts["data"].refused == 1
    with pytest.raises(InputError, match=f"line {place + 2}, column 't'.*future_times"):
        run(config(FADING))
    assert run(config(FADING, sources=source(future_times="keep"))).counts["data"].used == 31


def test_a_stray_time_holds_up_no_other_source():
    write([*ROWS[:9], "a,2061-03-01,1\n", *ROWS[9:]])
    write(ROWS, "b.csv")
    sources = source() | {"b": {"type": "file", "path": "b.csv"}}
    run(config({"time": "t"}, sources=sources, on_error="skip"))
    assert read()["source"].to_list() == ["data", "b"] * 30


def test_a_slow_live_feed_outlives_its_odd_times():
    def then(rows, used):
        with Path("in.csv").open("a") as file:
            file.write("".join(f"a,{t},1\n" for t in rows))
        until = time.monotonic() + 60
        while not Path("out.csv").exists() or Path("out.csv").read_text().count("\n") <= used:
            assert time.monotonic() < until
            assert not running.done(), running.result()
            time.sleep(0.02)

    write([])
    stop, start = threading.Event(), 1456826400
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(run, config(FADING, sources=source(follow=True)), stop=stop)
        try:
            then([0], used=1)
            then(range(start, start + 9), used=10)
            then(["03/04/2016", "2017-03-01", start + 10], used=11)
        finally:
            stop.set()
    assert running.result().counts["data"].refused == 2


@pytest.mark.parametrize(
    ("text", "settings", "reason"),
    [
        ("", {}, "empty"),
        ("key,x\n", {}, "empty"),
        ("key,x\na,-\n", {}, "1 missing"),
        ("key,x\na,1\n", {"where": "key == b"}, "1 left out by `where`"),
        ("key,x\na,one\n", {"on_error": "skip"}, "1 refused.*out.rejects.jsonl"),
    ],
)
@pytest.mark.parametrize("more", [{}, {"checkpoint": "state"}])
def test_a_replay_that_used_no_row_fails(text, settings, reason, more):
    Path("in.csv").write_text(text)
    for _ in range(2):
        with pytest.raises(InputError, match=f"no row was used.*{reason}"):
            run(config(sources=source(**settings), **more))
    Path("in.csv").write_text("key,x\nb,1\n")
    assert run(config(**more)).counts["data"].used == 1


def test_nothing_new_is_no_failure():
    write(ROWS)
    for settings in [{"checkpoint": "state", "save": "saved"}] * 2 + [{"start_from": "saved"}]:
        assert run(config(**settings)).final()["n"].sum() == 30


def test_shares_of_a_sample_and_what_to_write_instead(shared_data):
    polls = shared_data / "surveys" / "polls-2016.csv"
    fit = ["fit", str(polls), "--model", "beta_binomial", "--value", "share", "--output", "out.csv"]
    advice = "--weight samplesize --weights frequency"
    assert advice in str(command(*fit, "--trials", "samplesize").exception)
    assert command(*fit, *advice.split()).exit_code == 0
    rate = pl.read_csv(polls).select(pl.sum("clinton") / pl.sum("samplesize")).item()
    assert read()["mean"][-1] == pytest.approx(rate, abs=1e-3)
    assert command(*fit, "--trials", "samplesize", "--partial-credit").exit_code == 0


FIT = ["in.csv", "--model", "normal_gamma", "--value", "x", "--output", "out.csv"]


@pytest.mark.parametrize("name", ["fit", "compare"])
def test_repeated_options(name):
    write([*ROWS, "a,,absent\n", "a,,?\n"])
    options = ["--by", "key", "--missing", "absent", "--missing", "?"]
    done = command(name, *FIT, *options, "--where", "x >= 10", "--where", "x < 14 or x == 0")
    assert done.exit_code == 0, done.exception
    assert read()["mean"].to_list()[-2:] == [11, 12]
    done = command(name, *FIT, "--value=t")
    assert done.exit_code == 2
    assert "--value is given more than once" in done.output


def test_compare_takes_weights():
    Path("in.csv").write_text("arm,x,w\nold,1,9\nold,3,9\nnew,1,30\nnew,5,10\n")
    assert not command("compare", *FIT, "--by=arm", "--weight=w", "--weights=frequency").exit_code
    assert read().select("n", "mean").rows() == [(18, 2), (40, 2)]


def test_compare_names_the_option_that_is_missing():
    refusal = CliRunner().invoke(app, ["compare", "in.csv", "--value=x", "--by=arm"]).exception
    assert "give --model" in str(refusal)
