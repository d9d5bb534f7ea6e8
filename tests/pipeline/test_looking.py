"""`show --key`, and `check` on a followed file."""

import gzip
from pathlib import Path

import pytest

from stream_bayes import api, run
from stream_bayes.cli.states import show
from stream_bayes.errors import InputError
from tests.pipeline.making import config, read

LINE = '10.0.0.1 - - [01/Jan/2024:10:00:00 +0000] "GET /a HTTP/1.1" 200 5 "-" "curl"\n'


def shown(*key, model=None):
    show(Path("saved"), "n", Path("key.csv"), model, list(key))
    return read("key.csv").select("model", "n").rows()


@pytest.fixture
def saved():
    rows = ["/a,GET,1", "/a,GET,2", "/a,PUT,3", '"/b,c",GET,4', "route=x,GET,5", ",7,6"]
    Path("in.csv").write_text("\n".join(["route,method,x", *rows, ""]))
    keys = {"one": ["route"], "two": ["route", "method"], "all": []}
    models = {name: {"type": "normal_gamma", "value": "x", "by": by} for name, by in keys.items()}
    run({"sources": config()["sources"], "models": models, "sinks": [], "save": "saved"})


def test_a_key_is_found_however_it_is_typed(saved):
    assert shown("/a") == shown("route=/a") == [("one", 3), ("two", 2), ("two", 1)]
    for typed in (["/a", "GET"], ["/a, GET"], ["method=GET", "route=/a"], ["route=/a,method=GET"]):
        assert shown(*typed) == [("two", 2)]
    for whole in ("/b,c", "route=x", ""):
        assert shown(whole) == [("one", 1), ("two", 1)]
    assert shown("method=PUT") == shown("", "7") == [("two", 1)]
    assert shown("/a", model="one") == [("one", 3)]


def test_a_missing_key_gets_near_matches(saved):
    with pytest.raises(InputError, match=r"no key '/a,GOT'. Did you mean '/a,GET'"):
        shown("/a", "GOT")
    with pytest.raises(InputError, match="No model has keys"):
        shown("/a", model="all")


def followed(name, content, model=None, **source):
    if content is not None:
        Path(name).write_text(content)
    source = {"type": "file", "path": name, "follow": True, **source}
    return config(model, sources={"data": source}, checkpoint="state")


@pytest.mark.parametrize("start", ["beginning", "end"])
@pytest.mark.parametrize(
    ("name", "content", "source", "says"),
    [
        ("in.csv", "key,xs\na,1\n", {}, "Did you mean 'xs'"),
        ("in.csv", "key,xs\n", {}, "Did you mean 'xs'"),
        ("in.jsonl", '{"key": "a", "xs": 1}\n', {}, "Did you mean 'xs'"),
        ("in.jsonl", '{"keys": "a", "x": 1}\n', {}, "Did you mean 'keys'"),
        ("in.log", "key=a xs=1\n", {"format": "logfmt"}, "Did you mean 'xs'"),
        ("in.csv", "key,x\na,fast\na,slow\n", {}, "none of the first 2 rows"),
        ("in.log", LINE, {"pattern": r"^(?<key>\w+) (?<x>\d+)$"}, "none of the first 1 rows"),
    ],
)
def test_check_finds_a_wrong_column_in_a_followed_file(name, content, source, says, start):
    with pytest.raises(InputError, match=says):
        api.check(followed(name, content, start=start, **source))


@pytest.mark.parametrize(
    ("content", "says"),
    [
        (None, "no rows yet"),
        ("", "no rows yet"),
        ("ke", "no rows yet"),
        ("key,x\n", ""),
        ("key,x\na,\n", "1 missing"),
        ("key,x\na,1\na,oops\na,half a li", ""),
    ],
)
def test_check_passes_a_log_that_a_run_would_follow_and_takes_nothing(content, says, caplog):
    api.check(followed("in.csv", content))
    assert says in caplog.text
    assert {path.name for path in Path().iterdir()} <= {"in.csv"}


def test_check_reads_an_earlier_log_while_the_new_one_is_empty():
    Path("in.log.2.gz").write_bytes(gzip.compress(LINE.encode()))
    Path("in.log").touch()
    api.check(followed("in.log*", None, {"value": "bytes", "by": "route"}, format="combined"))
    with pytest.raises(InputError, match="Did you mean 'route'"):
        api.check(followed("in.log*", None, {"value": "bytes", "by": "rout"}, format="combined"))
