"""The console sink on a live feed in a terminal."""

import time

from stream_bayes.sinks.base import RunInfo
from stream_bayes.sinks.console_plain import Console
from stream_bayes.sinks.selection import RowSinkSettings
from stream_bayes.sinks.viewing import ViewSink
from stream_bayes.table.rows import Layout
from stream_bayes.views.terminal import Terminal

_SHORTEST_SECONDS = 0.2  # between two tables
_WORK_PER_TABLE = 20


class TerminalConsole(Console, ViewSink):
    passes_rows = False
    lasting = False  # a restart may send the output to a pipe

    def __init__(self, settings: RowSinkSettings, run: RunInfo, max_rows: int) -> None:
        Console.__init__(self, settings, run, max_rows)
        ViewSink.__init__(self, run)
        self._terminal = Terminal(run.status, max_rows)
        self._shown: object = None
        self._table_due = self._footer_due = self._cost = 0.0

    def measures(self, layout: Layout) -> tuple[str, ...]:
        return ()

    def tick(self) -> None:
        now = time.monotonic()
        if now < self._footer_due:
            return
        self._footer_due = now + _SHORTEST_SECONDS
        if (
            now >= self._table_due
            and (news := (self._progress(), self._terminal.size)) != self._shown
        ):
            start, layouts = time.thread_time(), [model.layout for model in self._run.models]
            chosen = [self._settings.columns and self._selection.columns(own) for own in layouts]
            self._terminal.lay_out(self._board().scenes, chosen)
            # The lesser of two costs, since a first use makes one an outlier.
            earlier, self._cost = self._cost, time.thread_time() - start
            self._shown, self._table_due = news, now + _WORK_PER_TABLE * min(earlier, self._cost)
        self._terminal.show()

    def close(self) -> None:
        self._terminal.close()
        super().close()
