"""Many alerts as one text that fits a service, and in which users' keys stay text."""

import html
import re
from collections.abc import Callable, Sequence
from itertools import chain, zip_longest

from stream_bayes.support.events import Event
from stream_bayes.support.text import printable

_IN_FULL = 5  # lines, where not all of them fit
_JOINER = "\u200b"  # a space of no width
_MENTION_OR_LINK = re.compile(r"(?<!\w)@(?=\w)|:(?=//)|\](?=\()|\{(?=\{)")
# An underscore inside a word marks nothing, nor does the < of a comparison.
_MARKUP = re.compile(r"[*~`]|<(?![ =])|(?<![^\W_])_|_(?![^\W_])")
_LOOKALIKES = dict(zip("*~`<_", "\u2217\u223c\u02cb\uff1c\uff3f", strict=True))


def _unlinked(text: str) -> str:
    return _MENTION_OR_LINK.sub(rf"\g<0>{_JOINER}", text)


def for_slack(text: str) -> str:
    return html.escape(_unlinked(text), quote=False)


def for_discord(text: str) -> str:
    return re.sub(r"[\\*_~`|\[\]<>#]", r"\\\g<0>", _unlinked(text).replace("<", f"<{_JOINER}"))


def inert(text: str) -> str:
    """For a service that has no way to escape its markup, or passes text on to any other."""
    return _MARKUP.sub(lambda match: _LOOKALIKES[match[0]], _unlinked(text))


def summary(events: Sequence[Event], escape: Callable[[str], str], most_bytes: int) -> str:
    """A line for each if they fit, or else a few lines and the names of the rest."""
    heading = f"{len(events):,} {'resolved' if events[0].ended else 'alerts'}"
    lines = [heading] * (len(events) > 1)
    text = "\n".join([*lines, *(event.text for event in events)])
    if len(escape(text).encode()) > most_bytes:
        text = "\n".join([*lines, *_in_short(events)])[:most_bytes]
    while len(escape(text).encode()) > most_bytes:
        text = text[: len(text) * 19 // 20 - 1] + "…"
    return escape(text)


def _in_short(events: Sequence[Event]) -> list[str]:
    """The rules take turns, so that a large outage hides no other alert."""
    turns = zip_longest(*_by_rule(events).values())
    ordered = [event for event in chain.from_iterable(turns) if event]
    rest = sorted(_by_rule(ordered[_IN_FULL:]).items(), key=lambda item: len(item[1]))
    return [event.text for event in ordered[:_IN_FULL]] + [
        printable(f"{rule}, {len(more):,} more: {'; '.join(event.who for event in more)}")
        for rule, more in rest
    ]


def _by_rule(events: Sequence[Event]) -> dict[str, list[Event]]:
    groups: dict[str, list[Event]] = {}
    for event in events:
        groups.setdefault(f"{event.model} {event.rule}".strip(), []).append(event)
    return groups
