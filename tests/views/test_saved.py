import numpy as np
import polars as pl
import pytest

from stream_bayes import run
from stream_bayes.cli.plot import plot
from stream_bayes.errors import StreamBayesError
from tests.support import cli
from tests.views.support import config_of, data_of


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
    assert saved["axes"] == own["axes"]
    assert own["axes"]["kind"] == "moment"
    assert {row[1] for row in saved["rows"]} == {row[1] for row in own["rows"]}
    assert "rebuilt" in saved["caveat"]
    if family == "dirichlet_categorical":
        assert "as of its own last row" in saved["caveat"]
        return
    assert saved["rows"] == own["rows"]
    for identity, chart in own["charts"].items():
        again = saved["charts"][identity]
        assert (again["x"], again["mean"]) == (chart["x"], chart["mean"])
        heights = (c["densities"][-1]["heights"] for c in (again, chart))
        assert np.allclose(*heights, atol=1)


def test_keys_that_look_like_days_are_not_taken_for_a_time(tmp_path):
    table = {"key": np.repeat([1, 2, 3], 20), "x": np.arange(60) % 7}
    own, saved = both_reports(tmp_path, table)
    assert saved["total"] == own["total"] == 3


def test_an_ambiguous_time_is_neither_guessed_nor_taken_for_a_key(tmp_path):
    table = {"day": ["01/02/2026", "02/02/2026", "03/02/2026"], "x": [1, 2, 4]}
    _, saved = both_reports(tmp_path, table, model={"time": "day", "time_format": "%d/%m/%Y"})
    assert (saved["total"], saved["axes"]["kind"]) == (1, "step")


def test_a_file_with_few_columns_says_what_is_approximate(tmp_path):
    x = np.random.default_rng(0).normal(size=400)
    _, saved = both_reports(tmp_path, {"x": x}, columns=["mean", "variance"])
    (chart,) = saved["charts"].values()
    assert "normal approximations" in saved["caveat"]
    assert chart["x"][-1] == 400
    assert chart["upper"][-1] == pytest.approx(x.mean() + 1.96 * x.std() / 20, abs=1e-3)


def test_events_survive_the_file(tmp_path):
    x = np.random.default_rng(0).normal(size=600) + 8 * (np.arange(600) >= 300)
    alerts = [{"name": "<high>", "above": 4}]
    own, saved = both_reports(tmp_path, {"x": x}, changes={"restart": True}, alerts=alerts)
    assert saved["events"] == own["events"]
    assert "alert: <high>" in str(own["events"])
    assert "change point" in str(own["events"])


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
    assert [chart["mean"] for chart in data_of(tmp_path / "t.html")["charts"].values()] == [
        [10, 20]
    ]
