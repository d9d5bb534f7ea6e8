import itertools
import random
import ssl
import subprocess

import pytest
from pydantic import ValidationError

from stream_bayes.brokers.mqtt import filters, journal
from stream_bayes.brokers.mqtt.stamps import Stamps
from stream_bayes.errors import ConfigError, StateError
from stream_bayes.sources.mqtt import MqttSettings
from stream_bayes.support import text
from tests.live.servers import (
    Mosquitto,
    careless_certificate,
    library,
    program,
    strict_tls,
    wait_until,
)
from tests.live.taps import count_lines, records, running

both_protocols = pytest.mark.parametrize("protocol", ["5", "3.1.1"])


@pytest.fixture
def subscribe(tap, tmp_path, monkeypatch):
    opening = MqttSettings.open

    def open_with_folder(*arguments, **options):
        source = opening(*arguments, **options)
        source.keep_in(tmp_path / "journal")
        return source

    def subscribed(server, **more):
        source = tap(**{"type": "mqtt", "url": server.url, "topic": "events"} | more)
        assert source.until(lambda: source.position["subscribed"]) == []
        return source

    monkeypatch.setattr(MqttSettings, "open", open_with_folder)
    return subscribed


@both_protocols
def test_what_no_checkpoint_covered_comes_again_and_nothing_else(subscribe, mosquitto, protocol):
    source = subscribe(mosquitto, protocol=protocol)
    mosquitto.send(records([1, 2]))
    assert source.take(2) == [1, 2]
    stored = source.position  # and the crash comes before their acknowledgement
    mosquitto.send(records([2, 3]))
    assert source.take(2) == [2, 3]
    source.stop()
    source.position = stored
    mosquitto.send(records([4]))
    assert source.take(3) == [2, 3, 4]

    source.source.committed(source.position)
    source.stop()
    source.position["stamps"] = b""  # so only the acknowledgements keep them from coming again
    mosquitto.send(records([5]))
    assert source.take(1) == [5]


def test_thousands_may_await_a_checkpoint_through_a_restart(subscribe, mosquitto, caplog):
    source = subscribe(mosquitto)
    mosquitto.send(records(range(2000)))
    assert source.take(2000) == list(range(2000))
    mosquitto.restart()
    mosquitto.send(records([2000]))
    assert source.take(1) == [2000]
    assert "gap" not in caplog.text


def test_a_lost_session_is_a_gap(subscribe, tmp_path, caplog):
    with Mosquitto(tmp_path, "allow_anonymous true") as forgetful:
        source = subscribe(forgetful)
        forgetful.stop()
        source.until(lambda: source.source.disconnected)
        forgetful.start()
        source.until(lambda: "did not keep the session" in caplog.text)
        source.until(lambda: not source.source.disconnected)


def test_bare_values_topics_and_retained_messages(subscribe, mosquitto):
    mosquitto.send(["19"], "rooms/old", retain=True)
    source = subscribe(mosquitto, topic=["rooms/+"], columns=("topic", "value"))
    mosquitto.send(["21.5", '{"value": 3}', "öpen", '{"topic": "own", "value": 4}'], 'rooms/"a')
    values = [('rooms/"a', value) for value in ("21.5", "3", "öpen")]
    assert source.take(4) == [*values, ("own", "4")]


def test_a_topic_taken_out_of_the_config_is_dropped(subscribe, mosquitto):
    first = subscribe(mosquitto, topic=["events", "other"])
    first.stop()
    source = subscribe(mosquitto, position=first.position)
    source.until(lambda: source.position["subscribed"] == ["events"])
    mosquitto.send(records([1]), "other")
    mosquitto.send(records([2]))
    assert source.take(1) == [2]


@both_protocols
def test_logins(subscribe, tmp_path, protocol):
    passwords = tmp_path / "passwords"
    subprocess.run([program("mosquitto_passwd"), "-c", "-b", passwords, "ann", "right"], check=True)
    with Mosquitto(tmp_path, f"password_file {passwords}") as server:
        subscribe(server, username="ann", password="right", protocol=protocol)
        with pytest.raises(ConfigError, match="Not authorized. Check `username`"):  # noqa: RUF043
            subscribe(server, username="ann", password="wrong", protocol=protocol)


def test_tls_checks_the_brokers_certificate(subscribe, tmp_path):
    making = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert"
    naming = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    command = [program("openssl"), *making.split(), *naming.split()]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    with Mosquitto(tmp_path, "allow_anonymous true\ncertfile cert\nkeyfile key") as server:
        url = server.url.replace("mqtt", "mqtts")
        source = subscribe(server, url=url, ca_file=tmp_path / "cert")
        server.send(records([1, 2]), tls={"ca_certs": str(tmp_path / "cert")})
        assert source.take(2) == [1, 2]
        with pytest.raises(ConfigError, match="ca_file"):
            subscribe(server, url=url)


@pytest.mark.parametrize(
    "wrong",
    [
        *({"topic": topic} for topic in ("a/#/b", "a+", ["$share/g/a/+", "a/b"])),
        *({"url": url} for url in ("host:1883", "mqtt://a..b")),
    ],
)
def test_wrong_settings(tap, wrong):
    with pytest.raises(ValidationError):
        tap(**{"type": "mqtt", "topic": "a"} | wrong)


@both_protocols
@pytest.mark.parametrize("checkpointed", [False, True])
def test_a_brokers_small_window_does_not_stall_a_run(mosquitto, tmp_path, protocol, checkpointed):
    output = tmp_path / "out.jsonl"
    source = {"type": "mqtt", "url": mosquitto.url, "topic": "events", "protocol": protocol}
    config = {
        "sources": {"feed": source},
        "model": {"type": "normal_gamma", "value": "id"},
        "sinks": [{"type": "file", "path": output}],
    }
    if checkpointed:
        config |= {"checkpoint": tmp_path / "state", "checkpoint_every": "1h"}
    with running(config):
        wait_until(lambda: mosquitto.send(records([0])) or count_lines(output))
        before = count_lines(output)
        mosquitto.send(records(range(300)))
        wait_until(lambda: count_lines(output) >= before + 300)


@both_protocols
def test_a_default_broker_waits_for_neither_the_run_nor_a_checkpoint(subscribe, tmp_path, protocol):
    with Mosquitto(tmp_path, "allow_anonymous true", queue=1000) as server:
        source = subscribe(server, protocol=protocol)
        source.source.committed(stored := source.position)
        for start in range(0, 2500, 500):
            server.send(records(range(start, start + 500)))
            wait_until(lambda sent=start + 500: source.source._receiver._count > sent)
        assert source.take(2500) == list(range(2500))
        source.stop()
        source.position = stored  # a crash, with all of them acknowledged
        server.send(records([2500]))
        assert source.take(2501) + source.settle() == list(range(2501))
        source.source.committed(source.position)
        source.stop()
        assert not list((tmp_path / "journal").iterdir())


def test_the_journal_gives_what_follows_any_checkpoint(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(journal, "_FILE_BYTES", 400)
    rng, events, covered = random.Random(1), [], 0
    for _ in range(30):
        kept = journal.Journal(tmp_path)
        assert [e for arrival in kept.open(covered) for e in arrival.events] == events[covered:]
        for _ in range(rng.randrange(6)):
            new = [journal.Message("é", rng.randbytes(9), 1, False, False) for _ in range(3)]
            events += (new := [journal.Connected(True), *new][rng.randrange(4) :])
            kept.append(journal.Arrival(len(events), new))
        kept.close()
        kept.forget(covered := rng.randint(covered, len(events)))
        for path in sorted(tmp_path.iterdir())[-1:]:
            path.write_bytes(path.read_bytes() + b'[99999, [["cut sh' * rng.randrange(2))
    assert not caplog.text
    kept.append(journal.Arrival(len(events) + 8, [journal.Connected(True)]))
    kept.close()
    journal.Journal(tmp_path).open(covered)
    assert "Gap: up to 7 messages" in caplog.text
    assert journal.Journal(tmp_path).open(None) == list(tmp_path.iterdir()) == []


@both_protocols
@pytest.mark.parametrize(
    ("topics", "expected"),
    [(["x/+/t", "x/#"], [0, 1, 2, 3, 4]), (["x/+/t", "x/a/+", "x/a/+"], [0, 1, 2, 4])],
)
def test_overlapping_filters_count_a_message_once(subscribe, tmp_path, protocol, topics, expected):
    with Mosquitto(tmp_path, "allow_anonymous true\nallow_duplicate_messages true") as server:
        source = subscribe(server, topic=topics, protocol=protocol)
        for number, topic in enumerate(["x/a/t", "x/b/t", "x/a/u", "x/b/u", "x/b/t"]):
            server.send(records([number]), topic)
        assert source.take(len(expected)) + source.settle() == expected


def test_subscriptions_match_each_wanted_topic_once():
    rng, match = random.Random(2), library("paho.mqtt.client").topic_matches_sub
    levels = ["a", "b", "$s", ""]
    topics = ["/".join(t) for n in (1, 2, 3) for t in itertools.product(levels, repeat=n)]
    for _ in range(60):
        given = [
            "/".join([*rng.choices([*levels, "+"], k=rng.randrange(3)), rng.choice("a+#")])
            for _ in range(rng.randint(1, 4))
        ]
        chosen = filters.subscriptions(given)
        for topic in filter(None, topics):
            wanted = any(match(each, topic) for each in given)
            assert filters.matches(topic, given) == wanted
            assert wanted <= sum(match(each, topic) for each in chosen) <= 1


@both_protocols
def test_a_subscription_at_qos_0_is_reported(subscribe, tmp_path, protocol, caplog):
    with Mosquitto(tmp_path, "allow_anonymous true\nmax_qos 0") as server:
        subscribe(server, protocol=protocol)
    assert "grants only QoS 0 for events" in caplog.text


def test_what_a_full_queue_dropped_is_counted(subscribe, tmp_path, caplog):
    with Mosquitto(tmp_path, "allow_anonymous true", queue=150) as server:
        source = subscribe(server)
        source.stop()
        server.send(records(range(200)))
        rows = source.take(150) + source.settle()
        server.send(records([200]))
        assert source.take(1) == [200]
    assert f"skipped {200 - len(rows)} packet ids" in caplog.text


@pytest.mark.parametrize(
    "ids", [[*range(65_300, 65_536), 1, 2], [*range(1, 200), 1, 250], [1, 5, 9, 300]]
)
def test_ids_that_wrap_or_are_not_in_sequence_show_no_drop(ids):
    stamps = Stamps()
    assert all(stamps.is_new(journal.Message("t", b"1", n, False, False)) for n in ids)
    assert stamps.skipped == 0


def test_a_certificate_that_only_strict_checks_refuse(subscribe, tmp_path, monkeypatch):
    careless_certificate(tmp_path)
    monkeypatch.setattr(ssl, "create_default_context", strict_tls)
    with Mosquitto(tmp_path, "allow_anonymous true\ncertfile cert\nkeyfile key") as server:
        url = server.url.replace("mqtt", "mqtts")
        with pytest.raises(ConfigError, match=r"Python 3\.13"):
            subscribe(server, url=url, ca_file=tmp_path / "authority")


def test_a_variable_in_a_topic_is_not_stored(subscribe, mosquitto, monkeypatch):
    monkeypatch.setattr(text, "_secrets", {"s3cret": "${TOKEN}"})
    first = subscribe(mosquitto, topic=["s3cret/+"])
    first.stop()
    assert "s3cret" not in str(first.position)
    mosquitto.send(records([1]), "s3cret/a")
    assert subscribe(mosquitto, topic=["s3cret/+"], position=first.position).take(1) == [1]
    monkeypatch.setattr(text, "_secrets", {"t0ken": "${TOKEN}"})
    with pytest.raises(StateError, match="another value of a variable"):
        subscribe(mosquitto, topic=["t0ken/+"], position=first.position)
