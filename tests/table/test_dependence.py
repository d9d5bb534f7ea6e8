import numpy as np
import polars as pl
import pytest
from scipy import stats

from scripts.simulate_dependence import (
    DEPENDENT,
    INDEPENDENT,
    autoregressive,
    count_variance,
    interval,
    rate_variance,
    simulate,
    step_delay,
)
from stream_bayes.table.dependence import state
from stream_bayes.table.dependence.tracker import Dependence, widening

MEMORIES = [
    {},
    {"half_life": 150},
    {"half_life": 150, "timed": True},
    {"window": 200},
    {"window": 200, "timed": True},
]


def one_key(rows):
    return np.zeros(rows, np.int64)


def tracked(values, *columns, variance=None, **settings):
    tracker = Dependence(variance, **settings)
    tracker.update(one_key(len(values)), values, *columns)
    return tracker


def effect_of(tracker, slot):
    return tuple(column.item() for column in tracker.read(np.array([slot])))


def correlated(rows, seed=1, correlation=0.8):
    return autoregressive(np.random.default_rng(seed), (1, rows), correlation)[0]


def awkward_rows(rows=1500):
    """Totals, sizes, weights and times, with missing, empty, weightless and late rows and a gap."""
    rng = np.random.default_rng(2)
    sizes = rng.integers(0, 6, rows) * 1.0
    totals = rng.poisson(sizes * np.exp(correlated(rows))) * 1.0
    totals[rng.random(rows) < 0.05] = np.nan
    times = np.arange(rows) - rng.exponential(5, rows) + 1e6 * (np.arange(rows) > 1000)
    return totals, sizes, rng.integers(0, 4, rows) * 1.0, times


def test_contrasts_are_those_of_neighbouring_blocks():
    rng = np.random.default_rng(1)
    sizes, weights = rng.integers(1, 9, 1500) * 1.0, rng.lognormal(size=1500)
    totals = rng.poisson(sizes) * 1.0
    row = tracked(totals, sizes, weights).slots.used[0]
    assert row[state.LENGTH] == 16
    for level in range(state.LEVELS):
        length = 16 << level
        whole = 1500 // (2 * length) * 2 * length
        total, size = ((weights * x)[:whole].reshape(-1, 2, length).sum(2) for x in (totals, sizes))
        contrasts = np.diff(total / size)[:, 0] ** 2 / (1 / size).sum(1)
        assert row[state.CONTRASTS + level] == pytest.approx(contrasts.sum())
        assert row[state.LARGEST + level] == pytest.approx(contrasts.max(initial=0))


def test_overdispersion_alone_is_the_variance_over_the_mean():
    counts = np.random.default_rng(1).negative_binomial(1, 0.1, 2000) * 1.0
    effect, freedom = effect_of(tracked(counts, variance=count_variance), 0)
    assert effect == pytest.approx(counts.var(ddof=1) / counts.mean())
    assert 20 < freedom < 2500


@pytest.mark.parametrize("level", [0.5, 0.95, 0.999])
def test_widening_is_a_t_quantile_over_the_normal_one(level):
    effects, freedom = np.array([1.0, 4.0, 9.0, 2.0]), np.array([np.inf, 1.0, 7.5, 1e30])
    tail = 0.5 + level / 2
    expected = np.sqrt(effects) * stats.t.ppf(tail, freedom) / stats.norm.ppf(tail)
    assert widening(effects, freedom, level) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("memory", MEMORIES)
def test_batches_other_keys_and_plain_python_change_nothing(memory):
    columns = awkward_rows()
    slots = np.random.default_rng(1).integers(0, 2, 1500)
    whole, pieces, plain = (Dependence(count_variance, **memory) for _ in range(3))
    expected = np.array(whole.update(slots, *columns))
    assert expected[0].max() > 3 and expected.min() >= 1
    found = []
    for part in np.split(np.arange(1500), [1, 2, 130, 131, 700]):
        found.append(pieces.update(slots[part], *(column[part] for column in columns)))
        pieces.slots.restore(pieces.slots.used)
    assert np.array_equal(np.hstack(found), expected)
    for i in np.flatnonzero(slots == 1):
        plain.update(one_key(1), *(column[i : i + 1] for column in columns))
        assert effect_of(plain, 0) == pytest.approx(tuple(expected[:, i]))


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_missing_total_changes_nothing(memory):
    columns = awkward_rows()
    present = [column[~np.isnan(columns[0])] for column in columns]
    assert np.array_equal(*(tracked(*rows, **memory).slots.used for rows in (columns, present)))


@pytest.mark.parametrize("memory", MEMORIES)
def test_a_restart_is_a_new_slot(memory):
    columns = awkward_rows()
    restarted = tracked(*columns, np.arange(1500) == 1300, **memory)
    fresh = tracked(*(column[1300:] for column in columns), **memory)
    assert np.array_equal(restarted.slots.used, fresh.slots.used)


@pytest.mark.parametrize(("offset", "scale"), [(1e9, 1), (0, 1e99), (1e-99, 1e-100)])
def test_unit_and_offset_do_not_matter(offset, scale):
    values = correlated(3000)
    moved = effect_of(tracked(offset + scale * values), 0)
    assert moved == pytest.approx(effect_of(tracked(values), 0), rel=1e-3)


def test_slots_with_nothing_to_show_read_one():
    tracker = Dependence(rate_variance)
    assert set(tracker.update(one_key(600), np.zeros(600)).design_effect) == {1.0}
    assert effect_of(tracker, 5) == effect_of(tracked(np.full(600, 3.3)), 0) == (1.0, np.inf)


@pytest.mark.parametrize("memory", MEMORIES[1:])
def test_a_spike_is_forgotten(memory):
    counts = np.random.default_rng(1).poisson(4, 6000) * 1.0
    counts[300] = 1e4
    tracker = Dependence(count_variance, **memory)
    effects = tracker.update(one_key(6000), counts, times=np.arange(6000.0)).design_effect
    assert effects[300:500].min() > 100
    assert np.median(effects[700 if "window" in memory else 5000 :]) == 1


def test_a_late_row_counts_as_much_as_is_left_of_it():
    times = np.array([0.0, 30, 10, 40, 20])
    values = np.array([1.0, 2, 30, 4, 5])
    row = tracked(values, None, None, times, half_life=10, timed=True).slots.used[0]
    assert row[state.MEAN] == pytest.approx(np.average(values, weights=2 ** (times / 10)))


@pytest.mark.parametrize(("first", "rows"), [(0, 512), (3, 5000), (700, 9), (1001, 30_000)])
def test_summaries_give_what_rows_give(first, rows):
    values = correlated(first + rows + 300)
    tracker = tracked(values[:first])
    cuts = tracker.cuts(0, rows)
    pieces = np.split(values[first : first + rows], cuts[1:-1])
    means = np.array([piece.mean() for piece in pieces])
    squares = np.array([piece.var() * len(piece) for piece in pieces])
    tracker.update_summaries(0, cuts, means, squares)
    assert len(cuts) <= 130
    assert effect_of(tracker, 0) == pytest.approx(effect_of(tracked(values[:-300]), 0))
    tracker.update(one_key(300), values[-300:])
    assert effect_of(tracker, 0) == pytest.approx(effect_of(tracked(values), 0))


def test_summaries_are_declined_for_few_rows_and_under_forgetting():
    assert Dependence(None).cuts(0, 511) is None
    assert Dependence(None, half_life=10).cuts(0, 10_000) is None


@pytest.mark.parametrize("memory", MEMORIES)
def test_merging_with_an_empty_slot_changes_nothing(memory):
    full, empty = tracked(*awkward_rows(), **memory), Dependence(None, **memory)
    expected = full.slots.used.copy()
    full.merge(one_key(1), empty)
    empty.merge(one_key(1), full)
    assert (
        effect_of(full, 0)
        == effect_of(empty, 0)
        == effect_of(tracked(*awkward_rows(), **memory), 0)
    )
    assert np.array_equal(full.slots.used, expected)


def test_shards_cut_between_blocks_merge_into_the_whole():
    values = correlated(1536)
    merged, other = tracked(values[:1024]), tracked(values[1024:])
    untouched = other.slots.used.copy()
    merged.merge(one_key(1), other)
    row, whole = merged.slots.used[0], tracked(values).slots.used[0]
    assert row[state.SCATTER] == pytest.approx(values.var() * 1536)
    assert row[state.CONTRASTS :] == pytest.approx(whole[state.CONTRASTS :])
    assert np.array_equal(other.slots.used, untouched)


@pytest.mark.parametrize("memory", [MEMORIES[2], MEMORIES[4]])
def test_a_merge_forgets_the_shard_that_is_long_past(memory):
    times = np.arange(300.0)
    old = tracked(100 * correlated(300, 2), None, None, times, **memory)
    new = tracked(correlated(300), None, None, times + 1e6, **memory)
    old.merge(one_key(1), new)
    assert effect_of(old, 0) == effect_of(new, 0)


def test_counts_of_failures_and_successes_as_weighted_rows_are_not_clusters():
    failures = np.random.default_rng(1).binomial(1000, 0.03, 500)
    weights = np.column_stack([failures, 1000 - failures]).ravel() * 1.0
    tracker = tracked(np.tile([1.0, 0.0], 500), None, weights, variance=rate_variance)
    assert effect_of(tracker, 0)[0] < 2


def test_columns_of_different_lengths_are_refused():
    with pytest.raises(ValueError, match="differ in length"):
        Dependence(None).update(one_key(3), np.ones(2))


@pytest.mark.parametrize("name", INDEPENDENT)
@pytest.mark.parametrize("rows", [100, 700])
def test_independent_rows_keep_their_width(name, rows):
    exact, robust, width, effect = simulate(INDEPENDENT[name], rows, keys=1000)
    assert 1 <= width <= 1.05 and effect == 1 and robust >= exact


@pytest.mark.parametrize(
    ("name", "truth"),
    [
        ("means, AR 0.5", 3),
        ("means, AR 0.95", 39),
        ("counts, sums of 10", 10),
        ("rate, bursts of 10", 7.2),
        ("rate, beta-binomial", 40),
        ("counts, negative binomial", 5),
        ("waits, lognormal 1", 1.72),
    ],
)
@pytest.mark.parametrize("setting", [{}, {"shards": 5}, {"half_life": 400}, {"window": 900}])
def test_dependent_rows_are_covered(name, truth, setting):
    _, robust, _, effect = simulate(DEPENDENT[name], 2000, keys=400, **setting)
    assert robust >= 0.92
    assert 0.75 < effect / truth < 1.7


@pytest.mark.parametrize("trials", [1, 100])
@pytest.mark.parametrize("memory", [{}, {"half_life": 100}, {"window": 100}, {"window": 1000}])
def test_a_step_does_not_hide_itself(memory, trials):
    exact, robust = step_delay(1090, keys=30, trials=trials, **memory)
    assert exact <= robust <= 1.5 * exact


def test_the_polls_interval_allows_for_their_scatter(shared_data):
    polls = pl.read_csv(shared_data / "surveys" / "polls-2016.csv")
    totals, sizes = polls["clinton"].to_numpy(), polls["samplesize"].to_numpy()
    factors = widening(*Dependence(rate_variance).update(one_key(len(polls)), totals, sizes))
    for rows in (10, 100, len(polls)):
        lower, upper = interval(
            "rate", np.nansum(totals[:rows]), np.nansum(sizes[:rows]), factors[rows - 1]
        )
        standard_error = np.nanstd(totals[:rows] / sizes[:rows]) / np.sqrt(rows)
        assert (upper - lower) / 2 > 1.7 * standard_error


@pytest.mark.parametrize("memory", [*MEMORIES, {"half_life": 0.3}, {"window": 1}])
def test_extreme_rows_give_a_finite_widening(memory):
    rng = np.random.default_rng(1)
    totals, sizes, weights = rng.choice([0, 1e-100, 1, 2, 1e100], (3, 8000))
    weights[4000:] = 1
    sizes[:2000] = 1
    tracker = Dependence(count_variance, **memory)
    effects = tracker.update(np.arange(40).repeat(200), totals, sizes, weights, np.arange(8000.0))
    factors = widening(*effects)
    assert np.isfinite(factors**2).all() and factors.min() >= 1
