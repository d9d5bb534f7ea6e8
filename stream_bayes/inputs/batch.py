"""What a source is asked for, and what it delivers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import polars as pl

from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats, Ids, State


@dataclass(frozen=True)
class Needs:
    """The columns that a run reads, under the names that its config uses."""

    columns: tuple[str, ...]
    # Those used only as numbers, which a reader may parse itself where they are clean.
    numeric: frozenset[str] = frozenset()
    # Those that hold what was observed, which a reader must never repeat to fill a gap.
    values: frozenset[str] = frozenset()
    # More words for a missing value, which are no sign that a row is not data.
    missing: tuple[str, ...] = ()

    def no_rows(self) -> pl.DataFrame:
        return pl.DataFrame(schema=dict.fromkeys(self.columns, pl.String))

    def __or__(self, other: "Needs") -> "Needs":
        columns = tuple(dict.fromkeys((*self.columns, *other.columns)))
        texts = {name for needs in (self, other) for name in set(needs.columns) - needs.numeric}
        return Needs(columns, frozenset(columns) - texts, self.values | other.values, self.missing)


@dataclass(frozen=True)
class Refusal:
    """One row that cannot be used, and why."""

    origin: str
    line: int
    reason: str
    column: str | None = None
    value: str | None = None
    row: str = ""  # the whole row as it arrived, for the rejects file

    def __str__(self) -> str:
        place = f"{printable(self.origin)}, line {self.line}"
        if self.column is None:
            return f"{place}: {self.reason}"
        value = printable(self.value or "", 60)
        return f"{place}, column '{printable(self.column)}': '{value}' {self.reason}"


@dataclass
class Batch:
    """A bounded run of rows from one file, topic or generator."""

    # Every needed column under its needed name, as text or in a native type.
    frame: pl.DataFrame
    origin: str
    # Each row's line (or row number, or offset), or the first when they count up by one.
    lines: int | Ids = 1
    # Where the source resumes so as to deliver exactly the rows after this batch.
    position: State = field(default_factory=dict)
    # True when a live source has nothing more for now, so that others need not wait for it.
    caught_up: bool = False
    # Records that could not be split into columns; they are not in `frame`.
    malformed: list[Refusal] = field(default_factory=list)
    # The columns that were stored as durations, and are now numbers of seconds.
    in_seconds: frozenset[str] = frozenset()
    # The whole text of the rows at these indices, where `frame` holds only a part of them.
    whole_rows: Callable[[Ids], list[str]] | None = None
    # The times that one model has parsed, for the others.
    times: dict[object, tuple[Flags, Floats]] = field(default_factory=dict, compare=False)
