"""Runs with `window: 5m` and `count_per`, on a real log and a live one."""

import gzip
import re
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from stream_bayes import load, run
from stream_bayes.config.run import load_config
from stream_bayes.errors import ConfigError
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.runner import Runner
from stream_bayes.spark.limits import refuse_unsupported
from tests.pipeline.making import append, read

COUNTS = {"type": "gamma_poisson", "count_per": "1m", "time": "time"}
START = 1_700_000_040  # on a whole minute


def config(model, source=None, **more):
    return {
        "sources": {"data": {"type": "file", "path": "in.csv", **(source or {})}},
        "model": model,
        "sinks": [{"type": "file", "path": "out.csv", "columns": ["step", "n", "mean"]}],
        **more,
    }


@pytest.fixture(scope="module")
def log(shared_data):
    """The source, and its whole lines as Python reads them."""
    path = shared_data / "monitoring" / "access.log.gz"
    text = gzip.decompress(path.read_bytes()).decode()
    lines = re.findall(r'\[(\S+) \+0000\] "(\w+) .*?" (\d+) .*"$', text, re.M)
    rows = pd.DataFrame(lines, columns=["time", "method", "status"]).astype({"status": int})
    rows["time"] = pd.to_datetime(rows["time"], format="%d/%b/%Y:%H:%M:%S")
    return {"path": str(path), "format": "combined"}, rows


def test_windows_on_a_real_log_hold_the_last_seconds(log):
    source, rows = log
    model = {"type": "beta_binomial", "value": "status >= 400", "time": "time", "window": "30s"}
    median = model | {"type": "quantile", "value": "status", "q": [0.5, 0.9]}
    settings = config(None, source, models={"errors": model, "status": median})
    run(settings)
    seconds, status = rows["time"].to_numpy("datetime64[s]").astype(int), rows["status"].to_numpy()
    errors, quantiles = read().filter(model="errors"), read().filter(q=0.9)
    for at in range(0, len(rows), 7):
        held = status[: at + 1][seconds[: at + 1] > seconds[: at + 1].max() - 30]
        assert errors["mean"][at] == pytest.approx((1 + sum(held >= 400)) / (2 + len(held)))
        assert quantiles["n"][at] == len(held)
        expected = np.quantile(held, 0.9, method="inverted_cdf")
        assert quantiles["mean"][at] == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("value", [None, "status >= 400", "status"])
def test_counts_on_a_real_log_are_those_of_pandas(log, value):
    source, rows = log
    run(config(COUNTS | {"by": "method"} | ({"value": value} if value else {}), source))
    found = read()
    for method, own in rows.assign(x=rows.eval(value) if value else 1).groupby("method"):
        counts = own.set_index("time")["x"].resample("1min").sum()
        counts = counts.reindex(pd.date_range(counts.index[0], rows["time"].max(), freq="1min"))
        totals, ours = counts.fillna(0).cumsum(), found.filter(method=method)
        assert ours["time"].to_list() == list(totals.index.strftime("%Y-%m-%dT%H:%M:%SZ"))
        np.testing.assert_allclose(ours["mean"], (totals + 0.5) / ours["n"].to_numpy())


def test_a_fall_in_traffic_is_an_anomaly_and_the_ends_of_the_file_are_not():
    generator = np.random.default_rng(0)
    seconds = np.sort(generator.uniform(50, 200 * 60 + 5, 20_000)).astype(int)
    append("in.csv", pl.DataFrame({"time": START + seconds[seconds // 180 != 50]}))
    run(config(COUNTS | {"anomalies": True}, sinks=[{"type": "file", "path": "out.csv"}]))
    assert read().filter("anomaly")["step"].to_list() == [151]


def test_the_keys_of_a_saved_state_get_zeros():
    append("in.csv", pl.DataFrame({"time": [START, START + 60], "key": ["a", "b"]}))
    append("next.csv", pl.DataFrame({"time": [START + 120, START + 180], "key": "b"}))
    run(config(COUNTS | {"by": "key"}, save="day.state"))
    run(config(COUNTS | {"by": "key"}, {"path": "next.csv"}, start_from="day.state", save="all"))
    assert load("all").to_frame(["alpha", "beta"]).rows() == [("a", 1.5, 4), ("b", 3.5, 3)]


def follow_until(settings, rows):
    plan, deadline = Plan(load_config(settings)), time.monotonic() + 120
    (thread := threading.Thread(target=Runner(plan).run)).start()
    try:
        while not (Path("out.csv").exists() and Path("out.csv").read_text().count("\n") > rows):
            assert thread.is_alive() and time.monotonic() < deadline
            time.sleep(0.02)
    finally:
        plan.info.stopping.set()
        thread.join()
    return read()


def test_a_followed_file_that_goes_quiet_gets_zeros_before_and_after_a_restart():
    source = {"follow": True, "max_delay": "100ms"}
    settings = config(COUNTS | {"count_per": "100ms"}, source, checkpoint="state")
    append("in.csv", pl.DataFrame({"time": [START] * 3}))
    written = len(follow_until(settings, 3))
    append("in.csv", pl.DataFrame({"time": [START + 300] * 2}))
    found = follow_until(settings, 3003)
    assert written < 3000
    assert found["n"].to_list() == list(range(1, len(found) + 1))
    np.testing.assert_allclose(found["mean"] * found["n"], np.where(found["n"] > 3000, 5.5, 3.5))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (COUNTS | {"type": "normal_gamma"}, "`count_per` is for gamma_poisson"),
        (COUNTS | {"exposure": 2}, "no `exposure`"),
        (COUNTS | {"count_per": 60}, r"^model\.count_per: '60' is not a duration[^\n]*$"),
        ({"type": "gamma_poisson", "count_per": "1m"}, "needs a `time` column"),
        ({"type": "gamma_poisson", "value": "x", "window": "5m"}, "needs a `time` column"),
        (
            {"type": "gamma_poisson", "value": "x", "window": "5min"},
            r"model\.window: '5min' is not",
        ),
    ],
)
def test_refusals(model, message):
    with pytest.raises(ConfigError, match=message):
        run(config(model))


def test_spark_refuses_to_count():
    with pytest.raises(ConfigError, match="`count_per`: it needs one clock"):
        refuse_unsupported(load_config(config(COUNTS)))
