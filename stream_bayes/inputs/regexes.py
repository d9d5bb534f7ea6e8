"""Regular expressions as Python and PCRE spell them, for the engine that Polars has."""

import re
from collections.abc import Collection

import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.support.text import printable

_TOKEN = re.compile(
    r"""(?sx) \\[pPxu]\{[^}]*\} | \\.
    | (?P<set>\[\^?+\]?+(?:\\.|\[:\^?\w+:\]|[^]\\])*+\])
    | \(\?(?:P?<(?P<name>\w[\w.]*)>|'(?P<quoted>\w[\w.]*)')
    | \(\?\#[^)]*\) | \{\d+,?\d*\} | \{,(?=\d+\}) | \{"""
)
_IN_A_SET = re.compile(r"(?s)\\.|\[:\^?\w+:\]|[\[&~]")
# Python and PCRE on the left, and the same in the engine's dialect on the right.
_RESPELT = {r"\Z": r"\z", r"\<": "<", r"\>": ">", "{": r"\{", "{,": "{0,"}


def group_names(pattern: str) -> list[str]:
    return [name for token in _TOKEN.finditer(pattern) if (name := _name(token))]


def checked_pattern(pattern: str) -> str:
    try:
        pl.Series([""]).str.contains(for_engine(pattern, group_names(pattern)))
    except pl.exceptions.PolarsError as error:
        why = re.search(r"^error: (.*)", str(error), re.MULTILINE)
        reason = printable(why[1] if why else str(error).partition("\n")[0])
        raise ConfigError(f"cannot be used as a regular expression: {reason}") from None
    if not group_names(pattern):
        raise ConfigError(r"needs a named group for each column, such as (?P<status>\d+)")
    return pattern


def _name(token: re.Match[str]) -> str | None:
    return token["name"] or token["quoted"]


def for_engine(pattern: str, wanted: Collection[str]) -> str:
    r"""Only the wanted groups capture.

    >>> print(for_engine(r"{(?'a'[^[]+) (?P<b>\d{,3})\Z", ["a"]))
    \{(?<a>[^\[]+) (?:\d{0,3})\z
    """

    def respell(token: re.Match[str]) -> str:
        if name := _name(token):
            return f"(?<{name}>" if name in wanted else "(?:"
        if token["set"]:  # within which the engine would take [, && and ~~ for operators
            inside = _IN_A_SET.sub(lambda m: m[0] if len(m[0]) > 1 else f"\\{m[0]}", token[0][1:])
            return f"[{inside}"
        return "" if token[0].startswith("(?#") else _RESPELT.get(token[0], token[0])

    return _TOKEN.sub(respell, pattern)
