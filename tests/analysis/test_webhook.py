import json
import ssl
import subprocess
import threading
import time
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stream_bayes import run
from stream_bayes.errors import ConfigError
from stream_bayes.sinks.webhook import outbox, poster, sink
from tests.live.servers import careless_certificate, strict_tls
from tests.live.taps import running
from tests.support import COMMAND

SECRET = "very-secret-path"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.attempts.append((body, self.headers))
        server.times.append(time.monotonic())
        server.answering.wait(60)
        time.sleep(server.delay)
        status = server.statuses.pop(0) if server.statuses else server.status
        if status == 200:
            server.taken.append(body)
        self.send_response_only(status)
        for header in {"Location": "/elsewhere", **server.headers}.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.attempts, server.taken, server.statuses, server.status = [], [], [], 200
        server.times, server.delay, server.headers = [], 0, {}
        server.answering = threading.Event()
        server.answering.set()
        server.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        server.handle_error = lambda *_: None  # a client that timed out has gone
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


def config(folder, server, lines="key,x\n007,50\n", source=None, **more):
    (folder / "in.csv").write_text(lines)
    return {
        "sources": {"data": {"type": "file", "path": str(folder / "in.csv")} | (source or {})},
        "model": {"type": "beta_binomial", "value": "x", "trials": 100, "by": "key"},
        "alerts": [{"name": "high", "above": 0.1}],
        "sinks": [{"type": "webhook", "url": server.url} | more],
    }


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_each_alert_is_posted_with_its_key_as_text(tmp_path, server):
    lines = "key,x\n007,50\n007,50\nquiet,1\n<!channel>,50\n"
    run(config(tmp_path, server, lines, headers={"Authorization": "Bearer t"}))
    assert [body["row"]["key"] for body in server.taken] == ["007", "<!channel>"]
    assert server.taken[0]["row"]["mean"] == 0.5
    assert server.taken[1]["text"] == "high: the rate of x on &lt;!channel&gt; is 50% at step 1"
    body, headers = server.attempts[0]
    assert (headers["Authorization"], headers["Idempotency-Key"]) == ("Bearer t", body["id"])


def test_failures_are_retried_and_refusals_are_not(tmp_path, server, caplog):
    server.statuses = [503, 429, 200, 404, 302]
    run(config(tmp_path, server, "key,x\na,50\nb,50\nc,50\nd,50\n"))
    assert [body["row"]["key"] for body, _ in server.attempts] == list("aaabcd")
    assert len({body["id"] for body, _ in server.attempts}) == 4
    assert "2 posts to the webhook were refused" in caplog.text
    assert SECRET not in caplog.text


def test_a_silent_server_stalls_nothing_and_the_next_run_sends_what_waited(
    tmp_path, server, caplog
):
    server.answering.clear()
    lines = "key,x\n" + "".join(f"k{key},50\n" for key in range(5))
    settings = config(tmp_path, server, lines, timeout="0.2s", max_pending=3)
    settings["checkpoint"] = tmp_path / "state"
    assert len(run(settings).final()) == 5
    assert caplog.text.count("an alert was dropped") == 2
    assert "has not taken 3 posts. The next run sends them" in caplog.text
    assert not any(SECRET.encode() in path.read_bytes() for path in (tmp_path / "state").iterdir())
    server.answering.set()
    settings["sinks"][0]["timeout"] = "30s"
    run(settings)
    assert {body["row"]["key"] for body in server.taken} == {"k0", "k1", "k2"}


def test_sigkill_neither_loses_nor_repeats_an_alert(tmp_path, server):
    settings = config(tmp_path, server, source={"follow": True}) | {"checkpoint": "state"}
    (tmp_path / "live.yaml").write_text(json.dumps(settings))

    def run_until_killed(lines, condition):
        with (tmp_path / "in.csv").open("a") as file:
            file.write(lines)
        with subprocess.Popen([*COMMAND, "run", "live.yaml"], cwd=tmp_path) as process:
            try:
                wait_for(condition)
            finally:
                process.kill()

    def receipt_says(count):
        return lambda: [path.read_text() for path in tmp_path.glob("state/*.sent")] == [str(count)]

    server.status = 503
    run_until_killed("", lambda: len(server.attempts) > 1)
    server.status = 200
    run_until_killed("007,50\nb,50\n", receipt_says(2))
    run_until_killed("b,50\nc,50\n", receipt_says(3))
    assert [body["row"]["key"] for body in server.taken] == ["007", "b", "c"]
    assert server.taken[0]["id"] == server.attempts[0][0]["id"]


@pytest.mark.parametrize(("rows", "count"), [("all", 20_000), ("final", 1)])
def test_plain_rows(tmp_path, server, rows, count):
    run(config(tmp_path, server, "key,x\n" + "a,1\n" * 20_000, rows=rows, columns=["step"]))
    steps = [row["step"] for body in server.taken for row in body["rows"]]
    assert steps == list(range(20_001 - count, 20_001))


@pytest.mark.parametrize("start", ["", "ftp://127.0.0.1/", "http://me:pw@127.0.0.1/", "http://["])
def test_a_bad_url_is_refused_without_being_shown(tmp_path, server, start):
    with pytest.raises(ConfigError, match="http:// or https://") as refusal:
        run(config(tmp_path, server, url=start + SECRET))
    assert SECRET not in str(refusal.value)


@pytest.mark.parametrize("checkpoint", [None, "state"])
@pytest.mark.parametrize("rows", ["alerts", "all"])
def test_a_slow_server_does_not_hold_up_a_stop(
    tmp_path, server, monkeypatch, caplog, rows, checkpoint
):
    monkeypatch.setattr(outbox, "STOPPING_SECONDS", 0.3)
    monkeypatch.setattr(sink, "_ROWS_PER_POST", 1)
    server.delay = 0.3
    lines = "key,x\n" + "".join(f"k{key},50\n" for key in range(40))
    settings = config(tmp_path, server, lines, {"follow": True}, rows=rows, group=False)
    settings |= {"checkpoint": checkpoint and tmp_path / checkpoint, "checkpoint_every": "50ms"}
    with running(settings):
        wait_for(lambda: server.taken)
    assert len(server.taken) < 16
    assert "The webhook has not taken" in caplog.text
    if checkpoint:
        server.delay = 0
        with running(settings):
            wait_for(lambda: len({body["id"] for body in server.taken}) == 40)


@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "1"},
        {"Retry-After": formatdate(1e9 + 1, usegmt=True), "Date": formatdate(1e9, usegmt=True)},
        {"Retry-After": "Sun Sep  9 01:46:41 2001", "Date": "Sunday, 09-Sep-01 01:46:40 GMT"},
    ],
)
def test_retry_after_is_waited_out_even_at_the_end_of_a_replay(tmp_path, server, headers):
    server.statuses, server.headers = [429], headers
    run(config(tmp_path, server, timeout="0.7s"))
    assert len(server.taken) == 1
    assert server.times[1] - server.times[0] >= 1


@pytest.mark.parametrize(
    ("asked", "seconds"),
    [
        (formatdate(1e9 + 20, usegmt=True), 20),
        (formatdate(1e9 - 20, usegmt=True), 0),
        ("9" * 5000, 300),
        ("Sun, 09 Sep 99999999999999 01:46:40 GMT", 0),
        ("soon", 0),
    ],
    ids=range(5),
)
def test_retry_after_by_our_own_clock_and_odd_values(monkeypatch, asked, seconds):
    monkeypatch.setattr(poster.time, "time", lambda: 1e9)
    assert poster._retry_after({"Retry-After": asked}) == seconds


@pytest.mark.parametrize(
    ("trusted", "host", "cause"),
    [
        ("authority", "127.0.0.1", "Python 3.13 and later"),
        ("other/cert", "127.0.0.1", "SSL_CERT_FILE"),
        ("cert", "localhost", "issued for another host name"),
    ],
)
def test_a_refused_certificate_is_explained(
    tmp_path, server, monkeypatch, caplog, trusted, host, cause
):
    (tmp_path / "other").mkdir()
    for folder in (tmp_path, tmp_path / "other"):
        careless_certificate(folder)
    serving, trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER), strict_tls(tmp_path / trusted)
    serving.load_cert_chain(tmp_path / "cert", tmp_path / "key")
    if trusted == "cert":
        trusting.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    server.finish_request = lambda request, _: serving.wrap_socket(
        request, server_side=True
    ).close()
    monkeypatch.setattr(ssl, "_create_default_https_context", lambda: trusting)
    url = server.url.replace("http://127.0.0.1", f"https://{host}")
    with running(config(tmp_path, server, source={"follow": True}, url=url, timeout="0.5s")):
        wait_for(lambda: "Cannot reach" in caplog.text)
    assert cause in caplog.text
    assert host not in caplog.text


def test_a_receiver_that_fails_on_an_all_clear_still_gets_later_alerts(tmp_path, server, caplog):
    server.statuses = [200, 500, 500, 500]
    settings = config(tmp_path, server, "key,x\na,50\na,0\nb,50\n", group=False)
    settings["model"]["window"] = 1
    run(settings)
    assert [body["row"]["key"] for body in server.taken] == ["a", "b"]
    assert "set `send_resolved: false`" in caplog.text


def test_an_all_clear_outlasts_a_receiver_that_fails_on_everything(tmp_path, server):
    server.statuses = [200, *[502] * 4]
    lines = "key,x\na,50\na,0\nb,50\n"
    settings = config(tmp_path, server, lines, group=False, timeout="2m")
    settings["model"]["window"] = 1
    run(settings)
    assert [body.get("status") for body in server.taken] == [None, "resolved", None]


def test_many_all_clears_that_fail_cost_the_next_alert_few_tries(tmp_path, server):
    server.statuses = [200] * 9 + [500] * 3
    lines = "".join(f"{key},{x}\n" for x in (50, 0) for key in range(9))
    settings = config(tmp_path, server, f"key,x\n{lines}z,50\n", group=False, timeout="2m")
    settings["model"]["window"] = 1
    # With a checkpoint, all the posts are there before the first is sent.
    run(settings | {"checkpoint": str(tmp_path / "state")})
    assert [body["row"]["key"] for body in server.taken] == [*"012345678z"]
