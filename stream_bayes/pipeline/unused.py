"""A replay that used no row has no result, and must not pass the prior off as one."""

from collections.abc import Mapping
from dataclasses import astuple
from pathlib import Path

from stream_bayes.errors import InputError
from stream_bayes.support.status import Counts


def since(earlier: Counts, now: Counts) -> Counts:
    return Counts(*(b - a for a, b in zip(astuple(earlier), astuple(now), strict=True)))


def no_row_used(counts: Mapping[str, Counts], rejects: Path | None, model: str = "") -> InputError:
    reasons = [_why(c) if len(counts) == 1 else f"{name}: {_why(c)}" for name, c in counts.items()]
    refused = any(c.refused for c in counts.values())
    kept = f" The refused rows are in {rejects}." if refused and rejects else ""
    by = f" by the model {model!r}" if model else ""
    return InputError(f"no row was used{by}. {' '.join(reasons)}{kept}")


def _why(counts: Counts) -> str:
    if not counts.read:
        return "The source is empty: it has no rows of data."
    fates = {
        "left out by `where`": counts.filtered,
        "missing (with no value, trials, exposure, weight or time)": counts.missing,
        "refused as bad rows": counts.refused,
    }
    told = ", ".join(f"{count:,} {fate}" for fate, count in fates.items() if count)
    return f"{counts.read:,} rows read: {told}."
