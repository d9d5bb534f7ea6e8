"""One source's side of a run: its feed, counts, recording and place in the checkpoint."""

import logging
import time
from typing import TYPE_CHECKING

import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.conditions import parse_where
from stream_bayes.inputs.derive import ARRIVAL
from stream_bayes.pipeline.feed import Feed
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.reading import (
    FROM_THE_START,
    extractors_for,
    needs_of,
    open_source,
    refusals_in,
    stop_at_bad_row,
)
from stream_bayes.pipeline.rejects import Rejects
from stream_bayes.pipeline.watch import Watch
from stream_bayes.rules.times import TimeKind
from stream_bayes.support.files import set_aside
from stream_bayes.support.status import Counts
from stream_bayes.support.text import digest
from stream_bayes.support.types import State

if TYPE_CHECKING:
    from stream_bayes.pipeline.health import Monitor
    from stream_bayes.sources.recording import Recorder

log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 2.0


def _together(each: list[Counts], refused: int) -> Counts:
    """For the source, a row is refused if any model refused it, and missing if all lack it."""
    read, filtered, missing = each[0].read, each[0].filtered, min(c.missing for c in each)
    return Counts(read, read - filtered - missing - refused, missing, refused, filtered)


class Intake:
    def __init__(self, name: str, plan: Plan, rejects: Rejects, state: State | None) -> None:
        self._settings = plan.config.sources[name]
        self._name, self._plan, self._rejects = name, plan, rejects
        state = state or FROM_THE_START
        self._position: State | None = state["position"]
        plan.status.counts[name] = Counts(**state.get("counts", {}))
        for model in plan.models.values():
            model.counts[name] = Counts(**state["models"].get(model.name, {}).get("counts", {}))
        extractors = extractors_for(plan.config, name, state)
        self._extractors = {model: each.state() for model, each in extractors.items()}
        needs = needs_of(extractors)
        saved = plan.config.save is not None and self._settings.type == "file"
        resumable = plan.info.checkpointed or saved
        source = open_source(plan.config, name, needs, checkpointed=resumable)
        if self._settings.live and ARRIVAL in needs.columns:
            log.info("Source %s: with no `time` column, a row's time is when it is read.", name)
        if folder := plan.info.checkpoint_folder:
            source.keep_in(folder / f"source-{digest(name)}")
        self.watch: Watch | None = None
        if self._settings.live:
            where = parse_where(self._settings.where)
            self.watch = Watch(name, needs, where, state.get("watch"))
        self.monitor: Monitor | None = None
        if self._settings.live or plan.config.source_rules:
            from stream_bayes.pipeline import health

            self.monitor = health.Monitor(name, plan, source, state.get("health"))
        self.feed = Feed(source, extractors, self._position, resumable=plan.info.checkpointed)
        self.waiting = 0  # rows that only later ones can vouch for
        self._time_kinds = {model: each.time_kind for model, each in extractors.items()}
        self.arrived = self._heard = time.time()
        self.caught_up = False
        self.unsaved = False
        self._recorder: Recorder | None = None
        self._recorded = state.get("recording")

    def start_recording(self, *, resumed: bool) -> None:
        if path := self._settings.record:
            from stream_bayes.sources.recording import Recorder

            run = self._plan.info
            if not (resumed or run.live):
                set_aside(path)
            self._recorder = Recorder(path, self._recorded, run.checkpoint_request)

    @property
    def awaited(self) -> bool:
        """Whether later rows of other sources should wait for this one's next batch."""
        if not self._plan.config.live:
            return not self.feed.exhausted
        if self.feed.ended or self.caught_up:
            return False
        return time.time() < self._heard + _PATIENCE_SECONDS

    def poll(self) -> dict[str, pl.DataFrame] | None:
        """The next batch's observations by model, if it has arrived."""
        if (delivery := self.feed.poll()) is None:
            if self.monitor:
                self.monitor.found_nothing()
            return None
        extracted, plan = delivery.extracted, self._plan
        if refusals := refusals_in(extracted.values()):
            stop_at_bad_row(plan.config, self._name, refusals)
            self._rejects.keep(self._name, refusals)
        self._check_time_kinds(delivery.time_kinds)
        if self._recorder:
            self._recorder.write(delivery.batch, delivery.arrived)
        for model, each in extracted.items():
            plan.models[model].counts[self._name] += each.counts
        counts = _together([each.counts for each in extracted.values()], len(refusals))
        plan.status.counts[self._name] += counts
        if self.watch:
            self.watch.note(delivery.batch, counts, time.monotonic())
        if self.monitor:
            lost_a_field = bool(self.watch and self.watch.has_lost_a_field)
            self.monitor.note(counts, delivery, lost_a_field=lost_a_field)
        # The first position pins where a source that starts at its end began.
        if self._position is None and self._settings.live:
            plan.info.checkpoint_soon.set()
        place = delivery.position, delivery.extractors
        self.unsaved |= bool(counts.read) or place != (self._position, self._extractors)
        (self._position, self._extractors), self.arrived = place, delivery.arrived
        self.waiting, self._heard = max(each.waiting for each in extracted.values()), time.time()
        self.caught_up = delivery.batch.caught_up and not self.waiting
        return {model: each.frame for model, each in extracted.items()}

    def _check_time_kinds(self, kinds: dict[str, TimeKind | None]) -> None:
        earlier, self._time_kinds = self._time_kinds, kinds
        layouts = {name: model.layout for name, model in self._plan.models.items()}
        for name, layout in layouts.items():
            if earlier[name] not in (None, kinds[name]):  # its first time has been outvoted
                layout.time_kind = None
        if not all(layout.adopt_time_kind(kinds[name]) for name, layout in layouts.items()):
            raise InputError(
                f"source {self._name!r} and the rows before it disagree on the time column: one "
                "has day numbers, and the other dates or clock times"
            )

    def tick(self) -> None:
        if self.watch:
            self.watch.report(time.monotonic())
        if self._recorder:
            self._recorder.tick()

    def resume(self, *, counted: bool = True) -> State:
        """What a new run needs to go on after the rows so far."""
        models = {name: {"extractor": state} for name, state in self._extractors.items()}
        for name, model in self._plan.models.items() if counted else ():
            models[name]["counts"] = vars(model.counts[self._name])
        return {"type": self._settings.type, "position": self._position, "models": models}

    def commit(self) -> State:
        self.unsaved = False
        recording = self._recorder and self._recorder.commit()
        counts = vars(self._plan.status.counts[self._name])
        return {
            **self.resume(),
            "counts": counts,
            "recording": recording,
            "watch": self.watch and self.watch.state(),
            "health": self.monitor and self.monitor.state(),
        }

    def committed(self) -> None:
        if self.monitor:
            self.monitor.committed()
        if self._recorder:
            self._recorder.committed()
        if self._position is not None:
            self.feed.source.committed(self._position)

    def close(self) -> None:
        self.feed.close()
        if self._recorder:
            self._recorder.close()
