"""Log factorials, for the families whose values are counts."""

import math

import numpy as np

from stream_bayes.compiled import jitable

_TABULATED = 1024
_LOG_FACTORIALS = np.array([math.lgamma(count + 1.0) for count in range(_TABULATED)])


@jitable
def log_factorial(count: float) -> float:
    # Compiled, lgamma costs more than the rest of a row's update together.
    if 0.0 <= count < _TABULATED and count == int(count):
        return float(_LOG_FACTORIALS[int(count)])
    return math.lgamma(count + 1.0)
