"""One odd time costs no other row anything."""

import random
from datetime import datetime, timedelta

import numpy as np
import pytest

from tests.inputs.pieces import however_cut, in_pieces

DAY = 86400.0


def stamps(start, count, step=timedelta(minutes=1)):
    return [(datetime.fromisoformat(start) + step * at).isoformat() for at in range(count)]


def refused(times, sizes=(1, 7), **settings):
    columns = {"x": np.arange(len(times)), "t": list(map(str, times))}
    frame, bad = however_cut(columns, sizes, time="t", period=DAY, timed=True, **settings)
    assert frame["value"].to_list() == [at for at in range(len(times)) if at not in bad]
    return bad


@pytest.mark.parametrize("places", [[0], [1], [12], [0, 1, 2], [9, 10, 11], [3, 9, 15], [20]])
@pytest.mark.parametrize(
    ("times", "stray"),
    [
        (stamps("2016-03-01", 20), "9999-12-31"),
        (stamps("2016-03-01", 20), "2106-03-01T00:05:00"),
        (stamps("2016-03-01", 20, timedelta(days=1)), "2017-03-09"),
        (stamps("2200-03-01", 20), "2290-03-01"),
        (range(1456790400, 1456790420), 9456790400),
        (range(1, 21), 86400),
    ],
)
def test_a_time_far_in_the_future_is_a_bad_row(times, stray, places):
    times = list(times)
    for place in places:
        times.insert(place, stray)
    bad = refused(times, in_time_order=True)
    assert sorted(bad) == places
    assert all("far in the future" in reason for reason in bad.values())


@pytest.mark.parametrize("place", [0, 30])
def test_a_mistyped_year_that_the_stream_reaches_later(place):
    times = stamps("2016-01-04", 150, timedelta(weeks=1))
    times[place] = times[place].replace("2016", "2017")
    assert list(refused(times, sizes=[40])) == [place]


def test_many_rows_that_say_never():
    assert len(refused([*stamps("2016-03-01", 6), *["9999-12-31"] * 9])) == 9


STREAMS = {
    "a real gap": stamps("2016-03-01", 30) + stamps("2019-03-01", 30),
    "a gap, and few rows after it": stamps("2016-03-01", 60) + stamps("2019-03-01", 4),
    "a gap into the future": stamps("2016-03-01", 30) + stamps("2216-03-01", 30),
    "wholly in the future": stamps("2300-01-01", 40, timedelta(days=3)),
    "yearly": stamps("1950-01-01", 60, timedelta(days=365)),
    "day numbers with a gap": [*range(30), *range(9000, 9030)],
    "ever longer steps": [2**power for power in range(11)],
    "by key": [*range(10), 400, *range(0, 500, 9), *range(0, 500, 11)],
}


@pytest.mark.parametrize("name", STREAMS)
def test_streams_with_no_stray(name):
    times = STREAMS[name]
    assert refused(times, sizes=[5]) == refused(times[::-1], sizes=[5]) == {}
    for seed in range(5):
        assert refused(random.Random(seed).sample(times, len(times)), sizes=[25]) == {}


def test_a_stray_in_a_shuffled_file():
    times = random.Random(1).sample(stamps("2016-01-01", 300, timedelta(days=1)), 300)
    times[100] = "2061-05-05"
    assert list(refused(times, sizes=[90])) == [100]


def test_a_time_that_is_only_a_label_may_be_any():
    times = [*stamps("2016-03-01", 9), "9999-12-31"]
    assert however_cut({"x": [1] * 10, "t": times}, time="t")[1] == {}


@pytest.mark.parametrize("place", [0, 1, 4])
@pytest.mark.parametrize("rest", ["coming", "later"])
def test_an_ambiguous_date_among_iso_times(place, rest):
    times = stamps("2026-03-01", 6)
    times.insert(place, "03/04/2026")
    bad = refused(times, rest=rest)
    assert list(bad) == [place]
    assert "`time_format`" in bad[place]


@pytest.mark.parametrize(
    ("odd", "times"),
    [
        *((odd, range(1711375500, 1711375506)) for odd in (0, -1, 2024, 20240325)),
        (0, stamps("2016-03-01", 6)),
        (1711375500, range(1, 7)),
        ("2024-03-25", range(1, 7)),
    ],
)
def test_an_odd_first_time(odd, times):
    assert list(refused([odd, *times])) == [0]
    # On a slow feed, it has been used by the time that the others come.
    columns = {"x": range(7), "t": [str(cell) for cell in (odd, *times)]}
    frame, _ = in_pieces(columns, 1, rest="later", time="t", period=DAY, in_time_order=True)
    assert frame["value"].to_list()[-6:] == [1, 2, 3, 4, 5, 6]
