"""The `sql` sink beside a replay to Parquet that Polars or pandas then loads; and `every: 1m`."""

import contextlib
import sqlite3
from urllib.parse import quote

import numpy as np
import polars as pl

from stream_bayes import run
from tests.live.servers import Postgres


def requests(path, rows):
    rng = np.random.default_rng(0)
    seconds = 1_700_000_000 + np.arange(rows) // 500 - rng.integers(0, 60, rows)
    moments = pl.from_epoch(pl.Series(seconds)).dt.to_string("%FT%TZ")
    routes = "/route/" + pl.Series(rng.integers(0, 100, rows)).cast(pl.String)
    pl.DataFrame({"time": moments, "route": routes, "x": rng.normal(size=rows)}).write_csv(path)


def replay(log, **sink):
    model = {"type": "normal_gamma", "value": "x", "by": "route", "time": "time"}
    run({"sources": {"web": {"type": "file", "path": log}}, "model": model, "sinks": [sink]})


def cases(bench):
    log, between = bench.folder / "in.csv", bench.folder / "rows.parquet"
    requests(log, rows := bench.rows(300_000))

    def all_rows():
        replay(log, type="file", path=between)
        return pl.read_parquet(between).cast({pl.Enum: pl.String})

    def by_pandas():
        with contextlib.closing(sqlite3.connect(bench.folder / "m.db")) as connection:
            all_rows().to_pandas().to_sql("theirs", connection, if_exists="replace", index=False)

    def contest(name, url, peer_name, peer=None):
        def by_polars():
            all_rows().write_database("theirs", url, engine="adbc", if_table_exists="replace")

        def agree(*_):
            query = "SELECT count(*) AS rows, sum(mean) AS total FROM "
            found = [
                pl.read_database_uri(query + t, url, engine="adbc") for t in ("ours", "theirs")
            ]
            np.testing.assert_allclose(*found)

        def ours():
            replay(log, type="sql", url=url, table="ours", earlier_rows="delete")

        return bench.race(
            f"{rows:,} rows into {name}", ours, peer_name, peer or by_polars, agree, "1x"
        )

    all_rows()  # load the kernels
    sqlite = f"sqlite:///{bench.folder / 'm.db'}"
    yield contest("SQLite", sqlite, "pandas' to_sql", by_pandas)
    yield contest("SQLite", sqlite, "Polars with ADBC")
    with Postgres() as server:
        url = server.url.replace("@", f":{quote(server.PASSWORD, safe='')}@")
        yield contest("PostgreSQL", url, "Polars with ADBC")

    def thinned():
        replay(log, type="file", path=between, every="1m")
        return len(pl.read_parquet(between))

    def grouped_afterwards():
        return len(all_rows().group_by("route", pl.col("time").dt.truncate("1m")).last())

    requests(log, rows := bench.rows(3_000_000))
    work, peer_name = f"every: 1m on {rows:,} rows", "all rows, then Polars' group_by"
    yield bench.race(work, thinned, peer_name, grouped_afterwards, np.testing.assert_equal, "1x")
