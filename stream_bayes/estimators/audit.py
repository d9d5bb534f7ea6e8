"""Auditing sources against a trusted one, and fusing them, from Python."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from numbers import Real
from typing import Any, Unpack

import numpy as np
import polars as pl

from stream_bayes.analysis.audit import verdict
from stream_bayes.analysis.audit.columns import AUDITED, Columns
from stream_bayes.analysis.audit.settings import AuditSettings
from stream_bayes.errors import ConfigError, InputError, suggestion
from stream_bayes.estimators.base import Details, Estimator
from stream_bayes.estimators.trajectories import check_request
from stream_bayes.families.base import LARGEST
from stream_bayes.inputs import observations as names
from stream_bayes.inputs.frames import Frame, Parts, Reading, listed
from stream_bayes.rules.clocks import Clock, FutureTimes
from stream_bayes.rules.keys import to_keys
from stream_bayes.rules.rows import Observed, RowReader, checked_rows
from stream_bayes.rules.values import is_column, to_key, to_numbers, to_series
from stream_bayes.storage.format1 import audit as format1
from stream_bayes.support.forks import fork_safe, fork_safe_method
from stream_bayes.table.entry import late_rows
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.measures import CACHED_ROWS, EXACT_MEASURES, ROBUST_MEASURES
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import FUSED, Layout, Rows

_MOST_SOURCES = 10_000
_PARTS = (names.VALUE, names.SIZE, names.WEIGHT, names.TIME)
_COLUMNS = (*EXACT_MEASURES, *AUDITED, *ROBUST_MEASURES)
_FUSED_COLUMNS = {f"{FUSED}_{name}": name for name in ("mean", "variance", "lower", "upper")}
_tidy = to_keys  # by which name a pickle of format 1 knows it


def _settings(anchor: str, error: float) -> AuditSettings:
    if not (isinstance(error, Real) and 0 <= error <= LARGEST):
        raise ConfigError(f"anchor_error is a standard deviation, of 0 or more, not {error!r}")
    return AuditSettings(anchor=anchor, anchor_error=error)


class _Run:
    """A table with several sources, and its audit."""

    def __init__(
        self,
        model: Estimator,
        audit: AuditSettings,
        sources: Sequence[str],
        by: Sequence[str],
        timed: bool,
    ) -> None:
        if not isinstance(model, Estimator) or model.n_samples:
            raise ConfigError("an audit takes an estimator with no data yet, such as NormalGamma()")
        layout = Layout(model.model, tuple(sources), tuple(by), "t" if timed else None)
        self.table = PosteriorTable.of_layout(layout)
        self.stage = audit.open(self.table, ())
        self.table.store.track()

    def placed(self, sources: Any, keys: Iterable[pl.Series], rows: Observed) -> Iterator[Rows]:
        """Take the rows into the table, a part at a time. The audit must then take each."""
        self.stage.catch_up()
        columns: dict[str, Any] = {
            name: part for name, part in zip(_PARTS, rows, strict=True) if part is not None
        }
        columns |= {names.key_column(at): key for at, key in enumerate(keys)}
        for part in pl.DataFrame({**columns, names.SOURCE: sources}).iter_slices(CACHED_ROWS):
            yield self.table.take(self.table.place(part))

    def trace(self, sources: Any, keys: pl.DataFrame, rows: Observed, out: Columns) -> None:
        """A second thread finishes one part's columns while the audit takes the next."""
        own = [*EXACT_MEASURES, *ROBUST_MEASURES]

        def write(start: int, part: Rows, columns: Columns, fusion: Columns) -> None:
            columns |= {name: fusion[measure] for name, measure in _FUSED_COLUMNS.items()}
            part.columns(own)  # works them out together
            for name, column in out.items():
                column[start : start + len(part)] = (
                    part.measure(name) if name in own else columns[name]
                )

        with ThreadPoolExecutor(1) as pool:
            written = None
            for number, part in enumerate(self.placed(sources, keys, rows)):
                assessed = self.stage.assess(part)
                if written:
                    written.result()
                written = pool.submit(write, number * CACHED_ROWS, part, *assessed)
            if written:
                written.result()


class Audit:
    """Follows several sources of one rate or mean, of which `anchor` is trusted.

    `model` gives the family, the prior and the weighting. If rows come with a time `t`, the truth
    may move. Rows with a `key` are audited apart from other keys'. `anchor_error` is the
    standard deviation of the anchor's own bias.

    >>> from stream_bayes import BetaBinomial
    >>> audit = Audit(BetaBinomial(), anchor="census", sources=["census", "web"])
    >>> audit.update("census", 100, trials=200)
    >>> audit.update("web", 6500, trials=10_000)
    >>> audit.verdict("web")
    'biased by +0.15 (+0.0804 to +0.22): these 10,000 answers are worth 11'
    """

    def __init__(
        self, model: Estimator, *, anchor: str, sources: Iterable[str], anchor_error: float = 0.0
    ) -> None:
        self.model, self.anchor, self._settings = model, anchor, _settings(anchor, anchor_error)
        self.sources = tuple(dict.fromkeys([sources] if isinstance(sources, str) else sources))
        self._places = {name: place for place, name in enumerate(self.sources)}
        self._pending: list[float] = []  # each row's source and `_PARTS` in turn
        self._pending_keys: list[str] = []
        self._run = _Run(model, self._settings, self.sources, ["key"], False)
        self._family, self._accepts = model.model.family, model.model.family.accepts
        self._reader = RowReader(self._family, None)
        self._timed: bool | None = None  # the first row settles it

    def update(self, source: str, x: Any, *, key: Any = None, **details: Unpack[Details]) -> None:
        """Observe a source's value, with any `trials` or `exposure`, `weight` and time `t`."""
        place = self._places[source] if source in self._places else self._place(source)
        if self._timed is False and not details and type(x) is float and self._accepts(x, 1.0):
            self._pending += (place, x, 1.0, 1.0, 0.0)
        elif row := (reader := self._reader_for(details)).row(x, details):
            self._settle(reader)
            self._pending += (place, *row)
        else:
            return
        self._pending_keys.append("" if key is None else to_key(key))
        if len(self._pending_keys) >= CACHED_ROWS:
            self._flush()

    @fork_safe_method
    def update_many(
        self, source: str, xs: Iterable[Any], *, key: Any = None, **details: Unpack[Details]
    ) -> None:
        """Observe a column of values from a source. If one is impossible, none is taken in."""
        place, values, reader = self._place(source), to_numbers(xs), self._reader_for(details)
        each = is_column(key) and type(key) is not tuple
        keys = to_series(key) if each else pl.repeat(to_key(key), len(values), eager=True)
        if len(keys) != len(values):
            raise InputError(f"there are {len(values)} values, but {len(keys)} keys")
        rows = reader.rows(values, details)
        self._settle(reader)
        self._flush()
        self._take(np.full(len(values), place), to_keys(keys), rows)

    @fork_safe_method
    def result(self, source: str = FUSED, *, key: Any = None) -> dict[str, Any]:
        """A source's posterior and audit as they stand or, by default, the fused estimate."""
        if source != FUSED:
            self._place(source)
        found = self.results().filter(source=source, key=to_key(key)).drop("source", "key")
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
        rows = self._run.stage.annotate_final(self._run.table.final())
        rows.time_text = None
        return rows.frame(_COLUMNS)

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        if "_reader" in attributes:
            vars(self).update(attributes)
            return
        Audit.__init__(
            self, attributes["model"], anchor=attributes["anchor"], sources=attributes["sources"]
        )
        if (timed := attributes["_timed"]) is not None:
            table, stage, times = format1.pickled(attributes)
            self._reader.times = (
                Clock(self.model.model.period or math.inf, state=times) if timed else None
            )
            self._settle(self._reader)
            self._run.table.restore(table)
            self._run.stage.restore(stage)
            self._pending, self._pending_keys = attributes["_pending"], attributes["_pending_keys"]

    def _place(self, source: str) -> int:
        if source not in self._places:
            raise InputError(f"{source!r} is not a source. {suggestion(str(source), self.sources)}")
        return self._places[source]

    def _reader_for(self, details: Details) -> RowReader:
        if self._timed is None:
            return RowReader(self._family, self.model.model.period or ("t" in details and math.inf))
        if self._timed != ("t" in details):
            raise InputError("give a time `t` with every row of an audit, or with none")
        return self._reader

    def _settle(self, reader: RowReader) -> None:
        if self._timed is None:
            self._reader, self._timed = reader, reader.times is not None
            self._run = _Run(self.model, self._settings, self.sources, ["key"], self._timed)

    def _take(self, sources: Any, keys: pl.Series, rows: Observed) -> None:
        for part in self._run.placed(sources, [keys], rows):
            self._run.stage.take(part)

    @fork_safe_method
    def _flush(self) -> None:
        if self._pending:
            sources, *parts = np.fromiter(self._pending, float).reshape(-1, 1 + len(_PARTS)).T
            keys, self._pending, self._pending_keys = pl.Series(self._pending_keys), [], []
            self._take(sources, keys, Observed(*parts[: None if self._timed else -1]))


@fork_safe
def audit_trajectory(
    frame: Any,
    model: Estimator,
    value: str,
    *,
    source: str,
    anchor: Any,
    anchor_error: float = 0.0,
    by: str | Sequence[str] | None = None,
    trials: str | float | None = None,
    exposure: str | float | None = None,
    weight: str | None = None,
    time: str | None = None,
    time_format: str | None = None,
    future_times: FutureTimes = "refuse",
    partial_credit: bool = False,
) -> Any:
    """After each row: its source's posterior and audit, and the fused estimate of its key.

    The column `source` names each row's source, and `anchor` is the trusted one. The result is a
    frame of the same kind, with one row per input row. Rows must be in time order.
    """
    given, by, added = Frame(frame), listed(by), (*_COLUMNS, *_FUSED_COLUMNS)
    leading = list(dict.fromkeys([source, *by, *listed(time)]))
    given.require(leading)
    check_request(model, {"trials": trials, "exposure": exposure}, time, leading, [])
    for name in set(added) & set(leading):
        raise ConfigError(f"the column {name!r} has the name of a measure. Rename it.")
    source_ids, sources = _sources(given, source)
    settings = _settings(to_key(anchor), anchor_error)
    run, keys = _Run(model, settings, sources, by, time is not None), given.keys(by)
    parts = Parts(value, exposure if trials is None else trials, weight, time)
    reading = Reading(time_format, future_times, trials is not None and not partial_credit)
    with given.naming_rows(parts):
        clock = reading.clock(model.model.period, None)
        rows = checked_rows(model.model.family, given.observed(given.numbers(value), parts, clock))
        reading.refuse_misread(given, parts, rows, clock, whole=True)
    if time is not None and len(late := np.flatnonzero(late_rows(keys, rows, clock.kind))):
        raise InputError(f"row {given.row_name(late[0])} is out of order. Sort by {time!r}.")
    out = {name: np.empty(len(given), np.int64 if name == "step" else float) for name in added}
    run.trace(source_ids, keys, rows, out)
    return _with_flag(given.beside(leading, out))


def _sources(frame: Frame, column: str) -> tuple[Any, list[str]]:
    index = KeyIndex(to_keys, _MOST_SOURCES, "sources")
    ids = index.ids(frame.keys([column]))
    sources = index.keys.to_series().to_list() if len(index) else []
    if "" in sources:
        row = int((ids == sources.index("")).argmax())
        raise InputError(f"row {frame.row_name(row)} has no {column!r}")
    return ids, sources


def _with_flag(frame: Any) -> Any:
    """Make `biased` Boolean again, as NumPy has no Boolean that can be missing."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return frame.cast({"biased": pl.Boolean})
    if hasattr(frame, "iloc"):
        return frame.astype({"biased": "boolean"})
    return frame.set_column(
        frame.column_names.index("biased"), "biased", frame["biased"].cast("bool")
    )
