"""Checks that splits which were read side by side were read as one pass would have read them.

Earlier rows settle how later ones are read: the decimal mark, the order of day and month, whether
a line is inside a quoted cell. Each split starts from a guess at that. If a guess differs from
what the split before it ended with, it is corrected, and the input is read again.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from isal.isal_zlib import crc32_combine

from stream_bayes.inputs.batch import Refusal
from stream_bayes.spark.splits import FileSplit, Split
from stream_bayes.spark.tasks import Report
from stream_bayes.support.types import State


class Chain:
    """Follows the reports of a whole input, in order."""

    def __init__(self, reports: Sequence[Report]) -> None:
        self.sound = True  # whether every guess held, up to the first fault
        self.corrected: list[Split] = []
        self.line_shifts: list[int] = []
        self.marks: dict[str, dict[str, State]] = {}  # by source and file
        self.extractors: dict[str, State] = {}
        self._uncut: FileSplit | None = None
        for report in reports:
            self._follow(report)
            if report.fault and self.sound:
                break

    def _follow(self, report: Report) -> None:
        split = self._follow_times(report)
        if isinstance(split, FileSplit):
            self._follow_file(split, report)
        else:
            self.corrected.append(split)
            self.line_shifts.append(0)

    def _follow_times(self, report: Report) -> Split:
        split = report.split
        if (known := self.extractors.get(split.source)) is None:
            self.extractors[split.source] = report.extractor
            return split
        guess = split.extractor or {}
        latest = -math.inf if known["latest"] is None else known["latest"]
        in_order = report.earliest >= latest or guess.get("latest") == latest
        settled = ("times", "units")
        if all(guess.get(key) == known[key] for key in settled) and in_order:
            learnt = {key: report.extractor[key] for key in settled}
        else:
            self.sound, learnt = False, {}
        ends = [state["latest"] for state in (known, report.extractor)]
        furthest = max((end for end in ends if end is not None), default=None)
        self.extractors[split.source] = {**known, **learnt, "latest": furthest}
        return replace(split, extractor=known)

    def _follow_file(self, split: FileSplit, report: Report) -> None:
        marks, shift = self.marks.setdefault(split.source, {}), 0
        if not split.start:
            marks[split.name], self._uncut = report.mark, None
            self.corrected.append(split)
        elif self._uncut or marks[split.name].get("offset") != split.start:
            self.sound = False
            self._join_to_previous(split)
        else:
            before = marks[split.name]
            assert split.decoder
            shift = before["decoder"]["line"] - split.decoder["line"]
            if _settled(before["decoder"]) == _settled(split.decoder):
                marks[split.name] = _joined(before, report.mark, shift)
            else:
                self.sound = False
                marks[split.name] = {**before, "offset": report.mark.get("offset")}
            self.corrected.append(replace(split, decoder=before["decoder"]))
        self.line_shifts.append(shift)

    def _join_to_previous(self, split: FileSplit) -> None:
        """A record ran over a cut. Others could too, so the file's rest becomes one split."""
        previous = self.corrected.pop()
        assert isinstance(previous, FileSplit)
        self._uncut = replace(previous, size=previous.size + split.size, last=split.last)
        self.corrected.append(self._uncut)


def located(refusal: Refusal, split: Split, line_shift: int) -> Refusal:
    """As the embedded engine would have named its place."""
    if not isinstance(split, FileSplit):
        return refusal
    return replace(refusal, origin=split.origin, line=refusal.line + line_shift)


def _settled(decoder: State) -> State:
    """A JSON reader's state is only the names that it has seen, for a message."""
    return {**decoder, "line": None} | ({} if decoder["format"] == "csv" else {"reader": None})


def _joined(before: State, mark: State, line_shift: int) -> State:
    if not mark:  # the split has a fault in its first block
        return before
    decoder = {**mark["decoder"], "line": mark["decoder"]["line"] + line_shift}
    if decoder["format"] != "csv":
        decoder["reader"] = _joined_fields(before["decoder"]["reader"], decoder["reader"])
    length = mark["offset"] - before["offset"]
    checksum = crc32_combine(before["checksum"], mark["checksum"], length)
    return {**mark, "checksum": checksum, "rows": before["rows"] + mark["rows"], "decoder": decoder}


def _joined_fields(before: State, reader: State) -> State:
    return {**reader, "unseen": [name for name in reader["unseen"] if name in before["unseen"]]}
