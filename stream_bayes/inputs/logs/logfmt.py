"""Reads logfmt: `key=value` pairs, with quotes around a value that has spaces."""

import re
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.lines import Parsed
from stream_bayes.inputs.logs.reader import NO_MATCH, ScanningReader, copy_printable
from stream_bayes.inputs.records import FOLDED_BYTES, UnseenFields, fold
from stream_bayes.inputs.spans import (
    DEAD,
    ROOT,
    ROW,
    Lines,
    Verdicts,
    byte_at,
    copier,
    note_span,
    scanner,
    word_tree,
)
from stream_bayes.support.compiled import jitable
from stream_bayes.support.simd import WINDOW, lowest_bit, matches
from stream_bayes.support.types import Ids, State

_LINE_FEED, _SPACE, _QUOTE, _BACKSLASH, _EQUALS = b'\n "\\='
_TRUE = np.frombuffer(b"true", np.uint8)
_KEY = re.compile(r'(?<!\S)([^\s="]{1,100})=(?:"(?:[^"\\\n]|\\.)*+")?')
_SAMPLE_BYTES = 8192


class LogfmtReader(ScanningReader):
    mismatch = "is not logfmt: it needs key=value pairs, and an end to each quote"

    def __init__(self, needs: Needs, origin: str, encoding: str, state: State) -> None:
        super().__init__(needs, origin, encoding)
        keys = list(dict.fromkeys(map(fold, needs.columns)))
        self._field_of = {name: keys.index(fold(name)) for name in needs.columns}
        self._tree, self._width = word_tree((key.encode() for key in keys), FOLDED_BYTES), len(keys)
        self._unseen = UnseenFields(needs, origin, state)

    def state(self) -> State:
        return self._unseen.state()

    def parse(self, block: bytes, first_line: int, final: bool, scanned: Any = None) -> Parsed:
        parsed, unseen = super().parse(block, first_line, final, scanned), self._unseen
        if unseen.names:
            unseen.note_others(_KEY.findall(block[:_SAMPLE_BYTES].decode(errors="replace")))
            unseen.count(len(parsed.batch.frame) if parsed.batch else 0)
        return parsed

    def _scan(self, lines: Lines) -> tuple[Verdicts, Ids]:
        verdicts, spans = lines.scan(_KERNEL, self._width, 0, self._tree)
        for name in list(self._unseen.names):
            if spans[self._field_of[name], 1, verdicts == ROW].any():
                self._unseen.names.remove(name)
        return verdicts, spans

    def _text(self, lines: Lines, spans: Ids, field: int) -> pl.Series:
        return lines.text(spans, _VALUES)


# A block ends with a line feed, at which all of these stop. The span of a key that is absent is
# empty and at 0, and that of a key with no value is the space after it.


@jitable
def _end_of_value(data: Any, at: int, quoted: bool) -> int:
    """The next quote that is not escaped or, with no quotes, the next space. Or the line's end."""
    while True:
        if quoted:
            stops = matches(data, at, _QUOTE, 0) | matches(data, at, _BACKSLASH, 0)
            stops |= matches(data, at, _LINE_FEED, 0)
        else:
            stops = matches(data, at, _SPACE, 0) | matches(data, at, 0, _SPACE - 1)
        at += lowest_bit(stops) if stops else WINDOW
        if stops and byte_at(data, at) != _BACKSLASH:
            return at
        if stops:
            at += 1 if byte_at(data, at + 1) == _LINE_FEED else 2


@jitable
def _scan_pairs(data: Any, at: int, last: int, line: int, spans: Any, _: Any, tree: Any) -> int:
    (steps, fields), verdict = tree, NO_MATCH
    for field in range(len(spans)):
        note_span(spans, field, line, 0, 0)
    while at < last:
        key, node = at, ROOT
        while byte_at(data, at) > _SPACE and byte_at(data, at) != _EQUALS:
            if byte_at(data, at) == _QUOTE:
                return NO_MATCH
            node, at = steps[np.uint64(node), byte_at(data, at)] if node != DEAD else DEAD, at + 1
        field = fields[np.uint64(node)]
        if byte_at(data, at) != _EQUALS:
            if at == key:
                at += 1
            elif field >= 0 and not spans[field, 1, line]:
                note_span(spans, field, line, at, at + 1)
            continue
        quoted = bool(byte_at(data, at + 1) == _QUOTE)
        start = at + 1 + quoted
        end = _end_of_value(data, start, quoted)
        if at == key or (quoted and (byte_at(data, end) != _QUOTE or data[end + 1] > _SPACE)):
            return NO_MATCH
        if field >= 0:
            note_span(spans, field, line, start, end)
        verdict, at = ROW, end + quoted
    return verdict


@jitable
def _copy_value(data: Any, start: int, end: int, room: Any, size: int) -> int:
    if start == end or byte_at(data, start - 1) == _QUOTE:
        return copy_printable(data, start, end, room, size)
    if byte_at(data, start - 1) != _EQUALS:
        return copy_printable(_TRUE, 0, len(_TRUE), room, size)
    for at in range(start, end):
        room[np.uint64(size)] = room[np.uint64(size + 1)] = byte_at(data, at)
        size += 2 if byte_at(data, at) == _BACKSLASH else 1  # only quoted values have escapes
    return size


_KERNEL = scanner(_scan_pairs)
_VALUES = copier(_copy_value)
