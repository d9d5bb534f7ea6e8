"""The dashboard over HTTP."""

import asyncio
import http.client
import json
import socket
from functools import partial
from types import SimpleNamespace
from urllib.parse import quote, urlsplit

import pytest
from prometheus_client.parser import text_string_to_metric_families

from stream_bayes import run
from stream_bayes.errors import OutputError
from stream_bayes.views.snapshots import Snapshots
from tests.views.support import append, config_of, eventually, serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dashboard")
    table = {"2 job": ['a"\\b', 'a"\\b', "c", "d", "d"], "x": ["1", "3", "5", "", "oops"]}
    sink = {"type": "dashboard", "port": 0, "allowed_hosts": ["Stats.example"]}
    more = {"model": {"by": ["2 job"]}, "checkpoint": str(folder / "state")}
    config = config_of(folder, table, [sink | {"max_metric_series": 1}], follow=True, **more)
    with serving(config) as address:
        server = folder, urlsplit(address)
        wanted = ("\nstream_bayes_posterior_mean{", "\nstream_bayes_checkpoint_age_seconds ")
        eventually(lambda: all(name in ask(server, "/metrics")[1] for name in wanted))
        yield server


def ask(server, path, method="GET", **headers):
    connection = http.client.HTTPConnection(server[1].netloc, timeout=60)
    try:
        connection.request(method, path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()


def test_metrics_hold_the_posteriors_up_to_their_cap(server):
    text = ask(server, "/metrics")[1]
    samples = [s for family in text_string_to_metric_families(text) for s in family.samples]
    found = {s.name.removeprefix("stream_bayes_"): s for s in samples}
    assert sum(s.name.endswith("posterior_mean") for s in samples) == 1
    assert found["posterior_mean"].labels == {"source": "data", "key_2_job": 'a"\\b'}
    expected = {"posterior_mean": 2, "posterior_upper": 14.7062, "posteriors_left_out": 1}
    expected |= {"rows_missing_total": 1, "rows_refused_total": 1}
    assert {name: found[name].value for name in expected} == pytest.approx(expected, abs=1e-4)
    assert 0 <= found["checkpoint_age_seconds"].value < 600
    assert 0 <= found["lag_seconds"].value < 600


def test_a_key_is_answered_as_json(server):
    path = "/key?key=" + quote('a"\\b')
    (row,) = json.loads(ask(server, path)[1])
    assert [row[name] for name in ("source", "2 job", "n", "mean")] == ["data", 'a"\\b', 2, 2]
    status, text = ask(server, "/key?key=nowhere")
    assert (status, "no key 'nowhere'" in json.loads(text)["error"]) == (404, True)
    assert ask(server, "/key")[0] == 400


def test_it_only_reads_and_only_for_its_own_host_names(server):
    assert server[1].hostname == "127.0.0.1"
    assert ask(server, "/healthz") == (200, "ok\n")
    for host in ("localhost:1", "[::1]:80", "stats.example"):
        assert ask(server, "/", Host=host)[0] == 200
    for path in ("/", "/view", "/metrics", "/healthz", "/rows", "/key"):
        for host in ("other.example", "localhost.other.example", ""):
            assert ask(server, path, Host=host)[0] == 403
        assert ask(server, path, "POST")[0] == 405
    for query in (
        "pick=nonsense&pick=[1]&pick=[]&search=%5B(%00",
        f"page=-1&events={'9' * 5000}&sort=--&model=x",
        f"pick={quote(json.dumps(['data', 'long' * 9000]))}&sort=name&search=nothing",
    ):
        assert ask(server, f"/view?{query}")[0] == ask(server, f"/rows?{query}")[0] == 200


def test_readers_that_never_read_hold_nothing_up(server):
    folder, url = server
    stuck = [socket.create_connection((url.hostname, url.port)) for _ in range(8)]
    for reader in stuck:
        reader.sendall(b"GET / HTTP/1.1\r\nHost: localhost\r\n\r\n" * 12)
    append(folder, "c,7\n")
    eventually(lambda: json.loads(ask(server, "/rows?search=c")[1])["n"] == [2])
    for reader in stuck:
        reader.close()


def test_a_busy_run_s_own_work_does_not_put_off_the_next_board(monkeypatch):
    """On these clocks a board takes 5 ms, while other threads take two seconds."""
    clocks = {"monotonic": 1.0, "process_time": 0.0, "thread_time": 0.0}
    readers = {name: partial(clocks.get, name) for name in clocks}
    monkeypatch.setattr("stream_bayes.views.snapshots.time", SimpleNamespace(**readers))
    snapshots = Snapshots(readers["monotonic"])

    def board():
        clocks["process_time"] += 2
        clocks["thread_time"] += 0.005
        return clocks["monotonic"]

    async def after_half_a_second():
        clocks["monotonic"] += 0.5
        asyncio.get_running_loop().call_soon(snapshots.offer, board)
        return (await snapshots.fresh())[1]

    assert [asyncio.run(after_half_a_second()) for _ in range(4)] == [1.5, 2, 2.5, 3]


def test_a_port_in_use_gets_a_message(server, tmp_path):
    with pytest.raises(OutputError, match="another `port`"):
        run(config_of(tmp_path, {"x": [1]}, [{"type": "dashboard", "port": server[1].port}]))


def test_the_dashboard_shows_posteriors_during_a_replay(tmp_path):
    config = {
        "sources": {"panel": {"type": "survey", "mean": 5, "noise": 1, "size": 10**10}},
        "model": {"type": "normal_gamma", "value": "answer"},
        "sinks": [{"type": "dashboard", "port": 0}],
    }
    with serving(config) as address:
        server = tmp_path, urlsplit(address)
        view = eventually(lambda: json.loads(ask(server, "/view")[1]).get("view", {}).get("picked"))
    assert (view[0]["key"], round(view[0]["mean"])) == (["panel"], 5)
