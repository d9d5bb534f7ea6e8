"""Good and bad days that all arms share cancel in their difference."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from scripts import simulate_comparison
from scripts.simulation import long_form, replay
from stream_bayes import BetaBinomial, NormalGamma, PosteriorTable, compare, load
from stream_bayes.table.dependence.course import mark_count, read_mark
from stream_bayes.table.dependence.tracker import Dependence

RATE = {"type": "beta_binomial", "value": "x", "by": "arm"}
BOUNDS = ["lift_lower", "lift_upper", "anytime_lower", "anytime_upper"]


def visits(rows=200_000, share=0.5, seed=0):
    """Two weeks, in which `b` converts 8% more."""
    g = np.random.default_rng(seed)
    days = g.lognormal(0, 0.25, 14)[np.arange(rows) * 14 // rows]
    is_b = g.random(rows) < share
    bought = g.random(rows) < 0.2 * days * np.where(is_b, 1.08, 1)
    return pl.DataFrame({"arm": np.where(is_b, "b", "a"), "x": bought.astype(float)})


def table_of(frame):
    table = PosteriorTable(BetaBinomial(), by="arm")
    table.update_many(frame, "x")
    return table


def textbook_width(frame):
    a, b = (frame.filter(arm=arm)["x"] for arm in "ab")
    risk = stats.contingency.relative_risk(int(b.sum()), len(b), int(a.sum()), len(a))
    return np.ptp(risk.confidence_interval())


@pytest.mark.parametrize("share", [0.5, 0.15])
def test_a_shared_day_effect_leaves_the_lift_nearly_as_sharp_as_the_textbooks(share):
    frame = visits(share=share)
    table = table_of(frame)
    found = compare(table)["b"]
    assert min(table[arm].design_effect for arm in "ab") > 10
    assert 0.99 < (found.lift_upper - found.lift_lower) / textbook_width(frame) < 1.4
    assert found.winner


def test_arms_whose_days_differ_stay_rough():
    frame = pl.concat([visits(seed=1).filter(arm="a"), visits(seed=2).filter(arm="b")])
    found = compare(table_of(frame))["b"]
    assert found.lift_upper - found.lift_lower > 5 * textbook_width(frame)


def test_means_share_their_days_too():
    g, arms = np.random.default_rng(0), {"a": NormalGamma(), "b": NormalGamma()}
    values = 1e6 + g.normal(0, 0.5, 20).repeat(1000) + g.normal([[0], [0.06]], 1, (2, 20_000))
    for arm, own in zip(arms.values(), values, strict=True):
        arm.update_many(own)
    found, (low, high) = compare(arms)["b"], stats.ttest_rel(*values).confidence_interval()
    assert 0.99 < (found.lift_upper - found.lift_lower) / (high - low) < 1.4
    assert found.winner


def test_every_way_in_agrees(tmp_path):
    frame = visits(60_000)
    table = table_of(frame)
    expected = [getattr(compare(table)["b"], name) for name in BOUNDS]
    table.save(tmp_path / "state")
    for arms in (load(tmp_path / "state"), {arm: table[arm] for arm in "ab"}):
        assert [getattr(compare(arms)["b"], name) for name in BOUNDS] == pytest.approx(expected)
    final = replay(frame, RATE, BOUNDS, "final", compare=True).drop_nulls()
    assert final.select(BOUNDS).row(0) == pytest.approx(expected)
    merged = compare(table_of(frame[:25_000]) + table_of(frame[25_000:]))["b"]
    assert [getattr(merged, name) for name in BOUNDS] == pytest.approx(expected, abs=0.02)


def test_a_run_with_many_keys_keeps_its_own_courses():
    frame = visits(60_000).with_columns(country=0)
    others = pl.DataFrame({"arm": "a", "x": 0.0, "country": np.arange(1, 500)})
    model, settings = RATE | {"by": ["country", "arm"]}, {"arms": "arm"}
    alone, among = (
        replay(rows, model, BOUNDS, "final", compare=settings).drop_nulls().select(BOUNDS).row(0)
        for rows in (frame, pl.concat([frame, others], how="vertical_relaxed"))
    )
    assert among == pytest.approx(alone)


@pytest.mark.parametrize("rows", [1, 63, 64, 200, 5000])
def test_a_course_is_the_running_mean_also_after_a_merge(rows):
    values = np.random.default_rng(rows).normal(size=2 * rows)
    whole, later = (Dependence(None, courses=True) for _ in range(2))
    for tracker, part in zip((whole, later), np.split(values, 2), strict=True):
        tracker.update(np.zeros(rows, int), part)
    whole.merge(np.zeros(1, int), later)
    states = whole.trackers(1)
    counts, sizes, means = np.transpose(
        [read_mark(states, 0, mark) for mark in range(mark_count(states, 0) + 1)]
    )
    assert np.array_equal(counts, sizes)
    assert np.diff(counts, prepend=0).max() <= max(2 * rows / 12, 1)
    assert means == pytest.approx([values[: int(count)].mean() for count in counts])


def test_a_large_table_keeps_no_courses():
    tracker = Dependence(None, courses=True)
    tracker.update(np.arange(1000), np.ones(1000))
    assert tracker.slots.row_bytes == 344


@pytest.mark.parametrize(
    ("case", "least", "most"),
    [
        ("Equal rates of 5%, with a shared day effect of 30%", 0, 0.05),
        ("The same, with a trend, and a split that goes from 10% to 50%", 0, 0.05),
        ("5% against 5.3%, with a shared day effect of 30%", 0.75, 1),
    ],
)
def test_how_often_tests_are_decided(case, least, most):
    assert least <= simulate_comparison.simulate(case, 80)[0] <= most


def share_decided(values, size, without=False):
    """Of the tests along the second axis, at their last rows."""
    frame = long_form(values, "test", "arm", size=size)
    frame = frame.with_columns(day=pl.int_range(pl.len()).over("test", "arm")).remove(without)
    model = RATE | {"trials": "size", "by": ["test", "arm"]}
    return replay(frame, model, ["decided"], "final", compare={"arms": "arm"})["decided"].mean()


@pytest.mark.parametrize("day", [0, 6, 12, 13])
def test_a_day_that_one_arm_lacks_makes_no_winner(day):
    values, size = simulate_comparison.fortnight(np.random.default_rng(0), (14, 200))
    assert share_decided(values, size, (pl.col("arm") == 1) & (pl.col("day") == day)) <= 0.05


@pytest.mark.parametrize("growth", [0.8, 1.3])
def test_growing_traffic_is_no_sorted_file(growth):
    g = np.random.default_rng(0)
    sizes = (300_000 * growth ** np.arange(-7.0, 7.0)).astype(int)[:, None]
    values = g.binomial(sizes, g.lognormal(0, 0.05, (14, 1)) * [0.05, 0.052])
    table = PosteriorTable(BetaBinomial(), by="arm")
    table.update_many(long_form(values, "arm", size=sizes), "x", trials="size")
    assert compare(table)[1].winner


@pytest.mark.parametrize("unevenness", [1, 2000])
def test_days_that_are_sorted_by_their_totals_are_not_shared(unevenness):
    g = np.random.default_rng(0)
    winners = 0
    for sizes in 20_000 + g.integers(0, unevenness, (200, 14, 2)):
        values = g.binomial(sizes, g.normal(0.05, 0.008, (14, 2)))
        table = PosteriorTable(BetaBinomial(), by="arm")
        table.update_many(long_form(values, "arm", size=sizes).sort("x"), "x", trials="size")
        winners += compare(table)[0].decided
    assert winners <= 10


@pytest.mark.parametrize("days", [7, 30, 150])
def test_a_last_day_that_has_half_arrived_is_no_mismatch(days):
    sizes = np.r_[np.full(days - 1, 100_000), 160_000].repeat(2)
    frame = pl.DataFrame({"arm": ["a", "b"] * days, "size": sizes, "x": sizes // 20})[:-1]
    for rows, expected in ((frame, False), (frame.remove(pl.int_range(pl.len()) % 4 == 1), True)):
        table = PosteriorTable(BetaBinomial(), by="arm")
        table.update_many(rows, "x", trials="size")
        assert compare(table, split="equal")["b"].split_mismatch == expected
