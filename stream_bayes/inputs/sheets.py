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
_FORMULA = re.compile(rb"<f(?: ([^>]*?))?(?:/>|>[^<]*</f>)(?:<v>([^<]*)</v>|(<v ?/>))?")
_RANGE = re.compile(rb'ref="%b:%b"' % (_CELL, _CELL))
# How a program that cannot calculate asks a spreadsheet to do so.
_LEFT_TO_CALCULATE = re.compile(rb'fullCalcOnLoad="(?:1|true)"|calcOnSave="(?:0|false)"')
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
        self._book, self._xml = _read_sheet(content, sheet)
        self._text = as_series(self._xml)

    def may_have_long_fractions(self) -> bool:
        return not self._xml or self._first(_LONG_FRACTION) < len(self._xml)

    def errors(self) -> dict[Place, str]:
        return {
            place: match[1].decode(errors="replace")
            for match in _ERROR.finditer(self._xml, self._first(' t="e"'))
            if (place := self._cell_at(match.start())[0])
        }

    def without_results(self) -> list[tuple[Place, Place]]:
        """The corners of the formulas that a program wrote and no spreadsheet has worked out.

        Some programs store no result. Others store 0, unless they are told the result, so a 0 is
        believed only in a column where another formula has something else.
        """
        zero_is_doubtful = bool(_LEFT_TO_CALCULATE.search(self._book))
        doubtful = (
            "(?:</f>|<f [^>]*/>)(?:<v ?/>|<v></v>" + "|<v>0</v>" * zero_is_doubtful + ")?</c>"
        )
        if self._first(doubtful) == len(self._xml):
            return []
        empty, zeros, told = [], [], set()
        for formula in _FORMULA.finditer(self._xml):
            place, tag = self._cell_at(formula.start())
            if not place:
                continue
            attributes, result = formula[1] or b"", formula[2]
            spread = _RANGE.search(attributes) if b't="array"' in attributes else None
            corners = place, _place(*spread.groups()[2:]) if spread else place
            is_empty_text = b't="str"' in tag and (result == b"" or formula[3])
            if result == b"0" and zero_is_doubtful:
                zeros.append(corners)
            elif result:
                told.add(place[1])
            elif not is_empty_text and b"inlineStr" not in tag:
                empty.append(corners)
        return empty + [corners for corners in zeros if corners[0][1] not in told]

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


def _read_sheet(content: bytes, sheet: str) -> tuple[bytes, bytes]:
    """The XML of the workbook, and of this sheet."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            book = ElementTree.fromstring(book_xml := archive.read("xl/workbook.xml"))
            links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            entry = {each.get("name"): each for each in book.iterfind(".//{*}sheet")}[sheet]
            link = {name.rpartition("}")[2]: value for name, value in entry.items()}["id"]
            target = {each.get("Id"): each.attrib["Target"] for each in links}[link]
            return book_xml, archive.read(target[1:] if target.startswith("/") else f"xl/{target}")
    except (KeyError, zipfile.BadZipFile, ElementTree.ParseError):
        return b"", b""
