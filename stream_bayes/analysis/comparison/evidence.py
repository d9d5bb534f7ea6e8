"""Evidence that one arm's parameter is above another's, valid however often one looks.

It is a Bayes factor against equality, from the data alone. Where the arms are equal it is close to
a martingale of mean 1, so by Ville's inequality it ever reaches x with probability about 1/x at
most.
"""

import math

from stream_bayes.analysis.shapes import BETA, STUDENT
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

# The effects that it is tuned to: in log odds, in log rate, or in standard deviations of the noise.
_EFFECTS = (0.01, 0.04, 0.16, 0.64, 2.56)
_FEWEST_VALUES = 10.0  # before an arm's noise is trusted


@jitable
def _deviance(events_a: float, size_a: float, events_b: float, size_b: float) -> float:
    rate = (events_a + events_b) / (size_a + size_b)
    total = 0.0
    for events, size in ((events_a, size_a), (events_b, size_b)):
        if events > 0.0:
            total += 2.0 * events * math.log(events / (rate * size))
    return total


@jitable
def _of_means(a: Floats, b: Floats) -> tuple[float, float, float]:
    if min(a[0], b[0]) < _FEWEST_VALUES or a[2] + b[2] <= 0.0:
        return (0.0, 0.0, 0.0)
    information = a[0] * b[0] / (a[0] + b[0])
    # Welch's variance fails for a small arm with skewed values, the pooled one for unequal noise.
    separate = a[2] / (a[0] * (a[0] - 1.0)) + b[2] / (b[0] * (b[0] - 1.0))
    pooled = (a[2] + b[2]) / (a[0] + b[0] - 2.0) / information
    gap, degrees = a[1] - b[1], min(a[0], b[0]) - 1.0
    squared = (degrees - 0.5) * math.log1p(gap * gap / max(separate, pooled) / degrees)
    return (gap, squared, information)


@jitable
def _of_rates(shape: int, a: Floats, b: Floats) -> tuple[float, float, float]:
    size_a, size_b = (a[0], b[0]) if shape == BETA else (a[2], b[2])
    if min(size_a, size_b) <= 0.0:
        return (0.0, 0.0, 0.0)
    total = size_a + size_b
    squared = _deviance(a[1], size_a, b[1], size_b)
    information = (a[1] + b[1]) * (size_a / total) * (size_b / total)
    if shape == BETA:
        squared += _deviance(a[2], size_a, b[2], size_b)
        information *= (a[2] + b[2]) / total
    return (a[1] / size_a - b[1] / size_b, squared, information)


@jitable
def weigh(shape: int, a: Floats, b: Floats) -> tuple[float, float]:
    """From two arms' statistics: how far a's data lie above b's, and the Bayes factor."""
    gap, squared, information = _of_means(a, b) if shape == STUDENT else _of_rates(shape, a, b)
    factor = 0.0
    for effect in _EFFECTS:
        gain = information * effect * effect
        factor += math.exp(min(0.5 * squared * gain / (1.0 + gain), 600.0)) / math.sqrt(1.0 + gain)
    return gap, factor / len(_EFFECTS)
