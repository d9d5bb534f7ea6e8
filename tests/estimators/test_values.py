import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    Grid,
    NormalGamma,
    load,
    run,
)
from stream_bayes.errors import ConfigError, InputError, StateError
from tests.estimators.cases import summary
from tests.support import cli

COLUMNS = {
    "list": lambda: [1, None, 2.0, 6],
    "generator": lambda: iter([1, float("nan"), 2, 6]),
    "mixed": lambda: [True, pd.NA, "2", Decimal(6)],
    "text": lambda: ["1", " ", " 2.0 ", "6e0"],
    "numpy": lambda: np.array([1, np.nan, 2, 6], np.float32),
    "numpy strided": lambda: np.array([6, 2, np.nan, 1])[::-1],
    "numpy long": lambda: np.array([1, np.nan, 2, 6], np.longdouble),
    "pandas mixed category": lambda: pd.Series([1, None, "2", 6], dtype="category"),
    "numpy text": lambda: np.array(["1", "", "2", "6"]),
    "masked": lambda: np.ma.array([1, 99, 2, 6], mask=[0, 1, 0, 0]),
    "pandas": lambda: pd.Series([1, None, 2, 6], index=[9, 8, 7, 6]),
    "pandas nullable": lambda: pd.Series([1, None, 2, 6], dtype="Int64"),
    "pandas array": lambda: pd.array([1, None, 2, 6], dtype="Int64"),
    "pandas index": lambda: pd.Index([1, None, 2, 6], dtype=float),
    "pandas objects": lambda: pd.Series([1, pd.NaT, "2", 6]),
    "pandas text": lambda: pd.Series(["1", None, "2", "6"]),
    "pandas category": lambda: pd.Series([1, None, 2, 6], dtype="category"),
    "pandas arrow": lambda: pd.Series([1, None, 2, 6], dtype="int64[pyarrow]"),
    "polars": lambda: pl.Series([1, None, 2, 6]),
    "arrow": lambda: pa.array([1, None, 2, 6]),
    "arrow chunks": lambda: pa.chunked_array([[1, None], [2, 6]]),
}


@pytest.mark.parametrize("column", COLUMNS.values(), ids=COLUMNS)
def test_every_kind_of_column_reads_alike(column):
    batch, single = NormalGamma(), NormalGamma()
    batch.update_many(column())
    for value in column():
        single.update(value)
    for model in (batch, single):
        assert (model.n_samples, model.n_missing, model.mean, model.noise_variance) == (3, 1, 3, 7)


@pytest.mark.parametrize("kind", [list, np.array, pd.Series, pd.Categorical, pl.Series, pa.array])
def test_every_kind_of_column_of_categories_reads_alike(kind):
    model = DirichletCategorical()
    model.update_many(kind(["b", " a", None, "b ", "", "caf\u00e9", "cafe\u0301"]))
    assert (model.params, model.n_missing) == ({"b": 3, "a": 2, "caf\u00e9": 3}, 2)


@pytest.mark.parametrize("padding", [0, 5000])
@pytest.mark.parametrize(
    ("kind", "value", "words"),
    [
        (BetaBinomial, 2, "set `trials`"),
        (BetaBinomial, -1, "negative"),
        (NormalGamma, np.inf, "finite"),
        (NormalGamma, 10**400, "finite"),
        (NormalGamma, "eight", "not a number"),
        (NormalGamma, "1_000", "not a number"),
        (NormalGamma, [1], "not a number"),
        (NormalGamma, 1j, "not a number"),
        (NormalGamma, dt.date(2020, 1, 1), "not a number"),
        (GammaPoisson, -1, "count"),
        (GammaExponential, -0.5, "duration"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_an_impossible_value_changes_nothing(kind, value, words, padding):
    model = kind()
    model.update_many([1, 0.5])
    before = summary(model)
    with pytest.raises(InputError, match=words):
        model.update(value)
    with pytest.raises(InputError, match=f"index {padding + 2}: .*{words}"):
        model.update_many([1] * padding + [1, None, value, 0])
    assert (summary(model), model.n_missing) == (before, 0)


def test_details_are_checked():
    model = BetaBinomial()
    for details, words in [
        ({"trials": 10}, "more than its 10 trials"),
        ({"trials": 20, "weight": -1}, "not a weight"),
        ({"trials": np.inf}, "inf trials"),
    ]:
        with pytest.raises(InputError, match=words):
            model.update(11, **details)
        with pytest.raises(InputError, match=words):
            model.update_many([1, 11], **details)
    with pytest.raises(InputError, match="2 values, but 1 of `trials`"):
        model.update_many([1, 1], trials=[2])
    for call in (lambda: model.update(1, 10), lambda: NormalGamma().update(1, trials=2)):
        with pytest.raises(TypeError):
            call()
    for whole in ("101", 5, np.ones((2, 2)), pd.DataFrame({1: [1]}), {1: 1}):
        with pytest.raises(InputError, match="one column"):
            model.update_many(whole)
    model.update(1, trials=None)
    model.update_many([1, 1], weight=[None, np.nan])
    model.update("7.5", trials="10")
    assert (model.params, model.n_missing) == ({"alpha": 8.5, "beta": 3.5}, 3)


def test_quick_and_fully_checked_rows_keep_their_order():
    model = GammaPoisson(window=100)
    for count in range(200):
        model.update(count if count % 3 else str(count), exposure=count + 1)
    assert model.params == {"alpha": 0.5 + sum(range(100, 200)), "beta": sum(range(101, 201))}


@pytest.mark.parametrize(
    "times",
    [
        [3, 4],
        [1.7e9, 1.7e9 + 86400],
        ["2024-01-31", "2024-02-01"],
        [dt.date(2024, 1, 31), dt.date(2024, 2, 1)],
        [dt.datetime(2024, 1, 31), dt.datetime(2024, 2, 1)],
        [dt.datetime(2024, 1, 31, tzinfo=dt.UTC), pd.Timestamp("2024-02-01T02:00+02:00")],
        np.array(["2024-01-31", "2024-02-01"], "M8[D]"),
        pd.date_range("2024-01-31", periods=2, tz="Asia/Tokyo"),
    ],
)
def test_every_kind_of_time_reads_alike(times):
    batch, single = NormalGamma(half_life="1d"), NormalGamma(half_life=dt.timedelta(days=1))
    batch.update_many([0, 3], t=times)
    for value, time in zip([0, 3], times, strict=True):
        single.update(value, t=time)
    assert (batch.mean, batch.n_samples) == (single.mean, single.n_samples) == (2, 1.5)


def test_a_half_life_in_time_needs_a_time():
    for model in (BetaBinomial(half_life="1h"), NormalGamma(half_life="1h")):
        with pytest.raises(InputError, match="as `t`"):
            model.update(1)
        with pytest.raises(InputError, match="not a time"):
            model.update(1, t="soon")
        model.update(1, t=None)
        assert (model.n_samples, model.n_missing) == (0, 1)


def test_categories_appear_and_leave():
    model = DirichletCategorical(window=3)
    assert (model.mean, model.mode, model.sample(), model.log_evidence) == ({}, None, {}, 0)
    model.update_many([7, 7, "x"])
    assert (model(7), model("new"), model.predictive_interval(0.5)) == (3 / 5, 1 / 6, [7])
    assert model({7: 0.5, "x": 0.5}) == pytest.approx(1.5)
    model.update_many(["x", (1, 2)])
    assert model.params == {"x": 3, (1, 2): 2}


def test_categories_keep_their_types_when_saved(tmp_path):
    model = DirichletCategorical(categories={200: 5, True: 2})
    model.update_many([404, 200, 2.5])
    model.save(tmp_path / "state")
    assert load(tmp_path / "state").params == {200: 6, True: 2, 404: 2, 2.5: 2}
    model.update("404")
    assert model.params[404] == 3
    model.update((1, 2))
    with pytest.raises(StateError, match="text or numbers"):
        model.save(tmp_path / "state")


def test_the_command_line_merges_saved_estimators(tmp_path):
    for name, successes in (("a", 8), ("b", 3)):
        model = BetaBinomial()
        model.update(successes, trials=10)
        model.save(tmp_path / name)
    merged = cli("merge", "a", "b", "--output", "both", cwd=tmp_path)
    assert merged.returncode == 0, merged.stderr
    assert load(tmp_path / "both").params == {"alpha": 12, "beta": 10}
    with pytest.raises(StateError, match="holds a BetaBinomial"):
        NormalGamma.load(tmp_path / "both")
    with pytest.raises(StateError, match="no `key`"):
        load(tmp_path / "both", key="x")


def test_a_runs_state_loads_by_source_and_key_with_its_learned_prior(tmp_path):
    successes = np.random.default_rng(0).integers(21, size=30)
    for name, counts in (("a", successes), ("b", successes // 2)):
        pl.DataFrame({"key": range(30), "x": counts}).write_csv(tmp_path / f"{name}.csv")
    config = {
        "sources": {name: {"type": "file", "path": tmp_path / f"{name}.csv"} for name in "ab"},
        "model": {"type": "beta_binomial", "value": "x", "trials": 20, "by": "key"},
        "sinks": [{"type": "file", "path": tmp_path / "out.csv"}],
    }
    run(config | {"checkpoint": tmp_path / "both"})
    assert load(tmp_path / "both", key=7, source="b").params["alpha"] == 1 + successes[7] // 2
    for arguments, words in (({"key": 7}, "sources"), ({"key": 77, "source": "a"}, "no key 77")):
        with pytest.raises(StateError, match=words):
            load(tmp_path / "both", **arguments)
    del config["sources"]["a"]
    final = run(config | {"checkpoint": tmp_path / "learned", "learn_prior": {}}).final()
    learned = load(tmp_path / "learned", key="7")
    assert learned.beta != 1
    assert learned.mean == pytest.approx(final.filter(key="7")["mean"].item())


def test_a_grid_reverts_merges_and_refuses():
    grid, rest = Grid(), Grid()
    grid.update_many([0, None, 3], trials=[1e9, 1, 4])
    grid.revert(0, trials=1e9)
    rest.update(1, weight=2)
    assert (grid + rest).mean == pytest.approx(6 / 8, abs=1e-5)
    assert np.exp(grid.log_predictive(1)) == pytest.approx(4 / 6, abs=1e-5)
    with pytest.raises(InputError, match="more than its 2 trials"):
        grid.update_many([1, 3], trials=2)
    assert (grid.n_samples, grid.n_missing) == (4, 1)
    with pytest.raises(InputError, match="not seen"):
        rest.revert(0)
    with pytest.raises(StateError, match="same points"):
        grid + Grid(points=10)
    with pytest.raises(ConfigError, match="infinite or undefined at 0"):
        Grid(lambda rate: rate**-0.5)


def test_a_grid_point_that_was_ruled_out_can_come_back():
    def uniform(limit, x):
        return np.where(x <= limit, -np.log(limit), -np.inf)

    grid = Grid(log_likelihood=uniform, points=range(1, 11))
    grid.update_many([3, 8])
    assert grid.mode == 8
    with pytest.raises(InputError, match="no point"):
        grid.update(11)
    grid.revert(8)
    assert grid.mode == 3


def test_small_work_does_not_load_numba():
    script = """
import sys, stream_bayes
assert not {"river", "numpy"} & set(sys.modules)
import polars as pl
from stream_bayes import BetaBinomial, DirichletCategorical, NormalGamma, trajectory
for model in (BetaBinomial(), NormalGamma(window=9), DirichletCategorical()):
    model.update_many([0, 1] * 200)
    model.update(1)
    repr(model), model.predictive_interval(), trajectory(pl.DataFrame({"x": [1]}), model, "x")
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("kind", [BetaBinomial, DirichletCategorical, Grid])
def test_none_for_a_whole_column_of_details_drops_no_row(kind):
    model = kind()
    model.update_many([1, 0, 1], weight=None, trials=None, t=None)
    assert (model.n_samples, model.n_missing) == (3, 0)


def test_categories_with_no_survey_weight_yet_keep_their_prior():
    model = DirichletCategorical({"a": 3, "b": 1}, weights="survey")
    assert model.mean == {"a": 0.75, "b": 0.25}
    model.update("b", weight=0)
    assert model.interval()["a"] == pytest.approx(stats.beta(3, 1).interval(0.95))


def test_pandas_intervals_are_categories():
    ages = pd.cut(pd.Series([10, 30, 35, None]), [0, 18, 65])
    model = DirichletCategorical()
    model.update_many(ages)
    assert model.params == {pd.Interval(0, 18): 2, pd.Interval(18, 65): 3}


@pytest.mark.parametrize("unit", ["s", "ns"])
def test_numpy_durations_are_not_read_as_numbers(unit):
    waits = np.array([1, 2], f"m8[{unit}]")
    with pytest.raises(InputError, match="not a number"):
        GammaExponential().update(waits[0])
    with pytest.raises(InputError, match="not a number"):
        GammaExponential().update_many(waits)
    assert NormalGamma(half_life=np.timedelta64(2, "h").astype(waits.dtype)).model.span == 7200


@pytest.mark.parametrize("times", [(dt.datetime(2024, 1, 1), 3), (3, dt.datetime(2024, 1, 1))])
def test_day_numbers_and_moments_do_not_mix(times):
    model = NormalGamma(half_life="1d")
    model.update(1, t=times[0])
    with pytest.raises(InputError, match="is not a"):
        model.update(2, t=times[1])
    other = model.clone()
    other.update(2, t=times[1])
    with pytest.raises(StateError, match="day numbers"):
        model.clone() + model + other


def test_the_predictive_density_takes_a_column():
    counts = [0, 3, 10, 11]
    expected = stats.betabinom(10, 2, 5).pmf(counts)
    assert BetaBinomial(2, 5).predictive_pdf(counts, trials=10) == pytest.approx(expected)


def test_grids_add_up_under_a_prior_written_for_one_number():
    shards = [Grid(lambda rate: max(rate, 0.0)) for _ in range(2)]
    for shard in shards:
        shard.update(1)
    assert sum(shards).predictive_pdf(1) == pytest.approx(4 / 5, abs=1e-5)
