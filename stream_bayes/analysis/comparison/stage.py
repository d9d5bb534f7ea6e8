"""Compares arms, which are the values of one key column or the sources, as the rows arrive."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.analysis.comparison.arms import (
    ALLOTTED,
    CONTROL,
    COUNT,
    FIGURES,
    GROUP_WIDTH,
    JUDGED_AMONG,
    MEAN,
    MISMATCH,
    PARAMS,
    VERDICT,
    WINNER,
    Terms,
    arm_width,
    statistics_place,
)
from stream_bayes.analysis.comparison.covariate import FEWEST_UNITS
from stream_bayes.analysis.comparison.loop import (
    ANYTIME_BOUNDS,
    BOUNDS,
    LIFT_KINDS,
    figure_columns,
    follower,
    smooth_shape,
)
from stream_bayes.analysis.comparison.roster import Roster
from stream_bayes.analysis.comparison.settings import CompareOptions
from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.families.capabilities import Averages, needing
from stream_bayes.support.text import printable
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.dependence.course import WIDTH_WITH_COURSE
from stream_bayes.table.memory import STEP
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.regrouping import EarlierSources
from stream_bayes.table.rows import Rows
from stream_bayes.table.units.store import Units
from stream_bayes.table.units.sums import KNOWN, UNITS

log = logging.getLogger(__name__)
_MOST_NAMED = 5  # arms in one kind of message


class CompareSettings(CompareOptions, StageSettings):
    title_in_messages, needs = "a comparison", (Averages,)
    tunable = ("split", "margin", "refresh_sd")

    def open(self, posteriors: PosteriorTable, columns: Sequence[str]) -> "Comparison":
        return Comparison(self, posteriors)


class Comparison(Stage):
    measures = ("design_effect",)

    def __init__(self, settings: CompareSettings, posteriors: PosteriorTable) -> None:
        layout = posteriors.layout
        self.settings, self._posteriors = settings, posteriors
        self._family, self._shape = type(layout.model.family), smooth_shape(layout.model.family)
        self._arm_column = settings.arm_column(layout)
        self._roster = Roster(posteriors, self._arm_column, settings.control, settings.split)
        self.decides, self._has_unit = layout.model.memory == "all", bool(layout.model.design.unit)
        if settings.split and not self.decides:
            raise ConfigError("`split` needs every row, so it takes no `half_life` or `window`")
        same, other = LIFT_KINDS[:: 1 if self._shape.relative else -1]
        self.default_columns = (
            *["units"] * self._has_unit,
            *("prob_best", "lift", "lift_lower", "lift_upper", "expected_loss"),
            *("decided", "winner", "beats_control") * self.decides,
            *["split_mismatch"] * bool(settings.split),
        )
        self.final_columns = (
            *("loses_to_control", *ANYTIME_BOUNDS) * self.decides,
            *(other + end for end in BOUNDS),
            *["crossed_units"] * self._has_unit,
        )
        self.columns = (*self.default_columns, *self.final_columns, *(same + e for e in BOUNDS))
        self.keyed = self._nothing_kept()
        self._started = self._warned = False
        self._said: dict[str, set[tuple[str, ...]]] = {}

    def _nothing_kept(self) -> dict[str, KeyedArray]:
        """A key has an arm for each source, and room for as many groups."""
        sources = len(self._posteriors.layout.sources)
        return {
            "arms": KeyedArray(sources, arm_width(self._family)),
            # A decision needs each as of its own row, and the table's are a batch ahead.
            "trackers": KeyedArray(sources, WIDTH_WITH_COURSE),
            "groups": KeyedArray(sources, GROUP_WIDTH, dtype=np.int64),
        }

    def _kept(self) -> list[Any]:
        """The arms and their trackers by slot, and the groups."""
        count = self._posteriors.key_count
        return [a.grow(count)[:count].reshape(-1, a.rows.shape[-1]) for a in self.keyed.values()]

    def _catch_up(self, final: Rows, kept: list[Any]) -> None:
        """Bring the arms to where the table stands."""
        if self.decides and (dependence := self._posteriors.store.dependence):
            dependence.copy_to(kept[1])
        self._follow(final, kept, looks=False)

    def prepare(self, placed: Rows) -> None:
        if not self._started:  # arms from a saved state count before they have a row here
            self._started = True
            self._catch_up(self._posteriors.final(), self._kept())

    def annotate(self, rows: Rows) -> Rows:
        return self._with_columns(rows, *self._take(rows, figures=True))

    def take_unread(self, rows: Rows) -> None:
        self._take(rows, figures=False)

    def _take(self, rows: Rows, *, figures: bool) -> tuple[Floats, Ids]:
        known, kept = len(self._roster.group_of), self._kept()
        found = self._follow(rows, kept, figures=figures)
        if len(self._roster.group_of) > known:
            self._name_controls(kept[-1])
        return found

    def annotate_final(self, rows: Rows) -> Rows:
        (arms, _, groups), found = self._look_last(rows)
        self._name_controls(groups)
        self._explain_gaps(rows, arms, found[0])
        if (found[1] == MISMATCH).any():
            message = "The arms' counts don't fit the `split`, so this metric gets no verdict."
            self._say_once(logging.WARNING, message)
        control = self.settings.control
        if control is not None and len(rows) and not groups[:, CONTROL].any() and not self._warned:
            self._warned = True
            hint = suggestion(control, self._roster.names.head(1000))
            log.warning("The control %r has had no rows, so there is no lift. %s", control, hint)
        rows = self._with_columns(rows, *found)
        if not self._has_unit:
            return rows
        crossed = self._crossings()["slot"].to_numpy()
        if len(crossed):
            self._say_once(
                logging.WARNING, "Some units are in more than one arm: see `crossed_units`."
            )
        counts = np.bincount(crossed, minlength=len(arms))
        return rows.with_extras(crossed_units=pl.Series(counts[rows.slots]))

    def _look_last(self, rows: Rows, metrics: int = 1) -> tuple[list[Any], tuple[Floats, Ids]]:
        """On a copy of the state."""
        arms, _, groups = kept = [array.copy() for array in self._kept()]
        if metrics > 1:  # what stands was found at the whole error rate
            arms[:, VERDICT] = groups[:, WINNER] = 0
        self._catch_up(rows, kept)
        self._check_covariate(rows)
        return kept, self._follow(rows, kept, inputs=False, metrics=metrics)

    def _check_covariate(self, rows: Rows) -> None:
        if rows.model.design.covariate and rows.summaries is not None:
            units, known = rows.summaries[:, [UNITS, KNOWN]].sum(axis=0)
            if units >= FEWEST_UNITS and not known:
                message = "The `covariate` is blank in every row, so nothing is adjusted."
                self._say_once(logging.WARNING, message)

    def _crossings(self) -> pl.DataFrame:
        """Each `unit` that is in several arms of a `group`, with each `slot` that it is in."""
        store = self._posteriors.store
        if not isinstance(store, Units):
            return pl.DataFrame(schema=dict.fromkeys(("unit", "slot", "group"), pl.Int64))
        shared = store.totals.shared()
        slots = shared["slot"].to_numpy()
        shared = shared.with_columns(group=self._roster.group_of[slots])
        return shared.filter(~self._roster.blank[slots]).filter(pl.len().over("unit", "group") > 1)

    def is_like(self, other: "Comparison") -> bool:
        """Whether both have the same groups and arms, wherever both have rows. Two sources may
        each have their own name for the column of arms."""
        (groups, arms), (their_groups, their_arms) = self._columns(), other._columns()
        if groups != their_groups or arms == their_arms:
            return groups == their_groups
        own, theirs = set(self.arm_names()), set(other.arm_names())
        return own <= theirs or theirs <= own

    def _columns(self) -> tuple[set[str], str | None]:
        """Those that make the groups, and that of the arms."""
        by = self._posteriors.layout.by
        arms = None if self._arm_column is None else by[self._arm_column]
        return {name for name in by if name != arms}, arms

    def arm_names(self) -> list[str]:
        self._roster.admit_keys()
        return self._roster.names.to_list() if self._posteriors.key_count else []

    def first_groups(self, final: Rows, most: int) -> list[str]:
        self._roster.admit_keys()
        slots = final.slots[final.source_ids < len(final.layout.sources)]
        slots = slots[~self._roster.blank[slots]]
        firsts = np.unique(self._roster.group_of[slots], return_index=True)[1]
        return self._roster.group_labels(slots[firsts[:most]]).to_list() if len(slots) else []

    def standings(self, final: Rows, metrics: int, wanted: list[str]) -> dict[str, list[State]]:
        """The arms of these groups, by the group's label, for the readout. The error rate is
        shared between this many metrics."""
        rows = final.take(np.flatnonzero(final.source_ids < len(final.layout.sources)))
        (arms, _, groups), found = self._look_last(rows, metrics)
        verdicts = (found if metrics == 1 else self._look_last(rows)[1])[0][VERDICT]
        shown = self._with_columns(rows, *found).columns(
            ["step", "n", "noise_variance", *self.columns]
        )
        crossings = self._crossings().unique(["unit", "group"])["group"].to_numpy()
        crossed, frame = np.bincount(crossings, minlength=len(groups)), pl.DataFrame(shown)
        roster, slots, statistics = self._roster, rows.slots, statistics_place(self._family)
        group_of = roster.group_of[slots]
        in_an_arm = ~roster.blank[slots] & (groups[group_of, CONTROL] > 0)
        labels = roster.group_labels(slots)
        chosen = in_an_arm & labels.is_in(wanted).to_numpy()
        family = needing(Averages, rows.model.family, "a comparison")
        standings: dict[str, list[State]] = {}
        for at in np.flatnonzero(chosen).tolist():
            row, slot, group = frame.row(at, named=True), slots.item(at), group_of[at]
            row |= {"arm": roster.name_of(slot), "is_control": groups[group, CONTROL] == slot + 1}
            row |= {"mean": arms.item(slot, MEAN), "allotted": arms.item(slot, ALLOTTED)}
            row |= {"average": family.summary(tuple(arms[slot, statistics:]))[1]}
            row |= {"is_proper": self._shape.is_proper(arms[slot, PARAMS:])}
            row |= {"crossed": crossed.item(group), "flagged": abs(verdicts[at]) > 0}
            standings.setdefault(labels[at], []).append(row)
        return standings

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

    def _say_once(self, level: int, message: str, *slots: int) -> None:
        arms = tuple(printable(self._roster.name_of(slot), 60) for slot in slots)
        if arms not in (said := self._said.setdefault(message, set())) and len(said) < _MOST_NAMED:
            said.add(arms)
            model = printable(self._posteriors.layout.name)
            log.log(level, "%s%s", model and f"{model}: ", message % arms)

    def _follow(
        self,
        rows: Rows,
        kept: list[Any],
        *,
        inputs: bool = True,
        looks: bool = True,
        figures: bool = True,
        metrics: int = 1,
    ) -> tuple[Floats, Ids]:
        roster, settings, live = self._roster, self.settings, inputs and looks
        roster.admit_keys()
        in_an_arm = ~roster.blank[rows.slots] if roster.blank.any() else None
        taken = rows if in_an_arm is None else rows.take(np.flatnonzero(in_an_arm))
        out = np.empty((len(FIGURES) * looks * figures, len(taken)))
        winners = np.empty(len(taken) * looks, np.int64)
        terms = Terms.of(rows.model, settings.best, settings.error_rate / metrics)
        nothing, tracks = np.empty((0, 0)), live and self.decides and not self._has_unit
        links = frozen(roster.group_of, np.int64), frozen(roster.precedence, np.int64)
        given = (
            frozen(taken.slots, np.int64),
            _inputs(taken) if inputs and len(taken) else nothing,
            nothing if taken.summaries is None else taken.summaries,
            tuple(map(frozen, taken.observed[:3] if tracks else [None] * 3)),
        )
        follower(self._family).for_rows(len(rows) * looks)(
            terms._replace(refresh_sd=settings.refresh_sd * live, live=live),
            *(tuple(kept), (*links, frozen(roster.shares)), given, (out, winners)),
        )
        if in_an_arm is None or not len(out):
            return out, winners
        all_out, all_winners = np.full((len(out), len(rows)), np.nan), np.zeros(len(rows), int)
        all_out[:, in_an_arm], all_winners[in_an_arm] = out, winners
        return all_out, all_winners

    def _with_columns(self, rows: Rows, figures: Floats, winners: Ids) -> Rows:
        has_split = bool(self.settings.split)
        columns = figure_columns(rows.model, figures, winners, rows.slots, has_split=has_split)
        if self._has_unit and rows.summaries is not None:
            units = pl.Series(rows.summaries[:, UNITS].astype(np.int64))
            columns |= {"units": units, "crossed_units": units.clear(len(rows))}
        return rows.with_extras(**columns)

    @property
    def key_bytes(self) -> int:
        return super().key_bytes + self._roster.key_bytes

    def retain(self, kept: Ids) -> None:
        self._relink(self.state(), self._posteriors.slots_of(kept))

    def carry(self, state: State, earlier: EarlierSources) -> bool:
        if self._arm_column is not None:  # each source's arms are compared among themselves
            self._relink(state, earlier.slots(self._posteriors.key_count))
        return self._arm_column is not None

    def _relink(self, state: State, earlier_slots: Ids) -> None:
        """Link the arms anew, in new slots. A winner that remains has still beaten the rest."""
        self.keyed = self._nothing_kept()
        self._roster.forget_keys()
        arms, _, groups = arrays = self._kept()
        self._catch_up(self._posteriors.final(), arrays)
        winners = state["groups"][..., WINNER]
        winners = np.flatnonzero(np.isin(earlier_slots, winners[winners > 0] - 1))
        groups[self._roster.group_of[winners], WINNER] = winners + 1
        earlier = state["arms"].reshape(-1, arms.shape[1])
        known = np.flatnonzero(earlier_slots < len(earlier))
        for place in (VERDICT, JUDGED_AMONG):
            arms[known, place] = earlier[earlier_slots[known], place]

    def state(self) -> State:
        return super().state() | {"started": self._started}

    def restore(self, state: State) -> None:
        # Arms that come with no tracker begin one.
        super().restore({"trackers": self.keyed["trackers"].used} | state)
        self._started = state["started"]


def _inputs(rows: Rows) -> Floats:
    """A column for each row, as the loop takes them."""
    family = rows.model.family
    inputs = np.empty((arm_width(type(family)) - MEAN, len(rows)))
    (mean, variance, step, widening), rest = np.split(inputs, [PARAMS - MEAN])
    params, statistics = np.split(rest, [len(family.defaults)])
    rows.measurer.describe({"mean": mean, "variance": variance}, params, statistics)
    step[:] = rows.states[:, STEP]
    # A state that was saved with no design effect can only be taken at its word.
    widening[:] = 1.0 if rows.effects is None else rows.widening()
    return inputs
