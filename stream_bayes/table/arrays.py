"""Arrays as the compiled loops take them."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from stream_bayes.support.types import Ids


def frozen(values: NDArray[Any] | None, dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """A read-only, contiguous view, empty for None: Numba compiles anew for each array type."""
    view = np.ascontiguousarray(() if values is None else values, dtype=dtype).view()
    view.flags.writeable = False
    return view


class KeyedArray:
    """One row of an array per id, growing as ids appear. `rows` may be longer than `size`."""

    def __init__(self, *shape: int, fill: float = 0, dtype: DTypeLike = np.float64) -> None:
        self._fill = fill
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
            if self._fill:
                larger[self.size :] = self._fill
            self.rows = larger
        self.size = max(self.size, size)
        return self.rows

    def restore(self, rows: NDArray[Any]) -> None:
        self.rows, self.size = np.array(rows, order="C"), len(rows)

    def retain(self, kept: Ids) -> None:
        """Keep only these ids, in order; the first becomes id 0."""
        self.restore(self.grow(int(kept.max(initial=-1)) + 1)[kept])
