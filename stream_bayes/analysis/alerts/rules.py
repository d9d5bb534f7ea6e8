"""What an alert rule says, and on which rows its episode may begin and must end."""

from collections.abc import Sequence
from typing import Self

import numpy as np
import polars as pl
from pydantic import Field, model_validator

from stream_bayes.analysis.alerts.line import Line
from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.families.base import Family
from stream_bayes.support.settings import Seconds, Settings
from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.table.measures import line_of, needs_design_effect
from stream_bayes.table.rows import Layout, Rows

# Each flag that a rule may name, the column that it reads, and the section that makes it.
_FLAGS = {
    "anomaly": ("anomaly", "anomalies"),
    "beats_control": ("beats_control", "compare"),
    "biased": ("biased", "audit"),
    "changed": ("changed", "changes"),
    "decided": ("winner", "compare"),  # once for a comparison, not once for each of its arms
    "split_mismatch": ("split_mismatch", "compare: {split: ...}"),
    "winner": ("winner", "compare"),
}
_VERDICTS = ("winner", "beats_control")
# An audit's hidden column: on an anchor's row, the id of a flagged source that has gone quiet.
EXPOSED = "_exposed"
# The rules on sources, and the seconds for which each must hold unless it says otherwise.
_ON_SOURCES = {"silent": 300.0, "unusable": 5.0}
_BAND = 0.1  # of a column's threshold


class Rule(Settings):
    name: str | None = Field(
        None,
        pattern=r"^[^,]+$",
        description="What the `alert` column says; no commas. By default, the rule in words.",
    )
    when: str | None = Field(
        None,
        description="`anomaly`, `biased`, `changed`, `decided`, `beats_control` or "
        "`split_mismatch`; or a numeric column, with `above` or `below`; or, of a source, "
        "`silent` or `unusable`. Left out, the rule is on "
        "the probability that the parameter is past the line.",
    )
    holds_for: Seconds | None = Field(
        None,
        alias="for",
        description="How long a source must be `silent` (by default 5m) or `unusable` (5s).",
    )
    above: float | None = Field(None, description="Fire above this line.")
    below: float | None = Field(None, description="Fire below this line.")
    probability: float = Field(
        0.95, gt=0, lt=1, description="How probable it must be that the parameter is past the line."
    )
    clears_at: float | None = Field(
        None,
        description="Where an episode ends. By default half of `probability` or, for a column, "
        "a tenth of the line's value back from the line.",
    )
    source: str | None = Field(None, description="Watch only this source, or `fused`.")
    min_n: float = Field(0, ge=0, description="Don't fire on a posterior with a smaller `n`.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.on_sources:
            for setting in sorted(self.model_fields_set - {"name", "when", "holds_for", "source"}):
                raise ConfigError(f"`{self.when}` is about a source, so it takes no `{setting}`")
            return self
        if self.holds_for:
            raise ConfigError("`for` goes with `when: silent` or `when: unusable`")
        lines = (self.above is not None) + (self.below is not None)
        if self.is_flag:
            if lines or self.clears_at is not None:
                raise ConfigError(f"`{self.when}` is true or false, so it takes no line")
        elif lines != 1:
            raise ConfigError(
                "give either `above` or `below`, or `when` with anomaly, biased, changed, decided, "
                "beats_control, split_mismatch, silent or unusable"
            )
        if self.when and "probability" in self.model_fields_set:
            raise ConfigError("`probability` is about the parameter, so leave out `when`")
        if self.clears_at is not None:
            if not self.when and not 0 < self.clears_at <= self.probability:
                raise ConfigError("`clears_at` is a probability, above 0 and up to `probability`")
            if self.when and self.sign * (self.clears_at - self.line) > 0:
                raise ConfigError("`clears_at` must lie on the quiet side of the line")
        return self

    @property
    def on_sources(self) -> bool:
        return self.when in _ON_SOURCES

    @property
    def patience(self) -> float:
        return self.holds_for or _ON_SOURCES[str(self.when)]

    @property
    def is_flag(self) -> bool:
        return self.when in _FLAGS

    @property
    def lasts(self) -> bool:
        """Whether the end of its episodes is news. Other flags mark one row, or never fall."""
        return self.when in ("biased", "split_mismatch") or not self.is_flag

    @property
    def sign(self) -> float:
        return 1.0 if self.below is None else -1.0

    @property
    def line(self) -> float:
        return self.above or self.below or 0.0

    @property
    def title(self) -> str:
        if self.name:
            return self.name
        side = "above" if self.below is None else "below"
        line = None if self.is_flag or self.on_sources else f"{side} {self.line:.12g}"
        return " ".join(filter(None, (self.source, self.when, line)))

    @property
    def column(self) -> str | None:
        return _FLAGS[self.when][0] if self.when in _FLAGS else self.when

    @property
    def _on_parameter(self) -> Line:
        clears_at = self.clears_at or self.probability / 2
        return Line(self.line, self.below is None, self.probability, clears_at)

    def measures(self, family: Family) -> tuple[str, ...]:
        return (self.column,) if self.column else self._on_parameter.measures(family)

    def check_source(self, sources: Sequence[str]) -> None:
        if self.source not in (None, *sources):
            self._refuse(f"there is no such source. {suggestion(str(self.source), sources)}")

    def _refuse(self, problem: str) -> None:
        raise ConfigError(f"the alert {self.title!r} cannot fire: {problem}")

    def check_against(self, layout: Layout, columns: Sequence[str]) -> None:
        if not layout.source_is_key:
            self.check_source([*layout.sources, *filter(None, [layout.summary])])
        low, high = layout.model.family.shape.support
        if self.is_flag and self.column not in columns:
            problem = f"it needs the `{_FLAGS[str(self.when)][1]}` section"
            problem += ", and a model that doesn't forget" * (self.column in _VERDICTS)
        elif self.column and self.column not in columns and not line_of(self.column):
            problem = f"there is no column {self.when!r}. {suggestion(self.column, columns)}"
        elif not self.when and not low < self.line < high:
            problem = f"the parameter lies between {low:g} and {high:g}, and so must the line"
        else:
            return
        self._refuse(problem)

    def judge(self, rows: Rows, calm: Floats, places: Ids) -> tuple[Ids, Flags, Flags]:
        """For each row: the source that it tells of, whether an episode may begin, and whether
        one ends. `places` are the rows' own in `calm`, which a rule on the parameter keeps up."""
        about = rows.source_ids
        if self.is_flag:
            begins = rows.extras[str(self.column)].fill_null(False).to_numpy()
            if self.when == "biased":
                exposed = rows.extras[EXPOSED].fill_null(-1).cast(pl.Int64).to_numpy()
                about, begins = np.where(exposed >= 0, exposed, about), begins | (exposed >= 0)
            ends = ~begins
        elif self.when:
            begins, ends = self._judge_column(rows)
        else:
            begins, ends = self._on_parameter.judge(rows, calm, places)
        if self.source and rows.layout.source_is_key:
            begins = begins & (rows.sources() == self.source).to_numpy()
        elif self.source:
            begins = begins & (about == rows.layout.source_names.index(self.source))
        if self.min_n:
            begins = begins & (rows.measure("n") >= self.min_n)
        return about, begins, ends

    def holds(self, final: Rows, calm: Floats, places: Ids) -> Flags:
        """Whether final rows with an open episode meet the rule. Where they cannot show it, the
        episode is the latest word."""
        untracked = final.effects is None and needs_design_effect(self.measures(final.model.family))
        if untracked or self.when in (*_FLAGS, "log_predictive"):
            return np.ones(len(final), np.bool_)
        return self.judge(final, calm, places)[1]

    def watched(self, rows: Rows) -> Floats:
        """The figure that a message is about: the rule's column, or else the estimate."""
        name = self.when if self.when and not self.is_flag else "mean"
        column = rows.extras.get(name)
        return rows.measure(name) if column is None else column.cast(pl.Float64).to_numpy()

    def _judge_column(self, rows: Rows) -> tuple[Flags, Flags]:
        values = self.watched(rows)
        back = self.line - self.sign * _BAND * abs(self.line)
        back = back if self.clears_at is None else self.clears_at
        # An infinite value only says that there is no posterior yet.
        informed = np.isfinite(values) & (rows.measure("n") > 0)
        return informed & (self.sign * (values - self.line) > 0), self.sign * (values - back) <= 0
