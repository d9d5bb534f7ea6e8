"""Whether the arms have the shares that they were meant to have, valid however often one looks.

The test is Lindon and Malek's (2022): a Bayes factor of a Dirichlet around the intended shares
against those shares themselves. Where they hold it is a martingale, so Ville's inequality applies.
"""

import math

from stream_bayes.analysis.comparison.arms import ALLOTTED, STEP
from stream_bayes.special.logs import log_gamma
from stream_bayes.support.compiled import jitable
from stream_bayes.support.types import Floats, Ids
from stream_bayes.table.dependence.course import latest_share

FALSE_ALARMS = 0.01
_STRENGTH = 100.0  # of the Dirichlet: it expects a half to be off by about 5 points


@jitable
def _term(count: float, share: float) -> float:
    prior = _STRENGTH * share
    return log_gamma(prior + count) - log_gamma(prior) - count * math.log(share)


@jitable
def split_evidence(arms: Floats, trackers: Floats, slots: Ids, shares: Floats) -> float:
    """The log of the Bayes factor. Shares that add up to less than 1 leave the rest to arms that
    have had no row, and those that add up to more are scaled down."""
    listed, ahead, stride, level = 0.0, 0.0, 0.0, True
    for slot in slots:
        if not shares[slot]:
            return math.inf
        listed += shares[slot]
        ahead = max(ahead, arms[slot, ALLOTTED] / shares[slot])
        if arms[slot, ALLOTTED] > arms[slot, STEP]:
            stride = max(stride, latest_share(trackers, slot) * arms[slot, ALLOTTED] / shares[slot])
        level &= arms[slot, STEP] == arms[slots[0], STEP]
    unseen = 1.0 - listed if listed < 1.0 - 1e-9 else 0.0
    # Where a row is a day's total, one arm's comes before another's. The rest get that much credit.
    stride = 0.0 if level and not unseen else stride
    total = unseen * min(stride, ahead)
    evidence = _term(total, unseen) if unseen else 0.0
    for slot in slots:
        count = min(arms[slot, ALLOTTED] + stride * shares[slot], ahead * shares[slot])
        evidence, total = evidence + _term(count, shares[slot] / (listed + unseen)), total + count
    return evidence - _term(total, 1.0)
