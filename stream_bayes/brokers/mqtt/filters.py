"""Topic filters. A broker may send a message once for each subscription that it matches, and
nothing tells the copies from new messages, so no two subscriptions may overlap."""

import itertools
import re
from collections.abc import Iterable

FILTER = re.compile(r"(([^/+#\0]*|\+)/)*([^/+#\0]*|[+#])")
_SHARED = re.compile(r"^\$share/[^/]+/")


def _covering(one: str, other: str) -> str | None:
    """The narrowest filter that matches all that either does, or None if no topic matches both."""
    if one.startswith("$") != other.startswith("$"):  # a wildcard does not match a leading $
        return None
    levels: list[str] = []
    for ours, theirs in itertools.zip_longest(one.split("/"), other.split("/")):
        if "#" in (ours, theirs):
            return "/".join([*levels, "#"])
        if None in (ours, theirs) or (ours != theirs and "+" not in (ours, theirs)):
            return None
        levels.append(ours if ours == theirs else "+")
    return "/".join(levels)


def matches(topic: str, filters: Iterable[str]) -> bool:
    return any(_covering(topic, each) for each in filters)


def subscriptions(filters: Iterable[str]) -> list[str]:
    """Filters that cover these, of which no two overlap."""
    chosen = list(dict.fromkeys(filters))
    for one, other in itertools.combinations(chosen, 2):
        if covering := _covering(_SHARED.sub("", one), _SHARED.sub("", other)):
            if _SHARED.match(one) or _SHARED.match(other):  # a wider one would join another group
                raise ValueError(f"has a shared subscription that overlaps: {one} and {other}")
            return subscriptions(covering if each in (one, other) else each for each in chosen)
    return chosen
