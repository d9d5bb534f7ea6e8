"""The population's posterior, against arithmetic, draws and simulated panels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from scripts import simulate_poststratify as simulate
from stream_bayes import (
    BetaBinomial,
    DirichletCategorical,
    GammaPoisson,
    NormalGamma,
    PosteriorTable,
    poststratify,
    run,
)
from stream_bayes.api import check
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.pipeline.saved import final_rows
from stream_bayes.storage import archive

CENSUS = "age,area,people\nold,town,300\nold,land,300\nyoung,town,300\nyoung,land,100\n"
SHARES = {
    ("old", "town"): 0.3,
    ("old", "land"): 0.3,
    ("young", "town"): 0.3,
    ("young", "land"): 0.1,
}
FIGURES = ["n", "mean", "variance", "lower", "upper", "robust_upper", "unanswered", "left_out"]
MODELS = {
    "beta_binomial": BetaBinomial,
    "normal_gamma": NormalGamma,
    "gamma_poisson": GammaPoisson,
    "dirichlet_categorical": DirichletCategorical,
}


def panel(count=300):
    random = np.random.default_rng(0)
    young = random.random(count) < 0.8
    columns = {
        "age": np.where(young, "young", "old"),
        "area": random.choice(["town", "land"], count),
    }
    x = (random.random(count) < 0.2 + 0.5 * young).astype(int)
    return pl.DataFrame(columns | {"x": x, "day": np.arange(count) // 10})


def config(folder, frame, census=CENSUS, kind="beta_binomial", **model):
    frame.write_csv(folder / "in.csv")
    (folder / "census.csv").write_bytes(census if isinstance(census, bytes) else census.encode())
    return {
        "sources": {"panel": {"type": "file", "path": folder / "in.csv"}},
        "model": {"type": kind, "value": "x", "by": ["age", "area"], **model},
        "poststratify": {"population": folder / "census.csv", "count": "people"},
        "sinks": [{"type": "file", "path": folder / "out.csv"}],
    }


def population(settings):
    return run(settings).final().filter(source="population")


def written(folder):
    return pl.read_csv(folder / "out.csv", infer_schema_length=None)


@pytest.mark.parametrize("kind", [*MODELS][:3])
def test_full_cells_give_the_weighted_sum_of_their_posteriors(tmp_path, kind):
    frame = panel(4000)
    row = population(config(tmp_path, frame, kind=kind)).row(0, named=True)
    table = PosteriorTable(MODELS[kind](), by=["age", "area"])
    table.update_many(frame, "x")
    assert row["mean"] == pytest.approx(sum(w * table[c].mean for c, w in SHARES.items()))
    random = np.random.default_rng(0)
    draws = sum(
        w * table[c].to_scipy().rvs(100_000, random_state=random) for c, w in SHARES.items()
    )
    assert (row["lower"], row["upper"]) == pytest.approx(
        np.quantile(draws, [0.025, 0.975]), abs=2e-3
    )
    assert row["variance"] == pytest.approx(draws.var(), rel=0.02)
    assert (row["age"], row["area"], row["n"], row["unanswered"]) == ("", "", 4000, 0)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("options", [{}, {"half_life": 20}, {"window": 15}])
def test_each_live_row_is_what_python_gives_for_the_rows_so_far(tmp_path, kind, options):
    frame = panel(100)
    run(config(tmp_path, frame, kind=kind, **options))
    rows = written(tmp_path).filter(source="population")
    for count in (3, 40, 100):
        table = PosteriorTable(MODELS[kind](**options), by=["age", "area"])
        table.update_many(frame[:count], "x")
        expected = poststratify(table, pd.read_csv(tmp_path / "census.csv"), "people")
        assert_frame_equal(rows.filter(step=count).select(FIGURES), expected.select(FIGURES))


@pytest.mark.parametrize("kind", ["beta_binomial", "dirichlet_categorical"])
def test_a_resumed_run_equals_an_unbroken_one_and_shows_without_the_file(tmp_path, kind):
    def resumed(ends):
        more = {"checkpoint": tmp_path / str(ends), "learn_prior": kind == "beta_binomial"}
        for end in ends:
            final = run(config(tmp_path, panel()[:end], kind=kind, time="day") | more).final()
        return written(tmp_path), final

    whole, final = resumed([300])
    assert_frame_equal(resumed([7, 45, 201, 300])[0], whole, check_exact=True)
    (tmp_path / "census.csv").unlink()
    shown = final_rows(archive.load_saved(tmp_path / "[300]"))[0].frame(FIGURES)
    assert_frame_equal(shown.select(FIGURES), final.select(FIGURES))
    assert final["day"][-1] == 29


@pytest.mark.parametrize("kind", ["normal_gamma", "dirichlet_categorical"])
def test_sources_count_as_one_sample(tmp_path, kind):
    frame = panel().with_columns(wave=pl.col("day") % 3)
    settings, file = (
        config(tmp_path, frame, kind=kind),
        {"type": "file", "path": tmp_path / "in.csv"},
    )
    expected = population(settings).select(FIGURES[:5]).sort("mean")
    for sources in (
        {f"wave {wave}": file | {"where": {"wave": wave}} for wave in range(3)},
        {"waves": file | {"source_column": "wave"}},
    ):
        found = population(settings | {"sources": sources})
        assert_frame_equal(found.select(FIGURES[:5]).sort("mean"), expected)


@pytest.mark.parametrize(
    "census",
    [
        "\ufeff" + CENSUS.replace(",", " ;").replace("\n", "\r\n"),
        "age,area,people\nold,town,30%\nold,land,30%\nyoung,town,30%\nyoung,land,10%\n",
        CENSUS.replace("young,land,100", "young,land,70\nyoung,land,30"),
        CENSUS + "Total,,1000\n",
        CENSUS + "young,,400\nold,,600\n,,1000\n",
        CENSUS + "All,town,600\nAll,land,400\nyoung,All,400\nold,All,600\nAll,All,1000\n",
        CENSUS + "ancient,land,0\n",
    ],
)
def test_a_census_as_it_is_really_saved(tmp_path, census):
    expected = population(config(tmp_path, panel()))
    assert_frame_equal(population(config(tmp_path, panel(), census)), expected)


@pytest.mark.parametrize("line", ["young,lnad,0", "young,land,0"])
def test_answers_outside_the_population_are_left_out_and_counted(tmp_path, caplog, line):
    census, outside = (
        CENSUS.replace("young,land,100", line),
        pl.concat_str("age", "area") == "youngland",
    )
    expected = population(config(tmp_path, panel().filter(~outside), census)).drop("left_out")
    found = population(config(tmp_path, panel(), census))
    assert_frame_equal(found.drop("left_out"), expected)
    assert found["left_out"].item() == len(panel().filter(outside))
    last = panel().with_row_index().filter(~outside)["index"][-1]
    assert written(tmp_path)["left_out"].max() == len(panel()[:last].filter(outside))
    assert ("no cell young / land. Did you mean 'young / lnad'" in caplog.text) == ("lnad" in line)


@pytest.mark.parametrize("kind", [*MODELS][:3])
def test_a_cell_with_no_answers_is_not_dropped(tmp_path, kind):
    settings = config(tmp_path, panel(), CENSUS + "ancient,land,1000\n", kind)
    alone, learned = (population(settings | {"learn_prior": learns}) for learns in (False, True))
    answered = population(config(tmp_path, panel(), kind=kind) | {"learn_prior": True})
    widths = [(rows["upper"] - rows["lower"]).item() for rows in (answered, learned, alone)]
    assert 2 * widths[0] < widths[1] < np.inf
    assert (widths[2] == np.inf) == (kind != "beta_binomial")
    assert learned["unanswered"].item() == pytest.approx(0.5)
    assert 0 <= alone["mean"].item() < 1


@pytest.mark.parametrize(
    ("census", "message"),
    [
        (CENSUS.replace("100", "-1"), "line 5, column 'people': '-1' is negative"),
        (CENSUS.replace("100", "many"), "line 5, column 'people'"),
        (CENSUS.replace("100", ""), "a row with no 'people'"),
        (CENSUS.replace("area", "zone"), "'area'"),
        (CENSUS + "young,land,100\n", "repeats the cell young / land"),
        ("age,area,people\n", "no cell with a count"),
        ("age,area,people\nold,town,0\n", "no cell with a count"),
        (CENSUS.replace("old", "Old").replace("young", "Young"), "no answer is in any cell"),
    ],
)
def test_a_bad_census_is_refused(tmp_path, census, message):
    with pytest.raises(InputError, match=message):
        run(config(tmp_path, panel(), census))
    assert not (tmp_path / "out.csv").exists()


def test_what_it_cannot_weight_is_refused(tmp_path):
    settings = config(tmp_path, panel())
    for change, message in [
        ({"model": settings["model"] | {"by": []}}, "`by`"),
        ({"model": settings["model"] | {"type": "quantile"}}, "not quantile"),
        ({"sinks": [{"type": "file", "path": tmp_path / "census.csv"}]}, "census.csv"),
        ({"engine": {"type": "spark"}}, "`poststratify`: analyses run only"),
    ]:
        with pytest.raises(ConfigError, match=message):
            check(settings | change)


def test_an_alert_can_watch_the_population(tmp_path):
    rules = [{"source": "population", "below": 0.55}]
    run(config(tmp_path, panel()) | {"alerts": rules})
    assert set(written(tmp_path).drop_nulls("alert")["source"]) == {"population"}


@pytest.mark.parametrize(
    ("name", "learns"),
    [
        ("Rate, 120 cells, twice the skew", True),
        ("Rate near 2%, higher where the panel is thin", True),
        ("Rate, 120 cells", False),
        ("The first of three categories", False),
    ],
)
def test_skewed_panels_are_covered(name, learns):
    coverage, error, width, raw, classical, _ = simulate.scores(simulate.PANELS[name], 40, learns)
    assert coverage >= 0.9  # 40 runs have a noise of 0.035
    assert error < min(raw, 1.2 * classical)
    assert width < 7 * error


def test_canada_by_province(shared_data):
    answers = pl.read_csv(shared_data / "surveys" / "canada-2011.csv")
    table = PosteriorTable(BetaBinomial(), by="province")
    table.update_many(answers, "abortion")
    cells = answers.group_by("province", "population").agg(yes=(pl.col("abortion") == "Yes").mean())
    row = poststratify(table, cells, "population").row(0, named=True)
    assert row["mean"] == pytest.approx(
        np.average(cells["yes"], weights=cells["population"]), abs=3e-3
    )
    assert row["lower"] < 0.185 < row["upper"]
    with pytest.raises(InputError, match="List each cell once"):
        poststratify(table, answers, "population")


@pytest.mark.parametrize("kind", [*MODELS][:3])
@pytest.mark.parametrize("source", [{}, {"source_column": "mode"}])
def test_a_cell_with_no_answers_has_a_final_row_that_borrows(tmp_path, kind, source):
    frame = panel().remove(age="old", area="land").with_columns(mode=pl.lit("web"))
    settings = config(tmp_path, frame, CENSUS + "child,town,0\n", kind, time="day")
    settings["sources"]["panel"] |= source
    settings |= {"learn_prior": True, "alerts": [{"above": 0.01}], "save": tmp_path / "end.state"}
    settings["sinks"] += [{"type": "report", "path": tmp_path / "report.html"}]
    final = run(settings).final()
    assert final["source"].to_list()[3:] == ["panel", "population"]
    *seen, empty, _ = final.rows(named=True)
    assert (empty["age"], empty["area"], empty["n"], empty["alert"]) == ("old", "land", 0, None)
    assert min(row["mean"] for row in seen) < empty["mean"] < max(row["mean"] for row in seen)
    assert empty["upper"] - empty["lower"] > max(row["upper"] - row["lower"] for row in seen)
    assert empty["robust_upper"] == pytest.approx(empty["upper"])
    stored, _ = final_rows(archive.models_in(archive.load_saved(tmp_path / "end.state"))[""])
    assert stored.measure("mean").tolist() == final["mean"].to_list()


@pytest.mark.parametrize("totals", ["Total,,1000", "young,Total,400", "All,All,1000", ",,1000"])
def test_a_frames_totals_row_is_no_cell(totals):
    table = PosteriorTable(BetaBinomial(), by=["age", "area"])
    table.update_many(panel(), "x")
    plain, summed = (pl.read_csv(text.encode()) for text in (CENSUS, CENSUS + totals))
    assert_frame_equal(poststratify(table, summed, "people"), poststratify(table, plain, "people"))


def by_age(folder, census, suffix="csv"):
    """The population's mean from a file and from each kind of frame, which must agree."""
    table, frame = PosteriorTable(BetaBinomial(), by="age"), pl.read_csv(census.encode())
    table.update_many(panel(), "x")
    settings, path = config(folder, panel(), by=["age"]), folder / f"population.{suffix}"
    getattr(frame, f"write_{ {'jsonl': 'ndjson', 'xlsx': 'excel'}.get(suffix, suffix) }")(path)
    settings["poststratify"]["population"] = path
    mean = population(settings)["mean"].item()
    for kind in (frame, frame.to_arrow(), frame.to_pandas()):
        assert poststratify(table, kind, "people")["mean"].item() == pytest.approx(mean)
    return mean


FINER = "age,district,people\nold,East,350\nold,All Saints,250\nyoung,East,400\n"


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet", "xlsx"])
@pytest.mark.parametrize(
    "totals",
    ["old,Total,600", "young,Subtotal,400\nTotal,,1000", "young,All districts,400", "old,,600"],
)
def test_a_total_in_a_column_that_is_no_key_is_not_added(tmp_path, totals, suffix):
    assert by_age(tmp_path, FINER + totals, suffix) == pytest.approx(by_age(tmp_path, CENSUS))


@pytest.mark.parametrize(
    "census",
    [
        "age,sex,people\nold,Total,600\nyoung,Total,400",
        "age,people\nold,600\nyoung,400\nPersons,1000",
        "age,people\nold,600\nyoung,400\nT,1000",
        "age,people\nold,60.3\nyoung,40.2\nAll,100.4",
        FINER + "old,,600\nyoung,,400\n,,1000",
        "age,sex,people\nold,Total,600\nold,M,300\nold,F,300\nyoung,F,400",
        "age,sex,people\nold,All,3000\nold,M,1445\nold,F,1550\n"
        "young,All,2000\nyoung,M,1005\nyoung,F,995",
    ],
)
def test_totals_as_statistical_offices_write_them(tmp_path, census):
    assert by_age(tmp_path, census) == pytest.approx(by_age(tmp_path, CENSUS), abs=5e-4)


@pytest.mark.parametrize(
    "rows",
    [
        "old,White,300\nold,All other races,300\nyoung,White,399\nyoung,Other,1",
        "old,Daily,100\nold,Weekly,200\nold,Not at all,300\nyoung,Daily,400",
        "old,S,300\nold,T,300\nyoung,S,300\nyoung,T,100",
        "old,,300\nold,an estimate,300\nyoung,,399\nyoung,,1",
    ],
)
def test_a_part_that_equals_the_rest_by_chance_is_kept(tmp_path, rows):
    found = by_age(tmp_path, "age,part,people\n" + rows)
    assert found == pytest.approx(by_age(tmp_path, CENSUS))


@pytest.mark.parametrize("label", ["Not at all", "All the time", ""])
def test_a_cell_of_twice_the_rest_is_kept(label):
    table = PosteriorTable(BetaBinomial(), by="smokes")
    table.update("Daily", 5, trials=10)
    census = pl.DataFrame({"smokes": ["Daily", "Sometimes", label], "people": [20, 13, 67]})
    assert poststratify(table, census, "people")["unanswered"].item() == pytest.approx(0.8)


@pytest.mark.parametrize("totals", ["young,Total,900", "young,Total,400\nyoung,Total,500"])
def test_a_total_with_only_some_of_its_parts_is_refused(tmp_path, totals):
    with pytest.raises(
        InputError, match="young has 900 in rows that are labelled as totals, and 400"
    ):
        by_age(tmp_path, FINER + totals)


def test_a_total_under_another_name_is_pointed_out(tmp_path, caplog):
    by_age(tmp_path, "age,people\nold,500\nyoung,400\nchild,100")
    assert "half of" not in caplog.text
    by_age(tmp_path, "age,people\nold,600\nyoung,400\nCanada,1000")
    assert "'Canada' has no answers, and holds half of the population" in caplog.text


def test_a_cell_may_be_called_average(tmp_path):
    frame = panel().with_columns(pl.col("age").replace({"young": "Average", "old": "Good"}))
    census = "age,people\nGood,500\nAverage,300\nPoor,200\n"
    table = PosteriorTable(BetaBinomial(), by="age")
    table.update_many(frame, "x")
    for found in (
        population(config(tmp_path, frame, census, by=["age"])),
        poststratify(table, pl.read_csv(census.encode()), "people"),
    ):
        assert found.select("left_out", "unanswered").row(0) == pytest.approx((0, 0.2))
