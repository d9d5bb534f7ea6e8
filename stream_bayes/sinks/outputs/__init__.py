"""The files that frames are written to: lines of text, or Parquet.

An output is a draft until it is published, unless it grows in place, as it must on a live feed
or under a checkpoint.
"""

import threading
from pathlib import Path

from stream_bayes.errors import ConfigError
from stream_bayes.sinks.outputs.base import Format, Output
from stream_bayes.sinks.outputs.lines import Lines
from stream_bayes.sinks.outputs.parquet import ParquetParts
from stream_bayes.support.types import State

_FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".parquet": "parquet",
}


def format_of(path: Path) -> Format:
    if path.suffix.lower() not in _FORMATS:
        raise ConfigError(f"{path.name} must end in one of {', '.join(_FORMATS)}")
    return _FORMATS[path.suffix.lower()]


def open_output(
    path: Path,
    kind: Format,
    *,
    in_place: bool,
    state: State | None = None,
    checkpoint_soon: threading.Event | None = None,
) -> Output:
    if kind == "parquet":
        return ParquetParts(path, in_place=in_place, state=state, checkpoint_soon=checkpoint_soon)
    return Lines(path, kind, in_place=in_place, state=state, checkpoint_soon=checkpoint_soon)
