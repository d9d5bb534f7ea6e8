import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from scripts import simulate_comparison
from scripts.simulation import long_form
from stream_bayes import BetaBinomial, NormalGamma, PosteriorTable, read_out, run
from stream_bayes.cli import app
from stream_bayes.errors import ConfigError
from tests.pipeline.making import append, as_file, config


def rates(trials, **arms):
    table = PosteriorTable(BetaBinomial(), by="arm")
    for arm, rate in arms.items():
        table.update(arm, rate * trials, trials=trials)
    return table


def one(metrics, **settings):
    (readout,) = read_out(metrics, **settings)
    return readout


UP, FLAT = rates(1e6, old=0.1, new=0.11), rates(1e6, old=0.1, new=0.1)
UNSURE = rates(1000, old=0.1, new=0.1)


@pytest.mark.parametrize(
    ("second", "best", "decision", "words"),
    [
        (FLAT, "highest", "ship", "Ship new: it is better on sales."),
        (UP, "highest", "ship", "better on sales and errors."),
        (UNSURE, "lowest", "ship", "better on sales, and at worst +"),
        (UP, "lowest", "stop", "keep old: new is worse on errors, though better on sales."),
    ],
)
def test_each_metric_has_its_direction(second, best, decision, words):
    found = one({"sales": UP, "errors": second}, best={"errors": best})
    assert (found.decision, found.arm) == (decision, "new" if decision == "ship" else None)
    assert words in found.sentence
    assert found.text.endswith(found.sentence)


def test_equal_arms_end_once_the_margin_is_ruled_out():
    found = one({"sales": FLAT})
    assert found.decision == "stop"
    assert (
        f"no difference larger than {100 * found.effects[0].upper:.3g}% in sales" in found.sentence
    )
    assert one(FLAT, margin="1%").decision == one(FLAT, margin=0.01).decision == "go on"
    assert one({"sales": FLAT, "errors": UNSURE}).decision == "go on"
    # 5% of 99.9% would let the failures grow fifty-fold.
    assert one(rates(1e5, old=0.999, new=0.9989)).decision == "go on"


@pytest.mark.parametrize(("mean", "margin"), [(0, 0.05), (0.5, 0.025), (1000, 0.05)])
def test_the_usual_margin_of_a_mean_heeds_its_noise(mean, margin):
    table = PosteriorTable(NormalGamma(), by="arm")
    table.update_many(long_form(np.random.default_rng(0).normal(mean, 1, (2000, 2)), "arm"), "x")
    assert one(table).effects[0].margin == pytest.approx(margin, rel=0.1)
    assert one(table, margin=0.3).decision == "stop"


@pytest.mark.parametrize(("new", "ending"), [(0.11, "ship"), (0.09, "stop"), (0.1005, "stop")])
def test_the_rows_to_come_are_about_those_that_it_takes(new, ending):
    found = one(rates(3000, old=0.1, new=new))
    more = int(found.sentence.split()[4].replace(",", "")) / 2
    assert one(rates(3000 + 0.75 * more, old=0.1, new=new)).decision == found.decision == "go on"
    assert one(rates(3000 + 1.33 * more, old=0.1, new=new)).decision == ending


def test_the_metrics_share_the_error_rate():
    narrow = rates(4000, old=0.05, new=0.0685)
    assert one(narrow).decision == "ship"
    found = one({"sales": narrow} | dict.fromkeys("abcd", UNSURE))
    assert found.decision == "go on"
    assert "verdict on sales" in found.warnings[0]


def test_the_best_harmless_arm_ships():
    sales = rates(1e6, old=0.1, a=0.11, b=0.12, c=0.13)
    errors = rates(1e6, old=0.1, a=0.1, b=0.1, c=0.2)
    found = one({"sales": sales, "errors": errors}, best={"errors": "lowest"})
    assert found.sentence == "Ship b: it is better on sales; a also beats the control."


def test_metrics_with_different_controls_are_read_out_apart():
    found = read_out({"sales": UP, "errors": UP}, control={"errors": "new"})
    assert [(each.control, each.decision) for each in found] == [("old", "ship"), ("new", "stop")]


def test_a_mismatch_is_said_first_and_nothing_ships():
    found = one({"sales": UP, "errors": FLAT}, split={"old": 3, "new": 1})
    assert (found.decision, found.arm) == ("mismatch", None)
    assert found.text.startswith("Split mismatch in sales: old has 1,000,000 (50.0%, not 75.0%)")
    assert "better" not in found.text


def test_a_lead_that_has_faded_does_not_ship():
    frame = pl.DataFrame({"key": ["old", "new"] * 2, "x": [100, 200, 1500, 1560]})
    append("in.csv", frame.with_columns(n=pl.Series([1000, 1000, 9000, 9000])))
    result = run(config({"type": "beta_binomial", "trials": "n"}, compare=True))
    assert result.final()["winner"].any()
    assert result.readouts()[0].decision == "go on"
    assert "rests on an earlier look" in result.readouts()[0].text


def test_a_winner_is_withdrawn_once_the_evidence_favours_equality():
    frame = pl.DataFrame({"key": ["old", "new"] * 2, "x": [100, 200, 9000, 8920]})
    append("in.csv", frame.with_columns(n=pl.Series([1000, 1000, 60_000, 60_000])))
    final = run(config({"type": "beta_binomial", "trials": "n"}, compare=True)).final()
    assert pl.read_csv("out.csv")["beats_control"][1]
    assert final["lift"][1] > 0
    assert not (final["decided"] | final["beats_control"]).any()


@pytest.mark.parametrize(
    ("split", "fired", "words"),
    [
        ("equal", {"b": "beats_control", "c": "beats_control"}, "b beats the control at step"),
        ({"a": 2, "b": 1, "c": 1}, dict.fromkeys("abc", "split_mismatch"), "is not as intended at"),
    ],
)
def test_alerts_on_the_verdicts_fire_once_for_each_arm(split, fired, words, caplog):
    random = np.random.default_rng(1)
    arms = random.choice(list("abc"), 6000)
    won = random.random(6000) < np.where(arms == "a", 0.2, 0.3)
    append("in.csv", pl.DataFrame({"key": arms, "x": won}))
    rules = [{"when": "beats_control"}, {"when": "split_mismatch"}]
    run(config({"type": "beta_binomial"}, compare={"split": split}, alerts=rules))
    alerts = pl.read_csv("out.csv", infer_schema=False).select("key", "alert").drop_nulls()
    assert sorted(alerts.rows()) == list(fired.items())
    assert words in caplog.text
    with pytest.raises(ConfigError, match="cannot fire: it needs the `compare: "):
        run(config({"type": "beta_binomial"}, compare=True, alerts=rules))


def test_acting_on_the_first_conclusion_rarely_ships_an_equal_arm():
    shipped, stopped = simulate_comparison.endings(0.0, 20, rows=4000)
    assert shipped <= 0.05 < 0.9 <= stopped
    assert simulate_comparison.endings(0.05, 5, rows=4000)[0] >= 0.8


def test_few_rows_one_arm_and_groups():
    table = PosteriorTable(NormalGamma(), by=["shop", "arm"])
    assert read_out(table, arms="arm") == []
    for key in ("Xa", "Xb", "Ya", "Z\x1b", "Za"):
        table.update(tuple(key), 1.0)
    found = read_out(table, arms="arm")
    assert [each.group for each in found] == ["shop X", "shop Z"]
    assert "too little data" in found[0].sentence
    assert "\x1b" not in found[1].text
    with pytest.raises(ConfigError, match="no metric is called 'sale'"):
        read_out({"sales": UP}, best={"sale": "lowest"})


def test_a_run_the_command_and_the_checkpoint_end_alike(capsys):
    g, user = np.random.default_rng(0), np.arange(1200) % 400
    frame = pl.DataFrame({"user": user, "arm": np.where(user % 2, "new", "old"), "past": user % 7})
    append(
        "in.csv",
        frame.with_columns(spent=g.normal(9 + user % 2 + user % 7), wait=g.normal(5, 1, 1200)),
    )
    model = {"type": "normal_gamma", "by": "arm", "unit": "user"}
    models = {
        "spent": model | {"value": "spent", "aggregate": "sum", "covariate": "past"},
        "wait": model | {"value": "wait", "compare": {"best": "lowest"}},
        "overall": {"type": "normal_gamma", "value": "wait", "compare": False},
    }
    settings = {"sources": config()["sources"], "models": models, "compare": {"split": "equal"}}
    (found,) = run(as_file(settings | {"checkpoint": "state"})).readouts()
    assert found.sentence.startswith("Ship new: it is better on spent, and at worst +0.")
    assert capsys.readouterr().out.endswith(found.text + "\n")

    def printed(arguments):
        done = CliRunner().invoke(app, arguments.split())
        assert done.exit_code == 0, done.output
        return done.stdout

    for given in ("run.yaml", "state"):
        assert printed(f"compare {given}").endswith(found.text + "\n")
    options = (
        "--model normal_gamma --value spent --by arm --unit user --aggregate sum --covariate past"
    )
    printed(f"fit in.csv {options} --save spent.state")
    for given in (f"in.csv {options}", "spent.state"):
        assert f"new is better, {found.effects[0].change.split()[0]} (" in printed(
            f"compare {given}"
        )
    assert "Split mismatch" in printed("compare state --split old=1,new=3")


def test_a_metrics_own_direction_keeps_the_control_from_the_top():
    append("in.csv", pl.DataFrame({"arm": ["a", "b"], "x": [300, 100]}))
    model = {"type": "beta_binomial", "value": "x", "trials": 1000, "by": "arm"}
    models = {"sales": model, "errors": model | {"compare": {"best": "lowest"}}}
    settings = {"sources": config()["sources"], "models": models, "compare": {"control": "b"}}
    (found,) = run(settings).readouts()
    assert found.sentence == "Stop, and keep b: a is worse on errors, though better on sales."


def values(**arms):
    table = PosteriorTable(NormalGamma(), by="arm")
    for arm, own in arms.items():
        table.update_many(pl.DataFrame({"x": own}).with_columns(arm=pl.lit(arm)), "x")
    return table


SOME, NONE = np.random.default_rng(0).poisson(0.3, 500), np.zeros(500)


@pytest.mark.parametrize("control", [None, "old"])
@pytest.mark.parametrize("arms", [{"old": NONE, "new": SOME}, {"old": SOME}, {"new": SOME}, {}])
def test_nothing_ships_past_a_metric_that_cannot_be_compared(arms, control):
    metrics = {"sales": UP, "crashes": values(**arms)}
    found = one(metrics, best={"crashes": "lowest"}, control=control)
    assert (found.decision, found.control) == ("go on", "old")
    assert "better on sales, but cannot be compared on crashes" in found.sentence


@pytest.mark.parametrize("own", [NONE, np.arange(4.0)])
def test_a_metric_with_no_worst_case_is_named(own):
    found = one({"sales": UP, "crashes": values(old=own, new=own)})
    assert found.sentence == "Ship new: it is better on sales, with no bound yet on crashes."


def test_each_group_has_all_metrics_in_whatever_order_their_groups_came():
    def shops(order, new):
        table = PosteriorTable(BetaBinomial(), by=["shop", "arm"])
        for shop in order:
            table.update((shop, "old"), 1000, trials=10_000)
            table.update((shop, "new"), new, trials=10_000)
        return table

    metrics = {"sales": shops(range(50), 1500), "errors": shops(reversed(range(50)), 2000)}
    found = read_out(metrics, arms="arm", best={"errors": "lowest"})
    assert [(each.group, each.decision) for each in found] == [
        (f"shop {shop}", "stop") for shop in range(20)
    ]


def test_a_metric_that_only_buyers_have_does_not_spoil_a_right_split():
    g = np.random.default_rng(0)
    basket = values(old=g.normal(30, 5, 1000), new=g.normal(40, 5, 1500))
    sales = PosteriorTable(BetaBinomial(), by="arm")
    sales.update_many(
        long_form(g.random((10_000, 2)) < [0.1, 0.15], "arm").with_columns(
            pl.col("arm").cast(pl.String).replace({"0": "old", "1": "new"})
        ),
        "x",
    )
    found = one({"sales": sales, "basket": basket}, split="equal")
    assert [effect.verdict for effect in found.effects] == ["better", "open"]
    assert found.decision == "ship"
    assert found.warnings[0].startswith("The split is as intended, but basket is blank")
    # Fewer rows cannot vouch for the split of more.
    few = values(old=SOME, new=SOME)
    assert one({"few": few, "basket": basket}, split="equal").decision == "mismatch"


def test_a_mistyped_control_is_refused():
    with pytest.raises(ConfigError, match=r"no arm is 'Old'.*old"):
        read_out(UP, control="Old")


@pytest.mark.parametrize("sinks", [[{"type": "file", "path": "out.csv"}], [{"type": "console"}]])
def test_a_run_says_the_readout_once_with_any_sink(sinks):
    append("in.csv", pl.DataFrame({"key": ["old", "new"], "x": [100, 300]}))
    settings = config({"type": "beta_binomial", "trials": 1000}, compare=True, sinks=sinks)
    assert CliRunner().invoke(app, ["run", as_file(settings)]).output.count("Ship new") == 1


def test_a_covariate_that_is_always_blank_is_pointed_out(caplog):
    frame = long_form(np.random.default_rng(0).normal(size=(50, 2)), "arm")
    for past, warnings in ((pl.col("x") ** 2, 0), (pl.lit(None, pl.Float64), 1)):
        table = PosteriorTable(NormalGamma(), by="arm", covariate="past")
        table.update_many(frame.with_columns(past=past), "x")
        one(table)
        assert caplog.text.count("blank in every row") == warnings


def test_nothing_ships_past_harm_whose_verdict_is_withheld():
    g = np.random.default_rng(0)
    sales = PosteriorTable(BetaBinomial(), by="arm")
    for arm, rate in (("old", 0.1), ("new", 0.15)):
        sales.update_many(pl.DataFrame({"arm": arm, "x": g.random(10_000) < rate}), "x")
    wait = values(old=g.normal(2, 1, 9000), new=g.normal(3, 1, 7000))
    found = one({"sales": sales, "wait": wait}, split="equal", best={"wait": "lowest"})
    assert (found.decision, found.effects[1].verdict) == ("go on", "open")
    assert "better on sales, but looks worse on wait" in found.sentence


@pytest.mark.parametrize(
    "crashes", [rates(1e6, old=0, new=0), values(old=NONE.repeat(20), new=NONE.repeat(20))]
)
def test_a_metric_with_no_events_does_not_keep_equal_arms_going(crashes):
    found = one({"sales": FLAT, "crashes": crashes})
    assert found.decision == "stop"
    assert found.sentence.endswith("in sales, and neither arm has varied in crashes.")
    assert one(crashes).decision == one({"sales": UNSURE, "crashes": crashes}).decision == "go on"


@pytest.mark.parametrize(
    "second",
    [
        rates(200, old=0, new=0),
        values(old=[1.0, 3.0], new=[2.0]),
        values(old=np.full(20_000, 3.0), new=[1.0, 5.0] * 10_000),
    ],
)
def test_few_rows_or_equal_averages_are_no_ground_to_stop(second):
    assert one({"sales": FLAT, "second": second}).decision == "go on"


def test_a_rate_that_never_failed_has_no_worst_case():
    found = one({"sales": UP, "loaded": rates(1e5, old=1, new=1)})
    assert found.sentence.endswith("with no bound yet on loaded.")


def test_a_day_that_one_arm_lacks_is_pointed_out():
    table = rates(1000, old=0.1, new=0.1)
    assert not one(table).warnings
    table.update("old", 100, trials=1000)
    assert "old has 2 and new has 1" in one(table).warnings[0]


def test_a_metric_that_is_left_out_is_named():
    fading = PosteriorTable(BetaBinomial(half_life=50), by="arm")
    by_shop = PosteriorTable(BetaBinomial(), by=["shop", "arm"])
    for arm in ("old", "new"):
        fading.update(arm, 10, trials=100)
        by_shop.update((1, arm), 10, trials=100)
    whole, shop = read_out({"sales": UP, "recent": fading, "errors": by_shop}, arms="arm")
    assert [warning.split(":")[0] for warning in (*whole.warnings, *shop.warnings)] == [
        f"This leaves out {name}" for name in ("errors", "recent", "sales", "recent")
    ]


def test_a_metric_may_have_its_own_name_for_the_arms_column():
    errors = PosteriorTable(BetaBinomial(), by="variant")
    errors.update("old", 10, trials=1000)
    assert "cannot be compared on errors" in one({"sales": UP, "errors": errors}).sentence
