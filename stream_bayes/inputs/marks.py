"""Decimal commas and marks between thousands."""

import numpy as np
import polars as pl

from stream_bayes.rules.keys import FEW_ROWS
from stream_bayes.support.types import Flags

_SIGN = "[-+\N{MINUS SIGN}\N{EN DASH}]?"
_GAPS = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}'’"
_OTHER = {".": ",", ",": "."}


def _grouped(marks: str) -> str:
    return rf"[1-9][0-9]{{0,2}}(?:[{marks}][0-9]{{3}})+"


def _number(mark: str) -> str:
    whole = rf"(?:[0-9]*|{_grouped(_OTHER[mark])}|{_grouped(_GAPS)})"
    return rf"^\s*{_SIGN}{whole}(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?\s*$"


class DecimalMark:
    """Rewrites a table's numbers with a point and nothing between thousands.

    The first number that can be read only one way settles the mark. Where semicolons separate
    the columns, 1.234 is as likely a thousand as not; elsewhere it is taken as written.
    """

    def __init__(self, mark: str | None, separator: str) -> None:
        self.mark = mark
        self._point_is_doubtful = separator == ";"

    def rewrite(self, numbers: list[pl.Series]) -> list[tuple[pl.Series, Flags | None]]:
        """Each column of text rewritten, and which of its cells have a mark that is in doubt."""
        if self.mark is None:
            evidence = [found for column in numbers if (found := self._evidence(column))]
            self.mark = min(evidence)[1] if evidence else None
        return [self._rewrite(column) for column in numbers]

    def _evidence(self, text: pl.Series) -> tuple[int, str] | None:
        if _is_plain(text, with_points=False):
            return None
        for part in (text.head(100), text):
            point, comma = (part.str.contains(_number(mark)) for mark in ".,")
            if not self._point_is_doubtful:
                comma &= ~point | ~part.str.contains(".", literal=True)
            telling = ((point != comma) & part.str.contains("[0-9]")).arg_true()
            if len(telling):
                return telling[0], "." if point[telling[0]] else ","
        return None

    def _rewrite(self, text: pl.Series) -> tuple[pl.Series, Flags | None]:
        if _is_plain(text, with_points=self.mark == "."):
            return text, None
        mark = self.mark or "."
        swapped = text.str.replace(",", ".", literal=True) if mark == "," else text
        unusual = swapped.cast(pl.Float64, strict=False).is_null()
        if self.mark != ".":
            unusual |= text.str.contains(".", literal=True)
        rows = unusual.fill_null(False).arg_true()
        cells = text.gather(rows)
        fits, fits_other = (cells.str.contains(_number(m)) for m in (mark, _OTHER[mark]))
        plain = cells.str.replace_all(f"[{_OTHER[mark]}{_GAPS}]", "").str.replace(",", ".")
        doubtful = fits_other & ~fits if self.mark else fits & cells.str.contains("[.,]")
        flags = np.zeros(len(text), bool)
        flags[rows.to_numpy()] = doubtful.fill_null(False).to_numpy()
        usable = fits & ~doubtful & cells.str.contains("[0-9]")
        return swapped.clone().scatter(rows, plain.zip_with(usable, cells)), flags

    def objection(self) -> str:
        if self.mark is None:
            return 'could have a decimal mark or one between thousands. Set `decimal` to "." or ","'
        return f'does not fit the decimal mark "{self.mark}". If that is wrong, set `decimal`'


def _is_plain(text: pl.Series, with_points: bool) -> bool:
    """A quick test that no cell needs rewriting."""
    marks = f",{_GAPS}{'' if with_points else '.'}"
    if len(text) <= FEW_ROWS:
        cells = "|".join(filter(None, text.to_list()))
        return not any(mark in cells for mark in marks)
    dtype = pl.Float64 if with_points else pl.Int64
    return all(
        part.cast(dtype, strict=False).null_count() == part.null_count()
        or not part.str.contains(f"[{marks}]").any()
        for part in (text.head(20), text)
    )
