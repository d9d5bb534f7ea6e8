"""The posteriors as one HTML file that opens offline."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.viewing import DrawingSettings, DrawingSink
from stream_bayes.support.settings import ConfigPath
from stream_bayes.views.board import Board


class ReportSettings(DrawingSettings):
    """Open alerts, findings in words, charts and a table to search, in one page."""

    type: Literal["report"] = "report"
    path: ConfigPath = Field(description="The `.html` file to write.")

    def open(self, run: RunInfo) -> Sink:
        return ReportSink(self, run)


class ReportSink(DrawingSink):
    def _draw(self, board: Board, path: Path) -> None:
        from stream_bayes.views.report import save_report

        save_report(board, path, self._title or self._run.title)
