"""Conditions such as `status >= 500 and method != HEAD`, for `value` and `where`.

They look like SQL, but Polars' SQL cannot read them. It takes `info` and "agree" for columns and
`4xx` for the number 4, refuses a name with spaces, and opens any file that a subquery names.
"""

import logging
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from stream_bayes.errors import ConfigError
from stream_bayes.inputs.comparisons import Comparison, NumberComparison, TextComparison
from stream_bayes.rules.numbers import NumberReader
from stream_bayes.support.text import printable
from stream_bayes.support.types import Flags, Floats

logger = logging.getLogger(__name__)

Where = dict[str, tuple[str, ...]] | str | Sequence[str] | None

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
_QUOTED = r""""[^"]*"|'(?:[^']|'')*'|“[^“]*?”|‘[^‘]*?’|["'“‘][^"'“‘]*["'”’]"""
_CONSTANT = rf"{_QUOTED}|[-+]?[$€£¥]?[\d.]+%?|{_NUMBER}|[\w/][\w./:@+-]*"
# These two are compiled on first use, which spares a run that has no condition.
_COMPARISON = rf"""(?x)\s*(?:`(?P<quoted>[^`]+)`|(?P<column>[^<>=!`]+?))
    (?:\s*(?P<sign>[=!<>]=|<>|[=<>])\s*(?P<constant>{_CONSTANT})
      |\s(?P<negated>(?i:not)\s+)?(?i:in)\s*[(\[](?P<list>(?>\s*(?:{_CONSTANT})\s*(?:,|(?=[)\]])))+)[)\]])
    (?=\s*(?:\Z|\))|(?:(?<=[)"'”’])|\s+)(?i:and|or)\b)"""
_LISTED = rf"\s*({_CONSTANT})\s*(?:,|\Z)"
# `Not sure == yes` is about a column called Not sure.
_NOT = re.compile(r"\s*(?:(?:not|NOT)\s+(?![\s<>=!])|(?i:not)\s*(?=[(`]))")
_OPEN, _CLOSE = re.compile(r"\s*\("), re.compile(r"\s*\)")
_JOINS = {word: re.compile(rf"\s*{word}\b", re.IGNORECASE) for word in ("or", "and")}
_NAME_WITH_UNIT = re.compile(r"[^<>=!`()]+ in \((?![1-5]xx)[^\W\d][\w/]*\)\s*")  # Weight in (kg)
# A status or a method that is spelt right, and that a healthy site may not see for hours.
_HTTP = re.compile(r"[>=]=? '?([1-5][\dx]{2}|GET|HEAD|POST|PUT|PATCH|DELETE|OPTIONS)'?")
_DEEPEST = 30
_HOW = (
    "Compare columns with values, as in: status >= 500 and method not in (HEAD, 'NO OP'). "
    "If it is a column's name, put it in backticks."
)


@dataclass(frozen=True)
class _Not:
    part: "_Node"


@dataclass(frozen=True)
class _Joined:
    word: str  # and, or
    parts: list["_Node"]


_Node = Comparison | _Not | _Joined


@dataclass
class Outcome:
    """1 where a condition holds, 0 where not and NaN where unknown."""

    holds: Floats
    # A column, the rows that are unknown because its cell is no number, and why that cell is not.
    faults: list[tuple[str, Flags, Callable[[str], str]]] = field(default_factory=list)


def _evaluate(
    node: _Node,
    rows: Flags,
    cells: Callable[[str], pl.Series],
    reader: Callable[[str], NumberReader],
    outcome: Outcome,
) -> Floats:
    if isinstance(node, TextComparison):
        return node.test(cells(node.column))
    if isinstance(node, NumberComparison):
        numbers = reader(node.column)
        numbers.expect(node.unit)
        holds, bad = node.test(cells(node.column), rows, numbers)
        if bad.any():
            outcome.faults.append((node.column, bad, numbers.objection))
        return holds
    if isinstance(node, _Not):
        return 1 - _evaluate(node.part, rows, cells, reader, outcome)
    # As in SQL, one false part decides an `and` even if another is unknown.
    deciding = float(node.word == "or")
    decided, unknown = np.zeros((2, len(rows)), bool)
    for part in node.parts:
        holds = _evaluate(part, rows & ~decided, cells, reader, outcome)
        decided |= holds == deciding
        unknown |= np.isnan(holds)
    return np.where(decided, deciding, np.where(unknown, np.nan, 1 - deciding))


class Condition:
    def __init__(self, root: _Node) -> None:
        self._root = root
        self.comparisons = _comparisons(root)
        self.columns = list(dict.fromkeys(each.column for each in self.comparisons))

    def test(
        self,
        cells: Callable[[str], pl.Series],
        rows: Flags | None = None,
        reader: Callable[[str], NumberReader] = lambda _: NumberReader(),
    ) -> Outcome:
        """`cells` and `reader` take a column's name. Only `rows` may settle a column's unit."""
        outcome = Outcome(np.empty(0))
        rows = np.ones(len(cells(self.columns[0])), bool) if rows is None else rows
        outcome.holds = _evaluate(self._root, rows, cells, reader, outcome)
        for _, bad, _ in outcome.faults:
            bad &= np.isnan(outcome.holds)
        return outcome

    def warn_of_unmatched(self, *, live: bool = False) -> None:
        """A constant that no row has had may be a rare event, or a typing mistake."""
        for each in self.comparisons:
            doubtful = [test for test in each.unmatched if not (live and _HTTP.fullmatch(test))]
            if doubtful and (occurred := each.occurred()):
                asked = " or ".join(f"{each.column} {test}" for test in doubtful[:5])
                logger.warning(
                    "No row matched %s. Values that did occur: %s.", printable(asked), occurred
                )


def _comparisons(node: _Node) -> list[Comparison]:
    if isinstance(node, _Joined):
        return [each for part in node.parts for each in _comparisons(part)]
    return _comparisons(node.part) if isinstance(node, _Not) else [node]


class _Parser:
    """Each step gives what it read and where that ends, or None."""

    def __init__(self, text: str) -> None:
        self._text = text

    def joined(self, at: int, depth: int, word: str = "or") -> tuple[_Node, int] | None:
        parts = []
        while found := self.joined(at, depth, "and") if word == "or" else self._single(at, depth):
            parts.append(found[0])
            if not (join := _JOINS[word].match(self._text, found[1])):
                return parts[0] if len(parts) == 1 else _Joined(word, parts), found[1]
            at = join.end()
        return None

    def _single(self, at: int, depth: int) -> tuple[_Node, int] | None:
        text, negated = self._text, False
        if depth > _DEEPEST:
            raise ConfigError(f"A condition can have brackets {_DEEPEST} deep at most.")
        while word := _NOT.match(text, at):
            at, negated = word.end(), not negated
        found = self._bracketed(at, depth) or self._comparison(at, depth)
        return found and (_Not(found[0]) if negated else found[0], found[1])

    def _bracketed(self, at: int, depth: int) -> tuple[_Node, int] | None:
        opening = _OPEN.match(self._text, at)
        inner = opening and self.joined(opening.end(), depth + 1)
        if inner and (closing := _CLOSE.match(self._text, inner[1])):
            return inner[0], closing.end()
        return None

    def _comparison(self, at: int, depth: int) -> tuple[_Node, int] | None:
        if not (match := re.compile(_COMPARISON).match(self._text, at)):
            return None
        column = match["quoted"] or re.sub(r'\A"([^"]+)"\Z', r"\1", match["column"].strip())
        # A name may have brackets of its own, as `Quiz 1 (701)` and `a) Age` do.
        opened = column.count("(") - column.count(")")
        if not match["quoted"] and (not column or (opened and (depth or column[0] == "("))):
            return None
        if match["list"]:
            node = _one_of(column, re.findall(_LISTED, match["list"]))
            negated = bool(match["negated"])
        elif match["sign"] in ("==", "=", "!=", "<>"):
            node, negated = _one_of(column, [match["constant"]]), match["sign"] in ("!=", "<>")
        else:
            node, negated = _ordered(column, match["sign"], match["constant"]), False
        return _Not(node) if negated else node, match.end()


def _as_number(column: str, sign: str, constant: str) -> NumberComparison | None:
    reader = NumberReader()
    number = reader.read(pl.Series([constant]))[0].item()
    if np.isnan(number):
        return None
    return NumberComparison(column, sign, number, reader.unit, constant)


def _ordered(column: str, sign: str, constant: str) -> NumberComparison:
    if re.search(r"\d", constant) and (comparison := _as_number(column, sign, constant)):
        return comparison
    raise ConfigError(
        f"In the condition {f'{column} {sign} {constant}'!r}, {sign} needs a number on its right."
    )


def _one_of(column: str, constants: list[str]) -> _Node:
    """A word such as 7d is text here, since it is as likely to be a label as a duration."""
    numeric = rf"(?i){_NUMBER}%?|[-+]?[$€£¥][\d.]+|true|false"
    if all(re.fullmatch(numeric, constant) for constant in constants):
        parts: list[_Node] = [n for each in constants if (n := _as_number(column, "==", each))]
        if len(parts) == len(constants):
            return parts[0] if len(parts) == 1 else _Joined("or", parts)
    return TextComparison(column, map(_unquoted, constants))


def _unquoted(constant: str) -> str:
    if constant[0] == "'":
        return constant[1:-1].replace("''", "'")
    return constant[1:-1] if constant[0] in '"“‘' else constant


def _parse(text: str) -> _Node | None:
    if not re.search(r"[<>=(\[]", text):
        return None
    found = _Parser(text).joined(0, 0)
    return found[0] if found and not text[found[1] :].strip() else None


def parse_condition(text: str) -> Condition | None:
    """The condition that this text states, or None if it is a column's name."""
    if not _NAME_WITH_UNIT.fullmatch(text) and (root := _parse(text)):
        return Condition(root)
    if re.search(r"[=!<>]=|&&|\|\|", text) and not re.fullmatch(r"`[^`]+`|.*\?\s*", text):
        raise ConfigError(f"Cannot read the condition {text!r}. {_HOW}")
    return None


def parse_where(where: Where) -> Condition | None:
    """One condition that holds where all of these do."""
    parts: list[_Node] = []
    if isinstance(where, dict):
        parts += [TextComparison(column, choices) for column, choices in where.items()]
    elif where is not None:
        for text in [where] if isinstance(where, str) else where:
            if not (part := _parse(text)):
                raise ConfigError(f"`where` is not a condition: {text!r}. {_HOW}")
            parts.append(part)
    return Condition(parts[0] if len(parts) == 1 else _Joined("and", parts)) if parts else None
