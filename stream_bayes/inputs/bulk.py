"""Reads a table's plain lines in bulk, and marks the others as odd, for `RowRules` to judge.

A plain line has the header's number of cells, has quotes only around whole cells, and is neither
blank, a total nor the header again. One compiled pass checks that and finds the needed cells.
Until a run has read enough to repay loading it, Polars does the same work more slowly.
"""

from collections.abc import Container
from functools import cache
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.inputs.layout import beyond_ascii, cells_per_line, line_ends
from stream_bayes.inputs.lines import as_series, lines_at, text_lines
from stream_bayes.inputs.rows import RowRules
from stream_bayes.inputs.spans import (
    DEAD,
    ROOT,
    ROW,
    Lines,
    byte_at,
    copier,
    copy_bytes,
    is_compiled,
    note_span,
    scanner,
    word_tree,
)
from stream_bayes.inputs.totals import LABEL_OPENINGS, LABEL_STEM
from stream_bayes.support.compiled import jitable
from stream_bayes.support.simd import WINDOW, lowest_bit, matches
from stream_bayes.support.types import Flags

_ODD, _SUSPECT = 1, 2  # verdicts; a suspect is a row unless `RowRules.suspect_lines` matches it
_QUOTE, _RETURN, _AT_SIGN = b'"\r@'
_MARK_START = "\ufeff".encode()[0]
_STEM = tuple(LABEL_STEM.encode())
_STEP = WINDOW - len(_STEM) + 1  # so that the stem lies whole in some window
_CASE_BIT = 0x20
_LINES_WORTH_LOADING = 30_000  # of 100 bytes. For so many, the table loads Numba anyway.


def split_lines(text: bytes, rules: RowRules, places: list[int]) -> "PolarsLines | ScannedLines":
    compiles = is_compiled(_KERNEL, text)
    return (ScannedLines if compiles else PolarsLines)(text, rules, places)


class PolarsLines:
    """Like `ScannedLines`, it has each line's end, which lines are `odd`, and `columns`."""

    def __init__(self, text: bytes, rules: RowRules, places: list[int]) -> None:
        self._text, self._rules, self._places = text, rules, places
        self.ends, codes = line_ends(text), np.frombuffer(text, np.uint8)
        cells = cells_per_line(text, rules.separator, self.ends)
        stops = self.ends - (codes[self.ends - 1] == _RETURN)
        self.odd: Flags = stops - np.append(-1, self.ends[:-1]) <= cells  # only separators
        cells -= (cells > rules.width) & (codes[stops - 1] == ord(rules.separator))
        self.odd |= (cells < rules.named_width) | (cells > rules.width)
        whole = as_series(text)
        if whole is None or whole.str.to_lowercase().str.contains(rules.suspect_words)[0]:
            suspects = text_lines(text).str.contains(rules.suspect_lines)
            self.odd |= suspects.fill_null(True).to_numpy()

    def columns(self, rows: Flags, numbers: Container[int], mark: str | None) -> list[pl.Series]:
        """The needed cells of these plain lines, all as text."""
        if not rows.any():
            return [pl.Series([], dtype=pl.String) for _ in self._places]
        text = self._text
        if not rows.all():
            text = b"\n".join(lines_at(text, self.ends, np.flatnonzero(rows)))
        names = list(map(str, range(self._rules.width)))
        frame = pl.read_csv(
            self._rules.separator.encode() * (len(names) - 1) + b"\n" + text,  # sets the width
            has_header=False,
            separator=self._rules.separator,
            schema=dict.fromkeys(names, pl.String),
            columns=sorted({*self._places} or {0}),
            null_values="",
            truncate_ragged_lines=True,
        )
        return [frame[names[place]][1:] for place in self._places]


class ScannedLines:
    def __init__(self, text: bytes, rules: RowRules, places: list[int]) -> None:
        self._places, self._lines = places, Lines(text)
        self.ends = self._lines.ends
        first_name = np.frombuffer(rules.first_name.replace('"', '""').encode(), np.uint8)
        shape = ord(rules.separator), rules.named_width, rules.width, max(places, default=0)
        table = (*shape, np.array(places, np.int64), first_name, *_openings())
        verdicts, self._spans = self._lines.scan(_KERNEL, len(places), rules.width + 1, table)
        if not self._lines.is_ascii and as_series(text) is None:
            verdicts[beyond_ascii(text, self.ends)] = _ODD
        if len(suspects := np.flatnonzero(verdicts == _SUSPECT)):
            found = self._lines.whole(suspects).str.contains(rules.suspect_lines)
            verdicts[suspects] = np.where(found.to_numpy(), _ODD, ROW)
        self.odd: Flags = verdicts != ROW

    def columns(self, rows: Flags, numbers: Container[int], mark: str | None) -> list[pl.Series]:
        """The needed cells of these plain lines, as floats at the places of clean `numbers`."""
        columns = []
        spans = self._spans if rows.all() else self._spans.compress(rows, axis=2)
        for place, cells in zip(self._places, spans, strict=True):
            column = self._lines.numbers(cells, mark) if place in numbers else None
            columns.append(self._lines.text(cells, _UNQUOTED) if column is None else column)
        return columns


@cache
def _openings() -> tuple[Any, Any]:
    folded = bytes(range(256)).lower().replace(b"-", b" ")
    return word_tree((opening.encode() for opening in LABEL_OPENINGS), folded)


@jitable
def _has_stem(data: Any, at: int) -> int:
    found = matches(data, at, _STEM[0], _CASE_BIT)
    for place in range(1, len(_STEM)):
        found &= matches(data, at, _STEM[place], _CASE_BIT) >> place
    return found


@jitable
def _opens_a_label(data: Any, at: int, steps: Any, endings: Any) -> bool:
    node = ROOT
    while node != DEAD and endings[np.uint64(node)] < 0:
        node, at = steps[np.uint64(node), byte_at(data, at)], at + 1
    return node != DEAD


@jitable
def _between_quotes(quotes: int, inside: int) -> int:
    """Each bit from an opening quote up to its closing one. `inside` is 1 if a quote is open."""
    bits = quotes ^ inside
    for power in range(6):
        bits ^= bits << (1 << power)
    return bits


@jitable
def _split_line(
    data: Any, start: int, end: int, separator: int, last_cell: int, gaps: Any
) -> tuple[int, int, int]:
    """Notes the place of the gap before each cell, as far as the one after `last_cell`. Gives
    the number of cells (0 for a stray quote), the first letter's place, and a stem's bits."""
    cells, letter, stems = 1, end, 0
    inside, may_open, stray = 0, 1, 0
    gaps[0], at = start - 1, start
    while at < end:
        within = (1 << min(end - at, _STEP)) - 1
        separators, quotes = matches(data, at, separator, 0), matches(data, at, _QUOTE, 0)
        stems |= _has_stem(data, at) & within
        letters = matches(data, at, _AT_SIGN, 0x3F) & ~separators & within  # from @ to DEL
        if letter == end and letters:
            letter = at + lowest_bit(letters)
        edges = separators | quotes  # what may come before an opening quote or after a closing one
        if inside or quotes & within:
            quoted = _between_quotes(quotes & within, inside)
            may_close = edges >> 1 | 1 << min(end - at - 1, _STEP)
            stray |= quotes & within & (quoted & ~(edges << 1 | may_open) | ~quoted & ~may_close)
            separators, inside = separators & ~quoted, quoted >> _STEP & 1
        separators, may_open = separators & within, edges >> (_STEP - 1) & 1
        while separators and cells <= last_cell + 1:
            gaps[np.uint64(cells)] = at + lowest_bit(separators)
            cells, separators = cells + 1, separators & (separators - 1)
        while separators:
            cells, separators = cells + 1, separators & (separators - 1)
        at += _STEP
    if cells <= last_cell + 1:
        gaps[np.uint64(cells)] = end
    return 0 if stray or inside else cells, letter, stems


@jitable
def _cell(data: Any, gaps: Any, place: int) -> tuple[int, int]:
    """Where it starts and ends, without its quotes."""
    start, end = int(gaps[np.uint64(place)]) + 1, int(gaps[np.uint64(place + 1)])
    quoted = int(byte_at(data, start) == _QUOTE)
    return start + quoted, end - quoted


@jitable
def _is_text(data: Any, start: int, end: int, text: Any) -> bool:
    at = 0
    while at < len(text) == end - start and byte_at(data, start + at) == byte_at(text, at):
        at += 1
    return at == len(text) == end - start


@jitable
def _scan_row(data: Any, start: int, end: int, line: int, spans: Any, gaps: Any, table: Any) -> int:
    separator, fewest, most, last_cell, places, first_name, steps, endings = table
    end -= int(end > start and byte_at(data, end - 1) == _RETURN)
    cells, letter, stems = _split_line(data, start, end, separator, last_cell, gaps)
    fits = fewest <= cells <= most or (cells == most + 1 and byte_at(data, end - 1) == separator)
    if not fits or end - start < cells:  # or it has nothing but separators
        return _ODD
    for field in range(len(places)):
        opening, closing = _cell(data, gaps, places[field])
        note_span(spans, field, line, opening, closing)
    opening, closing = _cell(data, gaps, 0)
    if byte_at(data, start) == _MARK_START or _is_text(data, opening, closing, first_name):
        return _SUSPECT  # another file may begin here
    return _SUSPECT if stems or _opens_a_label(data, letter, steps, endings) else ROW


@jitable
def _copy_unquoted(data: Any, start: int, end: int, room: Any, size: int) -> int:
    """Copy a quoted cell's text into `room`, turning each doubled quote into one."""
    while start < end:
        quotes = matches(data, start, _QUOTE, 0)
        stop = min(end, start + (lowest_bit(quotes) + 1 if quotes else WINDOW))
        size = copy_bytes(data, start, stop, room, size)
        start = stop + int(byte_at(data, stop - 1) == _QUOTE)
    return size


_KERNEL = scanner(_scan_row, _LINES_WORTH_LOADING)
_UNQUOTED = copier(_copy_unquoted)
