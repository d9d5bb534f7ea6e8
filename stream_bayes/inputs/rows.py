"""Reads a table's lines one by one. These rules decide what is a row; reading in bulk follows."""

import re
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from stream_bayes.inputs.cells import OpenQuote, split_cells
from stream_bayes.inputs.lines import LONGEST_LINE, as_written, why_unreadable
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.inputs.totals import LABEL_WORDS, OBJECTION, is_average, labelled_total

LINES_IN_A_RECORD = 1 << 17  # no cell that Python's csv module reads by default has more
OPEN_QUOTE_SECONDS = 3.0
_LONGER_FOR_PROSE = 10  # times, where the lines behind the quote could as well be a cell's text
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")
_NOT_TEXT = re.compile("[\udc80-\udcff]")
_STRAY_QUOTE = 'has a quote that does not close at the end of a cell. In quotes, write " as ""'
_Record = tuple[list[str] | None, int]  # its cells, unless a quote is stray, and its lines


@dataclass
class BlockRows:
    """Places count a block's lines from 0."""

    cells: list[list[str]] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    spans: dict[int, int] = field(default_factory=dict)  # of the records with several lines
    refused: list[tuple[int, str, str]] = field(default_factory=list)  # place, reason and text
    averages: list[int] = field(default_factory=list)  # totals rows, whether refused or skipped
    lines_left: int = 0


class RowRules:
    def __init__(
        self, header: list[str], separator: str, number_places: set[int], settings: TextFormat
    ) -> None:
        self.separator, self._number_places, self._settings = separator, number_places, settings
        self.width = len(header)
        self.named_width = max(at for at, name in enumerate(header, 1) if name.strip())
        self._names, self.first_name = header[: self.named_width], header[0]
        self._open_since: float | None = None  # when rows began to wait behind an open quote

        # These patterns suit both Python and Polars.
        totals = labelled_total(separator)
        self._totals = re.compile(totals if self.width > 1 else "(?!)", re.ASCII)
        words = re.findall("[A-Za-z0-9]+", " ".join(self._names))[:5]
        repeat = "[^A-Za-z0-9\\n]*".join(["", *words]) if words else "[^A-Za-z0-9\\n]*$"
        # It matches at least the totals, and the lines that repeat the header or begin a file.
        self.suspect_lines = f"(?m)^(?:{totals}|{repeat}|\ufeff)"
        self.suspect_words = f"{LABEL_WORDS}|\ufeff|{'[^a-z0-9]*'.join(words).lower()}"

    def read(self, texts: Sequence[str], places: Iterable[int], final: bool) -> BlockRows:
        """Read the records that start on these of a block's lines, up to one that must wait."""
        rows, done = BlockRows(), 0
        for at in places:
            if at < done:
                continue
            if (found := self.record_at(texts, at, final)) is None:
                rows.lines_left = len(texts) - at
                return rows
            (cells, span), self._open_since = found, None
            written = "\n".join(texts[at : at + span]) if span > 1 else texts[at]
            record, done = written.removeprefix("\ufeff"), at + span
            verdict: str | None
            if not record.isascii() and _NOT_TEXT.search(record):
                verdict = why_unreadable(_as_bytes(record), self._settings.encoding)
            else:
                verdict = self._verdict(record, cells)
            if verdict in ("", OBJECTION) and is_average(record) and self._totals.match(record):
                rows.averages.append(at)
            if span > 1:
                rows.spans[at] = span
            if verdict:
                rows.refused.append((at, verdict, as_written(_as_bytes(written))))
            elif verdict is None and cells:
                rows.cells.append(cells)
                rows.places.append(at)
        return rows

    def is_row(self, record: str, cells: list[str] | None) -> bool:
        return self._verdict(record, cells) is None

    def is_total(self, record: str, cells: list[str]) -> bool:
        if not self._totals.match(record):
            return False
        # The pattern takes a separator between quotes for the end of a cell.
        apart = (re.sub(f'["\n{re.escape(self.separator)}]', "_", cell) for cell in cells)
        return bool(self._totals.match(self.separator.join(apart)))

    def is_comment(self, record: str, cells: list[str] | None) -> bool:
        return record.startswith("#") and (cells is None or not self._fits(cells))

    def is_header(self, cells: list[str] | None) -> bool:
        return self.named_width > 1 and (cells or [])[: self.named_width] == self._names

    def _verdict(self, record: str, cells: list[str] | None) -> str | None:
        """Why this record is refused; "" if it is to be passed over; None if it is a row."""
        fits = cells is not None and self._fits(cells)
        if not fits and (record.startswith("#") or not record.strip(f" \t\r{self.separator}")):
            return ""
        if cells is None:
            return _STRAY_QUOTE
        is_blank = not cells[0] and not record.removesuffix("\r").strip(self.separator)
        if fits and (is_blank or self.is_header(cells)):
            return ""
        if self._settings.totals != "keep" and self.is_total(record, cells):
            return "" if self._settings.totals == "skip" else OBJECTION
        if fits:
            return None
        count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
        hint = f". Quote a value that holds {self.separator!r}" * (len(cells) > self.width)
        return f"has {count} where the header has {self.named_width}{hint}"

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.named_width and (
            len(cells) <= self.width or not "".join(cells[self.width :]).strip()
        )

    def record_at(self, texts: Sequence[str], start: int, final: bool) -> _Record | None:
        """The record that starts on this line. None if more lines are needed."""
        try:
            return split_cells(texts[start].removeprefix("\ufeff"), self.separator), 1
        except OpenQuote:
            return self._long_record(texts, start, final)

    def _long_record(self, texts: Sequence[str], start: int, final: bool) -> _Record | None:
        """An open quote is stray, and costs its line alone, unless it closes to give a row."""
        stray, size, cells_opened = (None, 1), 0, 1
        for at in range(start + 1, start + LINES_IN_A_RECORD):
            if at == len(texts):
                return stray if final or self._has_waited(texts[start + 1 : at]) else None
            line = texts[at]
            if (size := size + len(line)) > LONGEST_LINE:
                break
            try:
                if '"' in line:
                    # This line alone shows if the record goes on, which spares splitting it all.
                    if at > start + 1 and split_cells('"' + line, self.separator) is None:
                        break
                    record = "\n".join(texts[start : at + 1]).removeprefix("\ufeff")
                    cells = split_cells(record, self.separator)
                    return (cells, at + 1 - start) if cells and self._fits(cells) else stray
            except OpenQuote:
                cells_opened += '"' in line.replace('""', "")
                if cells_opened > self.width:
                    break
        return stray

    def _has_waited(self, lines: Sequence[str]) -> bool:
        """A writer ends a record promptly, so a live feed's rows need not wait for the limit."""
        if any(map(self._is_plain_row, lines)):
            patience = OPEN_QUOTE_SECONDS
        elif any(self._fits(line.split(self.separator)) for line in lines):
            patience = OPEN_QUOTE_SECONDS * _LONGER_FOR_PROSE
        else:
            return False
        self._open_since = self._open_since or time.monotonic()
        return time.monotonic() - self._open_since > patience

    def _is_plain_row(self, line: str) -> bool:
        cells = line.split(self.separator)
        return (
            '"' not in line
            and self.named_width > 1
            and self._fits(cells)
            and all(_NUMBER.fullmatch(cells[place]) for place in self._number_places)
        )


def _as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")
