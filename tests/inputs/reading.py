"""Ways to put bytes and frames through the input rules."""

import json
import threading
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stream_bayes.inputs import bulk, delimited, records
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.decode import Decoder
from stream_bayes.inputs.extract import Extractor
from stream_bayes.inputs.observations import Roles
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.rules.keys import tidy_keys
from stream_bayes.rules.numbers import read_numbers
from stream_bayes.sources.file import FileSourceSettings

TABLE_WAYS = ("one by one", "Polars", "compiled")


def read_tables(monkeypatch, way):
    monkeypatch.setattr(delimited, "_SMALLEST_BULK", 1 << 40 if way == "one by one" else 1)
    monkeypatch.setattr(
        bulk, "is_compiled", lambda *_: way == "compiled" and compiled(bulk._KERNEL)
    )


def scan_records(monkeypatch, on):
    monkeypatch.setattr(records, "_SMALLEST_BULK", 1)
    monkeypatch.setattr(records, "is_compiled", lambda kernel, _: on and compiled(kernel))


def compiled(kernel):
    return bool(kernel.for_rows(10**9))


def roles(value="x", **others):
    return Roles(value, lambda value, size: value != -99, lambda *_: "cannot be", **others)


def extract(columns, where=None, **others):
    return Extractor(roles(**others), where).extract(Batch(pl.DataFrame(columns), "data.csv", 2))


@dataclass
class Replayed:
    rows: list = field(default_factory=list)  # of (key, value)
    refusals: list = field(default_factory=list)
    missing: int = 0
    positions: list = field(default_factory=list)


def replay(path, position=None, value="x", by=("key",), checkpointed=True, **settings):
    extractor, result = Extractor(roles(value, by=by)), Replayed()
    source = FileSourceSettings(path=path, **settings).open(
        extractor.needs, checkpointed=checkpointed
    )
    for batch in source.batches(position, threading.Event()):
        got = extractor.extract(batch)
        keys = tidy_keys(got.frame["key0"]) if by else [None] * len(got.frame)
        result.rows += zip(keys, got.frame["value"], strict=True)
        result.refusals += got.refusals
        result.missing += got.missing
        result.positions.append(json.loads(json.dumps(batch.position)))
    return result


def decode_in_pieces(pieces, columns, numeric=(), origin="data", **settings):
    """Rows and refusals with their lines. Each piece goes to a decoder made from saved state."""
    needs, text_format = Needs(tuple(columns), frozenset(numeric)), TextFormat(**settings)
    rows, refusals, pending, state = [], [], b"", None
    for piece, final in [*((piece, False) for piece in pieces), (b"", True)]:
        decoder = Decoder(text_format, needs, origin, state)
        pending += piece
        batch, used = decoder.decode(pending, final)
        pending, state = pending[used:], json.loads(json.dumps(decoder.state()))
        if batch:
            indices = np.arange(len(batch.frame))
            lines = batch.lines + indices if isinstance(batch.lines, int) else batch.lines
            cells = [_comparable(batch.frame[name], name in numeric) for name in columns]
            rows += zip(lines.tolist(), *cells, batch.whole_rows(indices), strict=True)
            refusals += [(bad.line, bad.reason, bad.row) for bad in batch.malformed]
    assert not pending
    return rows, refusals


def _comparable(column, numeric):
    if not numeric:
        return [(cell or "").strip("\r") or None for cell in column]
    values, bad = read_numbers(column)
    return [
        "bad" if b else None if v != v else v for v, b in zip(values.tolist(), bad, strict=True)
    ]


def cut(data, rng, longest):
    pieces, start = [], 0
    while start < len(data):
        pieces.append(data[start : (start := start + rng.randint(1, longest))])
    return pieces
