"""The JSON Schema of a config, with every type of source, sink and analysis spelled out."""

from typing import Any

from pydantic.json_schema import models_json_schema

from stream_bayes.analysis import STAGES
from stream_bayes.config.run import Config
from stream_bayes.sinks import SINKS
from stream_bayes.sources import SOURCES
from stream_bayes.support.registry import Registry


def json_schema() -> dict[str, Any]:
    parts = [r[name] for r in (SOURCES, SINKS, STAGES) for name in r.names]
    _, bundle = models_json_schema([(model, "validation") for model in (Config, *parts)])
    definitions = bundle["$defs"]
    schema = definitions.pop("Config")
    properties = schema["properties"]
    for base in ("SourceSettings", "SinkSettings", "StageSettings"):
        definitions.pop(base, None)

    def reference(model: type) -> dict[str, Any]:
        return {"$ref": f"#/$defs/{model.__name__}"}

    def by_type(registry: Registry[Any]) -> dict[str, Any]:
        for name in registry.names:
            definitions[registry[name].__name__]["properties"]["type"] = {"const": name}
        return {"oneOf": [reference(registry[name]) for name in registry.names]}

    properties["sources"]["additionalProperties"] = by_type(SOURCES)
    properties["sinks"]["items"] = by_type(SINKS)
    for name in STAGES.names:
        rules = definitions[STAGES[name].__name__].get("properties", {}).get("rules")
        for owner in (properties, definitions["ModelSettings"]["properties"]):
            owner[name]["anyOf"] = [reference(STAGES[name]), rules or {"type": "boolean"}]
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        **schema,
        "title": "stream-bayes config",
        "patternProperties": {"^x-": {"description": "Ignored: a place for YAML anchors."}},
        "$defs": definitions,
    }
