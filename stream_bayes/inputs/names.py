"""Finding the columns that a config names among those that a file has."""

import difflib
import functools
import re
import unicodedata
from collections.abc import Iterable, Sequence

from stream_bayes.errors import InputError, suggestion
from stream_bayes.support.text import printable

STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")  # forms and word processors curl them
_LONGEST_SHOWN = 80


@functools.lru_cache(maxsize=4096)  # each of many small files has the same header
def plain_name(name: str) -> str:
    """
    >>> plain_name(" Student  ID") == plain_name("student_id")
    True
    """
    folded = unicodedata.normalize("NFKC", name).casefold().replace("\ufeff", "")
    folded = folded.translate(STRAIGHT_QUOTES)
    return re.sub(r"[\s_-]+", " ", folded.strip())


def find_columns(needed: Iterable[str], header: Sequence[str], origin: str) -> list[int]:
    """The place of each needed column. A name spelt exactly wins over one spelt alike."""
    plain = [plain_name(name) for name in header]
    places = []
    for name in needed:
        alike = plain_name(name)
        found = [place for place, other in enumerate(header) if other.strip() == name]
        found = found or [place for place, other in enumerate(plain) if other == alike]
        if not found:
            raise InputError(f"{printable(origin)} has no column {not_among(name, header)}")
        if len(found) > 1:
            raise InputError(
                f"{printable(origin)} has more than one column called '{printable(name)}' "
                f"(columns {found[0] + 1} and {found[1] + 1}). Rename one of them."
            )
        places.append(found[0])
    return places


def not_among(name: str, names: Iterable[str]) -> str:
    """The end of a message: the name that is absent, and the nearest that are there."""
    shown = [printable(other.strip(), _LONGEST_SHOWN) for other in names if other.strip()]
    by_plain = {plain_name(other): other for other in shown}
    alike = plain_name(name)
    near = difflib.get_close_matches(alike, by_plain)
    near = near or [other for other in by_plain if alike in re.split(r"\W+", other)][:3]
    like_tests = [by_plain[o] for o in by_plain if re.match(f"{re.escape(alike)} ?[<>=!]", o)]
    if like_tests:
        hint = f"To use the column '{like_tests[0]}', put it in backticks: `{like_tests[0]}`"
    elif near:
        hint = f"Did you mean {' or '.join(repr(by_plain[other]) for other in near)}?"
    else:
        hint = suggestion(name, shown) if shown else ""
    return f"'{printable(name)}'. {hint}".rstrip()
