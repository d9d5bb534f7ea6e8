"""What a sheet's XML says that fastexcel leaves out: errors, merges and missing results."""

import io
import re
import zipfile
from xml.etree import ElementTree

from stream_bayes.inputs.lines import as_series

Place = tuple[int, int]  # row and column, from 0

_CELL = rb"([A-Z]{1,3})(\d{1,9})"
_EXTENT = re.compile(rb'<dimension ref="(?:[A-Z]+\d+:)?%b"' % _CELL)
_MERGE = re.compile(rb'mergeCell ref="%b:%b"' % (_CELL, _CELL))
_ADDRESS = re.compile(rb' r="%b"' % _CELL)
_ERROR = re.compile(rb' t="e"[^>]*+(?<!/)>(?:<f[^>]*/>|<f[^>]*>[^<]*</f>)?<v>([^<]+)')
_NO_RESULT = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")
_LONG_FRACTION = r"\.[0-9]{10}|[eE]-[0-9]+<"


def _place(letters: bytes, digits: bytes) -> Place:
    return int(digits) - 1, sum((code - 64) * 26**at for at, code in enumerate(letters[::-1])) - 1


def stated_cells(head: bytes) -> int:
    """How many cells, empty ones too, the start of a sheet's XML says it has."""
    row, column = _place(*extent.groups()) if (extent := _EXTENT.search(head)) else (0, 0)
    return (row + 1) * (column + 1)


class SheetXml:
    """Finds nothing in a workbook of another format, such as .xls or .ods."""

    def __init__(self, content: bytes, sheet: str) -> None:
        self._xml = _read_sheet(content, sheet)
        self._text = as_series(self._xml)

    def may_have_long_fractions(self) -> bool:
        return not self._xml or self._first(_LONG_FRACTION) < len(self._xml)

    def errors(self) -> dict[Place, str]:
        return {
            place: match[1].decode(errors="replace")
            for match in _ERROR.finditer(self._xml, self._first(' t="e"'))
            if (place := self._cell_at(match.start())[0])
        }

    def without_results(self) -> list[Place]:
        """Formulas that a program wrote and no spreadsheet has worked out."""
        cells = (
            self._cell_at(match.start())
            for match in _NO_RESULT.finditer(self._xml, self._first("</f>"))
        )
        return [place for place, tag in cells if place and b't="str"' not in tag]

    def merges(self) -> list[tuple[Place, Place]]:
        found = _MERGE.findall(self._xml, max(self._xml.rfind(b"sheetData>"), 0))
        return [(_place(*corners[:2]), _place(*corners[2:])) for corners in found]

    def _first(self, pattern: str) -> int:
        """Where a search may begin. Polars passes over a sheet without the pattern much sooner."""
        found = 0 if self._text is None else self._text.str.find(pattern)[0]
        return len(self._xml) if found is None else found

    def _cell_at(self, offset: int) -> tuple[Place | None, bytes]:
        """The place and opening tag of the cell around this offset."""
        start = self._xml.rfind(b"<c ", max(offset - (1 << 16), 0), offset)
        tag = self._xml[start : self._xml.find(b">", start)]
        return _place(*address.groups()) if (address := _ADDRESS.search(tag)) else None, tag


def _read_sheet(content: bytes, sheet: str) -> bytes:
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            book = ElementTree.fromstring(archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            entry = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[sheet]
            link = {name.rpartition("}")[2]: value for name, value in entry.items()}["id"]
            target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
            return archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (KeyError, zipfile.BadZipFile, ElementTree.ParseError):
        return b""
