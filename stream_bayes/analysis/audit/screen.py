"""Keeps one absurd value from the filters, which would remember it far longer than the model."""

import math

from stream_bayes.analysis.audit.averages import Maths
from stream_bayes.analysis.audit.evidence import Record, Row, record
from stream_bayes.support.compiled import jitable

SCREEN = record(
    *("last", "peak"),  # of a source's averages
    "varied",  # rows that differed from the one before
    *("absurd_run", "tight_run"),  # the latest rows that were far off, or far too close together
)
ABSURD = 20.0  # standard deviations of one answer
_FORGIVEN = 1e-4  # strikes per row
_ABSURD_RUN, _TIGHT_RUN = 3.0, 8.0
_FIRST_ROWS, _EARLY_ROWS = 3.0, 30.0


@jitable
def is_absurd(maths: Maths, key: Record, source: Record, row: Row) -> bool:
    """Several such rows in a run are a real jump. A lone one is a strike that makes its key's
    limit laxer, so that a long tail soon gets through."""
    (value, size, _), screen = row, source["screen"]
    limit = ABSURD**2 * source["noise"] * source["design"]["effect"]
    limit *= max(size * source["expected"] if maths.exposed else size, 1.0)
    if key["rows"] <= _FIRST_ROWS or not limit:
        return False
    misfit = maths.deviance(value, size, source["expected"])
    if misfit <= limit or misfit <= limit * 10.0 ** min(key["strikes"], 300.0):
        key["strikes"] += 0.0 < screen["absurd_run"] < _ABSURD_RUN
        screen["absurd_run"] = 0.0
        return False
    screen["absurd_run"] += 1.0
    return bool(screen["absurd_run"] < _ABSURD_RUN)


@jitable
def began_absurdly(maths: Maths, key: Record, source: Record, row: Row) -> bool:
    """Note a row. Nothing could judge the first few, but an absurd one dwarfs those that follow."""
    (value, size, _), screen = row, source["screen"]
    gap, screen["last"] = value / size - screen["last"], value / size
    if not gap:
        return False
    screen["varied"] += 1.0
    key["strikes"] = max(key["strikes"] - _FORGIVEN, 0.0)
    if screen["varied"] > _EARLY_ROWS:
        return False
    screen["peak"] = max(screen["peak"], value / size)
    is_tight = not maths.known_noise and ABSURD * abs(gap) < math.sqrt(source["noise"])
    is_tight |= maths.exposed and ABSURD**2 * (value + 1.0) < screen["peak"] * size
    screen["tight_run"] = screen["tight_run"] + 1.0 if is_tight else 0.0
    has_leapt = screen["absurd_run"] and 0.0 < source["design"]["rows"] <= _FIRST_ROWS
    return bool(has_leapt or screen["tight_run"] >= _TIGHT_RUN)
