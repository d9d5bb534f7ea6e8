"""What executors do for a config: read splits into parcels, and take parcels into a bucket.

A task writes only under names of its own, and the driver uses the files that it is told of. So
an attempt that Spark repeats or abandons changes no output.
"""

import contextlib
import json
import logging
import logging.handlers
import math
import pickle
import sys
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl

from stream_bayes.config.run import Config
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.inputs.batch import Refusal
from stream_bayes.inputs.observations import SOURCE, TIME
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.processor import Processor
from stream_bayes.pipeline.reading import first_to_stop_at, make_derivation, make_extractor
from stream_bayes.pipeline.saved import load_posteriors
from stream_bayes.pipeline.writer import Writer
from stream_bayes.sinks.base import Sink
from stream_bayes.sinks.file import FileSinkSettings
from stream_bayes.spark.limits import streams
from stream_bayes.spark.parcels import (
    Packer,
    Parcel,
    buckets_of,
    mergeable,
    settle_time_kind,
    unpacked,
)
from stream_bayes.spark.splits import Split
from stream_bayes.storage import archive
from stream_bayes.support.files import writing
from stream_bayes.support.status import Counts
from stream_bayes.support.types import State
from stream_bayes.table.measures import DEFAULT_MEASURES, needs_design_effect
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout, Rows

STATE_FILE = "posteriors.zip"
_ROWS_AT_ONCE = 1 << 17


def executor_sinks(config: Config) -> list[FileSinkSettings]:
    """The file sinks that executors write. In a stream, the driver writes final rows."""
    files = [sink for sink in config.sinks if isinstance(sink, FileSinkSettings)]
    return [sink for sink in files if sink.rows != "final" or not streams(config)]


@dataclass(frozen=True)
class Job:
    config: Config
    layout: Layout
    scratch: Path  # absolute, and on the shared file system
    buckets: int  # the shuffle has one more, which carries the reports
    start_from: Path | None = None
    returns_rows: bool = False  # for the console, when they are few
    final_columns: tuple[str, ...] = ()  # for `RunResult.final`, even if no sink has them

    @property
    def summarises(self) -> bool:
        traced = any(sink.rows != "final" for sink in executor_sinks(self.config))
        return not (traced or self.returns_rows) and mergeable(self.layout, self.asked)

    @property
    def asked(self) -> list[str]:
        shown = [sink.shown for sink in self.config.sinks] or [None]
        by_sinks = [name for names in shown for name in names or DEFAULT_MEASURES]
        return [*by_sinks, *self.final_columns]

    def new_name(self) -> Path:
        return self.scratch / uuid.uuid4().hex


@dataclass
class Report:
    """What reading one split found. Its line numbers start from a guess, which `Chain` mends."""

    split: Split
    counts: Counts = field(default_factory=Counts)
    mark: State = field(default_factory=dict)
    extractor: State = field(default_factory=dict)
    earliest: float = math.inf  # no row before the split may be later, given the `max_delay`
    refusals: Path | None = None
    warnings: list[str] = field(default_factory=list)
    # The driver raises it, since an earlier split may have a fault too, or show this to be none.
    fault: InputError | ConfigError | Refusal | None = None

    def refused(self) -> Iterator[list[Refusal]]:
        if self.refusals:
            with self.refusals.open("rb") as lines:
                yield from ([Refusal(**fields) for fields in json.loads(line)] for line in lines)


@dataclass(frozen=True)
class Outcome:
    """One bucket's files: its state, and a part for each of `executor_sinks`, by number."""

    bucket: int
    folder: Path
    taken: int  # rows
    keys: int
    active: bool  # whether it had anything to write
    rows: list[Rows]


def read_splits(job: Job, task: int, splits: Sequence[Split]) -> Iterator[Parcel]:
    packer = Packer(job.layout, job.buckets, task, summarise=job.summarises)
    reports = []
    for split in splits:
        reports.append(report := Report(split))
        with warnings_into(report.warnings):
            try:
                yield from _read(job, report, packer)
            except (InputError, ConfigError) as error:
                report.fault = error
    yield from packer.flush()
    yield Parcel(job.buckets, task, pickle.dumps(reports))


def _read(job: Job, report: Report, packer: Packer) -> Iterator[Parcel]:
    config, split = job.config, report.split
    settings = config.sources[split.source]
    extractor = make_extractor(config, split.source, split.extractor)
    source = pl.lit(list(config.sources).index(split.source), pl.UInt8).alias(SOURCE)
    report.extractor = extractor.state()
    derivation = make_derivation(config, split.source, extractor.needs)
    batches = map(derivation.apply, split.batches(settings, derivation.needs, report.mark))
    for found in extractor.extract_all(batches):
        rows, report.extractor = found.frame, extractor.state()
        report.counts += found.counts
        if len(rows) and config.model.time:
            delay = settings.max_delay if extractor.time_kind == "moment" else 0.0
            report.earliest = min(report.earliest, rows[TIME].to_numpy().min() + delay)
        if fault := first_to_stop_at(config, split.source, found.refusals):
            report.fault = fault
            return
        if found.refusals:
            report.refusals = report.refusals or job.new_name()
            with writing(job.scratch), report.refusals.open("a", encoding="ascii") as file:
                print(json.dumps(list(map(vars, found.refusals))), file=file)
        if len(config.sources) > 1:
            rows = rows.with_columns(source)
        yield from packer.add(rows, extractor.time_kind)


def reports_in(payloads: Iterable[bytes]) -> list[Report]:
    return [report for payload in payloads for report in pickle.loads(payload)]


def run_bucket(job: Job, bucket: int, payloads: Iterable[bytes], state: State | None) -> Outcome:
    """An embedded run over the bucket's parcels, which come in order."""
    folder = job.new_name()
    sinks = [
        sink.model_copy(update={"path": folder / str(number) / sink.path.name})
        for number, sink in enumerate(executor_sinks(job.config))
    ]
    with warnings_into([]):  # the driver's plan has given them
        plan = Plan(job.config.model_copy(update={"sinks": sinks, "checkpoint": None}))
    plan.model.posteriors.store.track(needs_design_effect(job.asked))  # by the driver's sinks too
    if state:
        plan.model.posteriors.restore(state["posteriors"])
    elif job.start_from:
        _start_from(job.start_from, plan.model.posteriors, bucket, job.buckets)
    kept, taken = _KeptRows(job.asked), 0
    if job.returns_rows:
        plan.model.sinks.append(kept)
    with contextlib.ExitStack() as closing:
        for sink in plan.sinks:
            closing.callback(sink.close)
            sink.start(None)
        writer = closing.enter_context(contextlib.closing(Writer(plan)))
        processor = Processor(plan, plan.model, writer)
        for contents in map(unpacked, payloads):
            settle_time_kind(plan.model.layout, contents["time_kind"])
            taken += contents["count"]
            if "rows" in contents:
                for rows in contents["rows"].iter_slices(_ROWS_AT_ONCE):
                    processor.take(rows, time.time())
            else:
                plan.model.posteriors.absorb(PosteriorTable.from_state(contents["posteriors"]))
        writer.drain()
        final = plan.model.final()
        for sink in plan.sinks:
            sink.finish([final])
            sink.publish()
    with writing(folder):
        folder.mkdir(exist_ok=True)
        archive.dump(
            {"posteriors": plan.model.posteriors.state()}, "posteriors", folder / STATE_FILE
        )
    return Outcome(
        bucket, folder, taken, plan.model.posteriors.key_count, len(final) > 0, kept.rows
    )


def _start_from(path: Path, posteriors: PosteriorTable, bucket: int, buckets: int) -> None:
    saved = load_posteriors(path)
    if buckets > 1 and len(saved.index):
        saved.retain(np.flatnonzero(buckets_of(saved.index.keys, buckets) == bucket))
    posteriors.absorb(saved)


class _KeptRows(Sink):
    def __init__(self, asked: Sequence[str]) -> None:
        self._asked = tuple(asked)
        self.rows: list[Rows] = []

    def measures(self, layout: Layout) -> tuple[str, ...]:
        return self._asked

    def write(self, rows: Rows) -> None:
        self.rows.append(replace(rows))


@contextlib.contextmanager
def warnings_into(messages: list[str]) -> Iterator[None]:
    """Nobody reads an executor's log."""
    logger = logging.getLogger("stream_bayes")
    handler = logging.handlers.BufferingHandler(sys.maxsize)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        messages += [record.getMessage() for record in handler.buffer]
