"""Arrays as the compiled loops take them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Ids

BLOCK = 256  # rows that are fetched together
_CACHED_NUMBERS = 1 << 17


def frozen(values: NDArray[Any] | None, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A read-only, contiguous view, empty for None: Numba compiles anew for each array type."""
    view = np.ascontiguousarray(() if values is None else values, dtype=dtype).view()
    view.flags.writeable = False
    return view


def by_slot(slots: Ids) -> Ids:
    """An order in which a slot's rows go in together, while its window or its counts are in the
    processor's cache. Slots may share a place in it: 16 bits sort in linear time."""
    return np.argsort(slots.astype(np.uint16), kind="stable")


@jitable
def fetch_ahead(rows: NDArray[Any], ids: Ids, at: int) -> float:
    """Read the rows of a block of ids into the processor's cache. Here the waits for memory
    overlap, which in a loop with much else to do they cannot. The caller must return the sum, or
    the compiler would drop the reads."""
    total = 0.0
    if rows.size > _CACHED_NUMBERS:
        for i in range(at, min(at + BLOCK, len(ids))):
            total += rows[ids[i], 0] + rows[ids[i], -1]
    return total


class KeyedArray:
    """One row of an array per id, growing as ids appear. `rows` may be longer than `size`."""

    def __init__(self, *shape: int, fill: float = 0, dtype: DTypeLike = np.float64) -> None:
        self.fill = fill
        self.rows: NDArray[Any] = np.empty((0, *shape), dtype)
        self.size = 0

    @property
    def used(self) -> NDArray[Any]:
        return self.rows[: self.size]

    @property
    def row_bytes(self) -> int:
        return int(self.rows.itemsize * np.prod(self.rows.shape[1:]))

    def grow(self, size: int) -> NDArray[Any]:
        """Make room for the ids below `size`, and return `rows`."""
        if size > len(self.rows):
            shape = (max(size, len(self.rows) * 3 // 2), *self.rows.shape[1:])
            larger = np.zeros(shape, self.rows.dtype)
            larger[: self.size] = self.used
            if self.fill:
                larger[self.size :] = self.fill
            self.rows = larger
        self.size = max(self.size, size)
        return self.rows

    def restore(self, rows: NDArray[Any]) -> None:
        self.rows, self.size = np.array(rows, order="C"), len(rows)

    def retain(self, kept: Ids) -> None:
        """Keep only these ids, in order; the first becomes id 0."""
        self.restore(self.grow(int(kept.max(initial=-1)) + 1)[kept])
