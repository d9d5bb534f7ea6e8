"""Finds bytes in a block with NumPy, as one bit each, where no compiled loop reads it."""

import numpy as np
from numpy.typing import NDArray

from stream_bayes.support.types import Flags, Ids

Bits = NDArray[np.uint64]
_ONE, _TOP = np.uint64(1), np.uint64(63)
_PIECE = 256 << 10  # so that a comparison's result stays in the processor's cache


def line_ends(block: bytes) -> Ids:
    found = [(piece == ord("\n")).nonzero()[0] for piece in _pieces(block)]
    return np.concatenate([ends + at * _PIECE for at, ends in enumerate(found)])


def where_any(block: bytes, characters: str, outside: str) -> Ids:
    """The places of these characters, except between a pair of the character `outside`."""
    found = np.bitwise_or.reduce([_where(block, character) for character in characters])
    found &= ~_running_parity(_where(block, outside))
    return np.flatnonzero(np.unpackbits(found.view(np.uint8), bitorder="little").view(bool))


def cells_per_line(block: bytes, separator: str, ends: Ids) -> Ids:
    """0 for a line with quotes that are not just around whole cells, or a stray carriage return."""
    separators = _where(block, separator)
    if b'"' not in block and b"\r" not in block:
        return _count_per_line(separators, ends) + 1
    quotes, feeds, returns = (_where(block, character) for character in '"\n\r')
    inside, edges = _running_parity(quotes), separators | feeds | quotes | returns
    doubts = quotes & (inside & ~_later(edges, 1) | ~inside & ~_earlier(edges))
    doubts |= returns & ~_earlier(feeds) | feeds & inside | _later(feeds & inside, 0)
    cells = _count_per_line(separators & ~inside, ends) + 1
    return np.where(_count_per_line(doubts, ends + 1), 0, cells)


def beyond_ascii(block: bytes, ends: Ids) -> Flags:
    """For each line, whether it holds a byte that is not ASCII."""
    highest: Ids = np.maximum.reduceat(np.frombuffer(block, np.uint8), np.append(0, ends[:-1] + 1))
    return highest > 127


def _pieces(block: bytes) -> list[NDArray[np.uint8]]:
    codes = np.frombuffer(block, np.uint8)
    return [codes[start : start + _PIECE] for start in range(0, len(codes) + 1, _PIECE)]


def _where(block: bytes, character: str) -> Bits:
    packed = [np.packbits(piece == ord(character), bitorder="little") for piece in _pieces(block)]
    padding = np.zeros(16 - len(packed[-1]) % 8, np.uint8)
    return np.concatenate([*packed, padding]).view("<u8")


def _count_per_line(bits: Bits, ends: Ids) -> Ids:
    """How many bits are set from each end up to the next."""
    through, words = np.cumsum(np.bitwise_count(bits), dtype=np.int64), ends >> 6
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
