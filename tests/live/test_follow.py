import bz2
import gzip
import itertools
import json
import logging
import os
import random
import shutil

import pytest

from stream_bayes.api import run
from stream_bayes.errors import InputError, StateError
from stream_bayes.sources import follow as follow_module
from stream_bayes.sources.follow import listing, reader, tracker
from tests.live.servers import wait_until
from tests.live.taps import count_lines, running

both_ways = pytest.mark.parametrize("stopped", [False, True], ids=["running", "stopped"])
both_patterns = pytest.mark.parametrize("pattern", ["app.log", "app.log*"])


def lines(*numbers):
    return b"".join(b'{"id": %d, "note": "caf\xc3\xa9"}\n' % number for number in numbers)


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


def pack(path, module=gzip, suffix=".gz"):
    path.with_name(path.name + suffix).write_bytes(module.compress(path.read_bytes()))
    path.unlink()


def copy_and_truncate(path, suffix=".1"):
    shutil.copyfile(path, f"{path}{suffix}")
    os.truncate(path, 0)


@pytest.fixture
def log(tmp_path):
    return tmp_path / "app.log"


@pytest.fixture
def follow(tap, tmp_path, monkeypatch):
    # List the folder at every look, so that three quiet looks mean there is nothing more.
    monkeypatch.setattr(follow_module, "_SHORTEST_LISTING_WAIT", 0)
    monkeypatch.setattr(follow_module, "_LISTING_SHARE_BUSY", 0)
    monkeypatch.setattr(follow_module, "_SHORTEST_WAIT", 0.0002)
    return lambda pattern="app.log", **more: tap(
        type="file", path=tmp_path / pattern, follow=True, **more
    )


@pytest.fixture
def started(follow, log):
    """A follower that has read the rows 1 and 2."""

    def start(pattern="app.log", stopped=False):
        log.write_bytes(lines(1, 2))
        tail = follow(pattern)
        assert tail.settle() == [1, 2]
        if stopped:
            tail.stop()
        return tail

    return start


def test_waits_for_a_file_and_its_folder(follow, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    tail = follow("logs/app.log")
    assert tail.settle() == []
    assert caplog.text.count("logs/app.log yet. Waiting") == 1
    (tmp_path / "logs").mkdir()
    append(tmp_path / "logs/app.log", lines(1))
    assert tail.settle() == [1]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.jsonl", lines(1, 22, 333)),
        ("a.csv", '\ufeffnote,id\r\n"é\r\n€",1\r\n𝄞,22\r\n,333\r\n'.encode()),
    ],
)
@both_ways
def test_a_write_may_end_at_any_byte(follow, tmp_path, name, text, stopped):
    tail, rows = follow(name), []
    for byte in text:
        append(tmp_path / name, bytes([byte]))
        rows += tail.settle()
        if stopped:
            tail.stop()
    assert (rows, tail.malformed) == ([1, 22, 333], [])


def test_a_whole_object_needs_no_line_end(follow, log):
    log.write_bytes(b'{"id": 1}\n{"id": 2}')
    tail = follow()
    assert tail.settle() == [1, 2]
    append(log, b'\n{"id": 3, "inner": {}')
    assert tail.settle() == []
    append(log, b"}\nbroken\n")
    assert tail.settle() == [3]
    assert [refusal.line for refusal in tail.malformed] == [4]


def test_start_end_is_pinned_and_keeps_the_header_and_line_numbers(follow, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 64)
    path = tmp_path / "a.csv"
    path.write_text("x,id\n" + "0,1\n" * 100 + "0,2")
    tail = follow("*.csv", start="end")
    assert tail.settle() == []
    tail.stop()
    append(path, b"2\n1,2,3\n")
    append(tmp_path / "b.csv", b"id\n3\n")
    assert tail.settle() == [22, 3]
    assert [refusal.line for refusal in tail.malformed] == [103]


@both_ways
@both_patterns
def test_rename_with_late_writes(started, log, pattern, stopped, caplog):
    tail = started(pattern, stopped)
    append(log, lines(3))
    old = log.rename(f"{log}.1")
    append(log, lines(4))
    assert tail.settle() == [3, 4]
    append(old, lines(5))
    append(log, lines(6))
    assert tail.settle() == [5, 6]
    assert not caplog.text


@both_ways
@pytest.mark.parametrize("name", ["app-2027-01-02.log", "app.log-20270102", "archive.txt"])
def test_any_new_name_in_the_folder(started, log, name, stopped):
    tail = started(stopped=stopped)
    append(log, lines(3))
    log.rename(log.with_name(name))
    append(log, lines(4))
    assert tail.settle() == [3, 4]
    tail.stop()
    assert tail.settle() == []


@pytest.mark.parametrize("fate", ["moved away", "deleted"])
def test_an_open_file_is_read_to_its_end_and_then_let_go(started, log, fate, monkeypatch, caplog):
    tail = started()
    with log.open("ab", buffering=0) as writer:
        writer.write(lines(3))
        (log.parent / "old").mkdir()
        log.unlink() if fate == "deleted" else log.rename(log.parent / "old/app.log")
        append(log, lines(4))
        assert tail.settle() == [3, 4]
        writer.write(lines(5))
        assert tail.settle() == [5]
    monkeypatch.setattr(tracker, "LINGER_SECONDS", 0)
    assert tail.settle() == []
    assert len(tail.position["followed"]) == 1
    assert not caplog.text


@both_ways
@both_patterns
@pytest.mark.parametrize("regrown", [[4], [4, 5], [4, 5, 6, 7, 8]], ids=len)
def test_copy_and_truncate_however_far_it_regrows(started, log, pattern, regrown, stopped, caplog):
    tail = started(pattern, stopped)
    append(log, lines(3))
    copy_and_truncate(log)
    append(log, lines(*regrown))
    assert tail.settle() == [3, *regrown]
    assert not caplog.text


@both_ways
@pytest.mark.parametrize("pattern", ["app.log", "**/app.log*"])
@pytest.mark.parametrize("way", ["rename", "copy", "pack"])
def test_rotation_into_a_folder_of_old_logs(started, log, pattern, way, stopped, caplog):
    (old := log.parent / "old").mkdir()
    tail = started(pattern, stopped)
    for number in (3, 4):
        append(log, lines(number))
        target = old / f"app.log-{number}"
        shutil.copyfile(log, target) if way == "copy" else log.rename(target)
        log.write_bytes(b"")
        if way == "pack":
            pack(target)
    append(log, lines(5))
    assert tail.settle() == [3, 4, 5]
    assert not caplog.text


def test_a_copy_that_is_packed_during_a_listing_is_no_gap(started, log, monkeypatch, caplog):
    tail, copy = started(stopped=True), log.with_name("app.log.1")
    (log.parent / "app.log.bak").symlink_to("nowhere")
    copy_and_truncate(log)
    pack(copy)
    append(log, lines(3))
    plain_list, races = listing.Listing._list, iter(range(2))

    def list_as_packing_ends(self, folder):
        if next(races, None) is not None:
            copy.write_bytes(lines(1, 2))
        items = plain_list(self, folder)
        copy.unlink(missing_ok=True)
        return items

    monkeypatch.setattr(listing.Listing, "_list", list_as_packing_ends)
    assert tail.settle() == [3]
    assert not caplog.text


def test_a_folder_of_old_logs_is_not_followed_itself(follow, tmp_path):
    (old := tmp_path / "old").mkdir()
    for number, path in enumerate([tmp_path / "a.log", old / "a.log.1", old / "b.log"]):
        append(path, lines(number))
    tail = follow("*.log")
    assert tail.settle() == [0]
    for name in ("a.log", "a.log.2", "c.log"):
        append(old / name, lines(9))
    assert tail.settle() == []


@both_patterns
def test_a_copy_that_is_seen_before_the_truncation(started, log, pattern, caplog):
    tail, copy = started(pattern), log.with_name("app.log.1")
    for length in (0, 10, None):
        copy.write_bytes(log.read_bytes()[:length])
        assert tail.settle() == []
    append(log, lines(3))  # after the copy, so only in the original
    assert tail.settle() == [3]
    log.write_bytes(lines(4))
    assert tail.settle() == [4]
    tail.stop()
    assert tail.settle() == []
    assert not caplog.text


@both_ways
def test_truncation_under_a_writer_that_does_not_append(follow, log, stopped):
    tail = follow()
    with log.open("wb", buffering=0) as writer:
        for first in (0, 1000, 2000):
            writer.write(lines(*range(first, first + 500)))
            assert log.read_bytes().startswith(b"\0") == bool(first)
            assert tail.settle() == list(range(first - 500 * bool(first), first + 500))
            if stopped:
                tail.stop()
            writer.write(lines(*range(first + 500, first + 1000)))
            copy_and_truncate(log, f".{first}")
    assert not tail.malformed


@both_ways
def test_a_table_goes_on_mid_line_with_no_header_after_truncation(follow, tmp_path, stopped):
    path = tmp_path / "a.csv"
    path.write_bytes(b"key;id\nab;1\nc")
    tail = follow("a.csv", columns=("key", "id"))
    assert tail.settle() == [("ab", "1")]
    if stopped:
        tail.stop()
    copy_and_truncate(path)
    append(path, b"d;2\nef;3\ngh;4")
    assert tail.settle() == [("cd", "2"), ("ef", "3")]
    copy_and_truncate(path, ".2")
    append(path, b"id;key\n5;ij\n")
    assert tail.settle() == [("gh", "4"), ("ij", "5")]


def test_a_rotated_table_may_lack_its_last_line_end(follow, tmp_path, monkeypatch):
    path = tmp_path / "a.csv"
    path.write_bytes(b"id\n1\n2")
    tail = follow("a.csv")
    assert tail.settle() == [1]
    path.rename(f"{path}.1")
    assert tail.settle() == []
    monkeypatch.setattr(reader, "SETTLE_SECONDS", 0)
    assert tail.settle() == [2]


def test_a_numbered_file_that_the_pattern_names_waits_for_its_line_end(
    follow, tmp_path, monkeypatch
):
    monkeypatch.setattr(reader, "SETTLE_SECONDS", 0)
    append(tmp_path / "data.csv", b"id\n1\n2")
    append(tmp_path / "data-2.csv", b"id\n3\n4")
    tail = follow("*.csv")
    assert sorted(tail.settle()) == [1, 3]
    append(tmp_path / "data-2.csv", b"4\n")
    assert tail.settle() == [44]


@both_ways
def test_a_reused_inode_is_a_new_file(started, log, stopped, caplog):
    tail = started(stopped=stopped)
    inode = log.stat().st_ino
    log.write_bytes(lines(7, 8, 9))
    assert log.stat().st_ino == inode
    assert tail.settle() == [7, 8, 9]
    assert f"Possible gap: {log}" in caplog.text
    assert "after its line 2" in caplog.text


def test_a_change_beyond_the_first_kilobytes_is_noticed(follow, log):
    log.write_bytes(lines(*range(1000)))
    tail = follow()
    tail.settle()
    again = [*range(500), *range(2000, 3000)]
    log.write_bytes(lines(*again))
    assert tail.settle() == again


def test_a_file_that_vanished_while_stopped_is_a_gap(started, log, caplog):
    tail = started(stopped=True)
    log.unlink()
    assert tail.settle() == []
    assert f"Possible gap: {log} was removed" in caplog.text


@both_ways
def test_a_longer_version_put_in_its_place_is_the_same_file(started, log, stopped):
    tail = started(stopped=stopped)
    draft = log.with_name("draft")
    draft.write_bytes(lines(1, 2, 3))
    draft.replace(log)
    assert tail.settle() == [3]


@both_ways
def test_two_tables_with_the_same_header_and_rows(follow, tmp_path, stopped):
    header = ",".join(f"column{number}" for number in range(1000)) + ",id\n"
    row = "," * 1000 + "%d\n"
    tail = follow("*.csv")
    for name in ("day9.csv", "day10.csv"):
        (tmp_path / name).write_text(header + row % 1)
    assert tail.settle() == [1, 1]
    if stopped:
        tail.stop()
    append(tmp_path / "day10.csv", (row % 3).encode())
    append(tmp_path / "day9.csv", (row % 2).encode())
    (tmp_path / "day11.csv").write_text(header + row % 1 + row % 4)
    assert tail.settle() == [2, 3, 1, 4]


@both_patterns
@pytest.mark.parametrize(("module", "suffix"), [(gzip, ".gz"), (bz2, ".bz2")])
def test_several_rotations_and_packing_while_stopped(started, log, pattern, module, suffix, caplog):
    tail = started(pattern, stopped=True)
    append(log, lines(3))
    pack(log.rename(f"{log}.3"), module, suffix)
    append(log, lines(4))
    pack(log.rename(f"{log}.2"), module, suffix)
    append(log, lines(5))
    log.rename(f"{log}.1")
    append(log, lines(6))
    assert tail.settle() == [3, 4, 5, 6]
    tail.stop()
    assert (tail.settle(), tail.malformed, caplog.text) == ([], [], "")


@both_patterns
def test_a_file_that_is_being_packed_is_not_read_again(started, log, pattern):
    tail = started(pattern)
    old = log.rename(f"{log}.1")
    append(log, lines(3))
    packed = gzip.compress(old.read_bytes())
    for length in (20, None):
        log.with_name("app.log.1.gz").write_bytes(packed[:length])
        assert tail.settle() == ([3] if length else [])
    old.unlink()
    assert (tail.settle(), tail.malformed) == ([], [])


def test_a_packed_file_that_is_cut_short_waits(follow, tmp_path, caplog):
    packed, path = gzip.compress(lines(*range(5000))), tmp_path / "a.jsonl.gz"
    path.write_bytes(packed[:-100])
    tail = follow("*.gz")
    assert tail.settle() == []
    assert "Cannot read" in caplog.text
    append(path, packed[-100:])
    assert tail.settle() == list(range(5000))


@both_ways
def test_generations_from_before_the_first_run_are_never_read(follow, log, stopped):
    append(log.with_name("app.log.1"), lines(-1))
    append(log, lines(1))
    tail = follow()
    assert tail.settle() == [1]
    append(log.with_name("app-2020.log"), lines(-2))  # no rotation brought this one
    assert tail.settle() == []
    if stopped:
        tail.stop()
    pack(log.with_name("app.log.1").rename(f"{log}.2"))
    log.rename(f"{log}.1")
    append(log, lines(2))
    assert tail.settle() == [2]


def test_a_link_that_is_pointed_at_each_new_file(follow, log):
    first, second = log.with_name("app-1.log"), log.with_name("app-2.log")
    append(first, lines(1))
    log.symlink_to(first.name)
    tail = follow()
    assert tail.settle() == [1]
    append(second, lines(3))
    assert tail.settle() == []
    append(first, lines(2))
    log.unlink()
    log.symlink_to(second.name)
    assert tail.settle() == [2, 3]


def test_many_files_in_many_folders_take_few_descriptors(follow, tmp_path):
    for number in range(300):
        (tmp_path / f"host{number // 10}").mkdir(exist_ok=True)
        append(tmp_path / f"host{number // 10}/day{number}.jsonl", lines(number))
    descriptors = len(os.listdir("/dev/fd"))  # noqa: PTH208
    tail = follow("**/*.jsonl")
    assert tail.settle() == list(range(300))
    assert len(os.listdir("/dev/fd")) <= descriptors + 20  # noqa: PTH208
    append(tmp_path / "host0/day0.jsonl", lines(300))
    assert tail.settle() == [300]
    assert str(tmp_path) not in json.dumps(tail.position)


def test_an_idle_follower_lists_a_large_folder_seldom(tap, tmp_path, monkeypatch):
    """On a clock of its own, where each listing costs 10 ms."""

    class Clock:
        now = 0.0
        monotonic = thread_time = staticmethod(lambda: Clock.now)

        def sleep(seconds):
            Clock.now += seconds

    def slow_entries(*arguments):
        Clock.now += 0.01
        listings.append(Clock.now)
        return entries(*arguments)

    entries, listings = listing.Listing.entries, []
    monkeypatch.setattr(listing.Listing, "entries", slow_entries)
    monkeypatch.setattr(follow_module, "time", Clock)
    monkeypatch.setattr(tracker, "time", Clock)
    tap(type="file", path=tmp_path / "*.csv", follow=True).until(lambda: Clock.now > 110)
    assert 0 < 0.01 * sum(moment > 10 for moment in listings) / 100 < 0.005


def test_a_backlog_comes_in_bounded_batches_and_a_long_line_passes(follow, log, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 1000)
    log.write_bytes(lines(*range(200)) + b'{"id": 200, "x": "%b"}\n' % (b"y" * 9000) + lines(201))
    tail = follow()
    first = tail.take(1)
    assert len(first) < 50
    assert not tail.caught_up
    tail.stop()
    assert first + tail.settle() == list(range(202))


def test_a_short_table_without_the_column_is_refused(follow, tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "SETTLE_SECONDS", 0)
    append(tmp_path / "a.csv", b"ids,x\n1,2\n")
    with pytest.raises(InputError, match="Did you mean 'ids'"):
        follow("a.csv").settle()


def test_a_folder_is_refused(follow):
    with pytest.raises(InputError, match="not an ordinary file"):
        follow("").settle()


def test_following_goes_on_from_a_replay(tmp_path, log):
    output = tmp_path / "out.csv"
    source = {"type": "file", "path": log}
    config = {
        "sources": {"log": source},
        "model": {"type": "normal_gamma", "value": "id"},
        "sinks": [{"type": "file", "path": output, "columns": ["n", "mean"]}],
        "checkpoint": tmp_path / "state",
    }
    log.write_bytes(lines(*range(999)))
    run(config)
    source["follow"] = True
    log.write_bytes(lines(*range(1, 2000)))
    with pytest.raises(StateError, match="no longer starts"):
        run(config)
    log.write_bytes(lines(*range(1001)))
    with running(config):
        wait_until(lambda: count_lines(output) >= 1002)
    *_, n, mean = output.read_text().splitlines()[-1].split(",")
    assert (count_lines(output), float(n), float(mean)) == (1002, 1001, 500)


@pytest.mark.parametrize("seed", range(int(os.environ.get("ROTATION_SEEDS", "12"))))
def test_random_rotations_lose_and_double_nothing(follow, tmp_path, seed, caplog, monkeypatch):
    monkeypatch.setattr(reader, "BATCH_BYTES", 300)
    rng, numbers, rows = random.Random(seed), itertools.count(), []
    is_table = seed % 2
    path = tmp_path / ("app.csv" if is_table else "app.log")
    tail = follow(path.name + "*" * (seed % 3 == 0))
    path.write_bytes(b"note,id\n" * is_table)
    tail.settle()

    def shift():
        generations = tmp_path.glob(f"{path.name}.*")
        for old in sorted(generations, key=lambda old: -int(old.name.split(".")[2])):
            _, _, number, *packed = old.name.split(".")
            moved = old.rename(".".join([str(path), str(int(number) + 1), *packed]))
            if not packed and rng.random() < 0.5:
                times = moved.stat()
                pack(moved)
                os.utime(f"{moved}.gz", ns=(times.st_atime_ns, times.st_mtime_ns))

    for _ in range(80):
        action = rng.choice(["write"] * 3 + ["look", "settle", "stop", "rename", "truncate"])
        if action == "write":
            new = list(itertools.islice(numbers, rng.choice([1, 2, 40])))
            append(path, b"".join(b"x,%d\n" % n for n in new) if is_table else lines(*new))
        elif action in ("look", "settle"):
            rows += tail.until(lambda: True) if action == "look" else tail.settle()
        elif action == "stop":
            tail.stop()
        else:
            shift()
            path.rename(f"{path}.1") if action == "rename" else copy_and_truncate(path)
            append(path, b"note,id\n" * (is_table and rng.random() < 0.5))
    assert rows + tail.settle() == list(range(next(numbers)))
    assert not tail.malformed
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]


@pytest.mark.parametrize(
    ("body", "expected"),
    [('1,a\n2,"b\n3,c\n', [1, 3]), ('1,"a\n2,b\n', [2]), ('1,a\n2,"b\n,c\n', [1, None])],
)
def test_rows_behind_a_stray_quote_come_out_on_an_idle_feed(
    follow, tmp_path, monkeypatch, body, expected
):
    monkeypatch.setattr("stream_bayes.inputs.rows.OPEN_QUOTE_SECONDS", 0.02)
    monkeypatch.setattr(reader, "_RETRY_SECONDS", 0.01)
    monkeypatch.setattr(tracker, "_WATCHED_FILES", 0)
    (tmp_path / "a.csv").write_text(f"id,note\n{body}")
    tail = follow("a.csv")
    assert tail.take(len(expected)) == expected
    assert len(tail.malformed) == 1


def test_a_first_row_that_may_be_a_total_waits_only_so_long(follow, tmp_path, monkeypatch):
    monkeypatch.setattr("stream_bayes.inputs.subheader.LONGEST_WAIT_SECONDS", 0.2)
    (tmp_path / "a.csv").write_text("campaign,id\n,70\n")
    tail = follow("a.csv")
    assert tail._step() == []
    assert tail.take(1) == [70]


def test_a_log_that_is_rotated_between_two_looks_at_it_is_no_error(tmp_path, monkeypatch):
    (log := tmp_path / "app.log").touch()
    look = type(log).stat

    def look_and_rotate(path, **options):
        found = look(path, **options)
        if path == log:
            log.rename(f"{log}.1")
        return found

    files = listing.Listing(log)
    monkeypatch.setattr(type(log), "stat", look_and_rotate)
    assert len(files.entries((), ())) == 1
