"""The opening or the end of an episode, for whatever tells people of it."""

import logging
from dataclasses import dataclass

from stream_bayes.support.text import printable

log = logging.getLogger("stream_bayes.analysis.alerts")  # the name by which programs listen
_LONGEST_TEXT = 500
_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))


@dataclass(frozen=True)
class Event:
    rule: str  # its title
    labels: dict[str, str]  # the source, the keys and any facet, by column
    who: str  # as few of those as tell it from the rule's other episodes
    words: str  # what happened
    ended: bool = False
    lasts: bool = True  # a change, an anomaly or a decision is news with no end
    model: str = ""  # its name under `models:`
    key_id: int | None = None  # None for a rule on a source
    step: float = 0.0
    time: float | None = None  # in seconds
    # How long an episode that ends has lasted, as far as that is known.
    seconds: float | None = None
    rows: float | None = None

    @property
    def text(self) -> str:
        """One line for a person."""
        heading = self.rule
        if self.ended:
            heading = f"Resolved{self._after}, {heading}"
        return printable(f"{heading}: {self.words}", _LONGEST_TEXT)

    def log(self) -> None:
        if self.ended:
            log.info("%s", self.text)
        else:
            log.warning("alert %s", self.text)

    @property
    def _after(self) -> str:
        if self.seconds is not None:
            return f" after {duration(self.seconds)}"
        return "" if self.rows is None else f" after {counted(self.rows, 'row')}"


def counted(number: float, thing: str) -> str:
    return f"{number:,.0f} {thing}{'s' * (number != 1)}"


def duration(seconds: float) -> str:
    """
    >>> duration(0.25), duration(59.7), duration(754), duration(90_061)
    ('0.25 s', '1 min', '12 min 34 s', '1 d 1 h')
    """
    if seconds < 1:
        return f"{round(seconds, 2):g} s"
    parts: list[str] = []
    left = round(seconds)
    for unit, length in _UNITS:
        count, left = divmod(left, length)
        if count or parts:
            parts.append(f"{count:,} {unit}" if count else "")
    return " ".join(parts[:2]).strip()
