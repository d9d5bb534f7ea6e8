"""How rows cross the shuffle: in parcels. Each has one bucket's rows from one stretch of input.

Spark moves a few large byte strings, and never looks at a row.
"""

import io
import zlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.observations import key_column
from stream_bayes.rules.keys import tidy_keys
from stream_bayes.rules.times import TimeKind
from stream_bayes.storage import archive
from stream_bayes.support.types import Ids, State
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.measures import needs_design_effect
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout

SCHEMA = "bucket int, position long, payload binary"
_ROWS_AT_ONCE = 1 << 21
_POSITIONS_PER_TASK = 1 << 32


class Parcel(NamedTuple):
    bucket: int
    position: int  # sorts a bucket's parcels into the order of the input
    payload: bytes


def unpacked(payload: bytes) -> State:
    return archive.load(io.BytesIO(payload), "parcel")


def buckets_of(keys: pl.DataFrame, buckets: int) -> Ids:
    """For tidy keys. A checkpoint depends on this hash, so it is not Polars', which may change."""
    texts = keys.select(pl.concat_str(pl.all(), separator="\0").cast(pl.Binary)).to_series()
    checksums = np.fromiter(map(zlib.crc32, texts.to_list()), np.uint64, len(texts))
    # A CRC's low bits follow patterns in the keys, so all of its bits are mixed in.
    mixed = (checksums * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(32)
    return (mixed % np.uint64(buckets)).astype(np.int64)


def settle_time_kind(layout: Layout, kind: TimeKind | None) -> None:
    if not layout.adopt_time_kind(kind):
        raise InputError(
            "some rows have day numbers in the time column, and others dates or clock times"
        )


def mergeable(layout: Layout, columns: Collection[str]) -> bool:
    """Whether the statistics of parts of the input, merged, give these columns' final values."""
    # A prediction is for the trials or exposure of the last row, but a merge would keep those of
    # the row with the latest time. A design effect depends on the order of all rows.
    predicts = layout.time and any(name.startswith("predictive_") for name in columns)
    return not (predicts or needs_design_effect(columns) or layout.model.depends_on_order)


class Packer:
    """Gathers one task's observations. With `summarise`, parcels hold statistics, not rows."""

    def __init__(self, layout: Layout, buckets: int, task: int, *, summarise: bool) -> None:
        self._layout, self._buckets, self._summarise = replace(layout), buckets, summarise
        self._position = task * _POSITIONS_PER_TASK
        self._held: list[pl.DataFrame] = []
        self._rows = 0

    def add(self, observations: pl.DataFrame, time_kind: TimeKind | None) -> Iterator[Parcel]:
        if len(observations):
            settle_time_kind(self._layout, time_kind)
            self._held.append(observations)
            self._rows += len(observations)
        if self._rows >= _ROWS_AT_ONCE:
            yield from self.flush()

    def flush(self) -> Iterator[Parcel]:
        if self._held:
            rows, self._held, self._rows = pl.concat(self._held, rechunk=True), [], 0
            self._position += 1
            for bucket, share in self._shares(rows):
                yield Parcel(
                    bucket, self._position, archive.to_bytes(self._contents(share), "parcel")
                )

    def _shares(self, rows: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
        if self._buckets == 1:
            yield 0, rows
            return
        index = KeyIndex(tidy_keys)
        ids = index.ids(rows.select(map(key_column, range(len(self._layout.by)))))
        routed = rows.with_columns(bucket=buckets_of(index.keys, self._buckets)[ids])
        shares = routed.partition_by("bucket", include_key=False, as_dict=True)
        yield from ((bucket, share) for (bucket,), share in shares.items())

    def _contents(self, rows: pl.DataFrame) -> State:
        label = {"time_kind": self._layout.time_kind, "count": len(rows)}
        if not self._summarise:
            return {**label, "rows": rows}
        partial = PosteriorTable.of_layout(self._layout)
        partial.take_for(partial.place(rows), ())
        return {**label, "posteriors": partial.state()}
