"""What must hold for every registered family. A new one is found and tested by itself."""

import copy
import pickle

import numpy as np
import polars as pl
import pytest
from scipy import stats

from stream_bayes import Grid, load, run, trajectory
from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.families import FAMILIES
from stream_bayes.families.capabilities import Predicts, Reverts
from stream_bayes.support.compiled import Kernel
from stream_bayes.table.measures import measure_names
from tests.estimators.cases import CASES, Case, assert_same, feed, summary

MEMORIES = {
    "all": {},
    "rows": {"half_life": 5},
    "time": {"half_life": "3d"},
    "window": {"window": 7},
    "survey": {"weights": "survey"},
}


@pytest.fixture(params=FAMILIES.names)
def case(request):
    return CASES.get(request.param) or Case(request.param)


def offering(capability):
    names = [name for name in FAMILIES.names if Case(name).offers(capability)]
    return pytest.mark.parametrize("case", names, indirect=True)


with_a_likelihood = pytest.mark.parametrize("case", CASES, indirect=True)


@pytest.fixture(params=["interpreted", "compiled"])
def mode(request, monkeypatch):
    for_rows = Kernel.for_rows
    if request.param == "compiled":
        monkeypatch.setattr(Kernel, "for_rows", lambda self, _: for_rows(self, 10**12))
    else:
        monkeypatch.setattr(Kernel, "for_rows", lambda self, _: self._function)


@pytest.fixture(params=MEMORIES.values(), ids=MEMORIES)
def options(request):
    return request.param


@pytest.fixture
def rows(case):
    """Weighted, and with days that repeat and run backwards."""
    generator = np.random.default_rng(1)
    return case.rows(60, generator).with_columns(
        weight=generator.uniform(0.2, 3, 60), t=np.arange(60) // 3 + generator.integers(3, size=60)
    )


def test_batch_equals_sequential(case, rows, options, mode):
    read_each_time = case.new(**options)
    for row in rows.iter_slices(1):
        feed(read_each_time, row).get()
    assert_same(case.fit(rows, **options), read_each_time)
    assert_same(feed(case.new(**options), rows), read_each_time)


def test_long_batch_equals_sequential_and_shuffled(case):
    rows = case.rows(9000, np.random.default_rng(2))
    plain = rows.select("x") if case.name != "beta_binomial" else rows.select(pl.col("x") > 1)
    for given in (rows, plain):
        assert_same(case.fit(given), feed(case.new(), given))
        assert_same(case.fit(given), case.fit(given.sample(fraction=1, shuffle=True, seed=0)))


@pytest.mark.parametrize("memory", ["all", "time", "survey"])
def test_merged_equals_pooled(case, rows, memory, mode):
    parts = [case.fit(part, **MEMORIES[memory]) for part in (rows[40:], rows[:0], rows[:40])]
    before = [summary(part) for part in parts]
    assert_same(sum(parts), case.fit(rows, **MEMORIES[memory]))
    assert [summary(part) for part in parts] == before


def test_merging_refuses_other_settings_and_unknown_order(case, rows):
    with pytest.raises(StateError, match="cannot merge"):
        case.new() + case.new(window=3)
    with pytest.raises(StateError, match="order"):
        case.fit(rows, window=3) + case.fit(rows, window=3)


@pytest.mark.parametrize("weights", ["frequency", "survey"])
@offering(Reverts)
def test_revert_undoes(case, rows, weights):
    model = feed(case.fit(rows, weights=weights), rows[20:], "revert")
    assert_same(model, case.fit(rows[:20], weights=weights))
    feed(model, rows[:20], "revert")
    assert summary(model) == summary(case.new())
    with pytest.raises(InputError, match="cannot revert"):
        feed(model, rows[:1], "revert")
    assert summary(model) == summary(case.new())


@offering(Reverts)
def test_forgetting_refuses_revert(case, rows):
    for options in ({"window": 3}, {"half_life": 3}):
        with pytest.raises(ConfigError, match="cannot also revert"):
            feed(case.fit(rows, **options), rows[:1], "revert")


@offering(Predicts)
def test_the_predictive_is_a_ratio_of_evidences(case, rows):
    model = case.new()
    assert model.log_evidence == pytest.approx(0, abs=1e-12)
    for row in rows.drop("weight", "t")[:12].iter_rows(named=True):
        x, before = row.pop("x"), model.log_evidence
        log_density, next_value = model.log_predictive(x, **row), model.predictive(**row)
        if case.categorical:
            density = next_value[x]
        else:
            density = (next_value.pmf if case.size_name else next_value.pdf)(x)
        assert model.predictive_pdf(x, **row) == pytest.approx(density)
        model.update(x, **row)
        assert model.log_evidence - before == pytest.approx(log_density)


ONE_PARAMETER = sorted(set(CASES) - {"normal_gamma", "dirichlet_categorical"})


@pytest.mark.parametrize("case", ONE_PARAMETER, indirect=True)
def test_closed_form_equals_grid(case, rows):
    def log_likelihood(grid, x, **size):
        family, parameters = case.likelihood(grid, size.get(case.size_name))
        return (family.logpmf if case.size_name else family.logpdf)(x, *parameters)

    model = case.fit(rows)
    bounds = model.to_scipy().ppf([1e-14, 1 - 1e-14])
    prior = case.new().to_scipy()
    grid = feed(Grid(prior, log_likelihood, bounds, 2000), rows)
    assert (grid.mean, grid.variance) == pytest.approx((model.mean, model.variance), rel=1e-9)
    assert grid.interval(0.9) == pytest.approx(model.interval(0.9), rel=1e-5)
    assert grid.mode == pytest.approx(model.mode, rel=1e-3)
    assert grid.density == pytest.approx(model(grid.grid), abs=1e-8)
    assert grid.cdf(model.mean) == pytest.approx(model.cdf(model.mean), abs=1e-5)
    log_prior_mass = np.log(np.diff(prior.cdf(bounds))[0])
    assert grid.log_evidence + log_prior_mass == pytest.approx(model.log_evidence, abs=1e-5)


@with_a_likelihood
def test_intervals_are_calibrated_on_data_from_the_prior(case):
    generator, covered, runs = np.random.default_rng(3), 0, 600
    for _ in range(runs):
        truth = case.truth(generator)
        interval = case.fit(case.rows(4, generator, truth)).interval(0.8)
        lower, upper = interval["a"] if case.categorical else interval
        covered += lower <= np.ravel(truth)[0] <= upper
    assert covered / runs == pytest.approx(0.8, abs=0.05)


@with_a_likelihood
def test_draws_follow_the_posterior_and_the_predictive(case, rows):
    model = case.fit(rows[:4], seed=4)
    draws = [model.sample() for _ in range(800)]
    size = {case.size_name: 20} if case.size_name else {}
    upcoming = np.array([model.sample_predictive(**size) for _ in range(800)])
    if case.categorical:
        assert stats.kstest([draw["b"] for draw in draws], model.to_scipy("b").cdf).pvalue > 0.001
        assert np.mean(upcoming == "b") == pytest.approx(model.mean["b"], abs=0.06)
        return
    assert stats.kstest(draws, model.cdf).pvalue > 0.001
    exact = model.predictive(**size)
    points = exact.ppf([0.1, 0.5, 0.9])
    assert (upcoming[:, None] <= points).mean(0) == pytest.approx(exact.cdf(points), abs=0.06)
    assert model.predictive_interval(0.9, **size) == pytest.approx(exact.interval(0.9))


def test_a_frequency_weight_repeats_its_row(case, rows):
    rows = rows.with_columns(weight=pl.col("weight").floor())
    repeated = rows[np.repeat(np.arange(len(rows)), rows["weight"].cast(int))].drop("weight")
    assert_same(case.fit(rows), case.fit(repeated))


def test_survey_weights_have_no_scale(case, rows):
    scaled = rows.with_columns(pl.col("weight") * 5000)
    assert_same(case.fit(rows, weights="survey"), case.fit(scaled, weights="survey"))
    equal = rows.with_columns(weight=7.0)
    assert_same(case.fit(equal, weights="survey"), case.fit(rows.drop("weight")))


def test_a_half_life_fades_the_data_and_not_the_prior(case, rows, mode):
    for half_life, ages in (
        (5, np.arange(60)[::-1] / 5),
        ("3d", (rows["t"].max() - rows["t"]) / 3),
    ):
        faded = rows.with_columns(pl.col("weight") * 0.5**ages)
        assert_same(case.fit(rows, half_life=half_life), case.fit(faded))


def test_a_window_equals_a_fresh_fit(case, rows):
    model = case.new(window=7)
    for end in range(1, 25):
        assert_same(feed(model, rows[end - 1 : end]), case.fit(rows[max(end - 7, 0) : end]))


@pytest.mark.parametrize("way", ["file", "pickle"])
def test_saving_and_continuing_equals_an_unbroken_run(case, rows, options, way, tmp_path):
    unbroken, broken = (feed(case.new(seed=5, **options), rows[:25]) for _ in range(2))
    for model in (unbroken, broken):
        model.update(None, t=1)
        model.sample()
    if way == "file":
        broken.save(tmp_path / "state")
        broken = type(broken).load(tmp_path / "state")
    else:
        broken = pickle.loads(pickle.dumps(broken))
    assert summary(feed(broken, rows[25:])) == summary(feed(unbroken, rows[25:]))
    assert (broken.sample(), broken.n_missing) == (unbroken.sample(), 1)
    assert broken.model == unbroken.model == broken.clone().model


def test_a_clone_is_fresh_and_a_copy_is_separate(case, rows, options):
    model = feed(case.new(**options), rows[:10])
    assert summary(model.clone()) == summary(case.new(**options))
    feed(copy.copy(model), rows)
    assert_same(model, case.fit(rows[:10], **options))


def _measures(model, row, case):
    """The row of a trajectory, worked out through the estimator."""
    x, size = row["x"].item(), {name: row[name].item() for name in [case.size_name] if name}
    predicts = case.offers(Predicts)
    expected = {"log_predictive": model.log_predictive(x, **size)} if predicts else {}
    feed(model, row)
    pick = (lambda by_category: by_category[x]) if case.categorical else (lambda value: value)
    expected |= {name: pick(getattr(model, name)) for name in ("mean", "variance")}
    expected |= dict(zip(("lower", "upper"), pick(model.interval()), strict=True))
    if not predicts:
        return expected | {"n": model.n_samples}
    if not case.categorical:
        expected |= model.params
        expected["predictive_lower"], expected["predictive_upper"] = model.predictive_interval(
            **size
        )
    return expected | {"n": model.n_samples, "log_evidence": model.log_evidence}


def _keyed(rows, model):
    rows = rows.sort("t", maintain_order=True) if model.model.depends_on_order else rows
    return rows.with_columns(key=pl.Series(list("pqrqp" * (len(rows) // 5))))


def _roles(case):
    size = {case.size_name: case.size_name} if case.size_name else {}
    return {"value": "x", "by": "key", "weight": "weight", "time": "t", **size}


def test_a_trajectory_equals_an_estimator_for_each_key(case, rows, options, mode):
    start = case.fit(rows[:9], **options)
    rows = _keyed(rows[20:], start)
    models = {key: copy.copy(start) for key in "pqr"}
    expected = pl.DataFrame([_measures(models[r["key"][0]], r, case) for r in rows.iter_slices(1)])
    before = summary(start)
    found = trajectory(rows, start, columns=expected.columns, **_roles(case))
    np.testing.assert_allclose(found[expected.columns], expected, rtol=1e-8)
    assert summary(start) == before


def test_yaml_equals_the_trajectory_and_its_state_loads(case, rows, options, tmp_path):
    rows = _keyed(rows, case.new(**options))
    rows.write_csv(tmp_path / "in.csv")
    columns = list(measure_names(case.new().model.family))
    model = {"type": case.name, "prior": case.prior, "weights": "frequency"}
    run(
        {
            "sources": {"data": {"type": "file", "path": str(tmp_path / "in.csv")}},
            "model": model | _roles(case) | options,
            "sinks": [{"type": "file", "path": str(tmp_path / "out.csv"), "columns": columns}],
            "checkpoint": str(tmp_path / "state"),
        }
    )
    expected = trajectory(rows, case.new(**options), columns=columns, **_roles(case))
    np.testing.assert_allclose(pl.read_csv(tmp_path / "out.csv")[columns], expected[columns], 1e-9)
    loaded, own_rows = load(tmp_path / "state", key="q"), rows.filter(key="q")
    assert_same(loaded, case.fit(own_rows, **options))
    assert_same(feed(loaded, rows[:9]), case.fit(own_rows.vstack(rows[:9]), **options))


@with_a_likelihood
def test_priors_in_the_users_terms(case):
    kind = type(case.new())
    if case.categorical:
        model = kind.from_mean({"a": 0.25, "b": 0.75}, 20)
        assert model.params == {"a": 5, "b": 15}
        ranges = {"a": (0.2, 0.3), "b": (0.7, 0.8)}
        assert kind.from_range(ranges).interval()["a"] == pytest.approx((0.2, 0.3))
        return
    assert kind.from_mean(0.3, 20, window=5).mean == pytest.approx(0.3)
    assert kind.from_range(0.2, 0.6).to_scipy().interval(0.95) == pytest.approx((0.2, 0.6))
