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
_ODD = 0x2545F4914F6CDD1D
_MOST_DIGITS = 18
_ZERO = ord("0")
_MISSING = ["NaN", *(case(w) for w in MISSING_WORDS for case in (str.lower, str.upper, str.title))]


def _number_names(text: NDArray[np.uint8], lengths: Ids, numbers: Ids) -> None:
    """A whole number stands for itself, as it does in a column of integers. Others are hashed."""
    start = 0
    for row in range(len(lengths)):
        length = lengths[row]
        is_whole = 0 < length <= _MOST_DIGITS and (length == 1 or text[start] != _ZERO)
        whole, hashed = np.int64(0), length
        for at in range(start, start + length):
            code = np.int64(text[at])
            is_whole &= _ZERO <= code < _ZERO + 10
            whole = 10 * whole + code - _ZERO
            hashed = (hashed + (hashed >> 29) + code) * _ODD
        numbers[row] = whole + 1 if is_whole else hashed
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
        numbers = (column.cast(pl.Int64) + 1).fill_null(NO_UNIT_ID).to_numpy()
    else:
        names = to_keys(column)
        numbers = _numbers_of(names)
        numbers[names.is_in(_MISSING).to_numpy()] = NO_UNIT_ID
    scrambled = numbers * _ODD
    return scrambled ^ (scrambled.view(np.uint64) >> np.uint64(32)).view(np.int64)


def _is_short(integers: pl.Series) -> bool:
    ends: Any = integers.min() or 0, integers.max() or 0
    return bool(ends[0] >= 0 and ends[1] < 10**_MOST_DIGITS)


def _numbers_of(names: pl.Series) -> Ids:
    lengths = names.str.len_bytes().to_numpy().astype(np.int64)
    text = np.frombuffer(names.str.join().cast(pl.Binary).item(), np.uint8)
    numbers = np.empty(len(names), np.int64)
    with np.errstate(over="ignore"):
        _NUMBER_NAMES.for_rows(len(names))(text, lengths, numbers)
    return numbers
