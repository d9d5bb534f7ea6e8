"""Reads the needed columns of a Parquet file in bounded batches."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import unquote

import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.names import find_columns, plain_name
from stream_bayes.support.text import first_line, printable

_BATCH_ROWS = 250_000
_SAMPLED_ROWS = 1000
_NO_PARTITION_VALUE = "__HIVE_DEFAULT_PARTITION__"
_UNITS_IN_A_SECOND = {"ms": 1e3, "us": 1e6, "ns": 1e9}
_INTERVAL = ["months", "days", "nanoseconds"]  # Polars describes it as a record, but cannot read it
_SWITCHES = ("POLARS_IGNORE_TIMEZONE_PARSE_ERROR", "POLARS_IMPORT_INTERVAL_AS_STRUCT")
_readers: list[list[str]] = []  # for each file that is being read, the switches that we have set
_lock = threading.RLock()


def read_parquet(path: Path, needs: Needs) -> Iterator[tuple[Batch, float]]:
    """Each batch, and the share of the file's rows up to its end."""
    origin = str(path)
    try:
        with _allowing_more_types():
            scan = pl.scan_parquet(path, glob=False, hive_partitioning=False)
            total, done = scan.select(pl.len()).collect().item(), 0
            needed, in_seconds = _needed(scan, path, needs)
            for frame in needed.collect_batches(chunk_size=_BATCH_ROWS):
                frame.columns = list(needs.columns)
                batch = Batch(frame, origin, done + 1, in_seconds=in_seconds)
                yield batch, (done + len(frame)) / max(total, 1)
                done += len(frame)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException) as error:
        reason = first_line(error)
        raise InputError(f"{printable(origin)} is damaged or cut short: {reason}") from None
    if done != total:  # a panic on one of Polars' threads only ends the batches
        raise InputError(f"{printable(origin)}: only {done:,} of its {total:,} rows can be read.")


def read_whole(path: Path) -> pl.DataFrame:
    with _allowing_more_types():
        return pl.read_parquet(path, glob=False, hive_partitioning=False)


@contextlib.contextmanager
def _allowing_more_types() -> Iterator[None]:
    """Otherwise one column with a zone such as +05:30, or of intervals, fails the whole file.
    Polars has no switch but the environment, so the last reader to finish puts that back."""
    with _lock:
        ours = _readers[0] if _readers else [n for n in _SWITCHES if n not in os.environ]
        _readers.append(ours)
        os.environ.update(dict.fromkeys(ours, "1"))
        pl.Config.reload_env_vars()
    try:
        yield
    finally:
        with _lock:
            _readers.pop()
            for name in () if _readers else ours:
                os.environ.pop(name, None)
            pl.Config.reload_env_vars()


def _needed(scan: pl.LazyFrame, path: Path, needs: Needs) -> tuple[pl.LazyFrame, frozenset[str]]:
    """The needed columns, and which of them were durations."""
    columns = {name: (column, dtype) for name, column, dtype in _columns(scan.collect_schema())}
    for name, value in _partitions(path).items():
        if plain_name(name) not in map(plain_name, columns):
            scan = scan.with_columns(pl.lit(value, pl.String).alias(f"\0{name}"))
            columns[name] = pl.col(f"\0{name}"), pl.String()
    names, chosen, in_seconds = list(columns), dict[str, pl.Expr](), set[str]()
    for name, at in zip(needs.columns, find_columns(needs.columns, names, str(path)), strict=True):
        column, dtype = columns[names[at]]
        if isinstance(dtype, pl.Struct):
            raise InputError(
                f"{printable(str(path))}: column '{printable(name)}' holds intervals of months and "
                "days, which cannot be read. Export it as a number of seconds."
            )
        if dtype == pl.Binary:
            column = _bytes_as_text(scan, column)
        elif isinstance(dtype, pl.Duration) and name in needs.numeric:
            column = column.cast(pl.Int64) / _UNITS_IN_A_SECOND[dtype.time_unit]
            in_seconds.add(name)
        elif isinstance(dtype, pl.Datetime) and _is_an_offset(dtype.time_zone):
            column = column.dt.convert_time_zone("UTC")
        chosen[str(len(chosen))] = column
    return scan.select(**chosen), frozenset(in_seconds)


def _columns(
    schema: dict[str, pl.DataType], parent: pl.Expr | None = None, prefix: str = ""
) -> Iterator[tuple[str, pl.Expr, pl.DataType]]:
    """Every column by its name, and every field of a record by its dotted path."""
    for place, (name, dtype) in enumerate(schema.items()):
        column = pl.nth(place) if parent is None else parent.struct[place]
        if isinstance(dtype, pl.Struct) and list(fields := dict(dtype.to_schema())) != _INTERVAL:
            yield from _columns(fields, column, f"{prefix}{name}.")  # type: ignore[arg-type]
        else:
            yield prefix + name, column, dtype


def _partitions(path: Path) -> dict[str, str | None]:
    """The values that folders such as `day=2026-03-01` give to every row below them."""
    pairs = (folder.partition("=") for folder in Path(os.path.abspath(path)).parent.parts)  # noqa: PTH100
    return {
        unquote(name): None if value in ("", _NO_PARTITION_VALUE) else unquote(value)
        for name, equals, value in pairs
        if name and equals
    }


def _is_an_offset(zone: str | None) -> bool:
    return bool(zone and re.fullmatch(r"Z|(UTC|GMT)?[-+][\d:]+", zone))


def _bytes_as_text(scan: pl.LazyFrame, column: pl.Expr) -> pl.Expr:
    """Polars gives plain bytes both for a UUID and for text that was stored with no type."""
    sample = scan.select(column).drop_nulls().head(_SAMPLED_ROWS).collect().to_series().to_list()
    text = b" ".join(sample).decode(errors="surrogateescape")
    if not re.search("[\0-\b\udc80-\udcff]", text):
        return column.cast(pl.String)
    return column.bin.encode("hex").str.replace(
        "^(.{8})(.{4})(.{4})(.{4})(.{12})$", "${1}-${2}-${3}-${4}-${5}"
    )
