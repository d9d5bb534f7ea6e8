"""Sources that are the values of a column, held against the same sources split by hand."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes import BetaBinomial, audit_trajectory, load, run
from stream_bayes.api import check
from stream_bayes.errors import ConfigError, InputError

HOUSES = {"early": 0.0, "trusted": 0.0, "high": 1.5, "late": -0.2, "=last": 0.0}
MEASURES = ["n", "mean", "lower", "bias", "bias_lower", "bias_upper", "effective_n"]


def polls(count=400):
    """Each house starts 40 rows after the one before, and not at once in both regions."""
    random, row = np.random.default_rng(0), np.arange(count)
    house = random.integers(np.minimum(1 + row // 40, len(HOUSES)))
    return pl.DataFrame(
        {
            "day": row,
            "house": np.array([*HOUSES])[house],
            "region": random.choice(["north", "south"], count),
            "x": random.normal(np.array([*HOUSES.values()])[house] + row / 400),
        }
    )


def config(folder, frame, anchor="trusted", **model):
    frame.write_csv(folder / "in.csv")
    return {
        "sources": {"polls": {"type": "file", "path": folder / "in.csv", "source_column": "house"}},
        "model": {"type": "normal_gamma", "value": "x", "by": ["region"], **model},
        "audit": anchor and {"anchor": anchor},
        "sinks": [{"type": "file", "path": folder / "out.csv"}],
    }


def written(folder):
    return pl.read_csv(folder / "out.csv", infer_schema_length=None)


@pytest.mark.parametrize("model", [{}, {"time": "day"}])
def test_it_equals_splitting_by_hand(tmp_path, model):
    settings = config(tmp_path, polls(), **model)
    final = run(settings).final()
    assert final["source"].to_list()[:6] == ["trusted", "early", "high", "late", "=last", "fused"]
    assert final.filter("biased")["source"].to_list() == ["high", "high"]
    rows = written(tmp_path)
    assert "'=last" in rows["source"]

    file, houses = {"type": "file", "path": tmp_path / "in.csv"}, final["source"][:5]
    by_hand = {"sources": {house: file | {"where": {"house": house}} for house in houses}}
    assert_frame_equal(final, run(settings | by_hand).final(), rel_tol=1e-9)
    if model:  # which puts the sources' rows back in the file's order
        assert_frame_equal(rows, written(tmp_path), rel_tol=1e-9)


@pytest.mark.parametrize("model", [{}, {"time": "day"}])
def test_a_source_may_turn_up_after_a_restart(tmp_path, model):
    more = {"checkpoint": tmp_path / "whole", "alerts": [{"when": "biased", "source": "high"}]}
    run(config(tmp_path, polls(), **model) | more)
    whole = written(tmp_path)
    assert whole.drop_nulls("alert")["source"].to_list() == ["high", "high"]
    for end in (30, 100, 130, 400):
        run(config(tmp_path, polls()[:end], **model) | more | {"checkpoint": tmp_path / "parts"})
    assert_frame_equal(written(tmp_path), whole, check_exact=True)


def test_a_key_goes_on_when_another_expires(tmp_path):
    frame = polls().filter((pl.col("region") == "south") | (pl.col("day") < 200))
    settings = config(tmp_path, frame, time="day")
    kept, expired = run(settings).final(), run(settings | {"expire_after": "100d"}).final()
    assert_frame_equal(expired, kept.filter(region="south"))


def test_it_needs_no_audit_and_a_saved_source_loads(tmp_path):
    frame = polls().with_columns(pl.col("house").replace({"early": None, "late": " high "}))
    settings = config(tmp_path, frame, anchor=None) | {"save": tmp_path / "state"}
    settings["sources"]["again"] = settings["sources"]["polls"]
    final = run(settings).final()
    assert set(final["source"]) == {"polls", "again", "trusted", "high", "=last"}
    high = frame.filter(pl.col("house").str.contains("high"), region="north")["x"]
    loaded = load(tmp_path / "state", source="high", key="north")
    assert (loaded.n_samples, loaded.mean) == pytest.approx((2 * len(high), high.mean()))


def test_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match=r"anchor 'trustd'.*Did you mean 'trusted'"):
        run(config(tmp_path, polls(), anchor="trustd"))
    with pytest.raises(InputError, match="Sort the rows by time"):
        run(config(tmp_path, polls().sort("house"), time="day"))
    with pytest.raises(InputError, match="'fused' is the source of an analysis"):
        run(config(tmp_path, polls().with_columns(pl.col("house").replace("late", "fused"))))
    with pytest.raises(ConfigError, match=r"(?s)Spark cannot.*source_column"):
        check(config(tmp_path, polls(), anchor=None) | {"engine": {"type": "spark"}})


@pytest.mark.parametrize("model", [{}, {"time": "day"}])
def test_an_audit_goes_on_when_a_source_is_added_and_its_error_is_tuned(tmp_path, model):
    def settings(frame, houses, **audit):
        file = {"type": "file", "path": tmp_path / "in.csv"}
        return config(tmp_path, frame, **model) | {
            "sources": {house: file | {"where": {"house": house}} for house in houses},
            "audit": {"anchor": "trusted", **audit},
        }

    frame = polls().filter((pl.col("house") != "late") | (pl.col("day") >= 250))
    resuming, every = {"checkpoint": tmp_path / "state"}, ["late", "high", "trusted"]
    run(settings(frame.filter(pl.col("day") < 250), ["trusted", "high"]) | resuming)
    resumed = run(settings(frame, every, anchor_error=0.1) | resuming).final()
    unbroken = run(settings(frame, every, anchor_error=0.1)).final()
    tables = (rows.sort("region", "source").select(MEASURES[:-1]) for rows in (resumed, unbroken))
    assert_frame_equal(*tables, abs_tol=0.1 if model else 1e-9)


def test_house_effects_of_2016_agree_with_a_regression(shared_data):
    path = shared_data / "surveys" / "polls-2016.csv"
    model = {"type": "beta_binomial", "value": "clinton", "trials": "samplesize", "time": "enddate"}
    source = {"type": "file", "path": path, "source_column": "pollster"}
    settings = {"sources": {"polls": source}, "model": model, "audit": {"anchor": "Ipsos"}}
    final = run(settings | {"sinks": []}).final()
    frame = pl.read_csv(path).with_columns(month=pl.col("enddate").str.slice(0, 7))
    assert len(final) == frame["pollster"].n_unique() + 1
    design = frame.select("pollster", "month").to_dummies().drop("pollster_Ipsos")
    fitted = np.linalg.lstsq(design.to_numpy().astype(float), frame["share"].to_numpy())[0]
    frequent = final.filter(pl.col("step") >= 20).drop_nulls("bias")
    effects = [fitted[design.columns.index(f"pollster_{name}")] for name in frequent["source"]]
    assert len(effects) == 10
    # Ours are the effects at the end, and the regression's those of the whole year.
    assert np.corrcoef(frequent["bias"], effects)[0, 1] > 0.85
    assert {"Google Consumer Surveys", "CVOTER International"} < set(
        final.filter("biased")["source"]
    )


def test_pollsters_with_few_polls_are_covered_once_the_names_are_shuffled(shared_data):
    frame, covered = pl.read_csv(shared_data / "surveys" / "polls-2016.csv"), []
    roles = {"source": "pollster", "anchor": "Ipsos", "trials": "samplesize"}
    for seed in range(5):
        shuffled = frame.with_columns(pl.col("pollster").shuffle(seed))
        rows = audit_trajectory(shuffled, BetaBinomial(), "clinton", **roles)
        last = rows.unique("pollster", keep="last").drop_nulls("bias")
        covered.append(((last["bias_lower"] < 0) & (last["bias_upper"] > 0)).mean())
    assert np.mean(covered) >= 0.92


def test_hundreds_of_sources(shared_data):
    path = shared_data / "raw-polls.csv"
    source = {"type": "file", "path": path, "source_column": "pollster_rating_id"}
    model = {"type": "normal_gamma", "value": "error"}
    settings = {"sources": {"polls": source}, "model": model, "audit": {"anchor": "448"}}
    final = run(settings | {"sinks": []}).final().drop_nulls("bias")
    means = pl.read_csv(path, infer_schema=False).group_by(source="pollster_rating_id")
    both = final.join(means.agg(pl.col("error").cast(float).mean()), on="source")
    assert len(both) == 516
    np.testing.assert_allclose(both["bias"], both["error"] - 4.043, atol=0.001)
