"""A live page, with Prometheus metrics and a health check on the same port."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from pydantic import Field

from stream_bayes.errors import require
from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.file import FileSinkSettings
from stream_bayes.sinks.selection import Selection
from stream_bayes.sinks.viewing import ViewSettings, ViewSink
from stream_bayes.support.settings import Names
from stream_bayes.support.types import State
from stream_bayes.table.lookup import rows_of_key
from stream_bayes.views.board import Board

log = logging.getLogger(__name__)


class DashboardSettings(ViewSettings):
    """A read-only page that follows a live run, beside `/metrics` and `/healthz`."""

    type: Literal["dashboard"] = "dashboard"
    port: int = Field(8050, ge=0, le=65535, description="0 takes any free port.")
    host: str = Field(
        "127.0.0.1",
        min_length=1,
        description="The address to listen on. There is no login: whoever reaches it sees all.",
    )
    allowed_hosts: Names = Field(
        (), description="Names that a request's Host may have, besides localhost and the address."
    )
    max_metric_series: int = Field(
        100,
        ge=0,
        description="How many posteriors of each model `/metrics` gives: those with an open "
        "alert, then those that appeared first.",
    )

    def open(self, run: RunInfo) -> Sink:
        return DashboardSink(self, run)


class DashboardSink(ViewSink):
    watched = True

    def __init__(self, settings: DashboardSettings, run: RunInfo) -> None:
        for module in ("aiohttp", "prometheus_client"):
            require(module, "dashboard")
        from stream_bayes.views.server import Server
        from stream_bayes.views.snapshots import Snapshots

        super().__init__(run, settings.truth)
        self._settings, self.address = settings, ""
        self._selection = Selection(
            FileSinkSettings(type="file", path=Path("-"), rows="final"), run
        )
        self._snapshots = Snapshots(self._progress)
        self._server = Server(
            self._snapshots,
            run.status,
            title=settings.title or run.title,
            hosts=(settings.host, *settings.allowed_hosts),
            most_series=settings.max_metric_series,
            look_up=self._look_up,
        )

    def start(self, state: State | None) -> None:
        super().start(state)
        self.address = self._server.start(self._settings.host, self._settings.port)
        log.info("The dashboard is at %s", self.address)
        if not self._run.live:
            log.warning(
                "The dashboard ends with the replay. To keep it, set `follow: true` on the file, "
                "or use a sink of type report."
            )

    def tick(self) -> None:
        self._snapshots.offer(self._board)

    def close(self) -> None:
        self._server.stop()

    def _look_up(self, board: Board, typed: Sequence[str]) -> list[str]:
        """The rows of the key that was typed, as the JSON lines that `show --key` writes."""
        finals = [scene.final for scene in board.scenes if scene.final is not None]
        lines = b"".join(map(self._selection.json_lines, rows_of_key(finals, typed)))
        return [line.decode() for line in lines.splitlines()]
