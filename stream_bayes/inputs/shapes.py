"""Tells by its shape whether a row under a table's header describes the columns or is data."""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import islice

from stream_bayes.inputs.names import plain_name
from stream_bayes.inputs.totals import MOST_ROWS_SUMMED, TOLERANCE
from stream_bayes.rules.numbers import NO_NUMBER, TRUTH_WORDS

MOST_DESCRIPTIONS = 8  # rows under one header
_ROWS_UNDER_A_MAXIMUM = 20

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d|\d\d?:\d\d|\d\d?/\d\d?$|\d\d?[- ]{_MONTH}(?![a-z])"
    rf"|(?:[a-z]{{3,9}},? )?{_MONTH}[- ]\d",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"[-+−–<>(]?[$€£¥]? ?-?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?(?:[%$€£¥)]|[a-zµμ]{1,2}|[\d.hm]+s)?"
)
_UNIT = (
    r"[kmcµμunhdMG]?(?:m|g|s|l|Pa|V|A|W|Wh|Hz|J|N|B|bar|mol|S|ohm|Ω)|[°º] ?[CFK]?|deg(?:rees?)?"
    r"(?:[ _]?\w+)?|[CFKh%‰]|pp[mbt]|psi[ag]?|rpm|dB[Am]?|lu?x|lb|ft|mph|kph|knot|mmHg|NTU|PSU|bpm"
    r"|sec(?:ond)?|min(?:ute)?|hr|hour|day|yr|year|volt|amp|watt|met(?:er|re)|celsius|kelvin|byte"
    r"|percent|%RH|count|pt|point|mark|USD|EUR|GBP|[$€£¥]|UTC|GMT"
)
# What says something about a column, and is hardly ever a value in it.
_DESCRIPTION = re.compile(
    rf"(?:1/)?(?:{_UNIT})s?(?:\^?-?\d|[²³])?(?:[/·* ](?:{_UNIT})(?:\^?-?\d|[²³])?)*"
    r"|\[\D.*\]|\(\D.*\)|\{.*\}|.{8,}\?.*|[-=_]{3,}|[ymdh]{2,4}[-/.:][-/.: ymdhst]+"
    r"|units?:?|(?:open-ended )?response|.*please specify.*"
    r"|u?int(?:eger)?\d*|float\d*|double|numeric|number|str(?:ing)?|text|bool(?:ean)?|date(?:time)?",
    re.IGNORECASE | re.DOTALL,
)
_POINTS = r"(?:points?|pts|marks?|scores?|grades?)"
_CAPTION = re.compile(
    rf"(?:(?:max(?:imum|\.)?|total|full|possible|available|perfect|top) )+{_POINTS}(?: possible)?"
    rf"|{_POINTS}(?: (?:possible|available|value))?|possible|max(?:imum)?|out of|answer key"
    r"|(?:due|assigned)(?: dates?| on)?|dates?(?: due| assigned)?|deadline|weight(?:s|ing)?"
    rf"|category|units?|(?:class |overall |course )?(?:average|avg|mean|median)(?: {_POINTS})?"
)
_PEOPLE = re.compile(r"student|pupil|learner|e ?mail|^(?:first|last|full|sur|user)? ?name$")
_CODE = re.compile(r"[a-z]{1,3} ?\d+[a-z\d .]*")  # such as Q12_3


class Kind(Enum):
    BLANK = auto()
    NUMBER = auto()
    TIME = auto()
    TEXT = auto()


class Verdict(Enum):
    DATA = auto()
    WORDS = auto()  # data, but with words for numbers, which the cell rules may refuse
    DESCRIPTION = auto()
    TOTAL = auto()
    UNCLEAR = auto()


def _kind(cell: str) -> Kind:
    if cell.lower() in NO_NUMBER or cell in ("-", "--", "–", "—"):
        return Kind.BLANK
    if _TIME.match(cell):
        return Kind.TIME
    return Kind.NUMBER if cell.lower() in TRUTH_WORDS or _NUMBER.fullmatch(cell) else Kind.TEXT


def _amount(cell: str) -> float:
    """Roughly, since the table's decimal mark is not settled yet."""
    digits = re.sub(r"[^-\d.,]|,(?=\d{3}(?!\d))|\.(?=.*,)", "", cell).replace(",", ".")
    try:
        return float(digits)
    except ValueError:
        return 0.0


class Shape:
    """A row's cells, and the places of each kind. Places start at the first named column."""

    def __init__(self, cells: list[str], names: list[str]) -> None:
        self.names = names
        self.indented = bool(cells) and cells[0].startswith("  ")
        self.cells = [cell.strip()[:300] for cell in cells[: len(names)]]
        self.cells += [""] * (len(names) - len(cells))
        kinds = list(map(_kind, self.cells))
        self.blanks, self.numbers, self.times, self.words = (
            {at for at, other in enumerate(kinds) if other is kind} for kind in Kind
        )
        self.figures = self.numbers | self.times

    @cached_property
    def echoes(self) -> set[int]:
        """The cells that spell out their column's name, as `Start Date` does for StartDate."""
        return {
            at
            for at in self.words
            if len(name := self.names[at].replace(" ", "")) > 1
            and name == plain_name(self.cells[at]).replace(" ", "")
        }

    @cached_property
    def descriptions(self) -> set[int]:
        found = {at for at in self.words if _DESCRIPTION.fullmatch(self.cells[at].lstrip("#"))}
        return found | self.echoes

    @cached_property
    def sentences(self) -> set[int]:
        return {at for at in self.words if self.cells[at].count(" ") >= 3}

    @cached_property
    def caption(self) -> int | None:
        """The place of a label such as `Points possible`, if the row starts with one."""
        at = min(self.words | self.figures, default=0)
        label = plain_name(self.cells[at]).strip(":*() ")
        is_a_name = label == "max" and _PEOPLE.search(self.names[at]) and self.cells[at].istitle()
        return at if _CAPTION.fullmatch(label) and not is_a_name else None

    @cached_property
    def gap(self) -> set[int]:
        """The blank cells that stand before the row's figures."""
        return {at for at in self.blanks if at < min(self.figures, default=0)}


class Judge:
    """Judges one row. It asks for the rows below only when it must, so a live feed rarely waits."""

    def __init__(
        self,
        row: Shape,
        rows_below: Callable[[], Iterator[Shape]],
        number_places: set[int],
        after_description: bool,
    ) -> None:
        self._row, self._rows_below, self._number_places = row, rows_below, number_places
        self._after_description = after_description
        self._lists_people = any(map(_PEOPLE.search, row.names[:4]))

    def verdict(self) -> Verdict:
        row = self._row
        if self._has_caption() or self._describes_columns() or self._lacks_identity():
            return Verdict.DESCRIPTION
        if self._holds_maxima():
            return Verdict.DESCRIPTION if self._after_description else Verdict.UNCLEAR
        if self._adds_up():
            return Verdict.TOTAL
        if self._may_describe_columns():
            return Verdict.UNCLEAR
        unreadable = not row.figures and row.words & self._number_places
        return Verdict.WORDS if unreadable else Verdict.DATA

    def may_precede_description(self) -> bool:
        """Whether this row is not data after all, should a description follow it."""
        row = self._row
        wordy = len(row.sentences) >= 2 or self._stands_out(row)
        return (
            not row.figures and wordy and bool(0 in row.blanks or row.descriptions | row.sentences)
        )

    def _stands_out(self, row: Shape) -> bool:
        return (
            0 in row.blanks
            or row.caption is not None
            or len(row.descriptions) > len(row.figures)
            or (not row.numbers and bool((row.words | row.times) & self._number_places))
        )

    @cached_property
    def _plain(self) -> Shape:
        """The nearest row below that looks like data, or a blank one."""
        near = islice(self._rows_below(), MOST_DESCRIPTIONS)
        return next((row for row in near if not self._stands_out(row)), Shape([], self._row.names))

    @cached_property
    def _misfits(self) -> set[int]:
        """Words where figures belong, and dates where numbers do."""
        row, plain = self._row, self._plain
        numbers = plain.numbers | self._number_places
        return row.words & (numbers | plain.times) | row.times & numbers

    def _has_caption(self) -> bool:
        """`Points possible` where a person belongs, or with blanks where data has identifiers."""
        row = self._row
        if row.caption is None:
            # In any language: an indented label, blanks, and a remark where a number belongs.
            labelled = 0 in row.words and len(row.gap) >= 2
            remarks = labelled and (row.indented or row.descriptions) and not self._plain.indented
            return bool(remarks and (row.indented or row.descriptions & self._misfits))
        if not row.words - {row.caption} - row.descriptions and _PEOPLE.search(
            row.names[row.caption]
        ):
            return True
        if row.caption in row.descriptions and not row.figures and self._misfits:
            return True
        if row.caption in self._plain.figures:
            return bool(row.figures or row.words - {row.caption})
        identifiers = row.gap & (self._plain.words | self._plain.figures)
        return bool(identifiers or row.times & self._misfits) and (
            self._lists_people or self._after_description or len(identifiers) >= 2
        )

    def _describes_columns(self) -> bool:
        """Units, questions or codes, in place of the figures that the rows below have."""
        row = self._row
        if row.figures:
            units = {at for at in row.descriptions if len(row.cells[at]) > 1}
            return len(units) > len(row.figures) and len(units & self._misfits) > len(row.figures)
        if not (self._stands_out(row) or len(row.words) >= 3):
            return False
        if len(row.echoes) >= 2:
            return True
        described, misfits, plain = row.descriptions, self._misfits, self._plain
        if not misfits:
            # Among columns of words, only questions, codes in braces and rules are telling.
            telling = {at for at in described if re.search(r"\?|^[-={]", row.cells[at])}
            throughout = row.words == described | row.sentences and len(row.words) >= 2
            return bool(
                throughout and telling & (plain.words - plain.descriptions - plain.sentences)
            )
        if 0 in row.words - misfits - described - row.sentences:
            # It starts like data, and a single letter may be a code for an absence.
            units = {
                at for at in described & misfits if not re.fullmatch("[A-Za-z]", row.cells[at])
            }
            return 2 * len(units) > len(misfits) and not all(
                row.cells[at][0] == "(" for at in units
            )
        different = {row.cells[at] for at in misfits}
        continues = self._after_description and row.words == misfits and 0 not in row.words
        return bool(
            misfits & described or (0 in misfits and described) or continues or len(different) >= 2
        )

    def _lacks_identity(self) -> bool:
        """No identifier or time, but the labels of a survey's answers or the dates of tasks."""
        row = self._row
        if 0 not in row.blanks or not row.words | row.times:
            return False
        first = min(row.words | row.figures)
        unnamed = {at for at in row.words if not row.names[at]}
        labels = {at for at in row.descriptions if "response" in row.cells[at].lower()}
        if not (labels or unnamed or first >= 2 or row.times):
            return False
        plain = self._plain
        if 0 in plain.blanks:
            return False
        if labels - plain.descriptions or (unnamed and len(set(range(first)) & plain.figures) >= 2):
            return True
        return not row.numbers and bool(self._misfits) and (first >= 3 or not row.words)

    def _holds_maxima(self) -> bool:
        """In a list of people, a row with no person whose round numbers nobody exceeds."""
        row = self._row
        unknown = len(row.gap) >= 2 or (not row.words and row.gap and len(row.numbers) >= 2)
        if not (self._lists_people and unknown and row.numbers) or row.times or row.words - {0}:
            return False
        maxima = {at: _amount(row.cells[at]) for at in row.numbers}
        if self._after_description:
            return not row.words and not row.gap <= self._plain.blanks
        if 2 * sum(top > 0 and top % 5 == 0 for top in maxima.values()) <= len(maxima):
            return False
        rows = 0
        for other in islice(self._rows_below(), _ROWS_UNDER_A_MAXIMUM):
            exceeds = any(
                _amount(other.cells[at]) > maxima[at] for at in other.numbers & row.numbers
            )
            if exceeds or row.gap <= other.blanks:
                return False
            rows += 1
        return rows >= 2

    def _adds_up(self) -> bool:
        """A row with no label, whose numbers are the sums of all the labelled rows below it."""
        row = self._row
        labels = {at for at in row.blanks if at < min(row.words | row.numbers, default=0)}
        totals = {
            at: total for at in row.numbers if labels and (total := _amount(row.cells[at])) > 0
        }
        if not totals:
            return False
        sums, terms = dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0)
        for count, other in enumerate(self._rows_below()):
            labels &= other.words
            for at in other.numbers & sums.keys():
                sums[at] += (amount := _amount(other.cells[at]))
                terms[at] += amount != 0
            sums = {at: sums[at] for at in sums if 0 <= sums[at] <= totals[at] * (1 + TOLERANCE)}
            if not (labels and sums) or count == MOST_ROWS_SUMMED:
                return False
        equal = {at for at in sums if terms[at] >= 2 and sums[at] >= totals[at] * (1 - TOLERANCE)}
        return len(equal) >= 2 or bool(equal and equal == self._number_places)

    def _may_describe_columns(self) -> bool:
        row = self._row
        if row.figures or not row.words:
            return False
        coded = {at for at in row.words if _CODE.fullmatch(row.names[at])}
        if coded and coded <= row.sentences | row.descriptions and coded & row.sentences:
            answers = (self._plain.words - self._plain.sentences) | self._plain.numbers
            if coded <= answers and (len(coded) >= 2 or self._misfits or "?" in "".join(row.cells)):
                return True
        if not (self._stands_out(row) or len(row.words) >= 3):
            return False
        unstamped = 0 in row.blanks and set(range(min(row.words))) & self._plain.figures
        if unstamped and len(unstamped) >= 3 and unstamped & self._plain.times:
            return True
        return len({row.cells[at] for at in self._misfits}) >= 3 and not self._lists_people
