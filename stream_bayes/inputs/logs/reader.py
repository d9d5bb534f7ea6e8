"""What the readers of log lines share: each line is one row, a bad row, or blank."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.layout import line_ends
from stream_bayes.inputs.lines import (
    CUT_LINE,
    LONGEST_LINE,
    Parsed,
    as_series,
    as_written,
    lines_at,
    why_unreadable,
)
from stream_bayes.inputs.scanner import read_table
from stream_bayes.support.types import Ids, State

ROW, NO_MATCH, CUT, NOT_TEXT = range(4)  # the verdict on a line
Verdicts = NDArray[np.uint8]
CUT_SHORT = "is cut short"
GAP = 0x1F  # between the cells of a table for `read_table`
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

    def parse(self, block: bytes, first_line: int, final: bool) -> Parsed:
        frame, verdicts = self._read(block)
        if not frame.width:
            frame = pl.DataFrame(height=int(np.count_nonzero(verdicts == ROW)))
        batch = Batch(frame, self._origin, first_line)
        places = np.flatnonzero(verdicts == ROW)
        if len(places) < len(verdicts):
            batch.lines = places + first_line
            batch.malformed = self._refusals(block, first_line, verdicts)
        batch.whole_rows = lambda indices: [
            as_written(line) for line in lines_at(block, line_ends(block), places[indices])
        ]
        return Parsed(batch if len(frame) or batch.malformed else None, len(verdicts))

    def read_messages(self, payloads: Sequence[bytes], lines: int | Sequence[int] | Ids) -> Batch:
        """Each line of a message is a row, under the message's number."""
        numbers = lines + np.arange(len(payloads)) if isinstance(lines, int) else np.asarray(lines)
        payloads = [CUT_LINE if len(each) > LONGEST_LINE else each for each in payloads]
        numbers = np.repeat(numbers, [each.count(b"\n") + 1 for each in payloads])
        if not (batch := self.parse(b"\n".join(payloads) + b"\n", 0, True).batch):
            no_rows = pl.DataFrame(schema=dict.fromkeys(self._needs.columns, pl.String))
            return Batch(no_rows, self._origin)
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
    """A compiled loop copies the needed fields to a plain table, which Polars reads quickly."""

    _fields: dict[str, type[pl.DataType]]  # the table's columns
    _field_of: dict[str, str]  # for each needed column
    _room = np.empty(0, np.uint8)  # for the table, and kept from one block to the next

    @abstractmethod
    def _scan(self, block: bytes, verdicts: Verdicts, table: Any, size: int) -> tuple[int, int]:
        """Add rows to the `size` bytes of the table. Returns its size, and the number of lines."""

    def _read(self, block: bytes) -> tuple[pl.DataFrame, Verdicts]:
        if b"\x1b" in block:
            block = _COLOURS.sub(b"", block)
        header = chr(GAP).join(map(str, range(len(self._fields)))).encode() + b"\n"
        # Room for the worst case costs little: the system supplies only the pages that are used.
        if len(self._room) < (most := len(header) + (len(self._fields) + 4) * len(block)):
            self._room = np.empty(most + most // 4, np.uint8)
        room = self._room
        room[: len(header)] = list(header)
        verdicts = np.empty(len(block), np.uint8)
        size, count = self._scan(block, verdicts, room, len(header))
        table, verdicts = room[:size].tobytes(), verdicts[:count]
        if not self._fields:
            return pl.DataFrame(), verdicts
        if not table.isascii() and as_series(table) is None:
            table = _without_other_encodings(table, verdicts)
        frame = read_table(table, self._fields)
        if b"\\" in table:
            frame = frame.with_columns(_unescaped(c) for c in frame if c.dtype == pl.String)
        return pl.DataFrame({name: frame[own] for name, own in self._field_of.items()}), verdicts


def text_lines(block: bytes) -> pl.Series:
    """Each line without its end, or null if it is not UTF-8."""
    if (whole := as_series(block)) is not None:
        lines: pl.Series = whole.str.split("\n")[0].head(-1)
    else:
        lines = pl.Series(list(map(_text, block.split(b"\n")[:-1])), dtype=pl.String)
    return lines.str.strip_suffix("\r") if b"\r" in block else lines


def _text(line: bytes) -> str | None:
    try:
        return line.decode()
    except UnicodeDecodeError:
        return None


def _without_other_encodings(table: bytes, verdicts: Verdicts) -> bytes:
    rows = text_lines(table)
    verdicts[np.flatnonzero(verdicts == ROW)[rows[1:].is_null().to_numpy()]] = NOT_TEXT
    return "\n".join([*rows.drop_nulls(), ""]).encode()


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
