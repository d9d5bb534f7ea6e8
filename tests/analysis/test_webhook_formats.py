"""Each service's body, against its published limits, and against a real Alertmanager."""

import json
import re
import urllib.request

import pytest

from scripts.simulate_outage import receiver
from stream_bayes import run
from stream_bayes.errors import ConfigError
from stream_bayes.sinks.webhook import formats
from tests.live.servers import Server, program, wait_until
from tests.live.taps import running

MARKUP = [
    "<!channel>",
    "@everyone",
    "<@U123>",
    "<users/all>",
    "<at>all</at>",
    "[click](https://example.org)",
    "<https://example.org|click>",
    "*bold* _slanted_ ~struck~ `code`",
    "{{DATE(2020-01-01T00:00:00Z)}}",
    "a\n# heading",
]
ACTIVE = r"<[!@\w/]|(?<!\w)@\w|\]\(|://|\{\{|\n#"
STYLE = r"(?<!\\)(\*|~|`|\b_s)"


def config(folder, url, keys, **sink):
    lines = [json.dumps({"key": key, "x": x}) for x in (50, 0) for key in keys]
    (folder / "in.jsonl").write_text("".join(f"{line}\n" for line in lines))
    model = {"type": "beta_binomial", "value": "x", "trials": 100, "by": "key", "window": 1}
    secret = {"routing_key": "k" * 32} if sink.get("format") == "pagerduty" else {}
    return {
        "sources": {"web": {"type": "file", "path": folder / "in.jsonl"}},
        "model": model,
        "alerts": [{"name": "high", "above": 0.1}],
        "sinks": [{"type": "webhook", "url": url, **secret, **sink}],
    }


def posts(folder, keys, **sink):
    with receiver() as (url, taken):
        run(config(folder, f"{url}/hook", keys, **sink))
    return taken["hook"]


def shown(name, body):
    """The text that people see, once the body is found to have its service's shape and size."""
    match name, body:
        case "slack", {"text": text, "mrkdwn": False}:
            assert len(text) <= 4000
        case "discord", {"content": text, "allowed_mentions": {"parse": []}}:
            assert len(text.encode("utf-16-le")) <= 2 * 2000
        case "google_chat", {"text": text}:
            assert len(json.dumps(body)) <= 32_000
        case "teams", {"type": "message", "attachments": [{"content": card} as attachment]}:
            assert attachment["contentType"] == "application/vnd.microsoft.card.adaptive"
            assert card["type"] == "AdaptiveCard"
            assert len(json.dumps(body)) <= 28_000
            text = "\n".join(run["text"] for block in card["body"] for run in block["inlines"])
        case "pagerduty", {"event_action": "trigger", "payload": payload, "routing_key": key}:
            assert (len(key), payload["source"], payload["severity"]) == (32, "web", "critical")
            assert len(payload["summary"]) <= 1024
            assert len(body["dedup_key"]) <= 255
            assert len(json.dumps(body)) <= 512_000
            text = "\n".join([payload["summary"], *payload["custom_details"]["alerts"]])
        case "pagerduty", {"event_action": "resolve", "dedup_key": str(), "routing_key": str()}:
            text = "resolved"
        case "alertmanager", list():
            text = "\n".join(alert["annotations"]["summary"] for alert in body)
        case "json", {"text": text, "id": str()}:
            pass
        case _:
            pytest.fail(f"{name} does not take {body}")
    return text


@pytest.mark.parametrize("name", formats.BODY_FORMATS)
def test_a_key_stays_text(name, tmp_path):
    opened, ended = (shown(name, body) for body in posts(tmp_path, MARKUP, format=name))
    assert opened.count("is 50%") >= len(MARKUP)
    assert "resolved" in ended.lower()
    assert not re.search(ACTIVE, opened + ended)
    assert name in ("slack", "json") or not re.search(STYLE, opened + ended)


@pytest.mark.parametrize("name", formats.BODY_FORMATS)
@pytest.mark.parametrize(("count", "filler"), [(1, "&😀"), (30, "\\😀"), (300, "")])
def test_any_alerts_fit_one_post(name, count, filler, tmp_path):
    keys = [f"{number}{filler * 100}" for number in range(count)]
    opened, _ = (shown(name, body) for body in posts(tmp_path, keys, format=name))
    assert "high: the rate of x on 0" in opened


def test_the_default_body_keeps_its_fields_and_an_all_clear_lacks_them(tmp_path):
    first, second, clear = posts(tmp_path, ["a", "b"])
    assert first.keys() == second.keys() == {"id", "alert", "text", "row"}
    assert clear.keys() == {"id", "status", "text", "resolved"}
    assert [(end["row"]["key"], end["duration_rows"]) for end in clear["resolved"]] == [
        ("a", 1),
        ("b", 1),
    ]
    (many,) = posts(tmp_path, list("abcdefg"), send_resolved=False)
    assert (many["alert"], many["row"]["key"]) == ("high", "a")
    assert [alert["row"]["key"] for alert in many["alerts"]] == list("abcdefg")


def test_an_incident_is_resolved_by_a_later_run_and_the_key_is_not_stored(tmp_path):
    with receiver() as (url, taken):
        settings = config(tmp_path, f"{url}/hook", [], format="pagerduty")
        for x in (50, 50, 0):
            with (tmp_path / "in.jsonl").open("a") as file:
                file.write(f'{{"key": "a", "x": {x}}}\n')
            run(settings | {"checkpoint": tmp_path / "state"})
            assert len(taken["hook"]) == (1 if x else 2)
            if "model" in settings:  # a new name is no new model
                settings["models"] = {"errors": settings.pop("model")}
            assert not any(b"k" * 32 in path.read_bytes() for path in tmp_path.glob("state/*"))
    trigger, resolve = taken["hook"]
    assert (resolve["event_action"], resolve["dedup_key"]) == ("resolve", trigger["dedup_key"])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"alerts": [{"name": "other", "above": 0.9}]}, "a is no longer watched"),
        ({"expire_after": "1m"}, "a has expired"),
    ],
)
def test_an_episode_that_cannot_end_any_more_is_closed(tmp_path, change, words):
    with receiver() as (url, taken):
        settings = config(tmp_path, f"{url}/hook", [], format="slack")
        settings["model"]["time"], settings["checkpoint"] = "time", tmp_path / "state"
        for key, x, days, more in (("a", 50, [1], {}), ("b", 0, range(2, 12), change)):
            with (tmp_path / "in.jsonl").open("a") as file:
                file.writelines(json.dumps({"key": key, "x": x, "time": d}) + "\n" for d in days)
            run(settings | more)
    assert taken["hook"][-1]["text"].startswith(f"Resolved, high: {words}")


@pytest.mark.parametrize(
    "sink", [{"format": "pagerduty", "routing_key": None}, {"format": "slack", "rows": "all"}]
)
def test_settings_that_a_service_would_refuse(tmp_path, sink):
    with pytest.raises(ConfigError, match=r"routing_key|only alerts"):
        run(config(tmp_path, "http://127.0.0.1:1", [], **sink))


class Alertmanager(Server):
    def __init__(self, folder, hook):
        super().__init__(folder)
        self.url = f"http://127.0.0.1:{self.port}"
        route = {"receiver": "test", "group_wait": "10ms", "group_interval": "50ms"}
        receivers = [{"name": "test", "webhook_configs": [{"url": hook}]}]
        (self.folder / "am.yml").write_text(json.dumps({"route": route, "receivers": receivers}))

    def command(self):
        listening = [f"--web.listen-address=127.0.0.1:{self.port}", "--cluster.listen-address="]
        files = ["--config.file=am.yml", "--storage.path=."]
        return [program("prometheus-alertmanager"), *listening, *files]

    def firing(self):
        with urllib.request.urlopen(f"{self.url}/api/v2/alerts") as answer:
            return [alert["labels"] for alert in json.load(answer)]


def test_a_real_alertmanager_fires_is_reminded_and_resolves(tmp_path, monkeypatch):
    monkeypatch.setattr(formats.Alertmanager, "repeat_seconds", 0.1)
    labels = {"alertname": "high", "source": "web", "key": "<!channel> é"}
    with receiver() as (hook, taken), Alertmanager(tmp_path / "am", f"{hook}/am") as manager:
        settings = config(tmp_path, manager.url, [], format="alertmanager", group=False)
        settings["sources"]["web"]["follow"] = True

        def send(x, status):
            with (tmp_path / "in.jsonl").open("a") as file:
                file.write(json.dumps({"key": labels["key"], "x": x}) + "\n")
            wait_until(lambda: any(body["status"] == status for body in taken.get("am", ())))

        with running(settings):
            send(50, "firing")
            assert manager.firing() == [labels]
            send(0, "resolved")
            assert manager.firing() == []
            assert "Resolved after" in taken.pop("am")[-1]["alerts"][0]["annotations"]["summary"]
            send(50, "firing")
            manager.restart()  # it keeps no alerts
            wait_until(lambda: manager.firing() == [labels])
