"""docs/on-call.md as it is written, with its paths in a scratch folder, against real nginx."""

import contextlib
import getpass
import grp
import http.client
import http.server
import json
import os
import re
import signal
import sqlite3
import subprocess
import threading
from pathlib import Path

import pytest

from stream_bayes import api
from stream_bayes.cli.states import show
from tests.live.rotation import logrotate
from tests.live.servers import Server, free_port, program, wait_until
from tests.live.taps import running

PAGE = (Path(__file__).parents[2] / "docs" / "on-call.md").read_text("utf-8")


def saved(language, root):
    """The page's block in that language, as a file whose paths lead below `root`."""
    (text,) = re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)
    path = root / {"ini": "stream-bayes.service"}.get(language, f"web.{language}")
    path.write_text(re.sub("/(var|etc|opt)/", rf"{root}/\1/", text))
    path.chmod(0o644)
    return path


class Shop(Server):
    """Any address with `?fail` gets a 503."""

    def command(self):
        folder, kinds = self.folder, ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (folder / "nginx.conf").write_text(
            f"""daemon off; master_process off; pid {folder}/pid; events {{}}
            http {{
                {" ".join(f"{kind}_temp_path {folder}/temp;" for kind in kinds)}
                access_log {folder}/access.log;
                server {{
                    listen 127.0.0.1:{self.port};
                    if ($args = fail) {{ return 503; }}
                    return 200 ok;
                }}
            }}"""
        )
        return [program("nginx"), "-e", folder / "error.log", "-c", folder / "nginx.conf"]

    def visit(self, path, times):
        for _ in range(times):
            status_of(self.port, path)


def status_of(port, path):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as link:
        link.request("GET", path)
        return link.getresponse().status


@pytest.fixture
def posts(monkeypatch):
    taken = []

    class Slack(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            taken.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(200)
            self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Slack) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("ALERT_URL", f"http://127.0.0.1:{server.server_port}/hook")
        yield taken
        server.shutdown()


def test_an_outage_behind_nginx_is_posted_and_kept(tmp_path, posts, capsys):
    config, port = saved("yaml", tmp_path), free_port()
    config.write_text(config.read_text().replace("8050", str(port)))
    state, logs = tmp_path / "var/lib/stream-bayes", tmp_path / "var/log"

    def has_position():
        with contextlib.suppress(OSError):
            return b"access.log" in (state / "state/checkpoint.zip").read_bytes()

    with Shop(logs / "nginx") as shop:
        shop.visit("/before?fail", 50)
        assert "(errors)" in api.check(config) and not state.exists()
        with running(config) as outcome:
            wait_until(lambda: outcome.done() or has_position(), 200)
            shop.visit("/checkout", 60)
            shop.visit("/items/7", 30)
            shop.visit("/items/8?fail", 1)
            logrotate(logs / "nginx/access.log", "create")
            shop.process.send_signal(signal.SIGUSR1)
            shop.visit("/checkout?fail", 40)
            wait_until(lambda: outcome.done() or "errors above" in "".join(posts), 200)
            wait_until(lambda: status_of(port, "/healthz") == 200)
            shop.visit("/last", 1)
            wait_until(lambda: b"/last" in (state / "state/checkpoint.zip").read_bytes())

    (post,) = (post for post in posts if "errors above 5%" in post)
    assert "errors on /checkout rose from 0% to" in post
    alerts = (logs / "stream-bayes/alerts.jsonl").read_text().splitlines()
    assert [json.loads(line)["route"] for line in alerts if "errors above" in line] == ["/checkout"]
    with contextlib.closing(sqlite3.connect(state / "web.db")) as database:
        query = "SELECT route, max(step) FROM posteriors WHERE model = 'errors' GROUP BY route"
        assert dict(database.execute(query)) == {"/checkout": 100, "/items/:id": 31, "/last": 1}
    capsys.readouterr()
    show(state / "state", key=["/checkout"])
    assert "/checkout" in (shown := capsys.readouterr().out) and "/last" not in shown

    rules = saved("logrotate", tmp_path)
    owner = f"su {getpass.getuser()} {grp.getgrgid(os.getgid()).gr_name}"
    rules.write_text(rules.read_text().replace("su stream-bayes stream-bayes", owner))
    subprocess.run([program("logrotate"), "-f", "-s", tmp_path / "rotated", rules], check=True)
    assert (logs / "stream-bayes/alerts.jsonl.1").read_text().splitlines() == alerts


def test_systemd_accepts_the_unit(tmp_path):
    command = tmp_path / "opt/stream-bayes/bin/stream-bayes"
    command.parent.mkdir(parents=True)
    command.touch(0o755)
    verify = [program("systemd-analyze"), "verify", saved("ini", tmp_path)]
    done = subprocess.run(verify, capture_output=True, text=True)
    assert done.returncode == 0 and "stream-bayes.service" not in done.stderr, done.stderr
