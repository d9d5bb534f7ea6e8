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

    Compared = list[tuple[Rows, Stage]]  # each model's final rows, with its comparison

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
    split: Annotated[
        Text, typer.Option(help="The intended split: `equal` or `old=90,new=10`.")
    ] = None,
    margin: Annotated[Text, typer.Option(help="A difference too small to matter: `2%`.")] = None,
    output: Annotated[
        Path | None, typer.Option(help="Write to a .csv, .jsonl or .parquet file, or `-`.")
    ] = None,
    model: Annotated[Text, _data_option("Such as `beta_binomial` or `normal_gamma`.")] = None,
    value: Annotated[Text, _data_option("The column, or a condition.")] = None,
    trials: Annotated[Text, _data_option("A column of trials, or one number.")] = None,
    exposure: Annotated[Text, _data_option("A column of exposures, or one number.")] = None,
    by: Annotated[list[str] | None, _data_option("The column of arms. Repeatable.")] = None,
    unit: Annotated[Text, _data_option("The column of users, where each has several rows.")] = None,
    aggregate: Annotated[Text, _data_option("`sum`, `max` or `mean` of each unit.")] = None,
    covariate: Annotated[Text, _data_option("A column from before the test.")] = None,
    weight: Annotated[Text, _data_option("The column of weights.")] = None,
    weights: Annotated[Text, _data_option("`frequency` or `survey`.")] = None,
    prior: Annotated[Text, _data_option("The prior: `'mean=0.2,strength=50'`.")] = None,
    where: Annotated[Texts, _data_option("Keep rows that meet a condition. Repeatable.")] = None,
    missing: Annotated[Texts, _data_option("More words for a missing value: `a,b`.")] = None,
    skip_rows: Annotated[Text, _data_option("Rows under the header that are not data.")] = None,
    partial_credit: Annotated[
        bool, _data_option("The values are successes, and not shares.", "--partial-credit")
    ] = False,
    on_error: Annotated[Text, _data_option("`stop` or `skip` at a bad row.")] = None,
    encoding: Annotated[Text, _data_option("The encoding, if not UTF-8: `cp1252`.")] = None,
    separator: Annotated[Text, _data_option("The character between columns, or `tab`.")] = None,
    decimal: Annotated[Text, _data_option("The decimal mark, `.` or `,`.")] = None,
    sheet: Annotated[Text, _data_option("The sheet of an Excel file.")] = None,
    totals: Annotated[Text, _data_option("`skip` or `keep` a row labelled Total.")] = None,
) -> None:
    """Compare arms: the probability of being best, lift, and whether to ship, stop or go on."""
    from stream_bayes.config.paths import refuse_overwriting
    from stream_bayes.config.run import load_config

    path, outputs = Path(inputs[0]), [output] if output else []
    refuse_overwriting([path], outputs)
    chosen = given(arms=arms, control=control, best=best, error_rate=error_rate)
    chosen |= given(split=split, margin=margin)
    fitted = given(type=model, value=value, trials=trials, exposure=exposure, by=listed(by))
    fitted |= given(weight=weight, weights=weights, prior=prior_terms(prior))
    fitted |= given(unit=unit, aggregate=aggregate, covariate=covariate)
    source = given(where=conditions(where), missing=listed(missing), skip_rows=skip_rows)
    source |= given(partial_credit=partial_credit, on_error=on_error, encoding=encoding)
    source |= given(separator=separator, decimal=decimal, sheet=sheet, totals=totals)
    if len(inputs) > 1 or (_COUNTS.fullmatch(inputs[0]) and not path.exists()):
        if fitted or source:
            raise ConfigError("--model and its columns go with one data file, and not with counts")
        compared = _from_counts(inputs, chosen)
    elif model and value:
        source |= {"type": "stdin"} if inputs == ["-"] else {"type": "file", "path": path}
        settings = {"sources": {"data": source}, "model": given(by=arms) | fitted}
        compared = _fit(load_config(settings, home=path.stem.strip("*?-_") or "data"), chosen)
    elif model or value:
        raise ConfigError("to compare arms in a data file, give --model, --value and --by")
    elif fitted or source:
        name = next(iter(fitted | source)).replace("_", "-")
        raise ConfigError(f"--{name} goes with a data file, and so with --model and --value")
    elif path.suffix.lower() in (".yaml", ".yml"):
        config = load_config(path)
        refuse_overwriting([p for s in config.sources.values() for p in s.inputs()], outputs)
        if not config.live:
            compared = _fit(config, chosen)
        elif config.checkpoint:
            compared = _from_saved(config.checkpoint, chosen, _stated(config))
        else:
            raise ConfigError("a live feed has no end to compare at. Give it a `checkpoint`.")
    elif path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".gz"):
        raise ConfigError("to compare arms in a data file, give --model, --value and --by")
    else:
        compared = _from_saved(path, chosen, {})
    _report(compared, output)


def _stage(posteriors: "PosteriorTable", chosen: dict[str, Any]) -> "Stage":
    from stream_bayes.analysis.comparison.stage import CompareSettings

    settings = CompareSettings.checked(chosen, lambda name: "--" + name.replace("_", "-"))
    return settings.stage_for(posteriors, ())


def _stated(config: "Config") -> dict[str, dict[str, Any]]:
    """The settings of each model that has a comparison."""
    return {name: m.compare.model_dump() for name, m in config.each_model.items() if m.compare}


def _from_counts(arms: list[str], chosen: dict[str, Any]) -> "Compared":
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
    return [(posteriors.final(), _stage(posteriors, chosen))]


def _from_saved(
    path: Path, chosen: dict[str, Any], stated: dict[str, dict[str, Any]]
) -> "Compared":
    """The run's own comparison goes on unless an option changes it, so its winner stands."""
    from stream_bayes.analysis.comparison.stage import CompareSettings
    from stream_bayes.pipeline.saved import final_rows
    from stream_bayes.storage import archive
    from stream_bayes.table.posteriors import PosteriorTable

    models, compared = archive.models_in(archive.load_saved(path)), []
    analyses = {name: state.get("analyses", {}) for name, state in models.items()}
    stored = {name: own["compare"] for name, own in analyses.items() if "compare" in own}
    for name in [name for name in models if name in stated | stored] or models:
        state, settings = models[name], (stored | stated).get(name, {}) | chosen
        stage = _stage(PosteriorTable.from_state(state["posteriors"]), settings)
        tuned = {key: value for key, value in settings.items() if key in CompareSettings.tunable}
        if name in stored and CompareSettings(**settings) == CompareSettings(
            **stored[name] | tuned
        ):
            stage.restore(state["stages"]["compare"])
        state["analyses"] = {k: v for k, v in analyses[name].items() if k == "learn_prior"}
        compared.append((final_rows(state, name)[0], stage))
    if any(rows.effects is None for rows, _ in compared):
        say("This state has no design effect, so its rows are taken to be independent.")
    return compared


def _fit(config: "Config", chosen: dict[str, Any]) -> "Compared":
    """Replay the sources, leaving the config's outputs and its checkpoint alone."""
    from stream_bayes.pipeline.plan import Plan
    from stream_bayes.pipeline.runner import Runner

    stated = _stated(config)
    config = config.without("checkpoint", "save", "compare", "audit", "alerts", "engine")
    sources = {name: s.model_copy(update={"record": None}) for name, s in config.sources.items()}
    plan = Plan(config.model_copy(update={"sinks": [], "sources": sources}))
    models = [plan.models[name] for name in stated or plan.models]
    stages = [_stage(model.posteriors, stated.get(model.name, {}) | chosen) for model in models]
    for model in models:
        model.posteriors.in_bulk = True
    with progress_bar() as progress:
        Runner(plan, progress).run()
    rejects = config.rejects if plan.status.total.refused else None
    summarise(plan.status.counts, rejects, {m.name: m.counts for m in models if m.name})
    return [(model.final(), stage) for model, stage in zip(models, stages, strict=True)]


def _report(compared: "Compared", output: Path | None) -> None:
    from stream_bayes.analysis.comparison.readout import readouts
    from stream_bayes.pipeline.saved import show_rows

    finals = []
    for rows, stage in compared:
        # A file has every column. On a screen, the readout gives the gist of those left out.
        more = stage.final_columns if output else [c for c in stage.final_columns if "_lift" in c]
        finals.append((stage.annotate_final(rows), ("n", "mean", *stage.default_columns, *more)))
    found = readouts((rows, {"compare": stage}) for rows, stage in compared)
    show_rows(finals, output)
    if any("winner" not in rows.extras for rows, _ in finals):
        say("A model that forgets cannot decide: sooner or later, chance would name a winner.")
    elif all(each.decision == "go on" for each in found) and not any(
        rows.extras["winner"].any() for rows, _ in finals
    ):
        say("Not decided. That does not show that the arms are equal.")
    for each in found:
        (say if output else print)("\n" * (not output) + each.text)
