"""The command that draws a saved trajectory."""

import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bayes.cli.messages import say
from stream_bayes.errors import ConfigError, InputError

if TYPE_CHECKING:
    import polars as pl


def plot(
    trajectory: Annotated[Path, typer.Argument(help="A CSV, JSON Lines or Parquet output.")],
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
        typer.Option(
            help="The time column, or '' for none. By default the rows tell it from a key."
        ),
    ] = None,
) -> None:
    """Make a report or a figure from a trajectory that a run saved."""
    import math
    from functools import partial

    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.support.files import replacing
    from stream_bayes.views.saved import saved_scene

    output = output or trajectory.absolute().with_suffix(".html")
    kind = output.suffix[1:].lower()
    if kind not in ("html", "png", "svg"):
        raise ConfigError(f"{output.name} must end in .html, .png or .svg")
    if not math.isfinite(truth or 0):
        raise ConfigError("--truth must be a finite number")
    refuse_overwriting([trajectory], [output])
    header = _header(trajectory)
    with replacing(output) as draft:
        scene = saved_scene(header, partial(_frames, trajectory), time, truth)
        if kind == "html":
            from stream_bayes.views.page import save_report

            save_report(scene, draft, title or trajectory.name)
        else:
            from stream_bayes.views.figure import save_figure

            save_figure(scene, draft, kind, title)
    say(f"Drew {len(scene):,} series in {output}.")


def _header(path: Path) -> list[str]:
    import polars as pl

    from stream_bayes.sinks.outputs import format_of

    kind = format_of(path)
    try:
        if kind == "parquet":
            return list(pl.read_parquet_schema(min(path.glob("*.parquet"), default=path)))
        with path.open("rb") as file:
            line = file.readline(1 << 20)
        if kind == "jsonl":
            return pl.read_ndjson(line).columns
        # A spreadsheet may have saved it again, with its own separator.
        separator = next((mark for mark in ";\t" if f"source{mark}".encode() in line[:16]), ",")
        return pl.read_csv(line, separator=separator, infer_schema=False).columns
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
