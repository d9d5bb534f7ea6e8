"""An audited row in plain words."""

import math
from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np


def verdict(row: Mapping[str, Any], *, percent: bool = False) -> str:
    """What the audit's columns say of a row's source. Empty for an anchor's or a fused row.

    >>> row = {"n": 1e4, "bias": 0.3, "bias_lower": 0.1, "bias_upper": 0.5, "effective_n": 11.2}
    >>> verdict(row | {"biased": True})
    'biased by +0.3 (+0.1 to +0.5): these 10,000 answers are worth 11'
    >>> verdict(row | {"biased": True}, percent=True)
    'biased by +30% (+10% to +50%): these 10,000 answers are worth 11'
    >>> verdict(row | {"bias_lower": -0.02, "biased": None})
    'not flagged; a bias between -0.02 and +0.5 is still possible'
    """
    n, bias, lower, upper, worth = (
        _finite(row.get(name)) for name in ("n", "bias", "bias_lower", "bias_upper", "effective_n")
    )
    signed = partial(_signed, percent=percent)
    bounded = lower is not None and upper is not None
    if _finite(row.get("biased")) != 1:
        if bounded:
            ends = f"{signed(lower)} and {signed(upper)}"
            return f"not flagged; a bias between {ends} is still possible"
        if bias is None and str(row.get("bias_upper")) != "inf":
            return ""
        return "not flagged; too little to compare yet, so any bias is still possible"
    words = "biased" if bias is None else f"biased by {signed(bias)}"
    if bounded:
        words += f" ({signed(lower)} to {signed(upper)})"
    if worth is not None:
        answers = "its answers" if n is None else f"these {n:,.0f} answers"
        words += f": {answers} are worth {f'{worth:,.0f}' if worth >= 1 else 'less than 1'}"
    return words


def _finite(value: Any) -> float | None:
    return float(value) if isinstance(value, Real | np.bool_) and math.isfinite(value) else None


def _signed(value: Any, percent: bool) -> str:
    if percent:
        return f"{100 * value:+.3g}%"
    return f"{value:+,.0f}" if 100 <= abs(value) < 1e12 else f"{value:+.3g}"
