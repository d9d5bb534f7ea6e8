"""Knows a unit, such as a customer, by a 64-bit number, so that its name need not be kept.

The numbers are stored, so the way that they are made must never change.
"""

from typing import Any

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_bayes.rules.keys import to_keys
from stream_bayes.rules.numbers import MISSING_WORDS
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.forks import fork_safe
from stream_bayes.support.types import Ids

NO_UNIT_ID = 0
_ODD, _ZERO = np.uint64(0x2545F4914F6CDD1D), np.uint64(ord("0"))
_MOST_DIGITS = 18
_MISSING = ["NaN", *(case(w) for w in MISSING_WORDS for case in (str.lower, str.upper, str.title))]


def _number_names(text: NDArray[np.uint8], lengths: Ids, numbers: NDArray[np.uint64]) -> None:
    """A whole number stands for itself, as it does in a column of integers. Others are hashed.
    The integers are unsigned, because compiled code assumes that signed ones never overflow."""
    start, (one, ten, shift) = 0, (np.uint64(1), np.uint64(10), np.uint64(29))
    for row in range(len(lengths)):
        length = lengths[row]
        is_whole = 0 < length <= _MOST_DIGITS and (length == 1 or text[start] != _ZERO)
        whole, hashed = np.uint64(0), np.uint64(length)
        for at in range(start, start + length):
            digit = np.uint64(text[at]) - _ZERO
            is_whole &= digit < ten
            whole = ten * whole + digit
            hashed = ((hashed ^ (hashed >> shift)) + np.uint64(text[at])) * _ODD
        numbers[row] = whole + one if is_whole else hashed
        start += length


_NUMBER_NAMES = Kernel(_number_names, interpreted_rows=5_000, allocates=False)


@fork_safe
def unit_ids(column: pl.Series) -> Ids:
    """Equal where the cells are the same key, and `NO_UNIT_ID` where they are missing.

    >>> ids = unit_ids(pl.Series(["7", " 7", "007", "NA"]))
    >>> (ids == unit_ids(pl.Series([7]))).tolist(), ids.item(-1)
    ([True, True, False, False], 0)
    """
    if column.dtype.is_integer() and _is_short(column):
        numbers = (column.cast(pl.Int64) + 1).fill_null(NO_UNIT_ID).to_numpy().view(np.uint64)
    else:
        names = to_keys(column)
        numbers = _numbers_of(names)
        numbers[names.is_in(_MISSING).to_numpy()] = NO_UNIT_ID
    scrambled = numbers * _ODD
    return np.asarray(scrambled ^ (scrambled >> np.uint64(32))).view(np.int64)


def _is_short(integers: pl.Series) -> bool:
    ends: Any = integers.min() or 0, integers.max() or 0
    return bool(ends[0] >= 0 and ends[1] < 10**_MOST_DIGITS)


def _numbers_of(names: pl.Series) -> NDArray[np.uint64]:
    lengths = names.str.len_bytes().to_numpy().astype(np.int64)
    text = np.frombuffer(names.str.join().cast(pl.Binary).item(), np.uint8)
    numbers = np.empty(len(names), np.uint64)
    with np.errstate(over="ignore"):
        _NUMBER_NAMES.for_rows(len(names))(text, lengths, numbers)
    return numbers
