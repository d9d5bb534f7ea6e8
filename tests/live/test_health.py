"""Rules on sources, and the health that `/healthz` and `/metrics` report."""

import json
import logging
import subprocess
import urllib.error
import urllib.request
from types import SimpleNamespace

import polars as pl
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_bayes import run
from stream_bayes.config.run import load_config
from stream_bayes.errors import ConfigError
from stream_bayes.pipeline import health
from stream_bayes.pipeline.plan import Plan
from stream_bayes.support.status import Counts
from stream_bayes.views.health import health_answer
from tests.live.servers import free_port, program, wait_until
from tests.live.taps import running

MODEL = {"type": "normal_gamma", "value": "x", "by": "key"}
SILENT, UNUSABLE = {"when": "silent", "for": "5m"}, {"when": "unusable"}


class Watched:
    """A live source's monitor, on a clock that the test moves."""

    def __init__(self, monkeypatch, *rules):
        self.now, self.source = 1e9, SimpleNamespace(disconnected=False)
        clock = SimpleNamespace(time=lambda: self.now, monotonic=lambda: self.now)
        monkeypatch.setattr(health, "time", clock)
        sources = {"web": {"type": "file", "path": "web.jsonl", "follow": True}}
        config = {"sources": sources, "model": MODEL, "alerts": list(rules) or None}
        self.plan, self.monitor = Plan(load_config(config)), None
        self.restart()

    def restart(self):
        state = self.monitor and self.monitor.state()
        self.monitor = health.Monitor("web", self.plan, self.source, state)
        return self.after(0, Counts())

    def after(self, seconds, counts=None):
        self.now += seconds
        if counts is None:
            self.monitor.found_nothing()
        else:
            self.monitor.note(counts, SimpleNamespace(arrived=self.now, extracted={}))
        return [event.text for event in self.monitor.check(ended=False)]

    @property
    def state(self):
        return self.plan.status.health["web"].state


def rows(used=0, missing=0, refused=0, filtered=0):
    return Counts(used + missing + refused + filtered, used, missing, refused, filtered)


def test_silence_fires_once_and_ends_with_its_length(monkeypatch):
    web = Watched(monkeypatch, SILENT)
    assert web.after(0, rows(1)) == web.after(299) == []
    assert web.after(1) == [
        "silent: source web has sent nothing for 5 min "
        "(its last row came at 01:46 UTC on 2001-09-09)"
    ]
    assert health_answer(web.plan.status) == (503, "source web is silent\n")
    assert web.after(3000) == []
    assert web.after(300, rows(filtered=1)) == [
        "Resolved after 1 h, silent: source web is sending rows again"
    ]
    assert web.state == "ok"


def test_a_restart_neither_repeats_nor_ends_nor_invents_a_silence(monkeypatch):
    web = Watched(monkeypatch, SILENT)
    web.after(0, rows(1))
    web.now += 86_400
    assert web.restart() == web.after(299) == []
    assert len(web.after(1)) == 1
    assert web.restart() == web.after(1) == web.after(600) == []
    assert web.state == "silent"
    assert web.after(1, rows(1))[0].startswith("Resolved")


def test_a_run_that_was_too_busy_to_ask_finds_no_silence(monkeypatch):
    web = Watched(monkeypatch, SILENT)
    web.after(0, rows(1))
    web.now += 600
    assert web.monitor.check(ended=False) == []


def test_with_no_rule_a_quiet_source_is_healthy_but_an_unusable_one_is_not(monkeypatch):
    web = Watched(monkeypatch)
    web.after(0, rows(1))
    assert (web.after(1e6), web.state) == ([], "ok")
    web.after(0, rows(missing=50))
    assert (web.after(5), web.state) == ([], "unusable")
    web.source.disconnected = True
    assert (web.after(1), web.state) == ([], "disconnected")


def test_unusable_needs_nearly_all_rows_and_does_not_flap(monkeypatch):
    web = Watched(monkeypatch, UNUSABLE)
    ordinary = [rows(5, 5), rows(2, 8), rows(1, filtered=1000), rows(refused=30), rows(10)] * 20
    assert not any(web.after(1, counts) for counts in ordinary)
    told = [text for _ in range(50) for text in web.after(1, rows(1, 15, 4))]
    assert told == [
        "unusable: source web is sending rows that cannot be used: of its last 120, 90 have a "
        "missing value and 24 were refused"
    ]
    assert web.restart() == []
    assert not any(web.after(1, counts) for counts in [rows(3, 7), rows(1), rows(0, 9)] * 20)
    assert len([text for _ in range(50) for text in web.after(1, rows(6, 4))]) == 1


@pytest.mark.parametrize(
    ("models", "output"),
    [
        ({"model": MODEL}, "alerts.csv"),
        ({"model": MODEL | {"time": "at", "alerts": [{"above": 1e9}]}}, "alerts.parquet"),
        ({"models": {"a": MODEL, "b": MODEL | {"type": "quantile", "q": [0.5, 0.9]}}}, "a.csv"),
    ],
)
def test_a_dead_feed_reaches_the_log_and_the_outputs(models, output, tmp_path, caplog, capsys):
    caplog.set_level(logging.INFO)
    log, output, lines = tmp_path / "web.jsonl", tmp_path / output, tmp_path / "ends.jsonl"
    config = models | {
        "sources": {"web": {"type": "file", "path": log, "follow": True}},
        "alerts": [{"when": "silent", "for": "50ms"}],
        "sinks": [
            {"type": "file", "path": output, "rows": "alerts"},
            {"type": "file", "path": lines, "rows": "alerts", "columns": ["alert", "alert_ended"]},
            {"type": "console", "rows": "alerts"},
        ],
        "checkpoint": tmp_path / "state",
    }
    log.touch()
    with running(config):
        wait_until(lambda: "alert silent: source web has sent nothing" in caplog.text)
    config["alerts"][0]["for"] = "1h"
    with running(config):
        log.write_text('{"x": 1, "key": "a", "at": "2027-01-04 10:00"}\n')
        wait_until(lambda: "is sending rows again" in caplog.text)
    found = (pl.read_csv if output.suffix == ".csv" else pl.read_parquet)(output)
    assert found.select("source", "key", "mean", "alert").rows() == [("web", None, None, "silent")]
    records = list(map(json.loads, lines.read_text().splitlines()))
    turns = [(row.get("model"), row["alert"], row["alert_ended"]) for row in records]
    assert turns == [(None, "silent", None), (None, None, "silent")]
    assert capsys.readouterr().out.count("silent: source web") == 2


def test_the_dashboard_reports_a_silence_and_keeps_alerted_keys_in_its_metrics(tmp_path):
    log, port = tmp_path / "web.jsonl", free_port()
    values = [("a", 1), ("b", 2), ("c", 3), *(("high", 100 + n) for n in range(9))]
    lines = (json.dumps({"key": key, "x": x, "at": "2020-01-01T00:00:00Z"}) for key, x in values)
    log.write_text("".join(f"{line}\n" for line in lines))
    models = {"load": MODEL | {"time": "at", "alerts": [{"above": 50}]}, "all": MODEL | {"by": []}}
    config = {
        "sources": {"web": {"type": "file", "path": log, "follow": True}},
        "models": models,
        "alerts": [{"when": "silent", "for": "50ms"}],
        "sinks": [{"type": "dashboard", "port": port, "max_metric_series": 2}],
    }

    def ask(path):
        try:
            with urllib.request.urlopen(f"http://127.0.0.1:{port}/{path}") as answer:
                return answer.status, answer.read().decode()
        except urllib.error.HTTPError as refusal:
            with refusal:
                return refusal.code, refusal.read().decode()
        except OSError:
            return 0, ""

    def whole_metrics():
        text = ask("metrics")[1]
        parts = ('key="high"', 'posterior_mean{model="all"', "source_lag_seconds")
        return all(part in text for part in parts) and text

    with running(config):
        wait_until(lambda: ask("healthz") == (503, "source web is silent\n"))
        text = wait_until(whole_metrics)
    subprocess.run([program("promtool"), "check", "metrics"], input=text.encode(), check=True)
    found = {family.name: family.samples for family in text_string_to_metric_families(text)}
    means = [(s.labels["model"], s.labels.get("key")) for s in found["stream_bayes_posterior_mean"]]
    assert means == [("load", "a"), ("load", "high"), ("all", None)]
    (lag,), (last,) = (
        found[f"stream_bayes_source_{n}_seconds"] for n in ("lag", "last_row_timestamp")
    )
    assert last.value - lag.value == pytest.approx(1_577_836_800, abs=600)


def test_a_renamed_field_that_only_one_model_needs_makes_a_source_unusable(tmp_path, monkeypatch):
    monkeypatch.setattr(health, "_RECOVERY_SECONDS", 0)
    data, output = tmp_path / "in.jsonl", tmp_path / "alerts.jsonl"
    config = {
        "sources": {"web": {"type": "file", "path": data, "follow": True}},
        "models": {"all": MODEL, "other": MODEL | {"value": "y"}},
        "alerts": [UNUSABLE | {"for": "1ms"}],
        "sinks": [{"type": "file", "path": output, "rows": "alerts", "columns": ["alert_ended"]}],
    }

    def tells(count, field):
        with data.open("a") as file:
            file.write(f'{{"key": "a", "x": 1, "{field}": 2}}\n' * 100)
        return output.exists() and output.read_text().count("\n") == count

    tells(0, "y")
    with running(config):
        wait_until(lambda: tells(1, "renamed"))
        wait_until(lambda: tells(2, "y"))
    assert pl.read_ndjson(output)["alert_ended"].to_list() == [None, "unusable"]


def test_a_replay_is_judged_whole_and_is_never_silent(tmp_path):
    data, output = tmp_path / "in.csv", tmp_path / "alerts.jsonl"
    data.write_text("key,x\n" + "a,5\na,6\n" * 3 + "a,\n" * 100)
    config = {
        "sources": {"web": {"type": "file", "path": data}},
        "model": MODEL,
        "alerts": [{"when": "silent", "for": "1ms"}, {"above": 1}, UNUSABLE],
        "sinks": [{"type": "file", "path": output, "rows": "alerts"}],
    }
    run(config)
    assert pl.read_ndjson(output)["alert"].to_list() == ["above 1", "unusable"]


def test_rules_on_sources_add_no_column_to_other_outputs():
    config = {"sources": {"web": {"type": "scores"}}, "model": MODEL, "alerts": [SILENT]}
    assert "alert" not in Plan(load_config(config)).model.info.columns


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"alerts": [SILENT | {"above": 1}]}, "takes no `above`"),
        ({"alerts": [SILENT | {"source": "wbe"}]}, "Did you mean 'web'"),
        ({"alerts": [{"above": 1, "for": "1m"}]}, "`for` goes with"),
        ({"model": MODEL | {"alerts": [SILENT]}}, "top-level `alerts`"),
        ({"model": MODEL | {"alerts": [{"above": 1}]}, "alerts": [{"above": 1}]}, "two rules"),
    ],
)
def test_mistaken_rules_are_refused(more, message):
    with pytest.raises(ConfigError, match=message):
        load_config({"sources": {"web": {"type": "scores"}}, "model": MODEL} | more)
