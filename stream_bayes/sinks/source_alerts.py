"""An alert about a source, as a row among a model's alerts."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np
import polars as pl

from stream_bayes.support.events import Event
from stream_bayes.table.rows import Rows

ALERT_COLUMNS = ("alert", "alert_ended", "alert_note")


@dataclass(kw_only=True)
class SourceAlert(Rows):
    """It has the model's columns, and all are empty but the source, the time and the rule."""

    blank: Rows
    source: str

    @classmethod
    def of(cls, event: Event, blank: Rows) -> Self:
        """`blank` is none of the model's rows."""
        layout, times, text = blank.layout, np.array([np.nan]), None
        if event.time is not None and layout.time_kind != "number":
            times[0] = round(event.time)
            text = f"{datetime.fromtimestamp(times[0], UTC):%Y-%m-%dT%H:%M:%SZ}"
        titles = [None, event.rule, None] if event.ended else [event.rule, None, None]
        return cls(
            layout,
            blank.model,
            blank.keys.clear(),
            key_ids=np.zeros(1, np.int64),
            source_ids=np.zeros(1, np.int64),
            states=np.empty((1, 0)),
            times=times,
            time_text=pl.Series([text], dtype=pl.String),
            extras={
                n: pl.Series(n, [t], pl.String) for n, t in zip(ALERT_COLUMNS, titles, strict=True)
            },
            blank=blank,
            source=event.labels["source"],
        )

    def frame(self, columns: Sequence[str], *, coded_source: bool = False) -> pl.DataFrame:
        frame = with_alert_columns(self.blank).frame(columns, coded_source=coded_source)
        sources = pl.Series([self.source] * len(self))
        known = {"source": sources, **self.extras}
        if self.layout.time and self.time_text is not None:
            known[self.layout.time] = self.time_text
        return pl.DataFrame(
            known.get(each.name, each.clear(len(self))).cast(each.dtype).alias(each.name)
            for each in frame
        )


def with_alert_columns(rows: Rows) -> Rows:
    """Empty ones, for a model that has no rules of its own."""
    if "alert" in rows.extras:
        return rows
    empty = pl.repeat(None, len(rows), dtype=pl.String, eager=True)
    return rows.with_extras(**dict.fromkeys(ALERT_COLUMNS, empty))
