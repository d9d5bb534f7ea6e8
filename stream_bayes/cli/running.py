"""The commands that take a config, or make one from their options."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_bayes.cli.messages import progress_bar, say, summarise
from stream_bayes.cli.options import (
    Text,
    Texts,
    conditions,
    expressions,
    given,
    listed,
    option,
    prior_terms,
)

if TYPE_CHECKING:
    from stream_bayes.config.run import Config

ConfigFile = Annotated[Path, typer.Argument(help="A YAML config.", show_default=False)]


def _execute(config: "Config") -> None:
    from stream_bayes import api

    try:
        with progress_bar() as progress:
            result = api.run(config, progress=progress)
    except KeyboardInterrupt:
        next_step = "Run again to go on." if config.checkpoint else "Earlier output is as it was."
        say(f"Stopped before the end. {next_step}")
        raise typer.Exit(130) from None
    except BrokenPipeError:
        pass  # the reader has seen enough, as `head` does
    else:
        summarise(result.counts, result.rejects, result.model_counts)
        printed = not config.live and any(sink.type == "console" for sink in config.sinks)
        if not printed and any(model.compare for model in config.each_model.values()):
            for readout in result.readouts():
                say(readout.text)


def run(config: ConfigFile) -> None:
    """Run a config until its sources end, or until Ctrl-C."""
    from stream_bayes.config.run import load_config

    _execute(load_config(config))


def check(config: ConfigFile) -> None:
    """Check a config, and the first rows of its files. Nothing is written or connected to."""
    from stream_bayes import api

    say(f"{config} is valid. {api.check(config)}")


def schema() -> None:
    """Print the JSON Schema of a config, for an editor."""
    from stream_bayes.config.schema import json_schema

    print(json.dumps(json_schema(), indent=2))


def fit(
    file: Annotated[
        str,
        typer.Argument(help="A CSV, JSON, log, Parquet or Excel file, a quoted glob, or `-`."),
    ],
    model: Annotated[
        Text,
        option(
            "Model",
            "`beta_binomial` (rates), `normal_gamma` (means), `gamma_poisson` (counts), "
            "`gamma_exponential` (waits), `dirichlet_categorical` (shares) or `quantile`.",
        ),
    ] = None,
    value: Annotated[
        Text, option("Model", "The column, or a condition: `'status >= 500'`.")
    ] = None,
    count_per: Annotated[Text, option("Model", "Count the rows in each period: `1m`.")] = None,
    q: Annotated[Texts, option("Model", "Which quantile: `0.99`, or `0.5,0.99`.", "--q")] = None,
    split_on: Annotated[Text, option("Model", "The mark between a cell's options: `';'`.")] = None,
    trials: Annotated[Text, option("Model", "A column of trials, or one number.")] = None,
    exposure: Annotated[Text, option("Model", "A column of exposures, or one number.")] = None,
    by: Annotated[
        list[str] | None, option("Model", "A posterior per value of these columns: `a,b`.")
    ] = None,
    unit: Annotated[Text, option("Model", "The column of users, if each has many rows.")] = None,
    aggregate: Annotated[Text, option("Model", "`sum`, `max` or `mean` of each unit.")] = None,
    covariate: Annotated[Text, option("Model", "A column from before an A/B test.")] = None,
    time: Annotated[Text, option("Model", "The column of times or day numbers.")] = None,
    prior: Annotated[Text, option("Model", "The prior: `'mean=0.2,strength=50'`.")] = None,
    learn_prior: Annotated[
        bool, option("Model", "Fit the prior across the keys.", "--learn-prior")
    ] = False,
    weight: Annotated[Text, option("Model", "The column of weights.")] = None,
    weights: Annotated[Text, option("Model", "`frequency` or `survey`.")] = None,
    half_life: Annotated[Text, option("Model", "Fade old rows: `500` rows, or `7d`.")] = None,
    window: Annotated[Text, option("Model", "Keep only the last `500` rows, or `5m`.")] = None,
    source_column: Annotated[
        Text, option("Survey", "Each value of this column is a source.")
    ] = None,
    anchor: Annotated[
        Text, option("Survey", "Audit the sources against this one, or against `all` rows.")
    ] = None,
    anchor_error: Annotated[
        Text, option("Survey", "The standard deviation of the anchor's own bias.")
    ] = None,
    population: Annotated[Text, option("Survey", "Weight the keys by this census file.")] = None,
    count: Annotated[Text, option("Survey", "The census's column of group sizes.")] = None,
    where: Annotated[Texts, option("Input", "Keep rows that meet a condition. Repeatable.")] = None,
    missing: Annotated[Texts, option("Input", "More words for a missing value: `a,b`.")] = None,
    skip_rows: Annotated[Text, option("Input", "Rows under the header that are not data.")] = None,
    partial_credit: Annotated[
        bool, option("Input", "The values are successes, and not shares.", "--partial-credit")
    ] = False,
    follow: Annotated[bool, option("Input", "Keep reading as the file grows.", "--follow")] = False,
    on_error: Annotated[Text, option("Input", "`stop` or `skip` at a bad row.")] = None,
    format: Annotated[Text, option("Input", "`csv`, `jsonl`, `combined` or `logfmt`.")] = None,
    pattern: Annotated[Text, option("Input", "A regular expression with named groups.")] = None,
    envelope: Annotated[Text, option("Input", "`docker` or `cri`, for a container's log.")] = None,
    derive: Annotated[
        Texts, option("Input", "A new column: `'kb=bytes/1024'`. Repeatable.")
    ] = None,
    max_delay: Annotated[Text, option("Input", "How late a row may be. Default `5m`.")] = None,
    encoding: Annotated[Text, option("Input", "The encoding, if not UTF-8: `cp1252`.")] = None,
    separator: Annotated[Text, option("Input", "The character between columns, or `tab`.")] = None,
    decimal: Annotated[Text, option("Input", "The decimal mark, `.` or `,`.")] = None,
    sheet: Annotated[Text, option("Input", "The sheet of an Excel file.")] = None,
    totals: Annotated[Text, option("Input", "`skip` or `keep` a row labelled Total.")] = None,
    time_format: Annotated[Text, option("Input", "How times are written: `%d/%m/%Y`.")] = None,
    future_times: Annotated[
        Text, option("Input", "`keep` or `refuse` times far in the future.")
    ] = None,
    output: Annotated[
        list[str] | None,
        option("Output", "A .csv, .jsonl, .parquet, .png, .svg or .html file, or `-`. Repeatable."),
    ] = None,
    columns: Annotated[Text, option("Output", "What to write: `n,mean,variance`.")] = None,
    rows: Annotated[
        Text, option("Output", "`all`, or `final`: the default with --learn-prior or --population.")
    ] = None,
    every: Annotated[
        Text, option("Output", "Write each key's every n-th row, or one in each period: `1m`.")
    ] = None,
    rejects: Annotated[Text, option("Output", "The file for skipped rows.")] = None,
    save: Annotated[Text, option("Output", "Save the final state in this file.")] = None,
    start_from: Annotated[Text, option("Output", "Begin with a saved state.")] = None,
    checkpoint: Annotated[Text, option("Output", "A folder to resume from and save to.")] = None,
) -> None:
    """Fit one file, with no config.

    For example: `stream-bayes fit scores.csv --model beta_binomial --value correct --trials total`
    """
    from stream_bayes.config.run import load_config

    if not (count_per or (model and value)):
        raise typer.BadParameter("give --model and --value or, to count rows, --count-per")
    by, model = listed(by), model or "gamma_poisson"
    source = given(where=conditions(where), format=format, encoding=encoding, separator=separator)
    source |= given(decimal=decimal, sheet=sheet, totals=totals, skip_rows=skip_rows)
    source |= given(missing=listed(missing), partial_credit=partial_credit)
    source |= given(future_times=future_times, max_delay=max_delay)
    source |= given(pattern=pattern, envelope=envelope, derive=expressions(derive))
    source |= {"type": "stdin"} if file == "-" else given(type="file", path=file, follow=follow)
    settings = given(type=model, value=value, trials=trials, exposure=exposure, by=by, time=time)
    settings |= given(weight=weight, weights=weights, half_life=half_life, window=window)
    settings |= given(count_per=count_per, time_format=time_format, prior=prior_terms(prior))
    settings |= given(unit=unit, aggregate=aggregate, covariate=covariate)
    settings |= given(split_on=split_on)
    if levels := listed(q):
        settings["q"] = levels if len(levels) > 1 else levels[0]

    shown = given(columns=columns and [name.strip() for name in columns.split(",")])
    if (learn_prior or population) and not (rows or every or follow):
        rows = "final"  # a trajectory's early rows have had too few keys to learn from
    thinned = given(rows=rows, every=every)
    sinks = [_sink(path, shown | thinned) for path in output or []]
    if not output or not (follow or "-" in output):
        sinks.append({"type": "console"} | shown | ({} if output else thinned))
    name = "stdin" if file == "-" else Path(file).name.split(".")[0].strip("*?-_") or "data"
    sources = {"all": source} if anchor == "all" else {}
    sources["data"] = source | given(source_column=source_column)
    config = given(sources=sources, model=settings, sinks=sinks, on_error=on_error)
    config |= given(rejects=rejects, save=save, checkpoint=checkpoint, learn_prior=learn_prior)
    config |= given(audit=given(anchor=anchor, anchor_error=anchor_error) or None)
    config |= given(poststratify=given(population=population, count=count) or None)
    _execute(load_config(config | given(start_from=start_from), home=name))


def _sink(path: str, choice: dict[str, Any]) -> dict[str, Any]:
    kind = {".png": "plot", ".svg": "plot", ".html": "report"}.get(Path(path).suffix.lower())
    return {"type": kind, "path": path} if kind else {"type": "file", "path": path} | choice
