"""The posterior after every row of a frame."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, RowError
from stream_bayes.estimators.base import Estimator
from stream_bayes.inputs.frames import Frame, Parts, Reading, listed
from stream_bayes.rules.clocks import FutureTimes
from stream_bayes.rules.order import Leeway
from stream_bayes.rules.rows import Observed, checked_rows
from stream_bayes.rules.times import TimeKind
from stream_bayes.support.forks import fork_safe
from stream_bayes.support.types import Ids
from stream_bayes.table.categories import Categories
from stream_bayes.table.entry import check_output, frame_values, refuse_late
from stream_bayes.table.measures import CACHED_ROWS, DEFAULT_MEASURES, Measurer, needs_design_effect
from stream_bayes.table.memory import CLOCK, STEP
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout
from stream_bayes.table.store import Trace


def trajectory(
    frame: Any,
    model: Estimator,
    value: str,
    *,
    by: str | Sequence[str] | None = None,
    trials: str | float | None = None,
    exposure: str | float | None = None,
    weight: str | None = None,
    time: str | None = None,
    time_format: str | None = None,
    future_times: FutureTimes = "refuse",
    partial_credit: bool = False,
    columns: Sequence[str] = DEFAULT_MEASURES,
) -> Any:
    """The posterior of each row's key after that row, as a frame of the same kind.

    Every key starts from `model` as it stands, and `model` is left as it is. A row with a
    missing value repeats its key's posterior. With a list of quantiles, a row gives one for each.

    >>> from stream_bayes import BetaBinomial
    >>> days = pl.DataFrame({"right": [8, 9, None, 7]})
    >>> trajectory(days, BetaBinomial(), "right", trials=10)["mean"].round(4).to_list()
    [0.75, 0.8182, 0.8182, 0.7812]
    """
    given, by, columns = Frame(frame), listed(by), list(dict.fromkeys(listed(columns)))
    leading = list(dict.fromkeys([*by, *listed(time)]))
    given.require(leading)
    check_request(model, {"trials": trials, "exposure": exposure}, time, leading, columns)
    facets, each = model.model.family.facet_values, model.model.rows_each
    if model.model.categorical and value in given.names and value not in leading:
        leading.append(value)
    size = exposure if trials is None else trials
    parts = Parts(value, size, weight, time if model.model.memory != "all" else None)
    table, keys = PosteriorTable.of_layout(Layout(model.model, by=tuple(by))), given.keys(by)
    if model.store.progress(1)[0, STEP]:
        table.index.ids_of_rows(keys, len(given))
        table.start_from(model.store, model.reader)
        if model.model.depends_on_order:  # no row is late beside rows that came without times
            table.clocks()[:] = -np.inf
    table.store.track(needs_design_effect(columns))
    count = len(given) * each
    out = {name: np.empty(count, np.int64 if name == "step" else float) for name in columns}
    reading = Reading(time_format, future_times, trials is not None and not partial_credit)
    clock = reading.clock(model.model.period, None)
    if table.reader.times:
        clock.strays = table.reader.times.strays
    with given.naming_rows(parts):
        rows = given.observed(frame_values(given, value, table.store), parts, clock)
        reading.refuse_misread(given, parts, rows, clock, whole=True)
        _trace(table, keys, rows, clock.kind, out)
    if facets:
        out = {str(model.model.facet): np.tile(facets, len(given))} | out
        given = Frame(_repeated(frame, np.arange(len(given)).repeat(each)))
    return given.beside(leading, out)


def _repeated(frame: Any, rows: Ids) -> Any:
    if isinstance(frame, pl.LazyFrame | pl.DataFrame):
        return frame.select(pl.all().gather(rows))
    return frame.take(rows)


def check_request(
    model: Any, sizes: dict[str, Any], time: str | None, leading: list[str], columns: list[str]
) -> None:
    if not isinstance(model, Estimator):
        raise ConfigError("the model must be a conjugate estimator, such as NormalGamma()")
    if model.model.family.split_on:
        raise ConfigError("with `split_on`, a row has several posteriors. Use a PosteriorTable.")
    model.model.check_request(sizes, has_time=time is not None)
    facet = [model.model.facet] * bool(model.model.family.facet_values)
    check_output(model.model, [*leading, *facet], columns)


def _shown_categories(
    table: PosteriorTable, store: Categories, keys: pl.DataFrame, rows: Observed
) -> Any:
    """A row describes its own category. One with no category describes its key's latest."""
    own = pl.Series(rows.values, nan_to_null=True)
    if not own.has_nulls():
        return rows.values
    known = store.present(np.zeros(1, np.int64))[1]
    first = known[0] if len(known) else store.value_of("")
    frame = pl.DataFrame({"key": table.index.ids_of_rows(keys, len(own)), "category": own})
    return _filled(frame, first)


@fork_safe
def _filled(frame: pl.DataFrame, first: float) -> Any:
    latest = pl.col("category").forward_fill().over("key").fill_null(first)
    return frame.select(latest).to_series().to_numpy()


def _trace(
    table: PosteriorTable,
    keys: pl.DataFrame,
    rows: Observed,
    kind: TimeKind | None,
    out: dict[str, Any],
) -> None:
    """Two threads each place a chunk, take it in and work out its measures. The first two steps
    get the chunks in order: a thread keeps its turn at one until it has its turn at the next."""
    model, store, count = table.layout.model, table.store, len(rows.values)
    shown = _shown_categories(table, store, keys, rows) if isinstance(store, Categories) else None
    seconds = rows.times if model.depends_on_order else None
    leeway = None if seconds is None else Leeway().of(seconds, kind)
    # The threads wait for each other at every chunk, so a long frame has longer ones.
    length = min(max(count // 16, CACHED_ROWS), 4 * CACHED_ROWS)
    starts, each = deque(range(0, count, length)), model.rows_each
    placing, taking = threading.Lock(), threading.Lock()

    def take(slots: Ids, part: Observed, chunk: slice, trace: Trace) -> None:
        taken = part
        if shown is not None:
            weights = part.values * 0.0 + (1.0 if part.weights is None else part.weights)
            taken = part._replace(values=shown[chunk], weights=weights)
        store.update(slots, taken, trace)
        if part.times is not None and leeway is not None:
            earliest = trace.after[::each, CLOCK] - leeway[chunk]
            refuse_late((part.times < earliest) & ~np.isnan(part.values))

    def step(room: Trace) -> None:
        with contextlib.ExitStack() as turn:
            with placing:
                try:
                    start = starts.popleft()
                except IndexError:  # the other thread took the last, or failed
                    return
                chunk = slice(start, start + length)
                with _stopping_at(start, starts):
                    part = checked_rows(model.family, rows.part(chunk))
                    slots = table.index.ids_of_rows(keys.slice(start, length), len(part.values))
                turn.enter_context(taking)
            trace = room.first(len(slots) * each)
            with _stopping_at(start, starts):
                take(slots, part, chunk, trace)
        columns = {name: column[start * each : chunk.stop * each] for name, column in out.items()}
        if len(trace.before):
            surprise = Measurer(model, trace.before).log_predictive(part.values, part.sizes)
            columns.pop("log_predictive")[:] = surprise
        Measurer(model, trace.after, effects=trace.effects, odds=trace.odds).fill(columns)

    def work() -> None:
        room = store.trace(min(count, length), out.keys())
        while starts:
            step(room)

    with ThreadPoolExecutor(1) as pool:
        second = pool.submit(work) if len(starts) > 2 else None
        work()
        if second:
            second.result()


@contextlib.contextmanager
def _stopping_at(start: int, starts: deque[int]) -> Iterator[None]:
    """An error ends both threads' work, and names its row in the whole frame."""
    try:
        yield
    except BaseException as error:
        starts.clear()
        if isinstance(error, RowError):
            error.index += start
        raise
