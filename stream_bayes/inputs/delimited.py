"""Reads CSV and its kin: regular lines in bulk with Polars, and the others one by one."""

import re
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.cells import HEADER_WITHIN_LINES, OpenQuote, find_header, split_cells
from stream_bayes.inputs.layout import beyond_ascii, lay_out
from stream_bayes.inputs.lines import (
    CUT_LINE,
    LONGEST_LINE,
    Parsed,
    TextFormat,
    as_series,
    as_written,
    interleave,
    line_ends,
    lines_at,
    why_unreadable,
)
from stream_bayes.inputs.marks import DecimalMark
from stream_bayes.inputs.names import find_columns
from stream_bayes.text import printable
from stream_bayes.types import Flags, Ids, State

LINES_IN_A_RECORD = 10_000
_SMALLEST_BULK = 8 << 10  # below this many bytes, Polars takes longer to start than Python to end
_TOTALS = "(?:(?:grand|sub|class|overall)[ -]?)?(?:total[se]?|sum|summe|gesamt|average|mean)"
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")
_NOT_TEXT = re.compile("[\udc80-\udcff]")
_STRAY_QUOTE = (
    'has a quote that does not close at the end of a cell. In a quoted cell, write " as ""'
)


@dataclass
class _Singles:
    """What reading lines one by one gave. Places count the block's lines from 0."""

    rows: list[list[str]] = field(default_factory=list)
    places: list[int] = field(default_factory=list)
    spans: dict[int, int] = field(default_factory=dict)  # of the records with several lines
    refused: list[tuple[int, str, str]] = field(default_factory=list)
    lines_left: int = 0


class TableReader:
    """Finds the header, and hands the lines below it to a `_Table`."""

    def __init__(self, settings: TextFormat, needs: Needs, origin: str, state: State) -> None:
        self._settings, self._needs, self._origin = settings, needs, origin
        self._table = _Table(settings, needs, origin, state) if state else None

    def state(self) -> State:
        return self._table.state() if self._table else {}

    def parse(self, block: bytes, first_line: int, final: bool) -> Parsed:
        if self._table:
            return self._table.parse(block, first_line, final)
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
        state = {"header": header.names, "separator": header.separator}
        self._table = _Table(self._settings, self._needs, self._origin, state)
        body = block[sum(map(len, head[:above])) + above :]
        parsed = self._table.parse(body, first_line + above, final)
        return Parsed(parsed.batch, parsed.lines + above, parsed.lines_left)

    def _require_text(self, lines: list[bytes], first_line: int) -> None:
        for number, line in enumerate(lines, first_line):
            if b"\0" in line or _NOT_TEXT.search(line.decode(errors="surrogateescape")):
                reason = why_unreadable(line, self._settings.encoding)
                raise InputError(f"{printable(self._origin)}, line {number}: {reason}.") from None


class _Table:
    def __init__(self, settings: TextFormat, needs: Needs, origin: str, state: State) -> None:
        self._settings, self._needs, self._origin = settings, needs, origin
        self._header: list[str] = state["header"]
        self._separator: str = state["separator"]
        self._decimal = DecimalMark(settings.decimal or state.get("decimal"), self._separator)
        self._places = dict(
            zip(needs.columns, find_columns(needs.columns, self._header, origin), strict=True)
        )
        self._number_places = {self._places[name] for name in needs.numeric} - {
            place for name, place in self._places.items() if name not in needs.numeric
        }
        self._width = len(self._header)
        self._named_width = max(at for at, name in enumerate(self._header, 1) if name.strip())
        self._typed_failures = 0

    def state(self) -> State:
        return {"header": self._header, "separator": self._separator, "decimal": self._decimal.mark}

    def parse(self, block: bytes, first_line: int, final: bool) -> Parsed:
        bulk = self._in_bulk(block, final) if len(block) >= _SMALLEST_BULK else None
        if bulk:
            frame, places, singles, count = bulk
        else:
            lines = block.split(b"\n")[:-1]
            count = len(lines)
            singles = self._one_by_one(lines, list(range(count)), count, final)
            frame, places = self._frame_of(singles), np.array(singles.places, np.int64)
        malformed = [
            Refusal(self._origin, first_line + place, reason, row=row)
            for place, reason, row in singles.refused
        ]

        def whole_rows(indices: Ids) -> list[str]:
            starts, ends = indices if places is None else places[indices], line_ends(block)
            rows = lines_at(block, ends, starts)
            for index, start in enumerate(starts.tolist() if singles.spans else ()):
                if span := singles.spans.get(start):
                    rows[index] = b"\n".join(lines_at(block, ends, start + np.arange(span)))
            return [as_written(row) for row in rows]

        frame, doubts = self._with_points(frame)
        if doubts:
            places = np.arange(len(frame)) if places is None else places
            kept = np.ones(len(frame), bool)
            for name, doubtful in doubts.items():
                rows = np.flatnonzero(doubtful & kept)
                kept[rows] = False
                numbers, reason = (places[rows] + first_line).tolist(), self._decimal.objection()
                malformed += [
                    Refusal(self._origin, number, reason, name, cell, row)
                    for number, cell, row in zip(
                        numbers, frame[name].gather(rows), whole_rows(rows), strict=True
                    )
                ]
            malformed.sort(key=lambda refusal: refusal.line)
            frame, places = frame.filter(pl.Series(kept)), places[kept]

        numbering = first_line if places is None else places + first_line
        batch = Batch(frame, self._origin, numbering, malformed=malformed, whole_rows=whole_rows)
        return Parsed(
            batch if len(frame) or malformed else None,
            count - singles.lines_left,
            singles.lines_left,
        )

    def _with_points(self, frame: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, Flags]]:
        columns = {name: frame[name] for name in self._needs.columns}
        numbers = [
            column
            for name, column in columns.items()
            if name in self._needs.numeric and column.dtype == pl.String
        ]
        doubts, changed = {}, False
        for old, (new, doubtful) in zip(numbers, self._decimal.rewrite(numbers), strict=True):
            columns[old.name], changed = new, changed or new is not old
            if doubtful is not None and doubtful.any():
                doubts[old.name] = doubtful
        return pl.DataFrame(columns) if changed else frame, doubts

    # In bulk

    def _in_bulk(
        self, block: bytes, final: bool
    ) -> tuple[pl.DataFrame, Ids | None, _Singles, int] | None:
        """Rows, their places, and the count of lines. None leaves the block to `_one_by_one`."""
        text = as_series(block)
        suspects = (
            []
            if text is not None and not self._has_suspects(text)
            else [match.start() for match in self._suspect_lines.finditer(block)]
        )
        codes, frame = np.frombuffer(block, np.uint8), None
        last = next((n for n, place in self._places.items() if place == self._width - 1), None)
        if text is not None and last and not suspects and b'"' not in block:
            # If no row is short, then with this many separators none is long.
            count = int(np.count_nonzero(codes == ord("\n")))
            if np.count_nonzero(codes == ord(self._separator)) == count * (self._width - 1):
                frame = self._read_regular(block, count)
                if frame is not None and not frame[last].has_nulls():
                    return frame, None, _Singles(), count

        odd, ends = self._odd_lines(block, codes)
        odd[np.searchsorted(ends, suspects)] = True
        if text is None:
            odd |= beyond_ascii(block, ends)
        count = len(ends)
        if not odd.any():
            frame = self._read_regular(block, count) if frame is None else frame
            return None if frame is None else (frame, None, _Singles(), count)

        places = np.flatnonzero(odd)
        if len(places) > count // 2:
            return None
        singles = self._one_by_one(lines_at(block, ends, places), places.tolist(), count, final)
        if singles.lines_left and not odd[-singles.lines_left :].all():
            return None
        regular = codes[np.repeat(~odd, np.diff(ends, prepend=-1))].tobytes()
        if (frame := self._read_regular(regular, count - len(places), not singles.rows)) is None:
            return None
        return *interleave(frame, ~odd, self._frame_of(singles), singles.places), singles, count

    def _odd_lines(self, block: bytes, codes: np.ndarray) -> tuple[Flags, Ids]:
        layout = lay_out(block, self._separator)
        ends, cells = layout.ends, layout.separators + 1
        last_byte = ends - 1
        if b"\r" in block:
            last_byte -= codes.take(last_byte) == ord("\r")
        odd = layout.doubtful | (cells < self._named_width)
        if (long := cells > self._width).any():
            trailing = (cells == self._width + 1) & (codes.take(last_byte) == ord(self._separator))
            odd |= long & ~trailing
        odd[0] |= last_byte[0] + 1 < cells[0] or block.startswith("\ufeff".encode())
        odd[1:] |= last_byte[1:] - ends[:-1] < cells[1:]  # nothing but separators
        return odd, ends

    def _read_regular(self, block: bytes, count: int, typed: bool = True) -> pl.DataFrame | None:
        attempts: list[type[pl.DataType]] = [pl.String]
        if typed and self._number_places and self._typed_failures < 3:
            # Whole numbers read the same under either decimal mark.
            attempts.insert(0, pl.Float64 if self._decimal.mark == "." else pl.Int64)
        for number_type in attempts:
            schema = {
                str(place): number_type if place in self._number_places else pl.String
                for place in range(self._width)
            }
            try:
                frame = pl.read_csv(
                    block,
                    has_header=False,
                    separator=self._separator,
                    schema=schema,
                    columns=sorted(set(self._places.values())),
                    truncate_ragged_lines=True,
                    extra_columns="ignore",
                    missing_columns="insert",
                )
            except (pl.exceptions.PolarsError, OSError):
                self._typed_failures += 1
                continue
            if len(frame) == count:
                return pl.DataFrame({name: frame[str(at)] for name, at in self._places.items()})
        return None

    def _has_suspects(self, text: pl.Series) -> bool:
        hint = f"(?i-u:total|sum|gesamt|average|mean)|{pl.escape_regex(self._header_word)}"
        return bool(text.str.contains(hint)[0] and text.str.contains(self._suspect_pattern)[0])

    @cached_property
    def _header_word(self) -> str:
        """Text that every repeat of the header holds."""
        return max(re.split('["\r\n]', "\n".join(self._header)), key=len)

    @cached_property
    def _suspect_pattern(self) -> str:
        """Matches at least the lines that are totals or repeat the header."""
        gap = f"\\x{ord(self._separator):02x}"
        names = [
            "[^\\n]*".join(re.findall("[A-Za-z0-9]+|(?<=.)$|^(?=[^A-Za-z0-9])", name))
            for name in self._header[: min(self._named_width, 3)]
        ]
        header = f'[" ]*{gap}[" ]*'.join(names)
        return f'(?m)^(?:[-+0-9.," {gap}]*(?i:{_TOTALS})\\b|[^A-Za-z0-9\\n]*{header})'

    @cached_property
    def _suspect_lines(self) -> re.Pattern[bytes]:
        return re.compile(self._suspect_pattern.encode())

    # One by one

    def _one_by_one(
        self, lines: list[bytes], places: list[int], count: int, final: bool
    ) -> _Singles:
        """Read some of a block's `count` lines. Stops at a record that needs a line not given."""
        texts = b"\n".join(lines).decode(errors="surrogateescape").split("\n") if lines else []
        singles, at = _Singles(), 0
        while at < len(texts):
            record, span = texts[at], 1
            try:
                cells = split_cells(record, self._separator)
            except OpenQuote:
                found = self._long_record(texts, places, at, count if final else -1)
                if found is None:
                    singles.lines_left = count - places[at]
                    break
                cells, span = found
                record = "\n".join(texts[at : at + span])
            if not record.isascii() and _NOT_TEXT.search(record):
                verdict = why_unreadable(b"".join(lines[at : at + span]), self._settings.encoding)
            else:
                verdict = self._verdict(record, cells)
            if verdict:
                row = as_written(b"\n".join(lines[at : at + span]))
                singles.refused.append((places[at], verdict, row))
            elif verdict is None and cells:
                singles.rows.append(cells)
                singles.places.append(places[at])
                if span > 1:
                    singles.spans[places[at]] = span
            at += span
        return singles

    def _verdict(self, record: str, cells: list[str] | None) -> str | None:
        """Why this record is refused; "" if it is to be passed over; None if it is a row."""
        if cells is None or not self._fits(cells):
            if record.startswith("#") or not record.strip(f" \t\r{self._separator}"):
                return ""
            if cells is None:
                return _STRAY_QUOTE
            count = f"{len(cells)} cell{'s' * (len(cells) > 1)}"
            hint = f". Quote a value that holds {self._separator!r}" * (len(cells) > self._width)
            return f"has {count} where the header has {self._named_width}{hint}"
        if not record.removesuffix("\r").strip(self._separator):
            return ""
        if self._header_word in record and self._is_header(cells):
            return ""
        if self._settings.totals != "keep" and self._totals_row.match(record):
            if self._settings.totals == "skip":
                return ""
            return "looks like a totals row. Delete it, or set `totals` to skip or keep"
        return None

    def _fits(self, cells: list[str]) -> bool:
        return len(cells) >= self._named_width and (
            len(cells) <= self._width or not "".join(cells[self._width :]).strip()
        )

    def _is_header(self, cells: list[str]) -> bool:
        width = self._named_width
        return width > 1 and [cells[0].lstrip("\ufeff"), *cells[1:width]] == self._header[:width]

    @cached_property
    def _totals_row(self) -> re.Pattern[str]:
        """The first cell that is neither blank nor a number is a label such as Total."""
        gap = re.escape(self._separator)
        return re.compile(rf'(?:[-+0-9.," {gap}]*{gap})?[" ]*{_TOTALS}:?[" ]*{gap}', re.IGNORECASE)

    def _long_record(
        self, texts: list[str], places: list[int], start: int, end: int
    ) -> tuple[list[str] | None, int] | None:
        """The cells and lines of a record whose first line ends in an open quote.

        The quote is stray, and costs that line alone, unless it closes to give a record that fits
        before lines follow that are plainly rows. None if more lines are needed to tell.
        """
        stray, size, plain_rows = (None, 1), 0, 0
        for at in range(start + 1, start + LINES_IN_A_RECORD):
            following = places[start] + at - start
            if at == len(texts) or places[at] != following:
                return stray if following == end else None
            line = texts[at]
            plain_rows = plain_rows + 1 if self._is_plain_row(line) else 0
            size += len(line)
            if plain_rows >= (1 if self._number_places else 5) or size > LONGEST_LINE:
                break
            try:
                if '"' in line:
                    if split_cells('"' + line, self._separator) is None:
                        break
                    cells = split_cells("\n".join(texts[start : at + 1]), self._separator)
                    return (cells, at + 1 - start) if cells and self._fits(cells) else stray
            except OpenQuote:
                continue
        return stray

    def _is_plain_row(self, line: str) -> bool:
        cells = line.split(self._separator)
        return (
            '"' not in line
            and self._named_width > 1
            and self._fits(cells)
            and all(_NUMBER.fullmatch(cells[place]) for place in self._number_places)
        )

    def _frame_of(self, singles: _Singles) -> pl.DataFrame:
        return pl.DataFrame(
            [
                pl.Series(name, [row[place] or None for row in singles.rows], pl.String)
                for name, place in self._places.items()
            ]
        )
