import random
import sqlite3

import numpy as np
import polars as pl
import pytest

from stream_bayes import BetaBinomial, trajectory
from stream_bayes.errors import ConfigError
from stream_bayes.inputs.conditions import parse_condition, parse_where
from tests.inputs.reading import extract

ROWS = {"status": ["200", "404", "503", "4xx"], "method": ["GET", "HEAD", "it's", "a or b"]}


def random_condition(rng, depth=0):
    if depth < 3 and rng.random() < 0.6:
        parts = [random_condition(rng, depth + 1) for _ in range(2)]
        return rng.choice(["{} and {}", "{} OR {}", "({} or {})", "not ({} AND {})"]).format(*parts)
    tests = ["a >= 2", "a<>1", "b < 3", "b in (1, 3)", "c = 'x'", "c not in ('y','z')", "not b=2"]
    return rng.choice(tests)


def test_conditions_agree_with_sqlite():
    rng = random.Random(0)
    rows = [(a, b, c) for a in (1, 2, None) for b in (1, 2, 3, None) for c in ("x", "y", "w", None)]
    frame, database = pl.DataFrame(rows, ["a", "b", "c"], orient="row"), sqlite3.connect(":memory:")
    database.execute("create table t (a, b, c)")
    database.executemany("insert into t values (?, ?, ?)", rows)
    for text in (random_condition(rng) for _ in range(150)):
        expected = np.array(database.execute(f"select {text} from t").fetchall(), float)[:, 0]
        np.testing.assert_equal(parse_condition(text).test(frame.get_column).holds, expected, text)
    database.close()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("status == 4xx", [0, 1, 0, 1]),
        ("status in (5XX, 200)", [1, 0, 1, 0]),
        ("status != 2xx and method != HEAD", [0, 0, 1, 1]),
        ("method == 'it''s' or method == \"a or b\"", [0, 0, 1, 1]),
        ("method in [GET, “a or b”]", [1, 0, 0, 1]),
        ('not(("method" == GET))', [0, 1, 1, 1]),
    ],
)
def test_conditions_beyond_sql(text, expected):
    assert extract(ROWS, value=text).frame["value"].to_list() == expected


@pytest.mark.parametrize(
    "name",
    [
        "Terms and conditions",
        "Pass or fail",
        "Not sure",
        "notes",
        "Time in queue",
        "Time in (s)",
        "Quiz 1 (701)",
        "(a) score",
        "1) Age",
        "What's new?",
        "req.status-code",
    ],
)
def test_a_name_needs_no_quotes(name):
    assert parse_condition(f"{name} >= 3").columns == [name]
    assert parse_condition(f"x == 1 and {name} == yes or y<2").columns == ["x", name, "y"]
    assert parse_condition(name) is None


@pytest.mark.parametrize(
    "text",
    [
        "x in (select * from read_csv('in.csv'))",
        "x == 1 or",
        "(x == 1",
        "x == 1)",
        "(" * 99 + "x=1",
    ],
)
def test_what_cannot_be_read_is_refused(text):
    with pytest.raises(ConfigError, match="condition"):
        parse_where(text)


def test_a_bad_cell_counts_only_where_it_decides():
    got = extract({"x": [1, 2], "kind": ["a", "b"], "n": ["?", "?"]}, "n > 1 and kind == b")
    assert (got.filtered, [bad.line for bad in got.refusals]) == (1, [3])


def test_a_constant_with_a_unit_needs_a_column_with_it():
    assert extract({"x": ["90%", "0.5%"]}, value="x >= 85%").frame["value"].to_list() == [1, 0]
    assert "another unit" in extract({"x": [300]}, value="x > 250ms").refusals[0].reason


def test_a_constant_that_matches_nothing_is_pointed_out(caplog):
    frame = pl.DataFrame({"level": ["error", "info"], "status": [200, 503]})
    trajectory(frame, BetaBinomial(), "level == error and status >= 500")
    assert not caplog.text
    trajectory(frame, BetaBinomial(), "level in (info, eror) or status == 5003")
    assert caplog.messages == [
        "No row matched level == 'eror'. Values that did occur: 'error'.",
        "No row matched status == 5003. Values that did occur: 200, 503.",
    ]


def test_a_healthy_site_is_not_warned_of_what_it_has_not_seen_yet(caplog):
    condition = parse_condition("status >= 500 and method not in (HEAD, HAED) or status == 5003")
    condition.test(pl.DataFrame({"status": [200], "method": ["GET"]}).get_column)
    condition.warn_of_unmatched(live=True)
    assert [message.partition(". ")[0] for message in caplog.messages] == [
        "No row matched method == 'HAED'",
        "No row matched status == 5003",
    ]
