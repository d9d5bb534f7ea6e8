"""The audit as users meet it: from a config, on a stream and on a frame."""

import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes import (
    Audit,
    BetaBinomial,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
    audit_trajectory,
    run,
)
from stream_bayes.analysis.audit import verdict
from stream_bayes.analysis.audit.settings import AuditSettings
from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout

SOURCES = ("trusted", "fair", "skewed")
ROLES = {"source": "source", "anchor": "trusted"}
FUSED = ["fused_mean", "fused_variance", "fused_lower", "fused_upper"]


def answers(days=30, seed=0):
    """Two regions far apart. Each day, the sources come in the order of SOURCES."""
    random = np.random.default_rng(seed)
    place = np.tile(np.repeat([0, 1, 2], [10, 40, 40]), days)
    region = random.integers(2, size=len(place))
    x = random.normal(5 * region + (place == 2))
    columns = {"region": np.array(["north", "south"])[region], "day": np.arange(len(x)) // 90}
    return pl.DataFrame({"source": np.array(SOURCES)[place], "x": x, **columns})


def stream(model=None):
    return Audit(NormalGamma() if model is None else model, anchor="trusted", sources=SOURCES)


def config(folder, frame, **model):
    frame.write_csv(folder / "in.csv")
    source = {"type": "file", "path": folder / "in.csv"}
    return {
        "sources": {name: source | {"where": {"source": name}} for name in SOURCES},
        "model": {"type": "normal_gamma", "value": "x", "by": ["region"], **model},
        "audit": {"anchor": "trusted"},
        "sinks": [{"type": "file", "path": folder / "out.csv"}],
    }


def test_a_config_gives_what_python_gives(tmp_path):
    frame = answers()
    final = run(config(tmp_path, frame, time="day")).final()
    written = pl.read_csv(tmp_path / "out.csv", infer_schema_length=None)
    expected = audit_trajectory(frame, NormalGamma(), "x", by="region", time="day", **ROLES)
    own, fused = written[::2], written[1::2]
    assert_frame_equal(own, expected.drop(FUSED), check_dtypes=False)
    assert set(fused["source"]) == {"fused"}
    assert fused["bias"].null_count() == len(fused)
    for name in FUSED:
        np.testing.assert_allclose(fused[name.removeprefix("fused_")], expected[name])
    assert final["source"].to_list() == [*SOURCES, "fused"] * 2
    assert final["biased"].to_list() == [None, None, True, None] * 2
    last = fused.unique("region", keep="last").sort("region")
    ends = final.filter(source="fused").sort("region")
    np.testing.assert_allclose(ends.select("step", "n", "mean"), last.select("step", "n", "mean"))
    assert ends["n"].sum() == len(frame)


def opened(model, timed):
    posteriors = PosteriorTable.of_layout(
        Layout(model.model, SOURCES, ("region",), "day" if timed else None)
    )
    posteriors.store.track()
    return posteriors, AuditSettings(anchor="trusted").open(posteriors, ())


def observed(frame, timed, rates=False):
    columns = {"value": (pl.col("x") > 0.5).cast(float) if rates else "x", "key0": "region"}
    columns["source"] = pl.col("source").cast(pl.Enum(SOURCES)).to_physical()
    return frame.select(**columns, **({"time": pl.col("day") * 86400.0} if timed else {}))


def feed(posteriors, stage, observations, restarts=None):
    stage.prepare(placed := posteriors.place(observations))
    rows = posteriors.take(placed, restarts=restarts)
    if restarts is not None:
        rows = rows.with_extras(changed=pl.Series(restarts[:, 0] > 0))
    rows = stage.annotate(rows)
    return rows.frame(["step", "n", "mean", "variance", "lower", "upper", *stage.columns])


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("model", [NormalGamma(), BetaBinomial(), GammaPoisson()])
def test_batches_final_rows_and_restoring_change_nothing(model, timed):
    observations = observed(answers(12), timed, not isinstance(model, NormalGamma))
    whole, parts = feed(*opened(model, timed), observations), []
    posteriors, stage = opened(model, timed)
    for batch in observations.iter_slices(97):
        parts.append(feed(posteriors, stage, batch))
        stage.annotate_final(posteriors.final())
        saved = pickle.dumps((posteriors.state(), stage.state()))
        posteriors, stage = opened(model, timed)
        for part, state in zip((posteriors, stage), pickle.loads(saved), strict=True):
            part.restore(state)
    assert_frame_equal(pl.concat(parts), whole, rel_tol=1e-9)


@pytest.mark.parametrize("timed", [False, True])
def test_a_key_goes_on_as_before_when_another_expires(timed):
    observations = observed(answers(), timed)
    posteriors, stage = opened(NormalGamma(), timed)
    feed(posteriors, stage, observations[:900])
    survivor = posteriors.index.keys.item(1, 0)
    for part in (posteriors, stage):
        part.retain(np.array([1]))
    rest = feed(posteriors, stage, observations[900:].filter(key0=survivor))
    alone = feed(*opened(NormalGamma(), timed), observations.filter(key0=survivor))
    assert_frame_equal(rest, alone[-len(rest) :])


def test_a_checkpoint_of_another_anchor_is_refused():
    posteriors, stage = opened(NormalGamma(), False)
    with pytest.raises(StateError, match="another anchor"):
        AuditSettings(anchor="fair").open(posteriors, ()).restore(stage.state())


def test_after_a_restart_old_anchor_rows_are_not_held_against_new_ones():
    before = observed(answers().filter(region="north"), False)
    after = before.filter(source=1).with_columns(pl.col("value") + 3)
    posteriors, stage = opened(NormalGamma(), False)
    feed(posteriors, stage, before)
    restarts = np.zeros((len(after), 4))
    restarts[0] = NormalGamma.family.lift(after["value"][0], 1.0, 1.0)
    rows = feed(posteriors, stage, after, restarts)
    assert not rows["biased"].any()
    assert rows["upper"][-1] == math.inf


@pytest.mark.parametrize("time", [None, "day"])
def test_units_and_offsets_change_nothing(time):
    frame = answers().filter(region="north")
    rescaled = frame.with_columns(x=pl.col("x") * 1e-6 + 1, day=pl.col("day") * 7 + 100)
    plain, other = (
        audit_trajectory(f, NormalGamma(), "x", time=time, **ROLES) for f in (frame, rescaled)
    )
    np.testing.assert_allclose((other["fused_upper"] - 1) * 1e6, plain["fused_upper"], atol=1e-5)
    np.testing.assert_allclose(other["effective_n"], plain["effective_n"], rtol=1e-4)
    assert other["biased"].equals(plain["biased"])


@pytest.mark.parametrize("time", [None, "day"])
def test_survey_weights_correct_a_source_on_any_scale(time):
    frame = answers(60).filter(region="north")
    # Tilting N(1, 1) by exp(-x) gives N(0, 1).
    weight = pl.when(source="skewed").then((-pl.col("x")).exp()).otherwise(1.0)
    model, found = NormalGamma(weights="survey"), []
    for scale in (1, 1000):
        weighted = frame.with_columns(w=weight * scale)
        found.append(audit_trajectory(weighted, model, "x", weight="w", time=time, **ROLES)[-1])
    assert_frame_equal(*found)
    assert found[0]["bias_lower"][0] < 0 < found[0]["bias_upper"][0] < 0.4


@pytest.mark.parametrize("when", [{}, {"t": 1}])
@pytest.mark.parametrize("model", [NormalGamma(), BetaBinomial(), GammaPoisson()])
def test_without_the_anchor_nothing_is_claimed(model, when):
    audit = stream(model)
    audit.update_many("fair", [0, 1, 1, 1] * 500, **when)
    fused = audit.result()
    assert (fused["lower"], fused["upper"], fused["variance"]) == (-math.inf, math.inf, math.inf)
    assert fused["mean"] == pytest.approx(0.75, abs=0.01)
    assert "any bias is still possible" in audit.verdict("fair")


@pytest.mark.parametrize("when", [{}, {"t": 1}])
def test_constant_answers_give_no_bounds_and_no_flag(when):
    audit = stream()
    for source in SOURCES:
        audit.update_many(source, [5.0] * 50, **when)
    assert (audit.result()["mean"], audit.result()["upper"]) == (5, math.inf)
    assert audit.result("fair")["biased"] is None


def test_a_late_anchor_is_not_held_against_a_truth_that_has_moved_on():
    random, audit, covered = np.random.default_rng(0), stream(), []
    for day in range(80):
        audit.update_many("fair", random.normal(0.05 * day, 1, 1000), t=day)
        if day >= 7:
            audit.update_many("trusted", random.normal(0.05 * (day - 7), 1, 50), t=day - 7)
            assert audit.result("fair")["biased"] is None
            covered.append(audit.result()["lower"] < 0.05 * day < audit.result()["upper"])
    assert np.mean(covered) > 0.9


def test_a_flag_falls_once_the_bias_is_mended():
    random, audit, flags = np.random.default_rng(0), stream(), []
    for day in range(120):
        audit.update_many("trusted", random.normal(0, 1, 20), t=day)
        audit.update_many("skewed", random.normal(day < 30, 1, 500), t=day)
        if day in (29, 119):
            flags.append(audit.result("skewed")["biased"])
    assert flags == [True, None]


def test_rows_one_at_a_time_equal_a_frame_and_survive_pickling():
    frame, audit = answers(10), stream()
    for number, (source, x, region, day) in enumerate(frame.iter_rows()):
        audit.update(source, x, key=region, t=day)
        if number == 400:
            audit.update(source, None, key=region, t=day)
            audit = pickle.loads(pickle.dumps(audit))
    rows = audit_trajectory(frame, NormalGamma(), "x", by="region", time="day", **ROLES)
    last = rows.row(-1, named=True)
    assert audit.result(key=last["region"])["upper"] == pytest.approx(last["fused_upper"])
    assert audit.verdict("skewed", key=last["region"]) == verdict(last)


def test_frames_come_back_in_kind():
    frame = answers(5)
    expected = audit_trajectory(frame, NormalGamma(), "x", by="region", **ROLES)
    for given in (frame.to_pandas(), frame.to_arrow()):
        found = audit_trajectory(given, NormalGamma(), "x", by="region", **ROLES)
        assert type(found) is type(given)
        assert_frame_equal(pl.DataFrame(found), expected)


def test_no_verdict_says_unbiased():
    row = {"n": 50, "bias": 0.01, "bias_lower": -0.2, "bias_upper": 0.22, "effective_n": 40}
    for missing in (None, math.nan, pd.NA):
        words = verdict(row | {"biased": missing})
        assert words == "not flagged; a bias between -0.2 and +0.22 is still possible"
    assert verdict({"source": "fused", "n": 50, "bias": None}) == ""


@pytest.mark.parametrize(
    ("model", "anchor", "sources", "message"),
    [
        (GammaExponential(), "a", "ab", "not gamma_exponential"),
        (NormalGamma(), "c", "ab", "'c' is not a source"),
        (NormalGamma(), "a", "a", "second source"),
        (NormalGamma(), "a", ["a", "fused"], "rename"),
    ],
)
def test_impossible_audits_are_refused(model, anchor, sources, message):
    with pytest.raises(ConfigError, match=message):
        Audit(model, anchor=anchor, sources=list(sources))


def test_bad_rows_are_refused_and_leave_no_trace():
    audit = stream(BetaBinomial())
    audit.update("fair", 3, trials=10)
    with pytest.raises(InputError, match="more than its 10 trials"):
        audit.update_many("fair", [1, 11], trials=10)
    with pytest.raises(InputError, match="Did you mean 'fair'"):
        audit.update("fiar", 1)
    with pytest.raises(InputError, match="with every row"):
        audit.update("fair", 1, t=3)
    with pytest.raises(InputError, match="out of order"):
        audit_trajectory(answers().reverse(), NormalGamma(), "x", time="day", **ROLES)
    assert audit.result("fair")["n"] == 10


def test_too_many_keys_for_the_filters_are_refused_before_memory_runs_out():
    with pytest.raises(InputError, match="at most 8,805 keys"):
        Audit(NormalGamma(), anchor="0", sources=map(str, range(11))).update_many(
            "0", np.zeros(11_000), key=np.arange(11_000), t=1
        )


def test_an_audit_with_no_rows_says_so():
    assert stream().results().is_empty()
    with pytest.raises(InputError, match="no rows yet"):
        stream().result()


@pytest.mark.parametrize("jump", [1, 3, 100])
@pytest.mark.parametrize("order", [["trusted", "fair"], ["fair", "trusted"]])
def test_a_jump_is_no_bias_while_only_one_source_has_shown_it(order, jump):
    day = np.arange(3000) // 100
    x = np.random.default_rng(0).normal(jump * (day >= 15))
    frame = pl.DataFrame({"source": np.tile(np.repeat(order, 50), 30), "x": x, "day": day})
    assert not audit_trajectory(frame, NormalGamma(), "x", time="day", **ROLES)["biased"].any()


@pytest.mark.parametrize("time", [None, "day"])
def test_counts_are_audited_in_any_unit_of_exposure(time):
    random, frame = np.random.default_rng(0), answers()
    hours = random.uniform(0.5, 2, len(frame))
    rates = np.where(frame["source"] == "skewed", 3.0, 2.0)
    frame = frame.with_columns(x=random.poisson(rates * hours), hours=hours, ms=hours * 3.6e6)
    hourly, other = (
        audit_trajectory(frame, GammaPoisson(), "x", exposure=unit, time=time, **ROLES)
        for unit in ("hours", "ms")
    )
    for name in ("bias", "bias_upper", "fused_mean", "fused_lower"):
        np.testing.assert_allclose(other[name] * 3.6e6, hourly[name], rtol=1e-6)
    np.testing.assert_allclose(other["effective_n"], hourly["effective_n"], rtol=1e-6)
    last = hourly.row(-1, named=True)
    assert set(hourly.filter("biased")["source"]) == {"skewed"}
    assert last["bias_lower"] < 1 < last["bias_upper"]
    assert last["fused_lower"] < 2 < last["fused_upper"]
    assert last["effective_n"] == pytest.approx(2 / 1.25, rel=0.5)  # a row's variance over 1²


def test_weights_that_go_with_the_answer_get_their_linearised_variance():
    yes, weights = np.repeat([1, 0], [400, 9600]), np.repeat([6.0, 1.0], [400, 9600])
    yes, weights = np.random.default_rng(0).permutation(np.c_[yes, weights]).T
    audit = stream(BetaBinomial(weights="survey"))
    audit.update_many("trusted", yes, weight=weights)
    audit.update("fair", 2e8, trials=1e9)
    error = np.sqrt(((weights * (yes - 0.2)) ** 2).sum()) / weights.sum()
    found = audit.result("fair")
    assert found["bias_upper"] - found["bias"] == pytest.approx(1.96 * error, rel=0.02)


@pytest.mark.parametrize("restart", [False, True])
def test_a_restart_at_a_change_point_starts_the_audit_of_its_key_again(tmp_path, restart):
    frame = answers(40).filter(region="north").filter(pl.col("source") != "skewed")
    frame = frame.with_columns(
        pl.col("x") + 4 * (pl.col("day") >= 20) * (pl.col("source") == "fair")
    )
    final = run(config(tmp_path, frame) | {"changes": {"restart": restart}, "sinks": []}).final()
    assert final["mean"][1] == pytest.approx(4 if restart else 2, abs=0.2)
    assert (final["bias"][1] is None) == restart  # the anchor's rows all came before the change


def test_keys_are_read_by_the_one_rule():
    audit = stream()
    for key in (7, 7.0, " 7"):
        audit.update("fair", 1.0, key=key)
    audit.update_many("fair", [2, 3], key=[7.0, "7 "])
    assert audit.result("fair", key="7")["n"] == 5


def test_a_run_audits_posteriors_that_were_saved_without_an_audit(tmp_path):
    settings = config(tmp_path, answers()) | {"sinks": []}
    expected = run(settings).final()
    run(settings | {"audit": None, "save": tmp_path / "saved"})
    assert_frame_equal(run(settings | {"start_from": tmp_path / "saved"}).final(), expected)


def test_a_run_audits_the_posteriors_that_it_starts_from(tmp_path):
    settings = config(tmp_path, answers()) | {"sinks": []}
    expected = run(settings | {"save": tmp_path / "saved"}).final()
    assert_frame_equal(run(settings | {"start_from": tmp_path / "saved"}).final(), expected)


def bias_alerts(folder, frame, **model):
    sink = {"type": "file", "path": folder / "alerts.csv", "rows": "alerts"}
    run(config(folder, frame, **model) | {"alerts": [{"when": "biased"}], "sinks": [sink]})
    return pl.read_csv(sink["path"]).select("source", "alert").rows()


@pytest.mark.parametrize(("model", "bias"), [({}, 1.2), ({"time": "day"}, 3)])
def test_a_source_that_has_gone_quiet_is_still_alerted_on(tmp_path, model, bias):
    sources = np.repeat(["fair", "skewed", "trusted"], [20, 20, 2000])
    x = np.r_[np.tile([-1, 1], 10), np.tile([-1, 1], 10) + bias, np.tile([-1, 1], 1000)]
    frame = pl.DataFrame({"source": sources, "x": x, "region": "north"})
    frame = frame.with_columns(day=(pl.col("source") == "trusted").cast(int))
    assert bias_alerts(tmp_path, frame, **model) == [("trusted", "biased (skewed)")]


def test_a_bias_that_comes_back_is_alerted_on_again(tmp_path):
    frame = answers(300).filter(region="north")
    mended = pl.col("day").is_between(30, 250) & (pl.col("source") == "skewed")
    found = bias_alerts(tmp_path, frame.with_columns(x=pl.col("x") - mended), time="day")
    assert sum("skewed" in source + alert for source, alert in found) == 2
