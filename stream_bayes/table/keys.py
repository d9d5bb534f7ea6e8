"""Numbers keys in the order in which they first appear.

Keys are known by a 128-bit hash. Among 100 million keys, the chance that two share one is below
1e-22. Hashes are never stored: they differ between versions of Polars.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.errors import InputError
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Flags, Ids
from stream_bayes.table.arrays import KeyedArray, frozen

MOST_KEYS = 100_000_000
_SEEDS = (0x243F6A8885A308D3, 0x13198A2E03707344)
_ODD = 0x2545F4914F6CDD1D
_MOST_CHUNKS = 8  # gathering slows with more, and joining them for every new key is quadratic
Hashes: TypeAlias = tuple[Ids, Ids]


def _number_rows(
    buckets: NDArray[np.int32],
    hashes: Ids,
    count: int,
    high: Ids,
    low: Ids,
    start: int,
    numbers: Ids,
    firsts: Flags,
) -> tuple[int, int]:
    """Linear probing. Stops where `hashes` is full, and returns that row and the new count."""
    mask = len(buckets) - 1
    for i in range(start, len(high)):
        at = high[i] & mask
        number = buckets[at] - 1
        while number >= 0 and (hashes[number, 0] != high[i] or hashes[number, 1] != low[i]):
            at = (at + 1) & mask
            number = buckets[at] - 1
        if number < 0:
            if count == len(hashes):
                return i, count
            number, count = count, count + 1
            buckets[at], hashes[number, 0], hashes[number, 1] = count, high[i], low[i]
            firsts[i] = True
        numbers[i] = number
    return len(high), count


_number = Kernel(_number_rows)


def hash_keys(keys: pl.DataFrame) -> Hashes:
    def hashed(seed: int) -> Ids:
        combined = keys.to_series(0).hash(seed).to_numpy()
        for place in range(1, keys.width):
            combined = pl.Series(combined).hash(seed).to_numpy()
            combined = combined + keys.to_series(place).hash(seed + place).to_numpy()
        return combined.view(np.int64)

    return hashed(_SEEDS[0]), hashed(_SEEDS[1])


def hash_pairs(pairs: pl.DataFrame) -> Hashes:
    """For two columns of ids. The mix and the second give the first back, so none collide."""
    first, second = (ids.to_numpy() for ids in pairs)
    mixed = (first * _ODD + second) * _ODD
    return mixed ^ (mixed.view(np.uint64) >> np.uint64(32)).view(np.int64), second


class _Numbering:
    def __init__(self) -> None:
        self.count = 0
        self._buckets = np.zeros(0, np.int32)
        self._hashes = np.empty((0, 2), np.int64)
        self._enlarge()

    def __call__(self, hashes: Hashes) -> tuple[Ids, Ids]:
        """Each row's number, and the rows where a new hash first appears."""
        high, low = (frozen(half, np.int64) for half in hashes)
        numbers, firsts = np.empty(len(high), np.int64), np.zeros(len(high), np.bool_)
        known, done, number_rows = self.count, 0, _number.for_rows(len(high))
        while True:
            done, self.count = number_rows(
                self._buckets, self._hashes, self.count, high, low, done, numbers, firsts
            )
            if done == len(high):
                return numbers, np.flatnonzero(firsts if self.count > known else ())
            self._enlarge()

    def _enlarge(self) -> None:
        known = self._hashes[: self.count]
        # Few collisions matter more than size while the table still fits the processor's cache.
        capacity = max(2 * len(self._hashes), 1 << 10)
        self._buckets = np.zeros(capacity * (8 if capacity <= 1 << 15 else 2), np.int32)
        self._hashes, self.count = np.empty((capacity, 2), np.int64), 0
        self((known[:, 0], known[:, 1]))


class KeyIndex:
    """`tidy` maps the spellings of a text key to one. It sees each spelling once."""

    def __init__(
        self,
        tidy: Callable[[pl.Series], pl.Series] | None = None,
        limit: int = MOST_KEYS,
        too_many: str = "keys",
        hash_rows: Callable[[pl.DataFrame], Hashes] = hash_keys,
    ) -> None:
        self._hash = hash_rows
        self._tidy, self._limit, self._too_many = tidy, limit, too_many
        self.restore(pl.DataFrame())

    def __len__(self) -> int:
        return self._count

    def restore(self, keys: pl.DataFrame) -> None:
        """Start again from distinct, tidy keys."""
        self.keys = keys  # one row per id; replaced, never changed in place
        self._count = len(keys)
        self._spellings = _Numbering()
        # Each spelling's id, once some key has needed tidying. Until then they are the same.
        self._ids: KeyedArray | None = None
        if len(keys):
            self._spellings(self._hash(keys))

    def ids(self, keys: pl.DataFrame) -> Ids:
        numbers, firsts = self._spellings(self._hash(keys))
        if len(firsts):
            self._admit(keys[firsts])
        return numbers if self._ids is None else self._ids.rows[numbers]

    def _admit(self, spellings: pl.DataFrame) -> None:
        new = spellings
        if self._tidy:
            texts = (column for column in spellings if column.dtype == pl.String)
            new = spellings.with_columns(self._tidy(text).alias(text.name) for text in texts)
        if self._ids is not None or not new.equals(spellings):
            new = self._alias(new)
        if self._count + len(new) > self._limit:
            raise InputError(
                f"more than {self._limit:,} {self._too_many}. Check that the column is not an id "
                "that differs in every row."
            )
        # A gathered string points into its batch, and would keep all of that in memory.
        new = pl.DataFrame(c + "" if c.dtype == pl.String else c for c in new)
        keys = self.keys.vstack(new) if self._count else new
        self.keys = keys.rechunk() if keys.n_chunks() > _MOST_CHUNKS else keys
        self._count = len(keys)

    def _alias(self, tidied: pl.DataFrame) -> pl.DataFrame:
        """Give the latest spellings their tidy keys' ids, and return the keys that are new."""
        start = self._spellings.count - len(tidied)
        if self._ids is None:
            self._ids = KeyedArray(fill=-1, dtype=np.int64)
            self._ids.restore(np.arange(start))
        numbers, _ = self._spellings(self._hash(tidied))
        ids = self._ids.grow(self._spellings.count)
        distinct, firsts = np.unique(numbers, return_index=True)
        new_rows = np.sort(firsts[ids[distinct] < 0])
        ids[numbers[new_rows]] = np.arange(self._count, self._count + len(new_rows))
        ids[start : start + len(tidied)] = ids[numbers]
        return tidied[new_rows]
