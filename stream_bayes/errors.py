"""The errors that a user can cause, and fix from the message alone."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType

from stream_bayes.support.text import redact


class StreamBayesError(ValueError):
    """The command line shows one of these as a short message, with no traceback."""

    def __str__(self) -> str:
        return redact(super().__str__())


class ConfigError(StreamBayesError):
    """A setting is wrong, or settings contradict each other."""


class InputError(StreamBayesError):
    """Data cannot be read, or holds a value that cannot be."""


class RowError(InputError):
    """A value that cannot be, at an index of a batch. `part` is value, size, weight or time."""

    def __init__(self, index: int, part: str, reason: str) -> None:
        super().__init__(index, part, reason)
        self.index, self.part, self.reason = index, part, reason

    def __str__(self) -> str:
        return f"at index {self.index}: {self.reason}"


class ChangedFileError(InputError):
    """A file no longer starts with the rows that were read from it."""


class OutputError(StreamBayesError):
    """Results cannot be written."""


class StateError(StreamBayesError):
    """A saved state or checkpoint is damaged, in use, or belongs to another model."""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choices, or lists some when none is near."""
    known = list(choices)
    if near := difflib.get_close_matches(name, known) or difflib.get_close_matches(
        name.lower(), known
    ):
        return f"Did you mean {' or '.join(map(repr, near))}?"
    return f"Choose from: {', '.join(known[:30])}{', ...' if len(known) > 30 else ''}."


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConfigError(
            f"This needs the '{extra}' extra ({error}). "
            f'In your copy of stream-bayes, run: pip install ".[{extra}]"'
        ) from error
