"""Reports of many keys, events and models, and of each analysis, in Chromium."""

import time
from types import SimpleNamespace

import numpy as np

from stream_bayes import run
from tests.views.stories import CHARTED, NAMES, line_of
from tests.views.support import (
    ERROR_RATE,
    append,
    config_of,
    data_of,
    eventually,
    report_to,
    services,
    serving,
)

BROWSER = "chromium"


def test_one_key_among_20_000_that_hold_its_name_comes_first_with_its_history(browser, tmp_path):
    keys = [*(f"user-1{number}" for number in range(20_000)), "user-1"]
    table = {"key": keys * 2 + keys[:-1], "x": np.arange(60_002) % 7}
    run(config_of(tmp_path, table, [report_to(path := tmp_path / "report.html")]))
    assert all(len(chart["history"]["step"]) > 1 for chart in data_of(path)["charts"])
    assert len(data_of(path)["charts"]) == 20_001
    browser.open(path)
    assert browser.text("#latest .pager .note") == "1 to 20 of 20,001"
    browser.open(f"{path.as_uri()}#search=USER-1")
    assert browser.texts(NAMES)[:2] == ["user-1", "user-10"]
    assert browser.texts(CHARTED) == ["user-1"]
    first, second = table["x"][[20_000, 40_001]]
    assert line_of(browser).tolist() == [[1, first], [2, (first + second) / 2]]
    assert browser.texts("#density .legend li") == ["latest, after 2 rows"]


def test_a_report_that_has_no_room_for_all_says_so(browser, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_bayes.views.report._MOST_BYTES", 1_300_000)
    random = np.random.default_rng(0)
    keys = [random.bytes(100).hex() for _ in range(3000)]
    table = {"key": keys * 3, "x": random.normal(size=9000)}
    run(config_of(tmp_path, table, [report_to(path := tmp_path / "report.html")]))
    assert 1_100_000 < path.stat().st_size < 1_301_000
    browser.open(path)
    assert f"room for {len(data_of(path)['rows']):,} of 3,000" in browser.text("#latest .note")


def test_every_event_can_be_reached(browser, tmp_path):
    alerts, path = [{"when": "mean", "above": 0.5}], tmp_path / "report.html"
    table = {"x": [1, 0] * 450}
    run(config_of(tmp_path, table, [report_to(path)], model={"window": 1}, alerts=alerts))
    browser.open(path)
    browser.click("#events [aria-label='Last page']")
    assert browser.text("#events .pager .note") == "441 to 450 of 450"
    assert browser.texts("#events td")[-3:-1] == ["row 1", "Ended at row 2, after 1 row"]
    assert "Zoom in to see 150 earlier marks." in browser.texts("#history li")


def test_the_page_opens_on_the_model_with_an_alert_and_reaches_the_others(browser, tmp_path):
    config = config_of(tmp_path, services(310), [report_to(path := tmp_path / "report.html")])
    del config["model"]
    keyed = {"value": "errors", "by": ["service"]}
    models = {
        "tail": keyed | {"type": "quantile", "q": [0.5, 0.9]},
        "count": keyed | {"type": "normal_gamma", "anomalies": True},
        "rate<b>": ERROR_RATE,
    }
    run(config | {"models": models})
    browser.open(path)
    assert browser.texts("nav [aria-current=true]") == ["rate<b>1 open alert"]
    browser.click("nav button", "tail")
    assert browser.text("h2") == "Quantile of errors, by service"
    assert browser.texts(NAMES)[:2] == ["auth / 0.5", "auth / 0.9"]
    assert "rate<b>, checkout" in browser.text("#attention .alert")
    browser.click("#attention .name", "count, checkout")
    assert browser.texts("#history li") == ["checkout", "◆ anomaly"]


def test_the_latest_anomaly_is_charted_alone_and_told_with_its_value(browser, tmp_path):
    x = np.random.default_rng(0).normal(10, 1, 8 * 600)
    x[-3] = 1234.5
    table, path = {"key": list("abcdefgh") * 600, "x": x}, tmp_path / "report.html"
    run(config_of(tmp_path, table, [report_to(path)], anomalies=True))
    browser.open(path)
    assert browser.texts(CHARTED) == ["f"]
    assert "was seen at row 600. The value was 1,234.5." in browser.text("#attention li")


def test_an_experiment_names_its_control_its_lift_and_whether_to_stop(browser, tmp_path):
    table = {"country": ["DE", "DE", "NL", "NL"], "arm": ["old", "new"] * 2}
    table |= {"x": [100, 102, 1000, 1500], "of": [2000, 2000, 20_000, 20_000]}
    model = {"type": "beta_binomial", "trials": "of", "by": ["country", "arm"]}
    path = tmp_path / "report.html"
    run(config_of(tmp_path, table, [report_to(path)], model=model, compare={"arms": "arm"}))
    browser.open(path)
    decided, undecided = browser.texts("#attention li")
    assert all(words in decided for words in ("Against old, for country NL", "+50%", "Ship new"))
    assert all(words in undecided for words in ("country DE", "not settled", "Go on"))
    assert [text for text in browser.texts("#latest td.text") if "Control" in text] == [
        "DE / oldControl",
        "NL / oldControl",
    ]
    assert "+50.0%" in browser.texts("#latest td")


def test_an_audit_is_told_in_plain_words(browser, tmp_path):
    survey = {"type": "survey", "mean": 5, "noise": 1}
    sources = {"panel": survey | {"size": 5000, "bias": 1}, "trusted": survey | {"size": 200}}
    model, title = {"type": "normal_gamma", "value": "answer"}, "</title><b>$style"
    sinks = [report_to(path := tmp_path / "report.html", title=title)]
    run({"sources": sources, "model": model, "audit": {"anchor": "trusted"}, "sinks": sinks})
    browser.open(path)
    combined, finding = browser.texts("#attention li")
    assert "all sources combined: trusting trusted, the mean is" in combined
    assert "trustedTrusted" in browser.texts("#latest td.text")
    assert "panel: biased by +" in finding
    assert "5,000 answers are worth" in finding
    assert browser.texts(CHARTED) == ["panel", "trusted", "all sources combined"]
    assert browser.text("h1") == title


def test_a_dashboard_answers_as_the_report_does(browser, tmp_path):
    random = np.random.default_rng(0)
    table = {"key": [f"Host-{n}" for n in range(1, 61)] * 3, "x": random.normal(size=180)}
    table["key"].append("once")
    table["x"] = [*table["x"], 50]
    alerts, path = [{"when": "mean", "above": 1.2}], tmp_path / "report.html"
    sinks = [{"type": "dashboard", "port": 0}]
    run(config_of(tmp_path, table, [report_to(path)], alerts=alerts))
    with serving(config_of(tmp_path, table, sinks, alerts=alerts, follow=True)) as address:
        browser.open(address)
        eventually(lambda: "once" in browser.texts(NAMES))
        for question in ("", "sort=name&page=2", "sort=lower&page=99", "search=host-1&sort=-mean"):
            shown = []
            for page in (path.as_uri(), address):
                browser.open(f"{page}#{question}")
                shown.append(browser.texts("#attention li, tr[data-id], #history li, #side li"))
            assert shown[0] == shown[1]
        browser.leave()


def test_a_dashboard_says_when_rows_are_bad_and_when_they_stop(browser, tmp_path, monkeypatch):
    sinks = [{"type": "dashboard", "port": 0}, report_to(tmp_path / "report.html", refresh="50ms")]
    with serving(config_of(tmp_path, {"x": [1, 2]}, sinks, follow=True)) as address:
        browser.open(address)
        good = eventually(lambda: "UTC" in (cell := browser.texts("#counts td")[-1]) and cell)

        def after_more(line, words):
            append(tmp_path, line)
            return browser.text("#status .feed") == words

        eventually(
            lambda: after_more("oops\n", f"Only bad rows are coming; last good row at {good}")
        )
        eventually(lambda: after_more("3\n", "Live"))
        later = SimpleNamespace(time=lambda: time.time() + 3 * 86_400)
        monkeypatch.setattr("stream_bayes.views.page_data.time", later)
        eventually(
            lambda: browser.text("#status .feed").startswith("No rows for 3 days; last good")
        )
        browser.leave()
    browser.open(tmp_path / "report.html")
    assert browser.text("#status .feed").startswith("Saved at")
