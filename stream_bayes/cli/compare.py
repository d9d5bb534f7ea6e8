"""`compare`: which arm is the best, from counts, data, a config or a saved state."""

import functools
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_bayes.cli.messages import progress_bar, say, summarise
from stream_bayes.cli.options import Text, Texts, conditions, given, listed, option, prior_terms
from stream_bayes.errors import ConfigError

if TYPE_CHECKING:
    from stream_bayes.analysis.base import Stage
    from stream_bayes.config.run import Config
    from stream_bayes.table.posteriors import PosteriorTable
    from stream_bayes.table.rows import Rows

_COUNTS = re.compile(r"(?:(.+)=)?(\d+(?:\.\d+)?)/(\d+(?:\.\d+)?)")


_data_option = functools.partial(option, "For a data file")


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
    weight: Annotated[Text, _data_option("The column of weights.")] = None,
    weights: Annotated[Text, _data_option("`frequency` or `survey`.")] = None,
    prior: Annotated[Text, _data_option("Such as `'mean=0.2,strength=50'`.")] = None,
    where: Annotated[Texts, _data_option("Keep rows that meet a condition. Repeatable.")] = None,
    missing: Annotated[Texts, _data_option("More words for a missing value: `a,b`.")] = None,
    skip_rows: Annotated[Text, _data_option("Rows under the header that are not data.")] = None,
    partial_credit: Annotated[
        bool, _data_option("The values are successes, and not shares.", "--partial-credit")
    ] = False,
    on_error: Annotated[Text, _data_option("`stop` or `skip` at a bad row.")] = None,
    encoding: Annotated[Text, _data_option("If not UTF-8, such as `cp1252`.")] = None,
    separator: Annotated[Text, _data_option("If the header doesn't show it.")] = None,
    decimal: Annotated[Text, _data_option("The decimal mark, `.` or `,`.")] = None,
    sheet: Annotated[Text, _data_option("The sheet of an Excel file.")] = None,
    totals: Annotated[Text, _data_option("`skip` or `keep` a row labelled Total.")] = None,
) -> None:
    """Compare arms: the probability of being best, lift, expected loss, and whether to stop."""
    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.config.run import load_config

    path, outputs = Path(inputs[0]), [output] if output else []
    refuse_overwriting([path], outputs)
    chosen = given(arms=arms, control=control, best=best, error_rate=error_rate)
    fitted = given(type=model, value=value, trials=trials, exposure=exposure, by=listed(by))
    fitted |= given(weight=weight, weights=weights, prior=prior_terms(prior))
    source = given(where=conditions(where), missing=listed(missing), skip_rows=skip_rows)
    source |= given(partial_credit=partial_credit, on_error=on_error, encoding=encoding)
    source |= given(separator=separator, decimal=decimal, sheet=sheet, totals=totals)
    if len(inputs) > 1 or (_COUNTS.fullmatch(inputs[0]) and not path.exists()):
        if fitted or source:
            raise ConfigError("--model and its columns go with one data file, and not with counts")
        rows = _from_counts(inputs, chosen)
    elif model and value:
        source |= {"type": "stdin"} if inputs == ["-"] else {"type": "file", "path": path}
        settings = {"sources": {"data": source}, "model": given(by=arms) | fitted}
        rows = _fit(load_config(settings, home=path.stem.strip("*?-_") or "data"), chosen)
    elif model or value:
        raise ConfigError("to compare arms in a data file, give --model, --value and --by")
    elif fitted or source:
        name = next(iter(fitted | source)).replace("_", "-")
        raise ConfigError(f"--{name} goes with a data file, and so with --model and --value")
    elif path.suffix.lower() in (".yaml", ".yml"):
        config = load_config(path)
        chosen = (config.compare.model_dump() if config.compare else {}) | chosen
        refuse_overwriting([p for s in config.sources.values() for p in s.inputs()], outputs)
        if not config.live:
            rows = _fit(config, chosen)
        elif config.checkpoint:
            rows = _from_saved(config.checkpoint, chosen)
        else:
            raise ConfigError("a live feed has no end to compare at. Give it a `checkpoint`.")
    elif path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".gz"):
        raise ConfigError("to compare arms in a data file, give --model, --value and --by")
    else:
        rows = _from_saved(path, chosen)
    _report(rows, output)


def _stage(posteriors: "PosteriorTable", chosen: dict[str, Any]) -> "Stage":
    from pydantic import ValidationError

    from stream_bayes.analysis.comparison.stage import CompareSettings

    try:
        return CompareSettings(**chosen).stage_for(posteriors, ())
    except ValidationError as error:
        first = error.errors()[0]
        option = str(first["loc"][0]).replace("_", "-")
        raise ConfigError(f"--{option} {first['msg'].removeprefix('Input ')}") from None


def _from_counts(arms: list[str], chosen: dict[str, Any]) -> "Rows":
    import polars as pl

    from stream_bayes.families import FAMILIES
    from stream_bayes.inputs.observations import SIZE, VALUE, key_column
    from stream_bayes.table.model import Model
    from stream_bayes.table.posteriors import PosteriorTable
    from stream_bayes.table.rows import Layout

    counts = []
    for place, arm in enumerate(arms):
        found = _COUNTS.fullmatch(arm)
        if not found or float(found[2]) > float(found[3]):
            raise ConfigError(f"{arm!r} is not successes out of trials, such as new=290/4000")
        counts.append((found[1] or str(place + 1), float(found[2]), float(found[3])))
    if len({name for name, *_ in counts}) < max(len(counts), 2):
        raise ConfigError("give two or more arms, each with its own name")
    posteriors = PosteriorTable.of_layout(
        Layout(Model(FAMILIES["beta_binomial"].from_terms({})), by=("arm",))
    )
    frame = pl.DataFrame(counts, [key_column(0), VALUE, SIZE], orient="row")
    posteriors.take(posteriors.place(frame))
    return _stage(posteriors, chosen).annotate_final(posteriors.final())


def _from_saved(path: Path, chosen: dict[str, Any]) -> "Rows":
    """The run's own comparison goes on unless an option changes it, so its winner stands."""
    from stream_bayes.analysis.comparison.stage import CompareSettings
    from stream_bayes.pipeline.saved import final_rows
    from stream_bayes.storage import archive
    from stream_bayes.table.posteriors import PosteriorTable

    state = archive.model_in(archive.load_saved(path), None)
    stored = state.get("analyses", {})
    chosen = stored.get("compare", {}) | chosen
    posteriors = PosteriorTable.from_state(state["posteriors"])
    if not posteriors.store.dependence:
        say("This state has no design effect, so its rows are taken to be independent.")
    stage = _stage(posteriors, chosen)
    if "compare" in stored and CompareSettings(**chosen) == CompareSettings(**stored["compare"]):
        stage.restore(state["stages"]["compare"])
    state["analyses"] = {name: stored[name] for name in stored.keys() & {"learn_prior"}}
    return stage.annotate_final(final_rows(state)[0])


def _fit(config: "Config", chosen: dict[str, Any]) -> "Rows":
    """Replay the sources, leaving the config's outputs and its checkpoint alone."""
    from stream_bayes.pipeline.plan import Plan
    from stream_bayes.pipeline.runner import Runner

    config = config.without("checkpoint", "save", "compare", "audit", "alerts", "engine")
    sources = {name: s.model_copy(update={"record": None}) for name, s in config.sources.items()}
    plan = Plan(config.model_copy(update={"sinks": [], "sources": sources}))
    stage = _stage(plan.model.posteriors, chosen)
    with progress_bar() as progress:
        Runner(plan, progress).run()
    summarise(plan.status.counts, config.rejects if plan.status.total.refused else None)
    return stage.annotate_final(plan.model.final())


def _report(rows: "Rows", output: Path | None) -> None:
    from stream_bayes.pipeline.saved import show_rows

    figures = ("prob_best", "lift", "lift_lower", "lift_upper", "expected_loss")
    verdict = ("decided", "winner") if "winner" in rows.extras else ()
    show_rows([(rows, ("n", "mean", *figures, *verdict))], output)
    if not verdict:
        say("A model that forgets cannot decide: sooner or later, chance would name a winner.")
    elif not rows.extras["winner"].any():
        say("Not decided. That does not show that the arms are equal.")
