"""A changed config keeps what is still valid in its checkpoint, and says what is not."""

import logging
import shutil
from pathlib import Path

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes import load, run
from stream_bayes.errors import InputError
from tests.pipeline.making import answers, append, config, read
from tests.pipeline.test_stored import RUNS, STORED

ROWS = answers(200)
LEVEL = {"type": "normal_gamma", "value": "x", "by": ["key"]}
RATE = {"type": "beta_binomial", "value": "x > 5", "by": ["key"]}


@pytest.fixture(autouse=True)
def _hear_everything(caplog):
    caplog.set_level(logging.INFO, "stream_bayes")


def file(path, **more):
    return {"type": "file", "path": path, **more}


def resumed(before, after):
    """The final rows of `after`, when `before` has taken the first half."""
    for settings, part in ((before, ROWS[:100]), (after, ROWS[100:])):
        append("in.csv", part)
        result = run({"sources": {"data": file("in.csv")}, "checkpoint": "state", **settings})
    return result.final()


def fresh(settings, rows=ROWS):
    rows.write_csv("fresh.csv")
    return run({**settings, "sources": {"data": file("fresh.csv")}, "sinks": []}).final()


def assert_same(ours, theirs):
    ours = ours.select(theirs.columns).cast(theirs.schema)
    assert_frame_equal(ours, theirs, check_row_order=False)


@pytest.mark.parametrize("ending", ["csv", "parquet"])
def test_a_second_model_starts_afresh_and_the_first_goes_on(ending, caplog):
    first, sinks = LEVEL | {"changes": True}, [file(f"out.{ending}")]
    final = resumed(
        {"model": first, "sinks": sinks}, {"models": {"rate": RATE, "level": first}, "sinks": sinks}
    )
    assert_same(final.filter(model="level"), fresh({"model": first}))
    assert_same(final.filter(model="rate"), fresh({"model": RATE}, ROWS[100:]))
    assert "The model rate is new, and starts afresh" in caplog.text
    reader = getattr(pl, f"read_{ending}")
    assert [len(reader(f"out{n}.{ending}")) for n in (".1", "")] == [100, 200]
    assert not list(Path("state").glob("checkpoint.*.zip"))


@pytest.mark.parametrize(
    ("model", "change"),
    [
        (RATE, {"prior": {"alpha": 3, "beta": 9}}),
        (LEVEL | {"window": 7}, {"prior": {"mu": 0, "kappa": 1, "alpha": 1, "beta": 1}}),
        (
            {"type": "dirichlet_categorical", "value": "key"},
            {"prior": {"alpha": {"k1": 4, "z": 2}}},
        ),
        ({"type": "quantile", "value": "x", "by": "key"}, {"q": [0.2, 0.9]}),
    ],
)
def test_a_new_prior_keeps_the_data(model, change):
    final = resumed({"model": model}, {"model": model | change})
    exact = fresh({"model": model | change}).drop("design_effect", "^robust_.*$")
    assert_same(final, exact)


@pytest.mark.parametrize("change", [{"value": "day"}, {"by": []}, {"half_life": 9}, {"window": 5}])
def test_other_statistics_start_afresh_and_the_earlier_ones_are_kept_aside(change, caplog):
    final = resumed(config(), config(change))
    assert_same(final, fresh(config(change), ROWS[100:]))
    assert f"starts afresh, with the rows that come next: its `{min(change)}`" in caplog.text
    assert load("state/checkpoint.1.zip").to_frame(["n"])["n"].sum() == 100


def test_an_analysis_is_added_or_retuned_and_the_others_go_on(caplog):
    before = config(changes=True, anomalies=True, compare={"control": "k0"})
    tuned = {"changes": {"false_alarm_rows": 5000}, "anomalies": {"threshold": 9}}
    after = config(**tuned, compare={"control": "k1"}, learn_prior=True)
    final, whole = resumed(before, after), fresh(after)
    assert_same(final, whole.select("key", "n", "mean", "changed", "surprise", "prob_best"))
    assert "`compare` starts afresh" in caplog.text
    assert "`learn_prior` is new" in caplog.text
    assert "`changes`" not in caplog.text


@pytest.mark.parametrize(
    "model",
    [
        LEVEL | {"changes": True, "anomalies": True, "time": "day", "window": 30},
        RATE | {"alerts": [{"above": 0.2}]},
        {"type": "dirichlet_categorical", "value": "key"},
        {"type": "quantile", "q": [0.5, 0.9], "value": "x", "by": "key"},
    ],
)
def test_sources_come_and_go_and_those_that_stay_go_on(model):
    answers(50, keys=5, seed=2).write_csv("other.csv")
    stays, other = file("in.csv"), file("other.csv")
    sinks = [file("out.csv")]
    after = {
        "model": model,
        "sinks": sinks,
        "sources": {"new": other, "also": other, "data": stays},
    }
    final = resumed(
        {"model": model, "sinks": sinks, "sources": {"data": stays, "old": other}}, after
    )
    whole = run(after | {"sinks": [file("whole.csv")]}).final()
    assert_same(final, whole)
    assert_same(read().remove(source="old"), read("whole.csv"))


def test_a_changed_where_costs_only_its_source_and_an_unused_derive_nothing(caplog):
    before = {"a": file("in.csv"), "b": file("in.csv")}
    after = {"a": file("in.csv", derive={"y": "x * 2"}), "b": file("in.csv", where="x > 3")}
    final = resumed(config(sources=before), config(sources=after))
    counts = dict(final.group_by("source").agg(pl.sum("n")).rows())
    assert counts == {"a": 200, "b": (ROWS[100:]["x"] > 3).sum()}
    assert "starts afresh for source b" in caplog.text


def test_a_changed_derived_column_starts_afresh():
    def derived(sql):
        return config({"value": "y", "by": []}, sources={"data": file("in.csv", derive={"y": sql})})

    final = resumed(derived("x * 2"), derived("x * 3"))
    assert final["mean"].item() == pytest.approx(3 * ROWS[100:]["x"].mean())


def test_other_columns_begin_a_new_output():
    resumed(config(), config(sink={"columns": ["mean"]}))
    assert (len(read("out.1.csv")), read().shape) == (100, (100, 3))


def test_a_typo_that_is_put_right_loses_nothing():
    with pytest.raises(InputError, match="xx"):
        resumed(config(), config({"value": "xx"}))
    assert_same(run(config(checkpoint="state")).final(), fresh(config()))
    assert len(read()) == 200


def test_a_checkpoint_of_format_1_takes_a_new_model_and_source():
    shutil.copytree(STORED / "v1", ".", dirs_exist_ok=True)
    sources = {name: file("in.csv") for name in "cab"}
    models = {"rate": RATE, "level": RUNS["window"]["model"]}
    settings = {"sources": sources, "models": models, "sinks": [file("window/rows.csv", every=10)]}
    final = run(settings | {"checkpoint": "window"}).final(["n", "mean"])
    whole = run(settings | {"sinks": []}).final(["n", "mean"])
    assert_same(final, whole.filter((pl.col("model") == "level") | (pl.col("source") == "c")))
    assert "model" not in read("window/rows.1.csv").columns
