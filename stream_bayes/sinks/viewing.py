"""What the sinks that draw have in common: one summary per run, and files kept fresh."""

import copy
import time
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field

from stream_bayes.errors import OutputError
from stream_bayes.sinks.base import RunInfo, Sink, SinkSettings
from stream_bayes.support.files import Replacement, despite_removal, warn_of_rewriting, writing
from stream_bayes.support.settings import ConfigPath, Seconds
from stream_bayes.support.text import redact
from stream_bayes.support.types import Ids, State
from stream_bayes.table.rows import Layout, Rows
from stream_bayes.views.recorder import ViewRecorder
from stream_bayes.views.scene import Scene, Setting

_WORK_PER_DRAWING = 20  # so that drawing takes about a twentieth of a live run's time at most
_FIRST_DRAWING_SECONDS = 1.0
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
        self._history = _History(
            {m.layout.name: ViewRecorder(m.layout, fused="bias" in m.columns) for m in run.models}
        )
        self.models = tuple(self._history.recorders)
        self._keeps = True

    def rely_on(self, other: "ViewSink") -> None:
        self._history, self._keeps = other._history, False

    def start(self, state: State | None) -> None:
        stored = (state or {}).get("models", {})
        for model in self._run.models:
            if own := stored.get(model.stored_as):
                names = own["summary"]["rules"]  # of alerts, perhaps with a variable spelled out
                names[:] = [name if redact(name) in names else redact(name) for name in names]
                self._history.recorders[model.layout.name].restore(own)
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

    def _progress(self) -> tuple[int, int]:
        """Differs whenever there is something new to show."""
        return self._history.version, self._run.status.total.read

    def _scene(self, final: Rows) -> Scene:
        run, layout = self._run, final.layout
        truths = run.truths if self._truth is None else {}
        counts = copy.deepcopy(run.status.counts)
        setting = Setting(layout.time, layout.time_kind, truths, self._truth, counts)
        return self._history.recorders[layout.name].scene(final, setting)


def share_summary(sinks: Iterable[Sink]) -> None:
    """One summary serves all the views of the same models."""
    views = sorted((s for s in sinks if isinstance(s, ViewSink)), key=lambda s: not s.lasting)
    keepers: dict[tuple[str, ...], ViewSink] = {}
    for view in views:
        if (keeper := keepers.setdefault(view.models, view)) is not view:
            view.rely_on(keeper)


class ViewSettings(SinkSettings):
    title: str | None = Field(None, description="A heading.")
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
        self._due, self._shown, self._drawn = 0.0, (0, 0), False

    @abstractmethod
    def _draw(self, scene: Scene, path: Path) -> None: ...

    def start(self, state: State | None) -> None:
        super().start(state)
        if self._path.is_dir():
            raise OutputError(f"cannot write {self._path}: it is a folder")
        self._file = Replacement(self._path)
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
            scene = self._thinned_scene(self._run.models[0].final())
            self._busy = _drawing.submit(self._redraw, scene, time.monotonic() - start)

    def finish(self, finals: Sequence[Rows]) -> None:
        self._wait()
        _drawing.submit(self._draft, self._thinned_scene(finals[0])).result()

    def publish(self) -> None:
        assert self._file
        self._file.publish()

    def close(self) -> None:
        if self._busy:
            self._busy.exception()
        if self._file:
            self._file.discard()

    def _thinned_scene(self, final: Rows) -> Scene:
        self._history.recorders[final.layout.name].summary.thin()
        return self._scene(final)

    def _draft(self, scene: Scene) -> None:
        assert self._file
        with writing(self._path):
            self._file.make_folder()
            self._draw(scene, self._file.draft)

    def _redraw(self, scene: Scene, cost: float) -> None:
        def draw() -> None:
            self._draft(scene)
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
