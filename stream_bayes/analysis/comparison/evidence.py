"""Evidence that one arm's parameter is above another's, valid however often one looks.

It is a Bayes factor against equality, from the data alone. Where the arms are equal it is close to
a martingale of mean 1, so by Ville's inequality it ever reaches x with probability about 1/x at
most.
"""

import functools
import math
from collections.abc import Callable

from stream_bayes.families.capabilities import Averages
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Stats

# The effects that it is tuned to: in log odds, in log rate, or in standard deviations of the noise.
_EFFECTS = (0.01, 0.04, 0.16, 0.64, 2.56)
_FEWEST_VALUES = 10.0  # before an arm's noise is trusted


@jitable
def _of_means(a: Stats, b: Stats, inflation: float) -> float:
    """The squared z-score of the gap between two summaries, whose noise they must estimate."""
    (n_a, mean_a, squares_a), (n_b, mean_b, squares_b) = a, b
    # Welch's variance fails for a small arm with skewed values, the pooled one for unequal noise.
    separate = squares_a / (n_a * (n_a - 1.0)) + squares_b / (n_b * (n_b - 1.0))
    pooled = (squares_a + squares_b) / (n_a + n_b - 2.0) * (1.0 / n_a + 1.0 / n_b)
    gap, degrees = mean_a - mean_b, min(n_a, n_b) - 1.0
    return (degrees - 0.5) * math.log1p(gap * gap / max(separate, pooled) / inflation / degrees)


@jitable
def _bayes_factor(squared_z: float, information: float) -> float:
    factor = 0.0
    for effect in _EFFECTS:
        gain = information * effect * effect
        factor += math.exp(min(0.5 * squared_z * gain / (1.0 + gain), 600.0)) / math.sqrt(1 + gain)
    return factor / len(_EFFECTS)


@functools.cache
def weigher(family: type[Averages]) -> Callable[[Stats, Stats, float], tuple[float, float]]:
    summary, deviance, unit_variance = family.summary, family.deviance, family.unit_variance
    parameter_of, slope, known_noise = family.parameter_of, family.shape.slope, family.known_noise

    @jitable
    def weigh(first: Stats, second: Stats, inflation: float) -> tuple[float, float]:
        """From two arms' statistics: how far the first's data lie above the second's, and the
        Bayes factor if they vary so many times more than the family says."""
        a, b = summary(first), summary(second)
        (size_a, average_a, squares_a), (size_b, average_b, squares_b) = a, b
        if min(size_a, size_b) <= 0.0:
            return 0.0, 0.0
        share = size_b / (size_a + size_b)
        pooled, information = average_a + share * (average_b - average_a), size_a * share
        if not known_noise:
            if min(size_a, size_b) < _FEWEST_VALUES or squares_a + squares_b <= 0.0:
                return 0.0, 0.0
            squared_z = _of_means(a, b, inflation)
        elif unit_variance(pooled) > 0.0:
            squared_z = deviance(size_a * average_a, size_a, pooled) / inflation
            squared_z += deviance(size_b * average_b, size_b, pooled) / inflation
            information *= slope(pooled) / unit_variance(pooled) * slope(pooled)
        else:
            return 0.0, 0.0
        gap = parameter_of(average_a) - parameter_of(average_b)
        return gap, _bayes_factor(squared_z, information / inflation)

    return weigh
