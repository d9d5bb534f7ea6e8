"""How much survey weights that go with the answers cost, beyond what Kish's n allows for.

Weights that correct a bias are largest for the answers that the sample lacks, so those few rows
carry most of the error. This is the ratio of the linearised variance to Kish's.
"""

import functools
import math
from collections.abc import Callable

from stream_bayes.analysis.shapes import BETA, GAMMA, load, shape_of, store, wide
from stream_bayes.families.base import Family
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats

# A source's statistics under its weights, those under their squares, and the ratio less 1.
_SQUARED, EXCESS, DESIGN_WIDTH = 5, 10, 11


@functools.cache
def design_tracker(family: type[Family]) -> Callable[[Floats, int, float, float, float], None]:
    lift, merge, shape = wide(family).lift, wide(family).merge, shape_of(family)
    size_slot = wide(family).size_slot

    @jitable
    def track_design(designs: Floats, at: int, value: float, size: float, weight: float) -> None:
        plain = merge(load(designs, at), lift(value, size, weight))
        squared = merge(load(designs[:, _SQUARED:], at), lift(value, size, weight * weight))
        store(designs, at, plain)
        store(designs[:, _SQUARED:], at, squared)
        if plain[size_slot] <= 0.0 or squared[size_slot] <= 0.0:
            return
        if shape == GAMMA:
            actual, kish, spread = squared[1], squared[2] * (plain[1] / plain[2]), 1.0
        elif shape == BETA:
            yes, no = plain[1] / plain[0], plain[2] / plain[0]
            actual, kish = squared[1] * no * no + squared[2] * yes * yes, squared[0] * yes * no
            spread = 1.0
        else:
            actual = squared[2] + squared[0] * (squared[1] - plain[1]) ** 2
            spread = plain[2] / plain[0]
            kish = squared[0] * spread
        # A sample that has missed its heavy rows looks too good. So one more event counts, at a
        # heavy weight, and the ratio never falls below 1.
        heavy = math.sqrt(squared[4] / squared[size_slot])
        actual += spread * heavy * heavy
        kish += spread * heavy * (squared[size_slot] / plain[size_slot])
        designs[at, EXCESS] = actual / kish - 1.0 if actual > kish > 0.0 else 0.0

    return track_design
