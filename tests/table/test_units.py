import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from scipy import stats

from scripts.simulate_comparison import ORDERS, customers
from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    GammaExponential,
    GammaPoisson,
    NormalGamma,
    PosteriorTable,
    load,
    run,
)
from stream_bayes.errors import ConfigError, InputError, StateError
from stream_bayes.rules.units import unit_ids
from tests.pipeline.making import append, config

LOG = customers(120).with_columns(key=pl.col("customer_id") % 2, x="dollar_value")
LOG = ORDERS["date"](LOG).with_columns(past=pl.col("x").first().over("customer_id"))
UNIT = {"unit": "customer_id"}
ROBUST = ["n", "mean", "design_effect", "robust_lower", "robust_upper"]


def fitted(frame, value="x", kind=NormalGamma, details=(), **design):
    table = PosteriorTable(kind(), by="key", **design)
    table.update_many(frame, value, **dict(details))
    return table


def shown(table, columns=ROBUST):
    return table.to_frame(columns).sort("key")


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize(("offset", "scale"), [(0, 1), (1e9, 1), (0, 1e-9)])
def test_the_robust_interval_is_the_delta_methods_in_any_order(order, offset, scale):
    log = ORDERS[order](LOG).filter(key=0)
    x, who = log["x"].to_numpy(), log["customer_id"].to_numpy()
    # The delta method's variance, from each customer's share of the residuals.
    residuals = np.bincount(who, x - x.mean())
    worth = len(x) ** 2 / (np.bincount(who) ** 2).sum()
    variance = (residuals**2).sum() / len(x) ** 2 * worth / (worth - 1)
    row = shown(fitted(log.with_columns(x=x * scale + offset), **UNIT)).row(0, named=True)
    assert row["design_effect"] == pytest.approx(variance / stats.sem(x) ** 2, rel=1e-6)
    reach = stats.t.ppf(0.975, worth - 1) * variance**0.5 * scale
    assert (row["robust_upper"] - row["robust_lower"]) / 2 == pytest.approx(reach, rel=0.01)


@pytest.mark.parametrize(("units", "rows"), [(8, 30), (60, 4)])
def test_robust_intervals_cover_where_exact_ones_do_not(units, rows):
    g, keys = np.random.default_rng(0), 300
    x = g.random((keys, units, rows)) < g.beta(2, 3, (keys, units, 1))
    key, unit, _ = np.indices(x.shape).reshape(3, -1)
    frame = pl.DataFrame({"key": key, "u": unit, "x": x.ravel()}).sample(
        x.size, shuffle=True, seed=0
    )
    found = fitted(frame, kind=BetaBinomial, unit="u").to_frame()
    exact, robust = (
        ((found[p + "lower"] < 0.4) & (found[p + "upper"] > 0.4)).mean() for p in ("", "robust_")
    )
    assert exact < 0.92 < robust < 0.99


@pytest.mark.parametrize(
    ("kind", "value", "aggregate"),
    [
        (NormalGamma, pl.col("x"), "sum"),
        (NormalGamma, -pl.col("x"), "max"),
        (NormalGamma, pl.col("x"), "mean"),
        (BetaBinomial, pl.col("x") > 40, "max"),
        (GammaPoisson, pl.col("x") // 20, "sum"),
        (GammaExponential, pl.col("x"), "mean"),
    ],
)
def test_an_aggregate_is_the_posterior_of_one_row_for_each_unit(kind, value, aggregate):
    log, columns = LOG.with_columns(x=value), ["n", "mean", "variance", "lower", "upper"]
    each = log.group_by("key", "customer_id").agg(getattr(pl.col("x"), aggregate)())
    ours = fitted(log, kind=kind, aggregate=aggregate, **UNIT)
    assert_frame_equal(shown(ours, columns), shown(fitted(each, kind=kind), columns), rel_tol=1e-9)


def test_weights_and_trials_count_as_their_rows_do():
    log = LOG.with_columns(x=pl.col("x") > 25)
    tally = log.group_by("key", "customer_id", "x").len()
    totals = log.group_by("key", "customer_id").agg(pl.col("x").sum(), pl.len())
    expected = shown(fitted(log, kind=BetaBinomial, **UNIT))
    for frame, details in ((tally, {"weight": "len"}), (totals, {"trials": "len"})):
        assert_frame_equal(shown(fitted(frame, "x", BetaBinomial, details, **UNIT)), expected)


@given(st.integers(0, len(LOG)), st.sampled_from([None, "sum", "max", "mean"]))
def test_shards_that_share_units_add_up(cut, aggregate):
    def fit(frame):
        return fitted(frame, aggregate=aggregate, covariate="past", **UNIT)

    both, whole = fit(LOG[:cut]) + fit(LOG[cut:]), fit(LOG)
    assert_frame_equal(shown(both), shown(whole), rel_tol=1e-9)
    assert both.final().summaries == pytest.approx(whole.final().summaries)


def test_shards_with_a_covariate_alone_add_up():
    log = LOG.with_columns(past=pl.when(pl.col("x") > 15).then("past"))
    first, second, whole = (fitted(f, covariate="past") for f in (log[:99], log[99:], log))
    assert (first + second).final().summaries == pytest.approx(whole.final().summaries)
    with pytest.raises(StateError, match="differ in covariate"):
        first + fitted(log)


def test_single_rows_a_saved_table_and_a_copy_of_a_key_agree():
    design = UNIT | {"aggregate": "mean", "covariate": "past"}
    table = PosteriorTable(NormalGamma(), by="key", **design)
    for key, x, unit, past in LOG[:150].select("key", "x", "customer_id", "past").rows():
        table.update(key, x, unit=unit, covariate=past)
    table.save("table.state")
    table = load("table.state")
    table.update_many(LOG[150:], "x")
    assert_frame_equal(shown(table), shown(fitted(LOG, **design)))
    table = fitted(LOG, **UNIT)
    assert table[1].design_effect == pytest.approx(shown(table)["design_effect"][1])
    with pytest.raises(InputError, match="needs its `unit`"):
        table.update(0, 1.0)


def test_a_unit_is_known_as_a_key_is_and_its_number_never_changes():
    names = ["7", " 7 ", "07", "-7", "José", "Jose\u0301", "9" * 19, "", None, "NULL", "n/a"]
    ids = unit_ids(pl.Series(names)).tolist()
    assert [ids.index(each) for each in ids] == [0, 0, 2, 3, 4, 4, 6, 7, 7, 7, 7]
    for typed in ([7], [7.0], [7, -7]):
        assert unit_ids(pl.Series(typed)).tolist() == [ids[0], ids[3]][: len(typed)]
    assert (ids[0], ids[4], ids[7]) == (3039829187474574434, 6474511206000670472, 0)
    many = pl.select(pl.format("user-{}", pl.int_range(200_000))).to_series()
    assert len(set(unit_ids(many).tolist())) == len(many)
    assert unit_ids(pl.Series(names)).tolist() == ids  # compiled by now


def test_a_run_counts_rows_with_no_unit_as_missing_and_keeps_those_with_no_covariate():
    append(
        "in.csv",
        pl.DataFrame(
            {"key": "a", "u": ["p", None, "q", "p"], "c": [1, 2, None, 1], "x": [1, 9, 5, 2]}
        ),
    )
    result = run(config({"unit": "u", "aggregate": "sum", "covariate": "c"}))
    assert (result.counts["data"].used, result.counts["data"].missing) == (3, 1)
    assert result.final(["n", "mean"]).row(0)[2:] == (2, 4)


def test_a_unit_takes_under_100_bytes_however_long_its_name():
    frame = pl.select(u=pl.format("{}@a-long-name-of-some-domain.example", pl.int_range(70_000)))
    table = fitted(frame.with_columns(key=0, x=1.0, c=2.0), unit="u", covariate="c")
    parts = vars(table.store.totals).values()
    held = sum(getattr(getattr(part, "rows", part), "nbytes", 0) for part in parts)
    assert 50 < held / len(frame) < 100  # just after the arrays have doubled


def test_expired_keys_lose_their_units_and_the_rest_keep_theirs():
    log = LOG.with_columns(day=pl.int_range(pl.len()) // 10, key=pl.int_range(pl.len()) % 2)
    append("in.csv", log.filter((pl.col("key") == 1) | (pl.col("day") < 3)))
    found = run(config(UNIT | {"time": "day"}, expire_after="5d")).final(ROBUST)
    assert found.select(ROBUST).rows() == [pytest.approx(shown(fitted(log, **UNIT)).row(1)[1:])]


@pytest.mark.parametrize(
    ("model", "sections", "message"),
    [
        ({"aggregate": "sum"}, {}, "so name a `unit`"),
        (UNIT | {"half_life": 5}, {}, "takes no `half_life`"),
        (UNIT | {"type": "quantile"}, {}, "`unit` needs a rate or a mean"),
        (UNIT | {"type": "beta_binomial", "aggregate": "sum"}, {}, "use `aggregate: max`"),
        (UNIT | {"type": "beta_binomial", "aggregate": "max", "trials": 3}, {}, "no `trials`"),
        (UNIT | {"aggregate": "mean", "weight": "w", "weights": "survey"}, {}, "survey weights"),
        ({"covariate": "c", "weight": "w", "weights": "frequency"}, {}, "needs a `unit`"),
        (UNIT, {"changes": True}, "cannot go with `unit`"),
        (UNIT, {"engine": {"type": "spark"}}, "- `unit` and `covariate`"),
    ],
)
def test_refusals(model, sections, message):
    with pytest.raises(ConfigError, match=message):
        run(config(model, **sections))


def test_a_table_refuses_what_a_config_does():
    with pytest.raises(ConfigError, match="needs a rate or a mean"):
        PosteriorTable(DirichletCategorical(), by="key", **UNIT)
    with pytest.raises(ConfigError, match="sum, max or mean"):
        PosteriorTable(NormalGamma(), by="key", aggregate="median", **UNIT)
    with pytest.raises(InputError, match="finite"):
        fitted(LOG.with_columns(past=np.inf), covariate="past")
