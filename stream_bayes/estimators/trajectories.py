"""The posterior after every row of a frame."""

import contextlib
import copy
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError, InputError, suggestion
from stream_bayes.estimators import values
from stream_bayes.estimators.base import Estimator
from stream_bayes.estimators.categorical import DirichletCategorical, factorise
from stream_bayes.estimators.frames import Frame
from stream_bayes.estimators.scalar import ScalarEstimator
from stream_bayes.inputs.conditions import parse_condition
from stream_bayes.rules.keys import tidy_keys
from stream_bayes.rules.times import TimeParser
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table import measures
from stream_bayes.table.categories import CategoryTable
from stream_bayes.table.keys import KeyIndex
from stream_bayes.table.memory import CLOCK, STEP
from stream_bayes.table.slots import CACHED_ROWS, Table, Trace


class _Observed(NamedTuple):
    values: Floats  # NaN in a row that lacks any part
    sizes: Floats | None
    weights: Floats | None
    times: Floats | None

    def part(self, rows: slice) -> "_Observed":
        return _Observed._make(None if column is None else column[rows] for column in self)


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
    columns: Sequence[str] = measures.DEFAULT_MEASURES,
) -> Any:
    """The posterior of each row's key after that row, as a frame of the same kind.

    Every key starts from `model` as it stands, and `model` is left as it is. A row with a
    missing value repeats its key's posterior.

    >>> from stream_bayes import BetaBinomial
    >>> days = pl.DataFrame({"right": [8, 9, None, 7]})
    >>> trajectory(days, BetaBinomial(), "right", trials=10)["mean"].round(4).to_list()
    [0.75, 0.8182, 0.8182, 0.7812]
    """
    table = Frame(frame)
    by = [] if by is None else [by] if isinstance(by, str | int) else list(by)
    columns = [columns] if isinstance(columns, str) else list(dict.fromkeys(columns))
    leading = list(dict.fromkeys([*by, *([] if time is None else [time])]))
    table.require(leading)
    if isinstance(model, DirichletCategorical) and value in table.names and value not in leading:
        leading.append(value)
    check_request(model, {"trials": trials, "exposure": exposure}, time, leading, columns)
    roles = {"value": value, "size": exposure if trials is None else trials, "weight": weight}
    roles["time"] = time if model.model.memory != "all" else None
    keys = pl.DataFrame({str(i): _key(table.column(name)) for i, name in enumerate(by)})
    out = {name: np.empty(len(table), np.int64 if name == "step" else float) for name in columns}
    try:
        if isinstance(model, DirichletCategorical):
            _trace_categories(model, table, roles, time_format, keys, out)
        elif isinstance(model, ScalarEstimator):
            observed = _observe(model, _values(table, value), table, roles, time_format)
            _trace(model, observed, keys, out)
    except values.RowError as error:
        place = f"row {table.row_name(error.index)}, column {roles[error.part]!r}"
        raise InputError(f"{place}: {error.reason}") from None
    return table.beside(leading, out)


def check_request(
    model: Any, sizes: dict[str, Any], time: str | None, leading: list[str], columns: list[str]
) -> None:
    if not isinstance(model, Estimator):
        raise ConfigError("the model must be a conjugate estimator, such as NormalGamma()")
    for name, size in sizes.items():
        if size is not None and name != model.family.size_name:
            raise ConfigError(f"{type(model).__name__} takes no `{name}`")
    if model.model.timed and time is None:
        raise ConfigError("a half_life in time needs a `time` column")
    known = measures.measure_names(model.model.family)
    for name in columns:
        if name not in known:
            raise ConfigError(f"there is no measure {name!r}. {suggestion(name, known)}")
        if name in leading:
            raise ConfigError(f"the column {name!r} has the name of a measure. Rename it.")


def _key(column: Any) -> pl.Series:
    keys = values.to_series(column)
    if keys.dtype in (pl.Categorical, pl.Enum):
        names = keys.unique().cast(pl.String)
        return keys if _tidy(names).is_unique().all() else keys.cast(pl.String)
    return keys.fill_nan(None) if keys.dtype.is_float() else keys


def _values(table: Frame, value: str) -> Floats:
    condition = None if value in table.names else parse_condition(str(value))
    if not condition:
        return values.to_numbers(table.column(value))
    cells = {name: values.to_series(table.column(name)) for name in condition.columns}
    outcome = condition.test(cells.__getitem__)
    for name, bad, objection in outcome.faults:
        if bad.any():
            cell = cells[name][index := int(bad.argmax())]
            raise values.RowError(index, "value", f"{values.shown(cell)} {objection(str(cell))}")
    condition.warn_of_unmatched()
    return outcome.holds


def _observe(
    model: Estimator, xs: Floats, table: Frame, roles: dict[str, Any], time_format: str | None
) -> _Observed:
    def numbers(part: str) -> Floats | None:
        role = roles[part]
        if role is None:
            return None
        if isinstance(role, str) or (isinstance(role, int) and role in table.names):
            return values.to_numbers(table.column(role), part)
        return np.full(len(xs), values.to_number(role))

    times = None
    if roles["time"] is not None:
        times = values.to_seconds(table.column(roles["time"]), TimeParser(time_format))
    return _Observed(xs, numbers("size"), numbers("weight"), times)


def _tidy(keys: pl.Series) -> pl.Series:
    return tidy_keys(keys).fill_null("")


def _trace(
    model: ScalarEstimator, observed: _Observed, keys: pl.DataFrame, out: dict[str, Any]
) -> None:
    table, index = model.table(), KeyIndex(_tidy)
    _unset_clock(table)
    if keys.width and table.states.used[:, STEP].any():
        index.ids(keys)
        _repeat(table, 1, len(index))

    def place(rows: slice) -> tuple[Ids, _Observed]:
        part = observed.part(rows)
        xs = values.usable_values(model.model.family, *part)
        slots = index.ids(keys.slice(rows.start, len(xs))) if keys.width else np.zeros(len(xs), int)
        return slots, part._replace(values=xs)

    def take(slots: Ids, part: _Observed, trace: Trace) -> None:
        table.update(slots, *part, trace=trace)

    _in_chunks(model, len(observed.values), place, take, out)


def _trace_categories(
    model: DirichletCategorical,
    frame: Frame,
    roles: dict[str, Any],
    time_format: str | None,
    keys: pl.DataFrame,
    out: dict[str, Any],
) -> None:
    """A row describes its own category. One with no category describes its key's latest."""
    value = roles["value"]
    if value not in frame.names and parse_condition(str(value)):
        labels, codes = factorise(pl.Series(_values(frame, value), nan_to_null=True) == 1)
    else:
        labels, codes = factorise(values.to_column(frame.column(value)))
    present = np.array([np.nan if label is None else 1.0 for label in labels])[codes]
    observed = _observe(model, present, frame, roles, time_format)
    xs = values.usable_values(model.model.family, *observed)
    weights = xs if observed.weights is None else xs * observed.weights
    slots = KeyIndex(_tidy).ids(keys) if keys.width else np.zeros(len(xs), np.int64)

    known, table = model.table()
    _unset_clock(table.totals)
    places = {label: place for place, label in enumerate(dict.fromkeys([*known, *labels]))}
    categories = np.array([places[label] for label in labels], np.int64)[codes]
    if np.isnan(present).any():
        rows = pl.DataFrame(
            {"slot": slots, "at": pl.Series(categories * present, nan_to_null=True)}
        )
        latest = pl.col("at").forward_fill().over("slot").fill_null(0 if known else places[None])
        categories = rows.select(latest.cast(pl.Int64)).to_series().to_numpy()
    cells = _open_cells(table, list(places), slots, categories)

    def place(rows: slice) -> tuple[Ids, _Observed]:
        return cells[rows], _Observed(xs, None, weights, observed.times).part(rows)

    def take(cells: Ids, part: _Observed, trace: Trace) -> None:
        table.update(cells, part.weights, part.times, trace, evidence="log_evidence" in out)

    _in_chunks(model, len(xs), place, take, out)


def _open_cells(table: CategoryTable, labels: list[Any], slots: Ids, categories: Ids) -> Ids:
    """Give every slot the cells that the first has, then open the rest. Returns each row's."""
    known, count = len(table), int(slots.max(initial=0)) + 1
    pairs = KeyIndex()
    inherited = (np.arange(count)[:, None] * len(labels) + np.arange(known)).ravel()
    pairs.ids(pl.DataFrame({"pair": inherited}))
    cells = pairs.ids(pl.DataFrame({"pair": slots * len(labels) + categories}))
    if len(pairs) > known:
        new_slots, places = np.divmod(pairs.keys["pair"].to_numpy()[known:], len(labels))
        table.add_cells(new_slots, [labels[place] for place in places.tolist()])
    if table.totals.states.used[:, STEP].any():
        _repeat(table.totals, 1, count)
        _repeat(table.cells, known, known * count)
        table.recount()
    return cells


def _in_chunks(
    estimator: Estimator,
    count: int,
    place: Callable[[slice], tuple[Ids, _Observed]],
    take: Callable[[Ids, _Observed, Trace], None],
    out: dict[str, Any],
) -> None:
    """Two threads each place a chunk, take it in and work out its measures. The first two steps
    get the chunks in order: a thread keeps its turn at one until it has its turn at the next."""
    model, placing, taking = estimator.model, threading.Lock(), threading.Lock()
    starts = deque(range(0, count, CACHED_ROWS))

    def step(room: Trace) -> None:
        with contextlib.ExitStack() as turn:
            with placing:
                try:
                    start = starts.popleft()
                except IndexError:  # the other thread took the last, or failed
                    return
                rows = slice(start, start + CACHED_ROWS)
                with _stopping_at(start, starts):
                    slots, part = place(rows)
                turn.enter_context(taking)
            trace = Trace._make(states[: len(slots)] for states in room)
            with _stopping_at(start, starts):
                take(slots, part, trace)
                if part.times is not None and model.depends_on_order:
                    _refuse_late(part.values, part.times, trace.after)
        columns = {name: column[rows] for name, column in out.items()}
        if len(trace.before):
            surprise = measures.log_predictive(model, trace.before, part.values, part.sizes)
            columns.pop("log_predictive")[:] = surprise
        measures.fill(model, trace.after, columns)

    def work() -> None:
        room = Trace.of(min(count, CACHED_ROWS), before="log_predictive" in out)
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
        if isinstance(error, values.RowError):
            error.index += start
        raise


def _unset_clock(table: Table) -> None:
    """No row of the frame is late beside rows that came without times."""
    if table.model.depends_on_order:
        table.states.used[:, CLOCK] = -np.inf


def _refuse_late(xs: Floats, times: Floats, states: Floats) -> None:
    if (late := (times < states[:, CLOCK]) & ~np.isnan(xs)).any():
        reason = "is earlier than a row of its key before it, and this model follows their order"
        raise values.RowError(int(late.argmax()), "time", f"the time {reason}. Sort by time.")


def _repeat(table: Table, filled: int, count: int) -> None:
    """Fill the slots up to `count` with copies of the first `filled`, doubling each time."""
    while 0 < filled < count:
        table.absorb(copy.deepcopy(table), np.arange(filled, min(2 * filled, count)))
        filled *= 2
