"""The parent has started Polars' threads, which a forked worker lacks."""

import multiprocessing
import subprocess
import sys

import pytest

from stream_bayes import NormalGamma, run, trajectory
from stream_bayes.errors import InputError, StreamBayesError
from tests.estimators.forked import FRAMES, POLARS, USES, use

pytestmark = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture(scope="module")
def in_worker():
    POLARS.group_by("k").len()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        yield lambda function, *arguments: pool.apply_async(function, arguments).get(120)


def comparable(result):
    if hasattr(result, "to_pylist"):
        result = result.to_pandas()
    if hasattr(result, "write_csv"):
        return result.write_csv(float_precision=8)
    if hasattr(result, "to_csv"):
        return result.to_csv(float_format="%.8f")
    return repr(result)


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize("function", USES)
def test_a_worker_gets_what_its_parent_gets(in_worker, function, kind):
    ours, theirs = use(function, kind), in_worker(use, function, kind)
    assert list(map(comparable, theirs)) == list(map(comparable, ours))


def test_a_bad_row_is_named(in_worker):
    with pytest.raises(InputError, match="row 0, column 'who'"):
        in_worker(trajectory, POLARS, NormalGamma(), "who")


def test_what_cannot_work_names_spawn(in_worker):
    with pytest.raises(StreamBayesError, match="`spawn`"):
        in_worker(run, "run.yaml")
    with pytest.raises(StreamBayesError, match="`spawn`"):
        in_worker(trajectory, POLARS.lazy(), NormalGamma(), "x")


def test_the_library_may_be_first_imported_in_the_worker():
    script = """
import multiprocessing, polars as pl
def work():
    from stream_bayes import NormalGamma
    (model := NormalGamma()).update_many(["10%", "30%"])
    return model.mean
pl.DataFrame({"a": [1, 2] * 1000}).group_by("a").len()
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(round(pool.apply_async(work).get(60), 9))
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "0.2\n"
