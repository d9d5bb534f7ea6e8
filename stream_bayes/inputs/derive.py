"""Adds the columns that a source does not deliver: those of `derive`, and the time of arrival."""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError
from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.coercion import Fitted, Step
from stream_bayes.inputs.expressions import parse
from stream_bayes.rules.keys import as_text
from stream_bayes.rules.numbers import MISSING_WORDS, NO_NUMBER, NumberReader, without_words
from stream_bayes.rules.times import TimeParser
from stream_bayes.support.text import first_line, printable
from stream_bayes.support.types import Flags, Floats

ARRIVAL = "_arrival"
_LARGEST_EXACT = 2.0**53
_DAY_AND_MONTH = r"^\s*[0-9][0-9]?[-/.][0-9][0-9]?[-/.]"
_OBJECTIONS = {
    "number": "is not a number",
    "whole number": "is not a number, or has so many digits that it needs a cast to bigint",
    "truth": "is neither true nor false",
    "time": "is not a time that can be read only one way. Give its format to strptime",
    None: "cannot be converted",
}
_FAILURES = (pl.exceptions.PolarsError, pl.exceptions.PanicException)


@dataclass
class DerivedBatch(Batch):
    # For each derived column that failed on some rows: why, on those rows, and null on the others.
    failures: dict[str, pl.Series] = field(default_factory=dict)
    # The source's own columns that a derived one of the same name has replaced.
    replaced: list[pl.Series] = field(default_factory=list)


def failures_in(batch: Batch) -> dict[str, pl.Series]:
    return batch.failures if isinstance(batch, DerivedBatch) else {}


def as_delivered(batch: Batch) -> Batch:
    """With every column that `derive` read, so that it can be applied again."""
    if isinstance(batch, DerivedBatch) and batch.replaced:
        return replace(batch, frame=batch.frame.with_columns(batch.replaced))
    return batch


def with_arrival(frame: pl.DataFrame, seconds: float) -> pl.DataFrame:
    moment = pl.lit(int(seconds * 1000)).cast(pl.Datetime("ms", "UTC"))
    return frame.with_columns(pl.repeat(moment, len(frame)).alias(ARRIVAL))


def checked_expressions(derive: dict[str, str]) -> dict[str, str]:
    made: dict[str, pl.DataType] = {}
    for name, sql in derive.items():
        made[name] = _fit(name, sql, made).dtype
    return derive


def _fit(name: str, sql: str, types: Mapping[str, pl.DataType]) -> Fitted:
    """A column whose type is not given is text."""
    try:
        fitted = Fitted(parse(sql), lambda column: types.get(column, pl.String()))
        no_rows = pl.DataFrame(schema={n: types.get(n, pl.String()) for n in fitted.columns})
        _evaluate(fitted, no_rows)
        if fitted.dtype.is_nested():
            raise ConfigError("It gives a list or a record, not a single value.")
    except (ConfigError, RecursionError, *_FAILURES) as error:
        raise ConfigError(f"Cannot derive '{printable(name)}'. {first_line(error)}") from None
    return fitted


class Derivation:
    """Gives batches the `wanted` columns, from the source's columns in `needs`. An expression may
    use the derived columns above it. Only a source that `arrives` is given the time of arrival."""

    def __init__(
        self, derive: Mapping[str, str], wanted: Needs, missing: tuple[str, ...], *, arrives: bool
    ) -> None:
        self._wanted, self._missing = wanted, missing
        self._fitted: dict[tuple[object, ...], Fitted] = {}
        types: dict[str, pl.DataType] = {}
        plans = {}
        for name, sql in derive.items():
            plans[name] = _fit(name, sql, types)
            types[name] = plans[name].dtype

        # From the last expression back, each column is exchanged for those that it is made from.
        is_numeric = {name: name in wanted.numeric for name in wanted.columns}
        self._derive: list[tuple[str, str, list[str]]] = []
        for name, plan in reversed(plans.items()):
            if is_numeric.pop(name, None) is not None:
                self._derive.insert(0, (name, derive[name], plan.columns))
                for column in plan.columns:
                    is_numeric[column] = is_numeric.get(column, True) and column in plan.numeric
        self._stamps = arrives and is_numeric.pop(ARRIVAL, None) is not None
        self._arrived = 0.0
        numeric = frozenset(name for name in is_numeric if is_numeric[name])
        values = wanted.values
        for name, _, columns in reversed(self._derive):
            values = (values - {name}).union(columns[:1]) if name in values else values
        self.needs = Needs(tuple(is_numeric), numeric, values, wanted.missing)

    @property
    def expressions(self) -> dict[str, str]:
        """Those that the wanted columns depend on."""
        return {name: sql for name, sql, _ in self._derive}

    @property
    def adds_columns(self) -> bool:
        return bool(self._derive or self._stamps)

    def apply(self, batch: Batch) -> Batch:
        if not self.adds_columns:
            return batch
        derived = DerivedBatch(**vars(batch))
        if not len(batch.frame):
            derived.frame = self._wanted.no_rows()
            if batch.frame.width:
                derived.frame = derived.frame.with_columns(batch.frame)
            return derived
        if self._stamps:
            self._arrived = max(self._arrived, time.time())  # the clock may be set back
            derived.frame = with_arrival(derived.frame, self._arrived)
        for name, sql, columns in self._derive:
            self._add(derived, name, sql, columns)
        return derived

    def _add(self, batch: DerivedBatch, name: str, sql: str, columns: list[str]) -> None:
        frame = batch.frame
        inputs = frame.select(columns) if columns else pl.DataFrame(height=len(frame))
        if self._missing:
            inputs = inputs.with_columns(without_words(cells, self._missing) for cells in inputs)
        if (key := (name, *inputs.dtypes)) not in self._fitted:
            try:
                self._fitted[key] = _fit(name, sql, inputs.schema)
            except ConfigError as error:
                raise InputError(f"{printable(batch.origin)}: {error}") from None
        values, why = _row_by_row_if_need_be(self._fitted[key], inputs)
        for earlier in (batch.failures[column] for column in columns if column in batch.failures):
            why = earlier if why is None else earlier.fill_null(why)
        batch.failures.pop(name, None)
        if why is not None:
            batch.failures[name], values = why, values.set(why.is_not_null(), None)
        if name in frame.columns:
            batch.replaced.append(frame[name])
        batch.frame = frame.with_columns(values.alias(name))


def _row_by_row_if_need_be(
    fitted: Fitted, frame: pl.DataFrame
) -> tuple[pl.Series, pl.Series | None]:
    """Polars fails a whole frame for one row, which halving the frame then finds."""
    try:
        return _evaluate(fitted, frame)
    except _FAILURES as error:
        if len(frame) == 1:
            return pl.Series([None], dtype=fitted.dtype), pl.Series([first_line(error)])
    half = len(frame) // 2
    parts = [_row_by_row_if_need_be(fitted, part) for part in (frame[:half], frame[half:])]
    whys = [pl.Series(dtype=pl.String).clear(len(v)) if why is None else why for v, why in parts]
    return pl.concat([values for values, _ in parts]), pl.concat(whys)


def _evaluate(fitted: Fitted, frame: pl.DataFrame) -> tuple[pl.Series, pl.Series | None]:
    """The values and, if any row failed, the reasons."""
    whys = []
    for step in fitted.steps:
        cells = _column(frame, step.operand)
        made, bad = _take_step(step, cells, frame)
        if bad.any() and (bad := bad & _column(frame, step.reached).to_numpy()).any():
            whys.append(_reasons(step, cells, bad))
        frame = frame.with_columns(made.alias(step.name))
    values = _column(frame, fitted.result)
    if values.dtype.is_float() and not (finite := values.is_finite()).all():
        why = "the result is not a finite number"
        whys.append(pl.select(pl.when(~finite).then(pl.lit(why))).to_series())
    return values, pl.select(pl.coalesce(whys)).to_series() if whys else None


def _column(frame: pl.DataFrame, expression: pl.Expr) -> pl.Series:
    return frame.with_columns(expression.alias("\0")).get_column("\0")


def _take_step(step: Step, cells: pl.Series, frame: pl.DataFrame) -> tuple[pl.Series, Flags]:
    """No cell depends on those before it, so a result is the same wherever a batch ends."""
    if step.cast is not None:
        made = _column(frame, step.cast)
        lost = made.is_null() & cells.is_not_null()
        if lost.any():
            lost &= without_words(cells, NO_NUMBER).is_not_null()
        return made, lost.to_numpy()
    if step.want in ("text", "present"):
        made = as_text(cells) if step.want == "text" else without_words(cells, [*MISSING_WORDS])
        return made, np.zeros(len(cells), bool)
    if step.want == "time":
        seconds, bad = _seconds(cells)
        microseconds = pl.Series(seconds * 1e6, nan_to_null=True).round()
        return microseconds.cast(pl.Int64).cast(pl.Datetime("us")), bad
    numbers, bad = NumberReader().read(cells, counted=np.zeros(len(cells), bool))
    made = pl.Series(numbers, nan_to_null=True)
    if step.want == "truth":
        return made == 1, bad | (np.abs(numbers - 0.5) > 0.5) | (np.abs(numbers - 0.5) < 0.5)
    return made, bad | (np.abs(numbers) >= _LARGEST_EXACT) if step.want == "whole number" else bad


def _seconds(cells: pl.Series) -> tuple[Floats, Flags]:
    text = as_text(cells)
    either_order = text.str.contains(_DAY_AND_MONTH).fill_null(False)
    seconds, bad = TimeParser(state={"numbers": "epoch"}).parse(text.set(either_order, None))
    return seconds, bad | either_order.to_numpy()


def _reasons(step: Step, cells: pl.Series, bad: Flags) -> pl.Series:
    name = step.operand.meta.output_name() if step.operand.meta.is_column() else "\0"
    place = "" if name.startswith("\0") else f" in column '{printable(name)}'"
    whys = [
        f"'{printable(cell or '', 60)}'{place} {_OBJECTIONS[step.want]}"
        for cell in as_text(cells.filter(bad))
    ]
    return pl.Series(dtype=pl.String).clear(len(cells)).scatter(np.flatnonzero(bad), whys)
