"""What the readers of log lines share: each line is one row, a bad row, or blank."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.layout import line_ends
from stream_bayes.inputs.lines import (
    CUT_LINE,
    Parsed,
    as_written,
    decoded,
    lines_at,
    numbered_messages,
    why_unreadable,
)
from stream_bayes.inputs.spans import ROW, Lines, Verdicts, byte_at
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Flags, Ids, State

NO_MATCH, CUT, NOT_TEXT = range(1, 4)  # the verdicts on a line that is no row
CUT_SHORT = "is cut short"
_SPACE = ord(" ")
_ESCAPES = re.compile(r'(?:\\x[0-9a-fA-F]{2})+|(?:\\u[0-9a-fA-F]{4})+|\\["\\/abfnrtv]')
_COLOURS = re.compile(rb"\x1b\[[0-9;]*[mK]")  # as a program writes them for a terminal
_CHARACTERS = dict(zip('"\\/abfnrtv', '"\\/\a\b\f\n\r\t\v', strict=True))


class LogReader(ABC):
    mismatch: str  # why a line is refused

    def __init__(self, needs: Needs, origin: str, encoding: str) -> None:
        self._needs, self._origin, self._encoding = needs, origin, encoding

    @abstractmethod
    def _read(self, block: bytes) -> tuple[pl.DataFrame, Verdicts]:
        """A verdict for each line, and the needed columns of the lines that are rows."""

    def state(self) -> State:
        """As a `RecordReader`'s, which names the fields that no line has had."""
        return {"unseen": []}

    def scan(self, block: bytes) -> tuple[pl.DataFrame, Verdicts] | None:
        """Reading notes the fields that it meets, until it has met them all."""
        return None if self.state()["unseen"] else self._read(block)

    def parse(self, block: bytes, first_line: int, final: bool, scanned: Any = None) -> Parsed:
        frame, verdicts = scanned or self._read(block)
        if not frame.width:
            frame = pl.DataFrame(height=int(np.count_nonzero(verdicts == ROW)))
        batch = Batch(frame, self._origin, first_line)
        if len(frame) < len(verdicts):
            batch.lines = np.flatnonzero(verdicts == ROW) + first_line
            batch.malformed = self._refusals(block, first_line, verdicts)
        batch.whole_rows = lambda indices: [
            as_written(line)
            for line in lines_at(block, line_ends(block), np.flatnonzero(verdicts == ROW)[indices])
        ]
        return Parsed(batch if len(frame) or batch.malformed else None, len(verdicts))

    def read_messages(self, payloads: Sequence[bytes], lines: int | Sequence[int] | Ids) -> Batch:
        """Each line of a message is a row, under the message's number."""
        payloads, numbers = numbered_messages(payloads, lines)
        numbers = np.repeat(numbers, [each.count(b"\n") + 1 for each in payloads])
        if not (batch := self.parse(b"\n".join(payloads) + b"\n", 0, True).batch):
            return Batch(self._needs.no_rows(), self._origin)
        batch.lines = numbers if isinstance(batch.lines, int) else numbers[batch.lines]
        batch.malformed = [
            Refusal(bad.origin, int(numbers[bad.line]), bad.reason, row=bad.row)
            for bad in batch.malformed
        ]
        return batch

    def _refusals(self, block: bytes, first_line: int, verdicts: Verdicts) -> list[Refusal]:
        places = np.flatnonzero(verdicts != ROW)
        lines = lines_at(block, line_ends(block), places)
        return [
            Refusal(self._origin, first_line + at, self._why(line, verdicts[at]), row=row)
            for at, line in zip(places.tolist(), lines, strict=True)
            if (row := as_written(line)).strip() or CUT_LINE in line
        ]

    def _why(self, line: bytes, verdict: int) -> str:
        if verdict == NOT_TEXT or CUT_LINE in line or b"\0" in line:
            return why_unreadable(line, self._encoding)
        return CUT_SHORT if verdict == CUT else self.mismatch


class ScanningReader(LogReader):
    """For a format that has a compiled loop."""

    _field_of: dict[str, int]  # for each needed column

    @abstractmethod
    def _scan(self, lines: Lines) -> tuple[Verdicts, Ids]: ...

    @abstractmethod
    def _text(self, lines: Lines, spans: Ids, field: int) -> pl.Series:
        """One field's cells, with their escapes still in them."""

    def _read(self, block: bytes) -> tuple[pl.DataFrame, Verdicts]:
        lines = Lines(_COLOURS.sub(b"", block) if b"\x1b" in block else block)
        verdicts, spans = self._scan(lines)
        frame = self._fields(lines, spans, rows := verdicts == ROW)
        if others := [cells for cells in frame if cells.dtype == pl.Binary]:
            for cells in others:
                unreadable = decoded(cells.fill_null(b"")).is_null().to_numpy()
                verdicts[np.flatnonzero(rows)[unreadable]] = NOT_TEXT
            frame = self._fields(lines, spans, verdicts == ROW)
        if b"\\" in block:
            frame = frame.with_columns(_unescaped(c) for c in frame if c.dtype == pl.String)
        return frame, verdicts

    def _fields(self, lines: Lines, spans: Ids, rows: Flags) -> pl.DataFrame:
        spans, columns = spans if rows.all() else spans.compress(rows, axis=2), {}
        for name, field in self._field_of.items():
            cells = lines.numbers(spans[field]) if name in self._needs.numeric else None
            columns[name] = self._text(lines, spans[field], field) if cells is None else cells
        return pl.DataFrame(columns)


@jitable
def copy_printable(data: Any, start: int, end: int, room: Any, size: int) -> int:
    """A raw control character becomes a space."""
    for place in range(end - start):
        room[np.uint64(size + place)] = max(byte_at(data, start + place), _SPACE)
    return size + end - start


def _unescaped(cells: pl.Series) -> pl.Series:
    escaped = cells.filter(cells.str.contains("\\", literal=True)).unique()
    plain = [_ESCAPES.sub(_meaning, cell) for cell in escaped]
    return cells.replace(escaped, plain) if plain else cells


def _meaning(match: re.Match[str]) -> str:
    r"""Escapes that spell no text stay as they are.

    >>> _ESCAPES.sub(_meaning, r'\x22caf\xC3\xA9\" \u00e9 \xff')
    '"café" é \\xff'
    """
    escape, kind = match[0], match[0][1]
    if kind in _CHARACTERS:
        return _CHARACTERS[kind]
    codes = bytes.fromhex(escape.replace(f"\\{kind}", ""))
    return codes.decode("utf-8" if kind == "x" else "utf-16-be", "backslashreplace")
