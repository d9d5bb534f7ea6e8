"""Small runs of the simulations behind the docs."""

import numpy as np
import pytest

from scripts import simulate_audit as simulate
from stream_bayes import BetaBinomial, GammaPoisson, NormalGamma


def skewed(random, sources, _):
    return random.lognormal(size=len(sources))


@pytest.mark.parametrize(
    ("draw", "options"),
    [
        (simulate.gaussian(), {"looks": 2000}),
        (skewed, {}),
        (simulate.events(3), {"model": GammaPoisson()}),
        (simulate.events(0.2), {"model": GammaPoisson(), "timed": True}),
        (simulate.coin(0.005), {"model": BetaBinomial()}),
        (simulate.wandering(trend=0.1), {"timed": True}),
        (skewed, {"timed": True}),
        (simulate.gaussian(), {"model": NormalGamma(window=50), "looks": 100}),
    ],
)
def test_false_flags_are_rare_however_often_one_looks(draw, options):
    times = simulate.flag_times(draw, 100, **{"looks": 400, "panel": 4} | options)
    assert np.isfinite(times).mean() <= 0.07  # 5%, and the noise of 100 runs


@pytest.mark.parametrize("timed", [False, True])
def test_a_bias_of_three_tenths_is_found_in_about_100_anchor_rows(timed):
    draw = simulate.wandering(0.3) if timed else simulate.gaussian(0.3)
    assert np.median(simulate.flag_times(draw, 100, looks=200, panel=30, timed=timed)) < 125


def test_an_anchor_with_no_events_still_exposes_a_moving_rate():
    times = simulate.flag_times(simulate.coin(0, 0.05), 10, 400, model=BetaBinomial(), timed=True)
    assert times.max() < 250


@pytest.mark.parametrize("options", [{}, {"anchor": 5}, {"panels": 3}, {"rate": 0.3}])
def test_fusion_covers_a_fixed_truth_at_every_bias(options):
    results = [simulate.fixed_truth(bias, 1000, **options) for bias in (0, 0.3, 1)]
    assert min(coverage for coverage, _ in results) >= 0.91  # 1,000 runs have a noise of 0.008
    assert results[0][1] < 0.97
    assert results[-1][1] < 1.03


def test_fusion_follows_a_moving_truth_more_closely_than_the_anchor_can():
    covered, widths = simulate.moving_truth("Steady bias", 8)
    assert covered.mean() >= 0.92
    assert widths[:, 30:].mean() <= 0.6


@pytest.mark.parametrize("story", ["Bias jumps 0.5 sd", "Truth jumps 1 sd"])
def test_fusion_holds_through_a_jump(story):
    covered, _ = simulate.moving_truth(story, 30, days=80)
    assert covered[:, 41:].mean() >= 0.9


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize(
    "name", ["AR(1) at 0.8", "Rate 0.3 in bursts of 5", "Counts with 30 times a Poisson's variance"]
)
def test_dependent_rows_bring_no_more_flags_and_no_more_misses(name, timed):
    flagged, *covered = simulate.dependent_rows(name, 60, looks=300, panel=4, timed=timed)
    assert flagged <= 0.09  # 5%, and the noise of 60 runs
    assert min(covered) >= 0.9


def test_a_bias_is_still_found_in_dependent_rows():
    def draw(random, sources, look):
        return simulate.autocorrelated(0.8)(random, sources, look) + sources

    assert np.median(simulate.flag_times(draw, 20, looks=500, panel=4)) < 300


def test_fusion_covers_while_a_panel_is_stuck():
    assert simulate.moving_truth("Panel is stuck", 12)[0].mean() >= 0.9


def test_fusion_leaves_a_panel_that_is_stuck():
    random, sources, day = np.random.default_rng(0), np.tile([1, 0], 60), np.arange(120) // 2
    trials, covered = np.where(sources, 10**6, 5000), []
    for _ in range(40):
        truth = 1 / (1 + np.exp(simulate.walk(random, day[::2], 0.03)))[day]
        yes = random.binomial(trials, np.where(sources, 0.5, truth))
        rows = simulate.audited(sources, yes, BetaBinomial(), trials, time=day)
        covered.append(simulate.covers(rows, truth))
    assert np.mean(covered) >= 0.85  # it misses until the anchor has shown the panel up


def test_fusion_covers_waves_whose_bias_grows():
    coverage, error = simulate.survey_waves("Growing", 40)
    assert coverage >= 0.92
    assert error < 0.0177  # one anchor wave's own standard error


def test_vaccine_waves(shared_data):
    error, covered, _ = simulate.vaccine(shared_data / "vaccine-waves.csv")
    assert error < 0.03
    assert covered > 25  # the best that plain Kalman filters managed
    assert simulate.vaccine(shared_data / "vaccine-waves.csv", 0.01)[1] > covered
