"""Runs and live runs, as the views' tests and benchmarks use them."""

import base64
import contextlib
import gzip
import json
import re
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl

from stream_bayes.config.run import load_config
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.runner import Runner
from tests.support import COMMAND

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


def board_of(config):
    """Run a config whose first sink is a view, and return what that drew."""
    plan = Plan(load_config(config))
    Runner(plan).run()
    return plan.sinks[0]._board([model.final() for model in plan.info.models])


def scene_of(folder, table, **options):
    sinks = [report_to(folder / "report.html"), *options.pop("sinks", [])]
    return board_of(config_of(folder, table, sinks, **options)).scenes[0]


def report_to(path, **settings):
    return {"type": "report", "path": str(path), **settings}


def data_of(report, model=0):
    """A report's index, with one model's `rows`, `charts` and `events` as lists of records."""
    text = report.read_text("utf-8")
    data = json.loads(re.search(r'id="data" type="application/json">(.*?)</script>', text)[1])
    data |= {"model": data["overview"]["models"][model], "rows": [], "charts": [], "events": []}
    for kind, form, part in re.findall(
        rf'data-(\w+)="{model}/\d+" type="(.*?)">(.*?)</script>', text
    ):
        columns = json.loads(gzip.decompress(base64.b64decode(part)) if "gzip" in form else part)
        data[kind] += [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
    return data


def services(minutes):
    """Twelve services' errors by the minute. The eighth fails from 10:00 to 11:59."""
    names = "auth billing cart catalog email images inventory checkout orders payments search web"
    minute, service = np.divmod(np.arange(12 * minutes), 12)
    failing = (service == 7) & (minute >= 300) & (minute < 420)
    rates = np.where(failing, 0.06, 0.004 + 0.0005 * service)
    return {
        "minute": (np.datetime64("2026-03-02T05:00") + minute).astype(str),
        "service": np.array(names.split())[service],
        "errors": np.random.default_rng(0).binomial(400, rates),
        "requests": np.full(len(minute), 400),
    }


ERROR_RATE = {
    **{"type": "beta_binomial", "value": "errors", "trials": "requests", "by": ["service"]},
    **{"time": "minute", "window": 15, "changes": True},
    "alerts": [{"name": "error rate above 2%", "above": 0.02, "probability": 0.99}],
}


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


@contextlib.contextmanager
def serving(config):
    """A live run in a thread. Yields the address of its dashboard, which is its first sink."""
    plan = Plan(load_config(config))
    with ThreadPoolExecutor(1) as pool:
        ending = pool.submit(Runner(plan).run)
        try:
            eventually(lambda: plan.sinks[0].address or ending.done())
            yield plan.sinks[0].address
        finally:
            plan.info.stopping.set()
            ending.result()


def address(folder):
    return eventually(lambda: re.search(r"http://\S+", (folder / "log").read_text()))[0]
