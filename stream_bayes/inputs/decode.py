"""From the bytes of a file or stream, as they arrive, to batches of columns."""

import codecs
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from stream_bayes.errors import InputError
from stream_bayes.inputs.arrays import MAY_OPEN_AN_ARRAY, OPENS_AN_ARRAY, whole_elements
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.delimited import TableReader
from stream_bayes.inputs.layout import line_ends
from stream_bayes.inputs.lines import CUT_LINE, LONGEST_LINE, why_unreadable
from stream_bayes.inputs.logs.envelope import COLUMNS, EnvelopeReader, Reader
from stream_bayes.inputs.logs.formats import line_reader
from stream_bayes.inputs.names import plain_name
from stream_bayes.inputs.records import require_fields
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.inputs.totals import MOST_ROWS_SUMMED
from stream_bayes.support.text import printable
from stream_bayes.support.types import Ids, State

_EXTENSION = re.compile(r"\.(csv|tsv|tab|jsonl|ndjson|json|log)(?![a-z])", re.IGNORECASE)
_COMPRESSED = (b"\x1f\x8b", b"\x28\xb5\x2f\xfd", b"\xfd7zXZ", b"BZh9")
_MARK = "\N{ZERO WIDTH NO-BREAK SPACE}"


class Decoder:
    """Reads one file or stream. A byte offset and `state()` resume it exactly."""

    def __init__(
        self, text_format: TextFormat, needs: Needs, origin: str, state: State | None = None
    ) -> None:
        self._settings, self._needs, self._origin = text_format, needs, origin
        state = state or {}
        self._line: int = state.get("line", 1)
        self._encoding: str | None = state.get("encoding")  # with its byte order, once known
        self._line_end: str | None = state.get("line_end")
        # "cut" while the rest of a line that is too long is passed over, and "taken" when a
        # last line was read although no line end followed it.
        self._open_line: str | None = state.get("open_line")
        # "csv" for a table, and "jsonl" for every other format: their lines need no header.
        self._format: str | None = state.get("format")
        self._array_depth: int | None = state.get("array_depth")  # in a file that is a JSON array
        self._reader = self._open_reader(state["reader"]) if self._format else None

    def state(self) -> State:
        return {
            "line": self._line,
            "encoding": self._encoding,
            "line_end": self._line_end,
            "open_line": self._open_line,
            "format": self._format,
            "reader": self._reader.state() if self._reader else {},
        } | ({} if self._array_depth is None else {"array_depth": self._array_depth})

    def recall(self, earlier: bytes) -> None:
        """Given all the bytes before the state, regain a short table's sums, which it omits."""
        if self._format == "csv" and self._reader and self._line <= MOST_ROWS_SUMMED:
            again = Decoder(self._settings, self._needs, self._origin)
            again.decode(earlier, True)
            if again._reader and again._reader.state() == self._reader.state():
                self._reader = again._reader

    def require_fields(self) -> None:
        """At the end of the input, refuse a JSON field that no record had."""
        check_fields([self.state()], self._origin)

    def scan(self, data: bytes) -> Any:
        """The work on these whole lines that no earlier line bears on. Any thread may do it."""
        as_it_stands = (self._encoding, self._line_end, self._array_depth) == ("utf-8", "\n", None)
        if self._reader and as_it_stands and data.endswith(b"\n") and len(data) <= LONGEST_LINE:
            return self._reader.scan(data)
        return None

    def decode(self, data: bytes, final: bool, scanned: Any = None) -> tuple[Batch | None, int]:
        """The complete records in `data`, and how many bytes they took. Offer the rest again.
        `scanned` is what `scan` gave for the same data."""
        start = 0
        if self._encoding is None:
            if len(data) < 4 and not final and b"\n" not in data:
                return None, 0
            start = self._read_byte_order_mark(data)
        text, ends = self._as_utf8(bytes(data[start:] if start else data), final)
        if self._format is None and not self._is_log and self._named_format() in (None, "jsonl"):
            if not final and b"[" in text and MAY_OPEN_AN_ARRAY.fullmatch(text):
                return None, start
            if OPENS_AN_ARRAY.match(text):
                self._format, self._array_depth = "jsonl", 0
                self._reader = self._open_reader({})
        if self._array_depth is None:
            batch, used = self._decode_lines(data, start, text, ends, final, scanned)
            if final and isinstance(self._reader, EnvelopeReader):
                batch = self._reader.finish(batch, self._line - 1)
            return batch, used
        batch, length = self._decode_array(text, self._array_depth, final)
        if self._encoding != "utf-8":
            length = len(
                text[:length].decode(errors="replace").encode(self._encoding or "", "replace")
            )
        return batch, start + length

    def _decode_array(self, text: bytes, depth: int, final: bool) -> tuple[Batch | None, int]:
        assert self._reader
        elements, batch = whole_elements(text, depth), None
        if elements.length and (batch := self._reader.parse(elements.block, 0, final).batch):
            elements.locate(batch, self._line)
        self._line += text.count(b"\n", 0, elements.length)
        self._array_depth, rest = elements.depth, text[elements.length :]
        if len(rest) > LONGEST_LINE or (final and not re.fullmatch(rb"\s*\[?\s*\]\s*", rest)):
            raise InputError(
                f"{printable(self._origin)}, line {self._line}: from here on, the JSON array is "
                f"damaged or cut short, or has a record of over {LONGEST_LINE >> 20} MiB."
            )
        return batch, elements.length

    def _decode_lines(
        self, data: bytes, start: int, text: bytes, ends: Ids | None, final: bool, scanned: Any
    ) -> tuple[Batch | None, int]:
        length = len(data) - start

        def consumed(lines: int) -> int:
            if not lines:
                return start
            return start + int((line_ends(text) if ends is None else ends)[lines - 1]) + 1

        skipped = self._finish_open_line(text, final)
        if self._open_line:
            whole = length - length % self._unit
            return None, start + whole if self._open_line == "cut" else start
        begin = text.find(b"\n") + 1 if skipped else 0
        end = max(text.rfind(b"\n") + 1, begin)
        block, tail = text[begin:end], text[end:]
        cut = len(tail) > LONGEST_LINE
        takes_tail = cut or (final and bool(tail))
        if takes_tail:
            block += tail + b"\n"
        if len(block) > LONGEST_LINE:
            block = _without_long_lines(block)

        if self._reader is None:
            self._format = "jsonl" if self._is_log else self._choose_format(block)
            self._reader = self._open_reader({}) if self._format else None
        if self._reader is None or not block:
            blank_lines = block.count(b"\n")
            self._line += blank_lines
            return None, len(data) if final else consumed(skipped + blank_lines)
        parsed = self._reader.parse(block, self._line, final or cut, None if skipped else scanned)
        self._line += parsed.lines
        if parsed.lines_left:
            return parsed.batch, consumed(skipped + parsed.lines)
        if takes_tail:
            self._open_line = "cut" if cut else "taken"
            return parsed.batch, len(data) - (0 if final else length % self._unit)
        return parsed.batch, start + end if ends is None else consumed(len(ends))

    @property
    def _unit(self) -> int:
        return len("\n".encode(self._encoding or "utf-8"))

    def _read_byte_order_mark(self, data: bytes) -> int:
        if data.startswith(_COMPRESSED):
            raise InputError(
                f"{printable(self._origin)} is compressed. Unpack it first, or on the way through "
                "a pipe. Only a replay unpacks files by itself, and only gzip."
            )
        encoding = self._settings.encoding
        if encoding in ("utf-16", "utf-32"):
            encoding += "-be" if data.startswith(_MARK.encode(f"{encoding}-be")) else "-le"
        elif encoding == "utf-8" and data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise InputError(f"{printable(self._origin)} {why_unreadable(b'', encoding)}.")
        self._encoding = encoding
        mark = _MARK.encode(encoding, errors="ignore")
        return len(mark) if data.startswith(mark) else 0

    def _as_utf8(self, data: bytes, final: bool) -> tuple[bytes, Ids | None]:
        """UTF-8 with line feeds. If that moves them, also where each line ends in `data`."""
        recoded = self._encoding != "utf-8"
        if recoded:
            decoder = codecs.getincrementaldecoder(self._encoding or "")("replace")
            text = decoder.decode(data, final).encode(errors="replace")
            text = text.replace("\N{REPLACEMENT CHARACTER}".encode(), b"\xff")
        else:
            text = data
        if self._line_end is None:
            # A file of carriage returns alone, as spreadsheets on a Mac save, has a second one.
            if b"\r" in text and re.match(
                rb"[^\r\n]*+\r[^\r\n]*+\r[^\n]" + (rb"|[^\r\n]*+\r[^\n]*+\Z" * final), text
            ):
                self._line_end = "\r"
            elif b"\n" in text:
                self._line_end = "\n"
        if self._line_end == "\r":
            text = text.replace(b"\r", b"\n")
        if not recoded:
            return text, None
        unit = self._unit
        units = np.frombuffer(data, f"u{unit}", len(data) // unit)
        marks = np.frombuffer(
            f"\n{self._line_end or chr(10)}".encode(self._encoding or ""), units.dtype
        )
        return text, (np.flatnonzero(np.isin(units, marks)) + 1) * unit - 1

    def _finish_open_line(self, text: bytes, final: bool) -> int:
        """How many lines at the start of this text belong to one that was dealt with before."""
        if self._open_line is None:
            return 0
        rest, ended, _ = text.partition(b"\n")
        if self._open_line == "taken" and rest.strip():
            raise InputError(
                f"{printable(self._origin)}, line {self._line - 1} was read while it had no line "
                "end, and has grown since. Start again from an empty checkpoint folder, and use "
                "`follow` for a file that is still being written."
            )
        if ended:
            self._open_line = None
        return len(ended)

    @property
    def _extension(self) -> str | None:
        extensions = _EXTENSION.findall(re.split(r"[/\\]", self._origin)[-1])
        if self._settings.envelope:
            return "log"  # its name tells nothing of the lines inside
        return extensions[-1].lower() if extensions else None

    @property
    def _is_log(self) -> bool:
        return self._settings.is_log or self._settings.envelope is not None

    def _named_format(self) -> str | None:
        if self._settings.format or self._extension in (None, "log"):
            return self._settings.format
        return "jsonl" if "json" in (self._extension or "") else "csv"

    def _choose_format(self, block: bytes) -> str | None:
        if self._settings.is_log:
            return "jsonl"
        if named := self._named_format():
            return named
        if not (first := re.search(rb"\S[^\n]{0,10000}", block)):
            return None
        if self._extension == "log":
            # A log of JSON may open with a banner, so a table has to show its header.
            cells = re.split(r'["]?[,;\t|]["]?', first[0].decode(errors="replace").strip('"\r'))
            needed = set(map(plain_name, self._needs.columns))
            return (
                "csv" if needed & set(map(plain_name, cells)) and first[0][:1] != b"{" else "jsonl"
            )
        return "jsonl" if re.match(rb"\{|\[\s*(\{|$)", first[0]) else "csv"

    def _open_reader(self, state: State) -> Reader:
        settings = self._settings
        if settings.envelope:
            inside = self._choose_format, self._open_inner
            return EnvelopeReader(
                settings.envelope, self._needs, self._origin, state, *inside, settings.rotates
            )
        return self._open_inner(self._format or "", state)

    def _open_inner(self, kind: str, state: State) -> Reader:
        settings, needs, origin = self._settings, self._needs, self._origin
        optional = COLUMNS if settings.envelope else ()
        if kind == "csv" and not settings.is_log:
            return TableReader(settings, needs, origin, state)
        return line_reader(settings, needs, origin, state, settings.encoding, optional)


def check_fields(states: Sequence[State], origin: str) -> None:
    """Given the last states of some files' decoders, refuse a JSON field that none of them met."""
    if all(state["format"] != "csv" for state in states):
        require_fields([state["reader"] for state in states if state["format"]], origin)


def _without_long_lines(block: bytes) -> bytes:
    pieces, start = [], 0
    while start < len(block):
        if end := block.rfind(b"\n", start, start + LONGEST_LINE + 1) + 1:
            pieces.append(block[start:end])
        else:
            pieces.append(CUT_LINE + b"\n")
            end = block.index(b"\n", start) + 1
        start = end
    return b"".join(pieces)
