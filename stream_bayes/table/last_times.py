"""How each key's latest time was written, so that a final row shows it as the source did."""

import numpy as np
import polars as pl

from stream_bayes.support.forks import fork_safe, fork_safe_method
from stream_bayes.support.types import Floats, State

_SLACK = 1 << 18
_MOST_PARTS = 1000


class LastTimes:
    """Spellings pile up as rows pass, and those of times that no key stands at are swept out."""

    def __init__(self) -> None:
        self._parts = [pl.DataFrame(schema={"time": pl.Float64, "text": pl.String})]
        self._unswept = 0

    def note(self, times: Floats, texts: pl.Series, clocks: Floats) -> None:
        changes = np.flatnonzero(np.diff(times, prepend=np.nan))
        self._parts.append(pl.DataFrame({"time": times[changes], "text": texts[changes]}))
        self._unswept += len(changes)
        if self._unswept > _SLACK + 4 * len(clocks):
            self._sweep(clocks)
        elif len(self._parts) > _MOST_PARTS:
            self._parts = [pl.concat(self._parts).rechunk()]

    @fork_safe
    def texts(self, times: Floats) -> pl.Series:
        known = pl.concat(self._parts).sort("time", maintain_order=True)
        # Searching in order stays in the cache, and is several times as quick as a join.
        order, at = np.argsort(times), np.empty(len(times), np.int64)
        at[order] = np.searchsorted(known["time"].to_numpy(), times[order], side="right") - 1
        unknown = np.append(known["time"].to_numpy(), np.nan)[at] != times
        return known["text"].gather(pl.Series(at).set(pl.Series(unknown), None))

    def absorb(self, other: "LastTimes") -> None:
        self._parts += other._parts

    def state(self, clocks: Floats) -> State:
        if self._unswept or len(self._parts) > 1:
            self._sweep(clocks)
        return {"spellings": self._parts[0]}

    def restore(self, state: State) -> None:
        self._parts = [state["spellings"]]

    @fork_safe_method
    def _sweep(self, clocks: Floats) -> None:
        current = pl.concat(self._parts).filter(pl.col("time").is_in(pl.Series(clocks).implode()))
        current = current.unique("time", keep="last", maintain_order=True)  # quick to sort again
        # Adding "" copies the text, which lets go of the batch that it came in.
        self._parts = [current.with_columns(pl.col("text") + "")]
        self._unswept = 0
