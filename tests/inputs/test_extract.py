import random
from datetime import UTC, date, datetime
from decimal import Decimal

import polars as pl
import pytest

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.extract import Extractor
from stream_bayes.inputs.observations import Roles
from stream_bayes.rules.numbers import IF_MISSING
from tests.inputs.reading import extract, roles


def values(columns, **others):
    return extract(columns, **others).frame["value"].to_list()


def test_every_row_is_accounted_for():
    scores = Roles("x", lambda y, n: y <= n, lambda y, n: f"is over {n:g}", size="n", weight="w")
    rows = [
        ("8", "10", "1", "a"),
        ("11", "10", "1", "a"),
        ("oops", "10", "1", "b"),
        ("8", "NA", "1", "a"),
        ("8", "10", "-1", "a"),
        ("8", "1e151", "1", "a"),
        ("", "ten", "1", "a"),
        ("8", "10", "inf", "a"),
    ]
    frame = pl.DataFrame(rows, ["x", "n", "w", "term"], orient="row")
    batch = Batch(frame, "f.csv", 2, malformed=[Refusal("f.csv", 99, "is ragged")])
    got = Extractor(scores, {"term": ("a",)}).extract(batch)
    assert got.frame.to_dicts() == [{"value": 8, "size": 10, "weight": 1}]
    assert (got.read, got.filtered, got.missing) == (9, 1, 1)
    assert [str(refusal).removeprefix("f.csv, line ") for refusal in got.refusals] == [
        "3, column 'x': '11' is over 10",
        "6, column 'w': '-1' is a negative weight",
        "7, column 'n': '1e151' is beyond ±1e+150",
        f"8, column 'n': 'ten' is not a number. {IF_MISSING}",
        "9, column 'w': 'inf' is not finite",
        "99: is ragged",
    ]


def test_needs():
    everything = roles("status >= 500", by=("host", "n"), size="n", weight="w", time="t")
    assert Extractor(everything, 'level == "info"').needs == Needs(
        ("host", "n", "t", "status", "w", "level"), {"status", "w"}, {"status"}
    )


def test_an_empty_batch_has_the_columns_of_a_full_one():
    everything = {"by": ("k",), "size": 10, "weight": "x", "time": "k"}
    assert (
        extract({}, **everything).frame.schema
        == extract({"x": [1], "k": [1]}, **everything).frame.schema
    )


@pytest.mark.parametrize(
    "keys",
    [pl.Series([7]), pl.Series([7.0]), pl.Series(["7"], dtype=pl.Categorical), pl.Series([b"7"])],
)
def test_a_key_of_any_type_is_its_text(keys):
    assert extract({"x": [1], "k": keys}, by=("k",)).frame["key0"].to_list() == ["7"]


def test_native_values():
    assert values({"x": [True, None, False]}) == [1, 0]
    assert values({"x": [Decimal("2.50")]}) == [2.5]
    assert values({"x": [None]}) == []
    assert "is not a number" in str(extract({"x": [date(2024, 1, 1)]}).refusals[0])
    with pytest.raises(InputError, match="lists or records"):
        extract({"x": [[1]]})


@pytest.mark.parametrize("copies", [1, 300])
def test_untidy_cells_in_short_and_long_batches(copies):
    answers = [" yes", "None", "e\u0301", "N/A", "", None] * copies
    assert values({"x": answers}, categorical=True) == ["yes", "None", "\u00e9"] * copies
    got = extract({"x": [*answers, "2 ", "nan", "1_0"]})
    assert got.frame["value"].to_list() == [1] * copies + [2]
    assert (got.missing, len(got.refusals)) == (4 * copies + 1, copies + 1)


@pytest.mark.parametrize(
    ("condition", "cells", "expected"),
    [
        ("x >= 500", ["500", " 499", "NA", "503.0"], [1, 0, 1]),
        ("x<-1.5e0", [-2.0, 0.0, None], [1, 0]),
        ("x != 0", [0, 2], [0, 1]),
        ('x == "agree"', [" agree", "disagree", "", None], [1, 0]),
        ("x = agree", ["agree", "no"], [1, 0]),
        ("x != 'a > b'", ["a > b", "c", "n/a"], [0, 1]),
        ('x == "NA"', ["NA", "EU"], [1, 0]),
        ('`x` == "007"', ["007", "7"], [1, 0]),
        ("x == '2020'", ["2020.0", "2020.5"], [1, 0]),
        ("x == yes", ["Yes", "YES", "No"], [1, 1, 0]),
        ('x == "Don\'t know"', ["Don\u2019t know", "Do"], [1, 0]),
        ("x == true", ["TRUE", "no", "1"], [1, 0, 1]),
        ('x == "e\u0301"', ["\u00e9"], [1]),
    ],
)
@pytest.mark.parametrize("copies", [1, 300])
def test_a_value_can_be_a_condition(condition, cells, expected, copies):
    assert values({"x": cells * copies}, value=condition) == expected * copies


@pytest.mark.parametrize("name", ["Rate it (1 = bad, 5 = good)", "a>b?", "Score >= 50?"])
def test_a_question_is_a_column(name):
    assert values({name: [4]}, value=name) == values({name: [4]}, value=f"`{name}`") == [4]


@pytest.mark.parametrize(
    "text", ["x >= 1 && x < 5", "x == 1 and", "x == open('f').read()", "x > high"]
)
def test_what_is_not_a_condition(text):
    with pytest.raises(ConfigError, match="condition"):
        Extractor(roles(text))


def test_a_near_miss_in_case_is_pointed_out(caplog):
    assert values({"x": ["Agree", "agree"]}, value="x == agree") == [0, 1]
    assert "'Agree'" in caplog.text


def test_where():
    columns = {"x": [1, 2, 3, 4], "id": [7, 8, 9, None], "ok": [True, True, False, True]}
    assert values(columns, where={"id": ("7", "9"), "ok": ("TRUE",)}) == [1]
    assert values(columns, where="id > 7") == [2, 3]
    assert values(columns, where={"id": ("",)}) == [4]
    assert extract({"x": [1], "id": ["?"]}, where="id > 7").refusals[0].column == "id"


MOMENT = datetime(2024, 3, 25, 14, 5, tzinfo=UTC).timestamp()
MIDNIGHT = datetime(2024, 3, 25, tzinfo=UTC).timestamp()
SPELLINGS = {
    MIDNIGHT: [
        "2024-03-25",
        "2024/3/25",
        "3/25/2024",
        "25/03/2024",
        "25.03.2024",
        "3/25/24",
        "25-03-2024",
        "25-Mar-2024",
        "25-MAR-24",
        "25 March 2024",
        "March 25, 2024",
        "Monday, March 25, 2024",
        "20240325",
        20240325,
        date(2024, 3, 25),
    ],
    MOMENT: [
        "2024-03-25T14:05:00Z",
        "2024-03-25 14:05",
        " 2024-03-25T14:05:00 ",
        "2024-03-25T19:35:00+05:30",
        "2024-03-25T09:05:00-0500",
        "2024-03-25 15:05:00+01",
        "2024-03-25 14:05:00 UTC",
        "2024-03-25T14:05:00z",
        "Mar 25, 2024 at 2:05 PM",
        "20240325T140500Z",
        "3/25/2024 2:05 PM",
        "3/25/2024 2:05:00 pm",
        "25/Mar/2024:15:05:00 +0100",
        "Mon, 25 Mar 2024 14:05:00 GMT",
        "2024/03/25 3:05:00 PM GMT+1",
        "1711375500",
        1711375500,
        "1711375500000",
        1711375500000000,
        1711375500000000000,
        datetime(2024, 3, 25, 14, 5),
        datetime(2024, 3, 25, 14, 5, tzinfo=UTC),
    ],
    MOMENT + 0.25: [
        "2024-03-25T14:05:00.25Z",
        "2024-03-25 14:05:00,250",
        "2024-03-25T14:05:00.250000000+00:00",
        "1711375500.25",
        1711375500250,
    ],
}


def times(cells, **others):
    return extract({"x": [1] * len(cells), "t": cells}, time="t", **others)


@pytest.mark.parametrize("copies", [1, 3000])
@pytest.mark.parametrize(
    ("cell", "seconds"), [(cell, at) for at, cells in SPELLINGS.items() for cell in cells]
)
def test_spellings_of_a_time(cell, seconds, copies):
    assert times([cell] * copies).frame["time"].to_list() == [seconds] * copies


def test_day_numbers_are_told_from_moments():
    for cell, seconds, kind in [("1.5", 129600, "number"), ("1970-01-02", 86400, "moment")]:
        extractor = Extractor(roles(time="t"))
        assert extractor.time_kind is None
        got = extractor.extract(Batch(pl.DataFrame({"x": [1], "t": [cell]}), "f"))
        assert (got.frame.row(0), extractor.time_kind) == ((1, seconds, cell), kind)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-03-25", "2024-02-30"],
        ["2024-03-25", "24-03-25"],
        ["2024-03-25", "3"],
        ["2024-03-25", "14:05"],
        ["2024-03-25", "2024-03-25 14:05 EST"],
        ["3", "2024-03-25"],
        ["3", "1711375500"],
        ["1711375500", "202403251405"],
        ["25/03/2024", "03/25/2024"],
    ],
)
def test_a_time_that_does_not_fit_is_refused(cells):
    assert [(bad.line, bad.column) for bad in times(cells).refusals] == [(3, "t")]


def test_day_and_month_are_never_guessed():
    with pytest.raises(InputError, match='`time_format` to "%d/%m/%Y %H:%M" or "%m/%d/%Y %H:%M"'):
        times(["01/01/1970 00:00", "01/02/1970 00:00"])
    assert times(["01/02/1970", "13/02/1970"]).frame["time"][0] == 31 * 86400
    assert times(["01/02/1970", "02/13/1970"]).frame["time"][0] == 86400
    assert times(["01/02/1970"], time_format="%d/%m/%Y").frame["time"][0] == 31 * 86400


def test_time_format():
    assert times(["1500"], time_format="epoch_ms").frame["time"][0] == 1.5
    assert times([20240325], time_format="days").frame["time"][0] == 20240325 * 86400
    assert times([202403251405], time_format="%Y%m%d%H%M").frame["time"][0] == MOMENT
    assert times(["1970 1 0:0:1.5"], time_format="%Y %j %H:%M:%S.%f").frame["time"][0] == 1.5
    # A workbook's own dates come as ISO text, whatever the cells around them hold.
    assert times(["2024-03-25"], time_format="%d/%m/%Y").frame["time"][0] == MIDNIGHT
    assert "%d/%m/%Y" in str(times(["March"], time_format="%d/%m/%Y").refusals[0])
    for wrong in ("DD/MM/YYYY", "%Y-%m-%d %H:%M %Z"):
        with pytest.raises(ConfigError):
            Extractor(roles(time="t", time_format=wrong))


def test_time_order_is_kept_across_batches_and_restarts():
    first = Extractor(roles(time="t", in_time_order=True))
    got = first.extract(Batch(pl.DataFrame({"x": [1, 1, -99, 1], "t": [2, 1, 9, 3]}), "f"))
    assert [(bad.line, bad.column) for bad in got.refusals] == [(2, "t"), (3, "x")]
    second = Extractor(roles(time="t", in_time_order=True), None, first.state())
    got = second.extract(Batch(pl.DataFrame({"x": [1, 1], "t": [2, 3]}), "f"))
    assert (got.frame["time_text"].to_list(), got.refusals[0].line) == (["3"], 1)


@pytest.mark.parametrize("seed", range(40))
def test_times_do_not_depend_on_where_batches_end(seed):
    rng = random.Random(seed)
    pool = [str(cell) for cells in SPELLINGS.values() for cell in cells]
    cells = rng.choices([*rng.sample(pool, 5), None, "NA", "soon", "3", " 4", "2024-02-30"], k=12)
    frame, whole = pl.DataFrame({"x": 1, "t": pl.Series(cells, dtype=pl.String)}), times(cells)
    state, rows = None, []
    for piece in frame.iter_slices(rng.randint(1, 4)):
        extractor = Extractor(roles(time="t"), None, state)
        rows += extractor.extract(Batch(piece, "f"), "coming").frame.rows()
        state = extractor.state()
    rows += extractor.extract(Batch(frame.clear(), "f")).frame.rows()
    assert rows == whole.frame.rows()


def test_a_condition_on_single_precision_numbers():
    assert values({"x": pl.Series([0.1, 0.2], dtype=pl.Float32)}, value="x <= 0.1") == [1, 0]


@pytest.mark.parametrize(("cell", "pattern"), [(2024, "%Y"), ("2024", "%Y"), (202401, "%Y%m")])
def test_a_year_or_month_is_no_day_number_where_spans_matter(cell, pattern):
    assert times([cell]).frame["time_text"][0] == str(cell)
    with pytest.raises(InputError, match=f'`time_format` to "{pattern}" or "days"'):
        times([cell], timed=True)
    new_year = datetime(2024, 1, 1, tzinfo=UTC).timestamp()
    assert times([cell], timed=True, time_format=pattern).frame["time"][0] == new_year
    assert times([cell], timed=True, time_format="days").frame["time"][0] == int(cell) * 86400


def test_months():
    assert (
        times(["Feb 1970", "February-1970", "02/1970"]).frame["time"].to_list() == [31 * 86400] * 3
    )


def test_a_short_year_that_may_come_first_is_not_guessed():
    with pytest.raises(InputError, match='"%d/%m/%y %H:%M" or "%y/%m/%d %H:%M"'):
        times(["24/02/13 10:00", "24/02/14 10:00"])
    assert times(["24/03/24", "25/03/24"]).frame["time"][1] == MIDNIGHT
