"""Auditing sources against a trusted one, and fusing them, from Python."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np
import polars as pl

from stream_bayes.analysis.audit import AuditSettings, verdict
from stream_bayes.analysis.audit.stage import AuditStage
from stream_bayes.errors import ConfigError, InputError, RowError, suggestion
from stream_bayes.estimators.base import Details, Estimator
from stream_bayes.estimators.trajectories import check_request
from stream_bayes.inputs import observations as names
from stream_bayes.inputs.frames import Frame
from stream_bayes.rules import values
from stream_bayes.rules.keys import as_text, tidy_keys
from stream_bayes.rules.rows import Observed, checked_rows
from stream_bayes.rules.times import TimeParser
from stream_bayes.support.forks import fork_safe, fork_safe_method
from stream_bayes.support.types import Floats
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.measures import EXACT_MEASURES, Measurer
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import FUSED, Layout
from stream_bayes.table.store import CACHED_ROWS

_MOST_SOURCES = 255
_PARTS = (names.SOURCE, names.VALUE, names.SIZE, names.WEIGHT, names.TIME)
_FUSED_MEASURES = ("mean", "variance", "lower", "upper")
_REPORTED = (*EXACT_MEASURES, *AuditStage.columns, *(f"{FUSED}_{n}" for n in _FUSED_MEASURES))


class _Run:
    """The engine and the audit, fed with columns under the names of `inputs.observations`."""

    def __init__(
        self, model: Estimator, anchor: str, sources: Sequence[str], keys: int, timed: bool
    ) -> None:
        if not isinstance(model, Estimator) or model.n_samples:
            raise ConfigError("an audit takes an estimator with no data yet, such as NormalGamma()")
        by = tuple(map(names.key_column, range(keys)))
        layout = Layout(model.model, tuple(sources), by, "t" if timed else None)
        self.posteriors = PosteriorTable.of_layout(layout)
        self.stage = AuditSettings(anchor=anchor).open(self.posteriors, ())

    def take(self, observations: pl.DataFrame, out: dict[str, Any] | None = None) -> None:
        """`out` has an array to fill for each of `_REPORTED`."""
        for start in range(0, len(observations), CACHED_ROWS):
            rows = self.posteriors.take(
                self.posteriors.place(observations.slice(start, CACHED_ROWS))
            )
            columns, fused = self.stage.assess(rows)
            if out is not None:
                part = {name: column[start : start + CACHED_ROWS] for name, column in out.items()}
                Measurer(rows.model, rows.states).fill(
                    {name: part[name] for name in EXACT_MEASURES}
                )
                columns |= {f"{FUSED}_{name}": fused[name] for name in _FUSED_MEASURES}
                for name in columns.keys() & part.keys():
                    part[name][:] = columns[name]


class Audit:
    """Follows several sources of one rate or mean, of which `anchor` is trusted.

    `model` gives the family, the prior and the weighting. If rows come with a time `t`, the truth
    may move. Rows with a `key` are audited apart from other keys'.

    >>> from stream_bayes import BetaBinomial
    >>> audit = Audit(BetaBinomial(), anchor="census", sources=["census", "web"])
    >>> audit.update("census", 100, trials=200)
    >>> audit.update("web", 6500, trials=10_000)
    >>> audit.verdict("web")
    'biased by +0.15 (+0.0804 to +0.22): these 10,000 answers are worth 11'
    """

    def __init__(self, model: Estimator, *, anchor: str, sources: Iterable[str]) -> None:
        self.model, self.anchor = model, anchor
        self.sources = tuple(dict.fromkeys([sources] if isinstance(sources, str) else sources))
        # The first row settles whether there are times.
        self._run = _Run(model, anchor, self.sources, 1, model.model.timed)
        self._timed: bool | None = True if model.model.timed else None
        self._times = TimeParser()
        self._places = {name: place for place, name in enumerate(self.sources)}
        self._accepts = model.family.accepts
        self._pending: list[float] = []  # each row's `_PARTS` in turn
        self._pending_keys: list[str] = []

    def update(self, source: str, x: Any, *, key: Any = None, **details: Unpack[Details]) -> None:
        """Observe a source's value, with any `trials` or `exposure`, `weight` and time `t`."""
        place = self._places[source] if source in self._places else self._place(source)
        value = x if type(x) is float else values.to_number(x)
        size, weight, time = 1.0, 1.0, 0.0
        if details:
            self._refuse_unknown(details)
            size = values.to_number(details.get("trials", details.get("exposure", 1.0)))
            weight = values.to_number(details.get("weight", 1.0))
            time = values.to_second(details["t"], self._times) if "t" in details else 0.0
        if not (self._accepts(value, size) and 0 <= weight <= 1e9 and time == time):
            row = (np.array([part]) for part in (value, size, weight, time))
            if math.isnan(checked_rows(self.model.model.family, Observed(*row)).values[0]):
                return
        if self._timed is not ("t" in details):
            self._settle("t" in details)
        self._pending_keys.append("" if key is None else _key_text(key))
        self._pending += (place, value, size, weight, time)
        if len(self._pending_keys) >= CACHED_ROWS:
            self._flush()

    @fork_safe_method
    def update_many(
        self, source: str, xs: Iterable[Any], *, key: Any = None, **details: Unpack[Details]
    ) -> None:
        """Observe a column of values from a source: all of them or, if one cannot be, none."""
        self._refuse_unknown(details)
        place, numbers = self._place(source), values.to_numbers(xs)
        size = details.get("trials", details.get("exposure"))
        parts = [size, details.get("weight"), details.get("t")]
        observations = _observations(self.model, numbers, parts, self._times)
        keys = (
            _keys(key, len(numbers)) if values.is_column(key) and type(key) is not tuple else None
        )
        self._settle("t" in details)
        self._flush()
        key_column = pl.lit(_key_text(key)) if keys is None else keys
        columns = {names.SOURCE: pl.lit(place), names.key_column(0): key_column}
        self._run.take(observations.with_columns(**columns))

    @fork_safe_method
    def result(self, source: str = FUSED, *, key: Any = None) -> dict[str, Any]:
        """A source's posterior and audit as they stand or, by default, the fused estimate."""
        if source != FUSED:
            self._place(source)
        name = _tidy(pl.Series([_key_text(key)]))[0]
        found = self.results().filter(source=source, key=name).drop("source", "key")
        if not len(found):
            where = "" if key is None else f" for the key {key!r}"
            raise InputError(f"{source!r} has had no rows{where} yet")
        return found.row(0, named=True)

    def verdict(self, source: str, *, key: Any = None) -> str:
        """A source's audit in plain words."""
        return verdict(self.result(source, key=key))

    @fork_safe_method
    def results(self) -> pl.DataFrame:
        """One row for each key and source, and a fused one for each key."""
        self._flush()
        rows = self._run.stage.annotate_final(self._run.posteriors.final())
        rows.time_text = None
        frame = rows.frame((*EXACT_MEASURES, *AuditStage.columns))
        return frame.rename({names.key_column(0): "key"})

    def _place(self, source: str) -> int:
        if source not in self.sources:
            raise InputError(f"{source!r} is not a source. {suggestion(str(source), self.sources)}")
        return self.sources.index(source)

    def _refuse_unknown(self, details: Details) -> None:
        for name in details.keys() - {self.model.family.size_name, "weight", "t"}:
            raise TypeError(f"an audit of {type(self.model).__name__} takes no `{name}`")

    def _settle(self, timed: bool) -> None:
        if self._timed is None:
            self._run, self._timed = _Run(self.model, self.anchor, self.sources, 1, timed), timed
        elif timed != self._timed:
            raise InputError("give a time `t` with every row of an audit, or with none")

    @fork_safe_method
    def _flush(self) -> None:
        if self._pending:
            numbers = np.fromiter(self._pending, float).reshape(-1, len(_PARTS)).T
            columns = dict(zip(_PARTS[: None if self._timed else -1], numbers, strict=False))
            self._run.take(pl.DataFrame({**columns, names.key_column(0): self._pending_keys}))
            self._pending, self._pending_keys = [], []


@fork_safe
def audit_trajectory(
    frame: Any,
    model: Estimator,
    value: str,
    *,
    source: str,
    anchor: Any,
    by: str | Sequence[str] | None = None,
    trials: str | float | None = None,
    exposure: str | float | None = None,
    weight: str | None = None,
    time: str | None = None,
    time_format: str | None = None,
) -> Any:
    """After each row: its source's posterior and audit, and the fused estimate of its key.

    The column `source` names each row's source, and `anchor` is the trusted one. The result is a
    frame of the same kind, with one row per input row. Rows must be in time order.
    """
    table = Frame(frame)
    by = [] if by is None else [by] if isinstance(by, str) else list(by)
    leading = list(dict.fromkeys([source, *by, *([time] if time else [])]))
    table.require(leading)
    for name in set(_REPORTED) & set(leading):
        raise ConfigError(f"the column {name!r} has the name of a measure. Rename it.")
    index = KeyIndex(_tidy, _MOST_SOURCES, "sources")
    source_ids = index.ids(_keys(table.column(source), len(table)).to_frame())
    sources = index.keys.to_series().to_list() if len(index) else []
    if "" in sources:
        row = int((source_ids == sources.index("")).argmax())
        raise InputError(f"row {table.row_name(row)} has no {source!r}")
    run = _Run(model, _key_text(anchor), sources, len(by), time is not None)
    check_request(model, {"trials": trials, "exposure": exposure}, time, leading, [])
    size = exposure if trials is None else trials
    roles = {"value": value, "size": size, "weight": weight, "time": time}
    parts = [table.column(role) if isinstance(role, str) else role for role in roles.values()]
    try:
        numbers = values.to_numbers(parts[0])
        observations = _observations(model, numbers, parts[1:], TimeParser(time_format))
    except RowError as error:
        place = f"row {table.row_name(error.index)}, column {roles[error.part]!r}"
        raise InputError(f"{place}: {error.reason}") from None
    observations = observations.with_columns(
        pl.Series(names.SOURCE, source_ids),
        *(_keys(table.column(n), len(table)).alias(names.key_column(i)) for i, n in enumerate(by)),
    )
    if time is not None:
        times = pl.col(names.TIME).fill_nan(None)
        keys = [names.key_column(place) for place in range(len(by))]
        latest = times.cum_max().over(keys) if keys else times.cum_max()
        if len(late := observations.select(times < latest).to_series().arg_true()):
            raise InputError(f"row {table.row_name(late[0])} is out of order. Sort by {time!r}.")
    out = {name: np.empty(len(table), np.int64 if name == "step" else float) for name in _REPORTED}
    run.take(observations, out)
    return _with_flag(table.beside(leading, out))


def _with_flag(frame: Any) -> Any:
    """Make `biased` Boolean again, as NumPy has no Boolean that can be missing."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.cast({"biased": pl.Boolean})
    if hasattr(frame, "iloc"):
        return frame.astype({"biased": "boolean"})
    return frame.set_column(
        frame.column_names.index("biased"), "biased", frame["biased"].cast("bool")
    )


def _observations(
    model: Estimator, xs: Floats, details: list[Any], parser: TimeParser
) -> pl.DataFrame:
    """The sizes, weights and times are each a column, one value for every row, or None."""

    def spread(part: str, given: Any) -> Floats | None:
        if given is None:
            return None
        column = given if values.is_column(given) else [given]
        is_time = part == names.TIME
        read = values.to_seconds(column, parser) if is_time else values.to_numbers(column, part)
        if column is given and len(read) != len(xs):
            raise InputError(f"there are {len(xs)} values, but {len(read)} {part}s")
        return read if column is given else np.repeat(read, len(xs))

    parts = list(map(spread, _PARTS[2:], details))
    columns = zip(_PARTS[1:], checked_rows(model.model.family, Observed(xs, *parts)), strict=True)
    return pl.DataFrame({name: column for name, column in columns if column is not None})


def _key_text(key: Any) -> str:
    if key is None:
        return ""
    return str(key) if type(key) in (str, int, tuple) else str(_keys([key], 1)[0])


def _keys(column: Any, count: int) -> pl.Series:
    keys = values.to_series(column)
    if len(keys) != count:
        raise InputError(f"there are {count} values, but {len(keys)} keys")
    return as_text(keys).fill_null("")


def _tidy(keys: pl.Series) -> pl.Series:
    return tidy_keys(keys).fill_null("")
