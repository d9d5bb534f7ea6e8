"""`count_per`, from rows to counts, against group-bys."""

import datetime as dt
import io
import time

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes import GammaPoisson, PosteriorTable
from stream_bayes.errors import InputError
from stream_bayes.storage import archive
from stream_bayes.table.counting import counter as module
from stream_bayes.table.counting.counter import Counter, Counting
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import Layout

START = 1_700_000_040  # on a whole minute


def new(sources=("data",), kind="moment", **settings):
    layout = Layout(GammaPoisson().model, sources, ("key",), "time", time_kind=kind)
    counting = Counting(**{"period": 60, "delay": 300, "patience": 60} | settings)
    counter = Counter(PosteriorTable.of_layout(layout), counting)
    counter.restore(None)
    return counter


def rows(seconds, keys="a", start=START, **more):
    times = pl.Series(np.asarray(seconds, float) + start)
    columns = {"value": 1.0, "time": times, "time_text": times.cast(pl.String), "key0": keys}
    return pl.DataFrame(columns | more)


def whole(counter, frame):
    return pl.concat([*counter.take(frame), *counter.finish()])


def counts(frames):
    return [count for frame in frames for count in frame["value"]]


def resumed(counter, earlier=None, **settings):
    archive.dump(counter.state(), "checkpoint", file := io.BytesIO())
    (fresh := new(**settings)).restore(archive.load(file, "checkpoint"), earlier)
    return fresh


def traffic(count=1500):
    """Bursts and lulls of two sources, up to four minutes late, with keys that come and go."""
    generator = np.random.default_rng(0)
    seconds = np.cumsum(generator.choice([0, 2, 900], count, p=[0.5, 0.49, 0.01]))
    keys = np.char.add(generator.choice(["k", " k"], count), (seconds // 2000).astype(str))
    return rows(
        seconds - generator.integers(240, size=count) + 17,
        np.where(generator.random(count) < 0.5, keys, "steady"),
        value=generator.random(count),
        source=generator.integers(2, size=count, dtype=np.uint8),
    )


def test_it_is_a_group_by_with_zeros_from_each_keys_first_minute():
    given = traffic()
    keys = pl.col("key0").str.strip_chars()
    sums = given.group_by(pl.col("time") // 60 * 60, keys, "source").agg(pl.col("value").sum())
    minutes = pl.int_ranges(pl.col("time").cast(int), int(sums["time"].max()) + 1, 60)
    grid = sums.group_by("key0", "source").agg(pl.col("time").min()).with_columns(time=minutes)
    grid = grid.explode("time").with_columns(pl.col("time").cast(float))
    expected = grid.join(sums, on=grid.columns, how="left").fill_null(0)
    found = whole(new(("a", "b")), given).select(expected.columns)
    assert_frame_equal(found, expected.sort("time", "key0", "source"))


@pytest.mark.parametrize("expire_after", [None, 600])
def test_no_result_depends_on_where_batches_end_or_a_run_resumes(expire_after, monkeypatch):
    monkeypatch.setattr(module, "MOST_ZEROS", 4)
    given, settings = traffic(600), {"sources": ("a", "b"), "expire_after": expire_after}
    counter, frames = new(**settings), []
    for number, batch in enumerate(given.iter_slices(7)):
        frames += counter.take(batch)
        counter = resumed(counter, **settings) if number % 3 else counter
    assert pl.concat([*frames, *counter.finish()]).equals(whole(new(**settings), given))


@pytest.mark.parametrize(("first", "last"), [(0, 299), (1, 298), (45, 240), (59, 250), (10, 20)])
def test_part_of_a_minute_counts_for_that_part(first, last):
    found = whole(new(), rows(np.arange(first, last + 1).repeat(2)))
    np.testing.assert_allclose(found["value"] / found["size"], 120)


def test_random_arrivals_give_an_unbiased_rate_wherever_the_stream_is_cut():
    generator, rates = np.random.default_rng(1), []
    for _ in range(60):
        begin, length = generator.uniform(0, 60), generator.uniform(60, 120)
        seconds = np.sort(generator.uniform(begin, begin + length, generator.poisson(10 * length)))
        found = whole(new(), rows(seconds))
        rates.append(found["value"].sum() / found["size"].sum())
    assert np.mean(rates) == pytest.approx(600, rel=0.01)


def test_slow_requests_from_before_a_log_began_do_not_make_its_first_minutes_look_empty():
    seconds = np.arange(20, 900).repeat(10)
    seconds[5::50] -= np.arange(len(seconds) // 50) % 9 * 10
    found = whole(new(), rows(seconds))
    assert (found["time"][0], found["value"].sum()) == (START, len(seconds))
    np.testing.assert_allclose(found["value"] / found["size"], 600, rtol=0.02)


def test_dates_and_day_numbers_fill_whole_days_and_weeks_begin_on_monday():
    days = np.array([1, 1, 2, 4]) * 86400
    found = whole(new(kind="number", period=86400), rows(days, start=0))
    assert found.select("time_text", "value", "size").rows() == [
        *(("1", 2, 1), ("2", 1, 1), ("3", 0, 1), ("4", 1, 1))
    ]
    weeks = whole(new(period=7 * 86400), rows(days * 5))["time_text"]
    assert {dt.datetime.fromisoformat(text).strftime("%a %H") for text in weeks} == {"Mon 00"}


def test_a_huge_gap_takes_few_rows_and_keeps_its_length():
    years = 50 * 365 * 86400
    found = whole(new(period=1), rows([0, years]))
    assert len(found) == 2 * module.MOST_ZEROS + 3
    assert (found["value"].sum(), found["size"].sum()) == (2, years + 1)


def test_an_idle_key_gets_no_more_zeros_and_takes_no_memory():
    counter = new(expire_after=180)
    found = whole(counter, rows([0, *range(0, 3600, 30)], ["gone"] + ["a"] * 120))
    assert found.filter(key0="gone")["value"].to_list() == [1, 0, 0, 0]
    assert counter.state()["counts"]["keys"].to_series().to_list() == ["a"]


def test_a_row_that_is_too_late_stops_a_replay_and_is_not_lost_on_a_feed(caplog):
    given = rows([0, 60, 420, 61])
    with pytest.raises(InputError, match=r"out of time order at 1700000101\.0.*max_delay"):
        whole(new(), given)
    assert counts([whole(new(refuses_late=False), given)]) == [1, 1, 1, 0, 0, 0, 0, 1]
    assert "max_delay" in caplog.text


def ticking(counter, begin, end, **state):
    frames = (counter.tick(now, **{"caught_up": True} | state) for now in np.arange(begin, end))
    return [count for each in frames for count in counts(each)]


def test_a_quiet_feed_gets_zeros_by_the_clock_but_a_backlog_or_a_pause_of_the_run_does_not():
    counter = new(live=True)
    assert not counts(counter.take(rows([0, 30, 50])))
    assert not ticking(counter, 0, 200, caught_up=False)
    assert not ticking(counter, 9000, 9068)  # with a minute's patience, the first has 70 s to go
    assert ticking(resumed(counter, live=True), 50_000, 50_125) == [3, 0, 0]


def test_one_row_from_the_future_does_not_close_a_feeds_minutes():
    now, counter = (time.time() - 1000) // 60 * 60, new(live=True, refuses_late=False)
    assert counts([whole(counter, rows([0, 30, 20_000, 60, 90], start=now))]) == [2, 2]


def test_a_sparse_feed_in_a_zone_ahead_of_ours_keeps_time():
    counter, found, ahead = new(live=True, delay=60), [], (time.time() // 60 + 120) * 60
    for second in (0, 180, 360):
        found += counts(counter.take(rows([second], start=ahead)))
        found += ticking(counter, second, second + 180)
    assert found == [1, 0, 0, 1, 0, 0, 1, 0]


@pytest.mark.parametrize("backlog", [0, 3615 - 90])
def test_by_the_time_of_arrival_a_run_that_was_down_saw_no_zeros_and_no_surge(backlog):
    settings = {"live": True, "by_arrival": True, "keeps_backlog": bool(backlog)}
    counter = new(**settings)
    assert not counts(counter.take(rows(range(90))))
    found = whole(resumed(counter, **settings), rows([3615] * backlog + [*range(3615, 3720)]))
    assert found["value"].to_list() == [60, 30, 45 + backlog, 60]
    np.testing.assert_allclose(found["value"] / found["size"], 60)


def test_a_source_keeps_its_open_periods_when_others_go_and_come():
    counter, ids = new(("gone", "kept")), pl.Series([0, 1, 1, 1], dtype=pl.UInt8)
    assert counts(counter.take(rows([0, 0, 120, 360], source=ids))) == [1, 1]
    counter = resumed(counter, EarlierSources((1, -1), 2), sources=("kept", "added"))
    found = whole(counter, rows([360, -900, 0, 300], source=ids))
    assert found.filter(source=0)["value"].to_list() == [0, 1, 0, 0, 0, 2]
    assert found.filter(source=1)["value"].to_list() == [1, 0]


def test_rows_added_after_the_end_get_the_rest_of_its_minute():
    first = whole(counter := new(), rows(range(90)))
    counter = resumed(counter)
    assert not counts(counter.finish())
    found = pl.concat([first, whole(counter, rows(range(90, 180)))])
    assert found.select("value", "size").rows() == [(60, 1), (30, 0.5), (30, 0.5), (60, 1)]
