"""A key, a category, a number and a time mean the same at every entry point."""

import csv
import json
import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_bayes import (
    DirichletCategorical,
    NormalGamma,
    PosteriorEncoder,
    PosteriorTable,
    run,
    trajectory,
)

# Each spelling, with what it means.
KEYS = [("a", "a"), (" a", "a"), ("a\N{NO-BREAK SPACE}", "a"), ("A", "A"), (7, "7"), ("7", "7")]
KEYS += [(7.0, "7"), ("007", "007"), ("Jose\u0301", "Jos\u00e9"), ("Jos\u00e9", "Jos\u00e9")]
KEYS += [(None, ""), ("", ""), (" ", "")]
NUMBERS = [(2, 2), (2.5, 2.5), (" 3 ", 3), ("1e1", 10), ("yes", 1), ("off", 0), ("\u22124", -4)]
NUMBERS += [(None, None), ("n/a", None), ("-", None), ("", None)]
TIMES = [("2024-03-01", 0), ("2024-03-02T00:00:00Z", 1), ("3 Mar 2024", 2), (1709510400, 3)]
CATEGORIES = [*KEYS[:10], ("NA", None), (None, None), ("-", None)]


def rows_of(values):
    parts = map(st.sampled_from, (KEYS, values, TIMES))
    first = st.just((KEYS[0], values[0], TIMES[0]))
    return st.tuples(first, st.lists(st.tuples(*parts), max_size=12)).map(lambda p: [p[0], *p[1]])


def as_text(value):
    return None if value is None else "7" if value == 7 else str(value)


def by_runs(rows, model, measure):
    """The final rows from a CSV file, and from JSON Lines."""
    with tempfile.TemporaryDirectory() as folder:
        with Path(folder, "in.csv").open("w", newline="", encoding="utf-8") as file:
            csv.writer(file).writerows([["k", "x", "t"], *(map(as_text, row) for row in rows)])
        records = ({"k": as_text(k) if k == 7 else k, "x": as_text(x), "t": t} for k, x, t in rows)
        Path(folder, "in.jsonl").write_text("".join(json.dumps(r) + "\n" for r in records))
        for name in ("in.csv", "in.jsonl"):
            source = {"type": "file", "path": Path(folder, name), "skip_rows": 0}
            described = model | {"value": "x", "by": "k", "time": "t", "half_life": "1d"}
            result = run({"sources": {"s": source}, "model": described, "sinks": []})
            yield result.final([measure]).drop("source", "t")


def by_tables(rows, frame, model, measure):
    single, batch = (PosteriorTable(model, by="k") for _ in range(2))
    for key, x, t in rows:
        single.update(key, x, t=t)
    batch.update_many(frame, "x", time="t")
    return [table.to_frame(measure) for table in (single, batch)]


def spelt(rows):
    given_rows = [[spelling for spelling, _ in row] for row in rows]
    frame = pl.DataFrame(
        [list(map(as_text, row)) for row in given_rows], dict.fromkeys("kxt", str), orient="row"
    )
    return given_rows, frame


def faded(rows):
    """Each key's values, each with its weight as of the key's latest row."""
    meant = [[meaning for _, meaning in row] for row in rows if row[1][1] is not None]
    latest = {key: max(t for k, _, t in meant if k == key) for key, _, _ in meant}
    return {
        k: [(x, 0.5 ** (end - t)) for key, x, t in meant if key == k] for k, end in latest.items()
    }


@settings(max_examples=25)
@given(rows_of(NUMBERS))
def test_keys_numbers_and_times(rows):
    means = {
        k: sum(x * w for x, w in own) / sum(w for _, w in own) for k, own in faded(rows).items()
    }
    (given_rows, frame), model = spelt(rows), NormalGamma(half_life="1d")
    finals = [*by_runs(given_rows, {"type": "normal_gamma"}, "mean")]
    for final in [*finals, *by_tables(given_rows, frame, model, "mean")]:
        assert dict(final.rows()) == pytest.approx(means)

    traced = trajectory(frame, model, "x", by="k", time="t")["mean"]
    last = {row[0][1]: mean for row, mean in zip(rows, traced, strict=True) if mean is not None}
    assert last == pytest.approx(means)

    single, batch = (PosteriorEncoder("k", model, pooled=False, time="t") for _ in range(2))
    for key, x, t in given_rows:
        single.learn_one({"k": key, "t": t}, x)
    batch.learn_many(frame, frame["x"])
    for step in (single, batch):
        found = {key: next(iter(step.transform_one({"k": key}).values())) for key in means}
        assert (found, step.n_keys) == (pytest.approx(means), len(means))


@settings(max_examples=25)
@given(rows_of(CATEGORIES))
def test_categories(rows):
    counts = {}
    for key, own in faded(rows).items():
        for category, weight in own:
            counts[key, category] = counts.get((key, category), 1.0) + weight
    (given_rows, frame), model = spelt(rows), DirichletCategorical(half_life="1d")
    finals = [*by_runs(given_rows, {"type": "dirichlet_categorical"}, "alpha")]
    for final in [*finals, *by_tables(given_rows, frame, model, "alpha")]:
        assert {(key, name): count for key, name, count in final.rows()} == pytest.approx(counts)

    for (_, key), (category, _), (time, _) in rows:
        if key == "a":
            model.update(category, t=time)
    found = {("a", as_text(name)): count for name, count in model.params.items()}
    assert found == pytest.approx({pair: n for pair, n in counts.items() if pair[0] == "a"})
