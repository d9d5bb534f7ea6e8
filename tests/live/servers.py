"""Real brokers on loopback, which a test can stop and start again."""

import ctypes
import getpass
import logging
import os
import select
import shutil
import signal
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading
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


def careless_certificate(folder):
    """Writes `cert` and `key` for 127.0.0.1, from an `authority` that states no key usage."""
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    naming = "-subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    for command in (
        f"{new} -keyout authority.key -out authority -subj /CN=authority",
        f"{new} -keyout key -out cert -CA authority -CAkey authority.key {naming}",
    ):
        command = [program("openssl"), *command.split()]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)


def strict_tls(cafile=None):
    """What `ssl.create_default_context` gives from Python 3.13 on."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cafile)
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    return context


class Relay(socketserver.ThreadingTCPServer):
    """One address that leads new connections to `port`, as a name does across a failover."""

    daemon_threads = True

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port = port
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def finish_request(self, near, _):
        with socket.create_connection(("127.0.0.1", self.port)) as far:
            while True:
                ready = select.select([near, far], [], [])[0][0]
                if not (data := ready.recv(1 << 16)):
                    return
                (far if ready is near else near).sendall(data)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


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
    def __init__(self, folder, password=None, options=""):
        super().__init__(folder)
        self._options = options.split()
        self.url, self._password = f"redis://127.0.0.1:{self.port}", password
        self.client = library("redis").Redis.from_url(self.url, password=password, protocol=2)

    def command(self):
        login = ["--requirepass", self._password] if self._password else []
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--appendonly", "yes"]
        return [program("redis-server"), *options, "--save", "", *login, *self._options]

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
    def __init__(self, folder, settings="allow_anonymous true\npersistence true", queue=100_000):
        super().__init__(folder)
        self.url = f"mqtt://127.0.0.1:{self.port}"
        self._settings = f"{settings}\nmax_queued_messages {queue}\n"
        self._publish = library("paho.mqtt.publish")
        logging.getLogger("paho").setLevel(logging.CRITICAL)  # it logs each disconnection

    def command(self):
        lines = [f"user {getpass.getuser()}", f"listener {self.port} 127.0.0.1", self._settings]
        (self.folder / "conf").write_text("\n".join(lines))
        return [program("mosquitto"), "-c", "conf"]

    def send(self, payloads, topic="events", retain=False, **options):
        messages = [(topic, payload, 1, retain) for payload in payloads]
        self._publish.multiple(messages, "127.0.0.1", self.port, **options)


class Postgres(Server):
    """It refuses to run as root, and pytest's folders are closed to other users."""

    PASSWORD = "s3cret:p@ss/w%rd"

    def __init__(self):
        self._psycopg = library("psycopg")
        found = sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        self._programs = Path(found[-1] if found else program("initdb")).resolve().parent
        super().__init__(tempfile.mkdtemp())
        self.url = f"postgresql://bayes@127.0.0.1:{self.port}/postgres"
        self._options = {"cwd": self.folder, "stdout": subprocess.DEVNULL}
        if not os.geteuid():
            self._options["user"] = "nobody"
            shutil.chown(self.folder, "nobody")
        (self.folder / "password").write_text(self.PASSWORD)
        (self.folder / "password").chmod(0o644)
        options = "data -U bayes --pwfile password -A scram-sha-256 -E UTF8 --no-locale --no-sync"
        subprocess.run([self._programs / "initdb", *options.split()], check=True, **self._options)

    def start(self):
        # Without fsync it still outlasts its own crash, though not the machine's.
        options = ["-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        command = [self._programs / "postgres", *options]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._options)
        wait_until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, "the server did not start"
        return self._psycopg.pq.PGconn.ping(self.url.encode()) == self._psycopg.pq.Ping.OK

    def stop(self):
        """As a crash: transactions are cut off, and the next start has to recover."""
        self.process.send_signal(signal.SIGQUIT)
        self.process.wait()

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def connect(self):
        return self._psycopg.connect(self.url, password=self.PASSWORD, autocommit=True)


class MockKafka:
    """librdkafka's own mock cluster. The Python binding cannot steer it, so ctypes does."""

    def __init__(self, brokers=1):
        self.kafka = library("confluent_kafka")
        self._c = ctypes.CDLL(self.kafka.cimpl.__file__)
        quiet = self._call("conf_new")
        self._call("conf_set", quiet, b"log_level", b"0", None, 0)
        self._handle = self._call("new", 0, quiet, None, 0)
        self._cluster = self._call("mock_cluster_new", self._handle, brokers)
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

    def fail_requests(self, api_key, code, times):
        codes = (ctypes.c_int * times)(*[code] * times)
        self._call("mock_push_request_errors_array", self._cluster, api_key, times, codes)

    def lead(self, partition, broker, topic="events"):
        """A broker of -1 leaves the partition without a leader."""
        self._call("mock_partition_set_leader", self._cluster, topic.encode(), partition, broker)

    def delete_before(self, offset, topic="events"):
        before = ctypes.c_int64(offset)
        self._call("mock_partition_delete_records", self._cluster, topic.encode(), 0, before)

    def send_transaction(self, payloads):
        producer = self.kafka.Producer(self.settings(**{"transactional.id": "test"}))
        producer.init_transactions(30)
        producer.begin_transaction()
        for payload in payloads:
            producer.produce("events", payload, partition=0)
        producer.commit_transaction(30)

    def stop(self, broker=1):
        self._call("mock_broker_set_down", self._cluster, broker)

    def start(self, broker=1):
        self._call("mock_broker_set_up", self._cluster, broker)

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
