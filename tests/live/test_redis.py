import logging
import threading

import pytest

from stream_bayes.api import check, run
from stream_bayes.errors import ConfigError, OutputError, StateError
from stream_bayes.sinks import delivery
from stream_bayes.sinks.redis import RedisSink
from tests.live.servers import Redis, free_port, wait_until
from tests.live.taps import records, replay_into, running


@pytest.fixture
def stream(tap, redis):
    return lambda **more: tap(**{"type": "redis", "url": redis.url, "stream": "events"} | more)


def test_resumes_by_id_across_stops_and_server_restarts(stream, redis, caplog):
    caplog.set_level(logging.INFO)
    source = stream()
    assert source.until(lambda: source.caught_up) == []
    redis.send(records(range(3000)))
    rows = source.take(20)
    assert not source.caught_up
    source.stop()
    rows += source.take(3000 - len(rows))
    redis.stop()
    for _ in range(3):
        source.until(lambda: True)
    redis.start()
    redis.send(records([3000]))
    assert rows + source.take(1) == list(range(3001))
    assert (caplog.text.count("Cannot reach Redis"), caplog.text.count("Connected")) == (1, 1)
    assert "gap" not in caplog.text.lower()


def test_start_end_is_pinned(stream, redis):
    redis.send(records([1]))
    source = stream(start="end")
    assert source.until(lambda: source.position) == []
    source.stop()
    redis.send(records([2]))
    assert source.take(1) == [2]


def test_flat_fields_json_fields_and_bad_entries(stream, redis):
    redis.send([{"ID": 1, "é": '"\n'}, {"json": '{"id":\n2}'}, {"id": b"\xff"}, "{oops"])
    redis.send([{"body": '{"id": 3}', "id": 4}])
    source = stream()
    assert source.take(3) == [1, 2, 4]
    assert [refusal.line for refusal in source.malformed] == [3, 4]
    assert stream(columns=("é",)).take(1)[0] == ('"\n',)
    assert stream(field="body").take(4)[-1] == 3


def test_only_entries_trimmed_unread_are_a_gap(stream, redis, caplog):
    redis.send(records(range(10)))
    redis.client.xtrim("events", 5, approximate=False)
    source = stream()
    assert source.take(5) == [5, 6, 7, 8, 9]
    redis.send(records([10, 11]))
    redis.client.xtrim("events", 2, approximate=False)
    assert source.take(2) == [10, 11]
    assert not caplog.text
    source.stop()
    redis.send(records(range(12, 20)))
    redis.client.xtrim("events", 1, approximate=False)
    assert source.take(1) == [19]
    assert "Gap: 7 entries" in caplog.text

    redis.client.delete("events")
    source.stop()
    source.until(lambda: "was deleted" in caplog.text)
    redis.send(records([20]))
    assert source.take(1) == [20]


def test_another_stream_is_refused(stream):
    first = stream()
    first.until(lambda: first.position)
    with pytest.raises(StateError, match="another Redis stream"):
        stream(stream="other", position=first.position).take(1)


def test_logins_and_wrong_keys(tap, tmp_path):
    with Redis(tmp_path, password="p@ss/word") as server:
        server.send(records([1]))
        server.client.set("text", "x")
        place = {"type": "redis", "url": server.url, "stream": "events"}
        assert tap(**place, password="p@ss/word").take(1) == [1]
        for password in (None, "not-this-one"):
            with pytest.raises(ConfigError, match="refused the login") as refusal:
                tap(**place, password=password).take(1)
            assert "not-this-one" not in str(refusal.value)
            with pytest.raises(ConfigError, match="refused the login"):
                run(replay_into(place | {"password": password}, tmp_path))
        place |= {"password": "p@ss/word", "stream": "text"}
        with pytest.raises(ConfigError, match="not a stream"):
            tap(**place).take(1)
        with pytest.raises(ConfigError, match="not a stream"):
            run(replay_into(place, tmp_path))


@pytest.mark.parametrize("url", ["localhost:6379", "redis://:se/cret@127.0.0.1", "redis://h?x=1"])
def test_a_wrong_url_is_refused_without_showing_it(url, tmp_path):
    with pytest.raises(ConfigError, match="url") as refusal:
        check(replay_into({"type": "redis", "url": url, "stream": "s"}, tmp_path))
    assert "cret" not in str(refusal.value)


@pytest.mark.parametrize("rows", ["all", "final"])
@pytest.mark.parametrize("checkpoint", [None, "state"])
def test_the_sink_adds_what_a_file_would_hold(redis, tmp_path, rows, checkpoint):
    sink = {"type": "redis", "url": redis.url, "stream": "out", "rows": rows}
    run(replay_into(sink, tmp_path, 5000) | {"checkpoint": checkpoint and tmp_path / checkpoint})
    expected = (tmp_path / "out.jsonl").read_bytes().splitlines()
    assert len(expected) == (5000 if rows == "all" else 3)
    assert redis.received("out") == expected


def test_a_crash_while_sending_doubles_nothing(redis, tmp_path, monkeypatch):
    sink = {"type": "redis", "url": redis.url, "stream": "out"}
    config = replay_into(sink, tmp_path, 9000) | {"checkpoint": tmp_path / "state"}
    send = RedisSink._send_piece

    def send_and_crash(self, lines):
        send(self, lines)
        if lines:
            raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(RedisSink, "_send_piece", send_and_crash)
        run(config)
    assert 0 < redis.client.xlen("out") < 9000
    for _ in range(2):
        run(config)
        assert redis.received("out") == (tmp_path / "out.jsonl").read_bytes().splitlines()


def test_the_sink_trims_and_waits_for_its_server(redis, tmp_path, caplog):
    redis.stop()
    sink = {"type": "redis", "url": redis.url, "stream": "out", "max_length": 10}
    with running(replay_into(sink, tmp_path, 1000)) as outcome:
        wait_until(lambda: "Cannot reach Redis" in caplog.text)
        redis.start()
        outcome.result()
    assert 10 <= redis.client.xlen("out") < 200
    assert redis.client.xinfo_stream("out")["entries-added"] == 1000


def test_a_stopped_run_gives_up_on_an_absent_server(tmp_path, monkeypatch):
    monkeypatch.setattr(delivery, "STOPPING_SECONDS", 0)
    sink = {"type": "redis", "url": f"redis://127.0.0.1:{free_port()}", "stream": "out"}
    stop = threading.Event()
    stop.set()
    with pytest.raises(OutputError, match="has not taken"):
        run(replay_into(sink, tmp_path), stop=stop)
