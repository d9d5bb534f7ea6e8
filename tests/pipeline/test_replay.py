"""Replays: their numbers, their order, and what becomes of bad rows."""

import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from stream_bayes import run
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.pipeline.interleave import Interleaver
from tests.pipeline.making import answers, as_file, config, read
from tests.support import cli


def test_each_row_has_the_classical_t_interval():
    data = answers(60)
    data.write_csv("in.csv")
    run(config())
    rows = read()
    exact = ["source", "key", "step", "n", "mean", "variance", "lower", "upper"]
    assert rows.columns == [*exact, "design_effect", "robust_lower", "robust_upper"]
    for place, row in enumerate(rows.iter_rows(named=True)):
        seen = data[: place + 1].filter(key=row["key"])["x"].to_numpy()
        expected = (-np.inf, np.inf)
        if len(seen) > 1:
            expected = stats.ttest_1samp(seen, 0).confidence_interval()
        assert (row["n"], row["lower"], row["upper"]) == pytest.approx((len(seen), *expected))


@pytest.mark.parametrize("path", ["out.parquet", "out.csv", "out.jsonl"])
def test_a_long_replay_agrees_with_a_window_query(path):
    source = {"type": "scores", "students": 700, "days": 900}
    model = {"type": "beta_binomial", "value": "correct", "trials": "total", "by": "student"}
    sink = {"path": path, "columns": ["n", "mean"]}
    sinks = config(sink=sink)["sinks"] + [{"type": "file", "path": "a.csv", "columns": "alpha"}]
    run({"sources": {"class": source}, "model": model, "sinks": sinks})
    reader = {".parquet": pl.read_parquet, ".csv": pl.read_csv, ".jsonl": pl.read_ndjson}
    rows = reader[Path(path).suffix](path).hstack(read("a.csv")[["alpha"]])
    assert rows.schema["source"] == rows.schema["student"] == pl.String
    assert rows["student"].to_list() == [f"student_{n}" for n in range(1, 701)] * 900
    trials = 10 * pl.int_range(1, pl.len() + 1).over("student")
    assert rows.select((pl.col("n") == trials).all()).item()
    np.testing.assert_allclose(rows["mean"], rows["alpha"] / (rows["n"] + 2))
    assert rows["mean"].tail(700).mean() == pytest.approx(0.8, abs=0.002)


def test_thinned_and_final_rows_are_rows_of_the_whole():
    answers(200).write_csv("in.csv")
    settings = config({"time": "day"})
    settings["sinks"] += [
        {"type": "file", "path": "thin.csv", "every": 10},
        {"type": "file", "path": "last.csv", "rows": "final"},
    ]
    result = run(settings)
    assert read("thin.csv").equals(read().filter(pl.col("step") % 10 == 0))
    assert read("last.csv").sort("key").equals(read().unique("key", keep="last").sort("key"))
    assert result.final()["mean"].equals(read("last.csv")["mean"])


def two_sources(**model):
    sources = {name: {"type": "file", "path": f"{name}.csv"} for name in "ab"}
    return config({"by": [], **model}, sources=sources)


def test_sources_are_interleaved_by_time_or_in_turn():
    Path("a.csv").write_text("t,x\n2024-01-02,1\n2024-01-03,2\n2024-01-09,3\n")
    Path("b.csv").write_text("t,x\n2024-01-01,10\n2024-01-02,30\n")
    run(two_sources(time="t"))
    assert read().select("source", "mean").rows() == [
        *[("b", 10), ("a", 1), ("b", 20), ("a", 1.5), ("a", 2)]
    ]
    run(two_sources())
    assert "".join(read()["source"]) == "ababa"


@given(st.lists(st.lists(st.integers(0, 5), max_size=12), min_size=2, max_size=4), st.randoms())
def test_the_order_does_not_depend_on_batches_or_arrival(streams, generator):
    left = [[(float(t), s, i) for i, t in enumerate(sorted(ts))] for s, ts in enumerate(streams)]
    expected, released = sorted(row for rows in left for row in rows), []
    interleaver = Interleaver(len(left))
    while len(released) < len(expected):
        source, size = generator.randrange(len(left)), generator.randint(1, 4)
        if interleaver.wants(source):
            batch, left[source] = left[source][:size], left[source][size:]
            interleaver.add(source, pl.DataFrame(batch, ["time", "s", "i"], orient="row"))
        frame = interleaver.release([s for s, rows in enumerate(left) if rows])
        released += frame.select("time", "s", "i").rows() if len(frame) else []
    assert released == expected


def test_rows_out_of_time_order_never_give_a_wrong_result():
    Path("a.csv").write_text("t,x\n3,30\n2,20\n1,10\n")
    Path("b.csv").write_text("t,x\n1,1\n")
    with pytest.raises(InputError, match=r"a.csv, line 3.*Sort"):
        run(two_sources(time="t"))
    newest_first = {"data": {"type": "file", "path": "a.csv"}}
    for forgetting in ({"half_life": 1}, {"window": 2}):
        with pytest.raises(InputError, match="out of time order"):
            run(config({"by": [], "time": "t", **forgetting}, sources=newest_first))
    final = run(config({"by": [], "time": "t", "half_life": "1d"}, sources=newest_first)).final()
    assert final["mean"].item() == pytest.approx((30 + 20 / 2 + 10 / 4) / 1.75)


def test_a_bad_row_stops_the_run_and_earlier_output_stays():
    Path("in.csv").write_text("key,x\na,1\na,oops\n")
    Path("out.csv").write_text("earlier")
    done = cli("run", as_file(config()))
    assert done.returncode == 1
    assert "in.csv, line 3, column 'x': 'oops'" in done.stderr
    assert "Traceback" not in done.stderr
    assert Path("out.csv").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv", "run.yaml"]


def test_skipped_rows_are_counted_and_kept():
    Path("in.csv").write_text("key,x,note\na,1,\na,oops,keep me\na,,\na,inf,\na,3,\n")
    done = cli("run", as_file(config(on_error="skip")))
    assert "5 rows read, 2 used, 1 missing, 2 refused" in done.stderr
    assert read()["mean"].to_list() == [1, 2]
    kept = [json.loads(line) for line in Path("out.rejects.jsonl").read_text().splitlines()]
    assert [(row["line"], row["value"]) for row in kept] == [(3, "oops"), (5, "inf")]
    assert "keep me" in kept[0]["row"]

    Path("in.csv").write_text("key,x\na,1\n")
    assert run("run.yaml").rejects is None
    assert Path("out.rejects.jsonl").read_text() == ""


def test_spellings_of_a_key_are_one_key():
    Path("in.csv").write_text("key,x\nJose\u0301,1\n007,5\n Jos\u00e9 ,3\n7,6\n", encoding="utf-8")
    final = run(config()).final()
    assert final.select("key", "mean").rows() == [("Jos\u00e9", 2), ("007", 5), ("7", 6)]


def test_too_many_keys_are_refused():
    answers(500, keys=400).write_csv("in.csv")
    with pytest.raises(InputError, match=r"more than 100 keys.*max_keys"):
        run(config(max_keys=100))


@pytest.mark.parametrize("model", [{}, {"window": 2}, {"type": "dirichlet_categorical"}])
def test_an_idle_key_expires_and_starts_afresh(model):
    days = [("idle", 1), *(("busy", day) for day in range(1, 30)), ("idle", 30), ("busy", 31)]
    Path("in.csv").write_text("key,day,x\n" + "".join(f"{k},{d},{d % 2}\n" for k, d in days))
    run(config({"time": "day", **model}, expire_after="7d"))
    with_expiry = read()
    run(config({"time": "day", **model}))
    assert with_expiry.filter(key="idle")["n"].to_list() == [1, 1]
    assert with_expiry.filter(key="busy").equals(read().filter(key="busy"))


def test_an_unknown_column_gets_a_suggestion():
    with pytest.raises(ConfigError, match="Did you mean 'variance'"):
        run(config(sink={"columns": ["varience"]}))
    with pytest.raises(InputError, match="Did you mean 'answer'"):
        run(config({"value": "answr", "by": []}, sources={"s": {"type": "survey"}}))


def test_the_survey_source_has_the_errors_asked_for():
    survey = {"type": "survey", "size": 200_000, "mean": 3, "noise": 2, "bias": 0.5, "lost": 0.25}
    survey |= {"misunderstood": 0.1, "misunderstood_shift": -3}
    result = run(config({"value": "answer", "by": []}, sources={"s": survey}, sinks=[]))
    n, mean, noise = result.final(["n", "mean", "noise_variance"]).row(0)[1:]
    assert (n, mean, noise) == pytest.approx((150_000, 3.2, 4 + 9 * 0.09), rel=0.01)
    assert result.counts["s"].missing == 200_000 - n


def test_a_source_may_lack_the_weights():
    Path("a.csv").write_text("x,w\n1,3\n5,1\n")
    Path("b.csv").write_text("x\n1\n5\n")
    settings = two_sources(weight="w", weights="survey")
    settings["sources"]["b"]["weighted"] = False
    assert run(settings).final().select("n", "mean").rows() == [(1.6, 2), (2, 3)]
