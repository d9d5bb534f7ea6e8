import polars as pl
import pytest

from stream_bayes import PosteriorTable, Quantile, run, trajectory
from tests.spark.runs import ON_SPARK, assert_same_rows, readings, run_both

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


def test_a_config_gives_the_same_on_both_engines(spark, tmp_path, capsys):
    readings(20).write_csv(tmp_path / "in.csv")
    model = {"type": "quantile", "q": [0.5, 0.9], "value": "x", "by": "key"}
    config = {"sources": {"data": {"type": "file", "path": tmp_path / "in.csv"}}, "model": model}
    run_both(tmp_path, config | {"sinks": [{"path": "final.csv", "rows": "final"}]})
    config["sinks"] = [{"type": "console", "columns": COLUMNS}]
    printed = []
    for engine in ({}, ON_SPARK):
        capsys.readouterr()
        run(config | engine)
        printed.append(sorted(capsys.readouterr().out.splitlines()))
    assert printed[0] == printed[1] and len(printed[0]) == 41
