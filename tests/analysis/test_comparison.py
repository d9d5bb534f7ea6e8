import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, special, stats

from scripts import simulate_comparison
from scripts.simulation import long_form, replay
from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
    compare,
    prob_greater,
    run,
)
from stream_bayes.errors import ConfigError
from tests.support import cli

RATE = {"type": "beta_binomial", "value": "x"}
FIGURES = ["prob_best", "lift", "lift_lower", "lift_upper", "expected_loss"]


def powers(low, high):
    return st.floats(low, high).map(lambda power: 10**power)


def student(centre, scale, degrees):
    return NormalGamma(centre, 1, degrees / 2, scale**2 * degrees / 2)


@given(st.integers(1, 300), powers(-2, 5), powers(-2, 3), powers(-2, 5))
def test_betas_against_the_finite_sum(a, b, c, d):
    i = np.arange(a)
    terms = special.betaln(c + i, b + d) - np.log(b + i) - special.betaln(1 + i, b)
    exact = np.exp(terms - special.betaln(c, d)).sum()
    assert prob_greater(BetaBinomial(a, b), BetaBinomial(c, d)) == pytest.approx(exact, abs=1e-7)


@pytest.mark.parametrize("trials", [1e9, 5e10, 1e14])
@pytest.mark.parametrize("z", [0, 0.7, -2.5])
def test_betas_in_the_billions_against_their_normal_limit(trials, z):
    a = BetaBinomial(0.3 * trials + z * math.sqrt(trials), 0.7 * trials)
    b = BetaBinomial(0.3 * trials, 0.7 * trials)
    limit = stats.norm.cdf((a.mean - b.mean) / math.sqrt(a.variance + b.variance))
    assert prob_greater(a, b) == pytest.approx(limit, abs=1e-7)


@given(powers(-2, 10), powers(-2, 10), st.floats(-3, 3), powers(-9, 9))
def test_gammas_against_the_incomplete_beta(a, c, z, unit):
    d = c / a * math.exp(z * min(math.sqrt(1 / a + 1 / c), 2))
    exact = special.betainc(c, a, d / (1 + d)) if d < 1 else special.betaincc(a, c, 1 / (1 + d))
    found = prob_greater(GammaPoisson(a, unit), GammaExponential(c, d * unit))
    assert found == pytest.approx(exact, abs=1e-7)


@given(powers(-3, 3), powers(-3, 3), powers(-3, 4))
def test_cauchy_means_against_their_closed_form(first, second, gap):
    arms = {"a": student(1e6, first, 1), "b": student(1e6 + gap, second, 1)}
    difference, result = stats.cauchy(gap, first + second), compare(arms)["b"]
    assert prob_greater(arms["b"], arms["a"]) == pytest.approx(difference.sf(0), abs=1e-7)
    bounds = difference.cdf([result.lift_lower, result.lift_upper])
    assert bounds == pytest.approx([0.025, 0.975], abs=1e-4)
    assert result.expected_loss == math.inf


@pytest.mark.parametrize("best", ["highest", "lowest"])
@pytest.mark.parametrize(
    "arms",
    [
        [BetaBinomial(3, 9), BetaBinomial(40, 90), BetaBinomial(1, 2)],
        [GammaPoisson(3, 1), GammaPoisson(50, 20), GammaPoisson(1.5, 0.4)],
        [student(5, 1, 4), student(5.5, 0.3, 30), student(4, 2, 3)],
    ],
)
def test_three_arms_against_quadpack(arms, best):
    laws = [arm.to_scipy() for arm in arms]

    def integrands(x):
        worse = np.array([law.cdf(x) if best == "highest" else law.sf(x) for law in laws])
        wins = [law.pdf(x) * np.delete(worse, k).prod() for k, law in enumerate(laws)]
        return np.array([*wins, x * sum(wins)])

    *chances, top = integrate.quad_vec(integrands, *laws[0].support(), epsabs=1e-8)[0]
    found = compare(dict(enumerate(arms)), best=best).values()
    assert [arm.prob_best for arm in found] == pytest.approx(chances, abs=1e-7)
    losses = [abs(top - law.mean()) for law in laws]
    assert [arm.expected_loss for arm in found] == pytest.approx(losses, abs=1e-6)


@pytest.mark.parametrize(
    ("control", "arm"),
    [
        (BetaBinomial(1, 1), BetaBinomial(1, 1)),
        (BetaBinomial(3, 500), BetaBinomial(9, 2)),
        (BetaBinomial(900, 1), BetaBinomial(50, 2)),
        (BetaBinomial(20, 20), BetaBinomial(4000, 9000)),
        (GammaPoisson(0.5, 3), GammaPoisson(7, 2)),
        (GammaPoisson(20, 3), GammaPoisson(700, 90)),
        (student(1e3, 1, 3), student(1e3, 2, 9)),
        (student(0, 1, 40), student(1, 0.2, 400)),
    ],
)
def test_lift_bounds_leave_their_tails(control, arm):
    result, means = compare({0: control, 1: arm})[1], isinstance(arm, NormalGamma)
    controls = control.to_scipy().ppf((np.arange(20_000) + 0.5) / 20_000)
    for bound, tail in ((result.lift_lower, 0.025), (result.lift_upper, 0.975)):
        below = arm.cdf(controls + bound if means else controls * (1 + bound)).mean()
        assert below == pytest.approx(tail, abs=2e-4)
    expected = arm.mean - control.mean if means else arm.mean / control.mean - 1
    assert result.lift == pytest.approx(expected)


def test_what_cannot_be_compared():
    assert math.isnan(prob_greater(NormalGamma(), student(0, 1, 5)))
    for other in (NormalGamma(), DirichletCategorical(), "text"):
        with pytest.raises(ConfigError, match="cannot compare BetaBinomial with"):
            prob_greater(BetaBinomial(), other)


def test_a_prior_alone_decides_nothing():
    result = compare({"a": BetaBinomial(10, 1000), "b": BetaBinomial(1000, 10)})["b"]
    assert result.prob_best > 0.999
    assert not result.decided


def test_looking_200_times_rarely_decides_wrongly():
    decided, naive, _ = simulate_comparison.simulate("Equal rates of 5%, 100 trials a look", 200)
    assert decided <= 0.05
    assert naive > 0.3
    assert simulate_comparison.simulate("5% against 6%, 100 trials a look", 50)[0] > 0.7


@pytest.mark.parametrize(
    "case",
    [
        "Equal rates of 5% that wobble by 0.7 points, 1,000 trials a look",
        "Equal counts with 7 times Poisson's variance",
        "Equal means, AR(1) at 0.8",
        "Equal rates of 5%, in runs of 10",
    ],
)
def test_rough_streams_rarely_decide_wrongly(case):
    decided, _, lift_leaves_out_0 = simulate_comparison.simulate(case, 80)
    assert decided <= 0.05
    assert lift_leaves_out_0 <= 0.125


def test_estimators_allow_for_rates_that_wobble():
    g, ever = np.random.default_rng(0), []
    for _ in range(60):
        arms, looks = {"a": BetaBinomial(), "b": BetaBinomial()}, []
        for _ in range(12):
            for arm in arms.values():
                arm.update_many(g.binomial(1000, g.beta(5, 95, 4)), trials=1000)
            looks.append(compare(arms)["a"].decided)
        ever.append(any(looks))
    assert np.mean(ever) <= 0.05


def test_repeated_values_widen_the_lift_as_if_they_came_once():
    values = np.random.default_rng(0).normal([[0], [0.1]], 1, (2, 4000))
    arms = {"a": NormalGamma(), "b": NormalGamma()}
    for arm, own in zip(arms.values(), values, strict=True):
        arm.update_many(own.repeat(9))
    low, high = stats.ttest_ind(values[1], values[0]).confidence_interval()
    found = compare(arms)["b"]
    assert found.lift == pytest.approx((low + high) / 2)
    assert found.lift_upper - found.lift_lower == pytest.approx(high - low, rel=0.3)


def test_a_first_burst_is_no_win_and_a_steady_lead_is():
    def wins(errors):
        arms = {"calm": BetaBinomial(), "other": BetaBinomial()}
        arms["calm"].update_many(np.zeros(2000))
        arms["other"].update_many(np.isin(np.arange(2000), errors))
        return compare(arms)["other"].winner

    assert wins(np.arange(25, 2000, 50))
    assert not wins(np.arange(1960, 2000))
    assert not wins(np.arange(1880, 2000, 3))


def test_a_run_waits_for_more_counts_with_exposures_and_final_rows_do_not():
    frame = pl.DataFrame({"arm": ["a", "b"], "x": [120, 200]})
    model = {"type": "gamma_poisson", "value": "x", "exposure": 1000, "by": "arm"}
    for rows, winners in (("all", [False, False]), ("final", [False, True])):
        assert replay(frame, model, ["winner"], rows, compare=True)["winner"].to_list() == winners


@pytest.mark.parametrize(("refresh_sd", "tolerance"), [(0, 1e-9), (0.02, 0.02)])
def test_rows_follow_the_estimators(refresh_sd, tolerance):
    values = np.random.default_rng(2).random((6000, 2)) < [0.3, 0.31]
    settings = {"refresh_sd": refresh_sd}
    rows = replay(long_form(values, "arm"), RATE | {"by": "arm"}, FIGURES, compare=settings)
    arms = {0: BetaBinomial(), 1: BetaBinomial()}
    for end in range(300, 6001, 300):
        for place, arm in arms.items():
            for value in values[end - 300 : end, place].tolist():
                arm.update(value)
        expected = compare(arms)[1].prob_best
        assert rows["prob_best"][2 * end - 1] == pytest.approx(expected, abs=tolerance)


def test_groups_control_and_final_rows():
    frame = pl.DataFrame(
        {
            "shop": ["x", "y", "x", "y", "x", "z"],
            "page": ["a", "b", "Control", "a", "b", "a"],
            "x": [300, 50, 200, 52, 210, 1],
        }
    )
    model = RATE | {"trials": 1000, "by": ["shop", "page"]}
    rows = replay(frame, model, [*FIGURES, "decided", "winner"], "final", compare={"arms": "page"})
    assert rows["lift"].to_list() == pytest.approx(
        [301 / 201 - 1, 51 / 53 - 1, None, None, 211 / 201 - 1, None]
    )
    assert rows["decided"].to_list() == [True, False, True, False, True, False]
    assert rows["winner"].to_list() == [True] + [False] * 5
    assert rows["prob_best"].sum() == pytest.approx(2)


def test_thousands_of_arms_share_one_probability():
    values = np.random.default_rng(3).binomial(50, 0.4, (1, 3000))
    model = RATE | {"trials": 50, "by": "arm"}
    rows = replay(long_form(values, "arm"), model, ["prob_best"], "final", compare=True)
    assert rows["prob_best"].sum() == pytest.approx(1, abs=1e-6)
    assert values[0, rows["prob_best"].arg_max()] == values.max()


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        ({}, True, "nothing to compare"),
        ({"by": ["a", "b"]}, True, "say what to compare"),
        ({"by": ["arm"]}, {"arms": "amr"}, "Did you mean 'arm'"),
        ({"by": ["arm"], "type": "dirichlet_categorical"}, True, "needs a rate or a mean"),
    ],
)
def test_refusals(model, settings, message):
    with pytest.raises(ConfigError, match=message):
        run({"sources": {"s": {"type": "scores"}}, "model": RATE | model, "compare": settings})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a=1/10", "two or more arms"),
        ("a=1/10 a=2/10", "its own name"),
        ("a=1/10 b=2/10 --model gamma_poisson", "not with counts"),
    ],
)
def test_counts_that_cannot_be_compared(tmp_path, arguments, message):
    done = cli("compare", *arguments.split(), cwd=tmp_path)
    assert done.returncode
    assert message in done.stderr


def test_the_command_agrees_on_counts_data_config_and_checkpoint(tmp_path):
    (tmp_path / "ab.csv").write_text("arm,x,n\nold,200,4000\nnew,290,4000\n")
    (tmp_path / "ab.yaml").write_text(
        "sources: {data: {type: file, path: ab.csv}}\ncheckpoint: state\ncompare: {control: old}\n"
        "model: {type: beta_binomial, value: x, trials: n, by: arm}\n"
    )

    def shown(arguments):
        done = cli("compare", *arguments.split(), "--output", "-", cwd=tmp_path)
        assert done.returncode == 0, done.stderr
        return pl.read_csv(done.stdout.encode()).select(pl.selectors.float().round(6), "winner")

    counts = shown("old=200/4000 new=290/4000")
    assert counts["lift"][1] == round(291 / 201 - 1, 6)
    assert counts["winner"].to_list() == [False, True]
    fitted = "ab.csv --model beta_binomial --value x --trials n --by arm --control old"
    assert shown(fitted).equals(counts)
    assert shown("ab.yaml").equals(counts)
    assert not (tmp_path / "state").exists()
    run(tmp_path / "ab.yaml")
    assert shown("state").equals(counts)
    assert shown("state --best lowest")["winner"].to_list() == [True, False]
