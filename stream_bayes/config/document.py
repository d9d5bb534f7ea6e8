"""Reads YAML into plain values, with every scalar as typed and every key's line kept."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from stream_bayes.errors import ConfigError
from stream_bayes.support.text import keep_secret

MOST_BYTES = 1 << 20
MOST_DEPTH = 32
MOST_VALUES = 100_000  # once aliases are expanded
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)(?::-([^}]*))?\}")
_NULL, _MERGE = "tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"
Place = tuple[str | int, ...]


@dataclass
class Document:
    name: str
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)

    def locate(self, place: Place) -> str:
        """The file, and the line of this place or of the nearest one around it."""
        for length in range(len(place), 0, -1):
            if place[:length] in self.lines:
                return f"{self.name}, line {self.lines[place[:length]]}"
        return self.name


def read_yaml(path: Path, *, needs_variables: bool = True) -> Document:
    """Unless it `needs_variables`, a `${VARIABLE}` that is not set stays as it was typed."""
    try:
        with path.open("rb") as file:
            content = file.read(MOST_BYTES + 1)
        if len(content) > MOST_BYTES:
            raise ConfigError(f"{path} is over 1 MiB, too large for a config. Is it a data file?")
        root = yaml.compose(content, yaml.SafeLoader)
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested more than {MOST_DEPTH} deep") from None
    except yaml.MarkedYAMLError as error:
        # Not the library's own message, which quotes the line and so perhaps a password.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = ", ".join(filter(None, (error.context, error.problem)))
        hint = " Indent with spaces, not tabs." if r"'\t'" in problem else ""
        if "\N{NO-BREAK SPACE}".encode() in content:
            hint += " The file has no-break spaces, as text pasted from a page does. Retype them."
        raise ConfigError(f"{path}, line {line}: not valid YAML ({problem}).{hint}") from None
    except yaml.YAMLError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    document = Document(str(path))
    document.data = None if root is None else _Builder(document, needs_variables).build(root, (), 0)
    return document


def _is_label(place: Place) -> bool:
    """An alert's name and a view's title are only ever shown or stored, so need no secret."""
    match place:
        case ("sinks", int(), "title") | (*_, "alerts" | "rules", int(), "name"):
            return True
    return False


class _Builder:
    def __init__(self, document: Document, needs_variables: bool) -> None:
        self._document, self._needs_variables = document, needs_variables
        self._values = 0

    def build(self, node: yaml.Node, place: Place, depth: int) -> Any:
        self._values += 1
        if self._values > MOST_VALUES:
            raise self._error(node, f"the config expands to more than {MOST_VALUES:,} values")
        if depth > MOST_DEPTH:
            raise self._error(node, f"the config is nested more than {MOST_DEPTH} deep")
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place, depth)
        if isinstance(node, yaml.SequenceNode):
            for index, item in enumerate(node.value):
                self._document.lines[*place, index] = item.start_mark.line + 1
            return [self.build(item, (*place, i), depth + 1) for i, item in enumerate(node.value)]
        if node.tag == _NULL:
            return None
        return _VARIABLE.sub(lambda match: self._variable(match, node, place), node.value)

    def _mapping(self, node: yaml.MappingNode, place: Place, depth: int) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if key.tag == _MERGE:
                for other in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(other, yaml.MappingNode):
                        raise self._error(key, "`<<` takes a mapping")
                    merged = self.build(other, place, depth + 1) | merged
            elif not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "a key must be plain text")
            elif key.value in own:
                first = self._document.lines[*place, key.value]
                hint = "Remove one, or merge the two."
                raise self._error(key, f"{key.value!r} is already set on line {first}. {hint}")
            else:
                self._document.lines[*place, key.value] = key.start_mark.line + 1
                own[key.value] = self.build(value, (*place, key.value), depth + 1)
        return merged | own

    def _variable(self, match: re.Match[str], node: yaml.Node, place: Place) -> str:
        escaped, name, default = match.groups()
        if escaped:
            return match[0][1:]
        if name in os.environ and (os.environ[name] or default is None):
            masked = keep_secret(name, os.environ[name])
            return masked if _is_label(place) else os.environ[name]
        if default is None and self._needs_variables:
            raise self._error(node, f"the environment variable {name} is not set")
        return match[0] if default is None else default

    def _error(self, node: yaml.Node, problem: str) -> ConfigError:
        return ConfigError(f"{self._document.name}, line {node.start_mark.line + 1}: {problem}")
