import subprocess
import sys

import pytest

from stream_bayes.api import check, run
from stream_bayes.errors import ConfigError, InputError
from tests.support import ROOT

CONFIG = {
    "sources": {"a": {"type": "file", "path": f"{ROOT}/configs/daily_scores.csv"}},
    "model": {"type": "beta_binomial", "value": "correct", "trials": "total"},
    "engine": {"type": "spark", "master": "local[1]"},
}
FROM_THE_END = {"type": "file", "path": "in/*.csv", "follow": True, "start": "end"}


@pytest.fixture
def no_session(pyspark_installed, monkeypatch):
    for module in ("backfill", "stream"):
        monkeypatch.setattr(f"stream_bayes.spark.{module}.session", None)


@pytest.mark.parametrize("command", [run, check])
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"engine": {"type": "spark", "master": "head:7077"}}, "engine.master"),
        ({"changes": True}, "`changes`: analyses"),
        ({"sources": {"a": {"type": "stdin"}}}, "cannot share a stdin source"),
        ({"sources": {"a": {"type": "file", "path": "a.csv", "follow": True}}}, "whole files"),
        ({"sources": {"a": {"type": "file", "path": "a.csv", "record": "r"}}}, "`record`"),
        ({"sources": {"a": {"type": "kafka", "topic": "t", "group": "g"}}}, "`group`"),
        ({"sinks": [{"type": "plot", "path": "a.png"}]}, "the plot sink"),
        ({"sinks": [{"type": "file", "path": "-"}]}, "standard output"),
        ({"sinks": [{"type": "console", "every": 10}]}, "the console's `every`"),
        ({"checkpoint": "state", "checkpoint_every": "1m"}, "`checkpoint_every`"),
        ({"sources": {"a": FROM_THE_END}, "save": "a.zip"}, "`start: end`"),
        ({"checkpoint": "state", "start_from": "a.zip"}, "`start_from`"),
        ({"model": CONFIG["model"] | {"by": "d", "time": "d"}, "expire_after": "1d"}, "one clock"),
    ],
)
def test_refused_before_spark_starts(no_session, command, change, reason):
    with pytest.raises(ConfigError, match=reason):
        command(CONFIG | change)


def test_a_wrong_column_is_found_before_spark_starts(no_session):
    assert check(CONFIG).endswith("on Spark.")
    with pytest.raises(InputError, match="Did you mean 'correct'"):
        run(CONFIG | {"model": CONFIG["model"] | {"value": "corect"}})


def test_a_missing_extra_or_java_is_named(no_session, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    with pytest.raises(ConfigError, match="needs Java"):
        check(CONFIG)
    monkeypatch.setitem(sys.modules, "pyspark", None)
    with pytest.raises(ConfigError, match=r"\.\[spark\]"):
        check(CONFIG)


def test_the_embedded_engine_never_imports_spark():
    config = CONFIG | {"engine": None}
    code = (
        f"import sys, stream_bayes; stream_bayes.run({config}); assert 'pyspark' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True)
