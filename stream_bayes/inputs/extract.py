"""From a source's columns to checked observations: `where`, missing values and bad rows."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from operator import attrgetter

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.batch import Batch, Needs, Refusal
from stream_bayes.inputs.comparisons import NumberComparison
from stream_bayes.inputs.conditions import Condition, Where, parse_condition, parse_where
from stream_bayes.inputs.observations import (
    COVARIATE,
    SIZE,
    TIME_TEXT,
    UNIT,
    VALUE,
    WEIGHT,
    Roles,
    key_column,
)
from stream_bayes.inputs.sieve import Sieve
from stream_bayes.inputs.timeline import SharedTimes, TimedRows, Timeline
from stream_bayes.rules.keys import FEW_ROWS, as_text, tidy_keys
from stream_bayes.rules.numbers import MISSING_WORDS, NumberReader
from stream_bayes.rules.quantities import DURATION, PERCENT
from stream_bayes.rules.shares import ShareCheck
from stream_bayes.rules.strays import Rest
from stream_bayes.rules.times import TimeKind
from stream_bayes.rules.units import NO_UNIT_ID, unit_ids
from stream_bayes.support.status import Counts
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats, State

logger = logging.getLogger(__name__)

_FEWEST_LIVE_SHARES = 10  # rows, since a live feed has no end at which to judge fewer
_ROWS_TO_MATCH = 100
_READ_AS = {PERCENT: "percentages, read as shares of 1", DURATION: "durations, read as seconds"}


@dataclass(frozen=True)
class Extracted:
    """Each row that was read is in `frame`, or was filtered out, missing or refused."""

    frame: pl.DataFrame
    read: int
    filtered: int
    missing: int
    refusals: list[Refusal]
    waiting: int = 0  # rows that later times must first vouch for; they count as read then

    @property
    def counts(self) -> Counts:
        return Counts(self.read, len(self.frame), self.missing, len(self.refusals), self.filtered)


def _categories(cells: pl.Series) -> tuple[pl.Series, Flags]:
    """Their tidy names, and which are missing. The few distinct ones show if any needs work."""
    distinct = cells.unique() if len(cells) > FEW_ROWS else cells
    tidy = tidy_keys(distinct)
    labels = cells if tidy.equals(distinct) else tidy_keys(cells)
    if absent := [name for name in tidy.to_list() if (name or "").lower() in MISSING_WORDS]:
        words = pl.Series(absent, dtype=pl.String).implode()
        return labels, labels.is_in(words, nulls_equal=True).to_numpy()
    return labels, np.zeros(len(labels), bool)


class Extractor:
    """Applies the input rules to the batches of one source, in order."""

    def __init__(self, roles: Roles, where: Where = None, state: State | None = None) -> None:
        self._roles = roles
        self._where = parse_where(where)
        self._condition = parse_condition(roles.value)
        self._value = self._condition.columns[0] if self._condition else roles.value.strip("`")
        state = state or {}
        self._timeline = Timeline(roles, state)
        self._readers = {
            name: NumberReader(roles.decimal, known)
            for name, known in state.get("units", {}).items()
        }
        self._shares = ShareCheck(self._value, state.get("shares"))
        self._told_units: set[str] = set()
        self._warned = False
        self._rows_seen = 0
        self.needs = self._needs(self._where)
        self._modelled = self._needs(None).columns

    @property
    def time_kind(self) -> TimeKind | None:
        return self._timeline.kind

    @property
    def awaits_pause(self) -> bool:
        """Whether a pause in a live feed would let it judge something."""
        return self._roles.refuse_shares and self._shares.looks_like_shares(_FEWEST_LIVE_SHARES)

    def state(self) -> State:
        units = {name: reader.state() for name, reader in self._readers.items()}
        return self._timeline.state() | {"units": units, "shares": self._shares.state()}

    def warn_of_unmatched(self) -> None:
        """Once: at the source's end or, on a live feed, when it has had a fair chance."""
        if self._warned:
            return
        self._warned = True
        for condition in filter(None, (self._where, self._condition)):
            condition.warn_of_unmatched(live=self._roles.live)

    def extract(self, batch: Batch, rest: Rest = "none") -> Extracted:
        """Unless `rest` is "none", some rows may wait for a later call."""
        sieve, roles = Sieve(batch, self._roles.missing), self._roles
        read = len(batch.frame) + len(batch.malformed) + self._timeline.waiting
        frame, filtered, missing = self._observe(sieve) if len(batch.frame) else self._no_rows()
        self._tell_units()
        self._refuse_shares(frame, rest)
        if roles.time:
            frame, timeless = self._with_times(frame, sieve, roles.time, rest)
            missing += timeless
        sieve.refusals.sort(key=attrgetter("line"))
        self._rows_seen += len(batch.frame)
        if roles.live and batch.caught_up and self._rows_seen >= _ROWS_TO_MATCH:
            self.warn_of_unmatched()
        waiting = self._timeline.waiting
        return Extracted(frame, read - waiting, filtered, missing, sieve.refusals, waiting)

    def extract_all(self, batches: Iterable[Batch]) -> Iterator[Extracted]:
        """Extract a whole source's batches, and then any rows that were held back."""
        for batch in batches:
            yield self.extract(batch, "coming")
        yield self.extract(Batch(pl.DataFrame(), ""))

    def _reader(self, column: str) -> NumberReader:
        return self._readers.setdefault(column, NumberReader(self._roles.decimal))

    def _tell_units(self) -> None:
        for name, reader in self._readers.items():
            if reader.unit in _READ_AS and name not in self._told_units:
                self._told_units.add(name)
                logger.info("Column '%s' holds %s.", printable(name), _READ_AS[reader.unit])

    def _observe(self, sieve: Sieve) -> tuple[pl.DataFrame, int, int]:
        """The usable rows, all but their `TIME`, and how many were filtered out and missing."""
        batch, roles = sieve.batch, self._roles
        self._check_types(batch)
        filtered = 0
        if self._where:
            holds = sieve.test(self._where, self._reader)
            sieve.refuse_underived(self._where.columns, np.isnan(holds))
            filtered = sieve.drop(holds != 1)
        sieve.refuse_underived(self._modelled)
        values, absent = self._values(sieve)
        numbers: dict[str, Floats] = {}
        for name, role in {SIZE: roles.size, WEIGHT: roles.weight}.items():
            if isinstance(role, str):
                numbers[name] = sieve.numbers(role, self._reader(role))
            elif role is not None:
                numbers[name] = np.full(len(values), float(role))
        if isinstance(roles.weight, str):
            sieve.refuse(numbers[WEIGHT] < 0, roles.weight, lambda *_: "is a negative weight")
        missing = sieve.drop(absent) + sum(sieve.drop(np.isnan(n)) for n in numbers.values())
        if not roles.categorical:
            self._refuse_impossible(sieve, values.to_numpy(), numbers.get(SIZE))

        columns = {VALUE: values} | {name: pl.Series(array) for name, array in numbers.items()}
        if roles.unit:
            columns[UNIT] = pl.Series(unit_ids(sieve.cells(roles.unit)))
            missing += sieve.drop(columns[UNIT].to_numpy() == NO_UNIT_ID)
        if covariate := roles.covariate:
            columns[COVARIATE] = pl.Series(sieve.numbers(covariate, self._reader(covariate)))
        if roles.time:
            columns[TIME_TEXT] = as_text(sieve.cells(roles.time))
        for place, name in enumerate(roles.by):
            keys = as_text(batch.frame[name])
            columns[key_column(place)] = keys.fill_null("") if keys.has_nulls() else keys
        if roles.source_name is not None:
            columns[key_column(len(roles.by))] = sieve.sources(
                roles.source_column, roles.source_name
            )
        frame = pl.DataFrame(columns)
        if not sieve.usable.all():
            frame = frame.filter(pl.Series(sieve.usable))
        return frame, filtered, missing

    def _needs(self, where: Condition | None) -> Needs:
        roles = self._roles

        def tested(condition: Condition | None) -> list[tuple[str, bool]]:
            comparisons = condition.comparisons if condition else []
            return [(each.column, isinstance(each, NumberComparison)) for each in comparisons]

        uses = [
            *((name, False) for name in (*roles.by, roles.source_column, roles.time, roles.unit)),
            *(tested(self._condition) or [(self._value, not roles.categorical)]),
            *((name, True) for name in (roles.size, roles.weight, roles.covariate)),
            *tested(where),
        ]
        columns = tuple(dict.fromkeys(name for name, _ in uses if name and isinstance(name, str)))
        numeric = frozenset(name for name in columns if (name, False) not in uses)
        return Needs(columns, numeric, frozenset([self._value]) - {""}, roles.missing)

    def _no_rows(self) -> tuple[pl.DataFrame, int, int]:
        roles = self._roles
        schema: dict[str, type[pl.DataType]]
        schema = {VALUE: pl.String if roles.categorical else pl.Float64}
        schema |= {SIZE: pl.Float64} if roles.size is not None else {}
        schema |= {WEIGHT: pl.Float64} if roles.weight else {}
        schema |= {UNIT: pl.Int64} if roles.unit else {}
        schema |= {COVARIATE: pl.Float64} if roles.covariate else {}
        schema |= {TIME_TEXT: pl.String} if roles.time else {}
        keys = len(roles.by) + (roles.source_name is not None)
        schema |= {key_column(place): pl.String for place in range(keys)}
        return pl.DataFrame(schema=schema), 0, 0

    def _check_types(self, batch: Batch) -> None:
        for name in self.needs.columns:
            dtype = batch.frame[name].dtype
            if dtype.is_nested() or dtype.is_object():
                raise InputError(
                    f"{printable(batch.origin)}: column '{printable(name)}' holds lists or "
                    "records, not single values. Name a field in a record as parent.child."
                )

    def _values(self, sieve: Sieve) -> tuple[pl.Series, Flags]:
        """The values, and which are missing."""
        if not self._value:  # the rows themselves are counted
            values = np.ones(len(sieve.usable))
        elif self._condition:
            values = sieve.test(self._condition, self._reader)
            if self._roles.categorical:
                return pl.Series(values == 1).cast(pl.String), np.isnan(values)
        elif self._roles.categorical:
            return _categories(as_text(sieve.cells(self._value)))
        else:
            values = sieve.numbers(self._value, self._reader(self._value))
        return pl.Series(values), np.isnan(values)

    def _refuse_impossible(self, sieve: Sieve, values: Floats, sizes: Floats | None) -> None:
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

    def _refuse_shares(self, frame: pl.DataFrame, rest: Rest) -> None:
        roles, shares = self._roles, self._shares
        if not roles.refuse_shares or self._condition:
            return
        if shares.open:
            shares.add(frame[VALUE].to_numpy(), frame[SIZE].to_numpy())
        in_percent = self._reader(self._value).unit == PERCENT and (frame[SIZE] > 1).any()
        fewest = _FEWEST_LIVE_SHARES if roles.live and rest == "later" else 1
        if in_percent or shares.looks_like_shares(None if rest == "coming" else fewest):
            raise InputError(shares.objection(roles.size))

    def _with_times(
        self, frame: pl.DataFrame, sieve: Sieve, name: str, rest: Rest
    ) -> tuple[pl.DataFrame, int]:
        """The rows that are ready, and how many rows have no time."""
        cells = sieve.cells(name) if len(frame) else pl.Series(name, [], pl.String)
        if len(frame) < len(cells):
            cells = cells.filter(pl.Series(sieve.usable))
        rows = TimedRows(frame, lambda at: sieve.describe(np.flatnonzero(sieve.usable)[at], name))
        shared = SharedTimes(sieve.batch.times, sieve.usable)
        frame, dropped = self._timeline.take(rows, cells, rest, shared)
        sieve.refusals += dropped.refusals
        return frame, dropped.missing
