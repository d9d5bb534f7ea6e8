"""Takes out the rows under a table's header that are not data, by `skip_rows` or by their shape."""

import logging
import re
import time
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import islice, takewhile

from stream_bayes.errors import InputError
from stream_bayes.inputs.judge import MOST_DESCRIPTIONS, Judge, Verdict
from stream_bayes.inputs.lines import as_written
from stream_bayes.inputs.names import plain_name
from stream_bayes.inputs.rows import RowRules
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.inputs.shapes import Shape
from stream_bayes.support.text import printable
from stream_bayes.support.types import State

logger = logging.getLogger(__name__)

_FIRST_LOOK = 16  # lines
LONGEST_WAIT_SECONDS = 3.0  # on a live feed, for the rows that would show what a first row is


class _TooEarly(Exception):
    """A row that would settle the matter has not arrived."""


@dataclass(frozen=True)
class _Record:
    line: int  # from 0
    span: int
    text: bytes
    cells: list[str] | None  # None if its quotes are broken


class _Records:
    """The records from an offset on, split as they are asked for. An empty line is none."""

    def __init__(
        self, text: bytes, start: int, rules: RowRules, final: bool, overdue: Callable[[], bool]
    ) -> None:
        self._text, self._rules, self._final, self._overdue = text, rules, final, overdue
        self._unsplit, self._next_line = start, 0
        self._lines: list[bytes] = []
        self._texts: list[str] = []
        self._found: list[_Record] = []

    def starting_at(self, index: int) -> Iterator[_Record]:
        while index < len(self._found) or self._find_next():
            yield self._found[index]
            index += 1

    def length_through(self, record: _Record) -> int:
        return sum(len(line) + 1 for line in self._lines[: record.line + record.span])

    def _find_next(self) -> bool:
        while True:
            at, count, ended = self._next_line, len(self._lines), self._unsplit == len(self._text)
            found = None
            if at < count:
                found = self._rules.record_at(self._texts, at, ended and self._final)
            if found:
                cells, span = found
                self._next_line += span
                if self._texts[at].strip(" \r") and not self._rules.is_comment(
                    self._texts[at], cells
                ):
                    self._found.append(
                        _Record(at, span, b"\n".join(self._lines[at : at + span]), cells)
                    )
                    return True
            elif not ended:
                self._split_more()
            elif self._final or (self._found and self._overdue()):
                return False
            else:
                raise _TooEarly

    def _split_more(self) -> None:
        for _ in range(max(len(self._lines), _FIRST_LOOK)):
            if (end := self._text.find(b"\n", self._unsplit)) < 0:
                return
            self._lines.append(self._text[self._unsplit : end])
            self._texts.append(self._lines[-1].decode(errors="surrogateescape"))
            self._unsplit = end + 1


class Subheader:
    """Also looks under each repeat of the header, where exports were joined into one file."""

    def __init__(
        self,
        header: list[str],
        rules: RowRules,
        number_places: set[int],
        missing: tuple[str, ...],
        settings: TextFormat,
        origin: str,
        state: State,
    ) -> None:
        self._rules, self._settings, self._origin = rules, settings, printable(origin)
        self._missing = {word.strip().lower() for word in missing}
        self._first = next(at for at, name in enumerate(header) if name.strip())
        self._header = header[self._first :]
        self._number_places = {at - self._first for at in number_places}
        # How many rows have been passed over, until the first row of data comes.
        self._at_top: int | None = state.get("at_top")
        self._checksums: list[int] = list(state.get("passed_over", ()))
        self._waiting_since: float | None = None
        names = (re.escape(name.replace('"', '""')) for name in header[: rules.named_width])
        repeat = '\n(?:\ufeff)?"?' + '"?.?"?'.join(names) + "[^\n]*\n"
        self._repeat = repeat.encode(errors="surrogateescape")

    def state(self) -> State:
        state: State = {} if self._at_top is None else {"at_top": self._at_top}
        return state | ({"passed_over": list(self._checksums)} if self._checksums else {})

    def clear(self, text: bytes, first_line: int, final: bool) -> tuple[bytes, int]:
        """The text with those rows emptied, less some last lines that must wait, and how many."""
        if self._at_top is not None:
            try:
                text = self._clear_top(text, first_line, final)
            except _TooEarly:
                return b"", text.count(b"\n")
            self._waiting_since = None
        if not self._checksums:
            return text, 0
        pieces, done, line = list[bytes](), 0, first_line
        for header in re.finditer(self._repeat, b"\n" + text):
            if (start := header.end() - 1) <= done:
                continue
            line += text.count(b"\n", done, start)
            records = _Records(text, start, self._rules, final, self._is_overdue)
            try:
                passed = self._repeated(records, line)
            except _TooEarly:
                held = max(header.start(), done)
                return b"".join([*pieces, text[done:held]]), text.count(b"\n", held)
            self._waiting_since = None
            lines = passed[-1].line + passed[-1].span if passed else 0
            pieces += [text[done:start], b"\n" * lines]
            done, line = start + (records.length_through(passed[-1]) if passed else 0), line + lines
        return b"".join([*pieces, text[done:]]), 0

    def _is_overdue(self) -> bool:
        self._waiting_since = self._waiting_since or time.monotonic()
        return time.monotonic() - self._waiting_since > LONGEST_WAIT_SECONDS

    def _clear_top(self, text: bytes, first_line: int, final: bool) -> bytes:
        records = _Records(text, 0, self._rules, final, self._is_overdue)
        before = self._at_top or 0
        if (wanted := self._settings.skip_rows) is None:
            passed = self._by_shape(records, first_line, before)
            more_may_follow = next(records.starting_at(len(passed)), None) is None
        else:
            passed = self._by_count(records, wanted - before)
            more_may_follow = before + len(passed) < wanted
        self._at_top = before + len(passed) if more_may_follow else None
        if not passed:
            return text
        self._checksums += map(_checksum, passed[: MOST_DESCRIPTIONS - len(self._checksums)])
        if wanted is None:
            self._tell(passed, first_line)
        return (
            b"\n" * (passed[-1].line + passed[-1].span) + text[records.length_through(passed[-1]) :]
        )

    def _by_count(self, records: _Records, count: int) -> list[_Record]:
        passed: list[_Record] = []
        try:
            passed.extend(islice(records.starting_at(0), max(count, 0)))
        except _TooEarly:
            if not passed:
                raise
        return passed

    def _repeated(self, records: _Records, first_line: int) -> list[_Record]:
        if self._settings.skip_rows is None:
            return self._by_shape(records, first_line, 0)
        rows = islice(records.starting_at(0), self._settings.skip_rows)
        return list(takewhile(lambda record: _checksum(record) in self._checksums, rows))

    def _by_shape(self, records: _Records, first_line: int, before: int) -> list[_Record]:
        names = list(map(plain_name, self._header))

        @cache
        def shape(index: int) -> Shape:
            cells = (next(records.starting_at(index)).cells or [])[self._first :]
            return Shape(["" if c.strip().lower() in self._missing else c for c in cells], names)

        def shapes_from(start: int) -> Iterator[Shape]:
            for index, record in enumerate(records.starting_at(start), start):
                if self._rules.is_row(as_written(record.text), record.cells):
                    yield shape(index)

        seen, count, unclear = [], 0, None
        for index, record in enumerate(islice(records.starting_at(0), MOST_DESCRIPTIONS)):
            seen.append(record)
            if self._rules.is_header(record.cells) and index > count:
                break
            if self._is_filler(record):
                continue
            judge = Judge(
                shape(index),
                partial(shapes_from, index + 1),
                self._number_places,
                count + before > 0,
            )
            verdict = self._with_settings(judge.verdict(), record)
            if verdict is Verdict.DESCRIPTION:
                count, unclear = index + 1, None
            elif verdict is not Verdict.DATA:
                unclear = unclear or (index, verdict)
            # Words alone may yet prove to be a description, by one that follows them.
            if verdict is not Verdict.DESCRIPTION and not judge.may_precede_description():
                break
        if unclear:
            index, verdict = unclear
            self._doubt(seen[index], verdict, first_line, before, count, index + 1)
        return seen[:count]

    def _is_filler(self, record: _Record) -> bool:
        is_empty = record.cells is not None and not "".join(record.cells).strip()
        return is_empty or self._rules.is_header(record.cells)

    def _with_settings(self, verdict: Verdict, record: _Record) -> Verdict:
        totals = self._settings.totals
        if verdict is Verdict.TOTAL and totals != "refuse":
            return Verdict.DESCRIPTION if totals == "skip" else Verdict.DATA
        kept = totals == "keep" and self._rules.is_total(
            as_written(record.text), record.cells or []
        )
        return Verdict.DATA if kept else verdict

    def _doubt(
        self,
        record: _Record,
        verdict: Verdict,
        first_line: int,
        before: int,
        above: int,
        through: int,
    ) -> None:
        row = f"{self._origin}, line {first_line + record.line}: '{_shown(record)}'"
        advice = f"If it is not data, set `skip_rows` (--skip-rows) to {before + through}"
        if verdict is Verdict.WORDS:
            logger.warning("%s has a word for a number. %s.", row, advice)
            return
        kind = "a totals row" if verdict is Verdict.TOTAL else "a description of the columns"
        raise InputError(
            f"{row} looks like {kind}. {advice}. If it is, set that to {before + above}."
        )

    def _tell(self, passed: list[_Record], first_line: int) -> None:
        for record in passed:
            if not self._is_filler(record):
                logger.warning(
                    "%s, line %d is passed over, since it is not data: '%s'. "
                    "`skip_rows` (--skip-rows) overrules this.",
                    self._origin,
                    first_line + record.line,
                    _shown(record),
                )


def _checksum(record: _Record) -> int:
    return zlib.crc32(record.text.rstrip(b"\r"))


def _shown(record: _Record) -> str:
    return printable(as_written(record.text).strip(), 60)
