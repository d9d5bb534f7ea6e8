"""The command that draws a saved trajectory or state."""

import threading
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bayes.cli.messages import say
from stream_bayes.errors import ConfigError, InputError

if TYPE_CHECKING:
    import polars as pl

    from stream_bayes.views.board import Board


def plot(
    trajectory: Annotated[
        Path,
        typer.Argument(help="A CSV, JSON Lines or Parquet output, a saved state or a checkpoint."),
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="A .html, .png or .svg. By default, a .html beside it."
        ),
    ] = None,
    truth: Annotated[float | None, typer.Option(help="The true value, drawn as a line.")] = None,
    title: Annotated[str | None, typer.Option(help="A heading.")] = None,
    time: Annotated[
        str | None,
        typer.Option(help="The time column, or '' for none. By default it is detected."),
    ] = None,
) -> None:
    """Make a report or a figure from a trajectory or a state that a run saved."""
    import math

    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.support.files import replacing

    output = output or trajectory.absolute().with_suffix(".html")
    kind = output.suffix[1:].lower()
    if kind not in ("html", "png", "svg"):
        raise ConfigError(f"{output.name} must end in .html, .png or .svg")
    if not math.isfinite(truth or 0):
        raise ConfigError("--truth must be a finite number")
    refuse_overwriting([trajectory], [output])
    board = _board(trajectory, time, truth)
    with replacing(output) as draft:
        if kind == "html":
            from stream_bayes.views.report import save_report

            save_report(board, draft, title or trajectory.name)
        else:
            from stream_bayes.views.figure import save_figure

            save_figure(board, draft, kind, title)
    say(f"Drew {sum(map(len, board.scenes)):,} series in {output}.")


def _board(path: Path, time: str | None, truth: float | None) -> "Board":
    from functools import partial
    from zipfile import is_zipfile

    from stream_bayes.storage import archive
    from stream_bayes.views.board import Board
    from stream_bayes.views.saved import saved_scenes

    if is_zipfile(path / archive.CHECKPOINT_FILE if path.is_dir() else path):
        from stream_bayes.pipeline.pictured import board_of

        return board_of(archive.load_saved(path), truth)
    return Board(saved_scenes(_headers(path), partial(_frames, path), time, truth))


def _headers(path: Path) -> list[list[str]]:
    import polars as pl

    from stream_bayes.sinks.outputs import format_of

    kind = format_of(path)
    try:
        if kind == "parquet":
            return [list(pl.read_parquet_schema(min(path.glob("*.parquet"), default=path)))]
        with path.open("rb") as file:
            line = file.readline(1 << 20)
            if kind == "jsonl":  # where each model's rows have their own columns
                lines = chain([line], file if line.startswith(b'{"model":') else ())
                samples = {own.partition(b',"source":')[0]: own for own in lines if own.strip()}
                return [pl.read_ndjson(own).columns for own in samples.values() or [line]]
        # A spreadsheet may have saved it again, with its own separator.
        separator = next((mark for mark in ";\t" if f"source{mark}".encode() in line[:24]), ",")
        return [pl.read_csv(line, separator=separator, infer_schema=False).columns]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror or error}") from None
    except pl.exceptions.PolarsError:
        raise InputError(f"{path} is empty or damaged") from None


def _frames(
    path: Path, columns: Sequence[str], numeric: frozenset[str]
) -> Iterator["pl.DataFrame"]:
    from stream_bayes.inputs.batch import Needs
    from stream_bayes.sources.file import FileSourceSettings

    settings = FileSourceSettings(path=path, totals="keep", skip_rows=0)
    source = settings.open(Needs(tuple(columns), numeric), checkpointed=False)
    for batch in source.batches(None, threading.Event()):
        if batch.malformed:
            raise InputError(str(batch.malformed[0]))
        yield batch.frame
