"""Which rows of a batch can be used, as its columns are read one by one."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from stream_bayes.inputs.batch import Batch, Refusal
from stream_bayes.inputs.conditions import Condition
from stream_bayes.inputs.derive import failures_in
from stream_bayes.rules.keys import as_text, to_keys
from stream_bayes.rules.numbers import NO_UNIT, NumberReader, without_words
from stream_bayes.support.types import Flags, Floats, Ids

LARGEST = 1e150  # its square is still finite


class Sieve:
    """The rows of one batch that are still usable, and why others were refused."""

    def __init__(self, batch: Batch, missing: tuple[str, ...]) -> None:
        self.batch, self._missing = batch, missing
        self.usable = np.ones(len(batch.frame), bool)
        self.refusals = list(batch.malformed)

    def cells(self, column: str) -> pl.Series:
        cells = self.batch.frame[column]
        if cells.dtype == pl.Duration:
            cells = cells.dt.total_seconds(fractional=True)
        return without_words(cells, self._missing) if self._missing else cells

    def drop(self, rows: Flags) -> int:
        count = int(np.count_nonzero(rows & self.usable)) if rows.any() else 0
        if count:
            self.usable &= ~rows
        return count

    def refuse(self, rows: Flags, column: str, reason: Callable[[int, str], str]) -> None:
        """Refuse these rows, each for the `reason` that its index and its cell give."""
        if not rows.any() or not len(indices := np.flatnonzero(rows & self.usable)):
            return
        self.usable[indices] = False
        self.refusals += [
            replace(row, reason=reason(index, row.value or ""))
            for index, row in zip(indices.tolist(), self.describe(indices, column), strict=True)
        ]

    def _refuse_cells(self, rows: Flags, column: str, reason: Callable[[str], str]) -> None:
        self.refuse(rows, column, lambda _, cell: reason(cell))

    def describe(self, indices: Ids, column: str) -> list[Refusal]:
        """Refusals that lack only their reason."""
        batch = self.batch
        lines = indices + batch.lines if isinstance(batch.lines, int) else batch.lines[indices]
        cells = as_text(batch.frame[column].gather(indices)).fill_null("").to_list()
        if batch.whole_rows:
            texts = batch.whole_rows(indices)
        else:
            dump = json.JSONEncoder(ensure_ascii=False, default=str).encode
            texts = [dump(row) for row in batch.frame[indices].iter_rows(named=True)]
        return [
            Refusal(batch.origin, line, "", column, cell, text)
            for line, cell, text in zip(lines.tolist(), cells, texts, strict=True)
        ]

    def refuse_underived(self, columns: Iterable[str], rows: Flags | bool = True) -> None:
        """Refuse those of these rows on which the expression of one of these columns failed."""
        for column, why in failures_in(self.batch).items():
            if column in columns:
                failed = why.is_not_null().to_numpy() & rows
                self.refuse(failed, column, partial(_not_derived, why))

    def test(self, condition: Condition, reader: Callable[[str], NumberReader]) -> Floats:
        cells = {column: self.cells(column) for column in condition.columns}
        for column in self.batch.in_seconds.intersection(cells):
            reader(column).unit = NO_UNIT  # so that a constant such as 250ms does not ask for one
        outcome = condition.test(cells.__getitem__, self.usable, reader)
        for column, bad, objection in outcome.faults:
            self._refuse_cells(bad, column, objection)
        return outcome.holds

    def sources(self, column: str | None, default: str) -> pl.Series:
        """Each row's source, from this column where it names one."""
        if column is None:
            return pl.repeat(default, len(self.usable), eager=True)
        names = to_keys(self.batch.frame[column])
        taken = names.is_in(["fused", "population"]).to_numpy()
        self.refuse(taken, column, lambda *_: "is the source of an analysis's own rows")
        return names.set(names == "", default)

    def numbers(self, column: str, reader: NumberReader) -> Floats:
        values, bad = reader.read(self.cells(column), self.usable)
        self._refuse_cells(bad, column, reader.objection)
        if np.fmax.reduce(values) > LARGEST or np.fmin.reduce(values) < -LARGEST:
            self.refuse(np.isinf(values), column, lambda *_: "is not finite")
            self.refuse(np.abs(values) > LARGEST, column, lambda *_: f"is beyond ±{LARGEST:g}")
        return values


def _not_derived(why: pl.Series, row: int, _: str) -> str:
    return f"cannot be derived: {why[row]}"
