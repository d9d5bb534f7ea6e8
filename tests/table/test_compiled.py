import os
import subprocess
import sys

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
    return subprocess.check_output(command, text=True, env=os.environ | environment).split()


def test_the_cache_is_used_until_a_callee_changes(tmp_path):
    assert [run_loop(tmp_path, added) for added in (1, 1, 2)] == [
        *(["2.0", "0"], ["2.0", "1"], ["3.0", "0"])
    ]


def test_it_compiles_where_no_cache_can_be_written(tmp_path):
    # A file where each cache folder would go stops even root.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    assert [run_loop(tmp_path, 1, **places) for _ in range(2)] == [["2.0", "0"]] * 2
