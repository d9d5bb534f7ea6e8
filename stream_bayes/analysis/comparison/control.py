"""Which arm is the control, where nobody has said."""

import numpy as np
import polars as pl

from stream_bayes.support.types import Ids

# The surest first. A name may hold other words too, as `old_page` and `Control group` do.
_USUAL_WORDS = (
    "control|controls|ctrl|ctl",
    "baseline|placebo|holdout|untreated|reference|original",
    "old|before|current|existing|legacy|default|standard|stable|champion|base|off",
)


def control_order(names: pl.Series, ties: Ids | None = None) -> Ids:
    """The arm with the lowest number is the control: one with a usual name for it, or else the
    first in alphabetical order, or in the order of `ties`.

    >>> [int(control_order(pl.Series(n)).argmin()) for n in (["new", "oldPage"], ["B", "a"])]
    [1, 1]
    """
    words = names.str.replace_all("([a-z])([A-Z])", "$1 $2").str.to_lowercase()
    tier = np.full(len(names), len(_USUAL_WORDS))
    for place, usual in reversed(list(enumerate(_USUAL_WORDS))):
        tier[words.str.contains(f"(?:^|[^a-z])(?:{usual})(?:[^a-z]|$)").to_numpy()] = place
    # `control` goes before `new_control`.
    has_more = words.str.contains("[^a-z]").to_numpy() & (tier < len(_USUAL_WORDS))
    if ties is None:
        spellings = pl.DataFrame({"folded": names.str.to_lowercase(), "typed": names})
        ties = spellings.select(pl.arg_sort_by("folded", "typed")).to_series().to_numpy().argsort()
    order: Ids = (2 * tier + has_more) * len(names) + ties
    return order
