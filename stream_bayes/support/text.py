"""Making text fit to show or store: no secrets and no control characters."""

import hashlib
import json
import logging
import re
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")

# A value as short as "1" would garble every message, and is no secret.
_SHORTEST_SECRET = 4
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_secrets: dict[str, str] = {}


def keep_secret(name: str, value: str) -> str:
    """Have `redact` show this environment variable's name wherever its value appears. Returns
    what is shown."""
    if len(value) < _SHORTEST_SECRET:
        return value
    if not _secrets:
        _redact_our_log_records()
    for spelling in (repr(value)[1:-1], value):
        _secrets.pop(spelling, None)  # the latest comes last
        _secrets[spelling] = f"${{{name}}}"
    return _secrets[value]


def _redact_our_log_records() -> None:
    # A logger's filters don't reach its children, and the handlers may be an application's own.
    make_record = logging.getLogRecordFactory()

    def make_redacted(*arguments: object, **options: object) -> logging.LogRecord:
        record = make_record(*arguments, **options)
        if str(record.name).startswith("stream_bayes"):
            record.msg, record.args = redact(record.getMessage()), ()
        return record

    logging.setLogRecordFactory(make_redacted)


def redact(text: str) -> str:
    for value in sorted(_secrets, key=len, reverse=True):
        text = text.replace(value, _secrets[value])
    return text


def reveal(text: str) -> str:
    """Undoes `redact`, with the values that the variables have now."""
    for value, shown in reversed(_secrets.items()):
        text = text.replace(shown, value)
    return text


def masked(name: str) -> str:
    """A name fit to store. Its digest still identifies it when the variables have changed."""
    shown = redact(name)
    return name if shown == name or "\0" in name else f"{shown}\0{digest(name)}"


def unmasked(stored: Iterable[str], candidates: Iterable[str]) -> list[str]:
    """Undoes `masked`. A name stays masked unless it is a candidate, or `reveal` gives it."""
    stored = list(stored)
    if not (hidden := [reveal(without_digest(name)) for name in stored if "\0" in name]):
        return stored
    known = {digest(name): name for name in (*candidates, *hidden)}
    return [known.get(name.partition("\0")[2], name) for name in stored]


def without_digest(name: str) -> str:
    return name.partition("\0")[0]


def masked_keys(by_name: Mapping[str, T]) -> dict[str, T]:
    return {masked(name): value for name, value in by_name.items()}


def unmasked_keys(stored: Mapping[str, T], candidates: Iterable[str]) -> dict[str, T]:
    return dict(zip(unmasked(stored, candidates), stored.values(), strict=True))


def digest(settings: object) -> str:
    """Tells settings apart without storing them: they may hold secrets."""
    return hashlib.sha256(json.dumps(settings, sort_keys=True, default=str).encode()).hexdigest()


def printable(text: str, width: int | None = None) -> str:
    r"""One line that cannot steer a terminal, cut to `width` characters.

    >>> print(printable("a\x1b[2Jb"), printable("abcdefgh", 5))
    a\x1b[2Jb abcd…
    """
    text = _CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)
    return text if width is None or len(text) <= width else text[: width - 1] + "…"


def first_line(error: BaseException, width: int = 200) -> str:
    """Libraries follow the reason for an error with lines of context, which a message omits."""
    return printable(str(error).partition("\n")[0], width)
