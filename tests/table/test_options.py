"""Questions with several answers, held against a Beta-Binomial for each option."""

import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    PosteriorTable,
    load,
    poststratify,
    run,
    trajectory,
)
from stream_bayes.errors import ConfigError
from stream_bayes.rules.answers import separator_in

OPTIONS = ["tea", "milk, warm", "café", "late"]


def answers(count=120):
    """Untidy, in any order, and with an option that nobody chooses at first."""
    random = np.random.default_rng(0)
    chosen = random.random((count, len(OPTIONS))) < 0.5
    chosen[: count // 2, -1] = False
    lists = [random.permutation(np.array(OPTIONS)[row]).tolist() for row in chosen]
    texts = [random.choice(["; ", ";", " ;;"]).join(each + each[:1]) or None for each in lists]
    columns = {"drinks": texts, "weight": random.uniform(0.5, 2, count), "t": np.arange(count) // 3}
    columns["team"] = random.choice(["a", "b"], count)
    return pl.DataFrame(columns | dict(zip(OPTIONS, chosen.T, strict=True)))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "survey"},
        {"half_life": 9},
        {"half_life": "4d"},
        {"window": 20},
        {"window": "9d"},
    ],
)
def test_each_option_is_a_rate_among_the_respondents(options):
    frame, model = answers(), DirichletCategorical(split_on=";", **options)
    for row in frame[:70].iter_rows(named=True):
        model.update(row["drinks"], weight=row["weight"], t=row["t"])
    model = pickle.loads(pickle.dumps(model))
    model.update_many(frame["drinks"][70:], weight=frame["weight"][70:], t=frame["t"][70:])
    frame = frame.drop_nulls()
    assert model.mean.keys() == set(OPTIONS)
    for option in OPTIONS:
        rate = BetaBinomial(**options)
        rate.update_many(frame[option], weight=frame["weight"], t=frame["t"])
        assert model.interval()[option] == pytest.approx(rate.interval())
        assert model.n_samples == pytest.approx(rate.n_samples)


def config(folder, frame, **model):
    frame.write_csv(folder / "in.csv")
    return {
        "sources": {"form": {"type": "file", "path": folder / "in.csv"}},
        "model": {"type": "dirichlet_categorical", "value": "drinks", "by": ["team"], **model},
        "sinks": [{"type": "file", "path": folder / "out.csv"}],
    }


def test_a_run_counts_respondents_resumes_and_loads(tmp_path, caplog):
    frame, used = answers(), answers().drop_nulls()
    result = run(config(tmp_path, frame, split_on=";") | {"checkpoint": tmp_path / "whole"})
    rows = pl.read_csv(tmp_path / "out.csv")
    assert (result.counts["form"].used, len(rows)) == (len(used), used[OPTIONS].to_numpy().sum())
    for row in result.final().iter_rows(named=True):
        own = used.filter(team=row["team"])[row["category"]]
        assert (row["n"], row["mean"]) == (
            len(own),
            pytest.approx((own.sum() + 1) / (len(own) + 2)),
        )
    for end in (31, 120):
        run(config(tmp_path, frame[:end], split_on=";") | {"checkpoint": tmp_path / "parts"})
    assert_frame_equal(pl.read_csv(tmp_path / "out.csv"), rows, check_exact=True)

    halves = [PosteriorTable(DirichletCategorical(split_on=";"), by="team") for _ in range(2)]
    for table, half in zip(halves, frame.iter_slices(60), strict=True):
        table.update_many(half, "drinks")
    assert load(tmp_path / "parts", key="a").mean == pytest.approx(sum(halves)["a"].mean)
    assert "split_on" not in caplog.text


def test_options_can_be_weighted_by_a_population():
    frame = answers(2000).drop_nulls()
    table = PosteriorTable(DirichletCategorical(split_on=";"), by="team")
    table.update_many(frame, "drinks")
    rows = poststratify(table, pl.DataFrame({"team": ["a", "b"], "n": [1, 3]}), "n")
    for option, share in rows.select("category", "mean").iter_rows():
        assert share == pytest.approx(
            0.25 * table["a"].mean[option] + 0.75 * table["b"].mean[option]
        )


def test_lists_that_are_not_split_are_pointed_out_once(tmp_path, caplog):
    run(config(tmp_path, answers()))
    assert caplog.text.count("set `split_on: ';'`") == 1


@pytest.mark.parametrize(
    ("categories", "mark"),
    [
        (["R, Python", "Python", "R, SQL"], ","),
        (["a|b", "b|c", "a"], "|"),
        (["Paris, France", "Paris, Texas", "Austin, Texas", "Paris"], None),
        (["Yes, often", "Yes, rarely", "No, rarely", "No"], None),
    ],
)
def test_only_lists_of_shared_options_look_like_lists(categories, mark):
    assert separator_in(categories) == mark


def test_what_needs_one_answer_a_row_is_refused():
    model = DirichletCategorical(split_on=";")
    model.update("a; b")
    for refused in (
        model.sample,
        lambda: model.revert("a"),
        lambda: trajectory(answers(), model, "drinks"),
    ):
        with pytest.raises(ConfigError, match="split_on"):
            refused()


def test_a_frame_of_several_chunks():
    frame = answers(3000).sample(600_000, with_replacement=True, seed=0)
    table = PosteriorTable(DirichletCategorical(split_on=";"), by="team")
    table.update_many(frame, "drinks")
    own = frame.drop_nulls("drinks").filter(team="a")
    assert table["a"].params == {option: 1 + own[option].sum() for option in OPTIONS}


def test_a_run_that_writes_only_moments(tmp_path):
    answers(3000).sample(40_000, with_replacement=True, seed=0).write_csv(tmp_path / "in.csv")
    for name, more in (("few", []), ("more", ["lower"])):
        sink = {"type": "file", "path": tmp_path / f"{name}.csv", "columns": ["n", "mean", *more]}
        model = {"type": "dirichlet_categorical", "value": "drinks", "split_on": ";"}
        source = {"type": "file", "path": tmp_path / "in.csv"}
        run({"sources": {"data": source}, "model": model, "sinks": [sink]})
    assert_frame_equal(
        pl.read_csv(tmp_path / "few.csv"), pl.read_csv(tmp_path / "more.csv").drop("lower")
    )
