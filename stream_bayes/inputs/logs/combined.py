"""Reads the access logs of Apache and nginx, in the combined format or the common one:

    client ident user [time] "method path protocol" status bytes "referrer" "agent" others...

The servers escape each quote within a field, so the others show where the fields are.
"""

from typing import Any

import numpy as np
import polars as pl

from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.logs.reader import CUT, GAP, NO_MATCH, ROW, ScanningReader, Verdicts
from stream_bayes.inputs.names import find_columns
from stream_bayes.support.compiled import Kernel, jitable

FIELDS = ("client", "time", "method", "path", "route", "status", "bytes", "referrer", "agent")
_CLIENT, _TIME, _METHOD, _PATH, _ROUTE, _STATUS, _BYTES, _REFERRER, _AGENT = range(len(FIELDS))
_LINE_FEED, _RETURN, _SPACE, _QUOTE, _BACKSLASH, _DASH, _SLASH = b'\n\r "\\-/'
_OPEN, _CLOSE, _QUERY, _HASH, _ZERO, _NINE, _A, _Z = b"[]?#09AZ"
_PROTOCOL, _ID = (np.frombuffer(word, np.uint8) for word in (b" HTTP/", b":id"))
_IS_HEX = np.zeros(256, bool)
_IS_HEX[list(b"0123456789abcdefABCDEF")] = True
_SHORTEST_HEX_ID, _UUID_LENGTH = 16, 36
_USUAL_TIME = len("17/May/2015:10:05:03 +0000")
_PIECE = 128 << 10  # so that a comparison's result stays in the processor's cache
_ONE = np.uint64(1)
# The place of a word's only set bit, by the word's remainder. The powers of 2 all differ modulo 67.
_PLACES = np.zeros(67, np.int64)
_PLACES[[2**place % 67 for place in range(64)]] = range(64)


class CombinedReader(ScanningReader):
    mismatch = "is not in the combined or the common log format"

    def __init__(self, needs: Needs, origin: str, encoding: str) -> None:
        super().__init__(needs, origin, encoding)
        places = find_columns(needs.columns, FIELDS, origin)
        self._field_of = {name: FIELDS[at] for name, at in zip(needs.columns, places, strict=True)}
        self._wanted = np.unique(np.array(places, np.int64))
        as_text = {own for name, own in self._field_of.items() if name not in needs.numeric}
        numbers = {"status", "bytes"} - as_text
        self._fields = {
            FIELDS[at]: pl.Float64 if FIELDS[at] in numbers else pl.String for at in self._wanted
        }

    def _scan(self, block: bytes, verdicts: Verdicts, table: Any, size: int) -> tuple[int, int]:
        data = np.frombuffer(block, np.uint8)
        scan = _KERNEL.for_rows(len(block) // 200 + 1)
        spans = np.zeros((len(FIELDS), 2), np.int64)
        return scan(data, _marks(data), spans, self._wanted, verdicts, table, size)


def _marks(data: Any) -> Any:
    """A bit for each quote and line end, with which the loop skips 64 bytes at a time."""
    bits = np.zeros(len(data) // 64 + 1, "<u8")
    for start in range(0, len(data), _PIECE):
        piece = data[start : start + _PIECE]
        found = piece == _QUOTE
        found |= piece == _LINE_FEED
        packed = np.packbits(found, bitorder="little")
        bits.view(np.uint8)[start // 8 : start // 8 + len(packed)] = packed
    return bits


# A block ends with a line feed, at which all of these stop. `spans` has each field's start and end.


@jitable
def _byte(data: Any, at: int) -> Any:
    return data[np.uint64(at)]  # an unsigned index spares Numba a test of its sign


@jitable
def _next_mark(marks: Any, at: int) -> int:
    bits = marks[np.uint64(at >> 6)] >> np.uint64(at & 63)
    while not bits:
        at = (at | 63) + 1
        bits = marks[np.uint64(at >> 6)]
    return at + int(_PLACES[(bits & ~(bits - _ONE)) % np.uint64(67)])


@jitable
def _next_quote(data: Any, marks: Any, at: int) -> int:
    """The next one that is not escaped, or else the line's end."""
    while True:
        found = before = _next_mark(marks, at)
        while before > at and _byte(data, before - 1) == _BACKSLASH:
            before -= 1
        if (found - before) & 1 == 0 or _byte(data, found) == _LINE_FEED:
            return found
        at = found + 1


@jitable
def _after_number(data: Any, at: int) -> int:
    if _byte(data, at) == _DASH:
        return at + 1
    while _ZERO <= _byte(data, at) <= _NINE:
        at += 1
    return at


@jitable
def _ends_field(data: Any, at: int) -> bool:
    return bool(_byte(data, at) <= _SPACE)


@jitable
def _unexpected(data: Any, at: int) -> int:
    at += _byte(data, at) == _RETURN
    return CUT if _byte(data, at) == _LINE_FEED else NO_MATCH


@jitable
def _find_time(data: Any, start: int, quote: int, spans: Any) -> bool:
    """It stands in brackets before the request's quote. A user's name may have brackets too."""
    end = quote - 2
    if end <= start or _byte(data, end) != _CLOSE or _byte(data, end + 1) != _SPACE:
        return False
    at = end - _USUAL_TIME - 1
    if at <= start or _byte(data, at) != _OPEN or _byte(data, end - 6) != _SPACE:
        at = end
        while at > start and _byte(data, at) != _OPEN:
            at -= 1
    spans[_TIME, 0], spans[_TIME, 1] = at + 1, end
    return bool(at > start and _ZERO <= _byte(data, at + 1) <= _NINE)


@jitable
def _find_client(data: Any, start: int, spans: Any) -> None:
    """The word before the ident, which is a dash. A virtual host may come ahead of it."""
    spans[_CLIENT, 0] = spans[_CLIENT, 1] = word = start
    for at in range(start, spans[_TIME, 0] - 3):
        if _byte(data, at) == _SPACE:
            has_ident = _byte(data, at + 1) == _DASH and _byte(data, at + 2) == _SPACE
            has_ident = has_ident and at + 4 < spans[_TIME, 0]  # and that dash is not the user
            if has_ident or word == start:
                spans[_CLIENT, 0], spans[_CLIENT, 1] = word, at
            if has_ident:
                return
            word = at + 1


@jitable
def _split_request(data: Any, start: int, end: int, spans: Any) -> None:
    """What a scanner or a TLS handshake sent has no method and no path."""
    at = start
    while _A <= _byte(data, at) <= _Z or (at > start and _byte(data, at) == _DASH):
        at += 1
    gap = end - 1
    while gap > at and _byte(data, gap) != _SPACE:
        gap -= 1
    same = 0
    while gap > at and same < len(_PROTOCOL) and _byte(data, gap + same) == _PROTOCOL[same]:
        same += 1
    has_protocol = same == len(_PROTOCOL)
    last = gap if has_protocol else end
    if (
        at == start
        or _byte(data, at) != _SPACE
        or (not has_protocol and _byte(data, at + 1) != _SLASH)
    ):
        at = last = start
    spans[_METHOD, 0], spans[_METHOD, 1] = start, at
    spans[_PATH, 0] = spans[_ROUTE, 0] = min(at + 1, last)
    spans[_PATH, 1] = spans[_ROUTE, 1] = last


@jitable
def _split_line(data: Any, marks: Any, start: int, spans: Any) -> tuple[int, int]:
    """The verdict, and a place that is still within the line."""
    opening = _next_quote(data, marks, start)
    while _byte(data, opening) == _QUOTE and not _find_time(data, start, opening, spans):
        opening = _next_quote(data, marks, opening + 1)  # Apache writes an empty user as ""
    if _byte(data, opening) != _QUOTE:
        return NO_MATCH, opening
    at = _next_quote(data, marks, opening + 1)
    if _byte(data, at) != _QUOTE:
        return CUT, at
    _split_request(data, opening + 1, at, spans)
    at += 1
    for field in range(_STATUS, _BYTES + 1):
        if _byte(data, at) != _SPACE:
            return _unexpected(data, at), at
        spans[field, 0] = at + 1
        spans[field, 1] = at = _after_number(data, at + 1)
        if at == spans[field, 0]:
            return _unexpected(data, at), at
    for field in range(_REFERRER, _AGENT + 1):
        spans[field, 0] = spans[field, 1] = at
        if _byte(data, at) == _SPACE and _byte(data, at + 1) == _QUOTE:
            spans[field, 0] = at + 2
            spans[field, 1] = at = _next_quote(data, marks, at + 2)
            if _byte(data, at) != _QUOTE:
                return CUT, at
            at += 1
    return (ROW if _ends_field(data, at) else NO_MATCH), at


@jitable
def _is_id(data: Any, start: int, end: int) -> bool:
    is_number = True
    for at in range(start, end):
        code, place = _byte(data, at), at - start
        if end - start == _UUID_LENGTH and code == _DASH and 8 <= place <= 23 and place % 5 == 3:
            continue
        if not _IS_HEX[code]:
            return False
        is_number = is_number and code <= _NINE
    return end - start >= (1 if is_number else _SHORTEST_HEX_ID)


@jitable
def _copy_route(data: Any, at: int, end: int, table: Any, size: int) -> int:
    segment = at
    while True:
        code = _byte(data, at) if at < end else _QUERY
        if code == _SLASH or code == _QUERY or code == _HASH:  # noqa: SIM109
            if _is_id(data, segment, at):
                size -= at - segment
                for place in range(len(_ID)):
                    table[size + place] = _ID[place]
                size += len(_ID)
            if code != _SLASH:
                return size
            segment = at + 1
        table[np.uint64(size)] = max(code, _SPACE)
        at, size = at + 1, size + 1


@jitable
def _copy(data: Any, start: int, end: int, table: Any, size: int) -> int:
    """A lone dash stands for no value. A raw control character becomes a space."""
    if end - start == 1 and _byte(data, start) == _DASH:
        return size
    for place in range(end - start):
        table[np.uint64(size + place)] = max(_byte(data, start + place), _SPACE)
    return size + end - start


def _scan_access_log(
    data: Any, marks: Any, spans: Any, wanted: Any, verdicts: Any, table: Any, size: int
) -> tuple[int, int]:
    start = line = 0
    while start < len(data):
        verdict, at = _split_line(data, marks, start, spans)
        for column in range(len(wanted) if verdict == ROW else 0):
            field = wanted[column]
            if field == _CLIENT:
                _find_client(data, start, spans)
            if field == _ROUTE:
                size = _copy_route(data, spans[field, 0], spans[field, 1], table, size)
            else:
                size = _copy(data, spans[field, 0], spans[field, 1], table, size)
            table[np.uint64(size)] = GAP if column < len(wanted) - 1 else _LINE_FEED
            size += 1
        while _byte(data, at) != _LINE_FEED:
            at = _next_mark(marks, at + 1)
        verdicts[line] = verdict
        start, line = at + 1, line + 1
    return size, line


_KERNEL = Kernel(_scan_access_log, interpreted_rows=4000, allocates=False)
