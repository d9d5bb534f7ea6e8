import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from stream_bayes import BetaBinomial, DirichletCategorical, Grid, NormalGamma, trajectory
from stream_bayes.errors import ConfigError, InputError

ROBUST = ["design_effect", "robust_lower", "robust_upper"]

DATA = {"key": ["007", "7", None, " 007", "007", ""], "x": [1.0, 5.0, None, None, 3.0, 9.0]}


@pytest.mark.parametrize(
    "kind", [pd.DataFrame, pl.DataFrame, pl.LazyFrame, pa.table, pa.record_batch]
)
def test_the_same_kind_of_frame_comes_back(kind):
    frame = kind(DATA)
    result = trajectory(frame, NormalGamma(), "x", by="key")
    assert type(result) is type(frame)
    result = result.collect() if kind is pl.LazyFrame else pl.DataFrame(result)
    assert result.columns == ["key", "step", "n", "mean", "variance", "lower", "upper", *ROBUST]
    assert result["key"].to_list() == DATA["key"]
    assert result["step"].to_list() == [1, 1, 0, 1, 2, 1]
    assert result["mean"].to_list() == [1, 5, None, 1, 2, 9]


def test_pandas_keeps_its_index_and_its_key_types():
    keys = {"a": pd.Categorical(["u", "v", "u"]), "b": pd.array([None, 2, None], "Int8")}
    frame = pd.DataFrame({**keys, "c": [1, "one", 1], "x": [1, 2, 3]}, index=["r", "r", "q"])
    result = trajectory(frame, NormalGamma(), "x", by=["a", "b", "c"], columns=["mean"])
    pd.testing.assert_frame_equal(result, frame.drop(columns="x").assign(mean=[1.0, 2.0, 2.0]))
    result.iloc[0, 0] = "v"
    assert frame["a"].iloc[0] == "u"


@pytest.mark.parametrize("model", [NormalGamma(), DirichletCategorical()])
def test_an_empty_frame(model):
    assert trajectory(pl.DataFrame(DATA)[:0], model, "x", by="key", columns="n")["n"].len() == 0


def test_many_chunks_equal_polars_and_name_the_first_bad_row():
    generator, count = np.random.default_rng(0), 200_000
    frame = pl.DataFrame(
        {"key": generator.integers(3000, size=count), "x": generator.random(count)}
    )
    start = BetaBinomial()
    start.update(1)
    result = trajectory(frame, start, "x", by="key", columns=["alpha"])
    np.testing.assert_allclose(
        result["alpha"], frame.select(pl.col("x").cum_sum().over("key"))["x"] + 2
    )
    frame[[150_000, 190_000], "x"] = 1.5
    with pytest.raises(InputError, match=r"row 150000, column 'x': 1\.5 is more than 1"):
        trajectory(frame, start, "x", by="key")


def test_errors_name_the_row_and_the_column():
    frame = pd.DataFrame({"x": [1, 1], "n": ["2", "two"], "w": [1, -1]}, index=["ann", "bo"])
    with pytest.raises(InputError, match=r"row 1 \(index 'bo'\), column 'n': 'two' is not a"):
        trajectory(frame, BetaBinomial(), "x", trials="n")
    with pytest.raises(InputError, match="column 'w': -1 is not a weight"):
        trajectory(frame, BetaBinomial(), "x", weight="w")
    with pytest.raises(InputError, match=r"no column 'xx'\. Did you mean 'x'"):
        trajectory(frame, BetaBinomial(), "xx")


@pytest.mark.parametrize(
    ("model", "arguments", "words"),
    [
        (Grid(), {}, "conjugate estimator"),
        (NormalGamma, {}, "conjugate estimator"),
        (NormalGamma(), {"trials": 3}, "takes no `trials`"),
        (NormalGamma(half_life="1d"), {}, "`time` column"),
        (NormalGamma(), {"columns": ["maen"]}, "Did you mean 'mean'"),
        (NormalGamma(), {"by": "n"}, "name of a measure"),
    ],
    ids=range(6),
)
def test_mistaken_requests(model, arguments, words):
    with pytest.raises(ConfigError, match=words):
        trajectory(pl.DataFrame({"x": [1], "n": [1]}), model, "x", **arguments)


def test_the_value_may_be_a_condition():
    frame = pl.DataFrame({"status": [200, 503, None, 500]})
    result = trajectory(frame, BetaBinomial(), "status >= 500", columns=["alpha", "beta"])
    assert result.rows() == [(1, 2), (2, 2), (2, 2), (3, 2)]


def test_a_missing_category_repeats_its_keys_last_row():
    frame = pl.DataFrame({"key": list("pqpqqp"), "x": [None, "a", "b", "b", "", "b"]})
    result = trajectory(frame, DirichletCategorical(), "x", by="key", columns=["n", "mean"])
    assert result.columns == ["key", "x", "n", "mean"]
    assert result["n"].to_list() == [0, 1, 1, 2, 2, 2]
    assert result["mean"].to_list()[1:] == [2 / 3, 2 / 3, 1 / 2, 1 / 2, 3 / 4]


@pytest.mark.parametrize("kind", [BetaBinomial, DirichletCategorical])
def test_a_window_refuses_rows_out_of_time_order(kind):
    model = kind(window=2)
    model.update(1)
    days = ["1950-01-03", "1950-01-01", "1950-01-02"]
    frame = pl.DataFrame({"key": list("pqq"), "day": days, "x": [1, 0, 1]})
    assert trajectory(frame, model, "x", by="key", time="day")["n"].to_list() == [2, 2, 2]
    with pytest.raises(InputError, match=r"row 1, column 'day'.*Sort by time"):
        trajectory(frame, model, "x", time="day")


def test_categorical_keys_are_tidied_as_text_is():
    frame = pl.DataFrame(DATA).cast({"key": pl.Categorical})
    assert trajectory(frame, NormalGamma(), "x", by="key")["step"].to_list() == [1, 1, 0, 1, 2, 1]


def test_pandas_columns_may_be_named_by_numbers():
    frame = pd.DataFrame([[0, 2, 10, 8], [1, 1, 10, 4]])
    model = BetaBinomial(half_life="1d")
    rows = trajectory(frame, model, 3, time=0, weight=1, trials=2, columns=["alpha", "n"])
    assert rows.to_dict("list") == {0: [0, 1], "alpha": [17, 13], "n": [20, 20]}
    with pytest.raises(InputError, match="no column 9"):
        trajectory(frame, NormalGamma(), 9)
