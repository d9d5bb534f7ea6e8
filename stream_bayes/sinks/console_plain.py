"""The console sink where it prints line after line: on a replay, or into a pipe."""

from collections.abc import Callable, Sequence

import numpy as np
import polars as pl

from stream_bayes.sinks.base import RunInfo
from stream_bayes.sinks.selection import RowSink, RowSinkSettings
from stream_bayes.support.events import Event
from stream_bayes.support.text import printable
from stream_bayes.table.measures import ROBUST_MEASURES
from stream_bayes.table.rows import Layout, Rows
from stream_bayes.views import table

_HINT = "A file sink or --output has them all, and the console's `max_rows` shows more."
_MOST_VERDICTS = 10
_BURST, _END_OF_BURST = 1000, 3  # more rows at once than anybody reads, and those still shown


class Console(RowSink):
    """Ends with a table of each model's final posteriors."""

    also_reads = ("mean", "variance", "lower", "upper")  # they decide how many decimals are shown

    def __init__(self, settings: RowSinkSettings, run: RunInfo, max_rows: int) -> None:
        RowSink.__init__(self, settings, run)
        self._settings, self._max_rows = settings, max_rows
        self._finals: Sequence[Rows] = ()
        self._published = False

    def notify(self, event: Event) -> None:
        if self._settings.rows == "alerts":  # it has none of a row's figures
            print(event.text, flush=True)

    def finish(self, finals: Sequence[Rows]) -> None:
        self._finals = list(map(self._selection.completed, finals))

    def publish(self) -> None:
        self._published = True

    def close(self) -> None:
        # Printed last of all, so that a reader who has gone (`| head`) costs no sink its file.
        for place, final in enumerate(self._finals if self._published else ()):
            if final.layout.name:
                print("\n" * bool(place) + f"{printable(final.layout.name)}:")
            self._print(final)
            if note := table.dependence_note(final):
                print(note)
            if "biased" in final.extras:
                _print_verdicts(final)
            if "alert" in self._selection.columns(final.layout):
                _print_open_episodes(final)
        if self._published and any("winner" in final.extras for final in self._finals):
            from stream_bayes.analysis.comparison.readout import readouts

            stages = (model.stages for model in self._run.models)
            for readout in readouts(zip(self._finals, stages, strict=True)):
                print(f"\n{readout.text}")

    def _print(self, final: Rows) -> None:
        columns = self._worth_showing(final.layout, final.frame)
        table.print_rows(final, columns, self._max_rows, _HINT)

    def _worth_showing(
        self, layout: Layout, frame: Callable[[list[str]], pl.DataFrame]
    ) -> Sequence[str]:
        """By default the robust columns are left out where they only repeat the exact ones."""
        columns = self._selection.columns(layout)
        if self._settings.columns or "design_effect" not in columns:
            return columns
        idle = not (frame(["design_effect"])["design_effect"] > 1).any()
        return [name for name in columns if not (idle and name in ROBUST_MEASURES)]


def _print_verdicts(final: Rows) -> None:
    from stream_bayes.analysis.audit import verdict

    flagged = np.flatnonzero(final.extras["biased"].fill_null(False).to_numpy())
    # Of many posteriors, only those that are flagged.
    rows = final if len(final) <= _MOST_VERDICTS else final.take(flagged[:_MOST_VERDICTS])
    for row in rows.frame(["n", *rows.extras]).iter_rows(named=True):
        if words := verdict(row):
            name = ", ".join(row[column] for column in ("source", *final.layout.own_by))
            print(f"{printable(name, 60)}: {words}.")
    if len(flagged) > _MOST_VERDICTS:
        print(f"{len(flagged) - _MOST_VERDICTS:,} more are flagged as biased.")


def _print_open_episodes(final: Rows) -> None:
    eased = final.extras["alert_note"].is_not_null().arg_true().to_numpy().astype(np.int64)
    for row in final.take(eased[:_MOST_VERDICTS]).frame(["alert_note"]).iter_rows(named=True):
        name = ", ".join(row[column] for column in ("source", *final.layout.own_by))
        print(f"{printable(name, 60)}: the alert {printable(row['alert_note'], 200)}.")
    if len(eased) > _MOST_VERDICTS:
        print(f"So it is with {len(eased) - _MOST_VERDICTS:,} more, which `alert_note` names.")


class ReplayConsole(Console):
    """Shows every row instead, if they are few."""

    def __init__(self, settings: RowSinkSettings, run: RunInfo, max_rows: int) -> None:
        super().__init__(settings, run, max_rows)
        # By model, for as long as they fit.
        self._held: dict[str, list[pl.DataFrame]] = {m.layout.name: [] for m in run.models}

    def measures(self, layout: Layout) -> tuple[str, ...] | None:
        return super().measures(layout) if layout.name in self._held else None

    def write(self, rows: Rows) -> None:
        rows = self._selection.select(rows)
        held = self._held[rows.layout.name]
        if len(rows) + sum(map(len, held)) > self._max_rows:
            del self._held[rows.layout.name]
        elif len(rows):
            held.append(table.framed(rows, self._selection.columns(rows.layout)))

    def _print(self, final: Rows) -> None:
        if frames := self._held.get(final.layout.name):
            held = pl.concat(frames, how="vertical_relaxed")
            columns = self._worth_showing(final.layout, held.select)
            unwanted = set(self._selection.columns(final.layout)) - set(columns)
            table.print_frame(held.drop(unwanted), columns)
        else:
            super()._print(final)


class LineConsole(Console):
    """A live feed in a pipe."""

    def write(self, rows: Rows) -> None:
        rows = self._selection.select(rows)
        if len(rows) > max(_BURST, self._max_rows):
            newest = np.arange(len(rows)) >= len(rows) - _END_OF_BURST
            if "alert" in rows.extras:
                newest |= rows.extras["alert"].is_not_null().to_numpy()
            print(f"... {len(rows) - newest.sum():,} rows of a burst are not shown")
            rows = rows.take(np.flatnonzero(newest))
        if len(rows):
            table.print_lines(rows, self._selection.columns(rows.layout))
