"""From a source's columns to checked observations: `where`, missing values and bad rows."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.conditions import NumberCondition, parse_condition, parse_where
from stream_bayes.inputs.observations import (
    SIZE,
    TIME,
    TIME_TEXT,
    VALUE,
    WEIGHT,
    Roles,
    key_column,
)
from stream_bayes.rules.keys import as_text, for_each_distinct, tidy_keys
from stream_bayes.rules.numbers import MISSING_WORDS, read_numbers, why_not_a_number
from stream_bayes.rules.times import TimeKind, TimeParser
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats, State

LARGEST = 1e150  # its square is still finite


@dataclass(frozen=True)
class Extracted:
    """Each row that was read is in `frame`, or was filtered out, missing or refused."""

    frame: pl.DataFrame
    read: int
    filtered: int
    missing: int
    refusals: list[Refusal]


class _Sieve:
    """The rows of one batch that are still usable, and why others were refused."""

    def __init__(self, batch: Batch) -> None:
        self.batch = batch
        self.usable = np.ones(len(batch.frame), bool)
        self.refusals = list(batch.malformed)

    def drop(self, rows: Flags) -> int:
        count = int(np.count_nonzero(rows & self.usable)) if rows.any() else 0
        if count:
            self.usable &= ~rows
        return count

    def refuse(self, rows: Flags, column: str, reason: Callable[[int, str], str]) -> None:
        """Refuse these rows, each for the `reason` that its index and its cell give."""
        if not rows.any() or not len(indices := np.flatnonzero(rows & self.usable)):
            return
        self.usable[indices] = False
        batch = self.batch
        lines = indices + batch.lines if isinstance(batch.lines, int) else batch.lines[indices]
        cells = as_text(batch.frame[column].gather(indices)).fill_null("").to_list()
        if batch.whole_rows:
            texts = batch.whole_rows(indices)
        else:
            dump = json.JSONEncoder(ensure_ascii=False, default=str).encode
            texts = [dump(row) for row in batch.frame[indices].iter_rows(named=True)]
        self.refusals += [
            Refusal(batch.origin, line, reason(index, cell), column, cell, text)
            for index, line, cell, text in zip(
                indices.tolist(), lines.tolist(), cells, texts, strict=True
            )
        ]

    def numbers(self, column: str) -> Floats:
        values, bad = read_numbers(self.batch.frame[column])
        self.refuse(bad, column, lambda _, cell: why_not_a_number(cell))
        if np.fmax.reduce(values) > LARGEST or np.fmin.reduce(values) < -LARGEST:
            self.refuse(np.isinf(values), column, lambda *_: "is not finite")
            self.refuse(np.abs(values) > LARGEST, column, lambda *_: f"is beyond ±{LARGEST:g}")
        return values


def _are_missing(labels: pl.Series) -> list[float | None]:
    return [float((label or "").lower() in MISSING_WORDS) for label in labels.to_list()]


class Extractor:
    """Applies the input rules to the batches of one source, in order."""

    def __init__(
        self,
        roles: Roles,
        where: dict[str, tuple[str, ...]] | str | None = None,
        state: State | None = None,
    ) -> None:
        self._roles = roles
        self._where = parse_where(where)
        self._condition = parse_condition(roles.value)
        self._value = self._condition.column if self._condition else roles.value.strip("`")
        state = state or {}
        self._times = TimeParser(roles.time_format, state.get("times"), roles.timed)
        self._latest: float | None = state.get("latest")
        self.needs = self._needs()

    @property
    def time_kind(self) -> TimeKind | None:
        return self._times.kind

    def state(self) -> State:
        return {"times": self._times.state(), "latest": self._latest}

    def extract(self, batch: Batch) -> Extracted:
        read = len(batch.frame) + len(batch.malformed)
        if batch.frame.is_empty():
            return Extracted(self._no_rows(), read, 0, 0, list(batch.malformed))
        self._check_types(batch)
        sieve, roles = _Sieve(batch), self._roles

        filtered = 0
        for condition in self._where:
            holds, bad = condition.test(batch.frame[condition.column])
            sieve.refuse(bad, condition.column, lambda _, cell: why_not_a_number(cell))
            filtered += sieve.drop(holds != 1)

        values, absent = self._values(sieve)
        numbers: dict[str, Floats] = {}
        for name, role in {SIZE: roles.size, WEIGHT: roles.weight}.items():
            if isinstance(role, str):
                numbers[name] = sieve.numbers(role)
            elif role is not None:
                numbers[name] = np.full(len(values), float(role))
        if isinstance(roles.weight, str):
            sieve.refuse(numbers[WEIGHT] < 0, roles.weight, lambda *_: "is a negative weight")
        missing = sieve.drop(absent) + sum(sieve.drop(np.isnan(n)) for n in numbers.values())
        if not roles.categorical:
            self._refuse_impossible(sieve, values.to_numpy(), numbers.get(SIZE))

        columns = {VALUE: values} | {name: pl.Series(array) for name, array in numbers.items()}
        if roles.time:
            columns[TIME], timeless = self._seconds(sieve, roles.time)
            columns[TIME_TEXT] = as_text(batch.frame[roles.time])
            missing += timeless
        for place, name in enumerate(roles.by):
            keys = as_text(batch.frame[name])
            columns[key_column(place)] = keys.fill_null("") if keys.has_nulls() else keys
        frame = pl.DataFrame(columns)
        if not sieve.usable.all():
            frame = frame.filter(pl.Series(sieve.usable))
        sieve.refusals.sort(key=attrgetter("line"))
        return Extracted(frame, read, filtered, missing, sieve.refusals)

    def _needs(self) -> Needs:
        roles = self._roles
        value_is_number = (
            isinstance(self._condition, NumberCondition)
            if self._condition
            else not roles.categorical
        )
        uses = [
            *((name, False) for name in (*roles.by, roles.time)),
            (self._value, value_is_number),
            *((name, True) for name in (roles.size, roles.weight)),
            *((test.column, isinstance(test, NumberCondition)) for test in self._where),
        ]
        columns = tuple(dict.fromkeys(name for name, _ in uses if isinstance(name, str)))
        numeric = frozenset(name for name in columns if (name, False) not in uses)
        return Needs(columns, numeric, self._value)

    def _no_rows(self) -> pl.DataFrame:
        roles = self._roles
        schema = {VALUE: pl.String if roles.categorical else pl.Float64}
        schema |= {SIZE: pl.Float64} if roles.size is not None else {}
        schema |= {WEIGHT: pl.Float64} if roles.weight else {}
        schema |= {TIME: pl.Float64, TIME_TEXT: pl.String} if roles.time else {}
        schema |= {key_column(place): pl.String for place in range(len(roles.by))}
        return pl.DataFrame(schema=schema)

    def _check_types(self, batch: Batch) -> None:
        for name in self.needs.columns:
            dtype = batch.frame[name].dtype
            if dtype.is_nested() or dtype.is_object():
                raise InputError(
                    f"{printable(batch.origin)}: column '{printable(name)}' holds lists or "
                    "records, not single values. Name a field in a record as parent.child."
                )

    def _values(self, sieve: _Sieve) -> tuple[pl.Series, Flags]:
        """The values, and which are missing."""
        column = sieve.batch.frame[self._value]
        if self._condition:
            values, bad = self._condition.test(column)
            sieve.refuse(bad, self._value, lambda _, cell: why_not_a_number(cell))
            if self._roles.categorical:
                return pl.Series(values == 1).cast(pl.String), np.isnan(values)
        elif self._roles.categorical:
            labels = tidy_keys(as_text(column))
            return labels, for_each_distinct(labels, _are_missing).to_numpy() == 1
        else:
            values = sieve.numbers(self._value)
        return pl.Series(values), np.isnan(values)

    def _refuse_impossible(self, sieve: _Sieve, values: Floats, sizes: Floats | None) -> None:
        given = 1.0 if sizes is None else sizes
        with np.errstate(invalid="ignore"):
            possible = np.asarray(self._roles.accepts(values, given), bool)
        if not possible.all():
            each, objection = np.broadcast_to(given, values.shape), self._roles.objection
            sieve.refuse(
                np.broadcast_to(~possible, values.shape),
                self._value,
                lambda row, _: objection(values.item(row), each.item(row)),
            )

    def _seconds(self, sieve: _Sieve, name: str) -> tuple[pl.Series, int]:
        """The times of the usable rows, and how many of those rows have none."""
        column = sieve.batch.frame[name]
        try:
            if sieve.usable.all():
                seconds, bad = self._times.parse(column)
            else:
                seconds, bad = np.full(len(column), np.nan), np.zeros(len(column), bool)
                rows = np.flatnonzero(sieve.usable)
                seconds[rows], bad[rows] = self._times.parse(column.gather(rows))
        except InputError as error:
            raise InputError(f"{printable(sieve.batch.origin)}: {error}") from None
        objection = self._times.objection()
        sieve.refuse(bad, name, lambda *_: objection)
        missing = sieve.drop(np.isnan(seconds))
        if self._roles.in_time_order and sieve.usable.any():
            latest = np.fmax.accumulate(seconds)
            if self._latest is not None:
                latest = np.fmax(latest, self._latest)
            self._latest = float(latest[-1])
            reason = "is earlier than a row before it. Sort the rows by time"
            sieve.refuse(seconds < latest, name, lambda *_: reason)
        return pl.Series(seconds), missing
