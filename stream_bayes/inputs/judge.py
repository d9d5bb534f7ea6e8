"""Tells by its shape whether a row under a table's header describes the columns or is data."""

import re
from collections.abc import Callable, Iterator
from enum import Enum, auto
from functools import cached_property
from itertools import islice

import polars as pl

from stream_bayes.inputs.shapes import Shape
from stream_bayes.inputs.totals import MOST_ROWS_SUMMED, TOLERANCE, rough_amount
from stream_bayes.rules.numbers import read_numbers

MOST_DESCRIPTIONS = 8  # rows under one header
_ROWS_UNDER_A_MAXIMUM = 20
_PEOPLE = re.compile(
    r"student|pupil|learner|e ?mail|login|^(?:first|last|full|sur|user) ?name$|alumn|estudiante"
    r"|schüler|teilnehmer|élève|étudiant"
)
_REPORTED = re.compile(r"name|title|campaign|\bad\b|keyword|page")  # what a report has a row for


class Verdict(Enum):
    DATA = auto()
    WORDS = auto()  # data, but with words for numbers, which the cell rules may refuse
    DESCRIPTION = auto()
    TOTAL = auto()
    UNCLEAR = auto()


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
        self._lists_people = any(n == "name" or _PEOPLE.search(n) for n in row.names[:4])

    def verdict(self) -> Verdict:
        row = self._row
        captioned = row.has_sure_caption or self._has_caption()
        if captioned or self._describes_columns() or self._lacks_identity():
            return Verdict.DESCRIPTION
        if self._holds_maxima():
            return Verdict.DESCRIPTION if self._after_description else Verdict.UNCLEAR
        if self._adds_up():
            return Verdict.TOTAL
        if self._may_describe_columns():
            return Verdict.UNCLEAR
        places = (row.units if row.figures else row.words) & self._number_places
        unreadable = any(read_numbers(pl.Series([row.cells[at]]))[1][0] for at in places)
        return Verdict.WORDS if unreadable else Verdict.DATA

    def may_precede_description(self) -> bool:
        """Whether this row is not data after all, should a description follow it."""
        row = self._row
        telling = row.units or row.coded or len(row.sentences) >= 2
        return not row.figures and bool(0 in row.blanks or telling)

    def _stands_out(self, row: Shape) -> bool:
        return (
            0 in row.blanks
            or row.has_sure_caption
            or row.caption is not None
            or len(row.units) > len(row.figures)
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
        """`Points` where a person belongs, or with blanks where data has identifiers."""
        row = self._row
        if row.caption is None:
            # In any language: an indented label, blanks, and a remark where a number belongs.
            labelled = 0 in row.words and row.figures and len(row.gap) >= 2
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
        if all(re.fullmatch("[-=_]{3,}", cell) for cell in row.cells):  # a ruled line
            return True
        if all(re.fullmatch(r"\d+[sdn]", cell) for cell in row.cells):  # widths and types
            return any(cell.endswith("n") for cell in row.cells)
        if row.is_tags:
            return bool(self._plain.figures or self._plain.words) and not any(
                cell.startswith("#") for cell in self._plain.cells
            )
        if row.figures:
            starts_with_unit = 0 in row.units and not re.search(r"\d", row.cells[0])
            if starts_with_unit and row.words == row.units and 0 in self._plain.times:
                return True  # a pure number's unit is 1
            many = len(row.units) > len(row.figures)
            return many and len(row.units & self._misfits) > len(row.figures)
        if not (self._stands_out(row) or row.descriptions or len(row.words) >= 3):
            return False
        spelt_out = 0 in row.echoes and row.words - {0} and row.words == row.units | row.sentences
        if len(row.echoes) >= 2 or spelt_out:
            return True
        described, misfits, plain = row.descriptions, self._misfits, self._plain
        if not row.units and row.words - misfits:
            described = set()  # single letters that partly fit are sizes or grades
        if not misfits:
            # Among columns of words, only questions and codes in braces are telling.
            telling = {at for at in described if re.search(r"\?|^\{", row.cells[at])}
            throughout = row.words == described | row.sentences and len(row.words) >= 2
            return bool(
                throughout and telling & (plain.words - plain.descriptions - plain.sentences)
            )
        if 0 in row.words - misfits - described - row.sentences:
            units = row.units & misfits  # it starts like data, so little else will do
            return 2 * len(units) > len(misfits) and not all(
                row.cells[at][0] == "(" for at in units
            )
        different = {row.cells[at] for at in misfits if not re.search(r"\d", row.cells[at])}
        continues = self._after_description and row.words == misfits != {0}
        return bool(
            misfits & described or (0 in misfits and described) or continues or len(different) >= 2
        )

    def _lacks_identity(self) -> bool:
        """No identifier or time, but the labels of a survey's answers or the dates of tasks."""
        row = self._row
        unnamed = {at for at in row.words | row.figures if not row.names[at]}
        if 0 not in row.blanks or not row.words | row.times | unnamed:
            return False
        first = min(row.words | row.figures)
        labels = {at for at in row.descriptions if "response" in row.cells[at].lower()}
        if not (labels or unnamed or ((first >= 2 or row.times) and not row.numbers)):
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
        clues = len(row.gap) + min(len(row.numbers), 2) - len(row.words)
        # Max may be a pupil, but then he would have a number as the others do.
        unnumbered = row.cells[0] == "Max" and row.gap and row.gap & self._plain.numbers
        unknown = row.caption is not None or unnumbered or (row.gap and clues >= 3)
        if not (self._lists_people and unknown and row.numbers) or row.times or row.words - {0}:
            return False
        maxima = {at: rough_amount(row.cells[at]) for at in row.numbers}
        if self._after_description:
            return not row.words and not row.gap <= self._plain.blanks
        are_round = 2 * sum(top > 0 and top % 5 == 0 for top in maxima.values()) > len(maxima)
        if not (are_round or unnumbered or (clues >= 4 and not row.words)):
            return False
        rows = 0
        for other in islice(self._rows_below(), _ROWS_UNDER_A_MAXIMUM):
            exceeds = any(
                rough_amount(other.cells[at]) > maxima[at] for at in other.numbers & row.numbers
            )
            if exceeds or (row.gap and row.gap <= other.blanks):
                return False
            rows += 1
        return rows >= 2

    def _adds_up(self) -> bool:
        """A row with no label, whose numbers are the sums of all the labelled rows below it."""
        row = self._row
        labels = {at for at in row.blanks if at < min(row.words | row.numbers, default=0)}
        totals = {
            at: total for at in row.numbers if labels and (total := rough_amount(row.cells[at])) > 1
        }
        if not totals or (
            len(totals) == 1 and not any(_REPORTED.search(row.names[at]) for at in labels)
        ):
            return False
        sums, terms = dict.fromkeys(totals, 0.0), dict.fromkeys(totals, 0)
        for count, other in enumerate(self._rows_below()):
            labels &= other.words
            for at in other.numbers & sums.keys():
                sums[at] += (amount := rough_amount(other.cells[at]))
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
        coded = row.coded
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
