"""Going on from where a replay of the same files ended."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from stream_bayes.errors import StateError
from stream_bayes.sources.datasets import matching_files
from stream_bayes.sources.follow.content import SAMPLE, Content, Mark, Unreadable
from stream_bayes.sources.follow.listing import Entry, Listing, Moved, identity
from stream_bayes.sources.live import BATCH_BYTES
from stream_bayes.support.text import printable, unmasked_keys
from stream_bayes.support.types import State


def marks_of_replay(pattern: Path, replayed: dict[str, State]) -> Iterator[Mark]:
    entries, paths = Listing(pattern).entries((), ()), matching_files(pattern)
    for name, read in unmasked_keys(replayed, paths).items():
        if name not in paths and name:
            continue  # tidied away
        try:
            yield _mark(entries[identity(paths[name].stat())], read)
        except (KeyError, OSError, Moved, Unreadable):
            raise StateError(
                f"Cannot follow {printable(name or str(pattern))} from where the replay ended: it "
                "is not CSV or JSON Lines, or no longer starts with the rows that were read."
            ) from None


def _mark(entry: Entry, read: State) -> Mark:
    end, checksum = read["offset"], 0
    with Content(entry) as content:
        head = content.read(0, min(end, SAMPLE))
        for offset in range(0, end, BATCH_BYTES):
            checksum = zlib.crc32(content.read(offset, min(BATCH_BYTES, end - offset)), checksum)
        if checksum != read["checksum"]:
            raise Moved
        mark = Mark(entry.name, entry.base, entry.inode, has_rows=read["rows"] > 0)
        mark = replace(mark.advanced(head, len(head)), offset=end, decoder=read["decoder"])
        return replace(mark, tail=zlib.crc32(content.read(mark.sample_start, min(end, SAMPLE))))
