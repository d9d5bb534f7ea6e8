"""What the sinks that draw have in common: one summary per run, and files kept fresh."""

import copy
import time
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import Field

from stream_bayes.analysis.alerts.stage import Alerts
from stream_bayes.sinks.base import ModelInfo, RunInfo, Sink, SinkSettings
from stream_bayes.support.files import (
    Replacement,
    check_writable,
    despite_removal,
    warn_of_rewriting,
    writing,
)
from stream_bayes.support.settings import ConfigPath, Seconds
from stream_bayes.support.types import Ids, State
from stream_bayes.table.rows import Layout, Rows
from stream_bayes.views.board import MOST_FINDINGS, Board
from stream_bayes.views.recorder import ViewRecorder
from stream_bayes.views.scene import RuleLine, Setting

if TYPE_CHECKING:
    from stream_bayes.analysis.comparison.readout import Readout

_WORK_PER_DRAWING = 20  # so that drawing takes about a twentieth of a live run's time at most
_FIRST_DRAWING_SECONDS = 1.0
# The `when` of the rules whose line belongs on a chart of the estimate.
_ON_THE_ESTIMATE = (None, "mean", "lower", "upper", "robust_lower", "robust_upper")
_drawing = ThreadPoolExecutor(1)  # one for all, since Matplotlib is not safe in two threads


@dataclass
class _History:
    recorders: dict[str, ViewRecorder]  # by model
    version: int = 0


class ViewSink(Sink):
    """Feeds a summary of the rows and keeps it in the checkpoint, unless another view does."""

    lasting = True  # whether the same config has this view in every run

    def __init__(self, run: RunInfo, truth: float | None = None) -> None:
        self._run, self._truth = run, truth
        self._history = _History({model.layout.name: recorder_for(model) for model in run.models})
        self.models = tuple(self._history.recorders)
        self._keeps = True

    def share_with(self, sinks: Sequence[Sink]) -> None:
        """One history serves all the views of the same models."""
        views = (s for s in sinks if isinstance(s, ViewSink) and s.models == self.models)
        if (keeper := min(views, key=lambda view: not view.lasting)) is not self:
            self._history, self._keeps = keeper._history, False

    def start(self, state: State | None) -> None:
        stored = (state or {}).get("models", {})
        for model in self._run.models:
            if own := stored.get(model.stored_as):
                self._history.recorders[model.layout.name].restore(own, model.earlier_sources)
        self._history.version += 1

    def write(self, rows: Rows) -> None:
        if self._keeps and len(rows):
            self._history.recorders[rows.layout.name].add(rows)
            self._history.version += 1

    def retain(self, layout: Layout, kept: Ids) -> None:
        if self._keeps:
            self._history.recorders[layout.name].retain(kept)
            self._history.version += 1

    def commit(self) -> State:
        recorders = self._history.recorders.items() if self._keeps else ()
        return {"models": {name: recorder.state() for name, recorder in recorders}}

    def _progress(self) -> Hashable:
        """Differs whenever there is something new to show."""
        status = self._run.status
        health = tuple(own.state for own in status.health.copy().values())
        return self._history.version, status.total.read, health

    def _board(self, finals: Sequence[Rows] | None = None) -> Board:
        """What the views show: these final rows, or else each model's rows as they are now."""
        run, recorders = self._run, self._history.recorders
        common = Setting(
            truths=run.truths if self._truth is None else {}, truth=self._truth, moving=not finals
        )
        finals = finals or [model.final() for model in run.models]
        scenes = (
            recorders[model.layout.name].scene(final, setting_of(model, common))
            for model, final in zip(run.models, finals, strict=True)
        )
        status = replace(run.status, counts=copy.deepcopy(run.status.counts))
        return Board(tuple(scenes), status, readouts_of(run.models, finals))


def recorder_for(model: ModelInfo) -> ViewRecorder:
    return ViewRecorder(model.layout, _alerts_of(model))


def setting_of(model: ModelInfo, common: Setting) -> Setting:
    layout, alerts = model.layout, _alerts_of(model)
    rules = alerts.rules if alerts else ()
    lines = (
        RuleLine(rule.line, "above" if rule.sign > 0 else "below", rule.source)
        for rule in rules
        if rule.when in _ON_THE_ESTIMATE
    )
    return replace(
        common,
        name=layout.name,
        observed=layout.observed,
        time=layout.time,
        time_kind=layout.time_kind,
        lines=tuple(dict.fromkeys(lines)),
        passing=tuple(rule.title for rule in rules if not rule.lasts),
    )


def readouts_of(models: Sequence[ModelInfo], finals: Sequence[Rows]) -> "list[Readout]":
    """One more than a page shows, so that it can tell if there are others."""
    if not any("decided" in final.extras for final in finals):
        return []
    from stream_bayes.analysis.comparison.readout import readouts

    return readouts(zip(finals, (m.stages for m in models), strict=True), MOST_FINDINGS + 1)


def _alerts_of(model: ModelInfo) -> Alerts | None:
    return next((stage for stage in model.stages.values() if isinstance(stage, Alerts)), None)


class ViewSettings(SinkSettings):
    title: str | None = Field(
        None, description="A heading. A page has the names of the config and its file by default."
    )
    truth: float | None = Field(
        None, description="The true value, drawn as a line. Synthetic sources bring their own."
    )


class DrawingSettings(ViewSettings):
    path: ConfigPath
    refresh: Seconds = Field(
        10.0, description="On a live feed, the least time between two versions of the file."
    )

    def outputs(self) -> list[Path]:
        return [self.path]


class DrawingSink(ViewSink):
    """Draws a whole file at the end, and now and then beside a live feed."""

    def __init__(self, settings: DrawingSettings, run: RunInfo) -> None:
        super().__init__(run, settings.truth)
        self._path, self._refresh, self._title = settings.path, settings.refresh, settings.title
        self._file: Replacement | None = None
        self._busy: Future[None] | None = None
        self._shown: Hashable = None
        self._due, self._drawn = 0.0, False

    @abstractmethod
    def _draw(self, board: Board, path: Path) -> None: ...

    def start(self, state: State | None) -> None:
        super().start(state)
        self._file = check_writable(self._path)
        self._due = time.monotonic() + min(self._refresh, _FIRST_DRAWING_SECONDS)

    def tick(self) -> None:
        if self._busy and not self._busy.done():
            return
        self._wait()
        if time.monotonic() < self._due:
            return
        if gone := self._drawn and not self._path.exists():
            warn_of_rewriting(self._path)
        if gone or self._shown != self._progress():
            self._shown, start = self._progress(), time.monotonic()
            board = self._thinned_board()
            self._busy = _drawing.submit(self._redraw, board, time.monotonic() - start)

    def finish(self, finals: Sequence[Rows]) -> None:
        self._wait()
        _drawing.submit(self._draft, self._thinned_board(finals)).result()

    def publish(self) -> None:
        assert self._file
        self._file.publish()

    def close(self) -> None:
        if self._busy:
            self._busy.exception()
        if self._file:
            self._file.discard()

    def _thinned_board(self, finals: Sequence[Rows] | None = None) -> Board:
        for recorder in self._history.recorders.values():
            recorder.summary.thin()
        return self._board(finals)

    def _draft(self, board: Board) -> None:
        assert self._file
        with writing(self._path):
            self._file.make_folder()
            self._draw(board, self._file.draft)

    def _redraw(self, board: Board, cost: float) -> None:
        def draw() -> None:
            self._draft(board)
            self.publish()

        start = time.thread_time()
        despite_removal(draw)
        if self._drawn:  # the first drawing also pays for the imports
            cost += time.thread_time() - start
        self._drawn = True
        self._due = time.monotonic() + max(self._refresh, _WORK_PER_DRAWING * cost)

    def _wait(self) -> None:
        busy, self._busy = self._busy, None
        if busy:
            busy.result()
