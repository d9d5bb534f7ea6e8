"""Notices categories that are really lists of options, such as "tea; milk"."""

import logging
from collections import Counter

log = logging.getLogger(__name__)
_SEPARATORS = (";", "|", ",", "\n")
MOST_JUDGED = 300  # categories; if the values are lists, this many will show it


def warn_of_lists(categories: list[str]) -> bool:
    """Returns whether it warned."""
    if mark := separator_in(categories):
        log.warning(
            "Values such as %r look like lists of options, but each counts as one category. For "
            "each option's share of the respondents, set `split_on: %r` (for `fit`, --split-on).",
            next(name for name in categories if mark in name)[:60],
            mark,
        )
    return bool(mark)


def separator_in(categories: list[str]) -> str | None:
    """The mark between options. A list is made only of options that also come without each other,
    which "Paris, France" and "Yes, often" are not.

    >>> separator_in(["tea; milk", "tea", "coffee; milk"]), separator_in(["Yes, often", "Yes"])
    (';', None)
    """
    for mark in _SEPARATORS:
        lists = [[part.strip() for part in name.split(mark)] for name in categories]
        uses = Counter(part for parts in lists for part in set(parts))
        # A form such as "city, country" or "yes, often" keeps each part in one position.
        leading = {parts[0] for parts in lists}
        for parts in lists:
            is_shared = len(parts) > 1 and all(uses[part] > 1 for part in parts)
            if is_shared and (mark == ";" or not leading.isdisjoint(parts[1:])):
                return mark
    return None
