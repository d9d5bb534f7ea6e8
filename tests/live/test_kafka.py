import json
import sys

import pytest

from stream_bayes.api import check, run
from stream_bayes.errors import ConfigError, OutputError
from stream_bayes.sinks import delivery
from stream_bayes.sources import kafka as kafka_source
from tests.live.servers import wait_until
from tests.live.taps import records, replay_into, running

UNKNOWN_TOPIC, NOT_AUTHORISED = 3, 29


@pytest.fixture
def topic(tap, kafka):
    place = {"type": "kafka", "brokers": kafka.brokers, "topic": "events"}
    return lambda **more: tap(**place | more)


def test_every_partition_once_across_stops_and_an_outage(topic, kafka, caplog):
    for partition in range(3):
        kafka.send(records(range(partition, 3000, 3)), partition=partition)
    source = topic()
    rows = source.take(1)
    source.stop()
    rows += source.take(3000 - len(rows))
    kafka.stop()
    rows += source.until(lambda: "Cannot reach Kafka" in caplog.text)
    kafka.start()
    kafka.send([None, b"{oops", *records([3000])], partition=3)
    rows += source.take(1) + source.until(lambda: source.caught_up)
    assert sorted(rows) == list(range(3001))
    assert [(r.origin, r.line) for r in source.malformed] == [("topic events, partition 3", 1)]
    assert kafka.brokers not in json.dumps(source.position)


def test_start_end_is_pinned_and_a_new_partition_is_read_whole(topic, kafka):
    kafka.send(records([1]))
    kafka.send(records([2]), partition=1)
    source = topic(start="end")
    assert source.until(lambda: source.position) == []
    source.stop()
    del source.position["places"]["1"]  # as if it had been added since
    kafka.send(records([3]))
    assert sorted(source.take(2)) == [2, 3]


def test_waits_for_its_topic(topic, kafka, caplog):
    kafka.fail_topic("events", UNKNOWN_TOPIC)
    source = topic(start="end")
    source.until(lambda: "no topic events" in caplog.text)
    kafka.fail_topic("events", 0)
    kafka.send(records([1]))
    assert source.take(1) == [1]


@pytest.mark.parametrize("stopped", [False, True])
def test_messages_deleted_unread_are_a_gap(topic, kafka, caplog, stopped, monkeypatch):
    monkeypatch.setitem(kafka_source._DEFAULTS, "queued.max.messages.kbytes", 100)
    kafka.send(records([0]))
    source = topic()
    source.take(1)
    if stopped:
        source.stop()
    for number in range(1, 41):  # past what the mock cluster keeps
        kafka.send([json.dumps({"id": number, "padding": "x" * 500_000})])
    rows = source.until(lambda: source.position["places"]["0"][0] == 41)
    lost = sorted(set(range(1, 41)) - set(rows))
    assert rows == sorted(set(rows))
    assert f"Gap: offsets {lost[0]} to {lost[-1]} of topic events" in caplog.text


def test_a_log_that_is_shorter_than_was_read_gives_only_newer_messages(topic, kafka, caplog):
    kafka.send(records([1, 2]))
    source = topic()
    source.take(2)
    source.stop()
    source.position["places"]["0"][0] = 50  # as if the broker had lost the other 48
    kafka.send(records([3]))
    assert source.take(1) == [3]
    assert "made anew or has lost" in caplog.text


def test_a_group_is_told_the_checkpointed_offsets(topic, kafka):
    kafka.send(records([1, 2]))
    source = topic(group="watched")
    source.take(2)
    source.source.committed(source.position)
    watcher = kafka.kafka.Consumer(kafka.settings(**{"group.id": "watched"}))
    first = [kafka.kafka.TopicPartition("events", 0)]
    wait_until(lambda: watcher.committed(first, 30)[0].offset == 2)
    watcher.close()


def test_mistakes_in_settings_and_permissions(topic, kafka, tmp_path):
    with pytest.raises(ConfigError, match=r"no\.such"):
        topic(client={"no.such": "1"}).take(1)
    with pytest.raises(ConfigError, match=r"remove auto\.offset\.reset"):
        topic(client={"auto.offset.reset": "latest"}).take(1)
    kafka.fail_topic("events", NOT_AUTHORISED)
    with pytest.raises(ConfigError, match="refused the login"):
        topic().take(1)
    with pytest.raises(OutputError, match="authorization failed"):
        run(replay_into({"type": "kafka", "brokers": kafka.brokers, "topic": "events"}, tmp_path))


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "confluent_kafka", None)
    with pytest.raises(ConfigError, match="'kafka' extra"):
        check(replay_into({"type": "kafka", "topic": "out"}, tmp_path))


def test_the_sink_keeps_each_keys_order_through_an_outage_and_a_full_queue(kafka, tmp_path, caplog):
    client = {"queue.buffering.max.messages": 500}
    sink = {"type": "kafka", "brokers": kafka.brokers, "topic": "out", "client": client}
    kafka.stop()
    with running(replay_into(sink, tmp_path, 3000)) as outcome:
        wait_until(lambda: "Cannot reach Kafka" in caplog.text)
        kafka.start()
        outcome.result()
    messages, lines = kafka.received("out"), (tmp_path / "out.jsonl").read_bytes().splitlines()
    assert len(messages) == 3000
    for place in range(3):
        key = b'{"key":"k%d"}' % place
        assert [message.value() for message in messages if message.key() == key] == lines[place::3]


def test_no_checkpoint_passes_rows_that_kafka_has_not_taken(kafka, tmp_path, monkeypatch):
    sink = {"type": "kafka", "brokers": kafka.brokers, "topic": "out"}
    config = replay_into(sink, tmp_path) | {"checkpoint": tmp_path / "state"}
    kafka.stop()
    with monkeypatch.context() as patch, pytest.raises(OutputError, match="next run sends"):
        patch.setattr(delivery, "REPLAY_SECONDS", 0.1)
        run(config)
    kafka.start()
    run(config)
    assert len(kafka.received("out")) == 10
