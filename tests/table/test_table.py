import datetime as dt
import pickle
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
    PosteriorTable,
    load,
    run,
)
from stream_bayes.errors import ConfigError, InputError, StateError
from tests.support import cli

SCORES = pl.DataFrame({"student": ["ann", "bo", "ann"], "correct": [8, 3, 9], "total": [10, 5, 10]})


def scores(frame=SCORES, **options):
    table = PosteriorTable(BetaBinomial(), by="student", **options)
    table.update_many(frame, value="correct", trials="total")
    return table


@pytest.mark.parametrize("frame", [SCORES, SCORES.to_pandas(), SCORES.to_arrow(), SCORES.lazy()])
def test_rows_and_frames_mix(frame):
    table = scores(frame)
    table.update(" ann", 7, trials=10)
    table.update("cy", None, trials=10)
    assert (len(table), list(table), "ann" in table, "cy" in table) == (
        2,
        ["ann", "bo"],
        True,
        False,
    )
    assert table["ann"].interval(0.9) == pytest.approx(stats.beta(25, 7).interval(0.9))
    expected = [("ann", 30, stats.beta(25, 7).cdf(0.5)), ("bo", 5, stats.beta(4, 3).cdf(0.5))]
    assert table.to_frame(["n", "prob_below(0.5)"]).rows() == list(map(pytest.approx, expected))
    assert table.to_pandas().to_dict("list") == table.to_frame().to_dict(as_series=False)
    with pytest.raises(KeyError):
        table["cy"]


def test_a_keys_estimator_is_a_copy():
    table = scores()
    table["ann"].update(0, trials=100)
    assert table["ann"].n_samples == 20


def test_a_refused_row_or_frame_changes_nothing():
    table = scores()
    bad = SCORES.with_columns(student=pl.lit("new"), correct=pl.Series([1, 6, 1]))
    with pytest.raises(InputError, match="row 1, column 'correct': 6 is more than its 5 trials"):
        table.update_many(bad, "correct", trials="total")
    with pytest.raises(InputError, match="more than 1"):
        table.update("new", 2)
    with pytest.raises(InputError, match="a value for student"):
        table.update(("new", 1), 1)
    with pytest.raises(InputError, match="a value for student"):
        table.update(["new", 1], 1)
    with pytest.raises(InputError, match="no column 'day'"):
        table.update_many(SCORES, "correct", trials="total", time="day")
    assert_frame_equal(table.to_frame(), scores().to_frame())
    assert "new" not in table


@pytest.mark.parametrize(
    "keys",
    [
        pl.Series([7, None, -1], dtype=pl.Int32),
        pl.Series([1.5, 2.0, None]),
        pl.Series([True, False, None]),
        pl.Series([dt.date(2024, 1, day) for day in (1, 2, 3)]),
        pl.Series([dt.datetime(2024, 1, 1, hour) for hour in (1, 2, 3)]),
        pl.Series([dt.datetime(2024, 1, 1, h) for h in (1, 2, 3)]).dt.replace_time_zone(
            "Asia/Tokyo"
        ),
        pl.Series(["a", "b", "c"], dtype=pl.Categorical),
        pl.Series(["007", "7", "x"]),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_keys_keep_their_type(keys, tmp_path):
    table = PosteriorTable(NormalGamma(), by=["k", "site"])
    table.update_many(pl.DataFrame({"k": keys, "site": "s", "x": [1, 2, 3]}), "x")
    table.update((keys[0], "s"), 3)
    table.save(tmp_path / "state")
    for same in (table, load(tmp_path / "state"), pickle.loads(pickle.dumps(table)), table + table):
        found = same.to_frame("mean")
        assert found["k"].dtype == keys.dtype
        assert found.rows() == [(key, "s", mean) for key, mean in zip(keys, (2, 2, 3), strict=True)]


def test_merging_gives_the_data_of_both_and_the_prior_once():
    first, second = scores(SCORES[:2]), scores(SCORES[2:])
    assert_frame_equal((first + second).to_frame(), scores().to_frame())
    assert first["ann"].n_samples == 10
    with pytest.raises(StateError, match="differ in half_life: none against 5"):
        first + PosteriorTable(BetaBinomial(half_life=5), by="student")


def test_times_fade_rows_and_go_on_after_saving(tmp_path):
    table = PosteriorTable(NormalGamma(half_life="1d"), by="k")
    frame = pd.DataFrame({"k": ["a"], "x": [0], "day": ["01/03/2024"]})
    table.update_many(frame, "x", time="day", time_format="%d/%m/%Y")
    table.save(tmp_path / "state")
    table = load(tmp_path / "state")
    table.update("a", 30, t="2024-03-02")
    assert (table["a"].mean, table["a"].n_samples) == (20, 1.5)
    with pytest.raises(ConfigError, match="needs a `time` column"):
        table.update_many(frame, "x")


def test_a_window_refuses_a_frame_that_is_out_of_order():
    table = PosteriorTable(NormalGamma(window=2), by="k")
    with pytest.raises(InputError, match=r"row 2.*Sort by time"):
        table.update_many(pl.DataFrame({"k": 1, "x": 0, "t": [1, 500, 2]}), "x", time="t")
    assert not len(table)


def test_categories():
    table = PosteriorTable(DirichletCategorical(), by="shop")
    table.update_many(
        pl.DataFrame({"shop": [1, 1, 2, 2], "paid": ["card", "cash", "card", "n/a"]}), "paid"
    )
    table.update(1, "card ")
    assert table.to_frame("alpha").rows() == [(1, "card", 3), (1, "cash", 2), (2, "card", 2)]
    assert table[1].params == {"card": 3, "cash": 2}


def test_a_learned_prior_is_the_runs(tmp_path):
    generator = np.random.default_rng(0)
    correct = generator.binomial(20, generator.beta(8, 4, 60))
    frame = pl.DataFrame({"student": range(60), "correct": correct, "total": 20})
    frame.write_csv(tmp_path / "in.csv")
    model = {"type": "beta_binomial", "value": "correct", "trials": "total", "by": "student"}
    source = {"type": "file", "path": tmp_path / "in.csv"}
    config = {"sources": {"s": source}, "model": model, "learn_prior": True, "sinks": []}
    expected = run(config | {"save": tmp_path / "state"}).final()["mean"]
    table = scores(frame, learn_prior=True)
    assert table.to_frame()["mean"].to_list() == pytest.approx(expected.to_list())
    assert table[3].mean == pytest.approx(expected[3]) == load(tmp_path / "state")[3].mean
    assert expected.std() < scores(frame).to_frame()["mean"].std()


def test_the_command_line_shows_a_saved_table(tmp_path):
    scores().save(tmp_path / "state")
    shown = cli("show", tmp_path / "state", "--columns", "n,prob_above(0)", "--output", "-")
    assert shown.stdout.splitlines()[1:] == ["data,ann,20.0,1.0", "data,bo,5.0,1.0"]


def test_an_empty_table_and_one_without_keys(tmp_path):
    assert PosteriorTable(NormalGamma(), by="k").to_frame(["n"]).columns == ["k", "n"]
    table = PosteriorTable(NormalGamma())
    assert len(table) == 0
    table.update(None, 4)
    table.save(tmp_path / "state")
    assert load(tmp_path / "state").to_frame("mean").rows() == [(4,)]


@pytest.mark.parametrize("kind", [BetaBinomial, NormalGamma, GammaPoisson, GammaExponential])
def test_the_probability_past_a_line_is_scipys(kind):
    table = PosteriorTable(kind(), by="k")
    table.update_many(pl.DataFrame({"k": 1, "x": [0.5, 1, 0.25, 1, 0.75] * 40}), "x")
    posterior = table[1].to_scipy()
    for line in (-1, 0.05, 0.7, 0.95, 3):
        found = table.to_frame([f"prob_above({line})", f"prob_below({line})"]).row(0)[1:]
        assert found == pytest.approx((posterior.sf(line), posterior.cdf(line)), rel=1e-9, abs=0)
    with pytest.raises(ConfigError, match="Put a number in its brackets"):
        table.to_frame("prob_above(x)")


def counted(frame):
    table = PosteriorTable(NormalGamma(), by="key")
    table.update_many(frame, "x")
    return table


IDS = [uuid.UUID(int=5), uuid.UUID(int=2**128 - 1)]


@pytest.mark.parametrize(
    ("column", "keys"),
    [
        (pa.array([*(each.bytes for each in IDS), None], pa.uuid()), [*IDS, None]),
        (pa.array([b"a", b"\xff"]), [b"a", b"\xff"]),
        (pa.array([0.1], pa.float32()), [np.float32(0.1)]),
        (pa.array([dt.timedelta(1)]), [dt.timedelta(1)]),
        (pa.array([dt.timedelta(1)]), [np.timedelta64(86400 * 10**9, "ns")]),
        (pa.array([dt.date(2024, 3, 1)]), [np.datetime64("2024-03-01")]),
        (pa.array([dt.datetime(2024, 3, 1)]), [np.datetime64("2024-03-01", "ns")]),
    ],
)
def test_a_frames_keys_are_found_one_at_a_time(column, keys):
    table = counted(pa.table({"key": column, "x": [1] * len(keys)}))
    for key in keys:
        table.update(key, 2)
    assert [table[key].n_samples for key in table] == [2] * len(keys)


@pytest.mark.parametrize("later", [300, 1.5])
def test_a_later_number_widens_the_keys_type(later):
    table = counted(pl.DataFrame({"key": pl.Series([1], dtype=pl.Int8), "x": 1}))
    table.update(later, 1)
    assert list(table) == [1, later]


@pytest.mark.parametrize(
    "keys", [pd.Series([2**60 + 1, None], dtype="Int64"), pd.Series(["b", "a"], dtype="category")]
)
def test_pandas_gets_its_keys_back(keys):
    table = counted(pd.DataFrame({"key": keys, "x": 1}))
    pd.testing.assert_series_equal(table.to_pandas()["key"], keys.rename("key"))


def test_a_runs_state_goes_on_as_a_table():
    SCORES.with_columns(day=pl.lit("2024-03-01")).write_csv("scores.csv")
    model = {"type": "normal_gamma", "value": "correct", "by": "student", "time": "day"}
    sources = {"class": {"type": "file", "path": "scores.csv"}}
    run({"sources": sources, "model": model, "save": "run.state"})
    saved, own = load("run.state"), PosteriorTable(NormalGamma(), by="student")
    own.update("bo", 4)
    for both in (saved + own, own + saved):
        assert dict(both.to_frame("n").rows()) == {"ann": 2, "bo": 2}
    saved.update("bo", 4, weight=0.5)
    assert saved.to_frame("n").rows() == [("ann", 2), ("bo", 1.5)]


def test_each_read_of_a_seeded_table_draws_anew_and_a_run_repeats():
    def seeded():
        table = PosteriorTable(BetaBinomial(seed=1), by="arm")
        table.update("a", 3, trials=10)
        return table

    def draws(table, count):
        return [table["a"].sample() for _ in range(count)]

    unbroken, stopped = draws(seeded(), 200), seeded()
    assert stats.kstest(unbroken, stats.beta(4, 8).cdf).pvalue > 0.01
    first = draws(stopped, 5)
    stopped.save("arms.state")
    assert first + draws(load("arms.state"), 5) == unbroken[:10]


@pytest.mark.parametrize("by_row", [True, False])
def test_categories_keep_their_type(by_row):
    table, alone = PosteriorTable(DirichletCategorical(), by="key"), DirichletCategorical()
    alone.update_many(codes := [200, 404, 200])
    if by_row:
        for code in codes:
            table.update("a", code)
    else:
        table.update_many(pl.DataFrame({"key": "a", "code": codes}), "code")
    table.save("codes.state")
    for each in (table, load("codes.state")):
        assert each["a"].mean == alone.mean
        assert each.to_frame("mean").rows() == [("a", *item) for item in alone.mean.items()]


def test_long_batches_of_categories_count_as_a_group_by_does():
    generator, table = np.random.default_rng(0), PosteriorTable(DirichletCategorical(), by="key")
    parts = [
        pl.DataFrame({"key": generator.integers(keys, size=5000)}).with_columns(
            x=generator.integers(kinds, size=5000)
        )
        for keys, kinds in [(5, 2), (5, 2), (40, 9)]
    ]
    for part in parts:
        table.update_many(part, "x")
    expected = pl.concat(parts).group_by("key", "x").agg(pl.len() + 1)
    assert sorted(table.to_frame(["alpha"]).rows()) == sorted(expected.rows())
