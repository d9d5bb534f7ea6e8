"""What the readers of line-based text share: the limit on a line, and ways to cut out lines."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from stream_bayes.inputs.batch import Batch
from stream_bayes.support.types import Flags, Ids

LONGEST_LINE = 16 << 20
# Stands in for a line that is too long. It is not UTF-8, so no reader takes it for a row.
CUT_LINE = b"\xff(too long)"


@dataclass(frozen=True)
class Parsed:
    """The rows in the first `lines` lines of a block, which leave `lines_left` unread."""

    batch: Batch | None
    lines: int
    lines_left: int = 0


def why_unreadable(line: bytes, encoding: str) -> str:
    if CUT_LINE in line:
        return f"is longer than the limit of {LONGEST_LINE >> 20} MiB"
    return (
        f"is not {encoding.upper()} text. Set `encoding` to the one it was saved in, "
        "such as cp1252 or utf-16"
    )


def as_written(line: bytes) -> str:
    return "" if CUT_LINE in line else line.decode(errors="backslashreplace").rstrip("\r")


def lines_at(block: bytes, ends: Ids, places: Ids) -> list[bytes]:
    starts = np.where(places > 0, ends[places - 1] + 1, 0)
    return [block[a:b] for a, b in zip(starts.tolist(), ends[places].tolist(), strict=True)]


def as_series(block: bytes) -> pl.Series | None:
    """The block as one string for Polars' fast searches, or None if it is not UTF-8."""
    try:
        # With no second item, Polars takes it for a scalar and copies it for each search.
        return pl.Series([block, b""], dtype=pl.Binary).cast(pl.String)
    except pl.exceptions.PolarsError:
        return None


def text_lines(block: bytes) -> pl.Series:
    """Each line without its end, or null if it is not UTF-8."""
    if (whole := as_series(block)) is not None:
        lines: pl.Series = whole.str.split("\n")[0].head(-1)
    else:
        lines = decoded(block.split(b"\n")[:-1])
    return lines.str.strip_suffix("\r") if b"\r" in block else lines


def decoded(cells: Iterable[bytes]) -> pl.Series:
    """The cells as text, with null for each that is not UTF-8."""

    def text(cell: bytes) -> str | None:
        try:
            return cell.decode()
        except UnicodeDecodeError:
            return None

    return pl.Series(list(map(text, cells)), dtype=pl.String)


def interleave(
    bulk: pl.DataFrame, in_bulk: Flags, others: pl.DataFrame, places: list[int]
) -> tuple[pl.DataFrame, Ids]:
    """Put the rows that were read one by one among the bulk. Also gives each row's place."""
    if not places:
        return bulk, np.flatnonzero(in_bulk)
    joined = np.concatenate([np.flatnonzero(in_bulk), places])
    order = np.argsort(joined, kind="stable")
    return pl.concat([bulk, others])[order], joined[order]


def numbered_messages(
    payloads: Sequence[bytes], lines: int | Sequence[int] | Ids
) -> tuple[list[bytes], Ids]:
    """The messages, with `CUT_LINE` for each that is too long, and their numbers. `lines` has
    those numbers, or only the first."""
    numbers = lines + np.arange(len(payloads)) if isinstance(lines, int) else np.asarray(lines)
    return [CUT_LINE if len(each) > LONGEST_LINE else each for each in payloads], numbers
