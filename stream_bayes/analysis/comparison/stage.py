"""Compares arms, which are the values of one key column or the sources, as the rows arrive."""

import logging
from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl
from pydantic import Field

from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.analysis.comparison import loop
from stream_bayes.analysis.comparison.control import control_order
from stream_bayes.analysis.comparison.integrals import is_proper
from stream_bayes.analysis.shapes import shape_of
from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.families.capabilities import Averages
from stream_bayes.rules.keys import tidy_keys
from stream_bayes.support.text import printable
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.keys import KeyIndex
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
    def __init__(self, settings: CompareSettings, posteriors: PosteriorTable) -> None:
        model = posteriors.layout.model
        self._settings, self._posteriors = settings, posteriors
        self._shape = shape_of(model.family)
        self._arm_column = settings.arm_column(posteriors.layout)
        # Sooner or later a posterior that forgets crosses any line, so no decision would be valid.
        self._decides = model.memory == "all"
        self.columns = self.default_columns = (
            *("prob_best", "lift", "lift_lower", "lift_upper", "expected_loss"),
            *("decided", "winner") * self._decides,
        )
        self._arms = KeyedArray(loop.ARM_WIDTH)
        self._groups = KeyedArray(loop.GROUP_WIDTH, dtype=np.int64)
        self._started = self._warned = False
        self._said: dict[str, set[str]] = {}
        self._forget_keys()

    def prepare(self, placed: Rows) -> None:
        if not self._started:  # arms from a saved state count before they have a row here
            self._started = True
            self._follow(self._posteriors.final(), self._arms, self._groups, 0.0, figures=False)

    def annotate(self, rows: Rows) -> Rows:
        known = len(self._group_of)
        found = self._follow(rows, self._arms, self._groups, self._settings.refresh_sd)
        if len(self._group_of) > known:
            self._name_controls(self._groups)
        return self._with_columns(rows, *found)

    def annotate_final(self, rows: Rows) -> Rows:
        arms, groups = KeyedArray(), KeyedArray()
        arms.restore(self._arms.used)
        groups.restore(self._groups.used)
        self._follow(rows, arms, groups, 0.0, figures=False)
        found = self._follow(rows, arms, groups, 0.0, inputs=False)
        self._name_controls(groups)
        self._explain_gaps(rows, arms, found[0])
        named = self._settings.control is not None
        if named and len(rows) and not groups.used[:, loop.CONTROL].any() and not self._warned:
            self._warned = True
            control = str(self._settings.control)
            hint = suggestion(control, self._names.keys.to_series().head(1000))
            log.warning("The control %r has had no rows, so there is no lift. %s", control, hint)
        return self._with_columns(rows, *found)

    def _name_controls(self, groups: KeyedArray) -> None:
        controls = groups.used[groups.used[:, loop.COUNT] > 1, loop.CONTROL] - 1
        for slot in controls[controls >= 0][:1000].tolist():
            self._say_once(logging.INFO, "The control is '%s'.", slot)

    def _explain_gaps(self, rows: Rows, arms: KeyedArray, figures: Floats) -> None:
        for slot in rows.slots[np.isnan(figures[0])][:1000].tolist():
            if self._blank[slot]:
                message = "Rows whose arm is blank ('%s') are left out of the comparison."
                self._say_once(logging.WARNING, message, slot)
            elif not is_proper(self._shape, arms.rows[slot]):
                message = (
                    "The arm '%s' cannot be compared: its values are all equal or too few, so "
                    "their spread is unknown. It needs more rows, or the model needs a `prior`."
                )
                self._say_once(logging.WARNING, message, slot)

    def _say_once(self, level: int, message: str, slot: int) -> None:
        sources = self._posteriors.layout.sources
        key, source = divmod(slot, len(sources))
        if self._arm_column is None:
            arm = sources[source]
        else:
            arm = self._names.keys.item(int(self._name_of[key]), 0)
        said = self._said.setdefault(message, set())
        if arm not in said and len(said) < _MOST_NAMED:
            said.add(arm)
            log.log(level, message, printable(arm, 60))

    def _follow(
        self,
        rows: Rows,
        arms: KeyedArray,
        groups: KeyedArray,
        refresh_sd: float,
        *,
        inputs: bool = True,
        figures: bool = True,
    ) -> tuple[Floats, Ids]:
        self._admit_keys()
        given = np.zeros((loop.INPUT_WIDTH * inputs, len(rows)))
        if inputs:
            params = rows.parameters()
            given[: len(params)], given[4:7] = params, rows.statistics()[:3]
            given[7], given[8] = rows.measure("mean"), rows.measure("variance")
        slots, in_an_arm = rows.slots, ~self._blank[rows.slots]
        if not in_an_arm.all():
            slots, given = slots[in_an_arm], np.ascontiguousarray(given[:, in_an_arm])
        out = np.empty((len(loop.FIGURES) * figures, len(slots)))
        winners = np.empty(len(slots), np.int64)
        loop.follow.for_rows(len(rows) * figures)(
            self._shape,
            1.0 if self._settings.best == "highest" else -1.0,
            self._settings.error_rate,
            refresh_sd,
            arms.grow(len(self._group_of)),
            groups.grow(self._group_count),
            *(frozen(ids, np.int64) for ids in (self._group_of, self._precedence, slots)),
            given,
            out,
            winners,
        )
        if len(slots) == len(rows):
            return out, winners
        all_out, all_winners = np.full((len(out), len(rows)), np.nan), np.full(len(rows), -1)
        all_out[:, in_an_arm], all_winners[in_an_arm] = out, winners
        return all_out, all_winners

    def _with_columns(self, rows: Rows, figures: Floats, winners: Ids) -> Rows:
        columns = {
            name: pl.Series(values, nan_to_null=True)
            for name, values in zip(loop.FIGURES, figures, strict=True)
        }
        if self._decides:
            columns["decided"] = pl.Series(winners >= 0)
            columns["winner"] = pl.Series(winners == rows.slots)
        return rows.with_extras(**columns)

    def _forget_keys(self) -> None:
        self._names, self._others = KeyIndex(), KeyIndex()
        self._name_of = self._group_of = self._precedence = np.empty(0, np.int64)
        self._blank = np.empty(0, bool)  # by slot: its rows name no arm
        self._group_count = 0

    def _admit_keys(self) -> None:
        """Give each new slot its group, and its place in the line for being the control."""
        posteriors, control = self._posteriors, self._settings.control
        sources = posteriors.layout.sources
        known, count = len(self._group_of) // len(sources), posteriors.key_count
        if known == count:
            return
        if self._arm_column is None:
            order = np.arange(len(sources))
            if control is None:
                order = control_order(pl.Series(sources), order)
            else:
                order = np.where(order == sources.index(control), 0, loop.NO_CONTROL)
            self._blank = np.zeros(count * len(sources), bool)
            self._group_of = np.repeat(np.arange(count), len(sources))
            self._precedence, self._group_count = np.tile(order, count), count
            return
        keys = posteriors.index.keys[known:]
        arm = keys.to_series(self._arm_column)
        others = (
            self._others.ids(keys.drop(arm.name)) if keys.width > 1 else np.zeros(len(arm), int)
        )
        self._group_of = np.append(self._group_of, posteriors.slots_of(others))
        self._group_count = max(len(self._others), 1) * len(sources)
        self._name_of = np.append(self._name_of, self._names.ids(arm.cast(pl.String).to_frame()))
        names = self._names.keys.to_series()
        if control is None:
            order = control_order(names)
        else:
            named = names == tidy_keys(pl.Series([control]))[0]
            order = np.where(named.to_numpy(), 0, loop.NO_CONTROL)
        self._precedence = np.repeat(order.astype(np.int64)[self._name_of], len(sources))
        blank = (names == "").to_numpy() & (control != "")
        self._blank = np.repeat(blank[self._name_of], len(sources))

    def retain(self, kept: Ids) -> None:
        """Link the remaining arms anew. A winner that remains has still beaten the rest."""
        winners = self._groups.used[:, loop.WINNER] - 1
        winners = np.flatnonzero(np.isin(self._posteriors.slots_of(kept), winners))
        self._arms = KeyedArray(loop.ARM_WIDTH)
        self._groups = KeyedArray(loop.GROUP_WIDTH, dtype=np.int64)
        self._forget_keys()
        self._follow(self._posteriors.final(), self._arms, self._groups, 0.0, figures=False)
        self._groups.rows[self._group_of[winners], loop.WINNER] = winners + 1

    def state(self) -> State:
        return {"arms": self._arms.used, "groups": self._groups.used, "started": self._started}

    def restore(self, state: State) -> None:
        self._arms.restore(state["arms"])
        self._groups.restore(state["groups"])
        self._started = state["started"]
