"""The audit as a stage of the pipeline."""

from collections.abc import Sequence

import numpy as np
import polars as pl
from pydantic import Field

from stream_bayes.analysis.alerts_rules import EXPOSED
from stream_bayes.analysis.audit.evidence import Findings
from stream_bayes.analysis.audit.fixed import FixedTruth
from stream_bayes.analysis.audit.moving import MovingTruth
from stream_bayes.analysis.base import Stage, StageSettings
from stream_bayes.analysis.shapes import GAMMA, shape_of
from stream_bayes.errors import ConfigError, StateError, suggestion
from stream_bayes.support.compiled import Kernel
from stream_bayes.support.types import Floats, Ids, State
from stream_bayes.table.arrays import KeyedArray, frozen
from stream_bayes.table.memory import STEP
from stream_bayes.table.posteriors import PosteriorTable
from stream_bayes.table.rows import FUSED, Rows

_FAMILIES = ("normal_gamma", "beta_binomial", "gamma_poisson")
_FUSED_MEASURES = ("mean", "variance", "lower", "upper", "freedom")
_QUIET_ROWS = 10  # of a key, after which a source may have no more on which to show its flag
Columns = dict[str, Floats]


class AuditSettings(StageSettings):
    """Check every other source against a trusted one, and fuse them all."""

    anchor: str = Field(description="The source that is trusted to be unbiased. It may be small.")

    def open(self, posteriors: PosteriorTable, columns: Sequence[str]) -> "AuditStage":
        sources, family = posteriors.layout.sources, posteriors.layout.model.family.name
        if family not in _FAMILIES:
            raise ConfigError(
                "an audit compares means (normal_gamma), rates (beta_binomial) or counts "
                f"(gamma_poisson), not {family}. Audit waits as means, and a category as a rate."
            )
        if self.anchor not in sources:
            hint = suggestion(self.anchor, sources)
            raise ConfigError(f"the audit's anchor {self.anchor!r} is not a source. {hint}")
        if len(sources) < 2:
            raise ConfigError("an audit needs a second source to check against its anchor")
        if FUSED in sources:
            raise ConfigError(f"an audit calls its own rows {FUSED!r}, so rename that source")
        return AuditStage(posteriors, sources.index(self.anchor))


def _add_up(
    latest: Floats, keys: Ids, sources: Ids, subjects: Ids, states: Floats, n: Floats, out: Floats
) -> None:
    """After each row: its key's steps and observations over all sources, and how many of those
    steps have come since its subject's latest."""
    for i in range(len(keys)):
        latest[keys[i], sources[i], 0], latest[keys[i], sources[i], 1] = states[i, STEP], n[i]
        steps = observations = 0.0
        for source in range(latest.shape[1]):
            steps += latest[keys[i], source, 0]
            observations += latest[keys[i], source, 1]
        latest[keys[i], sources[i], 2] = steps
        out[0, i], out[1, i] = steps, observations
        out[2, i] = steps - latest[keys[i], subjects[i], 2]


_totals = Kernel(_add_up)


class AuditStage(Stage):
    splits_rows = True
    columns = default_columns = ("bias", "bias_lower", "bias_upper", "biased", "effective_n")

    def __init__(self, posteriors: PosteriorTable, anchor: int) -> None:
        layout, self._posteriors, self._anchor = posteriors.layout, posteriors, anchor
        # A model that forgets says that the truth moves. With no time, rows are the clock.
        moving = layout.time is not None or layout.model.memory != "all"
        self._truth = (MovingTruth if moving else FixedTruth)(len(layout.sources), anchor)
        self._shape = (
            len(layout.sources),
            3,
        )  # each source's latest step and n, and its key's steps
        self._arrays = {**self._truth.arrays, "latest": KeyedArray(*self._shape)}

    def assess(self, rows: Rows) -> tuple[Columns, Columns]:
        """Take in the rows. For each: its source's audit, and its key's fused measures."""
        return self._assess(rows, self._arrays["latest"].grow(self._posteriors.key_count))

    def prepare(self, placed: Rows) -> None:
        self._adopt_saved()

    def _adopt_saved(self) -> None:
        """Posteriors that a run starts from count before they have a row here."""
        if not self._arrays["latest"].size:
            self.assess(self._posteriors.final())

    def annotate(self, rows: Rows) -> Rows:
        columns, fused = self.assess(rows)
        return rows.with_extras(**_as_series(columns)).with_fused(np.arange(len(rows)), fused)

    def annotate_final(self, rows: Rows) -> Rows:
        self._adopt_saved()
        columns, fused = self._assess(rows, np.zeros((self._posteriors.key_count, *self._shape)))
        del columns[EXPOSED]
        ends = np.flatnonzero(np.diff(rows.key_ids, append=-1))
        fused = {name: values[ends] for name, values in fused.items()}
        result = rows.with_extras(**_as_series(columns)).with_fused(ends, fused)
        if rows.times is not None and result.times is not None:
            # A fused row stands at the latest time of any of its key's sources.
            places = ends + np.arange(1, len(ends) + 1)
            newest = np.lexsort((rows.times, rows.key_ids))[ends]
            result.times[places] = rows.times[newest]
            if result.time_text is not None and rows.time_text is not None:
                result.time_text = result.time_text.scatter(places, rows.time_text[newest])
        return result

    def retain(self, kept: Ids) -> None:
        for array in self._arrays.values():
            array.retain(kept)

    def state(self) -> State:
        return {"anchor": self._anchor} | {name: a.used for name, a in self._arrays.items()}

    def restore(self, state: State) -> None:
        if state["anchor"] != self._anchor or state.keys() != self.state().keys():
            raise StateError("the saved audit has another anchor or model. Start it afresh.")
        for name, array in self._arrays.items():
            array.restore(state[name])

    def _assess(self, rows: Rows, latest: Floats) -> tuple[Columns, Columns]:
        # A row's subject is its source. The anchor's rows take the other sources in turn.
        count, subjects = self._shape[0], rows.source_ids.astype(np.int64)
        trusted = np.flatnonzero(subjects == self._anchor)
        turns = rows.states[trusted, STEP].astype(np.int64) % (count - 1)
        subjects[trusted] = (self._anchor + 1 + turns) % count
        found, n = self._truth.scan(rows, subjects, self._posteriors.key_count), rows.measure("n")
        totals = np.empty((3, len(rows)))
        ids = (frozen(rows.key_ids, np.int64), frozen(rows.source_ids, np.int64), subjects)
        _totals.for_rows(len(rows))(latest, *ids, frozen(rows.states), frozen(n), totals)
        fused = {"step": totals[0], "n": totals[1]}
        fused |= {name: getattr(found, name) for name in _FUSED_MEASURES}
        exposed = np.where((found.flags == 1) & (totals[2] > _QUIET_ROWS), subjects, np.nan)
        return self._columns(found, rows, trusted) | {EXPOSED: exposed}, fused

    def _columns(self, found: Findings, rows: Rows, trusted: Ids) -> Columns:
        # True or missing. False would read as "unbiased", which no amount of data can show.
        flags = np.where(found.flags == 1, 1.0, np.nan)
        worth = found.effective_n
        if shape_of(rows.model.family) == GAMMA:  # from an exposure to rows of the source's own
            with np.errstate(all="ignore"):
                worth = worth * (rows.states[:, 0] / rows.states[:, 2])
        columns = (*found[:3], flags, np.minimum(worth, rows.measure("n")))
        for values in columns:
            values[trusted] = np.nan
        return dict(zip(self.columns, columns, strict=True))


def _as_series(columns: Columns) -> dict[str, pl.Series]:
    series = {name: pl.Series(name, values, nan_to_null=True) for name, values in columns.items()}
    return series | {"biased": series["biased"].cast(pl.Boolean)}
