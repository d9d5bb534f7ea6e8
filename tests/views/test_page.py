"""The report and the dashboard, in Chromium and over HTTP."""

import http.client
import json
import socket
from urllib.parse import urlsplit

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_bayes import run
from stream_bayes.errors import OutputError
from tests.views.support import (
    TRICKY_KEYS,
    address,
    append,
    config_of,
    data_of,
    eventually,
    running,
    texts,
)

ROW = "#latest tbody tr"
SHOWN_KEYS = [key.replace("\x1b", r"\x1b") for key in TRICKY_KEYS]


def many_keys(count, rows=5):
    keys = [*TRICKY_KEYS, *(f"key-{i}" for i in range(count))] * rows
    return {"key": keys, "x": np.random.default_rng(0).normal(size=len(keys))}


def find(browser, selector):
    return browser.find_element("css selector", selector)


def check_keys_stay_text(browser, title):
    assert texts(browser, f"{ROW} td:nth-child(2)")[:6] == SHOWN_KEYS
    legend = texts(browser, "#mean .legendtext")
    assert [text.rstrip("…")[:29] for text in legend] == [key[:29] for key in SHOWN_KEYS]
    assert not texts(browser, "main img, main script, #latest b")
    assert browser.title == title


def hover_text(browser):
    last = "{curveNumber: 1, pointNumber: document.getElementById('mean').data[1].x.length - 1}"
    browser.execute_script(f"Plotly.Fx.hover('mean', [{last}])")
    return " ".join(texts(browser, "#mean .hovertext"))


def test_the_report_of_a_tailed_file_works_offline(tmp_path, browser):
    path, title = tmp_path / "report.html", "</title><b>$style"
    sinks = [{"type": "report", "path": str(path), "refresh": "100ms", "title": title}]
    with running(tmp_path, config_of(tmp_path, many_keys(150), sinks, follow=True)):
        eventually(path.exists)
        append(tmp_path, "late,1\nlate,2\nlate,6\nlate,\nlate,oops\n")
        eventually(lambda: data_of(path)["counts"][0]["read"] == 785)
    browser.get(path.as_uri())
    check_keys_stay_text(browser, title)
    assert not browser.execute_script("return performance.getEntriesByType('resource')")
    assert texts(browser, "#tiles dd") == ["157", "783", "1", "1"]

    find(browser, "#search").send_keys("LATE")
    assert texts(browser, f"{ROW} td")[1:4] == ["late", "3", "3.0000"]
    find(browser, ROW).click()
    assert texts(browser, "#mean .legendtext") == ["late"]
    assert texts(browser, "#density .legendtext") == ["2 rows", "3 rows"]
    assert "3 (-3.572" in hover_text(browser)  # 3 - 4.303 * sqrt(7 / 3)


def test_the_report_gives_the_audit_in_words(tmp_path, browser):
    survey = {"type": "survey", "mean": 5, "noise": 1}
    sources = {"panel": survey | {"size": 5000, "bias": 1}, "trusted": survey | {"size": 200}}
    path = tmp_path / "report.html"
    model, sinks = {"type": "normal_gamma", "value": "answer"}, [{"type": "report", "path": path}]
    run({"sources": sources, "model": model, "audit": {"anchor": "trusted"}, "sinks": sinks})
    browser.get(path.as_uri())
    (finding,) = texts(browser, "#findings li")
    assert "panel: biased by +" in finding
    assert "5,000 answers are worth" in finding
    assert texts(browser, "#mean .legendtext") == ["panel", "trusted", "fused", "truth"]


def test_the_report_says_what_is_not_known_yet(tmp_path, browser):
    path = tmp_path / "report.html"
    table, sinks = {"key": ["a", "b"], "x": [1, 2]}, [{"type": "report", "path": path}]
    run(config_of(tmp_path, table, sinks, compare={"arms": "key"}))
    browser.get(path.as_uri())
    assert texts(browser, "#findings li") == ["ComparisonNo winner is decided yet."]
    for chart in ("#density", "#variance"):
        assert texts(browser, f"{chart} text") == ["Nothing to draw yet"]
    assert texts(browser, "#mean .legendtext") == ["a", "b"]


def test_a_report_of_many_long_keys_stays_small(tmp_path):
    keys = np.char.add(np.arange(30_000).astype(str), "<é" * 40)
    path = tmp_path / "report.html"
    table = {"key": np.tile(keys, 3), "x": np.random.default_rng(0).normal(size=90_000)}
    run(config_of(tmp_path, table, [{"type": "report", "path": path}]))
    assert path.stat().st_size < 10e6
    assert data_of(path)["total"] == 30_000


def test_the_dashboard_follows_a_tailed_file_through_a_restart(tmp_path, browser):
    sinks = [{"type": "dashboard", "port": 0}]
    more = {"checkpoint": str(tmp_path / "state"), "alerts": [{"name": "<i>high", "above": 50}]}
    config = config_of(tmp_path, many_keys(2000), sinks, follow=True, **more)
    with running(tmp_path, config):
        browser.get(url := address(tmp_path))
        eventually(lambda: texts(browser, "#tiles dd")[:1] == ["2,006"])
        check_keys_stay_text(browser, "Posteriors")
        loaded = browser.execute_script("return performance.getEntriesByType('resource')")
        assert all(entry["name"].startswith(url) for entry in loaded)

        append(tmp_path, "late,99\nlate,100\nlate,101\n")
        eventually(lambda: "alert: <i>high" in texts(browser, "#events td"))
        find(browser, "#search").send_keys("KEY-1999")
        eventually(lambda: texts(browser, f"{ROW} td:nth-child(2)") == ["key-1999"])
        find(browser, ROW).click()
        eventually(lambda: "5 rows" in texts(browser, "#density .legendtext"))
        assert "n = 5" in hover_text(browser)
        assert not browser.get_log("browser")

    eventually(lambda: texts(browser, "#connection") == ["reconnecting…"])
    append(tmp_path, "key-1999,0\n")
    sinks[0]["port"] = urlsplit(url).port
    with running(tmp_path, config):
        eventually(lambda: "6 rows" in texts(browser, "#density .legendtext"))
        assert "5 rows" in texts(browser, "#density .legendtext")  # from before the restart
        assert texts(browser, "#connection") == ["live"]
        browser.get("about:blank")
    assert all(entry["source"] == "network" for entry in browser.get_log("browser"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    table = {"2 job": ['a"\\b', 'a"\\b', "c", "d", "d"], "x": ["1", "3", "5", "", "oops"]}
    sink = {"type": "dashboard", "port": 0, "allowed_hosts": ["Stats.example"]}
    more = {"model": {"by": ["2 job"]}, "checkpoint": str(folder / "state")}
    config = config_of(folder, table, [sink | {"max_metric_series": 1}], follow=True, **more)
    with running(folder, config):
        yield folder, urlsplit(address(folder))


def ask(server, path, method="GET", **headers):
    connection = http.client.HTTPConnection(server[1].netloc, timeout=60)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_metrics_hold_the_posteriors_up_to_their_cap(server):
    text = eventually(lambda: "posterior_mean{" in (text := ask(server, "/metrics")[1]) and text)
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    found = {s.name.removeprefix("stream_bayes_"): s for s in samples}
    assert len(found) == len(samples)
    assert found["posterior_mean"].labels == {"source": "data", "key_2_job": 'a"\\b'}
    expected = {"posterior_mean": 2, "posterior_upper": 14.7062, "posteriors_left_out": 1}
    expected |= {"rows_missing_total": 1, "rows_refused_total": 1}
    assert {name: found[name].value for name in expected} == pytest.approx(expected, abs=1e-4)
    assert 0 <= found["checkpoint_age_seconds"].value < 600
    assert 0 <= found["lag_seconds"].value < 600


def test_it_only_reads_and_only_for_its_own_host_names(server):
    assert server[1].hostname == "127.0.0.1"
    assert ask(server, "/healthz") == (200, "ok\n")
    for host in ("localhost:1", "[::1]:80", "stats.example"):
        assert ask(server, "/", Host=host)[0] == 200
    for path in ("/", "/view", "/metrics", "/healthz", "/scripts/page.js"):
        for host in ("other.example", "localhost.other.example", ""):
            assert ask(server, path, Host=host)[0] == 403
        assert ask(server, path, "POST")[0] == 405
    assert ask(server, "/scripts/..%2Fpage.py")[0] == 404
    assert ask(server, "/view?pick=nonsense,,-1&search=%5B(%00")[0] == 200


def test_readers_that_never_read_hold_nothing_up(server):
    folder, url = server
    stuck = [socket.create_connection((url.hostname, url.port)) for _ in range(8)]
    for reader in stuck:
        reader.sendall(b"GET /scripts/plotly.min.js HTTP/1.1\r\nHost: localhost\r\n\r\n" * 3)
    append(folder, "c,7\n")

    def rows():
        return json.loads(ask(server, "/view?search=c")[1]).get("view", {}).get("rows", [])

    eventually(lambda: [row[3] for row in rows()] == ["2"])
    for reader in stuck:
        reader.close()


def test_a_port_in_use_gets_a_message(server, tmp_path):
    with pytest.raises(OutputError, match="another `port`"):
        run(config_of(tmp_path, {"x": [1]}, [{"type": "dashboard", "port": server[1].port}]))


def test_the_dashboard_shows_posteriors_during_a_replay(tmp_path):
    config = {
        "sources": {"panel": {"type": "survey", "mean": 5, "noise": 1, "size": 10**10}},
        "model": {"type": "normal_gamma", "value": "answer"},
        "sinks": [{"type": "dashboard", "port": 0}],
    }
    with running(tmp_path, config):
        server = tmp_path, urlsplit(address(tmp_path))
        (row,) = eventually(lambda: json.loads(ask(server, "/view")[1]).get("view", {}).get("rows"))
    assert (row[1], round(float(row[4]))) == ("panel", 5)
