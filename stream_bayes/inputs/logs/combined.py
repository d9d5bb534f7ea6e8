"""Reads the access logs of Apache and nginx, in the combined format or the common one:

    client ident user [time] "method path protocol" status bytes "referrer" "agent" others...

The servers escape each quote within a field, so the others show where the fields are.
"""

from typing import Any

import numpy as np
import polars as pl

from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.logs.reader import CUT, NO_MATCH, ScanningReader, copy_printable
from stream_bayes.inputs.names import find_columns
from stream_bayes.inputs.spans import (
    ROW,
    Lines,
    Verdicts,
    byte_at,
    copier,
    note_span,
    scanner,
)
from stream_bayes.support.compiled import jitable
from stream_bayes.support.simd import WINDOW, lowest_bit, matches
from stream_bayes.support.types import Ids

FIELDS = ("client", "time", "method", "path", "route", "status", "bytes", "referrer", "agent")
_CLIENT, _TIME, _METHOD, _PATH, _ROUTE, _STATUS, _BYTES, _REFERRER, _AGENT = range(len(FIELDS))
_LINE_FEED, _RETURN, _SPACE, _QUOTE, _BACKSLASH, _DASH, _SLASH = b'\n\r "\\-/'
_OPEN, _CLOSE, _QUERY, _HASH, _ZERO, _NINE, _A, _Z = b"[]?#09AZ"
_PROTOCOL, _ID = (np.frombuffer(word, np.uint8) for word in (b" HTTP/", b":id"))
_IS_HEX = np.zeros(256, bool)
_IS_HEX[list(b"0123456789abcdefABCDEF")] = True
_SHORTEST_HEX_ID, _UUID_LENGTH = 16, 36
_USUAL_TIME = len("17/May/2015:10:05:03 +0000")


class CombinedReader(ScanningReader):
    mismatch = "is not in the combined or the common log format"

    def __init__(self, needs: Needs, origin: str, encoding: str) -> None:
        super().__init__(needs, origin, encoding)
        places = find_columns(needs.columns, FIELDS, origin)
        wanted = sorted(set(places))
        self._field_of = dict(zip(needs.columns, map(wanted.index, places), strict=True))
        self._wanted = np.array(wanted, np.int64)

    def _scan(self, lines: Lines) -> tuple[Verdicts, Ids]:
        return lines.scan(_KERNEL, len(self._wanted), 2 * len(FIELDS), self._wanted)

    def _text(self, lines: Lines, spans: Ids, field: int) -> pl.Series:
        return lines.text(spans, _ROUTES if self._wanted[field] == _ROUTE else _PRINTABLE)


# A block ends with a line feed, at which all of these stop. `found` has each field's start and end.


@jitable
def _note(found: Any, field: int, start: int, end: int) -> None:
    found[2 * field], found[2 * field + 1] = start, end


@jitable
def _next_mark(data: Any, at: int) -> int:
    while True:
        marks = matches(data, at, _QUOTE, 0) | matches(data, at, _LINE_FEED, 0)
        if marks:
            return at + lowest_bit(marks)
        at += WINDOW


@jitable
def _next_quote(data: Any, at: int) -> int:
    """The next one that is not escaped, or else the line's end."""
    while True:
        mark = before = _next_mark(data, at)
        while before > at and byte_at(data, before - 1) == _BACKSLASH:
            before -= 1
        if (mark - before) & 1 == 0 or byte_at(data, mark) == _LINE_FEED:
            return mark
        at = mark + 1


@jitable
def _after_number(data: Any, at: int) -> int:
    if byte_at(data, at) == _DASH:
        return at + 1
    while _ZERO <= byte_at(data, at) <= _NINE:
        at += 1
    return at


@jitable
def _unexpected(data: Any, at: int) -> int:
    at += byte_at(data, at) == _RETURN
    return CUT if byte_at(data, at) == _LINE_FEED else NO_MATCH


@jitable
def _find_time(data: Any, start: int, quote: int, found: Any) -> bool:
    """It stands in brackets before the request's quote. A user's name may have brackets too."""
    end = quote - 2
    if end <= start or byte_at(data, end) != _CLOSE or byte_at(data, end + 1) != _SPACE:
        return False
    at = end - _USUAL_TIME - 1
    if at <= start or byte_at(data, at) != _OPEN or byte_at(data, end - 6) != _SPACE:
        at = end
        while at > start and byte_at(data, at) != _OPEN:
            at -= 1
    _note(found, _TIME, at + 1, end)
    return bool(at > start and _ZERO <= byte_at(data, at + 1) <= _NINE)


@jitable
def _find_client(data: Any, start: int, found: Any) -> None:
    """The word before the ident, which is a dash. A virtual host may come ahead of it."""
    word, time = start, int(found[2 * _TIME])
    _note(found, _CLIENT, start, start)
    for at in range(start, time - 3):
        if byte_at(data, at) == _SPACE:
            has_ident = byte_at(data, at + 1) == _DASH and byte_at(data, at + 2) == _SPACE
            has_ident = has_ident and at + 4 < time  # and that dash is not the user
            if has_ident or word == start:
                _note(found, _CLIENT, word, at)
            if has_ident:
                return
            word = at + 1


@jitable
def _split_request(data: Any, start: int, end: int, found: Any) -> None:
    """What a scanner or a TLS handshake sent has no method and no path."""
    at = start
    while _A <= byte_at(data, at) <= _Z or (at > start and byte_at(data, at) == _DASH):
        at += 1
    gap = end - 1
    while gap > at and byte_at(data, gap) != _SPACE:
        gap -= 1
    same = 0
    while gap > at and same < len(_PROTOCOL) and byte_at(data, gap + same) == _PROTOCOL[same]:
        same += 1
    has_protocol = same == len(_PROTOCOL)
    last = gap if has_protocol else end
    if (
        at == start
        or byte_at(data, at) != _SPACE
        or (not has_protocol and byte_at(data, at + 1) != _SLASH)
    ):
        at = last = start
    _note(found, _METHOD, start, at)
    _note(found, _PATH, min(at + 1, last), last)
    _note(found, _ROUTE, min(at + 1, last), last)


@jitable
def _split_line(data: Any, start: int, found: Any) -> int:
    opening = _next_quote(data, start)
    while byte_at(data, opening) == _QUOTE and not _find_time(data, start, opening, found):
        opening = _next_quote(data, opening + 1)  # Apache writes an empty user as ""
    if byte_at(data, opening) != _QUOTE:
        return NO_MATCH
    at = _next_quote(data, opening + 1)
    if byte_at(data, at) != _QUOTE:
        return CUT
    _split_request(data, opening + 1, at, found)
    at += 1
    for field in range(_STATUS, _BYTES + 1):
        if byte_at(data, at) != _SPACE:
            return _unexpected(data, at)
        start, at = at + 1, _after_number(data, at + 1)
        if at == start:
            return _unexpected(data, at)
        _note(found, field, start, at)
    for field in range(_REFERRER, _AGENT + 1):
        _note(found, field, at, at)
        if byte_at(data, at) == _SPACE and byte_at(data, at + 1) == _QUOTE:
            start, at = at + 2, _next_quote(data, at + 2)
            _note(found, field, start, at)
            if byte_at(data, at) != _QUOTE:
                return CUT
            at += 1
    return ROW if byte_at(data, at) <= _SPACE else NO_MATCH


@jitable
def _is_id(data: Any, start: int, end: int) -> bool:
    is_number = True
    for at in range(start, end):
        code, place = byte_at(data, at), at - start
        if end - start == _UUID_LENGTH and code == _DASH and 8 <= place <= 23 and place % 5 == 3:
            continue
        if not _IS_HEX[code]:
            return False
        is_number = is_number and code <= _NINE
    return end - start >= (1 if is_number else _SHORTEST_HEX_ID)


@jitable
def _copy_route(data: Any, at: int, end: int, room: Any, size: int) -> int:
    segment = at
    while True:
        code = byte_at(data, at) if at < end else _QUERY
        if code == _SLASH or code == _QUERY or code == _HASH:  # noqa: SIM109
            if _is_id(data, segment, at):
                size = copy_printable(_ID, 0, len(_ID), room, size - (at - segment))
            if code != _SLASH:
                return size
            segment = at + 1
        room[np.uint64(size)] = max(code, _SPACE)
        at, size = at + 1, size + 1


@jitable
def _scan_request(
    data: Any, at: int, _: int, line: int, spans: Any, found: Any, wanted: Any
) -> int:
    verdict = _split_line(data, at, found)
    for column in range(len(wanted) if verdict == ROW else 0):
        field = wanted[column]
        if field == _CLIENT:
            _find_client(data, at, found)
        start, end = found[np.uint64(2 * field)], found[np.uint64(2 * field + 1)]
        is_absent = end - start == 1 and byte_at(data, start) == _DASH and field != _ROUTE
        note_span(spans, column, line, start, start if is_absent else end)
    return verdict


_KERNEL = scanner(_scan_request)
_PRINTABLE, _ROUTES = copier(copy_printable), copier(_copy_route)
