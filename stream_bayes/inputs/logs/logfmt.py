"""Reads logfmt: `key=value` pairs, with quotes around a value that has spaces."""

import re
from itertools import compress
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.lines import Parsed
from stream_bayes.inputs.logs.reader import GAP, NO_MATCH, ROW, ScanningReader, Verdicts
from stream_bayes.inputs.records import FOLDED_BYTES, UnseenFields, fold
from stream_bayes.support.compiled import Kernel, jitable
from stream_bayes.support.types import State

_LINE_FEED, _SPACE, _QUOTE, _BACKSLASH, _EQUALS = b'\n "\\='
_ABSENT, _ALONE, _PLAIN, _QUOTED = range(4)  # how a key appears in a line
_TRUE = np.frombuffer(b"true", np.uint8)
_FOLDED = np.frombuffer(FOLDED_BYTES, np.uint8)
_KEY = re.compile(r'(?<!\S)([^\s="]{1,100})=(?:"(?:[^"\\\n]|\\.)*+")?')
_SAMPLE_BYTES = 8192


class LogfmtReader(ScanningReader):
    mismatch = "is not logfmt: it needs key=value pairs, and an end to each quote"

    def __init__(self, needs: Needs, origin: str, encoding: str, state: State) -> None:
        super().__init__(needs, origin, encoding)
        self._field_of = {name: fold(name) for name in needs.columns}
        self._fields = dict.fromkeys(self._field_of.values(), pl.String)
        keys = [field.encode() for field in self._fields]
        self._keys = np.frombuffer(b"".join(keys), np.uint8)
        self._bounds = np.cumsum([0, *map(len, keys)])
        self._seen = np.zeros(len(keys), bool)
        self._unseen = UnseenFields(needs, origin, state)

    def state(self) -> State:
        return self._unseen.state()

    def parse(self, block: bytes, first_line: int, final: bool) -> Parsed:
        parsed, unseen = super().parse(block, first_line, final), self._unseen
        if unseen.names:
            met = set(compress(self._fields, self._seen))
            unseen.names = [name for name in unseen.names if fold(name) not in met]
            unseen.note_others(_KEY.findall(block[:_SAMPLE_BYTES].decode(errors="replace")))
            unseen.count(len(parsed.batch.frame) if parsed.batch else 0)
        return parsed

    def _scan(self, block: bytes, verdicts: Verdicts, table: Any, size: int) -> tuple[int, int]:
        data, scan = np.frombuffer(block, np.uint8), _KERNEL.for_rows(len(block) // 100 + 1)
        values = np.zeros((len(self._seen), 3), np.int64)
        return scan(data, self._keys, self._bounds, values, self._seen, verdicts, table, size)


# A block ends with a line feed, at which all of these stop.


@jitable
def _byte(data: Any, at: int) -> Any:
    return data[np.uint64(at)]


@jitable
def _column_of(data: Any, start: int, end: int, keys: Any, bounds: Any) -> int:
    for column in range(len(bounds) - 1):
        if bounds[column + 1] - bounds[column] == end - start:
            at, shift = start, bounds[column] - start
            while at < end and _FOLDED[_byte(data, at)] == _byte(keys, at + shift):
                at += 1
            if at == end:
                return column
    return -1


@jitable
def _closing_quote(data: Any, at: int) -> int:
    """Or the line's end, if there is none."""
    while _byte(data, at) != _QUOTE and _byte(data, at) != _LINE_FEED:
        at += 2 if _byte(data, at) == _BACKSLASH and _byte(data, at + 1) != _LINE_FEED else 1
    return at


@jitable
def _split_line(data: Any, at: int, keys: Any, bounds: Any, values: Any) -> tuple[int, int]:
    """Notes each needed value's form, start and end. Gives the verdict and a place in the line."""
    verdict = NO_MATCH
    while _byte(data, at) != _LINE_FEED:
        key = at
        while _byte(data, at) > _SPACE and _byte(data, at) != _EQUALS:
            if _byte(data, at) == _QUOTE:
                return NO_MATCH, at
            at += 1
        if at == key:
            if _byte(data, at) == _EQUALS:
                return NO_MATCH, at
            at += 1
            continue
        column, form, start, end = _column_of(data, key, at, keys, bounds), _ALONE, at, at
        if _byte(data, at) == _EQUALS and _byte(data, at + 1) == _QUOTE:
            form, start, end = _QUOTED, at + 2, _closing_quote(data, at + 2)
            if _byte(data, end) != _QUOTE or _byte(data, end + 1) > _SPACE:
                return NO_MATCH, end
            verdict, at = ROW, end + 1
        elif _byte(data, at) == _EQUALS:
            while _byte(data, at) > _SPACE:
                at += 1
            verdict, form, start, end = ROW, _PLAIN, start + 1, at
        if column >= 0 and (form != _ALONE or values[column, 0] == _ABSENT):
            values[column, 0], values[column, 1], values[column, 2] = form, start, end
    return verdict, at


@jitable
def _copy(data: Any, form: int, start: int, end: int, table: Any, size: int) -> int:
    if form == _ALONE:
        for place in range(len(_TRUE)):
            table[size + place] = _TRUE[place]
        return size + len(_TRUE)
    for at in range(start, start if form == _ABSENT else end):
        table[np.uint64(size)] = max(_byte(data, at), _SPACE)
        size += 1
        if form == _PLAIN and _byte(data, at) == _BACKSLASH:  # only quoted values have escapes
            table[size] = _BACKSLASH
            size += 1
    return size


def _scan_logfmt(
    data: Any, keys: Any, bounds: Any, values: Any, seen: Any, verdicts: Any, table: Any, size: int
) -> tuple[int, int]:
    at = line = 0
    while at < len(data):
        for column in range(len(seen)):
            values[column, 0] = _ABSENT
        verdict, at = _split_line(data, at, keys, bounds, values)
        for column in range(len(seen) if verdict == ROW else 0):
            form = values[column, 0]
            seen[column] |= form != _ABSENT
            size = _copy(data, form, values[column, 1], values[column, 2], table, size)
            table[np.uint64(size)] = GAP if column < len(seen) - 1 else _LINE_FEED
            size += 1
        while _byte(data, at) != _LINE_FEED:
            at += 1
        verdicts[line] = verdict
        at, line = at + 1, line + 1
    return size, line


_KERNEL = Kernel(_scan_logfmt, interpreted_rows=3000, allocates=False)
