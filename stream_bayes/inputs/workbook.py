"""Turns a workbook's sheet into CSV text, so that one set of table rules reads both."""

import io
import re
import zipfile
from typing import Literal

import fastexcel
import polars as pl

from stream_bayes.errors import InputError, suggestion
from stream_bayes.inputs.batch import Needs
from stream_bayes.inputs.cells import HEADER_WITHIN_LINES, find_header
from stream_bayes.inputs.keys import as_text
from stream_bayes.text import printable

# A sheet is held in memory whole, with its empty cells.
MOST_CELLS = 50_000_000
LARGEST_UNPACKED = 2 << 30
_EXTENT = re.compile(rb'<dimension ref="(?:[A-Z]+\d+:)?([A-Z]{1,3})(\d{1,9})"')


def sheet_as_csv(
    content: bytes, sheet: str | None, needs: Needs, origin: str, decimal: str
) -> bytes:
    """One line for each row. With no `sheet`, takes the one that has the needed columns."""
    try:
        _check_size(content, origin)
        book = fastexcel.read_excel(content)
        if sheet is not None and sheet not in book.sheet_names:
            hint = suggestion(sheet, map(printable, book.sheet_names))
            raise InputError(f"{printable(origin)} has no sheet '{printable(sheet)}'. {hint}")
        sheet, cells = _choose(book, [sheet] if sheet else book.sheet_names, needs, origin)
        numbers = _load(book, sheet, "float")
        # Only numbers and flags read as flags, which tells them from text that looks like one.
        native = _load(book, sheet, "boolean") if decimal == "," else None
    except (fastexcel.FastExcelError, zipfile.BadZipFile) as error:
        reason = printable(str(error).partition("\n")[0], 200)
        raise InputError(
            f"{printable(origin)} cannot be read as a workbook ({reason}). If it is an archive, "
            "unpack it. If it has a password, save a copy without one."
        ) from None

    columns = []
    for text, number in zip(cells, numbers, strict=True):
        # As text, a number comes rounded to nine places.
        rounded = (text.cast(pl.Float64, strict=False) != number).fill_null(False)
        if rounded.any():
            text = as_text(number).zip_with(rounded, text)
        if native is not None:
            text = text.zip_with(native[text.name].is_null(), text.str.replace(r"\.", ","))
        columns.append(text.str.strip_suffix(" 00:00:00"))
    return _as_csv(pl.DataFrame(columns)).encode()


def _load(
    book: fastexcel.ExcelReader, sheet: str, dtype: Literal["string", "float", "boolean"]
) -> pl.DataFrame:
    return pl.DataFrame(book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype))


def _as_csv(cells: pl.DataFrame) -> str:
    if not cells.width:
        return ""
    return cells.select(pl.all().str.replace_all(r"[\r\n]+", " ")).write_csv(include_header=False)


def _choose(
    book: fastexcel.ExcelReader, sheets: list[str], needs: Needs, origin: str
) -> tuple[str, pl.DataFrame]:
    fitting, misfits = {}, []
    for sheet in sheets:
        cells = _load(book, sheet, "string")
        lines = _as_csv(cells.head(HEADER_WITHIN_LINES)).split("\n")
        try:
            if find_header(lines, needs.columns, ",", f"{origin}, sheet '{sheet}',", final=True):
                fitting[sheet] = cells
        except InputError as error:
            misfits.append((len(cells), str(error)))
    if len(fitting) > 1:
        raise InputError(
            f"Several sheets of {printable(origin)} have the needed columns. Name one in `sheet`: "
            f"{', '.join(map(printable, fitting))}."
        )
    if misfits and not fitting:
        raise InputError(max(misfits)[1])
    return fitting.popitem() if fitting else (sheet, cells)


def _check_size(content: bytes, origin: str) -> None:
    if not content.startswith(b"PK"):
        return
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        too_large = sum(part.file_size for part in archive.infolist()) > LARGEST_UNPACKED
        for name in archive.namelist():
            with archive.open(name) as part:
                if "worksheets/" in name and (extent := _EXTENT.search(part.read(4096))):
                    width = sum((code - 64) * 26**at for at, code in enumerate(extent[1][::-1]))
                    too_large |= width * int(extent[2]) > MOST_CELLS
    if too_large:
        raise InputError(
            f"{printable(origin)} is past the limit for a workbook: {MOST_CELLS:,} cells in a "
            f"sheet, empty ones too, or {LARGEST_UNPACKED >> 30} GiB unpacked. Save it as CSV."
        )
