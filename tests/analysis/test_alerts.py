import logging

import numpy as np
import polars as pl
import pytest
from scipy import stats

from scripts import simulate_alerts
from scripts.simulation import long_form, replay
from stream_bayes import run
from stream_bayes.errors import ConfigError
from tests.estimators.geometric import Geometric

RATE = {"type": "beta_binomial", "value": "x"}
MEAN = {"type": "normal_gamma", "value": "x"}


def fired(values, rules, model=RATE, **sections):
    frame = pl.DataFrame({"x": np.asarray(values, float)})
    rows = replay(frame, model, ["step", "alert"], "alerts", alerts=rules, **sections)
    return rows.select("step", "alert").rows()


def test_it_fires_where_the_exact_test_first_does():
    values = np.random.default_rng(4).random(3000) < 0.03
    errors, steps = values.cumsum(), np.arange(1, 3001)
    first = steps[stats.binom.sf(errors - 1, steps, 0.02) < 0.05][0]
    assert fired(values, [{"above": 0.02}])[0] == (first, "above 0.02")
    assert fired(~values, [{"below": 0.98}])[0] == (first, "below 0.98")


def test_a_mean_fires_where_the_t_test_first_does():
    values = np.random.default_rng(0).normal(-0.4, 1, 100)
    chances = [stats.ttest_1samp(values[:n], 0, alternative="less").pvalue for n in range(2, 101)]
    first = 2 + np.flatnonzero(np.array(chances) < 0.01)[0]
    rule, model = {"below": 0, "probability": 0.99}, {"type": "normal_gamma", "value": "x"}
    assert fired(values, [rule], model) == [(first, "below 0")]


def test_a_prior_can_hold_an_alert_back_but_never_raise_one():
    assert fired([0] * 50, [{"above": 0.001}]) == []
    assert fired([0, 1] * 5, [{"above": 0.5}], RATE | {"prior": {"alpha": 900, "beta": 1}}) == []
    assert fired([1] * 9, [{"above": 0.5}], RATE | {"prior": {"alpha": 1, "beta": 900}}) == []
    assert fired([1] * 9, [{"above": 0.5}]) == [(5, "above 0.5")]
    assert fired([1] * 9, [{"above": 0.5, "min_n": 8}]) == [(8, "above 0.5")]


def test_once_per_episode_without_flapping():
    model = RATE | {"trials": 1000, "window": 1}
    values = [10, 30, 26, 30, 26, 30, 10, 30]
    assert [step for step, _ in fired(values, [{"above": 0.02}], model)] == [2, 8]
    assert len(fired(values, [{"above": 0.02, "clears_at": 0.95}], model)) == 4
    on_column = [{"when": "upper", "above": 0.04}, {"name": "b", "above": 0.02, "min_n": 1}]
    assert fired(values, on_column, model) == [
        (2, "upper above 0.04, b"),
        (8, "upper above 0.04, b"),
    ]


@pytest.mark.parametrize(
    "stream",
    [
        "Counts with 7 times Poisson's variance, at the line",
        "AR(1) at 0.8, at the line",
        "A rate of 10% in runs of 5, at the line",
    ],
)
def test_rough_streams_rarely_page(stream):
    assert simulate_alerts.ever_fired(stream, 60)[-1] <= 0.05


@pytest.mark.parametrize("window", [None, 10])
@pytest.mark.parametrize("trials", [1, 200])
def test_a_step_fires_where_the_exact_test_first_does(trials, window):
    calm, window = (2000, window and 500) if trials == 1 else (100, window)
    values = np.random.default_rng(2).binomial(trials, np.repeat([0.01, 0.2], calm))
    sums = pl.DataFrame({"x": values, "n": trials}).select(
        pl.all().rolling_sum(window or len(values), min_samples=1)
    )
    chances = stats.binom.sf(sums["x"] - 1, sums["n"], 0.05)
    first = 1 + np.flatnonzero(chances < 0.001)[0]
    model, rule = RATE | {"trials": trials, "window": window}, {"above": 0.05, "probability": 0.999}
    assert first <= fired(values, [rule], model)[0][0] <= calm + 1.1 * (first - calm)


def test_a_spike_like_earlier_ones_does_not_fire():
    calm, spike = [10] * 12, [150]
    model, rule = RATE | {"trials": 1000, "half_life": 30}, {"above": 0.018, "probability": 0.999}
    assert fired(calm * 4 + spike * 3, [rule], model) != []
    assert fired(([10] * 20 + spike) * 8 + spike, [rule | {"min_n": 30_000}], model) == []


def test_a_stuck_value_fires_and_clears():
    model = MEAN | {"window": 20}
    assert fired([100] * 30, [{"above": 95}], model) == [(5, "above 95")]
    assert fired([100] * 30, [{"above": 95, "probability": 0.999}], MEAN) == [(10, "above 95")]
    assert fired([100] * 30, [{"above": 100}, {"below": 95}], model) == []
    saturating = np.r_[np.random.default_rng(0).normal(50, 5, 100), [100] * 40]
    steps = [step for step, _ in fired(np.tile(saturating, 2), [{"above": 95}], model)]
    assert steps == [120, 260]


def test_a_family_with_no_average_is_judged_by_its_posterior():
    model = {"type": Geometric().model.family.name, "value": "x"}
    steps = np.arange(1, 21)
    first = steps[stats.beta.cdf(0.4, 1 + steps, 1 + 3 * steps) > 0.95][0]
    assert fired([3] * 20, [{"below": 0.4}], model) == [(first, "below 0.4")]


def test_final_rows_say_which_open_episodes_would_not_fire_now(tmp_path, capsys):
    (tmp_path / "in.csv").write_text("key,x\neased,40\neased,22\nhigh,40\ncalm,5\n")
    result = run(
        {
            "sources": {"data": {"type": "file", "path": tmp_path / "in.csv"}},
            "model": RATE | {"trials": 1000, "window": 1, "by": "key"},
            "alerts": [{"above": 0.02}],
            "sinks": [{"type": "console", "rows": "final"}],
        }
    )
    final, note = (
        result.final(["alert", "alert_note"]),
        "above 0.02 fired earlier and is still open",
    )
    assert final["alert"].to_list() == ["above 0.02", "above 0.02", None]
    assert final["alert_note"].str.starts_with(note).to_list() == [True, None, None]
    assert f"data, eased: the alert {note}" in capsys.readouterr().out


def test_flags_fire_once():
    values = np.random.default_rng(0).random(600) < np.repeat([0.1, 0.9, 0.1], 200)
    assert [name for _, name in fired(values, [{"when": "changed"}], changes=True)] == [
        "changed"
    ] * 2
    frame = long_form(np.tile([100, 200], (20, 1)), "arm")
    model, rules = RATE | {"by": "arm", "trials": 1000}, [{"when": "decided"}]
    rows = replay(frame, model, ["alert"], "alerts", compare=True, alerts=rules)
    assert rows["arm"].to_list() == ["1"]


def test_bias_and_fused_rows(tmp_path):
    sources = {
        "anchor": {"type": "scores", "ability": 0.5, "days": 100},
        "panel": {"type": "scores", "ability": 0.8, "days": 100, "seed": 1},
    }
    rules = [
        {"when": "biased"},
        {"above": 0.7, "source": "fused"},
        {"above": 0.4, "source": "fused"},
    ]
    sink = {"type": "file", "path": tmp_path / "alerts.csv", "rows": "alerts"}
    model = RATE | {"value": "correct", "trials": "total"}
    audit = {"anchor": "anchor"}
    run({"sources": sources, "model": model, "audit": audit, "alerts": rules, "sinks": [sink]})
    found = set(pl.read_csv(sink["path"]).select("source", "alert").rows())
    assert found == {("panel", "biased"), ("fused", "fused above 0.4")}


def test_a_fused_mean_from_few_rows_is_judged_by_its_t_distribution(tmp_path):
    values = [1.0, 1.6, 0.6, 1.2]
    pl.DataFrame({"x": values}).write_csv(tmp_path / "anchor.csv")
    pl.DataFrame({"x": [500.0, 501.0]}).write_csv(tmp_path / "panel.csv")
    sources = {n: {"type": "file", "path": tmp_path / f"{n}.csv"} for n in ("anchor", "panel")}
    model = {"type": "normal_gamma", "value": "x"}
    bound = stats.t.ppf(0.001, 3, np.mean(values), stats.sem(values))
    rules = [
        {"name": name, "above": bound + shift, "probability": 0.999, "source": "fused"}
        for name, shift in (("cleared", -0.01), ("missed", 0.01))
    ]
    sections = {"audit": {"anchor": "anchor"}, "alerts": rules, "sinks": []}
    assert run({"sources": sources, "model": model} | sections).final()["alert"][-1] == "cleared"


def test_an_alert_says_how_large_the_lift_is(caplog):
    frame = {"type": "scores", "ability": 0.5, "days": 1}
    sources = {"a": frame | {"questions": 1000}, "b": frame | {"questions": 1000, "ability": 0.9}}
    model = RATE | {"value": "correct", "trials": "total"}
    sections = {"compare": True, "alerts": [{"when": "decided"}], "sinks": []}
    run({"sources": sources, "model": model} | sections)
    assert "b wins at step 1: the rate of correct is 92%, a lift of +82.3% (" in caplog.messages[0]


def test_a_restart_fires_only_new_episodes_and_rules(tmp_path, caplog):
    data = tmp_path / "data.csv"
    config = {
        "sources": {"data": {"type": "file", "path": data}},
        "model": RATE | {"trials": 100, "by": "key"},
        "checkpoint": tmp_path / "state",
        "sinks": [],
    }

    def logged(lines, *rules):
        with data.open("a") as file:
            file.write(lines)
        caplog.clear()
        with caplog.at_level(logging.WARNING):
            run(config | {"alerts": list(rules)})
        return [message.split(" is ")[0] for message in caplog.messages]

    high, higher = {"name": "high", "above": 0.1}, {"name": "higher", "above": 0.2}
    assert logged("key,x\n007,50\n", high) == ["alert high: the rate of x on 007"]
    assert logged("007,50\nb\x1b,50\n", high) == ["alert high: the rate of x on b\\x1b"]
    tuned = high | {"above": 0.11}
    assert logged("007,50\n", higher, tuned) == ["alert higher: the rate of x on 007"]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ([{"above": 2}], "between 0 and 1"),
        ([{"above": 0.1, "below": 0.2}], "either `above` or `below`"),
        ([{"when": "changed"}], "needs the `changes` section"),
        ([{"when": "maen", "above": 1}], "Did you mean 'mean'"),
        ([{"above": 0.1, "source": "fused"}], "no such source"),
        ([{"above": 0.1}, {"above": 0.1, "probability": 0.9}], "two rules are called"),
        ([{"above": 0.1, "clears_at": 0.99}], "up to `probability`"),
    ],
)
def test_rules_that_could_never_work_are_refused(rules, message):
    with pytest.raises(ConfigError, match=message):
        fired([1], rules)
