"""The audit of sources that are the values of a column, and so turn up as the rows go by.

The table then has a key for each source and value of `by`. The audit has a group for each value of
`by`, and in it a seat for each source: the first for the anchor, and the others as they come.
"""

import logging
from dataclasses import replace

import numpy as np
import polars as pl

from stream_bayes.analysis.audit.columns import Columns
from stream_bayes.analysis.audit.evidence import Anchor, widened
from stream_bayes.analysis.audit.stage import AuditStage
from stream_bayes.errors import InputError, suggestion
from stream_bayes.support.text import printable
from stream_bayes.support.types import Ids, State
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import Rows

log = logging.getLogger(__name__)
# Seats that stay empty. A new one is a copy of them, and so is as if it had always been there.
_SPARE = 2


class SeatedAudit(AuditStage):
    def __init__(self, table: PosteriorTable, anchor: str, error: float) -> None:
        super().__init__(table, Anchor(0, error), 1 + _SPARE)
        self._anchor_name, self._has_warned = anchor, False
        self._seat(pl.DataFrame())

    @property
    def key_bytes(self) -> int:
        return super().key_bytes // (1 + _SPARE)

    def _seat(self, seated: pl.DataFrame) -> None:
        """Start again from these keys. One that expires keeps its seat while its group lasts."""
        self._seated, self._keys_seen, self._group_count = KeyIndex(), 0, 0
        self._seated.restore(seated)
        self._group_of = self._seat_of = np.empty(0, np.int64)

    def _note_keys(self) -> None:
        """Find the group and the seat of each of the table's keys."""
        keys = self._table.index.keys
        if len(keys) == self._keys_seen:
            return
        ids, seated, self._keys_seen = self._seated.ids(keys), self._seated.keys, len(keys)
        groups = self._groups(seated)
        others = pl.DataFrame({"group": groups, "other": seated[:, -1] != self._anchor_name})
        seats = others.select(pl.col("other").cum_sum().over("group") * pl.col("other"))
        self._group_of, self._seat_of = groups[ids], seats.to_series().to_numpy()[ids].astype(int)
        self._group_count = int(groups.max()) + 1
        if (count := int(self._seat_of.max()) + 1 + _SPARE) > self._latest.rows.shape[1]:
            self._truth.widen(count)
            self._latest.restore(widened(self._latest.used, count))

    @staticmethod
    def _groups(keys: pl.DataFrame) -> Ids:
        return KeyIndex().ids_of_rows(keys[:, :-1], len(keys))

    def _as_audited(self, rows: Rows) -> tuple[Rows, int]:
        self._note_keys()
        groups, seats = self._group_of[rows.key_ids], self._seat_of[rows.key_ids]
        return replace(rows, key_ids=groups, source_ids=seats), self._group_count

    def _subjects(self, rows: Rows) -> Ids:
        return rows.source_ids

    def _with_fused(self, rows: Rows, after: Ids, fusion: Columns) -> Rows:
        """Alerts and figures follow a series by its key's id, so fused rows take one per group."""
        firsts = np.full(self._group_count, len(self._group_of))
        np.minimum.at(firsts, self._group_of, np.arange(len(self._group_of)))
        result, places = rows.with_fused(after, fusion), after + np.arange(1, len(after) + 1)
        result.key_ids[places] = firsts[self._group_of[result.key_ids[places]]]
        return result

    def annotate_final(self, rows: Rows) -> Rows:
        if not self._has_warned and (objection := self._objection()):
            self._has_warned = True
            log.warning("So far %s", objection)
        seated, _ = self._as_audited(rows)
        return super().annotate_final(rows.take(np.lexsort((seated.source_ids, seated.key_ids))))

    def conclude(self) -> None:
        if objection := self._objection():
            raise InputError(objection)

    def _objection(self) -> str | None:
        self._note_keys()
        if not len(self._seat_of) or not self._seat_of.all():
            return None
        names = self._table.index.keys[:, -1].unique(maintain_order=True)
        hint = printable(suggestion(self._anchor_name, names[:2000]), 500)
        return f"no row has the audit's anchor {self._anchor_name!r} as its source. {hint}"

    def retain(self, kept: Ids) -> None:
        seated, lasting = self._seated.keys, np.unique(self._group_of[kept])
        super().retain(lasting)
        self._seat(seated.filter(np.isin(self._groups(seated), lasting)) if len(seated) else seated)

    def carry(self, state: State, earlier: EarlierSources) -> bool:
        """All rows have the first source's id."""
        if goes_on := earlier.ids[0] == 0:
            self.restore(state)
        return goes_on

    def state(self) -> State:
        return super().state() | {"seated": self._seated.keys}

    def restore(self, state: State) -> None:
        super().restore(state)
        self._seat(state["seated"])
