"""The audit and fusion. No library does either, so the peer is what one would write instead."""

import time

import numpy as np
import polars as pl
from river import stats
from scipy.special import stdtrit

from scripts.benchmarks.harness import Result
from stream_bayes import Audit, NormalGamma, audit_trajectory, run

ROLES = {"source": "source", "anchor": "anchor"}


def answers(rows):
    place = np.arange(rows)
    panel = place % 1005 >= 5
    x = np.random.default_rng(0).normal(0.3 * panel)
    source = pl.Series(["anchor", "panel"]).gather(panel.astype(int))
    return pl.DataFrame({"source": source, "x": x, "day": place // 1005, "row": place})


def welch_in_polars(frame):
    """The bias and its interval after each row, with no flag and no fusion."""
    parts = []
    for name in ("panel", "anchor"):
        mine = (pl.col("source") == name).cast(pl.Float64)
        sums = {f"s{power}": (mine * pl.col("x") ** power).cum_sum() for power in range(3)}
        n, total, squares = (column.to_numpy() for column in frame.select(**sums))
        with np.errstate(all="ignore"):
            parts.append((n - 1, total / n, (squares - total**2 / n) / (n - 1) / n))
    (df, mean, variance), (anchor_df, truth, doubt) = parts
    with np.errstate(all="ignore"):
        freedom = (variance + doubt) ** 2 / (variance**2 / df + doubt**2 / anchor_df)
        return mean - truth, stdtrit(freedom, 0.975) * np.sqrt(variance + doubt)


def same_bias(ours, theirs):
    bias, reach = (column[-1] for column in theirs)
    assert np.isclose(ours["bias"][-1], bias)
    # Ours borrows from the other source's noise while a source has few rows.
    assert 0.5 < (ours["bias_upper"][-1] - bias) / reach < 2


def one_at_a_time(rows):
    audit = Audit(NormalGamma(), anchor="anchor", sources=["anchor", "panel"])
    for source, x in rows:
        audit.update(source, x)
    return audit.result("panel")["bias"]


def with_river(rows):
    """A z test after each row."""
    panel, anchor = stats.Var(), stats.Var()
    for source, x in rows:
        (anchor if source == "anchor" else panel).update(x)
        bias = panel.mean.get() - anchor.mean.get()
        if panel.n > 1 and anchor.n > 1:
            _ = bias**2 > 3.84 * (panel.get() / panel.n + anchor.get() / anchor.n)
    return bias


def per_row(bench, work, rows, job):
    seconds = []
    for _ in range(bench.repeats + 1):  # the first compiles
        start = time.perf_counter()
        job()
        seconds.append(time.perf_counter() - start)
    return Result(work, min(seconds[1:]) / rows * 1e9, "ns a row")


def cases(bench):
    frame = answers(bench.rows(2_000_000) // 1005 * 1005 + 1005)
    audit_trajectory(frame, NormalGamma(), "x", **ROLES)
    yield bench.race(
        f"Audit and fusion after each of {len(frame):,} rows",
        lambda: audit_trajectory(frame, NormalGamma(), "x", **ROLES),
        "Polars and SciPy, the bias interval alone",
        lambda: welch_in_polars(frame),
        same_bias,
    )
    rows = frame[: len(frame) // 4].select("source", "x").rows()
    yield bench.race(
        f"`Audit.update`, {len(rows):,} rows",
        lambda: one_at_a_time(rows),
        "River, a z test alone",
        lambda: with_river(rows),
        np.testing.assert_allclose,
    )
    for work, clock in (("1,005 rows a day", "day"), ("a new time in each row", "row")):
        yield per_row(
            bench,
            f"Audit and fusion of a moving truth, {work}",
            len(frame),
            lambda clock=clock: audit_trajectory(frame, NormalGamma(), "x", time=clock, **ROLES),
        )
    for name in ("anchor", "panel"):
        frame.filter(source=name).write_parquet(bench.folder / f"{name}.parquet")
    config = {
        "sources": {
            name: {"type": "file", "path": bench.folder / f"{name}.parquet"}
            for name in ("anchor", "panel")
        },
        "model": {"type": "normal_gamma", "value": "x", "time": "day"},
        "audit": {"anchor": "anchor"},
        "sinks": [{"type": "file", "path": bench.folder / "audited.parquet"}],
    }
    yield per_row(bench, "An audited run, Parquet to Parquet", len(frame), lambda: run(config))
