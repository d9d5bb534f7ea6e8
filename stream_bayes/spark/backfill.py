"""A replay as one Spark job: read and shuffle, check the reading, then run the buckets."""

import contextlib
import functools
import itertools
import logging
import threading
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from pyspark import RDD, SparkContext

from stream_bayes.config.run import Config
from stream_bayes.pipeline.handover import start_from
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.reading import make_derivation, make_extractor, try_first_rows
from stream_bayes.pipeline.runner import Progress
from stream_bayes.pipeline.unused import no_row_used
from stream_bayes.sources.datasets import matching_files
from stream_bayes.sources.file import FileSourceSettings, Replay, explained
from stream_bayes.spark.chain import Chain
from stream_bayes.spark.results import (
    Results,
    driver_sinks,
    gather,
    require_all_rows,
    require_fields,
    scratch_folder,
)
from stream_bayes.spark.session import session
from stream_bayes.spark.splits import (
    SMALLEST_SPLIT,
    FileSplit,
    Split,
    WholeSource,
    into_tasks,
    split_size,
    whole_file,
)
from stream_bayes.spark.tasks import (
    STATE_FILE,
    Job,
    Outcome,
    Report,
    read_splits,
    reports_in,
    run_bucket,
)
from stream_bayes.storage import archive
from stream_bayes.support.text import masked, unmasked_keys
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
T = TypeVar("T")
Shuffled = Iterable[tuple[tuple[int, int], bytes]]
_BYTES_PER_BUCKET = 256 << 20
_MOST_CHOSEN_BUCKETS = 1024
_TICK_SECONDS = 0.25


def whole_inputs(config: Config, resumed: State) -> list[Split]:
    """`resumed` has the place at which a saved state left each source, where that is known."""
    splits: list[Split] = []
    saves = config.save is not None
    for source, settings in config.sources.items():
        if not isinstance(settings, FileSourceSettings):
            splits.append(WholeSource(source=source))
            continue
        files, place = matching_files(settings.path), resumed.get(source, {})
        marks = unmasked_keys((place.get("position") or {}).get("files", {}), files)
        gone = [name for name in marks if name not in files]
        needs = make_derivation(config, source, make_extractor(config, source).needs).needs
        replay = Replay(settings, needs, checkpointed=False)
        for name, path in files.items():
            with explained(path):
                known_as = name if name in marks else replay.former_name(path, gone, marks)
                split = whole_file(source, name, path, path.stat().st_size)
            gone = [other for other in gone if other != known_as]
            split = replace(split, resumable=saves, may_grow=saves)
            splits.append(
                replace(
                    split,
                    taken=None if known_as is None else marks[known_as],
                    extractor=place.get("models", {}).get("", {}).get("extractor"),
                )
            )
    return splits


def cut(config: Config, inputs: list[Split], size: int) -> list[Split]:
    """Cut files into splits, which guess that times and units are as in the source's first rows."""
    splits: list[Split] = []
    for source, settings in config.sources.items():
        wholes, own = [each for each in inputs if each.source == source], list[Split]()
        extractor = make_extractor(config, source, wholes[0].extractor)
        derivation = make_derivation(config, source, extractor.needs)
        for whole in wholes:
            if isinstance(whole, FileSplit) and isinstance(settings, FileSourceSettings):
                own += whole.cut(settings, derivation.needs, size)
            else:
                own.append(whole)
        if len(own) > 1:
            for batch in itertools.islice(own[0].batches(settings, derivation.needs, {}), 1):
                extractor.extract(derivation.apply(batch))
        guess = extractor.state() | {"latest": None}
        splits += [own[0], *(replace(split, extractor=guess) for split in own[1:])]
    return splits


class Backfill:
    def __init__(self, plan: Plan, progress: Progress | None) -> None:
        self._plan, self._config, self._progress = plan, plan.config, progress
        self.gathered = False

    def run(self) -> bool:
        """Whether it finished, and was not stopped."""
        plan, config = self._plan, self._config
        assert config.engine
        resumed = start_from(config.start_from, plan) if config.start_from else {}
        for name in config.sources:  # a misspelt column should not wait for a cluster to start
            try_first_rows(config, name, resumed.get(name))
        inputs = whole_inputs(config, resumed)
        with contextlib.ExitStack() as closing:
            results = Results(plan, closing)
            scratch = closing.enter_context(scratch_folder(config))
            with session(config.engine) as spark:
                try:
                    chain, outcomes = self._compute(spark.sparkContext, inputs, scratch, results)
                except _Stopped:
                    return False
            require_all_rows(outcomes, plan.status.total.used)
            if not plan.status.total.used and (plan.status.total.read or not config.start_from):
                raise no_row_used(plan.status.counts, None)
            results.take_parts(outcomes)
            states = [outcome.folder / STATE_FILE for outcome in outcomes]
            self.gathered = gather(plan, states, sum(outcome.keys for outcome in outcomes))
            if self._progress:
                self._progress(plan.status, 1.0)
            sinks = driver_sinks(plan, closing, outcomes[0].rows) if self.gathered else []
            if config.save:
                archive.save(
                    {**plan.model.state(), "sources": _places(chain)}, "posteriors", config.save
                )
            results.publish()
            for sink in sinks:
                sink.publish()
        return True

    def _compute(
        self, context: SparkContext, inputs: list[Split], scratch: Path, results: Results
    ) -> tuple[Chain, list[Outcome]]:
        config = self._config
        total, cores = sum(split.size for split in inputs), context.defaultParallelism
        size = split_size(inputs, cores)
        job, splits = self._job(scratch, total, cores), cut(config, inputs, size)
        while True:
            shuffled = _shuffle(context, job, into_tasks(splits, size))
            reports = self._watch(context, shuffled, _reports, [job.buckets], 0.0)
            if (chain := Chain(reports)).sound:
                break
            log.info("Reading again: earlier rows change how later ones are to be read.")
            splits = chain.corrected
        results.take_reports(reports, chain.line_shifts)
        require_fields(config, chain.marks)
        # Spark keeps the shuffle's files, so this reads no input again.
        buckets = shuffled.mapPartitionsWithIndex(functools.partial(_outcome, job))
        return chain, self._watch(context, buckets, list, list(range(job.buckets)), 0.5)

    def _job(self, scratch: Path, total: int, cores: int) -> Job:
        config = self._config
        assert config.engine
        small = total < SMALLEST_SPLIT
        ample = max(cores, min(total // _BYTES_PER_BUCKET, _MOST_CHOSEN_BUCKETS))
        buckets = (config.engine.buckets or (1 if small else ample)) if config.model.by else 1
        saved = config.start_from and config.start_from.absolute()
        console = any(sink.type == "console" for sink in config.sinks)
        shown = console and small and buckets == 1
        return Job(config, self._plan.model.layout, scratch, buckets, saved, shown)

    def _watch(
        self,
        context: SparkContext,
        data: RDD[Any],
        function: Callable[[Any], list[T]],
        partitions: list[int],
        done: float,
    ) -> list[T]:
        """Run the reading or the buckets, and meanwhile show progress and listen for a stop."""
        group = uuid.uuid4().hex

        def work() -> list[T]:
            context.setJobGroup(group, "stream-bayes", interruptOnCancel=True)
            return context.runJob(data, function, partitions)

        stopping: threading.Event = self._plan.info.stopping
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(work)
            while not wait([running], _TICK_SECONDS).done:
                if stopping.is_set():
                    context.cancelJobGroup(group)
                elif self._progress:
                    self._progress(self._plan.status, done + _share_done(context, group) / 2)
        if stopping.is_set():
            raise _Stopped
        return running.result()


class _Stopped(Exception):
    pass


def _shuffle(context: SparkContext, job: Job, tasks: list[list[Split]]) -> RDD[Any]:
    def parcels(task: tuple[int, list[Split]]) -> Shuffled:
        return ((parcel[:2], parcel.payload) for parcel in read_splits(job, *task))

    read = context.parallelize(list(enumerate(tasks)), len(tasks)).flatMap(parcels)
    return read.repartitionAndSortWithinPartitions(job.buckets + 1, lambda key: key[0])


def _reports(parcels: Shuffled) -> list[Report]:
    return reports_in(payload for _, payload in parcels)


def _outcome(job: Job, bucket: int, parcels: Shuffled) -> list[Outcome]:
    return [run_bucket(job, bucket, (payload for _, payload in parcels), None)]


def _share_done(context: SparkContext, group: str) -> float:
    tracker = context.statusTracker()
    jobs = filter(None, map(tracker.getJobInfo, tracker.getJobIdsForGroup(group)))
    stages = [tracker.getStageInfo(number) for job in jobs for number in job.stageIds]
    begun = [s for s in stages if s and s.numActiveTasks + s.numCompletedTasks]
    return 0.99 * sum(s.numCompletedTasks for s in begun) / max(sum(s.numTasks for s in begun), 1)


def _places(chain: Chain) -> State:
    """Where each file source ended, so that a run which starts from the state can follow on."""
    return {
        source: {
            "type": "file",
            "position": {"files": {masked(name): mark for name, mark in marks.items() if mark}},
            "models": {"": {"extractor": chain.extractors[source]}},
        }
        for source, marks in chain.marks.items()
    }
