"""Whether the parameter is past a line, as far as the stream supports that."""

import math
from dataclasses import dataclass

import numpy as np

from stream_bayes.analysis.alerts.calm import calm_widening
from stream_bayes.families.base import Family
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.types import Flags, Floats, Ids
from stream_bayes.table.measures import ROBUST
from stream_bayes.table.rows import Rows


@dataclass(frozen=True)
class Line:
    value: float
    above: bool
    probability: float
    clears_at: float

    def measures(self, family: Family) -> tuple[str, ...]:
        if isinstance(family, Averages):
            return ("design_effect",)
        return (self._chance, ROBUST + self._chance)

    def judge(self, rows: Rows, calm: Floats, places: Ids) -> tuple[Flags, Flags]:
        """Whether an episode may begin on each row, and whether one ends. The exact posterior ends
        it, so that an incident doesn't clear by making its own stream rougher."""
        family = rows.model.family
        if not isinstance(family, Averages):
            return self._by_chances(rows)
        level = abs(2 * self.probability - 1)
        widening = calm_widening(rows, family, level, self.above, calm, places)
        begins, ends = self._by_bounds(rows, family, widening)
        if len(fused := np.flatnonzero(rows.source_ids == len(rows.layout.sources))):
            begins[fused], ends[fused] = self._by_chances(rows.take(fused))
        return begins, ends

    @property
    def _chance(self) -> str:
        return f"prob_{'above' if self.above else 'below'}({self.value!r})"

    def _by_chances(self, rows: Rows) -> tuple[Flags, Flags]:
        exact, robust = rows.measure(self._chance), rows.measure(ROBUST + self._chance)
        begins = (np.minimum(exact, robust) > self.probability) & (rows.measure("n") > 0)
        return begins, exact <= self.clears_at

    def _by_bounds(self, rows: Rows, family: Averages, widening: Floats) -> tuple[Flags, Flags]:
        params = rows.parameters()
        clearing = self._lead(family, params, self.clears_at)
        # Values that are all equal have no posterior, but they do lie on one side.
        stuck = np.flatnonzero(np.isnan(clearing))
        clearing[stuck] = self._beyond(rows.take(stuck).measure("mean"))
        suspects, begins = np.flatnonzero(clearing > 0), np.zeros(len(rows), np.bool_)
        begins[suspects] = self._convinces(
            rows.take(suspects), family, params[:, suspects], widening[suspects]
        )
        return begins, clearing <= 0

    def _convinces(self, rows: Rows, family: Averages, params: Floats, widening: Floats) -> Flags:
        lead = self._lead(family, params, self.probability)
        # Each equal value halves the chance that the median is on the other side.
        stuck = np.isnan(lead) & (rows.measure("step") > -math.log2(1 - self.probability))
        # A flat prior already puts 98% above a rate of 2%, so the data must make the case too.
        alone = family.confidence(rows.statistics(), lower=self.above)
        holds = ((lead > 0) | stuck) & (self._lead(family, alone, self.probability) > 0)
        rough = np.flatnonzero(holds & ~stuck & (widening > 1))
        for view in (params, alone):
            widened = family.shape.widened(view[:, rough], widening[rough])
            holds[rough] &= self._lead(family, widened, self.probability) > 0
        return holds

    def _lead(self, family: Family, params: Floats, probability: float) -> Floats:
        """How far the parameter is past the line, with this probability."""
        q = 1 - probability if self.above else probability
        return self._beyond(family.shape.quantile(params, q))

    def _beyond(self, values: Floats) -> Floats:
        return values - self.value if self.above else self.value - values
