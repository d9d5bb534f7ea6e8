"""How many cells each line of a table has, counted 64 bytes at a time.

Polars pads a short row and drops the end of a long one without a word, and a stray quote shifts
every row after it. So it is given only the lines that this count shows to be regular.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from stream_bayes.support.types import Flags, Ids

Bits = NDArray[np.uint64]
_ONE, _TOP = np.uint64(1), np.uint64(63)
_PIECE = 256 << 10  # so that a comparison's result stays in the processor's cache


class BlockLayout:
    def __init__(self, block: bytes, separator: str) -> None:
        self._block, self._separator = block, separator
        self._separators = _where(block, separator)  # those outside quotes
        self._doubts: Bits | None = None  # in the lines whose quotes need a closer look
        if b'"' in block:
            self._follow_quotes()

    def lines_if_even(self, width: int) -> int | None:
        """The number of lines, if they have `width` cells on average and plain quotes."""
        count, separators = occurrences(self._block, "\n"), np.bitwise_count(self._separators).sum()
        return count if self._doubts is None and separators == count * (width - 1) else None

    def irregular_lines(self, fewest: int, most: int) -> tuple[Flags, Ids]:
        """Which lines are not plainly rows with this many cells, and where each line ends."""
        ends = line_ends(self._block)
        separators = _count_per_line(self._separators, ends)
        codes, last_byte = np.frombuffer(self._block, np.uint8), ends - 1
        if b"\r" in self._block:
            last_byte -= codes.take(last_byte) == ord("\r")
        odd = separators < fewest - 1
        if self._doubts is not None:
            odd |= _count_per_line(self._doubts, ends + 1) > 0
        if (long := separators >= most).any():
            odd |= long & ((separators > most) | (codes.take(last_byte) != ord(self._separator)))
        odd[0] |= last_byte[0] < separators[0]  # nothing but separators
        odd[1:] |= last_byte[1:] - ends[:-1] <= separators[1:]
        return odd, ends

    def _follow_quotes(self) -> None:
        quotes, newlines = _where(self._block, '"'), _where(self._block, "\n")
        inside = _running_parity(quotes)
        may_adjoin = self._separators | newlines | quotes
        may_open = _later(may_adjoin, first=1)
        if b"\r" in self._block:
            may_adjoin |= _where(self._block, "\r") & _earlier(newlines)
        if (quotes & ((inside & ~may_open) | (~inside & ~_earlier(may_adjoin)))).any():
            self._doubts = quotes
            return
        self._separators &= ~inside
        if (breaks := newlines & inside).any():
            self._doubts = breaks | _later(breaks, first=0)


def occurrences(block: bytes, character: str) -> int:
    return sum(int(np.count_nonzero(piece == ord(character))) for piece in _pieces(block))


def line_ends(block: bytes) -> Ids:
    found = [(piece == ord("\n")).nonzero()[0] for piece in _pieces(block)]
    return np.concatenate([ends + at * _PIECE for at, ends in enumerate(found)])


def where_any(block: bytes, characters: str, outside: str) -> Ids:
    """The places of these characters, except between a pair of the character `outside`."""
    found = np.bitwise_or.reduce([_where(block, character) for character in characters])
    found &= ~_running_parity(_where(block, outside))
    return np.flatnonzero(np.unpackbits(found.view(np.uint8), bitorder="little").view(bool))


def beyond_ascii(block: bytes, ends: Ids) -> Flags:
    return _count_per_line(_pack(piece > 127 for piece in _pieces(block)), ends) > 0


def _pieces(block: bytes) -> list[NDArray[np.uint8]]:
    codes = np.frombuffer(block, np.uint8)
    return [codes[start : start + _PIECE] for start in range(0, len(codes) + 1, _PIECE)]


def _where(block: bytes, character: str) -> Bits:
    return _pack(piece == ord(character) for piece in _pieces(block))


def _pack(flags: Iterable[Flags]) -> Bits:
    packed = [np.packbits(piece, bitorder="little") for piece in flags]
    padding = np.zeros(16 - len(packed[-1]) % 8, np.uint8)
    return np.concatenate([*packed, padding]).view("<u8")


def _count_per_line(bits: Bits, ends: Ids) -> Ids:
    """How many bits are set from each end up to the next."""
    counts = np.bitwise_count(bits)
    through = np.cumsum(counts, dtype=np.int64)
    words = ends >> 6
    before = through.take(words) - np.bitwise_count(bits.take(words) >> (ends & 63).view(np.uint64))
    per_line: Ids = np.diff(before, prepend=0)
    return per_line


def _later(bits: Bits, first: int) -> Bits:
    """Each bit moved one byte on."""
    moved: Bits = bits << _ONE | np.append(np.uint64(first), bits[:-1] >> _TOP)
    return moved


def _earlier(bits: Bits) -> Bits:
    moved: Bits = bits >> _ONE | np.append(bits[1:] << _TOP, np.uint64(0))
    return moved


def _running_parity(bits: Bits) -> Bits:
    parity = bits.copy()
    for shift in (1, 2, 4, 8, 16, 32):
        parity ^= parity << np.uint64(shift)
    parity[1:] ^= -np.bitwise_xor.accumulate(parity >> _TOP)[:-1]
    return parity
