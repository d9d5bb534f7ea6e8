"""Takes a long frame in chunks that stay in the processor's cache, on two threads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

from stream_bayes.support.types import Ids
from stream_bayes.table.keys import KeyIndex

Prepared = TypeVar("Prepared")
_CHUNK_ROWS = 1 << 18


def in_chunks(
    index: KeyIndex, keys: pl.DataFrame, count: int, prepare: Callable[[slice, Ids], Prepared]
) -> Iterator[Prepared]:
    """`prepare` gets a chunk's place and its keys' ids, while the caller has the chunk before."""

    def prepared(start: int, length: int = _CHUNK_ROWS) -> Prepared:
        end = min(start + length, count)
        return prepare(slice(start, end), index.ids_of_rows(keys[start:end], end - start))

    # A frame that may pass the limit on keys has to be refused before any row goes in.
    if count <= _CHUNK_ROWS or len(index) + count > index.limit:
        yield prepared(0, count)
        return
    with ThreadPoolExecutor(1) as pool:
        ahead = pool.submit(prepared, 0)
        for start in range(_CHUNK_ROWS, count, _CHUNK_ROWS):
            chunk, ahead = ahead, pool.submit(prepared, start)
            yield chunk.result()
        yield ahead.result()
