"""Picks the needed fields out of JSON Lines in one compiled pass.

Polars builds every record before it takes a field from it, and fails a whole block for one bad
line. This checks each line against JSON's grammar and notes where the fields are. Any line that it
is not sure of is left to the json module.
"""

from typing import Any

import numpy as np

from stream_bayes.inputs.spans import (
    DEAD,
    ROOT,
    ROW,
    Lines,
    Verdicts,
    byte_at,
    copier,
    copy_bytes,
    note_span,
    scanner,
)
from stream_bayes.support.compiled import jitable
from stream_bayes.support.simd import WINDOW, lowest_bit, matches
from stream_bayes.support.types import Ids

DEEPEST_NESTING = 100
UNSURE = 1  # the verdict on a line that is left to the json module
_LINES_WORTH_LOADING = 15_000
_BRACKET_NOTES = 2 * DEEPEST_NESTING
_LINE_FEED, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _COLON, _DOT, _MINUS, _PLUS = b'\n "\\,:.-+'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _ZERO, _NINE, _E, _U, _N = b"{}[09eun"
_WORDS = np.array([list(word.ljust(6, b"\0")) for word in (b"true", b"false", b"null", b"NaN")])
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1 << 20)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_ENDS_A_RUN = np.zeros(256, bool)
_ENDS_A_RUN[[*range(_SPACE), _QUOTE, _BACKSLASH]] = True


def scan_records(lines: Lines, tree: tuple[Any, Any], fields: int) -> tuple[Verdicts, Ids]:
    """`tree` is the `word_tree` of the fields' paths. The span of an absent field ends at 0."""
    return lines.scan(KERNEL, fields, _BRACKET_NOTES + len(tree[0]), tree)


# Each of these takes a place in the data and gives the place after what it read, or -1. A block
# ends with a line feed, at which they all stop.


@jitable
def _after_spaces(data: Any, at: int) -> int:
    while byte_at(data, at) <= _SPACE and (
        byte_at(data, at) == _SPACE or byte_at(data, at) == 9 or byte_at(data, at) == 13
    ):
        at += 1
    return at


@jitable
def _after_digits(data: Any, at: int) -> int:
    start = at
    while _ZERO <= byte_at(data, at) <= _NINE:
        at += 1
    return at if at > start else -1


@jitable
def _after_number(data: Any, at: int) -> int:
    at += byte_at(data, at) == _MINUS
    at = at + 1 if byte_at(data, at) == _ZERO else _after_digits(data, at)
    if at >= 0 and byte_at(data, at) == _DOT:
        at = _after_digits(data, at + 1)
    if at >= 0 and byte_at(data, at) | 32 == _E:
        signed = byte_at(data, at + 1) == _MINUS or byte_at(data, at + 1) == _PLUS
        at = _after_digits(data, at + 1 + signed)
    return at


@jitable
def _after_word(data: Any, at: int) -> int:
    for word in range(len(_WORDS)):
        length = 0
        while _WORDS[word, length] and _WORDS[word, length] == byte_at(data, at + length):
            length += 1
        if not _WORDS[word, length]:
            return at + length
    return -1


@jitable
def _code_at(data: Any, at: int) -> int:
    """The number in the four hexadecimal digits here, or a negative one."""
    code = digits = 0
    while digits < 4 and code >= 0:
        code = code * 16 + _HEX[byte_at(data, at + digits)]
        digits += 1
    return code


@jitable
def _unescaped(data: Any, at: int) -> tuple[int, int]:
    """The character that the escape here stands for, and the place after it. The character is
    negative for a broken escape, and stays a surrogate if it is half of a pair."""
    if byte_at(data, at + 1) != _U:
        return int(_ESCAPES[byte_at(data, at + 1)]) or -1, at + 2
    code, at = _code_at(data, at + 2), at + 6
    if 0xD800 <= code < 0xDC00 and byte_at(data, at) == _BACKSLASH and byte_at(data, at + 1) == _U:
        low = _code_at(data, at + 2) - 0xDC00
        if 0 <= low < 0x400:
            return 0x10000 + ((code - 0xD800) << 10) + low, at + 6
    return code, at


@jitable
def _utf8_length(code: int) -> int:
    return 1 + int(code >= 0x80) + int(code >= 0x800) + int(code >= 0x10000)


@jitable
def _utf8_byte(code: int, place: int) -> int:
    more = _utf8_length(code) - 1
    if place:
        return 0x80 | code >> 6 * (more - place) & 0x3F
    return (0xFF80 >> more & 0xFF | code >> 6 * more) if more else code


@jitable
def _after_string(data: Any, at: int) -> int:
    """Starts after the opening quote."""
    while True:
        stops = matches(data, at, _QUOTE, 0) | matches(data, at, _BACKSLASH, 0)
        stops |= matches(data, at, 0, _SPACE - 1)
        if not stops:
            at += WINDOW
            continue
        at += lowest_bit(stops)
        if byte_at(data, at) != _BACKSLASH:
            return at + 1 if byte_at(data, at) == _QUOTE else -1
        code, at = _unescaped(data, at)
        if code < 0 or 0xD800 <= code < 0xE000:
            return -1


@jitable
def _after_name(data: Any, at: int, steps: Any, node: int) -> tuple[int, int]:
    """As `_after_string`. Also gives the node that the name leads to."""
    if byte_at(data, at) == _SPACE:  # a name's outer spaces don't count, which the tree can't tell
        return -1, node
    last = _QUOTE
    while True:
        while not _ENDS_A_RUN[byte_at(data, at)]:
            last = int(byte_at(data, at))
            node, at = steps[np.uint64(node), np.uint64(last)] if node != DEAD else DEAD, at + 1
        if byte_at(data, at) != _BACKSLASH:
            return at + 1 if byte_at(data, at) == _QUOTE and last != _SPACE else -1, node
        last, at = _unescaped(data, at)
        if last <= _SPACE:
            return -1, node
        for place in range(_utf8_length(last)):
            node = steps[node, _utf8_byte(last, place)]


@jitable
def _scan_record(data: Any, at: int, _: int, line: int, spans: Any, notes: Any, tree: Any) -> int:
    """`notes` has, for each open bracket, the byte that closes it and the node at which its names
    start; and then, for each node, the last line on which a name ended there."""
    steps, columns = tree
    for column in range(len(spans)):
        note_span(spans, column, line, 0, 0)
    at = _after_spaces(data, at)
    if byte_at(data, at) != _OPEN_OBJECT:
        return UNSURE
    depth, closer, parent, opened, at = 1, _CLOSE_OBJECT, ROOT, True, at + 1
    while True:  # once for each member of an object or list
        node, at = DEAD, _after_spaces(data, at)
        if not (opened and byte_at(data, at) == closer):
            if closer == _CLOSE_OBJECT:
                if byte_at(data, at) != _QUOTE:
                    return UNSURE
                at, node = _after_name(data, at + 1, steps, parent)
                at = _after_spaces(data, at) if at >= 0 else at
                if at < 0 or byte_at(data, at) != _COLON:
                    return UNSURE
                if node != DEAD:
                    if notes[np.uint64(_BRACKET_NOTES + node)] == line:
                        return UNSURE
                    notes[np.uint64(_BRACKET_NOTES + node)] = line
                at = _after_spaces(data, at + 1)

            first, column = int(byte_at(data, at)), columns[np.uint64(node)]
            if first == _OPEN_OBJECT or first == _OPEN_LIST:  # noqa: SIM109
                if column >= 0 or depth == DEEPEST_NESTING:
                    return UNSURE
                notes[2 * depth], notes[2 * depth + 1] = closer, parent
                closer, parent = first + 2, steps[node, _DOT]
                depth, opened, at = depth + 1, True, at + 1
                continue
            quoted = int(first == _QUOTE)
            if quoted:
                end = _after_string(data, at + 1)
            else:
                end = _after_number(data, at) if first <= _NINE else _after_word(data, at)
            if end < 0:
                return UNSURE
            if column >= 0:
                note_span(spans, column, line, at + quoted, at if first == _N else end - quoted)
            at = _after_spaces(data, end)

        while byte_at(data, at) == closer:
            depth, at = depth - 1, _after_spaces(data, at + 1)
            if not depth:
                return ROW if byte_at(data, at) == _LINE_FEED else UNSURE
            closer, parent = notes[2 * depth], notes[2 * depth + 1]
        if byte_at(data, at) != _COMMA:
            return UNSURE
        at, opened = at + 1, False


@jitable
def _copy_unescaped(data: Any, start: int, end: int, room: Any, size: int) -> int:
    while start < end:
        escapes = matches(data, start, _BACKSLASH, 0)
        stop = min(end, start + (lowest_bit(escapes) if escapes else WINDOW))
        size, start = copy_bytes(data, start, stop, room, size), stop
        if start < end and byte_at(data, start) == _BACKSLASH:
            code, start = _unescaped(data, start)
            for place in range(_utf8_length(code)):
                room[size], size = _utf8_byte(code, place), size + 1
    return size


KERNEL = scanner(_scan_record, _LINES_WORTH_LOADING)
UNESCAPED = copier(_copy_unescaped)
