"""Turns a workbook's sheet into CSV text, so that one set of table rules reads both."""

import io
import zipfile
from dataclasses import dataclass
from typing import Literal

import fastexcel
import numpy as np
import polars as pl

from stream_bayes.errors import InputError, suggestion
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.cells import HEADER_WITHIN_LINES, Header, find_header
from stream_bayes.inputs.marks import DecimalMark
from stream_bayes.inputs.names import find_columns
from stream_bayes.inputs.sheets import SheetXml, stated_cells
from stream_bayes.rules.keys import as_text
from stream_bayes.support.text import first_line, printable

# A sheet is held in memory whole, with its empty cells.
MOST_CELLS = 50_000_000
LARGEST_UNPACKED = 2 << 30
_MOST_ROWS = 1 << 20  # of any sheet


DecimalSign = Literal[".", ","]


@dataclass
class _Sheet:
    name: str
    cells: pl.DataFrame  # as text, from the first row
    first_column: int
    header: Header


@dataclass(frozen=True)
class SheetText:
    text: bytes  # one line for each row
    decimal: DecimalSign
    uncalculated: dict[int, str]  # a needed column whose formula has no result, by its line

    def require_results(self, batch: Batch) -> None:
        """Such a formula does no harm in a row that is not read, such as a total."""
        if not self.uncalculated:
            return
        lines = (
            batch.lines + np.arange(len(batch.frame))
            if isinstance(batch.lines, int)
            else batch.lines
        )
        if line := next((line for line in lines.tolist() if line in self.uncalculated), None):
            raise InputError(
                f"{printable(batch.origin)}, line {line}, column "
                f"'{printable(self.uncalculated[line])}': the formula has no stored result, since "
                "it was never calculated. Open the workbook in a spreadsheet program, recalculate "
                "it, and save it."
            )


def sheet_as_csv(
    content: bytes, name: str | None, needs: Needs, origin: str, decimal: DecimalSign | None
) -> SheetText:
    """With no `name`, takes the sheet that has the needed columns."""
    try:
        _check_size(content, origin)
        book = fastexcel.read_excel(content)
        if name is not None and name not in book.sheet_names:
            hint = suggestion(name, map(printable, book.sheet_names))
            raise InputError(f"{printable(origin)} has no sheet '{printable(name)}'. {hint}")
        if not (sheet := _choose(book, [name] if name else book.sheet_names, needs, origin)):
            return SheetText(b"", ".", {})
        xml = SheetXml(content, sheet.name)
        found = find_columns(needs.columns, sheet.header.names, origin)
        places = dict(zip(needs.columns, found, strict=True))
        decimal = decimal or _decimal_of_text(sheet, [places[n] for n in needs.numeric], origin)
        columns = sheet.cells.get_columns()
        if xml.may_have_long_fractions():
            columns = list(map(_unrounded, columns, _load(book, sheet.name, "float")[0]))
        if decimal == ",":
            # Only numbers and flags read as flags, which tells them from text that looks like one.
            native = _load(book, sheet.name, "boolean")[0]
            for at in {places[name] for name in needs.numeric}:
                with_comma = columns[at].str.replace(r"\.", ",")
                columns[at] = columns[at].zip_with(native[:, at].is_null(), with_comma)
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        reason = first_line(error)
        raise InputError(
            f"{printable(origin)} cannot be read as a workbook ({reason}). If it is an archive, "
            "unpack it. If it has a password, save a copy without one."
        ) from None

    uncalculated = _mark_uncalculated(columns, sheet, xml, places)
    _restore_cells(columns, sheet, xml, places, needs.values)
    dated = [column.str.strip_suffix(" 00:00:00") for column in columns]
    return SheetText(_as_csv(pl.DataFrame(dated)).encode(), decimal, uncalculated)


def _load(
    book: fastexcel.ExcelReader, name: str, dtype: Literal["string", "float", "boolean"]
) -> tuple[pl.DataFrame, int]:
    """A sheet's cells, and how many empty columns lie before them."""
    sheet = book.load_sheet(name, header_row=None, skip_rows=0, dtypes=dtype)
    return pl.DataFrame(sheet), min((c.absolute_index for c in sheet.selected_columns), default=0)


def _unrounded(text: pl.Series, number: pl.Series) -> pl.Series:
    """As text, a number comes rounded to nine places."""
    rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
    return as_text(number).zip_with(rounded, text).alias(text.name) if rounded.any() else text


def _decimal_of_text(sheet: _Sheet, places: list[int], origin: str) -> DecimalSign:
    """Only a number that is stored as text can hold a comma, so those show the mark."""
    columns = [sheet.cells[sheet.header.first_line + 1 :, at] for at in sorted(places)]
    with_commas = [text.filter(text.str.contains(",", literal=True)) for text in columns]
    if not any(map(len, with_commas)):
        return "."
    decimal = DecimalMark(None, ",")
    for text, (_, doubtful) in zip(with_commas, decimal.rewrite(with_commas), strict=True):
        if decimal.mark is None and doubtful is not None and doubtful.any():
            cell = printable(text.filter(doubtful)[0])
            raise InputError(f"{printable(origin)}: the text '{cell}' {decimal.objection()}.")
    return "," if decimal.mark == "," else "."


def _mark_uncalculated(
    columns: list[pl.Series], sheet: _Sheet, xml: SheetXml, places: dict[str, int]
) -> dict[int, str]:
    """Fill the needed cells whose formulas have no result, so that their rows are not empty."""
    unworked, found = xml.without_results(), dict[int, str]()
    for name, at in places.items():
        rows = sorted(
            row
            for (top, left), (bottom, right) in unworked
            if left <= at + sheet.first_column <= right
            for row in range(max(top, sheet.header.first_line + 1), min(bottom + 1, _MOST_ROWS))
        )
        if rows:
            missing = max(rows[-1] + 1 - len(columns[at]), 0)
            columns[:] = [column.extend_constant(None, missing) for column in columns]
            columns[at] = columns[at].scatter(rows, "0")
            found = dict.fromkeys((row + 1 for row in rows), name) | found
    return found


def _restore_cells(
    columns: list[pl.Series],
    sheet: _Sheet,
    xml: SheetXml,
    places: dict[str, int],
    observed: frozenset[str],
) -> None:
    """Give the needed cells that fastexcel leaves empty what a spreadsheet shows in them."""
    errors, merges = xml.errors(), xml.merges()
    body = range(sheet.header.first_line + 1, len(sheet.cells))
    for name, at in places.items():
        column = at + sheet.first_column
        shown = {row: text for (row, other), text in errors.items() if other == column}
        for (top, left), (bottom, _) in merges:
            # One name can stand for several rows, but one observation must count once.
            if left == column and top in body and name not in observed:
                below = range(top + 1, min(bottom + 1, body.stop))
                shown |= dict.fromkeys(below, shown.get(top, columns[at][top]))
        if rows := sorted(row for row in shown if row in body):
            columns[at] = columns[at].scatter(
                rows, pl.Series([shown[r] for r in rows], dtype=pl.String)
            )


def _as_csv(cells: pl.DataFrame) -> str:
    if not cells.width:
        return ""
    return cells.select(pl.all().str.replace_all(r"[\r\n]+", " ")).write_csv(include_header=False)


def _choose(
    book: fastexcel.ExcelReader, names: list[str], needs: Needs, origin: str
) -> _Sheet | None:
    """None if every sheet is empty."""
    fitting, misfits = {}, []
    for name in names:
        cells, first_column = _load(book, name, "string")
        lines = _as_csv(cells.head(HEADER_WITHIN_LINES)).split("\n")
        try:
            if header := find_header(lines, needs.columns, ",", f"{origin}, sheet '{name}',", True):
                fitting[name] = _Sheet(name, cells, first_column, header)
        except InputError as error:
            misfits.append((len(cells), str(error)))
    if len(fitting) > 1:
        raise InputError(
            f"Several sheets of {printable(origin)} have the needed columns. Name one in `sheet`: "
            f"{', '.join(map(printable, fitting))}."
        )
    if misfits and not fitting:
        raise InputError(max(misfits)[1])
    return next(iter(fitting.values()), None)


def _check_size(content: bytes, origin: str) -> None:
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        too_large = sum(part.file_size for part in archive.infolist()) > LARGEST_UNPACKED
        for name in archive.namelist():
            if "worksheets/" in name:
                with archive.open(name) as part:
                    too_large |= stated_cells(part.read(4096)) > MOST_CELLS
    if too_large:
        raise InputError(
            f"{printable(origin)} is past the limit for a workbook: {MOST_CELLS:,} cells in a "
            f"sheet, empty ones too, or {LARGEST_UNPACKED >> 30} GiB unpacked. Save it as CSV."
        )
