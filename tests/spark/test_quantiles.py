import polars as pl
import pytest

from stream_bayes import PosteriorTable, Quantile, trajectory
from tests.spark.runs import assert_same_rows, readings

COLUMNS = ["n", "mean", "lower", "upper", "prob_above(1001)"]


@pytest.mark.parametrize("rows", ["all", "final"])
def test_a_list_of_quantiles_gives_the_rows_that_one_process_does(spark, rows):
    from stream_bayes.spark import posteriors

    data, model = readings(3000), Quantile([0.5, 0.9])
    frame = spark.createDataFrame(data.to_arrow())
    found = posteriors(frame, model, "x", by="key", columns=COLUMNS, rows=rows, buckets=2)
    table = PosteriorTable(model, by="key")
    table.update_many(data, "x")
    traced = trajectory(data, model, "x", by="key", columns=COLUMNS)
    expected = traced if rows == "all" else table.to_frame(COLUMNS)
    assert_same_rows(pl.DataFrame(found.toArrow()), expected)
