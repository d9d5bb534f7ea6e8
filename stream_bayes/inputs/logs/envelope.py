"""Takes lines out of the records in which Docker and Kubernetes' runtimes (CRI) keep them.

A runtime splits a long line into pieces, between which the other stream's records may come. Each
record gives one line here, blank unless it ends an inner line, so that line numbers stay true.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl
from pydantic_core import from_json

from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.lines import CUT_LINE, LONGEST_LINE, Parsed, as_written, why_unreadable
from stream_bayes.support.types import State

COLUMNS = ("time", "stream")  # the envelope's own, for a line that lacks them
UNENDED = "is cut short: the rest of this split line never came"
_STREAMS = ("stdout", "stderr")
_CRI = re.compile(rb"(?s)(\d{4}-[!-~]+) (stdout|stderr) ([PF])(?::\S*)?(?: (.*)|\r?)")


class Reader(Protocol):
    def scan(self, block: bytes) -> Any:
        """What it can do for `parse` ahead of the block's turn, in any thread; or None."""

    def parse(self, block: bytes, first_line: int, final: bool, scanned: Any = None) -> Parsed: ...
    def state(self) -> State: ...


class _Record(NamedTuple):
    text: bytes
    ends_line: bool
    time: str | None
    stream: str


def _docker(line: bytes) -> _Record | None:
    try:
        record = from_json(line, cache_strings="keys")
        text, time, stream = record["log"].encode(), record.get("time"), record.get("stream")
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
    if (stream := stream or "stdout") not in _STREAMS or b"\n" in text[:-1]:
        return None
    return _Record(text.removesuffix(b"\n"), text.endswith(b"\n"), time and str(time), stream)


def _cri(line: bytes) -> _Record | None:
    if not (match := _CRI.fullmatch(line)):
        return None
    time, stream, tag, text = match.groups(b"")
    if tag == b"P":
        text = text.removesuffix(b"\r")
    return _Record(text, tag == b"F", time.decode(), stream.decode())


_KINDS = {
    "docker": (_docker, 'is not a record of Docker\'s, such as {"log": "...", "stream": "stdout"}'),
    "cri": (_cri, "is not a CRI record, which begins with a time, a stream, and P or F"),
}
_NO_RECORD = _Record(b"", True, None, "")


@dataclass
class _Opened:
    # By stream, the record so far of a line that has not ended.
    pieces: dict[str, _Record]
    records: list[_Record] = field(default_factory=list)  # one for each line of the block
    refusals: list[Refusal] = field(default_factory=list)


class EnvelopeReader:
    """`choose` names the format of a block of inner lines, and `open_inner` makes its reader.
    Where the log `goes_on` in another file, a split line is kept for that one to finish."""

    def __init__(
        self,
        kind: str,
        needs: Needs,
        origin: str,
        state: State,
        choose: Callable[[bytes], str | None],
        open_inner: Callable[[str, State], Reader],
        goes_on: bool,
    ) -> None:
        self._unwrap, self._mismatch = _KINDS[kind]
        self._needs, self._origin, self._goes_on = needs, origin, goes_on
        self._choose, self._open_inner = choose, open_inner
        self._format: str | None = state.get("inner")
        self._inner = open_inner(self._format, state) if self._format else None
        self._pieces = {
            stream: _Record(text.encode("latin-1"), False, time, stream)
            for stream, (text, time) in state.get("pieces", {}).items()
        }

    def state(self) -> State:
        inner = self._inner.state() if self._inner else {}
        pieces = {name: [r.text.decode("latin-1"), r.time] for name, r in self._pieces.items()}
        if self._inner is None:  # no field has been seen
            inner = {"unseen": [name for name in self._needs.columns if name not in COLUMNS]}
        return {"unseen": [], **inner, "inner": self._format, "pieces": pieces}

    def scan(self, block: bytes) -> None:
        """A block's lines depend on the pieces that came before it."""

    def parse(self, block: bytes, first_line: int, final: bool, scanned: None = None) -> Parsed:
        lines = block.split(b"\n")[:-1]
        opened = self._open(lines, first_line)
        parsed = self._parse_inner(opened.records, first_line, final)
        if parsed.lines_left:
            opened = self._open(lines[: parsed.lines], first_line)
        self._pieces = opened.pieces
        return replace(parsed, batch=self._with(parsed.batch, opened.refusals))

    def finish(self, batch: Batch | None, last_line: int) -> Batch | None:
        """At the end of the input: the batch, with a refusal for each line that is still split."""
        if self._goes_on:
            return batch
        pieces, self._pieces = self._pieces.values(), {}
        unended = [
            Refusal(self._origin, last_line, UNENDED, row=as_written(p.text)) for p in pieces
        ]
        return self._with(batch, unended)

    def _open(self, lines: list[bytes], first_line: int) -> _Opened:
        opened = _Opened(dict(self._pieces))
        pieces, records = opened.pieces, opened.records
        for line in lines:
            if (record := self._unwrap(line)) is None:
                if line.strip():
                    why = why_unreadable(line, "") if line == CUT_LINE else self._mismatch
                    number = first_line + len(records)
                    opened.refusals.append(Refusal(self._origin, number, why, row=as_written(line)))
                record = _NO_RECORD
            elif before := pieces.pop(record.stream, None):
                record = record._replace(text=_joined(before.text, record.text), time=before.time)
            if not record.ends_line:
                pieces[record.stream], record = record, _NO_RECORD
            records.append(record)
        return opened

    def _parse_inner(self, records: list[_Record], first_line: int, final: bool) -> Parsed:
        block = b"\n".join([*map(attrgetter("text"), records), b""])
        if self._inner is None:
            if not block.strip() or not (chosen := self._choose(block)):
                return Parsed(None, len(records))
            self._format, self._inner = chosen, self._open_inner(chosen, {})
        parsed = self._inner.parse(block, first_line, final)
        if parsed.batch:
            self._add_own_columns(parsed.batch, records, first_line)
        return parsed

    def _add_own_columns(self, batch: Batch, records: list[_Record], first_line: int) -> None:
        frame, lines = batch.frame, batch.lines
        places = (lines + np.arange(len(frame)) if isinstance(lines, int) else lines) - first_line
        for name in (name for name in COLUMNS if name in self._needs.columns):
            own = pl.Series(name, list(map(attrgetter(name), records)), pl.String).gather(places)
            if name in frame.columns:
                own = frame[name].fill_null(own) if frame[name].dtype == pl.String else frame[name]
            frame = frame.with_columns(own) if frame.width else own.to_frame()
        batch.frame = frame

    def _with(self, batch: Batch | None, refusals: list[Refusal]) -> Batch | None:
        if refusals:
            batch = batch or Batch(self._needs.no_rows(), self._origin, whole_rows=lambda _: [])
            batch.malformed = sorted([*batch.malformed, *refusals], key=attrgetter("line"))
        return batch


def _joined(before: bytes, piece: bytes) -> bytes:
    too_long = before == CUT_LINE or len(before) + len(piece) > LONGEST_LINE
    return CUT_LINE if too_long else before + piece
