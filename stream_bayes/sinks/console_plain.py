"""The console sink where it prints line after line: on a replay, or into a pipe."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from stream_bayes.sinks.base import RowSinkSettings, RunInfo, Sink
from stream_bayes.support.text import printable
from stream_bayes.table.measures import ROBUST_MEASURES
from stream_bayes.table.rows import Rows
from stream_bayes.views import table

_HINT = "A file sink or --output has them all, and the console's `max_rows` shows more."
_MOST_VERDICTS = 10
_BURST, _END_OF_BURST = 1000, 3  # more rows at once than anybody reads, and those still shown


class Console(Sink):
    """Ends with a table of the final posteriors."""

    def __init__(self, settings: RowSinkSettings, run: RunInfo, max_rows: int) -> None:
        self._settings, self._max_rows = settings, max_rows
        self._columns = settings.chosen_columns(run)
        self.measures = None if settings.rows == "final" else self._columns
        self._last: Rows | None = None
        self._published = False

    def finish(self, final: Rows) -> None:
        self._last = final

    def publish(self) -> None:
        self._published = True

    def close(self) -> None:
        # Printed last of all, so that a reader who has gone (`| head`) costs no sink its file.
        if self._published and self._last is not None:
            self._print(self._last)
            if note := table.dependence_note(self._last):
                print(note)
            if "biased" in self._last.extras:
                _print_verdicts(self._last)
            if "alert" in self._columns:
                _print_open_episodes(self._last)

    def _print(self, final: Rows) -> None:
        table.print_rows(final, self._worth_showing(final.frame), self._max_rows, _HINT)

    def _worth_showing(self, frame: Callable[[list[str]], pl.DataFrame]) -> Sequence[str]:
        """By default the robust columns are left out where they only repeat the exact ones."""
        if self._settings.columns or "design_effect" not in self._columns:
            return self._columns
        idle = not (frame(["design_effect"])["design_effect"] > 1).any()
        return [name for name in self._columns if not (idle and name in ROBUST_MEASURES)]


def _print_verdicts(final: Rows) -> None:
    from stream_bayes.analysis.audit import verdict

    flagged = np.flatnonzero(final.extras["biased"].fill_null(False).to_numpy())
    # Of many posteriors, only those that are flagged.
    rows = final if len(final) <= _MOST_VERDICTS else final.take(flagged[:_MOST_VERDICTS])
    for row in rows.frame(["n", *rows.extras]).iter_rows(named=True):
        if words := verdict(row):
            name = ", ".join(row[column] for column in ("source", *final.layout.by))
            print(f"{printable(name, 60)}: {words}.")
    if len(flagged) > _MOST_VERDICTS:
        print(f"{len(flagged) - _MOST_VERDICTS:,} more are flagged as biased.")


def _print_open_episodes(final: Rows) -> None:
    eased = final.extras["alert_note"].is_not_null().arg_true().to_numpy().astype(np.int64)
    for row in final.take(eased[:_MOST_VERDICTS]).frame(["alert_note"]).iter_rows(named=True):
        name = ", ".join(row[column] for column in ("source", *final.layout.by))
        print(f"{printable(name, 60)}: the alert {printable(row['alert_note'], 200)}.")
    if len(eased) > _MOST_VERDICTS:
        print(f"So it is with {len(eased) - _MOST_VERDICTS:,} more, which `alert_note` names.")


class ReplayConsole(Console):
    """Shows every row instead, if they are few."""

    def __init__(self, settings: RowSinkSettings, run: RunInfo, max_rows: int) -> None:
        super().__init__(settings, run, max_rows)
        self._held: list[pl.DataFrame] = []
        self._room = max_rows

    def write(self, rows: Rows) -> None:
        rows = self._settings.select(rows)
        self._room -= len(rows)
        if self._room < 0:
            self._held, self.measures = [], None
        elif len(rows):
            self._held.append(table.framed(rows, self._columns))

    def _print(self, final: Rows) -> None:
        if self._held:
            held = pl.concat(self._held, how="vertical_relaxed")
            columns = self._worth_showing(held.select)
            table.print_frame(held.drop(set(self._columns) - set(columns)), columns)
        else:
            super()._print(final)


class LineConsole(Console):
    """A live feed in a pipe."""

    def write(self, rows: Rows) -> None:
        rows = self._settings.select(rows)
        if len(rows) > max(_BURST, self._max_rows):
            newest = np.arange(len(rows)) >= len(rows) - _END_OF_BURST
            if "alert" in rows.extras:
                newest |= rows.extras["alert"].is_not_null().to_numpy()
            print(f"... {len(rows) - newest.sum():,} rows of a burst are not shown")
            rows = rows.take(np.flatnonzero(newest))
        if len(rows):
            table.print_lines(rows, self._columns)
