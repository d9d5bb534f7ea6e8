"""Cells put through the input rules in pieces, with a restart between each two."""

import json

import polars as pl

from stream_bayes.inputs.batch import Batch
from stream_bayes.inputs.extract import Extractor
from tests.inputs.reading import roles


def in_pieces(columns, rows, where=None, rest="coming", **others):
    """The usable rows, and each refusal's reason by the index of its row."""
    frame, state, frames, refused = pl.DataFrame(columns), None, [], {}
    starts = range(0, len(frame), rows)
    batches = [(Batch(frame[at : at + rows], "f", at), rest) for at in starts]
    for batch, more in [*batches, (Batch(frame.clear(), "f"), "none")]:
        extractor = Extractor(roles(**others), where, state)
        got = extractor.extract(batch, more)
        assert got.read == len(got.frame) + got.filtered + got.missing + len(got.refusals)
        state = json.loads(json.dumps(extractor.state()))
        frames.append(got.frame)
        refused |= {bad.line: bad.reason for bad in got.refusals}
    return pl.concat(frames), refused


def however_cut(columns, sizes=(1, 3), **settings):
    whole, refused = in_pieces(columns, 10**9, **settings)
    for size in sizes:
        frame, again = in_pieces(columns, size, **settings)
        assert frame.equals(whole)
        assert again.keys() == refused.keys()
    return whole, refused
