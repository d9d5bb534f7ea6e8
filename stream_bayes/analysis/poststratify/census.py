"""The cells of a population, and the share of it that each holds."""

import logging
import math
from typing import Self

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.totals import TOLERANCE, Label, label_of, names_a_total
from stream_bayes.rules.keys import to_keys
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.table.keys import KeyIndex

log = logging.getLogger(__name__)


def cell_name(keys: pl.DataFrame, row: int) -> str:
    return printable(" / ".join(part or "(blank)" for part in keys.row(row)), 100)


def _are_totals(keys: pl.DataFrame, counts: Floats) -> Flags:
    """Rows that are labelled so in any key column, and those of a label such as All, or of none,
    that add up to the other rows. They may do so more than once, as subtotals and a total."""
    columns, found = [to_keys(column) for column in keys], np.zeros(len(counts), bool)
    labels = [column.unique(maintain_order=True) for column in columns]
    for column, own in zip(columns, labels, strict=True):
        found |= column.is_in([label for label in own if names_a_total(label)]).to_numpy()
    for column, own in zip(columns, labels, strict=True):
        for label in (label for label in own if label_of([label], {0}) is not Label.DATA):
            rows = (column == label).to_numpy()
            summed, rest = counts[rows & ~found].sum(), counts[~rows & ~found].sum()
            if len(own) > 2 and any(
                math.isclose(summed, times * rest, rel_tol=TOLERANCE) for times in (1, 2, 3)
            ):
                found |= rows
    return found


class Census:
    def __init__(self, cells: pl.DataFrame, shares: Floats) -> None:
        self.cells, self.shares = cells, shares
        self._index = KeyIndex()
        self._index.restore(cells)

    @classmethod
    def of(cls, keys: pl.DataFrame, counts: Floats, origin: str) -> Self:
        """From rows of keys and counts. A cell's rows add up, as the table may be finer."""
        if (totals := _are_totals(keys, counts)).any():
            log.info("%s has totals rows, which are skipped.", origin)
            keys, counts = keys.filter(~totals), counts[~totals]
        if not len(keys) or not counts.any():
            raise InputError(f"{origin} has no cell with a count above 0")
        index = KeyIndex(to_keys)
        ids = index.ids(keys)
        for row in np.flatnonzero(~(np.isfinite(counts) & (counts >= 0)))[:1]:
            raise InputError(
                f"{origin}: the count of {cell_name(index.keys, int(ids[row]))} is missing or is "
                "no number of people"
            )
        rows, sums = np.bincount(ids), np.bincount(ids, counts)
        # Where every cell has as many rows, adding them gives the same shares as taking one.
        if rows.min() < rows.max() and np.allclose(counts * rows[ids], sums[ids], 1e-12, 0):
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
