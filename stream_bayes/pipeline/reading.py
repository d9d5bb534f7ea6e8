"""How a config has a source read: what is asked of it, and which bad rows stop the run."""

import contextlib
import functools
import itertools
import math
import operator
import threading
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from stream_bayes.config.model import ModelSettings
from stream_bayes.config.run import Config
from stream_bayes.errors import ConfigError, InputError
from stream_bayes.inputs.batch import Needs, Refusal
from stream_bayes.inputs.derive import ARRIVAL, Derivation
from stream_bayes.inputs.extract import Extracted, Extractor
from stream_bayes.sources.base import Source
from stream_bayes.sources.derived import DerivedSource
from stream_bayes.support.types import State

FROM_THE_START: State = {"position": None, "models": {}}


def make_extractor(
    config: Config, name: str, state: State | None = None, model: ModelSettings | None = None
) -> Extractor:
    model = model or config.model
    # Several replays can be interleaved by time only if each is in time order.
    roles = model.roles(in_time_order=_is_interleaved(config, model) and not config.live)
    source = config.sources[name]
    roles = replace(
        roles,
        weight=1.0 if roles.weight and not source.weighted else roles.weight,
        period=_shortest_period(config, model) if source.future_times == "refuse" else None,
        source_name=name if config.source_is_key else None,
        source_column=source.source_column,
        live=source.live,
        max_delay=source.max_delay,
        missing=source.missing,
        decimal=getattr(source, "decimal", None),
        refuse_shares=model.trials is not None and not source.partial_credit,
    )
    return Extractor(roles, source.where, state)


def extractors_for(config: Config, name: str, resume: State) -> dict[str, Extractor]:
    return {
        model: make_extractor(config, name, resume["models"].get(model, {}).get("extractor"), each)
        for model, each in config.each_model.items()
    }


def needs_of(extractors: dict[str, Extractor]) -> Needs:
    return functools.reduce(operator.or_, (extractor.needs for extractor in extractors.values()))


def make_derivation(config: Config, name: str, wanted: Needs) -> Derivation:
    source = config.sources[name]
    played_back = source.type == "recording"  # it has kept the times of arrival
    derivation = Derivation(
        source.derive, wanted, source.missing, arrives=source.live and not played_back
    )
    if ARRIVAL in derivation.needs.columns and not played_back:
        raise ConfigError(
            f"the model needs a `time` column: source {name!r} is no live feed, so its rows have "
            "no time of arrival"
        )
    return derivation


def open_source(config: Config, name: str, wanted: Needs, *, checkpointed: bool) -> Source:
    """A source whose batches have the `wanted` columns, derived ones among them."""
    derivation = make_derivation(config, name, wanted)
    source = config.sources[name].open(derivation.needs, checkpointed=checkpointed)
    return DerivedSource(source, derivation) if derivation.adds_columns else source


def _is_interleaved(config: Config, model: ModelSettings) -> bool:
    """Whether the rows of several sources must come in one order of time."""
    return len(config.sources) > 1 or (config.source_is_key and model.audit is not None)


def _shortest_period(config: Config, settings: ModelSettings) -> float | None:
    """The shortest duration that times drive, in seconds. It is infinite if only the order of
    times matters, and None if they are mere labels."""
    model = settings.model()
    periods = (model.span if model.timed else None, settings.count_per, config.expire_after)
    ordered = model.memory != "all" or _is_interleaved(config, settings) or settings.changes
    return min(filter(None, periods), default=math.inf if ordered else None)


def first_to_stop_at(config: Config, name: str, refusals: list[Refusal]) -> Refusal | None:
    source = config.sources[name]
    if not config.skips_bad_rows(source):
        return next(iter(refusals), None)
    was_asked = source.on_error or config.on_error
    return None if was_asked else next(filter(source.stops_by_default, refusals), None)


def stop_at_bad_row(config: Config, name: str, refusals: list[Refusal]) -> None:
    if refusal := first_to_stop_at(config, name, refusals):
        raise InputError(
            f"{refusal}. To pass over bad rows and keep them in a file, set "
            "`on_error: skip` (for `fit`, --on-error skip)."
        )


def try_first_rows(config: Config, name: str, resume: State | None = None) -> None:
    """Read the first batch of a source, if that takes nothing from it."""
    resume = resume or FROM_THE_START
    settings, extractors = config.sources[name], extractors_for(config, name, resume)
    if not (settings.live or settings.type == "stdin" or any(map(Path.is_fifo, settings.inputs()))):
        source = open_source(config, name, needs_of(extractors), checkpointed=False)
        with contextlib.closing(source):
            for batch in itertools.islice(source.batches(resume["position"], threading.Event()), 1):
                extracted = [each.extract(batch, "later") for each in extractors.values()]
                stop_at_bad_row(config, name, refusals_in(extracted))


def refusals_in(extracted: Collection[Extracted]) -> list[Refusal]:
    """Each row once, however many models refused it."""
    rows: dict[tuple[str, int, str], Refusal] = {}
    if len(extracted) == 1:
        return next(iter(extracted)).refusals
    for refusal in (refusal for each in extracted for refusal in each.refusals):
        rows.setdefault((refusal.origin, refusal.line, refusal.row), refusal)
    return sorted(rows.values(), key=operator.attrgetter("line"))
