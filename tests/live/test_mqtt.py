import subprocess

import pytest
from pydantic import ValidationError

from stream_bayes.errors import ConfigError
from tests.live.servers import Mosquitto, program, wait_until
from tests.live.taps import count_lines, records, running

both_protocols = pytest.mark.parametrize("protocol", ["5", "3.1.1"])


@pytest.fixture
def subscribe(tap):
    def subscribed(server, **more):
        source = tap(**{"type": "mqtt", "url": server.url, "topic": "events"} | more)
        assert source.until(lambda: source.position["subscribed"]) == []
        return source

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
        forgetful.restart()
        source.until(lambda: "did not keep the session" in caplog.text)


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


@pytest.mark.parametrize("wrong", [{"topic": "a/#/b"}, {"topic": "a+"}, {"url": "host:1883"}])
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
