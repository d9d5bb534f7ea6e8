"""Reads a file's next blocks of lines, and scans them side by side, while one is being parsed."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from gzip import GzipFile
from io import BufferedIOBase
from typing import Any

import polars as pl

BLOCK_BYTES = 3 << 20
# Each batch costs a pass over its keys, so a large file of long rows is read several blocks at
# a time. A small one gains more from reusing its memory.
_BATCH_ROWS, _MOST_BLOCKS = 320_000, 4
_MOST_AHEAD = 4


class Blocks:
    def __init__(self, stream: BufferedIOBase, may_wait: bool = True) -> None:
        """A stream that `may_wait` for its writer is not read ahead, so that a run can end."""
        self.stream, self._may_wait, self._size = stream, may_wait, BLOCK_BYTES
        self._most_ahead = 0 if may_wait else min(pl.thread_pool_size(), _MOST_AHEAD)
        self._reading, self._scanning = ThreadPoolExecutor(1), ThreadPoolExecutor(_MOST_AHEAD)
        self._ahead: deque[Future[tuple[bytes, Any]]] = deque()

    def take(self, scan: Callable[[bytes], Any]) -> tuple[bytes, Any]:
        """The next block and, if it was read ahead, what `scan` gave for it."""

        def scanned(reading: Future[bytes]) -> tuple[bytes, Any]:
            return reading.result(), scan(reading.result())

        block, found = self._ahead.popleft().result() if self._ahead else (self._read(), None)
        while len(block) >= BLOCK_BYTES and len(self._ahead) < self._most_ahead:
            self._ahead.append(self._scanning.submit(scanned, self._reading.submit(self._read)))
        return block, found

    def fit(self, rows: int, size: int, offset: int) -> None:
        """So many rows took `size` bytes, and end at `offset`."""
        enough = min(size * _BATCH_ROWS // rows, offset // 4)
        self._size = min(max(enough, BLOCK_BYTES), _MOST_BLOCKS * BLOCK_BYTES)

    def _read(self) -> bytes:
        """Up to the end of a line, which spares the decoder two copies of the block."""
        stream, size = self.stream, self._size
        if self._may_wait or isinstance(stream, GzipFile):
            return stream.read(size) + stream.readline(size)
        start = stream.tell()
        stream.seek(start + size)
        size += len(stream.readline(size))
        stream.seek(start)
        return stream.read(size)

    def close(self) -> None:
        self._reading.shutdown()
        self._scanning.shutdown()
