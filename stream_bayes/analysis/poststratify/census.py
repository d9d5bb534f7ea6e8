"""The cells of a population, and the share of it that each holds."""

import logging
from typing import Self

import numpy as np
import polars as pl

from stream_bayes.analysis.poststratify.totals import total_cells, totals_within_cells
from stream_bayes.errors import InputError
from stream_bayes.rules.keys import to_keys
from stream_bayes.support.text import printable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.keys import KeyIndex

log = logging.getLogger(__name__)


def cell_name(keys: pl.DataFrame, row: int) -> str:
    return printable(" / ".join(part or "(blank)" for part in keys.row(row)), 100)


def _without_totals(
    keys: pl.DataFrame, counts: Floats, texts: pl.Series, origin: str
) -> tuple[pl.DataFrame, Floats]:
    index = KeyIndex(to_keys)
    ids = index.ids(keys)
    totals = totals_within_cells(
        ids, counts, texts, lambda cell: f"{origin}: {cell_name(index.keys, cell)}"
    )
    keys = index.keys[ids]
    totals[~totals] = total_cells(keys.filter(~totals), counts[~totals])
    if totals.any():
        first = cell_name(keys, int(totals.argmax()))
        log.info("%s has totals rows, which are skipped. The first is in %s.", origin, first)
    return keys.filter(~totals), counts[~totals]


class Census:
    def __init__(self, cells: pl.DataFrame, shares: Floats) -> None:
        self.cells, self.shares = cells, shares
        self._index = KeyIndex()
        self._index.restore(cells)

    @classmethod
    def of(cls, keys: pl.DataFrame, counts: Floats, texts: pl.Series, origin: str) -> Self:
        """From rows of keys and counts. A cell's rows add up, as the table may be finer. `texts`
        has each row's other columns."""
        if listed := len(keys):
            keys, counts = _without_totals(keys, counts, texts, origin)
        if not counts.any():
            raise InputError(f"{origin} has no cell with a count above 0")
        index = KeyIndex()
        ids = index.ids(keys)
        for row in np.flatnonzero(~(np.isfinite(counts) & (counts >= 0)))[:1]:
            raise InputError(
                f"{origin}: the count of {cell_name(index.keys, int(ids[row]))} is missing or is "
                "no number of people"
            )
        rows, sums = np.bincount(ids), np.bincount(ids, counts)
        # Where every cell has as many rows, adding them gives the same shares as taking one.
        # And a table with totals has shown its rows to be parts.
        is_uneven = rows.min() < rows.max() and len(keys) == listed
        if is_uneven and np.allclose(counts * rows[ids], sums[ids], 1e-12, 0):
            raise InputError(
                f"{origin} repeats the cell {cell_name(index.keys, int(rows.argmax()))} with the "
                "same count. List each cell once, with its whole count."
            )
        if rows.max() > 1:
            log.info("%s has several rows for a cell, so their counts are added.", origin)
        return cls(index.keys, sums / sums.sum())

    def find(self, keys: pl.DataFrame) -> Ids:
        """Each tidy key's cell, or -1."""
        return self._index.find(keys) if len(keys) else np.empty(0, np.int64)
