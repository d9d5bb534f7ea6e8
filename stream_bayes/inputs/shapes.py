"""What kinds of cell a table's row has: figures, words, units, questions and captions."""

import re
from enum import Enum, auto
from functools import cached_property

from stream_bayes.inputs.names import plain_name
from stream_bayes.rules.numbers import NO_NUMBER, TRUTH_WORDS

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = re.compile(
    rf"\d{{1,4}}([-/.])\d\d?\1\d|\d\d?:\d\d|\d\d?/\d\d?$|\d\d?[- ]{_MONTH}(?![a-z])"
    rf"|(?:[a-z]{{3,9}},? )?{_MONTH}[- ]\d",
    re.IGNORECASE,
)
_NUMBER = re.compile(
    r"[-+−–<>(]?[$€£¥]? ?-?[.,]?\d[\d.,'\s]*(?:[eE][-+]?\d+)?(?:[%$€£¥)]|[a-zµμ]{1,2}|[\d.hm]+s)?"
)
_UNIT = (
    r"[kmcµμunhdMG]?(?:m|g|s|l|Pa|V|A|W|Wh|Hz|J|N|B|bar|mol|S|ohm|Ω)|[°º] ?[CFK]?|deg(?:rees?)?"
    r"(?:[ _]?\w+)?|[CFKh%‰]|pp[mbt]|psi[ag]?|rpm|dB[Am]?|lu?x|lb|ft|mph|kph|knot|mmHg|NTU|PSU|bpm"
    r"|sec(?:ond)?|min(?:ute)?|hr|hour|day|yr|year|volt|amp|watt|met(?:er|re)|celsius|kelvin|byte"
    r"|percent|%RH|count|pt|point|mark|USD|EUR|GBP|[$€£¥]|UTC|GMT"
)
# What says something about a column, and is hardly ever a value in it.
_DESCRIPTION = re.compile(
    rf"(?:1/)?(?:{_UNIT})s?(?:\^?-?\d|[²³])?(?:[/·* ](?:{_UNIT})(?:\^?-?\d|[²³])?)*"
    r"|\[\D.*\]|\(\D.*\)|\{.*\}|.{8,}\?.*|[ymdh]{2,4}[-/.:][-/.: ymdhst]+"
    r"|units?:?|(?:out of |/ ?)\d+|\d+ (?:pts|points|marks)"
    r"|(?:open-ended )?response|.*please specify.*"
    r"|u?int(?:eger)?\d*|float\d*|double|numeric|number|str(?:ing)?|text|bool(?:ean)?|date(?:time)?",
    re.IGNORECASE | re.DOTALL,
)
_POINTS = r"(?:points?|pts|marks?|scores?|grades?|punkte|punktzahl|puntos|pontos|punti|punten)"
_MOST = (
    r"(?:max(?:imum|imale?|\.)?|total|full|available|perfect|highest|poss?ib(?:les?|ili)|possíveis"
    r"|mögliche)"
)
# Captions that no person or thing has as its name, and those that one might have.
_SURE_CAPTION = re.compile(
    rf"(?:{_MOST} )+(?:{_POINTS}(?: {_MOST})?|possible)|{_POINTS} (?:{_MOST}|value)|out of"
    rf"|answer key|due dates?|date due|(?:class|course) (?:average|avg|mean|median)(?: {_POINTS})?"
)
_CAPTION = re.compile(
    r"(?:(?:points|pts|marks|poss(?:ible)?|max(?:imum|imale?)?|out of|score|grade|note)\.? ?){2,4}"
    r"|points|pts|marks|possible|max(?:imum)?\.?|barème|baremo|満点|配点|满分|만점"
    r"|due|assigned|(?:\w+ )?dates?|deadline|weight(?:s|ing)?|factor|category|grading period"
    r"|(?:\w+ ){0,2}(?:average|avg\.?|mean|median)|units?|channel|serial(?: no\.?| number)?"
)
_MEASURES = re.compile(r"metric|measure|statistic|field|setting|parameter|variable|property|item")
_CODE = re.compile(r"[a-z]{1,3} ?\d+[a-z\d .]*")  # such as Q12_3


class Kind(Enum):
    BLANK = auto()
    NUMBER = auto()
    TIME = auto()
    TEXT = auto()


def _kind(cell: str) -> Kind:
    if cell.lower() in NO_NUMBER:
        return Kind.BLANK
    if _TIME.match(cell):
        return Kind.TIME
    return Kind.NUMBER if cell.lower() in TRUTH_WORDS or _NUMBER.fullmatch(cell) else Kind.TEXT


class Shape:
    """A row's cells, and the places of each kind. Places start at the first named column."""

    def __init__(self, cells: list[str], names: list[str]) -> None:
        self.names = names
        self.indented = bool(cells) and cells[0].startswith("  ")
        self.cells = [cell.strip()[:300] for cell in cells[: len(names)]]
        self.cells += [""] * (len(names) - len(cells))
        kinds = list(map(_kind, self.cells))
        self.blanks, self.numbers, self.times, self.words = (
            {at for at, other in enumerate(kinds) if other is kind} for kind in Kind
        )
        self.figures = self.numbers | self.times

    @cached_property
    def echoes(self) -> set[int]:
        """The cells that spell out their column's name, as `Start Date` does for StartDate."""
        return {
            at
            for at in self.words
            if len(name := self.names[at].replace(" ", "")) > 1
            and name == plain_name(self.cells[at]).replace(" ", "")
        }

    @cached_property
    def descriptions(self) -> set[int]:
        found = {at for at in self.words if _DESCRIPTION.fullmatch(self.cells[at].lstrip("#"))}
        return found | self.echoes

    @cached_property
    def sentences(self) -> set[int]:
        return {at for at in self.words if self.cells[at].count(" ") >= 3}

    @cached_property
    def has_sure_caption(self) -> bool:
        """Such as `Points possible`, unless it is in a column that lists such things."""
        return any(
            _SURE_CAPTION.fullmatch(self._label(at)) and not _MEASURES.search(self.names[at])
            for at in sorted(self.words)[:3]
        )

    @cached_property
    def caption(self) -> int | None:
        """The place of a label such as `Points` or `Date`, if that is the row's first word."""
        at = min(self.words, default=0)
        is_a_name = self.cells[at] == "Max" and not re.search(r"\bid\b|time|date", self.names[at])
        return at if _CAPTION.fullmatch(self._label(at)) and not is_a_name else None

    def _label(self, at: int) -> str:
        return re.sub(r"(?<=\w) \(.*\)$", "", plain_name(self.cells[at])).strip(":*() ")

    @cached_property
    def gap(self) -> set[int]:
        """The blank cells that stand before the row's figures, or else among its words."""
        end = min(self.figures, default=max(self.words, default=0))
        return {at for at in self.blanks if at < end}

    @cached_property
    def units(self) -> set[int]:
        """Its descriptions but for single letters, which may as well be grades or codes."""
        return {at for at in self.descriptions if not re.fullmatch("[A-Za-z]", self.cells[at])}

    @cached_property
    def is_tags(self) -> bool:
        """Nothing but tags such as `#adm1+code`."""
        tags = [cell for cell in self.cells if cell]
        return len(tags) >= 2 and all(re.fullmatch(r"#[a-z][\w +]*", tag) for tag in tags)

    @cached_property
    def coded(self) -> set[int]:
        return {at for at in self.words if _CODE.fullmatch(self.names[at])}
