"""Finds the key that somebody has typed."""

import csv
import functools
import operator
from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from stream_bayes.errors import InputError, suggestion
from stream_bayes.rules.keys import to_keys
from stream_bayes.rules.values import to_key
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags
from stream_bayes.table.rows import Rows

_MOST_COMPARED = 10_000  # finding near matches is slow


def rows_of_key(finals: Sequence[Rows], typed: Sequence[str]) -> list[Rows]:
    """Each model's rows for a key, which may be none. Raises `InputError` if no model has any.

    `typed` has a value for each `by` column or for the first few, or `column=value` for any of
    them, or is one text with commas between those.
    """
    keys = [pl.DataFrame([to_keys(column) for column in rows.keys]) for rows in finals]
    for values in _readings(typed):
        found = [
            rows.take(np.flatnonzero(_matches(own, values)[rows.key_ids]) if len(own) else slice(0))
            for rows, own in zip(finals, keys, strict=True)
        ]
        if any(map(len, found)):
            return found
    wanted = ",".join(typed)
    raise InputError(f"there is no key {printable(wanted, 200)!r}. {_hint(keys, wanted)}")


def _readings(typed: Sequence[str]) -> Iterator[Sequence[str]]:
    yield typed
    if len(typed) == 1 and "," in typed[0] and typed[0].isprintable():
        yield next(csv.reader(typed, skipinitialspace=True))


def _matches(keys: pl.DataFrame, values: Sequence[str]) -> Flags:
    def holding(place: int, value: str) -> Flags:
        name, equals, named = value.partition("=")
        found = np.zeros(len(keys), bool)
        if place < keys.width:
            found = (keys.to_series(place) == to_key(value)).to_numpy()
        if equals and name in keys.columns and not found.any():
            found = (keys[name] == to_key(named)).to_numpy()
        return found

    return functools.reduce(operator.and_, map(holding, range(len(values)), values))


def _hint(keys: Sequence[pl.DataFrame], wanted: str) -> str:
    joined = [own.select(pl.concat_str(pl.all(), separator=",")) for own in keys if len(own)]
    if not joined:
        return "No model has keys: they come from `by`."
    names = pl.concat([each.to_series() for each in joined]).unique(maintain_order=True)
    if len(names) > _MOST_COMPARED:  # those around the place where it would be sorted in
        names = names.sort()
        names = names[max(names.search_sorted(wanted) - _MOST_COMPARED // 2, 0) :]
    return suggestion(wanted, (printable(name, 200) for name in names[:_MOST_COMPARED]))
