"""Posterior rows as plain text. Nothing here is wrapped, cut short or read as markup."""

import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Ids
from stream_bayes.table.rows import MODEL, POPULATION, Rows
from stream_bayes.views import numbers

_BOUNDS = {kind + end for kind in ("", "robust_", "predictive_") for end in ("lower", "upper")}
_ESTIMATES = {"mean", "mu", *_BOUNDS}
_COUNTS = {"n", "effective_n"}
_LONGEST_TEXT = 200
_MUCH_WIDER = 1.5
_DECIMALS = "\0decimals"


def print_rows(rows: Rows, columns: Sequence[str], limit: int, hint: str) -> None:
    """Print a table of at most `limit` rows. `hint` says how to get those that are left out."""
    shown = rows.take(foremost(rows, limit))
    print_frame(framed(shown, columns), columns)
    if len(shown) < len(rows):
        chosen = f"{'flags or ' * bool(flagged(shown).any())}the most data"
        left_out = f"{len(rows) - len(shown):,} of {len(rows):,} posteriors are left out"
        print(f"{left_out}; those above have {chosen}.\n{hint}", flush=True)


def dependence_note(rows: Rows) -> str | None:
    """One sentence, if the robust interval is much the wider for any of these posteriors."""
    if rows.effects is None:
        return None
    factors = np.where(rows.source_ids < len(rows.layout.sources), rows.widening(), 1.0)
    if not (count := int(np.count_nonzero(factors >= _MUCH_WIDER))):
        return None
    which = f"For {count:,} of {len(rows):,} posteriors the" if len(rows) > 1 else "The"
    times = f"{'up to ' * (count > 1)}{factors.max():,.1f} times"
    return (
        f"{which} rows vary more than the model assumes, so trust robust_lower to robust_upper, "
        f"which is {times} as wide as lower to upper."
    )


def framed(rows: Rows, columns: Sequence[str]) -> pl.DataFrame:
    """The rows' frame, and last a column of the decimals that each row's estimates need."""
    spreads = np.sqrt(rows.measure("variance"))
    if {"lower", "upper", "robust_lower"} & set(
        columns
    ):  # they exist a little before the variance does
        spreads = np.fmin(spreads, (rows.measure("upper") - rows.measure("lower")) / 4)
    decimals = list(map(numbers.places, rows.measure("mean").tolist(), spreads.tolist()))
    if rows.categories is not None:  # a label, even where it is a number
        rows = replace(rows, categories=rows.categories.cast(pl.String))
    return rows.frame(columns).with_columns(pl.Series(_DECIMALS, decimals, pl.Int64))


def print_frame(frame: pl.DataFrame, columns: Sequence[str]) -> None:
    """Print what `framed` gave as a table: in parts, if a terminal would wrap its lines."""
    padded = {
        name: _pad([printable(name), *cells], right=frame[name].dtype.is_numeric())
        for name, cells in cells_of(frame).items()
    }
    parts, heading = [list(padded)], "{}"
    if sys.stdout.isatty():
        labels = [name for name in padded if name not in columns or name == "step"]
        repeated = [name for name in labels if frame[name].n_unique() > 1]
        widths = {name: _width(cells[0]) for name, cells in padded.items()}
        parts, heading = _parts(widths, labels, repeated), "\x1b[1m{}\x1b[0m"
    tables = []
    for part in parts:
        head, *body = (
            "  ".join(row).rstrip() for row in zip(*map(padded.__getitem__, part), strict=True)
        )
        tables.append("\n".join([heading.format(head), *body]))
    print("\n\n".join(tables), flush=True)


def _parts(widths: dict[str, int], labels: list[str], repeated: list[str]) -> list[list[str]]:
    """Runs of columns that fit the terminal. Each later one begins with the `repeated` columns."""
    parts: list[list[str]] = [[]]
    room = shutil.get_terminal_size().columns + 2
    for name in widths:
        is_full = sum(widths[other] + 2 for other in (*parts[-1], name)) > room
        if is_full and name not in labels and set(parts[-1]) - set(labels):
            parts.append([other for other in repeated if other in parts[0]])
        parts[-1].append(name)
    return parts


def print_lines(rows: Rows, columns: Sequence[str]) -> None:
    """Print each row as `name=value` pairs, which need no header to make sense in a log."""
    pairs = [
        [f"{_quoted(printable(name))}={_quoted(cell)}" for cell in cells]
        for name, cells in cells_of(framed(rows, columns)).items()
    ]
    if rows.layout.name:
        pairs.insert(0, [f"{MODEL}={_quoted(printable(rows.layout.name))}"] * len(rows))
    print("".join(" ".join(line) + "\n" for line in zip(*pairs, strict=True)), end="", flush=True)


def flagged(rows: Rows) -> Flags:
    """The rows at which an analysis has something to say."""
    flags = np.zeros(len(rows), np.bool_)
    if "alert" in rows.extras:
        flags |= rows.extras["alert"].is_not_null().to_numpy()
    for name in {"anomaly", "changed", "biased"} & rows.extras.keys():
        flags |= rows.extras[name].fill_null(False).to_numpy()
    return flags


def foremost(rows: Rows, limit: int) -> Ids:
    """The places of the rows that matter most: flagged keys, then those with most data."""
    if len(rows) <= limit:
        return np.arange(len(rows))
    sizes = np.zeros(rows.key_ids.max() + 1)
    np.maximum.at(sizes, rows.key_ids, np.nan_to_num(rows.measure("n")))
    calm = ~np.isin(rows.key_ids, rows.key_ids[flagged(rows)])
    order = [rows.key_ids, -sizes[rows.key_ids], calm]
    if rows.layout.summary == POPULATION:
        order.append(rows.source_ids < len(rows.layout.sources))
    if rows.model.categorical:
        order.insert(0, -rows.measure("mean"))
    return np.lexsort(order)[:limit]


def cells_of(frame: pl.DataFrame) -> dict[str, list[str]]:
    """What `framed` gave, as text by column."""
    shared = numbers.lined_up(frame[_DECIMALS].to_list())
    return {column.name: spelt(column, shared) for column in frame.get_columns()[:-1]}


def spelt(column: pl.Series, estimate_decimals: Sequence[int | None]) -> list[str]:
    values = column.to_list()
    if column.dtype == pl.Boolean:
        return [{True: "yes", False: "no", None: "-"}[value] for value in values]
    if not column.dtype.is_float():
        return ["-" if v is None else printable(str(v), _LONGEST_TEXT) for v in values]
    if column.name in _ESTIMATES:
        return list(map(numbers.spell, values, estimate_decimals))
    if column.name in _COUNTS or all(v is None or v % 1 == 0 for v in values):
        return list(map(numbers.count, values))
    if column.name.startswith(("prob_", "robust_prob_")):
        return ["-" if v is None else f"{v:.4f}" for v in values]
    return list(map(numbers.spell, values, numbers.lined_up(list(map(numbers.places, values)))))


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _pad(cells: list[str], *, right: bool) -> list[str]:
    widths = list(map(_width, cells))
    most = max(widths)
    gaps = (" " * (most - width) for width in widths)
    return [gap + cell if right else cell + gap for cell, gap in zip(cells, gaps, strict=True)]


def _quoted(text: str) -> str:
    plain = text and not any(character in text for character in ' "=')
    return text if plain else json.dumps(text, ensure_ascii=False)
