"""Logs and derived columns, cut into splits, against one pass in the embedded engine."""

import json

import pytest

from stream_bayes.api import check
from stream_bayes.errors import ConfigError
from tests.spark.runs import ON_SPARK, run_both

pytestmark = pytest.mark.usefixtures("pyspark_installed")


def access_lines(count):
    for n in range(count):
        late = n // 10 + 60 - n * 7 % 59
        when = f"17/May/2015:10:{late // 60:02}:{late % 60:02} +0000"
        line = f'::1 - - [{when}] "GET /k{n % 5}/{n} HTTP/1.1" 200 {n % 97} "-" "{"x" * 150}"'
        yield line[:-9] if n == 7 else line


def test_formats_envelopes_and_derive(tmp_path, spark):
    (tmp_path / "a.log").write_text("".join(f"{line}\n" for line in access_lines(12_000)))
    halves = (half for line in access_lines(6000) for half in (line[:50], line[50:] + "\n"))
    (tmp_path / "b.log").write_text("".join(json.dumps({"log": half}) + "\n" for half in halves))
    derive = {"key": "split_part(route, '/', 2)", "x": "bytes / 1024"}
    source = {"type": "file", "format": "combined", "derive": derive}
    sources = {
        "a": source | {"path": tmp_path / "a.log"},
        "b": source | {"path": tmp_path / "b.log", "envelope": "docker"},
    }
    model = {"type": "normal_gamma", "value": "x", "by": "key", "time": "time", "window": 9}
    config = {"sources": sources, "model": model, "sinks": [{"path": "out.csv"}]}
    assert [each.refused for each in run_both(tmp_path, config).counts.values()] == [1, 1]


def test_the_time_of_arrival_is_refused(tmp_path):
    source = {"type": "file", "path": tmp_path / "*.log", "follow": True}
    model = {"type": "normal_gamma", "value": "x", "half_life": "1h"}
    with pytest.raises(ConfigError, match="time of arrival"):
        check(ON_SPARK | {"sources": {"a": source}, "model": model})
