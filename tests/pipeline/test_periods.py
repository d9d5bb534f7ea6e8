"""`every: 1m`, against grouping all the rows afterwards."""

import json
import types
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from scripts.simulate_outage import receiver
from stream_bayes import api, run
from stream_bayes.errors import ConfigError
from stream_bayes.sinks import periods
from tests.live.servers import Redis, wait_until
from tests.live.taps import running
from tests.pipeline.making import append, config, read

START = 1_700_000_040  # on a whole minute
MODELS = {
    "mean": {},
    "quantiles": {"type": "quantile", "q": [0.5, 0.9]},
    "categories": {"type": "dirichlet_categorical", "value": "kind"},
    "no key": {"by": []},
}


def requests(count=2000, seed=0):
    """Up to 59 s late, with one key that comes late in the day and one that stops."""
    rng = np.random.default_rng(seed)
    seconds = START + np.sort(rng.integers(0, 3600, count)) - rng.integers(0, 60, count)
    keys = rng.choice(["a", "b", "=c"], count)
    keys[: count // 2][keys[: count // 2] == "=c"] = "d"
    columns = {"key": keys, "x": rng.gamma(2, 3, count), "kind": rng.choice(["u", "v"], count)}
    return pl.DataFrame(columns | {"t": pl.from_epoch(pl.Series(seconds)).dt.to_string("%FT%TZ")})


def count_lines(name):
    return Path(name).read_bytes().count(b"\n") if Path(name).exists() else 0


def thinned(model=None, path="out.csv", **more):
    settings = config({"time": "t", **(model or {})}, {"every": "1m", "path": path}, **more)
    settings["sinks"].append({"type": "file", "path": "all.csv"})
    return settings


def assert_last_of_each_minute(path="out.csv"):
    every = read("all.csv").with_columns(minute=pl.col("t").str.head(16))
    group = [name for name in ("source", "key", "q", "category", "minute") if name in every]
    last = every.unique(group, keep="last", maintain_order=True).sort("minute", maintain_order=True)
    assert_frame_equal(read(path), last.drop("minute"))


@pytest.fixture
def clock(monkeypatch):
    """The wall clock, as `every` sees it."""
    fake = types.SimpleNamespace(now=float(START), monotonic=periods.time.monotonic)
    fake.time = lambda: fake.now
    monkeypatch.setattr(periods, "time", fake)
    monkeypatch.setattr(periods, "_SWEEP_SECONDS", 0)
    return fake


@pytest.mark.parametrize("model", MODELS)
def test_each_key_has_its_last_row_of_each_minute(model, monkeypatch):
    monkeypatch.setattr(periods, "_SWEEP_ROWS", 97)
    append("in.csv", requests())
    run(thinned(MODELS[model], **{"expire_after": "10m"} if model != "no key" else {}))
    assert_last_of_each_minute()


@pytest.mark.parametrize("order", [["key"], ["x"], ["t"]])
def test_a_replay_may_be_in_any_order(order, monkeypatch):
    monkeypatch.setattr(periods, "_SWEEP_ROWS", 900)
    append("in.csv", requests().sort(order, descending=True, maintain_order=True))
    run(thinned())
    assert_last_of_each_minute()


def test_a_long_replay_holds_only_its_latest_periods(monkeypatch):
    monkeypatch.setattr(periods, "_SWEEP_ROWS", 50)
    sizes, held = [], periods.OpenPeriods._held
    monkeypatch.setattr(
        periods.OpenPeriods, "_held", lambda self: sizes.append(len(held(self))) or held(self)
    )
    append("in.csv", requests())
    run(thinned())
    assert max(sizes) < len(read()) / 4


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.parquet"])
def test_a_resumed_replay_equals_an_unbroken_one(name, monkeypatch):
    monkeypatch.setattr(periods, "_SWEEP_ROWS", 97)
    data, settings = requests(), thinned(None, name)
    for part in (data[:700], data[:0], data[700:703], data[703:]):
        append("in.csv", part)
        run(settings | {"checkpoint": "state"})
    reader = {"csv": pl.read_csv, "jsonl": pl.read_ndjson, "parquet": pl.read_parquet}[name[4:]]
    resumed = reader(name)
    run(settings)
    assert_frame_equal(resumed, reader(name))


def test_a_live_feed_that_is_stopped_and_resumed_gives_the_same(clock):
    data, settings = requests(), thinned(checkpoint="state")
    settings["sources"]["data"]["follow"] = True
    for half in (data[:1000], data[1000:]):
        with running(settings):
            for part in half.iter_slices(250):
                append("in.csv", part)
                wait_until(lambda: count_lines("all.csv") == count_lines("in.csv"))
            wait_until(lambda: count_lines("out.csv") > count_lines("in.csv") / 14)
    assert_last_of_each_minute()


@pytest.mark.parametrize("model", [{}, {"time": None}])
def test_a_minute_comes_out_though_the_feed_is_quiet(clock, model):
    settings = thinned(model)
    settings["sources"]["data"]["follow"] = True
    Path("in.csv").write_text("key,t,x\na,2020-01-01T10:00:05Z,1\na,2020-01-01T10:00:07Z,2\n")
    settings["sinks"].reverse()
    with running(settings):
        wait_until(lambda: count_lines("all.csv") == 3)
        wait_until(lambda: setattr(clock, "now", clock.now + 30) or count_lines("out.csv") == 2)
    assert read()["step"].to_list() == [2]


def test_a_stray_time_ends_no_period(clock):
    settings = thinned()
    settings["sources"]["data"] |= {"follow": True, "future_times": "keep"}
    Path("in.csv").write_text("key,t,x\n")
    with running(settings):
        for moment in ["2020-01-01T10:00:05Z", "2021-01-01T00:00:00Z", "2020-01-01T10:00:09Z"]:
            append("in.csv", pl.DataFrame({"key": "a", "t": moment, "x": 1}))
            wait_until(lambda: count_lines("all.csv") == count_lines("in.csv"))
    assert_last_of_each_minute()


def test_a_broker_gets_the_last_minutes_of_a_replay_once(tmp_path):
    append("in.csv", requests(200))
    with Redis(tmp_path / "redis") as redis:
        settings = thinned(checkpoint="state")
        settings["sinks"].append({"type": "redis", "url": redis.url, "stream": "s", "every": "1m"})
        run(settings)
        run(settings)
        assert [json.loads(row)["step"] for row in redis.received("s")] == read()["step"].to_list()


def test_a_webhook_gets_the_same_rows():
    append("in.csv", requests(200))
    with receiver() as (hook, taken):
        settings = thinned()
        settings["sinks"].append(
            {"type": "webhook", "url": f"{hook}/a", "rows": "all", "every": "1m"}
        )
        run(settings)
    assert [row["step"] for body in taken["a"] for row in body["rows"]] == read()["step"].to_list()


def test_the_console_shows_weeks_that_begin_on_monday(capsys):
    days = "".join(f"a,2024-01-{day:02},{day}\n" for day in range(1, 17))
    Path("in.csv").write_text(f"key,t,x\n{days}")
    run(config({"time": "t"}, sinks=[{"type": "console", "every": "1w", "columns": ["n"]}]))
    shown = [line.split()[2] for line in capsys.readouterr().out.splitlines()[1:4]]
    assert shown == ["2024-01-07", "2024-01-14", "2024-01-16"]


@pytest.mark.parametrize("every", [0, "0m", "1.5", "minute"])
def test_anything_else_is_refused(every):
    with pytest.raises(ConfigError, match="or a duration such as 1m"):
        api.check(config(sink={"every": every}))


def test_spark_refuses_it():
    pytest.importorskip("pyspark")
    with pytest.raises(ConfigError, match="`every` as a duration"):
        api.check(thinned(engine={"type": "spark"}))
