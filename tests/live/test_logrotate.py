"""The follower under the real logrotate, and behind links."""

import gzip
import itertools
import os
import time

import pytest

from stream_bayes.sources.follow import tracker
from tests.live.rotation import logrotate
from tests.live.test_follow import append, both_ways, follow, lines, log  # noqa: F401

# ruff: noqa: F811

# `{n}` stands in for the day changing between rotations.
NAMINGS = [
    "",
    "start 0",
    "start 9",
    "extension .log",
    "addextension .old",
    "addextension .log",
    "addextension _done",
    "dateext; dateformat -%Y%m%d{n}",
    "dateext; dateformat %Y%m%d{n}",
    "dateext; dateformat .%Y-W%V-{n}",
    "dateext; dateformat -day-%s{n}",
    "dateext; dateformat _%Y-%m-%d_{n}; extension .log",
    "dateext; dateformat -%Y%m%d{n}; addextension .txt",
    "olddir old; createolddir",
    "olddir before; createolddir; addextension .old",
    "olddir ../kept; createolddir; extension .log",
    "olddir ../kept; createolddir; dateext; dateformat -%s{n}",
]
WAYS = ["create", "nocreate", "copytruncate", "copy"]
PACKINGS = ["nocompress", "compress", "compress; delaycompress"]
PATTERNS = ["app.log", "app*", "*.log", "../links/app.log"]
CROSSED = list(itertools.product(NAMINGS, WAYS, PACKINGS, PATTERNS))


@pytest.mark.parametrize(
    ("naming", "way", "packing", "pattern"),
    CROSSED if os.environ.get("EVERY_ROTATION") else CROSSED[::13],
)
def test_each_row_counts_once(follow, tmp_path, monkeypatch, caplog, naming, way, packing, pattern):
    monkeypatch.setattr(tracker, "COPY_SECONDS", -1)
    path, numbers, days = tmp_path / "logs/app.log", itertools.count(), itertools.count()
    path.parent.mkdir()
    (tmp_path / "links").mkdir()
    (tmp_path / "links/app.log").symlink_to(path)

    def write():
        time.sleep(0.005)  # a file's time moves in steps of up to 4 ms
        append(path, lines(next(numbers), next(numbers)))

    def rotate():
        options = f"{naming}; {way}; {packing}; rotate 3".format(n=next(days))
        logrotate(path, *options.split("; "))

    if not pattern.count("*"):  # a generation from before the first run, never to be read
        append(path, lines(-1))
        rotate()
        path.unlink(missing_ok=True)
    write()
    tail = follow(pattern.removeprefix("../") if "/" in pattern else f"logs/{pattern}")
    rows = tail.settle()
    for rotations, stopped in [(1, False), (2, True), (1, False), (2, False), (1, True)][
        len(naming) % 2 :
    ]:
        if stopped:
            tail.stop()
        for _ in range(rotations):
            write()
            rotate()
        write()
        rows += tail.settle()
    assert rows == list(range(next(numbers)))
    assert (tail.malformed, caplog.text) == ([], "")


@both_ways
@pytest.mark.parametrize("pattern", ["containers/*.log", "**/*.log", "**/*.log*"])
def test_rotation_as_the_kubelet_does_it(follow, tmp_path, pattern, stopped, caplog):
    (tmp_path / "containers").mkdir()
    logs = [tmp_path / f"pods/ns_{pod}_uid/app/0.log" for pod in ("a", "b")]
    for number, path in enumerate(logs):
        path.parent.mkdir(parents=True)
        append(path, lines(100 * number))
        (tmp_path / f"containers/pod{number}_ns_app-3f2a.log").symlink_to(path)
    tail, path, previous = follow(pattern), logs[0], None
    rows = tail.settle()

    def look():
        return tail.stop() or [] if stopped else tail.settle()

    rows += look()
    for number in (1, 2, 3):
        if previous:
            draft = previous.with_name(f"{previous.name}.tmp")
            draft.write_bytes(gzip.compress(previous.read_bytes()))
            rows += look()
            draft.rename(f"{previous}.gz")
            previous.unlink()
        time.sleep(0.005)
        append(path, lines(number))
        previous = path.rename(f"{path}.20270104-16100{number}")
        rows += look()  # the link leads nowhere
        path.touch()
    append(path, lines(4))
    append(logs[1], lines(101))
    rows += tail.settle()
    assert [row for row in rows if row < 100] == [0, 1, 2, 3, 4]
    assert [row for row in rows if row >= 100] == [100, 101]
    assert (tail.malformed, caplog.text) == ([], "")


@both_ways
@pytest.mark.parametrize("name", ["a-current.log", "z-current.log"])
def test_a_pattern_that_matches_a_link_and_its_target(follow, log, name, stopped, caplog):
    append(log, lines(1))
    tail = follow("*.log")
    rows = tail.settle()
    log.with_name(name).symlink_to(log.name)
    for number in (2, 4):
        rows += tail.settle()
        if stopped:
            tail.stop()
        append(log, lines(number))
        logrotate(log, "copytruncate", "compress")
        append(log, lines(number + 1))
    assert rows + tail.settle() == [1, 2, 3, 4, 5]
    assert not caplog.text


def test_what_passed_for_a_copy_is_read_once_it_goes_its_own_way(follow, tmp_path, monkeypatch):
    monkeypatch.setattr(tracker, "COPY_SECONDS", -1)
    append(tmp_path / "data.csv", b"id\n1\n")
    tail = follow("*.csv")
    assert tail.settle() == [1]
    append(tmp_path / "data-2.csv", b"id\n")
    assert tail.settle() == []
    append(tmp_path / "data-2.csv", b"2\n")
    assert tail.settle() == [2]


def test_other_logs_nearby_are_not_taken_for_generations(follow, log):
    append(log, lines(1))
    tail = follow()
    assert tail.settle() == [1]
    tail.stop()
    log.rename(f"{log}.1")
    (log.parent / "other").mkdir()
    for name in ("app2.log", "app-worker-20270104.log", "app.log.1.md5", "other/app.log.1"):
        append(log.parent / name, lines(9))
    append(log, lines(2))
    assert tail.settle() == [2]
