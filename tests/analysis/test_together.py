"""All the analyses in one run."""

import shutil
import threading
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from stream_bayes import run

DRAWS = {
    "beta_binomial": lambda g, level: g.random(len(level)) < level / 10,
    "normal_gamma": lambda g, level: g.normal(level),
    "gamma_poisson": lambda g, level: g.poisson(level),
    "gamma_exponential": lambda g, level: g.exponential(1 / level**2),
}


def config(folder, model, **more):
    line = {"beta_binomial": 0.4}.get(model["type"], 4)
    return {
        "sources": {"data": {"type": "file", "path": folder / "in.csv"}},
        "model": {"value": "x", "by": ["test", "arm"], "time": "day"} | model,
        "learn_prior": True,
        "changes": {"restart": True},
        "compare": {"arms": "arm"},
        "alerts": [{"above": line}, {"when": "changed"}, {"when": "decided"}],
        "checkpoint": folder / "state",
        "sinks": [{"type": "file", "path": folder / "out.csv"}],
    } | more


@pytest.mark.parametrize("family", DRAWS)
def test_a_run_in_pieces_equals_an_unbroken_one(family, tmp_path):
    g, day = np.random.default_rng(0), np.arange(2400)
    # Test 0 ends a third of the way through, and its keys expire.
    test, arm = g.integers(day > 800, 3), g.integers(0, 2, len(day))
    values = DRAWS[family](g, 1.0 + test + 6 * arm * (day > 1200)).astype(float)
    frame = pl.DataFrame({"day": day, "test": test, "arm": arm, "x": values})
    outputs = []
    for ends in ([2400], [1, 64, 777, 1215, 1216, 1900, 2400]):
        folder = tmp_path / str(len(ends))
        folder.mkdir()
        for end in ends:
            frame[:end].write_csv(folder / "in.csv")
            final = run(config(folder, {"type": family}, expire_after="200d")).final()
        outputs.append((folder / "out.csv").read_text())
    assert outputs[0] == outputs[1]
    assert final.filter("winner").select("test", "arm").sort("test").rows() == [
        ("1", "1"),
        ("2", "1"),
    ]
    alerts = pl.read_csv(folder / "out.csv")["alert"].str.join().item()
    assert all(name in alerts for name in ("changed", "decided", "above"))


def test_arms_from_a_saved_state_count_at_once(tmp_path):
    model, saved = {"type": "beta_binomial", "trials": 100}, tmp_path / "saved.zip"
    (tmp_path / "in.csv").write_text("day,test,arm,x\n1,t,a,10\n1,t,b,50\n")
    run(config(tmp_path, model, checkpoint=None, save=saved))
    (tmp_path / "later.csv").write_text("day,test,arm,x\n2,t,b,50\n")
    later = {"data": {"type": "file", "path": tmp_path / "later.csv"}}
    run(config(tmp_path, model, checkpoint=None, start_from=saved, sources=later))
    assert pl.read_csv(tmp_path / "out.csv")["winner"].to_list() == [True]


def test_no_rows(tmp_path):
    (tmp_path / "in.csv").write_text("day,test,arm,x\n")
    settings, stop = config(tmp_path, {"type": "normal_gamma"}), threading.Event()
    settings["sources"]["data"]["follow"] = True
    stop.set()
    assert run(settings, stop=stop).final().is_empty()


def test_a_winner_and_episodes_that_the_first_release_stored_still_stand(tmp_path):
    """By the end of its rows, neither the evidence nor the rate would raise them anew."""
    shutil.copytree(Path(__file__).parents[1] / "stored" / "winner", tmp_path, dirs_exist_ok=True)
    with (tmp_path / "in.csv").open("a") as file:
        file.write("old,40\nnew,60\n")
    final = run(tmp_path / "run.yaml").final()
    assert final.select("winner", "alert").rows() == [(False, None), (True, "decided, above 0.06")]
    later = pl.read_csv(tmp_path / "out.csv")[4:]
    assert later.select("decided", "alert").rows() == [(True, None), (True, None)]
