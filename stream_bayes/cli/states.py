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
    from stream_bayes.pipeline.saved import final_rows, show_rows
    from stream_bayes.storage import archive

    refuse_overwriting([state], [output] if output else [])
    rows, default_columns = final_rows(archive.load_saved(state))
    show_rows(rows, columns.replace(",", " ").split() if columns else default_columns, output)


def merge(
    states: Annotated[list[Path], typer.Argument(help="Saved states or checkpoints' folders.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file for the merged state.")],
) -> None:
    """Combine the states of shards: the data of all, and the prior once."""
    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.pipeline.saved import final_rows, show_rows
    from stream_bayes.storage import archive
    from stream_bayes.table.posteriors import PosteriorTable

    refuse_overwriting(states, [output])
    first = archive.load_saved(states[0])
    merged = PosteriorTable.from_state(first["posteriors"])
    for place, path in enumerate(states[1:], 1):
        shard = archive.load_saved(path)
        if shard.get("value") != first.get("value"):
            say(f"warning: {path} and {states[0]} do not name the same `value`.")
        if any(path.samefile(earlier) for earlier in states[:place]):
            raise StateError(f"{path} is given twice, which would count its rows twice")
        try:
            merged.absorb(PosteriorTable.from_state(shard["posteriors"]))
        except StateError as error:
            raise StateError(f"cannot merge {path} into {states[0]}: {error}") from None
    # Of the analyses, only a learned prior follows from the posteriors alone.
    analyses = {k: v for k, v in first.get("analyses", {}).items() if k == "learn_prior"}
    state = {"posteriors": merged.state(), "analyses": analyses, "stages": {}}
    archive.save(state | {"value": first.get("value")}, "posteriors", output)
    show_rows(*final_rows(state))
    say(f"Merged {len(states)} states into {output}.")
