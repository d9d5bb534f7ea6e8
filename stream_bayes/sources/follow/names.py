"""What rotation does to a file's name."""

import re
from functools import lru_cache

PACKED = re.compile(r"\.(gz|bz2|xz|zst|lz4|zip)$")
_DATE = r"(?:20\d\d|1\d{9})[\d._:-]*[\w:+-]*"  # a year or an epoch time, and what a format adds
_STAMP = rf"(?:[._-]+(?:\d[\d._:T-]*|old|bak|{_DATE})|\d{{6,}})"
_STAMP_STARTS = re.compile(r"(?<=.)(?:[._-]|(?<!\d)\d)")
# app.log.1, app.log-20270102, app.log.1.old and app.log-week-2027-01
_AFTER_THE_NAME = re.compile(rf"{_STAMP}(?:[._-]?[A-Za-z]\w*){{0,2}}")
_WORD_AND_DATE = re.compile(rf"[._-][A-Za-z]+[._-]?{_DATE}(?:\.\w+)?")
# app.1.log and app-2027-01-02.log
_BEFORE_THE_EXTENSION = re.compile(rf"{_STAMP}((?:\.[A-Za-z]\w*)+)")
_NOT_A_LOG = re.compile(r"\.(tmp|temp|part|swp|lock|pos|idx|crc|md5|sha\d*|sig|asc|tar)$")
_NUMBER = re.compile(r"\.(\d{1,3})(?:[._-]?[A-Za-z]\w*)*$")


@lru_cache(1 << 16)
def origins(name: str) -> tuple[str, ...]:
    """The names that a file may have had before it was rotated and packed, the shortest first.

    >>> origins("app.log.1.old.gz")
    ('app.log', 'app.log.old', 'app.log.1', 'app.log.1.old')
    """
    plain, found = PACKED.sub("", name), []
    for start in () if _NOT_A_LOG.search(plain) else _STAMP_STARTS.finditer(plain):
        stem, rest = plain[: start.start()], plain[start.start() :]
        if _AFTER_THE_NAME.fullmatch(rest) or ("." in stem and _WORD_AND_DATE.fullmatch(rest)):
            found.append(stem)
        if match := _BEFORE_THE_EXTENSION.fullmatch(rest):
            found.append(stem + match[1])
    return (*found, plain)


def packed_from(name: str) -> str:
    """The name of the file that this one is being packed from, if both are there."""
    return PACKED.sub("", name.removesuffix(".tmp"))


def generation_number(name: str) -> int:
    number = _NUMBER.search(name)
    return int(number[1]) if number else 0
