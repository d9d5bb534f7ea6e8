"""The store of a categorical model: a total per slot, and a cell per slot and category.

A row's value is the id of its category. A cell forgets by its slot's clock. It is brought up to
date only when it is read, so a row costs the same however many categories there are, unless a
window or the evidence needs all of them.
"""

import array
import functools
import hashlib
import math
from dataclasses import replace
from typing import Any, Self, cast

import numpy as np
import polars as pl

from stream_bayes.families.algebra import Algebra
from stream_bayes.families.dirichlet_categorical import DirichletCategoricalFamily
from stream_bayes.rules.answers import MOST_JUDGED, warn_of_lists
from stream_bayes.rules.keys import to_keys
from stream_bayes.rules.numbers import MISSING_WORDS
from stream_bayes.rules.rows import Observed
from stream_bayes.special.logs import log_gamma
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.forks import fork_safe
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import BLOCK, KeyedArray, fetch_ahead, frozen
from stream_bayes.table.keys import KeyIndex, Numbering, hash_pairs
from stream_bayes.table.loops import Loop
from stream_bayes.table.memory import CLOCK, LAST_SIZE, STEP, count_row, recall
from stream_bayes.table.model import Memory, Model
from stream_bayes.table.slots import Slots
from stream_bayes.table.store import Latest, Store, Trace

MOST_CATEGORIES = 1_000_000
_FEWEST_FOR_A_GRID, _LARGEST_GRID = 4096, 1 << 21
# A cell's entry: its slot and category, the slot's previous cell plus 1, its prior count, and 1 if
# it is declared.
SLOT, CATEGORY, PREVIOUS, PRIOR, DECLARED, _ENTRY_WIDTH = range(6)
# A slot's entry: its last cell plus 1, and how many undeclared categories it has seen.
LAST, SEEN = range(2)
N, COUNT, REST, LOG_EVIDENCE = range(4)  # the family's view
Arrays = tuple[Floats, Floats, Floats]
Settings = tuple[float, bool, bool, float, float, bool]


@functools.cache
def _scan(algebra: Algebra, memory: Memory) -> Loop:
    """The loop that adds rows to cells and totals. Where forgetting goes by rows, a cell uses
    its slot's row count as its clock, so that rows of other categories age it too."""
    take, add_row, peek = recall(algebra, memory)
    lift, load, effective = algebra.lift, algebra.load, algebra.effective
    windowed = memory == "window"

    @jitable
    def report(
        totals: Floats,
        cells: Arrays,
        entries: Floats,
        heads: Floats,
        settings: Settings,
        cell: int,
        into: Floats,
        at: int,
    ) -> None:
        span, timed, evidence, alpha, declared, several = settings
        (states, queues, nodes), slot = cells, int(entries[cell, SLOT])
        total, now = load(totals, slot), totals[slot, CLOCK if timed else STEP]
        n, seen, log_evidence = effective(total)[0], heads[slot, SEEN], 0.0
        scale = n / total[0] if n != total[0] else 1.0  # of survey weights
        if windowed or evidence:
            seen, other = 0.0, int(heads[slot, LAST]) - 1
            while other >= 0:
                count = (
                    peek(states, queues, nodes, other, now, span, timed or not windowed)[0] * scale
                )
                if (count if windowed else states[other, STEP]) > 0.0:
                    seen += 1.0 - entries[other, DECLARED]
                if evidence:
                    prior = entries[other, PRIOR]
                    log_evidence += log_gamma(prior + count) - log_gamma(prior)
                other = int(entries[other, PREVIOUS]) - 1
        prior = entries[cell, PRIOR]
        count = peek(states, queues, nodes, cell, now, span, timed or not windowed)[0] * scale
        rest = declared + alpha * seen
        if entries[cell, DECLARED] or (count if windowed else states[cell, STEP]) > 0.0:
            rest -= prior
        if rest <= 0.0 or several:
            rest = alpha
        log_evidence += log_gamma(prior + rest) - log_gamma(prior + rest + n) if evidence else 0
        into[at, N], into[at, COUNT], into[at, REST] = n, prior + count, rest + max(n - count, 0.0)
        into[at, LOG_EVIDENCE], into[at, LAST_SIZE] = math.nan if several else log_evidence, 1.0
        into[at, STEP], into[at, CLOCK] = totals[slot, STEP], totals[slot, CLOCK]

    def scan(
        totals: Arrays,
        cells: Arrays,
        entries: Floats,
        heads: Floats,
        settings: Settings,
        cell_ids: Ids,
        sizes: Floats,
        weights: Floats,
        times: Floats,
        before: Floats,
        after: Floats,
    ) -> float:
        span, timed, fetched = settings[0], settings[1], 0.0
        for start in range(0, len(cell_ids), BLOCK):
            fetched += fetch_ahead(entries, cell_ids, start) + fetch_ahead(
                cells[0], cell_ids, start
            )
            for i in range(start, min(start + BLOCK, len(cell_ids))):
                cell = cell_ids[i]
                slot = int(entries[cell, SLOT])
                if len(before):
                    report(totals[0], cells, entries, heads, settings, cell, before, i)
                weight = weights[i] if len(weights) else 1.0
                if not math.isnan(weight):
                    time, row = times[i] if len(times) else 0.0, lift(1.0, 1.0, weight)
                    if not len(sizes) or sizes[i]:  # 0 for a respondent's further options
                        add_row(totals[0], totals[1], totals[2], slot, row, 1.0, time, span, timed)
                    if not cells[0][cell, STEP]:
                        heads[slot, SEEN] += 1.0 - entries[cell, DECLARED]
                    now = time if timed else totals[0][slot, STEP]
                    take(cells[0], cells[1], cells[2], cell, row, now, span, timed or not windowed)
                    count_row(cells[0], cell, 1.0, now)
                if len(after):
                    report(totals[0], cells, entries, heads, settings, cell, after, i)
        return fetched

    return Kernel(scan, interpreted_rows=5_000, allocates=False)


def _link_cells(entries: Floats, heads: Floats, start: int, end: int) -> None:
    for cell in range(start, end):
        slot = int(entries[cell, SLOT])
        entries[cell, PREVIOUS], heads[slot, LAST] = heads[slot, LAST], cell + 1


def _list_cells(entries: Floats, heads: Floats, slots: Ids, pairs: Ids) -> int:
    """Fill `pairs`, from its end, with each place in `slots` and each of that slot's cells.
    Returns how many there are, and with no `pairs` only counts them."""
    count = 0
    for place in range(len(slots) - 1, -1, -1):
        cell = int(heads[slots[place], LAST]) - 1
        while cell >= 0:
            count += 1
            if len(pairs):
                pairs[-count, 0], pairs[-count, 1] = place, cell
            cell = int(entries[cell, PREVIOUS]) - 1
    return count


_link, _list = Kernel(_link_cells), Kernel(_list_cells)


class Categories(Store):
    _judged = 0  # categories, in which no lists of options have been found

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.family = cast(DirichletCategoricalFamily, model.family)
        self.names = KeyIndex(to_keys, MOST_CATEGORIES, "categories")
        # The declared categories have the first ids.
        self._declared = np.array(list(self.family.declared.values()), np.float64)
        for name in self.family.declared:
            self.names.id_of(name, admit=True)
        self._scores = array.array("d")  # by category, for the design effect
        self._totals, self._counts = Slots(model), Slots(replace(model, timed=True))
        self._pairs = Numbering()
        self._grid = np.empty((0, 0), np.int32)  # cells by slot and category: quicker than a hash
        self._entries, self._heads = KeyedArray(_ENTRY_WIDTH), KeyedArray(2)

    def value_of(self, name: str | None) -> float:
        return math.nan if name is None else float(self.names.id_of(name, admit=True))

    def values_of(self, categories: pl.Series) -> Floats:
        """Each row's category as a value; NaN where it is missing."""
        ids = self.names.ids(categories.to_frame("category"))
        if not len(ids):
            return np.empty(0)
        names = self.names.keys.to_series()
        few = names if len(names) <= len(ids) else names[ids]
        missing = are_missing(few)
        return np.where(missing[ids] if few is names else missing, np.nan, ids)

    def _update(self, slots: Ids, rows: Observed, trace: Trace, restarts: Floats | None) -> None:
        """Add the rows to their cells. A row that must change nothing has a NaN weight, and not
        a NaN value as in other stores, because its output still needs its category."""
        cells = self.cells_of(slots, rows.values.astype(np.int64))
        if self._judged < min(len(self.names), MOST_JUDGED):
            self._judged = min(len(self.names), MOST_JUDGED)
            if warn_of_lists(self.names_of(np.arange(self._judged)).to_list()):
                self._judged = MOST_JUDGED
        self._scan(cells, rows.sizes, rows.weights, rows.times, trace)

    def _tracked(self, rows: Observed) -> Observed:
        """Each category stands for an arbitrary number, so a key's design effect is an average of
        its categories'. The number comes from its name, so that shards agree on it."""
        for name in self.names_of(np.arange(len(self._scores), len(self.names))):
            self._scores.append(int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]))
        scores = np.frombuffer(self._scores)[rows.values.astype(np.int64)]
        return rows._replace(values=scores if rows.weights is None else scores + 0.0 * rows.weights)

    def _scan(
        self,
        cells: Ids,
        sizes: Floats | None,
        weights: Floats | None,
        times: Floats | None,
        trace: Trace,
    ) -> None:
        model, evidence = self.model, "log_evidence" in trace.measures
        prior = self.family.alpha, float(self._declared.sum()), bool(self.family.split_on)
        _scan(model.algebra, model.memory).for_rows(len(cells))(
            self._totals.room(self._heads.size, len(cells)),
            self._counts.room(self._entries.size, len(cells)),
            self._entries.rows,
            self._heads.rows,
            (model.span, model.timed, evidence, *prior),
            frozen(cells, np.int64),
            *map(frozen, (sizes, weights, times)),
            trace.before,
            trace.after,
        )

    def cells_of(self, slots: Ids, categories: Ids) -> Ids:
        """New pairs get cells, which are numbered in the order of opening."""
        height, width = (1 << int(ids.max(initial=0)).bit_length() for ids in (slots, categories))
        shape = max(height, len(self._grid)), max(width, self._grid.shape[1])
        if len(slots) < _FEWEST_FOR_A_GRID or shape[0] * shape[1] > _LARGEST_GRID:
            return self._hashed_cells(slots, categories)
        if shape != self._grid.shape:
            self._grid = np.full(shape, -1, np.int32)
        grid, places = self._grid.ravel(), slots * shape[1] + categories
        cells = grid.take(places).astype(np.int64)
        if len(new := np.flatnonzero(cells < 0)):
            cells[new] = grid[places[new]] = self._hashed_cells(slots[new], categories[new])
        return cells

    def _hashed_cells(self, slots: Ids, categories: Ids) -> Ids:
        start = self._entries.size
        cells, new = self._pairs(hash_pairs(slots, categories))
        if len(new):
            slots, categories, end = slots[new], categories[new], start + len(new)
            entries = self._entries.grow(end)[start:end]
            declared = categories < len(self._declared)
            entries[:, SLOT], entries[:, CATEGORY] = slots, categories
            entries[:, DECLARED], entries[:, PRIOR] = declared, self.family.alpha
            entries[declared, PRIOR] = self._declared[categories[declared]]
            heads = self._heads.grow(int(slots.max()) + 1)
            _link.for_rows(len(new))(self._entries.rows, heads, start, end)
        return cells

    def read(self, cells: Ids, *measures: str) -> Floats:
        """Each cell's state, as its category against the rest."""
        trace = self.trace(len(cells), measures)
        self._scan(cells, None, np.full(len(cells), np.nan), None, trace)
        return trace.after

    def present(self, slots: Ids) -> tuple[Ids, Ids]:
        """The cells to show, by slot, and their categories: the declared ones of these slots, and
        those among the rows that are remembered."""
        declared = np.arange(len(self._declared))
        self.cells_of(np.repeat(slots, len(declared)), np.tile(declared, len(slots)))
        entries = self._entries.used
        seen = self._counts.progress(len(entries))[:, STEP] > 0
        if self.model.memory == "window":
            seen = self.read(np.arange(len(entries)))[:, COUNT] > entries[:, PRIOR]
        cells = np.flatnonzero(seen | (entries[:, DECLARED] > 0))
        cells = cells[np.argsort(entries[cells, SLOT], kind="stable")]
        return cells, self._column(CATEGORY)[cells]

    def progress(self, count: int) -> Floats:
        return self._totals.progress(count)

    def latest(self, count: int) -> Latest:
        cells, categories = self.present(self._totals.latest(count).slots)
        slots, states = self._column(SLOT)[cells], self.read(cells)
        _, firsts, repeats = np.unique(slots, return_index=True, return_counts=True)
        evidence = self.read(cells[firsts], "log_evidence")[:, LOG_EVIDENCE]
        states[:, LOG_EVIDENCE] = np.repeat(evidence, repeats)  # it is the same for a whole slot
        return Latest(slots, states, self.names_of(categories))

    def remove(self, slot: int, category: int, weight: float) -> bool:
        """Take back a row, where nothing is forgotten. False if there is no such row."""
        cell = self.cells_of(np.array([slot]), np.array([category]))[0]
        own, total = self._counts.progress(cell + 1)[cell], self.progress(slot + 1)[slot]
        if not own[STEP] or own[N] - weight < -1e-9 * weight:
            return False
        algebra = self.model.algebra
        undone = algebra.scale(algebra.lift(1.0, 1.0, weight), -1.0)
        for state in (own, total):
            state[STEP] -= 1.0
            left = np.maximum(algebra.merge(tuple(state[:STEP]), undone), 0)
            state[:STEP] = left if state[STEP] else 0.0
        if not own[STEP]:
            self._heads.rows[slot, SEEN] -= 1.0 - self._entries.rows[cell, DECLARED]
        return True

    def _absorb(self, other: Self, slots: Ids) -> None:
        self._totals.absorb(other._totals, slots)
        cells = self._open(slots[other._column(SLOT)], other.names_of(other._column(CATEGORY)))
        self._counts.absorb(other._counts, cells)
        self._recount()

    def _extract(self, slots: Ids) -> Self:
        entries, heads = self._entries.rows, self._heads.grow(int(slots.max(initial=-1)) + 1)
        walk = functools.partial(
            _list.for_rows(len(slots)), entries, heads, frozen(slots, np.int64)
        )
        pairs = np.empty((walk(np.empty((0, 2), np.int64)), 2), np.int64)
        walk(pairs)
        (to, cells), part = pairs.T, type(self)(self.model)
        part._open(to, self.names_of(entries[cells, CATEGORY].astype(np.int64)))
        part._totals, part._counts = self._totals.extract(slots), self._counts.extract(cells)
        part._recount()
        return part

    def _slot_bytes(self) -> int:
        return 2 * self._totals.slot_bytes + self._entries.row_bytes + self._heads.row_bytes

    def _state(self) -> State:
        return {
            "totals": self._totals.state(),
            "counts": self._counts.state(),
            "categories": self.names_of(np.arange(len(self.names))).to_frame("category"),
            "cells": pl.DataFrame({"slot": self._column(SLOT), "category": self._column(CATEGORY)}),
        }

    def _restore(self, state: State) -> None:
        if len(cells := state["cells"]):
            ids = self.names.ids(state["categories"])
            self.cells_of(cells["slot"].to_numpy(), ids[cells["category"].to_numpy()])
        self._totals.restore(state["totals"])
        self._counts.restore(state["counts"])
        self._recount()

    def _column(self, place: int) -> Ids:
        return self._entries.used[:, place].astype(np.int64)

    def names_of(self, categories: Ids) -> pl.Series:
        if not len(categories):
            return pl.Series(dtype=pl.String)
        return self.names.keys.to_series()[categories]

    def _open(self, slots: Ids, names: pl.Series) -> Ids:
        return self.cells_of(slots, self.names.ids(names.to_frame("category")))

    def _recount(self) -> None:
        """Count each slot's categories anew, after cells were changed other than by `update`."""
        steps: Any = self._counts.progress(self._entries.size)[:, STEP]
        undeclared = (steps > 0) & (self._entries.used[:, DECLARED] == 0)
        self._heads.used[:, SEEN] = np.bincount(self._column(SLOT), undeclared, self._heads.size)


@fork_safe
def are_missing(names: pl.Series) -> Any:
    return names.str.to_lowercase().is_in(MISSING_WORDS).to_numpy()
