"""Numbers as text, with enough digits to tell an estimate from its bounds at any scale."""

import math
from collections.abc import Sequence

_DIGITS = 4
_MOST_DIGITS = 17
_SHARED_PLACES = 4  # a column lines up its points unless that adds more decimals than this


def _exponent(value: float) -> int:
    return math.floor(math.log10(abs(value)))


def places(value: float | None, spread: float = math.inf) -> int | None:
    """The decimals that show four digits of a value, and two of its uncertainty."""
    own = None
    if value and math.isfinite(value):
        own = _DIGITS if 1 <= abs(value) < 10 else _DIGITS - 1 - _exponent(value)
    if not 0 < spread < math.inf:
        return own
    least = 1 - _exponent(spread)
    # A value that happens to lie near 0 needs no more digits than its neighbours.
    return least if own is None else min(max(own, least), least + 2)


def spell(value: float | None, decimals: int | None = None) -> str:
    """
    >>> spell(0.75), spell(1e9 + 0.25, 3), spell(-2.5e-9), spell(math.inf), spell(None)
    ('0.7500', '1000000000.250', '-2.500e-09', 'inf', '-')
    """
    if value is None or math.isnan(value):
        return "-"
    if not value or math.isinf(value):
        return f"{value:.0f}"
    decimals = (places(value) or 0) if decimals is None else decimals
    digits = min(max(_exponent(value) + 1 + decimals, 1), _MOST_DIGITS)
    if 1e-5 <= abs(value) < 1e15:
        return f"{value:.{max(digits - 1 - _exponent(value), 0)}f}"
    return f"{value:.{digits - 1}e}"


def count(value: float | None) -> str:
    """A number of observations, which weights and forgetting can make fractional."""
    if value is not None and abs(value) < 1e15 and value == round(value):
        return f"{value:.0f}"
    return spell(value)


def lined_up(decimals: Sequence[int | None]) -> list[int | None]:
    """The same decimals for a whole column, if its rows are of like scale."""
    known = [number for number in decimals if number is not None]
    if known and max(known) - min(known) <= _SHARED_PLACES:
        return [max(known)] * len(decimals)
    return list(decimals)


def estimate(mean: float, lower: float, upper: float) -> tuple[str, str, str]:
    """
    >>> estimate(1000.00031, 1000.0002, 1000.0004)
    ('1000.000310', '1000.000200', '1000.000400')
    """
    decimals = places(mean, (upper - lower) / 4)
    return spell(mean, decimals), spell(lower, decimals), spell(upper, decimals)
