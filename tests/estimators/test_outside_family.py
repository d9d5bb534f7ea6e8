"""A family that the package has never heard of goes everywhere that its contract reaches."""

import polars as pl
import pytest
from scipy import stats

from stream_bayes import PosteriorEncoder, PosteriorTable, load, run
from stream_bayes.errors import ConfigError, InputError
from tests.estimators.geometric import Geometric

LOG = pl.DataFrame({"host": list("ababab"), "retries": [3, 0, 1, 0, 4, 2]})


def test_an_estimator():
    model = Geometric(alpha=2, beta=3)
    model.update(3)
    model.update_many([1, None, 4])
    assert model.params == {"alpha": 5, "beta": 11}
    assert model.interval(0.9) == pytest.approx(stats.beta(5, 11).interval(0.9))
    assert model.clone().params == {"alpha": 2, "beta": 3}
    with pytest.raises(InputError, match="-1 is not a number of failures"):
        model.update(-1)


def test_a_table_with_a_window_merges_and_loads(tmp_path):
    shards = [PosteriorTable(Geometric(window=2), by="host") for _ in "ab"]
    for shard, host in zip(shards, "ab", strict=True):
        shard.update_many(LOG.filter(host=host), "retries")
    sum(shards).save(tmp_path / "state")
    table = load(tmp_path / "state")
    assert table.to_frame(["alpha", "beta"]).rows() == [("a", 3, 6), ("b", 3, 3)]
    assert table.to_frame("prob_below(0.4)").item(0, 1) == pytest.approx(stats.beta(3, 6).cdf(0.4))
    assert isinstance(table["a"], Geometric)


def test_yaml_with_a_checkpoint(tmp_path):
    config = tmp_path / "run.yaml"
    config.write_text(
        "sources: {log: {type: file, path: log.csv}}\n"
        "model: {type: geometric, value: retries, by: host, window: 2, prior: {beta: 2}}\n"
        "checkpoint: state\n"
    )
    for rows in (LOG[:3], LOG):
        rows.write_csv(tmp_path / "log.csv")
        result = run(config)
    assert result.final(["step", "alpha", "beta"]).rows() == [
        ("log", "a", 3, 3, 7),
        ("log", "b", 3, 3, 4),
    ]


def test_a_river_step():
    encoder = PosteriorEncoder("host", Geometric())
    encoder.learn_many(LOG, LOG["retries"])
    assert encoder.transform_one({"host": "b"})["y_mean_by_host"] == pytest.approx(4 / 7)


@pytest.mark.parametrize(
    "ask",
    [
        lambda: Geometric().revert(1),
        lambda: Geometric().predictive_interval(),
        lambda: PosteriorEncoder("host", Geometric(), pooled=True),
        lambda: PosteriorTable(Geometric(), by="host", learn_prior=True),
    ],
)
def test_what_it_does_not_offer_is_refused(ask):
    with pytest.raises(ConfigError, match="and geometric has none"):
        ask()
