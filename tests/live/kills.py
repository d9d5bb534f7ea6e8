"""Kills a run at random while its feed is written, rotated and restarted, then checks its outputs
against those of an unbroken run over the same rows. scripts/kill_test.py runs it at length."""

import contextlib
import gzip
import json
import os
import random
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from tests.live.servers import MockKafka, Mosquitto, Redis, wait_until
from tests.live.taps import count_lines
from tests.support import COMMAND, cli

FEEDS = ("jsonl", "csv", "redis", "kafka", "mqtt")
_HEADER = b"id,key,x\n"


class Log:
    """A log that is written in pieces that end anywhere, and rotated both ways."""

    def __init__(self, path, rng):
        self.path, self._rng, self._generation = path, rng, 0
        self._header = _HEADER if path.suffix == ".csv" else b""
        path.write_bytes(self._header)

    def send(self, payloads, path=None):
        text = b"".join(payload + b"\n" for payload in payloads)
        cut = self._rng.randrange(len(text))
        with (path or self.path).open("ab", buffering=0) as file:
            file.write(text[:cut])
            time.sleep(0.01)
            file.write(text[cut:])

    def rotate(self, late_payloads):
        if self._generation and self._rng.random() < 0.5:
            self._pack(self.path.with_name(f"{self.path.name}-{self._generation:04}"))
        self._generation += 1
        old = self.path.with_name(f"{self.path.name}-{self._generation:04}")
        if self._rng.random() < 0.5:
            self.path.rename(old)
            self.path.write_bytes(self._header)
            self.send(late_payloads, old)
        else:
            self.send(late_payloads)
            shutil.copyfile(self.path, old)
            time.sleep(self._rng.random() * 0.05)
            os.truncate(self.path, 0)

    @staticmethod
    def _pack(path):
        packed, times = path.with_name(path.name + ".gz"), path.stat()
        packed.write_bytes(gzip.compress(path.read_bytes()))
        os.utime(packed, ns=(times.st_atime_ns, times.st_mtime_ns))
        path.unlink()


class Trial:
    def __init__(self, feed, folder, seed):
        self._feed, self._folder = feed, folder
        self._kill_rng, self._rng = random.Random(seed), random.Random(f"feed {seed}")
        self._output, self._sent, self._process = folder / "killed.csv", [], None
        self.disruptions = 0

    def run(self, kills):
        """Returns the number of rows, having asserted that none was lost or doubled."""
        self._folder.mkdir(parents=True, exist_ok=True)
        with contextlib.ExitStack() as stack:
            self._errors = stack.enter_context((self._folder / "stderr.txt").open("ab"))
            source, sinks = self._set_up(stack)
            config = self._config("killed", source, sinks)
            stack.callback(self._kill)
            self._start(config)
            self._await_first_checkpoint()

            enough = threading.Event()
            with ThreadPoolExecutor(1) as pool:
                writing = pool.submit(self._write, enough)
                try:
                    for _ in range(kills):
                        self._let_it_run()
                        self._kill()
                        self._start(config)
                finally:
                    enough.set()
                writing.result()

            self._target.send(self._payloads(1, spoil=False))
            whole = self._run_unbroken()
            last = whole.read_bytes().splitlines()[-1].rsplit(b",", 3)[0]
            self._wait(lambda: last in self._output.read_bytes()[-200:])
            self._process.terminate()
            assert self._process.wait(60) == 0
            self._compare(whole)
        return len(self._sent)

    def _set_up(self, stack):
        folder, sinks = self._folder, []
        if self._feed in ("jsonl", "csv"):
            self._target = Log(folder / f"feed.{self._feed}", self._rng)
            pattern = "*" * (self._feed == "csv")
            return {"type": "file", "path": self._target.path.name + pattern, "follow": True}, []
        if self._feed == "kafka":
            self._target = stack.enter_context(MockKafka())
            self._target.create("events", 1)
            source = {"brokers": self._target.brokers, "topic": "events"}
        elif self._feed == "mqtt":
            self._target = stack.enter_context(Mosquitto(folder / "server"))
            source = {"url": self._target.url, "topic": "events"}
        else:
            self._target = stack.enter_context(Redis(folder / "server"))
            source = {"url": self._target.url, "stream": "events"}
            sinks = [{"type": "redis", "url": self._target.url, "stream": "posteriors"}]
        return {"type": self._feed, **source}, sinks

    def _config(self, name, source, sinks):
        files = [{"type": "file", "path": f"{name}.{kind}"} for kind in ("csv", "jsonl")]
        files[0]["columns"] = ["n", "mean", "variance"]
        config = {
            "sources": {"feed": source | {"record": f"{name}.recording"}},
            "model": {"type": "normal_gamma", "value": "x", "by": "key", "time": "id"},
            "sinks": files + sinks,
            "checkpoint": f"{name}.state",
            "checkpoint_every": "100ms",
            "on_error": "skip",
            "rejects": f"{name}.rejects.jsonl",
        }
        path = self._folder / f"{name}.yaml"
        path.write_text(json.dumps(config))
        return path

    def _start(self, config):
        self._process = subprocess.Popen([*COMMAND, "run", config], stderr=self._errors)

    def _kill(self):
        if self._process:
            self._process.kill()
            self._process.wait()

    def _wait(self, condition):
        wait_until(lambda: self._process.poll() is not None or condition(), 120)
        assert self._process.poll() is None, (self._folder / "stderr.txt").read_text()[-2000:]

    def _await_first_checkpoint(self):
        """MQTT brings only what is sent after the subscription, so blank messages probe for it."""
        state = self._folder / "killed.state/checkpoint.zip"

        def is_under_way():
            if self._feed == "mqtt":
                self._target.send([b""])
                return state.exists() and b'["events"]' in state.read_bytes()
            return state.exists() and b'"position": {' in state.read_bytes()

        self._wait(is_under_way)

    def _let_it_run(self):
        """Most kills come while rows flow, and the others during start-up and recovery."""
        if self._kill_rng.random() < 0.8:
            newest = len(self._sent)
            self._wait(lambda: count_lines(self._output) > newest * 0.99 and self._has_grown())
            time.sleep(self._kill_rng.random() * 0.4)
        else:
            time.sleep(self._kill_rng.random() * 1.5)
        self._wait(lambda: True)

    def _has_grown(self):
        size = self._output.stat().st_size
        time.sleep(0.05)
        return self._output.stat().st_size > size

    def _payloads(self, count, spoil=True):
        payloads = []
        for number in range(len(self._sent), len(self._sent) + count):
            key, x = f"é{self._rng.randrange(20)}", round(self._rng.gauss(5, 2), 3)
            x = f"bad{number}" if spoil and number % 200 == 7 else x
            row = json.dumps({"id": number, "key": key, "x": x}, ensure_ascii=False)
            payloads.append((f"{number},{key},{x}" if self._feed == "csv" else row).encode())
        self._sent += payloads
        return payloads

    def _write(self, enough):
        is_log = isinstance(self._target, Log)
        for turn in range(1_000_000):
            self._target.send(self._payloads(self._rng.randint(1, 12)))
            if turn == 10 or self._rng.random() < (0.03 if is_log else 0.006):
                self.disruptions += 1
                self._target.rotate(self._payloads(3)) if is_log else self._target.restart()
            if enough.wait(0.03) and turn > 10:
                return

    def _run_unbroken(self):
        is_table = self._feed == "csv"
        path = self._folder / ("all.csv" if is_table else "all.jsonl")
        path.write_bytes(_HEADER * is_table + b"\n".join(self._sent) + b"\n")
        done = cli("run", self._config("unbroken", {"type": "file", "path": path.name}, []))
        assert done.returncode == 0, done.stderr
        return self._folder / "unbroken.csv"

    def _compare(self, whole):
        def read(name):
            return (self._folder / name).read_bytes().splitlines()

        good = [number for number, row in enumerate(self._sent) if b"bad" not in row]
        assert [json.loads(row)["id"] for row in read("killed.jsonl")] == good
        assert self._output.read_bytes() == whole.read_bytes()
        assert read("killed.jsonl") == read("unbroken.jsonl")
        refused = [json.loads(row)["row"].encode() for row in read("killed.rejects.jsonl")]
        assert refused == [row for row in self._sent if b"bad" in row]
        if self._feed == "redis":
            assert self._target.received("posteriors") == read("unbroken.jsonl")
        played = self._config("played", {"type": "recording", "path": "killed.recording"}, [])
        assert cli("run", played).returncode == 0
        assert read("played.csv") == read("unbroken.csv")
