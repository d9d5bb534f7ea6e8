"""A whole config, and loading one with each mistake traced to its line."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, PlainValidator, ValidationError, ValidationInfo, model_validator
from pydantic_core import ErrorDetails

from stream_bayes.analysis import STAGES
from stream_bayes.analysis.base import StageSettings
from stream_bayes.config.document import Document, read_yaml
from stream_bayes.config.engine import EngineSettings
from stream_bayes.config.model import ModelSettings
from stream_bayes.config.paths import reads, refuse_overwriting
from stream_bayes.errors import ConfigError
from stream_bayes.sinks import SINKS
from stream_bayes.sinks.base import SinkSettings
from stream_bayes.sources import SOURCES
from stream_bayes.sources.base import SourceSettings
from stream_bayes.support.registry import Registry
from stream_bayes.support.settings import ConfigPath, Count, Seconds, Settings
from stream_bayes.table.keys import MOST_KEYS
from stream_bayes.table.rows import FUSED

_MOST_SOURCES = 250
_MOST_PROBLEMS = 5


def _by_type(registry: Registry[Any]) -> PlainValidator:
    def validate(data: object, info: ValidationInfo) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("type"), str):
            raise ConfigError(f"needs a `type`, one of {', '.join(registry.names)}")
        return registry[data["type"]].model_validate(data, context=info.context)

    return PlainValidator(validate)


def _stage(data: object, info: ValidationInfo) -> StageSettings | None:
    switch = str(data).lower() if isinstance(data, str | bool) else None
    if data is None or switch in ("false", "no", "off"):
        return None
    if switch in ("true", "yes", "on"):
        data = {}
    data = {"rules": data} if isinstance(data, list) else data
    return STAGES[str(info.field_name)].model_validate(data, context=info.context)


Section = Annotated[StageSettings | None, PlainValidator(_stage)]


class Config(Settings):
    sources: dict[str, Annotated[SourceSettings, _by_type(SOURCES)]] = Field(
        min_length=1,
        max_length=_MOST_SOURCES,
        description="Where rows come from, by name. Each source has posteriors of its own.",
    )
    model: ModelSettings = Field(description="What is estimated, and from which columns.")
    sinks: list[Annotated[SinkSettings, _by_type(SINKS)]] = Field(
        [{"type": "console"}],
        validate_default=True,
        description="Where posterior rows go.",
    )
    on_error: Literal["stop", "skip"] | None = Field(
        None, description="What a bad row does. By default it stops a replay, and not a live feed."
    )
    rejects: ConfigPath | None = Field(
        None,
        description="The file for skipped rows, `.jsonl` or `.csv`. By default it stands beside "
        "the first output, or else the config, with the ending `.rejects.jsonl`.",
    )
    checkpoint: ConfigPath | None = Field(
        None, description="A folder for the run's state, so that the next run goes on from it."
    )
    checkpoint_every: Seconds = Field(
        "1s",
        validate_default=True,
        description="The least time between checkpoints. A large state is saved less often.",
    )
    save: ConfigPath | None = Field(
        None, description="A file for the final state, for `merge`, `show`, `load` or `start_from`."
    )
    start_from: ConfigPath | None = Field(
        None, description="A saved state to begin with, unless there is a checkpoint to resume."
    )
    expire_after: Seconds | None = Field(
        None, description="Forget keys idle this long, by the `time` column if there is one."
    )
    max_keys: Annotated[Count, Field(le=MOST_KEYS)] | None = Field(
        None,
        description="Stop with a message, and not for lack of memory, past this many keys. By "
        "default 20 million, or as many as fit in 4 GB with the state of their analyses.",
    )
    learn_prior: Section = Field(None, description="Fit the prior across the keys.")
    changes: Section = Field(None, description="Detect change points.")
    anomalies: Section = Field(None, description="Score each row, and flag unusual episodes.")
    compare: Section = Field(None, description="Compare keys or sources with each other.")
    audit: Section = Field(None, description="Audit the sources against a trusted one.")
    alerts: Section = Field(None, description="Rules that fire once per episode.")
    engine: EngineSettings | None = Field(None, description="Run on Spark, not in this process.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if FUSED in self.sources:
            raise ConfigError(f"a source cannot be called {FUSED!r}: an audit's rows are")
        if any(not path.name for sink in self.sinks for path in sink.outputs()):
            raise ConfigError("an output needs the name of a file")
        if sum(source.type == "stdin" for source in self.sources.values()) > 1:
            raise ConfigError("only one source can read standard input")
        if self.expire_after and not self.model.by:
            raise ConfigError("`expire_after` forgets keys, and the model has no `by`")
        if self.expire_after and not (self.model.time or self.live):
            raise ConfigError("in a replay, `expire_after` needs a `time` column")
        return self

    @property
    def live(self) -> bool:
        return any(source.live for source in self.sources.values())

    @property
    def endless(self) -> bool:
        return any(source.endless for source in self.sources.values())

    @property
    def inputs(self) -> list[Path]:
        return [path for source in self.sources.values() for path in source.inputs()]

    @property
    def outputs(self) -> list[Path]:
        records = (source.record for source in self.sources.values())
        others = (self.rejects if self.skips_any else None, self.save, self.checkpoint, *records)
        return [path for sink in self.sinks for path in sink.outputs()] + list(filter(None, others))

    @property
    def skips_any(self) -> bool:
        return any(map(self.skips_bad_rows, self.sources.values()))

    @property
    def stages(self) -> dict[str, StageSettings]:
        return {name: stage for name in STAGES.names if (stage := getattr(self, name))}

    @property
    def analyses(self) -> dict[str, StageSettings]:
        """The stages that a stored state is bound to. A rule may be tuned between runs."""
        return {name: stage for name, stage in self.stages.items() if name != "alerts"}

    def skips_bad_rows(self, source: SourceSettings) -> bool:
        return (source.on_error or self.on_error or source.default_on_error) == "skip"


def load_config(config: str | os.PathLike[str] | Mapping[str, Any], home: str = "run") -> Config:
    """A mapping's relative paths start at the working folder, and `home` names its rejects."""
    if isinstance(config, Mapping):
        document, path = Document("", dict(config)), Path(home)
    else:
        document, path = read_yaml(Path(config)), Path(config)
    if not isinstance(document.data, dict):
        raise ConfigError(f"{document.name} is not a config: it needs `sources` and `model`")
    data = {key: value for key, value in document.data.items() if not str(key).startswith("x-")}
    try:
        loaded = Config.model_validate(data, context={"folder": path.parent})
    except ValidationError as error:
        problems = [_problem(details, document) for details in error.errors()[:_MOST_PROBLEMS]]
        raise ConfigError("\n".join(problems)) from None
    if not loaded.rejects:
        beside = next((output for sink in loaded.sinks for output in sink.outputs()), path)
        rejects = beside.with_name(f"{beside.stem}.rejects.jsonl")
        if any(reads(pattern, rejects) for pattern in loaded.inputs):
            rejects = rejects.with_suffix(".csv")
        loaded = loaded.model_copy(update={"rejects": rejects})
    if document.name:
        refuse_overwriting([path], [p for p in loaded.outputs if p != loaded.checkpoint])
    return loaded


def _problem(details: ErrorDetails, document: Document) -> str:
    place, context = details["loc"], details.get("ctx", {})
    if details["type"] == "unknown_key":
        place = (*place, context["key"])
    if document.lines.get(place[:1]) and "rules" in place[1:2] and place[:2] not in document.lines:
        place = (place[0], *place[2:])  # the rules were given as a bare list
    message = str(context.get("error", details["msg"])).replace("Input should", "should")
    if details["type"] == "missing":
        message = "is missing"
    elif details["type"] in ("model_type", "dict_type"):
        message = "should be a mapping of keys to values"
    elif details["input"] is None:
        message = "has no value"
    # Pydantic names each alternative of a union as though it were a key.
    keys = ".".join(str(key) for key in place if "[" not in str(key))
    return ": ".join(filter(None, (document.locate(place), keys, message)))
