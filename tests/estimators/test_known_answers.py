import re

import numpy as np
import polars as pl
import pytest
from scipy import stats

from stream_bayes import BetaBinomial, GammaExponential, GammaPoisson, Grid, NormalGamma, trajectory
from stream_bayes.special.counts import beta_binomial_quantile, negative_binomial_quantile

SCORES = [8, 9, 7, 9, 10]


def test_daily_scores():
    model, grid, means = BetaBinomial(), Grid(), []
    for score in SCORES:
        model.update(score, trials=10)
        grid.update(score, trials=10)
        means.append(round(model.mean, 4))
    assert means == [0.75, 0.8182, 0.7812, 0.8095, 0.8462]
    assert model.params == {"alpha": 44, "beta": 8}
    assert grid.mean == pytest.approx(44 / 52, abs=1e-12)
    assert grid.density == pytest.approx(stats.beta(44, 8).pdf(grid.grid), abs=1e-11)


def test_two_surveys(shared_data):
    answers = pl.read_csv(shared_data / "two-surveys.csv")
    expected = {
        "unbiased": (4.956417, 0.00275520, 0.272819),
        "biased": (3.968516, 0.00187893, 0.186050),
    }
    for name, figures in expected.items():
        model = NormalGamma(0, 1, 1, 1)
        model.update_many(answers.filter(survey=name)["answer"])
        assert (model.mean, model.variance, model.noise_variance) == pytest.approx(figures, 3e-6)


@pytest.mark.parametrize(("name", "first_line"), [("NumAcc3", 44), ("Michelso", 31), ("Lew", 40)])
def test_nist_certified_values(shared_data, name, first_line):
    text = next((shared_data / "nist").glob(f"{name}*")).read_text()
    mean, sd = (
        float(re.search(rf"Sample {label}.*:\s+(\S+)", text)[1]) for label in ("Mean", "Standard")
    )
    lines = [line for line in text.splitlines()[first_line - 1 :] if line.strip()]
    batch, single = NormalGamma(), NormalGamma()
    batch.update_many(lines)
    for line in lines:
        single.update(float(line))
    last = trajectory(pl.DataFrame({"x": lines}), NormalGamma(), "x", columns=["mean", "beta"])
    found = [(m.mean, m.params["beta"]) for m in (batch, single)] + [last.row(-1)]
    for centre, beta in found:
        assert centre == pytest.approx(mean, rel=1e-14)
        assert (2 * beta / (len(lines) - 1)) ** 0.5 == pytest.approx(sd, rel=1e-9)


def test_densities_hold_at_any_count():
    assert BetaBinomial(600, 600)(0.5) == pytest.approx(27.63, abs=0.005)
    assert BetaBinomial(1e12, 1e12).pdf(0.5) == pytest.approx((4e12 / np.pi) ** 0.5)


@pytest.mark.parametrize("count", [2e3, 1e9, 1e18])
def test_predictive_densities_hold_at_any_count(count):
    limits = [
        (BetaBinomial(count, 3 * count).predictive_pdf(2, trials=9), stats.binom(9, 0.25).pmf(2)),
        (GammaPoisson(3 * count, count).predictive_pdf(2), stats.poisson(3).pmf(2)),
    ]
    for found, limit in limits:
        assert found == pytest.approx(limit, rel=max(1 / count, 1e-12))
    normal, waits = NormalGamma(1, count, count, 4 * count), GammaExponential(3 * count, count)
    scale = 2 * (1 + 1 / count) ** 0.5
    assert normal.predictive_pdf(2) == pytest.approx(stats.t(2 * count, 1, scale).pdf(2), rel=1e-10)
    exact = 3 * np.exp(-(3 * count + 1) * np.log1p(2 / count))
    assert waits.predictive_pdf(2) == pytest.approx(exact, rel=1e-10)


def test_default_priors_give_the_classical_intervals():
    data = np.array([3.1, 0.4, 2.2, 5.9, 1.3])
    mean, waits, counts = NormalGamma(), GammaExponential(), GammaPoisson()
    mean.update_many(data + 1e9)
    waits.update_many(data)
    counts.update(7, exposure=2)
    classical = stats.ttest_1samp(data, 0).confidence_interval()
    assert np.array(mean.interval()) - 1e9 == pytest.approx(classical, abs=1e-5)
    assert waits.interval() == pytest.approx(
        np.array(stats.chi2(10).interval(0.95)) / 2 / data.sum()
    )
    assert counts.interval() == pytest.approx(np.array(stats.chi2(15).interval(0.95)) / 4)


@pytest.mark.parametrize("data", [[], [4.2], [4.2] * 5])
def test_what_does_not_exist_yet_is_infinite(data):
    model = NormalGamma()
    model.update_many(data)
    assert (model.variance, *model.interval()) == (np.inf, -np.inf, np.inf)
    assert model.predictive_interval() == (-np.inf, np.inf)
    assert "[-inf, inf]" in repr(model)


@pytest.mark.parametrize("kind", [BetaBinomial, NormalGamma])
def test_survey_intervals_cover_and_frequency_ones_do_not(kind):
    generator, polls, size = np.random.default_rng(0), 1500, 200
    answers = generator.random(polls * size)
    frame = pl.DataFrame(
        {
            "poll": np.repeat(np.arange(polls), size),
            "x": (answers < 0.5) if kind is BetaBinomial else answers,
            "w": 3000 * generator.lognormal(0, 0.7, polls * size),
        }
    )

    def coverage(weights):
        ends = trajectory(frame, kind(weights=weights), "x", by="poll", weight="w")[
            size - 1 :: size
        ]
        return ((ends["lower"] < 0.5) & (ends["upper"] > 0.5)).mean()

    assert coverage("survey") == pytest.approx(0.95, abs=0.017)
    assert coverage("frequency") < 0.05


@pytest.mark.parametrize("q", [0.001, 0.025, 0.5, 0.975])
def test_count_quantiles_equal_scipys(q):
    generator = np.random.default_rng(0)
    a, b = 10 ** generator.uniform(-2, 4, (2, 150))
    trials = np.floor(10 ** generator.uniform(-0.2, 3, 150))
    rows = zip(trials, a, b, strict=True)
    sums = [stats.betabinom.pmf(np.arange(n + 1), n, *shape).cumsum() for n, *shape in rows]
    assert beta_binomial_quantile(trials, a, b, q).tolist() == [s.searchsorted(q) for s in sums]
    expected = stats.nbinom.ppf(q, a, b / (1 + b))
    assert negative_binomial_quantile(a, 1 / b, q).tolist() == expected.tolist()


def test_a_very_wide_count_is_within_a_thousandth_of_its_spread():
    exact = stats.betabinom(200_000, 30, 200)
    cumulative = exact.pmf(np.arange(200_001)).cumsum()
    found = BetaBinomial(30, 200).predictive_interval(trials=200_000)
    assert found == pytest.approx(cumulative.searchsorted([0.025, 0.975]), abs=exact.std() / 1000)
