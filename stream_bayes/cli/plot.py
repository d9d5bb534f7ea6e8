"""The command that draws a saved trajectory or state."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stream_bayes.cli.messages import say
from stream_bayes.errors import ConfigError

if TYPE_CHECKING:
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
    from zipfile import is_zipfile

    from stream_bayes.storage import archive

    if is_zipfile(path / archive.CHECKPOINT_FILE if path.is_dir() else path):
        from stream_bayes.pipeline.pictured import board_of

        return board_of(archive.load_saved(path), truth)
    from stream_bayes.pipeline.trajectory_file import board_of_trajectory

    return board_of_trajectory(path, time, truth)
