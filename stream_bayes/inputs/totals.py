"""Telling a table's totals rows from its data: by their label, or else by their sums."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum, auto
from itertools import product

import numpy as np
import polars as pl

from stream_bayes.rules.numbers import read_numbers
from stream_bayes.support.types import Flags, Floats, Ids

OBJECTION = "looks like a totals row. Delete it, or set `totals` to skip or keep"
_SUMMARIES = (
    "sum|average|avg|mean|median|mittelwert|durchschnitt|moyenne|gemiddelde|promedio|stdev|std dev"
)
_SCOPES, _GROUPS = "grand|sub|class|overall|ins", "class |overall |group "
_OTHER_STATISTICS = "standard deviation|points possible"
_TOTAL = f"(?:{_SCOPES})?[ -]?(?:totaa?l[set]?|gesamt(?:ergebnis|summe)?|summe)"
_STATISTIC = f"(?:{_GROUPS})?(?:{_SUMMARIES})s?(?: score| mark| grade)?|{_OTHER_STATISTICS}"
# Two quick tests. A labelled line holds one of the words, in some case. And it holds the stem,
# unless its first letters are one of the openings.
LABEL_STEM = "tota"
LABEL_WORDS = f"{LABEL_STEM}|gesamt|{_SUMMARIES}|{_OTHER_STATISTICS}"
LABEL_OPENINGS = [
    *map("".join, product(f"|{_SCOPES}".split("|"), ("", " "), ("gesamt", "summe"))),
    *map("".join, product(f"|{_GROUPS}".split("|"), LABEL_WORDS.split("|"))),
]
_AVERAGE = re.compile(rf"\W*(?:{_STATISTIC})\b", re.IGNORECASE)
# Max is also a name and SD a state, so these are labels only straight after an average.
_FURTHER_STATISTIC = re.compile(
    r"\W*(?:(?:min(?:imum)?|max(?:imum)?|high(?:est)?|low(?:est)?)(?: score| mark| grade)?|mode"
    r"|range|count|n|s\.?[de]|sem|std?\.? ?(?:dev|err(?:or)?)?|var(?:iance)?|(?:25|50|75)%)"
    r'[.: "]*[,;|\t][\W\d]*',
    re.IGNORECASE,
)
# Data can have these words too, so they count only in a row that also adds up.
_HINT = re.compile(
    r"totaa?l|gesamt|\b(?:sum|summe|summa|somme|soma|suma|all|overall|toplam|razem|итого|всего)\b"
    "|合[計计]|[総总][計计]|합계",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[-+]?[\d\s.,'%$€£]*")
_LONGEST_LABEL = 40
_SMALLEST_TELLING_SUM = 10
_MOST_BYTES_HELD = 16 << 20
MOST_ROWS_SUMMED = 10_000
TOLERANCE = 1e-3  # a sheet exports its numbers as it shows them, so terms may have been rounded


def labelled_total(separator: str) -> str:
    """A pattern, for both Python and Polars, that matches from the start of such a line."""
    gap = f"\\x{ord(separator):02x}"
    text, space = f'[^"{gap}\\n]', "(?: |\N{NO-BREAK SPACE})"
    end = f'(?:{space}?:)?(?: \\([^)\\n]*\\))?[" ]*(?:{gap}|\\r?$)'
    figures = f'(?:[-+0-9.,%" {gap}]*{gap})?[" ]{{0,9}}'
    total = f"{figures}(?i:{_TOTAL}(?: g(?:e|é)n(?:e|é)ral| geral)?){end}"
    # A remark can start like `Total: Account` or `Total of 9 results`, but has no number after it.
    scope = f"(?i:{_TOTAL}(?:{space}?:| -| \N{EN DASH}| \N{EM DASH}| of| for| all))[ 0-9]{text}*"
    scoped = f'{figures}{scope}"?{gap}(?:[^\\n]*{gap})?[-" $]*[0-9]'
    # These are labels in any column, such as after the name of the group that they add up.
    later = f'[^\\n]*{gap}[" ]*(?:G(?i:rand totals?)|S(?i:ub-?totals?)|T(?i:otals?:)){end}'
    # Average is also an answer to a survey, and "North Total" could be a name, so these are
    # labels only before nothing but numbers.
    doubtful = (
        f'[" {gap}]*(?i:{_STATISTIC})|[" {gap}]*[^" {gap}\\n]{text}* (?:Total|TOTAL|[Ss]ubtotal)'
    )
    return f"{total}|{scoped}|{later}|(?:{doubtful}){end}[^A-Za-z0-9\\n]*[0-9][^A-Za-z\\n]*$"


_SUM_LABEL = re.compile(labelled_total("\t"))


def is_average(row: str) -> bool:
    """Whether a totals row is of the kind that other statistics follow."""
    return bool(_AVERAGE.match(row))


def names_a_total(cell: str) -> bool:
    """Whether a cell is the label of a sum."""
    return bool(_SUM_LABEL.match(f"{cell}\t0")) and not is_average(cell)


def is_further_statistic(row: str) -> bool:
    return bool(_FURTHER_STATISTIC.fullmatch(row))


def rough_amount(cell: str) -> float:
    """Roughly, since the table's decimal mark is not settled yet."""
    digits = re.sub(r"[^-\d.,]|,(?=\d{3}(?!\d))|\.(?=.*,)", "", cell).replace(",", ".")
    try:
        return float(digits)
    except ValueError:
        return 0.0


class Label(Enum):
    DATA = auto()
    BLANK = auto()
    HINT = auto()  # at a total


def label_of(cells: list[str], label_places: set[int]) -> Label:
    words = [cell for cell in cells if not _FIGURE.fullmatch(cell.strip())]
    if any(
        _HINT.search(word) for word in words if len(word) <= _LONGEST_LABEL and "\n" not in word
    ):
        return Label.HINT
    blank = {place for place in label_places if not cells[place].strip(" -")}
    return Label.BLANK if blank and (not words or blank == label_places) else Label.DATA


@dataclass(frozen=True)
class _Sum:
    amounts: Floats
    terms: Ids  # how many numbers other than 0 went into each

    def plus(self, numbers: Floats) -> "_Sum":
        """`numbers` has a row for each column of the table."""
        return _Sum(
            self.amounts + numbers.sum(axis=1), self.terms + np.count_nonzero(numbers, axis=1)
        )

    def found_in(self, numbers: Floats, known: Flags, fewest_terms: int) -> Flags:
        """Which of the table's rows hold this sum, as it stands when they are reached."""
        before = self.amounts[:, None] + numbers.cumsum(axis=1) - numbers
        terms = self.terms[:, None] + (numbers != 0).cumsum(axis=1) - (numbers != 0)
        equal = np.abs(before - numbers) <= TOLERANCE * np.abs(numbers)
        found: Flags = (equal | ~known).all(axis=0) & (known & (terms >= fewest_terms)).any(axis=0)
        return found


class RunningSums:
    """The sums of a short table's columns of numbers, from its header and from its last total."""

    def __init__(self, columns: list[str]) -> None:
        self._columns = columns
        self._none = _Sum(np.zeros(len(columns)), np.zeros(len(columns), np.int64))
        self._whole = self._none
        self._part: _Sum | None = None

    def totals(self, frame: pl.DataFrame, label: Callable[[int], Label]) -> list[int]:
        """Add these rows, and give those that are totals. Small numbers add up by chance, so
        subtotals count only if the rows end in a total."""
        if not self._columns:
            return []
        numbers = np.array([read_numbers(frame[name])[0] for name in self._columns])
        known = np.abs(numbers) < 1e300
        numbers, before = np.where(known, numbers, 0), (self._whole, self._part)
        found = self._follow(numbers, known, label, earliest=0)
        if found and (last := int(np.flatnonzero(known.any(axis=0))[-1])) > found[-1]:
            self._whole, self._part = before
            found = self._follow(numbers, known, label, earliest=last)
        return found

    def _follow(
        self, numbers: Floats, known: Flags, label: Callable[[int], Label], earliest: int
    ) -> list[int]:
        found, start, count = [], 0, numbers.shape[1]
        while start < count:
            rest = numbers[:, start:], known[:, start:]
            adds_up = self._whole.found_in(*rest, fewest_terms=2)
            if self._part:
                adds_up |= self._part.found_in(*rest, fewest_terms=1)
                # A total that follows another may add up only some of the rows.
                adds_up[0] |= not self._part.terms.any() and label(start) is Label.HINT
            rows = (np.flatnonzero(adds_up) + start).tolist()
            end = next(
                (row for row in rows if row >= earliest and label(row) is not Label.DATA), count
            )
            self._whole = self._whole.plus(numbers[:, start:end])
            if end < count:
                found.append(end)
                self._part = self._none
            elif self._part:
                self._part = self._part.plus(rest[0])
            start = end + 1
        return found


class OtherSums:
    """The sums of the columns that a run does not read. A totals row holds a rate's average, so
    only these give it away. Rows are split into cells only once some row may be a total."""

    def __init__(self, places: set[int]) -> None:
        self._sums, self._terms = dict.fromkeys(places, 0.0), dict.fromkeys(places, 0)
        self._waiting: list[Callable[[], Iterable[list[str]]]] = []
        self._room = _MOST_BYTES_HELD

    def add(self, rows: Callable[[], Iterable[list[str]]], size: int) -> None:
        self._waiting.append(rows)
        self._room -= size
        if self._room < 0:
            self._sums, self._waiting = {}, []

    def are_in(self, last: list[str]) -> bool:
        """Whether the last row that was added holds the sum of those before it, in any column."""
        for rows in self._waiting:
            for cells in rows():
                for place, amount in self._amounts(cells).items():
                    self._sums[place] += amount
                    self._terms[place] += amount != 0
        self._waiting = []
        return any(
            amount >= _SMALLEST_TELLING_SUM
            and self._terms[place] > 2
            and math.isclose(self._sums[place], 2 * amount)
            for place, amount in self._amounts(last).items()
        )

    def _amounts(self, cells: list[str]) -> dict[int, float]:
        return {
            place: rough_amount(cell)
            for place, cell in enumerate(cells)
            if place in self._sums and _FIGURE.fullmatch(cell)
        }
