"""Cuts fields out of a block of lines, with compiled loops.

A format's own loop gives each line a verdict, and notes where each needed field starts and ends.
Those spans then become columns here, and nothing is made of the rest of the line.
"""

from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.rules.numbers import NO_NUMBER
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.simd import (
    VECTOR,
    WINDOW,
    copy_vector,
    lowest_bit,
    matches,
    prefetch,
    word_at,
)
from stream_bayes.support.types import Ids

Verdicts = NDArray[np.uint8]
Copier = Kernel[..., tuple[int, int]]
ROW = 0  # the verdict on a line whose spans are all noted
DEAD, ROOT = 0, 1  # nodes of a `word_tree`
_INTERPRETED_LINES = 3000
_LINE_FEED, _MINUS, _ZERO = b"\n-0"
_USUAL_LINE = 100  # bytes
_ROWS_AHEAD = 24
_EXACT_LENGTH = 15  # so many digits make an exact float, and one division rounds correctly
_POWERS_OF_TEN = 10 ** np.arange(9)
_EACH_BYTE = 0x0101010101010101
_LONGEST_INLINE = 12
_FIRST_BYTES = np.array([*((1 << 8 * count) - 1 for count in range(8)), -1])
_LAST_BYTES = np.array([0, *(-1 << 8 * (8 - count) for count in range(1, 9))])


class Lines:
    """A block that ends with a line feed."""

    def __init__(self, block: bytes) -> None:
        self._data = np.frombuffer(block.ljust(VECTOR), np.uint8)
        find = _LINE_STARTS.for_rows(len(block) // _USUAL_LINE + 1)
        count = len(block) // 10  # a guess, which shorter lines correct on a second pass
        self._bounds = np.empty(0, np.int64)  # where each line starts, and then the block's end
        while count >= len(self._bounds):
            self._bounds = np.empty(count + 1, np.int64)
            count, self.is_ascii = find(self._data, self._bounds)
        self._bounds = self._bounds[: count + 1]

    def __len__(self) -> int:
        return len(self._bounds) - 1

    @property
    def ends(self) -> Ids:
        return self._bounds[1:] - 1

    def scan(
        self, kernel: Kernel[..., None], fields: int, notes: int, shape: Any
    ) -> tuple[Verdicts, Ids]:
        """Run a `scanner`, with room for so many integer `notes`. Gives the verdicts, and
        `spans[field, 0 for the start or 1 for the end, line]`."""
        verdicts, spans = np.empty(len(self), np.uint8), np.empty((fields, 2, len(self)), np.int64)
        loop = kernel.for_rows(max(len(self), len(self._data) // _USUAL_LINE))
        loop(self._data, self._bounds, verdicts, spans, np.full(notes, -1, np.int64), shape)
        return verdicts, spans

    def text(self, spans: Ids, copier: Copier | None = None) -> pl.Series:
        """One field's cells, with null for an empty one. They are bytes if some are not UTF-8."""
        import nanoarrow

        spans = np.ascontiguousarray(spans)
        count, size = spans.shape[1], int(spans[1].sum() - spans[0].sum())
        # A copier may write twice a cell's length, or a short word in its place.
        room = np.empty((2 * size + 4 * count if copier else size) + VECTOR, np.uint8)
        views = np.empty((count, 2), np.int64)
        copy = (copier or _PLAIN).for_rows(max(count, size // _USUAL_LINE))
        used, empty = copy(self._data, spans, room, views)
        filled = np.packbits(views[:, 0] != 0, bitorder="little") if empty else None
        kind = nanoarrow.string_view() if self.is_ascii else nanoarrow.binary_view()
        buffers = [filled, views.view(np.uint8).ravel()]
        buffers += [room[:used], np.array([used])] if used else [np.empty(0, np.int64)]
        cells = pl.Series(nanoarrow.c_array_from_buffers(kind, count, buffers))
        try:
            return cells if self.is_ascii else cells.cast(pl.String)
        except pl.exceptions.PolarsError:
            return cells

    def whole(self, lines: Ids) -> pl.Series:
        return self.text(np.array([self._bounds[lines], self._bounds[lines + 1] - 1]))

    def numbers(self, spans: Ids, mark: str | None = ".") -> pl.Series | None:
        """One field as floats, unless a cell needs the rules for untidy numbers. With no decimal
        `mark`, only whole numbers will do, since they read the same under either."""
        spans = np.ascontiguousarray(spans)
        values, point = np.empty(spans.shape[1]), ord(mark or "\n")
        if not _NUMBERS.for_rows(len(values))(self._data, spans, point, values):
            return pl.Series(values)
        rest = np.flatnonzero(np.isnan(values))
        if (cells := self.text(spans.take(rest, axis=1))).dtype != pl.String:
            return None
        if mark != ".":  # a point must not be read as one
            cells = cells.str.replace_many({".": "?"} | ({mark: "."} if mark else {}))
        read = cells.cast(pl.Float64, strict=False)
        if read.null_count() > cells.null_count():
            words = cells.filter(read.is_null()).drop_nulls().unique()
            if not all(word.lower() in NO_NUMBER for word in words):
                return None
        values[rest] = read.to_numpy()
        return pl.Series(values, nan_to_null=True)


def word_tree(words: Iterable[bytes], folded: bytes) -> tuple[NDArray[np.int32], Ids]:
    """`steps[node, byte]` leads from ROOT through the words, and to DEAD off them. Also gives the
    word that ends at each node, or -1. `folded` has each byte as the words spell it."""
    children: dict[tuple[int, int], int] = {}
    last_nodes = []
    for word in words:
        node = ROOT
        for code in word:
            node = children.setdefault((node, code), ROOT + 1 + len(children))
        last_nodes.append(node)
    steps = np.zeros((ROOT + 1 + len(children), 256), np.int32)
    for step, child in children.items():
        steps[step] = child
    endings = np.full(len(steps), -1)
    endings[last_nodes] = range(len(last_nodes))
    return steps.take(list(folded), axis=1), endings


@jitable
def byte_at(data: Any, at: int) -> Any:
    return data[np.uint64(at)]  # an unsigned index spares Numba a test of its sign


@jitable
def note_span(spans: Any, field: int, line: int, start: int, end: int) -> None:
    spans[np.uint64(field), 0, np.uint64(line)] = start
    spans[np.uint64(field), 1, np.uint64(line)] = end


@jitable
def _span(data: Any, spans: Any, row: int) -> tuple[int, int]:
    """A block outgrows the cache, so waiting for each cell in turn would take most of the time."""
    later = np.uint64(min(row + _ROWS_AHEAD, spans.shape[1] - 1))
    prefetch(data, spans[0, later])
    prefetch(data, spans[0, later] + VECTOR)
    return int(spans[0, row]), int(spans[1, row])


@jitable
def copy_bytes(data: Any, start: int, end: int, room: Any, size: int) -> int:
    """Add a cell to the `size` bytes in `room`, and give their new number."""
    at, to = start, size
    while at < end and copy_vector(data, at, room, to):  # the next cell overwrites what is too much
        at, to = at + VECTOR, to + VECTOR
    while at < end:
        room[np.uint64(to)] = byte_at(data, at)
        at, to = at + 1, to + 1
    return size + end - start


def scanner(
    scan_line: Callable[..., int], interpreted: int = _INTERPRETED_LINES
) -> Kernel[..., None]:
    """For `Lines.scan`, from a function that notes one line's spans and gives its verdict."""

    def scan_lines(
        data: Any, bounds: Any, verdicts: Any, spans: Any, notes: Any, shape: Any
    ) -> None:
        for line in range(len(verdicts)):
            start, end = int(bounds[np.uint64(line)]), int(bounds[np.uint64(line + 1)]) - 1
            verdicts[np.uint64(line)] = scan_line(data, start, end, line, spans, notes, shape)

    return Kernel(scan_lines, interpreted, allocates=False)


def is_compiled(kernel: Kernel[..., None], block: bytes) -> bool:
    """Whether a `scanner` has by now been offered enough text to repay loading it."""
    return not isinstance(kernel.for_rows(len(block) // _USUAL_LINE), FunctionType)


@jitable
def _first_bytes(room: Any, at: int, count: int) -> int:
    return word_at(room, at) & int(_FIRST_BYTES[np.uint64(min(max(count, 0), 8))])


def copier(copy: Callable[[Any, int, int, Any, int], int]) -> Copier:
    """For `Lines.text`, from a function like `copy_bytes` that rewrites a cell on the way."""

    def copy_cells(data: Any, spans: Any, room: Any, views: Any) -> tuple[int, int]:
        """Writes Arrow's string views, which Polars takes as they are. Each has 16 bytes: a cell's
        length, its first four bytes, and then the rest if that fits, or else its place in `room`.
        Gives the bytes used there, and the number of empty cells."""
        size = empty = 0
        for row in range(spans.shape[1]):
            start, end = _span(data, spans, row)
            length = copy(data, start, end, room, size) - size
            head = _first_bytes(room, size, min(length, 4))
            views[row, 0] = length | (head ^ 1 << 31) - (1 << 31) << 32  # as a signed integer
            if length <= _LONGEST_INLINE:
                views[row, 1] = _first_bytes(room, size + 4, length - 4)
            else:
                views[row, 1], size = size << 32, size + length
            empty += not length
        return size, empty

    return Kernel(copy_cells, _INTERPRETED_LINES, allocates=False)


def _find_line_starts(data: Any, bounds: Any) -> tuple[int, bool]:
    """Counts them all, and notes as many as there is room for. Also tells if all is ASCII."""
    bounds[0] = count = beyond_ascii = 0
    for at in range(0, len(data), WINDOW):
        feeds = matches(data, at, _LINE_FEED, 0)
        beyond_ascii |= matches(data, at, 0x80, 0x7F)
        while feeds:
            count += 1
            if count < len(bounds):
                bounds[np.uint64(count)] = at + lowest_bit(feeds) + 1
            feeds &= feeds - 1
    return count, not beyond_ascii


@jitable
def _digits_before(data: Any, end: int, count: int) -> int:
    """The number in up to eight digits, or -1. Neighbours are joined into twos, fours and one."""
    word = (word_at(data, end - 8) ^ _ZERO * _EACH_BYTE) & int(_LAST_BYTES[np.uint64(count)])
    if (word | word + 6 * _EACH_BYTE) & ~(15 * _EACH_BYTE):  # some byte is above 9
        return -1
    word = (word * 10 + (word >> 8)) & 0x00FF00FF00FF00FF
    word = (word * 100 + (word >> 16)) & 0x0000FFFF0000FFFF
    return (word * 10000 + (word >> 32)) & 0xFFFFFFFF


@jitable
def _short_decimal(data: Any, at: int, end: int, point: int) -> float:
    """Such as -12.5. Anything else gives NaN."""
    if not 0 < end - at <= _EXACT_LENGTH:
        return np.nan
    negative = byte_at(data, at) == _MINUS
    point_at = at + lowest_bit(matches(data, at, point, 0) | 1 << end - at)
    before, after = point_at - at - int(negative), max(end - point_at - 1, 0)
    if before > 8 or after > 8 or not before + after:
        return np.nan
    whole, fraction = _digits_before(data, point_at, before), _digits_before(data, end, after)
    if whole < 0 or fraction < 0:
        return np.nan
    scale = int(_POWERS_OF_TEN[np.uint64(after)])
    value = (whole * scale + fraction) / scale
    return -value if negative else value


def _read_numbers(data: Any, spans: Any, point: int, values: Any) -> int:
    """Gives the number of cells that it leaves as NaN."""
    unread, all_digits = 0, True
    for row in range(len(values)):
        start, end = _span(data, spans, row)
        if all_digits and 0 < end - start <= 8 <= end:  # as in a column of counts
            values[row] = whole = _digits_before(data, end, end - start)
            all_digits = whole >= 0
            if all_digits:
                continue
        values[row] = value = _short_decimal(data, start, end, point)
        unread += value != value
    return unread


_LINE_STARTS = Kernel(_find_line_starts, _INTERPRETED_LINES, allocates=False)
_NUMBERS = Kernel(_read_numbers, _INTERPRETED_LINES, allocates=False)
_PLAIN = copier(copy_bytes)
