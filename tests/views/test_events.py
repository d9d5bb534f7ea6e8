import itertools
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from stream_bayes import run
from stream_bayes.cli.plot import plot
from stream_bayes.views import events
from stream_bayes.views.events import EventLog
from stream_bayes.views.summary import blank_points
from tests.views.support import data_of


def logged(series, columns, cuts=()):
    log = EventLog()
    for start, end in itertools.pairwise([0, *sorted(cuts), len(series)]):

        def describe(at, start=start):
            points = blank_points(len(at))
            points["step"] = start + at
            return points

        def tell(at, start=start):
            return {(row, "a"): f"at {start + row}" for row in at.tolist()}

        part = {name: column[start:end] for name, column in columns.items()}
        log = EventLog.from_state(log.after(series[start:end], part, describe, tell).state())
    return log


def test_each_alert_gets_the_end_of_its_own_rule_and_series():
    columns = {
        "alert": pl.Series(["a, b", "a", None, None, "a", None]),
        "alert_ended": pl.Series([None, None, "a", "b", None, "a"]),
    }
    episodes = logged(np.array([0, 1, 0, 0, 0, 1]), columns).episodes
    assert episodes.select("series", "rule", "step", "end_step", "last").rows() == [
        (0, "a", 4, None, True),
        (1, "a", 1, 5, False),
        (0, "b", 0, 3, False),
        (0, "a", 0, 2, False),
    ]


@pytest.mark.parametrize("cuts", [(), (1, 23_999), (5000, 23_700, 23_701)])
def test_the_latest_are_kept_and_the_others_counted_wherever_batches_end(cuts):
    rows = np.arange(24_000)
    columns = {"changed": pl.Series(rows % 3 == 0), "alert": pl.Series(["a", None] * 12_000)}
    log = logged(rows % 5, columns, cuts)
    alerts = log.episodes.filter(kind="alert").reverse()
    assert alerts["step"].to_list() == rows[::2][-events.MOST_EVENTS :].tolist()
    worded = [f"at {row}" for row in rows[::2][-events.MOST_WORDED :]]
    assert alerts["words"].drop_nulls().to_list() == worded
    assert (len(log.episodes) - len(alerts), log.dropped) == (8000, 2000)


def test_a_history_of_format_1_opens_with_its_events(tmp_path):
    shutil.copytree(Path(__file__).with_name("format1"), tmp_path, dirs_exist_ok=True)
    plot(tmp_path / "state")
    assert [alert["rule"] for alert in data_of(tmp_path / "state.html")["overview"]["alerts"]] == [
        "high"
    ]
    with (tmp_path / "in.csv").open("a") as file:
        file.write("a,10\n")
    run(tmp_path / "run.yaml")
    data = data_of(tmp_path / "report.html")
    assert [row["key"][1] for row in data["rows"]] == ["a", "b"]
    assert [chart["history"]["step"] for chart in data["charts"]] == [
        list(range(1, 62)),
        list(range(1, 61)),
    ]
    written = pl.read_csv(tmp_path / "events.csv")  # by the run that stored the history
    found = {(event["rule"], event["step"], event["open"]) for event in data["events"]}
    fired = (
        written.drop_nulls("alert").select(pl.col("alert").str.split(", "), "step").explode("alert")
    )
    assert found == {(None, *written.filter("changed")["step"], False)} | {
        (rule, step, rule == "high") for rule, step in fired.rows()
    }
