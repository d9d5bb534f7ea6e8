"""One source's side of a run: its feed, counts, recording and place in the checkpoint."""

import contextlib
import itertools
import logging
import math
import threading
import time
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from stream_bayes.config.run import Config
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.inputs.batch import Needs, Refusal
from stream_bayes.inputs.conditions import parse_where
from stream_bayes.inputs.derive import ARRIVAL, Derivation
from stream_bayes.inputs.extract import Extracted, Extractor
from stream_bayes.pipeline.feed import Delivery, Feed
from stream_bayes.pipeline.plan import Plan
from stream_bayes.pipeline.rejects import Rejects
from stream_bayes.pipeline.watch import Watch
from stream_bayes.sources.base import Source
from stream_bayes.sources.derived import DerivedSource
from stream_bayes.support.status import Counts
from stream_bayes.support.text import digest
from stream_bayes.support.types import State

if TYPE_CHECKING:
    from stream_bayes.sources.recording import Recorder

log = logging.getLogger(__name__)
_PATIENCE_SECONDS = 2.0
_FROM_THE_START: State = {"position": None, "extractor": None}


def make_extractor(config: Config, name: str, state: State | None = None) -> Extractor:
    # Several replays can be interleaved by time only if each is in time order.
    roles = config.model.roles(in_time_order=len(config.sources) > 1 and not config.live)
    source = config.sources[name]
    roles = replace(
        roles,
        weight=1.0 if roles.weight and not source.weighted else roles.weight,
        period=_shortest_period(config) if source.future_times == "refuse" else None,
        live=source.live,
        max_delay=source.max_delay,
        missing=source.missing,
        decimal=getattr(source, "decimal", None),
        refuse_shares=config.model.trials is not None and not source.partial_credit,
    )
    return Extractor(roles, source.where, state)


def make_derivation(config: Config, name: str, wanted: Needs) -> Derivation:
    source = config.sources[name]
    played_back = source.type == "recording"  # it has kept the times of arrival
    derivation = Derivation(
        source.derive, wanted, source.missing, arrives=source.live and not played_back
    )
    if ARRIVAL in derivation.needs.columns and not played_back:
        raise ConfigError(
            f"the model needs a `time` column: source {name!r} is no live feed, so its rows have "
            "no time of arrival"
        )
    return derivation


def open_source(config: Config, name: str, wanted: Needs, *, checkpointed: bool) -> Source:
    """A source whose batches have the `wanted` columns, derived ones among them."""
    derivation = make_derivation(config, name, wanted)
    source = config.sources[name].open(derivation.needs, checkpointed=checkpointed)
    return DerivedSource(source, derivation) if derivation.adds_columns else source


def _shortest_period(config: Config) -> float | None:
    """As `Roles.period`."""
    model = config.model.model()
    periods = (model.span if model.timed else None, config.expire_after)
    ordered = model.memory != "all" or len(config.sources) > 1 or config.changes
    return min(filter(None, periods), default=math.inf if ordered else None)


def first_to_stop_at(config: Config, name: str, refusals: list[Refusal]) -> Refusal | None:
    source = config.sources[name]
    if not config.skips_bad_rows(source):
        return next(iter(refusals), None)
    was_asked = source.on_error or config.on_error
    return None if was_asked else next(filter(source.stops_by_default, refusals), None)


def stop_at_bad_row(config: Config, name: str, extracted: Extracted) -> None:
    if refusal := first_to_stop_at(config, name, extracted.refusals):
        raise InputError(
            f"{refusal}. To pass over bad rows and keep them in a file, set "
            "`on_error: skip` (for `fit`, --on-error skip)."
        )


def try_first_rows(config: Config, name: str, resume: State | None = None) -> None:
    """Read the first batch of a source, if that takes nothing from it."""
    resume = resume or _FROM_THE_START
    settings, extractor = config.sources[name], make_extractor(config, name, resume["extractor"])
    if not (settings.live or settings.type == "stdin" or any(map(Path.is_fifo, settings.inputs()))):
        source = open_source(config, name, extractor.needs, checkpointed=False)
        with contextlib.closing(source):
            for batch in itertools.islice(source.batches(resume["position"], threading.Event()), 1):
                stop_at_bad_row(config, name, extractor.extract(batch, "later"))


class Intake:
    def __init__(self, name: str, plan: Plan, rejects: Rejects, state: State | None) -> None:
        self._settings = plan.config.sources[name]
        self._name, self._plan, self._rejects = name, plan, rejects
        state = state or _FROM_THE_START
        self.resume = {key: state[key] for key in ("position", "extractor")}
        plan.status.counts[name] = Counts(**state.get("counts", {}))
        extractor = make_extractor(plan.config, name, state["extractor"])
        saved = plan.config.save is not None and self._settings.type == "file"
        resumable = plan.info.checkpointed or saved
        source = open_source(plan.config, name, extractor.needs, checkpointed=resumable)
        if self._settings.live and ARRIVAL in extractor.needs.columns:
            log.info("Source %s: with no `time` column, a row's time is when it is read.", name)
        if folder := plan.info.checkpoint_folder:
            source.keep_in(folder / f"source-{digest(name)}")
        self.watch: Watch | None = None
        if self._settings.live:
            where = parse_where(self._settings.where)
            self.watch = Watch(name, extractor.needs, where, state.get("watch"))
        self.feed = Feed(source, extractor, state["position"], resumable=plan.info.checkpointed)
        self.waiting = 0  # rows that only later ones can vouch for
        self._time_kind = extractor.time_kind
        self.arrived = self._heard = time.time()
        self.caught_up = False
        self.unsaved = False
        self._recorder: Recorder | None = None
        self._recorded = state.get("recording")

    def start_recording(self, checkpoint_soon: threading.Event | None) -> None:
        if self._settings.record:
            from stream_bayes.sources.recording import Recorder

            self._recorder = Recorder(self._settings.record, self._recorded, checkpoint_soon)

    @property
    def awaited(self) -> bool:
        """Whether later rows of other sources should wait for this one's next batch."""
        if not self._plan.config.live:
            return not self.feed.exhausted
        if self.feed.ended or self.caught_up or not self._plan.layout.time:
            return False
        return time.time() < self._heard + _PATIENCE_SECONDS

    def poll(self) -> pl.DataFrame | None:
        """The next batch's observations, if it has arrived."""
        if (delivery := self.feed.poll()) is None:
            return None
        extracted, plan = delivery.extracted, self._plan
        if extracted.refusals:
            stop_at_bad_row(plan.config, self._name, extracted)
            self._rejects.keep(self._name, extracted.refusals)
        self._check_time_kind(delivery)
        if self._recorder:
            self._recorder.write(delivery.batch, delivery.arrived)
        used, refused = len(extracted.frame), len(extracted.refusals)
        counts = Counts(extracted.read, used, extracted.missing, refused, extracted.filtered)
        plan.status.counts[self._name] += counts
        if self.watch:
            self.watch.note(delivery.batch, counts, time.monotonic())
        # The first position pins where a source that starts at its end began.
        if self.resume["position"] is None and self._settings.live:
            plan.info.checkpoint_soon.set()
        self.unsaved |= bool(extracted.read) or delivery.state != self.resume
        self.resume, self.arrived = delivery.state, delivery.arrived
        self.waiting, self._heard = extracted.waiting, time.time()
        self.caught_up = delivery.batch.caught_up and not self.waiting
        return extracted.frame

    def _check_time_kind(self, delivery: Delivery) -> None:
        if self._time_kind not in (None, delivery.time_kind):  # its first time has been outvoted
            self._plan.layout.time_kind = None
        self._time_kind = delivery.time_kind
        if not self._plan.layout.adopt_time_kind(delivery.time_kind):
            raise InputError(
                f"source {self._name!r} and the rows before it disagree on the time column: one "
                "has day numbers, and the other dates or clock times"
            )

    def tick(self) -> None:
        if self.watch:
            self.watch.report(time.monotonic())
        if self._recorder:
            self._recorder.tick()

    def commit(self) -> State:
        self.unsaved = False
        recording = self._recorder and self._recorder.commit()
        counts = vars(self._plan.status.counts[self._name])
        return {
            **self.resume,
            "type": self._settings.type,
            "counts": counts,
            "recording": recording,
            "watch": self.watch and self.watch.state(),
        }

    def committed(self) -> None:
        if self._recorder:
            self._recorder.committed()
        if self.resume["position"] is not None:
            self.feed.source.committed(self.resume["position"])

    def close(self) -> None:
        self.feed.close()
        if self._recorder:
            self._recorder.close()
