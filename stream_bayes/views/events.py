"""What happened to each series: alerts from start to end, change points and anomalies."""

from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import polars as pl

from stream_bayes.analysis.alerts.stage import SEPARATOR
from stream_bayes.support.text import redact
from stream_bayes.support.types import Ids, State
from stream_bayes.views.summary import Points

MOST_EVENTS = 10_000  # of each kind
MOST_WORDED = 200  # the latest alerts and anomalies keep their sentence, which is slow to make
# Each kind, and the column that tells of it. On one row, an episode ends before another begins.
COLUMNS = {"ended": "alert_ended", "change": "changed", "anomaly": "anomaly", "alert": "alert"}
_FIGURES = ("step", "time", "mean")
_SCHEMA = pl.Schema(
    {"series": pl.Int64, "kind": pl.String, "rule": pl.String, "words": pl.String}
    | dict.fromkeys((*_FIGURES, "began"), pl.Float64)  # `began` is a change's first step
)


class EventLog:
    """The latest events in order of arrival. It never changes, so any thread may read it."""

    def __init__(self, events: pl.DataFrame | None = None, dropped: int = 0) -> None:
        self._events = _SCHEMA.to_frame() if events is None else events
        self.dropped = dropped

    def after(
        self,
        series: Ids,
        columns: Mapping[str, pl.Series],
        describe: Callable[[Ids], Points],
        tell: Callable[[Ids], Mapping[tuple[int, str | None], str]] = lambda _: {},
    ) -> "EventLog":
        """With the events of a batch, which has these analyses' columns. `tell` puts the events
        of some rows into words, by row and rule. An anomaly's rule is None."""
        found = [
            _events_in(columns[name], kind) for kind, name in COLUMNS.items() if name in columns
        ]
        if not any(map(len, found)):
            return self
        new = pl.concat(found).sort("row", maintain_order=True)
        rows = new["row"].to_numpy().astype(np.int64)
        latest = (np.flatnonzero(new["kind"] == k)[-MOST_WORDED:] for k in ("alert", "anomaly"))
        points, told = describe(rows), np.union1d(*latest)
        said = tell(np.unique(rows[told])) if len(told) else {}
        words = pl.Series(map(said.get, new[told].select("row", "rule").rows()), dtype=pl.String)
        began = columns["change_step"][rows] if "change_step" in columns else pl.lit(None)
        new = new.with_columns(
            *(pl.Series(name, points[name], nan_to_null=True) for name in _FIGURES),
            series=series[rows],
            words=words.clear(len(new)).scatter(told, words),
            began=pl.when(kind="change").then(began),
        )
        return self._trimmed(pl.concat([self._events, new.select(_SCHEMA.names()).cast(_SCHEMA)]))

    def _trimmed(self, events: pl.DataFrame) -> "EventLog":
        ages = np.zeros(len(events), np.int64)  # how many later events are of the same kind
        for kind in COLUMNS:
            at = np.flatnonzero(events["kind"] == kind)
            ages[at[::-1]] = np.arange(len(at))
        old = ages >= MOST_EVENTS
        dropped = self.dropped + int((events["kind"].filter(old) != "ended").sum())
        events = events.with_columns(pl.when(pl.Series(ages < MOST_WORDED)).then("words"))
        return EventLog(events.filter(~old).rechunk(), dropped)

    def renumbered(self, number_of: Callable[[Ids], Ids]) -> "EventLog":
        """With each series under a new number, and without those that get -1."""
        events = self._events.with_columns(series=number_of(self._events["series"].to_numpy()))
        return EventLog(events.remove(series=-1), self.dropped)

    @cached_property
    def episodes(self) -> pl.DataFrame:
        """Newest first, with each alert's end in its own row. `last` is true where its rule has
        done nothing since for that series, and `again` where it fired again with no end between."""

        def following(name: str) -> pl.Expr:
            return pl.col(name).shift(-1).over("series", "rule")

        ends = pl.when(pl.col("kind") == "alert", following("kind") == "ended")
        paired = self._events.with_columns(
            end_step=ends.then(following("step")),
            end_time=ends.then(following("time")),
            last=(pl.col("kind") == "alert") & following("kind").is_null(),
            again=following("kind") == "alert",
        )
        newest = paired.remove(kind="ended").reverse()
        return newest.sort("time", descending=True, nulls_last=True, maintain_order=True)

    def state(self) -> State:
        return {"events": self._events, "dropped": self.dropped}

    @classmethod
    def from_state(cls, state: State) -> "EventLog":
        # A rule's name may have been stored with a variable spelled out.
        names = {name: redact(name) for name in state["events"]["rule"].drop_nulls().unique()}
        return cls(state["events"].with_columns(pl.col("rule").replace(names)), state["dropped"])


def rules_in(names: pl.Series) -> pl.DataFrame:
    """Each `row` of a column such as `alert`, once for each `rule` that it names."""
    rules = names.drop_nulls().cast(pl.String).str.split(SEPARATOR)
    return pl.DataFrame({"row": names.is_not_null().arg_true(), "rule": rules}).explode("rule")


def _events_in(column: pl.Series, kind: str) -> pl.DataFrame:
    if column.dtype == pl.Boolean:
        found = column.arg_true().to_frame("row").with_columns(rule=pl.lit(None, pl.String))
    else:
        found = rules_in(column)
    return found.with_columns(kind=pl.lit(kind))
