"""Which rows of a population's table only add up other rows."""

import functools
import re
from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from stream_bayes.errors import InputError
from stream_bayes.inputs.totals import TOLERANCE, Label, label_of, names_a_total
from stream_bayes.support.types import Flags, Floats, Ids

_MOST_ROUNDING = 0.03  # of a total, with any small parts that an office withholds
_EVERYONE = re.compile(r"(?i:both (?:sexes|genders)|persons|people)|_?T")
_ONLY_SOME = re.compile(r"\ball other|\w\W+all\b", re.IGNORECASE)  # such as "Not at all"
_GAP, _BLANKS = re.compile(r'[,;\t|]|":'), ("", "-", "null")
_NAMED = "Total"  # stands for every label that is surely a total's


def _rounding_step(counts: Floats) -> float:
    steps = (10.0**power for power in range(3, -5, -1))
    return next((s for s in steps if np.allclose(counts / s, np.round(counts / s), 0, 1e-6)), 0.0)


def _gap(total: float, parts: Floats, levels: int) -> float:
    """Totals at several levels hold the parts more than once."""
    return float(min(abs(total - times * parts.sum()) for times in range(1, levels + 1)))


def _is_sum(total: float, parts: Floats, levels: int, step: float) -> bool:
    rounding = min(step * np.sqrt(len(parts)), _MOST_ROUNDING * total)
    return bool(_gap(total, parts, levels) <= max(rounding, TOLERANCE * total))


@functools.lru_cache(maxsize=4096)
def _kind_of(label: str) -> str | None:
    """`_NAMED`, or else the label if a total may have it, with a blank as empty text."""
    if (label := label.strip(' "{}\r\n')) in _BLANKS:
        return ""
    if names_a_total(label):
        return _NAMED
    hints = label_of([label], set()) is Label.HINT and not _ONLY_SOME.search(label)
    return label if hints or _EVERYONE.fullmatch(label) else None


def totals_within_cells(
    ids: Ids, counts: Floats, texts: pl.Series, name_of: Callable[[int], str]
) -> Flags:
    """Where the table is finer than the cells, a total's label is in a column that is no key.
    It must add up in every cell that has it, as in one cell it may do so by chance."""
    order = np.argsort(ids, kind="stable")
    cells = [c for c in np.split(order, np.flatnonzero(np.diff(ids[order])) + 1) if len(c) > 1]
    labels = _labels(cells, texts.to_list())
    found, step = np.zeros(len(counts), bool), _rounding_step(counts)
    named = _marked(cells, labels.pop(_NAMED, {}), len(counts))
    for kind, own in labels.items():
        marks = _marked(cells, own, len(counts))
        sums = [*_sums(cells, marks, ~found & (named == 0), counts)]
        # One part may equal a mere word's row by chance, and two seldom add up to it.
        if all(_gap(*each) <= _MOST_ROUNDING * each[0] for _, each in sums) and any(
            _is_sum(*each, step) if len(each[1]) > 1 else kind and not _gap(*each)
            for _, each in sums
        ):
            found |= marks > 0
    for row, (total, parts, levels) in _sums(cells, named, ~found, counts):
        if _gap(total, parts, levels) > _MOST_ROUNDING * total:
            raise InputError(
                f"{name_of(int(ids[row]))} has {total:,.15g} in rows that are labelled as totals, "
                f"and {parts.sum():,.15g} in its other rows. Keep either the totals or their "
                "parts, or delete that label if they are no totals."
            )
    is_total: Flags = found | (named > 0)
    return is_total


Labels = dict[int, list[str]]  # those of one kind, by row


def _labels(cells: list[Ids], texts: list[str]) -> dict[str, Labels]:
    found: dict[str, Labels] = {}
    for row in (row for rows in cells for row in rows.tolist()):
        for label in _GAP.split(texts[row]):
            if (kind := _kind_of(label)) is not None:
                found.setdefault(kind, {}).setdefault(row, []).append(label)
    return found


def _marked(cells: list[Ids], labels: Labels, length: int) -> Ids:
    """A number for each row's set of labels, or 0 if it has only what all its cell's rows have."""
    marks, numbers = np.zeros(length, np.int64), dict[tuple[str, ...], int]()
    for rows in cells if labels else ():
        own = {row: tuple(labels.get(row, ())) for row in rows.tolist()}
        fewest = min(map(len, own.values()))
        for row in (row for row in own if len(own[row]) > fewest):
            marks[row] = numbers.setdefault(own[row], len(numbers) + 1)
    return marks


def _sums(
    cells: list[Ids], marks: Ids, usable: Flags, counts: Floats
) -> Iterator[tuple[int, tuple[float, Floats, int]]]:
    """For each cell with marked rows: one of those, their sum, the other rows' counts, and at
    how many levels there may be totals."""
    for rows in (rows[usable[rows]] for rows in cells):
        if len(marked := rows[marks[rows] > 0]):
            levels = 2 ** min(len(set(marks[marked].tolist())), 3) - 1
            yield marked.item(0), (counts[marked].sum(), counts[rows[marks[rows] == 0]], levels)


def total_cells(keys: pl.DataFrame, counts: Floats) -> Flags:
    """Rows that are labelled so in any key column, and those of a label such as All, or of none,
    that add up to the other rows."""
    found, step = np.zeros(len(counts), bool), _rounding_step(counts)
    labels = [column.unique(maintain_order=True) for column in keys]
    for column, own in zip(keys, labels, strict=True):
        found |= column.is_in([label for label in own if _kind_of(label) == _NAMED]).to_numpy()
    for column, own in zip(keys, labels, strict=True):
        for label in (label for label in own if len(own) > 2 and _kind_of(label) is not None):
            rows = (column == label).to_numpy()
            if _is_sum(counts[rows & ~found].sum(), counts[~rows & ~found], keys.width, step):
                found |= rows
    return found


def unanswered_halves(cells: pl.DataFrame, shares: Floats, is_empty: Flags) -> Iterator[str]:
    """Labels that may be totals under another name, such as the country's among its regions."""
    for column in cells:
        rows = pl.DataFrame({"label": column, "share": shares, "is_empty": is_empty})
        labels = rows.group_by("label").agg(pl.col("share").sum(), pl.col("is_empty").all())
        is_half = (pl.col("share") - 0.5).abs() < _MOST_ROUNDING / 4
        yield from labels.filter("is_empty", is_half)["label"] if len(labels) > 2 else ()
