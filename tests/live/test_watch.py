"""A field that a live source's rows stop having."""

import json
import logging
import random

import numpy as np
import polars as pl
import pytest

from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.conditions import parse_where
from stream_bayes.pipeline import watch
from stream_bayes.pipeline.watch import Presence, Watch
from stream_bayes.support.status import Counts
from tests.live.servers import wait_until
from tests.live.taps import count_lines, running

ROW = {"ms": 3, "route": "/", "at": 5, "share": 1, "kind": "request"}


@pytest.mark.parametrize("field", ROW)
def test_a_renamed_field_is_named_also_after_a_restart(field, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(watch, "_FEWEST_SECONDS", 0.05)
    caplog.set_level(logging.INFO)
    log, output = tmp_path / "app.log", tmp_path / "out.jsonl"
    roles = {"value": "ms", "by": "route", "time": "at", "weight": "share", "weights": "frequency"}
    source = {"type": "file", "path": log, "follow": True, "where": {"kind": "request"}}
    config = {
        "sources": {"app": source},
        "model": {"type": "normal_gamma", **roles},
        "sinks": [{"type": "file", "path": output}],
        "checkpoint": tmp_path / "state",
    }

    def send(row):
        with log.open("a") as file:
            file.write(f"{json.dumps(row)}\n" * 20)

    with running(config):
        send(ROW)
        wait_until(lambda: count_lines(output) == 20)
    with running(config):
        send({"fresh" if name == field else name: value for name, value in ROW.items()})
        wait_until(lambda: "renamed" in caplog.text)
        send(ROW)
        wait_until(lambda: "again" in caplog.text)
    gone, back = caplog.messages
    assert gone.startswith(f"Source app: the last 20 rows have no field '{field}'.")
    assert "fresh" in gone
    assert f"the field '{field}' again" in back


def feed(has_field, rows_a_second=10, kinds=None):
    """Each second's rows as a batch, with only the kind `a` kept."""
    watcher = Watch("app", Needs(("x", "kind")), parse_where({"kind": ("a",)}), None)
    values = [1 if has else None for has in has_field]
    frame = pl.DataFrame({"x": values, "kind": kinds or ["a"] * len(values)})
    for second, rows in enumerate(frame.iter_slices(rows_a_second)):
        counts = Counts(read=len(rows), filtered=(rows["kind"] != "a").sum())
        watcher.note(Batch(rows, "app"), counts, second)
        watcher.report(second + 0.99)


@pytest.mark.parametrize("share", [0.9, 0.5, 0.1, 0.01])
def test_a_field_that_is_often_absent_is_reported_only_once_it_stops(share, caplog):
    usual = (np.random.default_rng(1).random(6000) < share).tolist()
    feed(usual)
    assert not caplog.messages
    feed(usual + [False] * int(30 / share + 30))
    assert len(caplog.messages) == 1


def test_absences_that_have_always_come_in_bursts_are_no_news(caplog):
    rng = random.Random(1)
    bursts = ([False] * rng.randint(20, 50) + [True] * 200 for _ in range(30))
    feed([has for burst in bursts for has in burst])
    assert not caplog.messages


def test_rows_that_where_leaves_out_need_no_value(caplog):
    feed([True] * 100 + [False] * 500, kinds=["a"] * 100 + ["b"] * 500)
    assert not caplog.messages


@pytest.mark.parametrize("flaps", [False, True])
def test_an_hour_of_trouble_takes_few_lines(flaps, caplog):
    feed([True] * 500 + ([False] * 30 + [flaps] * 5) * 500, rows_a_second=5)
    assert 3 <= len(caplog.messages) <= 20


@pytest.mark.parametrize("seed", range(10))
def test_the_counts_do_not_depend_on_the_batches(seed):
    rng = np.random.default_rng(seed)
    flags, presence = rng.random(200) < rng.random(), Presence()
    for batch in np.split(flags, np.sort(rng.integers(0, 200, 60))):
        presence.add(len(batch) if batch.all() else batch)
    *earlier, last = map(len, "".join(".x"[int(flag)] for flag in flags).split("x"))
    assert presence == Presence(flags.sum(), sum(earlier), max(earlier, default=0), last)
