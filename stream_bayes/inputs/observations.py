"""The frame of checked observations that the input rules hand to the engine.

Its columns have fixed names, so that no column of the user's can collide with them. All but
`VALUE` are present only when the model uses them, and none holds a missing value.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from stream_bayes.rules.order import USUAL_DELAY

VALUE = "value"  # Float64, or String for a categorical model
SIZE = "size"  # Float64: trials or exposure
WEIGHT = "weight"  # Float64
UNIT = "unit"  # Int64: see `rules.units`
COVARIATE = "covariate"  # Float64: NaN for a row that has none, which is still used
TIME = "time"  # Float64: seconds since 1970 in UTC; day number d is d * 86400
TIME_TEXT = "time_text"  # String: the time as the source wrote it
SOURCE = "source"  # UInt8: the source's place in the config, added by the pipeline


def key_column(place: int) -> str:
    """String, as typed, with "" for no key. The engine's index tidies each distinct key once."""
    return f"key{place}"


@dataclass(frozen=True)
class Roles:
    """Which of the user's columns plays which part, and which values can be."""

    value: str  # a column, or a condition such as `status >= 500`
    # Given values and sizes, as numbers, arrays or Polars expressions: which can be observed.
    accepts: Callable[[Any, Any], Any]
    # Given one value and size that cannot: why not, such as "is more than its 10 trials".
    objection: Callable[[float, float], str]
    categorical: bool = False
    size: str | float | None = None  # a column, or one number for every row
    weight: str | float | None = None
    unit: str | None = None
    covariate: str | None = None
    by: tuple[str, ...] = ()
    time: str | None = None
    time_format: str | None = None
    timed: bool = False  # the spans between times shape the result, not only their order
    in_time_order: bool = False  # refuse a row that is more than `max_delay` seconds late
    max_delay: float = USUAL_DELAY
    # The shortest duration that times drive, such as a half-life, in seconds. It is infinite if
    # only their order matters. With None they are mere labels, and a stray one harms nothing.
    period: float | None = None
    # With a name, a last key column has each row's source: its `source_column`, or else this name.
    source_name: str | None = None
    source_column: str | None = None
    live: bool = False
    missing: tuple[str, ...] = ()  # more words for a missing value
    decimal: str | None = None  # the source's setting, for numbers with a unit
    refuse_shares: bool = False  # `size` is trials, so the values must count successes
