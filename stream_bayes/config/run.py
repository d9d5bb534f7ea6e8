"""A whole config, and loading one with each mistake traced to its line."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    Field,
    PlainValidator,
    PrivateAttr,
    ValidationError,
    ValidationInfo,
    model_validator,
)
from pydantic_core import ErrorDetails

from stream_bayes.config.analyses import Sections
from stream_bayes.config.document import Document, read_yaml
from stream_bayes.config.engine import EngineSettings
from stream_bayes.config.model import ModelSettings
from stream_bayes.config.paths import reads, refuse_overwriting
from stream_bayes.errors import ConfigError, suggestion
from stream_bayes.sinks import SINKS
from stream_bayes.sinks.base import SinkSettings
from stream_bayes.sources import SOURCES
from stream_bayes.sources.base import SourceSettings
from stream_bayes.support.registry import Registry
from stream_bayes.support.settings import ConfigPath, Count, Seconds
from stream_bayes.table.keys import MOST_KEYS
from stream_bayes.table.rows import FUSED

if TYPE_CHECKING:
    from stream_bayes.analysis.alerts.rules import Rule

_MOST_SOURCES = 250
_MOST_MODELS = 100
_MOST_PROBLEMS = 5


def _by_type(registry: Registry[Any]) -> PlainValidator:
    def validate(data: object, info: ValidationInfo) -> Any:
        if not isinstance(data, dict) or not isinstance(data.get("type"), str):
            raise ConfigError(f"needs a `type`, one of {', '.join(registry.names)}")
        return registry[data["type"]].model_validate(data, context=info.context)

    return PlainValidator(validate)


class Config(Sections):
    sources: dict[str, Annotated[SourceSettings, _by_type(SOURCES)]] = Field(
        min_length=1,
        max_length=_MOST_SOURCES,
        description="Where rows come from, by name. Each source has posteriors of its own.",
    )
    lone_model: ModelSettings | None = Field(
        None, alias="model", description="What is estimated, and from which columns."
    )
    models: dict[str, ModelSettings] | None = Field(
        None,
        min_length=1,
        max_length=_MOST_MODELS,
        description="In place of `model`: several by name, which share one read of the sources.",
    )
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
    engine: EngineSettings | None = Field(None, description="Run on Spark, not in this process.")
    _name: str = PrivateAttr("")  # of its file

    @model_validator(mode="after")
    def _check(self) -> Self:
        if FUSED in self.sources:
            raise ConfigError(f"a source cannot be called {FUSED!r}: an audit's rows are")
        if any(not path.name for sink in self.sinks for path in sink.outputs()):
            raise ConfigError("an output needs the name of a file")
        if sum(source.type == "stdin" for source in self.sources.values()) > 1:
            raise ConfigError("only one source can read standard input")
        self._check_models()
        for rule in self.source_rules:
            rule.check_source(list(self.sources))
        keyed = [model for model in self.each_model.values() if model.by]
        if self.expire_after and not keyed:
            raise ConfigError("`expire_after` forgets keys, and the model has no `by`")
        if self.expire_after and not (self.live or all(model.time for model in keyed)):
            raise ConfigError("in a replay, `expire_after` needs a `time` column")
        return self

    def _check_models(self) -> None:
        if bool(self.lone_model) == bool(self.models):
            raise ConfigError("give either `model`, or several by name under `models`")
        names = list(self.models or ())
        for name in names:
            if not re.fullmatch(r"\w[^\x00-\x1f]*", name):
                raise ConfigError(f"a model's name begins with a letter or digit, unlike {name!r}")
        for sink in self.sinks:
            for name in set(sink.model or ()) - set(names):
                hint = suggestion(name, names) if names else "Only `models` gives names."
                raise ConfigError(f"the {sink.type} sink's model {name!r} doesn't exist. {hint}")

    @property
    def each_model(self) -> dict[str, ModelSettings]:
        """By name, which is empty for `model`. Each has the analyses at the top of the config,
        unless it has that section itself."""
        models = {"": self.lone_model} if self.lone_model else self.models or {}
        return {name: self._with_sections(model) for name, model in models.items()}

    def _with_sections(self, model: ModelSettings) -> ModelSettings:
        sections: dict[str, Any] = {
            k: v for k, v in self.stages.items() if k not in model.model_fields_set
        }
        if self.compare and model.compare:  # a metric's own `best` must not cost it the `control`
            own = model.compare.model_dump(exclude_unset=True)
            sections["compare"] = self.compare.model_copy(update=own)
        if self.alerts or model.alerts:
            from stream_bayes.analysis.alerts.stage import section_of_model

            inherits = "alerts" in sections or not self.models
            sections["alerts"] = section_of_model(self.alerts, model.alerts, inherits=inherits)
        return model.model_copy(update=sections)

    @property
    def source_rules(self) -> tuple["Rule", ...]:
        return tuple(rule for rule in getattr(self.alerts, "rules", ()) if rule.on_sources)

    @property
    def model(self) -> ModelSettings:
        """The only model, for callers that do not support several."""
        (model,) = self.each_model.values()
        return model

    def without(self, *settings: str) -> Self:
        """With these settings unset, in each model too."""
        unset = dict.fromkeys(settings)
        own = dict.fromkeys(unset.keys() & Sections.model_fields.keys())
        models = {name: model.model_copy(update=own) for name, model in (self.models or {}).items()}
        lone = self.lone_model and self.lone_model.model_copy(update=own)
        return self.model_copy(update=unset | {"lone_model": lone, "models": models or None})

    @property
    def title(self) -> str:
        """Its file's name and that of its data, if it reads one file; or else its sources."""
        read = (path for source in self.sources.values() for path in source.inputs())
        files = [path.name for path in read if path.stem != self._name]
        parts = [self._name, *files * (len(files) == 1)]
        return ": ".join(filter(None, parts)) or ", ".join(self.sources)

    @property
    def live(self) -> bool:
        return any(source.live for source in self.sources.values())

    @property
    def endless(self) -> bool:
        return any(source.endless for source in self.sources.values())

    @property
    def max_delay(self) -> float:
        """How late a row of any source may be, in seconds."""
        return max(source.max_delay for source in self.sources.values())

    @property
    def inputs(self) -> list[Path]:
        stages = (stage for model in self.each_model.values() for stage in model.stages.values())
        paths = [path for source in self.sources.values() for path in source.inputs()]
        return paths + [path for stage in stages for path in stage.inputs()]

    @property
    def source_is_key(self) -> bool:
        return any(source.source_column for source in self.sources.values())

    @property
    def outputs(self) -> list[Path]:
        records = (source.record for source in self.sources.values())
        others = (self.rejects if self.skips_any else None, self.save, self.checkpoint, *records)
        return [path for sink in self.sinks for path in sink.outputs()] + list(filter(None, others))

    @property
    def skips_any(self) -> bool:
        return any(map(self.skips_bad_rows, self.sources.values()))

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
        loaded._name = path.stem
        refuse_overwriting([path], [p for p in loaded.outputs if p != loaded.checkpoint])
    return loaded


def _problem(details: ErrorDetails, document: Document) -> str:
    place, context = details["loc"], details.get("ctx", {})
    if details["type"] == "unknown_key":
        place = (*place, context["key"])
    if "rules" in place and place[: (at := place.index("rules")) + 1] not in document.lines:
        place = (*place[:at], *place[at + 1 :]) if document.lines else place  # a bare list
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
