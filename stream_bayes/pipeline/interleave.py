"""Merges the sources' observations into one order that doesn't depend on their batches.

Rows go by time or, with no time, one from each source in turn; ties go by the sources' order.
A row is held back while a source that is being waited for could still deliver an earlier one.
"""

import math
from collections.abc import Sequence

import numpy as np
import polars as pl

from stream_bayes.inputs.observations import SOURCE, TIME
from stream_bayes.support.types import State
from stream_bayes.table.regrouping import EarlierSources

_TURN = "turn"


class Interleaver:
    def __init__(self, sources: int) -> None:
        self._held = [pl.DataFrame() for _ in range(sources)]
        self._latest = [-math.inf] * sources

    def wants(self, source: int) -> bool:
        return self._held[source].is_empty()

    def add(self, source: int, frame: pl.DataFrame) -> None:
        if len(self._held) > 1 and len(frame):
            latest = self._latest[source]
            if TIME in frame.columns:  # a late row keeps its place in its own source
                turns = np.maximum(np.maximum.accumulate(frame[TIME].to_numpy()), latest)
            else:
                turns = max(latest, 0.0) + np.arange(1.0, len(frame) + 1)
            self._latest[source] = float(turns[-1])
            ids = np.full(len(frame), source, np.uint8)
            frame = frame.hstack([pl.Series(_TURN, turns), pl.Series(SOURCE, ids)])
        # Another model may have wanted this source while its earlier rows still wait here.
        parts = [part for part in (self._held[source], frame) if len(part)]
        self._held[source] = pl.concat(parts) if len(parts) > 1 else next(iter(parts), frame)

    def release(self, waited_for: Sequence[int]) -> pl.DataFrame:
        if len(self._held) == 1:
            frame, self._held[0] = self._held[0], pl.DataFrame()
            return frame
        limit, limiter = min(((self._latest[s], s) for s in waited_for), default=(math.inf, 0))
        parts = []
        for source, held in enumerate(self._held):
            if len(held):
                turns = held[_TURN].to_numpy()
                ready = int(turns.searchsorted(limit, "right" if source <= limiter else "left"))
                parts += [held[:ready]] if ready else []
                self._held[source] = held[ready:]
        if len(parts) < 2:
            return parts[0] if parts else pl.DataFrame()
        merged = pl.concat(parts)
        # NumPy's stable sort merges runs that are already sorted in linear time.
        return merged[np.argsort(merged[_TURN].to_numpy(), kind="stable")]

    def state(self) -> State:
        return {"held": self._held, "latest": self._latest}

    def restore(self, state: State, earlier: EarlierSources) -> None:
        for source, was in enumerate(earlier.ids):
            if was >= 0:
                held, self._latest[source] = state["held"][was], state["latest"][was]
                if len(held) and len(self._held) == 1:
                    held = held.drop(_TURN, SOURCE)
                elif len(held):
                    held = held.with_columns(pl.lit(source, held[SOURCE].dtype).alias(SOURCE))
                self._held[source] = held
