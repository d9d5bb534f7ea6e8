"""A config as a Structured Streaming query, with each bucket's table as Spark's state.

After a crash Spark repeats the batch that it had not finished. Beside its checkpoint stands a
ledger of the last batch that reached the outputs, and of how long they were then. A restart cuts
the outputs back to that, and passes over a repeated batch that the ledger already has.
"""

import contextlib
import functools
import math
import pickle
import threading
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.streaming.query import StreamingQuery
from pyspark.sql.streaming.state import GroupState

from stream_bayes.errors import InputError, StateError
from stream_bayes.pipeline.checkpoint import SPARK_FOLDER, Checkpoint
from stream_bayes.pipeline.fingerprints import fingerprint
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.reading import try_first_rows
from stream_bayes.sources.base import SourceSettings
from stream_bayes.sources.file import FileSourceSettings
from stream_bayes.sources.kafka import KafkaSourceSettings
from stream_bayes.spark.arrivals import Arrivals, NewFiles
from stream_bayes.spark.limits import read_ledger
from stream_bayes.spark.results import (
    Results,
    driver_sinks,
    gather,
    keep_earlier_columns,
    require_all_rows,
    require_fields,
    scratch_folder,
)
from stream_bayes.spark.session import session
from stream_bayes.spark.source import read_stream
from stream_bayes.spark.stateful import by_bucket, in_order, stored
from stream_bayes.spark.tasks import (
    STATE_FILE,
    Job,
    Outcome,
    Report,
    executor_sinks,
    reports_in,
    run_bucket,
)
from stream_bayes.storage import archive
from stream_bayes.support.files import remove, sync, writing
from stream_bayes.support.status import Counts
from stream_bayes.support.text import masked
from stream_bayes.support.types import State

if TYPE_CHECKING:
    import pandas as pd

_BUCKETS_PER_CORE = 4
_TRIGGER = "500 milliseconds"
_TICK_SECONDS = 0.25
_REFRESH_SECONDS = 5.0


class Stream:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._config = plan, plan.config
        self._ledger: State = {}
        self._committing = threading.Lock()  # batches arrive in a thread of Spark's
        self._failure: BaseException | None = None
        self._closed = False
        self.gathered = False

    def run(self) -> bool:
        """Whether it finished. A live run always does; a replay that is stopped does not."""
        plan, config = self._plan, self._config
        assert config.engine
        for name in config.sources:  # a misspelt column should not wait for a cluster to start
            try_first_rows(config, name)
        self._sources = {name: _arrivals(name, each) for name, each in config.sources.items()}
        with contextlib.ExitStack() as closing:
            self._open(closing)
            with session(config.engine) as spark:
                query = self._start(spark)
                try:
                    self._wait(query)
                finally:
                    with self._committing:
                        self._closed = True
                    query.stop()
            if not config.live and plan.info.stopping.is_set():
                return False
            self._show()
            if config.save:
                archive.save(
                    {**plan.model.state(), "sources": self._places()}, "posteriors", config.save
                )
        return True

    def _open(self, closing: contextlib.ExitStack) -> None:
        config = self._config
        home = config.checkpoint or closing.enter_context(scratch_folder(config))
        self._folder = (home / SPARK_FOLDER).absolute()
        self._checkpoint = Checkpoint(self._folder, config)
        closing.callback(self._checkpoint.close)
        if (stored_ledger := read_ledger(self._folder, config)) is None:
            remove(self._folder / "query")  # Spark's state must not outlive the ledger
        self._ledger = ledger = stored_ledger or {
            "settings": fingerprint(config, config.model),
            "batch": -1,
            "first": {name: source.first() for name, source in self._sources.items()},
            "extractors": {},
            "marks": {name: {} for name in config.sources},
            "states": {},
        }
        afresh = f"To start afresh, remove {self._folder}."
        logged = (self._folder / "query" / "offsets").glob("[0-9]*")
        latest = max((int(path.name) for path in logged), default=-1)
        if latest - ledger["batch"] not in (0, 1):
            raise StateError(f"Spark's checkpoint and the ledger beside it disagree. {afresh}")
        asked = config.engine and config.model.by and config.engine.buckets
        if asked and asked != ledger.get("buckets", asked):
            raise StateError(f"the checkpoint was made with {ledger['buckets']} buckets. {afresh}")
        for name, counts in ledger.get("counts", {}).items():
            self._plan.status.counts[name] = Counts(**counts)
        keep_earlier_columns(self._plan, ledger)
        self._results = Results(self._plan, closing, ledger.get("outputs"))

    def _start(self, spark: SparkSession) -> StreamingQuery:
        config, ledger = self._config, self._ledger
        assert config.engine
        chosen = config.engine.buckets or _BUCKETS_PER_CORE * spark.sparkContext.defaultParallelism
        buckets = ledger.setdefault("buckets", chosen if config.model.by else 1)
        plan, scratch = self._plan, self._folder / "parts"
        final = plan.model.info.default_columns
        self._job = job = Job(plan.config, plan.model.layout, scratch, buckets, final_columns=final)
        with writing(self._folder):
            job.scratch.mkdir(exist_ok=True)
            (self._folder / "posteriors").mkdir(exist_ok=True)
        self._commit()  # so that a restart knows where the outputs began
        settled = functools.partial(_settled, self._folder / archive.CHECKPOINT_FILE)
        parcels = read_stream(spark, job, self._sources, ledger["first"], settled)
        results = by_bucket(parcels, functools.partial(_step, job), "bucket int, result binary")
        writer = results.writeStream.foreachBatch(self._on_batch)
        writer = writer.option("checkpointLocation", f"file:{self._folder / 'query'}")
        trigger: State = {"processingTime": _TRIGGER} if config.live else {"availableNow": True}
        # Spark fixes the number of partitions for good. Several buckets in each even out the load.
        partitions = math.ceil(buckets / _BUCKETS_PER_CORE)
        before = spark.conf.get("spark.sql.shuffle.partitions")
        spark.conf.set("spark.sql.shuffle.partitions", partitions)
        try:
            return writer.trigger(**trigger).start()
        finally:
            spark.conf.set("spark.sql.shuffle.partitions", str(before))

    def _wait(self, query: StreamingQuery) -> None:
        shown, due = self._ledger["batch"], 0.0
        shows = self._config.live and len(self._config.sinks) > len(executor_sinks(self._config))
        while not self._plan.info.stopping.wait(_TICK_SECONDS) and query.isActive:
            if shows and self._ledger["batch"] > shown and time.monotonic() > due:
                with self._committing:
                    shown, began = self._ledger["batch"], time.monotonic()
                    self._show()
                due = began + max(_REFRESH_SECONDS, 20 * (time.monotonic() - began))
        if failure := self._failure or query.exception():
            raise failure

    def _on_batch(self, batch: DataFrame, number: int) -> None:
        # A repeated batch is run as well, since that is what brings Spark's state up to date.
        *outcomes, reports = (pickle.loads(row.result) for row in sorted(batch.collect()))
        with self._committing:
            if self._closed:
                raise StateError("the run is ending")  # so that Spark does not record the batch
            try:
                if number > self._ledger["batch"]:
                    self._take(number, outcomes, reports)
                else:
                    require_all_rows(outcomes, self._ledger["used"])
            except BaseException as error:
                self._failure = error
                raise

    def _take(self, number: int, outcomes: list[Outcome], reports: list[Report]) -> None:
        config = self._config
        self._results.take_reports(reports, [0] * len(reports))
        used = sum(report.counts.used for report in reports)
        require_all_rows(outcomes, used)
        extractors = _settle(self._ledger["extractors"], reports)
        marks = self._ledger["marks"]
        for report in reports:
            marks[report.split.source][masked(report.split.name)] = report.mark
        if not config.live:
            require_fields(config, marks)
        self._results.take_parts(outcomes)
        states = dict(self._ledger["states"])
        with writing(self._folder):
            for outcome in outcomes:
                kept = self._folder / "posteriors" / f"{outcome.bucket}-{number}.zip"
                sync((outcome.folder / STATE_FILE).replace(kept))
                states[str(outcome.bucket)] = {"file": kept.name, "keys": outcome.keys}
            sync(self._folder / "posteriors")
        self._ledger |= {"batch": number, "used": used, "extractors": extractors, "states": states}
        self._commit()

    def _commit(self) -> None:
        counts = {name: vars(each) for name, each in self._plan.status.counts.items()}
        self._ledger |= {"counts": counts, "outputs": self._results.commit()}
        self._checkpoint.save(self._ledger, time.monotonic())
        current = {state["file"] for state in self._ledger["states"].values()}
        for path in [*self._job.scratch.iterdir(), *(self._folder / "posteriors").iterdir()]:
            if path.name not in current:
                with contextlib.suppress(OSError):  # an abandoned task may still be writing
                    remove(path)

    def _places(self) -> State:
        """Where each source has got to, so that a run which starts from the state follows on."""
        ledger = self._ledger
        return {
            name: {
                "type": self._config.sources[name].type,
                "position": source.position(ledger["first"][name], ledger["marks"][name]),
                "models": {"": {"extractor": ledger["extractors"].get(name)}},
            }
            for name, source in self._sources.items()
        }

    def _show(self) -> None:
        states = self._ledger["states"].values()
        paths = [self._folder / "posteriors" / state["file"] for state in states]
        self.gathered = gather(self._plan, paths, sum(state["keys"] for state in states))
        with contextlib.ExitStack() as closing:
            for sink in driver_sinks(self._plan, closing) if self.gathered else ():
                sink.publish()


def _step(
    job: Job, key: tuple[int], parcels: Iterable["pd.DataFrame"], state: GroupState
) -> Iterator["pd.DataFrame"]:
    import pandas as pd

    (bucket,), payloads = key, in_order(parcels)
    result: Any
    if bucket == job.buckets:
        result = reports_in(payloads)
    else:
        result = run_bucket(job, int(bucket), payloads, stored(state))
        state.update(((result.folder / STATE_FILE).read_bytes(),))
    yield pd.DataFrame({"bucket": [bucket], "result": [pickle.dumps(result)]})


def _settled(ledger: Path) -> State:
    extractors: State = archive.load(ledger, "checkpoint")["extractors"]
    return extractors


def _settle(extractors: State, reports: list[Report]) -> State:
    """One batch's splits are read side by side, so they could settle the times differently."""
    extractors = dict(extractors)
    for report in reports:
        name, found = report.split.source, report.extractor
        known = extractors.get(name, {"times": {}, "latest": None})
        times = {key: value for key, value in known["times"].items() if value is not None}
        if any(times.get(key, value) != value is not None for key, value in found["times"].items()):
            raise InputError(
                f"source {name!r} writes its times in more than one way. Set `time_format`."
            )
        if known["latest"] is not None and report.earliest < known["latest"]:
            raise InputError(f"the files of source {name!r} are not in time order")
        latest = known["latest"] if found["latest"] is None else found["latest"]
        extractors[name] = {**found, "times": found["times"] | times, "latest": latest}
    return extractors


def _arrivals(name: str, settings: SourceSettings) -> Arrivals:
    if isinstance(settings, FileSourceSettings):
        return NewFiles(name, settings)
    from stream_bayes.spark.kafka import NewMessages

    assert isinstance(settings, KafkaSourceSettings)
    return NewMessages(name, settings)
