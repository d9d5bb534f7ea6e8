"""The commands that work on saved states."""

from pathlib import Path
from typing import Annotated

import typer

from stream_bayes.cli.messages import say
from stream_bayes.errors import StateError


def show(
    state: Annotated[Path, typer.Argument(help="A checkpoint's folder, or a saved state.")],
    columns: Annotated[str | None, typer.Option(help="Such as `n,mean,alpha,beta`.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(help="Write every key to a .csv, .jsonl or .parquet file, or `-`."),
    ] = None,
) -> None:
    """Show the posteriors that a checkpoint or a saved state holds, also while a run goes on."""
    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.pipeline.saved import load_posteriors, show_posteriors

    refuse_overwriting([state], [output] if output else [])
    names = tuple(name.strip() for name in columns.split(",")) if columns else None
    show_posteriors(load_posteriors(state), names, output)


def merge(
    states: Annotated[list[Path], typer.Argument(help="Saved states or checkpoints' folders.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file for the merged state.")],
) -> None:
    """Combine the states of shards: the data of all, and the prior once."""
    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.pipeline.saved import load_posteriors, save_posteriors, show_posteriors

    refuse_overwriting(states, [output])
    merged = load_posteriors(states[0])
    for place, path in enumerate(states[1:], 1):
        shard = load_posteriors(path)
        if any(path.samefile(earlier) for earlier in states[:place]):
            raise StateError(f"{path} is given twice, which would count its rows twice")
        try:
            merged.absorb(shard)
        except StateError as error:
            raise StateError(f"cannot merge {path} into {states[0]}: {error}") from None
    save_posteriors(merged, output)
    show_posteriors(merged)
    say(f"Merged {len(states)} states into {output}.")
