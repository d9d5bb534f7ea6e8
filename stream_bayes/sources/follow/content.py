"""Recognises a file by its bytes, since names and inodes both get reused."""

import bz2
import gzip
import lzma
import os
import re
import zlib
from dataclasses import dataclass, field, replace
from typing import IO, Any, Self

from stream_bayes.sources.follow.listing import Entry, Moved, identity
from stream_bayes.sources.live import BATCH_BYTES
from stream_bayes.support.types import State

SAMPLE = 4096  # this much of the start, and of the end, of what was read identifies a file
_HEAD_LENGTHS = [8 << doublings for doublings in range(10)]
_UNPACKERS: dict[str, Any] = {"gz": gzip.open, "bz2": bz2.open, "xz": lzma.open}


class Unreadable(Exception):
    """A file cannot be read, at least for now."""


@dataclass(frozen=True)
class Mark:
    """How far one file has been read. The checkpoint stores these."""

    name: str
    base: str
    inode: str
    start: int = 0  # past the NULs that truncating leaves under a writer that does not append
    offset: int = 0
    head: list[int] = field(default_factory=list)  # checksums of the first 8, 16, 32... bytes
    tail: int = 0  # the checksum of the bytes before `offset`
    decoder: State | None = None
    version: list[int] | None = None  # its size and time, when it had no more whole lines
    has_rows: bool = False  # a header alone does not tell one file from another
    copied: bool = False  # by copy-and-truncate, so its last line may go on in the next file
    ignored: bool = False  # an older generation, known only so as never to be read

    @property
    def has_layout(self) -> bool:
        """Whether its format, and its header if it has one, have been read."""
        return bool(self.decoder and self.decoder["reader"])

    @property
    def sample_start(self) -> int:
        return max(self.start, self.offset - SAMPLE)

    def advanced(self, data: bytes, used: int, **changes: Any) -> Self:
        """`data` begins at `sample_start`, and `used` more bytes have been read."""
        end = self.offset - self.sample_start + used
        if self.sample_start == self.start:
            changes["head"] = _checksums(data[: min(end, SAMPLE)])
        tail = zlib.crc32(data[max(end - SAMPLE, 0) : end])
        return replace(self, offset=self.offset + used, tail=tail, **changes)

    def continues_in(self, data: bytes) -> bool:
        """Whether `data`, taken from `sample_start`, begins with the last bytes that were read."""
        length = self.offset - self.sample_start
        return len(data) >= length and zlib.crc32(data[:length]) == self.tail


def _checksums(head: bytes) -> list[int]:
    return [zlib.crc32(head[:length]) for length in _HEAD_LENGTHS if length <= len(head)]


class Content:
    """An open file's bytes, unpacked if need be."""

    def __init__(self, entry: Entry) -> None:
        unpacker = _UNPACKERS.get(entry.name.rpartition(".")[2]) if entry.packed else None
        if entry.packed and not unpacker:
            raise Unreadable("only gzip, bzip2 and xz files can be unpacked")
        try:
            self._file = open(entry.path, "rb", buffering=0)  # noqa: PTH123, SIM115
        except FileNotFoundError:
            raise Moved from None
        except OSError as error:
            raise Unreadable(error.strerror) from None
        self._stream: IO[bytes] | None = unpacker(self._file) if unpacker else None
        self._window, self._window_start = b"", 0
        if identity(self.status()) != entry.inode:
            self.close()
            raise Moved

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._file.close()

    def status(self) -> os.stat_result:
        return os.fstat(self._file.fileno())

    def read(self, offset: int, count: int) -> bytes:
        try:
            if self._stream is None:
                return os.pread(self._file.fileno(), count, offset)
            # Going back means unpacking from the start, so the last piece is kept.
            if not 0 <= offset - self._window_start <= len(self._window):
                self._window, self._window_start = b"", self._stream.seek(offset)
                if self._window_start < offset:
                    return b""
            kept = self._window[offset - self._window_start :]
            self._window = kept + self._stream.read(max(count - len(kept), 0))
            self._window_start = offset
            return self._window[:count]
        except (OSError, EOFError, zlib.error, lzma.LZMAError) as error:
            raise Unreadable(error) from None

    def beginning(self) -> tuple[int, bytes]:
        """Where the text starts, and its first bytes."""
        start, head = 0, self.read(0, SAMPLE)
        if re.match(rb"\0{1,3}[^\0]\0", head):  # UTF-16 or UTF-32
            return 0, head
        while head.startswith(b"\0"):
            block = self.read(start, BATCH_BYTES)
            start += len(block) - len(block.lstrip(b"\0"))
            head = self.read(start, SAMPLE)
        return start, head

    def holds(self, mark: Mark) -> bool:
        """Whether it contains all that was read under this mark."""
        if _checksums(self.read(mark.start, SAMPLE))[: len(mark.head)] != mark.head:
            return False
        return mark.continues_in(self.read(mark.sample_start, mark.offset - mark.sample_start))

    def shortened(self, mark: Mark) -> Mark | None:
        """A mark at its end, if it is a copy that was taken before the last lines were read."""
        head = self.read(mark.start, SAMPLE)
        checksums = _checksums(head)
        if not checksums or checksums != mark.head[: len(checksums)] or self.read(mark.offset, 1):
            return None
        size = self.status().st_size
        if self._stream:
            size = self._window_start + len(self._window)
        if size >= mark.offset:
            return None
        short = replace(mark, offset=size, head=checksums)
        return replace(short, tail=zlib.crc32(self.read(short.sample_start, SAMPLE)))

    def is_start_of(self, other: "Content") -> bool:
        """Whether it could be a copy of the other, whole or under way."""
        if not self._stream:
            ends = 0, max(self.status().st_size - SAMPLE, 0)
            return all(other.read(at, SAMPLE).startswith(self.read(at, SAMPLE)) for at in ends)
        offset, count = 0, SAMPLE
        while block := self.read(offset, count):
            if other.read(offset, len(block)) != block:
                return False
            offset, count = offset + len(block), BATCH_BYTES
        return True
