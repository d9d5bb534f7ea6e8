"""Fits state that is laid out by source to a run whose sources have changed since."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_bayes.support.types import Ids


@dataclass(frozen=True)
class EarlierSources:
    ids: tuple[int, ...]  # for each of today's sources: its id then, or -1 if it starts afresh
    count: int  # how many there were then

    @property
    def unchanged(self) -> bool:
        return self.ids == tuple(range(self.count))

    @property
    def with_fused(self) -> "EarlierSources":
        return EarlierSources((*self.ids, self.count), self.count + 1)

    def slots(self, keys: int) -> Ids:
        """For each slot of so many keys: its number then, or the first that was not in use."""
        ids = np.array(self.ids)
        earlier = np.arange(keys)[:, None] * self.count + ids
        return np.where(ids < 0, keys * self.count, earlier).ravel()

    def regrouped(self, rows: NDArray[Any], fill: float = 0) -> NDArray[Any]:
        """For an array with a row for each key, and the sources along its second axis."""
        blank = np.full((len(rows), 1, *rows.shape[2:]), fill, rows.dtype)
        return np.concatenate([rows, blank], axis=1).take(self.ids, axis=1)
