"""What the readers of line-based text share: settings, limits and whole rows."""

import codecs
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import polars as pl
from pydantic import Field, field_validator, model_validator

from stream_bayes.inputs.batch import Batch
from stream_bayes.inputs.regexes import checked_pattern
from stream_bayes.support.settings import Settings
from stream_bayes.support.types import Flags, Ids

LONGEST_LINE = 16 << 20
# Stands in for a line that is too long. It is not UTF-8, so no reader takes it for a row.
CUT_LINE = b"\xff(too long)"


class LineFormat(Settings):
    """How each line or message is written."""

    format: str | None = None
    pattern: str | None = Field(
        None,
        description="In place of `format`: a regular expression that each line must match. Its "
        "named groups are the columns.",
    )

    @field_validator("pattern")
    @classmethod
    def _usable_pattern(cls, pattern: str | None) -> str | None:
        return None if pattern is None else checked_pattern(pattern)

    @model_validator(mode="after")
    def _one_format(self) -> Self:
        if self.pattern and self.format:
            raise ValueError("give either `format` or `pattern`")
        return self

    @property
    def is_access_log(self) -> bool:
        return self.format in ("combined", "common")

    @property
    def is_log(self) -> bool:
        return self.is_access_log or self.format == "logfmt" or self.pattern is not None


class MessageFormat(LineFormat):
    format: Literal["jsonl", "combined", "common", "logfmt"] | None = Field(
        None, description="How a message is written. By default it is a JSON object."
    )


class TextFormat(LineFormat):
    """How a file or stream is written, for where its name and content leave that open."""

    format: Literal["csv", "jsonl", "combined", "common", "logfmt"] | None = Field(
        None,
        description="The kind of text. `combined` and `common` both read either kind of access "
        "log. By default the name, or else the first line, decides between `csv` and `jsonl`.",
    )
    envelope: Literal["docker", "cri"] | None = Field(
        None, description="The container runtime whose records hold the lines."
    )
    encoding: str = Field("utf-8", description="The text's encoding, such as cp1252 or utf-16.")
    separator: str | None = Field(
        None,
        description="The character between a table's columns, or `tab`. By default the header "
        "shows whether it is a comma, a semicolon, a tab or a bar.",
    )
    decimal: Literal[".", ","] | None = Field(
        None,
        description="A table's decimal mark. By default the first number that can be read only "
        "one way decides.",
    )
    skip_rows: int | None = Field(
        None,
        ge=0,
        description="How many rows under a table's header are not data, such as units or points "
        "possible. By default their shape decides; 0 reads them all as data.",
    )
    totals: Literal["refuse", "skip", "keep"] = Field(
        "refuse",
        description="What becomes of a table's row that is labelled Total, Sum or Average.",
    )

    @property
    def rotates(self) -> bool:
        """Whether a line may go on in the next file."""
        return False

    @property
    def may_be_cut_short(self) -> bool:
        """Whether a line that its writer never finished can be told from any other bad row."""
        return self.is_access_log or self.envelope is not None

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, name: str) -> str:
        try:
            usable = b"\n" in "\n".encode(name)
        except LookupError:
            usable = False
        if not usable:
            raise ValueError("is not an encoding that can be read. Try utf-8, cp1252 or utf-16")
        return codecs.lookup(name).name.removesuffix("-sig")

    @field_validator("separator")
    @classmethod
    def _one_character(cls, separator: str | None) -> str | None:
        if separator in ("tab", r"\t"):
            return "\t"
        if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
            raise ValueError("must be one ASCII character other than a quote, or the word tab")
        return separator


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
    """With null for each that is not UTF-8."""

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
