"""Reads JSON objects, one to a line or message, as columns of text."""

import json
import logging
import re
import string
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.layout import beyond_ascii, line_ends
from stream_bayes.inputs.lines import (
    Parsed,
    as_series,
    as_written,
    interleave,
    lines_at,
    numbered_messages,
    why_unreadable,
)
from stream_bayes.inputs.names import not_among
from stream_bayes.inputs.scanner import DEEPEST_NESTING, KERNEL, UNESCAPED, UNSURE, scan_records
from stream_bayes.inputs.spans import ROW, Lines, is_compiled, word_tree
from stream_bayes.support.text import printable
from stream_bayes.support.types import Ids, State

logger = logging.getLogger(__name__)

_ROWS_BEFORE_WARNING = 100
_NAMES_KEPT = 200
_SMALLEST_BULK = 16 << 10
_FOLD = str.maketrans(string.ascii_uppercase + " -", string.ascii_lowercase + "__")
FOLDED_BYTES = bytes(_FOLD.get(code, code) for code in range(256))
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[][{}]')
_OTHER_LOGS = {
    r"\d{4}-\S+ std(out|err) [PF]": "envelope: cri",
    r'[^{]+ \[\d[^]]+\] "': "format: combined",
    r"[\w.]+=": "format: logfmt",
}
# A block's rows; the line of each from 0, unless every line is one; its refusals; its lines.
_Scanned = tuple[pl.DataFrame, Ids | None, list[Refusal], int]
_ABSENT: Any = object()
# Numbers stay as they were written, as in a CSV file: a long id keeps every digit.
_decode = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str).decode


def fold(name: str) -> str:
    """What two spellings of one field's name have in common."""
    return name.strip(" ").translate(_FOLD)


class _Unusable(Exception):
    """A record cannot be a row, for the reason given."""


class UnseenFields:
    """The `names` that are needed, and that no record of one file or topic has had so far."""

    def __init__(self, needs: Needs, origin: str, state: State) -> None:
        self.names: list[str] = list(state.get("unseen", needs.columns))
        self._others: list[str] = list(state.get("names", ()))  # to suggest in their place
        self._rows: int = state.get("rows", 0)
        self._origin, self._warned = origin, False

    def state(self) -> State:
        if not self.names:
            return {"unseen": []}
        return {"unseen": list(self.names), "names": list(self._others), "rows": self._rows}

    def note_others(self, names: Iterable[str]) -> None:
        if len(self._others) < _NAMES_KEPT:
            self._others = list(dict.fromkeys([*self._others, *names]))[:_NAMES_KEPT]

    def count(self, rows: int) -> None:
        self._rows += rows
        if self.names and self._rows >= _ROWS_BEFORE_WARNING and not self._warned:
            self._warned = True
            absent = not_among(self.names[0], self._others)
            logger.warning(
                "So far, no record in %s has a field %s", printable(self._origin), absent
            )


class RecordReader:
    """Reads the records of one file or topic, and notices a field that none of them has."""

    def __init__(
        self, needs: Needs, origin: str, state: State | None = None, encoding: str = "utf-8"
    ) -> None:
        self._needs, self._origin, self._encoding = needs, origin, encoding
        self._unseen = UnseenFields(needs, origin, state or {})

    def state(self) -> State:
        return self._unseen.state()

    def scan(self, block: bytes) -> _Scanned | None:
        """Reading notes the fields that it meets, until it has met them all."""
        return None if self._unseen.names else self._read(block)

    def parse(self, block: bytes, first_line: int, final: bool, scanned: Any = None) -> Parsed:
        frame, places, refused, count = scanned or self._read(block)
        malformed = [replace(each, line=each.line + first_line) for each in refused]

        def whole_rows(indices: Ids) -> list[str]:
            chosen = indices if places is None else places[indices]
            return [as_written(row) for row in lines_at(block, line_ends(block), chosen)]

        batch = self._batch(frame, first_line if places is None else places + first_line, malformed)
        batch.whole_rows = whole_rows
        return Parsed(batch if len(frame) or malformed else None, count)

    def _read(self, block: bytes) -> _Scanned:
        if self._repays_scanning(block):
            return self._in_bulk(block)
        lines = block.split(b"\n")[:-1]
        frame, kept, malformed = self._one_by_one(lines, range(len(lines)))
        return frame, np.array(kept, np.int64), malformed, len(lines)

    def _repays_scanning(self, block: bytes) -> bool:
        distinct = len(set(map(fold, self._needs.columns))) == len(self._needs.columns) > 0
        return distinct and len(block) >= _SMALLEST_BULK and is_compiled(KERNEL, block)

    @cached_property
    def _tree(self) -> tuple[Any, Any]:
        return word_tree((fold(name).encode() for name in self._needs.columns), FOLDED_BYTES)

    def _in_bulk(self, block: bytes) -> _Scanned:
        lines, rest = Lines(block), pl.DataFrame()
        verdicts, spans = scan_records(lines, self._tree, len(self._needs.columns))
        if not lines.is_ascii and as_series(block) is None:
            verdicts[beyond_ascii(block, lines.ends)] = UNSURE
        scanned, kept, malformed = verdicts == ROW, list[int](), list[Refusal]()
        if len(others := np.flatnonzero(~scanned)):
            spans, records = spans.compress(scanned, axis=2), lines_at(block, lines.ends, others)
            rest, kept, malformed = self._one_by_one(records, others.tolist())
        columns = {}
        for name, cells in zip(self._needs.columns, spans, strict=True):
            column = lines.numbers(cells) if name in self._needs.numeric and not kept else None
            columns[name] = lines.text(cells, UNESCAPED) if column is None else column
            if name in self._unseen.names and cells[1].any():
                self._unseen.names.remove(name)
        if self._unseen.names:  # learn some names to suggest
            self._one_by_one(block.split(b"\n", 50)[:-1], range(50))
        if not len(others):
            return pl.DataFrame(columns), None, [], len(lines)
        merged = interleave(pl.DataFrame(columns), scanned, rest, others[kept].tolist())
        return *merged, malformed, len(lines)

    def read_messages(self, payloads: Sequence[bytes], lines: int | Sequence[int] | Ids) -> Batch:
        """One row from each message. `lines` numbers them, or is the number of the first."""
        payloads, numbers = numbered_messages(payloads, lines)
        frame, kept, malformed = self._one_by_one(payloads, numbers.tolist())
        batch = self._batch(frame, numbers[kept].astype(np.int64), malformed)
        batch.whole_rows = lambda indices: [as_written(payloads[kept[i]]) for i in indices]
        return batch

    def _batch(self, frame: pl.DataFrame, lines: int | Ids, malformed: list[Refusal]) -> Batch:
        self._unseen.count(len(frame))
        return Batch(frame, self._origin, lines, malformed=malformed)

    def _one_by_one(
        self, records: Sequence[bytes], numbers: Sequence[int]
    ) -> tuple[pl.DataFrame, list[int], list[Refusal]]:
        """The rows, the index of each among the records, and the refusals."""
        rows, kept, malformed = [], [], []
        for index, record in enumerate(records):
            try:
                if (row := self._row(record)) is not None:
                    rows.append(row)
                    kept.append(index)
            except _Unusable as reason:
                refusal = Refusal(self._origin, numbers[index], str(reason), row=as_written(record))
                malformed.append(refusal)
        columns = [
            pl.Series(name, [row[place] for row in rows], pl.String)
            for place, name in enumerate(self._needs.columns)
        ]
        return pl.DataFrame(columns or None, height=len(rows)), kept, malformed

    def _row(self, line: bytes) -> list[str | None] | None:
        try:
            text = line.decode()
        except UnicodeDecodeError:
            raise _Unusable(why_unreadable(line, self._encoding)) from None
        if len(text) > DEEPEST_NESTING and _too_deep(text):
            raise _Unusable(f"is nested deeper than the limit of {DEEPEST_NESTING} levels")
        try:
            record = _decode(text.removeprefix("\ufeff"))
        except json.JSONDecodeError as error:
            if not text.strip():
                return None
            if "\0" in text:
                raise _Unusable(why_unreadable(line, self._encoding)) from None
            raise _Unusable(_why_not_json(text, error)) from None
        if type(record) is not dict:
            raise _Unusable(_why_not_json(text, None))

        row, unseen = [], self._unseen.names
        for name in self._needs.columns:
            value = record.get(name, _ABSENT)
            if type(value) is not str or unseen or not value.isascii():
                value = self._cell(record, name, value)
            row.append(value or None)
        if unseen:
            self._unseen.note_others(_paths(record))
        return row

    def _cell(self, record: dict[str, Any], name: str, value: Any) -> str | None:
        if value is _ABSENT and (value := _look_up(record, name)) is _ABSENT:
            return None
        if name in self._unseen.names:
            self._unseen.names.remove(name)
        if isinstance(value, dict | list):
            raise _Unusable(f"has a list or an object in '{printable(name)}', not a single value")
        if isinstance(value, bool):
            return "true" if value else "false"
        try:
            return value and str(value.encode(), "utf-8")
        except UnicodeEncodeError:
            raise _Unusable(f"has half of a Unicode pair in '{printable(name)}'") from None


def require_fields(states: Iterable[State], origin: str) -> None:
    """Given the readers' states at the end of a replay, refuse a field that never appeared."""
    states = [state for state in states if state.get("rows") or not state["unseen"]]
    for name in states[0]["unseen"] if states else ():
        if all(name in state["unseen"] for state in states):
            names = dict.fromkeys(other for state in states for other in state["names"])
            wrapped = {"log", "stream", "time"} <= names.keys()
            raise InputError(
                f"No record in {printable(origin)} has a field {not_among(name, names)}"
                + " These look like Docker's records, which need `envelope: docker`." * wrapped
            )


def _look_up(record: dict[str, Any], path: str, loosely: bool | None = None) -> Any:
    """Follow a dotted path, whose dots may also be part of a field's name."""
    if loosely is None:
        found = _look_up(record, path, False)
        return _look_up(record, fold(path), True) if found is _ABSENT else found
    if loosely:
        record = {fold(name): value for name, value in record.items()}
    if path in record:
        return record[path]
    dot = -1
    while (dot := path.find(".", dot + 1)) >= 0:
        inner = record.get(path[:dot])
        if (
            type(inner) is dict
            and (found := _look_up(inner, path[dot + 1 :], loosely)) is not _ABSENT
        ):
            return found
    return _ABSENT


def _paths(record: dict[str, Any], prefix: str = "") -> Iterable[str]:
    for name, value in record.items():
        if type(value) is dict and value:
            yield from _paths(value, f"{prefix}{name}."[:100])
        else:
            yield (prefix + name)[:100].encode(errors="replace").decode()


def _too_deep(text: str) -> bool:
    if text.count("{") + text.count("[") <= DEEPEST_NESTING:
        return False
    depth = 0
    for match in _STRING_OR_BRACKET.finditer(text):
        depth += (match[0] in "[{") - (match[0] in "]}")
        if depth > DEEPEST_NESTING:
            return True
    return False


def _why_not_json(text: str, error: json.JSONDecodeError | None) -> str:
    if re.match(r"\s*(\[\s*(\{|$)|\{\s*$)", text):
        return (
            "is not one JSON object on one line, nor is the file one array of objects. To make "
            "JSON Lines of what it holds, use: jq -c '.[]'"
        )
    for start, setting in _OTHER_LOGS.items():
        if re.match(start, text[:1000]):
            return f"is not JSON. It looks like a log that needs `{setting}`"
    if error is None:
        return "is not a JSON object"
    return f"is not valid JSON ({error.msg.removesuffix(' at')} at character {error.pos + 1})"
