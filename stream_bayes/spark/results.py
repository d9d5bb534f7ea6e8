"""The driver's side of a run's output: it joins the executors' parts, and keeps the rejects."""

import contextlib
import functools
import logging
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from stream_bayes.config.run import Config
from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Refusal
from stream_bayes.inputs.decode import check_fields
from stream_bayes.pipeline.checkpoint import output_name
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.reading import stop_at_bad_row
from stream_bayes.pipeline.rejects import Rejects
from stream_bayes.pipeline.saved import load_posteriors
from stream_bayes.sinks.base import Sink
from stream_bayes.sinks.file import FileSinkSettings
from stream_bayes.sinks.outputs import format_of
from stream_bayes.sinks.outputs.lines import Lines
from stream_bayes.sinks.outputs.parquet import ParquetParts
from stream_bayes.sinks.selection import Selection
from stream_bayes.spark.chain import located
from stream_bayes.spark.limits import streams
from stream_bayes.spark.tasks import Outcome, Report, executor_sinks
from stream_bayes.support.files import (
    Replacement,
    changed_output,
    check_writable,
    set_aside,
    sync,
    writing,
)
from stream_bayes.support.growing import write_all
from stream_bayes.support.types import State
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Rows

log = logging.getLogger(__name__)
_BLOCK_BYTES = 1 << 20


@contextlib.contextmanager
def scratch_folder(config: Config) -> Iterator[Path]:
    """Hidden beside the first output, where the executors can write too."""
    assert config.rejects
    folder = Replacement(config.rejects.with_name(f"spark-{config.rejects.stem}"))
    with writing(folder.draft):
        folder.draft.mkdir()
    try:
        yield folder.draft
    finally:
        with contextlib.suppress(OSError):  # a cancelled task may still be writing
            folder.discard()


class JoinedLines(Lines):
    def add(self, part: Path) -> None:
        with part.open("rb") as lines:
            header = lines.readline() if self._kind == "csv" else b""
            while header.count(b'"') % 2:
                header += lines.readline()
            if self._joins_earlier_rows:
                self._check_header(header)
            self._file.header = header
            self._file.write(lambda _: None)  # a part with no rows still gives its header
            while block := lines.read(_BLOCK_BYTES) + lines.readline():
                self._file.write(functools.partial(write_all, data=block))


class JoinedParquet(ParquetParts):
    """Takes whole parts, of any length."""

    def _resume(self, state: State) -> None:
        self._full_parts = state["parts"]
        if self._size_of_last() not in (0, state["size"]):
            raise changed_output(self._path)
        for part in self._folder.glob("part-*.parquet"):
            if part.name >= self._last_part.name:
                part.unlink()

    def commit(self) -> State:
        return {"parts": self._full_parts, "size": self._size_of_last()}

    def _size_of_last(self) -> int:
        part = self._part(self._full_parts - 1)
        return part.stat().st_size if part.exists() else 0

    def add(self, part: Path) -> None:
        with writing(self._path):
            self._folder.mkdir(exist_ok=True)
            for file in sorted(part.iterdir()) if part.is_dir() else [part]:
                if self._in_place:  # a reader must not meet half a file
                    sync(file := Path(shutil.move(file, self._replacement.draft)))
                shutil.move(file, self._last_part)
                self._full_parts += 1
            sync(self._folder)


class Results:
    """Drafts until they are published, or, for a stream, files that grow from `state`."""

    def __init__(self, plan: Plan, closing: contextlib.ExitStack, state: State | None = None):
        config = plan.config
        assert config.rejects
        self._plan, self._in_place = plan, streams(config)
        self._warned: set[str] = set()
        state = state or {}
        self._outputs: dict[str, JoinedLines | JoinedParquet] = {}
        for sink in executor_sinks(config):
            name = output_name(
                config, [sink.path], sink.format, Selection(sink, plan.info).all_columns
            )
            self._outputs[name] = self._open(sink, state.get(name))
            closing.callback(self._outputs[name].close)
        self._rejects = Rejects(config.rejects, in_place=self._in_place)
        self._rejects_name = output_name(config, [config.rejects])
        if config.save:
            check_writable(config.save)
        if config.skips_any:
            if config.checkpoint and not state.get(self._rejects_name):
                set_aside(config.rejects)
            closing.callback(self._rejects.close)
            self._rejects.start(state.get(self._rejects_name))

    def _open(self, sink: FileSinkSettings, state: State | None) -> JoinedLines | JoinedParquet:
        kind = sink.format or format_of(sink.path)
        appends = kind != "parquet" and not self._plan.config.checkpoint
        if self._in_place and state is None and not appends:
            set_aside(sink.path)
        if kind == "parquet":
            return JoinedParquet(sink.path, in_place=self._in_place, state=state)
        return JoinedLines(sink.path, kind, in_place=self._in_place, state=state)

    def take_reports(self, reports: Sequence[Report], line_shifts: Sequence[int]) -> None:
        """Raise the first fault, or else count the rows and keep the refused ones."""
        for report, shift in zip(reports, line_shifts, strict=False):
            if isinstance(report.fault, Refusal):
                refusals = [located(report.fault, report.split, shift)]
                stop_at_bad_row(self._plan.config, report.split.source, refusals)
            elif report.fault:
                raise report.fault
        for report, shift in zip(reports, line_shifts, strict=True):
            split = report.split
            self._plan.status.counts[split.source] += report.counts
            for warning in set(report.warnings) - self._warned:
                log.warning("%s", warning)
                self._warned.add(warning)
            for refusals in report.refused():
                self._rejects.keep(split.source, [located(r, split, shift) for r in refusals])

    def take_parts(self, outcomes: Sequence[Outcome]) -> None:
        # An idle bucket's part has only the columns, and may not know the type of the time.
        for outcome in [each for each in outcomes if each.active] or outcomes[:1]:
            for number, output in enumerate(self._outputs.values()):
                (part,) = (outcome.folder / str(number)).iterdir()
                output.add(part)

    def commit(self) -> State:
        state = {name: each.commit() for name, each in self._outputs.items()}
        if self._plan.config.skips_any:
            state[self._rejects_name] = self._rejects.commit()
        return state

    def publish(self) -> None:
        for output in self._outputs.values():
            output.publish()
        self._rejects.publish()


def keep_earlier_columns(plan: Plan, ledger: State) -> None:
    """A file that was begun without the robust columns goes on without them. The ledger lists such
    files as `exact_only`. A ledger of 0.1.0 has no such list, and all its files lack them."""
    config = plan.config
    files = {
        place: (output_name(config, [sink.path]), sink)
        for place, sink in enumerate(config.sinks)
        if isinstance(sink, FileSinkSettings) and not sink.columns
    }
    older = [name for name, _ in files.values()] if "outputs" in ledger else []
    exact_only, sinks = ledger.setdefault("exact_only", older), list(config.sinks)
    for place, (name, sink) in files.items():
        if name in exact_only:
            selection = Selection(sink, plan.info)
            selection.start({})
            columns = tuple(selection.all_columns)
            sinks[place] = sink.model_copy(update={"columns": columns})
    plan.config = config.model_copy(update={"sinks": sinks})


def require_all_rows(outcomes: Sequence[Outcome], used: int) -> None:
    """Spark reads a split again after a failure, and trusts that it gives the same rows."""
    if (taken := sum(outcome.taken for outcome in outcomes)) != used:
        raise InputError(
            f"the input gave {used:,} rows, but {taken:,} when Spark read it again after a "
            "failure. Something changed it, or could not be read."
        )


def require_fields(config: Config, marks: State) -> None:
    """Given a replay's marks by source and file, refuse a JSON field that no record had."""
    for source, files in marks.items():
        decoders = [mark["decoder"] for mark in files.values() if "decoder" in mark]
        check_fields(decoders, str(config.sources[source].inputs()[0]))


def gather(plan: Plan, states: Iterable[Path], keys: int) -> bool:
    """Merge the buckets' states into the plan's posteriors, if the driver may hold them all."""
    config = plan.config
    if keys <= plan.model.posteriors.index.limit:
        tracked = plan.model.posteriors.store.dependence is not None
        plan.model.posteriors = PosteriorTable.of_layout(plan.model.layout)
        plan.model.posteriors.store.track(tracked)
        for state in states:
            plan.model.posteriors.absorb(load_posteriors(state))
        return True
    excess = f"{keys:,} keys are more than `max_keys` lets the driver hold"
    on_driver = [sink for sink in config.sinks if sink not in executor_sinks(config)]
    if config.save or any(sink.outputs() for sink in on_driver):
        raise InputError(f"{excess}, as it must for `save` and for a stream's final rows")
    if on_driver:
        log.warning("The console shows nothing: %s.", excess)
    return False


def driver_sinks(
    plan: Plan, closing: contextlib.ExitStack, rows: Sequence[Rows] = ()
) -> list[Sink]:
    """The console and a stream's final rows, written afresh and ready to publish."""
    info = replace(plan.info, live=False, checkpoint_folder=None)
    elsewhere = executor_sinks(plan.config)
    sinks = [sink.open(info) for sink in plan.config.sinks if sink not in elsewhere]
    for sink in sinks:
        closing.callback(sink.close)
        sink.start(None)
        for each in rows:
            if sink.measures(each.layout) is not None:
                sink.write(each)
        sink.finish([plan.model.final()])
    return sinks
