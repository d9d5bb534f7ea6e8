"""A window in time, against fresh fits of the rows that it should hold."""

import datetime as dt
import pickle

import numpy as np
import polars as pl
import pytest

from stream_bayes import (
    BetaBinomial,
    NormalGamma,
    PosteriorEncoder,
    PosteriorTable,
    Quantile,
    load,
    trajectory,
)
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.support.compiled import Kernel
from tests.estimators.cases import CASES, Case, assert_same, feed

START = 1_700_000_000
FAMILIES = [*CASES.values(), Case("quantile")]
every_family = pytest.mark.parametrize("case", FAMILIES, ids=lambda case: case.name)


@pytest.fixture(autouse=True)
def interpreted(request, monkeypatch, tmp_path):
    """Compiling takes longer than these rows do."""
    monkeypatch.chdir(tmp_path)
    if "shared_data" not in request.fixturenames:
        monkeypatch.setattr(Kernel, "for_rows", lambda self, _: self._function)


def timed_rows(case, count=240, seed=0):
    """On whole seconds, some of them late, a few by more than a window, and with a long gap."""
    generator = np.random.default_rng(seed)
    times = np.cumsum(generator.choice([0, 0, 1, 9, 30], count)) + 900 * (np.arange(count) > 99)
    late = generator.choice([0, 1, 40, 299, 300, 700], count, p=[0.6, 0.1, 0.15, 0.05, 0.05, 0.05])
    weights = generator.integers(1, 4, count)
    return case.rows(count, generator).with_columns(t=START + times - late, weight=weights)


def afresh(case, rows, seconds=300, **options):
    return case.fit(rows.filter(pl.col("t") > pl.col("t").max() - seconds).drop("t"), **options)


@every_family
@pytest.mark.parametrize("weights", ["frequency", "survey"])
def test_as_rows_come_it_equals_a_fresh_fit(case, weights):
    rows, model = timed_rows(case, 130), case.new(window="5m", weights=weights)
    for count in range(5, len(rows) + 1, 5):
        feed(model, rows[count - 5 : count])
        assert_same(model, afresh(case, rows[:count], weights=weights))


@every_family
def test_any_order_or_split_into_shards_ends_the_same(case):
    rows = timed_rows(case, seed=1)
    early, rest = rows[:200].sample(fraction=1, shuffle=True, seed=2), rows[200:]
    shards = [case.fit(part, window="5m") for part in (early[::3], early[1::3], early[2::3])]
    merged = shards[0] + shards[1] + case.fit(rows[:0], window="5m") + shards[2]
    assert_same(merged, afresh(case, early))
    for count in range(5, len(rest) + 1, 5):
        assert_same(feed(merged, rest[count - 5 : count]), afresh(case, rows[: 200 + count]))


@every_family
def test_it_goes_on_from_a_saved_state_and_a_pickle(case):
    rows = timed_rows(case, seed=3)
    first = case.fit(rows[:220], window="5m")
    first.save("window.state")
    for resumed in (load("window.state"), pickle.loads(pickle.dumps(first))):
        assert resumed.window == "5m"
        assert_same(feed(resumed, rows[220:]), afresh(case, rows))
        assert resumed.design_effect == case.fit(rows, window="5m").design_effect


@every_family
def test_each_key_of_a_table_stands_as_of_its_own_latest_row(case):
    rows = timed_rows(case, seed=4).with_columns(
        key=pl.int_range(240) % (5 - pl.int_range(240) // 80)
    )
    sizes = {case.size_name: case.size_name} if case.size_name else {}
    tables = [PosteriorTable(case.new(window="5m"), by="key") for _ in range(2)]
    for table, part in zip(tables, (rows[::2], rows[1::2]), strict=True):
        table.update_many(part, "x", time="t", weight="weight", **sizes)
    both = tables[0] + tables[1]
    for (key,), own in rows.group_by("key"):
        assert_same(both[key], afresh(case, own))


@pytest.mark.parametrize(
    ("window", "seconds", "grain"),
    [("1s", 1, 0.001), ("2m", 120, 0.1), ("1h", 3600, 1), ("1d", 86400, 60), ("7d", 604800, 600)],
)
def test_the_edge_is_exact_on_the_grain_and_early_by_less_than_one_off_it(window, seconds, grain):
    generator, start = np.random.default_rng(5), 19_675 * 86_400
    grains = round(seconds / grain)
    places = np.sort(generator.integers(0, 3 * grains, 200))
    places = np.sort(np.r_[places, places + grains])

    def counts(times):
        rows = pl.DataFrame({"x": 1, "t": start + times * grain})
        return trajectory(rows, BetaBinomial(window=window), "x", time="t", columns=["n"])["n"]

    def within(times, length):
        return np.arange(1, len(times) + 1) - np.searchsorted(times, times - length, "right")

    assert counts(places).to_list() == within(places, grains).tolist()
    between = np.sort(places + generator.uniform(0.01, 0.99, len(places)))
    assert (within(between, grains - 1) <= counts(between).to_numpy()).all()
    assert (counts(between).to_numpy() <= within(between, grains)).all()


@every_family
def test_memory_does_not_grow_with_the_rate(case):
    def size(each_second):
        generator = np.random.default_rng(6)
        values = case.rows(3, generator)[np.arange(400 * each_second) % 3]
        rows = values.with_columns(t=START + (np.arange(len(values)) + 1) / each_second)
        return len(pickle.dumps(case.fit(rows, window="5m").store.state()))

    assert size(12) == pytest.approx(size(3), rel=0.02)


def test_a_spike_leaves_no_trace():
    mean, median = NormalGamma(window=dt.timedelta(seconds=3)), Quantile(window="3s")
    for model in (mean, median):
        model.update_many([1e9, 1, 2, 3], t=START + np.arange(4), weight=[1e18, 1, 1, 1])
    assert (mean.noise_variance, median.mean, median.n_samples) == (1, 2, 3)


def test_the_design_effect_is_that_of_the_latest_rows():
    generator, model = np.random.default_rng(7), NormalGamma(window="10m")
    model.update_many(generator.normal(size=150).repeat(10), t=START + np.arange(1500))
    assert model.design_effect > 4
    model.update_many(generator.normal(size=1500), t=START + np.arange(1500, 3000))
    model.update_many(np.full(200, 9.0), t=START)  # too late to count
    assert model.design_effect < 1.5


def test_a_step_for_river_takes_one():
    step = PosteriorEncoder("k", NormalGamma(window="5m"), time="t")
    for y, second in [(100, 0), (1, 200), (3, 300)]:
        step.learn_one({"k": "a", "t": START + second}, y)
    assert step.transform_one({"k": "a"})["y_mean_window_5m_by_k"] == pytest.approx(2)


def test_refusals():
    with pytest.raises(ConfigError, match="a window in time needs a `time` column"):
        trajectory(pl.DataFrame({"x": [1]}), NormalGamma(window="5m"), "x")
    with pytest.raises(InputError, match="needs each row's time"):
        NormalGamma(window="5m").update(1)
    with pytest.raises(ConfigError, match="cannot also revert"):
        NormalGamma(window="5m").revert(1, t=START)
    with pytest.raises(ConfigError, match="is not a duration"):
        NormalGamma(window="5 minutes")
