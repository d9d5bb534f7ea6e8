"""Cuts a JSON array into its elements as it arrives, so that they are read like JSON Lines."""

import re
from dataclasses import dataclass, replace

import numpy as np

from stream_bayes.inputs.batch import Batch
from stream_bayes.inputs.layout import line_ends, where_any
from stream_bayes.support.types import Ids

OPENS_AN_ARRAY = re.compile(rb'\s*\[\s*(\{\s*["}]|\]\s*\Z)')
MAY_OPEN_AN_ARRAY = re.compile(rb"\s*(\[\s*(\{\s*)?)?")

_COMMA, _OPEN_LIST, _CLOSE_LIST, _LINE_FEED, _SPACE = b",[]\n "
_DEEPER = np.zeros(256, np.int8)
_DEEPER[list(b"[{")], _DEEPER[list(b"]}")] = 1, -1


@dataclass(frozen=True)
class Elements:
    """The whole elements in the first `length` bytes of some text.

    The comma or bracket after the last is left, so a file that is saved again with more elements
    still starts with what was read.
    """

    block: bytes  # one element on each line, or nothing
    lines: Ids  # the line of the text on which each starts, from 0
    length: int
    depth: int  # 1 if the rest of the text starts inside the array, or else 0

    def locate(self, batch: Batch, first_line: int) -> None:
        """Renumber a batch that was read from `block`, with its lines counted from 0."""
        lines = self.lines + first_line
        batch.lines = lines if isinstance(batch.lines, int) else lines[batch.lines]
        batch.malformed = [replace(bad, line=int(lines[bad.line])) for bad in batch.malformed]


def whole_elements(text: bytes, depth: int) -> Elements:
    # With its escapes blotted out, every quote opens or closes a string.
    plain = text.replace(b"\\\\", b"__").replace(b'\\"', b"__") if b"\\" in text else text
    places = where_any(plain, "[]{},", outside='"')
    marks = np.frombuffer(plain, np.uint8)[places]
    steps = _DEEPER[marks]
    after = np.cumsum(steps, dtype=np.int32) + depth
    before = after - steps
    cuts = np.flatnonzero(
        ((marks == _COMMA) & (after == 1))
        | ((marks == _OPEN_LIST) & (before == 0))
        | ((marks == _CLOSE_LIST) & (after == 0))
    )
    if len(stray := np.flatnonzero((before <= 0) & (marks != _OPEN_LIST))):
        cuts = cuts[cuts < stray[0]]
    if not len(cuts):
        return Elements(b"", np.zeros(0, np.int64), 0, depth)

    length = len(text[: places[cuts[-1]]].rstrip())
    codes, ends = np.frombuffer(text[:length] + b"\n", np.uint8).copy(), line_ends(text)
    codes[ends[ends < length]] = _SPACE
    codes[places[cuts[:-1]]] = _LINE_FEED
    # An object starts at the first mark after a cut.
    starts = places[np.append(0, cuts[:-1] + 1)]
    return Elements(codes.tobytes(), np.searchsorted(ends, starts), length, int(before[cuts[-1]]))
