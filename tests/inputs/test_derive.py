"""Derived columns, against SQLite and plain Python."""

import json
import random
import sqlite3
from pathlib import Path

import polars as pl
import pytest

from stream_bayes.api import run
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.derive import Derivation, checked_expressions, failures_in

BAD = "a bad row"


def derived(sql, frame):
    derivation = Derivation({"new": sql}, Needs(("new",)), ("unknown",), arrives=False)
    batch = derivation.apply(Batch(frame, "data"))
    whys = failures_in(batch).get("new", [None] * len(frame))
    return [BAD if why else cell for cell, why in zip(batch.frame["new"], whys, strict=True)]


def config(derive, model, path="in.csv", **source):
    source = {"type": "file", "path": path, "derive": derive, **source}
    return {"sources": {"data": source}, "model": {"type": "normal_gamma", **model}, "sinks": []}


@pytest.mark.parametrize(
    "sql",
    [
        "a + b",
        "-a * 1.5 + abs(b - 50) / 4.0",
        "a > b",
        "a between 10 and 60 or not b in (1, 2, 3)",
        "case when a >= 50 then b when b < 20 then 0 else a end",
        "coalesce(a, b, 7) % 5",
        "upper(word) || '-' || a",
        "length(word) + (word like 'a%')",
        "substr(word, 2, 1) = 'b' and a is not null",
    ],
)
def test_text_and_typed_columns_give_what_sqlite_gives(sql):
    rng = random.Random(0)
    numbers, words = [None, *range(1, 120, 3)], ["ab", "abc", "cd"]
    rows = [(*rng.choices(numbers, k=2), rng.choice(words)) for _ in range(150)]
    database = sqlite3.connect(":memory:")
    database.execute("create table t (a, b, word)")
    database.executemany("insert into t values (?, ?, ?)", rows)
    expected = [cell for (cell,) in database.execute(f"select {sql} from t")]
    database.close()
    typed = pl.DataFrame(rows, ["a", "b", "word"], orient="row")
    assert derived(sql, typed) == derived(sql, typed.cast(pl.String)) == expected


@pytest.mark.parametrize(
    ("sql", "cells", "expected"),
    [
        ("x * 1000", ["12ms", "2", "-", "Unknown", "soon"], [12, 2000, None, None, BAD]),
        ("1 / x", ["2", "0"], [0.5, BAD]),
        ("cast(x as int)", ["7", "-", "7.5", "1" * 12], [7, None, BAD, BAD]),
        ("try_cast(x as double)", ["7", "soon"], [7, None]),
        ("case when x = 'none yet' then 0 else x * 2 end", ["none yet", "2", "?"], [0, 4, BAD]),
        ("x <> 'slow' and x > 1", ["slow", "2"], [False, True]),
        ("split_part(x, ', ', 2) * 2", ["1, 2", "1"], [4, None]),
        ("floor(x / 100) || 'xx'", ["404"], ["4xx"]),
        ("coalesce(x, x || '0')", ["-", "1"], ["-0", "1"]),
        ("x % 10", ["1234567890123456789", "17"], [BAD, 7]),
        ("x::bigint % 10", ["1234567890123456789"], [9]),
        ("extract(hour from x)", ["17/May/2015:10:05:03 +0200", "1700000000"], [8, 22]),
        ("extract(day from x)", ["13/04/2020", "03/04/2020"], [BAD, BAD]),
        ("extract(day from strptime(x, '%d/%m/%Y'))", ["03/04/2020", "3 April"], [3, BAD]),
        ("x like '%(select %'", ["a (select 1)"], [True]),
        ("regexp_like('ab', x)", ["a", "(", "c", "[", "b"], [True, BAD, False, BAD, True]),
        ("'all'", ["1", "2"], ["all", "all"]),
    ],
)
def test_a_cell_is_read_alike_in_any_batch(sql, cells, expected):
    frame = pl.DataFrame({"x": cells})
    assert derived(sql, frame) == expected
    assert [derived(sql, row)[0] for row in frame.iter_slices(1)] == expected


@pytest.mark.parametrize(
    "sql",
    [
        "x in (select * from read_csv('in.csv'))",
        "x in (FROM\tREAD_CSV ('in.csv'))",
        "x in (/* ' */ from \"read_csv\"('in.csv'))",
        "x in (-- '\n select a from `read_csv`('in.csv'))",
        "e'\\'' = x or x in (from \"read_csv\"('in.csv')) or x = ''",
        "$$'$$ = x or x in (from \"read_csv\"('in.csv')) or x = ''",
        "exists((with t as (values (1)) table t))",
    ],
)
def test_a_query_never_reaches_polars(sql, monkeypatch):
    monkeypatch.setattr(pl, "sql_expr", lambda _: pytest.fail("it was parsed"))
    with pytest.raises(ConfigError, match="its own row"):
        checked_expressions({"new": sql})


@pytest.mark.parametrize(
    "sql",
    ["x - avg(x)", "count(*)", "lag(x) over (order by x)", "columns('x')", "now()", "random()"],
)
def test_what_depends_on_a_batch_or_a_run_is_refused(sql):
    with pytest.raises(ConfigError, match=r"Cannot derive 'new'.*(its own row|each run)"):
        checked_expressions({"new": sql})


def test_only_the_columns_in_use_are_read():
    expressions = {"kb": "size / 1024", "big": "kb > limit_kb", "unused": "other", "k": "lower(k)"}
    needs = Derivation(expressions, Needs(("big", "k")), (), arrives=False).needs
    assert (set(needs.columns), needs.numeric) == ({"size", "limit_kb", "k"}, {"size", "limit_kb"})


def test_derived_columns_play_every_part():
    Path("in.csv").write_text("k;x;n;d\nA;1,5;1;01\na;2,5;3;02\nb;oops;0;02\nB;4,5;1;03\n")
    expressions = {"k": "lower(k)", "y": "x * 2", "w": "n + 0", "t": "'2024-01-' || d"}
    model = {"value": "y", "by": "k", "weight": "w", "weights": "frequency", "time": "t"}
    result = run(config(expressions | {"kept": "n > 0"}, model, where="kept == true"))
    assert result.final().select("k", pl.col("t").dt.day(), "n", "mean").rows() == [
        ("a", 2, 4, 4.5),
        ("b", 3, 1, 9),
    ]
    with pytest.raises(InputError, match=r"line 4, column 'y'.* 'oops' in column 'x' is not a num"):
        run(config(expressions, model))
    result = run(config(expressions, {"value": "n"}, where="y > 4", on_error="skip"))
    assert (result.counts["data"].filtered, result.counts["data"].refused) == (1, 1)
    assert json.loads(result.rejects.read_text())["row"] == "b;oops;0;02"


def test_a_recording_is_derived_from_once():
    Path("in.jsonl").write_text('{"a": {"ms": 2}, "x": 1}\n{"a": {"ms": 4}, "x": 3}\n')
    settings = config({"x": "x * a.ms"}, {"value": "x"}, "in.jsonl", record="kept.jsonl")
    assert run(settings).final()["mean"].item() == 7
    played = config({"x": "x * a.ms"}, {"value": "x"}, "kept.jsonl", type="recording")
    assert run(played).final()["mean"].item() == 7
