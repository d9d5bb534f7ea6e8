"""Numbers as people write them."""

import re

import numpy as np
import polars as pl

from stream_bayes.rules.keys import FEW_ROWS, as_text, for_each_distinct
from stream_bayes.support.types import Flags, Floats

MISSING_WORDS = ("", "na", "n/a", "#n/a", "null", "nan")
TRUTH_WORDS = {"true": 1.0, "yes": 1.0, "y": 1.0, "false": 0.0, "no": 0.0, "n": 0.0}
# "None" is a fair answer to a survey's question, so it is missing only among numbers and times.
NO_NUMBER = (*MISSING_WORDS, "none")
_WORDS = TRUTH_WORDS | dict.fromkeys(NO_NUMBER, np.nan)
_TYPESET = str.maketrans("\N{MINUS SIGN}\N{EN DASH}－．", "---.")
_PLAIN = re.compile(r"-?\d*\.?\d+(?:[eE][-+]?\d+)?")  # in any script's digits


def read_numbers(column: pl.Series) -> tuple[Floats, Flags]:
    """Values, with NaN where there is none, and which of those held something else.

    >>> numbers, bad = read_numbers(pl.Series([" 8.0", "yes", "n/a", "eight"]))
    >>> numbers.tolist(), bad.tolist()
    ([8.0, 1.0, nan, nan], [False, False, False, True])
    """
    bad = np.zeros(len(column), bool)
    if column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
        return column.cast(pl.Float64).to_numpy(), bad
    text = as_text(column)
    plain = text.cast(pl.Float64, strict=False)
    if plain.null_count() == text.null_count():
        return plain.to_numpy(), bad

    values = plain.to_numpy(writable=True)
    rest = np.flatnonzero(np.isnan(values))
    if len(text) > FEW_ROWS:
        text = text.gather(rest)
        values[rest] = text.str.strip_chars().cast(pl.Float64, strict=False).to_numpy()
        unread = np.isnan(values[rest])
        rest, text = rest[unread], text.filter(unread)
    else:
        rest = np.arange(len(text))
    found = for_each_distinct(text, _read_untidy)
    values[rest] = found.to_numpy()
    if found.has_nulls():
        bad[rest] = found.is_null().to_numpy()
    return values, bad


def _read_untidy(text: pl.Series) -> list[float | None]:
    cells = [(cell or "").strip() for cell in text.to_list()]
    numbers = pl.Series(cells, dtype=pl.String).cast(pl.Float64, strict=False).to_list()
    return [_meaning(cell) if n is None else n for cell, n in zip(cells, numbers, strict=True)]


def _meaning(word: str) -> float | None:
    if not word.isascii() and _PLAIN.fullmatch(plain := word.translate(_TYPESET)):
        return float(plain)
    return _WORDS.get(word.lower())


def why_not_a_number(text: str) -> str:
    if re.fullmatch(r"[-+ ]*[\d. ]*,[\d., ]+", text):
        return "is not a number here. Write it with a decimal point and no commas"
    if re.fullmatch(r"[-+( ]*(?:[$€£¥] ?-?[\d., ]+|[\d., \xa0]+[%$€£¥])[) ]*", text):
        return "is not a number: it has a unit. Format the column as plain numbers"
    return "is not a number"
