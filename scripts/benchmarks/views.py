"""What the views cost: the summary, a large report, and an open dashboard."""

import statistics
import time

import numpy as np
import polars as pl
import psutil

from benchmarks.harness import Result
from tests.views.browsers import chromium
from tests.views.support import address, append, config_of, data_of, eventually, running

WATCH = """
const body = document.querySelector("#latest tbody");
while (body.rows[0]?.cells[5].textContent !== a[0]) await new Promise((go) => setTimeout(go, 5));
return Date.now();
"""


def table(rows, keys):
    random = np.random.default_rng(0)
    ids = random.integers(0, keys, rows)
    names = pl.Series([f"key-{i}" for i in range(keys)])
    return {"key": names[ids], "x": random.normal(ids % 10, 1).round(3)}


def replay(folder, config):
    start = time.perf_counter()
    with running(folder, config) as process:
        assert process.wait() == 0
    return time.perf_counter() - start


def report_cases(bench, browser):
    rows, keys, path = bench.rows(10_000_000), bench.rows(100_000), bench.folder / "report.html"
    work = f"{rows:,} rows, {keys:,} keys"
    config = config_of(bench.folder, table(rows, keys), [{"type": "report", "path": str(path)}])
    took = min(replay(bench.folder, config) for _ in range(min(bench.repeats, 2)))
    data = data_of(path)
    assert data["feed"]["sources"][0]["used"] == rows
    assert len(data["charts"]) == data["model"]["total"]
    yield Result(f"CSV to report, {work}, whole process", took)
    yield Result(
        f"size of the report, with every history, {work}",
        path.stat().st_size / 1e6,
        "MB",
        target="under 10",
    )

    # Once only: the browser would open it faster a second time, from its cache of scripts.
    start = time.perf_counter()
    browser.open(path)
    took = time.perf_counter() - start
    assert len(browser.texts("#history .series")) == len(browser.texts("#side .interval")) == 6
    yield Result("first opening of that report in Chromium, all drawn", took, target="under 2 s")


def cpu_seconds(process):
    times = psutil.Process(process.pid).cpu_times()
    return times.user + times.system


def dashboard_cases(bench, browser):
    """The run's CPU time goes on a steady feed, first with no browser and then with one."""
    keys, folder = bench.rows(100_000), bench.folder
    config = config_of(
        folder, table(10 * keys, keys), [{"type": "dashboard", "port": 0}], follow=True
    )
    lines = pl.DataFrame(table(500, keys)).write_csv(include_header=False)

    def share_of_a_core(process, seconds, feed=lines):
        start, before = time.perf_counter(), cpu_seconds(process)
        while time.perf_counter() < start + seconds:
            append(folder, feed)
            time.sleep(0.05)
        return 100 * (cpu_seconds(process) - before) / (time.perf_counter() - start)

    with running(folder, config) as process:
        browser.open(url := address(folder))
        eventually(lambda: f"{10 * keys:,} rows used" in browser.text("#status"))
        share_of_a_core(process, 3)
        watched = share_of_a_core(process, 8)
        browser.leave()
        share_of_a_core(process, 1)
        cost = watched - share_of_a_core(process, 8)
        work = f"{keys:,} keys, 10,000 rows a second"
        yield Result(f"an open dashboard, {work}", cost, "% of a core", target="under 10")

        browser.open(f"{url}#search=probe")
        delays = []
        for count in range(1, 11):
            share_of_a_core(process, 0.1 + 0.04 * count)
            sent = time.time()
            append(folder, f"probe,{count}\n")
            delays.append(browser.run(WATCH, str(count)) / 1000 - sent)
        yield Result(f"a new row to the page, {work}, median", statistics.median(delays))
        yield Result("the same, slowest of 10", max(delays), target="under 1 s")
        browser.leave()


def cases(bench):
    with chromium(bench.folder) as browser:
        yield from report_cases(bench, browser)
        yield from dashboard_cases(bench, browser)
