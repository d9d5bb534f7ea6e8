"""Posterior rows as each output format should hold them."""

import functools
from collections.abc import Sequence

import polars as pl

from stream_bayes.rules.times import DAY
from stream_bayes.table.rows import POPULATION, Rows

_LAST_MICROSECOND = 8e18  # a timestamp cannot hold a later one, so it is left empty
_MOST_CODED_KEYS = 1 << 16
_FORMULA = r"^[=+\-@\t\r]"
_PLAIN_NUMBER = r"^[+-]?\d+(\.\d+)?$"


def typed_frame(rows: Rows, columns: Sequence[str], *, coded_source: bool = False) -> pl.DataFrame:
    """With the time as a day number or as a moment in UTC."""
    frame, layout = rows.frame(columns, coded_source=coded_source), rows.layout
    if layout.time is None or rows.times is None:
        return frame
    if layout.time_kind == "number":
        return frame.with_columns(pl.Series(layout.time, rows.times / DAY))
    microseconds = pl.Series(layout.time, rows.times * 1e6).round()
    if not (microseconds.abs() < _LAST_MICROSECOND).all():
        microseconds = microseconds.set(microseconds.abs() >= _LAST_MICROSECOND, None)
    microseconds = microseconds.cast(pl.Int64)
    return frame.with_columns(microseconds.cast(pl.Datetime("us", "UTC")))


def json_frame(rows: Rows, columns: Sequence[str]) -> pl.DataFrame:
    """Polars writes a number that is not finite as null, which keeps the JSON strict."""
    numbered = rows.layout.time_kind == "number"
    return typed_frame(rows, columns) if numbered else rows.frame(columns)


def is_formula(texts: pl.Series) -> pl.Series:
    return texts.str.contains(_FORMULA) & ~texts.str.contains(_PLAIN_NUMBER)


def inert(frame: pl.DataFrame, known_safe: Sequence[str] = ()) -> pl.DataFrame:
    """Put an apostrophe before any text that a spreadsheet would run as a formula."""
    texts = [c for c in frame if c.dtype == pl.String and c.name not in known_safe]
    frame = frame.with_columns(map(_quoted, texts)) if texts else frame
    return frame.rename(renamed) if (renamed := _quoted_names(*frame.columns)) else frame


def _quoted(texts: pl.Series) -> pl.Series:
    risky = is_formula(texts)
    return ("'" + texts).zip_with(risky, texts).alias(texts.name) if risky.any() else texts


@functools.lru_cache
def _quoted_names(*names: str) -> dict[str, str]:
    """The names that need quoting, each with its quoted form. They are cached, since a live feed
    asks at every batch."""
    return {
        old: new for old, new in zip(names, _quoted(pl.Series(names)), strict=True) if old != new
    }


def csv_frame(rows: Rows, columns: Sequence[str]) -> pl.DataFrame:
    return inert(rows.frame(columns))


class CsvFrames:
    """Makes rows inert, looking at each source's name and each key only once."""

    def __init__(self) -> None:
        self._keys_seen = 0
        self._risky: set[str] | None = None

    def __call__(self, rows: Rows, columns: Sequence[str]) -> pl.DataFrame:
        layout = rows.layout
        if self._risky is None:
            self._risky = {"source"} if is_formula(pl.Series(layout.sources)).any() else set()
        if len(rows.keys) > self._keys_seen:
            new_keys = rows.keys[self._keys_seen :]
            self._risky |= {keys.name for keys in new_keys if is_formula(keys).any()}
            # A population's empty cells follow the table's keys, and give way to new ones.
            self._keys_seen = 0 if layout.summary == POPULATION else len(rows.keys)
        safe = [name for name in ("source", *layout.by) if name not in self._risky]
        # What has been read as a time holds no formula.
        return inert(rows.frame(columns), [*safe, layout.time or ""])


class ParquetFrames:
    """Codes the keys as an Enum once they have settled, which spares Parquet hashing them."""

    def __init__(self) -> None:
        self._keys = pl.DataFrame()
        self._coded: pl.DataFrame | None = None

    def __call__(self, rows: Rows, columns: Sequence[str]) -> pl.DataFrame:
        if len(rows.keys) > _MOST_CODED_KEYS or not rows.keys.equals(self._keys):
            self._keys, self._coded = rows.keys, None
        elif self._coded is None and 0 < len(rows.keys) <= len(rows):
            self._coded = pl.DataFrame(
                keys.cast(pl.Enum(keys.unique(maintain_order=True))) for keys in rows.keys
            )
        rows = rows if self._coded is None else rows.with_keys(self._coded)
        return typed_frame(rows, columns, coded_source=True)
