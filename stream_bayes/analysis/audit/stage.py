"""The audit as a stage of the pipeline."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
import polars as pl
from numpy.lib.recfunctions import require_fields
from pydantic import Field

from stream_bayes.analysis.alerts.rules import EXPOSED
from stream_bayes.analysis.audit.columns import AUDITED, Columns, audited, fused
from stream_bayes.analysis.audit.evidence import Anchor, Batch, Records, batch_of, record
from stream_bayes.analysis.audit.fixed import FixedTruth
from stream_bayes.analysis.audit.moving import MovingTruth
from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.errors import ConfigError, StateError, suggestion
from stream_bayes.families.base import LARGEST
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import FUSED, Rows

_QUIET_ROWS = 10  # of a key, after which a source may have no more on which to show its flag
_LATEST = record("step", "n", "key_step")  # as of a source's latest row


class AuditSettings(StageSettings):
    """Check every other source against a trusted one, and fuse them all."""

    title_in_messages: ClassVar = "an audit"
    row_by_row = True
    needs: ClassVar = (Averages,)

    anchor: str = Field(description="The source that is trusted to be unbiased. It may be small.")
    anchor_error: float = Field(
        0.0,
        ge=0,
        le=LARGEST,
        exclude_if=lambda error: not error,  # a state is bound to the settings that it stored
        description="The standard deviation of the anchor's own bias, in the data's unit.",
    )

    def open(self, table: PosteriorTable, columns: Sequence[str]) -> "AuditStage":
        sources, family = table.layout.sources, table.layout.model.family
        if not isinstance(family, Averages) or family.parameter_of is not Averages.parameter_of:
            raise ConfigError(
                f"an audit compares means, rates or counts, not {family.name}. "
                "Audit waits as means, and a category as a rate."
            )
        if self.anchor_error >= np.ptp(family.shape.support) / 2:
            raise ConfigError("the `anchor_error` of a rate is a share of 1: one point is 0.01")
        if self.anchor not in sources:
            hint = suggestion(self.anchor, sources)
            raise ConfigError(f"the audit's anchor {self.anchor!r} is not a source. {hint}")
        if len(sources) < 2:
            raise ConfigError("an audit needs a second source to check against its anchor")
        if FUSED in sources:
            raise ConfigError(f"an audit calls its own rows {FUSED!r}, so rename that source")
        return AuditStage(table, Anchor(sources.index(self.anchor), self.anchor_error))


def _add_up(latest: Records, batch: Batch, steps: Floats, n: Floats, out: Floats) -> None:
    """After each row: its key's steps and observations over all sources, and how many of those
    steps have come since its subject's latest."""
    for at in range(len(steps)):
        key, key_steps, key_n = batch.keys[at], 0.0, 0.0
        own = latest[key, batch.sources[at]]
        own["step"], own["n"] = steps[at], n[at]
        for source in range(latest.shape[1]):
            key_steps += latest[key, source]["step"]
            key_n += latest[key, source]["n"]
        own["key_step"] = out[0, at] = key_steps
        out[1, at], out[2, at] = key_n, key_steps - latest[key, batch.subjects[at]]["key_step"]


_totals = Kernel(_add_up, interpreted_rows=5_000)


class AuditStage(Stage):
    splits_rows = True
    columns = default_columns = AUDITED

    def __init__(self, table: PosteriorTable, anchor: Anchor) -> None:
        layout, self._table, self._anchor = table.layout, table, anchor
        # A model that forgets says that the truth moves. With no time, rows are the clock.
        self._moves = layout.time is not None or layout.model.memory != "all"
        self._truth = (MovingTruth if self._moves else FixedTruth)(layout, anchor)
        self._latest = KeyedArray(len(layout.sources), dtype=_LATEST)
        self.keyed = {**self._truth.keyed, "latest": self._latest}
        self.measures, self._is_behind = self._truth.measures, True

    def take(self, rows: Rows) -> None:
        self._find(rows, self._latest.grow(self._table.key_count))

    def assess(self, rows: Rows) -> tuple[Columns, Columns]:
        """Take in the rows. For each: its source's audit, and its key's fused measures."""
        return self._assess(rows, self._latest.grow(self._table.key_count))

    def prepare(self, placed: Rows) -> None:
        self.catch_up()

    def catch_up(self) -> None:
        """Posteriors that a run starts from count before they have a row here."""
        if self._is_behind:
            self._is_behind, final = False, self._table.final()
            (self._report if self._latest.size else self.take)(final)

    def annotate(self, rows: Rows) -> Rows:
        columns, fusion = self.assess(rows)
        return rows.with_extras(**_as_series(columns)).with_fused(np.arange(len(rows)), fusion)

    def annotate_final(self, rows: Rows) -> Rows:
        self.catch_up()
        columns, fusion = self._report(rows)
        del columns[EXPOSED]
        ends = np.flatnonzero(np.diff(rows.key_ids, append=-1))
        fusion = {name: values[ends] for name, values in fusion.items()}
        result = rows.with_extras(**_as_series(columns)).with_fused(ends, fusion)
        if rows.times is not None and result.times is not None:
            # A fused row stands at the latest time of any of its key's sources.
            places = ends + np.arange(1, len(ends) + 1)
            newest = np.lexsort((rows.times, rows.key_ids))[ends]
            result.times[places] = rows.times[newest]
            if result.time_text is not None and rows.time_text is not None:
                result.time_text = result.time_text.scatter(places, rows.time_text[newest])
        return result

    def state(self) -> State:
        return {"anchor": self._anchor.place} | super().state()

    def restore(self, state: State) -> None:
        if state["anchor"] != self._anchor.place or ("banks" in state) != self._moves:
            raise StateError("the saved audit has another anchor or model. Start it afresh.")
        for name in self.keyed.keys() & state.keys():
            kind = self.keyed[name].rows.dtype  # a field that was not stored starts at 0
            self.keyed[name].restore(
                require_fields(state[name], kind) if kind.names else state[name]
            )
        self._is_behind = True

    def _report(self, final: Rows) -> tuple[Columns, Columns]:
        return self._assess(final, np.zeros_like(self._latest.grow(self._table.key_count)))

    def _find(self, rows: Rows, latest: Records) -> tuple[Records, Ids, Floats]:
        """Each row's finding, its subject and its totals."""
        # A row's subject is its source. The anchor's rows take the other sources in turn.
        count, subjects = len(rows.layout.sources), rows.source_ids.astype(np.int64)
        steps, trusted = rows.measure("step"), np.flatnonzero(subjects == self._anchor.place)
        subjects[trusted] = (self._anchor.place + 1 + steps[trusted] % (count - 1)) % count
        batch, totals = batch_of(rows, subjects), np.empty((3, len(rows)))
        found = self._truth.scan(rows, batch, self._table.key_count)
        _totals.for_rows(len(rows))(latest, batch, frozen(steps), frozen(rows.measure("n")), totals)
        return found, subjects, totals

    def _assess(self, rows: Rows, latest: Records) -> tuple[Columns, Columns]:
        found, subjects, (key_steps, key_n, quiet_for) = self._find(rows, latest)
        columns = audited(rows, found, self._anchor)
        is_exposed = (found["flag"] == 1) & (quiet_for > _QUIET_ROWS)
        columns[EXPOSED] = np.where(is_exposed, subjects, np.nan)
        fusion = fused(rows.model.family, found, self._anchor.error, linked=self._moves)
        return columns, fusion | {"step": key_steps, "n": key_n}


def _as_series(columns: Columns) -> dict[str, pl.Series]:
    series = {name: pl.Series(name, values, nan_to_null=True) for name, values in columns.items()}
    return series | {"biased": series["biased"].cast(pl.Boolean)}
