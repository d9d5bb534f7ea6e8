import json
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from stream_bayes import run
from stream_bayes.errors import ConfigError
from tests.support import COMMAND

SECRET = "very-secret-path"


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        server.attempts.append((body, self.headers))
        server.answering.wait(60)
        status = server.statuses.pop(0) if server.statuses else server.status
        if status == 200:
            server.taken.append(body)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.attempts, server.taken, server.statuses, server.status = [], [], [], 200
        server.answering = threading.Event()
        server.answering.set()
        server.url = f"http://127.0.0.1:{server.server_port}/{SECRET}"
        server.handle_error = lambda *_: None  # a client that timed out has gone
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.answering.set()
        server.shutdown()


def config(folder, server, lines="key,x\n007,50\n", source=None, **webhook):
    (folder / "in.csv").write_text(lines)
    return {
        "sources": {"data": {"type": "file", "path": str(folder / "in.csv")} | (source or {})},
        "model": {"type": "beta_binomial", "value": "x", "trials": 100, "by": "key"},
        "alerts": [{"name": "high", "above": 0.1}],
        "sinks": [{"type": "webhook", "url": server.url} | webhook],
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
    assert server.taken[1]["text"].startswith("high: source data, key &lt;!channel&gt;")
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
    assert "dropped 2 alerts" in caplog.text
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
