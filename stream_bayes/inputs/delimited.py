"""Reads CSV and its kin: plain lines in bulk, and the others one by one."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.bulk import PolarsLines, ScannedLines, split_lines
from stream_bayes.inputs.cells import HEADER_WITHIN_LINES, find_header, split_cells
from stream_bayes.inputs.layout import line_ends
from stream_bayes.inputs.lines import (
    CUT_LINE,
    Parsed,
    as_series,
    as_written,
    interleave,
    lines_at,
    why_unreadable,
)
from stream_bayes.inputs.marks import DecimalMark
from stream_bayes.inputs.names import find_columns
from stream_bayes.inputs.rows import BlockRows, RowRules
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.inputs.subheader import Subheader
from stream_bayes.inputs.totals import (
    MOST_ROWS_SUMMED,
    OBJECTION,
    Label,
    OtherSums,
    RunningSums,
    is_further_statistic,
    label_of,
)
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Ids, State

_SMALLEST_BULK = 8 << 10  # below this many bytes, Polars takes longer to start than Python to end


class TableReader:
    """Finds the header, and hands the lines below it to a `_Table`."""

    def __init__(self, settings: TextFormat, needs: Needs, origin: str, state: State) -> None:
        self._settings, self._needs, self._origin = settings, needs, origin
        self._table = _Table(settings, needs, origin, state) if state else None

    def state(self) -> State:
        return self._table.state() if self._table else {}

    def scan(self, block: bytes) -> "_Scanned | None":
        return self._table.scan(block) if self._table else None

    def parse(self, block: bytes, first_line: int, final: bool, scanned: Any = None) -> Parsed:
        if self._table:
            return self._table.parse(block, first_line, final, scanned)
        head = block.split(b"\n", HEADER_WITHIN_LINES)[:-1]
        lines = [line.decode(errors="surrogateescape") for line in head]
        try:
            header = find_header(
                lines, self._needs.columns, self._settings.separator, self._origin, final
            )
        except InputError:
            self._require_text(head[:30], first_line)
            raise
        if header is None:
            self._require_text([line for line in head if line == CUT_LINE], first_line)
            return Parsed(None, 0, block.count(b"\n"))
        above = header.first_line + header.lines
        self._require_text(head[:above], first_line)
        state = {"header": header.names, "separator": header.separator, "at_top": 0}
        self._table = _Table(self._settings, self._needs, self._origin, state, from_the_top=True)
        body = block[sum(map(len, head[:above])) + above :]
        parsed = self._table.parse(body, first_line + above, final)
        return Parsed(parsed.batch, parsed.lines + above, parsed.lines_left)

    def _require_text(self, lines: list[bytes], first_line: int) -> None:
        for number, line in enumerate(lines, first_line):
            if b"\0" in line or as_series(line) is None:
                reason = why_unreadable(line, self._settings.encoding)
                raise InputError(f"{printable(self._origin)}, line {number}: {reason}.") from None


class _Scanned(NamedTuple):
    lines: PolarsLines | ScannedLines
    columns: list[pl.Series] | None  # if every line is plain
    mark: str | None  # the decimal mark by which they were read


@dataclass
class _Block:
    """A block's lines, and the rows that they gave."""

    text: bytes
    count: int
    frame: pl.DataFrame
    places: Ids | None = None  # each row's line, from 0, unless every line is a row
    singles: BlockRows = field(default_factory=BlockRows)

    def whole_rows(self, indices: Ids) -> list[str]:
        starts, ends = self.places_of(indices), line_ends(self.text)
        rows = lines_at(self.text, ends, starts)
        for index, start in enumerate(starts.tolist() if self.singles.spans else ()):
            if span := self.singles.spans.get(start):
                rows[index] = b"\n".join(lines_at(self.text, ends, start + np.arange(span)))
        return [as_written(row) for row in rows]

    def places_of(self, indices: Ids) -> Ids:
        return indices if self.places is None else self.places[indices]

    def keep(self, rows: Flags) -> None:
        self.frame = self.frame.filter(pl.Series(rows))
        self.places = self.places_of(np.flatnonzero(rows))


class _Table:
    def __init__(
        self,
        settings: TextFormat,
        needs: Needs,
        origin: str,
        state: State,
        from_the_top: bool = False,
    ) -> None:
        self._settings, self._needs, self._origin = settings, needs, origin
        self._header: list[str] = state["header"]
        self._separator: str = state["separator"]
        self._decimal = DecimalMark(settings.decimal or state.get("decimal"), self._separator)
        places = find_columns(needs.columns, self._header, origin)
        self._places = dict(zip(needs.columns, places, strict=True))
        as_text = {place for name, place in self._places.items() if name not in needs.numeric}
        self._number_places = set(places) - as_text
        self._rules = RowRules(self._header, self._separator, self._number_places, settings)
        self._subheader = Subheader(
            self._header, self._rules, self._number_places, needs.missing, settings, origin, state
        )
        first_named = next(at for at, name in enumerate(self._header) if name.strip())
        self._label_places = {first_named, *as_text} - self._number_places
        self._rows_to_sum = MOST_ROWS_SUMMED if from_the_top and settings.totals != "keep" else 0
        self._sums = RunningSums(sorted(needs.numeric))
        self._other_sums = OtherSums(set(range(len(self._header))) - set(places))
        self._after_average: bool = state.get("after_average", False)

    def state(self) -> State:
        layout: State = {"header": self._header, "separator": self._separator}
        layout |= {"after_average": True} if self._after_average else {}
        return layout | {"decimal": self._decimal.mark} | self._subheader.state()

    def scan(self, text: bytes) -> _Scanned | None:
        # Labels are told by their letters, which the separator must not be taken for.
        if len(text) < _SMALLEST_BULK or self._separator.isalpha():
            return None
        lines = split_lines(text, self._rules, list(self._places.values()))
        mark = self._decimal.mark
        columns = None if lines.odd.any() else lines.columns(~lines.odd, self._number_places, mark)
        return _Scanned(lines, columns, mark)

    def parse(
        self, given: bytes, first_line: int, final: bool, scanned: _Scanned | None = None
    ) -> Parsed:
        text, held = self._subheader.clear(given, first_line, final)
        if not scanned or text != given:
            scanned = self.scan(text)
        block = self._in_bulk(text, scanned, final) if scanned else self._one_by_one(text, final)
        malformed = [
            Refusal(self._origin, first_line + place, reason, row=row)
            for place, reason, row in block.singles.refused
        ]
        doubted = self._without_totals(block, self._further_statistics(block), first_line)
        doubted += self._rewrite_numbers(block, first_line)
        doubted += self._without_totals(block, self._summing_rows(block), first_line)
        if doubted:
            malformed = sorted(malformed + doubted, key=lambda refusal: refusal.line)
        lines = first_line if block.places is None else block.places + first_line
        batch = Batch(
            block.frame, self._origin, lines, malformed=malformed, whole_rows=block.whole_rows
        )
        left = block.singles.lines_left
        has_rows = len(block.frame) or malformed
        return Parsed(batch if has_rows else None, block.count - left, left + held)

    def _rewrite_numbers(self, block: _Block, first_line: int) -> list[Refusal]:
        """Give the numbers decimal points, and take out the rows whose mark is in doubt."""
        numbers = [c for c in block.frame if c.name in self._needs.numeric and c.dtype == pl.String]
        refusals, kept = [], np.ones(len(block.frame), bool)
        for old, (new, doubtful) in zip(numbers, self._decimal.rewrite(numbers), strict=True):
            if new is not old:
                block.frame.replace_column(block.frame.get_column_index(old.name), new)
            if doubtful is not None and len(rows := np.flatnonzero(doubtful & kept)):
                kept[rows] = False
                lines, reason = block.places_of(rows) + first_line, self._decimal.objection()
                found = zip(lines.tolist(), old.gather(rows), block.whole_rows(rows), strict=True)
                refusals += [
                    Refusal(self._origin, n, reason, old.name, cell, row) for n, cell, row in found
                ]
        if refusals:
            block.keep(kept)
        return refusals

    def _further_statistics(self, block: _Block) -> list[int]:
        """The rows such as Min, Max and Count that follow an average."""
        starts = [-1] * self._after_average + block.singles.averages
        if not starts:
            return []
        count, found = len(block.frame), list[int]()
        rows = np.unique(np.searchsorted(block.places_of(np.arange(count)), starts))
        self._after_average = False
        while len(rows):
            self._after_average |= count in rows
            rows = rows[rows < count]
            rows = rows[np.array([*map(is_further_statistic, block.whole_rows(rows))], bool)]
            found += rows.tolist()
            rows = np.setdiff1d(rows + 1, found)
        return sorted(found)

    def _summing_rows(self, block: _Block) -> list[int]:
        """The rows that have no total's label, but hold the sums of those above them."""
        count = len(block.frame)
        self._rows_to_sum -= count
        if self._rows_to_sum < 0 or not count:
            return []
        rows = replace(block)  # as it is now, with its totals

        def cells_of(indices: Iterable[int]) -> list[list[str]]:
            texts = rows.whole_rows(np.array(indices))
            return [split_cells(row.removeprefix("\ufeff"), self._separator) or [] for row in texts]

        def label(index: int) -> Label:
            (cells,) = cells_of([index])
            return label_of(cells, self._label_places) if cells else Label.DATA

        found = self._sums.totals(block.frame, label)
        self._other_sums.add(lambda: cells_of(range(count)), len(block.text))
        (last,) = cells_of([count - 1])
        if found or not last or re.search(r"\d", last[0]) or label(count - 1) is Label.DATA:
            return found
        return [count - 1] if self._other_sums.are_in(last) else []

    def _without_totals(self, block: _Block, totals: list[int], first_line: int) -> list[Refusal]:
        if not totals:
            return []
        rows = np.array(totals, np.int64)
        found = zip(block.places_of(rows).tolist(), block.whole_rows(rows), strict=True)
        refusals = [Refusal(self._origin, first_line + at, OBJECTION, row=row) for at, row in found]
        block.keep(~np.isin(np.arange(len(block.frame)), rows))
        return [] if self._settings.totals == "skip" else refusals

    def _one_by_one(self, text: bytes, final: bool) -> _Block:
        lines = _decoded(text)
        rows = self._rules.read(lines, range(len(lines)), final)
        return _Block(text, len(lines), self._frame_of(rows), np.array(rows.places, np.int64), rows)

    def _frame_of(self, rows: BlockRows) -> pl.DataFrame:
        cells, rows.cells = rows.cells, []
        columns = [[row[place] or None for row in cells] for place in self._places.values()]
        return self._frame([pl.Series(column, dtype=pl.String) for column in columns], len(cells))

    def _frame(self, columns: list[pl.Series], count: int) -> pl.DataFrame:
        """A run that only counts rows needs no column."""
        return pl.DataFrame(dict(zip(self._places, columns, strict=True)) or None, height=count)

    def _in_bulk(self, text: bytes, scanned: _Scanned, final: bool) -> _Block:
        lines, columns, mark = scanned
        plain, singles = ~lines.odd, BlockRows()
        if len(odd := np.flatnonzero(lines.odd)):
            singles = self._rules.read(_Texts(text, lines.ends), odd.tolist(), final)
            # What looks like a row may be part of a quoted cell.
            plain[len(plain) - singles.lines_left :] = False
            for start, span in singles.spans.items():
                plain[start : start + span] = False
        if columns is None or mark != self._decimal.mark:
            numbers = () if singles.cells else self._number_places
            columns = lines.columns(plain, numbers, self._decimal.mark)
        frame = self._frame(columns, int(np.count_nonzero(plain)))
        if not len(odd):
            return _Block(text, len(plain), frame)
        merged = interleave(frame, plain, self._frame_of(singles), singles.places)
        return _Block(text, len(plain), *merged, singles)


class _Texts(Sequence[str]):
    """A block's lines, each decoded only if it is asked for."""

    def __init__(self, block: bytes, ends: Ids) -> None:
        self._block, self._starts = block, np.append(0, ends + 1).data

    def __len__(self) -> int:
        return len(self._starts) - 1

    def __getitem__(self, at: Any) -> Any:
        if isinstance(at, slice):
            return _decoded(self._block[self._starts[at.start] : self._starts[at.stop]])
        line = self._block[self._starts[at] : self._starts[at + 1] - 1]
        return line.decode(errors="surrogateescape")


def _decoded(text: bytes) -> list[str]:
    return text.decode(errors="surrogateescape").split("\n")[:-1]
