"""Picks the needed fields out of JSON Lines in one compiled pass.

Polars builds every record before it takes a field from it, and fails a whole block for one bad
line. This checks each line against JSON's grammar and copies the fields to a plain table, which
Polars reads quickly. Any line that it is not sure of is left to the json module.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import Flags

_GAP = 0x1F  # separates the table's cells; a string that holds a control character is left alone
_DEAD, _ROOT = 0, 1
_LINE_FEED, _SPACE, _QUOTE, _BACKSLASH, _COMMA, _COLON, _DOT, _MINUS, _PLUS = b'\n "\\,:.-+'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_LIST, _CLOSE_LIST, _ZERO, _NINE, _E, _U, _N = b"{}[]09eun"
_WORDS = np.array([list(word.ljust(6, b"\0")) for word in (b"true", b"false", b"null", b"NaN")])
_ESCAPES = np.zeros(256, np.uint8)
_ESCAPES[list(b'"\\/bfnrt')] = list(b'"\\/\b\f\n\r\t')
_HEX = np.full(256, -1 << 20)
_HEX[list(b"0123456789abcdefABCDEF")] = [*range(16), *range(10, 16)]
_ENDS_A_RUN = np.zeros(256, bool)
_ENDS_A_RUN[[*range(_SPACE), _QUOTE, _BACKSLASH]] = True


class FieldScanner:
    """`paths` are folded names, and `folded` gives each byte of a field's name as it folds."""

    def __init__(self, paths: Sequence[bytes], folded: bytes, deepest: int) -> None:
        # A tree of the paths, with a row for each node and a column for each byte.
        steps = np.zeros((2 + sum(map(len, paths)), 256), np.int32)
        self._columns = np.full(len(steps), -1)
        nodes = _ROOT
        for column, path in enumerate(paths):
            node = _ROOT
            for code in path:
                if steps[node, code] == _DEAD:
                    steps[node, code] = nodes = nodes + 1
                node = steps[node, code]
            self._columns[node] = column
        self._steps = np.ascontiguousarray(steps[:, list(folded)])
        self._width, self._deepest = len(paths), deepest

    def scan(self, block: bytes, allowed: Flags) -> tuple[bytes, Flags]:
        """The table, and which fields appeared. Clears `allowed` for the lines it leaves out."""
        header = "\x1f".join(map(str, range(self._width))).encode() + b"\n"
        table = np.empty(len(header) + len(block) + self._width * len(allowed), np.uint8)
        table[: len(header)] = list(header)
        seen = np.zeros(self._width, bool)
        data, scan = np.frombuffer(block, np.uint8), _KERNEL.for_rows(len(allowed))
        size = scan(
            data, self._steps, self._columns, self._deepest, allowed, seen, table, len(header)
        )
        return table[:size].tobytes(), seen


def read_table(table: bytes, schema: dict[str, type[pl.DataType]]) -> pl.DataFrame:
    numbered = {str(place): dtype for place, dtype in enumerate(schema.values())}
    frame = pl.read_csv(table, separator=chr(_GAP), quote_char=None, schema=numbered)
    frame.columns = list(schema)
    return frame


# Each of these takes a place in the data and gives the place after what it read, or -1. A block
# ends with a line feed, at which they all stop. An unsigned index spares Numba a test of its sign.


@jitable
def _byte(data: Any, at: int) -> Any:
    return data[np.uint64(at)]


@jitable
def _after_spaces(data: Any, at: int) -> int:
    while _byte(data, at) <= _SPACE and (
        _byte(data, at) == _SPACE or _byte(data, at) == 9 or _byte(data, at) == 13
    ):
        at += 1
    return at


@jitable
def _after_digits(data: Any, at: int) -> int:
    start = at
    while _ZERO <= _byte(data, at) <= _NINE:
        at += 1
    return at if at > start else -1


@jitable
def _after_number(data: Any, at: int) -> int:
    at += _byte(data, at) == _MINUS
    at = at + 1 if _byte(data, at) == _ZERO else _after_digits(data, at)
    if at >= 0 and _byte(data, at) == _DOT:
        at = _after_digits(data, at + 1)
    if at >= 0 and _byte(data, at) | 32 == _E:
        signed = _byte(data, at + 1) == _MINUS or _byte(data, at + 1) == _PLUS
        at = _after_digits(data, at + 1 + signed)
    return at


@jitable
def _after_word(data: Any, at: int) -> int:
    for word in range(len(_WORDS)):
        length = 0
        while _WORDS[word, length] and _WORDS[word, length] == _byte(data, at + length):
            length += 1
        if not _WORDS[word, length]:
            return at + length
    return -1


@jitable
def _code_at(data: Any, at: int) -> int:
    """The number in the four hexadecimal digits here, or a negative one."""
    code = digits = 0
    while digits < 4 and code >= 0:
        code = code * 16 + _HEX[_byte(data, at + digits)]
        digits += 1
    return code


@jitable
def _after_string(data: Any, at: int) -> tuple[int, bool]:
    """Starts after the opening quote. Also tells whether the string has escapes."""
    escaped = False
    while True:
        while not _ENDS_A_RUN[_byte(data, at)]:
            at += 1
        if _byte(data, at) != _BACKSLASH:
            return (at + 1 if _byte(data, at) == _QUOTE else -1), escaped
        escaped = True
        if _byte(data, at + 1) == _U and _code_at(data, at + 2) >= 0:
            at += 6
        elif _ESCAPES[_byte(data, at + 1)]:
            at += 2
        else:
            return -1, escaped


@jitable
def _unescape(data: Any, at: int, end: int, table: Any, size: int) -> int:
    """Write a valid string's content as UTF-8, and give the table's new size."""
    while at < end:
        if _byte(data, at) != _BACKSLASH:
            table[size] = _byte(data, at)
            at, size = at + 1, size + 1
            continue
        if _byte(data, at + 1) != _U:
            code, at = int(_ESCAPES[_byte(data, at + 1)]), at + 2
        else:
            code, at = _code_at(data, at + 2), at + 6
        if 0xD800 <= code < 0xE000:
            paired = code < 0xDC00 and _byte(data, at) == _BACKSLASH and _byte(data, at + 1) == _U
            low = _code_at(data, at + 2) - 0xDC00 if paired else -1
            if not 0 <= low < 0x400:
                return -1
            code, at = 0x10000 + ((code - 0xD800) << 10) + low, at + 6
        if code < _SPACE:
            return -1
        more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000)
        table[size] = (0xFF80 >> more & 0xFF | code >> 6 * more) if more else code
        for extra in range(1, more + 1):
            table[size + extra] = 0x80 | code >> 6 * (more - extra) & 0x3F
        size += more + 1
    return size


@jitable
def _walk(steps: Any, node: int, name: Any, start: int, end: int) -> int:
    if end > start and (_byte(name, start) == _SPACE or _byte(name, end - 1) == _SPACE):
        return -1
    while start < end and node != _DEAD:
        node = steps[np.uint64(node), _byte(name, start)]
        start += 1
    return node


def _scan(
    data: Any,
    steps: Any,
    columns: Any,
    deepest: int,
    allowed: Any,
    seen: Any,
    table: Any,
    size: int,
) -> int:
    width = len(seen)
    starts, ends, escapes = np.zeros(width, np.int64), np.zeros(width, np.int64), seen.copy()
    met_on_line = np.full(len(steps), -1)
    # For each open bracket: the byte that closes it, and the node at which its names start.
    closers, nodes = np.zeros(deepest + 1, np.uint8), np.zeros(deepest + 1, np.int64)
    next_line = 0
    for line in range(len(allowed)):
        for column in range(width):
            starts[column] = ends[column] = -1
        at = reached = _after_spaces(data, next_line)
        valid = allowed[line] and _byte(data, at) == _OPEN_OBJECT
        depth, opened = 1, True
        closers[1], nodes[1] = _CLOSE_OBJECT, _ROOT
        at += 1
        while valid:  # once for each member of an object or list
            valid, node, escaped = False, _DEAD, False
            at = _after_spaces(data, at)
            if not (opened and _byte(data, at) == closers[depth]):
                if closers[depth] == _CLOSE_OBJECT:
                    if _byte(data, at) != _QUOTE:
                        break
                    end, escaped = _after_string(data, at + 1)
                    if end < 0:
                        break
                    if nodes[depth] != _DEAD:
                        if escaped:
                            spare = _unescape(data, at + 1, end - 1, table, size)
                            node = (
                                -1 if spare < 0 else _walk(steps, nodes[depth], table, size, spare)
                            )
                        else:
                            node = _walk(steps, nodes[depth], data, at + 1, end - 1)
                        if node < 0 or (node != _DEAD and met_on_line[node] == line):
                            break
                        met_on_line[node] = line
                    at = _after_spaces(data, end)
                    if _byte(data, at) != _COLON:
                        break
                    at = _after_spaces(data, at + 1)

                first, column = _byte(data, at), columns[np.uint64(node)]
                if first == _OPEN_OBJECT or first == _OPEN_LIST:  # noqa: SIM109
                    if column >= 0 or depth == deepest:
                        break
                    depth, at, opened, valid = depth + 1, at + 1, True, True
                    closers[depth], nodes[depth] = first + 2, steps[node, _DOT]
                    continue
                quoted, escaped = first == _QUOTE, False
                if quoted:
                    end, escaped = _after_string(data, at + 1)
                else:
                    end = _after_number(data, at) if first <= _NINE else _after_word(data, at)
                if end < 0:
                    break
                if column >= 0:
                    starts[column], escapes[column] = at + quoted, escaped
                    ends[column] = at if first == _N else end - quoted
                at = _after_spaces(data, end)

            while depth and _byte(data, at) == closers[depth]:
                depth, at = depth - 1, _after_spaces(data, at + 1)
            reached = at
            valid = _byte(data, at) == (_COMMA if depth else _LINE_FEED)
            if not depth:
                break
            at, opened = at + 1, False

        written = size
        for column in range(width if valid else 0):
            start, end = starts[column], ends[column]
            if start >= 0 and escapes[column]:
                written = _unescape(data, start, end, table, written)
                if written < 0:
                    valid = False
                    break
            else:
                while start < end:
                    table[np.uint64(written)] = _byte(data, start)
                    start, written = start + 1, written + 1
            seen[column] |= end >= 0
            table[np.uint64(written)] = _GAP if column < width - 1 else _LINE_FEED
            written += 1
        allowed[line] = valid
        size = written if valid else size
        while _byte(data, reached) != _LINE_FEED:
            reached += 1
        next_line = reached + 1
    return size


_KERNEL = Kernel(_scan, interpreted_rows=0)
