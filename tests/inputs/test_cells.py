"""Dashes, units, words for a missing value, and shares given as successes."""

from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest

from stream_bayes import NormalGamma
from stream_bayes.errors import InputError
from stream_bayes.rules.numbers import read_numbers
from tests.inputs.pieces import however_cut, in_pieces
from tests.inputs.reading import extract

READINGS = {
    "85%": 0.85,
    "80.00 %": 0.8,
    "0.7%": 0.007,
    "-2,5\N{NO-BREAK SPACE}%": -0.025,
    "12.345%": 0.12345,
    "ON": 1,
    "off": 0,
    "250ms": 0.25,
    "1.250s": 1.25,
    "12.5\N{MICRO SIGN}s": 12.5e-6,
    "12.5\N{GREEK SMALL LETTER MU}s": 12.5e-6,
    "40 ns": 4e-8,
    "1m3s": 63,
    "1h2m3.5s": 3723.5,
    "-1h 30min": -5400,
    "0s": 0,
    "$5": 5,
    " $1,234.50 ": 1234.5,
    "$1,234": 1234,
    "-$3": -3,
    "$-3": -3,
    "($3.50)": -3.5,
    "1.234,50 €": 1234.5,
    "1 234 €": 1234,
    "R$ 7,5": 7.5,
    "₹12,34,567": 1234567,
    "CHF 1'200.50": 1200.5,
}


@pytest.mark.parametrize(("cell", "number"), READINGS.items())
def test_a_cell_with_a_unit(cell, number):
    for copies in (1, 300):
        assert read_numbers(pl.Series([cell] * copies))[0].tolist() == [number] * copies


def test_cells_that_stay_bad():
    cells = [
        "5kg",
        "5M",
        "%",
        "$",
        "$5%",
        "--5%",
        "1,234 €",
        "€1.234",
        "1,2,3%",
        "1s2",
        "(3)",
        "1, 2",
    ]
    assert [cell for cell in cells if not read_numbers(pl.Series([cell]))[1][0]] == []


def test_dashes_are_missing():
    cells = ["-", "--", " \N{EN DASH} ", "\N{EM DASH}", "\N{MINUS SIGN}", "3"]
    assert extract({"x": cells}).missing == extract({"x": cells}, categorical=True).missing == 5
    assert extract({"x": [1] * 6, "t": cells}, time="t").missing == 5


def test_estimators_read_the_same_cells():
    model = NormalGamma()
    for cell in ("250ms", "-", "0.75s"):
        model.update(cell)
    assert model.mean == 0.5


def test_a_column_of_durations():
    assert extract({"x": [timedelta(milliseconds=1500)]}).frame["value"].to_list() == [1.5]


@pytest.mark.parametrize(
    ("cells", "values", "bad"),
    [
        (["$5", "€6", "7", "$8"], [5, 7, 8], [1]),
        (["0", "£6", "$7"], [0, 6], [2]),
        (["0", "250ms", "300", "1s", "5%"], [0, 0.25, 1], [2, 4]),
        (["85", "90%", "3s"], [85], [1, 2]),
        (["85%", "0.9", "0"], [0.85, 0], [1]),
        (["1.234 €", "2,50 €", "1.234 €", "2.50 €"], [2.5, 1234], [0, 3]),
    ],
)
def test_units_do_not_mix_wherever_batches_end(cells, values, bad):
    frame, refused = however_cut({"x": cells})
    assert (frame["value"].to_list(), list(refused)) == (values, bad)
    assert all("unit" in reason or "`decimal`" in reason for reason in refused.values())


def test_rows_that_are_left_out_settle_no_unit():
    columns = {"metric": ["cpu", "wait", "wait"], "x": ["85%", "2s", "3ms"]}
    frame, refused = however_cut(columns, where="metric == wait and x > 1s")
    assert (frame["value"].to_list(), refused) == ([2], {})


def test_decimal_settles_an_amount():
    assert extract({"x": ["1.234 €"]}, decimal=",").frame["value"].to_list() == [1234]


def test_more_words_for_missing():
    words = {"missing": ("Absent", "-999")}
    got = extract({"x": ["absent ", "-999.0", "2"], "k": ["absent"] * 3}, by=("k",), **words)
    assert (got.frame.rows(), got.missing) == ([(2, "absent")], 2)
    assert extract({"x": [-999, 2]}, **words).missing == 1
    assert extract({"x": ["ABSENT", "b"]}, categorical=True, **words).missing == 1
    assert extract({"x": ["absent", "b"]}, value="x != b", **words).missing == 1
    assert extract({"x": [1, 1], "t": ["absent", "3"]}, time="t", **words).missing == 1
    assert "`missing`" in extract({"x": ["absent"]}).refusals[0].reason


@pytest.mark.parametrize(
    "cell",
    [
        "Tue Apr 01 2025 15:29:24 GMT-0400 (Eastern Daylight Time)",
        "Tue Apr 01 2025 21:29:24 GMT+0200 (Mitteleuropäische Sommerzeit)",
        "Wed Apr 02 2025 00:59:24 GMT+0530 (GMT+05:30)",
        "Tue Apr 01 2025 19:29:24 GMT+0000",
    ],
)
def test_times_as_javascript_prints_them(cell):
    frame, _ = however_cut({"x": [1, 1], "t": [cell] * 2}, time="t")
    assert frame["time"].to_list() == [datetime(2025, 4, 1, 19, 29, 24, 0, UTC).timestamp()] * 2


TRIALS = {"size": "n", "refuse_shares": True}


@pytest.mark.parametrize(
    ("column", "values", "trials"),
    [
        ("x", [0.44, 0.45, 0.5], [2001, 1360, 800]),
        ("x", [0.8, 1.0, 0.7, 0.0], [10] * 4),
        ("x", ["80%"], [10]),
        ("x", np.linspace(0, 0.01, 1500), [900] * 1500),
        ("yes_pct", [44.0, 45.5], [2001, 1360]),
    ],
)
def test_shares_are_not_successes(column, values, trials):
    for size in (2 + len(values) // 3, 10**6):
        with pytest.raises(InputError, match="--weight n --weights frequency"):
            in_pieces({column: values, "n": trials}, size, value=column, **TRIALS)


@pytest.mark.parametrize(
    ("values", "trials"),
    [
        ([0.5, 0.8, 7.5, 9], [10] * 4),
        ([0.44, 0.3, 1], [1] * 3),
        ([0.5, 1, 0.25, 0], [2, 2, 5, 5]),
        ([0, 1, 0, 1], [5000] * 4),
        ([0.33, 0.5, 0.2, 2.4], [150] * 4),
    ],
)
def test_partial_credit_is_not_shares(values, trials):
    frame, _ = however_cut({"x": pl.Series(values, strict=False), "n": trials}, **TRIALS)
    assert frame["value"].to_list() == values
