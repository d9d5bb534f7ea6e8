"""Turns what is new in one followed file into rows."""

import contextlib
import csv
import json
import logging
import os
import time
from collections.abc import Callable, Generator, Iterator
from dataclasses import replace

from stream_bayes.inputs.batch import Batch, Needs
from stream_bayes.inputs.decode import Decoder
from stream_bayes.inputs.names import plain_name
from stream_bayes.inputs.settings import TextFormat
from stream_bayes.sources.follow.content import SAMPLE, Content, Mark, Unreadable
from stream_bayes.sources.follow.listing import Entry, Moved, identity, version
from stream_bayes.sources.live import BATCH_BYTES
from stream_bayes.support.backoff import RareWarning
from stream_bayes.support.text import printable
from stream_bayes.support.types import State

log = logging.getLogger(__name__)
SETTLE_SECONDS = 5.0  # for a writer to end its line in a file that has been rotated
_RETRY_SECONDS = 0.5
_LONGEST_GUESS = 1 << 16

# A batch, if the bytes held any rows, and whether more bytes follow.
Readings = Iterator[tuple[Batch | None, bool]]
# The generation before a file, if it is still there, and the last decoder state under its name.
Earlier = Callable[["Reader"], tuple["Reader | None", State | None]]


class Reader:
    def __init__(
        self, mark: Mark, entry: Entry, text_format: TextFormat, needs: Needs, warn: RareWarning
    ) -> None:
        self.mark, self.entry, self.status = mark, entry, entry.status
        self.listed = True  # False once it is deleted or moved away, and only `content` reaches it
        self.watched = False  # kept open, and looked at between listings
        self.held = False  # while it may be the copy in a copy-and-truncate
        self.expected = b""  # how it began when it was listed, until it has given rows
        self.content: Content | None = None
        self._format, self._needs, self._warn = text_format, needs, warn
        self._decoder: tuple[Decoder, str] | None = None
        # Whether its last line may be unended, and is to be looked at again once it has settled.
        self._line_is_open = not entry.packed and mark.offset < entry.status.st_size
        # When to offer again the whole lines that the decoder holds back, as it does for a while.
        self._retry_at: float | None = None

    def place(self, mark: Mark, entry: Entry) -> None:
        """Note that the file is now at `entry`, since a rotation may have renamed or copied it."""
        if entry.inode != self.mark.inode:
            self.close()
            mark = replace(mark, version=None)
        if (entry.name, entry.inode) != (mark.name, mark.inode):
            base = entry.base if entry.matches or not entry.live else mark.base
            mark = replace(mark, name=entry.name, base=base, inode=entry.inode)
            self._line_is_open = True
        self.mark, self.entry, self.status, self.listed = mark, entry, entry.status, True

    def open(self) -> Content:
        self.content = self.content or Content(self.entry)
        return self.content

    def close(self) -> None:
        if self.content:
            self.content.close()
        self.content = None
        if self._retry_at is None:  # otherwise it knows how long those lines have waited
            self._decoder = None

    @property
    def idle_seconds(self) -> float:
        return time.time() - self.status.st_ctime

    @property
    def has_news(self) -> bool:
        if self.held or self.mark.ignored:
            return False
        settled = self._line_is_open and self.idle_seconds > SETTLE_SECONDS
        due = self._retry_at is not None and time.monotonic() > self._retry_at
        return settled or due or version(self.status) != self.mark.version

    def refresh(self) -> bool:
        """Note its size. Returns whether the folder has to be listed again."""
        assert self.content
        try:
            status = self.content.status()
            if self.mark.has_rows or not self.listed:
                self.status = status
            elif version(status) != version(self.status):
                return True  # only a listing can show that no generation came and went before this
            return self.listed and identity(os.stat(self.entry.path)) != self.mark.inode  # noqa: PTH116
        except OSError:
            return True

    def read(self, earlier: Earlier, *, discard: bool) -> Readings:
        """Up to the size last noted. `mark` is up to date at each yield."""
        try:
            yield from self._read(earlier, discard)
        except Unreadable as reason:
            self._retry_at = None
            self.close()
            self._line_is_open = False
            if self.entry.packed:  # it is tried again once it has changed
                self.mark = replace(self.mark, version=version(self.status))
            self._warn(f"Cannot read {self.entry.path} to its end for now: {reason}.")
        finally:
            if self.listed and not self.watched:
                self.close()

    def _read(self, earlier: Earlier, discard: bool) -> Readings:
        content, count, more = self.open(), BATCH_BYTES, True
        while more:
            mark = self.mark
            known = mark.offset - mark.sample_start
            left = count if self.entry.packed else min(count, self.status.st_size - mark.offset)
            data = content.read(mark.sample_start, known + max(left, 0))
            if not mark.continues_in(data) or not self._begins_as_listed(data):
                self._retry_at = None
                raise Moved
            new, carried = data[known:], b""
            more = len(new) == count
            if mark.offset == mark.start and b"\n" in new and not (discard or self._retry_at):
                carried = yield from self._take_over(*earlier(self), new)
            batch, used = self._decode(carried + new, more, discard)
            used = max(used - len(carried), 0)
            held = not more and b"\n" in new[used:]
            self._retry_at = time.monotonic() + _RETRY_SECONDS if held else None
            count = BATCH_BYTES if used else count + BATCH_BYTES
            self._advance(data, used, batch, more)
            yield batch, more

    def _begins_as_listed(self, data: bytes) -> bool:
        if self.mark.has_rows or self.mark.sample_start != self.mark.start:
            return True
        size = BATCH_BYTES if self.entry.packed else self.status.st_size - self.mark.start
        return data.startswith(self.expected[: min(size, BATCH_BYTES)])

    def _advance(self, data: bytes, used: int, batch: Batch | None, more: bool = False) -> None:
        self.mark = self.mark.advanced(
            data,
            used,
            decoder=self._current_decoder().state(),
            has_rows=self.mark.has_rows or batch is not None,
            version=None if more else version(self.status),
        )

    def _current_decoder(self, state: State | None = None) -> Decoder:
        path = self.entry.path
        if state or not self._decoder or self._decoder[1] != path:
            decoder = Decoder(self._format, self._needs, path, state or self.mark.decoder)
            self._decoder = decoder, path
        return self._decoder[0]

    def _decode(self, text: bytes, more: bool, discard: bool) -> tuple[Batch | None, int]:
        decoder, state = self._current_decoder(), self.mark.decoder or {}
        if state.get("open_line") == "taken" and text[:SAMPLE].partition(b"\n")[0].strip(b"\0\r "):
            self._warn(
                f"{self.entry.path}, line {state['line'] - 1} was taken as whole, but has grown "
                "since. The rest of that line is passed over."
            )
            decoder = self._current_decoder(state | {"open_line": "cut"})
        if discard and self.mark.has_rows and state["encoding"] == "utf-8" and b"\n" in text:
            self._current_decoder(state | {"line": state["line"] + text.count(b"\n")})
            return None, text.rindex(b"\n") + 1
        if more:
            return decoder.decode(text, False)

        settled = self.idle_seconds > SETTLE_SECONDS
        rotated = not self.listed or self.entry.is_rotated(self.mark.base)
        is_over = rotated and not self.mark.copied and (settled or self.entry.packed)
        batch, used = decoder.decode(text, is_over or _is_json_object(text.rpartition(b"\n")[2]))
        self._line_is_open = used < len(text) and not settled
        if settled and not used and text.count(b"\n") > 1 and not decoder.state()["reader"]:
            decoder.decode(text, True)  # no header is coming, and this says what is wrong
        elif used < len(text) and settled and not rotated and not text.endswith(b"\n"):
            log.info("The last line of %s waits for its line end.", printable(self.entry.path))
        return batch, used

    def _take_over(
        self, previous: "Reader | None", layout: State | None, new: bytes
    ) -> Generator[tuple[Batch | None, bool], None, bytes]:
        """A writer that knows nothing of rotation writes no new header, and may be in the middle
        of a line. Returns the part of that line that is in the generation before."""
        if not layout:
            return b""
        first, carried = new[: new.index(b"\n") + 1], b""
        cells, header = _cells(first, layout), layout["reader"].get("header", ())
        has_header = not set(map(plain_name, cells)).isdisjoint(
            filter(None, map(plain_name, header))
        )
        if previous and previous.mark.copied and (data := previous._from_sample()):
            rest = data[previous.mark.offset - previous.mark.sample_start :]
            joined = Decoder(self._format, self._needs, "", layout).decode(rest + first, False)[0]
            if rest and not has_header and joined and not joined.malformed:
                carried, cells = rest, _cells(rest + first, layout)
                previous._advance(data, len(rest), None)
            elif rest:
                batch, used = previous._current_decoder().decode(rest, True)
                previous._advance(data, used, batch)
                yield batch, True
        afresh = layout | {"line": 1, "open_line": None}
        if layout["format"] == "jsonl":
            self._current_decoder(afresh | {"encoding": None})
        elif header and not has_header and len(cells) == len(header):
            self._current_decoder(afresh)
        return carried

    def _from_sample(self) -> bytes:
        """The last bytes read and the unended line after them, if there is one."""
        if self.mark.version and self.mark.version[0] == self.mark.offset:
            return b""
        with contextlib.suppress(Unreadable), Content(self.entry) as content:
            return content.read(self.mark.sample_start, BATCH_BYTES)
        return b""


def _cells(line: bytes, layout: State) -> list[str]:
    text = line[:_LONGEST_GUESS].decode(layout["encoding"], "replace").splitlines()[:1]
    return next(csv.reader(text, delimiter=layout["reader"].get("separator", ",")), [])


def _is_json_object(text: bytes) -> bool:
    """A whole object needs no line end to show that it is whole."""
    if len(text) > _LONGEST_GUESS or not text.endswith(b"}"):
        return False
    try:
        json.loads(text)
    except (ValueError, RecursionError):
        return False
    return True
