"""Says what happened on a row where an episode opens or ends, in the terms of the data."""

import contextlib
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta, timezone
from typing import Any

from stream_bayes.analysis.alerts.episodes import Marks
from stream_bayes.analysis.alerts.rules import Rule
from stream_bayes.families.capabilities import Averages
from stream_bayes.support.events import Event, counted
from stream_bayes.support.text import printable, redact
from stream_bayes.table.rows import POPULATION, Layout

_LEVELS = ("_level_before", "_level_since")  # hidden columns of the change detector's
_LONGEST_KEY = 120
_OFFSET = re.compile(r":\d\d(?:[.,]\d+)? ?([+-])(\d\d):?(\d\d)?$")
_PER = re.compile(r" per [\d.]+[a-z]+$")
_ON_THE_PARAMETER = ("mean", "lower", "upper", "robust_lower", "robust_upper")


@dataclass(frozen=True)
class Turn:
    """A row on which a rule's episode opens or ends."""

    rule: Rule
    layout: Layout
    row: Mapping[str, Any]  # with the analyses' columns
    source: str  # whose episode it is, which an audit may find on the anchor's row
    key_id: int
    ended: bool
    marks: Marks
    averaged: bool  # whether those are of the rows' own values, and not of the watched figure
    watched: float
    value: float
    size: float
    time: float | None

    def event(self) -> Event:
        columns = filter(None, (*self.layout.own_by, self.layout.model.facet))
        labels = {"source": self.source} | {name: str(self.row[name]) for name in columns}
        # An episode may come from a checkpoint that did not say when it opened.
        known = self.ended and self.marks.opened_step > 0
        seconds = math.nan if self.time is None else self.time - self.marks.opened_time
        return Event(
            self.rule.title,
            labels,
            self._who or self.source,
            self._words(),
            ended=self.ended,
            lasts=self.rule.lasts,
            model=self.layout.name,
            key_id=self.key_id,
            step=self.row["step"],
            time=self.time,
            seconds=max(seconds, 0) if known and not math.isnan(seconds) else None,
            rows=max(self.row["step"] - self.marks.opened_step, 1) if known else None,
        )

    def _words(self) -> str:
        match self.rule.when:
            case "changed":
                return self._change()
            case "anomaly":
                return self._anomaly()
            case "biased":
                return self._bias()
            case "decided" | "winner":
                return self._winner("wins")
            case "beats_control":
                return self._winner("beats the control")
            case "split_mismatch":
                state = "as intended again" if self.ended else "not as intended"
                return f"the split of the test with {self._who} is {state} {self._when}"
        return self._return() if self.ended else self._crossing()

    def _crossing(self) -> str:
        rule, marks = self.rule, self.marks
        usual, now, stretch = self._spelt(self._usual, self.watched, self._stretch)
        move = f"is {now}"
        if rule.sign * (self.watched - self._usual) > 0:
            move = f"{'rose' if rule.sign > 0 else 'fell'} from {usual} to {now}"
        # An estimate that still remembers the quiet rows understates what is going on.
        beyond = rule.sign * (self._stretch - self.watched)
        if beyond > abs(self.watched - rule.line) and stretch != now:
            rows = "row" if marks.stretch_rows == 1 else counted(marks.stretch_rows, "row")
            return f"{self._subject} {move} {self._when} ({stretch} in the last {rows})"
        return f"{self._subject} {move} {self._when}"

    @property
    def _stretch(self) -> float:
        return self._parameter(self.marks.stretch_total, self.marks.stretch_size)

    @property
    def _usual(self) -> float:
        total, size = self.marks.usual_total, self.marks.usual_size
        if self.averaged:
            return self._parameter(total, size)
        return total / size if size else math.nan

    def _return(self) -> str:
        now, worst = self._spelt(self.watched, self.marks.worst)
        words = f"{self._subject} is back at {now} {self._when}"
        return f"{words} ({worst} at worst)" if self.marks.opened_step else words

    def _change(self) -> str:
        began = f"starting at step {self.row['change_step']:,}"
        if self.row.get(_LEVELS[0]) is None:
            return f"{self._subject} changed {self._when}, {began}"
        before, since = (self._parameter(self.row[name]) for name in _LEVELS)
        move = "{} from {} to {}".format(
            "rose" if since > before else "fell", *self._spelt(before, since)
        )
        return f"{self._subject} {move} {self._when} ({began})"

    def _anomaly(self) -> str:
        # One success or failure is no level.
        seen = (
            self.watched
            if self._is_share and self.size == 1
            else self._parameter(self.value, self.size)
        )
        usual, now = self._spelt(self._usual, seen)
        against = f", against a usual {usual}" if self.marks.usual_size else ""
        return f"{self._subject} is unusual {self._when}: {now}{against}"

    def _bias(self) -> str:
        if self.ended:
            return f"{self._subject} is no longer flagged as biased {self._when}"
        size = self._with_bounds("bias", "+.3g") if self.source == self.row["source"] else ""
        return f"{self._subject} is found biased {self._when}{size and f', by {size}'}"

    def _winner(self, feat: str) -> str:
        relative = self.layout.model.family.shape.support[0] == 0
        lift = self._with_bounds("lift", "+.1%" if relative else "+.3g")
        (estimate,) = self._spelt(self.watched)
        words = f"{self._who} {feat} {self._when}: {self._quantity} is {estimate}"
        return f"{words}, a lift of {lift}" if lift and self.row["lift"] else words

    def _with_bounds(self, column: str, form: str) -> str:
        figures = (self.row.get(name) for name in (column, f"{column}_lower", f"{column}_upper"))
        match [format(each, form) for each in figures if each is not None and math.isfinite(each)]:
            case [estimate, lower, upper]:
                return f"{estimate} ({lower} to {upper})"
        return "" if self.row.get(column) is None else format(self.row[column], form)

    def _parameter(self, total: float, size: float = 1.0) -> float:
        family = self.layout.model.family
        if not size or not isinstance(family, Averages):
            return math.nan
        try:
            return float(family.parameter_of(total / size))
        except ZeroDivisionError:  # the rate of waits that are all 0
            return math.inf

    @property
    def _is_share(self) -> bool:
        return self.layout.model.family.shape.support == (0, 1)

    def _spelt(self, *figures: float) -> list[str]:
        on_parameter = self.rule.is_flag or self.rule.when in (None, *_ON_THE_PARAMETER)
        line = () if self.rule.is_flag else (self.rule.line,)
        texts = spelt(*figures, *line, share=self._is_share and on_parameter)[: len(figures)]
        return [text + self._per * on_parameter for text in texts]

    @property
    def _per(self) -> str:
        """The unit of a count in time."""
        return match[0] if (match := _PER.search(self.layout.observed)) else ""

    @property
    def _quantity(self) -> str:
        """A model's name says it best."""
        layout, family = self.layout, self.layout.model.family
        level = self.row["q"] if family.facet else family.terms.get("q")
        quantity = f"p{100 * level:.10g}" if level else family.quantity
        if self._per:
            return layout.name or redact(layout.observed).removesuffix(self._per)
        if layout.name:
            return f"{quantity} of {layout.name}" if level else layout.name
        return f"the {quantity} of {redact(layout.observed) or 'rows'}"

    @property
    def _subject(self) -> str:
        subject = self._quantity
        if self.rule.when and not self.rule.is_flag:
            subject = f"{self.rule.when} of {subject}"
        if self._keys:
            subject += f" on {self._keys}"
        return f"{subject} in source {self.source}" if self._names_source else subject

    @property
    def _names_source(self) -> bool:
        return len(self.layout.sources) > 1 or self.layout.source_is_key or not self._has_keys

    @property
    def _has_keys(self) -> bool:
        return self.source != POPULATION or self.layout.summary != POPULATION

    @property
    def _keys(self) -> str:
        keys = (printable(self.row[name] or "(blank)", _LONGEST_KEY) for name in self.layout.own_by)
        return ", ".join(keys) if self._has_keys else ""

    @property
    def _who(self) -> str:
        return " in ".join(filter(None, (self._keys, self.source * self._names_source)))

    @property
    def _when(self) -> str:
        if self.time is None or not self.layout.time:
            return f"at step {self.row['step']:,}"
        written = str(self.row.get(self.layout.time, ""))
        if self.layout.time_kind == "moment":
            with contextlib.suppress(OverflowError, ValueError, OSError):
                return moment(self.time, written)
        return f"at {self.layout.time} {written}"


def moment(seconds: float, written: str = "") -> str:
    """On the clock by which it was written, so that it can be found in the data.

    >>> moment(36_000, "01/Jan/1970:12:00:00 +0200"), moment(0, "1970-01-01"), moment(90)
    ('at 12:00 UTC+02:00 on 1970-01-01', 'on 1970-01-01', 'at 00:01 UTC on 1970-01-01')
    """
    clock = datetime.fromtimestamp(seconds, UTC)
    if offset := _OFFSET.search(written):
        sign, hours, minutes = offset.groups("0")
        ahead = timedelta(hours=int(sign + hours), minutes=int(sign + minutes))
        clock = clock.astimezone(timezone(ahead))
    elif ":" not in written and not seconds % 86_400:
        return f"on {clock.date()}"
    elif ":" in written and not written.endswith(("Z", "UTC", "GMT")):
        return f"at {clock:%H:%M} on {clock.date()}"  # its zone is unknown
    return f"at {clock:%H:%M %Z} on {clock.date()}"


def spelt(*figures: float, share: bool = False) -> list[str]:
    """With just enough digits to tell them apart, and a share from 100%.

    >>> spelt(0.01003, 0.192, share=True), spelt(0.9991, share=True), spelt(1234.5, 1234.61, 2e-9)
    (['1.0%', '19%'], ['99.9%'], ['1,234', '1,235', '2.00e-09'])
    """
    numbers = [100 * figure for figure in (*figures, 1)] if share else figures
    different = len({f"{number:.9g}" for number in numbers})
    for digits in range(2 if share else 3, 10):
        texts = [_to_digits(number, digits) + "%" * share for number in numbers]
        if len(set(texts)) >= different:
            break
    return texts[: len(figures)]


def _to_digits(number: float, digits: int) -> str:
    if not 1e-4 <= abs(number) < 1e15:
        return f"{number:.{digits - 1}e}" if number else "0"
    exponent = math.floor(math.log10(abs(float(f"{number:.{digits}g}"))))
    return f"{number:,.{max(digits - 1 - exponent, 0)}f}"
