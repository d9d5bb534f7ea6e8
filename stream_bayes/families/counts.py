"""Log factorials and their ratios."""

import math

import numpy as np

from stream_bayes.support.compiled import jitable

_TABULATED = 1024
_LOG_FACTORIALS = np.array([math.lgamma(count + 1.0) for count in range(_TABULATED)])


@jitable
def log_factorial(count: float) -> float:
    # Compiled, lgamma costs more than the rest of a row's update together.
    if 0.0 <= count < _TABULATED and count == int(count):
        return float(_LOG_FACTORIALS[int(count)])
    return math.lgamma(count + 1.0)


@jitable
def log_rise(start: float, steps: float) -> float:
    """lgamma(start + steps) - lgamma(start), by Stirling's series where those two would cancel."""
    end = start + steps
    if start < _TABULATED:
        return math.lgamma(end) - math.lgamma(start)
    leading = (start - 0.5) * math.log1p(steps / start) + steps * (math.log(end) - 1.0)
    return leading - steps / end / (12.0 * start)
