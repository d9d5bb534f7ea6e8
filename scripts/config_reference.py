"""Writes docs/config-reference.md and docs/config.schema.json from the config models."""

import json
from pathlib import Path

from stream_bayes.analysis import STAGES
from stream_bayes.config.schema import json_schema
from stream_bayes.sinks import SINKS
from stream_bayes.sources import SOURCES
from stream_bayes.sources.base import SourceSettings

DOCS = Path(__file__).parents[1] / "docs"
INTRODUCTION = """# Config reference

Every key of a config. [Configs](config.md) explains how a config is read.
`python scripts/config_reference.py` writes this page from the config models.
"""


def table(title, definition, leave_out=()):
    lines = [f"\n## {title}\n", "| Key | Default | Meaning |", "|---|---|---|"]
    for key, field in definition.get("properties", {}).items():
        if key in leave_out:
            continue
        default = field.get("default")
        if isinstance(default, float) and field.get("type") == "string":
            default = f"{default:g}s"
        written = default if isinstance(default, str) else json.dumps(default)
        shown = "" if default in (None, "", [], {}) else f"`{written}`"
        shown = "required" if key in definition.get("required", ()) else shown
        options = field.get("anyOf", [field])
        choices = dict.fromkeys(str(c) for option in options for c in option.get("enum", ()))
        meaning = field["description"]
        if not all(f"`{choice}" in meaning for choice in choices):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        lines.append(f"| `{key}` | {shown} | {meaning} |")
    return "\n".join(lines if len(lines) > 3 else [lines[0], "No keys of its own."]) + "\n"


def pages():
    schema = json_schema()
    definitions = dict(schema["$defs"])
    shared = tuple(SourceSettings.model_fields)
    parts = [INTRODUCTION, table("Top level", schema)]
    parts.append(table("`model`", definitions.pop("ModelSettings"), STAGES.names))
    parts.append(table("Every source", SourceSettings.model_json_schema(), ["type"]))
    for title, registry, leave_out in [
        ("Source `{}`", SOURCES, shared),
        ("Sink `{}`", SINKS, ["type"]),
        ("`{}`", STAGES, []),
    ]:
        for name in registry.names:
            definition = definitions.pop(registry[name].__name__)
            parts.append(table(title.format(name), definition, leave_out))
    parts.append(table("`engine`", definitions.pop("EngineSettings")))
    parts += [table(name.removesuffix("Settings"), rest) for name, rest in definitions.items()]
    return {
        DOCS / "config-reference.md": "".join(parts),
        DOCS / "config.schema.json": json.dumps(schema, indent=1) + "\n",
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
