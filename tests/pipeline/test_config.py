import json
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import yaml

from stream_bayes import run
from stream_bayes.config.run import load_config
from stream_bayes.config.schema import json_schema
from stream_bayes.errors import ConfigError
from tests.pipeline.making import CONFIGS, read
from tests.support import cli

SOURCE = "sources:\n  data: {type: file, path: in.csv}\n"
MODEL = "model:\n  type: normal_gamma\n  value: x\n"


def loaded(text):
    Path("run.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_config("run.yaml")


def test_a_fields_type_decides_what_a_scalar_is():
    Path("in.csv").write_text("on,010,x\nNO,010,1\nNO,10,5\nSE,010,7\n")
    loaded(
        "sources:\n  2020: {type: file, path: in.csv, follow: no, where: {on: NO, 010: 010}}\n"
        f"{MODEL}  by: [on, 010]\n  window: 1e3\n  prior: {{kappa: 1e-3}}\n"
        "sinks: [{type: file, path: out.jsonl, columns: kappa}]\n"
    )
    run("run.yaml")
    row = json.loads(Path("out.jsonl").read_text())
    assert row == {"source": "2020", "on": "NO", "010": "010", "kappa": 1.001}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows(encoding):
    assert loaded((SOURCE + MODEL).replace("\n", "\r\n").encode(encoding)).model.value == "x"


def test_anchors_and_merges():
    sources = (
        "x-base: &base {type: survey, size: 7}\nsources:\n  a: {<<: *base, size: 9}\n  b: *base\n"
    )
    assert [source.size for source in loaded(sources + MODEL).sources.values()] == [9, 7]


def test_paths_start_at_the_configs_folder():
    Path("sub").mkdir()
    Path("sub/in.csv").write_text("x\n3\n")
    Path("sub/run.yaml").write_text(SOURCE + MODEL + "sinks: [{type: file, path: o/out.csv}]")
    run("sub/run.yaml")
    assert read("sub/o/out.csv")["mean"].to_list() == [3]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (MODEL + "  value: y\n", "line 6: 'value' is already set on line 5"),
        (
            MODEL + "  half_live: 3\n",
            "line 6: model.half_live: unknown key. Did you mean 'half_life'",
        ),
        (MODEL + "sink: []\n", "line 6: sink: unknown key. Did you mean 'sinks'"),
        (MODEL + "sinks:\n- type: file\n  paht: a.csv\n", "line 8: sinks.0.paht: .*mean 'path'"),
        (MODEL + "sinks:\n- type: consol\n", "line 7: .*Did you mean 'console'"),
        (MODEL + "sinks:\n- path: a.csv\n", "line 7: .*needs a `type`"),
        ("model: {type: normal_gama, value: x}", "line 3: .*Did you mean 'normal_gamma'"),
        ("model: {type: normal_gamma}", "model.value: is missing"),
        (MODEL + "  prior: {kapa: 1}\n", "line 6: .*Did you mean 'kappa'"),
        (MODEL + "  prior: {kappa: -1}\n", "line 6: .*at least 0"),
        (MODEL + "  weight: w\n", "say what the weights are"),
        (MODEL + "  trials: n\n", "normal_gamma takes no `trials`"),
        (MODEL + "  time_format: days\n", "needs a `time` column"),
        (MODEL + "  half_life: -3\n", "above 0"),
        (MODEL + "  half_life: 3\n  window: 3\n", "either half_life or window"),
        (MODEL + "  window: 2.5\n", "line 6: model.window"),
        ("model:\n  type:\u00a0normal_gamma\n  value: x\n", "line 5: .*no-break spaces"),
        ("model: {type: NORMAL_GAMMA, value: x}", "Did you mean 'normal_gamma'"),
        (MODEL + "\tby: a\n", "line 6: .*not tabs"),
        (MODEL + "  by: ${NOT_SET_ANYWHERE}\n", "line 6: .*NOT_SET_ANYWHERE is not set"),
        (MODEL + "expire_after: 1h\n", "no `by`"),
    ],
)
def test_a_mistake_is_traced_to_its_line(text, expected):
    with pytest.raises(ConfigError, match=expected):
        loaded(SOURCE + text)


def test_secrets_reach_no_message_and_no_file(monkeypatch):
    monkeypatch.setenv("TOKEN", "hunter2-s3cret")
    Path("hunter2-s3cret").mkdir()
    Path("hunter2-s3cret/in.csv").write_text("x,team\n1,a\noops,a\n")
    source = "{type: file, path: '${TOKEN}/in.csv', where: {team: [a, '${TOKEN}']}}"
    sinks = "sinks: [{type: file, path: out/rows.csv}]\ncheckpoint: out/state\n"
    loaded(f"sources:\n  data: {source}\n{MODEL}{sinks}on_error: ${{UNSET:-skip}}\n")
    done = cli("run", "run.yaml")
    assert "${TOKEN}/in.csv, line 3" in done.stderr
    written = [path.read_bytes() for path in Path("out").rglob("*") if path.is_file()]
    assert len(written) >= 3
    assert not any(b"hunter2" in content for content in [*written, done.stderr.encode()])


def alias_bomb():
    levels = [f"x-{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 14)]
    return "\n".join(["x-0: &a0 boom", *levels])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (alias_bomb(), "more than 100,000 values"),
        ("a: &a [*a]", "nested more than 32 deep"),
        ("a: " + "[" * 100_000, "nested more than 32 deep"),
        ("a: " + "b" * 2_000_000, "over 1 MiB"),
    ],
    ids=["aliases", "a loop", "nesting", "size"],
)
def test_a_config_past_a_limit_is_refused_in_little_time_and_memory(text, expected):
    Path("run.yaml").write_text(text)
    code = (
        "import resource as r, pathlib; from stream_bayes.config.document import read_yaml;"
        "r.setrlimit(r.RLIMIT_AS, (1 << 28,) * 2); r.setrlimit(r.RLIMIT_CPU, (10, 10));"
        "read_yaml(pathlib.Path('run.yaml'))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert expected in done.stderr.splitlines()[-1]


def test_the_schema_takes_the_examples_and_refuses_a_slip():
    validator = jsonschema.Draft202012Validator(json_schema())
    for path in CONFIGS.glob("*.yaml"):
        validator.validate(yaml.safe_load(path.read_text()))
    assert not validator.is_valid(yaml.safe_load(SOURCE.replace("path", "paht") + MODEL))
