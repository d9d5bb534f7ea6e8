"""The shipped configs and the published figures, through the command line."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import polars as pl
import pytest

from stream_bayes import BetaBinomial, PosteriorTable
from stream_bayes.cli import examples
from tests.pipeline.making import CONFIGS, as_file, config, read
from tests.support import cli


def run_example(name):
    assert cli("init", name).returncode == 0
    done = cli("run", f"{name}.yaml")
    assert done.returncode == 0, done.stderr
    return done


def test_daily_scores():
    done = run_example("daily_scores")
    rows = read("out/daily_scores.csv")
    assert rows["mean"].to_list() == pytest.approx([9 / 12, 18 / 22, 25 / 32, 34 / 42, 44 / 52])
    assert rows.select("day", "alpha", "beta").row(-1) == (5, 44, 8)
    assert "0.8462" in done.stdout
    assert "5 rows read, 5 used, 0 missing, 0 refused" in done.stderr
    assert Path("out/daily_scores.png").read_bytes().startswith(b"\x89PNG")


def test_two_surveys(shared_data):
    run_example("two_surveys")
    last = read("out/two_surveys.csv").filter(step=100).select("mean", "variance", "noise_variance")
    assert last.row(0) == pytest.approx((4.956417, 0.00275520, 0.272819), rel=3e-6)
    assert last.row(1) == pytest.approx((3.968516, 0.00187893, 0.186050), rel=3e-6)

    prior = "mu=0,kappa=1,alpha=1,beta=1"
    options = ["--model", "normal_gamma", "--value", "answer", "--by", "survey", "--prior", prior]
    cli("fit", shared_data / "two-surveys.csv", *options, "--rows", "final", "--output", "f.csv")
    assert read("f.csv")["mean"].to_list() == pytest.approx(last["mean"].to_list(), rel=1e-12)


def test_the_sparse_survey_covers_the_truth_and_the_large_one_misses_it():
    run_example("sparse_vs_biased")
    rows = read("out/sparse_vs_biased.csv")
    sparse, large = (rows.filter(source=name).row(-1, named=True) for name in ("sparse", "large"))
    assert 12 <= sparse["n"] <= 18
    assert sparse["lower"] < 5 < sparse["upper"]
    assert large["upper"] < sparse["lower"]


def test_approval_polls_fade_by_the_day():
    from river.datasets import TrumpApproval

    run_example("approval_polls")
    days = [x for x, _ in TrumpApproval()]
    weights = [0.5 ** ((days[-1]["ordinal_date"] - x["ordinal_date"]) / 14) for x in days]
    expected = sum(w * x["gallup"] for w, x in zip(weights, days, strict=True)) / sum(weights)
    assert read("out/approval_polls.csv")["mean"][-1] == pytest.approx(expected, rel=1e-12)


@pytest.mark.parametrize("name", sorted(path.stem for path in CONFIGS.glob("*.yaml")))
def test_init_serves_all_that_an_example_needs(name):
    cli("init", f"{name}.yaml")
    before = sorted(Path().iterdir())
    done = cli("check", f"{name}.yaml")
    assert done.returncode == 0, done.stderr
    assert sorted(Path().iterdir()) == before


def test_what_a_run_leaves_among_the_examples_is_neither_served_nor_shipped(monkeypatch):
    checkout = Path(shutil.copytree(CONFIGS, "configs")).resolve()
    for left in ("out/rows.csv", "state/lock", "daily_scores.rejects.jsonl", "daily_scores.c"):
        (checkout / left).parent.mkdir(exist_ok=True)
        (checkout / left).touch()
    monkeypatch.setattr(examples, "EXAMPLES", checkout)
    for path in checkout.glob("*.yaml"):
        examples.init(path.name)
    served = {path.name for path in Path().iterdir()} - {"configs"}
    project = tomllib.loads((CONFIGS.parent / "pyproject.toml").read_text())
    shipped = project["tool"]["hatch"]["build"]["targets"]["wheel"]["force-include"]
    assert shipped == {f"configs/{name}": f"stream_bayes/examples/{name}" for name in served}


@pytest.mark.parametrize("command", ["schema", "init", "run daily_scores.yaml"])
def test_commands_work_where_there_is_no_fcntl(command):
    examples.init()
    code = "import sys; sys.modules['fcntl'] = None; from stream_bayes.cli import main; main()"
    subprocess.run([sys.executable, "-c", code, *command.split()], check=True)


def test_init_keeps_a_file_that_was_edited():
    Path("daily_scores.csv").write_text("mine")
    assert "already here" in cli("init").stderr
    assert Path("daily_scores.csv").read_text() == "mine"
    assert not Path("daily_scores.yaml").exists()


@pytest.mark.parametrize(
    ("model", "value", "published", "tolerance"),
    [
        ("beta_binomial", "rightcall", "Races Called Correctly", 1e-8),
        ("normal_gamma", "error", "Simple Average Error", 0.01),
    ],
)
def test_all_pollsters_as_published(shared_data, model, value, published, tolerance):
    # A checkpoint makes a run use the compiled loops however short it is.
    options = ["--model", model, "--value", value, "--by", "pollster_rating_id"]
    options += ["--columns", "n,mean,alpha", "--rows", "final", "--checkpoint", "state"]
    done = cli("fit", shared_data / "raw-polls.csv", *options, "--output", "out.csv")
    assert done.returncode == 0, done.stderr
    ratings = read(shared_data / "pollster-ratings.csv")
    both = read().join(ratings, left_on="pollster_rating_id", right_on="Pollster Rating ID")
    assert len(both) == 517
    assert (both["n"] == both["Polls Analyzed"]).all()
    ours = (pl.col("alpha") - 1) / pl.col("n") if model == "beta_binomial" else pl.col("mean")
    assert both.select((ours - pl.col(published)).abs().max()).item() < tolerance


def test_a_short_run_loads_no_heavy_library():
    Path("in.csv").write_text("key,x\na,1\na,2\na,4\n")
    settings = config()
    settings["sinks"].append({"type": "console"})
    heavy = "{'numba', 'scipy', 'river', 'matplotlib', 'pandas'}"
    code = (
        f"import sys, stream_bayes as s; s.run(sys.argv[1]); assert not {heavy} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, as_file(settings)], check=True)


def test_the_console_gives_an_audits_verdict():
    assert "these 10,000 answers are worth 6." in run_example("audited_interviewers").stdout


def test_fit_with_a_learned_prior_writes_the_estimates_that_it_shows(shared_data):
    tumours = pl.read_csv(shared_data / "rat-tumors.csv", comment_prefix="#")[:70].with_row_index(
        "group"
    )
    tumours.write_csv("in.csv")
    options = ["--model", "beta_binomial", "--value", "y", "--trials", "K", "--by", "group"]
    cli("fit", "in.csv", *options, "--learn-prior", "--output", "out.csv")
    table = PosteriorTable(BetaBinomial(), by="group", learn_prior=True)
    table.update_many(tumours, "y", trials="K")
    assert read()["mean"].to_list() == pytest.approx(table.to_frame()["mean"].to_list())
    # Averaging over the prior's strength moves it a little from the published fit's.
    assert read()["mean"][0] == pytest.approx(2.3048 / (2.3048 + 14.0797 + 20), rel=0.05)
