"""Compares arms, which are the values of one key column or the sources, as the rows arrive."""

import logging
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import polars as pl
from pydantic import Field

from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.analysis.comparison.arms import (
    CONTROL,
    COUNT,
    FIGURES,
    GROUP_WIDTH,
    PARAMS,
    WINNER,
    arm_width,
)
from stream_bayes.analysis.comparison.loop import Terms, follower, smooth_shape
from stream_bayes.analysis.comparison.roster import Roster
from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.text import printable
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.dependence.state import WIDTH as TRACKER_WIDTH
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import Layout, Rows

log = logging.getLogger(__name__)
_SOURCE = "source"
_MOST_NAMED = 5  # arms in one kind of message


class CompareSettings(StageSettings):
    title_in_messages, needs = "a comparison", (Averages,)

    arms: str | None = Field(
        None,
        description="The `by` column whose values are compared, or `source`. Any other `by` "
        "columns and sources make separate comparisons. By default, the only choice there is.",
    )
    control: str | None = Field(
        None,
        description="The arm that lift is measured against. By default one with a usual name, "
        "such as `control`, `baseline` or `old`; or else the first key in alphabetical order, or "
        "the first source.",
    )
    best: Literal["highest", "lowest"] = Field("highest", description="Which arm is the best.")
    error_rate: float = Field(
        0.05, gt=0, lt=0.5, description="The most that `decided` may risk of naming a wrong winner."
    )
    refresh_sd: float = Field(
        0.02,
        ge=0,
        le=0.5,
        description="A row repeats the latest figures until an arm's posterior has moved by this "
        "many standard deviations. 0 works them out on every row. Final rows are always exact.",
    )

    def open(self, posteriors: PosteriorTable, columns: Sequence[str]) -> "Comparison":
        return Comparison(self, posteriors)

    def arm_column(self, layout: Layout) -> int | None:
        """Its place among the `by` columns, or None for the sources."""
        choices = [*layout.by, *[_SOURCE] * (len(layout.sources) > 1)]
        if not choices:
            raise ConfigError("there is nothing to compare: give the model a `by`, or add a source")
        if self.arms is None and len(choices) > 1:
            raise ConfigError(f"say what to compare: `arms` is one of {', '.join(choices)}")
        name = self.arms or choices[0]
        if name not in choices:
            raise ConfigError(f"cannot compare by {name!r}. {suggestion(name, choices)}")
        if name in layout.by:
            return layout.by.index(name)
        if self.control not in (None, *layout.sources):
            hint = suggestion(str(self.control), layout.sources)
            raise ConfigError(f"the control {self.control!r} is not a source. {hint}")
        return None


class Comparison(Stage):
    measures = ("design_effect",)

    def __init__(self, settings: CompareSettings, posteriors: PosteriorTable) -> None:
        layout = posteriors.layout
        self._settings, self._posteriors = settings, posteriors
        self._family, self._shape = type(layout.model.family), smooth_shape(layout.model.family)
        self._roster = Roster(posteriors, settings.arm_column(layout), settings.control)
        # Sooner or later a posterior that forgets crosses any line, so no decision would be valid.
        self._decides = layout.model.memory == "all"
        self.columns = self.default_columns = (
            *("prob_best", "lift", "lift_lower", "lift_upper", "expected_loss"),
            *("decided", "winner") * self._decides,
        )
        self.keyed = self._nothing_kept()
        self._started = self._warned = False
        self._said: dict[str, set[str]] = {}

    def _nothing_kept(self) -> dict[str, KeyedArray]:
        """A key has an arm for each source, and room for as many groups."""
        sources = len(self._posteriors.layout.sources)
        return {
            "arms": KeyedArray(sources, arm_width(self._family)),
            # A decision needs each as of its own row, and the table's are a batch ahead.
            "trackers": KeyedArray(sources, TRACKER_WIDTH),
            "groups": KeyedArray(sources, GROUP_WIDTH, dtype=np.int64),
        }

    def _kept(self) -> list[Any]:
        """The arms and their trackers by slot, and the groups."""
        count = self._posteriors.key_count
        return [a.grow(count)[:count].reshape(-1, a.rows.shape[-1]) for a in self.keyed.values()]

    def _catch_up(self, final: Rows, kept: list[Any]) -> None:
        """Bring the arms to where the table stands."""
        if self._decides and (dependence := self._posteriors.store.dependence):
            kept[1][:] = dependence.trackers(len(kept[1]))[: len(kept[1])]
        self._follow(final, kept, figures=False)

    def prepare(self, placed: Rows) -> None:
        if not self._started:  # arms from a saved state count before they have a row here
            self._started = True
            self._catch_up(self._posteriors.final(), self._kept())

    def annotate(self, rows: Rows) -> Rows:
        known, kept = len(self._roster.group_of), self._kept()
        found = self._follow(rows, kept)
        if len(self._roster.group_of) > known:
            self._name_controls(kept[-1])
        return self._with_columns(rows, *found)

    def annotate_final(self, rows: Rows) -> Rows:
        arms, _, groups = kept = [array.copy() for array in self._kept()]
        self._catch_up(rows, kept)
        found = self._follow(rows, kept, inputs=False)
        self._name_controls(groups)
        self._explain_gaps(rows, arms, found[0])
        control = self._settings.control
        if control is not None and len(rows) and not groups[:, CONTROL].any() and not self._warned:
            self._warned = True
            hint = suggestion(control, self._roster.names.head(1000))
            log.warning("The control %r has had no rows, so there is no lift. %s", control, hint)
        return self._with_columns(rows, *found)

    def _name_controls(self, groups: Ids) -> None:
        controls = groups[groups[:, COUNT] > 1, CONTROL] - 1
        for slot in controls[controls >= 0][:1000].tolist():
            self._say_once(logging.INFO, "The control is '%s'.", slot)

    def _explain_gaps(self, rows: Rows, arms: Floats, figures: Floats) -> None:
        for slot in rows.slots[np.isnan(figures[0])][:1000].tolist():
            if self._roster.blank[slot]:
                message = "Rows whose arm is blank ('%s') are left out of the comparison."
                self._say_once(logging.WARNING, message, slot)
            elif not self._shape.is_proper(arms[slot, PARAMS:]):
                message = (
                    "The arm '%s' cannot be compared: its values are all equal or too few, so "
                    "their spread is unknown. It needs more rows, or the model needs a `prior`."
                )
                self._say_once(logging.WARNING, message, slot)

    def _say_once(self, level: int, message: str, slot: int) -> None:
        arm, said = self._roster.name_of(slot), self._said.setdefault(message, set())
        if arm not in said and len(said) < _MOST_NAMED:
            said.add(arm)
            log.log(level, message, printable(arm, 60))

    def _follow(
        self, rows: Rows, kept: list[Any], *, inputs: bool = True, figures: bool = True
    ) -> tuple[Floats, Ids]:
        roster, settings, live = self._roster, self._settings, inputs and figures
        roster.admit_keys()
        in_an_arm = ~roster.blank[rows.slots]
        taken = rows if in_an_arm.all() else rows.take(np.flatnonzero(in_an_arm))
        out = np.empty((len(FIGURES) * figures, len(taken)))
        winners = np.empty(len(taken), np.int64)
        sign, nothing = 1.0 if settings.best == "highest" else -1.0, np.empty((0, 0))
        follower(self._family).for_rows(len(rows) * figures)(
            Terms(sign, settings.error_rate, settings.refresh_sd * live, rows.model.survey),
            *kept,
            *(frozen(ids, np.int64) for ids in (roster.group_of, roster.precedence, taken.slots)),
            _inputs(taken) if inputs and len(taken) else nothing,
            _observed(taken) if live and self._decides else nothing,
            out,
            winners,
        )
        if taken is rows:
            return out, winners
        all_out, all_winners = np.full((len(out), len(rows)), np.nan), np.full(len(rows), -1)
        all_out[:, in_an_arm], all_winners[in_an_arm] = out, winners
        return all_out, all_winners

    def _with_columns(self, rows: Rows, figures: Floats, winners: Ids) -> Rows:
        columns = {
            name: pl.Series(values, nan_to_null=True)
            for name, values in zip(FIGURES, figures, strict=True)
        }
        if self._decides:
            columns["decided"] = pl.Series(winners >= 0)
            columns["winner"] = pl.Series(winners == rows.slots)
        return rows.with_extras(**columns)

    @property
    def key_bytes(self) -> int:
        return super().key_bytes + self._roster.key_bytes

    def retain(self, kept: Ids) -> None:
        """Link the remaining arms anew. A winner that remains has still beaten the rest."""
        winners = self.keyed["groups"].used[..., WINNER] - 1
        winners = np.flatnonzero(np.isin(self._posteriors.slots_of(kept), winners))
        self.keyed = self._nothing_kept()
        self._roster.forget_keys()
        arrays = self._kept()
        self._catch_up(self._posteriors.final(), arrays)
        arrays[-1][self._roster.group_of[winners], WINNER] = winners + 1

    def state(self) -> State:
        return super().state() | {"started": self._started}

    def restore(self, state: State) -> None:
        # Arms that come with no tracker begin one.
        super().restore({"trackers": self.keyed["trackers"].used} | state)
        self._started = state["started"]


def _observed(rows: Rows) -> Floats:
    values, sizes, weights, _ = rows.observed
    observed = np.empty((3, len(rows)))
    for row, given in zip(observed, (values, sizes, weights), strict=True):
        row[:] = 1.0 if given is None else given
    return observed


def _inputs(rows: Rows) -> Floats:
    """A column for each row, as the loop takes them."""
    # A state that was saved with no design effect can only be taken at its word.
    widening = np.ones(len(rows)) if rows.effects is None else rows.widening()
    params = rows.model.family.shape.widened(rows.parameters(), widening)
    facts = (rows.measure(name) for name in ("mean", "variance", "step"))
    return np.vstack([*facts, widening, params, rows.statistics()])
