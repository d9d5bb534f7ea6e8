"""A figure of the posteriors, as PNG or SVG."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from stream_bayes.errors import ConfigError
from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.viewing import DrawingSettings, DrawingSink
from stream_bayes.support.settings import ConfigPath
from stream_bayes.views.board import Board


class PlotSettings(DrawingSettings):
    """The mean with its band, the variance against n, and the evolving density."""

    type: Literal["plot"] = "plot"
    path: ConfigPath = Field(description="A `.png` or `.svg` file.")

    def open(self, run: RunInfo) -> Sink:
        return PlotSink(self, run)


class PlotSink(DrawingSink):
    def __init__(self, settings: PlotSettings, run: RunInfo) -> None:
        self._kind = settings.path.suffix[1:].lower()
        if self._kind not in ("png", "svg"):
            raise ConfigError(
                f"a plot's path ends in .png or .svg, unlike {settings.path.name}. "
                "For a web page, use a sink of type report."
            )
        super().__init__(settings, run)

    def _draw(self, board: Board, path: Path) -> None:
        from stream_bayes.views.figure import save_figure

        save_figure(board, path, self._kind, self._title)
