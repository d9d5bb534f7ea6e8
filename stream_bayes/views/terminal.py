"""The table that updates in place while a live feed runs."""

import itertools
import sys
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from rich.cells import cell_len
from rich.console import Console
from rich.live import Live
from rich.text import Text

from stream_bayes.support.status import Status
from stream_bayes.support.text import printable
from stream_bayes.support.types import Ids
from stream_bayes.views import table
from stream_bayes.views.scene import Scene
from stream_bayes.views.summary import Points

_BARS = "▁▂▃▄▅▆▇"  # a full block would touch the row above
_TREND_WIDTH = 10
_NARROWEST_KEY = 12
_GAP = 2
_OTHER_LINES = 4  # the footer, and room for messages
_SPEED_SECONDS = 5.0


@dataclass
class _Column:
    cells: list[str]  # the heading first
    right: bool = False
    style: str = ""

    def __post_init__(self) -> None:
        self.width = max(map(cell_len, self.cells))


class Terminal:
    def __init__(self, status: Status, most_rows: int) -> None:
        self._status, self._most_rows = status, most_rows
        self._console = Console(markup=False, emoji=False, highlight=False)
        # Messages are printed above the table, but only if they were bound for this screen.
        self._live = Live(
            console=self._console,
            auto_refresh=False,
            transient=True,
            redirect_stderr=sys.stderr.isatty(),
            vertical_overflow="crop",
        )
        self._readings: deque[tuple[float, int]] = deque()
        self._table: list[Text] = []
        self._note = ""
        self._on_screen: list[Text] = []

    @property
    def size(self) -> tuple[int, int]:
        return self._console.size

    def lay_out(self, scenes: Sequence[Scene], chosen: Sequence[Sequence[str] | None]) -> None:
        """A table for each model that fits. `chosen` are the user's own columns of each, if any."""
        total, named = sum(map(len, scenes)), bool(scenes[0].setting.name)
        room = self.size[1] - _OTHER_LINES
        counts = _shares(scenes, room, heading=1 + named, most=self._most_rows)
        self._note = f"{sum(counts)} of {total:,} shown" if sum(counts) < total else ""
        self._table = [] if total else [Text("Waiting for rows.", "dim")]
        for scene, own, count in zip(scenes, chosen, counts, strict=True):
            if count:
                self._table += [Text(f"{printable(scene.setting.name)}:", "bold cyan")] * named
                self._table += self._table_of(scene, scene.foremost(count), own)

    def _table_of(self, scene: Scene, places: Ids, chosen: Sequence[str] | None) -> list[Text]:
        assert scene.final is not None
        cells = table.cells_of(
            table.framed(
                scene.final.take(places), chosen or ("mean", "robust_lower", "robust_upper", "n")
            )
        )
        if chosen:
            figures = [_Column([name, *cells[name]], right=True) for name in chosen]
        else:
            intervals = map("{} to {}".format, cells["robust_lower"], cells["robust_upper"])
            figures = [
                _Column(["estimate", *cells["mean"]], right=True, style="bold"),
                _Column(["95% interval", *intervals], right=True),
                _Column(["n", *cells["n"]], right=True),
            ]
        key = _Column([printable(" / ".join(scene.telling)), *scene.labels(places)])
        columns = [key, *figures]
        traces = scene.traces(places) if _BARS.encode(self._console.encoding, "ignore") else []
        trends = _Column(["trend", *map(trend, traces)], style="cyan")
        flags = _Column(["flags", *(" ".join(scene.words(p)) for p in places)], style="bold yellow")
        columns += [trends] * bool(traces) + [flags] * any(flags.cells[1:])
        return _lines(_fitted(columns, self.size[0], spare=trends))

    def show(self) -> None:
        lines = [*self._table, Text(self._footer(), "dim")]
        if lines != self._on_screen:
            self._on_screen = lines
            self._live.start()
            screen = Text("\n", no_wrap=True, overflow="ellipsis").join(lines)
            self._live.update(screen, refresh=True)

    def close(self) -> None:
        self._live.stop()

    def _footer(self) -> str:
        now, total = time.monotonic(), self._status.total
        self._readings.append((now, total.read))
        while self._readings[0][0] < now - _SPEED_SECONDS:
            self._readings.popleft()
        then, before = self._readings[0]
        speed = (total.read - before) / max(now - then, 1.0)
        parts = [f"{total.read:,} rows", f"{speed:,.{int(0 < speed < 10)}f}/s"]
        parts += [f"{total.missing:,} missing", f"{total.refused:,} refused", self._note]
        return ", ".join(filter(None, parts))


def _shares(scenes: Sequence[Scene], room: int, heading: int, most: int) -> list[int]:
    """How many rows each model gets of these lines: one in turn, those with open alerts first."""
    counts = [0] * len(scenes)
    order = sorted(range(len(scenes)), key=lambda at: not len(scenes[at].open_alerts))
    for turn, at in itertools.product(range(min(most, max(room, 1))), order):
        lines = 1 if turn else 1 + heading
        if counts[at] == turn < len(scenes[at]) and (lines <= room or not any(counts)):
            counts[at] += 1
            room -= lines
    return counts


def trend(trace: Points) -> str:
    """The mean over the series' whole history. Each bar shows its stretch's furthest point."""
    trace = trace[np.isfinite(trace["mean"])]
    if len(trace) < 2:
        return ""
    steps, means = trace["step"], trace["mean"]
    count = int(min(_TREND_WIDTH, steps[-1] - steps[0] + 1))
    ends = np.linspace(steps[0], steps[-1], count + (count < steps[-1] - steps[0] + 1))[-count:]
    heights = np.interp(ends, steps, means)
    # The first stretch is mostly the noise of a few rows, and the last bar is the estimate now.
    for bar in range(1, count - 1):
        stretch = np.append(means[(steps > ends[bar - 1]) & (steps <= ends[bar])], heights[bar])
        heights[bar] = stretch[np.abs(stretch - np.median(heights)).argmax()]
    # A wobble within the posterior's own uncertainty should look flat.
    variance = np.interp(ends[:2][-1], steps, np.nan_to_num(trace["variance"], posinf=0))
    span = max(np.ptp(heights), 8 * np.sqrt(variance))
    levels = (heights - (heights.min() + heights.max()) / 2) / (span or 1.0) + 0.5
    return "".join(_BARS[int(level)] for level in np.clip(levels * len(_BARS), 0, len(_BARS) - 1))


def _fitted(columns: list[_Column], width: int, spare: _Column) -> list[_Column]:
    """Shorten the key, then drop the trend, then figures from the right. No number is cut."""
    key = columns[0]
    while True:
        room = width - sum(column.width + _GAP for column in columns[1:])
        if room >= min(key.width, _NARROWEST_KEY) or len(columns) <= 2:
            key.width = max(min(key.width, room), 1)
            return columns
        figures = [column for column in columns if column.right]
        dropped = spare if spare in columns else figures[-1] if len(figures) > 1 else columns[-1]
        columns = [column for column in columns if column is not dropped]


def _lines(columns: list[_Column]) -> list[Text]:
    lines = []
    for row in range(len(columns[0].cells)):
        cells = []
        for column in columns:
            cell = Text(
                _shortened(column.cells[row], column.width), column.style if row else "bold"
            )
            cell.align("right" if column.right else "left", column.width)
            cells.append(cell)
        lines.append(Text(" " * _GAP).join(cells))
    return lines


def _shortened(text: str, width: int) -> str:
    """From the middle, since keys often share their start."""
    kept = min(len(text), width)
    shown = text
    while cell_len(shown) > width:
        kept -= 1
        shown = f"{text[: kept // 2]}…{text[len(text) - (kept + 1) // 2 :]}"
    return shown
