"""Which arms are compared with each other, and which of them is the control."""

from collections.abc import Iterable
from functools import reduce
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.analysis.comparison.arms import NO_CONTROL
from stream_bayes.rules.keys import tidy_keys
from stream_bayes.rules.values import to_key
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.posteriors import PosteriorTable

# The surest first. A name may hold other words too, as `old_page` and `Control group` do.
_USUAL_WORDS = (
    "control|controls|ctrl|ctl",
    "baseline|placebo|holdout|untreated|reference|original",
    "old|before|current|existing|legacy|default|standard|stable|champion|base|off",
)


def control_order(names: pl.Series, ties: Ids | None = None) -> Ids:
    """The arm with the lowest number is the control: one with a usual name for it, or else the
    first in alphabetical order, or in the order of `ties`.

    >>> [int(control_order(pl.Series(n)).argmin()) for n in (["new", "oldPage"], ["B", "a"])]
    [1, 1]
    """
    words = names.str.replace_all("([a-z])([A-Z])", "$1 $2").str.to_lowercase()
    tier = np.full(len(names), len(_USUAL_WORDS))
    for place, usual in reversed(list(enumerate(_USUAL_WORDS))):
        tier[words.str.contains(f"(?:^|[^a-z])(?:{usual})(?:[^a-z]|$)").to_numpy()] = place
    # `control` goes before `new_control`.
    has_more = words.str.contains("[^a-z]").to_numpy() & (tier < len(_USUAL_WORDS))
    if ties is None:
        spellings = pl.DataFrame({"folded": names.str.to_lowercase(), "typed": names})
        ties = spellings.select(pl.arg_sort_by("folded", "typed")).to_series().to_numpy().argsort()
    order: Ids = (2 * tier + has_more) * len(names) + ties
    return order


def intended_shares(names: Iterable[Any], split: Any) -> Floats:
    """As `split_evidence` takes them."""
    return np.array([1.0 if split == "equal" else split.get(to_key(name), 0.0) for name in names])


class Roster:
    """For each slot: its group, its place in the line for being the control, any intended share,
    and whether its rows name no arm. All of it follows from the table's keys, so none is stored."""

    def __init__(
        self, table: PosteriorTable, arm_column: int | None, control: str | None, split: Any
    ) -> None:
        """With no `arm_column`, the arms are the sources."""
        self._table, self._arm_column, self._control = table, arm_column, control
        self._sources, self._split = table.layout.sources, split
        self.key_bytes = 8 + (8 + 8 + 1) * len(self._sources)
        self.forget_keys()

    def forget_keys(self) -> None:
        self._names, self._others = KeyIndex(), KeyIndex()
        self._name_ids = self.group_of = self.precedence = np.empty(0, np.int64)
        self.blank = np.empty(0, bool)
        self.shares = np.empty(0)

    @property
    def names(self) -> pl.Series:
        by_source = self._arm_column is None
        return pl.Series(self._sources) if by_source else self._names.keys.to_series()

    def name_of(self, slot: int) -> str:
        key, source = divmod(slot, len(self._sources))
        return str(self.names[source if self._arm_column is None else int(self._name_ids[key])])

    def group_labels(self, slots: Ids) -> pl.Series:
        """Such as "country NL", or nothing if there is only one group."""
        keys, sources = np.divmod(slots, len(self._sources))
        by = self._table.layout.by
        values = dict(zip(by, self._table.index.keys[keys] if by else (), strict=False))
        if self._arm_column is not None:
            values.pop(by[self._arm_column], None)
            if len(self._sources) > 1:
                values["source"] = pl.Series(self._sources)[sources]
        parts = [f"{name} " + values[name].cast(pl.String) for name in sorted(values)]
        return reduce(lambda a, b: a + ", " + b, parts or [pl.repeat("", len(slots), eager=True)])

    def admit_keys(self) -> None:
        known, count = len(self.group_of) // len(self._sources), self._table.key_count
        if known == count:
            return
        if self._arm_column is None:
            self.group_of = np.repeat(np.arange(count), len(self._sources))
            self.precedence = np.tile(self._order(self._control, np.arange(len(self.names))), count)
            self.blank = np.zeros(len(self.group_of), bool)
            if self._split:
                self.shares = np.tile(intended_shares(self.names, self._split), count)
            return
        keys = self._table.index.keys[known:]
        arm = keys.to_series(self._arm_column)
        others = (
            self._others.ids(keys.drop(arm.name)) if keys.width > 1 else np.zeros(len(arm), int)
        )
        self.group_of = np.append(self.group_of, self._table.slots_of(others))
        self._name_ids = np.append(self._name_ids, self._names.ids(arm.cast(pl.String).to_frame()))
        by_slot = np.repeat(self._name_ids, len(self._sources))
        control = self._control and tidy_keys(pl.Series([self._control]))[0]
        self.precedence = self._order(control)[by_slot]
        self.blank = ((self.names == "").to_numpy() & (control != ""))[by_slot]
        if self._split:
            self.shares = intended_shares(self.names, self._split)[by_slot]

    def _order(self, control: str | None, ties: Ids | None = None) -> Ids:
        if control is None:
            return control_order(self.names, ties).astype(np.int64)
        return np.where((self.names == control).to_numpy(), 0, NO_CONTROL)
