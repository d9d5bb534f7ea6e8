"""What one listing shows, and the checks that tie a listed file to what was read before."""

import contextlib
from collections import defaultdict
from dataclasses import dataclass, field

from stream_bayes.sources.follow.content import Content, Mark, Unreadable
from stream_bayes.sources.follow.listing import Entry, version
from stream_bayes.sources.follow.reader import Reader


@dataclass
class Survey:
    """What one listing shows. None of it takes effect unless the files held still meanwhile."""

    entries: dict[str, Entry]
    placed: dict[str, tuple[Mark, Reader | None]] = field(default_factory=dict)  # by inode
    lingering: list[Reader] = field(default_factory=list)
    lost: list[Mark] = field(default_factory=list)
    missing: list[Mark] = field(default_factory=list)  # were in the last listing, and are not now
    gaps: list[str] = field(default_factory=list)
    by_base: dict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    live: dict[str, Entry] = field(default_factory=dict)  # by name

    def __post_init__(self) -> None:
        self.entries = dict(sorted(self.entries.items(), key=lambda item: item[1].order()))
        for entry in self.entries.values():
            self.by_base[entry.base].append(entry)
            if entry.live:
                self.live[entry.name] = entry

    def unplaced(self, base: str) -> list[Entry]:
        return [entry for entry in self.by_base[base] if entry.inode not in self.placed]


def is_same(entry: Entry, mark: Mark) -> bool:
    """Whether the file with a mark's inode is still the one that was read."""
    if mark.ignored and entry.live:
        return False  # a link now points at it
    if version(entry.status) == mark.version and entry.name == mark.name:
        return True
    try:
        with Content(entry) as content:
            return content.holds(mark)
    except Unreadable:
        return entry.name == mark.name


def is_grown_copy(entry: Entry | None, mark: Mark) -> bool:
    """What passed for a copy may have a writer of its own after all."""
    if not (entry and mark.ignored and mark.copied and mark.version):
        return False
    return entry.matches and entry.name == mark.name and entry.status.st_size > mark.version[0]


def is_intact(reader: Reader) -> bool:
    with contextlib.suppress(OSError, Unreadable):  # as when a network share drops the handle
        if reader.content:
            reader.status = reader.content.status()
            return reader.content.holds(reader.mark)
    return False


def is_unchanged(reader: Reader, entry: Entry) -> bool:
    return (entry.name, version(entry.status)) == (reader.entry.name, version(reader.entry.status))
