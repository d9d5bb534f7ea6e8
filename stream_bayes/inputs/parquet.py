"""Reads the needed columns of a Parquet file in bounded batches."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.names import find_columns
from stream_bayes.support.text import printable

_BATCH_ROWS = 250_000


def read_parquet(path: Path, needs: Needs) -> Iterator[tuple[Batch, float]]:
    """Each batch, and the share of the file's rows up to its end."""
    origin = str(path)
    try:
        scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        columns = dict(_columns(scan.collect_schema()))
        names = list(columns)
        places = find_columns(needs.columns, names, origin)
        chosen = [columns[names[at]].alias(str(number)) for number, at in enumerate(places)]
        total, done = scan.select(pl.len()).collect().item(), 0
        for frame in scan.select(chosen).collect_batches(chunk_size=_BATCH_ROWS):
            frame.columns = list(needs.columns)
            yield Batch(frame, origin, done + 1), (done + len(frame)) / max(total, 1)
            done += len(frame)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = printable(str(error).partition("\n")[0], 200)
        raise InputError(f"{printable(origin)} is damaged or cut short: {reason}") from None


def _columns(
    schema: dict[str, pl.DataType], parent: pl.Expr | None = None, prefix: str = ""
) -> Iterator[tuple[str, pl.Expr]]:
    """Every column by its name, and every field of a record by its dotted path."""
    for place, (name, dtype) in enumerate(schema.items()):
        column = pl.nth(place) if parent is None else parent.struct[place]
        if isinstance(dtype, pl.Struct):
            yield from _columns(dict(dtype.to_schema()), column, f"{prefix}{name}.")  # type: ignore[arg-type]
        else:
            yield prefix + name, column.cast(pl.String) if dtype == pl.Binary else column
