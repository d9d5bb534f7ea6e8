"""The posteriors as one HTML file that opens offline."""

from pathlib import Path
from typing import Literal

from pydantic import Field

from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.viewing import DrawingSettings, DrawingSink
from stream_bayes.support.settings import ConfigPath
from stream_bayes.views.page import save_report
from stream_bayes.views.scene import Scene


class ReportSettings(DrawingSettings):
    """Charts, key search, events, the audit in words and the counts of rows, in one page."""

    type: Literal["report"] = "report"
    path: ConfigPath = Field(description="The `.html` file to write.")

    def open(self, run: RunInfo) -> Sink:
        return ReportSink(self, run)


class ReportSink(DrawingSink):
    def _draw(self, scene: Scene, path: Path) -> None:
        save_report(scene, path, self._title)
