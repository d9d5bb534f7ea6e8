import pytest

from tests.live.servers import MockKafka, Mosquitto, Redis
from tests.live.taps import Tap


@pytest.fixture
def tap():
    """Opens sources from their settings, and closes them after the test."""
    opened = []

    def open_source(**settings):
        opened.append(Tap(**settings))
        return opened[-1]

    yield open_source
    for each in opened:
        each.stop()


@pytest.fixture
def redis(tmp_path):
    with Redis(tmp_path / "redis") as server:
        yield server


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path / "mosquitto") as server:
        yield server


@pytest.fixture
def kafka():
    with MockKafka() as cluster:
        yield cluster
