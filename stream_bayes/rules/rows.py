"""Which rows a family can take in, one at a time or in columns. NaN stands for a missing part."""

import copy
import math
from collections.abc import Mapping
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from stream_bayes.errors import InputError, RowError, StateError
from stream_bayes.families.base import LARGEST, Family
from stream_bayes.rules.clocks import Clock
from stream_bayes.rules.values import is_column, shown, to_number, to_numbers, to_seconds
from stream_bayes.support.types import Floats

Row: TypeAlias = tuple[float, float, float, float]  # value, size, weight, time

UNTIMED: Any = ...  # no time was given, whereas None is a missing one
_LIGHTEST = 1e-300  # the reciprocal of a smaller weight could overflow


class Observed(NamedTuple):
    """Checked rows. A value is NaN where any part of its row is missing."""

    values: Floats
    sizes: Floats | None = None
    weights: Floats | None = None
    times: Floats | None = None

    def part(self, rows: Any) -> "Observed":
        return Observed._make(None if column is None else column[rows] for column in self)


def is_bad_weight(weight: Any) -> Any:
    return (weight > LARGEST) | ((weight < _LIGHTEST) & (weight != 0.0))


def weight_objection(weight: float) -> str:
    return f"is not a weight of 0, or from {_LIGHTEST:g} to {LARGEST:g}"


def checked_row(
    family: Family, x: Any, size: Any, weight: Any
) -> tuple[float, float, float] | None:
    """The value, size and weight as floats, or None if one is missing."""
    value = x if type(x) is float else to_number(x)
    size = size if type(size) is float else to_number(size)
    weight = weight if type(weight) is float else to_number(weight)
    if weight != 1.0 and is_bad_weight(weight):
        raise InputError(f"{shown(weight)} {weight_objection(weight)}")
    if math.isnan(value) or math.isnan(size) or math.isnan(weight):
        return None
    if not family.accepts(value, size):
        raise InputError(f"{shown(value)} {family.objection(value, size)}")
    return value, size, weight


def checked_rows(family: Family, rows: Observed) -> Observed:
    """The same for columns. Raises at the first impossible row."""
    values, sizes, weights, _ = rows
    if weights is not None and (refused := is_bad_weight(weights)).any():
        weight = weights.item(index := int(refused.argmax()))
        raise RowError(index, "weight", f"{shown(weight)} {weight_objection(weight)}")
    for part in rows[1:]:
        if part is not None and (absent := np.isnan(part)).any():
            values = np.where(absent, np.nan, values)
    accepted = family.accepts(values, 1.0 if sizes is None else sizes)
    if not accepted.all() and (refused := ~accepted & ~np.isnan(values)).any():
        index = int(refused.argmax())
        value, size = values.item(index), 1.0 if sizes is None else sizes.item(index)
        raise RowError(index, "value", f"{shown(value)} {family.objection(value, size)}")
    return rows._replace(values=values)


class RowReader:
    """Reads values that come with the keywords `trials` or `exposure`, `weight` and `t`."""

    def __init__(self, family: Family, half_life: float | None) -> None:
        """Times are read only with a `half_life`, which is in seconds."""
        self._family = family
        self.times = Clock(half_life) if half_life else None

    def row(self, x: Any, details: Mapping[str, Any]) -> Row | None:
        """None if any part of the row is missing."""
        size, weight, time = self._parts(details)
        if (row := checked_row(self._family, x, size, weight)) is None:
            return None
        time = self.times.admit(time) if self.times else 0.0
        return None if math.isnan(time) else (*row, time)

    def rows(self, xs: Floats, details: Mapping[str, Any]) -> Observed:
        """A keyword's single value applies to every row, and None means no such column."""
        details = {name: part for name, part in details.items() if part is not None}
        size, weight, time = self._parts(details)
        parser = copy.deepcopy(self.times)  # a refused batch settles nothing

        def column(name: str | None, given: Any) -> Floats | None:
            if name not in details or (name == "t" and not parser):
                return None
            each = is_column(given)
            given = given if each else [given]
            read = to_seconds(given, parser) if parser and name == "t" else to_numbers(given)
            if each and len(read) != len(xs):
                raise InputError(f"there are {len(xs)} values, but {len(read)} of `{name}`")
            return read if each else np.repeat(read, len(xs))

        parts = column(self._family.size_name, size), column("weight", weight), column("t", time)
        rows = checked_rows(self._family, Observed(xs, *parts))
        if parser and rows.times is not None:
            parser.admit_many(rows.times, np.isnan(rows.values))
        self.times = parser
        return rows

    def join(self, other: Self) -> None:
        """Go on from both readers, whose rows are being merged."""
        if self.times and other.times:
            if {self.times.kind, other.times.kind} == {"number", "moment"}:
                raise StateError("cannot merge rows timed by day numbers with rows timed by dates")
            strays = self.times.strays
            strays.join(other.times.strays)
            self.times = self.times if self.times.kind else copy.deepcopy(other.times)
            self.times.strays = strays

    def _parts(self, details: Mapping[str, Any]) -> tuple[Any, Any, Any]:
        given: dict[Any, Any] = dict(details)
        size, weight = given.pop(self._family.size_name, 1.0), given.pop("weight", 1.0)
        time = given.pop("t", UNTIMED)
        if given:
            raise TypeError(f"{self._family.name} takes no `{next(iter(given))}`")
        if self.times and time is UNTIMED:
            raise InputError("a half_life or a window in time needs each row's time, as `t`")
        return size, weight, time
