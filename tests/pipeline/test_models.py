"""Several models in one pass give what each gives by itself."""

import json
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes import load, run
from stream_bayes.errors import ConfigError, InputError, StateError
from tests.pipeline.making import answers, append, as_file, read
from tests.support import cli

SOURCES = {"data": {"type": "file", "path": "in.csv"}}
GAPS = {"a": 4, "b": 2, "c": 7}  # each column lacks every n-th value
MODELS = {
    "rate": {"type": "beta_binomial", "value": "x > 5", "by": "key", "alerts": [{"above": 0.3}]},
    "level": {"type": "normal_gamma", "value": "x", "time": "day", "half_life": "9d"},
    "tail": {"type": "quantile", "q": [0.5, 0.9], "value": "x", "by": "key", "window": 50},
    "mix": {"type": "dirichlet_categorical", "value": "key"},
}


def file(path, **more):
    return {"type": "file", "path": path, **more}


def own_rows(frame, name, alone):
    return frame.filter(model=name).select(alone.columns).cast(alone.schema)


@pytest.mark.parametrize("sources", [SOURCES, dict.fromkeys("ab", SOURCES["data"])])
def test_each_model_has_the_rows_of_a_run_by_itself_through_restarts(sources):
    sinks = [file("all.csv"), file("all.parquet"), file("all.jsonl"), file("one.csv", model="rate")]
    rows = answers(300)
    config = {"sources": sources, "models": MODELS, "sinks": sinks, "checkpoint": "state"}
    for part in rows.iter_slices(110) if len(sources) == 1 else [rows]:
        append("in.csv", part)
        result = run(config)
    for name, model in MODELS.items():
        outputs = [file("alone.csv"), file("alone.parquet"), file("alone.jsonl")]
        final = run({"sources": sources, "model": model, "sinks": outputs}).final()
        assert_frame_equal(own_rows(result.final(), name, final), final)
        assert_frame_equal(result.final(model=name).drop("model"), final)
        assert_frame_equal(own_rows(read("all.csv"), name, read("alone.csv")), read("alone.csv"))
        typed = pl.read_parquet("alone.parquet")
        assert_frame_equal(own_rows(pl.read_parquet("all.parquet"), name, typed), typed)
        lines = map(json.loads, Path("all.jsonl").read_text().splitlines())
        alone = map(json.loads, Path("alone.jsonl").read_text().splitlines())
        assert [r for r in lines if r["model"] == name] == [{"model": name} | r for r in alone]
    assert read("all.csv").columns[:6] == ["model", "source", "key", "day", "q", "category"]
    assert read("one.csv")["model"].unique().to_list() == ["rate"]


def test_a_row_that_one_model_refuses_still_counts_in_the_others():
    Path("in.csv").write_text("a,b\n1,2\n3,oops\n5,\nbad,worse\n")
    models = {name: {"type": "normal_gamma", "value": name} for name in "ab"}
    config = {"sources": SOURCES, "models": models, "on_error": "skip", "sinks": [file("o.csv")]}
    result = cli("run", as_file(config))
    assert "4 rows read, 2 used, 0 missing, 2 refused." in result.stderr
    assert "b: 4 rows read, 1 used, 1 missing, 2 refused." in result.stderr
    assert read("o.csv").filter(model="a")["mean"].to_list() == [1, 2, 3]
    assert pl.read_ndjson("o.rejects.jsonl")["line"].to_list() == [3, 5]


def test_a_model_that_has_never_had_a_row_is_an_error():
    Path("in.csv").write_text("a,b\n1,\n")
    models = {name: {"type": "normal_gamma", "value": name} for name in "ab"}
    with pytest.raises(InputError, match="no row was used by the model 'b'"):
        run({"sources": SOURCES, "models": models})
    for text in ("a,b\n1,2\n", "a,b\n1,2\n3,\n"):
        Path("in.csv").write_text(text)
        result = run({"sources": SOURCES, "models": models, "checkpoint": "state"})
    assert result.final()["n"].to_list() == [2, 1]


def test_an_analysis_at_the_top_is_for_each_model_that_does_not_decline_it():
    append("in.csv", answers(20))
    level = {"type": "normal_gamma", "value": "x"}
    models = {"a": level, "b": level | {"changes": False}}
    result = run({"sources": SOURCES, "models": models, "changes": True, "sinks": []})
    assert ["changed" in result.final(model=name) for name in "ab"] == [True, False]


def test_states_of_several_models_are_shown_loaded_merged_and_started_from():
    models = {name: MODELS[name] for name in ("rate", "level")}
    rows = answers(100)

    def fit(name, part, **more):
        append(f"{name}.csv", part)
        sources = {"data": file(f"{name}.csv")}
        return run({"sources": sources, "models": models, "sinks": [], "save": name, **more})

    whole = fit("whole", rows).final(["n", "mean"])
    fit("north", rows[:50]), fit("south", rows[50:])
    assert_frame_equal(fit("rest", rows[50:], start_from="north").final(["n", "mean"]), whole)
    assert cli("merge", "north", "south", "-o", "both").returncode == 0
    cli("show", "both", "--columns", "n,mean", "--output", "both.parquet")
    assert_frame_equal(pl.read_parquet("both.parquet").cast(whole.schema), whole)
    assert load("both", model="level").mean == pytest.approx(whole["mean"][-1])
    with pytest.raises(StateError, match="name one of the state's models"):
        load("both")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": MODELS["mix"]}, "either `model`"),
        ({"models": None}, "either `model`"),
        ({"sinks": [file("o.csv", model="rat")]}, "'rat' doesn't exist.*rate"),
        ({"sinks": [file("o.csv", columns=["maen"])]}, "no column is called 'maen'"),
        ({"models": {"=cmd": MODELS["mix"]}}, "begins with a letter"),
        ({"models": {"m": MODELS["mix"] | {"changes": True}}}, "models.m: "),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(ConfigError, match=message):
        run({"sources": SOURCES, "models": MODELS} | change)


@pytest.mark.parametrize("order", ["abc", "cba"])
def test_models_that_use_other_rows_each_get_their_own_times(order):
    seconds = pl.int_range(3000) // 10
    rows = pl.select(
        seconds=seconds,
        time=pl.from_epoch(seconds).dt.to_string("%Y-%m-%dT%H:%M:%SZ"),
        **{name: pl.when(pl.int_range(3000) % n > 0).then(1) for name, n in GAPS.items()},
    )
    rows.write_csv("in.csv")
    models = {name: {"type": "gamma_poisson", "value": name, "time": "time"} for name in order}
    run({"sources": SOURCES, "models": models, "sinks": [file("out.parquet")]})
    for name in order:
        found = pl.read_parquet("out.parquet").filter(model=name)["time"].dt.epoch("s")
        assert found.to_list() == rows.drop_nulls(name)["seconds"].to_list()


def test_models_that_work_side_by_side_give_the_same_rows(monkeypatch):
    append("in.csv", answers(500))
    config = {"sources": SOURCES, "models": MODELS, "sinks": [file("out.csv")]}
    run(config)
    in_turn = read()
    monkeypatch.setattr("stream_bayes.pipeline.processor._ROWS_FOR_A_THREAD", 1)
    run(config)
    assert_frame_equal(read(), in_turn, rel_tol=1e-9)
