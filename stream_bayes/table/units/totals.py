"""The totals of each unit in each slot that it has appeared in. Such a pair is an entry."""

import numpy as np
import polars as pl

from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.arrays import KeyedArray
from stream_bayes.table.keys import Numbering, hash_pairs


class UnitTotals(Numbering):
    """A unit's first entry is found by its id alone, and any further one by its id and the slot.
    So the usual row needs one look-up, and the units of several slots are known."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.array, self._slots = KeyedArray(width), KeyedArray(dtype=np.uint32)

    def entries(self, units: Ids, slots: Ids) -> Ids:
        """The number of each row's entry. It leaves the totals alone, so it may run ahead."""
        entries = self._admit((units, units), slots)
        if len(elsewhere := np.flatnonzero(self._slots.rows[entries] != slots)):
            others = slots[elsewhere]
            entries[elsewhere] = self._admit(hash_pairs(others, units[elsewhere]), others)
        return entries

    def _admit(self, hashes: tuple[Ids, Ids], slots: Ids) -> Ids:
        entries, firsts = self(hashes)
        self._slots.grow(self.count)[entries[firsts]] = slots[firsts]
        return entries

    def contents(self) -> tuple[Ids, Ids, Floats]:
        """The unit, the slot and the totals of each entry."""
        totals = self.array.grow(self.count)[: self.count]
        return self._hashes[: self.count, 1], self._slots.used, totals

    def add(self, units: Ids, slots: Ids, totals: Floats) -> None:
        """Entries that it doesn't have yet."""
        entries = self.entries(units, slots)
        self.array.grow(self.count)[entries] = totals

    def shared(self) -> pl.DataFrame:
        """Each `unit` that is in several slots, with each `slot` that it is in."""
        hashes = self._hashes[: self.count]
        further = np.flatnonzero(hashes[:, 0] != hashes[:, 1])
        units = np.unique(hashes[further, 1])
        entries = np.append(further, self((units, units), admit=False)[0])
        return pl.DataFrame({"unit": hashes[entries, 1], "slot": self._slots.rows[entries]})
