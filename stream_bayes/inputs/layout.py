"""How many cells each line of a table has, counted 64 bytes at a time.

Polars pads a short row and drops the end of a long one without a word, and a stray quote shifts
every row after it. So it is given only the lines that this count shows to be regular.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from stream_bayes.types import Flags, Ids

Bits = NDArray[np.uint64]
_ONE, _TOP = np.uint64(1), np.uint64(63)


@dataclass(frozen=True)
class Layout:
    ends: Ids  # where each line's line feed is
    separators: Ids  # how many each line has outside quotes
    doubtful: Flags  # lines of a record that spans several, or whose quotes may be stray


def lay_out(block: bytes, separator: str) -> Layout:
    codes = np.frombuffer(block, np.uint8)
    is_newline = codes == ord("\n")
    ends = np.flatnonzero(is_newline)
    separators = _pack(codes == ord(separator))
    doubtful = np.zeros(len(ends), bool)
    if b'"' in block:
        quotes, newlines = _pack(codes == ord('"')), _pack(is_newline)
        inside = _running_parity(quotes)
        may_adjoin = separators | newlines | quotes
        may_precede = _later(may_adjoin)
        if b"\r" in block:
            may_adjoin |= _pack(codes == ord("\r")) & _earlier(newlines)
        if (quotes & ((inside & ~may_precede) | (~inside & ~_earlier(may_adjoin)))).any():
            doubtful = count_per_line(quotes, ends) > 0
        else:
            separators &= ~inside
            if (newlines & inside).any():
                doubtful = count_per_line(newlines & inside, ends + 1) > 0
                doubtful[1:] |= doubtful[:-1].copy()
    return Layout(ends, count_per_line(separators, ends), doubtful)


def beyond_ascii(block: bytes, ends: Ids) -> Flags:
    return count_per_line(_pack(np.frombuffer(block, np.uint8) > 127), ends) > 0


def count_per_line(bits: Bits, ends: Ids) -> Ids:
    """How many bits are set from each end up to the next."""
    counts = np.bitwise_count(bits)
    through = np.cumsum(counts, dtype=np.int64)
    words = ends >> 6
    before = through.take(words) - np.bitwise_count(bits.take(words) >> (ends & 63).view(np.uint64))
    return np.diff(before, prepend=0)


def _pack(flags: Flags) -> Bits:
    words = np.zeros(len(flags) // 64 + 1, "<u8")
    packed = np.packbits(flags, bitorder="little")
    words.view(np.uint8)[: len(packed)] = packed
    return words


def _later(bits: Bits) -> Bits:
    """Each bit moved one byte on, with a set one in the first place."""
    moved: Bits = bits << _ONE | np.append(_ONE, bits[:-1] >> _TOP)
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
