"""What a message says, against the figures with which its stream was made."""

import logging
import re

import numpy as np
import polars as pl
import pytest

from stream_bayes import run

STEPS = 600


@pytest.fixture
def said(tmp_path, caplog):
    """The messages of a stream with a row each second from 10:00."""
    caplog.set_level(logging.INFO, "stream_bayes.analysis.alerts")

    def messages(values, model, rule, **sections):
        seconds = np.datetime64("2027-01-04T10:00:00") + np.arange(len(values))
        times = [f"{second}+02:00" for second in seconds]
        frame = pl.DataFrame({"x": values.astype(float), "route": "/checkout", "time": times})
        frame.write_csv(path := tmp_path / "in.csv")
        model = {"value": "x", "by": "route", "time": "time", "alerts": [rule]} | model | sections
        columns = ["step", "mean", "alert", "alert_ended"]
        sink = {"type": "file", "path": tmp_path / "out.csv", "rows": "alerts", "columns": columns}
        sources = {"web": {"type": "file", "path": path}}
        run({"sources": sources, "models": {"load": model}, "sinks": [sink]})
        return caplog.messages, pl.read_csv(sink["path"])

    return messages


def figure(text):
    return float(text.rstrip("%").replace(",", "")) / (100 if text.endswith("%") else 1)


def stream(draw, usual, raised):
    return draw(np.random.default_rng(0), np.repeat([usual, raised, usual], STEPS))


@pytest.mark.parametrize(
    ("model", "draw", "usual", "raised", "subject"),
    [
        ({"type": "beta_binomial", "trials": 50}, lambda r, p: r.binomial(50, p), 0.01, 0.2, ""),
        ({"type": "gamma_poisson"}, lambda r, rate: r.poisson(rate), 120, 30, ""),
        ({"type": "gamma_exponential"}, lambda r, rate: r.exponential(1 / rate), 1, 5, ""),
        ({"type": "normal_gamma"}, lambda r, mean: r.normal(mean, 9), 1200, 1900, ""),
        ({"type": "quantile", "q": [0.5]}, lambda r, mean: r.normal(mean, 9), 200, 900, "p50 of "),
    ],
)
def test_a_line_in_each_family(said, model, draw, usual, raised, subject):
    side, verb = ("above", "rose") if raised > usual else ("below", "fell")
    rule = {"name": "page", side: (usual + raised) / 2, "probability": 0.999}
    (opened, ended), rows = said(stream(draw, usual, raised), model | {"window": 100}, rule)
    subject += "load on /checkout"
    clock = [time[11:16] for time in rows["time"]]
    before, now = re.match(
        rf"alert page: {subject} {verb} from (\S+) to (\S+) at {clock[0]} UTC\+02:00 on", opened
    ).groups()
    assert figure(before) == pytest.approx(usual, rel=0.15)
    assert figure(now) == pytest.approx(rows["mean"][0], rel=0.05)
    minutes, seconds = divmod(rows["step"][1] - rows["step"][0], 60)
    assert ended.startswith(f"Resolved after {minutes} min{f' {seconds} s' * bool(seconds)}, page")
    assert figure(re.search(r"(\S+) at worst", ended)[1][1:]) == pytest.approx(raised, rel=0.3)
    assert rows.select("alert", "alert_ended").rows() == [("page", None), (None, "page")]


def test_it_tells_of_the_latest_rows_that_a_long_memory_hides(said):
    values = np.repeat([1, 20], [3000, 200])
    (opened,), rows = said(values, {"type": "beta_binomial", "trials": 100}, {"above": 0.015})
    assert opened.endswith(f"(20.0% in the last {rows['step'][0] - 3000} rows)")


def test_a_count_in_time_has_its_unit(said):
    values = np.repeat([10, 1], STEPS)
    model = {"type": "gamma_poisson", "count_per": "1m", "window": 1}
    (opened,), _ = said(values, model, {"below": 300})
    assert re.search(
        r"load on /checkout fell from 60\d per 1m to 6\d.\d per 1m at 08:10 UTC", opened
    )


@pytest.mark.parametrize(
    ("family", "draw", "usual", "raised"),
    [
        ({"type": "beta_binomial", "trials": 50}, lambda r, p: r.binomial(50, p), 0.05, 0.2),
        ({"type": "normal_gamma"}, lambda r, mean: r.normal(mean, 9), 100, 130),
    ],
)
def test_a_change_gives_the_levels_on_both_sides(said, family, draw, usual, raised):
    messages, _ = said(stream(draw, usual, raised), family, {"when": "changed"}, changes=True)
    moves = [re.search(r"(rose|fell) from (\S+) to (\S+)", text).groups() for text in messages]
    assert [verb for verb, *_ in moves] == ["rose", "fell"]
    levels = [figure(text) for _, *texts in moves for text in texts]
    assert levels == pytest.approx([usual, raised, raised, usual], abs=(raised - usual) / 3)


def test_an_anomaly_gives_the_row_and_has_no_end(said):
    values = np.random.default_rng(1).normal(200, 5, 700)
    values[600:605] = 950
    (opened,), _ = said(values, {"type": "normal_gamma"}, {"when": "anomaly"}, anomalies=True)
    assert opened.endswith("is unusual at 10:10 UTC+02:00 on 2027-01-04: 950, against a usual 200")


def test_a_column_is_named(said):
    rule = {"when": "upper", "above": 0.5, "min_n": 2000}
    messages, _ = said(np.repeat([10, 90], 30), {"type": "beta_binomial", "trials": 100}, rule)
    assert re.search(r"upper of load on /checkout rose from \d\d\S*% to 5\d\S*% at", messages[0])


def test_a_bias_is_given_with_its_bounds(caplog):
    anchor = {"type": "scores", "ability": 0.5, "days": 100}
    sources = {"anchor": anchor, "panel": anchor | {"ability": 0.8, "seed": 1}}
    model = {"type": "beta_binomial", "value": "correct", "trials": "total"}
    sections = {"audit": {"anchor": "anchor"}, "alerts": [{"when": "biased"}], "sinks": []}
    run({"sources": sources, "model": model} | sections)
    words = r"correct in source panel is found biased .*, by \S+ \((\S+) to (\S+)\)"
    lower, upper = map(float, re.search(words, caplog.text).groups())
    assert 0 < lower < 0.3 < upper
