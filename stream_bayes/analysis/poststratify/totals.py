"""Which rows of a population's table only add up other rows."""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.totals import TOLERANCE, Label, label_of, names_a_total
from stream_bayes.support.types import Flags, Floats, Ids

_MOST_ROUNDING = 0.03  # of a total
_EVERYONE = re.compile(r"both (?:sexes|genders)|persons|people|_?t", re.IGNORECASE)
_CELL = re.compile(r'[^,;\t|"]+')


def _summing(counts: Floats) -> Callable[..., bool]:
    """A test of whether a count is the sum of some parts, but for how these counts were rounded.
    With totals at several levels, it may be a multiple of that."""
    steps = (10.0**power for power in range(3, -5, -1))
    step = next((s for s in steps if np.allclose(counts / s, np.round(counts / s), 0, 1e-6)), 0.0)

    def is_sum(count: float, parts: Floats, times: tuple[float, ...] = (1, 2, 3)) -> bool:
        rounding = min(step * np.sqrt(len(parts)), _MOST_ROUNDING * count)
        gap = min(abs(count - factor * parts.sum()) for factor in times)
        return bool(gap <= max(rounding, TOLERANCE * count))

    return is_sum


def _hints_at_a_total(label: str) -> bool:
    return label_of([label], set()) is Label.HINT or bool(_EVERYONE.fullmatch(label))


def totals_within_cells(
    ids: Ids, counts: Floats, texts: pl.Series, name_of: Callable[[int], str]
) -> Flags:
    """Where the table is finer than the cells, a total's label is in a column that is no key.
    So it is looked for in each row's text, beyond any label that all the cell's rows have."""
    found, is_sum = np.zeros(len(counts), bool), _summing(counts)
    several = np.bincount(ids)[ids] > 1
    kinds = functools.cache(lambda cell: (names_a_total(cell), _hints_at_a_total(cell)))
    labels = np.zeros((len(counts), 2), int)
    for row, text in zip(np.flatnonzero(several), texts.filter(several), strict=True):
        labels[row] = np.sum([(0, 0), *(kinds(cell.strip()) for cell in _CELL.findall(text))], 0)
    order = np.argsort(ids, kind="stable")
    for rows in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if labels.any() else ():
        named, hinted = (labels[rows] > labels[rows].min(axis=0)).T
        if hinted.any() and is_sum(counts[rows[hinted]].sum(), counts[rows[~hinted]]):
            found[rows[hinted]] = True
        elif named.any():
            total, parts = counts[rows[named]].max(), counts[rows[~named]].sum()
            if total > (1.0 + _MOST_ROUNDING) * parts:
                raise InputError(
                    f"{name_of(int(ids[rows[0]]))} has a total of {total:,.15g}, but its other "
                    f"rows add up to {parts:,.15g}. Keep either the totals or their parts."
                )
            found[rows[named]] = True
    return found


def total_cells(keys: pl.DataFrame, counts: Floats) -> Flags:
    """Rows that are labelled so in any key column, and those of a label such as All, or of none,
    that add up to the other rows."""
    found, is_sum = np.zeros(len(counts), bool), _summing(counts)
    labels = [column.unique(maintain_order=True) for column in keys]
    for column, own in zip(keys, labels, strict=True):
        found |= column.is_in([label for label in own if names_a_total(label)]).to_numpy()
    for column, own in zip(keys, labels, strict=True):
        for label in own if len(own) > 2 else ():
            is_blank = not label.strip(" -")
            if is_blank or _hints_at_a_total(label):
                rows = (column == label).to_numpy()
                # Blank subtotals in a column that is no key have doubled the rest.
                times = (0.5, 1, 2, 3) if is_blank else (1, 2, 3)
                if is_sum(counts[rows & ~found].sum(), counts[~rows & ~found], times):
                    found |= rows
    return found


def unanswered_halves(cells: pl.DataFrame, shares: Floats, is_empty: Flags) -> Iterator[str]:
    """Labels that may be totals under another name, such as the country's among its regions."""
    for column in cells:
        rows = pl.DataFrame({"label": column, "share": shares, "is_empty": is_empty})
        labels = rows.group_by("label").agg(pl.col("share").sum(), pl.col("is_empty").all())
        is_half = (pl.col("share") - 0.5).abs() < _MOST_ROUNDING / 4
        yield from labels.filter("is_empty", is_half)["label"] if len(labels) > 2 else ()
