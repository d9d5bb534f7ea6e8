"""One absurd number is answered at once, and costs no other key anything."""

import numpy as np
import polars as pl
import pytest
from scipy import stats

from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    GammaPoisson,
    NormalGamma,
    run,
    trajectory,
)
from stream_bayes.config.run import load_config
from stream_bayes.errors import InputError
from stream_bayes.pipeline.plan import Plan
from stream_bayes.special.counts import negative_binomial_quantile
from stream_bayes.table.posteriors import PosteriorTable

PREDICTIVE = ["predictive_lower", "predictive_upper"]


@pytest.mark.parametrize("count", [2.0**64 - 1, 1e140])
@pytest.mark.parametrize("share", [0, 1e-18, 0.5, 1])
def test_vast_counts_have_predictive_bounds(count, share):
    frame = pl.DataFrame({"k": [1, 2, 2], "x": [3.0, count * share, 2], "n": [9.0, count, count]})
    for model, size in ((GammaPoisson(), {}), (BetaBinomial(), {"trials": "n"})):
        lower, upper = trajectory(frame, model, "x", by="k", columns=PREDICTIVE, **size)[PREDICTIVE]
        assert (
            lower[1] <= count * share * (1 + 1e-12)
            and count * share * (1 - 1e-12) <= upper[1] < np.inf
        )
        model.update(3, **dict.fromkeys(size, 9))
        assert (lower[0], upper[0]) == model.predictive_interval(**dict.fromkeys(size, 9))
        model.update(count * share, **dict.fromkeys(size, count))
        assert 0 <= model.sample_predictive(**dict.fromkeys(size, count)) <= count


@pytest.mark.parametrize(("shape", "odds"), [(0.5, 3e6), (40, 1e6), (3e12, 1.0)])
def test_the_bounds_of_a_wide_count_are_near_scipys(shape, odds):
    exact = stats.nbinom(shape, 1 / (1 + odds))
    for q in (0.025, 0.975):
        found = negative_binomial_quantile(np.array([shape], float), np.array([odds]), q)
        assert found.item() == pytest.approx(exact.ppf(q), abs=2)


@pytest.mark.parametrize("kind", [BetaBinomial, NormalGamma, GammaPoisson, DirichletCategorical])
@pytest.mark.parametrize("unit", [1e-170, 1e-290, 1e140])
def test_survey_weights_in_any_unit(kind, unit):
    scaled, plain = kind(weights="survey"), kind(weights="survey")
    for model, weights in ((scaled, unit * np.arange(1, 5)), (plain, np.arange(1, 5))):
        model.update_many([1, 0, 1, 1], weight=weights)
    assert scaled.n_samples == pytest.approx(100 / 30)
    assert scaled.params == pytest.approx(plain.params)


def config(tmp_path, frame, **more):
    frame.write_csv(tmp_path / "in.csv")
    model = {"type": "normal_gamma", "value": "x", "by": "k", "time": "t"}
    return {"sources": {"s": {"type": "file", "path": tmp_path / "in.csv"}}, "model": model, **more}


def test_the_default_limit_on_keys_counts_the_analyses(tmp_path):
    frame = pl.DataFrame({"k": [1], "x": 1, "t": 1})
    plain = Plan(load_config(config(tmp_path, frame, sinks=[{"type": "console", "columns": "n"}])))
    assert plain.model.posteriors.index.limit == 20_000_000
    for analysis in ("changes", "anomalies"):
        plan = Plan(load_config(config(tmp_path, frame, **{analysis: True})))
        stage = plan.model.stages[analysis]
        assert 500 < stage.key_bytes < 4e9 / plan.model.posteriors.index.limit
    with pytest.raises(InputError, match="more than 2 keys"):
        run(config(tmp_path, pl.DataFrame({"k": [1, 2, 3], "x": 1, "t": 1}), max_keys=2))


def expiring(keys, limit):
    """Each row's step, with a sweep at the first row of each quarter of the limit."""
    seen, steps, sweep, found = {}, {}, -1, []
    for now, key in enumerate(keys, 1_700_000_000):
        if now >= sweep:
            sweep = (now // (limit / 4) + 1) * (limit / 4)
            steps = {k: n for k, n in steps.items() if seen[k] >= now - limit}
        seen[key], steps[key] = now, steps.get(key, 0) + 1
        found.append(steps[key])
    return found, list(steps)


@pytest.mark.parametrize(("limit", "most_cuts"), [(400, 10), (100, 30), (8, 1501)])
def test_only_a_sweep_that_expires_a_key_cuts_a_batch(tmp_path, monkeypatch, limit, most_cuts):
    keys = np.random.default_rng(0).integers(8, size=3000)
    frame = pl.DataFrame({"k": keys, "x": 1.5, "t": 1_700_000_000 + np.arange(3000)})
    cuts, place = [], PosteriorTable.place
    monkeypatch.setattr(PosteriorTable, "place", lambda *a: cuts.append(a) or place(*a))
    sinks = [{"type": "file", "path": tmp_path / "out.csv", "columns": "step"}]
    final = run(config(tmp_path, frame, expire_after=f"{limit}s", sinks=sinks)).final(["step"])
    steps, survivors = expiring(keys.tolist(), limit)
    assert pl.read_csv(tmp_path / "out.csv")["step"].to_list() == steps
    assert final["k"].cast(int).to_list() == survivors
    assert len(cuts) < most_cuts


def test_a_tally_is_not_taken_for_clusters():
    tally = BetaBinomial()
    tally.update_many([1, 0], weight=[200, 3800])
    assert tally.robust_interval() == tally.interval()
