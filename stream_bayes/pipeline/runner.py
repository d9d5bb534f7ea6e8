"""The loop of a run, from its first checkpoint to its published outputs."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from stream_bayes.pipeline.carry import Carry, stored_settings
from stream_bayes.pipeline.checkpoint import Checkpoint, state_to_resume
from stream_bayes.pipeline.handover import RESUMABLE, start_from
from stream_bayes.pipeline.intake import Intake
from stream_bayes.pipeline.outputs import Outputs
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.processor import Processor, advance_all
from stream_bayes.pipeline.unused import no_row_used, since
from stream_bayes.pipeline.writer import Writer
from stream_bayes.storage import archive
from stream_bayes.support import compiled
from stream_bayes.support.files import check_writable
from stream_bayes.support.status import Counts, Status
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
# Hears the share of a replay that is done, if that is known.
Progress = Callable[[Status, float | None], None]
_TICK_SECONDS = 0.25
_STOP_SECONDS = 5.0  # how long a source gets to hand over what it has


class Runner:
    def __init__(self, plan: Plan, progress: Progress | None = None) -> None:
        config = plan.config
        self._plan, self._config, self._progress = plan, config, progress
        self._stop = plan.info.stopping
        self._outputs = Outputs(plan)
        self._writer = Writer(plan)
        self._processors = {n: Processor(plan, m, self._writer) for n, m in plan.models.items()}
        self._checkpoint: Checkpoint | None = None
        # The copy of a checkpoint from before the config changed, until a row has been used.
        self._replaces: str | None = None
        self._settings = {n: stored_settings(config, m.settings) for n, m in plan.models.items()}
        self._intakes: dict[str, Intake] = {}

    def run(self) -> bool:
        """Whether it finished. A live run always does; a replay that is stopped does not."""
        with contextlib.ExitStack() as closing:
            self._start(closing)
            earlier = {name: dict(model.counts) for name, model in self._plan.models.items()}
            had_rows = self._plan.status.total.used > 0
            self._loop()
            self._require_rows(earlier, had_rows=had_rows)
            exhausted = all(intake.feed.exhausted for intake in self._intakes.values())
            finished = self._config.live or exhausted
            ends = exhausted or (finished and not self._checkpoint)
            reopened = [name for name, p in self._processors.items() if ends and p.can_reopen]
            for name, processor in self._processors.items():
                if ends and name not in reopened:
                    processor.finish()
            if finished:
                self._flush()
            self._commit()
            if self._plan.info.checkpoint_soon.is_set():  # as by an output that has begun again
                self._commit()
            if finished:
                self._finish(reopened)
        return finished

    def _require_rows(self, earlier: dict[str, dict[str, Counts]], *, had_rows: bool) -> None:
        """`earlier` are the counts that the checkpoint held, by model and source."""
        intakes, config = self._intakes.values(), self._config
        if waiting := sum(intake.waiting for intake in intakes):
            log.warning(
                "The last %d rows wait in the checkpoint, until later rows show whether their "
                "times can be right.",
                waiting,
            )
        if waiting or config.endless or not all(intake.feed.exhausted for intake in intakes):
            return
        added = {
            name: {source: since(earlier[name][source], now) for source, now in m.counts.items()}
            for name, m in self._plan.models.items()
        }
        if had_rows and any(c.used for counts in added.values() for c in counts.values()):
            return  # a few more rows may well hold nothing for one of several models
        for name, counts in added.items():
            new = sum(counts.values(), Counts())
            resumed = had_rows or (config.start_from and not new.filtered)
            if new.used or (resumed and not new.missing and not new.refused):
                continue
            if resumed:  # so that the next run does not fail at the same rows
                self._commit()
            self._outputs.rejects.publish()
            raise no_row_used(counts if new.read else earlier[name], config.rejects, name)

    def _start(self, closing: contextlib.ExitStack) -> None:
        plan, config = self._plan, self._config
        if config.checkpoint or any(source.exact for source in config.sources.values()):
            closing.enter_context(compiled.always_compiling())
        for model in plan.models.values():
            model.read_files()
        state: State = {}
        if config.checkpoint:
            self._checkpoint = Checkpoint(config.checkpoint, config)
            closing.callback(self._checkpoint.close)
            state = state_to_resume(config) or {}
        positions = self._restore(state)
        for name in config.sources:
            intake = Intake(name, plan, self._outputs.rejects, positions.get(name))
            self._intakes[name] = intake
            closing.callback(intake.close)
        self._outputs.open(state, closing)
        if config.save:
            check_writable(config.save)
        for intake in self._intakes.values():
            intake.start_recording(resumed=bool(state))
        closing.callback(self._writer.close)
        closing.callback(self._stop.set)
        # Saved before any row is written, so that a restart knows where the outputs began.
        self._commit()

    def _restore(self, state: State) -> State:
        """Returns the positions from which the sources go on."""
        plan, config = self._plan, self._config
        positions: State = {}
        stored: dict[str, State] = {}
        if state and self._checkpoint:
            carry = Carry(plan, state)
            positions, stored = carry.positions, carry.models
            lost = carry.lost and self._checkpoint.keep_copy(state)
            self._replaces = lost or state.get("replaces")
        elif config.start_from:
            positions = start_from(config.start_from, plan)
        for name, processor in self._processors.items():
            processor.restore(stored.get(name))
        return positions

    def _loop(self) -> None:
        intakes, arrived = list(self._intakes.values()), threading.Event()
        for intake in intakes:
            intake.feed.start(self._stop, arrived)
        give_up, ticked = None, time.monotonic()
        while not all(intake.feed.ended for intake in intakes):
            arrived.clear()
            busy = self._advance(intakes)
            now = time.monotonic()
            if now > ticked + _TICK_SECONDS or (self._config.live and not busy):
                self._tick(intakes)
                ticked = now
            self._commit_if_due(intakes)
            if self._stop.is_set():
                give_up = give_up or now + _STOP_SECONDS
                if not self._config.live or (now > give_up and not busy):
                    break
            if not busy and not all(intake.feed.ended for intake in intakes):
                arrived.wait(_TICK_SECONDS)
        if self._config.live:
            advance_all(self._processors.values(), [], time.time())
            self._commit_if_due(intakes)

    def _advance(self, intakes: list[Intake]) -> bool:
        """Take in what has arrived and can be put in order. Returns whether there was any."""
        busy, processors = False, self._processors
        for source, intake in enumerate(intakes):
            wanted = any(each.interleaver.wants(source) for each in processors.values())
            if wanted and (frames := intake.poll()) is not None:
                for name, frame in frames.items():
                    self._replaces = None if len(frame) else self._replaces
                    processors[name].interleaver.add(source, frame)
                busy = True
        awaited = [source for source, intake in enumerate(intakes) if intake.awaited]
        busy |= advance_all(processors.values(), awaited, max(each.arrived for each in intakes))
        self._plan.status.active_at = time.time()
        return busy

    def _check_sources(self) -> None:
        for intake in self._intakes.values():
            for event in (
                intake.monitor.check(ended=intake.feed.exhausted) if intake.monitor else ()
            ):
                self._writer.drain()
                for sink in self._plan.sinks:
                    sink.notify(event)

    def _flush(self) -> None:
        self._check_sources()
        self._writer.drain()
        for sink in self._plan.sinks:
            sink.flush()

    def _tick(self, intakes: list[Intake]) -> None:
        if self._config.live:
            self._check_sources()
        for sink in self._plan.sinks:
            if self._config.live or sink.watched:
                self._writer.drain()
                sink.tick()
        if self._config.live:
            self._outputs.rejects.tick()
            for intake in intakes:
                intake.tick()
            caught_up = all(intake.caught_up or intake.feed.ended for intake in intakes)
            caught_up &= not any(intake.feed.source.disconnected for intake in intakes)
            for processor in self._processors.values():
                processor.tick(caught_up=caught_up and not self._stop.is_set())
        if self._checkpoint and self._checkpoint.is_gone:
            self._plan.info.checkpoint_soon.set()
        if self._progress and not self._config.live:
            shares = [intake.feed.source.progress() for intake in intakes]
            known = [share for share in shares if share is not None]
            self._progress(self._plan.status, sum(known) / len(known) if known else None)

    def _commit_if_due(self, intakes: list[Intake]) -> None:
        urgent = self._plan.info.checkpoint_soon.is_set()
        if self._checkpoint is None:
            for stage in self._plan.stages:
                stage.committed()
        elif (urgent or any(i.unsaved for i in intakes)) and self._checkpoint.due(urgent=urgent):
            self._commit()

    def _commit(self) -> None:
        self._writer.drain()
        if self._checkpoint is None:
            return
        plan, since = self._plan, time.monotonic()
        plan.info.checkpoint_soon.clear()
        state = {
            **self._outputs.commit(),
            "sources": {name: intake.commit() for name, intake in self._intakes.items()},
            "untouched": not plan.status.total.used,
            "replaces": self._replaces,
            **archive.with_models(
                {
                    name: model.state() | self._processors[name].state() | self._settings[name]
                    for name, model in plan.models.items()
                }
            ),
        }
        self._checkpoint.save(state, since)
        plan.status.checkpointed_at = time.time()
        for intake in self._intakes.values():
            intake.committed()
        for stage in plan.stages:
            stage.committed()
        self._outputs.committed()

    def _finish(self, reopened: list[str]) -> None:
        """End the run. The models named in `reopened` close their last periods only now, after
        the last checkpoint, so that the next run can still add rows to those periods."""
        plan = self._plan
        for name in reopened:
            self._processors[name].finish()
            for stage in plan.models[name].stages.values():
                stage.committed()
        self._writer.drain()
        if self._progress:
            self._progress(plan.status, 1.0)
        for stage in () if self._config.live or self._checkpoint else plan.stages:
            stage.conclude()
        self._outputs.finish()
        if self._checkpoint:
            ended = {name: plan.models[name].state() for name in reopened}
            self._checkpoint.add_ending(ended, self._outputs.endings())
        if self._config.save:
            positions = {
                name: self._intakes[name].resume(counted=False)
                for name, source in self._config.sources.items()
                if source.type in RESUMABLE
            }
            models = archive.with_models({name: m.state() for name, m in plan.models.items()})
            archive.save({**models, "sources": positions}, "posteriors", self._config.save)
        self._outputs.publish()
