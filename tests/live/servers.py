"""Real brokers on loopback, which a test can stop and start again."""

import ctypes
import getpass
import logging
import os
import shutil
import socket
import subprocess
import time
from pathlib import Path

from tests.support import unavailable


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.01)
    return result


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def program(name):
    found = shutil.which(name, path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
    return found or unavailable(f"{name} is not installed")


def library(name):
    try:
        return __import__(name, fromlist=["_"])
    except ImportError:
        unavailable(f"{name} is not installed")


class Server:
    def __init__(self, folder):
        self.folder, self.port, self.process = Path(folder), free_port(), None
        self.folder.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()

    def start(self):
        quiet = subprocess.DEVNULL
        self.process = subprocess.Popen(self.command(), cwd=self.folder, stdout=quiet, stderr=quiet)
        wait_until(self._listens)

    def _listens(self):
        assert self.process.poll() is None, "the server did not start"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()


class Redis(Server):
    def __init__(self, folder, password=None):
        super().__init__(folder)
        self.url, self._password = f"redis://127.0.0.1:{self.port}", password
        self.client = library("redis").Redis.from_url(self.url, password=password, protocol=2)

    def command(self):
        login = ["--requirepass", self._password] if self._password else []
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--appendonly", "yes"]
        return [program("redis-server"), *options, "--save", "", *login]

    def start(self):
        super().start()
        wait_until(self._has_loaded)

    def _has_loaded(self):
        try:
            return self.client.ping()
        except library("redis").ConnectionError:
            return False

    def send(self, payloads, stream="events"):
        with self.client.pipeline(transaction=False) as together:
            for payload in payloads:
                together.xadd(stream, payload if isinstance(payload, dict) else {"data": payload})
            together.execute()

    def received(self, stream):
        return [fields[b"data"] for _, fields in self.client.xrange(stream)]


class Mosquitto(Server):
    def __init__(self, folder, settings="allow_anonymous true\npersistence true"):
        super().__init__(folder)
        self.url, self._settings = f"mqtt://127.0.0.1:{self.port}", settings
        self._publish = library("paho.mqtt.publish")
        logging.getLogger("paho").setLevel(logging.CRITICAL)  # it logs each disconnection

    def command(self):
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", self._settings]
        (self.folder / "conf").write_text("\n".join([*lines, "max_queued_messages 100000\n"]))
        return [program("mosquitto"), "-c", "conf"]

    def send(self, payloads, topic="events", retain=False, **options):
        messages = [(topic, payload, 1, retain) for payload in payloads]
        self._publish.multiple(messages, "127.0.0.1", self.port, **options)


class MockKafka:
    """librdkafka's own mock cluster. The Python binding cannot steer it, so ctypes does."""

    def __init__(self):
        self.kafka = library("confluent_kafka")
        self._c = ctypes.CDLL(self.kafka.cimpl.__file__)
        quiet = self._call("conf_new")
        self._call("conf_set", quiet, b"log_level", b"0", None, 0)
        self._handle = self._call("new", 0, quiet, None, 0)
        self._cluster = self._call("mock_cluster_new", self._handle, 1)
        self.brokers = ctypes.string_at(
            self._call("mock_cluster_bootstraps", self._cluster)
        ).decode()
        self._producer = self.kafka.Producer(self.settings(**{"enable.idempotence": True}))

    def _call(self, name, *arguments):
        function = getattr(self._c, f"rd_kafka_{name}")
        function.restype = ctypes.c_void_p
        return ctypes.c_void_p(function(*arguments))

    def settings(self, **more):
        return {"bootstrap.servers": self.brokers, "log_level": 0, **more}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._producer = None
        self._call("mock_cluster_destroy", self._cluster)
        self._call("destroy", self._handle)

    def create(self, topic, partitions):
        self._call("mock_topic_create", self._cluster, topic.encode(), partitions, 1)

    def fail_topic(self, topic, code):
        self._call("mock_topic_set_error", self._cluster, topic.encode(), code)

    def stop(self):
        self._call("mock_broker_set_down", self._cluster, 1)

    def start(self):
        self._call("mock_broker_set_up", self._cluster, 1)

    def restart(self):
        self.stop()
        self.start()

    def send(self, payloads, topic="events", partition=0):
        for payload in payloads:
            self._producer.produce(topic, payload, partition=partition)
        assert self._producer.flush(60) == 0

    def received(self, topic):
        consumer = self.kafka.Consumer(self.settings(**{"group.id": "check"}))
        messages = []
        for number in consumer.list_topics(topic, 30).topics[topic].partitions:
            low, high = consumer.get_watermark_offsets(self.kafka.TopicPartition(topic, number), 30)
            if high > low:
                consumer.assign([self.kafka.TopicPartition(topic, number, low)])
                messages += consumer.consume(high - low, 30)
        consumer.close()
        return messages
