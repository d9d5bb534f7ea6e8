"""A variable's value is in nothing that a run stores or shows."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest

from stream_bayes import run
from tests.live.servers import wait_until
from tests.live.taps import count_lines, running

SECRET = "hunter2-s3cret"
# What version 0.1.0 left after running its run.yaml, with the alert's episode open.
STORED = Path(__file__).parents[1] / "stored" / "alert_name"


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("TOKEN", SECRET)


def leaks(folder):
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return [path.name for path in files if SECRET.encode() in path.read_bytes()]


def alerts():
    return [json.loads(row)["alert"] for row in Path("out/alerts.jsonl").read_text().splitlines()]


def test_names_titles_and_paths_are_masked_in_every_file(caplog):
    Path("run.yaml").write_text("""
        sources:
          data:
            {type: file, path: '${TOKEN}.csv', follow: true, record: out/rows.recording,
             where: {title: '${TOKEN}'}}
        model: {type: normal_gamma, value: x}
        alerts: [{name: 'high ${TOKEN}', when: mean, above: 1}]
        sinks:
          - {type: file, path: out/alerts.jsonl, rows: alerts}
          - {type: plot, path: out/plot.svg, title: 'for ${TOKEN}'}
          - {type: report, path: out/report.html, title: 'for ${TOKEN}'}
        checkpoint: out/state
        save: out/final.state
    """)
    log = Path(f"{SECRET}.csv")
    log.write_text(f"title,x\n{SECRET},5\nother,1,2\n")
    with running("run.yaml"):
        wait_until(lambda: count_lines(Path("out/alerts.jsonl")))
    assert alerts() == ["high ${TOKEN}"]
    assert not leaks("out")
    assert SECRET not in caplog.text

    with log.open("a") as file:
        file.write(f"{SECRET},6\n")
    shutil.copyfile(log, f"{log}.1")
    log.write_text(f"title,x\n{SECRET},7\n")
    with running("run.yaml") as outcome:
        wait_until(lambda: count_lines(Path("out/rows.recording")) == 4)
    assert outcome.result().final()["n"].item() == 3


def test_an_episode_that_was_stored_under_the_secret_goes_on():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    assert SECRET.encode() in zipfile.ZipFile("state/checkpoint.zip").read("state.json")
    with Path("in.csv").open("a") as file:
        file.write("a,6\nb,6\n")
    run("run.yaml")
    rows = [json.loads(row) for row in Path("alerts.jsonl").read_text().splitlines()]
    fired = [(row["key"], row["alert"]) for row in rows]
    assert fired == [("a", f"high {SECRET}"), ("b", "high ${TOKEN}")]
    assert leaks(".") == ["alerts.jsonl"]


def test_a_replay_masks_its_files_names_and_resumes_when_the_variable_changes(monkeypatch):
    Path("run.yaml").write_text("""
        sources: {data: {type: file, path: '${TOKEN}-*.csv'}}
        model: {type: normal_gamma, value: x}
        sinks: [{type: file, path: out/rows.csv}]
        checkpoint: out/state
        save: out/final.state
    """)
    counts = []
    for step, token in enumerate([SECRET, SECRET, "swordfish", SECRET]):
        monkeypatch.setenv("TOKEN", token)
        Path(f"{token}-{step}.csv").write_text(f"x\n{step}\n")
        counts.append(run("run.yaml").final()["n"].item())
        assert not leaks("out")
    assert counts == [1, 2, 3, 4]
