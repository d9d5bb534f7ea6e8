"""What the views cost: the summary, a large report, and an open dashboard."""

import statistics
import time

import numpy as np
import polars as pl
import psutil

from benchmarks.harness import Result
from tests.views.support import (
    address,
    append,
    chromium,
    config_of,
    data_of,
    eventually,
    running,
    texts,
)

WATCH = """
const [wanted, done] = arguments, body = document.querySelector("#latest tbody");
const shown = () => body.rows[0]?.cells[2].textContent === wanted;
const look = () => (shown() ? done(Date.now()) : setTimeout(look, 5));
look();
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
    assert data_of(path)["counts"][0]["used"] == rows
    yield Result(f"CSV to report, {work}, whole process", took)
    yield Result(f"size of the report, {work}", path.stat().st_size / 1e6, "MB", target="under 10")

    # Once only: the browser would open it faster a second time, from its cache of scripts.
    browser.get("about:blank")
    start = time.perf_counter()
    browser.get(path.as_uri())
    browser.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
    took = time.perf_counter() - start
    assert len(texts(browser, "#mean .legendtext")) == 6
    assert texts(browser, "#forest .ytick")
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
        browser.get(url := address(folder))
        eventually(lambda: texts(browser, "#tiles dd")[1:2] == [f"{10 * keys:,}"])
        share_of_a_core(process, 3)
        watched = share_of_a_core(process, 8)
        browser.get("about:blank")
        share_of_a_core(process, 1)
        cost = watched - share_of_a_core(process, 8)
        work = f"{keys:,} keys, 10,000 rows a second"
        yield Result(f"an open dashboard, {work}", cost, "% of a core", target="under 10")

        browser.get(url)
        browser.find_element("id", "search").send_keys("probe")
        eventually(lambda: "No key matches" in texts(browser, "#listed")[0])
        delays = []
        for count in range(1, 11):
            share_of_a_core(process, 0.1 + 0.04 * count)
            sent = time.time()
            append(folder, f"probe,{count}\n")
            delays.append(browser.execute_async_script(WATCH, str(count)) / 1000 - sent)
        yield Result(f"a new row to the page, {work}, median", statistics.median(delays))
        yield Result("the same, slowest of 10", max(delays), target="under 1 s")
        browser.get("about:blank")


def cases(bench):
    with chromium() as browser:
        yield from report_cases(bench, browser)
        yield from dashboard_cases(bench, browser)
