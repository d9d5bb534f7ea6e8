"""Keeps an incident from hiding behind the roughness that it brings to its own stream.

While a key's rows surge towards a rule's line, the rule goes by the widening from before the surge.
A surge is a cumulative sum of the rows' distances from the average, in standard deviations. Once
the sum is back at 0 the surge is over, and counts as roughness that the next one must exceed.
"""

import functools
import math

import numpy as np

from stream_bayes.families.capabilities import Averages
from stream_bayes.support.compiled import Kernel, unrolled
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.arrays import frozen
from stream_bayes.table.rows import Rows

# What a rule keeps for each key and source.
_SURGE, _WIDENING, _AVERAGE, _CALM_ROWS, CALM_WIDTH = range(5)
_SLACK = 0.25  # a row must lie further out than this to feed the surge
_HIGHEST = 20.0  # of the sum, so that it soon falls back after a long surge
# Calm rows before a widening is worth keeping. Where the family estimates the noise, the widening
# is for autocorrelation alone, which takes longer to show.
_FEWEST_ROWS, _FEWEST_VALUES = 5, 100


@functools.cache
def _holder(family: type[Averages]) -> Kernel[..., None]:
    summary, unit_variance, known_noise = family.summary, family.unit_variance, family.known_noise
    load = unrolled("statistics, i", "statistics[{0}, i]", len(family.statistics))
    fewest = _FEWEST_ROWS if known_noise else _FEWEST_VALUES

    def hold(
        calm: Floats,
        sign: float,
        places: Ids,
        values: Floats,
        sizes: Floats,
        statistics: Floats,
        widening: Floats,
    ) -> None:
        for i in range(len(places)):
            at, size = places[i], sizes[i] if len(sizes) else 1.0
            total_size, average, squares = summary(load(statistics, i))
            if total_size > 0.0 and not math.isnan(values[i]):
                variance = size * (unit_variance(average) if known_noise else squares / total_size)
                if calm[at, _CALM_ROWS] >= fewest and variance > 0.0:
                    excess = sign * (values[i] - size * calm[at, _AVERAGE])
                    surge = calm[at, _SURGE] + excess / math.sqrt(variance) / calm[at, _WIDENING]
                    calm[at, _SURGE] = min(max(surge - _SLACK, 0.0), _HIGHEST)
                if calm[at, _SURGE] == 0.0:
                    calm[at, _WIDENING] = widening[i]
                    calm[at, _CALM_ROWS] += 1.0
                calm[at, _AVERAGE] = average
            if calm[at, _SURGE] > 0.0:
                widening[i] = min(widening[i], calm[at, _WIDENING])

    return Kernel(hold, allocates=False)


def calm_widening(
    rows: Rows, family: Averages, level: float, above: bool, calm: Floats, places: Ids
) -> Floats:
    """The widening for each row to go by. `calm` takes in all but final rows."""
    if rows.model.memory == "window" and rows.model.span == 1 and not rows.model.timed:
        return np.ones(len(rows))  # each row is to be judged by itself
    widening = rows.widening(level)
    values = np.full(len(rows), np.nan) if rows.values is None else rows.values
    rises = family.parameter_of(0.6) > family.parameter_of(0.4)  # a rate falls as its waits grow
    columns = map(frozen, (values, rows.sizes, rows.statistics()))
    hold = _holder(type(family)).for_rows(len(rows))
    hold(calm, 1.0 if above == rises else -1.0, places, *columns, widening)
    return widening
