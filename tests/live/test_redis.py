import logging
import random
import re
import threading
from pathlib import Path

import pytest

from stream_bayes.api import check, run
from stream_bayes.errors import ConfigError, OutputError, StateError
from stream_bayes.sinks import delivery
from stream_bayes.sinks.redis import RedisSink
from tests.live.servers import Redis, Relay, careless_certificate, free_port, wait_until
from tests.live.taps import count_lines, records, replay_into, running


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
    assert source.source.disconnected
    redis.start()
    redis.send(records([3000]))
    assert rows + source.take(1) == list(range(3001))
    assert not source.source.disconnected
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


WRONG_OPTIONS = "x=1 retry=3 ssl_ca_certs=a socket_timeout=-1 db=a parser_class=a cache_factory=a"


@pytest.mark.parametrize(
    "url",
    [
        *("localhost:6379", "redis://:se/cret@127.0.0.1", "redis://me:1?secret=1@127.0.0.1"),
        *("redis://127.0.0.1/one", "redis://a..b", "rediss://127.0.0.1?ssl_min_version=9"),
        "rediss://127.0.0.1?ssl_ca_certs=absent",
        *(f"redis://127.0.0.1?{option}" for option in WRONG_OPTIONS.split()),
    ],
)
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


def as_user(redis, rules):
    redis.client.execute_command("ACL", "SETUSER", "ann", "on", ">pw", *rules.split())
    return redis.url.replace("//", "//ann:pw@")


def documented_rules(user):
    manual = (Path(__file__).parents[2] / "docs/brokers.md").read_text()
    return re.search(rf"ACL SETUSER {user} on >PASSWORD (.*)", manual)[1]


def following_into(sink, folder):
    config = replay_into(sink, folder)
    config["sources"]["data"]["follow"] = True
    return config


def add_row(folder):
    with (folder / "in.csv").open("a") as file:
        file.write("k0,1\n")


def test_the_documented_permissions_are_enough(stream, redis, tmp_path):
    redis.send(records([1]), "orders")
    assert stream(url=as_user(redis, documented_rules("reader")), stream="orders").take(1) == [1]
    url = as_user(redis, "-@all resetkeys " + documented_rules("writer"))
    sink = {"type": "redis", "url": url, "stream": "payment-rates", "max_length": 1000}
    run(replay_into(sink, tmp_path))
    assert redis.client.xlen("payment-rates") == 10


@pytest.mark.parametrize("command", ["SET", "GET", "XADD", "XTRIM"])
def test_a_missing_permission_is_named_before_any_row_is_added(redis, tmp_path, command):
    url = as_user(redis, f"~* +@all -{command}")
    with pytest.raises(ConfigError, match=f"may not run {command}"):
        run(replay_into({"type": "redis", "url": url, "stream": "out", "max_length": 99}, tmp_path))
    assert not redis.client.keys()


def test_a_permission_that_is_withdrawn_doubles_nothing(redis, tmp_path, caplog):
    sink = {"type": "redis", "url": as_user(redis, "~* +@all"), "stream": "out"}
    with running(following_into(sink, tmp_path)):
        wait_until(lambda: redis.client.xlen("out") == 10)
        as_user(redis, "-set")
        add_row(tmp_path)
        wait_until(lambda: "Still trying" in caplog.text)
        as_user(redis, "+set")
        wait_until(lambda: count_lines(tmp_path / "out.jsonl") == 11)
    assert redis.received("out") == (tmp_path / "out.jsonl").read_bytes().splitlines()
    assert "Cannot reach" not in caplog.text


def test_a_script_that_fails_between_two_rows_doubles_nothing(redis, tmp_path, caplog):
    redis.client.xadd("out", {"data": "old"}, f"{2**64 - 1}-{2**64 - 4}")  # three ids are left
    with running(
        replay_into({"type": "redis", "url": redis.url, "stream": "out"}, tmp_path)
    ) as end:
        wait_until(lambda: "Still trying" in caplog.text)
        added = redis.client.pipeline().xrange("out").delete("out").execute()[0][1:]
        end.result()
    rows = [fields[b"data"] for _, fields in added] + redis.received("out")
    assert (len(added), rows) == (3, (tmp_path / "out.jsonl").read_bytes().splitlines())


def test_the_sink_follows_its_address_to_the_new_primary(redis, tmp_path, caplog):
    second = Redis(tmp_path / "second", options="--shutdown-timeout 0")
    with second, Relay(redis.port) as address:
        url = f"redis://127.0.0.1:{address.server_address[1]}"
        with running(following_into({"type": "redis", "url": url, "stream": "out"}, tmp_path)):
            wait_until(lambda: redis.client.xlen("out") == 10)
            (counter,) = redis.client.keys("out:sent:*")
            second.client.set(counter, 8)  # it was a replica, two rows behind
            redis.client.replicaof("127.0.0.1", second.port)
            address.port = second.port
            add_row(tmp_path)
            wait_until(lambda: second.client.xlen("out") == 1, 20)
        assert "read-only replica" in caplog.text
        assert "has lost 2 rows that it had taken" in caplog.text
        with pytest.raises(ConfigError, match="must lead to the primary"):
            run(replay_into({"type": "redis", "url": redis.url, "stream": "out"}, tmp_path))


def test_a_cluster_is_named(tap, tmp_path):
    with (
        Redis(tmp_path, options=f"--cluster-enabled yes --cluster-port {free_port()}") as node,
        pytest.raises(ConfigError, match="Redis Cluster"),
    ):
        tap(type="redis", url=node.url, stream="events").take(1)


@pytest.mark.parametrize("seed", range(3))
def test_gaps_add_up_to_the_entries_that_were_removed_unread(stream, redis, caplog, seed):
    rng, source, rows, sent = random.Random(seed), stream(), [], 0
    source.until(lambda: source.position)
    for _ in range(12):
        source.stop()
        redis.send(records(range(sent, sent := sent + rng.randint(1, 60))))
        ids = [entry_id for entry_id, _ in redis.client.xrange("events")]
        redis.client.xdel("events", *rng.sample(ids, min(len(ids), rng.randint(1, 3))))
        if rng.random() < 0.3:
            redis.client.xtrim("events", rng.randint(0, 40), approximate=False)
        rows += source.until(lambda: True)
    source.stop()
    redis.send(records([sent]))
    rows += source.until(lambda: source.caught_up)
    assert rows == sorted(set(rows))
    assert sum(map(int, re.findall(r"Gap: (\d+)", caplog.text))) == sent + 1 - len(rows) > 0
    assert "Possible" not in caplog.text


def test_a_stream_that_is_made_anew_is_one_possible_gap(stream, redis, caplog):
    redis.send(records(range(100)))
    source = stream()
    source.take(100)
    source.stop()
    redis.client.delete("events")
    redis.send(records(range(100, 150)))
    assert source.take(50) == list(range(100, 150))
    assert [record.message[:12] for record in caplog.records] == ["Possible gap"]


def test_a_url_cannot_change_how_replies_are_read(stream, redis):
    redis.send(records([1]))
    assert stream(url=f"{redis.url}/0?decode_responses=True&protocol=3").take(1) == [1]


def test_tls_names_what_is_wrong_with_a_certificate(tap, tmp_path):
    careless_certificate(tmp_path)
    port = free_port()
    options = f"--tls-port {port} --tls-cert-file cert --tls-key-file key --tls-auth-clients no"
    with Redis(tmp_path, options=options) as server:
        server.send(records([1]))
        url = f"rediss://127.0.0.1:{port}"
        with pytest.raises(ConfigError, match=r"authority as `\?ssl_ca_certs"):
            tap(type="redis", url=url, stream="events").take(1)
        url += f"?ssl_ca_certs={tmp_path / 'authority'}&ssl_%s_verify_flags=VERIFY_X509_STRICT"
        with pytest.raises(ConfigError, match=r"Python 3\.13"):
            tap(type="redis", url=url.replace("%s", "include"), stream="events").take(1)
        assert tap(type="redis", url=url.replace("%s", "exclude"), stream="events").take(1) == [1]
