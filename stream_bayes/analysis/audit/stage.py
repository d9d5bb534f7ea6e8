"""The audit as a stage of the pipeline."""

import numpy as np
import polars as pl
from numpy.lib.recfunctions import require_fields

from stream_bayes.analysis.alerts.rules import EXPOSED
from stream_bayes.analysis.audit.columns import AUDITED, Columns, audited, fused
from stream_bayes.analysis.audit.evidence import Anchor, Batch, Records, batch_of, record
from stream_bayes.analysis.audit.filters import copied_lines
from stream_bayes.analysis.audit.fixed import FixedTruth
from stream_bayes.analysis.audit.moving import MovingTruth
from stream_bayes.analysis.base import Stage
from stream_bayes.errors import StateError
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import Rows

_QUIET_ROWS = 10  # of a key, after which a source may have no more on which to show its flag
_LATEST = record("step", "n", "key_step")  # as of a source's latest row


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

    def __init__(self, table: PosteriorTable, anchor: Anchor, sources: int) -> None:
        layout, self._table, self._anchor = table.layout, table, anchor
        # A model that forgets says that the truth moves. With no time, rows are the clock.
        self._moves = layout.time is not None or layout.model.memory != "all"
        self._truth = (MovingTruth if self._moves else FixedTruth)(layout, anchor, sources)
        self._latest = KeyedArray(sources, dtype=_LATEST)
        self.keyed = {**self._truth.keyed, "latest": self._latest}
        self.measures, self._is_behind = self._truth.measures, True

    def take(self, rows: Rows) -> None:
        self._find(*self._as_audited(rows))

    def assess(self, rows: Rows, *, final: bool = False) -> tuple[Columns, Columns]:
        """Take in the rows, unless they are final. For each: its source's audit, and its key's
        fused measures."""
        rows, keys = self._as_audited(rows)
        found, subjects, (key_steps, key_n, quiet_for) = self._find(rows, keys, final=final)
        columns = audited(rows, found, self._anchor)
        is_exposed = (found["flag"] == 1) & (quiet_for > _QUIET_ROWS)
        columns[EXPOSED] = np.where(is_exposed, subjects, np.nan)
        fusion = fused(rows.model.family, found, self._anchor.error, linked=self._moves)
        return columns, fusion | {"step": key_steps, "n": key_n}

    def prepare(self, placed: Rows) -> None:
        self.catch_up()

    def catch_up(self) -> None:
        """Posteriors that a run starts from count before they have a row here."""
        if self._is_behind:
            self._is_behind, final = False, self._table.final()
            self._find(*self._as_audited(final), final=self._latest.size > 0)

    def annotate(self, rows: Rows) -> Rows:
        columns, fusion = self.assess(rows)
        return self._with_fused(
            rows.with_extras(**_as_series(columns)), np.arange(len(rows)), fusion
        )

    def annotate_final(self, rows: Rows) -> Rows:
        self.catch_up()
        columns, fusion = self.assess(rows, final=True)
        del columns[EXPOSED]
        keys = self._as_audited(rows)[0].key_ids
        ends = np.flatnonzero(np.diff(keys, append=-1))
        fusion = {name: values[ends] for name, values in fusion.items()}
        result = self._with_fused(rows.with_extras(**_as_series(columns)), ends, fusion)
        if rows.times is not None and result.times is not None:
            # A fused row stands at the latest time of any of its key's sources.
            places = ends + np.arange(1, len(ends) + 1)
            newest = np.lexsort((rows.times, keys))[ends]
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

    def carry(self, state: State, earlier: EarlierSources) -> bool:
        """Nothing can be kept without the anchor's rows."""
        if earlier.ids[self._anchor.place] != state["anchor"]:
            return False
        self.restore(state | {"anchor": self._anchor.place})
        for name, array in self.keyed.items():
            if name == "banks":  # a new source's level is set by its first rows
                like = np.where(np.array(earlier.ids) < 0, state["anchor"], earlier.ids)
                array.restore(array.used[:, copied_lines(earlier.count, like, like)])
            elif name != "keys":
                array.restore(earlier.regrouped(array.used))
        return True

    def _as_audited(self, rows: Rows) -> tuple[Rows, int]:
        """The rows under the audit's own ids of keys and sources, and the number of its keys."""
        return rows, self._table.key_count

    def _with_fused(self, rows: Rows, after: Ids, fusion: Columns) -> Rows:
        return rows.with_fused(after, fusion)

    def _subjects(self, rows: Rows) -> Ids:
        """A row reports on its own source. The anchor's rows take the other sources in turn."""
        count, subjects = len(rows.layout.sources), rows.source_ids.astype(np.int64)
        trusted = np.flatnonzero(subjects == self._anchor.place)
        turns = rows.measure("step")[trusted] % (count - 1)
        subjects[trusted] = (self._anchor.place + 1 + turns) % count
        return subjects

    def _find(self, rows: Rows, keys: int, *, final: bool = False) -> tuple[Records, Ids, Floats]:
        """Each row's finding, its subject and its totals."""
        subjects, latest = self._subjects(rows), self._latest.grow(keys)
        batch, totals = batch_of(rows, subjects), np.empty((3, len(rows)))
        found = self._truth.scan(rows, batch, keys)
        counts = frozen(rows.measure("step")), frozen(rows.measure("n"))
        add_up = _totals.for_rows(len(rows) * latest.shape[1] // 2)
        add_up(np.zeros_like(latest) if final else latest, batch, *counts, totals)
        return found, subjects, totals


def _as_series(columns: Columns) -> dict[str, pl.Series]:
    series = {name: pl.Series(name, values, nan_to_null=True) for name, values in columns.items()}
    return series | {"biased": series["biased"].cast(pl.Boolean)}
