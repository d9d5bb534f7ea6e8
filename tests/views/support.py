"""Runs, live runs and a browser, as the views' tests and benchmarks use them."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import time

import polars as pl

from stream_bayes.config.run import load_config
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.runner import Runner
from tests.support import COMMAND, unavailable

# Text that a page, a terminal or a figure could take for an instruction.
TRICKY_KEYS = [
    "</script><script>document.title='run'</script>",
    "<img src=x onerror=\"document.title='run'\">",
    "<b>bold</b> &amp; %{y}",
    "\x1b[2J[red]x[/red]",
    r"$\oops{$ and $5",
    "_日本語",
]


def config_of(folder, table, sinks, *, model=None, follow=False, **more):
    """Normal-Gamma on `x`, by `key` if the table has one."""
    path = folder / "data.csv"
    pl.DataFrame(table).write_csv(path)
    return {
        "sources": {"data": {"type": "file", "path": str(path), "follow": follow}},
        "model": {"type": "normal_gamma", "value": "x", "by": ["key"] * ("key" in table)}
        | (model or {}),
        "sinks": sinks,
        "rejects": str(folder / "rejects.jsonl"),
        **more,
    }


def scene_of(folder, table, **options):
    """Run with a report, and return what it drew."""
    sinks = [{"type": "report", "path": str(folder / "report.html")}, *options.pop("sinks", [])]
    plan = Plan(load_config(config_of(folder, table, sinks, **options)))
    Runner(plan).run()
    return plan.sinks[0]._scene(plan.model.final())


def data_of(report):
    text = report.read_text("utf-8")
    return json.loads(re.search(r'type="application/json">(.*?)</script>', text)[1])


def append(folder, lines):
    with (folder / "data.csv").open("a") as file:
        file.write(lines)


def eventually(condition, seconds=60):
    give_up = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.03)
    return result


@contextlib.contextmanager
def running(folder, config, **options):
    """`stream-bayes run` in a process of its own, with its messages in `folder/log`."""
    (folder / "run.yaml").write_text(json.dumps(config))
    with (folder / "log").open("w") as log:
        options = {"stdin": subprocess.DEVNULL, "stderr": log} | options
        with subprocess.Popen([*COMMAND, "run", folder / "run.yaml"], **options) as process:
            try:
                yield process
            finally:
                process.terminate()
                try:
                    process.wait(60)
                finally:
                    process.kill()


def address(folder):
    return eventually(lambda: re.search(r"http://\S+", (folder / "log").read_text()))[0]


@contextlib.contextmanager
def chromium():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not binary or not driver:
        unavailable("chromium and chromedriver are not installed")
    from selenium import webdriver

    options = webdriver.ChromeOptions()
    options.binary_location = binary
    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking"
    flags += " disable-component-update disable-sync disable-dev-shm-usage window-size=1300,1400"
    for flag in flags.split() + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


def texts(browser, selector):
    script = "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)"
    return browser.execute_script(script, selector)
