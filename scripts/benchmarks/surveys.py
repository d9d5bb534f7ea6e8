"""Poststratification, several answers and a source column, beside what pandas users write."""

import functools

import numpy as np
import pandas as pd
import polars as pl

from stream_bayes import BetaBinomial, DirichletCategorical, PosteriorTable, poststratify, run

CELLS = ["age", "area"]


def answers(rows):
    random = np.random.default_rng(0)
    age, area = random.binomial(7, 0.3, rows), random.integers(15, size=rows)
    options = np.array([f"option {place}" for place in range(10)])
    lists = pl.Series(["; ".join(options[(n >> np.arange(10)) % 2 == 1]) for n in range(1, 1024)])
    columns = {"age": age, "area": area, "x": (random.random(rows) < 0.2 + age / 15).astype(float)}
    return pl.DataFrame(
        columns
        | {"chosen": lists.gather(random.integers(1023, size=rows))}
        | {"pollster": pl.Series(random.integers(50, size=rows)).cast(pl.String)}
    )


def weighted_by_us(frame, census):
    table = PosteriorTable(BetaBinomial(), by=CELLS)
    table.update_many(frame, "x")
    return poststratify(table, census, "people")["mean"].item()


def weighted_by_pandas(frame, census):
    cells = frame.groupby(CELLS, as_index=False)["x"].mean().merge(census, on=CELLS)
    return np.average(cells["x"], weights=cells["people"])


def shares_by_us(column):
    model = DirichletCategorical(split_on=";")
    model.update_many(column)
    return pd.Series(model.mean).sort_index()


def shares_by_pandas(column):
    return (column.str.split("; ").explode().value_counts() / len(column)).sort_index()


def houses_by_us(path):
    sources = {"polls": {"type": "file", "path": path, "source_column": "pollster"}}
    config = {"sources": sources, "model": {"type": "normal_gamma", "value": "x"}, "sinks": []}
    return (
        run(config | {"audit": {"anchor": "0"}}).final().drop_nulls("bias").sort("source")["bias"]
    )


def houses_by_pandas(path):
    means = pd.read_csv(path, dtype={"pollster": str}).groupby("pollster")["x"].mean()
    return (means - means["0"]).drop("0")


def close(ours, theirs):
    np.testing.assert_allclose(ours, theirs, atol=0.01)


def cases(bench):
    frame = answers(bench.rows(1_000_000))
    census = frame.group_by(CELLS).agg(people=pl.len() ** 0.5).to_pandas()
    frame.select("pollster", "x").write_csv(polls := bench.folder / "polls.csv")
    frame, count = frame.to_pandas(), f"{len(frame):,}"
    for work, ours, peer_name, peer, given in [
        (
            f"Weight {count} answers by a census",
            weighted_by_us,
            "pandas, with no interval",
            weighted_by_pandas,
            (frame, census),
        ),
        (
            f"Each option's share of {count} respondents",
            shares_by_us,
            "pandas, with no intervals",
            shares_by_pandas,
            (frame["chosen"],),
        ),
        (
            f"Audit 50 pollsters after each of {count} rows of a CSV",
            houses_by_us,
            "pandas, the final differences alone",
            houses_by_pandas,
            (polls,),
        ),
    ]:
        sides = (functools.partial(side, *given) for side in (ours, peer))
        yield bench.race(work, next(sides), peer_name, next(sides), close)
