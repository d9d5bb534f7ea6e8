"""The counts of a categorical model: a total per slot, and a cell per slot and category.

A cell forgets by its slot's clock. It is brought up to date only when it is read, so a row costs
the same however many categories there are, unless a window or the evidence needs all of them.
"""

import functools
import math
from dataclasses import replace
from typing import Any, cast

import numpy as np

from stream_bayes.families.dirichlet_categorical import DirichletCategoricalFamily
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.loops import Loop
from stream_bayes.table.memory import CLOCK, STEP, copy_state, count_row, load, recall, store
from stream_bayes.table.model import Memory, Model
from stream_bayes.table.slots import Table, Trace

# A cell's entry: its slot, the slot's previous cell plus 1, its prior count, and 1 if declared.
SLOT, PREVIOUS, PRIOR, DECLARED = range(4)
# A slot's entry: its last cell plus 1, and how many undeclared categories it has seen.
LAST, SEEN = range(2)
Arrays = tuple[Floats, Floats, Floats]


@functools.cache
def _scan(memory: Memory) -> Loop:
    take, peek = recall(DirichletCategoricalFamily, memory)
    windowed = memory == "window"

    @jitable
    def report(
        totals: Floats,
        cells: Arrays,
        entries: Floats,
        heads: Floats,
        settings: tuple[float, bool, bool, bool, float, float],
        slot: int,
        cell: int,
        into: Floats,
        at: int,
    ) -> None:
        span, timed, survey, evidence, alpha, declared = settings
        states, queues, nodes = cells
        total, now = load(totals, slot), totals[slot, CLOCK if timed else STEP]
        scale = total[0] / total[4] if survey and total[4] > 0.0 else 1.0
        seen, log_evidence = heads[slot, SEEN], 0.0
        if windowed or evidence:
            seen, other = 0.0, int(heads[slot, LAST]) - 1
            while other >= 0:
                count = peek(states, queues, nodes, other, now, span, True)[0] * scale
                if (count if windowed else states[other, STEP]) > 0.0:
                    seen += 1.0 - entries[other, DECLARED]
                if evidence:
                    prior = entries[other, PRIOR]
                    log_evidence += math.lgamma(prior + count) - math.lgamma(prior)
                other = int(entries[other, PREVIOUS]) - 1
        n, prior = total[0] * scale, entries[cell, PRIOR]
        count = peek(states, queues, nodes, cell, now, span, True)[0] * scale
        rest = declared + alpha * seen
        if entries[cell, DECLARED] or (count if windowed else states[cell, STEP]) > 0.0:
            rest -= prior
        if rest <= 0.0:
            rest = alpha
        log_evidence += math.lgamma(prior + rest) - math.lgamma(prior + rest + n) if evidence else 0
        copy_state(totals, slot, into, at)
        store(into, at, (n, prior + count, rest + max(n - count, 0.0), log_evidence, n))

    def scan(
        totals: Arrays,
        cells: Arrays,
        entries: Floats,
        heads: Floats,
        settings: tuple[float, bool, bool, bool, float, float],
        cell_ids: Ids,
        weights: Floats,
        times: Floats,
        before: Floats,
        after: Floats,
    ) -> None:
        span, timed = settings[0], settings[1]
        for i in range(len(cell_ids)):
            cell = cell_ids[i]
            slot = int(entries[cell, SLOT])
            if len(before):
                report(totals[0], cells, entries, heads, settings, slot, cell, before, i)
            weight = weights[i] if len(weights) else 1.0
            if not math.isnan(weight):
                time = times[i] if len(times) else 0.0
                now = time if timed else totals[0][slot, STEP] + 1.0
                row = (weight, 0.0, 0.0, 0.0, weight * weight)
                take(totals[0], totals[1], totals[2], slot, row, now, span, timed)
                count_row(totals[0], slot, 1.0, time)
                if not cells[0][cell, STEP]:
                    heads[slot, SEEN] += 1.0 - entries[cell, DECLARED]
                take(cells[0], cells[1], cells[2], cell, row, now, span, True)
                count_row(cells[0], cell, 1.0, now)
            if len(after):
                report(totals[0], cells, entries, heads, settings, slot, cell, after, i)

    return Kernel(scan, interpreted_rows=5_000, allocates=False)


def _link_cells(entries: Floats, heads: Floats, start: int, end: int) -> None:
    for cell in range(start, end):
        slot = int(entries[cell, SLOT])
        entries[cell, PREVIOUS], heads[slot, LAST] = heads[slot, LAST], cell + 1


_link = Kernel(_link_cells)


class CategoryTable:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.family = cast(DirichletCategoricalFamily, model.family)
        self.totals = Table(model)
        self.cells = Table(replace(model, timed=True))
        self._entries = KeyedArray(4)
        self._heads = KeyedArray(2)

    def __len__(self) -> int:
        return self._entries.size

    @property
    def slots(self) -> Ids:
        """Each cell's slot."""
        return self._entries.used[:, SLOT].astype(np.int64)

    def add_cells(self, slots: Ids, categories: list[Any]) -> None:
        """Open a cell for each new pair. Cells are numbered in the order of opening."""
        start, declared = len(self), self.family.declared
        entries = self._entries.grow(start + len(slots))[start : start + len(slots)]
        entries[:, SLOT] = slots
        entries[:, PRIOR] = [declared.get(category, self.family.alpha) for category in categories]
        entries[:, DECLARED] = [category in declared for category in categories]
        heads = self._heads.grow(int(slots.max(initial=-1)) + 1)
        _link.for_rows(len(slots))(self._entries.rows, heads, start, len(self))

    def update(
        self,
        cells: Ids,
        weights: Floats | None = None,
        times: Floats | None = None,
        trace: Trace | None = None,
        *,
        evidence: bool = False,
    ) -> None:
        """Count each row in its cell. A row with a NaN weight only reads the cell."""
        model, family = self.model, self.family
        prior = (family.alpha, float(sum(family.declared.values())))
        _scan(model.memory).for_rows(len(cells))(
            self.totals.room(self._heads.size, len(cells)),
            self.cells.room(len(self), len(cells)),
            self._entries.rows,
            self._heads.rows,
            (model.span, model.timed, model.survey, evidence, *prior),
            frozen(cells, np.int64),
            frozen(weights),
            frozen(times),
            *(trace or Trace.of(0)),
        )

    def read(self, cells: Ids, *, evidence: bool = False) -> Floats:
        """Each cell's state, as its category against the rest."""
        trace = Trace.of(len(cells))
        self.update(cells, np.full(len(cells), np.nan), trace=trace, evidence=evidence)
        return trace.after

    def read_all(self) -> Floats:
        """Every cell's state, with the evidence worked out once per slot."""
        states, present = self.read(np.arange(len(self))), self.present()
        slots, firsts = np.unique(self.slots[present], return_index=True)
        evidence = np.zeros(self._heads.size)
        evidence[slots] = self.read(present[firsts], evidence=True)[:, 3]
        states[:, 3] = evidence[self.slots]
        return states

    def present(self) -> Ids:
        """The cells of declared categories, and of those among the rows that are remembered."""
        states = self.cells.room(len(self), 0)[0][: len(self)]
        seen = states[:, STEP] > 0
        if self.model.memory == "window":
            seen = self.read(np.arange(len(self)))[:, 1] > self._entries.used[:, PRIOR]
        return np.flatnonzero(seen | (self._entries.used[:, DECLARED] > 0))

    def remove(self, cell: int, weight: float) -> bool:
        """Take back a row, where nothing is forgotten. False if the cell holds no such row."""
        cells, totals = self.cells.room(len(self), 0)[0], self.totals.room(self._heads.size, 0)[0]
        slot = int(self._entries.rows[cell, SLOT])
        left = cells[cell, 0] - weight
        if not cells[cell, STEP] or left < -1e-9 * weight:
            return False
        for state in (cells[cell], totals[slot]):
            state[STEP] -= 1.0
            state[0] = max(state[0] - weight, 0.0) if state[STEP] else 0.0
            state[4] = max(state[4] - weight * weight, 0.0) if state[STEP] else 0.0
        if not cells[cell, STEP]:
            self._heads.rows[slot, SEEN] -= 1.0 - self._entries.rows[cell, DECLARED]
        return True

    def absorb(self, other: "CategoryTable", slots: Ids, cells: Ids) -> None:
        """Merge in another table, given where each of its slots and cells belongs."""
        self.totals.absorb(other.totals, slots)
        self.cells.absorb(other.cells, cells)
        self.recount()

    def retain(self, kept_slots: Ids, kept_cells: Ids) -> None:
        self.totals.retain(kept_slots)
        self.cells.retain(kept_cells)
        self._entries.retain(kept_cells)
        self._entries.rows[:, SLOT] = np.searchsorted(kept_slots, self.slots)
        self._heads.restore(np.zeros((len(kept_slots), 2)))
        _link.for_rows(len(self))(self._entries.rows, self._heads.rows, 0, len(self))
        self.recount()

    def recount(self) -> None:
        """Count each slot's categories anew, after cells were changed other than by `update`."""
        steps = self.cells.room(len(self), 0)[0][: len(self), STEP]
        undeclared = (steps > 0) & (self._entries.used[:, DECLARED] == 0)
        self._heads.used[:, SEEN] = np.bincount(self.slots, undeclared, self._heads.size)

    def state(self) -> State:
        return {
            "totals": self.totals.state(),
            "cells": self.cells.state(),
            "entries": self._entries.used,
            "heads": self._heads.used,
        }

    def restore(self, state: State) -> None:
        self.totals.restore(state["totals"])
        self.cells.restore(state["cells"])
        self._entries.restore(state["entries"])
        self._heads.restore(state["heads"])
