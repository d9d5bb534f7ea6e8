"""Splitting a table's lines into cells, one record at a time, and finding its header."""

import difflib
import re
from dataclasses import dataclass
from functools import cache

from stream_bayes.errors import InputError
from stream_bayes.inputs.names import find_columns, plain_name
from stream_bayes.support.text import printable

HEADER_WITHIN_LINES = 1000
_HEADER_WITHIN_CHARACTERS = 4 << 20
_LINES_IN_A_HEADER = 50
_SEPARATORS = "\t,;|"  # a single column gets the first, so the comma in 2,5 splits nothing
_DECLARED = re.compile(r'"?sep=([ -~\t])"?\r?')  # the line with which Excel names a separator


class OpenQuote(Exception):
    """The text ends inside a quoted cell."""


@cache
def _cell_pattern(separator: str) -> re.Pattern[str]:
    # The csv module cannot tell an open quote from a broken one, nor allow spaces after one.
    end, pad = re.escape(separator), "" if separator == " " else " *+"
    return re.compile(
        rf'{pad}"((?:[^"]++|"")*+)(?:(\Z)|"{pad}({end}|\r?\Z))|(?!{pad}")([^{end}]*+)({end}|\Z)'
    )


def split_cells(record: str, separator: str) -> list[str] | None:
    """The cells of a record, or None if text follows a closing quote.

    >>> split_cells('5" disk, "a,""b" ,', ",")
    ['5" disk', 'a,"b', '']
    """
    if '"' not in record:
        return record.removesuffix("\r").split(separator)
    cells, at, next_cell = [], 0, _cell_pattern(separator).match
    while match := next_cell(record, at):
        quoted, unclosed, after_quoted, bare, after_bare = match.groups()
        if unclosed is not None:
            raise OpenQuote
        last = separator not in (after_quoted, after_bare)
        if quoted is not None:
            cells.append(quoted.replace('""', '"'))
        else:
            cells.append(bare.removesuffix("\r") if last else bare)
        if last:
            return cells
        at = match.end()
    return None


@dataclass(frozen=True)
class Header:
    names: list[str]
    separator: str
    first_line: int  # counted from 0
    lines: int = 1


def find_header(
    lines: list[str], needed: tuple[str, ...], separator: str | None, origin: str, final: bool
) -> Header | None:
    """The first line that names every needed column, or None if it may be yet to come."""
    if lines and (declared := _DECLARED.fullmatch(lines[0])):
        separator = separator or declared[1]
    wanted = {plain_name(name) for name in needed}
    candidates: list[Header] = []
    lone, commented, characters = None, None, 0
    for place, line in enumerate(lines[:HEADER_WITHIN_LINES]):
        if (characters := characters + len(line)) > _HEADER_WITHIN_CHARACTERS:
            break
        readings = _readings(lines, place, separator)
        complete = next((r for r in readings if wanted <= set(map(plain_name, r.names))), None)
        if line.startswith("#"):
            commented = complete or commented
        elif complete and sum(map(bool, complete.names)) > 1:
            return complete
        elif lone and place > lone.first_line + 5:
            break
        elif readings:
            # A line of one word may be a title, above a header that has that word too.
            lone = lone or complete
            candidates.append(readings[0])
    if lone and (final or len(candidates) > 1):
        return lone
    if commented and candidates and not lone:
        return commented

    exhausted = len(lines) >= HEADER_WITHIN_LINES or characters > _HEADER_WITHIN_CHARACTERS
    if candidates:
        _refuse_header(candidates, needed, origin, final or exhausted)
    if exhausted or (final and any(line.strip() and line[0] != "#" for line in lines)):
        raise InputError(
            f"{printable(origin)} has no header in its first {HEADER_WITHIN_LINES:,} lines or "
            f"{_HEADER_WITHIN_CHARACTERS >> 20} MiB, or one whose quotes do not pair up."
        )
    return None


def _refuse_header(
    candidates: list[Header], needed: tuple[str, ...], origin: str, certain: bool
) -> None:
    """Say what the likeliest header lacks, if no better one can come or a table has begun."""
    wanted = {plain_name(name) for name in needed}
    best = max(candidates[:30], key=lambda header: _likeness(header, wanted))
    widths_below = [len(other.names) for other in candidates[candidates.index(best) + 1 :][:3]]
    if certain or (_likeness(best, wanted)[0] and widths_below == [len(best.names)] * 3):
        try:
            find_columns(needed, best.names, origin)
        except InputError as error:
            unsplit = len(best.names) == 1 and re.search(r"\W", best.names[0].strip())
            hint = " If that line holds several columns, set `separator`." if unsplit else ""
            raise InputError(f"{error}{hint}") from None


def _readings(lines: list[str], place: int, separator: str | None) -> list[Header]:
    """The header that starts on this line under each separator, the widest first."""
    readings = []
    for mark in separator or _SEPARATORS:
        for count in range(1, min(_LINES_IN_A_HEADER, len(lines) - place) + 1):
            record = "\n".join(lines[place : place + count])
            try:
                names = split_cells(re.sub(r"\A# *(?=\w)", "", record), mark)
            except OpenQuote:
                continue
            if names and any(name.strip() for name in names):
                readings.append(Header(names, mark, place, count))
            break
    return sorted(readings, key=lambda header: -len(header.names))


def _likeness(header: Header, wanted: set[str]) -> tuple[int, int]:
    names = [plain_name(name[:100]) for name in header.names[:2000]]
    near = sum(bool(difflib.get_close_matches(name, names, n=1)) for name in wanted)
    return near, len(header.names)
