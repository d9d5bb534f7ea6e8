"""The statistics of many posteriors, each in a numbered slot."""

import math
from typing import Any, NamedTuple

import numpy as np

from stream_bayes.errors import StateError
from stream_bayes.families.base import EMPTY
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table import loops
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.memory import (
    BACK,
    FRONT,
    NEXT,
    NODE_WIDTH,
    QUEUE_WIDTH,
    STAMP,
    STATE_WIDTH,
    STEP,
    recall,
)
from stream_bayes.table.model import Model

CACHED_ROWS = 1 << 15  # whose states stay in the processor's cache


class Trace(NamedTuple):
    """Where an update writes each row's state. An empty array asks for none."""

    before: Floats
    after: Floats

    @classmethod
    def of(cls, rows: int, *, before: bool = False, after: bool = True) -> "Trace":
        return cls(np.empty((rows * before, STATE_WIDTH)), np.empty((rows * after, STATE_WIDTH)))


class Table:
    def __init__(self, model: Model) -> None:
        self.model = model
        self.states = KeyedArray(STATE_WIDTH)
        self._queues = KeyedArray(QUEUE_WIDTH)
        self._nodes = KeyedArray(NODE_WIDTH)
        self._nodes.grow(1)

    def room(self, slots: int, rows: int) -> tuple[Floats, Floats, Floats]:
        """The states, queues and nodes, large enough for this many slots and further rows."""
        if self.model.memory == "window":
            self._queues.grow(slots)
            self._nodes.grow(self._nodes_used + rows)
        return self.states.grow(slots), self._queues.rows, self._nodes.rows

    @property
    def _nodes_used(self) -> int:
        return int(self._nodes.rows[0, STAMP]) + 1

    def update(
        self,
        slots: Ids,
        values: Floats,
        sizes: Floats | None = None,
        weights: Floats | None = None,
        times: Floats | None = None,
        restarts: Floats | None = None,
        trace: Trace | None = None,
    ) -> None:
        """Take in checked rows. A NaN value changes nothing.

        Where a row's entry in `restarts` has n above 0, those statistics replace its slot's.
        """
        columns, trace = (slots, values, sizes, weights, times, restarts), trace or Trace.of(0)
        if self.model.memory != "window" or len(slots) < CACHED_ROWS:
            self._scan(*columns, trace)
            return
        # A slot's rows go in together, so that its nodes are neighbours in memory. Slots may
        # share a place in this order: 16 bits sort in linear time.
        order = np.argsort(slots.astype(np.uint16), kind="stable")
        grouped = Trace._make(map(np.empty_like, trace))
        self._scan(*(None if c is None else c.take(order, axis=0) for c in columns), grouped)
        places = np.empty_like(order)
        places[order] = np.arange(len(order))
        for states, into in zip(grouped, trace, strict=True):
            if len(states):
                states.take(places, axis=0, out=into, mode="clip")

    def _scan(self, *columns_and_trace: Any) -> None:
        slots, *observed, restarts, trace = columns_and_trace
        model = self.model
        loops.scan(type(model.family), model.memory).for_rows(len(slots))(
            *self.room(int(slots.max(initial=-1)) + 1, len(slots)),
            model.span,
            model.timed,
            frozen(slots, np.int64),
            *map(frozen, observed),
            frozen(restarts).reshape(-1, len(EMPTY)),
            *trace,
        )

    def absorb(self, other: "Table", slots: Ids) -> None:
        """Merge in another table of the same model, whose slot i belongs in `slots[i]`."""
        model = self.model
        theirs, their_queues, their_nodes = other.room(len(slots), 0)
        used = np.flatnonzero(theirs[: len(slots), STEP])
        slots, spare = slots[used], other._nodes_used - 1
        states, queues, nodes = self.room(int(slots.max(initial=-1)) + 1, spare)
        if (model.memory == "window" or model.depends_on_order) and states[slots, STEP].any():
            raise StateError(
                "a window or a half-life in rows depends on the order of a key's rows, which is "
                "unknown when both sides have some. Shard by key, or give half_life as a time."
            )
        if model.memory == "window":
            offset = self._nodes_used - 1
            moved = nodes[offset + 1 : offset + 1 + spare]
            moved[:] = their_nodes[1 : 1 + spare]
            moved[:, NEXT] += offset * (moved[:, NEXT] > 0)
            nodes[0, STAMP] += spare
            queues[slots] = their_queues[used]
            queues[slots, FRONT : BACK + 1] += offset * (queues[slots, FRONT : BACK + 1] > 0)
        half_life = model.span if model.memory == "fading" else math.inf
        absorb = loops.absorb(type(model.family)).for_rows(len(slots))
        absorb(states, half_life, frozen(slots, np.int64), frozen(theirs[used]))

    def retain(self, kept: Ids) -> None:
        if self.model.memory == "window":
            dropped = np.setdiff1d(np.arange(self.states.size), kept)
            peek, arrays = recall(type(self.model.family), "window").peek, self.room(0, 0)
            for slot in dropped.tolist():  # gives their nodes back to the pool
                peek(*arrays, slot, math.inf, 0.0, False)
            self._queues.retain(kept)
        self.states.retain(kept)

    def state(self) -> State:
        nodes = self._nodes.rows[: self._nodes_used]
        return {"states": self.states.used, "queues": self._queues.used, "nodes": nodes}

    def restore(self, state: State) -> None:
        self.states.restore(state["states"])
        self._queues.restore(state["queues"])
        self._nodes.restore(state["nodes"])
