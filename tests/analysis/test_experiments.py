"""The peers' figures are from tea-tasting 1.14.0, gbstats 0.8.0 and savvi 0.2.0."""

import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

from scripts import simulate_comparison as simulation
from scripts.simulation import long_form, replay
from stream_bayes import (
    BetaBinomial,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
    PosteriorTable,
    compare,
    read_out,
    run,
)
from stream_bayes.analysis.comparison import arms, split
from stream_bayes.errors import ConfigError
from tests.pipeline.making import append, config

RATE = {"type": "beta_binomial", "value": "x", "by": "arm"}
TOTALS = RATE | {"trials": "size"}


@pytest.fixture(scope="module")
def cdnow(shared_data):
    return pl.read_csv(shared_data / "experiments" / "cdnow.csv.gz")


def interval(arm, name):
    return [getattr(arm, name + end) for end in ("", "_lower", "_upper")]


def assert_close(ours, theirs, share):
    """To within this share of the interval's width."""
    assert ours == pytest.approx(theirs, abs=share * (theirs[2] - theirs[1]))


def counted(successes, trials):
    arm = BetaBinomial()
    arm.update(successes, trials=trials)
    return arm


# Odd customers against even ones. Its `RatioOfMeans` or `Mean`, on one row for each customer.
@pytest.mark.parametrize(
    ("kind", "value", "design", "absolute", "relative"),
    [
        (
            NormalGamma,
            "dollar_value",
            {},
            [0.3179912, -0.8703095, 1.506292],
            [0.008899218, -0.02395714, 0.04286162],
        ),
        (
            BetaBinomial,
            "dollar_value > 50",
            {},
            [0.003273258, -0.008765506, 0.01531202],
            [0.01639731, -0.04263441, 0.07906897],
        ),
        (
            NormalGamma,
            "later",
            {"aggregate": "sum"},
            [1.155887, -2.027772, 4.339547],
            [0.03569091, -0.05972816, 0.1407931],
        ),
        (
            NormalGamma,
            "later",
            {"aggregate": "sum", "covariate": "past"},
            [-0.2103883, -2.771275, 2.350498],
            [-0.006362066, -0.08066045, 0.07394091],
        ),
        (
            BetaBinomial,
            "back",
            {"aggregate": "max", "covariate": "past"},
            [0.0009218422, -0.0103948, 0.01223848],
            [0.003083213, -0.03411752, 0.04171672],
        ),
        (
            NormalGamma,
            "dollar_value",
            {"covariate": "past"},
            [-0.30307, -1.123121, 0.5169812],
            [-0.008408563, -0.03081448, 0.01451534],
        ),
    ],
)
def test_lifts_by_unit_against_tea_tasting(cdnow, kind, value, design, absolute, relative):
    back, amount = pl.col("date") >= "1997-10-01", pl.col("dollar_value")
    log = cdnow.with_columns(arm=pl.col("customer_id") % 2, later=amount * back, back=back)
    log = log.with_columns(past=(amount * ~back).sum().over("customer_id"))
    table = PosteriorTable(kind(), by="arm", unit="customer_id", **design)
    table.update_many(log, value)
    for arm in (compare(table)[1], compare({0: table[0], 1: table[1]})[1]):
        assert_close(interval(arm, "absolute_lift"), absolute, 0.001)
        assert_close(interval(arm, "relative_lift"), relative, 0.004)


def test_lifts_against_gbstats(shared_data):
    players = pl.read_csv(shared_data / "experiments" / "cookie-cats.csv.gz")
    table = PosteriorTable(NormalGamma(), by="version")
    table.update_many(players, "sum_gamerounds")
    rounds = compare(table)["gate_40"]
    kept = compare({0: counted(8502, 44700), 1: counted(8279, 45489)})[1]
    assert_close(interval(rounds, "absolute_lift"), [-1.157488, -3.719705, 1.404728], 1e-4)
    assert_close(interval(kept, "absolute_lift"), [-0.00820130, -0.01328162, -0.00312098], 1e-4)
    # Its relative interval is symmetric, and its sequential one is tuned to 5,000 rows.
    assert_close(interval(rounds, "relative_lift"), [-0.0220658, -0.0699822, 0.0258506], 0.025)
    assert_close([0, rounds.anytime_lower, rounds.anytime_upper], [0, -5.50081, 3.18583], 0.06)
    assert_close([0, kept.anytime_lower, kept.anytime_upper], [0, -0.0874064, 0.0011684], 0.06)


@pytest.mark.parametrize(
    ("shares", "counts", "odds"),
    [
        ([0.5, 0.5], [44700, 45489], 1.0430661381730284),
        ([0.5, 0.25, 0.25], [1000, 560, 440], 45.92737869425264),
        ([0.875, 0.125], [8600, 1400], 1800.7415056729667),
    ],
)
def test_the_split_against_savvis_multinomial(shares, counts, odds):
    rows = np.zeros((len(counts), arms.PARAMS))
    rows[:, arms.ALLOTTED] = rows[:, arms.STEP] = counts
    evidence = split.split_evidence(rows, rows[:, :0], np.arange(len(counts)), np.array(shares))
    assert math.exp(evidence) == pytest.approx(odds, rel=1e-7)
    found = compare(dict(enumerate(counted(1, n) for n in counts)), split=dict(enumerate(shares)))
    assert found[0].split_mismatch == (odds > 100)


@pytest.mark.parametrize(
    ("control", "arm"),
    [
        (BetaBinomial(8, 300), BetaBinomial(15, 200)),
        (BetaBinomial(900, 6), BetaBinomial(50, 30)),
        (GammaPoisson(6, 3), GammaPoisson(70, 90)),
        (NormalGamma(5, 1, 20, 20), NormalGamma(-1, 1, 30, 9)),
    ],
)
def test_the_other_lifts_bounds_leave_their_tails(control, arm):
    result, means = compare({0: control, 1: arm})[1], isinstance(arm, NormalGamma)
    controls = control.to_scipy().ppf((np.arange(5000) + 0.5) / 5000)
    _, *bounds = interval(result, "relative_lift" if means else "absolute_lift")
    below = [arm.cdf(controls * (1 + x) if means else controls + x).mean() for x in bounds]
    assert below == pytest.approx([0.025, 0.975], abs=0.002)
    assert interval(result, "absolute_lift" if means else "relative_lift") == interval(
        result, "lift"
    )


def test_a_mean_that_may_be_0_has_no_bounded_relative_lift():
    arm = NormalGamma(3, 1, 20, 20)
    unsure, negative = (compare({0: NormalGamma(mu, 1, 20, 20), 1: arm})[1] for mu in (1, -9))
    assert interval(unsure, "relative_lift") == [2, -math.inf, math.inf]
    assert np.isnan(interval(negative, "relative_lift")).all()


@pytest.mark.parametrize("kind", [BetaBinomial, GammaPoisson, GammaExponential, NormalGamma])
def test_the_anytime_interval_leaves_out_0_about_when_an_arm_wins(kind):
    values, agreed = np.random.default_rng(0).random(400), []
    for factor in np.linspace(0.6, 1.6, 21):
        control, arm = kind(), kind()
        for each, own in ((control, values), (arm, values * factor)):
            each.update_many(own < 0.4 if kind in (BetaBinomial, GammaPoisson) else own)
        found = compare({0: control, 1: arm})[1]
        assert found.anytime_lower < found.lift_lower < found.lift_upper < found.anytime_upper
        signs = found.anytime_lower > 0, found.anytime_upper < 0
        agreed.append(signs == (found.beats_control, found.loses_to_control))
    assert sum(agreed) >= 20


def test_an_arm_with_no_events_has_an_interval_with_one_end():
    none, some = counted(0, 1000), counted(100, 1000)
    up, down = compare({0: none, 1: some})[1], compare({0: some, 1: none})[1]
    assert (up.anytime_upper, down.anytime_lower) == (math.inf, -1)
    assert up.anytime_lower + 1 == pytest.approx(1 / (down.anytime_upper + 1))
    assert 5 < up.anytime_lower < 30


def test_two_good_arms_that_tie_both_beat_the_control():
    found = compare(
        {name: counted(x, 9000) for name, x in zip("abcd", (450, 600, 602, 300), strict=True)}
    )
    assert [arm.beats_control for arm in found.values()] == [False, True, True, False]
    assert [arm.loses_to_control for arm in found.values()] == [False, False, False, True]
    assert not found["b"].decided


@pytest.mark.parametrize("promise", list(simulation.PROMISES)[:4])
def test_what_may_be_watched_rarely_errs(promise):
    assert simulation.PROMISES[promise](60) <= 0.05


@pytest.mark.parametrize("order", simulation.ORDERS)
def test_random_splits_of_customers_rarely_differ(cdnow, order):
    log = cdnow.filter(pl.col("customer_id") % 12 == 0)
    decided, anytime, last = simulation.random_splits(log, "Amount of a purchase", order, 40)
    assert max(decided, anytime) <= 0.05
    assert last <= 0.125


def test_sums_that_were_unfinished_at_a_look_leave_no_winner():
    log, g = simulation.ORDERS["date"](simulation.customers(2000)), np.random.default_rng(0)
    who = log["customer_id"].to_numpy()
    tests = (log.with_columns(test=test, arm=g.integers(0, 2, 2000)[who]) for test in range(20))
    frame = pl.concat(tests).sort("arm", maintain_order=True)
    model = simulation.AMOUNT | simulation.UNIT | {"aggregate": "sum", "by": ["test", "arm"]}
    rows = replay(frame, model, ["decided"], compare={"arms": "arm"})
    by_test = rows.group_by("test").agg(ever=pl.col("decided").any(), last=pl.col("decided").last())
    assert by_test["last"].sum() <= 1 < by_test["ever"].sum()


def test_they_often_differ_without_a_unit(cdnow):
    log, metric = cdnow.filter(pl.col("customer_id") % 12 == 0), next(iter(simulation.METRICS))
    assert simulation.random_splits(log, metric, "chance", 40)[2] > 0.2


def test_a_covariate_against_least_squares_with_gaps_and_at_an_offset():
    g = np.random.default_rng(0)
    arm, past = g.integers(0, 2, 1500), g.normal(0, 1, 1500)
    x, known = 2 * past + 0.1 * arm + g.normal(size=1500), g.random(1500) < 0.8
    filled = np.where(known, past, past[known].mean())
    adjusted = x - np.polyfit(filled, x, 1)[0] * filled
    low, high = stats.ttest_ind(adjusted[arm == 1], adjusted[arm == 0]).confidence_interval()
    frame = pl.DataFrame({"arm": arm, "x": x, "past": np.where(known, past + 1e9, np.nan)})
    model = RATE | {"type": "normal_gamma", "covariate": "past"}
    columns = ["lift", "lift_lower", "lift_upper"]
    for rows, share in (("final", 0.005), ("all", 0.03)):
        found = replay(frame, model, columns, rows, compare=True).filter(arm="1").row(-1)[2:]
        assert_close(found, [(low + high) / 2, low, high], share)


@pytest.mark.parametrize("past", [0.1, None, "x"])
def test_a_useless_covariate_changes_nothing_and_a_perfect_one_leaves_a_posterior(past):
    frame = long_form(np.random.default_rng(0).normal(size=(60, 2)), "arm")
    found = []
    for covariate in ("past", None):
        table = PosteriorTable(NormalGamma(), by="arm", covariate=covariate)
        table.update_many(frame.with_columns(past=past), "x")
        found.append(interval(compare(table)[1], "lift"))
    assert found[0] == pytest.approx([0, 0, 0] if past == "x" else found[1], abs=1e-3)


def test_a_mismatch_withholds_the_winner_and_totals_by_day_make_none():
    values, columns = np.full((30, 2), [50, 90]), ["split_mismatch", "winner", "beats_control"]
    sizes = np.random.default_rng(0).integers(500, 3000, (30, 1))

    def last_and_ever(sizes, intended):
        frame = long_form(values, "arm", size=sizes)
        rows = replay(frame, TOTALS, columns, compare={"split": intended})
        return rows.row(-1)[2:], rows["split_mismatch"].any()

    assert last_and_ever(sizes, "equal") == ((False, True, True), False)
    assert last_and_ever(sizes * [9, 1], {0: "90%", 1: "10%"}) == ((False, True, True), False)
    assert last_and_ever(sizes + np.array([0, 80]), "equal") == ((True, False, False), True)
    for absent_or_unlisted in ({0: 1, 1: 1, 2: 1}, {0: 1, 2: 1}):
        assert last_and_ever(sizes, absent_or_unlisted)[0][0]


def test_the_split_counts_units_and_a_file_sorted_by_arm_ends_well():
    frame = pl.DataFrame({"u": np.r_[np.arange(300), np.arange(300, 600).repeat(2)], "x": 1})
    frame = frame.with_columns(arm=pl.col("u") // 300)
    for model, mismatch in ((RATE, True), (RATE | {"unit": "u"}, False)):
        rows = replay(frame, model, ["split_mismatch"], compare={"split": "equal"})
        assert rows["split_mismatch"][-1] == mismatch


def test_units_in_two_arms_are_counted_and_reported(caplog):
    rows = ["1aX", "1bX", "1cX", "1aX", "2bX", "2aX", "3aX", "3bY", "4aX", "4 X"]
    frame = pl.DataFrame(list(map(list, rows)), ["u", "arm", "shop"], orient="row")
    append("in.csv", frame.with_columns(x=1))
    result = run(config(RATE | {"unit": "u", "by": ["arm", "shop"]}, compare={"arms": "arm"}))
    final = result.final()
    assert final.select("units", "crossed_units").rows() == [(4, 2), (2, 2), (1, 1), (1, 0), (1, 0)]
    assert "more than one arm" in caplog.text
    assert result.readouts()[0].warnings == (
        "2 units are in more than one arm, and counted in each.",
    )


@pytest.mark.parametrize("design", [{"unit": "customer_id", "aggregate": "sum"}, {}])
def test_a_resumed_run_equals_an_unbroken_one(design):
    log = simulation.ORDERS["date"](simulation.customers(300)).rename({"dollar_value": "x"})
    log = log.with_columns(
        key=pl.col("customer_id") % 3, past=pl.col("x").mean().over("customer_id")
    )
    log = log.with_columns(x=pl.col("x") + 9 * pl.col("key"))
    results = []
    for name, parts in (("whole", [log]), ("parts", log.iter_slices(233))):
        Path("in.csv").unlink(missing_ok=True)
        model, sink = design | {"covariate": "past"}, {"path": f"{name}.csv"}
        for part in parts:
            append("in.csv", part)
            result = run(config(model, sink, compare={"split": "equal"}, checkpoint=name))
        results.append(result.final())
    assert Path("whole.csv").read_text() == Path("parts.csv").read_text()
    assert_frame_equal(*results, check_exact=True)
    assert results[0]["beats_control"].any()


def test_a_verdict_stands_through_a_new_source_and_a_new_margin():
    append(
        "in.csv",
        pl.DataFrame(
            {"arm": [0, 1] * 2, "x": [100, 200, 1500, 1560], "size": [1000] * 2 + [9000] * 2}
        ),
    )
    settings = config(TOTALS, compare={"arms": "arm"}, checkpoint="state")
    run(settings)
    sources = {"more": {"type": "file", "path": "in.csv", "where": "x > 1000"}} | settings[
        "sources"
    ]
    result = run(settings | {"sources": sources, "compare": {"arms": "arm", "margin": "1%"}})
    final = result.final().filter(arm="1").sort("source")
    assert final.select("winner", "beats_control").rows() == [(True, True), (False, False)]


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ({}, {"split": "even"}, "should be `equal`, or a share"),
        ({}, {"split": {"a": 1, "b": 0}}, "a share above 0"),
        ({}, {"margin": "-1%"}, "a number above 0"),
        ({"window": 9}, {"split": "equal"}, "`split` needs every row"),
    ],
)
def test_refusals(model, settings, message):
    with pytest.raises(ConfigError, match=message):
        run(config(model, compare=settings))


SIZES = st.floats(-2, 13).map(lambda power: 10**power)
SHARES = st.sampled_from([0, 1e-9, 0.01, 0.5, 0.999, 1])


@given(st.sampled_from([BetaBinomial, GammaPoisson]), SHARES, SIZES, SHARES, SIZES)
def test_intervals_are_in_order_at_any_count(kind, share, size, other_share, other_size):
    table = PosteriorTable(kind(), by="arm")
    for name, rate, n in (("old", share, size), ("new", other_share, other_size)):
        table.update(name, rate * n, **{kind.family.size_name: n})
    arm = compare(table, split="equal")["new"]
    assert arm.absolute_lift_lower <= arm.absolute_lift_upper
    assert -1 <= arm.anytime_lower <= arm.anytime_upper
    if share:
        assert arm.anytime_lower - 1e-9 <= other_share / share - 1 <= arm.anytime_upper + 1e-9
    assert "nan" not in read_out(table)[0].text
