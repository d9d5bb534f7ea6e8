"""Telling a table's totals rows from its data: by their label, or else by their sums."""

import re

import numpy as np
import polars as pl

from stream_bayes.rules.numbers import read_numbers

OBJECTION = "looks like a totals row. Delete it, or set `totals` to skip or keep"
_SUMMARIES = "sum|average|avg|mean|median|mittelwert|durchschnitt|moyenne"
_WORDS = f"total|gesamt|{_SUMMARIES}"
# Every label holds one of these. Ignoring case instead would make the search ten times as slow.
LABEL_WORDS = f"{_WORDS}|{_WORDS.title()}|{_WORDS.upper()}"
_TOTAL = "(?:grand|sub|class|overall|ins)?[ -]?(?:total[se]?|gesamt(?:ergebnis|summe)?|summe)"
_STATISTIC = f"(?:class |overall )?(?:{_SUMMARIES})"
# Data can have these words too, so they count only in a row that also adds up.
_HINT = re.compile(
    r"totaa?l|gesamt|\b(?:sum|summe|summa|somme|soma|suma|all|overall|toplam|razem|итого|всего)\b"
    "|合[計计]|[総总][計计]|합계",
    re.IGNORECASE,
)
_FIGURE = re.compile(r"[-+]?[\d\s.,'%$€£]*")
MOST_ROWS_SUMMED = 10_000


def labelled_total(separator: str) -> str:
    """A pattern, for both Python and Polars, that matches from the start of such a line."""
    gap = f"\\x{ord(separator):02x}"
    end = f':?(?: \\([^)\\n]*\\))?[" ]*(?:{gap}|\\r?$)'
    total = f'(?:[-+0-9.,%" {gap}]*{gap})?[" ]{{0,9}}(?i:{_TOTAL}){end}'
    # Average is also an answer to a survey, and "North Total" could be a name, so these are
    # labels only before nothing but numbers.
    doubtful = f'[" {gap}]*(?i:{_STATISTIC})|[" {gap}]*[^" {gap}\\n][^"{gap}\\n]* Total'
    return f"{total}|(?:{doubtful}){end}[^A-Za-z0-9\\n]*[0-9][^A-Za-z\\n]*$"


def has_no_data_label(cells: list[str], label_places: set[int]) -> bool:
    """Whether a row has a word that hints at a total, or only figures and a blank label."""
    if words := [cell for cell in cells if not _FIGURE.fullmatch(cell.strip())]:
        return any(map(_HINT.search, words))
    return any(not cells[place].strip() for place in label_places)


class RunningSums:
    """The sums of a short table's columns of numbers, from its header on."""

    def __init__(self, columns: list[str]) -> None:
        self._columns, self._rows = columns, 0
        self._sums, self._terms = np.zeros(len(columns)), np.zeros(len(columns), int)

    def closing_row(self, frame: pl.DataFrame) -> int | None:
        """Add these rows. Gives the last one with numbers, if those are the sums of all above."""
        self._rows += len(frame)
        if self._rows > MOST_ROWS_SUMMED or not self._columns:
            return None
        numbers = np.array([read_numbers(frame[name])[0] for name in self._columns])
        known = np.abs(numbers) < 1e300
        if not len(rows := np.flatnonzero(known.any(axis=0))):
            return None
        numbers = np.where(known, numbers, 0)
        self._sums += numbers.sum(axis=1)
        self._terms += np.count_nonzero(numbers, axis=1)
        last, given = numbers[:, rows[-1]], known[:, rows[-1]]
        # A sheet exports its numbers as it shows them, so the terms may have been rounded.
        adds_up = np.abs(self._sums - 2 * last) <= 1e-3 * np.abs(last)
        return int(rows[-1]) if adds_up[given].all() and self._terms[given].max() > 2 else None
