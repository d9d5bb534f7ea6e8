"""Counts the posts that one outage across 40 routes sends, for docs/webhooks.md.

python -m scripts.simulate_outage [--live]
"""

import contextlib
import json
import logging
import sys
import tempfile
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import polars as pl

from scripts.simulation import print_table
from stream_bayes import run

FORMATS = ("json", "slack", "alertmanager", "pagerduty")
ROUTES = 40


def requests(seconds, per_second, outage, *, skewed=False, seed=0):
    """1% of requests fail, and 20% in the outage. Skewed routes get traffic by Zipf's law."""
    rng = np.random.default_rng(seed)
    at = np.arange(seconds * per_second) / per_second
    shares = 1 / np.arange(1, ROUTES + 1) ** skewed
    routes = rng.choice(ROUTES, len(at), p=shares / shares.sum())
    failed = rng.random(len(at)) < np.where((outage[0] <= at) & (at < outage[1]), 0.2, 0.01)
    start = datetime(2027, 1, 4, 10, tzinfo=UTC)
    return pl.DataFrame({"at": at, "route": routes, "status": 200 + 300 * failed}).select(
        time=(start + pl.duration(milliseconds=1000 * pl.col("at"))).dt.strftime("%FT%T%.3fZ"),
        route=pl.format("/route/{}", "route"),
        status="status",
    )


@contextlib.contextmanager
def receiver():
    """Gives its address, and the bodies that it takes for each path."""
    taken = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            taken.setdefault(self.path[1:], []).append(body)
            self.send_response_only(200)
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}", taken
        server.shutdown()


def config(path, url, window, **source):
    sinks = [{"type": "webhook", "url": f"{url}/{name}", "format": name} for name in FORMATS]
    sinks[-1]["routing_key"] = "0" * 32
    sinks.append({"type": "webhook", "url": f"{url}/each", "group": False})
    model = {"type": "beta_binomial", "value": "status >= 500", "by": "route", "time": "time"}
    rules = [{"above": 0.02, "probability": 0.999}]
    return {
        "sources": {"web": {"type": "file", "path": path, **source}},
        "models": {"errors": model | {"window": window, "alerts": rules}},
        "sinks": sinks,
    }


def replayed(frame, window=500):
    with tempfile.TemporaryDirectory() as folder, receiver() as (url, taken):
        frame.write_csv(path := Path(folder, "web.csv"))
        run(config(path, url, window))
    return taken


def live(frame, per_second, window=500):
    with tempfile.TemporaryDirectory() as folder, receiver() as (url, taken):
        path, stop = Path(folder, "web.jsonl"), threading.Event()
        path.touch()
        settings = config(path, url, window, follow=True) | {"checkpoint": Path(folder, "state")}
        running = threading.Thread(target=run, args=(settings,), kwargs={"stop": stop})
        running.start()
        for rows in frame.iter_slices(per_second // 10):
            with path.open("ab") as file:
                rows.write_ndjson(file)
            time.sleep(0.1)
        stop.set()
        running.join()
    return taken


def main():
    logging.getLogger("stream_bayes").setLevel(logging.ERROR)
    cases = {
        "A replay, with even traffic": replayed(requests(3600, 200, (900, 1500))),
        "A replay, with Zipf's traffic": replayed(requests(3600, 200, (900, 1500), skewed=True)),
    }
    if "--live" in sys.argv:
        cases["Live, at ten times the speed"] = live(requests(180, 2000, (45, 105)), 2000)
    print_table(
        ["Posts", *(f"`{name}`" for name in FORMATS), "`group: false`"],
        (
            [case, *(str(len(taken[name])) for name in (*FORMATS, "each"))]
            for case, taken in cases.items()
        ),
    )


if __name__ == "__main__":
    main()
