"""What the sinks that draw have in common: one summary per run, and files kept fresh."""

import copy
import time
import weakref
from abc import abstractmethod
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from pydantic import Field

from stream_bayes.errors import OutputError
from stream_bayes.sinks.base import RunInfo, Sink, SinkSettings
from stream_bayes.support.files import Replacement, writing
from stream_bayes.support.settings import ConfigPath, Seconds
from stream_bayes.support.types import Ids, State
from stream_bayes.table.rows import Rows
from stream_bayes.views.recorder import ViewRecorder
from stream_bayes.views.scene import Scene, Setting

_WORK_PER_DRAWING = 20  # so that drawing takes about a twentieth of a live run's time at most
_FIRST_DRAWING_SECONDS = 1.0
_drawing = ThreadPoolExecutor(1)  # one for all, since Matplotlib is not safe in two threads


class _Shared:
    def __init__(self, run: RunInfo) -> None:
        self.run = run  # held, so that its id stays its own
        self.recorder = ViewRecorder(run.layout, fused="bias" in run.columns)
        self.version = 0
        self.keeper = (-1, 0)  # the rank and the id of the sink that feeds and stores it


_shared = weakref.WeakValueDictionary[int, _Shared]()


class ViewSink(Sink):
    """Of all a run's views, one feeds the summary and keeps it in the checkpoint."""

    # The terminal view ranks lowest, since a restart may send the output to a pipe.
    rank = 1

    def __init__(self, run: RunInfo, truth: float | None = None) -> None:
        self._run, self._truth = run, truth
        self._shared = _shared.setdefault(id(run), _Shared(run))
        if self.rank > self._shared.keeper[0]:
            self._shared.keeper = (self.rank, id(self))

    @property
    def _keeps(self) -> bool:
        return self._shared.keeper[1] == id(self)

    def start(self, state: State | None) -> None:
        if state:
            self._shared.recorder.restore(state)
        self._shared.version += 1

    def write(self, rows: Rows) -> None:
        if self._keeps and len(rows):
            self._shared.recorder.add(rows)
            self._shared.version += 1

    def retain(self, kept: Ids) -> None:
        if self._keeps:
            self._shared.recorder.retain(kept)
            self._shared.version += 1

    def commit(self) -> State:
        return self._shared.recorder.state() if self._keeps else {}

    def _progress(self) -> tuple[int, int]:
        """Differs whenever there is something new to show."""
        return self._shared.version, self._run.status.total.read

    def _scene(self, final: Rows) -> Scene:
        run, layout = self._run, self._run.layout
        truths = run.truths if self._truth is None else {}
        counts = copy.deepcopy(run.status.counts)
        setting = Setting(layout.time, layout.time_kind, truths, self._truth, counts)
        return self._shared.recorder.scene(final, setting)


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
        if time.monotonic() >= self._due and self._shown != self._progress():
            self._shown, start = self._progress(), time.monotonic()
            scene = self._thinned_scene(self._run.final())
            self._busy = _drawing.submit(self._redraw, scene, time.monotonic() - start)

    def finish(self, final: Rows) -> None:
        self._wait()
        _drawing.submit(self._draft, self._thinned_scene(final)).result()

    def publish(self) -> None:
        assert self._file
        self._file.publish()

    def close(self) -> None:
        if self._busy:
            self._busy.exception()
        if self._file:
            self._file.discard()

    def _thinned_scene(self, final: Rows) -> Scene:
        self._shared.recorder.summary.thin()
        return self._scene(final)

    def _draft(self, scene: Scene) -> None:
        assert self._file
        with writing(self._path):
            self._draw(scene, self._file.draft)

    def _redraw(self, scene: Scene, cost: float) -> None:
        start = time.thread_time()
        self._draft(scene)
        self.publish()
        if self._drawn:  # the first drawing also pays for the imports
            cost += time.thread_time() - start
        self._drawn = True
        self._due = time.monotonic() + max(self._refresh, _WORK_PER_DRAWING * cost)

    def _wait(self) -> None:
        busy, self._busy = self._busy, None
        if busy:
            busy.result()
