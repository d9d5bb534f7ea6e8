"""Each source's design effect, and what the flag allows for beyond it.

A design effect stays at 1 until the rows have shown more. That suits one look at an interval. The
flag is watched from the first row, so it also allows for dependence that could not have shown yet.
"""

from stream_bayes.analysis.audit.averages import Maths
from stream_bayes.analysis.audit.evidence import NORMAL, Record, Row, record
from stream_bayes.support.compiled import jitable

DESIGN = record(
    *("effect", "freedom"),  # the design effect and its degrees of freedom
    *("rows", "n", "total"),  # so far; survey weights count as 1
    *("weight", "weighted_size", "heaviest"),  # a unit of size's mean survey weight, or else 1
    *("squared_errors", "squared_jumps", "last_error"),  # a jump is from one error to the next
)
# The flag presumes a design effect of `_PRESUMED`, which fades once a source has had well over
# `_FEW_CHANGES` changes of value or `_FEW_ROWS` rows.
_PRESUMED, _FEW_CHANGES, _FEW_ROWS = 40.0, 6.0, 20.0
_FEW_EVENTS, _MOST_SERIAL = 30.0, 20.0  # a hint of dependence counts by half after so many events
_LONE_ROW = 0.9  # added for a row that sums many answers, and has no other to be compared with
_FEW_POLLS = 5.0
_LEAST_FREEDOM = 4.0  # with fewer, a t has hardly a variance


@jitable
def note_row(maths: Maths, design: Record, row: Row, survey: bool) -> None:
    value, size, weight = row
    frequency, survey_weight = (1.0, weight) if survey else (weight, 1.0)
    design["rows"] += 1.0
    design["n"] += frequency * (1.0 if maths.exposed else size)
    design["total"] += frequency * value
    design["weighted_size"] += weight * size
    if survey_weight != design["weight"]:
        share = weight * size / design["weighted_size"]
        design["weight"] += (survey_weight - design["weight"]) * share
        design["heaviest"] = max(design["heaviest"], survey_weight)


@jitable
def note_effect(design: Record, effect: tuple[float, ...]) -> None:
    design["effect"], design["freedom"] = effect[0], min(max(effect[1], _LEAST_FREEDOM), NORMAL)


@jitable
def note_error(design: Record, error: float) -> None:
    design["squared_errors"] += error * error
    design["squared_jumps"] += (error - design["last_error"]) ** 2
    design["last_error"] = error


@jitable
def _unseen(maths: Maths, design: Record, other: Record) -> float:
    """The design effect that a source may have, over the one that it has shown."""
    effect, n, rows = design["effect"], design["n"], design["rows"]
    events = changes = n
    if maths.known_noise:  # dependence shows only in events, or in non-events if those are rarer
        events = design["total"] if maths.exposed else min(design["total"], n - design["total"])
        changes = n if maths.exposed else 2.0 * events
    varied = min(changes, 1e9) ** 2 * _FEW_CHANGES**-2
    presumed = (_PRESUMED - effect) / (1.0 + varied * varied + n * n * _FEW_ROWS**-2)
    # It may be like an AR(1) series whose neighbours are as alike, or like the other source, or
    # have all its events in its heaviest rows.
    jumps = design["squared_jumps"]
    serial = 4.0 * design["squared_errors"] / jumps - 1.0 if jumps and events else 1.0
    heavy = design["heaviest"] / design["weight"] if design["weight"] else 1.0
    hinted = max(min(serial, _MOST_SERIAL), other["effect"], heavy) - effect
    hinted /= 1.0 + min(events, rows) ** 2 * _FEW_EVENTS**-2
    return float(1.0 + max(presumed, hinted, _LONE_ROW / max(rows * rows, 1.0)) / effect)


@jitable
def unseen_dispersion(maths: Maths, design: Record, anchor: Record) -> float:
    """What a source's variance may lack, as a multiple of it. A few rows that each sum many
    answers, such as polls, cannot show that they scatter as the anchor's do."""
    if not maths.known_noise or not (maths.exposed or design["n"] > design["rows"]):
        return 0.0
    excess = max(anchor["effect"] / design["effect"] - 1.0, 0.0)
    return float(excess / (1.0 + (design["rows"] / _FEW_POLLS) ** 4))


@jitable
def caution(maths: Maths, source: Record, anchor: Record, anchor_share: float) -> float:
    """What multiplies the variance of a bias for the flag, given the anchor's share of it."""
    its, anchors = _unseen(maths, source, anchor), _unseen(maths, anchor, source)
    return its + anchor_share * (anchors - its)
