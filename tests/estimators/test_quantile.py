"""Quantiles, against NumPy's exact ones and the order statistics that SciPy's binomial picks."""

import copy
import gzip
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from river import feature_extraction, utils
from scipy import signal, stats
from typer.testing import CliRunner

from stream_bayes import PosteriorEncoder, PosteriorTable, Quantile, load, run, trajectory
from stream_bayes.cli import app
from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.families.quantile import rank_tables, rows_outside
from stream_bayes.special.buckets import bucket_of, division

ACCESS_LOG = Path(__file__).parents[3] / "shared/data/monitoring/access.log.gz"
DRAWS = {
    "lognormal": lambda rng, n: rng.lognormal(3, 1.5, n),
    "pareto": lambda rng, n: 1 + rng.pareto(1.1, n),
    "two peaks": lambda rng, n: rng.normal(np.where(rng.random(n) < 0.9, 10, 900), 2),
    "signed": lambda rng, n: rng.standard_cauchy(n) * (rng.random(n) < 0.8),
    "counts": lambda rng, n: rng.poisson(3, n) * 1.0,
}
FORGETTING = [{}, {"window": 50}, {"half_life": 7}, {"half_life": "2d"}]


def exact(values, q, weights=None):
    return np.quantile(values, q, weights=weights, method="inverted_cdf")


def fitted(values, q=0.5, weight=None, t=None, **options):
    estimator = Quantile(q, **options)
    estimator.update_many(values, weight=weight, t=t)
    return estimator


def figures(estimator):
    return estimator.mean, estimator.interval()


def stream(rows=300, seed=0):
    rng = np.random.default_rng(seed)
    columns = {"k": rng.choice(list("abc"), rows), "x": rng.lognormal(3, 1, rows)}
    return pl.DataFrame(columns | {"w": rng.lognormal(0, 1, rows), "day": np.arange(rows) / 10})


def test_a_value_lands_between_its_edges_or_on_one():
    (edges, index), rng = division(), np.random.default_rng(0)
    values = rng.normal(size=5000) * 10.0 ** rng.integers(-149, 149, 5000)
    near = edges[2:-2:37]
    values = np.r_[values, near, np.nextafter(near, 0), 0, -0.0, 5e-324, -1e-200, 1e150, -1e150]
    wanted = np.searchsorted(edges, values) + np.searchsorted(edges, values, "right") - 1
    assert [bucket_of(edges, index, value) for value in values.tolist()] == wanted.tolist()


@pytest.mark.parametrize("q", [0.001, 0.25, 0.5, 0.9, 0.99, 0.9999])
@pytest.mark.parametrize("tail", [0.025, 0.2, 0.0005])
def test_ranks_are_the_binomials(q, tail):
    sizes = np.r_[np.arange(1, 1200), np.geomspace(1200, 1e8, 100).round()]
    ranks = [rows_outside(rank_tables((q,), tail), 0, n) // 1 + 1 for n in sizes]
    assert ranks == stats.binom.ppf(tail, sizes, q).tolist()


@pytest.mark.parametrize("shape", DRAWS)
@pytest.mark.parametrize(("n", "unit"), [(1, 1), (7, 1e-100), (400, 1e100), (30_000, 1)])
def test_the_estimate_and_bounds_are_those_of_the_sorted_rows(shape, n, unit):
    values = DRAWS[shape](np.random.default_rng(n), n) * unit
    estimator = fitted(values, [0.01, 0.5, 0.99])
    for q, (lower, upper) in estimator.interval().items():
        assert estimator.mean[q] == pytest.approx(exact(values, q), rel=0.0084, abs=0)
        ordered = np.r_[-np.inf, np.sort(values), np.inf]
        low, high = ordered[stats.binom.ppf([0.025, 0.975], n, q).astype(int) + np.arange(2)]
        assert lower <= low and high <= upper
        assert (lower, upper) == pytest.approx((low, high), rel=0.017, abs=0)


@pytest.mark.parametrize("level", [0.5, 0.9, 0.99])
def test_round_values_give_scipys_interval_exactly(level):
    values = np.random.default_rng(1).integers(-100, 100, 150) * 1.0
    wanted = stats.quantile_test(values, p=0.8).confidence_interval(level)
    assert fitted(values, 0.8).interval(level) == (wanted.low, wanted.high)


def test_the_interval_is_open_until_enough_rows_have_come():
    assert np.isnan(Quantile().mean) and Quantile().get() == 0
    assert Quantile().interval() == (-np.inf, np.inf)
    assert fitted([5] * 367, 0.99).interval() == (5, np.inf)
    assert fitted([5] * 367, 0.99).variance == np.inf
    assert fitted([5] * 368, 0.99).interval() == (5, 5)


@pytest.mark.parametrize("line", [-1, 0, 18, 20, 25, 1e200])
def test_probabilities_are_the_binomials(line):
    values = np.random.default_rng(2).lognormal(3, 1, 200)
    estimator, under = fitted(values), stats.binom(200, 0.5)
    count = np.sum(values < line)
    above, below = under.sf(count) + under.pmf(count) / 2, under.cdf(count) - under.pmf(count) / 2
    assert estimator.prob_above(line) == pytest.approx(above, rel=1e-9, abs=0)
    assert estimator.prob_below(line) == pytest.approx(below, rel=1e-9, abs=0)


def test_a_line_on_tied_rows_or_inside_their_bucket_is_not_passed_for_certain():
    on_it, inside = fitted([500] * 2000, 0.99), fitted([12_292] * 2000, 0.99)
    assert on_it.prob_above(500) < 1e-6 and on_it.prob_below(500) < 1e-6
    assert on_it.prob_above(499.9) > 0.999
    assert inside.prob_above(12_300) == pytest.approx(0.5)


def test_draws_follow_the_posterior():
    estimator = fitted(np.random.default_rng(3).lognormal(0, 1, 100), 0.9, seed=1)
    assert stats.kstest([estimator.sample() for _ in range(300)], estimator.cdf).pvalue > 0.01
    assert estimator.to_scipy().ppf([0.025, 0.975]) == pytest.approx(estimator.interval())


@pytest.mark.parametrize("options", [{}, {"weights": "survey"}, {"half_life": "0.3d"}])
def test_order_and_split_change_nothing(options, tmp_path):
    rows, levels = stream(), [0.1, 0.9]

    def of(part):
        return fitted(part["x"], levels, part["w"], part["day"], **options)

    whole, shuffled = of(rows), rows.sample(fraction=1, shuffle=True, seed=1)
    of(rows[200:]).save(tmp_path / "late.state")
    early = pickle.loads(pickle.dumps(of(rows[:200])))
    late = load(tmp_path / "late.state")
    for other in (of(shuffled), early + late, late + early, Quantile(levels, **options) + whole):
        assert figures(other) == figures(whole)
        assert other.prob_above(20) == pytest.approx(whole.prob_above(20))


def test_a_long_column_is_taken_in_as_its_rows_would_be():
    values = np.exp(signal.lfilter([0.3], [1, -0.9], np.random.default_rng(4).normal(size=15_000)))
    values[::100] = np.nan
    at_once, singly = fitted(values[:6000], [0.5, 0.9]), fitted(values, [0.5, 0.9], weight=1)
    at_once.update_many(values[6000:])
    assert figures(at_once) == figures(singly)
    assert (at_once.n_samples, at_once.n_missing) == (14_850, 150)
    assert at_once.design_effect == pytest.approx(singly.design_effect)
    assert min(singly.design_effect.values()) > 4


def test_frequency_weights_repeat_rows_and_survey_weights_add_nothing():
    values, repeats = stream()["x"].to_numpy(), np.random.default_rng(5).integers(0, 5, 300)
    assert figures(fitted(values, weight=repeats)) == figures(fitted(values.repeat(repeats)))
    survey = fitted(values, weight=repeats * 1e90, weights="survey")
    assert survey.n_samples == pytest.approx(repeats.sum() ** 2 / (repeats**2).sum())
    assert survey.mean == pytest.approx(exact(values, 0.5, repeats), rel=0.01)
    assert figures(fitted(values, weight=0.1, weights="survey")) == figures(fitted(values))


@pytest.mark.parametrize("half_life", [0.01, 3, 200])
def test_a_half_life_is_a_falling_weight(half_life):
    values = np.random.default_rng(6).lognormal(np.linspace(9, 0, 1500))
    weights = 0.5 ** (np.arange(1500)[::-1] / half_life)
    faded = fitted(values, 0.8, half_life=half_life)
    weighted = fitted(values, 0.8, np.where(weights > 1e-200, weights, 0))
    assert figures(faded) == figures(weighted)
    assert faded.prob_above(3) == pytest.approx(weighted.prob_above(3))


@pytest.mark.parametrize("weights", ["frequency", "survey"])
def test_a_window_is_its_last_rows_whatever_spikes_came_before(weights):
    rng = np.random.default_rng(7)
    values, sizes = rng.lognormal(0, 0.2, 400), rng.choice([0, 0.1, 1, 3.3], 400)
    values[50], sizes[[100, 200, 201]] = 1e100, [1e100, 1e15, 1e8]
    columns = ["n", "mean", "lower", "upper", "prob_above(1.05)"]
    rows, model = pl.DataFrame({"x": values, "w": sizes}), Quantile(window=30, weights=weights)
    traced = trajectory(rows, model, "x", weight="w", columns=columns)
    for end in range(30, 400, 7):
        last = fitted(values[end - 30 : end], 0.5, sizes[end - 30 : end], weights=weights)
        wanted = (last.n_samples, last.mean, *last.interval(), last.prob_above(1.05))
        assert traced.row(end - 1) == pytest.approx(wanted)


def test_memory_is_a_few_kilobytes_and_follows_a_drift(tmp_path):
    rng = np.random.default_rng(8)
    assert len(pickle.dumps(fitted(rng.lognormal(0, 1, 200_000)))) < 6000
    drifting = np.geomspace(1e-50, 1e50, 5000)
    for options in ({"window": 20}, {"half_life": 1}):
        fitted(drifting, **options).save(tmp_path / "drift.state")
        assert (tmp_path / "drift.state").stat().st_size < 10_000


def test_it_serves_river():
    values = stream()["x"].to_list()
    rolling = utils.Rolling(Quantile, window_size=40, q=0.9)
    features = feature_extraction.Agg("x", "k", Quantile(0.9)) + feature_extraction.Agg(
        "x", "k", Quantile(0.5)
    )
    for value in [1e100, *values]:
        rolling.update(value)
        features.learn_one({"x": value, "k": 1})
    assert figures(rolling) == figures(fitted(values[-40:], 0.9))
    wanted = exact([1e100, *values], [0.5, 0.9])
    assert sorted(features.transform_one({"k": 1}).values()) == pytest.approx(wanted, rel=0.01)
    assert rolling.obj.clone().q == 0.9
    with pytest.raises(InputError, match="not seen"):
        rolling.obj.revert(1e100)


def test_the_robust_interval_covers_autocorrelated_rows():
    noise = np.random.default_rng(9).normal(size=(150, 3000)) * np.sqrt(1 - 0.9**2)
    values = np.exp(signal.lfilter([1], [1, -0.9], noise))
    table = PosteriorTable(Quantile(0.9), by="k")
    table.update_many(pl.DataFrame({"k": np.arange(150).repeat(3000), "x": values.ravel()}), "x")
    rows, truth = table.to_frame(), pl.lit(np.exp(stats.norm.ppf(0.9)))
    assert rows.select(truth.is_between("lower", "upper").mean()).item() < 0.7
    assert rows.select(truth.is_between("robust_lower", "robust_upper").mean()).item() > 0.9


@pytest.mark.parametrize("options", FORGETTING)
def test_a_trajectory_a_table_a_run_and_an_estimator_agree(options, tmp_path):
    rows, levels = stream(), [0.9, 0.5]
    names = ["n", "mean", "lower", "upper", "robust_upper", "design_effect", "prob_below(21.3)"]
    model, parts = Quantile(levels, **options), {"weight": "w", "time": "day"}
    traced = trajectory(rows, model, "x", by="k", columns=names, **parts)
    assert traced["q"].to_list() == levels * len(rows)
    last = traced.group_by("k", "q", maintain_order=True).last()

    table = PosteriorTable(model, by="k")
    table.update_many(rows, "x", **parts)
    assert table.to_frame(names)[names].to_numpy() == pytest.approx(last[names].to_numpy())
    own = rows.filter(k="b")
    alone = fitted(own["x"], levels, own["w"], own["day"], **options)
    assert figures(table["b"]) == figures(alone)
    assert table["b"].design_effect == alone.design_effect

    rows.write_parquet(tmp_path / "in.parquet")
    settings = {"type": "quantile", "q": levels, "value": "x", "by": "k", "weights": "frequency"}
    sink = {"type": "file", "path": tmp_path / "out.parquet", "columns": names}
    source = {"type": "file", "path": tmp_path / "in.parquet"}
    run({"sources": {"a": source}, "model": settings | parts | options, "sinks": [sink]})
    written = pl.read_parquet(sink["path"])[["q", *names]].to_numpy()
    assert written == pytest.approx(traced[["q", *names]].to_numpy())


def test_a_trajectory_goes_on_from_a_model_and_repeats_a_frames_rows():
    frame = pd.DataFrame({"x": [None, 9, 9]}, index=list("abc"))
    traced = trajectory(frame, fitted([1], [0.1, 0.9]), "x", columns=["mean"])
    assert list(traced.index) == list("aabbcc")
    assert traced["mean"].tolist() == [1, 1, 1, 9, 1, 9]


@pytest.mark.parametrize("options", FORGETTING[1::2])
def test_a_resumed_run_with_expiring_keys_equals_an_unbroken_one(options, tmp_path):
    rows = stream().with_columns(k=pl.col("k") + (pl.col("day") // 8).cast(pl.String))

    def output(name, *ends):
        model = {"type": "quantile", "q": [0.5, 0.9], "value": "x", "by": "k", "time": "day"}
        columns = ["mean", "lower", "robust_upper", "robust_prob_above(20)"]
        sinks = [{"type": "file", "path": tmp_path / f"{name}.csv", "columns": columns}]
        config = {"sources": {"a": {"type": "file", "path": tmp_path / "in.csv"}}, "sinks": sinks}
        config |= {"model": model | options, "checkpoint": tmp_path / name, "expire_after": "4d"}
        for end in ends:
            rows[:end].write_csv(tmp_path / "in.csv")
            run(copy.deepcopy(config))
        return sinks[0]["path"].read_text()

    assert output("resumed", 100, 190, 300) == output("unbroken", 300)
    assert len(load(tmp_path / "resumed")) < rows["k"].n_unique()


def test_the_command_line_fits_merges_and_shows(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows, fit = stream(), "--model quantile --q 0.5,0.9 --value x --by k"
    for name, part in {"a": rows[:100], "b": rows[100:]}.items():
        part.write_csv(f"{name}.csv")
    for command in (
        f"fit a.csv {fit} --save a.state --output a.html --output a.png --output rows.csv",
        f"fit b.csv {fit} --save b.state",
        "plot rows.csv --output rows.html",
        "merge a.state b.state -o both.state",
        "show both.state --columns mean,prob_above(20) --output final.csv",
    ):
        result = CliRunner().invoke(app, command.split())
        assert result.exit_code == 0, (result.output, result.exception)
    for _, key, q, mean, above in pl.read_csv("final.csv").rows():
        alone = fitted(rows.filter(k=key)["x"], q)
        assert (mean, above) == pytest.approx((alone.mean, alone.prob_above(20)))


def test_an_alert_fires_once_when_the_tail_grows_and_the_median_does_not(tmp_path):
    rng = np.random.default_rng(10)
    slow = (np.arange(6000) >= 3000) & (rng.random(6000) < 0.08)
    pl.DataFrame({"x": rng.lognormal(4, 0.5, 6000) + 900 * slow}).write_csv(tmp_path / "in.csv")

    def alerts(q):
        sink = {"type": "file", "path": tmp_path / "out.csv", "rows": "alerts"}
        config = {"sources": {"a": {"type": "file", "path": tmp_path / "in.csv"}}, "sinks": [sink]}
        model = {"type": "quantile", "q": q, "value": "x", "window": 1000}
        run(config | {"model": model, "alerts": [{"above": 500}]})
        return pl.read_csv(sink["path"])

    (step,) = alerts(0.99)["step"]
    assert 3000 < step < 4000
    assert alerts(0.5).is_empty()
    assert alerts([0.5, 0.99]).select("q", "step").rows() == [(0.99, step)]


@pytest.mark.skipif(not ACCESS_LOG.exists(), reason="needs the reference data")
def test_the_median_size_in_a_real_access_log():
    with gzip.open(ACCESS_LOG, "rt") as lines:
        sizes = fitted([line.split('"')[2].split()[1] for line in lines if line[-2] == '"'])
    assert sizes.n_samples == 9330
    assert sizes.mean == pytest.approx(12_292, rel=0.01)


@pytest.mark.parametrize("q", [0, 1, 99, "p99", None, float("nan"), [], [0.5, 0.5]])
def test_what_is_no_quantile_is_refused(q):
    with pytest.raises(ConfigError, match="`q`"):
        Quantile(q)


def test_different_quantiles_and_impossible_values_are_refused():
    with pytest.raises(StateError, match=r"q: 0\.5 against 0\.9"):
        Quantile(0.5) + Quantile(0.9)
    with pytest.raises(ConfigError, match="quantile has none"):
        PosteriorEncoder("k", Quantile())
    estimator = Quantile()
    with pytest.raises(InputError):
        estimator.update_many([1, np.inf])
    assert estimator.n_samples == 0


@pytest.mark.parametrize(
    ("model", "more", "message"),
    [
        ({"type": "normal_gamma", "q": 0.5}, {}, "takes no `q`"),
        ({"prior": {"mean": 1, "strength": 2}}, {}, "takes no prior"),
        ({"trials": 3}, {}, "takes no `trials`"),
        ({}, {"learn_prior": True}, "quantile"),
        ({}, {"changes": True}, "quantile"),
        ({}, {"anomalies": True}, "quantile"),
        ({}, {"compare": True}, "quantile"),
        ({}, {"audit": {"anchor": "a"}}, "quantile"),
    ],
)
def test_what_cannot_take_a_quantile_says_so(model, more, message, tmp_path):
    stream().write_csv(tmp_path / "in.csv")
    sources = {name: {"type": "file", "path": tmp_path / "in.csv"} for name in "ab"}
    model = {"type": "quantile", "value": "x", "by": "k"} | model
    with pytest.raises(ConfigError, match=message):
        run({"sources": sources, "model": model, **more})
