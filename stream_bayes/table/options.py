"""The store of a question with several answers, such as "a; b; c" in one cell.

It counts as `Categories` does, with a row for each option that a respondent chose. Only the first
of those has a size of 1 and adds to the slot's total, so each option's share is of all respondents,
also of those who came before it was first chosen.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.rules.keys import tidy_keys, to_keys
from stream_bayes.rules.rows import Observed, Row
from stream_bayes.support.forks import fork_safe
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.categories import Categories, are_missing
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.model import Model
from stream_bayes.table.rows import Rows
from stream_bayes.table.store import Trace


class Options(Categories):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        # A row's value is the id of its whole text. It lasts for one column of values, or until
        # single rows are taken in, as the combinations of options are countless.
        self._texts = KeyIndex(to_keys)

    def value_of(self, name: str | None) -> float:
        return math.nan if name is None else float(self._texts.id_of(name, admit=True))

    def values_of(self, categories: pl.Series) -> Floats:
        self._texts = KeyIndex(to_keys)
        return self._text_ids(categories)

    def _text_ids(self, categories: pl.Series) -> Floats:
        ids = self._texts.ids(categories.to_frame("text"))
        if not len(ids):
            return np.empty(0)
        return np.where(are_missing(self._texts.keys.to_series())[ids], np.nan, ids)

    def spread(self, rows: Rows) -> Rows:
        """A row for each option, so that each can be given its posterior."""
        places, options, sizes = self._split(rows.observed)
        rows = replace(rows, states=np.empty((len(rows), 0)))  # none yet, but one for each row
        rows, names = rows.take(places), self.names_of(options)
        return replace(rows, categories=names, values=self._text_ids(names), sizes=sizes)

    def update(
        self, slots: Ids, rows: Observed, trace: Trace | None = None, restarts: Floats | None = None
    ) -> None:
        """Rows that are traced must have been `spread`."""
        places, options, sizes = self._split(rows)
        rows = rows.part(places)._replace(values=options.astype(float), sizes=sizes)
        super().update(slots[places], rows, trace)

    def take(self, slots: Sequence[int], rows: Sequence[Row]) -> None:
        super().take(slots, rows)
        self._texts = KeyIndex(to_keys)

    def _split(self, rows: Observed) -> tuple[Ids, Ids, Floats]:
        """For each option that was chosen: the place of its row, its category and its size."""
        if not len(rows.values):
            return np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0)
        owners, names = _options(self._texts.keys.to_series(), str(self.family.split_on))
        texts = rows.values.astype(np.int64)
        counts = np.bincount(owners, minlength=len(self._texts))
        places = np.repeat(np.arange(len(texts)), each := counts[texts])
        ranks = np.arange(len(places)) - np.repeat(each.cumsum() - each, each)
        chosen = (counts.cumsum() - counts)[texts[places]] + ranks
        sizes = (ranks == 0) * (1.0 if rows.sizes is None else rows.sizes[places])
        return places, self.names.ids(names.to_frame("category"))[chosen], sizes

    def _tracked(self, rows: Observed) -> Observed:
        """A respondent's first option stands for all of them."""
        scored = super()._tracked(rows)
        assert rows.sizes is not None
        return scored._replace(values=np.where(rows.sizes > 0, scored.values, np.nan), sizes=None)

    def remove(self, slot: int, category: int, weight: float) -> bool:
        raise ConfigError("an estimator with `split_on` cannot revert rows. Give it a `window`.")


@fork_safe
def _options(texts: pl.Series, separator: str) -> tuple[Ids, pl.Series]:
    """The distinct options in each text, with that text's place."""
    parts = texts.str.split(separator).to_frame("option").with_row_index("text").explode("option")
    parts = parts.with_columns(tidy_keys(parts["option"])).unique(maintain_order=True)
    parts = parts.filter(~are_missing(parts["option"]))
    return parts["text"].to_numpy().astype(np.int64), parts["option"]
