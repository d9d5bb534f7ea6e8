"""Numbers keys in the order in which they first appear.

Keys are known by a hash: of 64 bits while there are at most 65,536, when the chance that any two
share one is 1e-10, and after that of 128 bits, which takes twice as long and makes it 1e-22 among
100 million. Hashes are never stored: they differ between versions of Polars.
"""

import itertools
import zlib
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.errors import InputError
from stream_bayes.rules.values import to_key
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.simd import prefetch
from stream_bayes.support.types import Flags, Ids
from stream_bayes.table.arrays import KeyedArray, frozen

MOST_KEYS = 100_000_000
_FEW_KEYS = 1 << 16
_AHEAD = 24  # rows
_SEEDS = (0x243F6A8885A308D3, 0x13198A2E03707344)
_ODD = 0x2545F4914F6CDD1D
_MOST_CHUNKS = 8  # gathering slows with more, and joining them for every new key is quadratic
_REHASHED = 1 << 16  # at a time, which keeps the peak of memory low
Hashes: TypeAlias = tuple[Ids, Ids]


@jitable
def _tag(hashed: int, mask: int) -> int:
    """The bits of a hash that a bucket stores above the mask, to rule out most other keys
    without reading them. The bits of the mask hold the key's number plus 1."""
    return hashed >> 33 & 0x7FFFFFFF & ~mask


@jitable
def _probe(buckets: NDArray[np.int32], at: int, hashed: int) -> tuple[int, int]:
    """The first bucket from here on that is empty or may be this hash's, and its number or -1."""
    mask = len(buckets) - 1
    held = int(buckets[np.uint64(at & mask)])
    while held and held & ~mask != _tag(hashed, mask):
        at += 1
        held = int(buckets[np.uint64(at & mask)])
    return at & mask, (held & mask) - 1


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
    """Linear probing. Stops where `hashes` is full, and returns that row and the new count.
    With no `firsts` it only looks, and an unknown hash gets -1."""
    mask, last = len(buckets) - 1, len(high) - 1
    for i in range(start, len(high)):
        if count > _FEW_KEYS:  # each row would wait twice for memory
            prefetch(buckets, high[min(i + 2 * _AHEAD, last)] & mask)
            later = int(high[min(i + _AHEAD, last)])
            prefetch(hashes, 2 * _probe(buckets, later & mask, later)[1])
        hashed = int(high[i])
        at, number = _probe(buckets, hashed & mask, hashed)
        while number >= 0 and (hashes[number, 0] != hashed or hashes[number, 1] != low[i]):
            at, number = _probe(buckets, at + 1, hashed)
        if number < 0 and len(firsts):
            if count == len(hashes):
                return i, count
            number, count = count, count + 1
            buckets[at] = count | _tag(hashed, mask)
            hashes[number, 0], hashes[number, 1] = hashed, low[i]
            firsts[i] = True
        numbers[i] = number
    return len(high), count


_number = Kernel(_number_rows, allocates=False)


def hash_keys(keys: pl.DataFrame, *, long: bool) -> Hashes:
    def hashed(seed: int) -> Ids:
        combined: Any = None
        for place, column in enumerate(keys):
            # Values of two types may share their bits, as 7 and the 7th day of 1970 do.
            kind = 0 if column.dtype == pl.String else zlib.crc32(str(column.dtype).encode())
            own = column.hash(seed + place + kind).to_numpy()
            combined = own if combined is None else pl.Series(combined).hash(seed).to_numpy() + own
        return np.asarray(combined, np.uint64).view(np.int64)

    high = hashed(_SEEDS[0])
    return high, hashed(_SEEDS[1]) if long else high


def hash_pairs(first: Ids, second: Ids) -> Hashes:
    """For two columns of ids. No two pairs collide: one half is the second id itself, and given
    that, the other half is a reversible scramble of the first."""
    mixed: Any = (first * _ODD + second) * _ODD
    return mixed ^ (mixed.view(np.uint64) >> np.uint64(32)).view(np.int64), second


class Numbering:
    """Numbers hashes in the order in which they first appear."""

    def __init__(self) -> None:
        self.count = 0
        self._buckets = np.zeros(1, np.int32)
        self._hashes = np.empty((0, 2), np.int64)

    def __call__(self, hashes: Hashes, *, admit: bool = True) -> tuple[Ids, Ids]:
        """Each row's number, and the rows where a new hash first appears."""
        high, low = (frozen(half, np.int64) for half in hashes)
        numbers, firsts = np.empty(len(high), np.int64), np.zeros(len(high) * admit, np.bool_)
        known, done, number_rows = self.count, 0, _number.for_rows(len(high))
        while True:
            done, self.count = number_rows(
                self._buckets, self._hashes, self.count, high, low, done, numbers, firsts
            )
            if done == len(high):
                return numbers, np.flatnonzero(firsts if self.count > known else ())
            self._enlarge(min(len(high), 1 << 10))

    def _enlarge(self, least: int) -> None:
        known = self._hashes[: self.count]
        # Few collisions matter more than size while the table still fits the processor's cache.
        capacity = max(2 * len(self._hashes), 1 << least.bit_length())
        self._buckets = np.zeros(capacity * (8 if capacity <= 1 << 15 else 2), np.int32)
        self._hashes, self.count = np.empty((capacity, 2), np.int64), 0
        for start in range(0, len(known), _REHASHED):
            self((known[start : start + _REHASHED, 0], known[start : start + _REHASHED, 1]))


class KeyIndex:
    """`tidy` maps the spellings of a key to one, and sees each spelling once.

    Columns of keys are found by their hashes, and single keys in a dict, under the rule of
    `to_keys`. Each of the two catches up with the other only when it is used.
    """

    def __init__(
        self,
        tidy: Callable[[pl.Series], pl.Series] | None = None,
        limit: int = MOST_KEYS,
        too_many: str = "keys",
        columns: int = 1,
    ) -> None:
        self._tidy, self.limit, self._too_many, self._several = tidy, limit, too_many, columns > 1
        self.restore(pl.DataFrame())

    def __len__(self) -> int:
        return self._count + len(self._unhashed)

    def restore(self, keys: pl.DataFrame, *, many: bool = False) -> None:
        """Start again from distinct, tidy keys."""
        self._keys, self._count = keys, len(keys)
        self._long = many or len(keys) > _FEW_KEYS
        self._spellings = Numbering()
        # Each spelling's id, once some key has needed tidying. Until then they are the same.
        self._ids: KeyedArray | None = None
        # Ids by Python value, how many keys that covers, and the keys that only it has yet.
        self.known: dict[Any, int] = {}
        self._listed = 0
        self._unhashed: list[Any] = []
        if len(keys):
            self._spellings(self._hash(keys))

    def _hash(self, keys: pl.DataFrame) -> Hashes:
        return hash_keys(keys, long=self._long)

    @property
    def keys(self) -> pl.DataFrame:
        """One row per id. It is replaced, and never changed in place."""
        self._hash_singles()
        return self._keys

    def ids(self, keys: pl.DataFrame) -> Ids:
        """Each row's id. New keys are given theirs."""
        self._hash_singles()
        numbers, firsts = self._spellings(self._hash(keys))
        if self._spellings.count > _FEW_KEYS and not self._long:
            self.restore(self._keys, many=True)
            return self.ids(keys)
        if len(firsts):
            try:
                self._admit(rows_at(keys, firsts))
            except InputError:
                self.restore(self._keys)
                raise
        return numbers if self._ids is None else self._ids.rows[numbers]

    def ids_of_rows(self, keys: pl.DataFrame, count: int) -> Ids:
        """As `ids`. With no key columns, all `count` rows have id 0."""
        return self.ids(keys) if keys.width else np.zeros(count, np.int64)

    def find(self, keys: pl.DataFrame) -> Ids:
        """Each row's id, or -1 where its key is unknown."""
        self._hash_singles()
        ids = self._look_up(keys)
        if len(unknown := np.flatnonzero(ids < 0)) and self._count:
            ids[unknown] = self._look_up(self._tidied(rows_at(keys, unknown)))
        return ids

    def id_of(self, key: Any, *, admit: bool = False) -> int:
        """The id of one key, which is a tuple if there are several columns; or -1."""
        if (found := self.known.get(key)) is not None:
            return found
        if self._listed < self._count:
            rest = self._keys[self._listed :]
            texts = rest.iter_rows() if rest.width > 1 else rest.to_series().to_list()
            self.known.update(zip(texts, itertools.count(self._listed)))
            self._listed = self._count
        text = tuple(map(to_key, key)) if self._several else to_key(key)
        if (found := self.known.get(text)) is None:
            if not admit:
                return -1
            self._check_room(1)
            found = self.known[text] = len(self)
            self._unhashed.append(text)
            self._listed += 1
        # Each NaN is a spelling of its own, and so would fill the dict.
        if key is None or "" not in (text if self._several else (text,)):
            self.known[key] = found
        return found

    def _hash_singles(self) -> None:
        if singles := self._unhashed:
            self._unhashed = []
            self.ids(_as_frame(singles))

    def _look_up(self, keys: pl.DataFrame) -> Ids:
        numbers = self._spellings(self._hash(keys), admit=False)[0]
        return numbers if self._ids is None else np.where(numbers < 0, -1, self._ids.rows[numbers])

    def _tidied(self, keys: pl.DataFrame) -> pl.DataFrame:
        tidy = self._tidy
        return pl.DataFrame(tidy(column).alias(column.name) for column in keys) if tidy else keys

    def _check_room(self, more: int) -> None:
        if len(self) + more > self.limit:
            raise InputError(
                f"more than {self.limit:,} {self._too_many}. Check that the column is not an id "
                "that differs in every row."
            )

    def _admit(self, spellings: pl.DataFrame) -> None:
        new = self._tidied(spellings)
        if self._ids is not None or new.dtypes != spellings.dtypes or not new.equals(spellings):
            new = self._alias(new)
        self._check_room(len(new))
        # A gathered string points into its batch, and would keep all of that in memory.
        new = pl.DataFrame(c + "" if c.dtype == pl.String else c for c in new)
        if self._count:
            new.columns = self._keys.columns
            new = self._keys.vstack(new)
        if new.n_chunks() > _MOST_CHUNKS:
            new = pl.DataFrame([column.rechunk() for column in new])
        self._keys, self._count = new, len(new)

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
        return rows_at(tidied, new_rows)

    def __getstate__(self) -> tuple[Any, ...]:
        """Plain lists, which any version of Polars can take back."""
        keys = self.keys.to_dict(as_series=False)
        return self._tidy, self.limit, self._too_many, self._several, keys

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self._tidy, self.limit, self._too_many, self._several, keys = state
        self.restore(pl.DataFrame(keys))


def rows_at(keys: pl.DataFrame, rows: Ids) -> pl.DataFrame:
    """By column, which needs none of the threads that a forked process lacks."""
    return pl.DataFrame([column.gather(rows) for column in keys])


def _as_frame(keys: list[Any]) -> pl.DataFrame:
    columns = zip(*keys, strict=True) if type(keys[0]) is tuple else [keys]
    return pl.DataFrame(pl.Series(str(at), column, pl.String) for at, column in enumerate(columns))
