"""Lines of a log as brokers' messages."""

LINES = ["id=1 a=b\n", "no pairs", "id=2\nid=3"]


def assert_reads_the_lines(source):
    assert source.take(3) == [1, 2, 3]
    assert [bad.row for bad in source.malformed] == ["no pairs"]


def test_redis(tap, redis):
    redis.send(LINES)
    assert_reads_the_lines(tap(type="redis", url=redis.url, stream="events", format="logfmt"))


def test_kafka(tap, kafka):
    kafka.send(LINES)
    topic = {"brokers": kafka.brokers, "topic": "events"}
    assert_reads_the_lines(tap(type="kafka", **topic, pattern=r"^id=(?P<id>\d+)"))
