"""Whole replays of a log of ten columns, by 5,000 long and skewed URLs, beside Polars."""

from benchmarks._replays import Replay
from benchmarks._traffic import AGENTS, write_traffic


def cases(bench):
    rows = bench.rows(8_000_000)

    def final_rows(name, rows, form, target="", **shape):
        source = write_traffic(bench.folder / name, rows, **shape)
        work = f"{rows:,} rows of {form}, final rows"
        result = Replay(bench, source, rows="final").race(work, "final", target=target)
        source.unlink()
        return result

    table = write_traffic(bench.folder / "log.csv", rows)
    yield Replay(bench, table).race(f"{rows:,} rows of CSV, every row to Parquet", target="2x")
    yield final_rows("log.csv", rows, "CSV", "1x")
    yield final_rows("log.jsonl", rows, "JSON Lines", "1.5x")
    yield final_rows("log.csv", rows, "CSV with long quoted cells", agents=AGENTS)
    yield final_rows("log.csv.gz", rows, "gzipped CSV")
    yield final_rows("log.parquet", rows, "Parquet")
    yield final_rows("log.csv", bench.rows(100_000), "CSV", "0.7x")
