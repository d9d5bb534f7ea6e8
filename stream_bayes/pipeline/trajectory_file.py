"""A trajectory that a file sink wrote, as the views draw it."""

import threading
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Needs
from stream_bayes.sinks.outputs import format_of
from stream_bayes.sources.file import FileSourceSettings
from stream_bayes.views.board import Board
from stream_bayes.views.saved import saved_scenes


def board_of_trajectory(path: Path, time: str | None, truth: float | None) -> Board:
    return Board(saved_scenes(_headers(path), partial(_frames, path), time, truth))


def _headers(path: Path) -> list[list[str]]:

    kind = format_of(path)
    try:
        if kind == "parquet":
            return [list(pl.read_parquet_schema(min(path.glob("*.parquet"), default=path)))]
        with path.open("rb") as file:
            line = file.readline(1 << 20)
            if kind == "jsonl":  # where each model's rows have their own columns
                lines = chain([line], file if line.startswith(b'{"model":') else ())
                samples = {own.partition(b',"source":')[0]: own for own in lines if own.strip()}
                return [pl.read_ndjson(own).columns for own in samples.values() or [line]]
        # A spreadsheet may have saved it again, with its own separator.
        separator = next((mark for mark in ";\t" if f"source{mark}".encode() in line[:24]), ",")
        return [pl.read_csv(line, separator=separator, infer_schema=False).columns]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except pl.exceptions.PolarsError:
        raise InputError(f"{path} is empty or damaged") from None


def _frames(path: Path, columns: Sequence[str], numeric: frozenset[str]) -> Iterator[pl.DataFrame]:

    settings = FileSourceSettings(path=path, totals="keep", skip_rows=0)
    source = settings.open(Needs(tuple(columns), numeric), checkpointed=False)
    for batch in source.batches(None, threading.Event()):
        if batch.malformed:
            raise InputError(str(batch.malformed[0]))
        yield batch.frame
