import datetime as dt
import re

import polars as pl
import pytest

from stream_bayes import BetaBinomial, DirichletCategorical, NormalGamma, trajectory
from stream_bayes.errors import ConfigError
from tests.spark.runs import assert_same_rows, readings
from tests.support import ROOT


@pytest.fixture
def posteriors(spark):
    from stream_bayes.spark import posteriors

    return posteriors


def collected(frame):
    return pl.DataFrame(frame.toArrow())


def test_rows_follow_the_time_whatever_the_frames_order(spark, posteriors):
    moment = pl.lit(dt.datetime(2026, 1, 1, tzinfo=dt.UTC)) + pl.duration(hours=pl.row_index())
    data, model = readings(3000).with_columns(day=moment), NormalGamma(half_life=5)
    scattered = spark.createDataFrame(data.reverse().to_arrow()).repartition(3)
    rows = collected(posteriors(scattered, model, "x", by="key", time="day"))
    expected = trajectory(data, model, "x", by="key", time="day").fill_nan(None)
    assert_same_rows(rows.with_columns(pl.col("day").dt.convert_time_zone("UTC")), expected)


def test_final_rows_are_the_counts_plus_the_prior(spark, posteriors):
    frame = spark.range(1000, numPartitions=3).selectExpr("id % 2 AS source", "id % 10 AS `a.b`")
    options = {"by": "source", "rows": "final", "columns": ["alpha", "beta"]}
    rates = posteriors(frame, BetaBinomial(2, 3), "a.b", trials=10, **options)
    assert sorted(rates.collect()) == [("0", 2 + 2000, 3 + 3000), ("1", 2 + 2500, 3 + 2500)]
    shares = posteriors(frame, DirichletCategorical(), "source", rows="final", columns="mean")
    assert sorted(shares.collect()) == [("0", 0.5), ("1", 0.5)]


def test_the_example_in_the_docs(spark):
    (example,) = re.findall(r"```py\n(.*?)```", (ROOT / "docs/spark.md").read_text(), re.DOTALL)
    exec(example, names := {"spark": spark})
    assert sorted(names["rates"].collect()) == [("ann", 18.0, 4.0), ("bo", 4.0, 8.0)]


def test_a_bad_row_stops_or_is_skipped(spark, posteriors):
    frame = spark.range(4, numPartitions=1)
    with pytest.raises(Exception, match="column 'id': '3' is more than its 2 trials"):
        posteriors(frame, BetaBinomial(), "id", trials=2).collect()
    kept = posteriors(frame, BetaBinomial(), "id", trials=2, on_error="skip", columns="n")
    assert kept.collect() == [(2,), (4,), (6,)]


def test_mistakes_are_refused_before_any_job(spark, posteriors):
    frame, used = spark.range(4), NormalGamma()
    used.update(1)
    with pytest.raises(ValueError, match="no column 'idd'"):
        posteriors(frame, NormalGamma(), "idd")
    with pytest.raises(ConfigError, match="already seen rows"):
        posteriors(frame, used, "id")
    with pytest.raises(ConfigError, match="no final rows"):
        posteriors(spark.readStream.format("rate").load(), NormalGamma(), "value", rows="final")


def test_a_stream_goes_on_from_sparks_checkpoint(spark, posteriors, tmp_path):
    data, model = readings(2000), NormalGamma(window=4)
    (tmp_path / "in").mkdir()
    stream = spark.readStream.schema("key string, day long, x double").parquet(str(tmp_path / "in"))

    def catch_up(model):
        writer = posteriors(stream, model, "x", by="key", buckets=4).writeStream
        writer = writer.option("checkpointLocation", str(tmp_path / "state"))
        writer.trigger(availableNow=True).start(str(tmp_path / "out")).awaitTermination()

    for number, half in enumerate(data.iter_slices(1000)):
        half.write_parquet(tmp_path / "in" / f"{number}.parquet")
        catch_up(model)
    rows = pl.read_parquet(tmp_path / "out" / "*.parquet").sort("step")
    assert_same_rows(rows, trajectory(data, model, "x", by="key").fill_nan(None))
    data.write_parquet(tmp_path / "in" / "2.parquet")
    with pytest.raises(Exception, match="made with another model"):
        catch_up(NormalGamma(window=5))


def test_a_time_far_in_the_future_is_a_bad_row(spark, posteriors):
    days = "CASE WHEN id = 20 THEN 900000 ELSE id END AS day"
    frame, model = (
        spark.range(40, numPartitions=1).selectExpr(days, "id"),
        NormalGamma(half_life="1d"),
    )
    rows = collected(posteriors(frame, model, "id", time="day", on_error="skip"))
    assert rows["day"].to_list() == [day for day in range(40) if day != 20]
