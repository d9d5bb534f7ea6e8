import numpy as np
import polars as pl
import pytest

from stream_bayes import run
from stream_bayes.cli.plot import plot
from stream_bayes.errors import StreamBayesError
from tests.support import cli
from tests.views.support import ERROR_RATE, config_of, data_of, report_to, services


def both_reports(folder, table, name="rows.csv", columns=None, **options):
    """The run's own report, and the one made afterwards from its trajectory."""
    sinks = [
        {"type": "report", "path": str(folder / "own.html")},
        {"type": "file", "path": str(folder / name), "columns": columns},
    ]
    run(config_of(folder, table, sinks, **options))
    plot(folder / name)
    return data_of(folder / "own.html"), data_of(folder / "rows.html")


@pytest.mark.parametrize(
    ("name", "family"),
    [
        ("rows.csv", "normal_gamma"),
        ("rows.jsonl", "beta_binomial"),
        ("rows.parquet", "gamma_poisson"),
        ("rows.csv", "dirichlet_categorical"),
    ],
)
def test_a_saved_trajectory_gives_the_run_s_own_report(tmp_path, name, family):
    random = np.random.default_rng(0)
    days = np.datetime64("2026-01-01") + np.arange(3000) // 10
    keys = random.choice(["007", "=1+1", "NA"], 3000)
    table = {"key": keys, "day": days.astype(str), "x": random.binomial(1, 0.2, 3000)}
    own, saved = both_reports(tmp_path, table, name, model={"type": family, "time": "day"})
    assert saved["holds"]["0"]["axis"] == own["holds"]["0"]["axis"]
    assert own["holds"]["0"]["axis"]["kind"] == "moment"
    assert sorted(row["key"] for row in saved["rows"]) == sorted(row["key"] for row in own["rows"])
    assert "rebuilt" in saved["model"]["caveat"]
    if family == "dirichlet_categorical":
        assert "as of its own last row" in saved["model"]["caveat"]
        return
    assert saved["rows"] == own["rows"]
    for again, chart in zip(saved["charts"], own["charts"], strict=True):
        assert again["history"]["x"] == chart["history"]["x"]
        assert again["history"]["mean"] == chart["history"]["mean"]
        heights = (c["densities"][-1]["heights"] for c in (again, chart))
        assert np.allclose(*heights, atol=1)


def test_keys_that_look_like_days_are_not_taken_for_a_time(tmp_path):
    table = {"key": np.repeat([1, 2, 3], 20), "x": np.arange(60) % 7}
    own, saved = both_reports(tmp_path, table)
    assert len(saved["rows"]) == len(own["rows"]) == 3


def test_an_ambiguous_time_is_neither_guessed_nor_taken_for_a_key(tmp_path):
    table = {"day": ["01/02/2026", "02/02/2026", "03/02/2026"], "x": [1, 2, 4]}
    _, saved = both_reports(tmp_path, table, model={"time": "day", "time_format": "%d/%m/%Y"})
    assert (len(saved["rows"]), saved["holds"]["0"]["axis"]["kind"]) == (1, "step")


def test_a_file_with_few_columns_says_what_is_approximate(tmp_path):
    x = np.random.default_rng(0).normal(size=400)
    _, saved = both_reports(tmp_path, {"x": x}, columns=["mean", "variance"])
    chart = saved["charts"][0]["history"]
    assert "normal approximations" in saved["model"]["caveat"]
    assert chart["step"][-1] == 400
    assert chart["upper"][-1] == pytest.approx(x.mean() + 1.96 * x.std() / 20, abs=1e-3)


@pytest.mark.parametrize(("minutes", "is_open"), [(330, True), (500, False)])
def test_events_survive_a_file_that_has_their_ends(tmp_path, minutes, is_open):
    columns = ["step", "n", "mean", "changed", "change_step", "alert", "alert_ended"]
    model = ERROR_RATE | {"alerts": [*ERROR_RATE["alerts"], {"when": "changed"}]}
    own, saved = both_reports(tmp_path, services(minutes), columns=columns, model=model)
    assert saved["events"] == [event | {"words": None} for event in own["events"]]
    assert {event["rule"] for event in saved["events"]} == {None, "changed", "error rate above 2%"}
    assert saved["model"]["alerts"] == own["model"]["alerts"] == is_open


def test_a_file_without_the_ends_claims_no_all_clear(tmp_path):
    _, saved = both_reports(tmp_path, services(330), model=ERROR_RATE)
    assert not saved["model"]["watched"]
    assert saved["overview"]["findings"][0]["event"]["end_step"] is None


@pytest.mark.parametrize("name", ["rows.csv", "rows.parquet", "rows.jsonl", "saved.state", "state"])
def test_several_models_come_back_from_an_output_or_a_state(tmp_path, name):
    sinks = [report_to(tmp_path / "own.html")]
    sinks += [{"type": "file", "path": str(tmp_path / name)}] * name.startswith("rows")
    config = config_of(tmp_path, services(310), sinks, save=str(tmp_path / "saved.state"))
    del config["model"]
    sizes = {"type": "quantile", "q": [0.5, 0.9], "value": "errors"}
    kept = {"checkpoint": str(tmp_path / "state")} if name == "state" else {}
    run(config | kept | {"models": {"sizes": sizes, "errors": ERROR_RATE}})
    plot(tmp_path / name, tmp_path / "again.html")
    for model in (0, 1):
        own, again = (data_of(tmp_path / f"{which}.html", model) for which in ("own", "again"))
        assert again["model"]["name"] == own["model"]["name"]
        means = ({tuple(row["key"]): row["mean"] for row in d["rows"]} for d in (again, own))
        assert next(means) == next(means)
        steps = own["charts"][0]["history"]["step"][-1 if name == "saved.state" else 0 :]
        assert again["charts"][0]["history"]["step"] == steps
    assert again["model"]["alerts"] == (name == "state")  # only that has a record of the ends


def test_the_command_draws_a_figure(tmp_path):
    run(config_of(tmp_path, {"x": [1, 2, 4]}, [{"type": "file", "path": str(tmp_path / "t.csv")}]))
    result = cli("plot", tmp_path / "t.csv", "--output", tmp_path / "t.png", "--truth", "2")
    assert (result.returncode, result.stdout) == (0, "")
    assert (tmp_path / "t.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", None, "cannot read"),
        ("t.csv", "", "empty or damaged"),
        ("t.parquet", "PAR1", "empty or damaged"),
        ("t.jsonl", "{", "empty or damaged"),
        ("t.txt", "", "must end in"),
        ("t.csv", "day,score\n1,2\n", "not a trajectory"),
        ("t.csv", "source,step,mean\n", "no rows"),
        ("t.csv", "source,step,mean\na,1,high\n", "`mean`"),
        ("t.csv", "source,step,mean\na,,1\n", "`step`"),
    ],
)
def test_a_wrong_file_gets_a_message_and_no_output(tmp_path, name, content, message):
    if content is not None:
        (tmp_path / name).write_text(content)
    with pytest.raises(StreamBayesError, match=message):
        plot(tmp_path / name)
    assert {path.name for path in tmp_path.iterdir()} <= {name}


def test_a_folder_of_parquet_parts_is_one_trajectory(tmp_path):
    (folder := tmp_path / "t.parquet").mkdir()
    for step in (1, 2):
        part = pl.DataFrame({"source": "a", "step": step, "mean": 10.0 * step})
        part.write_parquet(folder / f"part-{step:08d}.parquet")
    plot(folder)
    assert [c["history"]["mean"] for c in data_of(tmp_path / "t.html")["charts"]] == [[10, 20]]
