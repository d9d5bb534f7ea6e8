"""Which reader a source's settings ask for."""

from dataclasses import replace

from stream_bayes.inputs.batch import Needs, Refusal
from stream_bayes.inputs.logs.combined import FIELDS, CombinedReader
from stream_bayes.inputs.logs.envelope import UNENDED
from stream_bayes.inputs.logs.logfmt import LogfmtReader
from stream_bayes.inputs.logs.pattern import PatternReader
from stream_bayes.inputs.logs.reader import CUT_SHORT, LogReader
from stream_bayes.inputs.names import plain_name
from stream_bayes.inputs.records import RecordReader
from stream_bayes.inputs.regexes import group_names
from stream_bayes.inputs.settings import LineFormat
from stream_bayes.support.types import State

LineReader = RecordReader | LogReader


def line_reader(
    settings: LineFormat,
    needs: Needs,
    origin: str,
    state: State | None = None,
    encoding: str = "utf-8",
    optional: tuple[str, ...] = (),
) -> LineReader:
    """For any format in which each line, or message, stands alone. Lines may lack the `optional`
    columns, and a format that never has one leaves it out."""
    state = state or {}
    if settings.pattern or settings.is_access_log:
        fields = group_names(settings.pattern) if settings.pattern else FIELDS
        absent = set(optional) - set(map(plain_name, fields))
        needs = replace(needs, columns=tuple(n for n in needs.columns if n not in absent))
        if settings.pattern:
            return PatternReader(needs, origin, encoding, settings.pattern)
        return CombinedReader(needs, origin, encoding)
    state = {"unseen": [name for name in needs.columns if name not in optional]} | state
    if settings.format == "logfmt":
        return LogfmtReader(needs, origin, encoding, state)
    return RecordReader(needs, origin, state, encoding)


def is_cut_short(refusal: Refusal) -> bool:
    return refusal.reason in (CUT_SHORT, UNENDED)
