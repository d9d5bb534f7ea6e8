"""Reads a file of counts by key for an analysis, under the same rules as a source."""

import contextlib
import threading
from pathlib import Path

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch
from stream_bayes.inputs.extract import Extractor
from stream_bayes.inputs.frames import Frame
from stream_bayes.inputs.observations import VALUE, Roles, key_column
from stream_bayes.inputs.parquet import read_whole
from stream_bayes.sources.file import FileSourceSettings
from stream_bayes.support.text import printable
from stream_bayes.support.types import Floats


def read_counts(
    by: tuple[str, ...], path: Path, count: str
) -> tuple[pl.DataFrame, Floats, pl.Series]:
    """The keys as they were typed, their counts, and each row's text. Totals are the caller's to
    find: a cell may well be called Average."""
    extractor = Extractor(Roles(count, lambda n, _: n >= 0, lambda *_: "is negative", by=by))
    settings, parts = FileSourceSettings(path=path, totals="keep"), []
    with contextlib.closing(settings.open(extractor.needs, checkpointed=False)) as source:
        batches = list(source.batches(None, threading.Event()))
        for part in extractor.extract_all(batches):
            if part.refusals:
                raise InputError(str(part.refusals[0]))
            if part.missing:
                raise InputError(
                    f"{printable(str(path))} has a row with no '{printable(count)}'. Give each "
                    "cell its count, or 0 to leave it out."
                )
            parts.append(part.frame)
    rows = pl.concat(parts)
    texts = pl.Series([text for batch in batches for text in _texts(batch)], dtype=pl.String)
    return rows.select(map(key_column, range(len(by)))), rows[VALUE].to_numpy(), texts


def _texts(batch: Batch) -> list[str]:
    if batch.whole_rows:
        return batch.whole_rows(np.arange(len(batch.frame)))
    rows = read_whole(Path(batch.origin)).slice(int(batch.lines) - 1, len(batch.frame))
    return Frame(rows).texts().to_list()
