"""`compile` fills the cache, so that a service which cannot write to it compiles nothing."""

import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest

CONFIG = """
sources:
  web: {type: file, path: requests.csv, format: csv}
model: {type: normal_gamma, value: ms, by: route, prior: {mean: 200, strength: 1}}
sinks:
  - {type: file, path: "${OUTPUT}", columns: [n, mean, lower]}
checkpoint: state
"""
COUNTING_RUN = """
import stream_bayes
from numba.core import event

with event.install_recorder("numba:compile") as compiled:
    stream_bayes.run("run.yaml")
print(len(compiled.buffer))
"""


def python(folder, *arguments, umask=-1, **variables):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")} | variables
    options = {"cwd": folder, "env": environment, "umask": umask}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_a_later_run_compiles_nothing(tmp_path):
    (tmp_path / "run.yaml").write_text(CONFIG)
    done = python(tmp_path, "-m", "stream_bayes", "compile", "run.yaml", umask=0o077)
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "run.yaml"]
    for path in (tmp_path / "cache").rglob("*"):
        assert path.stat().st_mode & 0o004, "other users may read it"
        path.chmod(path.stat().st_mode & ~0o222)

    generator = np.random.default_rng(0)
    routes = generator.choice(["/", "/cart", "/a,b"], 30_000)
    rows = pl.DataFrame({"route": routes, "ms": generator.lognormal(5, 1, len(routes))})
    rows.write_csv(tmp_path / "requests.csv")
    done = python(tmp_path, "-c", COUNTING_RUN, OUTPUT="out.csv")
    assert done.stdout == "0\n", done.stderr
    assert len(pl.read_csv(tmp_path / "out.csv")) == len(rows)


@pytest.mark.parametrize(
    ("blocked", "message"),
    [(False, "run.yaml: model.type: unknown type 'normal'"), (True, "Set NUMBA_CACHE_DIR")],
)
def test_what_stops_it_is_named(tmp_path, blocked, message):
    (tmp_path / "run.yaml").write_text(CONFIG.replace("normal_gamma", "normal"))
    if blocked:
        (tmp_path / "cache").touch()  # a file in the folder's place stops even root
    done = python(tmp_path, "-m", "stream_bayes", "compile", "run.yaml")
    assert (done.returncode, message in done.stderr) == (1, True), done.stderr
