"""State that a release stored opens, whole, in every later one.

`python -m tests.pipeline.test_stored` adds the folder for a new format version. A folder that is
there must never be made again.
"""

import contextlib
import shutil
from pathlib import Path

import pytest
from polars.testing import assert_frame_equal

from stream_bayes import NormalGamma, load, run
from stream_bayes.storage import archive
from tests.pipeline.making import answers, append, read

STORED = Path(__file__).parents[1] / "stored"
RATE = {"type": "beta_binomial", "value": "x > 5", "by": "key"}
RUNS = {
    "window": {"model": {"type": "normal_gamma", "value": "x", "by": "key", "window": 9}},
    "categories": {
        "model": RATE | {"type": "dirichlet_categorical", "half_life": "9d", "time": "day"}
    },
    "audit": {"model": RATE | {"time": "day"}, "audit": {"anchor": "a"}, "expire_after": "30d"},
    "analyses": {
        "model": RATE,
        "changes": True,
        "learn_prior": True,
        "compare": {"arms": "key"},
        "alerts": [{"above": 0.3}],
    },
    "quantiles": {"model": {"type": "quantile", "q": [0.5, 0.9], "value": "x", "window": 20}},
    "anomalies": {"model": {"type": "normal_gamma", "value": "x"}, "anomalies": True},
}
SINCE = {"quantiles": 2, "anomalies": 2}  # the first version that has them
VERSIONS = range(1, archive.FORMAT_VERSION + 1)


def fit(name, folder):
    sources = {source: {"type": "file", "path": "in.csv"} for source in "ab"}
    sinks = [{"type": "file", "path": f"{folder}/rows.csv", "every": 10}]
    if name == "window":
        sinks += [{"type": "plot", "path": f"{folder}/plot.svg"}]
    return run({"sources": sources, "sinks": sinks, "checkpoint": folder, **RUNS[name]}).final()


@pytest.mark.parametrize(
    ("version", "name"), [(v, name) for v in VERSIONS for name in RUNS if v >= SINCE.get(name, 1)]
)
def test_a_stored_checkpoint_goes_on_as_an_unbroken_run(version, name):
    shutil.copytree(STORED / f"v{version}", ".", dirs_exist_ok=True)
    later = answers(60, keys=2, seed=1)
    append("in.csv", later.with_columns(later["day"] + 60))
    columns = read(f"{name}/rows.csv").columns  # format 1 had no robust ones
    # Format 1's own rows had a learned prior that made no room for odd keys.
    start = len(read(f"{name}/rows.csv")) if (version, name) == (1, "analyses") else 0
    resumed, unbroken = fit(name, name), fit(name, "fresh")
    rows, fresh = read(f"{name}/rows.csv"), read("fresh/rows.csv")[columns]
    if (version, name) == (1, "audit"):  # whose filters made other guesses; see tests/audit too
        assert_frame_equal(resumed[["mean"]], unbroken[["mean"]], abs_tol=0.05)
        columns = columns[: columns.index("bias")]
        resumed, unbroken, rows, fresh = (
            frame.remove(source="fused")[columns] for frame in (resumed, unbroken, rows, fresh)
        )
    assert_frame_equal(resumed[columns], unbroken[columns], rel_tol=1e-9)
    assert_frame_equal(rows[start:], fresh[start:], rel_tol=1e-9)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_stored_estimator_goes_on(version):
    model = load(STORED / f"v{version}" / "estimator.state")
    model.update(9)
    assert (model.n_samples, model.mean) == (3, 5)


if __name__ == "__main__":
    home = STORED / f"v{archive.FORMAT_VERSION}"
    home.mkdir(parents=True)
    with contextlib.chdir(home):
        append("in.csv", answers(60, keys=2))
        for run_name in RUNS:
            fit(run_name, run_name)
            for by_product in ("lock", "plot.svg"):
                Path(run_name, by_product).unlink(missing_ok=True)
        estimator = NormalGamma(window=3)
        estimator.update_many([100, 2, 4])
        estimator.save("estimator.state")
