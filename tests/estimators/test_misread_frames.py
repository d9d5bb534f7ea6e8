"""Python's entry points refuse a stray time, and shares given as successes, as a run does."""

import datetime as dt
import math
import pickle

import numpy as np
import polars as pl
import pytest

from stream_bayes import (
    BetaBinomial,
    NormalGamma,
    PosteriorRegressor,
    load,
    trajectory,
)
from stream_bayes.errors import InputError
from stream_bayes.rules.times import TimeParser
from stream_bayes.rules.values import to_number, to_numbers, to_second, to_seconds
from stream_bayes.table.posteriors import PosteriorTable

NEVER = dt.datetime(9999, 12, 31)


def hours(year, count=12):
    return [dt.datetime(year, 1, 1) + dt.timedelta(hours=n) for n in range(count)]


def fresh():
    return NormalGamma(half_life="1h")


def frame(times):
    return pl.DataFrame({"k": "a", "x": np.arange(len(times), dtype=float), "t": times})


BATCHES = {
    "trajectory": lambda rows: trajectory(rows, fresh(), "x", by="k", time="t"),
    "table": lambda rows: PosteriorTable(fresh(), by="k").update_many(rows, "x", time="t"),
    "estimator": lambda rows: fresh().update_many(rows["x"], t=rows["t"]),
    "step": lambda rows: PosteriorRegressor("k", fresh(), time="t").learn_many(rows, rows["x"]),
}


@pytest.mark.parametrize("take", BATCHES.values(), ids=BATCHES)
@pytest.mark.parametrize("stray", [NEVER, dt.datetime(2204, 1, 1)])
@pytest.mark.parametrize("place", [0, 6, 12])
def test_a_batch_names_its_stray_time(take, stray, place):
    times = hours(2024)
    times.insert(place, stray)
    with pytest.raises(InputError, match=rf"(row|index) {place}\b.*far in the future") as error:
        take(frame(times))
    assert "source" not in str(error.value)


@pytest.mark.parametrize("take", BATCHES.values(), ids=BATCHES)
def test_gaps_shuffles_and_the_future_are_taken(take):
    shuffled = np.random.default_rng(1).permutation(hours(2020) + hours(2024)).tolist()
    for times in (hours(2020) + hours(2024), hours(2200), hours(2024) + hours(2200), shuffled):
        take(frame(times))


def test_a_stray_time_can_be_kept():
    rows = frame([*hours(2024), NEVER])
    assert trajectory(rows, fresh(), "x", time="t", future_times="keep")["n"][-1] == 1


@pytest.mark.parametrize(
    ("times", "stray"),
    [
        (hours(2024), NEVER),
        (hours(2024), dt.datetime(2204, 1, 1)),
        (hours(2200), NEVER),
        (range(12), 9e6),
    ],
)
def test_one_row_freezes_nothing_even_after_saving(times, stray, tmp_path):
    clean, tried = fresh(), fresh()
    table, step = PosteriorTable(fresh(), by="k"), PosteriorRegressor("k", fresh(), time="t")
    for x, t in enumerate(times):
        clean.update(x, t=t)
        tried.update(x, t=t)
        table.update("a", x, t=t)
        step.learn_one({"k": "a", "t": t}, x)
        tried.save(tmp_path / "state")
        tried, table = load(tmp_path / "state"), pickle.loads(pickle.dumps(table))
        with pytest.raises(InputError, match="far in the future"):
            tried.update(1, t=stray)
        with pytest.raises(InputError, match="far in the future"):
            table.update("a", 1, t=stray)
        with pytest.raises(InputError, match="far in the future"):
            step.learn_one({"k": "a", "t": stray}, 1)
    assert tried.mean == pytest.approx(clean.mean) == table["a"].mean


def test_a_real_gap_row_by_row():
    model = fresh()
    for t in hours(2010) + hours(2024):
        model.update(1, t=t)
    for t in hours(2200, 3):
        with pytest.raises(InputError):
            model.update(5, t=t)
    model.update(5, t=hours(2200)[3])
    assert model.mean == 5


def test_a_first_time_that_is_a_stray_is_not_left_unsaid():
    model = fresh()
    with pytest.raises(InputError, match="far in the future"):
        model.update(1, t=NEVER)
    model.update(1, t=dt.datetime(2204, 1, 1))
    with pytest.raises(InputError, match="the first time was far in the future"):
        model.update(1, t=dt.datetime(2024, 1, 1))


def test_a_first_time_of_0_leaves_room_for_epoch_times():
    model = fresh()
    for x, t in [(9, 0), (1, 1.7e9), (4, 1.7e9 + 3600)]:
        model.update(x, t=t)
    assert model.mean == pytest.approx(3)


@pytest.mark.parametrize("shares", [[0.44, None, 0.45], ["44%", "-", "45%"]])
def test_shares_are_not_taken_for_successes(shares):
    polls = pl.DataFrame({"share": shares, "size": [2001, 900, 1360]})
    table = PosteriorTable(BetaBinomial())
    with pytest.raises(InputError, match="looks like shares"):
        trajectory(polls, BetaBinomial(), "share", trials="size")
    with pytest.raises(InputError, match="partial_credit=True"):
        table.update_many(polls.to_pandas(), "share", trials="size")
    table.update_many(polls.to_arrow(), "share", trials="size", partial_credit=True)
    assert table.to_frame(["n"]).item() == 3361


@pytest.mark.parametrize(
    ("marks", "trials"), [([7.5, 0.5, 9.25], 10), ([0.5, 0.75, 1], 2), ([0, 1, 0], 500)]
)
def test_true_partial_credit_is_taken(marks, trials):
    rows = trajectory(pl.DataFrame({"x": marks}), BetaBinomial(), "x", trials=trials)
    assert rows["mean"][-1] == pytest.approx((1 + sum(marks)) / (2 + 3 * trials))


def outcome(read):
    try:
        return None if math.isnan(value := read()) else value
    except InputError:
        return "refused"


@pytest.mark.parametrize(
    "text", ["85%", "250ms", "1m3s", "-", "--", "-.5", ".-5", "5.", ".", "007", "on", "$5", "1_0"]
)
def test_one_number_reads_as_in_a_column(text):
    assert outcome(lambda: to_number(text)) == outcome(lambda: to_numbers([text])[0])


@pytest.mark.parametrize("time", [0, 5, True, 1.7e9, 1.7e12, 20240131, dt.datetime(2024, 1, 1)])
@pytest.mark.parametrize("numbers", ["days", "dates", "epoch", "epoch_ms"])
def test_one_time_reads_as_in_a_column(time, numbers):
    parser = TimeParser(state={"numbers": numbers})
    assert outcome(lambda: to_second(time, parser)) == outcome(
        lambda: to_seconds([time], parser)[0]
    )
