"""Durations as people write them."""

import re

from stream_bayes.errors import ConfigError

SECONDS = {"ms": 1e-3, "s": 1.0, "m": 60.0, "h": 3600.0, "d": 86400.0, "w": 604800.0}
_DURATION = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(ms|s|m|h|d|w)\s*")


def seconds(duration: str) -> float:
    """The length of a duration such as `90s` or `7d`.

    >>> seconds("1.5h")
    5400.0
    """
    match = _DURATION.fullmatch(duration)
    if not match or not float(match[1]):
        raise ConfigError(
            f"{duration!r} is not a duration. Write a positive number and one of "
            f"{', '.join(SECONDS)}, such as 7d."
        )
    return float(match[1]) * SECONDS[match[2]]


def duration(length: float) -> str:
    """So many seconds, in the largest unit that they are a whole number of.

    >>> duration(7200), duration(90)
    ('2h', '90s')
    """
    unit = next((unit for unit in reversed(SECONDS) if not length % SECONDS[unit]), "ms")
    return f"{length / SECONDS[unit]:g}{unit}"


def period_origin(length: float) -> float:
    """The second from which calendar periods of this length count. Weeks begin on a Monday, and
    1970 began on a Thursday."""
    return 0.0 if length % SECONDS["w"] else 4 * SECONDS["d"]
