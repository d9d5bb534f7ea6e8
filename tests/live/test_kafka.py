import json
import sys

import pytest

from stream_bayes.api import check, run
from stream_bayes.errors import ConfigError, OutputError
from stream_bayes.inputs.batch import Needs
from stream_bayes.sinks import delivery
from stream_bayes.sinks import kafka as kafka_sink
from stream_bayes.sources import kafka as kafka_source
from tests.live.servers import MockKafka, library, wait_until
from tests.live.taps import records, replay_into, running

UNKNOWN_TOPIC, NOT_AUTHORISED, GROUP_NOT_AUTHORISED = 3, 29, 30
FETCH, FIND_COORDINATOR = 1, 10
FRAMED = [b'\0\0\0\0\n{"id": 1}', b"\1" + b"{\n" * 8 + b' {"id": 2}', b"\0\0\0\0\7\6", b'{"id": 3}']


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
    rows += source.until(lambda: "Cannot reach Kafka" in caplog.text and source.source.disconnected)
    kafka.start()
    kafka.send([None, b"{oops", *records([3000])], partition=3)
    rows += source.take(1) + source.until(lambda: source.caught_up)
    assert sorted(rows) == list(range(3001))
    assert source.until(lambda: not source.source.disconnected) == []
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
    with pytest.raises(ConfigError, match="denied access"):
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


@pytest.mark.parametrize("resumed", [False, True])
def test_a_partition_with_no_leader_holds_up_no_other(topic, kafka, caplog, resumed):
    source = topic()
    if resumed:
        source.until(lambda: source.position and source.caught_up)
        source.stop()
    for partition in range(4):
        kafka.send(records([partition]), partition=partition)
    kafka.lead(1, -1)
    assert sorted(source.take(3) + source.until(lambda: source.caught_up)) == [0, 2, 3]
    assert "No leader answers for partition 1 of topic events" in caplog.text
    if resumed:
        source.stop()
    kafka.lead(1, 1)
    assert source.take(1) == [1]
    assert "gap" not in caplog.text.lower()


def test_a_dead_leader_holds_up_no_other_and_start_end_still_means_the_start(tap):
    with MockKafka(brokers=2) as kafka:
        kafka.create("events", 2)
        for partition in range(2):
            kafka.lead(partition, partition + 1)
            kafka.send(records([partition]), partition=partition)
        kafka.stop(2)
        source = tap(type="kafka", brokers=kafka.brokers, topic="events", start="end")
        assert source.until(lambda: source.position) == []
        kafka.send(records([2]))
        assert source.take(1) == [2]
        source.stop()
        kafka.start(2)
        kafka.send(records([3]), partition=1)
        assert source.take(1) == [3]
        source.stop()


def test_a_topic_that_may_be_seen_and_not_read(topic, kafka):
    kafka.create("events", 1)
    kafka.send(records([1]))
    kafka.fail_requests(FETCH, NOT_AUTHORISED, 50)
    with pytest.raises(ConfigError, match=r"denied access.*ACLs"):
        topic().take(1)


def test_a_permission_that_is_withdrawn_is_named_and_waited_for(topic, kafka, caplog):
    kafka.create("events", 1)
    kafka.send(records([1]))
    source = topic()
    assert source.take(1) + source.until(lambda: source.caught_up) == [1]
    kafka.fail_requests(FETCH, NOT_AUTHORISED, 1)
    source.until(lambda: "permissions (ACLs)" in caplog.text)
    kafka.send(records([2]))
    assert source.take(1) == [2]
    assert "Cannot reach" not in caplog.text


@pytest.mark.parametrize("group", [None, "watched"])
def test_a_denied_group_matters_only_if_one_was_asked_for(topic, kafka, caplog, group):
    kafka.send(records([1]))
    kafka.fail_requests(FIND_COORDINATOR, GROUP_NOT_AUTHORISED, 50)
    source = topic(group=group)
    assert source.take(1) + source.settle() == [1]
    assert ("denies access to the `group`" in caplog.text) == bool(group)
    assert "Cannot reach" not in caplog.text


def test_transaction_markers_are_no_gap(topic, kafka, caplog):
    kafka.create("events", 1)
    kafka.send_transaction(records([1, 2]))
    source = topic()
    assert source.take(2) + source.until(lambda: source.caught_up) == [1, 2]
    source.stop()
    kafka.delete_before(3)  # the two messages and their marker
    kafka.send_transaction(records([3]))
    assert source.take(1) == [3]
    assert "gap" not in caplog.text.lower()


def test_json_from_a_schema_registry(topic, kafka):
    kafka.send(FRAMED)
    source = topic()
    assert source.take(3) == [1, 2, 3]
    assert [(bad.line, "Avro" in bad.reason) for bad in source.malformed] == [(2, True)]


def test_sparks_reader_with_framing_markers_and_a_lost_leader(kafka, caplog):
    spark = library("stream_bayes.spark.kafka")
    settings = kafka_source.KafkaSourceSettings(brokers=kafka.brokers, topic="events")
    arrivals = spark.NewMessages("feed", settings)

    def read(start):
        end = arrivals.after(start, 1 << 20)
        splits = arrivals.between(start, end)
        batches = [b for split in splits for b in split.batches(settings, Needs(("id",)), {})]
        return end, [int(cell) for batch in batches for cell in batch.frame["id"]]

    kafka.create("events", 2)
    kafka.send_transaction(FRAMED)
    kafka.send(records([4]), partition=1)
    kafka.lead(1, -1)
    place, rows = read(arrivals.first())
    assert rows == [1, 2, 3]
    assert "No leader answers for partition 1 of source 'feed'" in caplog.text
    kafka.lead(1, 1)
    kafka.delete_before(5)
    kafka.send_transaction(records([5]))
    assert read(place)[1] == [5, 4]
    assert "gap" not in caplog.text.lower()
    kafka.fail_topic("events", NOT_AUTHORISED)
    arrivals.after(place, 1)
    assert "denies source 'feed' access" in caplog.text
    arrivals._topic.close()


def test_the_sink_says_that_it_waits_for_a_leader(kafka, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(kafka_sink, "_QUIET_SECONDS", 0.2)
    kafka.create("out", 1)
    kafka.lead(0, -1, "out")
    sink = {"type": "kafka", "brokers": kafka.brokers, "topic": "out"}
    with running(replay_into(sink, tmp_path)) as outcome:
        wait_until(lambda: "may have no leader" in caplog.text)
        kafka.lead(0, 1, "out")
        outcome.result()
    assert len(kafka.received("out")) == 10
