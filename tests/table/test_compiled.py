import os
import subprocess
import sys

import numpy as np
import pytest
from scipy.special import gammaln

from stream_bayes import run
from stream_bayes.special.logs import log_gamma
from stream_bayes.support.compiled import Kernel

LOOP = """
from stream_bayes.support.compiled import Kernel
from callee import step

def loop(x):
    return step(x)

kernel = Kernel(loop)
print(kernel.for_rows(10**9)(1.0), sum(kernel.for_one.stats.cache_hits.values()))
"""
CALLEE = "from stream_bayes.support.compiled import jitable\n@jitable\ndef step(x): return x + {}\n"


def run_loop(folder, added, **environment):
    (folder / "callee.py").write_text(CALLEE.format(added))
    if not (folder / "loop.py").exists():
        (folder / "loop.py").write_text(LOOP)
    command = [sys.executable, "-B", folder / "loop.py"]
    inherited = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    inherited["NUMBA_CACHE_DIR"] = str(folder / "cache")
    return subprocess.check_output(command, text=True, env=inherited | environment).split()


def test_the_cache_is_used_until_a_callee_changes(tmp_path):
    assert [run_loop(tmp_path, added) for added in (1, 1, 2)] == [
        *(["2.0", "0"], ["2.0", "1"], ["3.0", "0"])
    ]


def test_checked_and_unchecked_code_are_kept_apart(tmp_path):
    assert run_loop(tmp_path, 1) == ["2.0", "0"]
    assert run_loop(tmp_path, 1, NUMBA_BOUNDSCHECK="1") == ["2.0", "0"]


def test_closures_that_differ_in_a_constant_share_no_code():
    def adder(added):
        return Kernel(lambda x: x + added[0]).for_rows(10**9)

    assert [adder(added)(1.0) for added in ((1.0,), (2.0,), np.array([3.0]))] == [2, 3, 4]


def test_log_gamma_is_accurate_and_the_same_when_compiled():
    compiled = Kernel(lambda x: log_gamma(x)).for_rows(10**9)
    for x in np.exp(np.random.default_rng(0).uniform(-12, 12, 2000)).tolist():
        assert compiled(x) == log_gamma(x) == pytest.approx(gammaln(x), rel=2e-14, abs=2e-14)


def test_it_compiles_where_no_cache_can_be_written(tmp_path):
    # A file where the cache folder would go stops even root.
    blocked = tmp_path / "cache"
    blocked.touch()
    assert [run_loop(tmp_path, 1) for _ in range(2)] == [["2.0", "0"]] * 2


@pytest.mark.parametrize(
    ("ending", "damage"), [("nbi", "cut"), ("nbi", "zeros"), ("nbc", "emptied"), ("nbc", "within")]
)
def test_a_damaged_cache_is_replaced(tmp_path, ending, damage):
    run_loop(tmp_path, 1)
    (file,) = tmp_path.glob(f"cache/*/*.{ending}")
    whole = file.read_bytes()
    half = len(whole) // 2
    damaged = {"emptied": b"", "cut": whole[:half], "zeros": bytes(len(whole))}
    file.write_bytes(damaged.get(damage, whole[:200] + bytes(half) + whole[200 + half :]))
    assert [run_loop(tmp_path, 1) for _ in range(2)] == [["2.0", "0"], ["2.0", "1"]]


def test_a_run_that_always_compiles_leaves_no_trace(tmp_path):
    (tmp_path / "in.csv").write_text("x\n1\n")
    sources = {"s": {"type": "file", "path": tmp_path / "in.csv"}}
    model = {"type": "normal_gamma", "value": "x"}
    run({"sources": sources, "model": model, "sinks": [], "checkpoint": tmp_path / "state"})
    assert Kernel(abs).for_rows(1) is abs
