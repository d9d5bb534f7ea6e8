"""Driving a source step by step, and a whole run in the background."""

import contextlib
import io
import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from stream_bayes.api import run
from stream_bayes.inputs.batch import Needs
from stream_bayes.sources import SOURCES
from stream_bayes.storage import archive


def records(numbers):
    return [json.dumps({"id": number}) for number in numbers]


class Tap:
    """The source runs only within `take` and `settle`, so a test decides what it sees when."""

    def __init__(self, columns=("id",), position=None, **settings):
        self.settings = SOURCES[settings["type"]].model_validate(settings)
        self.needs, self.position, self.malformed = Needs(columns), position, []
        self.source = self._polls = None

    def _step(self):
        if self.source is None:
            self.source = self.settings.open(self.needs, checkpointed=True)
            self._polls = self.source.poll(self.position or {}, threading.Event())
        batch = next(self._polls)
        self.position, self.caught_up = batch.position, batch.caught_up
        self.malformed += batch.malformed
        if self.needs.columns == ("id",):
            return [None if cell is None else int(cell) for cell in batch.frame["id"]]
        return batch.frame.rows()

    def take(self, count):
        rows, deadline = [], time.monotonic() + 60
        while len(rows) < count:
            assert time.monotonic() < deadline, f"only {rows} arrived"
            rows += self._step()
        return rows

    def until(self, condition):
        rows, deadline = self._step(), time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "waited in vain"
            rows += self._step()
        return rows

    def settle(self):
        """The rows up to the third empty batch in a row."""
        rows, quiet = [], 0
        while quiet < 3:
            more = self._step()
            rows, quiet = rows + more, 0 if more else quiet + 1
        return rows

    def stop(self):
        """The next step starts a new source, from the position as a checkpoint stores it."""
        if self.source:
            self._polls.close()
            self.source.close()
            self.source, stored = None, io.BytesIO()
            archive.dump(self.position or {}, "position", stored)
            self.position = archive.load(stored, "position")


@contextlib.contextmanager
def running(config):
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(run, config, stop=stop)
        try:
            yield outcome
        finally:
            stop.set()
            outcome.result()


def count_lines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def replay_into(sink, folder, rows=10):
    """A config that writes the same rows to this sink and to out.jsonl."""
    path = folder / "in.csv"
    path.write_text("key,x\n" + "".join(f"k{n % 3},{n * n % 17}\n" for n in range(rows)))
    twin = {"type": "file", "path": folder / "out.jsonl", "rows": sink.get("rows", "all")}
    return {
        "sources": {"data": {"type": "file", "path": path}},
        "model": {"type": "normal_gamma", "value": "x", "by": "key"},
        "sinks": [sink, twin],
    }
