"""The commands that work on saved states."""

from pathlib import Path
from typing import Annotated

import typer

from stream_bayes.cli.messages import say


def show(
    state: Annotated[Path, typer.Argument(help="A checkpoint's folder, or a saved state.")],
    columns: Annotated[str | None, typer.Option(help="Such as `n,mean,alpha,beta`.")] = None,
    output: Annotated[
        Path | None,
        typer.Option(help="Write every key to a .csv, .jsonl or .parquet file, or `-`."),
    ] = None,
    model: Annotated[str | None, typer.Option(help="Only this one of several models.")] = None,
    key: Annotated[
        list[str] | None,
        typer.Option(
            help="Only this key. Repeat it for each `by` column, or write `column=value`."
        ),
    ] = None,
) -> None:
    """Show the posteriors that a checkpoint or a saved state holds, also while a run goes on."""
    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.pipeline.saved import final_rows, show_rows
    from stream_bayes.storage import archive
    from stream_bayes.table.lookup import rows_of_key

    refuse_overwriting([state], [output] if output else [])
    saved = archive.load_saved(state)
    models = {model: archive.model_in(saved, model)} if model else archive.models_in(saved)
    finals = [final_rows(each, name) for name, each in models.items()]
    if key:
        found = zip(rows_of_key([rows for rows, _ in finals], key), finals, strict=True)
        finals = [(rows, shown) for rows, (_, shown) in found if len(rows)]
    show_rows(finals, output, columns.replace(",", " ").split() if columns else None)


def merge(
    states: Annotated[list[Path], typer.Argument(help="Saved states or checkpoints' folders.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The file for the merged state.")],
) -> None:
    """Combine the states of shards: the data of all, and the prior once."""
    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.pipeline.merging import merged
    from stream_bayes.pipeline.saved import final_rows, show_rows
    from stream_bayes.storage import archive

    refuse_overwriting(states, [output])
    models = merged(states)
    archive.save(archive.with_models(models), "posteriors", output)
    show_rows([final_rows(each, name) for name, each in models.items()])
    say(f"Merged {len(states)} states into {output}.")
