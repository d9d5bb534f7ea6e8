"""`compare`: which arm is the best, from counts, data, a config or a saved state."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_bayes.cli.messages import progress_bar, say, summarise
from stream_bayes.errors import ConfigError

if TYPE_CHECKING:
    from stream_bayes.config.run import Config
    from stream_bayes.engine.posteriors import Posteriors
    from stream_bayes.engine.rows import Rows

_COUNTS = re.compile(r"(?:(.+)=)?(\d+(?:\.\d+)?)/(\d+(?:\.\d+)?)")
Text = str | None


def _data_option(text: str) -> Any:
    return typer.Option(help=text, rich_help_panel="For a data file")


def compare(
    inputs: Annotated[
        list[str],
        typer.Argument(
            help="A config, a checkpoint's folder, a saved state, a data file with `--model`, or "
            "counts such as `old=200/4000 new=290/4000`."
        ),
    ],
    arms: Annotated[Text, typer.Option(help="The key column to compare by, or `source`.")] = None,
    control: Annotated[Text, typer.Option(help="The arm that lift is measured against.")] = None,
    best: Annotated[Text, typer.Option(help="`highest` (the default) or `lowest`.")] = None,
    error_rate: Annotated[Text, typer.Option(help="The risk of a wrong winner: 0.05.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="Write to a .csv, .jsonl or .parquet file, or `-`.")
    ] = None,
    model: Annotated[Text, _data_option("Such as `beta_binomial` or `normal_gamma`.")] = None,
    value: Annotated[Text, _data_option("The column, or a condition.")] = None,
    trials: Annotated[Text, _data_option("A column of trials, or one number.")] = None,
    exposure: Annotated[Text, _data_option("A column of exposures, or one number.")] = None,
    by: Annotated[list[str] | None, _data_option("The column of arms. Repeatable.")] = None,
) -> None:
    """Compare arms: the probability of being best, lift, expected loss, and whether to stop."""
    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.config.run import load_config
    from stream_bayes.pipeline.saved import load_posteriors

    path, outputs = Path(inputs[0]), [output] if output else []
    refuse_overwriting([path], outputs)
    chosen = _given(arms=arms, control=control, best=best, error_rate=error_rate)
    fitted = _given(type=model, value=value, trials=trials, exposure=exposure, by=by or arms)
    rows = None
    if len(inputs) > 1:
        posteriors = _from_counts(inputs)
        chosen.setdefault("control", posteriors.index.keys.item(0, 0))
    elif model or value:
        source = {"type": "stdin"} if inputs == ["-"] else {"type": "file", "path": path}
        posteriors, rows = _fit(load_config({"sources": {"data": source}, "model": fitted}), chosen)
    elif path.suffix.lower() in (".yaml", ".yml"):
        config = load_config(path)
        chosen = (config.compare.model_dump() if config.compare else {}) | chosen
        refuse_overwriting([p for s in config.sources.values() for p in s.inputs()], outputs)
        if not config.live:
            posteriors, rows = _fit(config, chosen)
        elif config.checkpoint:
            posteriors = load_posteriors(config.checkpoint)
        else:
            raise ConfigError("a live feed has no end to compare at. Give it a `checkpoint`.")
    elif path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".gz"):
        raise ConfigError("to compare arms in a data file, give --model, --value and --by")
    else:
        posteriors = load_posteriors(path)
    _report(posteriors, posteriors.final() if rows is None else rows, chosen, output)


def _given(**options: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if value is not None}


def _stage(posteriors: "Posteriors", chosen: dict[str, Any]) -> Any:
    from pydantic import ValidationError

    from stream_bayes.analysis.compare import CompareSettings

    try:
        return CompareSettings(**chosen).open(posteriors, ())
    except ValidationError as error:
        first = error.errors()[0]
        option = str(first["loc"][0]).replace("_", "-")
        raise ConfigError(f"--{option} {first['msg'].removeprefix('Input ')}") from None


def _from_counts(arms: list[str]) -> "Posteriors":
    import polars as pl

    from stream_bayes.engine.model import Model
    from stream_bayes.engine.posteriors import Posteriors
    from stream_bayes.engine.rows import Layout
    from stream_bayes.families import FAMILIES
    from stream_bayes.inputs.observations import SIZE, VALUE, key_column

    counts = []
    for place, arm in enumerate(arms):
        found = _COUNTS.fullmatch(arm)
        if not found or float(found[2]) > float(found[3]):
            raise ConfigError(f"{arm!r} is not successes out of trials, such as new=290/4000")
        counts.append((found[1] or str(place + 1), float(found[2]), float(found[3])))
    posteriors = Posteriors(Layout(Model(FAMILIES["beta_binomial"].from_terms({})), by=("arm",)))
    frame = pl.DataFrame(counts, [key_column(0), VALUE, SIZE], orient="row")
    posteriors.update(posteriors.place(frame))
    return posteriors


def _fit(config: "Config", chosen: dict[str, Any]) -> tuple["Posteriors", "Rows"]:
    """Replay the sources, leaving the config's outputs and its checkpoint alone."""
    from stream_bayes.pipeline.plan import Plan
    from stream_bayes.pipeline.runner import Runner

    unused = dict.fromkeys(("checkpoint", "save", "compare", "audit", "alerts", "engine"))
    sources = {name: s.model_copy(update={"record": None}) for name, s in config.sources.items()}
    plan = Plan(config.model_copy(update=unused | {"sinks": [], "sources": sources}))
    _stage(plan.posteriors, chosen)  # so that a wrong option is found before the data are read
    with progress_bar() as progress:
        Runner(plan, progress).run()
    summarise(plan.status.counts, config.rejects if plan.status.total.refused else None)
    return plan.posteriors, plan.final()


def _report(
    posteriors: "Posteriors", rows: "Rows", chosen: dict[str, Any], output: Path | None
) -> None:
    stage = _stage(posteriors, chosen)
    rows = stage.annotate_final(rows)
    _show(rows, ("n", "mean", "lower", "upper", *stage.columns), output)
    if "winner" not in stage.columns:
        say("A model that forgets cannot decide: sooner or later, chance would name a winner.")
    elif not rows.extras["winner"].any():
        say("Not decided. That does not show that the arms are equal.")


def _show(rows: "Rows", columns: tuple[str, ...], output: Path | None) -> None:
    import contextlib

    from stream_bayes.sinks import SINKS
    from stream_bayes.sinks.base import RunInfo
    from stream_bayes.status import Status

    run = RunInfo(rows.layout, columns, columns, Status({}), lambda: rows)
    settings = {"type": "file", "path": output, "rows": "final"} if output else {"type": "console"}
    with contextlib.closing(
        SINKS[str(settings["type"])].model_validate(settings).open(run)
    ) as sink:
        sink.start(None)
        sink.finish(rows)
        sink.publish()
