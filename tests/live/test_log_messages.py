"""Lines of a log as brokers' messages."""

import threading

LINES = ["id=1 a=b\n", "no pairs", "id=2\nid=3"]


def assert_reads_the_lines(source):
    assert source.take(3) == [1, 2, 3]
    assert [bad.row for bad in source.malformed] == ["no pairs"]


def test_redis(tap, redis):
    redis.send(LINES)
    assert_reads_the_lines(tap(type="redis", url=redis.url, stream="events", format="logfmt"))


def test_mqtt(tap, mosquitto):
    source = tap(type="mqtt", url=mosquitto.url, topic="events", format="logfmt")
    source.source = source.settings.open(source.needs, checkpointed=False)
    source._polls = source.source.poll({}, threading.Event())
    source.until(lambda: source.position["subscribed"])
    mosquitto.send(LINES)
    assert_reads_the_lines(source)


def test_kafka(tap, kafka):
    kafka.send(LINES)
    topic = {"brokers": kafka.brokers, "topic": "events"}
    assert_reads_the_lines(tap(type="kafka", **topic, pattern=r"^id=(?P<id>\d+)"))
