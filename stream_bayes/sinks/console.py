"""Posteriors on standard output, for people to read."""

import os
import sys
from typing import Literal

from pydantic import Field

from stream_bayes.sinks.base import RunInfo, Sink
from stream_bayes.sinks.console_plain import LineConsole, ReplayConsole
from stream_bayes.sinks.selection import RowSinkSettings
from stream_bayes.support.settings import Count


class ConsoleSettings(RowSinkSettings):
    """A table of the posteriors, which updates in place on a live feed."""

    type: Literal["console"] = "console"
    max_rows: Count = Field(
        40, description="The longest table. A longer run shows only its final posteriors."
    )

    def open(self, run: RunInfo) -> Sink:
        if not run.live:
            return ReplayConsole(self, run, self.max_rows)
        if self.rows == "alerts" or not sys.stdout.isatty() or os.environ.get("TERM") == "dumb":
            return LineConsole(self, run, self.max_rows)
        from stream_bayes.sinks.console_live import TerminalConsole

        return TerminalConsole(self, run, self.max_rows)
